/*
 * hashed.h
 *		Flow's own tables of keys, such as those of timers.
 *
 * A key may be NULL or too long for an index, so its rows are found by its hash.
 * That is their first column, and the key's own columns follow some others.
 */
#ifndef FLOW_HASHED_H
#define FLOW_HASHED_H

#include "store/keyed.h"
#include "store/table.h"
#include "utils/rel.h"

/* As a signed integer with the same order, so that a partition's are a range of an index. */
#define flow_stored_hash(hash) ((int32) ((hash) ^ 0x80000000U))
#define flow_hash_of_row(row) ((uint32) DatumGetInt32((row)->tts_values[0]) ^ 0x80000000U)

/* The key's columns begin at "first".  They are put in "values", and may be detoasted. */
static inline FlowKey
flow_key_of_row(const FlowStore *store, TupleTableSlot *row, int first, Datum *values)
{
	const bool *nulls = &row->tts_isnull[first];

	for (int i = 0; i < store->key_type->ncolumns; i++)
	{
		values[i] = row->tts_values[first + i];
		if (!nulls[i] && TupleDescAttr(store->key_type->desc, i)->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(values[i]));
	}
	return (FlowKey){values, nulls, flow_hash_of_row(row)};
}

/* The reverse. */
static inline void
flow_key_to_row(const FlowStore *store, const FlowEntry *entry, int first, Datum *values,
				bool *nulls)
{
	values[0] = Int32GetDatum(flow_stored_hash(entry->hash));
	nulls[0] = false;
	memcpy(&values[first], entry->values, store->key_type->ncolumns * sizeof(Datum));
	memcpy(&nulls[first], entry->nulls, store->key_type->ncolumns * sizeof(bool));
}

/* For a write by remembered ctid.  A stale one may have gone to another key's row. */
static inline void
flow_fetch_hashed_row(FlowTableWriter *writer, ItemPointer tid, uint32 hash)
{
	const TupleTableSlot *row = flow_table_fetch(writer, tid);

	if (row == NULL || flow_hash_of_row(row) != hash)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a row of \"%s\" was changed concurrently",
					   RelationGetRelationName(writer->rel)));
}

/* As flow_probe_next(), but passes over other keys with the entry's hash. */
static inline bool
flow_probe_next_of_key(FlowIndexProbe *probe, const FlowStore *store, const FlowEntry *entry,
					   int first)
{
	while (flow_probe_next(probe))
	{
		Datum values[FLOW_MAX_KEY_COLUMNS];
		FlowKey key = flow_key_of_row(store, probe->slot, first, values);

		if (flow_key_equal(store->key_type, &key, entry->values, entry->nulls))
			return true;
	}
	return false;
}

#endif /* FLOW_HASHED_H */
