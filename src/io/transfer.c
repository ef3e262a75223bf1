/*
 * transfer.c
 *		Moving a transaction from a source's inbox to its log.
 *
 * Its rows get their event times, flags and watermarks on the way.  Small transactions
 * are joined into one chunk.  A large one's chunks stay where they are, and only
 * their headers change.
 */
#include "postgres.h"

#include "base/expression.h"
#include "data/message.h"
#include "data/pack.h"
#include "io/transfer.h"
#include "miscadmin.h"
#include "store/slice.h"
#include "utils/array.h"
#include "utils/memutils.h"

/* Transactions with fewer rows are joined. */
#define JOIN_BELOW 512

/* Writes the small transactions that it has joined. */
void
flow_transfer_flush(FlowTransfer *transfer)
{
	FlowSource *source = transfer->source;
	FlowBatch *batch = transfer->joined;
	FlowChunk chunk = flow_chunk_empty();

	if (batch == NULL)
		return;

	flow_source_pack(source, &chunk, batch);
	chunk.arrival = DatumGetTimestampTz(transfer->arrivals[batch->nrows - 1]);
	if (DatumGetTimestampTz(transfer->arrivals[0]) != chunk.arrival)
		chunk.arrivals = flow_pack_times(transfer->arrivals, batch->nrows);
	if (flow_source_is_timed(source))
		chunk.watermarks = flow_pack_times(transfer->watermarks, batch->nrows);
	flow_source_append(source, &chunk, false);

	flow_batch_free(batch);
	transfer->joined = NULL;
}

/* Adds a transaction that is one small chunk. */
static void
join_transaction(FlowTransfer *transfer, FlowChunk *closing, Snapshot snapshot, TimestampTz arrival,
				 MemoryContext epoch_context)
{
	FlowSource *source = transfer->source;
	int natts = source->timed_desc->natts;
	FlowBatch *rows = flow_batch_create(CurrentMemoryContext, source->timed_desc, closing->nrows);
	Datum *values = palloc(natts * sizeof(Datum));
	bool *nulls = palloc(natts * sizeof(bool));
	int first;

	if (transfer->joined == NULL)
	{
		Size size = (FLOW_BATCH_ROWS + JOIN_BELOW) * sizeof(Datum);

		transfer->joined = flow_batch_create(epoch_context, source->timed_desc, 0);
		transfer->arrivals = MemoryContextAlloc(transfer->joined->context, size);
		transfer->watermarks = MemoryContextAlloc(transfer->joined->context, size);
	}
	first = transfer->joined->nrows;

	flow_chunk_unpack(source->log, closing, rows, source->row_desc, source->stored_columns);
	flow_source_evaluate(source, rows, closing->flags);
	for (int row = 0; source->dedup != NULL && row < rows->nrows; row++)
		flow_source_dedup(source, rows, row, arrival);
	if (flow_source_is_timed(source))
		flow_watermark_rows(&source->status.time, flow_source_times(source, rows), rows->nrows,
							arrival, FLOW_TIME_MAX, &transfer->watermarks[first]);
	if (source->timed_by_handler && rows->nrows > 0)
		flow_source_flags(source, rows)[0] |= FLOW_FLAG_BEGINS_TRANSACTION;

	for (int row = 0; row < rows->nrows; row++)
	{
		flow_batch_get_row(rows, row, natts, values, nulls);
		flow_batch_append(transfer->joined, values, nulls);
		transfer->arrivals[first + row] = TimestampTzGetDatum(arrival);
	}
	flow_log_delete(source->log, snapshot, closing);

	if (flow_batch_is_full(transfer->joined))
		flow_transfer_flush(transfer);
}

/* A batch with a part's event times and flags, for which it unpacks no more than it must. */
static FlowBatch *
unpack_event_times(const FlowSource *source, const FlowChunk *chunk)
{
	FlowBatch *batch = flow_batch_create(CurrentMemoryContext, source->timed_desc, chunk->nrows);
	int column = source->time_column ? flow_find_column(source->row_desc, source->time_column) : -1;
	Datum times =
		column < 0 ? 0 : flow_chunk_arrays(source->log, chunk)[source->stored_columns[column]];

	if (times != 0)
		flow_unpack(batch, column, times);
	else
		flow_chunk_unpack(source->log, chunk, batch, source->row_desc, source->stored_columns);
	flow_source_evaluate(source, batch, chunk->flags);
	return batch;
}

static TimestampTz
least_event_time(const FlowSource *source, Snapshot snapshot, FlowChunk *chunk)
{
	TimestampTz least = FLOW_TIME_MAX;
	ListCell *cell;

	foreach(cell, flow_chunk_parts(source->log, snapshot, chunk, FLOW_ALL_KEYS))
	{
		FlowBatch *batch = unpack_event_times(source, lfirst(cell));

		flow_time_lower(&least, flow_least_time(flow_source_times(source, batch), batch->nrows));
	}
	return least;
}

/* In the chunk's own order, as two of its slices may have the same key. */
static void
dedup_parts(FlowSource *source, List *parts, FlowBatch **batches, int nrows, TimestampTz arrival)
{
	FlowBatch **batch_at = palloc(nrows * sizeof(FlowBatch *));
	int *row_at = palloc(nrows * sizeof(int));

	for (int i = 0; i < list_length(parts); i++)
	{
		const FlowChunk *part = list_nth(parts, i);
		const int *offsets = flow_part_offsets(part);

		for (int row = 0; row < part->nrows; row++)
		{
			batch_at[offsets[row]] = batches[i];
			row_at[offsets[row]] = row;
		}
	}
	for (int offset = 0; offset < nrows; offset++)
		flow_source_dedup(source, batch_at[offset], row_at[offset], arrival);
}

/* Gives a chunk's rows their event times, flags and watermarks.  The caller stores the header. */
static void
stamp_rows(FlowSource *source, Snapshot snapshot, FlowChunk *chunk, TimestampTz arrival,
		   TimestampTz unread_from)
{
	List *parts = flow_chunk_parts(source->log, snapshot, chunk, FLOW_ALL_KEYS);
	FlowVector times = {palloc(chunk->nrows * sizeof(Datum)), palloc(chunk->nrows * sizeof(bool))};
	Datum *watermarks = palloc(chunk->nrows * sizeof(Datum));
	FlowBatch **batches = palloc(list_length(parts) * sizeof(FlowBatch *));
	ListCell *cell;

	foreach(cell, parts)
		batches[foreach_current_index(cell)] = unpack_event_times(source, lfirst(cell));
	if (source->dedup != NULL)
		dedup_parts(source, parts, batches, chunk->nrows, arrival);

	foreach(cell, parts)
	{
		FlowBatch *batch = batches[foreach_current_index(cell)];
		const int *offsets = flow_part_offsets(lfirst(cell));

		flow_source_pack_results(source, lfirst(cell), batch);
		for (int row = 0; row < batch->nrows; row++)
		{
			times.values[offsets[row]] = flow_source_times(source, batch)->values[row];
			times.nulls[offsets[row]] = flow_source_times(source, batch)->nulls[row];
		}
	}
	if (flow_source_is_timed(source))
		flow_watermark_rows(&source->status.time, &times, chunk->nrows, arrival, unread_from,
							watermarks);

	foreach(cell, parts)
	{
		FlowChunk *part = lfirst(cell);
		const int *offsets = flow_part_offsets(part);

		if (flow_source_is_timed(source))
		{
			for (int row = 0; row < part->nrows; row++)
				times.values[row] = watermarks[offsets[row]];
			part->watermarks = flow_pack_times(times.values, part->nrows);
		}
		if (part != chunk)
			flow_log_update(source->log, part);
	}
}

static void
move_chunk(FlowSource *source, Snapshot snapshot, FlowChunk *chunk, TimestampTz arrival,
		   TimestampTz unread_from)
{
	if ((flow_source_is_timed(source) || flow_source_skips(source)) && chunk->nrows > 0)
		stamp_rows(source, snapshot, chunk, arrival, unread_from);
	if (flow_source_is_timed(source))
		flow_time_raise(&source->status.time.watermark, chunk->watermark);

	chunk->continues = chunk->spilled == 0;
	chunk->arrival = arrival;
	flow_source_append(source, chunk, true);
}

static FlowChunk
fetch_spilled(const FlowSource *source, Snapshot snapshot, int64 ticket)
{
	FlowChunk chunk;

	CHECK_FOR_INTERRUPTS();
	if (!flow_log_fetch(source->log, snapshot, flow_inbox_position(ticket), &chunk))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the inbox of source \"%s\" lacks a chunk", source->name));
	return chunk;
}

static void
note_rows(FlowSource *source, const FlowChunk *chunk, TimestampTz arrival)
{
	if (chunk->nrows == 0)
		return;
	source->status.time.quiet_since = arrival;
	source->status.time.idle = false;
}

/* Moves a transaction's chunks as they are, with a first pass for their least times. */
static void
move_transaction(FlowSource *source, FlowChunk *closing, Snapshot snapshot, TimestampTz arrival)
{
	ArrayType *spilled = DatumGetArrayTypeP(closing->spilled);
	const int64 *tickets = (const int64 *) ARR_DATA_PTR(spilled);
	int nspilled = ArrayGetNItems(ARR_NDIM(spilled), ARR_DIMS(spilled));
	TimestampTz *unread_from = palloc((nspilled + 1) * sizeof(TimestampTz));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	unread_from[nspilled] = FLOW_TIME_MAX;
	for (int i = nspilled; i > 0; i--)
	{
		FlowChunk chunk = i == nspilled ? *closing : fetch_spilled(source, snapshot, tickets[i]);

		unread_from[i - 1] = unread_from[i];
		if (flow_source_is_timed(source))
			flow_time_lower(&unread_from[i - 1], least_event_time(source, snapshot, &chunk));
		MemoryContextReset(scratch);
	}

	for (int i = 0; i <= nspilled; i++)
	{
		FlowChunk chunk = i == nspilled ? *closing : fetch_spilled(source, snapshot, tickets[i]);

		note_rows(source, &chunk, arrival);
		move_chunk(source, snapshot, &chunk, arrival, unread_from[i]);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
}

/* "closing" is the transaction's last chunk.  "epoch_context" keeps joined rows until the flush. */
void
flow_transfer(FlowTransfer *transfer, FlowChunk *closing, Snapshot snapshot, TimestampTz arrival,
			  MemoryContext epoch_context)
{
	if (ARR_NDIM(DatumGetArrayTypeP(closing->spilled)) == 0 && closing->nrows < JOIN_BELOW)
	{
		note_rows(transfer->source, closing, arrival);
		join_transaction(transfer, closing, snapshot, arrival, epoch_context);
	}
	else
	{
		flow_transfer_flush(transfer);
		move_transaction(transfer->source, closing, snapshot, arrival);
	}
}
