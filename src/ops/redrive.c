/*
 * redrive.c
 *		Feeding dead letters back to the part that failed them.
 *
 * flow.redrive() only marks them.  Each job then goes through the marked letters
 * of its own stage, and of the sinks and fused stages that run in it, in epochs
 * that do nothing else.  It works out each one's key anew, takes those that are its
 * own, and deletes them in the epoch that delivers them.
 */
#include "postgres.h"

#include "base/fault.h"
#include "data/compute.h"
#include "data/render.h"
#include "ops/stage.h"
#include "store/dead_letter.h"
#include "utils/guc.h"

/* The letters that an epoch has read stay in its memory. */
#define MAX_EPOCH_MEMORY ((Size) 16 * 1024 * 1024)

/* A letter, made into something to deliver. */
typedef struct Recall
{
	FlowStage *stage;
	const FlowDeadLetter *letter;
	FlowPort *port; /* one of these two takes it */
	FlowWriter *writer;
	FlowBatch *message; /* or NULL, for a timer or visit, with a key */
	FlowKey key;		/* of a message, only the hash */
} Recall;

static void
find_taker(Recall *recall)
{
	FlowStage *stage = recall->stage;
	const FlowDeadLetter *letter = recall->letter;
	ListCell *cell;

	for (FlowPort *port = stage->ports; port < stage->ports + stage->nports; port++)
	{
		if (strcmp(letter->part, stage->name) == 0 && strcmp(letter->stream, port->name) == 0 &&
			port->kind != FLOW_PORT_HOOK)
		{
			recall->port = port;
			return;
		}
	}
	foreach(cell, strcmp(letter->part, stage->name) != 0 ? stage->job->writers : NIL)
	{
		recall->writer = lfirst(cell);
		if (strcmp(letter->part, recall->writer->part) == 0)
			return;
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("\"%s\" no longer reads stream \"%s\"", letter->part, letter->stream));
}

static void
set_field(FlowBatch *batch, FlowField field, Datum value)
{
	flow_batch_fill(batch, flow_field_column(batch, field), value,
					field == FLOW_FIELD_PATH && value == 0);
}

/* A batch of one row, whose leading columns are set. */
static FlowBatch *
read_fields(const Jsonb *fields, TupleDesc row_desc, TupleDesc desc)
{
	FlowBatch *batch = flow_batch_create(CurrentMemoryContext, desc, 1);
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];
	Bitmapset *added = flow_fields_to_row(fields, row_desc, values, nulls);

	for (int i = 0; i < row_desc->natts; i++)
		flow_batch_fill(batch, i, values[i], nulls[i]);
	for (int i = -1; (i = bms_next_member(added, i)) >= 0;)
		flow_compute_default(batch, row_desc, i);
	return batch;
}

static FlowBatch *
read_message(const Recall *recall, TupleDesc row_desc, TupleDesc desc)
{
	const FlowDeadLetter *letter = recall->letter;
	FlowBatch *batch = read_fields(letter->fields, row_desc, desc);
	FlowPlace place = flow_dead_letter_place(letter);

	set_field(batch, FLOW_FIELD_EVENT_TIME, TimestampTzGetDatum(place.time));
	set_field(batch, FLOW_FIELD_ARRIVAL, TimestampTzGetDatum(recall->letter->arrival));
	set_field(batch, FLOW_FIELD_WATERMARK,
			  TimestampTzGetDatum(recall->stage->job->reader->event_clock));
	set_field(batch, FLOW_FIELD_POSITION, Int64GetDatum(place.position));
	set_field(batch, FLOW_FIELD_HASH, 0);
	set_field(batch, FLOW_FIELD_FLAGS,
			  letter->is_delete	   ? FLOW_FLAG_OLD
			  : letter->old_fields ? FLOW_FLAG_NEW
								   : 0);
	set_field(batch, FLOW_FIELD_ORIGIN, Int64GetDatum(place.origin));
	set_field(batch, FLOW_FIELD_PATH, PointerGetDatum(place.path));
	return batch;
}

/* They may be what failed, and have been mended. */
static void
compute_as_source(FlowInput *input, FlowBatch *batch)
{
	int time_column = flow_field_column(batch, FLOW_FIELD_EVENT_TIME);
	int guc_level = flow_input_enter_source(input);
	Expr *skip_if = input->source_skip_if;
	Expr *event_time = input->source_time;

	if (skip_if != NULL)
		flow_compute_skipped(batch, flow_field_column(batch, FLOW_FIELD_FLAGS), skip_if,
							 input->row_desc, FLOW_FLAG_FAILED_AT_SOURCE);
	if (event_time != NULL && flow_vector_time(&batch->columns[time_column], 0) == FLOW_TIME_MIN)
	{
		flow_compute_flagging(batch, time_column, event_time, input->row_desc,
							  flow_field(batch, FLOW_FIELD_FLAGS), FLOW_FLAG_FAILED_AT_SOURCE);
		set_field(batch, FLOW_FIELD_EVENT_TIME,
				  TimestampTzGetDatum(flow_vector_time(&batch->columns[time_column], 0)));
	}
	AtEOXact_GUC(false, guc_level);
}

static FlowKey
read_key(const FlowStage *stage, const FlowDeadLetter *letter)
{
	const FlowKeyType *type = stage->key_type;
	Datum *values = palloc(type->ncolumns * sizeof(Datum));
	bool *nulls = palloc(type->ncolumns * sizeof(bool));

	if (flow_fields_to_row(letter->fields, flow_desc_by_place(type->desc), values, nulls) != NULL ||
		(stage->state_desc != NULL && memchr(nulls, true, type->ncolumns) != NULL))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the computation has another key now"));
	return (FlowKey){values, nulls, flow_key_hash(type, values, nulls)};
}

/* A fused stage may keep it with the messages that it gathers. */
static TupleDesc
message_desc(const Recall *recall)
{
	MemoryContext caller = MemoryContextSwitchTo(recall->stage->epoch_context);
	TupleDesc desc = flow_message_desc(recall->writer->row_desc, NULL);

	MemoryContextSwitchTo(caller);
	return desc;
}

static void
read_letter(void *arg)
{
	Recall *recall = arg;
	FlowInput *input;

	find_taker(recall);
	input = recall->port ? recall->port->input : NULL;
	if (recall->port == NULL)
		recall->message = read_message(recall, recall->writer->row_desc, message_desc(recall));
	else if (input == NULL)
		recall->key = read_key(recall->stage, recall->letter);
	else
	{
		recall->message = read_message(recall, input->row_desc, input->message_desc);
		if (input->is_source)
			compute_as_source(input, recall->message);
		flow_input_compute(input, recall->message);
		if (input->has_changes && recall->letter->old_fields != NULL)
			flow_batch_fill(recall->message, flow_old_row_column(input),
							flow_batch_row_datum(read_fields(recall->letter->old_fields,
															 input->row_desc, input->row_desc),
												 0, input->row_desc),
							false);
		recall->key.hash = DatumGetUInt32(flow_field(recall->message, FLOW_FIELD_HASH)[0]);
	}
}

static void
deliver(const Recall *recall)
{
	FlowStage *stage = recall->stage;
	const FlowDeadLetter *letter = recall->letter;
	TimestampTz clock = stage->job->reader->event_clock;
	TimestampTz time =
		recall->message ? DatumGetTimestampTz(flow_field(recall->message, FLOW_FIELD_EVENT_TIME)[0])
						: letter->event_time;
	FlowMessage message = {.batch = recall->message,
						   .event_time = time,
						   .late =
							   time < clock && !letter->is_delete && letter->old_fields == NULL};

	if (recall->port == NULL)
	{
		flow_message_field(&message, FLOW_FIELD_FLAGS) |= message.late ? FLOW_FLAG_LATE : 0;
		recall->writer->write(recall->writer, recall->message, 0, 1);
	}
	else if (recall->message != NULL)
	{
		message.input = recall->port->input;
		flow_stage_deliver(stage, &message);
	}
	else
		flow_stage_submit(stage, recall->port,
						  &(FlowItem){.message = message,
									  .on_time_from = Max(time, clock),
									  .trigger_time = flow_dead_letter_place(letter).origin,
									  .system_time = letter->arrival,
									  .timer_limit = FLOW_TIME_MAX,
									  .entry = flow_store_find(stage->store, &recall->key)});

	/* A batch of timers must not have a key twice. */
	if (recall->message == NULL)
		flow_stage_settle(stage);
}

/* The first partition takes the letters that have no key. */
static void
redrive_letter(FlowStage *stage, const FlowDeadLetter *letter)
{
	Recall recall = {stage, letter};
	ErrorData *unreadable = flow_try(read_letter, &recall);
	const char *error;

	if (!flow_key_in_range(stage->store->range, recall.key.hash))
		return;
	error = unreadable ? unreadable->message
					   : flow_epoch_meet(stage->epoch, psprintf("#" INT64_FORMAT, letter->id));
	if (error != NULL)
		flow_dead_letter_keep(letter, error);
	else if (flow_dead_letter_take(letter))
		deliver(&recall);
}

static void
read_letters(FlowStage *stage)
{
	List *parts = list_make1(stage->name);
	ListCell *cell;

	foreach(cell, stage->job->writers)
		parts = lappend(parts, unconstify(char *, ((FlowWriter *) lfirst(cell))->part));
	stage->letters =
		flow_dead_letters_to_redrive(stage->job->pipeline->id, parts, stage->epoch->redriven_to);
}

/* Passes one letter.  Returns false if none is left. */
bool
flow_stage_redrive(FlowStage *stage)
{
	const FlowDeadLetter *letter;
	MemoryContext scratch;
	MemoryContext caller;

	if (stage->letters == NIL)
		read_letters(stage);
	if (stage->letters == NIL)
		return false;
	letter = linitial(stage->letters);
	stage->letters = list_delete_first(stage->letters);

	scratch = AllocSetContextCreate(CurrentMemoryContext, "flow redrive", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	redrive_letter(stage, letter);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	stage->epoch->redriven_to = letter->id;
	stage->op.full |= MemoryContextMemAllocated(caller, false) > MAX_EPOCH_MEMORY;
	return true;
}
