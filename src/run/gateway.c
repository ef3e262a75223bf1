/*
 * gateway.c
 *		What the PL/pgSQL part of the extension needs from C.
 *
 * Its code runs as the extension's owner, and is not executable by others.
 * flow.invoke() is the way in: unlike a SECURITY DEFINER function, it can tell
 * that code who is calling.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/lock.h"
#include "base/signal.h"
#include "catalog/dependency.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "core/epoch.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/inval.h"

/* flow.invoke(action, name, args), and under other names for its result */
PG_FUNCTION_INFO_V1(flow_invoke);
Datum
flow_invoke(PG_FUNCTION_ARGS)
{
	return flow_record_value(flow_user_sql("SELECT flow.dispatch($1, $2, $3, $4) AS result",
										   flow_arg_oid(GetUserId()), flow_arg_passed(TEXTOID, 0),
										   flow_arg_passed(TEXTOID, 1),
										   flow_arg_passed(JSONBOID, 2)),
							 "result");
}

/* flow.lock_pipeline(id): waits for the running epochs, and keeps new ones out. */
PG_FUNCTION_INFO_V1(flow_lock_pipeline);
Datum
flow_lock_pipeline(PG_FUNCTION_ARGS)
{
	if (flow_epoch_is_running())
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("a pipeline cannot be changed from a handler or a sink's trigger"),
				errhint("Write the change to a table, and apply it from another session."));
	if (!flow_lock(FLOW_LOCK_PIPELINE, PG_GETARG_INT32(0), 0, ExclusiveLock, false))
	{
		flow_signal(MyDatabaseId, FLOW_SIGNAL_WANTED, PG_GETARG_INT32(0));
		flow_lock(FLOW_LOCK_PIPELINE, PG_GETARG_INT32(0), 0, ExclusiveLock, true);
	}
	PG_RETURN_VOID();
}

static bool in_own_ddl = false;

/* flow.run_own_ddl(command): on a user's table, unseen by flow's event trigger. */
PG_FUNCTION_INFO_V1(flow_run_own_ddl);
Datum
flow_run_own_ddl(PG_FUNCTION_ARGS)
{
	in_own_ddl = true;
	PG_TRY();
	{
		SPI_connect();
		SPI_execute(text_to_cstring(PG_GETARG_TEXT_PP(0)), false, 0);
		SPI_finish();
	}
	PG_FINALLY();
	{
		in_own_ddl = false;
	}
	PG_END_TRY();
	PG_RETURN_VOID();
}

/* flow.in_own_ddl() */
PG_FUNCTION_INFO_V1(flow_in_own_ddl);
Datum
flow_in_own_ddl(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(in_own_ddl);
}

/* flow.announce(id, needs_workers): the pipeline has a new version, as of the commit. */
PG_FUNCTION_INFO_V1(flow_announce);
Datum
flow_announce(PG_FUNCTION_ARGS)
{
	flow_signal_at_commit(FLOW_SIGNAL_CONFIG, 0);
	flow_signal_at_commit(FLOW_SIGNAL_PROGRESS, PG_GETARG_INT32(0));
	flow_signal_at_commit(FLOW_SIGNAL_WANTED, PG_GETARG_INT32(0));
	if (PG_GETARG_BOOL(1))
		flow_signal_at_commit(FLOW_SIGNAL_LAUNCHER, 0);
	PG_RETURN_VOID();
}

/*
 * flow.adopt(class, object): drops the object with the extension.  It does not
 * become a member, as then pg_dump would leave it out.
 */
PG_FUNCTION_INFO_V1(flow_adopt);
Datum
flow_adopt(PG_FUNCTION_ARGS)
{
	ObjectAddress object = {PG_GETARG_OID(0), PG_GETARG_OID(1), 0};
	ObjectAddress extension = {ExtensionRelationId, get_extension_oid("flow", false), 0};

	deleteDependencyRecordsForClass(object.classId, object.objectId, ExtensionRelationId,
									DEPENDENCY_AUTO);
	recordDependencyOn(&object, &extension, DEPENDENCY_AUTO);
	PG_RETURN_VOID();
}

/* flow.invalidate(relation): has producers describe a log anew, without waiting for them. */
PG_FUNCTION_INFO_V1(flow_invalidate);
Datum
flow_invalidate(PG_FUNCTION_ARGS)
{
	CacheInvalidateRelcacheByRelid(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}
