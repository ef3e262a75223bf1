/*
 * unique.c
 *		Finding the rows that a table's unique indexes are sure to refuse, without writing them.
 *
 * A row's key is looked up in the index, and among the rows before it that wait to be
 * written.  What this misses, such as a row that an open transaction has written, is left to the write.
 * It runs in a call's subtransaction, so it keeps nothing open.
 */
#include "postgres.h"

#include "access/itup.h"
#include "access/table.h"
#include "base/compat.h"
#include "catalog/index.h"
#include "catalog/pg_am_d.h"
#include "common/hashfn.h"
#include "store/table.h"
#include "store/unique.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

typedef struct UniqueIndex
{
	Oid oid;
	IndexInfo *info;
	ScanKeyData scan_keys[INDEX_MAX_KEYS];

	/* Of the waiting rows: by place an IndexTuple or NULL, and the last place for each hash. */
	List *waiting;
	HTAB *places;
} UniqueIndex;

typedef struct Place
{
	uint32 hash;
	int place;
} Place;

struct FlowUniqueCheck
{
	Oid relid;
	List *indexes;
	EState *estate;
	MemoryContext waiting_context;
};

static bool
can_check(Relation index, const IndexInfo *info, const FlowRowCheck *columns)
{
	bool can = info->ii_Unique && index->rd_index->indimmediate && index->rd_index->indisvalid &&
			   index->rd_rel->relam == BTREE_AM_OID &&
			   flow_row_check_knows_all(columns, (Node *) info->ii_Expressions) &&
			   flow_row_check_knows_all(columns, (Node *) info->ii_Predicate);

	for (int i = 0; i < info->ii_NumIndexKeyAttrs; i++)
		can &= info->ii_IndexAttrNumbers[i] == 0 ||
			   flow_row_check_knows(columns, info->ii_IndexAttrNumbers[i]);
	return can;
}

static void
add_index(FlowUniqueCheck *check, Relation index, IndexInfo *info)
{
	UniqueIndex *unique = palloc0(sizeof(UniqueIndex));

	unique->oid = RelationGetRelid(index);
	unique->info = info;
	info->ii_NumIndexAttrs = info->ii_NumIndexKeyAttrs;
	info->ii_PredicateState = ExecPrepareQual(info->ii_Predicate, check->estate);
	for (int i = 0; i < info->ii_NumIndexKeyAttrs; i++)
		flow_probe_key(&(FlowIndexProbe){.index = index}, &unique->scan_keys[i], i,
					   BTEqualStrategyNumber, 0);
	check->indexes = lappend(check->indexes, unique);
}

/* For rows that have been through "columns".  Lasts for an epoch. */
FlowUniqueCheck *
flow_unique_check_create(Oid relid, const FlowRowCheck *columns)
{
	FlowUniqueCheck *check = palloc0(sizeof(FlowUniqueCheck));
	Relation rel = table_open(relid, NoLock);
	ListCell *cell;

	check->relid = relid;
	check->estate = CreateExecutorState();
	check->waiting_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow unique keys", ALLOCSET_DEFAULT_SIZES);

	/* Such a trigger may make room for the rows. */
	foreach(cell, rel->trigdesc && rel->trigdesc->trig_insert_before_statement
					  ? NIL
					  : RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		IndexInfo *info = BuildIndexInfo(index);

		if (can_check(index, info, columns))
			add_index(check, index, info);
		index_close(index, NoLock);
	}
	table_close(rel, NoLock);
	return check;
}

/* The waiting rows have been written. */
void
flow_unique_check_restart(FlowUniqueCheck *check)
{
	ListCell *cell;

	MemoryContextReset(check->waiting_context);
	foreach(cell, check->indexes)
	{
		((UniqueIndex *) lfirst(cell))->waiting = NIL;
		((UniqueIndex *) lfirst(cell))->places = NULL;
	}
}

/* Adds the key of the last waiting row.  Returns true if an earlier one has the same bytes. */
static bool
is_waiting(const FlowUniqueCheck *check, UniqueIndex *unique, IndexTuple key)
{
	uint32 hash = hash_bytes((const unsigned char *) key, (int) IndexTupleSize(key));
	int last = list_length(unique->waiting) - 1;
	IndexTuple other = NULL;
	Place *place;
	bool found;

	if (unique->places == NULL)
		unique->places = hash_create("flow unique keys", FLOW_GATHERED_ROWS,
									 &(HASHCTL){.keysize = sizeof(uint32),
												.entrysize = sizeof(Place),
												.hcxt = check->waiting_context},
									 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	place = hash_search(unique->places, &hash, HASH_ENTER, &found);
	if (found && place->place < last)
		other = list_nth(unique->waiting, place->place);
	if (other != NULL && IndexTupleSize(other) == IndexTupleSize(key) &&
		memcmp(other, key, IndexTupleSize(key)) == 0)
		return true;

	place->place = last;
	llast(unique->waiting) = key;
	return false;
}

static bool
is_taken(const FlowUniqueCheck *check, UniqueIndex *unique, TupleTableSlot *row)
{
	int nkeys = unique->info->ii_NumIndexKeyAttrs;
	Datum values[INDEX_MAX_KEYS] = {0};
	bool nulls[INDEX_MAX_KEYS];
	FlowIndexProbe *probe;
	MemoryContext caller;
	SnapshotData dirty;
	IndexTuple key;
	bool taken;

	/* Those of included columns stay so. */
	memset(nulls, true, sizeof(nulls));
	FormIndexDatum(unique->info, row, check->estate, values, nulls);
	if (memchr(nulls, true, nkeys) != NULL)
		return false;

	InitDirtySnapshot(dirty);
	probe = flow_probe_begin(check->relid, unique->oid, &dirty, nkeys);
	for (int i = 0; i < nkeys; i++)
		unique->scan_keys[i].sk_argument = values[i];
	flow_probe_seek(probe, unique->scan_keys);
	taken = flow_probe_next(probe) && !TransactionIdIsValid(dirty.xmin) &&
			!TransactionIdIsValid(dirty.xmax);
	caller = MemoryContextSwitchTo(check->waiting_context);
	key = index_form_tuple(RelationGetDescr(probe->index), values, nulls);
	MemoryContextSwitchTo(caller);
	flow_probe_end(probe);
	return taken || is_waiting(check, unique, key);
}

/*
 * Raises the error that a write would.  Call for each waiting row, with NULL if its
 * values are not known.  It takes the place of any from there on, which were taken back.
 */
void
flow_unique_check(FlowUniqueCheck *check, TupleTableSlot *row, int place)
{
	ExprContext *econtext = GetPerTupleExprContext(check->estate);
	MemoryContext caller = MemoryContextSwitchTo(check->waiting_context);
	ListCell *cell;

	foreach(cell, check->indexes)
	{
		UniqueIndex *unique = lfirst(cell);

		unique->waiting = list_truncate(unique->waiting, place);
		while (list_length(unique->waiting) <= place)
			unique->waiting = lappend(unique->waiting, NULL);
	}
	MemoryContextSwitchTo(caller);

	ResetExprContext(econtext);
	econtext->ecxt_scantuple = row;
	foreach(cell, row != NULL ? check->indexes : NIL)
	{
		UniqueIndex *unique = lfirst(cell);

		if (ExecQual(unique->info->ii_PredicateState, econtext) && is_taken(check, unique, row))
			ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
					errmsg("duplicate key value violates unique constraint \"%s\"",
						   get_rel_name(unique->oid)));
	}
}
