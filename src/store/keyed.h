/*
 * keyed.h
 *		The write-back cache of a partition's states and timers.
 */
#ifndef FLOW_KEYED_H
#define FLOW_KEYED_H

#include "data/key.h"
#include "lib/ilist.h"
#include "storage/itemptr.h"
#include "utils/snapshot.h"

typedef struct FlowStateTable FlowStateTable;
typedef struct FlowTimerTable FlowTimerTable;
typedef struct FlowKeyTimers FlowKeyTimers;

#define FLOW_STORE_EXPECTED 8

/* All that is known of one key. */
typedef struct FlowEntry
{
	uint32 hash;
	bool exists;		/* the key has a state */
	bool state_changed; /* since it was stored */
	bool listed;		/* in the store's dirty list */
	ItemPointerData state_tid;
	dlist_node dirty;
	int last_item;		   /* in the batch being gathered, from 1; while not 0 the entry is kept */
	FlowKeyTimers *timers; /* one for each timer stream with any, pending or stored */

	/* The key's columns, then the state's.  NULL flags follow, then the key's own bytes. */
	bool *nulls;
	Datum values[FLEXIBLE_ARRAY_MEMBER];
} FlowEntry;

typedef struct FlowStore
{
	const FlowKeyType *key_type;
	FlowKeyRange range;
	FlowStateTable *state; /* NULL if the computation has none */
	List *timer_tables;
	int nvalues;

	MemoryContext cache; /* the entries and all they point to */
	struct entries_hash *entries;
	dlist_head dirty;
	int64 ndirty;
	uint32 expected[FLOW_STORE_EXPECTED]; /* a ring of hashes whose buckets are on their way */
	uint32 nexpected;
	int64 lookups;
	int64 misses; /* of those, the ones that went to the tables */
	bool wrote;	  /* at the last flush */

	/* Or NULL.  A key that is not cached is in no table unless the bit for its hash is set. */
	bits8 *evicted;
	uint32 evicted_mask;

	/* Valid from flow_store_begin() to flow_store_flush(). */
	MemoryContext epoch_context;
	Snapshot snapshot;
	Size memory_limit;
} FlowStore;

extern FlowStore *flow_store_create(const FlowKeyType *key_type, FlowKeyRange range);
extern void flow_store_begin(FlowStore *store, Snapshot snapshot, Size memory_limit);
extern void flow_store_prefetch(const FlowStore *store, const FlowEntry *entry, uint32 hash);
extern void flow_store_expect(FlowStore *store, uint32 hash);
extern FlowEntry *flow_store_find(FlowStore *store, const FlowKey *key);
extern FlowEntry *flow_store_cached(FlowStore *store, const FlowKey *key);
extern void flow_store_release(FlowStore *store, FlowEntry *entry);
extern void flow_store_flush(FlowStore *store);
extern void flow_store_forget(FlowStore *store);
extern Datum flow_store_keep(FlowStore *store, Datum value, Form_pg_attribute attr);

static inline FlowKey
flow_entry_key(const FlowEntry *entry)
{
	return (FlowKey){entry->values, entry->nulls, entry->hash};
}

static inline void
flow_store_mark_dirty(FlowStore *store, FlowEntry *entry)
{
	if (!entry->listed)
	{
		dlist_push_tail(&store->dirty, &entry->dirty);
		entry->listed = true;
		store->ndirty++;
	}
}

static inline Size
flow_store_memory(const FlowStore *store)
{
	return store->cache->mem_allocated + store->evicted_mask / BITS_PER_BYTE;
}

#endif /* FLOW_KEYED_H */
