/*
 * keyed.c
 *		The write-back cache of a partition's states and timers.
 *
 * A key is read from its tables when first needed, and written once at the end
 * of each epoch that changed it.  A state or timer that begins and ends within
 * an epoch is never written.
 *
 * Between epochs every entry equals its rows, so the cache can be forgotten at
 * no cost but reading it again.  That is the only eviction: an epoch ends when
 * the cache is full, and the next starts empty.  If the cache had every stored
 * key, a bitmap of their hashes remains, so that new keys still need no look-up.
 * After an error the cache is ahead of the tables, and the whole job is discarded.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "port/pg_bitutils.h"
#include "store/state.h"
#include "store/timers.h"
#include "utils/datum.h"
#include "utils/memutils.h"

/* The bitmap of evicted keys takes up to this part of the cache. */
#define EVICTED_FRACTION 8

typedef struct Bucket
{
	union
	{
		const FlowKey *key; /* what simplehash stores; at once replaced by the entry */
		FlowEntry *entry;
	};
	uint32 hash;
	char status;
} Bucket;

static inline bool
entry_has_key(const FlowKeyType *type, const void *stored, const FlowKey *key)
{
	const FlowEntry *entry = stored;

	return flow_key_equal(type, key, entry->values, entry->nulls);
}

#define SH_PREFIX entries
#define SH_ELEMENT_TYPE Bucket
#define SH_KEY_TYPE const FlowKey *
#define SH_KEY key
#define SH_HASH_KEY(table, key) ((key)->hash)
#define SH_EQUAL(table, stored, key) entry_has_key((table)->private_data, stored, key)
#define SH_FILLFACTOR 0.5 /* each further probe is a mispredicted branch */
#define SH_STORE_HASH
#define SH_GET_HASH(table, bucket) ((bucket)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* Memory is counted in blocks, so a small cache needs small ones, or one message would fill it. */
static MemoryContext
create_cache(MemoryContext parent, Size memory_limit)
{
	Size largest_block = pg_prevpower2_size_t(Max(memory_limit / 16, ALLOCSET_DEFAULT_INITSIZE));

	return AllocSetContextCreate(parent, "flow keyed store", 0, ALLOCSET_DEFAULT_INITSIZE,
								 Min(largest_block, (Size) 1024 * 1024));
}

/* The caller then attaches a state table and timer tables, if it has any. */
FlowStore *
flow_store_create(const FlowKeyType *key_type, FlowKeyRange range)
{
	FlowStore *store = palloc0(sizeof(FlowStore));

	store->key_type = key_type;
	store->range = range;
	store->nvalues = key_type->ncolumns;
	store->cache = create_cache(CurrentMemoryContext, 0);
	dlist_init(&store->dirty);
	return store;
}

static void
drop_entries(FlowStore *store)
{
	Assert(dlist_is_empty(&store->dirty));
	MemoryContextReset(store->cache);
	store->entries = NULL;
}

/* Only between epochs. */
void
flow_store_forget(FlowStore *store)
{
	drop_entries(store);
	if (store->evicted != NULL)
		pfree(store->evicted);
	store->evicted = NULL;
	store->evicted_mask = 0;
}

static bool
all_cached(const FlowStore *store)
{
	return (store->state == NULL || flow_state_all_cached(store)) && flow_timers_all_cached(store);
}

static inline bool
may_be_stored(const FlowStore *store, uint32 hash)
{
	uint32 bit = hash & store->evicted_mask;

	return store->evicted == NULL ||
		   (store->evicted[bit / BITS_PER_BYTE] & (1 << bit % BITS_PER_BYTE)) != 0;
}

static void
evict_all(FlowStore *store)
{
	Size size = pg_prevpower2_size_t(
		Min(store->memory_limit / EVICTED_FRACTION, PG_UINT32_MAX / BITS_PER_BYTE));
	entries_iterator iterator;
	const Bucket *bucket;

	/* Its share of the memory may have shrunk. */
	if (store->evicted_mask / BITS_PER_BYTE > 2 * size)
	{
		flow_store_forget(store);
		return;
	}
	if (store->evicted == NULL && all_cached(store))
	{
		store->evicted = MemoryContextAllocZero(MemoryContextGetParent(store->cache), size);
		store->evicted_mask = (uint32) (size * BITS_PER_BYTE - 1);
	}

	entries_start_iterate(store->entries, &iterator);
	while (store->evicted != NULL && (bucket = entries_iterate(store->entries, &iterator)) != NULL)
	{
		uint32 bit = bucket->hash & store->evicted_mask;

		store->evicted[bit / BITS_PER_BYTE] |= 1 << bit % BITS_PER_BYTE;
	}
	drop_entries(store);
}

/* The tables are locked, and the snapshot was taken after that. */
void
flow_store_begin(FlowStore *store, Snapshot snapshot, Size memory_limit)
{
	bool stale = false;
	MemoryContext parent;

	store->epoch_context = CurrentMemoryContext;
	store->snapshot = snapshot;
	store->memory_limit = memory_limit;

	if (store->state != NULL)
		stale |= !flow_state_begin(store);
	stale |= !flow_timers_begin(store);
	if (stale)
		flow_store_forget(store);
	else if (store->entries != NULL && flow_store_memory(store) > memory_limit)
		evict_all(store);
	if (store->entries != NULL)
		return;

	parent = MemoryContextGetParent(store->cache);
	MemoryContextDelete(store->cache);
	store->cache = create_cache(parent, memory_limit);
	store->entries = entries_create(store->cache, 64, unconstify(FlowKeyType *, store->key_type));
	flow_timers_restart(store);
	if (store->state != NULL)
		flow_state_restart(store);
}

/* Copies a value into the cache, detoasted: a toast pointer would go stale. */
Datum
flow_store_keep(FlowStore *store, Datum value, Form_pg_attribute attr)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	struct varlena *plain = stored;
	MemoryContext caller;

	if (attr->attbyval)
		return value;

	if (attr->attlen == -1 && (VARATT_IS_EXTERNAL(stored) || VARATT_IS_COMPRESSED(stored)))
		plain = detoast_attr(stored);
	caller = MemoryContextSwitchTo(store->cache);
	value = datumCopy(PointerGetDatum(plain), false, attr->attlen);
	if (plain != stored)
		pfree(plain);
	MemoryContextSwitchTo(caller);
	return value;
}

static inline Size
key_column_size(const FlowStore *store, const FlowKey *key, int column)
{
	Form_pg_attribute attr = TupleDescAttr(store->key_type->desc, column);

	return attr->attbyval || key->nulls[column]
			   ? 0
			   : datumGetSize(key->values[column], false, attr->attlen);
}

static FlowEntry *
create_entry(FlowStore *store, const FlowKey *key)
{
	int ncolumns = store->key_type->ncolumns;
	Size offset =
		MAXALIGN(offsetof(FlowEntry, values) + store->nvalues * (sizeof(Datum) + sizeof(bool)));
	Size size = offset;
	FlowEntry *entry;

	for (int i = 0; i < ncolumns; i++)
		size += MAXALIGN(key_column_size(store, key, i));
	entry = MemoryContextAlloc(store->cache, size);
	*entry = (FlowEntry){.hash = key->hash, .nulls = (bool *) &entry->values[store->nvalues]};
	ItemPointerSetInvalid(&entry->state_tid);

	for (int i = 0; i < store->nvalues; i++)
	{
		entry->nulls[i] = i >= ncolumns || key->nulls[i];
		entry->values[i] = entry->nulls[i] ? 0 : key->values[i];
		size = i < ncolumns ? key_column_size(store, key, i) : 0;
		if (size > 0)
			entry->values[i] = PointerGetDatum(
				memcpy((char *) entry + offset, DatumGetPointer(key->values[i]), size));
		offset += MAXALIGN(size);
	}
	return entry;
}

static pg_noinline FlowEntry *
load_entry(FlowStore *store, const FlowKey *key)
{
	FlowEntry *entry = create_entry(store, key);
	bool look = may_be_stored(store, key->hash);
	bool found;

	entries_insert_hash(store->entries, key, key->hash, &found)->entry = entry;
	store->misses += look && !all_cached(store);
	if (store->state != NULL)
		flow_state_load(store, entry, look);
	if (look)
		flow_timers_load(store, entry);
	return entry;
}

/* Starts fetching an entry, which may be any address, and a hash's bucket into the CPU's cache. */
void
flow_store_prefetch(const FlowStore *store, const FlowEntry *entry, uint32 hash)
{
	/* Else GCC takes this function to have no effect, and drops its calls. */
	pg_compiler_barrier();
	__builtin_prefetch(entry);
	__builtin_prefetch((const char *) entry + offsetof(FlowEntry, values));
	__builtin_prefetch((const char *) entry + offsetof(FlowEntry, values) +
					   store->nvalues * sizeof(Datum));
	__builtin_prefetch(&store->entries->data[hash & store->entries->sizemask]);
}

/* A key will soon be looked up.  Its entry is fetched a few calls later, when its bucket has come. */
void
flow_store_expect(FlowStore *store, uint32 hash)
{
	uint32 *oldest = &store->expected[store->nexpected++ % FLOW_STORE_EXPECTED];

	flow_store_prefetch(store, store->entries->data[*oldest & store->entries->sizemask].entry,
						hash);
	*oldest = hash;
}

/* The key's entry, read from the tables if need be. */
FlowEntry *
flow_store_find(FlowStore *store, const FlowKey *key)
{
	FlowEntry *entry = flow_store_cached(store, key);

	store->lookups++;
	return likely(entry != NULL) ? entry : load_entry(store, key);
}

/* NULL if the key is not in the cache. */
FlowEntry *
flow_store_cached(FlowStore *store, const FlowKey *key)
{
	Bucket *bucket = entries_lookup_hash(store->entries, key, key->hash);

	return bucket ? bucket->entry : NULL;
}

/*
 * Frees an entry that has nothing in memory or in the tables.  While the tables
 * may hold keys that the cache lacks, the entry stays and says that it is not one.
 */
void
flow_store_release(FlowStore *store, FlowEntry *entry)
{
	FlowKey key = flow_entry_key(entry);

	if (entry->exists || entry->last_item != 0 || entry->timers != NULL ||
		ItemPointerIsValid(&entry->state_tid) || !all_cached(store))
		return;

	entries_delete(store->entries, &key);
	if (entry->listed)
		dlist_delete(&entry->dirty);
	store->ndirty -= entry->listed;
	if (store->state != NULL)
		flow_state_free(store, entry);
	pfree(entry);
}

/* Writes every changed key, and ends the epoch's use of the store. */
void
flow_store_flush(FlowStore *store)
{
	if (store->state != NULL)
		flow_state_write_back(store);
	flow_timers_write_back(store);

	store->wrote = store->ndirty > 0;
	store->ndirty = 0;
	while (!dlist_is_empty(&store->dirty))
	{
		FlowEntry *entry = dlist_container(FlowEntry, dirty, dlist_pop_head_node(&store->dirty));

		entry->listed = false;
		flow_store_release(store, entry);
	}
}
