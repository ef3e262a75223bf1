/*
 * state.h
 *		A computation's state table, as the keyed store caches it.
 */
#ifndef FLOW_STATE_H
#define FLOW_STATE_H

#include "access/htup.h"
#include "store/keyed.h"

typedef struct FlowSavedState
{
	bool exists;
	bool changed;
	HeapTuple row;
} FlowSavedState;

/* For handlers.  "column" is an index into the state table's descriptor. */
extern void flow_state_open(FlowStore *store, FlowEntry *entry);
extern void flow_state_set(FlowStore *store, FlowEntry *entry, int column, Datum value,
						   bool isnull);
extern void flow_state_clear(FlowStore *store, FlowEntry *entry);
extern void flow_state_close(FlowStore *store, FlowEntry *entry);
extern FlowSavedState flow_state_save(const FlowStore *store, FlowEntry *entry);
extern void flow_state_restore(FlowStore *store, FlowEntry *entry, const FlowSavedState *saved);

extern bool flow_state_is_key(const FlowStore *store, int column);
extern FlowKey flow_state_key(const FlowStore *store, const Datum *row, const bool *row_nulls,
							  Datum *values, bool *nulls);

static inline Datum *
flow_state_values(const FlowStore *store, FlowEntry *entry)
{
	return &entry->values[store->key_type->ncolumns];
}

static inline bool *
flow_state_nulls(const FlowStore *store, FlowEntry *entry)
{
	return &entry->nulls[store->key_type->ncolumns];
}

/* For the keyed store. */
extern void flow_state_attach(FlowStore *store, Oid relid, TupleDesc desc);
extern bool flow_state_begin(FlowStore *store);
extern void flow_state_restart(FlowStore *store);
extern bool flow_state_all_cached(const FlowStore *store);
extern void flow_state_load(FlowStore *store, FlowEntry *entry, bool may_be_stored);
extern void flow_state_free(FlowStore *store, FlowEntry *entry);
extern void flow_state_write_back(FlowStore *store);

#endif /* FLOW_STATE_H */
