/*
 * timers_internal.h
 *		What timers.c, the timers in memory, shares with timer_rows.c, their table.
 */
#ifndef FLOW_TIMERS_INTERNAL_H
#define FLOW_TIMERS_INTERNAL_H

#include "lib/pairingheap.h"
#include "store/table.h"
#include "store/timers.h"

/* One key's timers in one timer stream. */
struct FlowKeyTimers
{
	/* It is in the queue, as one of these, if "count" is not 0. */
	union
	{
		pairingheap_node in_heap;
		dlist_node in_line;
	};

	TimestampTz queued_at; /* at or before the first timer */
	FlowTimerTable *table;
	FlowEntry *entry;
	FlowKeyTimers *next; /* of the entry */

	FlowTimer *first; /* ascending by "at"; points into "space" */
	int count;
	int capacity;
	FlowTimer *space;
	FlowTimer one; /* the space for the usual single timer */

	uint32 hash; /* the entry's */
	bool is_in_line;
	bool changed;
	ItemPointerData tid;
	TimestampTz stored_due;
};

struct FlowTimerTable
{
	FlowStore *store;
	Oid relid;
	Oid hash_index;
	Oid due_index;
	Oid event_index;
	Oid file;

	/* The queue.  Most timers are later than all before them, and only join the line. */
	dlist_head line;
	pairingheap heap;

	TimestampTz horizon; /* FLOW_TIME_MAX when all keys are cached */
	int32 horizon_hash;
	TimestampTz clock; /* the latest that timers were taken at */

	TupleTableSlot *paging; /* the row of the entry being created */
	FlowIndexProbe *probe;	/* made when first needed in an epoch */
};

static inline FlowKeyTimers *
flow_key_timers(const FlowTimerTable *table, const FlowEntry *entry)
{
	FlowKeyTimers *timers = entry->timers;

	while (timers != NULL && timers->table != table)
		timers = timers->next;
	return timers;
}

static inline void
flow_key_timers_changed(FlowKeyTimers *timers)
{
	timers->changed = true;
	flow_store_mark_dirty(timers->table->store, timers->entry);
}

extern FlowKeyTimers *flow_key_timers_create(FlowTimerTable *table, FlowEntry *entry, int count);
extern void flow_key_timers_enqueue(FlowKeyTimers *timers);
extern void flow_key_timers_release(FlowKeyTimers *timers);
extern void flow_timers_read_page(FlowTimerTable *table);
extern void flow_timers_clear_queue(FlowTimerTable *table);

#endif /* FLOW_TIMERS_INTERNAL_H */
