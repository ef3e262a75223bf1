/*
 * panes.h
 *		The open windows of a partition, as the keyed store caches them.
 *
 * A pane has a key's rows of one span of time, all of which are in the same windows:
 * a tumbling window, a session, or what lies between two edges of hopping ones.
 */
#ifndef FLOW_PANES_H
#define FLOW_PANES_H

#include "base/watch.h"
#include "store/keyed.h"
#include "window/aggregates.h"
#include "window/grid.h"
#include "window/partial.h"

typedef struct FlowPane
{
	FlowSpan span;
	bool changed;	  /* in this epoch, and so in the list of those */
	bool is_reported; /* its windows' running values have been, since then */
	bool has_stored_rows;
	ItemPointerData tid;
	FlowEntry *entry;
	dlist_node in_changed;
	List *rows;			 /* kept in this epoch, as composite values */
	FlowPartial *onward; /* see sliding.c; or NULL */
	FlowPartial partials[FLEXIBLE_ARRAY_MEMBER];
} FlowPane;

/* It follows the key's columns in an entry, and is all zero in a new one. */
typedef struct FlowKeyPanes
{
	FlowPane *latest; /* that a row went to, or NULL */
	List *panes;	  /* in order of time */
	struct FlowSlider *slider;
} FlowKeyPanes;

typedef struct FlowPanes
{
	FlowStore *store;
	int npartials;
	Oid relid;
	Oid index;
	Oid file;

	/* Where rows are kept. */
	Oid kept_relid;
	Oid kept_index;
	TupleDesc kept_desc; /* else NULL */

	/* For an epoch. */
	const FlowAggregator *aggregator;
	dlist_head changed;
	int64 nchanged;
	List *dead_panes; /* rows to delete */
	List *dead_chunks;
} FlowPanes;

static inline FlowKeyPanes *
flow_key_panes(const FlowPanes *panes, FlowEntry *entry)
{
	return (FlowKeyPanes *) &entry->values[panes->store->key_type->ncolumns];
}

static inline FlowPane *
flow_pane_at(const FlowKeyPanes *key, int place)
{
	return place >= 0 && place < list_length(key->panes) ? list_nth(key->panes, place) : NULL;
}

static inline void
flow_pane_changed(FlowPanes *panes, FlowPane *pane)
{
	if (likely(pane->changed))
		return;
	dlist_push_tail(&panes->changed, &pane->in_changed);
	pane->changed = true;
	panes->nchanged++;
}

/* panes.c */
extern int flow_panes_before(const FlowKeyPanes *key, TimestampTz time);
extern FlowPartial *flow_panes_sum_up(const FlowPanes *panes, const FlowKeyPanes *key, int from,
									  int to);
extern FlowPane *flow_pane_create(FlowPanes *panes, FlowEntry *entry, FlowSpan span,
								  const FlowPartial *partials);
extern void flow_pane_set_partials(FlowPanes *panes, FlowPane *pane, const FlowPartial *partials);
extern void flow_pane_keep_row(FlowPanes *panes, FlowPane *pane, HeapTupleHeader row);
extern void flow_pane_absorb_next(FlowPanes *panes, FlowEntry *entry, int place);
extern void flow_panes_drop_before(FlowPanes *panes, FlowEntry *entry, TimestampTz time);

/* pane_rows.c */
typedef void (*FlowKeptCallback)(void *arg, HeapTupleHeader row);

extern FlowPanes *flow_panes_attach(FlowStore *store, int32 id, const FlowAggregates *aggregates,
									FlowWatchList *watches);
extern bool flow_panes_begin(FlowPanes *panes, const FlowAggregator *aggregator);
extern void flow_panes_load(FlowPanes *panes, FlowEntry *entry);
extern void flow_panes_read_kept(FlowPanes *panes, FlowEntry *entry, FlowSpan span,
								 FlowKeptCallback callback, void *arg);
extern void flow_pane_delete_row(FlowPanes *panes, const FlowPane *pane);
extern void flow_pane_delete_kept(FlowPanes *panes, const FlowPane *pane);
extern void flow_panes_write_back(FlowPanes *panes);

/* sliding.c */
extern FlowPartial *flow_panes_slide(FlowPanes *panes, FlowKeyPanes *key, FlowSpan window);
extern void flow_slider_note_change(struct FlowSlider *slider, const FlowPane *pane);
extern void flow_slider_free(const FlowPanes *panes, FlowKeyPanes *key);

#endif /* FLOW_PANES_H */
