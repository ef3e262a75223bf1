/*
 * reader.c
 *		A partition's inputs, merged into one sequence of messages and marks.
 *
 * Backfills come first, merged by event time across all sources.  Live chunks
 * follow by priority, and then in order of arrival, which the intake makes the
 * order of commits.
 *
 * Reaching a mark moves the watermark, and sets a bound up to which held rows
 * are due.  They are all delivered before the mark is passed.  So a cursor that
 * is past a mark has done all that the chunk led to, timers included, which is
 * what flow.wait() relies on.
 *
 * Peeking moves the clocks to the next step, so that timers fire before it.
 */
#include "postgres.h"

#include "core/reader.h"
#include "miscadmin.h"

FlowReader *
flow_reader_create(List *inputs, bool in_order, TimestampTz watermark)
{
	FlowReader *reader = palloc0(sizeof(FlowReader));

	reader->ninputs = list_length(inputs);
	reader->inputs = palloc(reader->ninputs * sizeof(FlowInput *));
	reader->in_order = in_order;
	reader->watermark = reader->event_clock = watermark;
	reader->arrival = reader->greatest = reader->last_event = reader->last_system = FLOW_TIME_MIN;
	for (int i = 0; i < reader->ninputs; i++)
	{
		reader->inputs[i] = list_nth(inputs, i);
		reader->inputs[i]->index = i;
		reader->inputs[i]->in_order = in_order;
	}
	return reader;
}

/* The least event time that the input's backfill has yet to show. */
static inline TimestampTz
unread_from(const FlowInput *input)
{
	return input->mark.backfill ? input->mark.unread_from : FLOW_TIME_MAX;
}

/* "backfill_time" is a time before which no backfill has an undelivered row. */
static inline void
raise_watermark(FlowReader *reader, TimestampTz backfill_time)
{
	TimestampTz least = FLOW_TIME_MAX;
	bool any_idle = false;

	for (int i = 0; i < reader->ninputs; i++)
	{
		FlowInput *input = reader->inputs[i];

		if (input->mark.backfill)
			flow_time_raise(&input->watermark, Min(flow_time_minus(backfill_time, input->mark.lag),
												   input->mark.watermark));
		if (input->mark.idle)
			any_idle = true;
		else
			flow_time_lower(&least, input->watermark);
	}

	/* An idle input may yet have rows, so it is not the end if the others have ended. */
	if (unlikely(any_idle && least == FLOW_TIME_MAX))
		least = flow_time_plus(reader->greatest, 1);
	flow_time_raise(&reader->watermark, least);
}

/* Works out, from the inputs' last marks, which held rows are due. */
static void
set_bound(FlowReader *reader)
{
	reader->bound_time = FLOW_TIME_MAX;
	reader->bound_input = reader->ninputs;
	for (int i = 0; i < reader->ninputs; i++)
	{
		FlowInput *input = reader->inputs[i];

		if (unread_from(input) < reader->bound_time)
		{
			reader->bound_time = unread_from(input);
			reader->bound_input = i;
		}
		flow_time_raise(&reader->greatest, input->mark.greatest);
		flow_time_raise(&reader->last_event,
						flow_time_minus(input->mark.greatest, input->mark.lag));
		if (input->mark.arrival != FLOW_TIME_MAX)
			flow_time_raise(&reader->last_system, input->mark.arrival);
	}

	if (reader->in_order)
		raise_watermark(reader, reader->bound_time);
}

/* Sets the clocks for when every held row that is due has been delivered. */
static void
set_clocks_at_mark(FlowReader *reader)
{
	raise_watermark(reader, reader->bound_time);
	reader->event_clock = reader->watermark;
	for (int i = 0; i < reader->ninputs; i++)
	{
		if (reader->inputs[i]->is_source)
			flow_time_raise(&reader->arrival, reader->inputs[i]->mark.arrival);
	}
}

/* One snapshot serves all inputs, so that none is seen ahead of another. */
void
flow_reader_begin(FlowReader *reader, Snapshot snapshot, TimestampTz now, Size memory_limit)
{
	reader->now = now;
	if (reader->ninputs == 0)
	{
		flow_time_raise(&reader->watermark, now);
		reader->event_clock = reader->last_system = reader->watermark;
		return;
	}

	reader->snapshot = snapshot;
	reader->memory_limit = memory_limit / reader->ninputs;
	for (int i = 0; i < reader->ninputs; i++)
		reader->inputs[i]->exhausted = false;
	if (reader->replayed)
		return;

	for (int i = 0; i < reader->ninputs; i++)
	{
		FlowInput *input = reader->inputs[i];

		flow_input_replay(input, snapshot, reader->memory_limit);
		if (input->cursor.releasing)
			reader->releasing = input;
		else
			flow_input_load(input, snapshot, reader->watermark);
	}
	set_bound(reader);
	if (reader->releasing == NULL)
		set_clocks_at_mark(reader);
	reader->replayed = true;
}

static inline TimestampTz
next_arrival(const FlowInput *input)
{
	if (input->next_direct == input->ndirect)
		return input->chunk.arrival;
	return DatumGetTimestampTz(
		flow_field(input->batch, FLOW_FIELD_ARRIVAL)[input->direct[input->next_direct]]);
}

static inline bool
comes_first(const FlowInput *a, const FlowInput *b)
{
	/* A stream that is made from the backfill holds the watermark back, so it keeps pace. */
	if (a->chunk.backfill != b->chunk.backfill)
		return a->chunk.backfill ? b->is_source : !a->is_source;
	if (a->chunk.backfill)
		return unread_from(a) < unread_from(b);
	if (a->priority != b->priority)
		return a->priority > b->priority;
	return next_arrival(a) < next_arrival(b);
}

/* The input with the next step, or NULL. */
static inline FlowInput *
choose_input(FlowReader *reader)
{
	FlowInput *first = NULL;

	for (int i = 0; i < reader->ninputs; i++)
	{
		FlowInput *input = reader->inputs[i];

		if (unlikely(!input->loaded) && !input->exhausted)
			input->exhausted = !flow_input_load(input, reader->snapshot, reader->watermark);

		/* A backfill that is still to come may hold the earliest rows. */
		if (!input->loaded && input->is_source && input->last_chunk < 0)
			return NULL;
		if (input->loaded && !input->paused && (first == NULL || comes_first(input, first)))
			first = input;
	}
	return first;
}

static inline FlowStep
peek_direct(FlowReader *reader, FlowInput *input)
{
	FlowMessage *message = &reader->message;
	int row = input->direct[input->next_direct];

	message->input = input;
	message->batch = input->batch;
	message->row = row;
	message->later_row =
		input->direct[Min(input->next_direct + FLOW_LOOK_AHEAD, input->ndirect - 1)];
	message->event_time = DatumGetTimestampTz(flow_message_field(message, FLOW_FIELD_EVENT_TIME));

	if (reader->in_order)
	{
		message->late = !flow_message_has_flag(message, FLOW_FLAG_CHANGE);
		return FLOW_STEP_DIRECT;
	}

	flow_time_raise(&input->watermark,
					DatumGetTimestampTz(flow_message_field(message, FLOW_FIELD_WATERMARK)));
	raise_watermark(reader, reader->bound_time);
	reader->event_clock = reader->watermark;
	if (input->is_source)
		flow_time_raise(&reader->arrival, next_arrival(input));
	message->late = message->event_time < Max(input->watermark, reader->watermark)
						? !flow_message_has_flag(message, FLOW_FLAG_CHANGE)
						: flow_message_has_flag(message, FLOW_FLAG_LATE);
	return FLOW_STEP_DIRECT;
}

static inline FlowStep
peek_at_mark(FlowReader *reader)
{
	FlowMessage *message = &reader->message;
	const FlowHeldRow *first = NULL;

	for (int i = 0; i < reader->ninputs; i++)
	{
		const FlowHeldRow *held = flow_reorder_first(reader->inputs[i]->held);

		if (held != NULL && (first == NULL || held->time < first->time))
		{
			first = held;
			message->input = reader->inputs[i];
		}
	}

	if (first == NULL || (reader->in_order ? first->time >= reader->watermark
										   : first->time > reader->bound_time ||
												 (first->time == reader->bound_time &&
												  message->input->index > reader->bound_input)))
	{
		for (int i = 0; i < reader->ninputs; i++)
			flow_input_note_released(reader->inputs[i]);
		message->input = NULL;
		set_clocks_at_mark(reader);
		return FLOW_STEP_MARK;
	}

	message->batch = first->batch;
	message->row = first->row;
	message->later_row = first->later_row;
	message->event_time = first->time;
	if (!reader->in_order)
		raise_watermark(reader, first->time);
	reader->event_clock = reader->in_order ? first->time : reader->watermark;
	message->late = first->time < reader->event_clock;
	return FLOW_STEP_HELD;
}

static void
reach_mark(FlowReader *reader, FlowInput *input)
{
	FlowCursor *cursor = &input->cursor;

	/* On replay this tells the rows that were late from those that were held. */
	if (reader->in_order && cursor->released.time < reader->watermark)
		flow_cursor_release(cursor, flow_place_before(reader->watermark));

	flow_input_reach_mark(input, reader->memory_limit);
	cursor->position = input->next_chunk - 1;
	cursor->releasing = cursor->changed = true;
	reader->releasing = input;
	set_bound(reader);
}

/* Returns the same step until flow_reader_advance() is called. */
FlowStep
flow_reader_peek(FlowReader *reader)
{
	if (reader->releasing == NULL)
	{
		FlowInput *input = choose_input(reader);

		if (input == NULL)
			return FLOW_STEP_NONE;
		if (input->next_direct < input->ndirect)
			return peek_direct(reader, input);
		reach_mark(reader, input);
	}
	return peek_at_mark(reader);
}

void
flow_reader_advance(FlowReader *reader, FlowStep step)
{
	FlowMessage *message = &reader->message;
	FlowInput *input = step == FLOW_STEP_MARK ? reader->releasing : message->input;

	switch (step)
	{
		case FLOW_STEP_DIRECT:
			input->cursor.position =
				DatumGetInt64(flow_message_field(message, FLOW_FIELD_POSITION)) + 1;
			input->cursor.changed = true;
			input->next_direct++;
			break;
		case FLOW_STEP_HELD:
			input->released_batch = message->batch;
			input->released_row = message->row;
			if (unlikely(message->later_row == message->row))
				flow_input_note_released(input);
			flow_reorder_remove_first(input->held);
			break;
		case FLOW_STEP_MARK:
			input->cursor.position++;
			input->cursor.releasing = false;
			input->cursor.changed = true;
			reader->releasing = NULL;
			break;
		case FLOW_STEP_NONE:
			break;
	}
}

static bool
has_held_due(const FlowReader *reader)
{
	return reader->releasing != NULL && reader->message.input != NULL;
}

/*
 * Sources share one order of arrival, so a silent one is as far on as any that
 * has been read.  That is not so of one that has a chunk waiting.
 */
static TimestampTz
system_time(const FlowReader *reader, const FlowInput *input)
{
	if (!input->is_source)
		return input->mark.arrival;
	if (reader->bound_time != FLOW_TIME_MAX ||
		(has_held_due(reader) && flow_reader_is_backfilling(reader)))
		return FLOW_TIME_MIN;
	if (input->loaded)
		return Min(reader->arrival, next_arrival(input));
	if (input->mark.ended)
		return FLOW_TIME_MAX;
	return input->exhausted ? reader->arrival : Min(reader->arrival, input->mark.arrival);
}

/* How far some inputs, or with NULL all, have been delivered, but for the current step. */
FlowProgress
flow_reader_progress(const FlowReader *reader, const Bitmapset *inputs)
{
	FlowProgress progress = {FLOW_TIME_MAX,		 FLOW_TIME_MAX, reader->greatest,
							 reader->last_event, true,			true};
	bool any_idle = false;

	if (reader->ninputs == 0)
		return (FlowProgress){reader->watermark, reader->watermark, FLOW_TIME_MIN, FLOW_TIME_MIN};

	for (int i = 0; i < reader->ninputs; i++)
	{
		const FlowInput *input = reader->inputs[i];

		if (inputs != NULL && !bms_is_member(i, inputs))
			continue;
		if (!input->mark.idle)
			flow_time_lower(&progress.watermark, input->watermark);
		flow_time_lower(&progress.system, system_time(reader, input));
		any_idle |= input->mark.idle;
		progress.idle &= input->mark.idle;
		progress.ended &= input->mark.ended && !input->loaded && !has_held_due(reader);
	}

	if (inputs == NULL || reader->in_order || (any_idle && progress.watermark == FLOW_TIME_MAX))
		progress.watermark = reader->event_clock;
	return progress;
}

bool
flow_reader_is_backfilling(const FlowReader *reader)
{
	return reader->releasing != NULL && reader->releasing->mark.backfill;
}

/* The watermark that would release a held row, or FLOW_TIME_MAX. */
TimestampTz
flow_reader_awaited(const FlowReader *reader)
{
	TimestampTz awaited = FLOW_TIME_MAX;

	for (int i = 0; i < reader->ninputs; i++)
	{
		const FlowHeldRow *held = flow_reorder_first(reader->inputs[i]->held);

		if (held != NULL)
			flow_time_lower(&awaited, flow_time_plus(held->time, 1));
	}
	return awaited;
}

int64
flow_reader_held(const FlowReader *reader)
{
	int64 count = 0;

	for (int i = 0; i < reader->ninputs; i++)
		count += flow_reorder_count(reader->inputs[i]->held);
	return count;
}

Size
flow_reader_memory(const FlowReader *reader)
{
	Size memory = 0;

	for (int i = 0; i < reader->ninputs; i++)
		memory += flow_reorder_memory(reader->inputs[i]->held);
	return memory;
}
