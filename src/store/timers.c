/*
 * timers.c
 *		The cached timers of one timer stream.
 *
 * Each key has its timers in a sorted array, and one place in the stream's
 * queue.  That place is only a lower bound, corrected when the key comes to the
 * top, so postponing a timer, as a session does with each message, costs a store.
 */
#include "postgres.h"

#include "base/time.h"
#include "store/timers_internal.h"

#define MAX_TIMERS_PER_KEY 1000000

static int
compare_keys(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	TimestampTz left = ((const FlowKeyTimers *) a)->queued_at;
	TimestampTz right = ((const FlowKeyTimers *) b)->queued_at;

	return (left < right) - (left > right);
}

void
flow_timers_clear_queue(FlowTimerTable *table)
{
	dlist_init(&table->line);
	table->heap = (pairingheap){.ph_compare = compare_keys};
}

/* The key that is first in the queue, or NULL. */
static inline FlowKeyTimers *
queue_top(const FlowTimerTable *table)
{
	FlowKeyTimers *in_heap = (FlowKeyTimers *) table->heap.ph_root;
	FlowKeyTimers *in_line = (FlowKeyTimers *) table->line.head.next;

	if (table->line.head.next == &table->line.head)
		return in_heap;
	return in_heap != NULL && in_heap->queued_at < in_line->queued_at ? in_heap : in_line;
}

static void
dequeue(FlowKeyTimers *timers)
{
	const dlist_head *line = &timers->table->line;
	const FlowKeyTimers *next;

	if (!timers->is_in_line)
	{
		pairingheap_remove(&timers->table->heap, &timers->in_heap);
		return;
	}

	/* Its neighbour is likely to fire next, and was last touched long ago. */
	next = (FlowKeyTimers *) timers->in_line.next;
	dlist_delete(&timers->in_line);
	if (&next->in_line != &line->head)
	{
		flow_store_prefetch(timers->table->store, next->entry, next->hash);
		__builtin_prefetch(next->in_line.next);
		__builtin_prefetch(&((FlowKeyTimers *) next->in_line.next)->one);
	}
}

/* Makes room for "count" timers from "first" on. */
static void
reserve(FlowKeyTimers *timers, int count)
{
	FlowTimer *space;

	if (timers->first + count <= timers->space + timers->capacity)
		return;
	if (count > MAX_TIMERS_PER_KEY)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a key cannot have more than %d timers", MAX_TIMERS_PER_KEY),
				errhint("Use flow.set_timer(), or round times so that equal ones collapse."));

	timers->capacity = Min(count + timers->count, MAX_TIMERS_PER_KEY);
	space = MemoryContextAlloc(timers->table->store->cache, timers->capacity * sizeof(FlowTimer));
	memcpy(space, timers->first, timers->count * sizeof(FlowTimer));
	if (timers->space != &timers->one)
		pfree(timers->space);
	timers->first = timers->space = space;
}

/* With no timers yet, and room for "count". */
FlowKeyTimers *
flow_key_timers_create(FlowTimerTable *table, FlowEntry *entry, int count)
{
	FlowKeyTimers *timers = MemoryContextAlloc(table->store->cache, sizeof(FlowKeyTimers));

	*timers = (FlowKeyTimers){.table = table,
							  .entry = entry,
							  .hash = entry->hash,
							  .next = entry->timers,
							  .first = &timers->one,
							  .capacity = 1,
							  .space = &timers->one};
	ItemPointerSetInvalid(&timers->tid);
	reserve(timers, count);
	return entry->timers = timers;
}

/* Frees them if there are none, in memory or in the table. */
void
flow_key_timers_release(FlowKeyTimers *timers)
{
	FlowKeyTimers **link = &timers->entry->timers;

	if (timers->count > 0 || ItemPointerIsValid(&timers->tid))
		return;
	while (*link != timers)
		link = &(*link)->next;
	*link = timers->next;
	if (timers->space != &timers->one)
		pfree(timers->space);
	pfree(timers);
}

void
flow_key_timers_enqueue(FlowKeyTimers *timers)
{
	dlist_head *line = &timers->table->line;

	timers->queued_at = timers->first->at;
	timers->is_in_line = dlist_is_empty(line) ||
						 ((FlowKeyTimers *) dlist_tail_node(line))->queued_at <= timers->queued_at;
	if (timers->is_in_line)
		dlist_push_tail(line, &timers->in_line);
	else
		pairingheap_add(&timers->table->heap, &timers->in_heap);
}

/* The index of the first timer that is not before "at". */
static int
find_timer(const FlowKeyTimers *timers, TimestampTz at)
{
	int low = 0;

	for (int high = timers->count; low < high;)
	{
		int middle = (low + high) / 2;

		if (timers->first[middle].at < at)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Equal timers collapse into the one with the least event time. */
void
flow_timers_add(FlowTimerTable *table, FlowEntry *entry, FlowTimer timer)
{
	FlowKeyTimers *timers = flow_key_timers(table, entry);
	int index;

	if (timers == NULL)
		timers = flow_key_timers_create(table, entry, 1);

	index = find_timer(timers, timer.at);
	if (index < timers->count && timers->first[index].at == timer.at)
	{
		if (timer.event_time < timers->first[index].event_time)
		{
			timers->first[index] = timer;
			flow_key_timers_changed(timers);
		}
		return;
	}

	reserve(timers, timers->count + 1);
	memmove(&timers->first[index + 1], &timers->first[index],
			(timers->count - index) * sizeof(FlowTimer));
	timers->first[index] = timer;
	flow_key_timers_changed(timers);

	if (timers->count++ == 0)
		flow_key_timers_enqueue(timers);
	else if (timer.at < timers->queued_at)
	{
		dequeue(timers);
		flow_key_timers_enqueue(timers);
	}
}

static void
remove_timers(FlowKeyTimers *timers, int index, int count)
{
	if (count == 0)
		return;

	timers->count -= count;
	if (index == 0)
		timers->first += count;
	else
		memmove(&timers->first[index], &timers->first[index + count],
				(timers->count - index) * sizeof(FlowTimer));
	flow_key_timers_changed(timers);

	if (timers->count == 0)
	{
		timers->first = timers->space;
		dequeue(timers);
		flow_key_timers_release(timers);
	}
}

/* Leaves the key with this one timer, and in its place in the queue if that is no later. */
void
flow_timers_set(FlowTimerTable *table, FlowEntry *entry, FlowTimer timer)
{
	FlowKeyTimers *timers = flow_key_timers(table, entry);

	if (timers == NULL || timers->count == 0 || timer.at < timers->queued_at)
	{
		flow_timers_cancel_all(table, entry);
		flow_timers_add(table, entry, timer);
	}
	else if (timers->count > 1 || memcmp(timers->first, &timer, sizeof(timer)) != 0)
	{
		*timers->first = timer;
		timers->count = 1;
		flow_key_timers_changed(timers);
	}
}

void
flow_timers_cancel(FlowTimerTable *table, FlowEntry *entry, TimestampTz at)
{
	FlowKeyTimers *timers = flow_key_timers(table, entry);
	int index = timers ? find_timer(timers, at) : 0;

	if (timers != NULL && index < timers->count && timers->first[index].at == at)
		remove_timers(timers, index, 1);
}

void
flow_timers_cancel_all(FlowTimerTable *table, FlowEntry *entry)
{
	FlowKeyTimers *timers = flow_key_timers(table, entry);

	if (timers != NULL)
		remove_timers(timers, 0, timers->count);
}

/* The time of the key's last timer, or FLOW_TIME_MIN. */
TimestampTz
flow_timers_last(const FlowTimerTable *table, const FlowEntry *entry)
{
	const FlowKeyTimers *timers = flow_key_timers(table, entry);

	return timers && timers->count > 0 ? timers->first[timers->count - 1].at : FLOW_TIME_MIN;
}

/* The key's first timer, or NULL. */
const FlowTimer *
flow_timers_next(const FlowTimerTable *table, const FlowEntry *entry)
{
	const FlowKeyTimers *timers = flow_key_timers(table, entry);

	return timers && timers->count > 0 ? timers->first : NULL;
}

/* No timer is before this time, which is FLOW_TIME_MAX if there is none. */
TimestampTz
flow_timers_due(const FlowTimerTable *table)
{
	const FlowKeyTimers *top = queue_top(table);

	return top ? Min(top->queued_at, table->horizon) : table->horizon;
}

/*
 * Call when flow_timers_due() is at or before the clock.  Returns the key of the
 * first timer, which the caller cancels, or NULL, having only raised that bound.
 */
FlowEntry *
flow_timers_first(FlowTimerTable *table, TimestampTz clock, FlowTimer *timer)
{
	FlowKeyTimers *top = queue_top(table);

	table->clock = clock;
	if (top == NULL || top->queued_at > table->horizon)
	{
		flow_timers_read_page(table);
		return NULL;
	}
	if (top->queued_at < top->first->at)
	{
		dequeue(top);
		flow_key_timers_enqueue(top);
		return NULL;
	}

	*timer = *top->first;
	return top->entry;
}
