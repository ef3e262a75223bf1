/*
 * scan.c
 *		Packing whole tables into chunks, in parallel.
 *
 * The leader and PostgreSQL's parallel workers take ranges of blocks in turn,
 * and read, pack and compress them.  Workers cannot write, so they send their
 * chunks to the leader, for which storing one is a small part of the cost.  No
 * code that a user wrote runs here.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/parallel.h"
#include "access/xact.h"
#include "base/compat.h"
#include "base/expression.h"
#include "base/shmem.h"
#include "io/scan.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/proc.h"
#include "store/slice.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#define RANGE_BLOCKS 512
#define PREFETCH_BYTES 512

/* Holds what a worker packs while the leader is busy with a range of its own. */
#define QUEUE_SIZE ((Size) 4 * 1024 * 1024)

#define KEY_SHARED 1
#define KEY_QUEUES 2

typedef struct SharedHeap
{
	Oid relid;
	BlockNumber nblocks;
} SharedHeap;

typedef struct SharedScan
{
	int32 source;
	TimestampTz arrival;
	NameData time_column; /* may be empty */
	pg_atomic_uint64 next_range;
	uint64 nranges;
	int nheaps;
	SharedHeap heaps[FLEXIBLE_ARRAY_MEMBER];
} SharedScan;

/* One process's part in the scan. */
typedef struct Scanner
{
	SharedScan *shared;
	FlowLog *log;
	const int *stored_columns; /* of the heap being read */
	FlowChunkCallback callback;
	void *arg;
	List *queues; /* the leader's, of workers that are still sending */
} Scanner;

/* "times" is NULL for rows whose event time is their arrival time. */
FlowChunkNote
flow_chunk_note(const FlowVector *times, int nrows, TimestampTz arrival, int64 sequence)
{
	FlowSourceTime time = {.newest = FLOW_TIME_MIN, .greatest = FLOW_TIME_MIN};

	if (times == NULL)
		return (FlowChunkNote){sequence, arrival, FLOW_TIME_MIN, arrival, 0};
	flow_watermark_observe(&time, times, nrows, arrival);
	return (FlowChunkNote){sequence, flow_least_time(times, nrows), time.newest, time.greatest,
						   time.future_messages};
}

/* Takes the chunks that workers have sent.  Returns false if there were none. */
static bool
receive_chunks(Scanner *scanner)
{
	bool received = false;
	ListCell *cell;

	foreach(cell, scanner->queues)
	{
		shm_mq_result result;
		Size size;
		void *data;

		while ((result = shm_mq_receive(lfirst(cell), &size, &data, true)) == SHM_MQ_SUCCESS)
		{
			HeapTupleData tuple = {.t_len = (uint32) (size - sizeof(FlowChunkNote)),
								   .t_data = (HeapTupleHeader) ((FlowChunkNote *) data + 1)};
			FlowChunk chunk;

			flow_chunk_from_tuple(scanner->log, &tuple, &chunk);
			if (chunk.position >= FLOW_FIRST_SLICE)
				flow_log_insert(scanner->log, &chunk);
			else
				scanner->callback(scanner->arg, &chunk, data);
			received = true;
		}
		if (result == SHM_MQ_DETACHED)
			scanner->queues = foreach_delete_current(scanner->queues, cell);
	}
	return received;
}

static void
pack_rows(void *arg, FlowChunk *part, const FlowBatch *rows)
{
	const Scanner *scanner = arg;
	char *time_column = NameStr(scanner->shared->time_column);

	part->time_column = time_column[0] != '\0' ? time_column : NULL;
	flow_chunk_pack(scanner->log, part, rows, rows->ncolumns, scanner->stored_columns);
}

static void
finish_batch(Scanner *scanner, FlowBatch *batch, int64 sequence)
{
	char *time_column = NameStr(scanner->shared->time_column);
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	FlowChunk chunk = flow_chunk_empty();
	const FlowVector *times = NULL;
	FlowChunkNote note;

	if (time_column[0] != '\0')
		times = &batch->columns[flow_require_column(batch->desc, time_column)];
	note = flow_chunk_note(times, batch->nrows, scanner->shared->arrival, sequence);
	flow_chunk_slice(scanner->log, &chunk, batch, scanner->stored_columns, pack_rows, scanner);
	scanner->callback(scanner->arg, &chunk, &note);
	receive_chunks(scanner);

	MemoryContextSwitchTo(caller);
	flow_batch_free(batch);
}

/* For a row from before a column was added, or of a table that has lost one. */
static pg_noinline void
append_any_tuple(const Scanner *scanner, FlowBatch *batch, HeapTuple tuple)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	heap_deform_tuple(tuple, batch->desc, values, nulls);
	for (int i = 0; i < batch->ncolumns; i++)
		nulls[i] |= scanner->stored_columns[i] < 0;
	flow_batch_append(batch, values, nulls);
}

static void
scan_range(Scanner *scanner, TableScanDesc scan, int64 sequence)
{
	TupleDesc desc = RelationGetDescr(scan->rs_rd);
	bool has_dropped = false;
	FlowBatch *batch = NULL;
	HeapTuple tuple;

	for (int i = 0; i < desc->natts; i++)
		has_dropped |= scanner->stored_columns[i] < 0;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		if (batch == NULL)
			batch = flow_batch_create(CurrentMemoryContext, desc, 0);
		if (likely(!has_dropped && HeapTupleHeaderGetNatts(tuple->t_data) == desc->natts))
			flow_batch_append_tuple(batch, tuple);
		else
			append_any_tuple(scanner, batch, tuple);

		/* A page's rows lie in descending order, and have not been read yet. */
		__builtin_prefetch((char *) tuple->t_data - PREFETCH_BYTES);
		if (flow_scan_batch_is_full(batch))
		{
			finish_batch(scanner, batch, sequence++);
			batch = NULL;
		}
	}
	if (batch != NULL)
		finish_batch(scanner, batch, sequence);
}

static uint64
count_ranges(BlockNumber nblocks)
{
	return ((uint64) nblocks + RANGE_BLOCKS - 1) / RANGE_BLOCKS;
}

/* Ranges are numbered through all the heaps. */
static void
scan_ranges(Scanner *scanner)
{
	SharedScan *shared = scanner->shared;
	uint64 range = pg_atomic_fetch_add_u64(&shared->next_range, 1);
	uint64 first_range = 0;

	for (int i = 0; i < shared->nheaps; i++)
	{
		BlockNumber nblocks = shared->heaps[i].nblocks;
		uint64 end_range = first_range + count_ranges(nblocks);
		Relation rel = table_open(shared->heaps[i].relid, AccessShareLock);
		TableScanDesc scan = table_beginscan_strat(rel, GetActiveSnapshot(), 0, NULL, true, false);

		scanner->stored_columns = flow_log_match_columns(scanner->log, RelationGetDescr(rel));
		for (; range < end_range; range = pg_atomic_fetch_add_u64(&shared->next_range, 1))
		{
			BlockNumber start = (BlockNumber) (range - first_range) * RANGE_BLOCKS;

			flow_my_scan()->share = (double) range / (double) shared->nranges;
			table_rescan(scan, NULL);
			heap_setscanlimits(scan, start, Min(RANGE_BLOCKS, nblocks - start));
			scan_range(scanner, scan, (int64) (range << 24));
		}
		table_endscan(scan);
		table_close(rel, NoLock);
		first_range = end_range;
	}
}

typedef struct Sender
{
	FlowLog *log;
	shm_mq_handle *queue;
} Sender;

static void
send_chunk(void *arg, FlowChunk *chunk, const FlowChunkNote *note)
{
	Sender *sender = arg;
	HeapTuple tuple = flow_chunk_to_tuple(sender->log, chunk);
	shm_mq_iovec parts[] = {{(const char *) note, sizeof(FlowChunkNote)},
							{(const char *) tuple->t_data, tuple->t_len}};
	ListCell *cell;

	foreach(cell, chunk->unstored)
		send_chunk(sender, lfirst(cell), note);
	if (shm_mq_sendv(sender->queue, parts, lengthof(parts), false, true) != SHM_MQ_SUCCESS)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("the backfill was abandoned"));
}

void
flow_scan_worker_main(dsm_segment *segment, shm_toc *toc)
{
	char *queues = shm_toc_lookup(toc, KEY_QUEUES, false);
	shm_mq *queue = (shm_mq *) (queues + ParallelWorkerNumber * QUEUE_SIZE);
	Sender sender;
	Scanner scanner = {
		.shared = shm_toc_lookup(toc, KEY_SHARED, false), .callback = send_chunk, .arg = &sender};

	shm_mq_set_sender(queue, MyProc);
	sender.queue = shm_mq_attach(queue, segment, NULL);
	sender.log = scanner.log = flow_log_open(scanner.shared->source, AccessShareLock);
	flow_log_load_slicing(scanner.log);
	flow_keep_freed_memory();
	scan_ranges(&scanner);
	shm_mq_detach(sender.queue);
}

static void
describe_scan(SharedScan *shared, const FlowSource *source, List *heaps, TimestampTz arrival)
{
	shared->source = source->id;
	shared->arrival = arrival;
	namestrcpy(&shared->time_column, source->time_column ? source->time_column : "");
	pg_atomic_init_u64(&shared->next_range, 0);
	shared->nranges = 0;
	shared->nheaps = list_length(heaps);
	for (int i = 0; i < shared->nheaps; i++)
	{
		Relation rel = table_open(list_nth_oid(heaps, i), NoLock);

		shared->heaps[i] = (SharedHeap){RelationGetRelid(rel), RelationGetNumberOfBlocks(rel)};
		shared->nranges += count_ranges(shared->heaps[i].nblocks);
		table_close(rel, NoLock);
	}
}

static List *
launch_workers(ParallelContext *parallel)
{
	char *space = shm_toc_allocate(parallel->toc, parallel->nworkers * QUEUE_SIZE);
	List *queues = NIL;

	shm_toc_insert(parallel->toc, KEY_QUEUES, space);
	for (int i = 0; i < parallel->nworkers; i++)
		shm_mq_set_receiver(shm_mq_create(space + i * QUEUE_SIZE, QUEUE_SIZE), MyProc);

	LaunchParallelWorkers(parallel);
	for (int i = 0; i < parallel->nworkers_launched; i++)
		queues = lappend(queues, shm_mq_attach((shm_mq *) (space + i * QUEUE_SIZE), parallel->seg,
											   parallel->worker[i].bgwhandle));
	return queues;
}

/*
 * Reads locked heaps under the active snapshot, with as many of "nworkers" as
 * can be had.  The callback runs in the leader, and may insert.
 */
void
flow_scan_heaps(const FlowSource *source, List *heaps, TimestampTz arrival, int nworkers,
				FlowChunkCallback callback, void *arg)
{
	Size size = offsetof(SharedScan, heaps) + list_length(heaps) * sizeof(SharedHeap);
	Scanner scanner = {.log = source->log, .callback = callback, .arg = arg};
	ParallelContext *parallel;

	/* Neither can be assigned in parallel mode. */
	GetCurrentTransactionId();
	GetCurrentCommandId(true);

	EnterParallelMode();
	parallel = CreateParallelContext("flow", "flow_scan_worker_main", nworkers);
	shm_toc_estimate_chunk(&parallel->estimator, size);
	shm_toc_estimate_chunk(&parallel->estimator, nworkers * QUEUE_SIZE);
	shm_toc_estimate_keys(&parallel->estimator, 2);
	InitializeParallelDSM(parallel);

	scanner.shared = shm_toc_allocate(parallel->toc, size);
	describe_scan(scanner.shared, source, heaps, arrival);
	shm_toc_insert(parallel->toc, KEY_SHARED, scanner.shared);
	scanner.queues = launch_workers(parallel);

	scan_ranges(&scanner);
	while (scanner.queues != NIL)
	{
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (!receive_chunks(&scanner) && scanner.queues != NIL)
			WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, 0, PG_WAIT_EXTENSION);
	}

	/* This raises the error of a worker that ended early. */
	WaitForParallelWorkersToFinish(parallel);
	DestroyParallelContext(parallel);
	ExitParallelMode();
}
