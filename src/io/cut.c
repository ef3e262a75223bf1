/*
 * cut.c
 *		Taking a backfill's rows out of its source's inbox.
 *
 * What the backfill's snapshot shows of the inbox, it shows of the table too, so those
 * chunks are dropped.  With backfill_where they stay, with all rows marked as skipped
 * but those that the table still has and the backfill leaves out.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "data/compute.h"
#include "data/message.h"
#include "data/pack.h"
#include "io/cut.h"
#include "miscadmin.h"
#include "store/slice.h"
#include "utils/memutils.h"

/* So many rows with these values were updated or deleted. */
typedef struct OldRows
{
	uint64 fingerprint;
	int64 count;
} OldRows;

typedef struct Cut
{
	const FlowSource *source;
	Snapshot snapshot;
	TimestampTz declared;
	HTAB *old_rows;
} Cut;

static void
for_each_chunk(Cut *cut, void (*visit)(Cut *cut, FlowChunk *chunk))
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	FlowChunk chunk;

	for (TimestampTz after = 0; flow_inbox_next(cut->source->log, cut->snapshot, after, &chunk);
		 after = flow_chunk_ticket(&chunk))
	{
		CHECK_FOR_INTERRUPTS();
		visit(cut, &chunk);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

static void
drop_chunk(Cut *cut, FlowChunk *chunk)
{
	flow_time_raise(&cut->declared, chunk->watermark);
	flow_log_delete(cut->source->log, cut->snapshot, chunk);
}

static FlowBatch *
unpack_part(const FlowSource *source, const FlowChunk *part)
{
	FlowBatch *batch = flow_batch_create(CurrentMemoryContext, source->timed_desc, part->nrows);

	flow_chunk_unpack(source->log, part, batch, source->row_desc, source->stored_columns);
	flow_source_evaluate(source, batch, part->flags);
	return batch;
}

static OldRows *
find_old_rows(const Cut *cut, const FlowBatch *batch, int row, HASHACTION action, bool *found)
{
	const unsigned char *image =
		(unsigned char *) DatumGetPointer(flow_batch_row_datum(batch, row, cut->source->row_desc));
	uint64 fingerprint = hash_bytes_extended(image, (int) VARSIZE(image), 0);

	return hash_search(cut->old_rows, &fingerprint, action, found);
}

static void
count_old_rows(Cut *cut, FlowChunk *chunk)
{
	ListCell *cell;

	foreach(cell, flow_chunk_parts(cut->source->log, cut->snapshot, chunk, FLOW_ALL_KEYS))
	{
		FlowBatch *batch = unpack_part(cut->source, lfirst(cell));

		for (int row = 0; row < batch->nrows; row++)
		{
			OldRows *old;
			bool found;

			if ((flow_source_flags(cut->source, batch)[row] & FLOW_FLAG_OLD) == 0)
				continue;
			old = find_old_rows(cut, batch, row, HASH_ENTER, &found);
			old->count = found ? old->count + 1 : 1;
		}
	}
}

static bool
is_gone(const Cut *cut, const FlowBatch *batch, int row)
{
	OldRows *old;

	if (flow_source_flags(cut->source, batch)[row] & FLOW_FLAG_OLD)
		return true;
	old = find_old_rows(cut, batch, row, HASH_FIND, NULL);
	return old != NULL && old->count-- > 0;
}

static void
skip_rows(Cut *cut, FlowChunk *chunk)
{
	const FlowSource *source = cut->source;
	int flags_column = source->row_desc->natts + 1;
	ListCell *cell;

	foreach(cell, flow_chunk_parts(source->log, cut->snapshot, chunk, FLOW_ALL_KEYS))
	{
		FlowChunk *part = lfirst(cell);
		FlowBatch *batch = unpack_part(source, part);

		flow_compute_skipped(batch, flags_column, source->backfill_where, source->row_desc, 0);
		for (int row = 0; row < batch->nrows; row++)
			flow_source_flags(source, batch)[row] |=
				is_gone(cut, batch, row) ? FLOW_FLAG_SKIPPED : 0;
		part->flags = flow_pack_flags(batch, flags_column);
		flow_log_update(source->log, part);
	}
}

/* Returns the greatest watermark that was declared in the chunks that it has dropped. */
TimestampTz
flow_cut_inbox(const FlowSource *source, Snapshot snapshot)
{
	Cut cut = {source, snapshot, FLOW_TIME_MIN};

	if (source->backfill_where == NULL)
	{
		for_each_chunk(&cut, drop_chunk);
		return cut.declared;
	}

	cut.old_rows = hash_create("flow old rows", FLOW_BATCH_ROWS,
							   &(HASHCTL){.keysize = sizeof(uint64),
										  .entrysize = sizeof(OldRows),
										  .hcxt = CurrentMemoryContext},
							   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	for_each_chunk(&cut, count_old_rows);
	for_each_chunk(&cut, skip_rows);
	hash_destroy(cut.old_rows);
	return cut.declared;
}
