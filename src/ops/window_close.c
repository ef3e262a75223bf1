/*
 * window_close.c
 *		Emitting windows: when they close and, if that is asked for, before.
 */
#include "postgres.h"

#include "base/watchdog.h"
#include "miscadmin.h"
#include "ops/window.h"

/* Its timer has been taken, so it no longer tells whether the key has panes. */
static FlowKeyPanes *
closing_panes(FlowWindow *window, FlowEntry *entry)
{
	FlowKeyPanes *key = flow_key_panes(window->panes, entry);

	if (key->panes == NIL)
		flow_panes_load(window->panes, entry);
	return key;
}

static void
emit_window(FlowCall *call, FlowSpan span, const char *id_suffix)
{
	FlowWindow *window = call->stage->window;
	FlowItem *item = call->item;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	item->message.event_time = item->on_time_from = span.end - 1;
	if (flow_result_compute(window->result, item->entry, span, values, nulls))
		flow_emit_values(call, linitial(call->stage->outputs->outputs), window->desc, values, nulls,
						 &(FlowEmitOptions){.id_suffix = id_suffix});
}

/* The handler of a window's timer. */
void
flow_window_emit_final(FlowCall *call)
{
	FlowWindow *window = call->stage->window;
	TimestampTz end = call->item->trigger_time;
	const FlowPane *first = flow_pane_at(closing_panes(window, call->item->entry), 0);

	if (window->grid == NULL)
	{
		if (first != NULL)
			emit_window(call, first->span, NULL);
		return;
	}

	/* The months from January 29, 30 and 31 all end at once. */
	for (int64 number = flow_grid_first(window->grid, end - 1);
		 flow_grid_window(window->grid, number).end == end; number++)
		emit_window(call, flow_grid_window(window->grid, number), NULL);
}

/* After a window's timer, whether its row was emitted or the timer set aside. */
void
flow_window_close(FlowWindow *window, const FlowItem *item)
{
	TimestampTz end = item->trigger_time;
	TimestampTz still_needed = end;

	closing_panes(window, item->entry);
	if (window->grid != NULL)
		still_needed = flow_grid_window(window->grid, flow_grid_first(window->grid, end)).start;
	else
		flow_timers_set(window->last_session->timers, item->entry, (FlowTimer){end, end, end});
	flow_panes_drop_before(window->panes, item->entry, still_needed);
}

static void
emit_running_value(void *call)
{
	const FlowWindow *window = ((FlowCall *) call)->stage->window;

	flow_watchdog_enter();
	emit_window(call, window->reporting, window->early_suffix);
}

/* One that fails, as by a division by zero, is left out: more rows may mend it. */
static void
report_window(FlowWindow *window, FlowEntry *entry, FlowSpan span)
{
	FlowStage *stage = window->stage;
	const FlowReader *reader = stage->job->reader;
	FlowItem item = {.entry = entry,
					 .trigger_time = span.end,
					 .system_time = Max(reader->arrival, reader->last_system)};

	CHECK_FOR_INTERRUPTS();
	window->reporting = span;
	flow_stage_try(stage, window->ends, &item, emit_running_value);
	if (stage->outputs->full)
		flow_outputs_drain(stage->outputs);
}

static void
report_key(FlowWindow *window, FlowEntry *entry)
{
	TimestampTz closed_to = flow_window_closed_to(window);
	int64 number = PG_INT64_MIN;
	ListCell *cell;

	foreach(cell, flow_key_panes(window->panes, entry)->panes)
	{
		FlowPane *pane = lfirst(cell);
		int64 last;

		if (!pane->changed)
			continue;
		pane->is_reported = true;
		last = flow_grid_last(window->grid, pane->span.start);
		for (number = Max(number, flow_grid_first(window->grid, pane->span.start)); number <= last;
			 number++)
		{
			if (flow_grid_window(window->grid, number).end > closed_to)
				report_window(window, entry, flow_grid_window(window->grid, number));
		}
	}
}

/* The running values of the open windows that this epoch has changed. */
void
flow_window_emit_early(FlowWindow *window)
{
	dlist_iter iter;

	window->early_suffix = psprintf("early-" INT64_FORMAT, GetCurrentTimestamp());
	dlist_foreach(iter, &window->panes->changed)
	{
		const FlowPane *pane = dlist_container(FlowPane, in_changed, iter.cur);

		if (!pane->is_reported)
			report_key(window, pane->entry);
	}
}

/* No window that is yet to be emitted has an event time before this. */
TimestampTz
flow_window_watermark(const FlowWindow *window)
{
	return Min(flow_window_closed_to(window),
			   flow_time_minus(flow_timers_due(window->ends->timers), 1));
}
