/*
 * transform.c
 *		The operator that runs handlers.
 *
 * For each message or timer it finds the key's entry, calls the handler, and
 * applies the timer requests that it made.  An input with no handler passes its
 * messages through.  Each call has a memory context that is reset after it.
 */
#include "postgres.h"

#include "data/convert.h"
#include "ops/handler.h"
#include "ops/row.h"
#include "ops/transform.h"
#include "store/dead_letter.h"
#include "store/guard.h"
#include "store/state.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

typedef struct Transform
{
	FlowOperator op;
	const FlowJob *job;
	FlowCall call;
	Oid state_table;
	TupleDesc state_desc;
	MemoryContext call_context;
	Datum key_values[FLOW_MAX_KEY_COLUMNS];
	bool key_nulls[FLOW_MAX_KEY_COLUMNS];

	/* One for each input, and then the timers'.  Handlers are prepared at first use. */
	Oid *functions;
	FlowHandler **handlers;

	FlowEpoch *epoch;
	MemoryContext epoch_context;
	ErrorContextCallback error_context;
} Transform;

static bool
transform_lock(FlowOperator *op, FlowEpoch *epoch)
{
	Oid state_table = ((Transform *) op)->state_table;

	return !OidIsValid(state_table) || flow_guard_enter(state_table, epoch->in_session);
}

static inline void
update_status(Transform *transform, bool delivered)
{
	FlowStore *store = transform->call.store;

	transform->op.needs_drain = transform->call.outputs->full;
	if (store == NULL)
		return;
	if (store->timers != NULL)
		transform->op.due = flow_timers_due(store);
	if (unlikely(flow_store_memory(store) > store->memory_limit))
		transform->op.full = delivered || !dlist_is_empty(&store->dirty);
}

static void
transform_begin(FlowOperator *op, FlowEpoch *epoch, Snapshot snapshot, Size memory_limit)
{
	Transform *transform = (Transform *) op;

	transform->epoch = epoch;
	transform->epoch_context = CurrentMemoryContext;
	memset(transform->handlers, 0, (transform->job->reader->ninputs + 1) * sizeof(FlowHandler *));
	flow_outputs_begin(transform->call.outputs);
	if (transform->call.store != NULL)
		flow_store_begin(transform->call.store, snapshot, memory_limit);
	op->full = false;
	update_status(transform, false);
}

static Jsonb *
message_to_jsonb(const FlowMessage *message)
{
	return flow_row_to_jsonb(
		flow_batch_row_datum(message->batch, message->row, message->input->row_desc));
}

/* For flow.errors, before the call: after an error the transaction is of no use. */
static void
describe_call(Transform *transform)
{
	FlowCall *call = &transform->call;
	Jsonb *json = call->message ? message_to_jsonb(call->message) : flow_key(call);

	transform->epoch->description = MemoryContextStrdup(
		transform->epoch->notes, JsonbToCString(NULL, &json->root, (int) VARSIZE(json)));
}

static void
call_error_context(void *arg)
{
	FlowCall *call = arg;

	if (call->message != NULL)
		errcontext("message %s", flow_message_id(call));
	else
		errcontext("timer for %s", timestamptz_to_str(call->timer.at));
}

static inline MemoryContext
enter_call(Transform *transform)
{
	MemoryContext caller = MemoryContextSwitchTo(transform->call_context);

	transform->error_context.previous = error_context_stack;
	error_context_stack = &transform->error_context;
	if (unlikely(transform->epoch->max_deliveries == 1) && transform->epoch->notes != NULL)
		describe_call(transform);
	return caller;
}

static inline void
leave_call(Transform *transform, MemoryContext caller)
{
	error_context_stack = transform->error_context.previous;
	MemoryContextSwitchTo(caller);
	if (!transform->call_context->isReset || transform->call_context->firstchild != NULL)
		MemoryContextReset(transform->call_context);
	update_status(transform, true);
}

/* Timers after "limit" are dropped. */
static void
apply_timer_requests(FlowCall *call, TimestampTz limit)
{
	for (int i = 0; i < call->nrequests; i++)
	{
		FlowTimerRequest request = call->requests[i];
		bool allowed = request.timer.at <= limit;

		if (request.action == FLOW_TIMER_ADD && allowed)
			flow_timers_add(call->store, call->entry, request.timer);
		else if (request.action == FLOW_TIMER_SET && allowed)
			flow_timers_set(call->store, call->entry, request.timer);
		else if (request.action == FLOW_TIMER_CANCEL)
			flow_timers_cancel(call->store, call->entry, request.timer.at);
		else if (request.action != FLOW_TIMER_ADD)
			flow_timers_cancel_all(call->store, call->entry);
	}
	call->nrequests = 0;
}

static pg_noinline void
prepare_handler(Transform *transform, int index)
{
	MemoryContext caller = MemoryContextSwitchTo(transform->epoch_context);

	flow_epoch_uses_function(transform->functions[index]);
	transform->handlers[index] =
		flow_handler_prepare(transform->functions[index], index < transform->job->reader->ninputs,
							 transform->state_desc);
	MemoryContextSwitchTo(caller);
}

static inline void
run_handler(Transform *transform, int index, TimestampTz timer_limit)
{
	FlowCall *call = &transform->call;
	FlowEntry *entry = call->entry;

	if (unlikely(transform->handlers[index] == NULL))
		prepare_handler(transform, index);

	call->state_existed = entry != NULL && entry->exists;
	if (transform->state_desc != NULL && !call->state_existed)
		flow_state_open(call->store, entry);

	flow_current_call = call;
	flow_guarded_table = transform->state_table;
	flow_handler_call(transform->handlers[index], call);
	flow_guarded_table = InvalidOid;
	flow_current_call = NULL;

	if (entry == NULL)
		return;
	if (call->nrequests > 0)
		apply_timer_requests(call, timer_limit);
	if (entry->exists)
		flow_state_close(call->store, entry);
	else
		flow_store_release(call->store, entry);
}

static inline void
check_message(const Transform *transform, const FlowMessage *message)
{
	const FlowKeyType *key_type = transform->call.key_type;

	if (unlikely(message->event_time == FLOW_TIME_MIN))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("event time of a message of stream \"%s\" is NULL or infinite",
					   message->input->stream),
				errhint("Set the message aside with flow.skip_message()."));

	for (int i = 0; i < key_type->ncolumns; i++)
	{
		if (unlikely(transform->key_nulls[i]) && transform->state_desc != NULL)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("key column \"%s\" of a message of stream \"%s\" is NULL",
						   NameStr(TupleDescAttr(key_type->desc, i)->attname),
						   message->input->stream),
					errhint("Set the message aside with flow.skip_message()."));
	}
}

static void
set_aside(Transform *transform, const char *error)
{
	FlowCall *call = &transform->call;

	flow_dead_letter_add(&(FlowDeadLetter){
		.pipeline = transform->job->pipeline->id,
		.computation = transform->job->name,
		.stream = flow_stream_id(call),
		.key = flow_key(call),
		.message = call->message ? message_to_jsonb(call->message) : NULL,
		.event_time = flow_event_time(call),
		.error = error,
	});
	transform->op.counters.dead_letters++;
	transform->op.skip = NULL;
}

static inline void
handle_message(Transform *transform, const FlowMessage *message)
{
	FlowCall *call = &transform->call;
	int index = message->input->index;

	check_message(transform, message);
	if (unlikely(message->late))
	{
		transform->op.counters.late_messages++;
		if (message->input->in_order)
		{
			set_aside(transform, "the message is late: its event time is before the watermark");
			return;
		}
	}

	if (!OidIsValid(transform->functions[index]))
		flow_emit(call, NULL, flow_message(call));
	else
	{
		call->entry = call->store ? flow_store_find(call->store, &call->key) : NULL;
		run_handler(transform, index, FLOW_TIME_MAX);
	}
}

static void
transform_deliver(FlowOperator *op, const FlowMessage *message)
{
	Transform *transform = (Transform *) op;
	FlowCall *call = &transform->call;
	const FlowVector *keys = &message->batch->columns[message->input->row_desc->natts];
	MemoryContext caller;

	for (int i = 0; i < call->key_type->ncolumns; i++)
	{
		transform->key_values[i] = keys[i].values[message->row];
		transform->key_nulls[i] = keys[i].nulls[message->row];
	}
	call->key = (FlowKey){transform->key_values, transform->key_nulls,
						  DatumGetUInt32(flow_message_field(message, FLOW_FIELD_HASH))};
	call->message = message;

	caller = enter_call(transform);
	if (unlikely(op->skip != NULL))
		set_aside(transform, op->skip);
	else
		handle_message(transform, message);
	op->counters.messages_in++;
	leave_call(transform, caller);
}

/*
 * At the end of input the clock is infinite, and a periodic timer would never
 * stop.  So one that only the end made due cannot set another beyond the last
 * event and the key's other timers.
 */
static TimestampTz
timer_limit(const Transform *transform, TimestampTz clock)
{
	const FlowClocks *clocks = &transform->job->reader->clocks;
	bool by_event = transform->op.clock == FLOW_EVENT_TIME;

	if (clock != FLOW_TIME_MAX ||
		transform->call.timer.at <= (by_event ? clocks->last_event : clocks->last_system))
		return FLOW_TIME_MAX;
	return Max(by_event ? clocks->greatest : clocks->last_system,
			   flow_timers_last(transform->call.entry));
}

static bool
transform_fire(FlowOperator *op, TimestampTz clock)
{
	Transform *transform = (Transform *) op;
	FlowCall *call = &transform->call;
	const FlowClocks *clocks = &transform->job->reader->clocks;
	MemoryContext caller = MemoryContextSwitchTo(transform->call_context);

	call->entry = flow_timers_take(call->store, clock, &call->timer);
	MemoryContextSwitchTo(caller);
	if (call->entry == NULL)
	{
		MemoryContextReset(transform->call_context);
		update_status(transform, transform->epoch->deliveries > 0);
		return false;
	}

	call->message = NULL;
	call->key = flow_entry_key(call->entry);
	if (op->clock != FLOW_EVENT_TIME)
		call->system_time = clock == FLOW_TIME_MAX ? call->timer.at : clock;
	else
		call->system_time = clocks->system == FLOW_TIME_MAX
								? clocks->last_system
								: Max(clocks->system, clocks->last_system);

	caller = enter_call(transform);
	if (unlikely(op->skip != NULL))
		set_aside(transform, op->skip);
	else
		run_handler(transform, transform->job->reader->ninputs, timer_limit(transform, clock));
	op->counters.timers_fired++;
	leave_call(transform, caller);
	return true;
}

static void
transform_drain(FlowOperator *op)
{
	FlowOutputs *outputs = ((Transform *) op)->call.outputs;

	flow_outputs_drain(outputs);
	op->counters.messages_out = outputs->written;
	op->needs_drain = false;
}

static void
transform_flush(FlowOperator *op)
{
	FlowStore *store = ((Transform *) op)->call.store;

	/* States first, as a sink's table may have a foreign key to them. */
	if (store != NULL)
		flow_store_flush(store);
	transform_drain(op);
}

static Size
transform_memory(FlowOperator *op)
{
	FlowStore *store = ((Transform *) op)->call.store;

	return store ? flow_store_memory(store) : 0;
}

static void
create_store(Transform *transform, FlowJob *job, const Jsonb *plan)
{
	const FlowInput *input = job->reader->inputs[0];
	FlowCall *call = &transform->call;
	bool has_timers = OidIsValid(transform->functions[job->reader->ninputs]);

	transform->state_table = flow_plan_relation(plan, "state");
	if (OidIsValid(transform->state_table) || has_timers)
		call->store = flow_store_create(input->key_type, input->range);
	if (has_timers)
		flow_timers_attach(call->store, job->part, &job->watches);
	if (OidIsValid(transform->state_table))
	{
		transform->state_desc =
			flow_watch_relation(&job->watches, transform->state_table, RowExclusiveLock,
								ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE);
		flow_state_attach(call->store, transform->state_table, transform->state_desc);
		call->state_row = flow_row_create(call, FLOW_ROW_STATE, transform->state_desc,
										  get_rel_name(transform->state_table));
	}
}

static FlowClockKind
clock_kind(const char *name)
{
	if (name == NULL || strcmp(name, "event_time") == 0)
		return FLOW_EVENT_TIME;
	return strcmp(name, "system_time") == 0 ? FLOW_SYSTEM_TIME : FLOW_REAL_TIME;
}

/* The job has its reader.  "outputs" is a list of FlowOutput. */
FlowOperator *
flow_transform_create(FlowJob *job, const Jsonb *plan, List *outputs)
{
	Transform *transform = palloc0(sizeof(Transform));
	FlowCall *call = &transform->call;
	int ninputs = job->reader->ninputs;
	List *input_plans = flow_plan_list(plan, "inputs");

	transform->op = (FlowOperator){
		.lock = transform_lock,
		.begin = transform_begin,
		.deliver = transform_deliver,
		.fire = transform_fire,
		.drain = transform_drain,
		.flush = transform_flush,
		.memory = transform_memory,
		.clock = clock_kind(flow_plan_text(plan, "timers")),
		.due = FLOW_TIME_MAX,
	};
	transform->job = job;
	transform->call_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow call", ALLOCSET_DEFAULT_SIZES);
	transform->error_context = (ErrorContextCallback){.callback = call_error_context, .arg = call};

	call->job_context = CurrentMemoryContext;
	call->reader = job->reader;
	call->key_type = job->reader->inputs[0]->key_type;
	call->outputs = flow_outputs_create(outputs);
	call->parameters = flow_plan_object(plan, "parameters");
	call->max_requests = 4;
	call->requests = palloc(call->max_requests * sizeof(FlowTimerRequest));
	call->message_rows = palloc(ninputs * sizeof(FlowRow *));

	transform->functions = palloc((ninputs + 1) * sizeof(Oid));
	transform->handlers = palloc((ninputs + 1) * sizeof(FlowHandler *));
	for (int i = 0; i < ninputs; i++)
	{
		FlowInput *input = job->reader->inputs[i];

		transform->functions[i] = flow_plan_function(list_nth(input_plans, i), "on_message");
		call->message_rows[i] =
			flow_row_create(call, FLOW_ROW_MESSAGE, input->row_desc, input->stream);
	}
	transform->functions[ninputs] = flow_plan_function(plan, "on_timer");

	create_store(transform, job, plan);
	return &transform->op;
}
