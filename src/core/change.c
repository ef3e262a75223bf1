/*
 * change.c
 *		Making messages of the updates and deletes in a source's log.
 *
 * An update is logged as its old row and then its new one, because what it is depends
 * on the reader.  For one to which both have the same key, it is one message that carries
 * the old row.  For any other they stay a delete and an insert, which may then go to
 * different partitions.  So it is too if skip_if takes only one of them.
 */
#include "postgres.h"

#include "core/input.h"

#define FLAGS_OF_FAILURE (FLOW_FLAG_UNKEYED | FLOW_FLAG_FAILED_AT_SOURCE)

static bool
have_same_key(const FlowInput *input, const FlowBatch *batch, int a, int b)
{
	const FlowVector *keys = &batch->columns[input->row_desc->natts];

	for (int i = 0; i < input->key_type->ncolumns; i++)
	{
		if (keys[i].nulls[a] != keys[i].nulls[b] ||
			(!keys[i].nulls[a] && !flow_key_values_equal(&input->key_type->columns[i],
														 keys[i].values[a], keys[i].values[b])))
			return false;
	}
	return true;
}

/* Is it one with the row before?  In a slice, that may not be its neighbour in the log. */
static bool
is_update(const FlowInput *input, const FlowBatch *batch, int row)
{
	const Datum *flags = flow_field(batch, FLOW_FIELD_FLAGS);
	const Datum *positions = flow_field(batch, FLOW_FIELD_POSITION);

	return row > 0 && (flags[row] & FLOW_FLAG_NEW) && (flags[row - 1] & FLOW_FLAG_OLD) &&
		   DatumGetInt64(positions[row - 1]) + 1 == DatumGetInt64(positions[row]) &&
		   ((flags[row - 1] | flags[row]) & FLAGS_OF_FAILURE) == 0 &&
		   ((flags[row - 1] ^ flags[row]) & FLOW_FLAG_SKIPPED) == 0 &&
		   have_same_key(input, batch, row - 1, row);
}

/* The messages have their keys.  Changes get their arrival as event time, and updates their old rows. */
void
flow_input_pair_changes(const FlowInput *input, FlowBatch *batch)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	FlowVector *old_rows = &batch->columns[flow_old_row_column(input)];
	Datum *flags = flow_field(batch, FLOW_FIELD_FLAGS);

	for (int row = 0; row < batch->nrows; row++)
	{
		if ((flags[row] & FLOW_FLAG_CHANGE) == 0)
			continue;
		flow_field(batch, FLOW_FIELD_EVENT_TIME)[row] = flow_field(batch, FLOW_FIELD_ARRIVAL)[row];
		if (!is_update(input, batch, row))
			continue;

		old_rows->values[row] = flow_batch_row_datum(batch, row - 1, input->row_desc);
		old_rows->nulls[row] = false;
		batch->bytes += VARSIZE(DatumGetPointer(old_rows->values[row]));
		flags[row] |= flags[row - 1] & FLOW_FLAG_BEGINS_TRANSACTION;
		flags[row - 1] |= FLOW_FLAG_PAIRED;
	}
	MemoryContextSwitchTo(caller);
}

/* The row before an update; 0 for any other message. */
Datum
flow_message_old_row(const FlowMessage *message)
{
	const FlowVector *old_rows;

	if (message->input == NULL || !message->input->has_changes)
		return 0;
	old_rows = &message->batch->columns[flow_old_row_column(message->input)];
	return old_rows->nulls[message->row] ? 0 : old_rows->values[message->row];
}
