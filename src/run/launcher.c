/*
 * launcher.c
 *		The process that starts workers.
 *
 * The launcher is connected to no database.  To learn what one needs it starts
 * a scout there, which reports how many workers each owner's pipelines want, and
 * exits.  It scouts every database when the server starts, and one again when a
 * pipeline is started there or a worker ends.  Workers end by themselves when
 * they have nothing to run, so such a database holds no process.
 */
#include "postgres.h"

#include <signal.h>

#include "access/heapam.h"
#include "access/xact.h"
#include "base/catalog.h"
#include "base/settings.h"
#include "base/signal.h"
#include "base/time.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "run/launcher.h"
#include "run/slot.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* Long enough for DROP DATABASE to take its lock after it has stopped the workers. */
#define RESTART_DELAY_MS 1000
#define NO_SLOT_DELAY_MS 2000
#define NO_CONNECTION_DELAY_MS 10000

typedef struct Database
{
	Oid oid;
	TimestampTz scout_at; /* FLOW_TIME_MAX if it needs no scout */
	bool starved;		  /* it lacks a process, and the log has said so */
	bool urgent;		  /* it may lack an owner's first worker */
} Database;

static List *databases = NIL;
static BackgroundWorkerHandle *handles[FLOW_MAX_WORKERS];

BackgroundWorker
flow_describe_process(const char *type, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "flow",
	};

	strlcpy(worker.bgw_name, type, BGW_MAXLEN);
	strlcpy(worker.bgw_type, type, BGW_MAXLEN);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	return worker;
}

void
flow_launcher_register(void)
{
	BackgroundWorker worker = flow_describe_process("flow launcher", "flow_launcher_main");

	worker.bgw_restart_time = 1;
	if (!IsBinaryUpgrade)
		RegisterBackgroundWorker(&worker);
}

static Database *
schedule_scout(Oid oid, long delay_ms)
{
	Database *database = NULL;
	ListCell *cell;

	foreach(cell, databases)
	{
		if (((Database *) lfirst(cell))->oid == oid)
			database = lfirst(cell);
	}
	if (database == NULL)
	{
		database = palloc(sizeof(Database));
		*database = (Database){oid, FLOW_TIME_MAX};
		databases = lappend(databases, database);
	}
	if (delay_ms >= 0)
		flow_time_lower(&database->scout_at,
						TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay_ms));
	return database;
}

/* The databases that a pipeline can run in. */
static List *
list_databases(void)
{
	MemoryContext caller = CurrentMemoryContext;
	List *oids = NIL;
	Relation rel;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	GetTransactionSnapshot();
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	MemoryContextSwitchTo(caller);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database->datallowconn && database->datconnlimit >= -1)
			oids = lappend_oid(oids, database->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return oids;
}

static void
schedule_all(void)
{
	List *oids = list_databases();
	ListCell *cell;

	foreach(cell, oids)
		schedule_scout(lfirst_oid(cell), 0)->urgent = true;
	list_free(oids);
}

static void
take_requests(void)
{
	Oid requests[FLOW_MAX_REQUESTS];
	int count;

	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	count = flow_shared->nrequests;
	memcpy(requests, flow_shared->requests, sizeof(requests));
	flow_shared->nrequests = 0;
	LWLockRelease(flow_shared->lock);

	if (count > FLOW_MAX_REQUESTS)
		schedule_all();
	for (int i = 0; i < Min(count, FLOW_MAX_REQUESTS); i++)
		schedule_scout(requests[i], 0)->urgent = true;
}

/* Only the launcher changes these fields, so it reads them without the lock. */
static bool
is_running(Oid database, Oid owner, int index)
{
	for (int i = 0; i < FLOW_MAX_WORKERS; i++)
	{
		const FlowSlot *slot = &flow_shared->slots[i];

		if (slot->in_use && slot->database == database && slot->owner == owner &&
			slot->index == index)
			return true;
	}
	return false;
}

static void
free_slot(int index)
{
	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	flow_shared->slots[index].in_use = false;
	LWLockRelease(flow_shared->lock);

	if (handles[index] != NULL)
		pfree(handles[index]);
	handles[index] = NULL;
}

/* Starts a worker or, with no owner, a scout.  Returns false if there is no slot. */
static bool
launch(Oid database, Oid owner, int index)
{
	BackgroundWorker worker = OidIsValid(owner)
								  ? flow_describe_process("flow worker", "flow_worker_main")
								  : flow_describe_process("flow scout", "flow_scout_main");

	for (int i = 0; i < FLOW_MAX_WORKERS; i++)
	{
		FlowSlot *slot = &flow_shared->slots[i];

		if (slot->in_use)
			continue;

		LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
		*slot = (FlowSlot){.in_use = true,
						   .generation = slot->generation + 1,
						   .database = database,
						   .owner = owner,
						   .index = index};
		LWLockRelease(flow_shared->lock);

		worker.bgw_main_arg = flow_slot_arg(i, slot->generation);
		worker.bgw_notify_pid = MyProcPid;
		if (RegisterDynamicBackgroundWorker(&worker, &handles[i]))
			return true;
		free_slot(i);
		break;
	}
	return false;
}

/* No owner may keep another from running at all.  Returns true if a slot will be freed. */
static bool
evict_spare_worker(void)
{
	FlowSlot *spare = NULL;

	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	for (FlowSlot *slot = flow_shared->slots; slot < flow_shared->slots + FLOW_MAX_WORKERS; slot++)
	{
		if (slot->in_use && slot->pid != 0 && slot->index > (spare ? spare->index : 0))
			spare = slot;
	}
	if (spare != NULL && !spare->evicted && !spare->exited)
	{
		spare->evicted = true;
		kill(spare->pid, SIGTERM);
	}
	LWLockRelease(flow_shared->lock);
	return spare != NULL;
}

static void
report_starved(Oid oid)
{
	Database *database = schedule_scout(oid, NO_SLOT_DELAY_MS);

	if (!database->starved)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("flow could not start a worker for database %u", oid),
				errdetail("Its pipelines run in the workers that they have, if any."),
				errhint("Raise max_worker_processes."));
	database->starved = true;
}

/* Every owner gets a first worker before any gets a second. */
static void
meet_demands(const FlowSlot *scout)
{
	Database *database = schedule_scout(scout->database, -1);
	bool all_started = true;

	database->urgent = false;
	for (int index = 0; index < FLOW_MAX_WORKERS; index++)
	{
		for (int i = 0; i < scout->ndemands; i++)
		{
			FlowDemand demand = scout->demands[i];

			if (index < demand.workers && !is_running(scout->database, demand.owner, index))
				all_started &= launch(scout->database, demand.owner, index);
		}
		database->urgent |= index == 0 && !all_started;
	}

	if (all_started)
		database->starved = false;
	else if (database->urgent && evict_spare_worker())
		schedule_scout(scout->database, 0);
	else
		report_starved(scout->database);
}

static void
reap_processes(void)
{
	for (int i = 0; i < FLOW_MAX_WORKERS; i++)
	{
		FlowSlot ended;
		pid_t pid;

		/* A launcher that was restarted has no handles for the processes of the last. */
		if (!flow_shared->slots[i].in_use ||
			(handles[i] ? GetBackgroundWorkerPid(handles[i], &pid) != BGWH_STOPPED
						: !flow_shared->slots[i].exited))
			continue;

		ended = flow_shared->slots[i];
		free_slot(i);
		if (!ended.finished)
			schedule_scout(ended.database,
						   ended.connected ? RESTART_DELAY_MS : NO_CONNECTION_DELAY_MS);
		else if (OidIsValid(ended.owner))
			schedule_scout(ended.database, 0);
		else
			meet_demands(&ended);

		/* The crews may have changed. */
		flow_signal(ended.database, FLOW_SIGNAL_CONFIG, 0);
	}
}

static bool
is_scouting(void)
{
	for (int i = 0; i < FLOW_MAX_WORKERS; i++)
	{
		if (flow_shared->slots[i].in_use && !OidIsValid(flow_shared->slots[i].owner) &&
			!flow_shared->slots[i].exited)
			return true;
	}
	return false;
}

/* Returns when to look again. */
static TimestampTz
send_scouts(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz wake_at = FLOW_TIME_MAX;
	ListCell *cell;

	foreach(cell, databases)
	{
		Database *database = lfirst(cell);

		if (is_running(database->oid, InvalidOid, 0))
			continue;
		if (database->scout_at <= now)
		{
			List *oids = list_databases();
			bool exists = list_member_oid(oids, database->oid);

			list_free(oids);
			if (!exists || launch(database->oid, InvalidOid, 0))
				database->scout_at = FLOW_TIME_MAX;
			else if (is_scouting() || (database->urgent && evict_spare_worker()))
				continue; /* that one will free its slot */
			else
			{
				database->scout_at = FLOW_TIME_MAX;
				report_starved(database->oid);
			}
		}
		flow_time_lower(&wake_at, database->scout_at);
	}
	return wake_at;
}

static void
detach_launcher(int code, Datum arg)
{
	flow_shared->launcher = NULL;
}

void
flow_launcher_main(Datum arg)
{
	bool was_enabled = false;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	MemoryContextSwitchTo(TopMemoryContext);

	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	flow_shared->launcher = MyLatch;
	on_shmem_exit(detach_launcher, 0);
	LWLockRelease(flow_shared->lock);

	for (;;)
	{
		TimestampTz wake_at = FLOW_TIME_MAX;

		ResetLatch(MyLatch);
		flow_handle_interrupts();
		if (flow_enabled && !was_enabled)
			schedule_all();
		was_enabled = flow_enabled;
		flow_shared->disabled = !flow_enabled;

		take_requests();
		reap_processes();
		if (flow_enabled)
			wake_at = send_scouts();
		flow_sleep_until(wake_at);
	}
}

void
flow_scout_main(Datum arg)
{
	FlowSlot *slot = flow_slot_attach(arg);
	ListCell *cell;

	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (flow_lock_extension())
	{
		foreach(cell, flow_sql("SELECT owner, max(workers) AS workers FROM flow.running"
							   " WHERE flow.can_connect(owner) GROUP BY 1 ORDER BY 1 LIMIT $1",
							   flow_arg_int64(FLOW_MAX_WORKERS)))
			slot->demands[slot->ndemands++] = (FlowDemand){
				flow_record_oid(lfirst(cell), "owner"), flow_record_int32(lfirst(cell), "workers")};
	}
	PopActiveSnapshot();
	CommitTransactionCommand();
	flow_slot_finish();
}

/* Ends a database's workers.  They come back unless it is then locked or gone. */
void
flow_stop_workers(Oid database)
{
	LWLockAcquire(flow_shared->lock, LW_SHARED);
	for (int i = 0; i < FLOW_MAX_WORKERS; i++)
	{
		const FlowSlot *slot = &flow_shared->slots[i];

		if (slot->in_use && slot->database == database && slot->pid != 0 && !slot->exited)
			kill(slot->pid, SIGTERM);
	}
	LWLockRelease(flow_shared->lock);
}
