/*
 * backfill.c
 *		Opening a source: logging the rows that it begins with.
 *
 * Rows are packed in whatever order they are read, and sorted only for dedup_by.
 * The chunks are staged in the inbox, and then appended in the order of their
 * least event times, for readers to merge.  It is all one transaction, so a
 * crash discards it.
 *
 * Capture began before its snapshot, so io/cut.c takes its rows out of the inbox.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "base/role.h"
#include "base/rows.h"
#include "base/shmem.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_operator_d.h"
#include "data/convert.h"
#include "executor/spi.h"
#include "io/backfill.h"
#include "io/cut.h"
#include "io/inbox.h"
#include "io/scan.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "store/slice.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

/* A table up to this size takes milliseconds to read. */
#define QUICK_BLOCKS 1024

#define SORT_MEMORY_KB (32 * 1024)

typedef struct StagedChunk
{
	FlowChunkNote note;
	int64 position;
} StagedChunk;

typedef struct Backfill
{
	DestReceiver receiver;
	FlowSource *source;
	TimestampTz arrival;
	MemoryContext context;
	List *staged;
	TimestampTz declared; /* by advance_watermark() before it */

	/* For rows that come from the executor. */
	double expected_rows;
	FlowConverter *converter;
	FlowBatch *batch;
	MemoryContext row_context;

	bool dedups;			/* a rescan leaves that to the intake */
	Tuplesortstate *sort;	/* or NULL */
	TupleTableSlot *sorted; /* of "timed_desc", and the row's number */
	int64 nsorted;
} Backfill;

/*
 * Locks a source's table and partitions.  Returns those that hold rows, with
 * their total size, or sets that to -1 if one is not an ordinary heap with the same columns.
 */
static List *
find_heaps(Oid relid, int64 *blocks)
{
	List *heaps = NIL;
	ListCell *cell;

	*blocks = 0;
	foreach(cell, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);

		if (rel->rd_rel->relkind == RELKIND_RELATION &&
			rel->rd_tableam == GetHeapamTableAmRoutine())
		{
			heaps = lappend_oid(heaps, RelationGetRelid(rel));
			if (*blocks >= 0)
				*blocks += RelationGetNumberOfBlocks(rel);
		}
		else if (rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
			*blocks = -1;
		if (RelationGetRelid(rel) != relid && !rel->rd_rel->relispartition)
			*blocks = -1;
		table_close(rel, NoLock);
	}
	return heaps;
}

bool
flow_backfill_is_quick(const FlowSource *source)
{
	int64 blocks = -1;

	if (!source->backfill)
		return true;
	if (source->query == NULL)
		find_heaps(source->relid, &blocks);
	return blocks >= 0 && blocks <= QUICK_BLOCKS;
}

static void
stage_chunk(void *arg, FlowChunk *chunk, const FlowChunkNote *note)
{
	Backfill *backfill = arg;
	FlowScanProgress *progress = flow_my_scan();
	MemoryContext caller;
	StagedChunk *staged;

	flow_log_stage(backfill->source->log, chunk);
	progress->rows += chunk->nrows;
	if (backfill->expected_rows > 0)
		progress->share = (double) progress->rows / backfill->expected_rows;

	caller = MemoryContextSwitchTo(backfill->context);
	staged = palloc(sizeof(StagedChunk));
	*staged = (StagedChunk){*note, chunk->position};
	backfill->staged = lappend(backfill->staged, staged);
	MemoryContextSwitchTo(caller);
}

static void
stage_evaluated(Backfill *backfill, FlowBatch *batch)
{
	FlowSource *source = backfill->source;
	FlowChunk chunk = flow_chunk_empty();
	FlowChunkNote note;

	for (int row = 0; backfill->dedups && row < batch->nrows; row++)
		flow_source_dedup(source, batch, row, backfill->arrival);
	note = flow_chunk_note(flow_source_is_timed(source) ? flow_source_times(source, batch) : NULL,
						   batch->nrows, backfill->arrival, list_length(backfill->staged));
	flow_chunk_slice(source->log, &chunk, batch, source->stored_columns, flow_source_pack, source);
	stage_chunk(backfill, &chunk, &note);
}

static void
add_to_sort(Backfill *backfill, FlowBatch *batch)
{
	TupleTableSlot *slot = backfill->sorted;

	for (int row = 0; row < batch->nrows; row++)
	{
		ExecClearTuple(slot);
		flow_batch_get_row(batch, row, batch->ncolumns, slot->tts_values, slot->tts_isnull);
		slot->tts_values[batch->ncolumns] = Int64GetDatum(backfill->nsorted++);
		slot->tts_isnull[batch->ncolumns] = false;
		tuplesort_puttupleslot(backfill->sort, ExecStoreVirtualTuple(slot));
	}
}

static void
take_unevaluated(Backfill *backfill, FlowBatch *batch)
{
	flow_source_evaluate(backfill->source, batch, 0);
	(backfill->sort ? add_to_sort : stage_evaluated)(backfill, batch);
}

/* Hands the rows so far, if there are any, to one of the functions above. */
static void
end_batch(Backfill *backfill, void (*take)(Backfill *backfill, FlowBatch *batch))
{
	MemoryContext caller;

	if (backfill->batch == NULL)
		return;
	caller = MemoryContextSwitchTo(backfill->batch->context);
	take(backfill, backfill->batch);
	MemoryContextSwitchTo(caller);
	flow_batch_free(backfill->batch);
	backfill->batch = NULL;
}

static void
add_row(Backfill *backfill, const Datum *values, const bool *nulls,
		void (*take)(Backfill *backfill, FlowBatch *batch))
{
	if (backfill->batch == NULL)
		backfill->batch = flow_batch_create(backfill->context, backfill->source->timed_desc, 0);
	flow_batch_append(backfill->batch, values, nulls);
	if (flow_scan_batch_is_full(backfill->batch))
		end_batch(backfill, take);
}

/* The first row of a key is the one that would be delivered first. */
static void
begin_sort(Backfill *backfill)
{
	TupleDesc desc = flow_desc_extend(backfill->source->timed_desc, NULL, INT8OID);
	AttrNumber columns[] = {(AttrNumber) (backfill->source->row_desc->natts + 1),
							(AttrNumber) desc->natts};
	Oid operators[] = {lookup_type_cache(TIMESTAMPTZOID, TYPECACHE_LT_OPR)->lt_opr,
					   Int8LessOperator};

	backfill->sorted = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	backfill->sort =
		tuplesort_begin_heap(desc, lengthof(columns), columns, operators, (Oid[]){0, 0},
							 (bool[]){false, false}, SORT_MEMORY_KB, NULL, TUPLESORT_NONE);
}

static void
stage_sorted(Backfill *backfill)
{
	TupleTableSlot *slot = backfill->sorted;

	tuplesort_performsort(backfill->sort);
	while (tuplesort_gettupleslot(backfill->sort, true, false, slot, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		add_row(backfill, slot->tts_values, slot->tts_isnull, stage_evaluated);
	}
	end_batch(backfill, stage_evaluated);
	ExecDropSingleTupleTableSlot(slot);
	tuplesort_end(backfill->sort);
}

static void
begin_receiving(DestReceiver *receiver, int operation, TupleDesc desc)
{
	Backfill *backfill = (Backfill *) receiver;

	backfill->converter =
		flow_converter_create(desc, backfill->source->timed_desc, backfill->source->name);
	backfill->row_context =
		AllocSetContextCreate(backfill->context, "flow backfill row", ALLOCSET_DEFAULT_SIZES);
}

static bool
receive_row(TupleTableSlot *row, DestReceiver *receiver)
{
	Backfill *backfill = (Backfill *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(backfill->row_context);

	slot_getallattrs(row);
	flow_convert(backfill->converter, row->tts_values, row->tts_isnull);
	add_row(backfill, backfill->converter->values, backfill->converter->nulls, take_unevaluated);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(backfill->row_context);
	return true;
}

static void
end_receiving(DestReceiver *receiver)
{
}

static double
estimate_rows(SPIPlanPtr plan)
{
	CachedPlan *cached = SPI_plan_get_cached_plan(plan);
	double rows = linitial_node(PlannedStmt, cached->stmt_list)->planTree->plan_rows;

	ReleaseCachedPlan(cached, NULL);
	return rows;
}

/* Reads under the active snapshot. */
static void
stage_query(Backfill *backfill, const char *query)
{
	SPIExecuteOptions options = {.read_only = true, .dest = &backfill->receiver};
	SPIPlanPtr plan;

	backfill->receiver = (DestReceiver){.receiveSlot = receive_row,
										.rStartup = begin_receiving,
										.rShutdown = end_receiving,
										.rDestroy = end_receiving,
										.mydest = DestTuplestore};
	if (backfill->dedups && flow_source_is_timed(backfill->source))
		begin_sort(backfill);

	/* This plan is not parallel, as event times may come from any function. */
	SPI_connect();
	plan = SPI_prepare(query, 0, NULL);
	backfill->expected_rows = estimate_rows(plan);
	if (SPI_execute_plan_extended(plan, &options) < 0)
		elog(ERROR, "could not execute \"%s\"", query);
	SPI_finish();
	end_batch(backfill, take_unevaluated);
	if (backfill->sort != NULL)
		stage_sorted(backfill);
}

/* The primary key's columns, or NULL. */
static char *
primary_key_columns(Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	Oid index = flow_primary_key_index(rel);

	table_close(rel, NoLock);
	return OidIsValid(index) ? pg_get_indexdef_columns(index, false) : NULL;
}

/* "heaps" and "blocks" are from find_heaps(). */
static void
stage_table(Backfill *backfill, List *heaps, int64 blocks, bool in_session)
{
	FlowSource *source = backfill->source;
	char *order = flow_source_is_timed(source) ? NULL : primary_key_columns(source->relid);
	char *where =
		source->backfill_where ? flow_deparse(source->backfill_where, source->row_desc) : NULL;

	if (order == NULL && where == NULL && source->time_expr == NULL && !flow_source_skips(source) &&
		blocks >= 0)
		flow_scan_heaps(source, heaps, backfill->arrival,
						blocks > QUICK_BLOCKS && !in_session ? source->pipeline->workers - 1 : 0,
						stage_chunk, backfill);
	else
		stage_query(backfill, psprintf("SELECT * FROM %s WHERE %s%s%s",
									   quote_qualified_identifier(
										   get_namespace_name(get_rel_namespace(source->relid)),
										   get_rel_name(source->relid)),
									   where ? where : "true", order ? " ORDER BY " : "",
									   order ? order : ""));
}

static int
compare_staged(const ListCell *a, const ListCell *b)
{
	const FlowChunkNote *left = &((StagedChunk *) lfirst(a))->note;
	const FlowChunkNote *right = &((StagedChunk *) lfirst(b))->note;

	if (left->least != right->least)
		return left->least < right->least ? -1 : 1;
	return (left->sequence > right->sequence) - (left->sequence < right->sequence);
}

/* Sets where the source's time stands after the backfill, whose rows count as on time. */
static void
settle_time(Backfill *backfill)
{
	FlowSourceTime *time = &backfill->source->status.time;
	ListCell *cell;

	backfill->declared = backfill->source->finite ? FLOW_TIME_MAX : backfill->declared;
	if (backfill->source->timed_by_handler)
		return;

	foreach(cell, backfill->staged)
	{
		const FlowChunkNote *note = &((StagedChunk *) lfirst(cell))->note;

		flow_time_raise(&time->newest, note->newest);
		flow_time_raise(&time->greatest, note->greatest);
		time->future_messages += note->future_messages;
	}
	time->watermark = Max(flow_time_minus(time->newest, time->lag), backfill->declared);
}

/* Appends the staged chunks or, as readers wait for a first one, a chunk with no rows. */
static void
publish(Backfill *backfill)
{
	FlowSource *source = backfill->source;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int nstaged = list_length(backfill->staged);

	for (int i = 0; i < Max(nstaged, 1); i++)
	{
		FlowChunk chunk =
			i < nstaged ? flow_log_staged(source->log,
										  ((StagedChunk *) list_nth(backfill->staged, i))->position)
						: flow_chunk_empty();

		CHECK_FOR_INTERRUPTS();
		chunk.continues = i + 1 < nstaged;
		chunk.watermark = backfill->declared;
		chunk.backfill = true;
		chunk.arrival = backfill->arrival;
		chunk.unread_from = i + 1 < nstaged
								? ((StagedChunk *) list_nth(backfill->staged, i + 1))->note.least
								: FLOW_TIME_MAX;
		source->status.ended = source->finite && i + 1 >= nstaged;
		flow_source_append(source, &chunk, i < nstaged);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
}

/* Stages all the source's rows.  With "cut", it first drops those that were captured. */
static void
stage_source(Backfill *backfill, bool in_session, bool cut)
{
	FlowSource *source = backfill->source;
	int64 blocks = 0;
	List *heaps = source->query ? NIL : find_heaps(source->relid, &blocks);

	flow_set_in_scope("search_path", source->search_path);
	*flow_my_scan() = (FlowScanProgress){.source = source->id, .began = GetCurrentTimestamp()};

	/* Not the transaction's snapshot, which may be from before capture began. */
	PushCopiedSnapshot(GetLatestSnapshot());
	if (cut)
		backfill->declared = flow_cut_inbox(source, GetActiveSnapshot());
	if (source->query != NULL)
		stage_query(backfill, source->query);
	else
		stage_table(backfill, heaps, blocks, in_session);
	PopActiveSnapshot();
	CommandCounterIncrement();
	list_sort(backfill->staged, compare_staged);
}

/* Call in the owner's scope.  "last_arrival" is the latest in the pipeline's logs. */
void
flow_backfill(FlowSource *source, const FlowEpoch *epoch, TimestampTz last_arrival)
{
	Backfill backfill = {.source = source,
						 .arrival = last_arrival,
						 .context = CurrentMemoryContext,
						 .declared = FLOW_TIME_MIN,
						 .dedups = source->dedup != NULL};

	if (source->backfill)
	{
		flow_time_raise(&backfill.arrival, epoch->now);
		flow_inbox_close(source->id);
		stage_source(&backfill, epoch->in_session, true);
	}
	settle_time(&backfill);
	publish(&backfill);
	flow_rows_update("log_pkey", FLOW_INDEX_KEY(source->id),
					 FLOW_CHANGES({"backfill_end", flow_arg_int64(source->status.position)},
								  {"backfill_rows", flow_arg_int64(source->status.messages)}));
	source->status.time.quiet_since = epoch->now;
	if (!source->has_connector)
		source->status.scanned_at = epoch->now;
}

/* Puts all the source's rows in its inbox, as if one transaction had inserted them. */
void
flow_rescan(FlowSource *source, const FlowEpoch *epoch)
{
	Backfill backfill = {.source = source, .arrival = epoch->now, .context = CurrentMemoryContext};
	FlowChunk closing = flow_chunk_empty();
	Datum *tickets;
	ListCell *cell;

	stage_source(&backfill, epoch->in_session, false);
	tickets = palloc(list_length(backfill.staged) * sizeof(Datum));
	foreach(cell, backfill.staged)
		tickets[foreach_current_index(cell)] =
			Int64GetDatum(-((StagedChunk *) lfirst(cell))->position);
	closing.spilled =
		PointerGetDatum(construct_array(tickets, list_length(backfill.staged), INT8OID,
										sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
	if (backfill.staged != NIL)
		flow_log_stage(source->log, &closing);

	source->status.scanned_at = epoch->now;
	source->changed = true;
}
