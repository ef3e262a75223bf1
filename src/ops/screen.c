/*
 * screen.c
 *		The messages and timers that do not reach a handler, or come to nothing there.
 *
 * They are skipped, set aside as dead letters, or in error.
 */
#include "postgres.h"

#include "base/fault.h"
#include "data/compute.h"
#include "data/render.h"
#include "ops/stage.h"
#include "store/dead_letter.h"

#define SKIP_HINT "Set the message aside with flow.skip_message()."

/* For flow.errors, before the call: after an error the transaction is of no use. */
static void
describe(FlowStage *stage, const FlowItem *item)
{
	const FlowMessage *message = &item->message;
	TupleDesc desc = message->input ? message->input->row_desc : NULL;
	Jsonb *json =
		desc ? flow_row_to_any_jsonb(flow_batch_row_datum(message->batch, message->row, desc), desc)
			 : flow_key(&stage->call);

	stage->epoch->description = MemoryContextStrdup(
		stage->epoch->notes, JsonbToCString(NULL, &json->root, (int) VARSIZE(json)));
}

/* The item is one of the stage's call. */
void
flow_stage_set_aside(FlowStage *stage, FlowItem *item, const char *error)
{
	FlowCall *call = &stage->call;
	const FlowMessage *message = &item->message;
	FlowDeadLetter letter;

	flow_select(call, (int) (item - call->items));
	if (message->input != NULL)
		letter = flow_dead_letter_of(call->port->name, message->batch, message->row,
									 message->input->row_desc, flow_message_old_row(message));
	else
		letter = (FlowDeadLetter){
			.stream = call->port->name,
			.message_id = flow_message_id(call),
			.fields = flow_row_to_fields(flow_desc_by_place(stage->key_type->desc),
										 item->entry->values, item->entry->nulls),
			.event_time = message->event_time,
			.arrival = item->system_time,
		};

	letter.pipeline = stage->job->pipeline->id;
	letter.part = stage->name;
	letter.key = flow_key(call);
	letter.error = error;
	letter.is_final = item->is_final || (stage->window != NULL && message->input == NULL);
	flow_dead_letter_add(&letter);
	call->port->dead_letters++;
}

/* Rows are only flagged when they are read, so the expressions run again for the error. */
static void
compute_again(const FlowMessage *message, List *expressions)
{
	ListCell *cell;

	foreach(cell, expressions)
	{
		if (lfirst(cell) != NULL)
			flow_compute_again(message->batch, message->row, lfirst(cell),
							   message->input->row_desc);
	}
}

static void
raise_key_error(void *arg)
{
	const FlowMessage *message = &((FlowCall *) arg)->items->message;

	compute_again(message, lcons(message->input->skip_if, list_copy(message->input->key_exprs)));
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("a message's key can now be computed"));
}

static void
raise_source_error(void *arg)
{
	const FlowMessage *message = &((FlowCall *) arg)->items->message;
	FlowInput *input = message->input;

	if (!flow_message_has_flag(message, FLOW_FLAG_FAILED_AT_SOURCE))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("event time of a message of stream \"%s\" is NULL or infinite",
					   message->input->stream),
				errhint(SKIP_HINT));

	flow_input_enter_source(input);
	compute_again(message, list_concat(list_make2(input->source_skip_if, input->source_time),
									   input->source_keys));
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("an expression of source \"%s\" raised an error for a message",
				   message->input->stream),
			errhint(SKIP_HINT));
}

static void
raise_null_key(void *arg)
{
	const FlowCall *call = arg;
	const FlowMessage *message = &call->items->message;
	const FlowVector *keys = &message->batch->columns[message->input->row_desc->natts];
	int column = 0;

	while (!keys[column].nulls[message->row])
		column++;
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("key column \"%s\" of a message of stream \"%s\" is NULL",
				   NameStr(TupleDescAttr(call->stage->key_type->desc, column)->attname),
				   message->input->stream),
			errhint(SKIP_HINT));
}

/* Raises the message's error or, where that is asked for, sets it aside. */
static void
refuse(FlowStage *stage, void (*raise_error)(void *call), bool sets_aside)
{
	if (sets_aside || flow_stage_sets_aside(stage))
		flow_stage_set_aside(stage, stage->call.items,
							 flow_try(raise_error, &stage->call)->message);
	else
		raise_error(&stage->call);
}

/*
 * Every partition stops at a message whose key is unknown, as it may turn out to
 * be its own.  If it is to be set aside, that is for the one that has its hash;
 * flow.needs_one_partition() has seen to it that all agree.
 */
static void
screen_unkeyed(FlowStage *stage, FlowPort *port, const FlowMessage *message)
{
	if (flow_stage_sets_aside(stage) && !stage->is_fused &&
		!flow_key_in_range(stage->store->range,
						   DatumGetUInt32(flow_message_field(message, FLOW_FIELD_HASH))))
	{
		port->received.messages--;
		return;
	}
	stage->epoch->unkeyed = !stage->is_fused && !flow_stage_sets_aside(stage);
	refuse(stage, raise_key_error, false);
}

/* Returns true if the item is for the handler.  It is the current item of the stage's call. */
bool
flow_stage_screen(FlowStage *stage, FlowPort *port, FlowItem *item)
{
	const FlowMessage *message = &item->message;
	FlowEpoch *epoch = stage->epoch;

	if ((epoch->skips != NULL || epoch->max_deliveries == 1) && !stage->is_fused &&
		!epoch->redriving)
	{
		const char *error;

		if (epoch->max_deliveries == 1)
			describe(stage, item);
		error = flow_epoch_meet(epoch, flow_message_id(&stage->call));
		if (error != NULL && error[0] == '\0')
			port->received.messages--;
		else if (error != NULL)
			flow_stage_set_aside(stage, item, error);
		if (error != NULL)
			return false;
	}
	if (port->kind != FLOW_PORT_INPUT)
		return true;

	if (flow_message_has_flag(message, FLOW_FLAG_SKIPPED))
		port->skipped++;
	else if (flow_message_has_flag(message, FLOW_FLAG_UNKEYED))
		screen_unkeyed(stage, port, message);
	else if (flow_message_has_flag(message, FLOW_FLAG_FAILED_AT_SOURCE) ||
			 message->event_time == FLOW_TIME_MIN)
		refuse(stage, raise_source_error, message->input->sets_aside);
	else if (flow_message_has_flag(message, FLOW_FLAG_NULL_IN_KEY) && stage->state_desc != NULL)
		refuse(stage, raise_null_key, false);
	else
	{
		port->late += message->late;
		if (!message->late || !message->input->in_order || epoch->redriving)
			return true;
		flow_stage_set_aside(stage, item,
							 "the message is late: its event time is before the watermark");
	}
	return false;
}
