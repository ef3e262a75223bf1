/*
 * backfill.c
 *		Opening a source: logging the rows that it begins with.
 *
 * Rows are packed in whatever order they are read, and nothing is sorted here.
 * The chunks are staged in the inbox, and then appended in the order of their
 * least event times, for readers to merge.  It is all one transaction, so a
 * crash discards it.
 *
 * Capture began before this snapshot.  The inbox rows that it shows are in the
 * table as it reads it, so they are dropped; the others will arrive live.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "base/role.h"
#include "catalog/pg_inherits.h"
#include "data/convert.h"
#include "executor/spi.h"
#include "io/backfill.h"
#include "io/inbox.h"
#include "io/scan.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "store/slice.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

/* A table up to this size takes milliseconds to read. */
#define QUICK_BLOCKS 1024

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
	FlowConverter *converter;
	FlowBatch *batch;
	MemoryContext row_context;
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
	MemoryContext caller;
	StagedChunk *staged;

	flow_log_stage(backfill->source->log, chunk);

	caller = MemoryContextSwitchTo(backfill->context);
	staged = palloc(sizeof(StagedChunk));
	*staged = (StagedChunk){*note, chunk->position};
	backfill->staged = lappend(backfill->staged, staged);
	MemoryContextSwitchTo(caller);
}

static void
stage_batch(Backfill *backfill)
{
	FlowSource *source = backfill->source;
	FlowBatch *batch = backfill->batch;
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	FlowChunk chunk = flow_chunk_empty();
	FlowChunkNote note;

	flow_source_evaluate(source, batch);
	note = flow_chunk_note(flow_source_is_timed(source) ? flow_source_times(source, batch) : NULL,
						   batch->nrows, backfill->arrival, list_length(backfill->staged));
	flow_chunk_slice(source->log, &chunk, batch, source->stored_columns, flow_source_pack, source);
	stage_chunk(backfill, &chunk, &note);

	MemoryContextSwitchTo(caller);
	flow_batch_free(batch);
	backfill->batch = NULL;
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
	if (backfill->batch == NULL)
		backfill->batch = flow_batch_create(backfill->context, backfill->source->timed_desc, 0);
	flow_batch_append(backfill->batch, backfill->converter->values, backfill->converter->nulls);
	if (flow_scan_batch_is_full(backfill->batch))
		stage_batch(backfill);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(backfill->row_context);
	return true;
}

static void
end_receiving(DestReceiver *receiver)
{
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
	flow_set_in_scope("search_path", backfill->source->search_path);

	/* This plan is not parallel, as event times may come from any function. */
	SPI_connect();
	plan = SPI_prepare(query, 0, NULL);
	if (plan == NULL || SPI_execute_plan_extended(plan, &options) < 0)
		elog(ERROR, "could not execute \"%s\"", query);
	SPI_finish();
	if (backfill->batch != NULL)
		stage_batch(backfill);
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

	if (order == NULL && source->time_expr == NULL && source->skip_if == NULL && blocks >= 0)
		flow_scan_heaps(source, heaps, backfill->arrival,
						blocks > QUICK_BLOCKS && !in_session ? source->pipeline->workers - 1 : 0,
						stage_chunk, backfill);
	else
		stage_query(backfill, psprintf("SELECT * FROM %s%s%s",
									   quote_qualified_identifier(
										   get_namespace_name(get_rel_namespace(source->relid)),
										   get_rel_name(source->relid)),
									   order ? " ORDER BY " : "", order ? order : ""));
}

/* Empties the inbox, and returns the greatest watermark that was declared in it. */
static TimestampTz
drop_captured(const FlowSource *source, Snapshot snapshot)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	TimestampTz declared = FLOW_TIME_MIN;
	FlowChunk chunk;

	for (TimestampTz after = 0; flow_inbox_next(source->log, snapshot, after, &chunk);
		 after = flow_chunk_ticket(&chunk))
	{
		CHECK_FOR_INTERRUPTS();
		flow_time_raise(&declared, chunk.watermark);
		flow_log_delete(source->log, snapshot, &chunk);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return declared;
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

	/* Not the transaction's snapshot, which may be from before capture began. */
	PushCopiedSnapshot(GetLatestSnapshot());
	if (cut)
		backfill->declared = drop_captured(source, GetActiveSnapshot());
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
						 .declared = FLOW_TIME_MIN};

	if (source->backfill)
	{
		flow_time_raise(&backfill.arrival, epoch->now);
		flow_inbox_close(source->id);
		stage_source(&backfill, epoch->in_session, true);
	}
	settle_time(&backfill);
	publish(&backfill);
	source->status.time.quiet_since = source->status.scanned_at = epoch->now;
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
