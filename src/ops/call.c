/*
 * call.c
 *		What a handler can do and ask: most of flow.h.
 *
 * The SQL functions in call_sql.c are wrappers of these.
 */
#include "postgres.h"

#include "access/xact.h"
#include "ops/call.h"
#include "ops/row.h"
#include "store/guard.h"
#include "store/state.h"
#include "utils/memutils.h"

/* How much the call had done when a subtransaction began inside it. */
typedef struct FlowSavepoint
{
	SubTransactionId subxact;
	int nrows;
	int nrequests;
	struct FlowSavepoint *outer;
} FlowSavepoint;

FlowCall *flow_current_call = NULL;

static void
call_subxact_callback(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent,
					  void *arg)
{
	FlowCall *call = flow_current_call;
	FlowSavepoint *savepoint;

	if (call == NULL || event == SUBXACT_EVENT_PRE_COMMIT_SUB)
		return;

	if (event == SUBXACT_EVENT_START_SUB)
	{
		savepoint = MemoryContextAlloc(call->job_context, sizeof(FlowSavepoint));
		*savepoint =
			(FlowSavepoint){subxact, call->outputs->count, call->nrequests, call->savepoint};
		call->savepoint = savepoint;
		return;
	}

	savepoint = call->savepoint;
	if (savepoint == NULL || savepoint->subxact != subxact)
		return;
	if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		flow_outputs_truncate(call->outputs, savepoint->nrows);
		call->nrequests = savepoint->nrequests;
	}
	call->savepoint = savepoint->outer;
	pfree(savepoint);
}

void
flow_call_install(void)
{
	RegisterSubXactCallback(call_subxact_callback, NULL);
}

/* For the driver, when an error has left a handler. */
void
flow_call_abandon(void)
{
	flow_current_call = NULL;
	flow_guarded_table = InvalidOid;
}

const FlowRow *
flow_message(FlowCall *call)
{
	if (unlikely(call->message == NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a timer has no message"),
				errhint("Keep what the timer needs in the key's state."));
	return call->message_rows[call->message->input->index];
}

FlowRow *
flow_state(FlowCall *call)
{
	if (unlikely(call->state_row == NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the computation has no state"),
				errhint("Name a table in the \"state\" argument of flow.add_computation()."));
	return call->state_row;
}

bool
flow_state_exists(FlowCall *call)
{
	return call->state_existed;
}

void
flow_clear_state(FlowCall *call)
{
	flow_row_clear_state(flow_state(call));
}

FlowRow *
flow_output(FlowCall *call, const char *stream)
{
	FlowOutput *output = flow_outputs_find(call->outputs, stream);

	if (output->row == NULL)
		output->row = flow_row_create(call, FLOW_ROW_OUTPUT, output->desc, output->stream);
	flow_row_clear_output(output->row);
	return output->row;
}

void
flow_emit(FlowCall *call, const char *stream, const FlowRow *row)
{
	flow_row_emit(row, flow_outputs_find(call->outputs, stream));
}

void
flow_request_timer(FlowCall *call, FlowTimerAction action, TimestampTz at, TimestampTz event_time)
{
	if (unlikely(call->store == NULL || call->store->timers == NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the computation has no timers"),
				errhint("Name a handler in the \"on_timer\" argument of flow.add_computation()."));
	if (unlikely(action <= FLOW_TIMER_SET &&
				 !(IS_VALID_TIMESTAMP(at) && IS_VALID_TIMESTAMP(event_time))))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("a timer's time must be finite"));

	if (call->nrequests == call->max_requests)
	{
		call->requests =
			repalloc(call->requests, sizeof(FlowTimerRequest) * call->max_requests * 2);
		call->max_requests *= 2;
	}
	call->requests[call->nrequests++] = (FlowTimerRequest){action, {at, event_time}};
}

void
flow_add_timer(FlowCall *call, TimestampTz at)
{
	flow_request_timer(call, FLOW_TIMER_ADD, at, at);
}

void
flow_add_timer_for(FlowCall *call, TimestampTz at, TimestampTz event_time)
{
	flow_request_timer(call, FLOW_TIMER_ADD, at, event_time);
}

void
flow_set_timer(FlowCall *call, TimestampTz at)
{
	flow_request_timer(call, FLOW_TIMER_SET, at, at);
}

void
flow_cancel_timer(FlowCall *call, TimestampTz at)
{
	flow_request_timer(call, FLOW_TIMER_CANCEL, at, at);
}

void
flow_cancel_timers(FlowCall *call)
{
	flow_request_timer(call, FLOW_TIMER_CANCEL_ALL, 0, 0);
}

TimestampTz
flow_event_time(FlowCall *call)
{
	return call->message ? call->message->event_time : call->timer.event_time;
}

TimestampTz
flow_system_time(FlowCall *call)
{
	if (call->message == NULL)
		return call->system_time;
	return DatumGetTimestampTz(flow_message_field(call->message, FLOW_FIELD_ARRIVAL));
}

TimestampTz
flow_trigger_time(FlowCall *call)
{
	if (call->message != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a message has no trigger time"),
				errhint("Use flow.event_time(), or ask in the on_timer handler."));
	return call->timer.at;
}

/* Made of what the log holds, so that it is the same whenever the call is repeated. */
const char *
flow_message_id(FlowCall *call)
{
	Jsonb *key;

	if (call->message != NULL)
		return psprintf("%s:" INT64_FORMAT, call->message->input->stream,
						DatumGetInt64(flow_message_field(call->message, FLOW_FIELD_POSITION)));

	key = flow_key(call);
	return psprintf(FLOW_TIMER_STREAM ":" INT64_FORMAT ":%s", call->timer.at,
					JsonbToCString(NULL, &key->root, (int) VARSIZE(key)));
}

const char *
flow_stream_id(FlowCall *call)
{
	return call->message ? call->message->input->stream : FLOW_TIMER_STREAM;
}

Jsonb *
flow_key(FlowCall *call)
{
	return flow_key_to_jsonb(call->key_type, &call->key);
}

bool
flow_is_late(FlowCall *call)
{
	return call->message != NULL && call->message->late;
}

/* A timer is part of a backfill if it fires before that has ended. */
bool
flow_is_backfill(FlowCall *call)
{
	if (call->message == NULL)
		return flow_reader_is_backfilling(call->reader);
	return DatumGetBool(flow_message_field(call->message, FLOW_FIELD_BACKFILL));
}

Jsonb *
flow_parameters(FlowCall *call)
{
	return call->parameters;
}

TimestampTz
flow_watermark(FlowCall *call, const char *stream)
{
	if (stream == NULL)
		return call->reader->clocks.watermark;

	for (int i = 0; i < call->reader->ninputs; i++)
	{
		if (strcmp(call->reader->inputs[i]->stream, stream) == 0)
			return call->reader->inputs[i]->watermark;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("stream \"%s\" is not an input of the computation", stream),
			errhint("Name one of its inputs, or none for the least of their watermarks."));
}
