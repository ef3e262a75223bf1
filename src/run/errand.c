/*
 * errand.c
 *		Running one statement in another database, where pg_cron may live.
 *
 * A background worker runs and commits it as the given role.  Its messages come
 * back through a queue, as a parallel worker's do.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "libpq/pqformat.h"
#include "libpq/pqmq.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "run/launcher.h"
#include "storage/proc.h"
#include "storage/shm_mq.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#define QUEUE_SIZE 8192
#define MESSAGE_ERROR 'E'
#define MESSAGE_DONE 'Z'

/* It follows the queue in a segment. */
typedef struct Errand
{
	Oid database;
	Oid role;
	int encoding;
	char statement[FLEXIBLE_ARRAY_MEMBER];
} Errand;

extern PGDLLEXPORT void flow_errand_main(Datum arg);

static Errand *
errand_in(dsm_segment *segment)
{
	return (Errand *) ((char *) dsm_segment_address(segment) + QUEUE_SIZE);
}

void
flow_errand_main(Datum arg)
{
	dsm_segment *segment;
	const Errand *errand;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	segment = dsm_attach(DatumGetUInt32(arg));
	if (segment == NULL)
		return;
	errand = errand_in(segment);
	shm_mq_set_sender(dsm_segment_address(segment), MyProc);
	pq_redirect_to_shm_mq(segment, shm_mq_attach(dsm_segment_address(segment), segment, NULL));
	BackgroundWorkerInitializeConnectionByOid(errand->database, errand->role, 0);
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);

	StartTransactionCommand();
	SetConfigOption("client_encoding", pg_encoding_to_char(errand->encoding), PGC_SUSET,
					PGC_S_OVERRIDE);
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	SPI_execute(pg_client_to_server(errand->statement, (int) strlen(errand->statement)), false, 0);
	SPI_finish();
	PopActiveSnapshot();
	CommitTransactionCommand();
	pq_putemptymessage(MESSAGE_DONE);
}

static void
await_errand(shm_mq_handle *queue)
{
	Size size;
	void *data;

	while (shm_mq_receive(queue, &size, &data, false) == SHM_MQ_SUCCESS)
	{
		StringInfoData message = {.data = data, .len = (int) size};
		int type = pq_getmsgbyte(&message);
		ErrorData error;

		if (type == MESSAGE_DONE)
			return;
		if (type != MESSAGE_ERROR)
			continue;
		pq_parse_errornotice(&message, &error);
		error.elevel = ERROR;
		ThrowErrorData(&error);
	}
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("the worker in the other database ended early"),
			errhint("The server's log has the cause."));
}

/* flow.execute_in(database, role, statement) */
PG_FUNCTION_INFO_V1(flow_execute_in);
Datum
flow_execute_in(PG_FUNCTION_ARGS)
{
	char *statement = text_to_cstring(PG_GETARG_TEXT_PP(2));
	Size size = strlen(statement) + 1;
	dsm_segment *segment = dsm_create(QUEUE_SIZE + offsetof(Errand, statement) + size, 0);
	shm_mq *queue = shm_mq_create(dsm_segment_address(segment), QUEUE_SIZE);
	Errand *errand = errand_in(segment);
	BackgroundWorker worker = flow_describe_process("flow errand", "flow_errand_main");
	BackgroundWorkerHandle *handle;

	errand->database = PG_GETARG_OID(0);
	errand->role = PG_GETARG_OID(1);
	errand->encoding = GetDatabaseEncoding();
	memcpy(errand->statement, statement, size);
	shm_mq_set_receiver(queue, MyProc);

	worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
	worker.bgw_notify_pid = MyProcPid;
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("could not start a worker to reach another database"),
				errhint("Raise max_worker_processes."));
	PG_TRY();
	{
		await_errand(shm_mq_attach(queue, segment, handle));
	}
	PG_CATCH();
	{
		TerminateBackgroundWorker(handle);
		PG_RE_THROW();
	}
	PG_END_TRY();
	dsm_detach(segment);
	PG_RETURN_VOID();
}
