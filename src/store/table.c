/*
 * table.c
 *		Rows of a table, found by index and written by ctid, with no SQL.
 *
 * Writes take the path of logical replication's apply worker.  It has no plan
 * and no statement triggers, but keeps indexes, constraints, generated columns
 * and row triggers.  Inserts are gathered and written a page at a time, as COPY's
 * are, where no trigger could tell.  Where there are many, their index entries
 * are sorted, so that each page of a large index is visited once.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "base/compat.h"
#include "catalog/index.h"
#include "catalog/pg_am_d.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "store/table.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#define SORT_ENTRIES_FROM 16384
#define SORT_MEMORY_KB (24 * 1024)
#define WRITE_BEHIND_BYTES ((XLogRecPtr) 1024 * 1024)

FlowIndexProbe *
flow_probe_begin(Oid relid, Oid index, Snapshot snapshot, int nkeys)
{
	FlowIndexProbe *probe = palloc(sizeof(FlowIndexProbe));

	probe->rel = table_open(relid, AccessShareLock);
	probe->index = index_open(index, AccessShareLock);
	probe->scan = flow_index_beginscan(probe->rel, probe->index, snapshot, nkeys);
	probe->slot = table_slot_create(probe->rel, NULL);
	return probe;
}

/* Sets a scan key on a column of a btree, with the index's own operator and collation. */
void
flow_probe_key(const FlowIndexProbe *probe, ScanKey key, int column, StrategyNumber strategy,
			   Datum value)
{
	Relation index = probe->index;
	Oid type = index->rd_opcintype[column];

	ScanKeyEntryInitialize(
		key, 0, (AttrNumber) (column + 1), strategy, InvalidOid, index->rd_indcollation[column],
		get_opcode(get_opfamily_member(index->rd_opfamily[column], type, type, (int16) strategy)),
		value);
}

void
flow_probe_seek(FlowIndexProbe *probe, ScanKey keys)
{
	MemoryContext caller = MemoryContextSwitchTo(probe->slot->tts_mcxt);

	index_rescan(probe->scan, keys, probe->scan->numberOfKeys, NULL, 0);
	MemoryContextSwitchTo(caller);
}

bool
flow_probe_next(FlowIndexProbe *probe)
{
	/* The index keeps what it allocates on the way until the scan ends. */
	MemoryContext caller = MemoryContextSwitchTo(probe->slot->tts_mcxt);
	bool found = index_getnext_slot(probe->scan, ForwardScanDirection, probe->slot);

	MemoryContextSwitchTo(caller);
	if (found)
		slot_getallattrs(probe->slot);
	return found;
}

/* "probe" may be NULL. */
void
flow_probe_end(FlowIndexProbe *probe)
{
	if (probe == NULL)
		return;
	ExecDropSingleTupleTableSlot(probe->slot);
	index_endscan(probe->scan);
	index_close(probe->index, NoLock);
	table_close(probe->rel, NoLock);
}

static bool
has_only_plain_indexes(const ResultRelInfo *target)
{
	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		Relation index = target->ri_IndexRelationDescs[i];
		const IndexInfo *info = target->ri_IndexRelationInfo[i];

		if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indimmediate ||
			!info->ii_ReadyForInserts || info->ii_ExclusionOps != NULL)
			return false;
	}
	return true;
}

static void
begin_sorting_entries(FlowTableWriter *writer)
{
	const ResultRelInfo *target = writer->target;

	writer->entries = palloc(target->ri_NumIndices * sizeof(Tuplesortstate *));
	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		IndexInfo *info = target->ri_IndexRelationInfo[i];

		info->ii_PredicateState = ExecPrepareQual(info->ii_Predicate, writer->estate);
		writer->entries[i] = tuplesort_begin_index_btree(
			writer->rel, target->ri_IndexRelationDescs[i], false, false,
			Max(SORT_MEMORY_KB / target->ri_NumIndices, 64), NULL, TUPLESORT_NONE);
	}
}

static void
add_entries(FlowTableWriter *writer, TupleTableSlot *row)
{
	const ResultRelInfo *target = writer->target;
	ExprContext *econtext = GetPerTupleExprContext(writer->estate);
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	econtext->ecxt_scantuple = row;
	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		if (!ExecQual(target->ri_IndexRelationInfo[i]->ii_PredicateState, econtext))
			continue;
		FormIndexDatum(target->ri_IndexRelationInfo[i], row, writer->estate, values, nulls);
		tuplesort_putindextuplevalues(writer->entries[i], target->ri_IndexRelationDescs[i],
									  &row->tts_tid, values, nulls);
	}
}

static void
insert_entries(FlowTableWriter *writer, int place)
{
	Relation index = writer->target->ri_IndexRelationDescs[place];
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
	IndexTuple entry;

	tuplesort_performsort(writer->entries[place]);
	while ((entry = tuplesort_getindextuple(writer->entries[place], true)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		index_deform_tuple(entry, RelationGetDescr(index), values, nulls);
		index_insert(index, values, nulls, &entry->t_tid, writer->rel,
					 index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, false,
					 writer->target->ri_IndexRelationInfo[place]);
		flow_write_behind();
		ResetPerTupleExprContext(writer->estate);
	}
	MemoryContextSwitchTo(caller);
	tuplesort_end(writer->entries[place]);
}

/* "rows" is about how many will be written. */
FlowTableWriter *
flow_table_writer_begin(Oid relid, int64 rows)
{
	FlowTableWriter *writer = palloc0(sizeof(FlowTableWriter));
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	EState *estate = CreateExecutorState();
	Relation rel = table_open(relid, RowExclusiveLock);

	rte->rtekind = RTE_RELATION;
	rte->relid = relid;
	rte->relkind = rel->rd_rel->relkind;
	rte->rellockmode = RowExclusiveLock;
	flow_init_range_table(
		estate, rte,
		bms_add_range(NULL, 1 - FirstLowInvalidHeapAttributeNumber,
					  RelationGetNumberOfAttributes(rel) - FirstLowInvalidHeapAttributeNumber));

	CommandCounterIncrement();
	estate->es_output_cid = GetCurrentCommandId(true);
	estate->es_snapshot = RegisterSnapshot(GetTransactionSnapshot());

	writer->rel = rel;
	writer->kept_key = -1;
	writer->estate = estate;
	writer->target = makeNode(ResultRelInfo);
	InitResultRelInfo(writer->target, rel, 1, NULL, 0);
	estate->es_opened_result_relations = list_make1(writer->target);
	ExecOpenIndices(writer->target, false);
	flow_epq_init(&writer->epq, estate);
	writer->old_row = table_slot_create(rel, &estate->es_tupleTable);
	writer->new_row = table_slot_create(rel, &estate->es_tupleTable);
	writer->gathered_desc = CreateTupleDescCopy(RelationGetDescr(rel));
	writer->can_gather = !(rel->trigdesc && rel->trigdesc->trig_insert_before_row) &&
						 !(rel->rd_att->constr && rel->rd_att->constr->has_generated_stored) &&
						 !rel->rd_rel->relispartition;

	/* A BEFORE trigger could look for a row that has no entries yet. */
	if (rows >= SORT_ENTRIES_FROM && writer->can_gather && has_only_plain_indexes(writer->target) &&
		!(rel->trigdesc &&
		  (rel->trigdesc->trig_update_before_row || rel->trigdesc->trig_delete_before_row)))
		begin_sorting_entries(writer);

	AfterTriggerBeginQuery();
	return writer;
}

/*
 * The row at a remembered ctid, or NULL if it is gone.  Pages are pruned when
 * scans visit them, and none does here, so prune, or no update would stay HOT.
 */
TupleTableSlot *
flow_table_fetch(FlowTableWriter *writer, ItemPointer tid)
{
	Buffer buffer;

	ExecClearTuple(writer->old_row);
	buffer = ReadBuffer(writer->rel, ItemPointerGetBlockNumber(tid));
	heap_page_prune_opt(writer->rel, buffer);
	ReleaseBuffer(buffer);

	if (!table_tuple_fetch_row_version(writer->rel, tid, writer->estate->es_snapshot,
									   writer->old_row))
		return NULL;
	slot_getallattrs(writer->old_row);
	return writer->old_row;
}

static void
store_row(TupleTableSlot *row, const Datum *values, const bool *nulls)
{
	ExecClearTuple(row);
	memcpy(row->tts_values, values, row->tts_tupleDescriptor->natts * sizeof(Datum));
	memcpy(row->tts_isnull, nulls, row->tts_tupleDescriptor->natts * sizeof(bool));
	ExecStoreVirtualTuple(row);
}

/* Has the WAL writer flush what an epoch has written so far, or its commit would wait for all of it. */
void
flow_write_behind(void)
{
	static XLogRecPtr requested = InvalidXLogRecPtr;

	if (XactLastRecEnd > requested + WRITE_BEHIND_BYTES)
	{
		requested = XactLastRecEnd;
		XLogSetAsyncXactLSN(requested);
	}
}

static void
insert_gathered(FlowTableWriter *writer)
{
	EState *estate = writer->estate;
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

	table_multi_insert(writer->rel, writer->gathered, writer->ngathered, estate->es_output_cid, 0,
					   NULL);
	for (int i = 0; i < writer->ngathered; i++)
	{
		TupleTableSlot *row = writer->gathered[i];

		if (writer->entries != NULL)
			add_entries(writer, row);
		ExecARInsertTriggers(
			estate, writer->target, row,
			writer->entries ? NIL : flow_index_new_row(writer->target, row, estate), NULL);
		if (writer->gathered_tids[i] != NULL)
			*writer->gathered_tids[i] = row->tts_tid;
		ExecClearTuple(row);
	}
	writer->ngathered = 0;
	flow_write_behind();
	MemoryContextSwitchTo(caller);
}

/* For a writer that "can_gather".  "tid", unless NULL, is set by the time that it ends. */
void
flow_table_insert(FlowTableWriter *writer, ItemPointer tid, const Datum *values, const bool *nulls)
{
	TupleTableSlot **row = &writer->gathered[writer->ngathered];

	if (*row == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

		*row = ExecAllocTableSlot(&writer->estate->es_tupleTable, writer->gathered_desc,
								  table_slot_callbacks(writer->rel));
		MemoryContextSwitchTo(caller);
	}
	store_row(*row, values, nulls);
	if (writer->rel->rd_att->constr != NULL)
		ExecConstraints(writer->target, *row, writer->estate);
	ExecMaterializeSlot(*row);

	writer->gathered_tids[writer->ngathered++] = tid;
	if (writer->ngathered == FLOW_GATHERED_ROWS)
		insert_gathered(writer);
	ResetPerTupleExprContext(writer->estate);
}

/* Promises that no update changes the primary key. */
void
flow_table_keep_keys(FlowTableWriter *writer)
{
	const ResultRelInfo *target = writer->target;

	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		if (target->ri_IndexRelationDescs[i]->rd_index->indisprimary)
			writer->kept_key = i;
	}
}

/*
 * A new version of a row cannot be a duplicate of its key.  The index would visit each
 * dead version to find that out, and under an old snapshot there is one for each epoch.
 */
static void
update_row(FlowTableWriter *writer, TupleTableSlot *row)
{
	ResultRelInfo *target = writer->target;
	IndexInfo *key = writer->kept_key < 0 ? NULL : target->ri_IndexRelationInfo[writer->kept_key];
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	if (key != NULL)
		key->ii_ReadyForInserts = false;
	ExecSimpleRelationUpdate(target, writer->estate, &writer->epq, writer->old_row, row);
	if (key == NULL)
		return;

	key->ii_ReadyForInserts = true;
	if (HeapTupleIsHeapOnly(ExecFetchSlotHeapTuple(row, false, NULL)))
		return;
	FormIndexDatum(key, row, writer->estate, values, nulls);
	index_insert(target->ri_IndexRelationDescs[writer->kept_key], values, nulls, &row->tts_tid,
				 writer->rel, UNIQUE_CHECK_NO, true, key);
}

/*
 * Inserts a row if "tid" is invalid.  Otherwise updates the row just fetched, or
 * deletes it if "values" is NULL.  Sets "tid" to where the row then is, for an
 * insert only by the time that the writer ends.  Resets the per-tuple context.
 */
void
flow_table_write(FlowTableWriter *writer, ItemPointer tid, const Datum *values, const bool *nulls)
{
	TupleTableSlot *row = writer->new_row;
	MemoryContext caller;

	if (!ItemPointerIsValid(tid) && writer->can_gather)
	{
		flow_table_insert(writer, tid, values, nulls);
		return;
	}

	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	if (values == NULL)
		ExecSimpleRelationDelete(writer->target, writer->estate, &writer->epq, writer->old_row);
	else
	{
		store_row(row, values, nulls);
		if (ItemPointerIsValid(tid))
			update_row(writer, row);
		else
			ExecSimpleRelationInsert(writer->target, writer->estate, row);
	}
	*tid = row->tts_tid;
	ExecClearTuple(row);
	flow_write_behind();

	MemoryContextSwitchTo(caller);
	ResetPerTupleExprContext(writer->estate);
}

/* Fires AFTER triggers.  "writer" may be NULL. */
void
flow_table_writer_end(FlowTableWriter *writer)
{
	if (writer == NULL)
		return;
	if (writer->ngathered > 0)
		insert_gathered(writer);
	for (int i = 0; writer->entries != NULL && i < writer->target->ri_NumIndices; i++)
		insert_entries(writer, i);
	AfterTriggerEndQuery(writer->estate);
	EvalPlanQualEnd(&writer->epq);
	ExecResetTupleTable(writer->estate->es_tupleTable, false);
	ExecCloseResultRelations(writer->estate);
	ExecCloseRangeTableRelations(writer->estate);
	UnregisterSnapshot(writer->estate->es_snapshot);
	FreeExecutorState(writer->estate);
	table_close(writer->rel, NoLock);
	CommandCounterIncrement();
}

/* Changes when the table is rewritten, which makes remembered ctids wrong. */
Oid
flow_table_file(Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	Oid file = rel->rd_rel->relfilenode;

	table_close(rel, NoLock);
	return file;
}
