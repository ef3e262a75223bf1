/*
 * reorder.c
 *		A priority queue of messages, in the order of their places.
 *
 * Each batch that is added becomes a sorted run, with no copying, and a heap
 * merges the runs.  Input that is nearly in order has few runs at a time, and is
 * not sorted at all.  When the runs in memory pass the limit, they are merged
 * into one run in a temporary file.  The files are only a cache: the rows stay
 * in the log until they have been delivered.
 *
 * tuplesort cannot serve, as rows are added and removed by turns.
 */
#include "postgres.h"

#include "data/reorder.h"
#include "lib/pairingheap.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/datum.h"
#include "utils/memutils.h"

/* A run in a file is written, and read back, in blocks of about this size. */
#define BLOCK_BYTES 32768

typedef struct SortItem
{
	TimestampTz time;
	int row;
} SortItem;

static pg_noinline int
compare_places(const FlowBatch *a, int a_row, const FlowBatch *b, int b_row)
{
	FlowPlace left = flow_place_of(a, a_row);
	FlowPlace right = flow_place_of(b, b_row);

	return flow_place_compare(&left, &right);
}

/* As flow_place_compare(), without gathering more of the places than it needs. */
static inline int
compare_rows(TimestampTz a_time, const FlowBatch *a, int a_row, TimestampTz b_time,
			 const FlowBatch *b, int b_row)
{
	int64 a_origin;
	int64 b_origin;

	if (a_time != b_time)
		return a_time < b_time ? -1 : 1;
	a_origin = DatumGetInt64(flow_field(a, FLOW_FIELD_ORIGIN)[a_row]);
	b_origin = DatumGetInt64(flow_field(b, FLOW_FIELD_ORIGIN)[b_row]);
	if (likely(a_origin != b_origin))
		return a_origin < b_origin ? -1 : 1;
	return compare_places(a, a_row, b, b_row);
}

#define ST_SORT sort_items
#define ST_ELEMENT_TYPE SortItem
#define ST_COMPARE_ARG_TYPE FlowBatch
#define ST_COMPARE(a, b, batch) compare_rows((a)->time, batch, (a)->row, (b)->time, batch, (b)->row)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

typedef struct SpillFile
{
	MemoryContext context; /* deleting it closes the file */
	MemoryContextCallback on_delete;
	File file;
	off_t size;
	off_t offset; /* of the next block to read */
} SpillFile;

/* Lives in its batch's memory context.  A file has a run for its current block. */
typedef struct Run
{
	pairingheap_node node;
	FlowHeldRow head;
	SortItem *items;
	int nitems;
	int next;
	Size memory;
	SpillFile *file;
} Run;

struct FlowReorder
{
	MemoryContext context;
	TupleDesc desc;

	/* The run with the least row is in neither heap, so following it costs a comparison. */
	Run *first;
	pairingheap *in_memory;
	pairingheap *in_files;
	Size memory; /* of the runs that have no file */
	int64 count;
};

static inline bool
precedes(const Run *a, const Run *b)
{
	return compare_rows(a->head.time, a->head.batch, a->head.row, b->head.time, b->head.batch,
						b->head.row) < 0;
}

static int
compare_runs(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	return precedes((const Run *) a, (const Run *) b) ? 1 : -1;
}

FlowReorder *
flow_reorder_create(TupleDesc desc)
{
	FlowReorder *reorder = palloc0(sizeof(FlowReorder));

	reorder->context = CurrentMemoryContext;
	reorder->desc = desc;

	reorder->in_memory = pairingheap_allocate(compare_runs, NULL);
	reorder->in_files = pairingheap_allocate(compare_runs, NULL);
	return reorder;
}

static inline void
set_head(Run *run)
{
	const SortItem *item = &run->items[run->next];

	run->head.time = item->time;
	run->head.row = item->row;
	run->head.later_row = run->items[Min(run->next + FLOW_LOOK_AHEAD, run->nitems - 1)].row;
}

static inline pairingheap *
heap_for(const FlowReorder *reorder, const Run *run)
{
	return run->file ? reorder->in_files : reorder->in_memory;
}

static void
enqueue_run(FlowReorder *reorder, Run *run)
{
	pairingheap_add(heap_for(reorder, run), &run->node);
}

/* "rows" is ascending; NULL means all. */
static Run *
make_run(FlowBatch *batch, const int *rows, int nrows)
{
	Run *run = MemoryContextAllocZero(batch->context, sizeof(Run));
	SortItem *items = MemoryContextAlloc(batch->context, nrows * sizeof(SortItem));
	const Datum *times = flow_field(batch, FLOW_FIELD_EVENT_TIME);
	bool sorted = true;

	for (int i = 0; i < nrows; i++)
	{
		items[i].row = rows ? rows[i] : i;
		items[i].time = DatumGetTimestampTz(times[items[i].row]);
		sorted = sorted && (i == 0 || compare_rows(items[i - 1].time, batch, items[i - 1].row,
												   items[i].time, batch, items[i].row) < 0);
	}
	if (!sorted)
		sort_items(items, nrows, batch);

	run->head.batch = batch;
	run->items = items;
	run->nitems = nrows;
	set_head(run);
	return run;
}

static void
close_file(void *arg)
{
	FileClose(((SpillFile *) arg)->file);
}

static void
read_file(SpillFile *file, void *into, int size)
{
	if (FileRead(file->file, into, size, file->offset, WAIT_EVENT_BUFFILE_READ) != size)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read from file \"%s\": %m", FilePathName(file->file)));
	file->offset += size;
}

/* Queues the file's next block, or closes it. */
static void
read_block(FlowReorder *reorder, SpillFile *file)
{
	int ncolumns = reorder->desc->natts;
	MemoryContext scratch;
	MemoryContext caller;
	FlowBatch *batch;
	Datum *values;
	bool *nulls;
	char *next;
	int size;
	Run *run;

	if (file->offset == file->size)
	{
		MemoryContextDelete(file->context);
		return;
	}

	scratch = AllocSetContextCreate(file->context, "flow spill block", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	read_file(file, &size, sizeof(size));
	next = palloc(size);
	read_file(file, next, size);

	batch = flow_batch_create(reorder->context, reorder->desc, 0);
	values = palloc(ncolumns * sizeof(Datum));
	nulls = palloc(ncolumns * sizeof(bool));
	for (const char *end = next + size; next < end;)
	{
		for (int i = 0; i < ncolumns; i++)
			values[i] = datumRestore(&next, &nulls[i]);
		flow_batch_append(batch, values, nulls);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	run = make_run(batch, NULL, batch->nrows);
	run->file = file;
	enqueue_run(reorder, run);
}

static void
end_run(FlowReorder *reorder, Run *run)
{
	SpillFile *file = run->file;

	reorder->memory -= run->memory;
	flow_batch_free(run->head.batch);
	if (file != NULL)
		read_block(reorder, file);
}

/* Drops the head of a run that is in no heap.  Returns false if that was the end of it. */
static inline bool
advance_run(FlowReorder *reorder, Run *run)
{
	if (unlikely(++run->next == run->nitems))
	{
		end_run(reorder, run);
		return false;
	}
	set_head(run);
	return true;
}

static void
serialize_row(StringInfo block, const FlowBatch *batch, int row)
{
	for (int i = 0; i < batch->desc->natts; i++)
	{
		const FlowVector *vector = flow_batch_vector(batch, i);
		int size = (int) datumEstimateSpace(vector->values[row], vector->nulls[row], vector->byval,
											vector->typlen);
		char *next;

		enlargeStringInfo(block, size);
		next = block->data + block->len;
		datumSerialize(vector->values[row], vector->nulls[row], vector->byval, vector->typlen,
					   &next);
		block->len += size;
	}
}

static void
write_file(SpillFile *file, void *from, int size)
{
	if (FileWrite(file->file, from, size, file->size, WAIT_EVENT_BUFFILE_WRITE) != size)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write to file \"%s\": %m", FilePathName(file->file)));
	file->size += size;
}

/* Merges the runs in memory into a file that outlives the transaction. */
static void
spill(FlowReorder *reorder)
{
	MemoryContext context =
		AllocSetContextCreate(reorder->context, "flow spill file", ALLOCSET_SMALL_SIZES);
	SpillFile *file = MemoryContextAllocZero(context, sizeof(SpillFile));
	StringInfoData block;

	file->context = context;
	file->file = OpenTemporaryFile(true);
	file->on_delete = (MemoryContextCallback){.func = close_file, .arg = file};
	MemoryContextRegisterResetCallback(context, &file->on_delete);

	initStringInfo(&block);
	while (!pairingheap_is_empty(reorder->in_memory))
	{
		Run *run = (Run *) pairingheap_remove_first(reorder->in_memory);

		serialize_row(&block, run->head.batch, run->head.row);
		if (advance_run(reorder, run))
			enqueue_run(reorder, run);
		if (block.len >= BLOCK_BYTES || pairingheap_is_empty(reorder->in_memory))
		{
			CHECK_FOR_INTERRUPTS();
			write_file(file, &block.len, sizeof(block.len));
			write_file(file, block.data, block.len);
			resetStringInfo(&block);
		}
	}
	pfree(block.data);
	read_block(reorder, file);
}

/* The least run in the heaps, or NULL. */
static inline Run *
least_queued(const FlowReorder *reorder)
{
	Run *in_memory = (Run *) reorder->in_memory->ph_root;
	Run *in_file = (Run *) reorder->in_files->ph_root;

	return in_file && (!in_memory || precedes(in_file, in_memory)) ? in_file : in_memory;
}

static void
take_first(FlowReorder *reorder)
{
	reorder->first = least_queued(reorder);
	if (reorder->first != NULL)
		pairingheap_remove_first(heap_for(reorder, reorder->first));
}

/* Holds some rows of a batch, which now belongs to the queue.  "rows" is ascending. */
void
flow_reorder_add(FlowReorder *reorder, FlowBatch *batch, const int *rows, int nrows,
				 Size memory_limit)
{
	Run *run = make_run(batch, rows, nrows);

	Assert(nrows > 0);
	if (reorder->first != NULL)
		enqueue_run(reorder, reorder->first);
	if (reorder->memory > memory_limit)
		spill(reorder);

	run->memory = MemoryContextMemAllocated(batch->context, true) + batch->bytes;
	reorder->memory += run->memory;
	reorder->count += nrows;
	enqueue_run(reorder, run);
	take_first(reorder);
}

/* The least row, or NULL. */
const FlowHeldRow *
flow_reorder_first(const FlowReorder *reorder)
{
	return reorder->first ? &reorder->first->head : NULL;
}

void
flow_reorder_remove_first(FlowReorder *reorder)
{
	Run *run = reorder->first;

	reorder->count--;
	if (likely(advance_run(reorder, run)))
	{
		const Run *rival = least_queued(reorder);

		if (rival == NULL || precedes(run, rival))
			return;
		enqueue_run(reorder, run);
	}
	take_first(reorder);
}

int64
flow_reorder_count(const FlowReorder *reorder)
{
	return reorder->count;
}

Size
flow_reorder_memory(const FlowReorder *reorder)
{
	return reorder->memory;
}
