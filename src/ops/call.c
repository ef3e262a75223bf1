/*
 * call.c
 *		What a handler can do and ask: most of flow.h.
 *
 * The SQL functions in call_sql.c are wrappers of these.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/fault.h"
#include "base/watchdog.h"
#include "ops/handler.h"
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
	int nstates;
	FlowSourceTime time;
	struct FlowSavepoint *outer;
} FlowSavepoint;

/* What a subtransaction may have replaced. */
typedef struct SavedState
{
	FlowEntry *entry;
	FlowSavedState state;
} SavedState;

typedef struct NamedThrottle
{
	char *name;
	FlowThrottle *throttle;
} NamedThrottle;

FlowCall *flow_current_call = NULL;

static void
push_savepoint(FlowCall *call, SubTransactionId subxact)
{
	FlowSavepoint *savepoint = MemoryContextAlloc(call->stage->context, sizeof(FlowSavepoint));

	*savepoint = (FlowSavepoint){subxact, call->stage->outputs->count, call->nrequests,
								 list_length(call->saved_states), .outer = call->savepoint};
	if (call->stage->generator != NULL)
		savepoint->time = *flow_generator_time(call->stage->generator);
	call->savepoint = savepoint;
}

static void
roll_back(FlowCall *call, const FlowSavepoint *savepoint)
{
	FlowStage *stage = call->stage;

	flow_outputs_truncate(stage->outputs, savepoint->nrows);
	call->nrequests = savepoint->nrequests;
	if (stage->generator != NULL)
		*flow_generator_time(stage->generator) = savepoint->time;

	while (list_length(call->saved_states) > savepoint->nstates)
	{
		const SavedState *saved = llast(call->saved_states);

		flow_state_restore(stage->store, saved->entry, &saved->state);
		call->saved_states = list_delete_last(call->saved_states);
	}
}

static void
pop_savepoint(FlowCall *call, bool aborted)
{
	FlowSavepoint *savepoint = call->savepoint;

	call->savepoint = savepoint->outer;
	if (aborted)
		roll_back(call, savepoint);
	pfree(savepoint);
}

static void
call_subxact_callback(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent,
					  void *arg)
{
	FlowCall *call = flow_current_call;

	if (call == NULL || event == SUBXACT_EVENT_PRE_COMMIT_SUB)
		return;
	if (event == SUBXACT_EVENT_START_SUB)
		push_savepoint(call, subxact);
	else if (call->savepoint != NULL && call->savepoint->subxact == subxact)
		pop_savepoint(call, event == SUBXACT_EVENT_ABORT_SUB);
}

/* Call before changing a state in a way that a subtransaction's abort must undo. */
void
flow_call_save_state(FlowCall *call, FlowEntry *entry)
{
	MemoryContext caller;
	SavedState *saved;

	if (call->savepoint == NULL)
		return;
	caller = MemoryContextSwitchTo(call->stage->call_context);
	saved = palloc(sizeof(SavedState));
	*saved = (SavedState){entry, flow_state_save(call->stage->store, entry)};
	call->saved_states = lappend(call->saved_states, saved);
	MemoryContextSwitchTo(caller);
}

/* As flow_try(), and takes back the call's states, timers and rows too. */
ErrorData *
flow_call_try(FlowCall *call, void (*attempt)(void *call))
{
	int nkeys = call->granularity == FLOW_PER_BATCH ? call->nitems : 1;
	ErrorData *error;

	push_savepoint(call, InvalidSubTransactionId);
	for (int i = 0; call->stage->state_desc != NULL && i < nkeys; i++)
		flow_call_save_state(call, call->items[i].entry);

	error = flow_try(attempt, call);
	flow_call_abandon();
	pop_savepoint(call, error != NULL);
	return error;
}

void
flow_call_install(void)
{
	RegisterSubXactCallback(call_subxact_callback, NULL);
}

/* For whoever catches an error that has left a handler. */
void
flow_call_abandon(void)
{
	flow_current_call = NULL;
	flow_guarded_table = InvalidOid;
	flow_watchdog_leave();
}

int
flow_count(FlowCall *call)
{
	return call->nitems;
}

void
flow_select(FlowCall *call, int index)
{
	if (index < -1 || index >= call->nitems)
		ereport(ERROR, errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
				errmsg("the index is outside the batch of %d", call->nitems));

	call->item =
		index >= 0 || call->granularity == FLOW_PER_ITEM ? &call->items[Max(index, 0)] : NULL;
	call->keyed = call->item || call->granularity == FLOW_PER_BATCH ? call->item : call->items;
}

/* The current item.  It is an error if there is none. */
FlowItem *
flow_call_item(FlowCall *call)
{
	if (call->item == NULL && call->nitems == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s has no message, timer or key", call->port->name));
	if (call->item == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a batch has no current message or timer"),
				errhint("Say which with the \"index\" argument or, in C, flow_select()."));
	return call->item;
}

static FlowItem *
keyed_item(FlowCall *call)
{
	return call->keyed ? call->keyed : flow_call_item(call);
}

const FlowRow *
flow_message(FlowCall *call)
{
	if (unlikely(call->port->kind != FLOW_PORT_INPUT))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a timer has no message"),
				errhint("Keep what the timer needs in the key's state."));
	return call->port->row;
}

FlowRow *
flow_state(FlowCall *call)
{
	if (unlikely(call->stage->state_row == NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the computation has no state"),
				errhint("Name a table in the \"state\" argument of flow.add_computation()."));
	return call->stage->state_row;
}

FlowEntry *
flow_call_state_entry(FlowCall *call)
{
	flow_state(call);
	return keyed_item(call)->entry;
}

bool
flow_state_exists(FlowCall *call)
{
	return keyed_item(call)->state_existed;
}

/* The handler may go on, and then builds a new state from the defaults. */
void
flow_clear_state(FlowCall *call)
{
	FlowEntry *entry = flow_call_state_entry(call);

	flow_state_clear(call->stage->store, entry);
	flow_state_open(call->stage->store, entry);
}

FlowRow *
flow_output(FlowCall *call, const char *stream)
{
	FlowOutput *output = flow_outputs_find(call->stage->outputs, stream);

	if (output->row == NULL)
		output->row = flow_row_create(call, FLOW_ROW_OUTPUT, output->desc, output->stream);
	flow_row_clear_output(output->row);
	return output->row;
}

void
flow_emit_with(FlowCall *call, const char *stream, const FlowRow *row,
			   const FlowEmitOptions *options)
{
	flow_row_emit(row, flow_outputs_find(call->stage->outputs, stream), options);
}

void
flow_emit(FlowCall *call, const char *stream, const FlowRow *row)
{
	flow_emit_with(call, stream, row, &(FlowEmitOptions){0});
}

static void
request_timer(FlowCall *call, FlowTimerRequest request)
{
	if (call->nrequests == call->max_requests)
	{
		call->requests =
			repalloc(call->requests, sizeof(FlowTimerRequest) * call->max_requests * 2);
		call->max_requests *= 2;
	}
	call->requests[call->nrequests++] = request;
}

static void
refuse_timer_stream(const FlowStage *stage, const char *stream)
{
	if (stage->op.nalarms == (stage->expiry != NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the computation has no timers"),
				errhint("Name a handler in the \"on_timer\" argument of flow.add_computation()."));
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			stream ? errmsg("the computation has no timer stream \"%s\"", stream)
				   : errmsg("the computation has several timer streams"),
			errhint("Name one that flow.add_timer_stream() has added."));
}

void
flow_change_timers(FlowCall *call, FlowTimerAction action, const char *stream, TimestampTz at,
				   TimestampTz event_time)
{
	FlowStage *stage = call->stage;
	FlowItem *item = keyed_item(call);
	FlowTimerRequest request = {
		action, stage->default_timers, item, {at, event_time, Max(event_time, item->on_time_from)}};
	bool cancels = action >= FLOW_TIMER_CANCEL;
	int before = call->nrequests;

	if (unlikely(!cancels && !(IS_VALID_TIMESTAMP(at) && IS_VALID_TIMESTAMP(event_time))))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("a timer's time must be finite"));

	if (likely(stream == NULL && !cancels && request.port != NULL))
		request_timer(call, request);
	for (int i = 0; (stream != NULL || cancels) && i < stage->op.nalarms; i++)
	{
		request.port = &stage->ports[stage->ninputs + i];
		if (request.port != stage->expiry &&
			(stream == NULL || strcmp(stream, request.port->name) == 0))
			request_timer(call, request);
	}
	if (unlikely(call->nrequests == before))
		refuse_timer_stream(stage, stream);
}

void
flow_add_timer(FlowCall *call, TimestampTz at)
{
	flow_change_timers(call, FLOW_TIMER_ADD, NULL, at, at);
}

void
flow_add_timer_for(FlowCall *call, TimestampTz at, TimestampTz event_time)
{
	flow_change_timers(call, FLOW_TIMER_ADD, NULL, at, event_time);
}

void
flow_set_timer(FlowCall *call, TimestampTz at)
{
	flow_change_timers(call, FLOW_TIMER_SET, NULL, at, at);
}

void
flow_cancel_timer(FlowCall *call, TimestampTz at)
{
	flow_change_timers(call, FLOW_TIMER_CANCEL, NULL, at, at);
}

void
flow_cancel_timers(FlowCall *call)
{
	flow_change_timers(call, FLOW_TIMER_CANCEL_ALL, NULL, 0, 0);
}

void
flow_call_raise_failure(FlowCall *call)
{
	call->stage->epoch->sets_aside = true;
	ereport(ERROR, errcode(ERRCODE_RAISE_EXCEPTION), errmsg_internal("%s", call->failure));
}

void
flow_fail_message(FlowCall *call, const char *reason)
{
	if (call->failure == NULL)
	{
		call->failed = flow_call_item(call);
		call->failure = MemoryContextStrdup(call->stage->call_context, reason);
	}
	flow_call_raise_failure(call);
}

static FlowThrottle *
find_throttle(FlowStage *stage, const char *name)
{
	NamedThrottle *named;
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, stage->throttles)
	{
		if (strcmp(((NamedThrottle *) lfirst(cell))->name, name) == 0)
			return ((NamedThrottle *) lfirst(cell))->throttle;
	}

	if (flow_sql("SELECT FROM flow.part WHERE pipeline = $1 AND kind = 'throttler' AND name = $2",
				 flow_arg_int32(stage->job->pipeline->id), flow_arg_text(name)) == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the pipeline has no throttler \"%s\"", name),
				errhint("Add it with flow.add_throttler()."));

	caller = MemoryContextSwitchTo(stage->context);
	named = palloc(sizeof(NamedThrottle));
	*named = (NamedThrottle){pstrdup(name), flow_throttle_create(stage->job->pipeline, name, 0)};
	stage->throttles = lappend(stage->throttles, named);
	MemoryContextSwitchTo(caller);
	return named->throttle;
}

void
flow_throttle(FlowCall *call, const char *throttler, double amount)
{
	flow_throttle_wait(find_throttle(call->stage, throttler), amount);
}

void *
flow_job_data(FlowCall *call, Size size)
{
	FlowStage *stage = call->stage;

	if (stage->job_data == NULL)
	{
		stage->job_data = MemoryContextAllocZero(stage->context, size);
		stage->job_data_size = size;
	}
	if (size != stage->job_data_size)
		elog(ERROR, "the job's data has %zu bytes, not %zu", stage->job_data_size, size);
	return stage->job_data;
}

MemoryContext
flow_job_context(FlowCall *call)
{
	return call->stage->context;
}

TimestampTz
flow_event_time(FlowCall *call)
{
	return flow_call_item(call)->message.event_time;
}

TimestampTz
flow_system_time(FlowCall *call)
{
	return flow_item_arrival(flow_call_item(call));
}

TimestampTz
flow_trigger_time(FlowCall *call)
{
	if (call->port->kind != FLOW_PORT_TIMERS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a message has no trigger time"),
				errhint("Use flow.event_time(), or ask in the on_timer handler."));
	return flow_call_item(call)->trigger_time;
}

/* Appends the path of an item's id, and returns its origin.  data/message.h explains them. */
int64
flow_item_id(const FlowStage *stage, const FlowPort *port, const FlowItem *item, StringInfo path)
{
	const FlowMessage *message = &item->message;
	FlowKey key;

	if (message->input != NULL)
	{
		FlowPlace place = flow_place_of(message->batch, message->row);

		if (place.path != NULL)
			appendBinaryStringInfo(path, VARDATA_ANY(place.path),
								   (int) VARSIZE_ANY_EXHDR(place.path));
		return place.origin;
	}

	key = flow_entry_key(item->entry);
	appendStringInfo(path, "/%016llx",
					 (unsigned long long) flow_key_fingerprint(stage->key_type, &key));
	return item->trigger_time;
}

const char *
flow_message_id(FlowCall *call)
{
	StringInfoData path;
	int64 origin;

	initStringInfo(&path);
	origin = flow_item_id(call->stage, call->port, flow_call_item(call), &path);
	return flow_format_id(call->port->name, origin, path.data, path.len);
}

const char *
flow_stream_id(FlowCall *call)
{
	return call->port->name;
}

Jsonb *
flow_key(FlowCall *call)
{
	Datum values[FLOW_MAX_KEY_COLUMNS];
	bool nulls[FLOW_MAX_KEY_COLUMNS];
	FlowKey key = flow_item_key(call->stage, keyed_item(call), values, nulls);

	return flow_key_to_jsonb(call->stage->key_type, &key);
}

bool
flow_is_late(FlowCall *call)
{
	return flow_call_item(call)->message.late;
}

bool
flow_is_backfill(FlowCall *call)
{
	return flow_item_is_backfill(call->stage, flow_call_item(call));
}

FlowOperation
flow_operation(FlowCall *call)
{
	const FlowMessage *message = &flow_call_item(call)->message;

	flow_message(call);
	if (flow_message_has_flag(message, FLOW_FLAG_OLD))
		return FLOW_DELETE;
	return flow_message_old_row(message) != 0 ? FLOW_UPDATE : FLOW_INSERT;
}

const FlowRow *
flow_old_row(FlowCall *call)
{
	if (flow_operation(call) != FLOW_UPDATE)
		return NULL;
	flow_row_set_old(call->port->old_row, flow_message_old_row(&call->item->message));
	return call->port->old_row;
}

Jsonb *
flow_parameters(FlowCall *call)
{
	return call->stage->parameters;
}

TimestampTz
flow_watermark(FlowCall *call, const char *stream)
{
	const FlowStage *stage = call->stage;

	if (stream == NULL && stage->generator != NULL)
		return flow_generator_time(stage->generator)->watermark;
	if (stream == NULL)
		return stage->is_fused ? stage->ports[0].input->watermark : stage->job->reader->watermark;

	for (int i = 0; i < stage->ninputs; i++)
	{
		if (strcmp(stage->ports[i].name, stream) == 0)
			return stage->ports[i].input->watermark;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("stream \"%s\" is not an input of the computation", stream),
			errhint("Name one of its inputs, or none for the least of their watermarks."));
}
