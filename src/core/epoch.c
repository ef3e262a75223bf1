/*
 * epoch.c
 *		What surrounds the users' code in an epoch.
 *
 * CREATE OR REPLACE FUNCTION takes effect in the middle of a transaction.  So
 * that no committed epoch mixes two versions, each notes the catalog row of
 * every function that it runs, and fails in the end if one was replaced.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xact.h"
#include "base/plan.h"
#include "base/watchdog.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class_d.h"
#include "commands/trigger.h"
#include "core/epoch.h"
#include "storage/proc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

typedef struct UsedFunction
{
	Oid oid;
	TransactionId version;
} UsedFunction;

/* Of the running epoch.  Deleting the context, as an abort does, ends it. */
static MemoryContext epoch_context = NULL;
static List *used_functions = NIL;
static const FlowWatchList *watched = NULL;

static object_access_hook_type previous_access_hook;

static TransactionId
function_version(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	TransactionId version;

	if (!HeapTupleIsValid(tuple))
		return InvalidTransactionId;
	version = HeapTupleHeaderGetRawXmin(tuple->t_data);
	ReleaseSysCache(tuple);
	return version;
}

void
flow_epoch_uses_function(Oid function)
{
	MemoryContext caller;
	UsedFunction *used;
	ListCell *cell;

	foreach(cell, used_functions)
	{
		if (((UsedFunction *) lfirst(cell))->oid == function)
			return;
	}

	caller = MemoryContextSwitchTo(epoch_context);
	used = palloc(sizeof(UsedFunction));
	*used = (UsedFunction){function, function_version(function)};
	used_functions = lappend(used_functions, used);
	MemoryContextSwitchTo(caller);
}

static void
epoch_access_hook(ObjectAccessType access, Oid class, Oid object, int subid, void *arg)
{
	if (previous_access_hook)
		previous_access_hook(access, class, object, subid, arg);
	if (epoch_context == NULL)
		return;
	if (access == OAT_FUNCTION_EXECUTE && object >= FirstNormalObjectId)
		flow_epoch_uses_function(object);

	/* The epoch's locks do not keep its own transaction from changing a row's layout. */
	if (class == RelationRelationId &&
		(access == OAT_DROP || (subid != 0 && access != OAT_TRUNCATE)) &&
		flow_is_watched(watched, object))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("a handler cannot alter or drop \"%s\", which its job uses",
					   get_rel_name(object)),
				errhint("Make the change outside the pipeline."));
}

void
flow_epoch_install(void)
{
	previous_access_hook = object_access_hook;
	object_access_hook = epoch_access_hook;
}

/* Returns FLOW_IDLE if the epoch can go ahead. */
FlowOutcome
flow_epoch_lock(const FlowEpoch *epoch, FlowWatchList *watches)
{
	FlowWatchResult result = flow_watch_lock(watches, epoch->in_session);

	if (result == FLOW_WATCH_READY)
		return FLOW_IDLE;
	return result == FLOW_WATCH_BLOCKED ? FLOW_BLOCKED : FLOW_CHANGED;
}

static void
forget_epoch(void *arg)
{
	epoch_context = NULL;
	used_functions = NIL;
}

/* Call with all locks held.  Returns the snapshot to read with, and makes a copy active. */
Snapshot
flow_epoch_begin(const FlowWatchList *watches)
{
	MemoryContextCallback *on_delete;
	Snapshot snapshot;

	Assert(epoch_context == NULL);
	epoch_context =
		AllocSetContextCreate(CurTransactionContext, "flow epoch", ALLOCSET_SMALL_SIZES);
	on_delete = MemoryContextAllocZero(epoch_context, sizeof(MemoryContextCallback));
	watched = watches;
	on_delete->func = forget_epoch;
	MemoryContextRegisterResetCallback(epoch_context, on_delete);

	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetTransactionSnapshot());
	PushCopiedSnapshot(snapshot);
	return snapshot;
}

/* In a session, they wait for the user's commit. */
void
flow_epoch_fire_deferred(const FlowEpoch *epoch)
{
	flow_watchdog_enter();
	if (!epoch->in_session)
		AfterTriggerFireDeferred();
	flow_watchdog_leave();
}

void
flow_epoch_end(const FlowEpoch *epoch, Snapshot snapshot)
{
	ListCell *cell;

	/* Before the commit would, so that they run with the pipeline's settings. */
	flow_epoch_fire_deferred(epoch);

	AcceptInvalidationMessages();
	foreach(cell, used_functions)
	{
		UsedFunction *used = lfirst(cell);
		TransactionId version = function_version(used->oid);

		if (version != used->version && TransactionIdIsValid(version) &&
			!TransactionIdIsCurrentTransactionId(version))
			ereport(
				ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("function \"%s\" was replaced during an epoch", get_func_name(used->oid)));
	}

	PopActiveSnapshot();
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(epoch_context);
}

bool
flow_epoch_is_running(void)
{
	return epoch_context != NULL;
}

/*
 * For an epoch that has skips, or is narrowed to one delivery.  Returns the error
 * with which to set this one aside; an empty one to pass it over; or NULL.
 */
const char *
flow_epoch_meet(FlowEpoch *epoch, const char *id)
{
	MemoryContext caller = MemoryContextSwitchTo(epoch->notes);
	const char *error = epoch->skips ? flow_plan_text(epoch->skips, id) : NULL;

	if (error != NULL)
		epoch->skipped = lappend(epoch->skipped, pstrdup(id));
	else if (epoch->doomed != NULL && strcmp(id, epoch->doomed) == 0)
		error = epoch->doomed_for;
	else if (epoch->max_deliveries == 1)
		epoch->culprit = pstrdup(id);
	MemoryContextSwitchTo(caller);

	if (error == NULL && epoch->parked)
		flow_epoch_raise_parked(epoch);
	return error;
}

void
flow_epoch_raise_parked(FlowEpoch *epoch)
{
	epoch->sets_aside = false;
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("parked, as the process that runs it keeps dying here"),
			errhint("Mend the cause and call flow.start_pipeline(), or set the message aside with "
					"flow.skip_message()."));
}

/* Then it should end: with more that have written, every snapshot in the server gets slower. */
bool
flow_epoch_has_many_subtransactions(const FlowEpoch *epoch)
{
	return !epoch->in_session && MyProc->subxidStatus.count > PGPROC_MAX_CACHED_SUBXIDS * 3 / 4;
}
