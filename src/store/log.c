/*
 * log.c
 *		Reading and writing the rows of a log.
 *
 * All of it is below the executor: that is quick, needs no rights, and works at
 * a producer's commit.  Logs have no triggers and only plain indexes.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/stratnum.h"
#include "base/compat.h"
#include "base/shmem.h"
#include "catalog/indexing.h"
#include "miscadmin.h"
#include "store/log.h"
#include "store/table.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct LogScan
{
	Relation rel;
	Relation index;
	SysScanDesc scan;
} LogScan;

/* Scans the positions from "lower" to "upper", both included. */
static LogScan
begin_scan(const FlowLog *log, Snapshot snapshot, int64 lower, int64 upper)
{
	LogScan scan;
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(lower));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(upper));
	scan.rel = table_open(log->relid, AccessShareLock);
	scan.index = index_open(log->index, AccessShareLock);
	scan.scan = systable_beginscan_ordered(scan.rel, scan.index, snapshot, 2, keys);
	return scan;
}

static void
end_scan(LogScan scan)
{
	systable_endscan_ordered(scan.scan);
	index_close(scan.index, NoLock);
	table_close(scan.rel, NoLock);
}

static bool
find_first(const FlowLog *log, Snapshot snapshot, int64 lower, int64 upper, ScanDirection direction,
		   FlowChunk *chunk)
{
	LogScan scan = begin_scan(log, snapshot, lower, upper);
	HeapTuple tuple = systable_getnext_ordered(scan.scan, direction);

	if (tuple != NULL)
		flow_chunk_from_tuple(log, heap_copytuple(tuple), chunk);
	end_scan(scan);
	return tuple != NULL;
}

/* The chunk is allocated in the current memory context, as in all that follow. */
bool
flow_log_fetch(const FlowLog *log, Snapshot snapshot, int64 position, FlowChunk *chunk)
{
	return find_first(log, snapshot, position, position, ForwardScanDirection, chunk);
}

/* The inbox chunk with the least ticket after "after". */
bool
flow_inbox_next(const FlowLog *log, Snapshot snapshot, TimestampTz after, FlowChunk *chunk)
{
	return find_first(log, snapshot, PG_INT64_MIN, flow_inbox_position(after + 1),
					  BackwardScanDirection, chunk);
}

/* The same, among the last chunks of transactions. */
bool
flow_inbox_next_transaction(const FlowLog *log, Snapshot snapshot, TimestampTz after,
							FlowChunk *chunk)
{
	for (; flow_inbox_next(log, snapshot, after, chunk); after = flow_chunk_ticket(chunk))
	{
		if (chunk->spilled != 0)
			return true;
		CHECK_FOR_INTERRUPTS();
	}
	return false;
}

/* The greatest ticket in the inbox; 0 if there is none after "after". */
TimestampTz
flow_inbox_last_ticket(const FlowLog *log, Snapshot snapshot, TimestampTz after)
{
	FlowChunk chunk;

	if (!find_first(log, snapshot, PG_INT64_MIN, flow_inbox_position(after + 1),
					ForwardScanDirection, &chunk))
		return 0;
	return flow_chunk_ticket(&chunk);
}

void
flow_log_fetch_slice(const FlowLog *log, Snapshot snapshot, int64 position, FlowChunk *slice)
{
	if (!flow_log_fetch(log, snapshot, position, slice))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("table \"flow.%s\" lacks a slice of a chunk", get_rel_name(log->relid)));
}

/* The greatest position of a slice, committed or not. */
int64
flow_log_last_slice(const FlowLog *log)
{
	FlowChunk slice = {.position = FLOW_FIRST_SLICE};

	find_first(log, SnapshotAny, FLOW_FIRST_SLICE, PG_INT64_MAX, BackwardScanDirection, &slice);
	return slice.position;
}

void
flow_log_insert(const FlowLog *log, FlowChunk *chunk)
{
	Relation rel = table_open(log->relid, RowExclusiveLock);
	HeapTuple tuple = flow_chunk_to_tuple(log, chunk);
	ListCell *cell;

	foreach(cell, chunk->unstored)
		flow_log_insert(log, lfirst(cell));
	CatalogTupleInsert(rel, tuple);
	chunk->tid = tuple->t_self;
	heap_freetuple(tuple);
	flow_write_behind();
	table_close(rel, NoLock);
}

/* Stores a changed header.  Toasted arrays are not written again. */
void
flow_log_update(const FlowLog *log, FlowChunk *chunk)
{
	Relation rel = table_open(log->relid, RowExclusiveLock);

	CatalogTupleUpdate(rel, &chunk->tid, flow_chunk_to_tuple(log, chunk));
	table_close(rel, NoLock);
}

/* With its slices, which "snapshot" shows. */
void
flow_log_delete(const FlowLog *log, Snapshot snapshot, FlowChunk *chunk)
{
	Relation rel = table_open(log->relid, RowExclusiveLock);
	ArrayType *slices = chunk->slices ? DatumGetArrayTypeP(chunk->slices) : NULL;

	for (int i = 0; slices != NULL && i < ARR_DIMS(slices)[0]; i++)
	{
		FlowChunk slice;

		flow_log_fetch_slice(log, snapshot, ((int64 *) ARR_DATA_PTR(slices))[i], &slice);
		CatalogTupleDelete(rel, &slice.tid);
	}
	CatalogTupleDelete(rel, &chunk->tid);
	table_close(rel, NoLock);
}

/* Goes through chunks with rows until it has the "*wanted", which it counts down.  Returns them in reverse. */
static List *
gather_rows(const FlowLog *log, Snapshot snapshot, int64 lower, int64 upper,
			ScanDirection direction, int64 *wanted)
{
	LogScan scan = begin_scan(log, snapshot, lower, upper);
	List *chunks = NIL;
	HeapTuple tuple;

	while (*wanted > 0 && (tuple = systable_getnext_ordered(scan.scan, direction)) != NULL)
	{
		FlowChunk *chunk = palloc(sizeof(FlowChunk));

		CHECK_FOR_INTERRUPTS();
		flow_chunk_from_tuple(log, heap_copytuple(tuple), chunk);
		if (chunk->nrows > 0)
			chunks = lcons(chunk, chunks);
		*wanted -= chunk->nrows;
	}
	end_scan(scan);
	return chunks;
}

/* The chunks with the last so many rows that the table has, oldest first. */
List *
flow_log_latest(const FlowLog *log, Snapshot snapshot, int64 rows)
{
	List *inbox = gather_rows(log, snapshot, PG_INT64_MIN, -1, ForwardScanDirection, &rows);
	List *logged = gather_rows(log, snapshot, 0, FLOW_FIRST_KEPT - 1, BackwardScanDirection, &rows);
	List *kept =
		gather_rows(log, snapshot, FLOW_FIRST_KEPT, FLOW_LAST_KEPT, BackwardScanDirection, &rows);

	return list_concat(list_concat(kept, logged), inbox);
}

/* Deletes the kept chunks that the rows in a range make needless.  Returns where to keep from. */
static int64
renew_kept(const FlowLog *log, Snapshot snapshot, int64 lower, int64 upper)
{
	int64 wanted = FLOW_KEPT_ROWS;
	List *latest = gather_rows(log, snapshot, lower, upper, BackwardScanDirection, &wanted);
	List *kept = gather_rows(log, snapshot, FLOW_FIRST_KEPT, FLOW_LAST_KEPT, BackwardScanDirection,
							 &(int64){PG_INT64_MAX});

	for (int i = list_length(kept) - 1; i >= 0; i--)
	{
		FlowChunk *chunk = list_nth(kept, i);

		if (wanted <= 0)
			flow_log_delete(log, snapshot, chunk);
		wanted -= chunk->nrows;
	}
	return ((FlowChunk *) linitial(latest))->position;
}

/*
 * Trims the chunks from "*from", which it moves on, to before a position.  It stops
 * at the first that arrived at or after "keep_from", whose arrival it returns;
 * FLOW_TIME_MAX if there is none.  Not by TRUNCATE, which would empty the log for a
 * pg_dump that has begun.
 */
TimestampTz
flow_log_trim(const FlowLog *log, Snapshot snapshot, int64 *from, int64 before,
			  TimestampTz keep_from, TimestampTz *last_trimmed)
{
	int64 latest = -1;
	LogScan scan = begin_scan(log, snapshot, *from, before - 1);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	TimestampTz kept = FLOW_TIME_MAX;
	HeapTuple tuple;

	while (kept == FLOW_TIME_MAX &&
		   (tuple = systable_getnext_ordered(scan.scan, ForwardScanDirection)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		FlowChunk chunk;

		CHECK_FOR_INTERRUPTS();
		flow_chunk_from_tuple(log, tuple, &chunk);
		if (keep_from != FLOW_TIME_MAX && chunk.arrival >= keep_from)
			kept = chunk.arrival;
		else
		{
			*from = flow_chunk_mark(&chunk) + 1;
			if (chunk.nrows > 0)
				flow_time_raise(last_trimmed, chunk.arrival);
			if (chunk.nrows > 0 && latest < 0)
				latest = renew_kept(log, snapshot, chunk.position, before - 1);
			if (chunk.nrows > 0 && chunk.position >= latest)
			{
				chunk.position += FLOW_FIRST_KEPT;
				flow_log_update(log, &chunk);
			}
			else
				flow_log_delete(log, snapshot, &chunk);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	end_scan(scan);
	return kept;
}

/* Puts a chunk in the inbox under a new ticket, where no reader looks. */
void
flow_log_stage(const FlowLog *log, FlowChunk *chunk)
{
	chunk->position = flow_inbox_position(flow_next_ticket(0));
	flow_log_insert(log, chunk);
}

/* Reads back a chunk that this transaction staged. */
FlowChunk
flow_log_staged(const FlowLog *log, int64 position)
{
	FlowChunk chunk;

	if (!flow_log_fetch(log, SnapshotSelf, position, &chunk))
		elog(ERROR, "a staged chunk is missing");
	return chunk;
}
