/*
 * batch.h
 *		Rows in memory, one vector per column.
 */
#ifndef FLOW_BATCH_H
#define FLOW_BATCH_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "base/time.h"
#include "nodes/primnodes.h"

/* A batch of this size is worth writing as a chunk or to a sink. */
#define FLOW_BATCH_ROWS 8192
#define FLOW_BATCH_BYTES ((Size) 1024 * 1024)

typedef struct FlowVector
{
	Datum *values;
	bool *nulls;
	int16 typlen;
	bool byval;
	char typalign;
	Datum packed; /* with no values yet: a compressed array of them; see flow_batch_vector() */
} FlowVector;

/*
 * A batch is either appended to row by row, or made with its number of rows and
 * given whole vectors.  Lowering "nrows" takes appended rows back.  Values are
 * never toasted, but may have short headers.
 */
typedef struct FlowBatch
{
	MemoryContext context; /* holds the batch and its values, but not "desc" */
	TupleDesc desc;
	int ncolumns;
	int nrows;
	int capacity;
	Size bytes; /* of appended rows, or that the packed vectors will take */
	char *arena;
	Size arena_free;
	FlowVector columns[FLEXIBLE_ARRAY_MEMBER];
} FlowBatch;

extern TupleDesc flow_desc_extend(TupleDesc desc, const char *name, Oid type);
extern FlowBatch *flow_batch_create(MemoryContext parent, TupleDesc desc, int nrows);
extern void flow_batch_free(FlowBatch *batch);
extern void flow_batch_append(FlowBatch *batch, const Datum *values, const bool *nulls);
extern void flow_batch_append_tuple(FlowBatch *batch, HeapTuple tuple);
extern void flow_batch_get_row(const FlowBatch *batch, int row, int ncolumns, Datum *values,
							   bool *nulls);
extern void flow_batch_append_from(FlowBatch *batch, const FlowBatch *from, int row);
extern FlowBatch *flow_batch_select(const FlowBatch *from, const int *rows, int nrows);
extern void flow_batch_scatter(FlowBatch *batch, const FlowBatch *from, const int *rows);
extern Size flow_batch_size(const FlowBatch *batch, int ncolumns, int first, int count);
extern Datum flow_batch_row_datum(const FlowBatch *batch, int row, TupleDesc desc);

extern Datum *flow_batch_new_vector(FlowBatch *batch, int column);
extern void flow_batch_fill(FlowBatch *batch, int column, Datum value, bool isnull);
extern Datum flow_batch_keep(FlowBatch *batch, Datum value, int16 typlen);

/* In data/pack.c. */
extern void flow_batch_unpack_vector(FlowBatch *batch, int column);

/* A stream's columns in a reader's batch are read through this: most handlers need few of them. */
static inline const FlowVector *
flow_batch_vector(const FlowBatch *batch, int column)
{
	if (unlikely(batch->columns[column].packed != 0))
		flow_batch_unpack_vector(unconstify(FlowBatch *, batch), column);
	return &batch->columns[column];
}

/* A time from a vector of them; FLOW_TIME_MIN if it is NULL or infinite. */
static inline TimestampTz
flow_vector_time(const FlowVector *vector, int row)
{
	TimestampTz time = DatumGetTimestampTz(vector->values[row]);

	return vector->nulls[row] || time == FLOW_TIME_MAX ? FLOW_TIME_MIN : time;
}

static inline bool
flow_batch_is_full(const FlowBatch *batch)
{
	return batch->nrows >= FLOW_BATCH_ROWS || batch->bytes >= FLOW_BATCH_BYTES;
}

#endif /* FLOW_BATCH_H */
