/*
 * operator.c
 *		A stage through an epoch: the FlowOperator that a job drives.
 */
#include "postgres.h"

#include "base/meter.h"
#include "base/settings.h"
#include "base/watchdog.h"
#include "ops/companion.h"
#include "ops/handler.h"
#include "ops/rehearsal.h"
#include "ops/stage.h"
#include "store/guard.h"
#include "store/state.h"
#include "utils/memutils.h"

/* An epoch ends when it has emitted this part of flow.max_backlog for other stages. */
#define BACKLOG_FRACTION 4

/* Tells the job what the last call has changed. */
static inline void
update_status(FlowStage *stage)
{
	FlowOperator *op = &stage->op;
	FlowStore *store = stage->store;

	op->needs_drain = stage->outputs->full;
	for (int i = 0; i < op->nalarms; i++)
	{
		const FlowPort *port = &stage->ports[stage->ninputs + i];

		op->alarms[i].due = flow_time_plus(flow_timers_due(port->timers), port->delay);
	}
	if (unlikely(flow_store_memory(store) > store->memory_limit))
		op->full |= stage->delivered || !dlist_is_empty(&store->dirty);
}

static bool
operator_lock(FlowOperator *op, FlowEpoch *epoch)
{
	Oid state_table = ((FlowStage *) op)->state_table;

	return !OidIsValid(state_table) || flow_guard_enter(state_table, epoch->in_session);
}

static bool
operator_stalls(FlowOperator *op, int input)
{
	return flow_outputs_stall(((FlowStage *) op)->outputs, input);
}

/* The current memory context lasts for the epoch. */
void
flow_stage_begin(FlowStage *stage, FlowEpoch *epoch)
{
	stage->epoch = epoch;
	stage->epoch_context = CurrentMemoryContext;
	stage->delivered = false;
	stage->letters = NIL;

	/* In every epoch, or what is set aside would depend on where epochs end. */
	stage->state_check = stage->state_desc != NULL && flow_stage_sets_aside(stage)
							 ? flow_row_check_create(stage->state_table, stage->state_desc, false)
							 : NULL;
	flow_outputs_begin(stage->outputs, epoch);
	if (stage->generator != NULL)
		flow_generator_begin(stage->generator);

	if (stage->on_init != NULL && !stage->initialized)
		flow_stage_run_hook(stage, stage->on_init);
	stage->initialized = true;
}

static void
operator_begin(FlowOperator *op, FlowEpoch *epoch, Snapshot snapshot)
{
	FlowStage *stage = (FlowStage *) op;

	if (stage->window != NULL)
		flow_window_begin(stage->window);
	flow_store_begin(stage->store, snapshot, epoch->cache_limit);
	flow_stage_begin(stage, epoch);
	if (stage->visitor != NULL)
		flow_visitor_begin(stage->visitor);
	epoch->sets_aside = epoch->may_drop = flow_stage_sets_aside(stage);
	stage->rehearsal = flow_rehearsal_begin(stage);
	op->full = false;
	update_status(stage);
}

void
flow_stage_deliver(FlowStage *stage, const FlowMessage *message)
{
	FlowPort *port = &stage->ports[message->input->index];
	FlowItem item = {.message = *message,
					 .timer_limit = FLOW_TIME_MAX,
					 .on_time_from = message->input->in_order ? message->event_time
															  : message->input->watermark};

	if (unlikely(stage->generator != NULL))
	{
		/* A companion's rows come later, and then it is noted. */
		if (stage->companion == NULL)
			flow_generator_note_message(stage->generator, message);
		item.message.late = false;
	}
	port->received.bytes += (int64) message->input->row_size;
	flow_stage_submit(stage, port, &item);
}

static void
operator_deliver(FlowOperator *op, const FlowMessage *message)
{
	FlowStage *stage = (FlowStage *) op;

	if (stage->is_keyed)
		flow_store_expect(stage->store, DatumGetUInt32(flow_field(
											message->batch, FLOW_FIELD_HASH)[message->later_row]));
	flow_stage_deliver(stage, message);
	update_status(stage);
}

static void
operator_pass_mark(FlowOperator *op, const FlowInput *input)
{
	FlowStage *stage = (FlowStage *) op;

	if (stage->generator != NULL)
		flow_generator_pass_mark(stage->generator, &input->mark);
}

/*
 * At the end of input the clock is infinite, and a periodic timer would never
 * stop.  So one that only the end made due cannot set another beyond the last
 * event and the key's other timers.
 */
static TimestampTz
timer_limit(const FlowStage *stage, const FlowPort *port, const FlowItem *item, TimestampTz clock)
{
	const FlowReader *reader = stage->job->reader;
	bool by_event = port->alarm->clock == FLOW_EVENT_TIME;
	TimestampTz limit = by_event ? reader->greatest : reader->last_system;

	if (clock != FLOW_TIME_MAX || flow_time_plus(item->trigger_time, port->delay) <=
									  (by_event ? reader->last_event : reader->last_system))
		return FLOW_TIME_MAX;

	for (int i = 0; i < stage->op.nalarms; i++)
	{
		const FlowPort *other = &stage->ports[stage->ninputs + i];

		if (other != stage->expiry && other->alarm->clock == port->alarm->clock)
			flow_time_raise(&limit, flow_timers_last(other->timers, item->entry));
	}
	return limit;
}

/* The arrival time that has been reached when a timer fires. */
static TimestampTz
timer_system_time(const FlowStage *stage, const FlowPort *port, const FlowItem *item,
				  TimestampTz clock)
{
	const FlowReader *reader = stage->job->reader;

	if (port->alarm->clock == FLOW_EVENT_TIME)
		return Max(reader->arrival, reader->last_system);
	return clock == FLOW_TIME_MAX ? item->trigger_time : clock;
}

/* The key's first timer, which is due by the clock. */
void
flow_stage_fire(FlowStage *stage, FlowPort *port, FlowEntry *entry, FlowTimer timer,
				TimestampTz clock)
{
	FlowItem item = {.message.event_time = timer.event_time,
					 .message.late = timer.event_time < timer.on_time_from,
					 .on_time_from = timer.on_time_from,
					 .trigger_time = timer.at,
					 .entry = entry};

	flow_timers_cancel(port->timers, entry, timer.at);
	item.system_time = timer_system_time(stage, port, &item, clock);
	item.timer_limit = timer_limit(stage, port, &item, clock);
	flow_stage_submit(stage, port, &item);
}

/* Returns false if it only did what must come before the timer. */
static bool
fire_first(FlowStage *stage, FlowPort *port, TimestampTz clock)
{
	MemoryContext caller;
	FlowTimer timer;
	FlowEntry *entry;

	if (stage->gathering != NULL && stage->gathering != port)
	{
		flow_stage_settle(stage);
		return false;
	}

	caller = MemoryContextSwitchTo(stage->call_context);
	entry = flow_timers_first(port->timers, flow_time_minus(clock, port->delay), &timer);
	MemoryContextSwitchTo(caller);
	if (entry == NULL)
	{
		MemoryContextReset(stage->call_context);
		return false;
	}

	/* A key's second timer must see what its first has done. */
	if (entry->last_item != 0)
	{
		flow_stage_settle(stage);
		return false;
	}

	flow_stage_fire(stage, port, entry, timer, clock);
	return true;
}

static bool
operator_fire(FlowOperator *op, int alarm, TimestampTz clock)
{
	FlowStage *stage = (FlowStage *) op;
	bool fired = fire_first(stage, &stage->ports[stage->ninputs + alarm], clock);

	update_status(stage);
	return fired;
}

static bool
operator_work(FlowOperator *op)
{
	FlowStage *stage = (FlowStage *) op;
	bool visited = flow_visitor_work(stage->visitor);

	update_status(stage);
	return visited;
}

static bool
operator_redrive(FlowOperator *op)
{
	bool more = flow_stage_redrive((FlowStage *) op);

	update_status((FlowStage *) op);
	return more;
}

static bool
operator_finish(FlowOperator *op)
{
	FlowStage *stage = (FlowStage *) op;

	/* The last pass over the keys comes after the last timer. */
	for (int i = 0; i < op->nalarms; i++)
	{
		if (op->alarms[i].due != FLOW_TIME_MAX)
			return false;
	}
	return stage->visitor == NULL || flow_visitor_finish(stage->visitor);
}

static void
operator_settle(FlowOperator *op)
{
	flow_stage_settle((FlowStage *) op);
	update_status((FlowStage *) op);
}

static void
operator_hand_out(FlowOperator *op)
{
	flow_companion_hand_out(((FlowStage *) op)->companion);
}

static void
operator_take_back(FlowOperator *op)
{
	flow_companion_take_back(((FlowStage *) op)->companion);
	update_status((FlowStage *) op);
}

static void
operator_drain(FlowOperator *op)
{
	FlowStage *stage = (FlowStage *) op;
	int64 began = flow_microseconds();

	if (unlikely(stage->epoch->rehearsing))
		flow_rehearsal_search(stage->rehearsal);
	else
		flow_outputs_drain(stage->outputs);
	op->effort.write_time += flow_microseconds() - began;
	op->needs_drain = false;
	op->full |= stage->outputs->passed_on > flow_max_backlog / BACKLOG_FRACTION ||
				flow_epoch_has_many_subtransactions(stage->epoch);
}

/* A postponed timer is found only at its old time, and must not hold the outputs' watermark there. */
static void
find_delayed_timers(FlowStage *stage)
{
	MemoryContext caller = MemoryContextSwitchTo(stage->call_context);

	for (int i = 0; i < stage->op.nalarms; i++)
	{
		const FlowPort *port = &stage->ports[stage->ninputs + i];
		FlowTimer timer;

		if (port->delay == 0 || port == stage->expiry || port->builtin != NULL ||
			port->alarm->clock != FLOW_EVENT_TIME)
			continue;
		while (flow_timers_due(port->timers) < stage->job->reader->event_clock &&
			   flow_timers_first(port->timers, stage->job->reader->event_clock, &timer) == NULL)
			MemoryContextReset(stage->call_context);
	}
	MemoryContextSwitchTo(caller);
}

void
flow_stage_flush(FlowStage *stage)
{
	int64 began;

	flow_stage_settle(stage);
	find_delayed_timers(stage);
	if (stage->on_sync != NULL && stage->delivered)
		flow_stage_run_hook(stage, stage->on_sync);
	for (int i = 0; i < stage->nports; i++)
	{
		flow_handler_finish(stage->ports[i].handler);
		stage->ports[i].handler = NULL;
	}
	began = flow_microseconds();
	if (stage->visitor != NULL)
		flow_visitor_flush(stage->visitor);
	if (stage->window != NULL)
		flow_window_flush(stage->window);

	/* States first, as a sink's table may have a foreign key to them. */
	flow_watchdog_enter();
	flow_store_flush(stage->store);
	flow_watchdog_leave();
	flow_outputs_flush(stage->outputs);
	stage->op.effort.write_time += flow_microseconds() - began;
}

static void
operator_flush(FlowOperator *op)
{
	FlowStage *stage = (FlowStage *) op;

	if (stage->epoch->rehearsing)
		flow_rehearsal_end(stage->rehearsal);
	flow_stage_flush(stage);
	update_status(stage);
}

/* How far this partition's share of an output has come: no further than what it depends on. */
static FlowProgress
output_progress(const FlowStage *stage, const FlowOutput *output)
{
	Bitmapset *inputs = NULL;
	TimestampTz pending = FLOW_TIME_MAX;
	FlowProgress progress;

	for (int i = -1; (i = bms_next_member(output->depends_on, i)) >= 0;)
	{
		const FlowPort *port = &stage->ports[i];

		if (port->kind == FLOW_PORT_INPUT)
			inputs = bms_add_member(inputs, i);
		else if (port->alarm != NULL && port->alarm->inputs != NULL)
			inputs = bms_add_members(inputs, port->alarm->inputs);
		else if (stage->ninputs > 0)
			inputs = bms_add_range(inputs, 0, stage->ninputs - 1);

		if (port->kind == FLOW_PORT_TIMERS)
			flow_time_lower(&pending, flow_timers_least_event_time(port->timers));
		else if (port->kind == FLOW_PORT_VISITS)
			flow_time_lower(&pending, flow_visitor_least_event_time(stage->visitor));
	}

	progress = flow_reader_progress(stage->job->reader,
									bms_num_members(inputs) == stage->ninputs ? NULL : inputs);
	flow_time_lower(&progress.watermark, pending);
	if (stage->window != NULL)
		flow_time_lower(&progress.watermark, flow_window_watermark(stage->window));
	progress.ended &= pending == FLOW_TIME_MAX;
	progress.idle &= pending == FLOW_TIME_MAX;
	return progress;
}

static bool
operator_publish(FlowOperator *op)
{
	FlowStage *stage = (FlowStage *) op;
	bool wrote = stage->visitor != NULL && flow_visitor_publish(stage->visitor);
	ListCell *cell;

	/* Even with no delivery: another worker may still have the ctids of the rows that moved. */
	wrote |= stage->store->wrote;
	op->effort.cache_lookups += stage->store->lookups;
	op->effort.cache_misses += stage->store->misses;
	stage->store->lookups = stage->store->misses = 0;
	flow_stage_store_tallies(stage);
	flow_sampler_store(stage);
	wrote |= stage->generator != NULL && flow_generator_publish(stage->generator);
	foreach(cell, stage->outputs->outputs)
	{
		FlowOutput *output = lfirst(cell);
		FlowProgress progress;

		if (output->message_desc == NULL)
			continue;
		progress = output_progress(stage, output);
		if (stage->generator != NULL)
			flow_generator_set_progress(stage->generator, &progress);
		wrote |= flow_output_publish(output, &progress);

		/* With no input, only its own epochs move its readers' clocks. */
		if (stage->ninputs == 0)
			flow_time_lower(&stage->epoch->wake_at, stage->epoch->now + USECS_PER_SEC);
	}
	return wrote;
}

static Size
operator_memory(FlowOperator *op)
{
	FlowStore *store = ((FlowStage *) op)->store;

	return store->entries != NULL && ((FlowStage *) op)->is_keyed ? flow_store_memory(store) : 0;
}

static void
operator_forget(FlowOperator *op)
{
	flow_store_forget(((FlowStage *) op)->store);
}

void
flow_stage_make_operator(FlowStage *stage)
{
	FlowOperator *op = &stage->op;

	op->lock = operator_lock;
	op->stalls = operator_stalls;
	op->begin = operator_begin;
	op->deliver = operator_deliver;
	op->pass_mark = operator_pass_mark;
	op->fire = operator_fire;
	op->work = operator_work;
	op->redrive = operator_redrive;
	op->finish = operator_finish;
	op->settle = operator_settle;
	op->hand_out = stage->companion ? operator_hand_out : NULL;
	op->take_back = operator_take_back;
	op->drain = operator_drain;
	op->flush = operator_flush;
	op->publish = operator_publish;
	op->memory = operator_memory;
	op->forget = operator_forget;
}
