/*
 * key.c
 *		Hashing and comparing keys.
 *
 * A key's hash decides its partition, and is stored with its timers.  So it must
 * be the same after a dump and restore, and nothing is hashed by OID.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "common/hashfn.h"
#include "data/convert.h"
#include "data/key.h"
#include "data/render.h"
#include "funcapi.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* Does the type's own hash function look at an enum's OID? */
static bool
contains_enum(Oid type)
{
	bool found = false;

	type = getBaseType(type);
	if (OidIsValid(get_element_type(type)))
		return contains_enum(get_element_type(type));
	if (type_is_multirange(type))
		return contains_enum(get_multirange_range(type));
	if (type_is_range(type))
		return contains_enum(get_range_subtype(type));
	if (type_is_rowtype(type))
	{
		TupleDesc desc = lookup_rowtype_tupdesc(type, -1);

		for (int i = 0; i < desc->natts; i++)
			found |= !TupleDescAttr(desc, i)->attisdropped &&
					 contains_enum(TupleDescAttr(desc, i)->atttypid);
		ReleaseTupleDesc(desc);
		return found;
	}
	return type_is_enum(type);
}

bool
flow_type_can_be_key(Oid type)
{
	TypeCacheEntry *entry;

	type = getBaseType(type);
	if (get_typtype(type) == TYPTYPE_PSEUDO)
		return false;
	entry = lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC);
	if (!OidIsValid(entry->hash_extended_proc) ||
		(entry->hash_extended_proc == F_HASHOIDEXTENDED && type != OIDOID))
		return false;
	return type_is_enum(type) || !contains_enum(type);
}

static FlowKeyMethod
choose_method(Oid type, Oid collation)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return FLOW_KEY_INTEGER;
		case BYTEAOID:
			return FLOW_KEY_BYTES;
		case TEXTOID:
		case VARCHAROID:
			return get_collation_isdeterministic(collation) ? FLOW_KEY_BYTES : FLOW_KEY_GENERIC;
		default:
			return type_is_enum(type) ? FLOW_KEY_ENUM : FLOW_KEY_GENERIC;
	}
}

/* "desc" has one attribute for each column of the key. */
FlowKeyType *
flow_key_type_create(TupleDesc desc)
{
	FlowKeyType *type = palloc0(sizeof(FlowKeyType));

	Assert(desc->natts <= FLOW_MAX_KEY_COLUMNS);
	type->desc = BlessTupleDesc(desc);
	type->ncolumns = desc->natts;
	for (int i = 0; i < desc->natts; i++)
	{
		FlowKeyColumn *column = &type->columns[i];
		Oid base_type = getBaseType(TupleDescAttr(desc, i)->atttypid);
		TypeCacheEntry *entry = lookup_type_cache(base_type, TYPECACHE_HASH_EXTENDED_PROC_FINFO |
																 TYPECACHE_EQ_OPR_FINFO);

		column->collation = TupleDescAttr(desc, i)->attcollation;
		column->method = choose_method(base_type, column->collation);
		column->hash = palloc(sizeof(FmgrInfo));
		column->equal = palloc(sizeof(FmgrInfo));
		fmgr_info_copy(column->hash, &entry->hash_extended_proc_finfo, CurrentMemoryContext);
		fmgr_info_copy(column->equal, &entry->eq_opr_finfo, CurrentMemoryContext);
	}
	return type;
}

static inline uint32
hash_integer(uint64 value)
{
	return (uint32) (value * UINT64CONST(0x9E3779B97F4A7C15) >> 32);
}

static inline uint32
hash_string(const char *bytes, Size length)
{
	if (length <= sizeof(uint64))
		return hash_integer(flow_short_bytes(bytes, length)) + (uint32) length;
	return hash_bytes((const unsigned char *) bytes, (int) length);
}

static inline uint32
hash_value(const FlowKeyColumn *column, Datum value)
{
	const char *bytes;

	switch (column->method)
	{
		case FLOW_KEY_INTEGER:
			return hash_integer(DatumGetUInt64(value));
		case FLOW_KEY_BYTES:
			bytes = DatumGetPointer(value);
			return hash_string(VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
		case FLOW_KEY_ENUM:
			bytes = DatumGetCString(DirectFunctionCall1(enum_out, value));
			return hash_bytes((const unsigned char *) bytes, (int) strlen(bytes));
		case FLOW_KEY_GENERIC:
			break;
	}
	return (uint32) DatumGetUInt64(
		FunctionCall2Coll(column->hash, column->collation, value, UInt64GetDatum(0)));
}

/* Partitions use the high bits and hash tables the low ones, so mix them all. */
static inline uint32
add_to_hash(uint32 hash, const FlowKeyColumn *column, Datum value, bool isnull)
{
	return murmurhash32(hash + (isnull ? 1 : hash_value(column, value)));
}

uint32
flow_key_hash(const FlowKeyType *type, const Datum *values, const bool *nulls)
{
	uint32 hash = 0;

	for (int i = 0; i < type->ncolumns; i++)
		hash = add_to_hash(hash, &type->columns[i], values[i], nulls[i]);
	return hash;
}

/* As flow_key_hash(), for the keys in consecutive vectors. */
void
flow_key_hash_batch(const FlowKeyType *type, const FlowVector *vectors, int nrows, Datum *hashes)
{
	memset(hashes, 0, nrows * sizeof(Datum));
	for (int i = 0; i < type->ncolumns; i++)
	{
		FlowKeyColumn column = type->columns[i];
		FlowVector vector = vectors[i];

		for (int row = 0; row < nrows; row++)
			hashes[row] = UInt32GetDatum(add_to_hash(DatumGetUInt32(hashes[row]), &column,
													 vector.values[row], vector.nulls[row]));
	}
}

/* A second hash, of 64 bits, that tells keys apart in message ids. */
uint64
flow_key_fingerprint(const FlowKeyType *type, const FlowKey *key)
{
	uint64 hash = key->hash;

	for (int i = 0; i < type->ncolumns; i++)
	{
		const FlowKeyColumn *column = &type->columns[i];
		Datum value = key->values[i];

		if (key->nulls[i] || column->method == FLOW_KEY_ENUM)
			continue;
		if (column->method == FLOW_KEY_INTEGER)
			hash = hash_bytes_extended((const unsigned char *) &value, sizeof(value), hash);
		else if (column->method == FLOW_KEY_BYTES)
			hash = hash_bytes_extended((const unsigned char *) VARDATA_ANY(DatumGetPointer(value)),
									   (int) VARSIZE_ANY_EXHDR(DatumGetPointer(value)), hash);
		else
			hash = DatumGetUInt64(
				FunctionCall2Coll(column->hash, column->collation, value, UInt64GetDatum(hash)));
	}
	return hash;
}

/* An object with a field for each column of the key. */
Jsonb *
flow_key_to_jsonb(const FlowKeyType *type, const FlowKey *key)
{
	HeapTuple tuple = heap_form_tuple(type->desc, unconstify(Datum *, key->values),
									  unconstify(bool *, key->nulls));

	return flow_row_to_jsonb(HeapTupleGetDatum(tuple));
}
