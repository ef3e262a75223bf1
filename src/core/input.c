/*
 * input.c
 *		One partition's place in the log of one of its inputs.
 *
 * Loading a chunk unpacks it, hashes its keys, and sorts the partition's rows
 * into those delivered directly and those held to be delivered in time order.  A
 * backfill's rows are all held.  With in_order, all are but the late ones.
 *
 * Held rows are stored nowhere but in the log.  A new job finds them again by
 * loading the chunks from cursor.replay_from on.
 */
#include "postgres.h"

#include "base/expression.h"
#include "base/plan.h"
#include "catalog/pg_type_d.h"
#include "common/hashfn.h"
#include "core/input.h"
#include "data/pack.h"
#include "miscadmin.h"
#include "utils/memutils.h"

/* A chunk that may have held rows, none of them after "greatest". */
typedef struct HeldChunk
{
	int64 position;
	TimestampTz greatest;
} HeldChunk;

static TupleDesc
describe_messages(TupleDesc row_desc, TupleDesc key_desc)
{
	TupleDesc desc = row_desc;

	for (int i = 0; i < key_desc->natts + FLOW_FIELDS; i++)
		desc = flow_desc_extend(
			desc, NULL, i < key_desc->natts ? TupleDescAttr(key_desc, i)->atttypid : INT8OID);
	return desc;
}

/* The caller sets the cursor, and the index, "spread" and "in_order". */
FlowInput *
flow_input_create(const Jsonb *plan, const FlowKeyType *key_type, FlowKeyRange range,
				  FlowWatchList *watches)
{
	FlowInput *input = palloc0(sizeof(FlowInput));
	ListCell *cell;

	input->context = CurrentMemoryContext;
	input->stream = flow_plan_text(plan, "stream");
	input->source = (int32) flow_plan_int(plan, "source");
	input->row_desc = flow_watch_row_type(watches, flow_plan_type(plan, "row_type"));
	input->log = flow_log_open(input->source, AccessShareLock);
	flow_watch_relation(watches, input->log->relid, AccessShareLock, ACL_NO_RIGHTS);
	input->stored_columns = flow_log_match_columns(input->log, input->row_desc);

	input->key_type = key_type;
	input->range = range;
	foreach(cell, flow_plan_list(plan, "group_by"))
	{
		Form_pg_attribute key = TupleDescAttr(key_type->desc, foreach_current_index(cell));

		input->key_exprs = lappend(
			input->key_exprs, flow_assign_to(flow_parse_expression(lfirst(cell), input->row_desc),
											 key->atttypid, key->atttypmod, NameStr(key->attname)));
	}

	input->message_desc = describe_messages(input->row_desc, key_type->desc);
	input->first_field = input->message_desc->natts - FLOW_FIELDS;
	input->held =
		flow_reorder_create(input->message_desc, input->first_field + FLOW_FIELD_EVENT_TIME,
							input->first_field + FLOW_FIELD_POSITION);
	input->mark = flow_chunk_empty();
	input->mark.backfill = true;
	input->mark.unread_from = input->watermark = FLOW_TIME_MIN;
	return input;
}

/* An event time that is NULL or infinite becomes FLOW_TIME_MIN, and fails when delivered. */
static void
set_event_times(FlowInput *input, const FlowChunk *chunk, FlowBatch *batch)
{
	int column = input->first_field + FLOW_FIELD_EVENT_TIME;
	FlowVector from = batch->columns[input->first_field + FLOW_FIELD_ARRIVAL];
	Datum *times;

	if (chunk->time_column != NULL)
		from = batch->columns[flow_require_column(input->row_desc, chunk->time_column)];
	else if (chunk->event_times != 0)
	{
		flow_unpack(batch, column, chunk->event_times);
		from = batch->columns[column];
	}

	times = flow_batch_new_vector(batch, column);
	for (int row = 0, nrows = batch->nrows; row < nrows; row++)
		times[row] = TimestampTzGetDatum(flow_vector_time(&from, row));
}

static void
set_hashes(FlowInput *input, const FlowChunk *chunk, FlowBatch *batch)
{
	int first_key = input->row_desc->natts;
	Datum *hashes = flow_batch_new_vector(batch, input->first_field + FLOW_FIELD_HASH);
	ListCell *cell;

	foreach(cell, input->key_exprs)
		flow_batch_compute(batch, first_key + foreach_current_index(cell), lfirst(cell),
						   input->row_desc);

	if (!input->spread)
		flow_key_hash_batch(input->key_type, &batch->columns[first_key], batch->nrows, hashes);
	for (int row = 0; input->spread && row < batch->nrows; row++)
		hashes[row] = UInt32GetDatum(murmurhash32((uint32) (chunk->position + row)));
}

static FlowBatch *
unpack_messages(FlowInput *input, const FlowChunk *chunk)
{
	FlowBatch *batch = flow_batch_create(input->context, input->message_desc, chunk->nrows);
	int fields = input->first_field;
	Datum *positions;

	flow_chunk_unpack(chunk, batch, input->row_desc, input->stored_columns);

	/* The watermarks are needed only until the mark, so they borrow a column. */
	input->watermarks = NULL;
	if (chunk->watermarks != 0)
	{
		flow_unpack(batch, fields, chunk->watermarks);
		input->watermarks = batch->columns[fields].values;
	}

	if (chunk->arrivals != 0)
		flow_unpack(batch, fields + FLOW_FIELD_ARRIVAL, chunk->arrivals);
	else
		flow_batch_fill(batch, fields + FLOW_FIELD_ARRIVAL, TimestampTzGetDatum(chunk->arrival),
						false);
	flow_batch_fill(batch, fields + FLOW_FIELD_BACKFILL, BoolGetDatum(chunk->backfill), false);
	positions = flow_batch_new_vector(batch, fields + FLOW_FIELD_POSITION);
	for (int row = 0; row < chunk->nrows; row++)
		positions[row] = Int64GetDatum(chunk->position + row);

	set_event_times(input, chunk, batch);
	set_hashes(input, chunk, batch);
	return batch;
}

/* With in_order, a row is late if it is before "watermark" or its input's own. */
static void
choose_rows(FlowInput *input, TimestampTz watermark)
{
	FlowBatch *batch = input->batch;
	FlowCursor cursor = input->cursor;
	FlowKeyRange range = input->range;
	const Datum *hashes = flow_input_field(input, batch, FLOW_FIELD_HASH);
	const Datum *times = flow_input_field(input, batch, FLOW_FIELD_EVENT_TIME);
	int64 position = input->chunk.position;
	int *rows = MemoryContextAlloc(batch->context, batch->nrows * sizeof(int));
	int nrows = 0;

	/* Without a branch, which would be mispredicted half the time. */
	for (int row = 0, all = batch->nrows; row < all; row++)
	{
		rows[nrows] = row;
		nrows += flow_key_in_range(range, DatumGetUInt32(hashes[row]));
	}

	input->direct = rows;
	input->to_hold = MemoryContextAlloc(batch->context, nrows * sizeof(int));
	for (int i = 0; i < nrows; i++)
	{
		int row = rows[i];
		TimestampTz time = DatumGetTimestampTz(times[row]);
		bool hold = input->chunk.backfill;

		if (input->in_order)
			hold = time != FLOW_TIME_MIN && time >= watermark &&
				   (!input->watermarks || time >= DatumGetTimestampTz(input->watermarks[row]));

		if (!hold && position + row >= cursor.position)
			input->direct[input->ndirect++] = row;
		else if (hold &&
				 (time > cursor.released_time ||
				  (time == cursor.released_time && position + row > cursor.released_position)))
			input->to_hold[input->nto_hold++] = row;
	}
}

static void
load_error_context(void *arg)
{
	errcontext("reading the keys of stream \"%s\"", ((FlowInput *) arg)->stream);
}

static bool
load_chunk(FlowInput *input, Snapshot snapshot, int64 position, TimestampTz watermark)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorContextCallback context = {error_context_stack, load_error_context, input};
	FlowChunk *chunk = &input->chunk;

	input->loaded = flow_log_fetch(input->log, snapshot, position, chunk);
	input->batch = NULL;
	input->ndirect = input->next_direct = input->nto_hold = 0;

	/* On replay, a chunk of direct rows that is behind the cursor gives only its header. */
	if (input->loaded && chunk->nrows > 0 &&
		(input->in_order || chunk->backfill || flow_chunk_mark(chunk) > input->cursor.position))
	{
		error_context_stack = &context;
		input->batch = unpack_messages(input, chunk);
		choose_rows(input, watermark);
		error_context_stack = context.previous;
	}

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return input->loaded;
}

/*
 * Loads the chunk after the last mark, if there is one.  "watermark" is the
 * job's.  It cannot rise past a row of this chunk before the mark is reached, so
 * what is on time now stays so.
 */
bool
flow_input_load(FlowInput *input, Snapshot snapshot, TimestampTz watermark)
{
	int64 position = input->opened ? flow_chunk_mark(&input->mark) + 1 : input->cursor.replay_from;
	int64 done;

	if (!load_chunk(input, snapshot, position, watermark))
		return false;

	/* A reader that was added to a running source has no backfill to wait for. */
	if (!input->chunk.backfill)
		input->mark.backfill = false;
	if (input->chunk.nrows > 0)
		input->mark.idle = false;

	done = input->cursor.position - position;
	if (done > 0 && input->batch != NULL && input->watermarks != NULL && !input->in_order)
		flow_time_raise(&input->watermark, DatumGetTimestampTz(input->watermarks[done - 1]));
	return true;
}

static void
remember_held_chunk(FlowInput *input)
{
	const Datum *times = flow_input_field(input, input->batch, FLOW_FIELD_EVENT_TIME);
	HeldChunk chunk = {input->chunk.position, FLOW_TIME_MIN};
	MemoryContext caller;

	for (int i = 0; i < input->nto_hold; i++)
		flow_time_raise(&chunk.greatest, DatumGetTimestampTz(times[input->to_hold[i]]));

	/* An earlier chunk that is needed for as long keeps this one in the log too. */
	if (input->held_chunks != NIL &&
		((HeldChunk *) llast(input->held_chunks))->greatest >= chunk.greatest)
		return;

	caller = MemoryContextSwitchTo(input->context);
	input->held_chunks =
		lappend(input->held_chunks, memcpy(palloc(sizeof(chunk)), &chunk, sizeof(chunk)));
	MemoryContextSwitchTo(caller);
}

/* The direct rows are done: holds the others, and lets the header take effect. */
void
flow_input_reach_mark(FlowInput *input, Size memory_limit)
{
	if (input->nto_hold > 0)
	{
		remember_held_chunk(input);
		flow_reorder_add(input->held, input->batch, input->to_hold, input->nto_hold, memory_limit);
	}
	else if (input->batch != NULL)
		flow_batch_free(input->batch);

	input->batch = NULL;
	input->loaded = false;
	input->opened = true;
	input->mark = input->chunk;
	if (!input->mark.backfill)
		flow_time_raise(&input->watermark, input->mark.watermark);
}

/* Rebuilds all that the stored cursor implies. */
void
flow_input_replay(FlowInput *input, Snapshot snapshot, Size memory_limit)
{
	int64 end = input->cursor.position + (input->cursor.releasing ? 1 : 0);

	for (int64 position = input->cursor.replay_from; position < end;
		 position = flow_chunk_mark(&input->mark) + 1)
	{
		CHECK_FOR_INTERRUPTS();
		if (!load_chunk(input, snapshot, position, FLOW_TIME_MIN))
			ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("the log of source \"%s\" lacks position " INT64_FORMAT, input->stream,
						   position));

		/* The cursor is inside this chunk, which is loaded again with the job's watermark. */
		if (flow_chunk_mark(&input->chunk) >= end)
		{
			if (input->batch != NULL)
				flow_batch_free(input->batch);
			input->loaded = false;
			return;
		}
		flow_input_reach_mark(input, memory_limit);
	}
}

/* Moves cursor.replay_from as far as the held rows and the last mark allow. */
void
flow_input_settle(FlowInput *input)
{
	const FlowHeldRow *first = flow_reorder_first(input->held);
	int done = 0;

	for (; done < list_length(input->held_chunks); done++)
	{
		HeldChunk *chunk = list_nth(input->held_chunks, done);

		if (first != NULL && chunk->greatest >= first->time)
			break;
		pfree(chunk);
	}
	input->held_chunks = list_delete_first_n(input->held_chunks, done);

	if (input->held_chunks != NIL)
		input->cursor.replay_from = ((HeldChunk *) linitial(input->held_chunks))->position;
	else if (input->opened)
		input->cursor.replay_from = input->mark.position;
}
