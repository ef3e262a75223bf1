/*
 * rows.c
 *		Rows of flow's own tables, by a unique index that begins with integers, with no SQL.
 *
 * Starting the executor takes ten times as long as finding a row, and every
 * epoch and every look of flow.wait() needs a dozen.  All else uses flow_sql().
 * Nothing here checks rights or fires triggers.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "base/compat.h"
#include "base/rows.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "executor/spi.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#define MAX_KEY_COLUMNS 3

static Relation
open_table_of(const char *index, LOCKMODE lockmode)
{
	Relation rel = try_table_open(IndexGetRelation(flow_find_relation(index), true), lockmode);

	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"flow\" does not exist"));
	return rel;
}

static bool
has_same_key(IndexScanDesc scan, IndexTuple other)
{
	TupleDesc desc = scan->xs_itupdesc;
	bool isnull;

	for (int i = desc->natts; i > 0; i--)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i - 1);
		Datum left = index_getattr(scan->xs_itup, i, desc, &isnull);
		Datum right = index_getattr(other, i, desc, &isnull);

		if (!datum_image_eq(left, right, column->attbyval, column->attlen))
			return false;
	}
	return true;
}

/*
 * Returns a list of FlowRecord.  With no snapshot, it sees what a new statement would.
 *
 * While someone holds an old snapshot, each row has a dead version for every epoch.
 * The live one is then the last, so this goes backwards and passes over the others.
 */
List *
flow_rows(Snapshot snapshot, const char *index, const int32 *key, int ncolumns)
{
	Relation rel = open_table_of(index, AccessShareLock);
	Relation index_rel = index_open(flow_find_relation(index), AccessShareLock);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	ScanKeyData scan_keys[MAX_KEY_COLUMNS];
	IndexTuple found = NULL;
	TupleDesc desc = NULL;
	List *records = NIL;
	IndexScanDesc scan;

	Assert(ncolumns <= MAX_KEY_COLUMNS && index_rel->rd_index->indisunique);
	for (int i = 0; i < ncolumns; i++)
		ScanKeyInit(&scan_keys[i], (AttrNumber) (i + 1), BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(key[i]));
	if (snapshot == NULL)
		CommandCounterIncrement();
	snapshot = RegisterSnapshot(snapshot ? snapshot : GetTransactionSnapshot());

	scan = flow_index_beginscan(rel, index_rel, snapshot, ncolumns);
	scan->xs_want_itup = true;
	index_rescan(scan, scan_keys, ncolumns, NULL, 0);
	while (index_getnext_tid(scan, BackwardScanDirection) != NULL)
	{
		FlowRecord *record;

		if ((found != NULL && has_same_key(scan, found)) || !index_fetch_heap(scan, row))
			continue;
		if (desc == NULL)
			desc = CreateTupleDescCopy(RelationGetDescr(rel));
		record = palloc(sizeof(FlowRecord));
		*record = (FlowRecord){desc, ExecCopySlotHeapTuple(row)};
		records = lcons(record, records);
		if (ncolumns == IndexRelationGetNumberOfKeyAttributes(index_rel))
			break;
		found = CopyIndexTuple(scan->xs_itup);
	}
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(row);
	UnregisterSnapshot(snapshot);
	index_close(index_rel, NoLock);
	table_close(rel, NoLock);
	return records;
}

/* Waits for another writer of the row.  Returns false if that one has replaced it. */
static bool
lock_row(Relation rel, const FlowRecord *record)
{
	HeapTupleData tuple = {.t_self = record->tuple->t_self};
	TM_FailureData failure;
	Buffer buffer;
	TM_Result result =
		heap_lock_tuple(rel, &tuple, GetCurrentCommandId(true), LockTupleNoKeyExclusive,
						LockWaitBlock, false, &buffer, &failure);

	ReleaseBuffer(buffer);
	if (result != TM_Ok && IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent update"));
	return result == TM_Ok;
}

/* Changes a row that flow_rows() has just returned, and that no one else can be changing. */
void
flow_record_update(const FlowRecord *record, const FlowChange *changes, int nchanges)
{
	Relation rel = table_open(record->tuple->t_tableOid, RowExclusiveLock);
	int *columns = palloc(nchanges * sizeof(int));
	Datum *values = palloc(nchanges * sizeof(Datum));
	bool *nulls = palloc(nchanges * sizeof(bool));

	for (int i = 0; i < nchanges; i++)
	{
		columns[i] = SPI_fnumber(record->desc, changes[i].column);
		if (SPI_gettypeid(record->desc, columns[i]) != changes[i].to.type)
			elog(ERROR, "no column \"%s\" of that type", changes[i].column);
		values[i] = changes[i].to.value;
		nulls[i] = changes[i].to.isnull;
		if (changes[i].adds)
			values[i] = Int64GetDatum(DatumGetInt64(values[i]) +
									  flow_record_int64(record, changes[i].column));
	}
	CatalogTupleUpdate(
		rel, &record->tuple->t_self,
		heap_modify_tuple_by_cols(record->tuple, record->desc, nchanges, columns, values, nulls));
	table_close(rel, NoLock);
}

/* Changes the row that has this key, which must exist. */
void
flow_rows_update(const char *index, const int32 *key, int ncolumns, const FlowChange *changes,
				 int nchanges)
{
	Relation rel = open_table_of(index, RowExclusiveLock);
	FlowRecord *record;

	do
	{
		record = flow_rows_first(NULL, index, key, ncolumns);
		if (record == NULL)
			elog(ERROR, "table \"%s\" lacks a row", RelationGetRelationName(rel));
	} while (!lock_row(rel, record));
	flow_record_update(record, changes, nchanges);
	table_close(rel, NoLock);
}
