/*
 * timer_rows.c
 *		The table of one timer stream.
 *
 * It has one row for each key with timers.  The indexed column "due" is only a
 * lower bound of their times, so postponing a timer is a HOT update.
 *
 * Keys are read in pages, in the order of (due, hash).  Every key before the
 * horizon is in the cache, so only the soonest timers need be in memory.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/time.h"
#include "data/convert.h"
#include "data/pack.h"
#include "miscadmin.h"
#include "store/hashed.h"
#include "store/timers_internal.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#define PAGE_KEYS 1024

/* The columns, as flow.create_timers() makes them.  The key's follow. */
enum
{
	COL_HASH,
	COL_DUE,
	COL_TRIGGER_TIMES,
	COL_EVENT_TIMES,  /* NULL if they equal the trigger times */
	COL_ON_TIME_FROM, /* NULL if they equal the event times */
	COL_HOLDS_AT,	  /* the least of those; NULL with COL_EVENT_TIMES */
	HEADER_COLUMNS
};

FlowTimerTable *
flow_timers_attach(FlowStore *store, int32 id, FlowWatchList *watches)
{
	FlowTimerTable *table = palloc0(sizeof(FlowTimerTable));

	table->store = store;
	table->relid = flow_find_relation(psprintf("timers_%d", id));
	table->hash_index = flow_find_relation(psprintf("timers_%d_hash", id));
	table->due_index = flow_find_relation(psprintf("timers_%d_due", id));
	table->event_index = flow_find_relation(psprintf("timers_%d_event", id));
	table->clock = FLOW_TIME_MIN;
	flow_watch_relation(watches, table->relid, RowExclusiveLock, ACL_NO_RIGHTS);
	store->timer_tables = lappend(store->timer_tables, table);
	return table;
}

/* Returns false if the cached ctids are no longer the tables'. */
bool
flow_timers_begin(FlowStore *store)
{
	bool current = true;
	ListCell *cell;

	foreach(cell, store->timer_tables)
	{
		FlowTimerTable *table = lfirst(cell);
		Oid file = flow_table_file(table->relid);

		current &= table->file == file;
		table->file = file;
		table->probe = NULL;
	}
	return current;
}

/* The cache is empty. */
void
flow_timers_restart(FlowStore *store)
{
	ListCell *cell;

	foreach(cell, store->timer_tables)
	{
		FlowTimerTable *table = lfirst(cell);

		flow_timers_clear_queue(table);
		table->horizon = FLOW_TIME_MIN;
		table->horizon_hash = flow_stored_hash(store->range.lower);
	}
}

bool
flow_timers_all_cached(const FlowStore *store)
{
	ListCell *cell;

	foreach(cell, store->timer_tables)
	{
		if (((FlowTimerTable *) lfirst(cell))->horizon != FLOW_TIME_MAX)
			return false;
	}
	return true;
}

static ArrayType *
times_or(const TupleTableSlot *row, int column, ArrayType *otherwise)
{
	return row->tts_isnull[column] ? otherwise : DatumGetArrayTypeP(row->tts_values[column]);
}

static void
take_row(FlowTimerTable *table, FlowEntry *entry, const TupleTableSlot *row)
{
	ArrayType *triggers = DatumGetArrayTypeP(row->tts_values[COL_TRIGGER_TIMES]);
	ArrayType *events = times_or(row, COL_EVENT_TIMES, triggers);
	ArrayType *on_time = times_or(row, COL_ON_TIME_FROM, events);
	int count = ARR_DIMS(triggers)[0];
	FlowKeyTimers *timers = flow_key_timers_create(table, entry, count);

	for (int i = 0; i < count; i++)
		timers->first[i] = (FlowTimer){((TimestampTz *) ARR_DATA_PTR(triggers))[i],
									   ((TimestampTz *) ARR_DATA_PTR(events))[i],
									   ((TimestampTz *) ARR_DATA_PTR(on_time))[i]};
	timers->count = count;
	timers->tid = row->tts_tid;
	timers->stored_due = DatumGetTimestampTz(row->tts_values[COL_DUE]);
	flow_key_timers_enqueue(timers);
}

static void
load_key(FlowTimerTable *table, FlowEntry *entry)
{
	FlowStore *store = table->store;
	ScanKeyData scan_key;

	if (table->probe == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->epoch_context);

		table->probe = flow_probe_begin(table->relid, table->hash_index, store->snapshot, 1);
		MemoryContextSwitchTo(caller);
	}

	ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(flow_stored_hash(entry->hash)));
	flow_probe_seek(table->probe, &scan_key);
	if (flow_probe_next_of_key(table->probe, store, entry, HEADER_COLUMNS))
		take_row(table, entry, table->probe->slot);
}

/* Gives a new entry its stored timers, if it has any. */
void
flow_timers_load(FlowStore *store, FlowEntry *entry)
{
	ListCell *cell;

	foreach(cell, store->timer_tables)
	{
		FlowTimerTable *table = lfirst(cell);

		if (table->paging != NULL)
			take_row(table, entry, table->paging);
		else if (table->horizon != FLOW_TIME_MAX)
			load_key(table, entry);
	}
}

/*
 * Caches the partition's keys that are due at the horizon, or after it,
 * while "*wanted" and memory last.  Returns true if it stopped at a new horizon.
 */
static bool
read_keys(FlowTimerTable *table, StrategyNumber due_is, int32 least_hash, int *wanted)
{
	FlowStore *store = table->store;
	FlowIndexProbe *probe = flow_probe_begin(table->relid, table->due_index, store->snapshot, 3);
	Size enough = Max(store->memory_limit / 2, flow_store_memory(store) + store->memory_limit / 16);
	ScanKeyData scan_keys[3];
	bool stopped = false;

	flow_probe_key(probe, &scan_keys[0], 0, due_is, TimestampTzGetDatum(table->horizon));
	flow_probe_key(probe, &scan_keys[1], 1, BTGreaterEqualStrategyNumber,
				   Int32GetDatum(least_hash));
	flow_probe_key(probe, &scan_keys[2], 1, BTLessEqualStrategyNumber,
				   Int32GetDatum(flow_stored_hash(store->range.upper)));
	flow_probe_seek(probe, scan_keys);
	while (flow_probe_next(probe))
	{
		Datum values[FLOW_MAX_KEY_COLUMNS];
		FlowKey key = flow_key_of_row(store, probe->slot, HEADER_COLUMNS, values);
		TimestampTz due = DatumGetTimestampTz(probe->slot->tts_values[COL_DUE]);
		FlowKeyTimers *timers;

		CHECK_FOR_INTERRUPTS();

		/* A page cannot end between rows that the index does not tell apart. */
		stopped = *wanted <= 0 &&
				  (due != table->horizon || flow_stored_hash(key.hash) != table->horizon_hash);
		table->horizon = due;
		table->horizon_hash = flow_stored_hash(key.hash);
		if (stopped)
			break;

		table->paging = probe->slot;
		timers = flow_key_timers(table, flow_store_find(store, &key));
		table->paging = NULL;

		/* Move a bound that the clock has passed, or each new cache would read it again. */
		if (timers != NULL && timers->count > 0 && timers->stored_due <= table->clock &&
			timers->stored_due < timers->first->at)
			flow_key_timers_changed(timers);

		/* Leave room for messages, or each epoch would be full after one. */
		*wanted = flow_store_memory(store) > enough ? 0 : *wanted - 1;
	}
	flow_probe_end(probe);
	return stopped;
}

void
flow_timers_read_page(FlowTimerTable *table)
{
	int wanted = PAGE_KEYS;

	if (!read_keys(table, BTEqualStrategyNumber, table->horizon_hash, &wanted) &&
		!read_keys(table, BTGreaterStrategyNumber, flow_stored_hash(table->store->range.lower),
				   &wanted))
		table->horizon = FLOW_TIME_MAX;
}

/* No pending timer emits an on-time row before this.  Call after the write-back. */
TimestampTz
flow_timers_least_event_time(const FlowTimerTable *table)
{
	TimestampTz least = flow_timers_due(table);
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	FlowIndexProbe *probe = flow_probe_begin(table->relid, table->event_index, snapshot, 1);
	ScanKeyData earlier;

	ScanKeyInit(&earlier, 1, BTLessStrategyNumber, F_TIMESTAMPTZ_LT, TimestampTzGetDatum(least));
	flow_probe_seek(probe, &earlier);
	while (flow_probe_next(probe))
	{
		const Datum *values = probe->slot->tts_values;

		if (flow_key_in_range(table->store->range, flow_hash_of_row(probe->slot)))
		{
			least = DatumGetTimestampTz(values[COL_HOLDS_AT]);
			break;
		}
	}
	flow_probe_end(probe);
	UnregisterSnapshot(snapshot);
	return least;
}

static void
write_key(FlowTableWriter *writer, FlowKeyTimers *timers)
{
	Datum values[HEADER_COLUMNS + FLOW_MAX_KEY_COLUMNS];
	bool nulls[HEADER_COLUMNS + FLOW_MAX_KEY_COLUMNS] = {0};
	bool stored = ItemPointerIsValid(&timers->tid);
	Datum *triggers = palloc(timers->count * sizeof(Datum));
	Datum *events = palloc(timers->count * sizeof(Datum));
	Datum *on_time = palloc(timers->count * sizeof(Datum));
	TimestampTz least = FLOW_TIME_MAX;
	bool same_times = true;
	bool none_late = true;

	if (stored)
		flow_fetch_hashed_row(writer, &timers->tid, timers->hash);
	if (timers->count == 0)
	{
		flow_table_write(writer, &timers->tid, NULL, NULL);
		return;
	}

	if (!stored || timers->stored_due > timers->first->at ||
		timers->stored_due <= timers->table->clock)
		timers->stored_due = timers->first->at;

	for (int i = 0; i < timers->count; i++)
	{
		triggers[i] = TimestampTzGetDatum(timers->first[i].at);
		events[i] = TimestampTzGetDatum(timers->first[i].event_time);
		on_time[i] = TimestampTzGetDatum(timers->first[i].on_time_from);
		same_times &= timers->first[i].event_time == timers->first[i].at;
		none_late &= timers->first[i].on_time_from == timers->first[i].event_time;
		flow_time_lower(&least, timers->first[i].on_time_from);
	}
	values[COL_DUE] = TimestampTzGetDatum(timers->stored_due);
	values[COL_TRIGGER_TIMES] = flow_pack_times(triggers, timers->count);
	values[COL_EVENT_TIMES] = same_times ? 0 : flow_pack_times(events, timers->count);
	values[COL_ON_TIME_FROM] = none_late ? 0 : flow_pack_times(on_time, timers->count);
	values[COL_HOLDS_AT] = TimestampTzGetDatum(least);
	nulls[COL_EVENT_TIMES] = nulls[COL_HOLDS_AT] = same_times;
	nulls[COL_ON_TIME_FROM] = none_late;
	flow_key_to_row(timers->table->store, timers->entry, HEADER_COLUMNS, values, nulls);
	flow_table_write(writer, &timers->tid, values, nulls);
}

static void
write_table(FlowTimerTable *table)
{
	FlowTableWriter *writer = NULL;
	dlist_iter iter;

	flow_probe_end(table->probe);
	dlist_foreach(iter, &table->store->dirty)
	{
		FlowKeyTimers *timers = flow_key_timers(table, dlist_container(FlowEntry, dirty, iter.cur));
		MemoryContext caller;

		if (timers == NULL || !timers->changed)
			continue;
		CHECK_FOR_INTERRUPTS();
		if (writer == NULL)
			writer = flow_table_writer_begin(table->relid, table->store->ndirty);

		/* The write resets this context. */
		caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
		write_key(writer, timers);
		MemoryContextSwitchTo(caller);

		timers->changed = false;
		flow_key_timers_release(timers);
	}
	flow_table_writer_end(writer);
}

void
flow_timers_write_back(FlowStore *store)
{
	ListCell *cell;

	foreach(cell, store->timer_tables)
		write_table(lfirst(cell));
}

/* flow.timer_hash(key): what the column "hash" should be, for a record of the key's columns */
PG_FUNCTION_INFO_V1(flow_timer_hash);
Datum
flow_timer_hash(PG_FUNCTION_ARGS)
{
	HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(0);
	FlowKeyType *type = fcinfo->flinfo->fn_extra;
	Datum values[FLOW_MAX_KEY_COLUMNS];
	bool nulls[FLOW_MAX_KEY_COLUMNS];

	if (type == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		type = fcinfo->flinfo->fn_extra = flow_key_type_create(lookup_rowtype_tupdesc_copy(
			HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row)));
		MemoryContextSwitchTo(caller);
	}
	flow_deform_row(PointerGetDatum(row), type->desc, values, nulls);
	for (int i = 0; i < type->ncolumns; i++)
	{
		if (!nulls[i] && TupleDescAttr(type->desc, i)->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(values[i]));
	}
	PG_RETURN_INT32(flow_stored_hash(flow_key_hash(type, values, nulls)));
}
