/*
 * key.h
 *		Hashing and comparing keys.
 */
#ifndef FLOW_KEY_H
#define FLOW_KEY_H

#include "base/compat.h"
#include "data/batch.h"
#include "fmgr.h"
#include "utils/jsonb.h"

#define FLOW_MAX_KEY_COLUMNS INDEX_MAX_KEYS

typedef enum FlowKeyMethod
{
	FLOW_KEY_INTEGER, /* equal if the Datums are */
	FLOW_KEY_ENUM,	  /* the same, but hashed by label */
	FLOW_KEY_BYTES,	  /* a varlena that is equal if its bytes are */
	FLOW_KEY_GENERIC, /* by the type's own functions */
} FlowKeyMethod;

typedef struct FlowKeyColumn
{
	FlowKeyMethod method;
	Oid collation;
	FmgrInfo *hash;
	FmgrInfo *equal;
} FlowKeyColumn;

typedef struct FlowKeyType
{
	TupleDesc desc;
	int ncolumns; /* may be 0: then all keys are equal */
	FlowKeyColumn columns[FLOW_MAX_KEY_COLUMNS];
} FlowKeyType;

/* The keys of a partition: lower <= hash <= upper. */
typedef struct FlowKeyRange
{
	uint32 lower;
	uint32 upper;
} FlowKeyRange;

#define FLOW_ALL_KEYS ((FlowKeyRange){0, PG_UINT32_MAX})

typedef struct FlowKey
{
	const Datum *values;
	const bool *nulls;
	uint32 hash;
} FlowKey;

extern bool flow_type_can_be_key(Oid type);
extern FlowKeyType *flow_key_type_create(TupleDesc desc);
extern uint32 flow_key_hash(const FlowKeyType *type, const Datum *values, const bool *nulls);
extern void flow_key_hash_batch(const FlowKeyType *type, const FlowVector *vectors, int nrows,
								Datum *hashes);
extern uint64 flow_key_fingerprint(const FlowKeyType *type, const FlowKey *key);
extern Jsonb *flow_key_to_jsonb(const FlowKeyType *type, const FlowKey *key);

static inline bool
flow_key_in_range(FlowKeyRange range, uint32 hash)
{
	return hash - range.lower <= range.upper - range.lower;
}

/* Up to eight bytes as a number that tells apart those of one length, with no call and no loop. */
static inline uint64
flow_short_bytes(const char *bytes, Size length)
{
	uint32 first;
	uint32 last;

	if (length < sizeof(uint32))
		return length == 0 ? 0
						   : (uint8) bytes[0] | (uint8) bytes[length / 2] << 8 |
								 (uint8) bytes[length - 1] << 16;
	memcpy(&first, bytes, sizeof(first));
	memcpy(&last, bytes + length - sizeof(last), sizeof(last));
	return (uint64) first << 32 | last;
}

static pg_attribute_always_inline bool
flow_key_values_equal(const FlowKeyColumn *column, Datum a, Datum b)
{
	if (a == b)
		return true;
	if (column->method == FLOW_KEY_BYTES)
	{
		const char *left = DatumGetPointer(a);
		const char *right = DatumGetPointer(b);
		Size length = VARSIZE_ANY_EXHDR(left);

		if (length != VARSIZE_ANY_EXHDR(right))
			return false;
		if (length <= sizeof(uint64))
			return flow_short_bytes(VARDATA_ANY(left), length) ==
				   flow_short_bytes(VARDATA_ANY(right), length);
		return memcmp(VARDATA_ANY(left), VARDATA_ANY(right), length) == 0;
	}
	return column->method == FLOW_KEY_GENERIC &&
		   DatumGetBool(FunctionCall2Coll(column->equal, column->collation, a, b));
}

/* NULLs are equal, as in GROUP BY.  No value may be toasted. */
static pg_attribute_always_inline bool
flow_key_equal(const FlowKeyType *type, const FlowKey *key, const Datum *values, const bool *nulls)
{
	for (int i = 0; i < type->ncolumns; i++)
	{
		if (key->nulls[i] != nulls[i] ||
			(!nulls[i] && !flow_key_values_equal(&type->columns[i], key->values[i], values[i])))
			return false;
	}
	return true;
}

#endif /* FLOW_KEY_H */
