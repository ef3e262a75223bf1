/*
 * chunk.c
 *		The columns of a log, and chunks to and from its rows.
 *
 * A row must fit a page even when all its arrays are toasted.  So those of a wide
 * stream that have no room are the fields of one composite value, "#rest".
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "base/catalog.h"
#include "base/compat.h"
#include "base/expression.h"
#include "base/time.h"
#include "data/compute.h"
#include "data/convert.h"
#include "data/pack.h"
#include "funcapi.h"
#include "store/log.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

/* The leading columns, as flow.log_header() lists them.  One array per stream column follows. */
enum
{
	COL_POSITION,
	COL_ROWS,
	COL_SPILLED,
	COL_ARRIVAL,
	COL_ARRIVALS,
	COL_TIME_COLUMN,
	COL_EVENT_TIMES,
	COL_GREATEST,
	COL_LAG,
	COL_WATERMARK,
	COL_WATERMARKS,
	COL_UNREAD_FROM,
	COL_FLAGS,
	COL_ORIGINS,
	COL_PATHS,
	COL_CONTINUES,
	COL_IDLE,
	COL_ENDED,
	COL_SLICES,
	COL_SLICING,
	COL_OFFSETS,
	HEADER_COLUMNS
};

#define data_columns(log) ((log)->table_desc->natts - HEADER_COLUMNS)

static void
describe_stored_rows(FlowLog *log)
{
	int rest = flow_find_column(log->table_desc, "#rest");
	int ncolumns = data_columns(log);

	log->rest_column = rest < 0 ? -1 : rest - HEADER_COLUMNS;
	if (rest >= 0)
	{
		log->rest_desc =
			lookup_rowtype_tupdesc_copy(TupleDescAttr(log->table_desc, rest)->atttypid, -1);
		ncolumns += log->rest_desc->natts;
	}

	log->stored_desc = CreateTemplateTupleDesc(ncolumns);
	log->element_types = palloc(ncolumns * sizeof(Oid));
	for (int i = 0; i < ncolumns; i++)
	{
		Form_pg_attribute array = i < data_columns(log)
									  ? TupleDescAttr(log->table_desc, HEADER_COLUMNS + i)
									  : TupleDescAttr(log->rest_desc, i - data_columns(log));
		bool unused = array->attisdropped || i == log->rest_column;

		log->element_types[i] = unused ? BOOLOID : get_element_type(array->atttypid);
		TupleDescInitEntry(log->stored_desc, (AttrNumber) (i + 1), NameStr(array->attname),
						   getBaseType(log->element_types[i]), -1, 0);
		TupleDescAttr(log->stored_desc, i)->attisdropped = unused;
	}
}

/*
 * Describes and locks a source's log.  The result can be kept
 * for as long as the table's columns stay the same.
 */
FlowLog *
flow_log_open(int32 source, LOCKMODE lockmode)
{
	Relation rel = try_relation_open(flow_find_relation(psprintf("log_%d", source)), lockmode);
	FlowLog *log;

	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table \"flow.log_%d\" does not exist", source),
				errhint("Call flow.reset_pipeline() or flow.drop_pipeline()."));

	log = palloc0(sizeof(FlowLog));
	log->id = source;
	log->relid = RelationGetRelid(rel);
	log->index = flow_primary_key_index(rel);
	log->table_desc = CreateTupleDescCopy(RelationGetDescr(rel));
	describe_stored_rows(log);
	relation_close(rel, NoLock);
	return log;
}

/* For each column of "row_desc", the stored column of that name; -1 for a dropped one. */
int *
flow_log_match_columns(const FlowLog *log, TupleDesc row_desc)
{
	int *stored_columns = palloc(row_desc->natts * sizeof(int));

	for (int i = 0; i < row_desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(row_desc, i);
		int stored = flow_find_column(log->stored_desc, NameStr(attr->attname));

		stored_columns[i] = attr->attisdropped ? -1 : stored;
		if (!attr->attisdropped &&
			(stored < 0 ||
			 TupleDescAttr(log->stored_desc, stored)->atttypid != getBaseType(attr->atttypid)))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table \"flow.%s\" has no place for column \"%s\" of type %s",
						   get_rel_name(log->relid), NameStr(attr->attname),
						   format_type_be(attr->atttypid)),
					errhint("Call flow.start_pipeline() to bring it up to date."));
	}
	return stored_columns;
}

FlowChunk
flow_chunk_empty(void)
{
	return (FlowChunk){
		.arrival = FLOW_TIME_MIN, .greatest = FLOW_TIME_MIN, .watermark = FLOW_TIME_MIN};
}

static Datum
form_rest(const FlowLog *log, Datum *arrays)
{
	bool nulls[MaxHeapAttributeNumber];

	for (int i = 0; i < log->rest_desc->natts; i++)
		nulls[i] = arrays[i] == 0;
	return HeapTupleGetDatum(heap_form_tuple(log->rest_desc, arrays, nulls));
}

/* One for each column of "stored_desc"; 0 where the chunk has none. */
Datum *
flow_chunk_arrays(const FlowLog *log, const FlowChunk *chunk)
{
	bool nulls[MaxHeapAttributeNumber];
	Datum *arrays;

	if (log->rest_column < 0)
		return chunk->arrays;
	arrays = memcpy(palloc0(log->stored_desc->natts * sizeof(Datum)), chunk->arrays,
					data_columns(log) * sizeof(Datum));
	if (arrays[log->rest_column] != 0)
		flow_deform_row(arrays[log->rest_column], log->rest_desc, &arrays[data_columns(log)],
						nulls);
	return arrays;
}

/*
 * Gives a chunk the rows of a batch.  "stored_columns" maps its first "ncolumns",
 * as from flow_log_match_columns(); NULL means that they are the stored ones.
 */
void
flow_chunk_pack(const FlowLog *log, FlowChunk *chunk, const FlowBatch *batch, int ncolumns,
				const int *stored_columns)
{
	chunk->nrows = batch->nrows;
	if (batch->nrows == 0)
		return;

	chunk->arrays = palloc0(log->stored_desc->natts * sizeof(Datum));
	for (int i = 0; i < ncolumns; i++)
	{
		int stored = stored_columns ? stored_columns[i] : i;

		if (!TupleDescAttr(batch->desc, i)->attisdropped)
			chunk->arrays[stored] =
				flow_pack(&batch->columns[i], batch->nrows, log->element_types[stored],
						  TupleDescAttr(log->stored_desc, stored)->attalign);
	}
	if (log->rest_column >= 0)
		chunk->arrays[log->rest_column] = form_rest(log, &chunk->arrays[data_columns(log)]);
}

/*
 * Sets the leading columns of a batch, made with the chunk's number of rows, for flow_batch_vector().
 * "stored_columns" is from flow_log_match_columns().  Defaults are users' code.
 */
void
flow_chunk_unpack(const FlowLog *log, const FlowChunk *chunk, FlowBatch *batch, TupleDesc row_desc,
				  const int *stored_columns)
{
	const Datum *arrays = flow_chunk_arrays(log, chunk);

	for (int i = 0; i < row_desc->natts; i++)
	{
		if (stored_columns[i] >= 0 && arrays[stored_columns[i]] != 0)
			flow_unpack_later(batch, i, arrays[stored_columns[i]]);
		else
			flow_batch_fill(batch, i, 0, true);
	}
	for (int i = 0; i < row_desc->natts; i++)
	{
		if (stored_columns[i] >= 0 && arrays[stored_columns[i]] == 0)
			flow_compute_default(batch, row_desc, i);
	}
}

HeapTuple
flow_chunk_to_tuple(const FlowLog *log, const FlowChunk *chunk)
{
	int natts = log->table_desc->natts;
	Datum *values = palloc0(natts * sizeof(Datum));
	bool *nulls = palloc0(natts * sizeof(bool));

	values[COL_POSITION] = Int64GetDatum(chunk->position);
	values[COL_ROWS] = Int32GetDatum(chunk->nrows);
	values[COL_SPILLED] = chunk->spilled;
	values[COL_ARRIVAL] = TimestampTzGetDatum(chunk->arrival);
	values[COL_ARRIVALS] = chunk->arrivals;
	values[COL_TIME_COLUMN] = chunk->time_column ? CStringGetTextDatum(chunk->time_column) : 0;
	values[COL_EVENT_TIMES] = chunk->event_times;
	values[COL_GREATEST] = TimestampTzGetDatum(chunk->greatest);
	values[COL_LAG] = Int64GetDatum(chunk->lag);
	values[COL_WATERMARK] = TimestampTzGetDatum(chunk->watermark);
	values[COL_WATERMARKS] = chunk->watermarks;
	values[COL_UNREAD_FROM] = TimestampTzGetDatum(chunk->unread_from);
	values[COL_FLAGS] = chunk->flags;
	values[COL_ORIGINS] = chunk->origins;
	values[COL_PATHS] = chunk->paths;
	values[COL_CONTINUES] = BoolGetDatum(chunk->continues);
	values[COL_IDLE] = BoolGetDatum(chunk->idle);
	values[COL_ENDED] = BoolGetDatum(chunk->ended);
	values[COL_SLICES] = chunk->slices;
	values[COL_SLICING] = Int32GetDatum(chunk->slicing);
	values[COL_OFFSETS] = chunk->offsets;
	if (chunk->arrays != NULL)
		memcpy(&values[HEADER_COLUMNS], chunk->arrays, (natts - HEADER_COLUMNS) * sizeof(Datum));

	for (int i = 0; i < natts; i++)
		nulls[i] = values[i] == 0 &&
				   (i >= HEADER_COLUMNS || TupleDescAttr(log->table_desc, i)->attlen == -1);
	nulls[COL_UNREAD_FROM] = !chunk->backfill;
	nulls[COL_SLICING] = chunk->slices == 0;

	return heap_form_tuple(log->table_desc, values, nulls);
}

/* The chunk points into the tuple. */
void
flow_chunk_from_tuple(const FlowLog *log, HeapTuple tuple, FlowChunk *chunk)
{
	int natts = log->table_desc->natts;
	Datum *values = palloc(natts * sizeof(Datum));
	bool *nulls = palloc(natts * sizeof(bool));

	/* This sets NULLs to 0. */
	heap_deform_tuple(tuple, log->table_desc, values, nulls);

	*chunk = (FlowChunk){
		.position = DatumGetInt64(values[COL_POSITION]),
		.nrows = DatumGetInt32(values[COL_ROWS]),
		.spilled = values[COL_SPILLED],
		.arrival = DatumGetTimestampTz(values[COL_ARRIVAL]),
		.arrivals = values[COL_ARRIVALS],
		.time_column = nulls[COL_TIME_COLUMN] ? NULL : TextDatumGetCString(values[COL_TIME_COLUMN]),
		.event_times = values[COL_EVENT_TIMES],
		.greatest = DatumGetTimestampTz(values[COL_GREATEST]),
		.lag = DatumGetInt64(values[COL_LAG]),
		.watermark = DatumGetTimestampTz(values[COL_WATERMARK]),
		.watermarks = values[COL_WATERMARKS],
		.backfill = !nulls[COL_UNREAD_FROM],
		.unread_from = DatumGetTimestampTz(values[COL_UNREAD_FROM]),
		.flags = values[COL_FLAGS],
		.origins = values[COL_ORIGINS],
		.paths = values[COL_PATHS],
		.continues = DatumGetBool(values[COL_CONTINUES]),
		.idle = DatumGetBool(values[COL_IDLE]),
		.ended = DatumGetBool(values[COL_ENDED]),
		.slices = values[COL_SLICES],
		.slicing = DatumGetInt32(values[COL_SLICING]),
		.offsets = values[COL_OFFSETS],
		.arrays = &values[HEADER_COLUMNS],
		.tid = tuple->t_self,
	};
}
