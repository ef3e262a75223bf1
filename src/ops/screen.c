/*
 * screen.c
 *		The messages and timers that do not reach a handler.
 *
 * They are skipped, set aside as dead letters, or in error.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/expression.h"
#include "base/role.h"
#include "data/compute.h"
#include "data/convert.h"
#include "ops/stage.h"
#include "store/dead_letter.h"

#define SKIP_HINT "Set the message aside with flow.skip_message()."

static Jsonb *
message_to_jsonb(const FlowMessage *message)
{
	return flow_row_to_jsonb(
		flow_batch_row_datum(message->batch, message->row, message->input->row_desc));
}

/* For flow.errors, before the call: after an error the transaction is of no use. */
static void
describe(FlowStage *stage, const FlowItem *item)
{
	Jsonb *json = item->message.input ? message_to_jsonb(&item->message) : flow_key(&stage->call);

	stage->epoch->description = MemoryContextStrdup(
		stage->epoch->notes, JsonbToCString(NULL, &json->root, (int) VARSIZE(json)));
}

static void
set_aside(FlowStage *stage, FlowPort *port, const FlowItem *item, const char *error)
{
	flow_dead_letter_add(&(FlowDeadLetter){
		.pipeline = stage->job->pipeline->id,
		.computation = stage->name,
		.stream = port->name,
		.message_id = flow_message_id(&stage->call),
		.key = flow_key(&stage->call),
		.message = item->message.input ? message_to_jsonb(&item->message) : NULL,
		.event_time = item->message.event_time,
		.error = error,
	});
	port->dead_letters++;
}

/*
 * Every partition stops at a message whose key is unknown, as it may turn out to
 * be its own.  They all go on once flow.skip_message() has made its dead letter.
 */
static void
raise_unless_set_aside(FlowStage *stage, const FlowMessage *message)
{
	const FlowInput *input = message->input;
	const char *id = flow_message_id(&stage->call);
	ListCell *cell;

	if (flow_sql("SELECT FROM flow.dead_letter WHERE pipeline = $1 AND message_id = $2"
				 " AND computation = $3 AND message = $4",
				 flow_arg_int32(stage->job->pipeline->id), flow_arg_text(id),
				 flow_arg_text(stage->name),
				 (FlowArg){JSONBOID, JsonbPGetDatum(message_to_jsonb(message))}) != NIL)
		return;

	if (stage->epoch->notes != NULL && !stage->is_fused)
		stage->epoch->unkeyed = MemoryContextStrdup(stage->epoch->notes, id);
	if (input->skip_if != NULL)
		flow_compute_again(message->batch, message->row, input->skip_if, input->row_desc);
	foreach(cell, input->key_exprs)
		flow_compute_again(message->batch, message->row, lfirst(cell), input->row_desc);
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("a message's key can now be computed"));
}

/* The intake only flagged the row, so its expressions run again for the error. */
static void
raise_source_error(const FlowMessage *message)
{
	const FlowInput *input = message->input;
	Jsonb *plan = flow_record_jsonb(flow_sql_first("SELECT plan FROM flow.part WHERE id = $1",
												   flow_arg_int32(input->cursor.log)),
									"plan");
	const char *expressions[] = {
		flow_plan_text(plan, "skip_if"),
		flow_plan_bool(plan, "timed_by_handler") ? NULL : flow_plan_text(plan, "event_time")};

	flow_set_in_scope("search_path", flow_plan_text(plan, "search_path"));
	for (int i = 0; i < lengthof(expressions); i++)
	{
		if (expressions[i] != NULL)
			flow_compute_again(message->batch, message->row,
							   flow_parse_expression(expressions[i], input->row_desc),
							   input->row_desc);
	}
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("event_time or skip_if of source \"%s\" raised an error for a message",
				   input->stream),
			errhint(SKIP_HINT));
}

static void
check_message(const FlowStage *stage, const FlowMessage *message)
{
	const FlowVector *keys = &message->batch->columns[message->input->row_desc->natts];

	if (flow_message_has_flag(message, FLOW_FLAG_FAILED_AT_SOURCE))
		raise_source_error(message);
	if (message->event_time == FLOW_TIME_MIN)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("event time of a message of stream \"%s\" is NULL or infinite",
					   message->input->stream),
				errhint(SKIP_HINT));

	for (int i = 0; stage->state_desc != NULL && i < stage->key_type->ncolumns; i++)
	{
		if (keys[i].nulls[message->row])
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("key column \"%s\" of a message of stream \"%s\" is NULL",
						   NameStr(TupleDescAttr(stage->key_type->desc, i)->attname),
						   message->input->stream),
					errhint(SKIP_HINT));
	}
}

/* Returns true if the item is for the handler.  It is the current item of the stage's call. */
bool
flow_stage_screen(FlowStage *stage, FlowPort *port, FlowItem *item)
{
	const FlowMessage *message = &item->message;
	const char *skip = stage->op.skip;

	if (stage->epoch->max_deliveries == 1 && stage->epoch->notes != NULL && !stage->is_fused)
		describe(stage, item);

	stage->op.skip = NULL;
	if (skip != NULL)
	{
		set_aside(stage, port, item, skip);
		return false;
	}
	if (port->kind != FLOW_PORT_INPUT)
		return true;

	if (flow_message_has_flag(message, FLOW_FLAG_SKIPPED))
	{
		port->skipped++;
		return false;
	}
	if (flow_message_has_flag(message, FLOW_FLAG_UNKEYED))
	{
		raise_unless_set_aside(stage, message);
		port->received.messages--;
		return false;
	}

	check_message(stage, message);
	port->late += message->late;
	if (message->late && message->input->in_order)
	{
		set_aside(stage, port, item, "the message is late: its event time is before the watermark");
		return false;
	}
	return true;
}
