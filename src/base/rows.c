/*
 * rows.c
 *		Rows of flow's own tables, by an index of integers, with no SQL.
 *
 * Starting the executor takes ten times as long as finding a row, and every
 * epoch and every look of flow.wait() needs a dozen.  All else uses flow_sql().
 * Nothing here checks rights or fires triggers.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "base/rows.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "executor/spi.h"
#include "storage/bufmgr.h"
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

/* Returns a list of FlowRecord.  With no snapshot, it sees what a new statement would. */
List *
flow_rows(Snapshot snapshot, const char *index, const int32 *key, int ncolumns)
{
	Relation rel = open_table_of(index, AccessShareLock);
	Relation index_rel = index_open(flow_find_relation(index), AccessShareLock);
	ScanKeyData scan_keys[MAX_KEY_COLUMNS];
	TupleDesc desc = NULL;
	List *records = NIL;
	SysScanDesc scan;
	HeapTuple tuple;

	Assert(ncolumns <= MAX_KEY_COLUMNS);
	for (int i = 0; i < ncolumns; i++)
		ScanKeyInit(&scan_keys[i], index_rel->rd_index->indkey.values[i], BTEqualStrategyNumber,
					F_INT4EQ, Int32GetDatum(key[i]));
	if (snapshot == NULL)
		CommandCounterIncrement();
	snapshot = RegisterSnapshot(snapshot ? snapshot : GetTransactionSnapshot());

	scan = systable_beginscan_ordered(rel, index_rel, snapshot, ncolumns, scan_keys);
	while ((tuple = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL)
	{
		FlowRecord *record = palloc(sizeof(FlowRecord));

		if (desc == NULL)
			desc = CreateTupleDescCopy(RelationGetDescr(rel));
		*record = (FlowRecord){desc, heap_copytuple(tuple)};
		records = lappend(records, record);
	}
	systable_endscan_ordered(scan);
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
