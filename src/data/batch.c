/*
 * batch.c
 *		Rows in memory, one vector per column.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "base/compat.h"
#include "data/batch.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#define FIRST_CAPACITY 8

/* A descriptor with one more column. */
TupleDesc
flow_desc_extend(TupleDesc desc, const char *name, Oid type)
{
	TupleDesc longer = CreateTemplateTupleDesc(desc->natts + 1);

	for (int i = 1; i <= desc->natts; i++)
		TupleDescCopyEntry(longer, (AttrNumber) i, desc, (AttrNumber) i);
	TupleDescInitEntry(longer, (AttrNumber) longer->natts, name, type, -1, 0);
	return longer;
}

/* "nrows" is 0 for a batch that will be appended to. */
FlowBatch *
flow_batch_create(MemoryContext parent, TupleDesc desc, int nrows)
{
	MemoryContext context = AllocSetContextCreate(parent, "flow batch", ALLOCSET_SMALL_SIZES);
	FlowBatch *batch = MemoryContextAllocZero(context, offsetof(FlowBatch, columns) +
														   desc->natts * sizeof(FlowVector));

	batch->context = context;
	batch->desc = desc;
	batch->ncolumns = desc->natts;
	batch->nrows = nrows;
	for (int i = 0; i < desc->natts; i++)
	{
		batch->columns[i].typlen = TupleDescAttr(desc, i)->attlen;
		batch->columns[i].byval = TupleDescAttr(desc, i)->attbyval;
		batch->columns[i].typalign = TupleDescAttr(desc, i)->attalign;
	}
	return batch;
}

void
flow_batch_free(FlowBatch *batch)
{
	MemoryContextDelete(batch->context);
}

static void *
enlarge(FlowBatch *batch, void *vector, Size size)
{
	return vector ? repalloc(vector, size) : MemoryContextAlloc(batch->context, size);
}

static void
grow_vectors(FlowBatch *batch)
{
	int capacity = Max(FIRST_CAPACITY, batch->capacity * 4);

	for (int i = 0; i < batch->desc->natts; i++)
	{
		FlowVector *vector = &batch->columns[i];

		vector->values = enlarge(batch, vector->values, capacity * sizeof(Datum));
		vector->nulls = enlarge(batch, vector->nulls, capacity * sizeof(bool));
	}
	batch->capacity = capacity;
}

/* Copies a by-reference value into blocks that spare it a palloc header. */
Datum
flow_batch_keep(FlowBatch *batch, Datum value, int16 typlen)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	void *plain = stored;
	Size size = typlen;
	char *copy;

	if (typlen == -1)
	{
		if (unlikely(VARATT_IS_EXTERNAL(stored) || VARATT_IS_COMPRESSED(stored)))
			plain = detoast_attr(stored);
		size = VARSIZE_ANY(plain);
	}
	else if (typlen == -2)
		size = strlen(plain) + 1;

	if (unlikely(MAXALIGN(size) > batch->arena_free))
	{
		Size block = Max(MAXALIGN(size), Min(Max(batch->bytes, 256), FLOW_BATCH_BYTES / 16));

		batch->arena = MemoryContextAlloc(batch->context, block);
		batch->arena_free = block;
	}
	copy = memcpy(batch->arena, plain, size);
	batch->arena += MAXALIGN(size);
	batch->arena_free -= MAXALIGN(size);
	batch->bytes += size;

	if (plain != stored)
		pfree(plain);
	return PointerGetDatum(copy);
}

void
flow_batch_append(FlowBatch *batch, const Datum *values, const bool *nulls)
{
	int ncolumns = batch->ncolumns;
	int row = batch->nrows;

	if (unlikely(row == batch->capacity))
		grow_vectors(batch);

	for (int i = 0; i < ncolumns; i++)
	{
		FlowVector *vector = &batch->columns[i];

		vector->nulls[row] = nulls[i];
		vector->values[row] = vector->byval || nulls[i]
								  ? values[i]
								  : flow_batch_keep(batch, values[i], vector->typlen);
	}
	batch->bytes += ncolumns * sizeof(Datum);
	batch->nrows++;
}

/*
 * For a tuple that has all the batch's columns, none of them dropped.  A backfill
 * does this for every row, in half the time of heap_deform_tuple() and an append.
 */
void
flow_batch_append_tuple(FlowBatch *batch, HeapTuple tuple)
{
	const bits8 *present = HeapTupleHasNulls(tuple) ? tuple->t_data->t_bits : NULL;
	const char *data = GETSTRUCT(tuple);
	int ncolumns = batch->ncolumns;
	int row = batch->nrows;
	Size offset = 0;

	if (unlikely(row == batch->capacity))
		grow_vectors(batch);

	for (int i = 0; i < ncolumns; i++)
	{
		FlowVector vector = batch->columns[i];
		bool isnull = present != NULL && att_isnull(i, present);

		vector.nulls[row] = isnull;
		if (unlikely(isnull))
			vector.values[row] = 0;
		else if (vector.byval)
		{
			offset = att_align_nominal(offset, vector.typalign);
			vector.values[row] = fetch_att(data + offset, true, vector.typlen);
			offset += vector.typlen;
		}
		else
		{
			offset = att_align_pointer(offset, vector.typalign, vector.typlen, data + offset);
			vector.values[row] =
				flow_batch_keep(batch, PointerGetDatum(data + offset), vector.typlen);
			offset = att_addlength_pointer(offset, vector.typlen, data + offset);
		}
	}
	batch->bytes += ncolumns * sizeof(Datum);
	batch->nrows++;
}

/* Reads the first "ncolumns" columns of a row. */
void
flow_batch_get_row(const FlowBatch *batch, int row, int ncolumns, Datum *values, bool *nulls)
{
	for (int i = 0; i < ncolumns; i++)
	{
		const FlowVector *vector = flow_batch_vector(batch, i);

		values[i] = vector->values[row];
		nulls[i] = vector->nulls[row];
	}
}

/* Copies a row from a batch with the same columns. */
void
flow_batch_append_from(FlowBatch *batch, const FlowBatch *from, int row)
{
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	flow_batch_get_row(from, row, from->desc->natts, values, nulls);
	flow_batch_append(batch, values, nulls);
}

/* A batch of some rows of another, whose values it shares. */
FlowBatch *
flow_batch_select(const FlowBatch *from, const int *rows, int nrows)
{
	FlowBatch *batch = flow_batch_create(CurrentMemoryContext, from->desc, nrows);

	for (int i = 0; i < from->ncolumns; i++)
	{
		FlowVector vector = from->columns[i];
		Datum *values = flow_batch_new_vector(batch, i);

		for (int row = 0; row < nrows; row++)
			values[row] = vector.values[rows[row]];
		if (memchr(vector.nulls, true, from->nrows) == NULL)
			continue;
		for (int row = 0; row < nrows; row++)
			batch->columns[i].nulls[row] = vector.nulls[rows[row]];
	}
	return batch;
}

/* The reverse: puts the rows of "from", which now belongs to "batch", in these places. */
void
flow_batch_scatter(FlowBatch *batch, const FlowBatch *from, const int *rows)
{
	for (int i = 0; i < from->ncolumns; i++)
	{
		FlowVector source = *flow_batch_vector(from, i);
		FlowVector target;

		if (batch->columns[i].values == NULL)
			flow_batch_new_vector(batch, i);
		target = batch->columns[i];
		for (int row = 0, nrows = from->nrows; row < nrows; row++)
		{
			target.values[rows[row]] = source.values[row];
			target.nulls[rows[row]] = source.nulls[row];
		}
	}
	MemoryContextSetParent(from->context, batch->context);
}

/* The bytes of data in some rows' leading columns.  For a packed vector, an estimate for all rows. */
Size
flow_batch_size(const FlowBatch *batch, int ncolumns, int first, int count)
{
	Size size = 0;

	for (int i = 0; i < ncolumns; i++)
	{
		const FlowVector *vector = &batch->columns[i];

		if (vector->typlen > 0 && !TupleDescAttr(batch->desc, i)->attisdropped)
			size += (Size) vector->typlen * count;
		if (vector->typlen == -1 && vector->packed != 0)
			size += Max(
				(int64) toast_raw_datum_size(vector->packed) - (int64) count * (VARHDRSZ + 1), 0);
		for (int row = first; vector->typlen == -1 && vector->packed == 0 && row < first + count;
			 row++)
			size +=
				vector->nulls[row] ? 0 : VARSIZE_ANY_EXHDR(DatumGetPointer(vector->values[row]));
	}
	return size;
}

/* A row's leading columns as a value of the row type that "desc" describes. */
Datum
flow_batch_row_datum(const FlowBatch *batch, int row, TupleDesc desc)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	flow_batch_get_row(batch, row, desc->natts, values, nulls);
	return PointerGetDatum(heap_form_tuple(desc, values, nulls)->t_data);
}

/* Gives a column a vector with no NULLs, whose values the caller sets. */
Datum *
flow_batch_new_vector(FlowBatch *batch, int column)
{
	FlowVector *vector = &batch->columns[column];

	vector->values = MemoryContextAlloc(batch->context, batch->nrows * sizeof(Datum));
	vector->nulls = MemoryContextAllocZero(batch->context, batch->nrows * sizeof(bool));
	return vector->values;
}

/* Sets a whole column to one value, which is not copied. */
void
flow_batch_fill(FlowBatch *batch, int column, Datum value, bool isnull)
{
	Datum *values = flow_batch_new_vector(batch, column);
	int nrows = batch->nrows;

	for (int row = 0; row < nrows; row++)
		values[row] = value;
	if (isnull)
		memset(batch->columns[column].nulls, true, nrows);
}
