/*
 * sweep.c
 *		The keys of a state table, in the order of its primary key.
 *
 * A sweep lasts for one epoch, and the next resumes after the key that it ended
 * on.  That key is kept as a text[], so that it can be stored and dumped.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/role.h"
#include "catalog/pg_type_d.h"
#include "store/sweep.h"
#include "store/table.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

struct FlowSweep
{
	FlowStore *store;
	Oid relid;
	Oid index;
	MemoryContext context;
	Datum after; /* the text[] that it began after, or 0 */

	/*
	 * The keys after (a, b) are those with a and a greater b, and then those with
	 * a greater a.  "depth" is the number of columns in the current one of these.
	 */
	Datum start[FLOW_MAX_KEY_COLUMNS];
	int depth;
	FlowIndexProbe *probe;

	MemoryContext key_context;
	Datum key[FLOW_MAX_KEY_COLUMNS];
	bool has_key;
};

/* Text must read back the same under any settings. */
static int
set_portable_styles(void)
{
	int guc_level = NewGUCNestLevel();

	flow_set_in_scope("DateStyle", "ISO");
	flow_set_in_scope("IntervalStyle", "postgres");
	flow_set_in_scope("extra_float_digits", "3");
	return guc_level;
}

static void
begin_range(FlowSweep *sweep)
{
	MemoryContext caller = MemoryContextSwitchTo(sweep->context);
	ScanKeyData keys[FLOW_MAX_KEY_COLUMNS];

	sweep->probe =
		flow_probe_begin(sweep->relid, sweep->index, sweep->store->snapshot, sweep->depth);
	for (int i = 0; i < sweep->depth; i++)
		flow_probe_key(sweep->probe, &keys[i], i,
					   i + 1 < sweep->depth ? BTEqualStrategyNumber : BTGreaterStrategyNumber,
					   sweep->start[i]);
	flow_probe_seek(sweep->probe, keys);
	MemoryContextSwitchTo(caller);
}

/* Lives in the current memory context.  "after" is from flow_sweep_end(), or 0. */
FlowSweep *
flow_sweep_begin(FlowStore *store, Oid relid, Datum after)
{
	FlowSweep *sweep = palloc0(sizeof(FlowSweep));
	Relation rel = table_open(relid, NoLock);
	Datum *texts = NULL;

	*sweep = (FlowSweep){.store = store,
						 .relid = relid,
						 .index = flow_primary_key_index(rel),
						 .context = CurrentMemoryContext,
						 .after = after};
	sweep->key_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow sweep", ALLOCSET_SMALL_SIZES);
	table_close(rel, NoLock);

	if (after != 0)
		deconstruct_array(DatumGetArrayTypeP(after), TEXTOID, -1, false, TYPALIGN_INT, &texts, NULL,
						  &sweep->depth);
	for (int i = 0; i < sweep->depth; i++)
	{
		Oid input;
		Oid parameter;

		getTypeInputInfo(getBaseType(TupleDescAttr(store->key_type->desc, i)->atttypid), &input,
						 &parameter);
		sweep->start[i] = OidInputFunctionCall(input, TextDatumGetCString(texts[i]), parameter, -1);
	}
	if (store->key_type->ncolumns > 0)
		begin_range(sweep);
	return sweep;
}

static bool
next_key(FlowSweep *sweep)
{
	const FlowKeyType *key_type = sweep->store->key_type;
	MemoryContext caller;

	if (key_type->ncolumns == 0)
		return sweep->after == 0 && !sweep->has_key;

	while (!flow_probe_next(sweep->probe))
	{
		if (sweep->depth <= 1)
			return false;
		flow_probe_end(sweep->probe);
		sweep->depth--;
		begin_range(sweep);
	}

	MemoryContextReset(sweep->key_context);
	caller = MemoryContextSwitchTo(sweep->key_context);
	for (int i = 0; i < key_type->ncolumns; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(key_type->desc, i);
		Datum value =
			sweep->probe->slot->tts_values[sweep->probe->index->rd_index->indkey.values[i] - 1];

		sweep->key[i] = attr->attlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
										   : datumCopy(value, attr->attbyval, attr->attlen);
	}
	MemoryContextSwitchTo(caller);
	return true;
}

/* Returns false at the end.  "*entry" is NULL for another partition's key, or a cleared one. */
bool
flow_sweep_next(FlowSweep *sweep, FlowEntry **entry)
{
	FlowStore *store = sweep->store;
	bool nulls[FLOW_MAX_KEY_COLUMNS] = {0};
	FlowKey key = {sweep->key, nulls, 0};

	if (!next_key(sweep))
		return false;
	sweep->has_key = true;
	key.hash = flow_key_hash(store->key_type, key.values, nulls);
	*entry = flow_key_in_range(store->range, key.hash) ? flow_store_find(store, &key) : NULL;
	if (*entry != NULL && !(*entry)->exists)
		*entry = NULL;
	return true;
}

/* Returns where to resume, in the current memory context. */
Datum
flow_sweep_end(FlowSweep *sweep)
{
	TupleDesc desc = sweep->store->key_type->desc;
	Datum texts[FLOW_MAX_KEY_COLUMNS];
	int guc_level;

	flow_probe_end(sweep->probe);
	if (!sweep->has_key)
		return sweep->after;

	guc_level = set_portable_styles();
	for (int i = 0; i < desc->natts; i++)
	{
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(TupleDescAttr(desc, i)->atttypid, &output, &is_varlena);
		texts[i] = CStringGetTextDatum(OidOutputFunctionCall(output, sweep->key[i]));
	}
	AtEOXact_GUC(false, guc_level);
	return PointerGetDatum(construct_array(texts, desc->natts, TEXTOID, -1, false, TYPALIGN_INT));
}
