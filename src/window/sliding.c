/*
 * sliding.c
 *		Summing up a hopping window in a few steps, however many panes it has.
 *
 * This is the two-stack queue.  The panes before a pivot each have the total from
 * there on to the pivot, and those after it have one running total.  A window that
 * spans the pivot is the sum of two of those.  When windows have passed the pivot, or
 * a late row has changed a pane, the totals are made again.  None is stored.
 */
#include "postgres.h"

#include "base/time.h"
#include "miscadmin.h"
#include "window/panes.h"

/* A window with no more panes than this is simply added up. */
#define FEW_PANES 4

typedef struct FlowSlider
{
	FlowSpan front; /* the panes with "onward" totals; it ends at the pivot */
	TimestampTz back_end;
	bool is_valid;
	bool has_back;
	FlowPartial back[FLEXIBLE_ARRAY_MEMBER]; /* from the pivot to "back_end" */
} FlowSlider;

static void
clear_back(const FlowPanes *panes, FlowSlider *slider)
{
	if (slider->has_back)
		flow_partials_free(panes->aggregator, slider->back);
	slider->has_back = false;
}

void
flow_slider_free(const FlowPanes *panes, FlowKeyPanes *key)
{
	if (key->slider == NULL)
		return;
	clear_back(panes, key->slider);
	pfree(key->slider);
	key->slider = NULL;
}

void
flow_slider_note_change(FlowSlider *slider, const FlowPane *pane)
{
	slider->is_valid &= pane->span.start >= slider->back_end;
}

static void
rebuild(FlowPanes *panes, FlowKeyPanes *key, FlowSpan window, int from, int to)
{
	MemoryContext cache = panes->store->cache;

	for (int place = to - 1; place >= from; place--)
	{
		FlowPane *pane = flow_pane_at(key, place);

		CHECK_FOR_INTERRUPTS();
		if (pane->onward == NULL)
			pane->onward = MemoryContextAlloc(cache, panes->npartials * sizeof(FlowPartial));
		else
			flow_partials_free(panes->aggregator, pane->onward);
		flow_partials_copy(panes->aggregator, pane->onward, cache, pane->partials);
		if (place + 1 < to)
			flow_partials_combine(panes->aggregator, pane->onward, cache,
								  flow_pane_at(key, place + 1)->onward);
	}
	clear_back(panes, key->slider);
	key->slider->front = window;
}

static void
extend_back(FlowPanes *panes, FlowKeyPanes *key, int to)
{
	FlowSlider *slider = key->slider;
	MemoryContext cache = panes->store->cache;
	int from = to;

	while (from > 0 && flow_pane_at(key, from - 1)->span.start >= slider->back_end)
		from--;
	for (int place = from; place < to; place++)
	{
		const FlowPartial *partials = flow_pane_at(key, place)->partials;

		if (slider->has_back)
			flow_partials_combine(panes->aggregator, slider->back, cache, partials);
		else
			flow_partials_copy(panes->aggregator, slider->back, cache, partials);
		slider->has_back = true;
	}
}

/* A window's partials, in the current memory context; NULL if it has no pane. */
FlowPartial *
flow_panes_slide(FlowPanes *panes, FlowKeyPanes *key, FlowSpan window)
{
	int from = flow_panes_before(key, window.start);
	int to = flow_panes_before(key, window.end);
	FlowSlider *slider = key->slider;
	FlowPartial *total;
	bool can_extend;

	if (to - from <= FEW_PANES)
		return from < to ? flow_panes_sum_up(panes, key, from, to) : NULL;

	if (slider == NULL)
		slider = key->slider =
			MemoryContextAllocZero(panes->store->cache, offsetof(FlowSlider, back) +
															panes->npartials * sizeof(FlowPartial));
	can_extend = slider->is_valid && window.start >= slider->front.start &&
				 flow_pane_at(key, from)->span.start < slider->front.end &&
				 window.end >= slider->back_end;

	/* In case a combine function fails. */
	slider->is_valid = false;
	if (can_extend)
		extend_back(panes, key, to);
	else
		rebuild(panes, key, window, from, to);
	slider->back_end = window.end;
	slider->is_valid = true;

	total = palloc(panes->npartials * sizeof(FlowPartial));
	flow_partials_copy(panes->aggregator, total, CurrentMemoryContext,
					   flow_pane_at(key, from)->onward);
	if (slider->has_back)
		flow_partials_combine(panes->aggregator, total, CurrentMemoryContext, slider->back);
	return total;
}
