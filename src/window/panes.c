/*
 * panes.c
 *		A key's panes in memory.
 *
 * All is in the keyed store's cache, and goes when that is dropped.  Every pane is in
 * an open window, which has a timer, and so the store keeps the key's entry.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "window/panes.h"

/* How many of the key's panes start before the time. */
int
flow_panes_before(const FlowKeyPanes *key, TimestampTz time)
{
	int low = 0;

	for (int high = list_length(key->panes); low < high;)
	{
		int middle = (low + high) / 2;

		if (flow_pane_at(key, middle)->span.start < time)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The partials of the panes from one place to before another, in the current memory context. */
FlowPartial *
flow_panes_sum_up(const FlowPanes *panes, const FlowKeyPanes *key, int from, int to)
{
	FlowPartial *total = palloc(panes->npartials * sizeof(FlowPartial));

	if (from == to)
		flow_partials_init(panes->aggregator, total, CurrentMemoryContext);
	else
		flow_partials_copy(panes->aggregator, total, CurrentMemoryContext,
						   flow_pane_at(key, from)->partials);
	for (int place = from + 1; place < to; place++)
		flow_partials_combine(panes->aggregator, total, CurrentMemoryContext,
							  flow_pane_at(key, place)->partials);
	return total;
}

/* It gets a copy of the partials. */
FlowPane *
flow_pane_create(FlowPanes *panes, FlowEntry *entry, FlowSpan span, const FlowPartial *partials)
{
	FlowKeyPanes *key = flow_key_panes(panes, entry);
	MemoryContext caller = MemoryContextSwitchTo(panes->store->cache);
	FlowPane *pane = palloc(offsetof(FlowPane, partials) + panes->npartials * sizeof(FlowPartial));

	*pane = (FlowPane){.span = span, .entry = entry};
	ItemPointerSetInvalid(&pane->tid);
	flow_partials_copy(panes->aggregator, pane->partials, panes->store->cache, partials);
	key->panes = list_insert_nth(key->panes, flow_panes_before(key, span.start), pane);
	MemoryContextSwitchTo(caller);
	return pane;
}

void
flow_pane_set_partials(FlowPanes *panes, FlowPane *pane, const FlowPartial *partials)
{
	flow_partials_free(panes->aggregator, pane->partials);
	flow_partials_copy(panes->aggregator, pane->partials, panes->store->cache, partials);
}

void
flow_pane_keep_row(FlowPanes *panes, FlowPane *pane, HeapTupleHeader row)
{
	MemoryContext caller = MemoryContextSwitchTo(panes->store->cache);
	Size size = HeapTupleHeaderGetDatumLength(row);

	pane->rows = lappend(pane->rows, memcpy(palloc(size), row, size));
	MemoryContextSwitchTo(caller);
}

/* The caller takes it out of the key's list. */
static void
free_pane(FlowPanes *panes, FlowKeyPanes *key, FlowPane *pane)
{
	if (key->latest == pane)
		key->latest = NULL;
	if (pane->changed)
		dlist_delete(&pane->in_changed);
	panes->nchanged -= pane->changed;
	flow_pane_delete_row(panes, pane);

	flow_partials_free(panes->aggregator, pane->partials);
	if (pane->onward != NULL)
	{
		flow_partials_free(panes->aggregator, pane->onward);
		pfree(pane->onward);
	}
	list_free_deep(pane->rows);
	pfree(pane);
}

/* Gives a pane the kept rows of the next, which goes.  The caller sets its span and partials. */
void
flow_pane_absorb_next(FlowPanes *panes, FlowEntry *entry, int place)
{
	FlowKeyPanes *key = flow_key_panes(panes, entry);
	FlowPane *pane = flow_pane_at(key, place);
	FlowPane *next = flow_pane_at(key, place + 1);
	MemoryContext caller = MemoryContextSwitchTo(panes->store->cache);

	pane->rows = list_concat(pane->rows, next->rows);
	pane->has_stored_rows |= next->has_stored_rows;
	MemoryContextSwitchTo(caller);

	list_free(next->rows);
	next->rows = NIL;
	free_pane(panes, key, next);
	key->panes = list_delete_nth_cell(key->panes, place + 1);
}

/* Those that start before the time, with their kept rows. */
void
flow_panes_drop_before(FlowPanes *panes, FlowEntry *entry, TimestampTz time)
{
	FlowKeyPanes *key = flow_key_panes(panes, entry);
	int count = flow_panes_before(key, time);

	for (int place = 0; place < count; place++)
	{
		flow_pane_delete_kept(panes, flow_pane_at(key, place));
		free_pane(panes, key, flow_pane_at(key, place));
	}
	key->panes = list_delete_first_n(key->panes, count);
	if (key->panes == NIL)
		flow_slider_free(panes, key);
}
