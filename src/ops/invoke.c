/*
 * invoke.c
 *		Taking messages, timers and visits to their handlers.
 *
 * A per-item handler is called at once.  For a key or batch handler, items are
 * gathered until there are enough, another port has one, or the job settles them.
 * Each call runs in a memory context that is reset after it.
 *
 * In a careful epoch each call has a subtransaction too.  A batch that fails is
 * split, until the item that does is alone, and that one is set aside.
 */
#include "postgres.h"

#include "base/watchdog.h"
#include "ops/companion.h"
#include "ops/handler.h"
#include "ops/rehearsal.h"
#include "ops/stage.h"
#include "store/guard.h"
#include "store/state.h"
#include "utils/memutils.h"

#define MAX_GATHERED 4096

/* In a careful epoch, where a batch may be called several times over. */
#define MAX_GATHERED_CAREFULLY 64

/* And where its rows may be written as often. */
#define MAX_GATHERED_FOR_TRIALS 16

#define SCREENED_FLAGS \
	(FLOW_FLAG_SKIPPED | FLOW_FLAG_UNKEYED | FLOW_FLAG_FAILED_AT_SOURCE | FLOW_FLAG_NULL_IN_KEY)

static void
call_error_context(void *arg)
{
	FlowCall *call = arg;

	if (call->port->kind == FLOW_PORT_HOOK)
		errcontext("%s", call->port->name);
	else if (call->nitems > 1)
		errcontext("batch of %d from stream \"%s\"", call->nitems, call->port->name);
	else if (call->port->kind == FLOW_PORT_INPUT)
	{
		call->item = call->items;
		errcontext("message %s", flow_message_id(call));
	}
	else if (call->port->kind == FLOW_PORT_TIMERS)
		errcontext("timer for %s", timestamptz_to_str(call->items->trigger_time));
	else
		errcontext("visit");
}

static inline MemoryContext
enter_call(FlowStage *stage, FlowPort *port, FlowGranularity granularity, FlowItem *items,
		   int nitems)
{
	FlowCall *call = &stage->call;

	call->port = port;
	call->granularity = granularity;
	call->items = items;
	call->nitems = nitems;
	call->has_lineage = false;
	call->item = granularity == FLOW_PER_ITEM ? items : NULL;
	call->keyed = granularity == FLOW_PER_BATCH ? NULL : items;

	stage->error_context = (ErrorContextCallback){error_context_stack, call_error_context, call};
	error_context_stack = &stage->error_context;
	return MemoryContextSwitchTo(stage->call_context);
}

static inline void
leave_call(FlowStage *stage, MemoryContext caller)
{
	error_context_stack = stage->error_context.previous;
	MemoryContextSwitchTo(caller);
	if (!stage->call_context->isReset || stage->call_context->firstchild != NULL)
		MemoryContextReset(stage->call_context);
}

/* No message is to blame for a handler that cannot be called. */
pg_noinline void
flow_stage_prepare_handler(FlowStage *stage, FlowPort *port)
{
	MemoryContext caller = MemoryContextSwitchTo(stage->epoch_context);
	bool sets_aside = stage->epoch->sets_aside;

	stage->epoch->sets_aside = false;
	flow_guarded_table = stage->state_table;
	port->handler = flow_handler_prepare(stage, port);
	flow_guarded_table = InvalidOid;
	stage->epoch->sets_aside = sets_aside;
	MemoryContextSwitchTo(caller);
}

void
flow_call_apply_timers(FlowCall *call)
{
	for (const FlowTimerRequest *request = call->requests;
		 request < call->requests + call->nrequests; request++)
	{
		FlowTimerTable *timers = request->port->timers;
		FlowEntry *entry = request->item->entry;
		bool allowed = request->timer.at <= request->item->timer_limit ||
					   request->port->alarm->clock == FLOW_REAL_TIME;

		if (request->action == FLOW_TIMER_ADD && allowed)
			flow_timers_add(timers, entry, request->timer);
		else if (request->action == FLOW_TIMER_SET && allowed)
			flow_timers_set(timers, entry, request->timer);
		else if (request->action == FLOW_TIMER_CANCEL)
			flow_timers_cancel(timers, entry, request->timer.at);
		else if (request->action != FLOW_TIMER_ADD)
			flow_timers_cancel_all(timers, entry);
	}
	call->nrequests = 0;
}

/* state_ttl is a timer that a key has while it has a state, and that each message postpones. */
void
flow_stage_postpone_expiry(FlowStage *stage, const FlowItem *item)
{
	FlowPort *expiry = stage->expiry;
	TimestampTz last = flow_timers_last(expiry->timers, item->entry);
	TimestampTz touched = flow_item_touch(stage, item);

	if (!item->entry->exists)
		flow_timers_cancel_all(expiry->timers, item->entry);
	else if (item->message.input ? touched > last : last == FLOW_TIME_MIN)
		flow_timers_set(expiry->timers, item->entry, (FlowTimer){touched, touched, touched});
}

static inline void
open_item(FlowStage *stage, FlowItem *item)
{
	item->state_existed = item->entry->exists;
	if (stage->state_desc != NULL && !item->state_existed)
		flow_state_open(stage->store, item->entry);
}

/* When a handler is done with a state. */
void
flow_stage_close_state(FlowStage *stage, FlowEntry *entry)
{

	if (!entry->exists)
		return;
	flow_state_close(stage->store, entry);
	if (unlikely(stage->state_check != NULL) && entry->state_changed)
		flow_row_check(stage->state_check, flow_state_values(stage->store, entry),
					   flow_state_nulls(stage->store, entry));
}

static inline void
call_handler(FlowStage *stage, FlowCall *call)
{
	flow_current_call = call;
	flow_guarded_table = stage->state_table;
	flow_watchdog_enter();
	flow_handler_call(call->port->handler, call);
	flow_watchdog_leave();
	flow_guarded_table = InvalidOid;
	flow_current_call = NULL;

	if (unlikely(call->failure != NULL))
		flow_call_raise_failure(call);
}

/* All of a call that a subtransaction can take back.  "nitems" is the call's. */
static pg_attribute_always_inline void
attempt_call(FlowStage *stage, FlowCall *call, int nitems)
{
	FlowItem *items = call->items;
	int first_row = stage->outputs->count;

	for (int i = 0; i < nitems && items->entry != NULL; i++)
		open_item(stage, &items[i]);
	if (likely(call->port->handler != NULL))
		call_handler(stage, call);
	else
		flow_emit(call, NULL, call->port->row);
	for (int i = 0; i < nitems && items->entry != NULL; i++)
		flow_stage_close_state(stage, items[i].entry);
	if (unlikely(stage->outputs->count > first_row && flow_stage_sets_aside(stage)))
		flow_outputs_check(stage->outputs, first_row);
}

static pg_attribute_always_inline void
finish_call(FlowStage *stage, FlowCall *call, int nitems)
{
	call->saved_states = NIL;
	if (call->nrequests > 0)
		flow_call_apply_timers(call);
	for (int i = 0; unlikely(stage->expiry != NULL) && i < nitems; i++)
		flow_stage_postpone_expiry(stage, &call->items[i]);
}

static void
attempt_any_call(void *call)
{
	attempt_call(((FlowCall *) call)->stage, call, ((FlowCall *) call)->nitems);
}

static void
attempt_suspect_call(void *call)
{
	attempt_any_call(call);
	flow_rehearsal_judge(((FlowCall *) call)->stage->rehearsal);
}

/* Returns the item that it has set aside, if any.  After any failure, "*succeeded" is false. */
static pg_noinline FlowItem *
call_carefully(FlowStage *stage, FlowCall *call, bool *succeeded)
{
	bool is_suspect = stage->rehearsal != NULL && flow_rehearsal_meet(stage->rehearsal, call);
	ErrorData *error = flow_call_try(call, is_suspect ? attempt_suspect_call : attempt_any_call);
	FlowItem *failed = call->nitems == 1 ? call->items : call->failed;

	*succeeded = error == NULL;
	stage->op.full |= flow_epoch_has_many_subtransactions(stage->epoch);
	if (error == NULL)
	{
		finish_call(stage, call, call->nitems);
		return NULL;
	}

	if (stage->epoch->misled || (call->failure == NULL && !flow_stage_sets_aside(stage)))
		ReThrowError(error);
	stage->epoch->caught_errors = true;
	stage->epoch->sets_aside = flow_stage_sets_aside(stage);
	flow_handler_recover(call->port->handler, stage->epoch_context);
	if (failed != NULL)
		flow_stage_set_aside(stage, failed, call->failure ? call->failure : error->message);
	call->failure = NULL;
	call->failed = NULL;
	return failed;
}

/* An item that is set aside may be moved towards the end. */
static void
call_for_items(FlowStage *stage, FlowPort *port, FlowItem *items, int nitems)
{
	MemoryContext caller = enter_call(stage, port, port->handler->granularity, items, nitems);
	FlowItem *failed = NULL;
	bool succeeded = true;

	if (stage->epoch->careful)
		failed = call_carefully(stage, &stage->call, &succeeded);
	else
	{
		attempt_call(stage, &stage->call, nitems);
		finish_call(stage, &stage->call, nitems);
	}
	leave_call(stage, caller);
	if (succeeded || nitems == 1)
		return;

	for (int i = 0; i < nitems; i++)
		items[i].emitted = 0;
	if (failed != NULL)
	{
		FlowItem last = *failed;

		memmove(failed, failed + 1, (items + nitems - (failed + 1)) * sizeof(FlowItem));
		items[nitems - 1] = last;
		call_for_items(stage, port, items, nitems - 1);
	}
	else
	{
		call_for_items(stage, port, items, nitems / 2);
		call_for_items(stage, port, items + nitems / 2, nitems - nitems / 2);
	}
}

/* In the order of each key's first item. */
static void
call_for_keys(FlowStage *stage, FlowPort *port)
{
	FlowItem *group = MemoryContextAlloc(stage->context, stage->ngathered * sizeof(FlowItem));
	FlowItem *end = group + stage->ngathered;

	for (int i = 0; i < stage->ngathered; i++)
	{
		FlowItem *first = end;

		if (stage->gathered[i].previous != 0)
			continue;
		for (int item = stage->gathered[i].entry->last_item; item != 0; item = first->previous)
			*--first = stage->gathered[item - 1];
		call_for_items(stage, port, first, (int) (end - first));
	}
	pfree(group);
}

/* Calls the handler for the gathered items, if there are any. */
void
flow_stage_settle(FlowStage *stage)
{
	FlowPort *port = stage->gathering;

	if (unlikely(stage->companion != NULL))
		stage->op.is_waiting = flow_companion_has_pending(stage->companion);
	if (port == NULL)
		return;
	if (port->handler->granularity == FLOW_PER_KEY)
		call_for_keys(stage, port);
	else
		call_for_items(stage, port, stage->gathered, stage->ngathered);
	flow_stage_drop_gathered(stage);
}

void
flow_stage_drop_gathered(FlowStage *stage)
{
	for (int i = 0; i < stage->ngathered; i++)
	{
		FlowEntry *entry = stage->gathered[i].entry;

		if (entry != NULL && stage->gathered[i].previous == 0)
		{
			entry->last_item = 0;
			flow_store_release(stage->store, entry);
		}
	}

	if (stage->gathered_messages != NULL)
		flow_batch_free(stage->gathered_messages);
	stage->gathered_messages = NULL;
	stage->gathering = NULL;
	stage->ngathered = 0;
	stage->op.unsettled = FLOW_SETTLE_LATER;
}

static void
gather(FlowStage *stage, FlowPort *port, const FlowItem *item)
{
	FlowItem *kept;

	if (stage->ngathered == stage->max_gathered)
	{
		stage->max_gathered = Max(16, stage->max_gathered * 2);
		stage->gathered =
			stage->gathered
				? repalloc(stage->gathered, stage->max_gathered * sizeof(FlowItem))
				: MemoryContextAlloc(stage->context, stage->max_gathered * sizeof(FlowItem));
	}
	kept = &stage->gathered[stage->ngathered++];
	*kept = *item;
	stage->gathering = port;
	if (item->entry != NULL)
	{
		kept->previous = item->entry->last_item;
		item->entry->last_item = stage->ngathered;
	}

	if (port->kind != FLOW_PORT_INPUT)
	{
		stage->op.unsettled = FLOW_SETTLE_AT_ONCE;
		return;
	}

	/* The reader is done with a message once it is delivered. */
	if (stage->gathered_messages == NULL)
		stage->gathered_messages = flow_batch_create(stage->context, item->message.batch->desc, 0);
	kept->message.batch = stage->gathered_messages;
	kept->message.row = stage->gathered_messages->nrows;
	flow_batch_append_from(stage->gathered_messages, item->message.batch, item->message.row);

	if (stage->op.nalarms > 0 || stage->generator != NULL)
		stage->op.unsettled = FLOW_SETTLE_AT_MARK;
}

static inline int
gathering_limit(const FlowStage *stage)
{
	if (stage->rehearsal != NULL)
		return MAX_GATHERED_FOR_TRIALS;
	return stage->epoch->careful ? MAX_GATHERED_CAREFULLY : MAX_GATHERED;
}

/* Could flow_stage_screen() have anything to say? */
static inline bool
needs_screening(const FlowStage *stage, const FlowItem *item)
{
	const FlowMessage *message = &item->message;

	return stage->epoch->skips != NULL || stage->epoch->max_deliveries == 1 ||
		   (message->input != NULL && (message->late || message->event_time == FLOW_TIME_MIN ||
									   flow_message_has_flag(message, SCREENED_FLAGS)));
}

static inline FlowEntry *
find_entry(FlowStage *stage, const FlowItem *item)
{
	Datum values[FLOW_MAX_KEY_COLUMNS];
	bool nulls[FLOW_MAX_KEY_COLUMNS];
	FlowKey key = flow_item_key(stage, item, values, nulls);

	return flow_store_find(stage->store, &key);
}

static inline void
handle_item(FlowStage *stage, FlowPort *port, FlowItem *item)
{
	bool succeeded;

	if (item->message.input != NULL && unlikely(stage->until_sample-- == 0))
		flow_sampler_take(stage, item);
	if (unlikely(stage->companion != NULL) && port != stage->expiry)
	{
		if (item->message.input != NULL && (stage->is_keyed || stage->key_type->ncolumns > 0))
			item->entry = find_entry(stage, item);
		flow_companion_gather(stage->companion, port, item);
		return;
	}
	if (likely(OidIsValid(port->function) || port->builtin != NULL))
	{
		if (unlikely(port->handler == NULL))
			flow_stage_prepare_handler(stage, port);
		if (item->message.input != NULL &&
			(stage->is_keyed || port->handler->granularity == FLOW_PER_KEY))
			item->entry = find_entry(stage, item);
		if (unlikely(port->handler->granularity != FLOW_PER_ITEM))
		{
			gather(stage, port, item);
			return;
		}
	}

	if (unlikely(port == stage->expiry))
		flow_state_clear(stage->store, item->entry);
	else if (unlikely(stage->epoch->careful))
		call_carefully(stage, &stage->call, &succeeded);
	else
	{
		attempt_call(stage, &stage->call, 1);
		finish_call(stage, &stage->call, 1);
	}
}

/* A timer or visit comes with its entry.  The item need not outlast this call. */
void
flow_stage_submit(FlowStage *stage, FlowPort *port, FlowItem *item)
{
	MemoryContext caller;

	if (unlikely(stage->gathering != NULL) && stage->gathering != port)
		flow_stage_settle(stage);
	stage->delivered = true;
	port->received.messages++;

	caller = enter_call(stage, port, FLOW_PER_ITEM, item, 1);
	if (likely(!needs_screening(stage, item)) || flow_stage_screen(stage, port, item))
		handle_item(stage, port, item);
	if (unlikely(port->closes_windows))
		flow_window_close(stage->window, item);
	leave_call(stage, caller);

	if (item->entry != NULL && !item->entry->exists && item->entry->timers == NULL)
		flow_store_release(stage->store, item->entry);
	if (unlikely(stage->gathering != NULL) &&
		(stage->ngathered == gathering_limit(stage) ||
		 (stage->gathered_messages && flow_batch_is_full(stage->gathered_messages))))
		flow_stage_settle(stage);
}

/* on_init and on_sync are called for no item, so none is to blame for their errors. */
void
flow_stage_run_hook(FlowStage *stage, FlowPort *port)
{
	MemoryContext caller = enter_call(stage, port, FLOW_PER_BATCH, NULL, 0);

	stage->epoch->sets_aside = false;
	flow_stage_prepare_handler(stage, port);
	call_handler(stage, &stage->call);
	finish_call(stage, &stage->call, 0);
	stage->epoch->sets_aside = flow_stage_sets_aside(stage);
	leave_call(stage, caller);
}

/* A call that is not a delivery.  If it fails, it just has no effect. */
void
flow_stage_try(FlowStage *stage, FlowPort *port, FlowItem *item, void (*attempt)(void *call))
{
	MemoryContext caller = enter_call(stage, port, FLOW_PER_ITEM, item, 1);

	flow_call_try(&stage->call, attempt);
	leave_call(stage, caller);
}
