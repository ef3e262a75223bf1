/*
 * guard.c
 *		Keeping a state table and its caches in step with users' own SQL.
 *
 * A statement trigger makes a user's write wait for running epochs, keeps new
 * ones out until it ends, and counts it.  An epoch that finds a new count
 * forgets its cache.  Write-back fires no statement triggers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/lock.h"
#include "base/shmem.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "store/guard.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

Oid flow_guarded_table = InvalidOid;

/* An error may leave these set, which does no harm. */
static Oid watched_table = InvalidOid;
static bool watched_table_used;

static ExecutorStart_hook_type previous_executor_start;

static pg_atomic_uint32 *
write_counter(Oid relid)
{
	return &flow_shared->state_writes[(murmurhash32(MyDatabaseId) + relid) % FLOW_STATE_COUNTERS];
}

/* Keeps users' writes out until the transaction ends. */
bool
flow_guard_enter(Oid relid, bool wait)
{
	return flow_lock(FLOW_LOCK_STATE, relid, 0, ShareLock, wait);
}

uint32
flow_guard_count(Oid relid)
{
	return pg_atomic_read_u32(write_counter(relid));
}

/* Notes from now on whether SQL uses the table.  "relid" may be invalid. */
void
flow_guard_watch(Oid relid)
{
	watched_table = relid;
	watched_table_used = false;
}

/* Returns true if any has. */
bool
flow_guard_end_watch(void)
{
	watched_table = InvalidOid;
	return watched_table_used;
}

static void
refuse_own_state(void)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("a handler cannot use its own state table \"%s\" in SQL",
				   get_rel_name(flow_guarded_table)),
			errdetail("The table is behind the states that flow holds in memory."),
			errhint("Use the handler's state argument."));
}

PG_FUNCTION_INFO_V1(flow_guard_state);
Datum
flow_guard_state(PG_FUNCTION_ARGS)
{
	Oid relid;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");

	relid = RelationGetRelid(((TriggerData *) fcinfo->context)->tg_relation);
	if (relid == flow_guarded_table)
		refuse_own_state();
	flow_lock(FLOW_LOCK_STATE, relid, 0, RowExclusiveLock, true);
	pg_atomic_fetch_add_u32(write_counter(relid), 1);
	return PointerGetDatum(NULL);
}

static void
guard_executor_start(QueryDesc *query, int flags)
{
	if (OidIsValid(flow_guarded_table) &&
		list_member_oid(query->plannedstmt->relationOids, flow_guarded_table))
		refuse_own_state();
	if (OidIsValid(watched_table))
		watched_table_used |= list_member_oid(query->plannedstmt->relationOids, watched_table);

	if (previous_executor_start)
		previous_executor_start(query, flags);
	else
		standard_ExecutorStart(query, flags);
}

void
flow_guard_install(void)
{
	previous_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = guard_executor_start;
}
