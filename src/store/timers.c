/*
 * timers.c
 *		A computation's timers, as the keyed store caches them.
 *
 * The table has one row for each key with timers.  Its indexed column "due" is
 * only a lower bound of their times, so postponing a timer, as a session does
 * with each message, is a HOT update.  The queue in memory works the same way: a
 * key's place in it is corrected when it comes to the top.
 *
 * Keys are read in pages, in the order of (due, hash).  Every key before the
 * horizon is in the cache, so only the soonest timers need be in memory.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/time.h"
#include "data/pack.h"
#include "lib/pairingheap.h"
#include "miscadmin.h"
#include "store/table.h"
#include "store/timers.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#define PAGE_KEYS 1024
#define MAX_TIMERS_PER_KEY 1000000

/* The columns, as flow.create_timers() makes them.  The key's follow. */
enum
{
	COL_DUE,
	COL_HASH,
	COL_TRIGGER_TIMES,
	COL_EVENT_TIMES, /* NULL if they equal the trigger times */
	HEADER_COLUMNS
};

struct FlowKeyTimers
{
	pairingheap_node node; /* in the queue if "count" is not 0 */
	TimestampTz queued_at; /* at or before the first timer */
	FlowEntry *entry;

	FlowTimer *first; /* ascending by "at"; points into "space" */
	int count;
	int capacity;
	FlowTimer *space;
	FlowTimer one; /* the space for the usual single timer */

	bool changed;
	ItemPointerData tid;
	TimestampTz stored_due;
};

struct FlowTimerTable
{
	Oid relid;
	Oid hash_index;
	Oid due_index;
	Oid file;

	pairingheap *queue;
	TimestampTz horizon; /* FLOW_TIME_MAX when all keys are cached */
	int32 horizon_hash;
	TimestampTz clock; /* the latest that timers were taken at */

	FlowIndexProbe *probe; /* made when first needed in an epoch */
};

static int
compare_keys(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	TimestampTz left = ((const FlowKeyTimers *) a)->queued_at;
	TimestampTz right = ((const FlowKeyTimers *) b)->queued_at;

	return (left < right) - (left > right);
}

void
flow_timers_attach(FlowStore *store, int32 part, FlowWatchList *watches)
{
	FlowTimerTable *table = palloc0(sizeof(FlowTimerTable));

	table->relid = flow_find_relation(psprintf("timers_%d", part));
	table->hash_index = flow_find_relation(psprintf("timers_%d_hash", part));
	table->due_index = flow_find_relation(psprintf("timers_%d_due", part));
	table->queue = pairingheap_allocate(compare_keys, NULL);
	table->clock = FLOW_TIME_MIN;
	flow_watch_relation(watches, table->relid, RowExclusiveLock, ACL_NO_RIGHTS);
	store->timers = table;
}

/* Returns false if the cached ctids are no longer the table's. */
bool
flow_timers_begin(FlowStore *store)
{
	FlowTimerTable *table = store->timers;
	Oid before = table->file;

	table->probe = NULL;
	table->file = flow_table_file(table->relid);
	return table->file == before;
}

/* The cache is empty. */
void
flow_timers_restart(FlowStore *store)
{
	pairingheap_reset(store->timers->queue);
	store->timers->horizon = FLOW_TIME_MIN;
	store->timers->horizon_hash = PG_INT32_MIN;
}

bool
flow_timers_all_cached(const FlowStore *store)
{
	return store->timers->horizon == FLOW_TIME_MAX;
}

static FlowKeyTimers *
create_key_timers(FlowStore *store, FlowEntry *entry)
{
	FlowKeyTimers *timers = MemoryContextAlloc(store->cache, sizeof(FlowKeyTimers));

	*timers = (FlowKeyTimers){
		.entry = entry, .first = &timers->one, .capacity = 1, .space = &timers->one};
	ItemPointerSetInvalid(&timers->tid);
	return entry->timers = timers;
}

static void
free_if_unused(FlowKeyTimers *timers)
{
	if (timers->count > 0 || ItemPointerIsValid(&timers->tid))
		return;
	timers->entry->timers = NULL;
	if (timers->space != &timers->one)
		pfree(timers->space);
	pfree(timers);
}

static void
mark_changed(FlowStore *store, FlowKeyTimers *timers)
{
	timers->changed = true;
	flow_store_mark_dirty(store, timers->entry);
}

static void
enqueue(FlowTimerTable *table, FlowKeyTimers *timers)
{
	timers->queued_at = timers->first->at;
	pairingheap_add(table->queue, &timers->node);
}

/* Makes room for "count" timers from "first" on. */
static void
reserve(FlowStore *store, FlowKeyTimers *timers, int count)
{
	FlowTimer *space;

	if (timers->first + count <= timers->space + timers->capacity)
		return;
	if (count > MAX_TIMERS_PER_KEY)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a key cannot have more than %d timers", MAX_TIMERS_PER_KEY),
				errhint("Use flow.set_timer(), or round times so that equal ones collapse."));

	timers->capacity = Min(count + timers->count, MAX_TIMERS_PER_KEY);
	space = MemoryContextAlloc(store->cache, timers->capacity * sizeof(FlowTimer));
	memcpy(space, timers->first, timers->count * sizeof(FlowTimer));
	if (timers->space != &timers->one)
		pfree(timers->space);
	timers->first = timers->space = space;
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
flow_timers_add(FlowStore *store, FlowEntry *entry, FlowTimer timer)
{
	FlowKeyTimers *timers = entry->timers ? entry->timers : create_key_timers(store, entry);
	int index = find_timer(timers, timer.at);

	if (index < timers->count && timers->first[index].at == timer.at)
	{
		if (timer.event_time < timers->first[index].event_time)
		{
			timers->first[index].event_time = timer.event_time;
			mark_changed(store, timers);
		}
		return;
	}

	reserve(store, timers, timers->count + 1);
	memmove(&timers->first[index + 1], &timers->first[index],
			(timers->count - index) * sizeof(FlowTimer));
	timers->first[index] = timer;
	mark_changed(store, timers);

	if (timers->count++ == 0)
		enqueue(store->timers, timers);
	else if (timer.at < timers->queued_at)
	{
		pairingheap_remove(store->timers->queue, &timers->node);
		enqueue(store->timers, timers);
	}
}

static void
remove_timers(FlowStore *store, FlowKeyTimers *timers, int index, int count)
{
	if (count == 0)
		return;

	timers->count -= count;
	if (index == 0)
		timers->first += count;
	else
		memmove(&timers->first[index], &timers->first[index + count],
				(timers->count - index) * sizeof(FlowTimer));
	mark_changed(store, timers);

	if (timers->count == 0)
	{
		timers->first = timers->space;
		pairingheap_remove(store->timers->queue, &timers->node);
		free_if_unused(timers);
	}
}

/* Leaves the key with this one timer, and in its place in the queue if that is no later. */
void
flow_timers_set(FlowStore *store, FlowEntry *entry, FlowTimer timer)
{
	FlowKeyTimers *timers = entry->timers;

	if (timers == NULL || timers->count == 0 || timer.at < timers->queued_at)
	{
		flow_timers_cancel_all(store, entry);
		flow_timers_add(store, entry, timer);
	}
	else if (timers->count > 1 || memcmp(timers->first, &timer, sizeof(timer)) != 0)
	{
		*timers->first = timer;
		timers->count = 1;
		mark_changed(store, timers);
	}
}

void
flow_timers_cancel(FlowStore *store, FlowEntry *entry, TimestampTz at)
{
	FlowKeyTimers *timers = entry->timers;
	int index = timers ? find_timer(timers, at) : 0;

	if (timers != NULL && index < timers->count && timers->first[index].at == at)
		remove_timers(store, timers, index, 1);
}

void
flow_timers_cancel_all(FlowStore *store, FlowEntry *entry)
{
	if (entry->timers != NULL)
		remove_timers(store, entry->timers, 0, entry->timers->count);
}

/* The time of the key's last timer, or FLOW_TIME_MIN. */
TimestampTz
flow_timers_last(const FlowEntry *entry)
{
	const FlowKeyTimers *timers = entry->timers;

	return timers && timers->count > 0 ? timers->first[timers->count - 1].at : FLOW_TIME_MIN;
}

static FlowKey
key_of_row(const FlowStore *store, TupleTableSlot *row, Datum *values)
{
	const bool *nulls = &row->tts_isnull[HEADER_COLUMNS];

	for (int i = 0; i < store->key_type->ncolumns; i++)
	{
		values[i] = row->tts_values[HEADER_COLUMNS + i];
		if (!nulls[i] && TupleDescAttr(store->key_type->desc, i)->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(values[i]));
	}
	return (FlowKey){values, nulls, (uint32) DatumGetInt32(row->tts_values[COL_HASH])};
}

static void
take_row(FlowStore *store, FlowEntry *entry, const TupleTableSlot *row)
{
	FlowKeyTimers *timers = create_key_timers(store, entry);
	ArrayType *triggers = DatumGetArrayTypeP(row->tts_values[COL_TRIGGER_TIMES]);
	ArrayType *events = row->tts_isnull[COL_EVENT_TIMES]
							? triggers
							: DatumGetArrayTypeP(row->tts_values[COL_EVENT_TIMES]);
	int count = ARR_DIMS(triggers)[0];

	reserve(store, timers, count);
	for (int i = 0; i < count; i++)
		timers->first[i] = (FlowTimer){((TimestampTz *) ARR_DATA_PTR(triggers))[i],
									   ((TimestampTz *) ARR_DATA_PTR(events))[i]};
	timers->count = count;
	timers->tid = row->tts_tid;
	timers->stored_due = DatumGetTimestampTz(row->tts_values[COL_DUE]);
	enqueue(store->timers, timers);
}

/* Gives a new entry its stored timers, if it has any. */
void
flow_timers_load(FlowStore *store, FlowEntry *entry)
{
	FlowTimerTable *table = store->timers;
	ScanKeyData scan_key;

	if (flow_timers_all_cached(store))
		return;
	if (table->probe == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->epoch_context);

		table->probe = flow_probe_begin(table->relid, table->hash_index, store->snapshot, 1);
		MemoryContextSwitchTo(caller);
	}

	ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum((int32) entry->hash));
	flow_probe_seek(table->probe, &scan_key);
	while (entry->timers == NULL && flow_probe_next(table->probe))
	{
		Datum values[FLOW_MAX_KEY_COLUMNS];
		FlowKey key = key_of_row(store, table->probe->slot, values);

		if (flow_key_equal(store->key_type, &key, entry->values, entry->nulls))
			take_row(store, entry, table->probe->slot);
	}
}

/*
 * Caches the partition's keys that a scan of the index on (due, hash) finds,
 * while "*wanted" and memory last.  Returns true if it stopped at a new horizon.
 */
static bool
read_keys(FlowStore *store, ScanKey scan_keys, int nkeys, int *wanted)
{
	FlowTimerTable *table = store->timers;
	FlowIndexProbe *probe =
		flow_probe_begin(table->relid, table->due_index, store->snapshot, nkeys);
	bool stopped = false;

	flow_probe_seek(probe, scan_keys);
	while (!stopped && flow_probe_next(probe))
	{
		Datum values[FLOW_MAX_KEY_COLUMNS];
		FlowKey key = key_of_row(store, probe->slot, values);
		TimestampTz due = DatumGetTimestampTz(probe->slot->tts_values[COL_DUE]);
		FlowKeyTimers *timers;

		CHECK_FOR_INTERRUPTS();
		if (!flow_key_in_range(store->range, key.hash))
			continue;

		/* A page cannot end between rows that the index does not tell apart. */
		stopped =
			*wanted <= 0 && (due != table->horizon || (int32) key.hash != table->horizon_hash);
		table->horizon = due;
		table->horizon_hash = (int32) key.hash;
		if (stopped)
			break;

		/* Move a bound that the clock has passed, or each new cache would read it again. */
		timers = flow_store_find(store, &key)->timers;
		if (timers != NULL && timers->count > 0 && timers->stored_due <= table->clock &&
			timers->first->at > table->clock)
			mark_changed(store, timers);
		*wanted = flow_store_memory(store) > store->memory_limit ? 0 : *wanted - 1;
	}
	flow_probe_end(probe);
	return stopped;
}

static void
read_page(FlowStore *store)
{
	FlowTimerTable *table = store->timers;
	Datum horizon = TimestampTzGetDatum(table->horizon);
	ScanKeyData ties[2];
	ScanKeyData later;
	int wanted = PAGE_KEYS;

	ScanKeyInit(&ties[0], 1, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ, horizon);
	ScanKeyInit(&ties[1], 2, BTGreaterEqualStrategyNumber, F_INT4GE,
				Int32GetDatum(table->horizon_hash));
	ScanKeyInit(&later, 1, BTGreaterStrategyNumber, F_TIMESTAMPTZ_GT, horizon);
	if (!read_keys(store, ties, 2, &wanted) && !read_keys(store, &later, 1, &wanted))
		table->horizon = FLOW_TIME_MAX;
}

/* No timer is before this time, which is FLOW_TIME_MAX if there is none. */
TimestampTz
flow_timers_due(FlowStore *store)
{
	FlowTimerTable *table = store->timers;
	FlowKeyTimers *top = (FlowKeyTimers *) table->queue->ph_root;

	return top ? Min(top->queued_at, table->horizon) : table->horizon;
}

/*
 * Call when flow_timers_due() is at or before the clock.  Removes the first
 * timer and returns its key, or returns NULL, having only raised that bound.
 */
FlowEntry *
flow_timers_take(FlowStore *store, TimestampTz clock, FlowTimer *timer)
{
	FlowTimerTable *table = store->timers;
	FlowKeyTimers *top = (FlowKeyTimers *) table->queue->ph_root;
	FlowEntry *entry;

	table->clock = clock;
	if (top == NULL || top->queued_at > table->horizon)
	{
		read_page(store);
		return NULL;
	}
	if (top->queued_at < top->first->at)
	{
		pairingheap_remove_first(table->queue);
		enqueue(table, top);
		return NULL;
	}

	entry = top->entry;
	*timer = *top->first;
	remove_timers(store, top, 0, 1);
	return entry;
}

static void
write_key(FlowStore *store, FlowTableWriter *writer, FlowKeyTimers *timers)
{
	int nkeys = store->key_type->ncolumns;
	Datum values[HEADER_COLUMNS + FLOW_MAX_KEY_COLUMNS];
	bool nulls[HEADER_COLUMNS + FLOW_MAX_KEY_COLUMNS] = {0};
	bool stored = ItemPointerIsValid(&timers->tid);
	Datum *triggers = palloc(timers->count * sizeof(Datum));
	Datum *events = palloc(timers->count * sizeof(Datum));

	if (stored && flow_table_fetch(writer, &timers->tid) == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a timer was changed concurrently"));
	if (timers->count == 0)
	{
		flow_table_write(writer, &timers->tid, NULL, NULL);
		return;
	}

	if (!stored || timers->stored_due > timers->first->at ||
		timers->stored_due <= store->timers->clock)
		timers->stored_due = timers->first->at;

	nulls[COL_EVENT_TIMES] = true;
	for (int i = 0; i < timers->count; i++)
	{
		triggers[i] = TimestampTzGetDatum(timers->first[i].at);
		events[i] = TimestampTzGetDatum(timers->first[i].event_time);
		nulls[COL_EVENT_TIMES] &= timers->first[i].event_time == timers->first[i].at;
	}
	values[COL_DUE] = TimestampTzGetDatum(timers->stored_due);
	values[COL_HASH] = Int32GetDatum((int32) timers->entry->hash);
	values[COL_TRIGGER_TIMES] = flow_pack_times(triggers, timers->count);
	values[COL_EVENT_TIMES] = nulls[COL_EVENT_TIMES] ? 0 : flow_pack_times(events, timers->count);
	memcpy(&values[HEADER_COLUMNS], timers->entry->values, nkeys * sizeof(Datum));
	memcpy(&nulls[HEADER_COLUMNS], timers->entry->nulls, nkeys * sizeof(bool));
	flow_table_write(writer, &timers->tid, values, nulls);
}

void
flow_timers_write_back(FlowStore *store)
{
	FlowTableWriter *writer = NULL;
	dlist_iter iter;

	flow_probe_end(store->timers->probe);
	dlist_foreach(iter, &store->dirty)
	{
		FlowKeyTimers *timers = dlist_container(FlowEntry, dirty, iter.cur)->timers;
		MemoryContext caller;

		if (timers == NULL || !timers->changed)
			continue;
		CHECK_FOR_INTERRUPTS();
		if (writer == NULL)
			writer = flow_table_writer_begin(store->timers->relid);

		/* The write resets this context. */
		caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
		write_key(store, writer, timers);
		MemoryContextSwitchTo(caller);

		timers->changed = false;
		free_if_unused(timers);
	}
	flow_table_writer_end(writer);
}
