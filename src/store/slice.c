/*
 * slice.c
 *		Chunks whose rows are stored in slices, by the hash of a reader's key.
 *
 * If every partition unpacked every chunk, more partitions would mostly add work.
 * So where a reader has several, a large chunk is only a header, and lists
 * further rows of the log's table: one for each range of that reader's hash.  A
 * slice says at which offset in the chunk each of its rows is.  Positions, ids
 * and order are thus those of a whole chunk, and any other reader, or the same
 * one with a new key, puts the slices together again.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "base/catalog.h"
#include "base/expression.h"
#include "base/shmem.h"
#include "data/pack.h"
#include "store/slice.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* As many as a pipeline can have workers. */
#define MAX_SLICES 32

/* Storing and fetching a slice costs as much as a few hundred rows do. */
#define MIN_SLICE_ROWS 512
#define FULL_SLICE_ROWS 1024

/* The columns of flow.slicing. */
enum
{
	COL_LOG,
	COL_ID,
	COL_PARTITIONS,
	COL_COLUMNS,
	COL_READERS,
	SLICING_COLUMNS
};

static FlowSlicing *
read_slicing(const FlowLog *log, const Datum *values)
{
	FlowSlicing *slicing = palloc(sizeof(FlowSlicing));
	TupleDesc key_desc;
	Datum *names;
	int ncolumns;

	deconstruct_array(DatumGetArrayTypeP(values[COL_COLUMNS]), TEXTOID, -1, false, TYPALIGN_INT,
					  &names, NULL, &ncolumns);
	key_desc = CreateTemplateTupleDesc(ncolumns);
	for (int i = 0; i < ncolumns; i++)
	{
		int stored = flow_find_column(log->stored_desc, TextDatumGetCString(names[i]));

		if (stored < 0)
			return NULL;
		slicing->stored_columns[i] = stored;
		TupleDescCopyEntry(key_desc, (AttrNumber) (i + 1), log->stored_desc,
						   (AttrNumber) (stored + 1));
	}
	slicing->id = DatumGetInt32(values[COL_ID]);
	slicing->partitions = Min(DatumGetInt32(values[COL_PARTITIONS]), MAX_SLICES);
	slicing->key_type = flow_key_type_create(key_desc);
	return slicing;
}

/* For a writer, which may be a producer: so no SQL.  A slicing that is out of date only costs time. */
void
flow_log_load_slicing(FlowLog *log)
{
	Relation rel = table_open(flow_find_relation("slicing"), AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, COL_LOG + 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(log->id));
	scan = systable_beginscan(rel, flow_primary_key_index(rel), true, SnapshotSelf, 1, &key);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
	{
		Datum values[SLICING_COLUMNS];
		bool nulls[SLICING_COLUMNS];

		heap_deform_tuple(tuple, RelationGetDescr(rel), values, nulls);
		log->slicing = read_slicing(log, values);

		/* The clock may be behind the one that numbered the stored slices. */
		flow_next_ticket(flow_log_last_slice(log) - FLOW_FIRST_SLICE);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
}

/* As flow_batch_is_full(), but large enough for all the slices. */
bool
flow_log_batch_is_full(const FlowLog *log, const FlowBatch *batch)
{
	int scale =
		log->slicing ? Max(log->slicing->partitions * FULL_SLICE_ROWS / FLOW_BATCH_ROWS, 1) : 1;

	return batch->nrows >= FLOW_BATCH_ROWS * scale || batch->bytes >= FLOW_BATCH_BYTES * scale;
}

/* The ranges are those that flow.repartition() gives as many partitions. */
static inline int
slice_of(uint32 hash, int nslices)
{
	return (int) ((((uint64) hash + 1) * nslices - 1) >> 32);
}

/* Sets "rows" to the batch's rows, slice by slice, and "ends" to where each slice's end. */
static void
group_rows(const FlowSlicing *slicing, const FlowBatch *batch, const int *stored_columns,
		   int nslices, int *rows, int *ends)
{
	FlowVector keys[FLOW_MAX_KEY_COLUMNS];
	Datum *slices = palloc(batch->nrows * sizeof(Datum));
	int counts[MAX_SLICES] = {0};

	for (int i = 0; i < slicing->key_type->ncolumns; i++)
	{
		int column = stored_columns ? 0 : slicing->stored_columns[i];

		while (stored_columns && stored_columns[column] != slicing->stored_columns[i])
			column++;
		keys[i] = batch->columns[column];
	}
	flow_key_hash_batch(slicing->key_type, keys, batch->nrows, slices);

	for (int row = 0; row < batch->nrows; row++)
	{
		slices[row] = slice_of(DatumGetUInt32(slices[row]), nslices);
		counts[slices[row]]++;
	}
	for (int i = 0, start = 0; i < nslices; start += counts[i++])
		ends[i] = start;
	for (int row = 0; row < batch->nrows; row++)
		rows[ends[slices[row]]++] = row;
	pfree(slices);
}

static Datum
pack_offsets(const int *rows, int nrows)
{
	FlowVector offsets = {palloc(nrows * sizeof(Datum)), NULL, sizeof(int16), true};

	for (int i = 0; i < nrows; i++)
		offsets.values[i] = Int16GetDatum((int16) rows[i]);
	return flow_pack(&offsets, nrows, INT2OID, TYPALIGN_SHORT);
}

/*
 * Gives a chunk the rows of a batch, in slices if the log has a slicing and there
 * are enough.  flow_log_insert() stores those with it.  "stored_columns" is as for
 * flow_chunk_pack(), which the packer calls.
 */
void
flow_chunk_slice(const FlowLog *log, FlowChunk *chunk, const FlowBatch *batch,
				 const int *stored_columns, FlowPacker pack, void *arg)
{
	int nslices = log->slicing ? Min(log->slicing->partitions, batch->nrows / MIN_SLICE_ROWS) : 0;
	Datum positions[MAX_SLICES];
	int ends[MAX_SLICES];
	int *rows;

	if (nslices < 2 || batch->nrows > PG_INT16_MAX + 1)
	{
		pack(arg, chunk, batch);
		return;
	}

	rows = palloc(batch->nrows * sizeof(int));
	group_rows(log->slicing, batch, stored_columns, nslices, rows, ends);
	for (int i = 0, start = 0; i < nslices; start = ends[i++])
	{
		FlowBatch *selected = flow_batch_select(batch, &rows[start], ends[i] - start);
		FlowChunk *slice = palloc(sizeof(FlowChunk));

		*slice = flow_chunk_empty();
		slice->position = FLOW_FIRST_SLICE + flow_next_ticket(0);
		if (selected->nrows > 0)
		{
			slice->offsets = pack_offsets(&rows[start], selected->nrows);
			pack(arg, slice, selected);
		}
		flow_batch_free(selected);
		positions[i] = Int64GetDatum(slice->position);
		chunk->unstored = lappend(chunk->unstored, slice);
	}
	chunk->nrows = batch->nrows;
	chunk->slicing = log->slicing->id;
	chunk->slices = PointerGetDatum(construct_array(positions, nslices, INT8OID, sizeof(int64),
													FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

/*
 * What holds a chunk's rows, as a list of FlowChunk with at least one each: its
 * slices for a range of the slicing's hash or, if it has none, itself.
 */
List *
flow_chunk_parts(const FlowLog *log, Snapshot snapshot, FlowChunk *chunk, FlowKeyRange range)
{
	ArrayType *slices;
	List *parts = NIL;

	if (chunk->slices == 0)
		return chunk->nrows > 0 ? list_make1(chunk) : NIL;

	slices = DatumGetArrayTypeP(chunk->slices);
	for (int i = slice_of(range.lower, ARR_DIMS(slices)[0]);
		 i <= slice_of(range.upper, ARR_DIMS(slices)[0]); i++)
	{
		FlowChunk *slice = palloc(sizeof(FlowChunk));

		flow_log_fetch_slice(log, snapshot, ((int64 *) ARR_DATA_PTR(slices))[i], slice);
		if (slice->nrows > 0)
			parts = lappend(parts, slice);
	}
	return parts;
}

/* Where each of a part's rows is in its chunk. */
int *
flow_part_offsets(const FlowChunk *part)
{
	ArrayType *array = part->offsets ? DatumGetArrayTypeP(part->offsets) : NULL;
	const int16 *stored = array ? (int16 *) ARR_DATA_PTR(array) : NULL;
	int *offsets = palloc(part->nrows * sizeof(int));

	for (int row = 0, nrows = part->nrows; row < nrows; row++)
		offsets[row] = stored ? stored[row] : row;
	return offsets;
}
