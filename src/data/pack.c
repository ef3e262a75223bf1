/*
 * pack.c
 *		Vectors to and from ordinary one-dimensional arrays.
 *
 * Every logged value passes through here twice, so the two common shapes,
 * by-value types and varlenas with no NULLs, bypass construct_md_array() and
 * deconstruct_array(), which take several times as long.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/toast_compression.h"
#include "access/toast_internals.h"
#include "access/tupmacs.h"
#include "base/compat.h"
#include "catalog/pg_type_d.h"
#include "data/pack.h"
#include "utils/array.h"
#include "utils/datum.h"

/* Smaller arrays are not worth compressing. */
#define COMPRESS_FROM 512

static inline bool
is_stored_as_datums(const FlowVector *vector)
{
	return vector->byval && vector->typlen == sizeof(Datum);
}

static ArrayType *
make_array(int nrows, Oid element_type, Size data_size)
{
	Size size = ARR_OVERHEAD_NONULLS(1) + data_size;
	ArrayType *array = memset(palloc(size), 0, ARR_OVERHEAD_NONULLS(1));

	SET_VARSIZE(array, size);
	array->ndim = 1;
	array->elemtype = element_type;
	ARR_DIMS(array)[0] = nrows;
	ARR_LBOUND(array)[0] = 1;
	return array;
}

/* Are its values as close together in an array as in C? */
static inline bool
is_dense(const FlowVector *vector, char typalign)
{
	return vector->byval && att_align_nominal(vector->typlen, typalign) == vector->typlen;
}

static ArrayType *
pack_dense(const FlowVector *vector, int nrows, Oid element_type)
{
	Size typlen = vector->typlen;
	ArrayType *array = make_array(nrows, element_type, nrows * typlen);
	char *data = ARR_DATA_PTR(array);

	if (is_stored_as_datums(vector))
		memcpy(data, vector->values, nrows * sizeof(Datum));
	else
	{
		for (int row = 0; row < nrows; row++)
			store_att_byval(data + row * typlen, vector->values[row], (int) typlen);
	}
	return array;
}

static ArrayType *
pack_varlenas(const Datum *values, int nrows, Oid element_type)
{
	Size data_size = 0;
	ArrayType *array;
	char *next;

	for (int row = 0; row < nrows; row++)
		data_size += INTALIGN(VARHDRSZ + VARSIZE_ANY_EXHDR(DatumGetPointer(values[row])));

	array = make_array(nrows, element_type, data_size);
	next = ARR_DATA_PTR(array);
	for (int row = 0; row < nrows; row++)
	{
		const char *value = DatumGetPointer(values[row]);
		Size length = VARSIZE_ANY_EXHDR(value);

		/* The padding, which lies in the last word. */
		((int32 *) next)[INTALIGN(length) / sizeof(int32)] = 0;
		SET_VARSIZE(next, VARHDRSZ + length);
		memcpy(VARDATA(next), VARDATA_ANY(value), length);
		next += INTALIGN(VARHDRSZ + length);
	}
	return array;
}

/*
 * Compressing here, and not in the toaster, lets a parallel worker do it.  Only
 * lz4 is faster than writing the bytes.
 */
static Datum
compress_array(ArrayType *array)
{
#ifdef USE_LZ4
	if (VARSIZE(array) >= COMPRESS_FROM)
	{
		Datum compressed = toast_compress_datum(PointerGetDatum(array), TOAST_LZ4_COMPRESSION);

		if (DatumGetPointer(compressed) != NULL)
		{
			pfree(array);
			return compressed;
		}
	}
#endif
	return PointerGetDatum(array);
}

/* "nulls" may be NULL if there are none. */
ArrayType *
flow_pack_plain(const FlowVector *vector, int nrows, Oid element_type, char typalign)
{
	bool has_nulls = vector->nulls != NULL && memchr(vector->nulls, true, nrows) != NULL;
	int lower_bound = 1;
	ArrayType *array;

	Assert(nrows > 0);
	if (!has_nulls && is_dense(vector, typalign))
		array = pack_dense(vector, nrows, element_type);
	else if (!has_nulls && vector->typlen == -1 && typalign == TYPALIGN_INT)
		array = pack_varlenas(vector->values, nrows, element_type);
	else
	{
		/* construct_md_array() overwrites short varlenas with pointers to copies. */
		Datum *values =
			memcpy(palloc(nrows * sizeof(Datum)), vector->values, nrows * sizeof(Datum));

		array =
			construct_md_array(values, has_nulls ? vector->nulls : NULL, 1, &nrows, &lower_bound,
							   element_type, vector->typlen, vector->byval, typalign);
	}
	return array;
}

/* The result may be compressed. */
Datum
flow_pack(const FlowVector *vector, int nrows, Oid element_type, char typalign)
{
	return compress_array(flow_pack_plain(vector, nrows, element_type, typalign));
}

Datum
flow_pack_times(const Datum *times, int nrows)
{
	FlowVector vector = {unconstify(Datum *, times), NULL, sizeof(int64), FLOAT8PASSBYVAL};

	return flow_pack(&vector, nrows, TIMESTAMPTZOID, TYPALIGN_DOUBLE);
}

/* As an array of the column's own type. */
Datum
flow_pack_column(const FlowBatch *batch, int column)
{
	Form_pg_attribute attr = TupleDescAttr(batch->desc, column);

	return flow_pack(&batch->columns[column], batch->nrows, attr->atttypid, attr->attalign);
}

/* The same, or 0 if all its values are. */
Datum
flow_pack_flags(const FlowBatch *batch, int column)
{
	Assert(batch->columns[column].typlen == sizeof(int16));
	for (int row = 0; row < batch->nrows; row++)
	{
		if (batch->columns[column].values[row] != 0)
			return flow_pack_column(batch, column);
	}
	return 0;
}

/* Gives the batch's column the elements of an array of its type. */
void
flow_unpack(FlowBatch *batch, int column, Datum stored)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	FlowVector *vector = &batch->columns[column];
	char typalign = TupleDescAttr(batch->desc, column)->attalign;
	ArrayType *array = DatumGetArrayTypePCopy(stored);
	int nrows = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));

	if (nrows != batch->nrows)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a chunk of %d rows has an array of %d", batch->nrows, nrows));

	if (!ARR_HASNULL(array) && is_stored_as_datums(vector))
	{
		vector->values = (Datum *) ARR_DATA_PTR(array);
		vector->nulls = palloc0(nrows * sizeof(bool));
	}
	else if (!ARR_HASNULL(array) && is_dense(vector, typalign))
	{
		Datum *values = flow_batch_new_vector(batch, column);
		const char *data = ARR_DATA_PTR(array);
		Size typlen = vector->typlen;

		for (int row = 0; row < nrows; row++)
			values[row] = fetch_att(data + row * typlen, true, (int) typlen);
	}
	else if (!ARR_HASNULL(array) && vector->typlen == -1 && typalign == TYPALIGN_INT)
	{
		Datum *values = flow_batch_new_vector(batch, column);
		char *next = ARR_DATA_PTR(array);

		for (int row = 0; row < nrows; row++)
		{
			values[row] = PointerGetDatum(next);
			next += INTALIGN(VARSIZE(next));
		}
	}
	else
		deconstruct_array(array, ARR_ELEMTYPE(array), vector->typlen, vector->byval, typalign,
						  &vector->values, &vector->nulls, &nrows);

	MemoryContextSwitchTo(caller);
}

/* The same, but a compressed array is only fetched, until flow_batch_vector() asks for it. */
void
flow_unpack_later(FlowBatch *batch, int column, Datum stored)
{
	struct varlena *array = (struct varlena *) DatumGetPointer(stored);
	MemoryContext caller;

	if (toast_get_compression_id(array) == TOAST_INVALID_COMPRESSION_ID)
	{
		flow_unpack(batch, column, stored);
		return;
	}
	caller = MemoryContextSwitchTo(batch->context);
	batch->columns[column].packed = VARATT_IS_EXTERNAL(array)
										? PointerGetDatum(detoast_external_attr(array))
										: datumCopy(stored, false, -1);
	batch->bytes += toast_raw_datum_size(stored) + batch->nrows * sizeof(Datum);
	MemoryContextSwitchTo(caller);
}

void
flow_batch_unpack_vector(FlowBatch *batch, int column)
{
	Datum packed = batch->columns[column].packed;

	flow_unpack(batch, column, packed);
	batch->columns[column].packed = 0;
	batch->bytes -= toast_raw_datum_size(packed) + batch->nrows * sizeof(Datum);
	pfree(DatumGetPointer(packed));
}
