/*
 * dedup.c
 *		The keys that a source with dedup_by has seen.
 *
 * The intake marks duplicates as skipped, so all readers agree, and a duplicate moves no
 * watermark.  A key is a timer at its first row's arrival, in a keyed store of the
 * source's own.  Those older than dedup_window go when later rows come.
 *
 * A producer's transaction, however large, is taken in by one epoch.  So the store is
 * written back, and begun again, whenever it is full.
 */
#include "postgres.h"

#include "base/time.h"
#include "io/dedup.h"
#include "miscadmin.h"
#include "store/timers.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

struct FlowDedup
{
	FlowStore *store;
	FlowTimerTable *seen;
	int64 window;	/* or 0, for ever */
	int64 position; /* of the log when the cache was last right */
	Size memory_limit;

	/* While the store is in use. */
	Snapshot snapshot;
	MemoryContext context;
};

/* "plan" is the source's. */
FlowDedup *
flow_dedup_create(const FlowPipeline *pipeline, const Jsonb *plan, TupleDesc key_desc,
				  FlowWatchList *watches)
{
	FlowDedup *dedup = palloc0(sizeof(FlowDedup));
	const Jsonb *timers = linitial(flow_plan_list(plan, "timers"));

	dedup->store = flow_store_create(flow_key_type_create(key_desc), FLOW_ALL_KEYS);
	dedup->seen = flow_timers_attach(
		dedup->store, flow_find_part(pipeline, "timers", flow_plan_text(timers, "part")).id,
		watches);
	dedup->window = flow_plan_int(timers, "delay");
	dedup->context =
		AllocSetContextCreate(CurrentMemoryContext, "flow dedup", ALLOCSET_SMALL_SIZES);
	return dedup;
}

/* If the log is not where this left it, another process has run the intake. */
void
flow_dedup_begin(FlowDedup *dedup, int64 position, Size memory_limit)
{
	if (position != dedup->position)
		flow_dedup_forget(dedup);
	dedup->memory_limit = memory_limit;
}

static void
write_back(FlowDedup *dedup)
{
	MemoryContext caller;

	if (dedup->snapshot == NULL)
		return;
	caller = MemoryContextSwitchTo(dedup->context);
	flow_store_flush(dedup->store);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(dedup->context);
	UnregisterSnapshot(dedup->snapshot);
	dedup->snapshot = NULL;
}

static void
make_room(FlowDedup *dedup)
{
	MemoryContext caller;

	if (likely(dedup->snapshot != NULL && flow_store_memory(dedup->store) <= dedup->memory_limit))
		return;
	write_back(dedup);
	dedup->snapshot = RegisterSnapshot(GetTransactionSnapshot());
	caller = MemoryContextSwitchTo(dedup->context);
	flow_store_begin(dedup->store, dedup->snapshot, dedup->memory_limit);
	MemoryContextSwitchTo(caller);
}

/* Forgets the keys that arrived by then.  Even with none, this learns if the cache has them all. */
static void
expire(FlowDedup *dedup, TimestampTz clock)
{
	make_room(dedup);
	while (flow_timers_due(dedup->seen) <= clock)
	{
		MemoryContext caller = MemoryContextSwitchTo(dedup->context);
		FlowTimer timer;
		FlowEntry *entry = flow_timers_first(dedup->seen, clock, &timer);

		MemoryContextSwitchTo(caller);
		CHECK_FOR_INTERRUPTS();
		if (entry == NULL)
			continue;
		flow_timers_cancel_all(dedup->seen, entry);
		flow_store_release(dedup->store, entry);
		make_room(dedup);
	}
}

/* Remembers a row's key, unless it has a NULL.  Returns true if that was known. */
bool
flow_dedup_has_seen(FlowDedup *dedup, const FlowVector *keys, int row, TimestampTz arrival)
{
	const FlowKeyType *type = dedup->store->key_type;
	Datum values[FLOW_MAX_KEY_COLUMNS];
	bool nulls[FLOW_MAX_KEY_COLUMNS] = {0};
	FlowEntry *entry;

	for (int i = 0; i < type->ncolumns; i++)
	{
		if (keys[i].nulls[row])
			return false;
		values[i] = keys[i].values[row];
	}

	expire(dedup, dedup->window > 0 ? flow_time_minus(arrival, dedup->window) : FLOW_TIME_MIN);
	entry = flow_store_find(dedup->store,
							&(FlowKey){values, nulls, flow_key_hash(type, values, nulls)});
	if (flow_timers_last(dedup->seen, entry) != FLOW_TIME_MIN)
		return true;
	flow_timers_add(dedup->seen, entry, (FlowTimer){arrival, arrival, arrival});
	return false;
}

void
flow_dedup_end(FlowDedup *dedup, int64 position)
{
	write_back(dedup);
	dedup->position = position;
}

Size
flow_dedup_memory(const FlowDedup *dedup)
{
	return dedup->store->entries != NULL ? flow_store_memory(dedup->store) : 0;
}

void
flow_dedup_forget(FlowDedup *dedup)
{
	flow_store_forget(dedup->store);
}
