/*
 * capture.c
 *		The trigger that copies a source's new rows, and its changes if it has those.
 *
 * It runs in the producer's transaction, with the producer's rights, so it runs
 * no SQL and no code that a user wrote.  It only hands the row to the buffers in
 * inbox.c.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "base/catalog.h"
#include "base/compat.h"
#include "catalog/partition.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "data/message.h"
#include "executor/tuptable.h"
#include "io/capture.h"
#include "io/inbox.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* The leading columns of flow.log. */
#define Anum_log_id 1
#define Anum_log_pipeline 2
#define Anum_log_relation 3

/* Where one trigger's rows go. */
typedef struct Target
{
	Oid trigger;
	Oid relid;
	const FlowInboxLog *inbox;
	int *stored_columns;
	Datum *values;
	bool *nulls;
} Target;

/* Kept across transactions, and dropped as a whole when a table of theirs changes. */
static MemoryContext cache_context = NULL;
static List *targets = NIL;
static List *inboxes = NIL;
static bool cache_is_stale = false;
static uint64 cache_generation = 0;

/* In fn_extra, for one statement. */
typedef struct StatementCache
{
	uint64 generation;
	Target *target;
} StatementCache;

/* A row that has left one partition of a source, and not yet entered another. */
typedef struct Move
{
	int32 source;
	CommandId command;
} Move;

static List *moves = NIL;

static void
invalidate_targets(Datum arg, Oid relid)
{
	ListCell *cell;

	foreach(cell, targets)
	{
		Target *target = lfirst(cell);

		if (!OidIsValid(relid) || relid == target->relid || relid == target->inbox->log->relid)
			cache_is_stale = true;
	}
}

static void
capture_xact_callback(XactEvent event, void *arg)
{
	moves = NIL;
}

void
flow_capture_install(void)
{
	CacheRegisterRelcacheCallback(invalidate_targets, 0);
	RegisterXactCallback(capture_xact_callback, NULL);
}

bool
flow_is_capture_trigger(const char *name)
{
	return strncmp(name, FLOW_CAPTURE_PREFIX, strlen(FLOW_CAPTURE_PREFIX)) == 0;
}

/* Anyone may attach the trigger function, so check that flow did.  Returns the pipeline. */
static int32
check_source(int32 source, Relation captured)
{
	Relation rel = table_open(flow_find_relation("log"), AccessShareLock);
	Oid relid = RelationGetRelid(captured);
	List *tables = captured->rd_rel->relispartition ? get_partition_ancestors(relid) : NIL;
	int32 pipeline = 0;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	/*
	 * With this snapshot, a serializable producer takes no predicate lock.  The index
	 * follows the row's versions under one buffer lock, where a scan could miss them all.
	 */
	ScanKeyInit(&key, Anum_log_id, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(source));
	scan = systable_beginscan(rel, flow_primary_key_index(rel), true, SnapshotSelf, 1, &key);
	tuple = systable_getnext(scan);
	if (tuple != NULL &&
		list_member_oid(lappend_oid(tables, relid),
						DatumGetObjectId(heap_getattr(tuple, Anum_log_relation,
													  RelationGetDescr(rel), &isnull))))
		pipeline =
			DatumGetInt32(heap_getattr(tuple, Anum_log_pipeline, RelationGetDescr(rel), &isnull));
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return pipeline;
}

static const FlowInboxLog *
find_inbox(int32 source, int32 pipeline, bool has_changes)
{
	FlowInboxLog *inbox;
	ListCell *cell;

	foreach(cell, inboxes)
	{
		if (((FlowInboxLog *) lfirst(cell))->source == source)
			return lfirst(cell);
	}
	inbox = flow_inbox_open(source, pipeline, has_changes);
	inboxes = lappend(inboxes, inbox);
	return inbox;
}

static Target *
create_target(const TriggerData *data)
{
	const char *name = data->tg_trigger->tgname;
	Relation rel = data->tg_relation;
	int32 source =
		flow_is_capture_trigger(name) ? pg_strtoint32(name + strlen(FLOW_CAPTURE_PREFIX)) : 0;
	int32 pipeline = check_source(source, rel);
	Target *target = palloc(sizeof(Target));
	int nstored;

	if (pipeline == 0 || strcmp(name, psprintf(FLOW_CAPTURE_PREFIX "%d", source)) != 0)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("trigger \"%s\" on \"%s\" does not belong to a source of flow", name,
					   RelationGetRelationName(rel)),
				errhint("Drop the trigger."));

	target->trigger = data->tg_trigger->tgoid;
	target->relid = RelationGetRelid(rel);
	target->inbox = find_inbox(source, pipeline, TRIGGER_FOR_UPDATE(data->tg_trigger->tgtype));
	target->stored_columns = flow_log_match_columns(target->inbox->log, RelationGetDescr(rel));
	nstored = target->inbox->desc->natts;
	target->values = palloc0(nstored * sizeof(Datum));
	target->nulls = memset(palloc(nstored * sizeof(bool)), true, nstored * sizeof(bool));
	return target;
}

static Target *
find_target(const TriggerData *data)
{
	MemoryContext caller;
	Target *target;
	ListCell *cell;

	if (cache_is_stale || cache_context == NULL)
	{
		/* This transaction's buffers may still point into it. */
		if (cache_context != NULL)
			MemoryContextSetParent(cache_context, TopTransactionContext);
		cache_context = NULL;
		targets = inboxes = NIL;
		cache_is_stale = false;
		cache_generation++;
		cache_context =
			AllocSetContextCreate(TopMemoryContext, "flow capture", ALLOCSET_SMALL_SIZES);
	}

	foreach(cell, targets)
	{
		if (((Target *) lfirst(cell))->trigger == data->tg_trigger->tgoid)
			return lfirst(cell);
	}

	/* After an error, an inbox might be left that no target watches. */
	caller = MemoryContextSwitchTo(cache_context);
	PG_TRY();
	{
		target = create_target(data);
		targets = lappend(targets, target);
	}
	PG_CATCH();
	{
		cache_is_stale = true;
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	return target;
}

/*
 * An UPDATE that moves a row between partitions fires the delete trigger, and
 * then the insert trigger.  Other triggers' own inserts can come between, but
 * those are of later commands.
 */
static void
note_move(const TriggerData *data, int32 source)
{
	HeapTupleHeader tuple = data->tg_trigtuple->t_data;
	MemoryContext caller;
	Move *move;

	/* If the source is that one partition, the row has simply left it. */
	if (!HeapTupleHeaderIndicatesMovedPartitions(tuple) || !data->tg_trigger->tgisclone)
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	move = palloc(sizeof(Move));
	*move = (Move){source, HeapTupleHeaderGetCmax(tuple)};
	moves = lappend(moves, move);
	MemoryContextSwitchTo(caller);
}

static bool
ends_move(const TriggerData *data, int32 source)
{
	ListCell *cell;

	foreach(cell, moves)
	{
		Move *move = lfirst(cell);

		if (move->source == source &&
			move->command == HeapTupleHeaderGetCmin(data->tg_trigtuple->t_data))
		{
			moves = foreach_delete_current(moves, cell);
			pfree(move);
			return true;
		}
	}
	return false;
}

static void
add_change(const Target *target, HeapTuple tuple, int16 flags)
{
	const FlowInboxLog *inbox = target->inbox;
	HeapTupleHeader header = tuple->t_data;
	LOCAL_FCINFO(no_arguments, 0);
	CommandId creator = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header))
							? HeapTupleHeaderGetCmin(header)
							: InvalidCommandId;
	FlowChangeOrigin origin = {
		.depth = DatumGetInt32(pg_trigger_depth(no_arguments)),
		.command = flags == FLOW_FLAG_OLD ? HeapTupleHeaderGetCmax(header) : creator,
		.relid = target->relid,
		.tid = tuple->t_self,
		.creator = flags == FLOW_FLAG_OLD ? creator : InvalidCommandId,
	};

	SET_VARSIZE(&origin, sizeof(origin));
	target->values[inbox->desc->natts - 1] = Int16GetDatum(flags);
	target->nulls[inbox->desc->natts - 1] = false;
	flow_inbox_add_change(inbox, target->values, target->nulls, &origin);
}

/* Adding it detoasts its values, which a later vacuum could take. */
static void
capture_row(const Target *target, TupleTableSlot *row, HeapTuple tuple, int16 flags)
{
	if (flags != 0 && !target->inbox->has_changes)
		return;

	slot_getallattrs(row);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		if (target->stored_columns[i] < 0)
			continue;
		target->values[target->stored_columns[i]] = row->tts_values[i];
		target->nulls[target->stored_columns[i]] = row->tts_isnull[i];
	}
	if (target->inbox->has_changes)
		add_change(target, tuple, flags);
	else
		flow_inbox_add(target->inbox, target->values, target->nulls);
}

PG_FUNCTION_INFO_V1(flow_capture);
Datum
flow_capture(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;
	StatementCache *cached = fcinfo->flinfo->fn_extra;
	Target *target;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(data->tg_event) ||
		TRIGGER_FIRED_BEFORE(data->tg_event))
		elog(ERROR, "not called as flow's capture trigger");

	if (cached == NULL)
		cached = fcinfo->flinfo->fn_extra =
			MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(StatementCache));
	if (cached->generation != cache_generation || cached->target == NULL || cache_is_stale)
	{
		cached->target = find_target(data);
		cached->generation = cache_generation;
	}
	target = cached->target;

	if (TRIGGER_FIRED_BY_INSERT(data->tg_event))
		capture_row(target, data->tg_trigslot, data->tg_trigtuple,
					ends_move(data, target->inbox->source) ? FLOW_FLAG_NEW : 0);
	else
		capture_row(target, data->tg_trigslot, data->tg_trigtuple, FLOW_FLAG_OLD);
	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
		capture_row(target, data->tg_newslot, data->tg_newtuple, FLOW_FLAG_NEW);
	else if (TRIGGER_FIRED_BY_DELETE(data->tg_event))
		note_move(data, target->inbox->source);
	return PointerGetDatum(data->tg_trigtuple);
}

/* Every queue has this trigger, which keeps it from swallowing rows that nothing reads. */
PG_FUNCTION_INFO_V1(flow_require_reader);
Datum
flow_require_reader(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;
	TriggerDesc *triggers;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");

	triggers = data->tg_relation->trigdesc;
	for (int i = 0; i < triggers->numtriggers; i++)
	{
		if (flow_is_capture_trigger(triggers->triggers[i].tgname))
			return PointerGetDatum(data->tg_trigtuple);
	}
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("no source reads queue \"%s\"", RelationGetRelationName(data->tg_relation)),
			errdetail("A queue keeps rows only for the sources that read it."),
			errhint("Call flow.add_source() with the queue as from_table."));
}
