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

#include "base/catalog.h"
#include "base/expression.h"
#include "base/meter.h"
#include "base/plan.h"
#include "base/role.h"
#include "base/rows.h"
#include "catalog/pg_type_d.h"
#include "common/hashfn.h"
#include "core/input.h"
#include "data/compute.h"
#include "data/pack.h"
#include "miscadmin.h"
#include "store/slice.h"
#include "utils/guc.h"
#include "utils/memutils.h"

/* A chunk that may have held rows, none of them after "greatest". */
typedef struct HeldChunk
{
	int64 position;
	TimestampTz greatest;
} HeldChunk;

/* All that a stage needs to know of the messages it is handed. */
FlowInput *
flow_input_describe(const Jsonb *plan, FlowWatchList *watches)
{
	FlowInput *input = palloc0(sizeof(FlowInput));

	input->stream = flow_plan_text(plan, "stream");
	input->row_desc = flow_watch_row_type(watches, flow_plan_type(plan, "row_type"));
	input->skip_if = flow_parse_condition(flow_plan_text(plan, "skip_if"), input->row_desc);
	input->watermark = FLOW_TIME_MIN;
	return input;
}

/* The caller has set the cursor, the key type and the range. */
void
flow_input_open(FlowInput *input, const Jsonb *plan, FlowWatchList *watches)
{
	FlowRecord *slicing =
		flow_sql_first("SELECT id FROM flow.slicing WHERE log = $1 AND $2 = ANY (readers)",
					   flow_arg_int32(input->cursor.log), flow_arg_int32(input->cursor.part));
	ListCell *cell;

	input->slicing = slicing ? flow_record_int32(slicing, "id") : 0;
	input->context = CurrentMemoryContext;
	input->is_source = flow_plan_bool(plan, "is_source");
	input->has_changes = flow_plan_bool(plan, "changes");
	input->priority = (int) flow_plan_int(plan, "priority");
	input->sets_aside = flow_plan_bool(plan, "sets_aside");
	input->log = flow_log_open(input->cursor.log, AccessShareLock);
	flow_watch_relation(watches, input->log->relid, AccessShareLock, ACL_NO_RIGHTS);
	input->stored_columns = flow_log_match_columns(input->log, input->row_desc);

	foreach(cell, flow_plan_list(plan, "group_by"))
	{
		Form_pg_attribute key = TupleDescAttr(input->key_type->desc, foreach_current_index(cell));

		input->key_exprs = lappend(
			input->key_exprs, flow_assign_to(flow_parse_expression(lfirst(cell), input->row_desc),
											 key->atttypid, key->atttypmod, NameStr(key->attname)));
	}

	input->message_desc = flow_message_desc(
		input->row_desc, input->has_changes ? flow_desc_extend(input->key_type->desc, NULL,
															   input->row_desc->tdtypeid)
											: input->key_type->desc);
	input->held = flow_reorder_create(input->message_desc);
	input->next_chunk = input->cursor.replay_from;
	input->last_chunk = -1;

	/* Until a source's first chunk says otherwise, a backfill may hold any time. */
	input->mark = flow_chunk_empty();
	input->mark.backfill = input->is_source;
	input->mark.unread_from = FLOW_TIME_MIN;
}

static void
parse_source(FlowInput *input)
{
	Jsonb *plan = flow_record_jsonb(
		flow_rows_first(NULL, "part_pkey", FLOW_INDEX_KEY(input->cursor.log)), "plan");
	char *time =
		flow_plan_bool(plan, "timed_by_handler") ? NULL : flow_plan_text(plan, "event_time");
	MemoryContext caller = MemoryContextSwitchTo(input->context);
	char *path = flow_plan_text(plan, "search_path");

	flow_set_in_scope("search_path", path);
	input->source_skip_if = flow_parse_condition(flow_plan_text(plan, "skip_if"), input->row_desc);
	if (time != NULL)
		input->source_time = flow_assign_to(flow_parse_expression(time, input->row_desc),
											TIMESTAMPTZOID, -1, "event_time");
	input->source_keys = flow_parse_expressions(flow_plan_list(plan, "dedup_by"), input->row_desc);
	input->source_path = path;
	MemoryContextSwitchTo(caller);
}

/*
 * Sets the input's "source" expressions, any of which may be NULL.  Their search path
 * holds until the GUC nest level that this returns ends.
 */
int
flow_input_enter_source(FlowInput *input)
{
	int guc_level = NewGUCNestLevel();

	if (input->source_path == NULL)
		parse_source(input);
	flow_set_in_scope("search_path", input->source_path);
	return guc_level;
}

static void
copy_field(FlowBatch *batch, FlowField to, FlowField from)
{
	batch->columns[flow_field_column(batch, to)] = batch->columns[flow_field_column(batch, from)];
}

/* Sets a field from a chunk's array.  Returns false if the chunk has none. */
static bool
unpack_field(FlowBatch *batch, FlowField field, Datum array)
{
	if (array != 0)
		flow_unpack(batch, flow_field_column(batch, field), array);
	return array != 0;
}

static void
fill_field(FlowBatch *batch, FlowField field, Datum value, bool isnull)
{
	flow_batch_fill(batch, flow_field_column(batch, field), value, isnull);
}

static void
set_times(const FlowInput *input, const FlowChunk *part, FlowBatch *batch)
{
	int column = flow_field_column(batch, FLOW_FIELD_EVENT_TIME);
	FlowVector from;
	Datum *times;

	if (!unpack_field(batch, FLOW_FIELD_ARRIVAL, part->arrivals))
		fill_field(batch, FLOW_FIELD_ARRIVAL, TimestampTzGetDatum(input->chunk.arrival), false);

	/* With no event time, both that and the watermark are the arrival time. */
	if (part->time_column == NULL && part->event_times == 0)
	{
		copy_field(batch, FLOW_FIELD_EVENT_TIME, FLOW_FIELD_ARRIVAL);
		copy_field(batch, FLOW_FIELD_WATERMARK, FLOW_FIELD_ARRIVAL);
		return;
	}

	if (!unpack_field(batch, FLOW_FIELD_WATERMARK, part->watermarks))
		fill_field(batch, FLOW_FIELD_WATERMARK, TimestampTzGetDatum(FLOW_TIME_MIN), false);
	from = *flow_batch_vector(batch, unpack_field(batch, FLOW_FIELD_EVENT_TIME, part->event_times)
										 ? column
										 : flow_require_column(input->row_desc, part->time_column));
	times = flow_batch_new_vector(batch, column);
	for (int row = 0, nrows = batch->nrows; row < nrows; row++)
		times[row] = TimestampTzGetDatum(flow_vector_time(&from, row));
}

static void
set_ids(const FlowInput *input, const FlowChunk *part, FlowBatch *batch)
{
	Datum *positions = flow_batch_new_vector(batch, flow_field_column(batch, FLOW_FIELD_POSITION));
	const int *offsets = flow_part_offsets(part);

	for (int64 row = 0, nrows = batch->nrows, first = input->chunk.position; row < nrows; row++)
		positions[row] = Int64GetDatum(first + offsets[row]);
	if (!unpack_field(batch, FLOW_FIELD_ORIGIN, part->origins))
		copy_field(batch, FLOW_FIELD_ORIGIN, FLOW_FIELD_POSITION);
	if (!unpack_field(batch, FLOW_FIELD_PATH, part->paths))
		fill_field(batch, FLOW_FIELD_PATH, 0, true);
}

static void
set_flags(const FlowInput *input, const FlowChunk *part, FlowBatch *batch)
{
	int16 flags = input->chunk.backfill ? FLOW_FLAG_BACKFILL : 0;

	if (!unpack_field(batch, FLOW_FIELD_FLAGS, part->flags))
		fill_field(batch, FLOW_FIELD_FLAGS, Int16GetDatum(flags), false);
	for (int row = 0; part->flags != 0 && row < batch->nrows; row++)
		flow_field(batch, FLOW_FIELD_FLAGS)[row] |= flags;
}

/* Gives messages their keys and hashes, and the flags that those and skip_if lead to. */
void
flow_input_compute(const FlowInput *input, FlowBatch *batch)
{
	int first_key = input->row_desc->natts;
	Datum *hashes = flow_batch_new_vector(batch, flow_field_column(batch, FLOW_FIELD_HASH));
	ListCell *cell;

	if (input->skip_if != NULL)
		flow_compute_skipped(batch, flow_field_column(batch, FLOW_FIELD_FLAGS), input->skip_if,
							 input->row_desc, FLOW_FLAG_UNKEYED);
	foreach(cell, input->key_exprs)
		flow_compute_flagging(batch, first_key + foreach_current_index(cell), lfirst(cell),
							  input->row_desc, flow_field(batch, FLOW_FIELD_FLAGS),
							  FLOW_FLAG_UNKEYED);

	for (int i = 0; i < input->key_type->ncolumns; i++)
	{
		const bool *nulls = batch->columns[first_key + i].nulls;

		if (memchr(nulls, true, batch->nrows) == NULL)
			continue;
		for (int row = 0; row < batch->nrows; row++)
			flow_field(batch, FLOW_FIELD_FLAGS)[row] |= nulls[row] ? FLOW_FLAG_NULL_IN_KEY : 0;
	}

	if (input->has_changes)
		flow_batch_fill(batch, flow_old_row_column(input), 0, true);
	if (!input->spread)
		flow_key_hash_batch(input->key_type, &batch->columns[first_key], batch->nrows, hashes);
	for (int row = 0; input->spread && row < batch->nrows; row++)
		hashes[row] =
			UInt32GetDatum(murmurhash32((uint32) flow_field(batch, FLOW_FIELD_POSITION)[row]));
}

/* "part" is the input's chunk, or a slice of it. */
static FlowBatch *
unpack_part(const FlowInput *input, const FlowChunk *part)
{
	FlowBatch *batch = flow_batch_create(input->context, input->message_desc, part->nrows);

	flow_chunk_unpack(input->log, part, batch, input->row_desc, input->stored_columns);
	set_times(input, part, batch);
	set_ids(input, part, batch);
	set_flags(input, part, batch);
	flow_input_compute(input, batch);
	return batch;
}

/* Puts the rows of several slices in the chunk's order. */
static FlowBatch *
join_parts(const FlowInput *input, List *parts)
{
	int *places = palloc0(input->chunk.nrows * sizeof(int));
	List *offsets = NIL;
	FlowBatch *batch;
	int nrows = 0;

	for (int i = 0; i < list_length(parts); i++)
	{
		const FlowChunk *part = list_nth(parts, i);
		int *rows = flow_part_offsets(part);

		for (int row = 0; row < part->nrows; row++)
			places[rows[row]] = 1;
		offsets = lappend(offsets, rows);
	}
	for (int offset = 0; offset < input->chunk.nrows; offset++)
	{
		int is_read = places[offset];

		places[offset] = nrows;
		nrows += is_read;
	}

	batch = flow_batch_create(input->context, input->message_desc, nrows);
	for (int i = 0; i < list_length(parts); i++)
	{
		FlowBatch *part = unpack_part(input, list_nth(parts, i));
		int *rows = list_nth(offsets, i);

		for (int row = 0; row < part->nrows; row++)
			rows[row] = places[rows[row]];
		flow_batch_scatter(batch, part, rows);
	}
	return batch;
}

/* The chunk's messages that may be the partition's, or NULL. */
static FlowBatch *
unpack_messages(FlowInput *input, Snapshot snapshot)
{
	List *parts =
		flow_chunk_parts(input->log, snapshot, &input->chunk,
						 input->chunk.slicing == input->slicing ? input->range : FLOW_ALL_KEYS);
	FlowBatch *batch;

	if (parts == NIL)
		return NULL;
	batch =
		list_length(parts) == 1 ? unpack_part(input, linitial(parts)) : join_parts(input, parts);
	if (input->has_changes)
		flow_input_pair_changes(input, batch);
	input->row_size =
		(flow_batch_size(batch, input->row_desc->natts, 0, batch->nrows) + batch->nrows / 2) /
		batch->nrows;
	return batch;
}

/* With in_order, a row is late if it is before "watermark" or its input's own. */
static void
choose_rows(FlowInput *input, TimestampTz watermark)
{
	FlowBatch *batch = input->batch;
	FlowKeyRange range = input->range;
	const Datum *hashes = flow_field(batch, FLOW_FIELD_HASH);
	const Datum *times = flow_field(batch, FLOW_FIELD_EVENT_TIME);
	const Datum *watermarks = flow_field(batch, FLOW_FIELD_WATERMARK);
	const Datum *flags = flow_field(batch, FLOW_FIELD_FLAGS);
	bool all_new =
		input->chunk.position >= input->cursor.position && input->cursor.head_starts == NIL;
	int *rows = MemoryContextAlloc(batch->context, batch->nrows * sizeof(int));
	int nrows = 0;

	/* Without a branch, which would be mispredicted half the time. */
	for (int row = 0, all = batch->nrows; row < all; row++)
	{
		rows[nrows] = row;
		nrows += flow_key_in_range(range, DatumGetUInt32(hashes[row])) |
				 ((flags[row] & (FLOW_FLAG_UNKEYED | FLOW_FLAG_SKIPPED)) == FLOW_FLAG_UNKEYED);
	}

	input->direct = rows;
	input->to_hold = MemoryContextAlloc(batch->context, nrows * sizeof(int));
	for (int i = 0; i < nrows; i++)
	{
		int row = rows[i];
		TimestampTz time = DatumGetTimestampTz(times[row]);
		bool hold = time != FLOW_TIME_MIN && input->chunk.backfill;

		if (input->in_order)
			hold = time != FLOW_TIME_MIN && time >= watermark &&
				   time >= DatumGetTimestampTz(watermarks[row]) &&
				   (flags[row] & FLOW_FLAG_LATE) == 0;

		if ((flags[row] & FLOW_FLAG_PAIRED) ||
			(!all_new && flow_cursor_has_passed(&input->cursor, batch, row, hold)))
			continue;
		if (hold)
			input->to_hold[input->nto_hold++] = row;
		else
			input->direct[input->ndirect++] = row;
	}
}

static void
load_error_context(void *arg)
{
	errcontext("reading stream \"%s\"", ((FlowInput *) arg)->stream);
}

static bool
load_chunk(FlowInput *input, Snapshot snapshot, int64 position, TimestampTz watermark)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorContextCallback context = {error_context_stack, load_error_context, input};
	FlowChunk *chunk = &input->chunk;
	int64 began = flow_microseconds();

	input->loaded = flow_log_fetch(input->log, snapshot, position, chunk);
	input->batch = NULL;
	input->ndirect = input->next_direct = input->nto_hold = 0;

	/* On replay, a chunk of direct rows that is behind the cursor gives only its header. */
	if (input->loaded && chunk->nrows > 0 &&
		(input->in_order || chunk->backfill || flow_chunk_mark(chunk) > input->cursor.position))
	{
		error_context_stack = &context;
		input->batch = unpack_messages(input, snapshot);
		if (input->batch != NULL)
			choose_rows(input, watermark);
		error_context_stack = context.previous;
	}

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	input->read_time += flow_microseconds() - began;
	return input->loaded;
}

/* Where the cursor is inside the chunk, the rows before it have moved the watermark. */
static void
pass_delivered_rows(FlowInput *input)
{
	const FlowBatch *batch = input->batch;

	for (int row = 0;
		 row < batch->nrows &&
		 DatumGetInt64(flow_field(batch, FLOW_FIELD_POSITION)[row]) < input->cursor.position;
		 row++)
		flow_time_raise(&input->watermark,
						DatumGetTimestampTz(flow_field(batch, FLOW_FIELD_WATERMARK)[row]));
}

/*
 * Loads the chunk after the last mark, if there is one.  "watermark" is the
 * job's.  It cannot rise past a row of this chunk before the mark is reached, so
 * what is on time now stays so.
 */
bool
flow_input_load(FlowInput *input, Snapshot snapshot, TimestampTz watermark)
{
	if (!load_chunk(input, snapshot, input->next_chunk, watermark))
		return false;

	/* A reader that was added to a running source has no backfill to wait for. */
	if (!input->chunk.backfill && input->last_chunk < 0)
		input->mark.backfill = false;
	if (input->chunk.nrows > 0)
		input->mark.idle = false;

	if (input->batch != NULL && !input->in_order && !input->chunk.backfill)
		pass_delivered_rows(input);
	return true;
}

static void
remember_held_chunk(FlowInput *input)
{
	const Datum *times = flow_field(input->batch, FLOW_FIELD_EVENT_TIME);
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
	input->last_chunk = input->chunk.position;
	input->next_chunk = flow_chunk_mark(&input->chunk) + 1;

	/* A computation's watermark comes with an epoch's last chunk, and goes back at a rewind. */
	if (!input->is_source && input->chunk.continues)
		return;
	input->mark = input->chunk;
	if (!input->is_source)
		input->watermark = input->mark.watermark;
	else if (!input->mark.backfill)
		flow_time_raise(&input->watermark, input->mark.watermark);
}

/* Rebuilds all that the stored cursor implies. */
void
flow_input_replay(FlowInput *input, Snapshot snapshot, Size memory_limit)
{
	int64 end = input->cursor.position + (input->cursor.releasing ? 1 : 0);

	while (input->next_chunk < end)
	{
		int64 position = input->next_chunk;

		CHECK_FOR_INTERRUPTS();
		if (!load_chunk(input, snapshot, position, FLOW_TIME_MIN))
			ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("the log of stream \"%s\" lacks position " INT64_FORMAT, input->stream,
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

/* Call before that row's batch is freed, and before the cursor is used. */
void
flow_input_note_released(FlowInput *input)
{
	if (input->released_batch != NULL)
		flow_cursor_release(&input->cursor,
							flow_place_of(input->released_batch, input->released_row));
	input->released_batch = NULL;
}

/* Stores the cursor, with "replay_from" as far on as the held rows and the last mark allow. */
bool
flow_input_store(FlowInput *input)
{
	int64 replay_from = input->cursor.replay_from;
	const FlowHeldRow *first = flow_reorder_first(input->held);
	int done = 0;

	flow_input_note_released(input);
	for (; done < list_length(input->held_chunks); done++)
	{
		HeldChunk *chunk = list_nth(input->held_chunks, done);

		if (first != NULL && chunk->greatest >= first->time)
			break;
		pfree(chunk);
	}
	input->held_chunks = list_delete_first_n(input->held_chunks, done);

	if (input->held_chunks != NIL)
		replay_from = ((HeldChunk *) linitial(input->held_chunks))->position;
	else if (input->last_chunk >= 0)
		replay_from = input->last_chunk;

	input->cursor.changed |= replay_from != input->cursor.replay_from;
	input->cursor.replay_from = replay_from;
	return flow_cursor_store(&input->cursor);
}
