/*
 * window.c
 *		A stage whose handlers are flow's own: putting each row in its pane.
 *
 * A row that fails must leave no trace.  An ordinary epoch is then thrown away, so
 * it changes partials in place.  A careful one, and whatever makes or merges panes,
 * works on a copy until no more of the user's code is to run.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/expression.h"
#include "funcapi.h"
#include "ops/window.h"
#include "utils/datetime.h"

/* Room before and after an event time for a size or gap, a slide and allowed_lateness. */
#define MARGIN (1001 * INT64CONST(366) * USECS_PER_DAY)

static void
refuse_late_row(FlowWindow *window, FlowItem *item)
{
	item->is_final = true;
	flow_stage_set_aside(window->stage, item, "the row is late: its window has closed");
}

static inline void
check_time(TimestampTz time)
{
	if (unlikely(time < MIN_TIMESTAMP + 2 * MARGIN || time > END_TIMESTAMP - 3 * MARGIN))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("event time %s is out of range for a window", timestamptz_to_str(time)),
				errhint("Set the message aside with flow.skip_message()."));
}

static HeapTupleHeader
form_kept_row(const FlowWindow *window)
{
	TupleDesc desc = window->panes->kept_desc;
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	for (int i = 0; i < desc->natts; i++)
		values[i] = flow_operand_get(&window->kept_values[i], window->input, &nulls[i]);
	return DatumGetHeapTupleHeader(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}

/* The partials of some panes, with the current row. */
static FlowPartial *
partials_with_row(const FlowWindow *window, const FlowKeyPanes *key, int from, int to)
{
	FlowPartial *partials = flow_panes_sum_up(window->panes, key, from, to);

	flow_partials_advance(window->panes->aggregator, partials, CurrentMemoryContext);
	return partials;
}

static inline void
advance_pane(FlowWindow *window, const FlowKeyPanes *key, FlowPane *pane)
{
	int place;

	if (likely(!window->stage->epoch->careful))
	{
		flow_partials_advance(window->panes->aggregator, pane->partials,
							  window->stage->store->cache);
		return;
	}
	place = flow_panes_before(key, pane->span.start);
	flow_pane_set_partials(window->panes, pane, partials_with_row(window, key, place, place + 1));
}

static inline FlowTimer
timer_at(TimestampTz time)
{
	return (FlowTimer){time, time, time};
}

/* Its windows that have no other pane get their timers. */
static FlowPane *
open_pane(FlowWindow *window, FlowEntry *entry, int place, int64 first, int64 last)
{
	FlowKeyPanes *key = flow_key_panes(window->panes, entry);
	const FlowPane *before = flow_pane_at(key, place - 1);
	const FlowPane *after = flow_pane_at(key, place);
	FlowSpan span = flow_grid_pane(window->grid, first, last);
	FlowPartial *partials = partials_with_row(window, key, place, place);
	TimestampTz closed_to = flow_window_closed_to(window);

	if (before != NULL && first < last)
		first = Max(first, flow_grid_last(window->grid, before->span.start) + 1);
	if (after != NULL && first < last)
		last = Min(last, flow_grid_first(window->grid, after->span.start) - 1);
	for (int64 number = first; number <= last; number++)
	{
		TimestampTz end = flow_grid_window(window->grid, number).end;

		if (end > closed_to)
			flow_timers_add(window->ends->timers, entry, timer_at(end));
	}
	return flow_pane_create(window->panes, entry, span, partials);
}

/* These two return the pane that has taken the row in, or NULL if its windows have closed. */
static FlowPane *
add_to_grid(FlowWindow *window, FlowEntry *entry, TimestampTz time)
{
	FlowKeyPanes *key = flow_key_panes(window->panes, entry);
	int place = flow_panes_before(key, time + 1);
	FlowPane *pane = flow_pane_at(key, place - 1);
	int64 last;

	if (pane != NULL && time < pane->span.end)
	{
		advance_pane(window, key, pane);
		return pane;
	}

	check_time(time);
	last = flow_grid_last(window->grid, time);
	if (flow_grid_window(window->grid, last).end <= flow_window_closed_to(window))
		return NULL;
	return open_pane(window, entry, place, flow_grid_first(window->grid, time), last);
}

static void
move_session_end(FlowWindow *window, FlowPane *session, TimestampTz end)
{
	FlowTimerTable *timers = window->ends->timers;

	if (list_length(flow_key_panes(window->panes, session->entry)->panes) == 1)
		flow_timers_set(timers, session->entry, timer_at(end));
	else if (end != session->span.end)
	{
		flow_timers_add(timers, session->entry, timer_at(end));
		flow_timers_cancel(timers, session->entry, session->span.end);
	}
	session->span.end = end;
}

static FlowPane *
add_to_sessions(FlowWindow *window, FlowEntry *entry, TimestampTz time)
{
	FlowKeyPanes *key = flow_key_panes(window->panes, entry);
	FlowSpan own;
	int to;
	int from;
	FlowPane *session;

	/* The row touches the sessions from "from" to before "to": at most two. */
	check_time(time);
	own = (FlowSpan){time, time + window->gap};
	from = to = flow_panes_before(key, own.end);
	while (from > 0 && flow_pane_at(key, from - 1)->span.end > time)
		from--;
	session = from < to ? flow_pane_at(key, from) : NULL;

	if ((session == NULL || time < session->span.start) &&
		(own.end <= flow_window_closed_to(window) ||
		 time < flow_timers_last(window->last_session->timers, entry)))
		return NULL;

	if (session == NULL)
	{
		FlowPartial *partials = partials_with_row(window, key, from, to);

		flow_timers_add(window->ends->timers, entry, timer_at(own.end));
		return flow_pane_create(window->panes, entry, own, partials);
	}

	if (to - from == 1)
		advance_pane(window, key, session);
	else
	{
		flow_pane_set_partials(window->panes, session, partials_with_row(window, key, from, to));
		flow_time_raise(&own.end, flow_pane_at(key, from + 1)->span.end);
		flow_timers_cancel(window->ends->timers, entry, flow_pane_at(key, from + 1)->span.end);
		flow_pane_absorb_next(window->panes, entry, from);
	}
	flow_time_lower(&session->span.start, time);
	move_session_end(window, session, Max(own.end, session->span.end));
	return session;
}

static void
take_row(FlowCall *call)
{
	FlowWindow *window = call->stage->window;
	FlowPanes *panes = window->panes;
	FlowItem *item = call->item;
	FlowKeyPanes *key = flow_key_panes(panes, item->entry);
	TimestampTz time = item->message.event_time;
	FlowPane *pane = key->latest;
	HeapTupleHeader kept = NULL;

	flow_input_row_set(window->input, item->message.batch, item->message.row);
	if (panes->kept_desc != NULL)
		kept = form_kept_row(window);

	if (likely(pane != NULL && window->grid != NULL && time >= pane->span.start &&
			   time < pane->span.end))
		advance_pane(window, key, pane);
	else
	{
		if (key->panes == NIL &&
			flow_timers_last(window->ends->timers, item->entry) != FLOW_TIME_MIN)
			flow_panes_load(panes, item->entry);
		pane = key->latest = window->grid ? add_to_grid(window, item->entry, time)
										  : add_to_sessions(window, item->entry, time);
		if (pane == NULL)
		{
			refuse_late_row(window, item);
			return;
		}
	}

	flow_pane_changed(panes, pane);
	if (kept != NULL)
		flow_pane_keep_row(panes, pane, kept);
	if (key->slider != NULL)
		flow_slider_note_change(key->slider, pane);
}

/* For a timer whose firing is all that it is for. */
static void
do_nothing(FlowCall *call)
{
}

/* The stage has its input and its timer streams.  "plan" is the computation's. */
FlowWindow *
flow_window_create(FlowStage *stage, FlowJob *job, const Jsonb *plan)
{
	FlowWindow *window = palloc0(sizeof(FlowWindow));
	const Jsonb *own = flow_plan_object(plan, "window");
	const Jsonb *ends = linitial(flow_plan_list(plan, "timers"));
	List *key_names = NIL;

	for (int i = 0; i < stage->key_type->ncolumns; i++)
		key_names = lappend(key_names, NameStr(TupleDescAttr(stage->key_type->desc, i)->attname));

	window->stage = stage;
	window->gap = flow_plan_int(own, "gap");
	window->grid = window->gap == 0 ? flow_grid_create(own) : NULL;
	window->early = flow_plan_bool(own, "early");
	window->aggregates =
		flow_aggregates_parse(flow_plan_text(own, "aggregates"),
							  flow_plan_list(linitial(flow_plan_list(plan, "inputs")), "group_by"),
							  key_names, stage->ports[0].input->row_desc);
	window->desc = BlessTupleDesc(flow_desc_of(window->aggregates->columns));
	window->panes = flow_panes_attach(
		stage->store, flow_find_part(job->pipeline, "timers", flow_plan_text(ends, "part")).id,
		window->aggregates, &job->watches);

	stage->ports[0].builtin = take_row;
	window->ends = &stage->ports[1];
	window->ends->builtin = flow_window_emit_final;
	window->ends->closes_windows = true;
	if (window->grid == NULL)
	{
		window->last_session = &stage->ports[2];
		window->last_session->builtin = do_nothing;
	}
	return window;
}

/* Before the keyed store begins.  The current memory context lasts for the epoch. */
void
flow_window_begin(FlowWindow *window)
{
	const FlowAggregates *aggregates = window->aggregates;
	ListCell *cell;

	window->input = flow_input_row_create(aggregates->row_desc);
	window->kept_values = palloc(list_length(aggregates->kept_values) * sizeof(FlowOperand));
	foreach(cell, aggregates->kept_values)
		window->kept_values[foreach_current_index(cell)] =
			flow_operand_prepare(window->input, lfirst(cell));
	window->result = flow_result_prepare(aggregates, window->panes);

	if (!flow_panes_begin(window->panes,
						  flow_aggregator_prepare(aggregates->partials, window->input,
												  window->stage->call_context)))
		flow_store_forget(window->stage->store);
}

/* Before the keyed store is flushed. */
void
flow_window_flush(FlowWindow *window)
{
	if (window->early)
		flow_window_emit_early(window);
	flow_result_finish(window->result);
	flow_panes_write_back(window->panes);
}
