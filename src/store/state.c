/*
 * state.c
 *		A computation's state table, as the keyed store caches it.
 *
 * An entry holds the state's columns as Datums, so that a C handler changes
 * them in place.  Those of the primary key point at the entry's key.  While the
 * key has no state the others hold defaults, and the first change creates it.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "base/expression.h"
#include "base/role.h"
#include "data/convert.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "storage/proc.h"
#include "store/guard.h"
#include "store/state.h"
#include "store/table.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* A table up to this size is read whole, after which a new key needs no look-up. */
#define PRELOAD_BLOCKS 512

typedef struct StateColumn
{
	int key_column;		   /* its place in the key, or -1 */
	Expr *default_expr;	   /* or generation expression; may be NULL */
	ExprState *this_epoch; /* that expression, if it has been needed */
} StateColumn;

struct FlowStateTable
{
	Oid relid;
	TupleDesc desc;
	StateColumn *columns;
	int key_attributes[FLOW_MAX_KEY_COLUMNS];
	bool has_generated;
	bool key_only; /* it has no other column, so to keep a state is to make it */
	bool too_big;  /* to be read whole, as was found by trying */

	/* What the cached rows and ctids were read from. */
	Oid file;
	uint32 user_writes;
	bool all_cached;
	TupleTableSlot *preloading; /* the row of the entry being created */

	/* Made when first needed in an epoch. */
	FlowIndexProbe *probe;
	ScanKeyData scan_keys[FLOW_MAX_KEY_COLUMNS];
	ExprContext *econtext;
};

/* The store's key must be the table's primary key, as the validator has checked. */
void
flow_state_attach(FlowStore *store, Oid relid, TupleDesc desc)
{
	FlowStateTable *table = palloc0(sizeof(FlowStateTable));
	TupleDesc key_desc = store->key_type->desc;
	Relation rel = table_open(relid, NoLock);
	int ncolumns = 0;

	table->relid = relid;
	table->desc = desc;
	table->columns = palloc0(desc->natts * sizeof(StateColumn));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);
		StateColumn *column = &table->columns[i];

		column->key_column = -1;
		if (!attr->attisdropped)
			column->default_expr = expression_planner((Expr *) build_column_default(rel, i + 1));
		table->has_generated |= attr->attgenerated != '\0';
		ncolumns += !attr->attisdropped;
	}
	for (int i = 0; i < key_desc->natts; i++)
	{
		Form_pg_attribute key = TupleDescAttr(key_desc, i);

		table->key_attributes[i] = flow_require_column(desc, NameStr(key->attname));
		if (TupleDescAttr(desc, table->key_attributes[i])->atttypid != key->atttypid)
			elog(ERROR, "the key of state table \"%s\" has changed", RelationGetRelationName(rel));
		table->columns[table->key_attributes[i]].key_column = i;
	}
	table_close(rel, NoLock);

	table->key_only = ncolumns == key_desc->natts;
	store->state = table;
	store->nvalues += desc->natts;
}

/* Returns false if the cached states may no longer be the table's. */
bool
flow_state_begin(FlowStore *store)
{
	FlowStateTable *table = store->state;
	Oid file = flow_table_file(table->relid);
	uint32 user_writes = flow_guard_count(table->relid);
	bool current = file == table->file && user_writes == table->user_writes;

	table->file = file;
	table->user_writes = user_writes;
	table->probe = NULL;
	table->econtext = NULL;
	for (int i = 0; i < table->desc->natts; i++)
		table->columns[i].this_epoch = NULL;
	return current;
}

bool
flow_state_all_cached(const FlowStore *store)
{
	return store->state->all_cached;
}

bool
flow_state_is_key(const FlowStore *store, int column)
{
	return store->state->columns[column].key_column >= 0;
}

/* Replaces a column that is not part of the key. */
static inline void
put_value(FlowStore *store, FlowEntry *entry, int column, Datum value, bool isnull)
{
	Form_pg_attribute attr = TupleDescAttr(store->state->desc, column);
	Datum *stored = &flow_state_values(store, entry)[column];
	bool *stored_null = &flow_state_nulls(store, entry)[column];

	if (!attr->attbyval)
	{
		if (!isnull)
			value = flow_store_keep(store, value, attr);
		if (!*stored_null)
			pfree(DatumGetPointer(*stored));
	}
	*stored = value;
	*stored_null = isnull;
}

/* A state's key, but for its hash.  It may allocate in the current memory context. */
FlowKey
flow_state_key(const FlowStore *store, const Datum *row, const bool *row_nulls, Datum *values,
			   bool *nulls)
{
	for (int i = 0; i < store->key_type->ncolumns; i++)
	{
		values[i] = row[store->state->key_attributes[i]];
		nulls[i] = row_nulls[store->state->key_attributes[i]];
		if (!nulls[i] && TupleDescAttr(store->key_type->desc, i)->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(values[i]));
	}
	return (FlowKey){values, nulls, 0};
}

static void
take_row(FlowStore *store, FlowEntry *entry, const TupleTableSlot *row)
{
	FlowStateTable *table = store->state;

	for (int i = 0; i < table->desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(table->desc, i);
		int key_column = table->columns[i].key_column;

		if (key_column < 0 && !attr->attisdropped)
			put_value(store, entry, i, row->tts_values[i], row->tts_isnull[i]);

		/* Equal keys can be spelled differently, as 1.0 and 1.00 are.  Keep the row's. */
		if (key_column >= 0 && store->key_type->columns[key_column].method == FLOW_KEY_GENERIC &&
			!datum_image_eq(entry->values[key_column], row->tts_values[i], attr->attbyval,
							attr->attlen))
			entry->values[key_column] = flow_store_keep(store, row->tts_values[i], attr);
	}
	entry->exists = true;
	entry->state_tid = row->tts_tid;
}

/* Fills an empty cache from a small table.  One with no key has no index to use. */
void
flow_state_restart(FlowStore *store)
{
	FlowStateTable *table = store->state;
	Relation rel = table_open(table->relid, NoLock);
	TableScanDesc scan;
	TupleTableSlot *row;

	table->all_cached = store->key_type->ncolumns == 0 ||
						(!table->too_big && RelationGetNumberOfBlocks(rel) <= PRELOAD_BLOCKS);
	if (!table->all_cached)
	{
		table_close(rel, NoLock);
		return;
	}

	scan = table_beginscan(rel, store->snapshot, 0, NULL);
	row = table->preloading = table_slot_create(rel, NULL);
	while (table->all_cached && table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		Datum values[FLOW_MAX_KEY_COLUMNS];
		bool nulls[FLOW_MAX_KEY_COLUMNS];
		FlowKey key;

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(row);
		key = flow_state_key(store, row->tts_values, row->tts_isnull, values, nulls);
		key.hash = flow_key_hash(store->key_type, values, nulls);
		if (flow_key_in_range(store->range, key.hash) &&
			!ItemPointerEquals(&flow_store_find(store, &key)->state_tid, &row->tts_tid))
			ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
					errmsg("state table \"%s\" has more than one row for a key",
						   RelationGetRelationName(rel)),
					errhint("A computation with no group_by keeps one row. Delete the others."));

		table->too_big =
			store->key_type->ncolumns > 0 && flow_store_memory(store) > store->memory_limit / 2;
		table->all_cached = !table->too_big;
	}
	table->preloading = NULL;
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	table_close(rel, NoLock);
}

static void
begin_probe(FlowStore *store)
{
	FlowStateTable *table = store->state;
	MemoryContext caller = MemoryContextSwitchTo(store->epoch_context);
	Relation rel = table_open(table->relid, NoLock);

	table->probe = flow_probe_begin(table->relid, flow_primary_key_index(rel), store->snapshot,
									store->key_type->ncolumns);
	for (int i = 0; i < store->key_type->ncolumns; i++)
		flow_probe_key(table->probe, &table->scan_keys[i], i, BTEqualStrategyNumber, 0);
	table_close(rel, NoLock);
	MemoryContextSwitchTo(caller);
}

/* Gives a new entry its stored state, if it has one. */
void
flow_state_load(FlowStore *store, FlowEntry *entry, bool may_be_stored)
{
	FlowStateTable *table = store->state;

	if (table->preloading != NULL)
		take_row(store, entry, table->preloading);
	else if (may_be_stored && !table->all_cached)
	{
		if (table->probe == NULL)
			begin_probe(store);
		for (int i = 0; i < store->key_type->ncolumns; i++)
			table->scan_keys[i].sk_argument = entry->values[i];
		flow_probe_seek(table->probe, table->scan_keys);
		if (flow_probe_next(table->probe))
			take_row(store, entry, table->probe->slot);
	}

	for (int i = 0; i < store->key_type->ncolumns; i++)
	{
		flow_state_values(store, entry)[table->key_attributes[i]] = entry->values[i];
		flow_state_nulls(store, entry)[table->key_attributes[i]] = false;
	}
}

/* Sets every column but the key's to NULL. */
void
flow_state_free(FlowStore *store, FlowEntry *entry)
{
	for (int i = 0; i < store->state->desc->natts; i++)
	{
		if (store->state->columns[i].key_column < 0)
			put_value(store, entry, i, 0, true);
	}
}

/* Sets a column to its default or generation expression. */
static void
put_default(FlowStore *store, FlowEntry *entry, int index)
{
	FlowStateTable *table = store->state;
	StateColumn *column = &table->columns[index];
	TupleTableSlot *row;
	Datum value;
	bool isnull;

	if (IsA(column->default_expr, Const))
	{
		Const *constant = castNode(Const, column->default_expr);

		put_value(store, entry, index, constant->constvalue, constant->constisnull);
		return;
	}

	if (column->this_epoch == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->epoch_context);

		column->this_epoch = ExecInitExpr(column->default_expr, NULL);
		if (table->econtext == NULL)
		{
			table->econtext = CreateStandaloneExprContext();
			table->econtext->ecxt_scantuple = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
		}
		MemoryContextSwitchTo(caller);
	}

	row = ExecClearTuple(table->econtext->ecxt_scantuple);
	memcpy(row->tts_values, flow_state_values(store, entry), table->desc->natts * sizeof(Datum));
	memcpy(row->tts_isnull, flow_state_nulls(store, entry), table->desc->natts * sizeof(bool));
	ExecStoreVirtualTuple(row);
	value = ExecEvalExpr(column->this_epoch, table->econtext, &isnull);
	put_value(store, entry, index, value, isnull);
}

/* Before a handler sees the state: a key with none starts from the defaults. */
void
flow_state_open(FlowStore *store, FlowEntry *entry)
{
	FlowStateTable *table = store->state;

	for (int i = 0; !entry->exists && i < table->desc->natts; i++)
	{
		if (table->columns[i].key_column < 0 && table->columns[i].default_expr != NULL &&
			!TupleDescAttr(table->desc, i)->attgenerated)
			put_default(store, entry, i);
	}
}

/* After a handler: the next one must not see stale generated columns. */
void
flow_state_close(FlowStore *store, FlowEntry *entry)
{
	FlowStateTable *table = store->state;

	if (likely(!table->has_generated) || !entry->state_changed)
		return;
	for (int i = 0; i < table->desc->natts; i++)
	{
		if (TupleDescAttr(table->desc, i)->attgenerated)
			put_default(store, entry, i);
	}
}

static void
check_key_unchanged(FlowStore *store, FlowEntry *entry, int column, Datum value, bool isnull)
{
	FlowStateTable *table = store->state;
	Form_pg_attribute attr = TupleDescAttr(table->desc, column);
	int key_column = table->columns[column].key_column;

	if (!isnull && attr->attlen == -1)
		value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
	if (isnull || !flow_key_values_equal(&store->key_type->columns[key_column], value,
										 entry->values[key_column]))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("handler changed key column \"%s\" of state table \"%s\"",
					   NameStr(attr->attname), get_rel_name(table->relid)),
				errhint("Leave the key as it is, or set the whole state to NULL to delete it."));
}

/* "value" is of the column's type.  Setting what is there already changes nothing. */
void
flow_state_set(FlowStore *store, FlowEntry *entry, int column, Datum value, bool isnull)
{
	Form_pg_attribute attr = TupleDescAttr(store->state->desc, column);
	Datum stored = flow_state_values(store, entry)[column];

	if (store->state->columns[column].key_column >= 0)
	{
		check_key_unchanged(store, entry, column, value, isnull);
		if (entry->exists || !store->state->key_only)
			return;
	}
	else if (isnull == flow_state_nulls(store, entry)[column] &&
			 (isnull || value == stored ||
			  (!attr->attbyval && datum_image_eq(value, stored, false, attr->attlen))))
		return;
	else
		put_value(store, entry, column, value, isnull);

	entry->exists = entry->state_changed = true;
	flow_store_mark_dirty(store, entry);
}

void
flow_state_clear(FlowStore *store, FlowEntry *entry)
{
	flow_state_free(store, entry);
	if (!entry->exists)
		return;
	entry->exists = false;
	entry->state_changed = true;
	flow_store_mark_dirty(store, entry);
}

/* In the current memory context. */
FlowSavedState
flow_state_save(const FlowStore *store, FlowEntry *entry)
{
	return (FlowSavedState){entry->exists, entry->state_changed,
							heap_form_tuple(store->state->desc, flow_state_values(store, entry),
											flow_state_nulls(store, entry))};
}

/* Takes back a handler's changes.  It runs no user code, so it can be called during an abort. */
void
flow_state_restore(FlowStore *store, FlowEntry *entry, const FlowSavedState *saved)
{
	TupleDesc desc = store->state->desc;
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	heap_deform_tuple(saved->row, desc, values, nulls);
	for (int i = 0; i < desc->natts; i++)
	{
		if (store->state->columns[i].key_column < 0)
			put_value(store, entry, i, values[i], nulls[i]);
	}
	entry->exists = saved->exists;
	entry->state_changed = saved->changed;
}

/* The guard misses some writers, such as logical replication. */
static void
check_stored_row(FlowStore *store, FlowTableWriter *writer, FlowEntry *entry)
{
	TupleTableSlot *row = flow_table_fetch(writer, &entry->state_tid);
	Datum values[FLOW_MAX_KEY_COLUMNS];
	bool nulls[FLOW_MAX_KEY_COLUMNS];

	if (row != NULL)
	{
		FlowKey key = flow_state_key(store, row->tts_values, row->tts_isnull, values, nulls);

		if (flow_key_equal(store->key_type, &key, entry->values, entry->nulls))
			return;
	}
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("a row of state table \"%s\" was changed concurrently",
				   RelationGetRelationName(writer->rel)));
}

static void
write_states(FlowStore *store)
{
	FlowStateTable *table = store->state;
	FlowTableWriter *writer = flow_table_writer_begin(table->relid, store->ndirty);
	TriggerDesc *triggers = writer->rel->trigdesc;
	MemoryContext caller;
	Bitmapset *domains = flow_domain_columns(table->desc);
	dlist_iter iter;

	/* Such a trigger may store something else, so have the next epoch read it. */
	if (triggers != NULL && (triggers->trig_insert_before_row || triggers->trig_update_before_row ||
							 triggers->trig_delete_before_row))
		table->file = InvalidOid;
	else if (store->key_type->ncolumns > 0 && !table->has_generated)
		flow_table_keep_keys(writer);

	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	dlist_foreach(iter, &store->dirty)
	{
		FlowEntry *entry = dlist_container(FlowEntry, dirty, iter.cur);
		bool stored = ItemPointerIsValid(&entry->state_tid);

		CHECK_FOR_INTERRUPTS();
		if (entry->state_changed && (stored || entry->exists))
		{
			if (stored)
				check_stored_row(store, writer, entry);
			if (entry->exists)
				flow_check_null_domains(table->desc, domains, flow_state_nulls(store, entry));
			flow_table_write(writer, &entry->state_tid,
							 entry->exists ? flow_state_values(store, entry) : NULL,
							 flow_state_nulls(store, entry));
		}
		entry->state_changed = false;
	}
	MemoryContextSwitchTo(caller);
	flow_table_writer_end(writer);
}

void
flow_state_write_back(FlowStore *store)
{
	int guc_level;

	flow_probe_end(store->state->probe);
	if (dlist_is_empty(&store->dirty))
		return;

	/*
	 * A user who has locked a row may be about to wait at the guard for this
	 * epoch.  Give way before the deadlock detector could pick that user.
	 */
	guc_level = NewGUCNestLevel();
	flow_set_in_scope("lock_timeout", psprintf("%d", Max(DeadlockTimeout / 2, 1)));
	write_states(store);
	AtEOXact_GUC(false, guc_level);
}
