/*
 * catalog.h
 *		SQL on flow's own tables.
 */
#ifndef FLOW_CATALOG_H
#define FLOW_CATALOG_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "catalog/pg_type_d.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

typedef struct FlowArg
{
	Oid type;
	Datum value;
	bool isnull;
} FlowArg;

#define flow_arg(type, datum) ((FlowArg){type, datum, false})
#define flow_arg_bool(value) flow_arg(BOOLOID, BoolGetDatum(value))
#define flow_arg_int32(value) flow_arg(INT4OID, Int32GetDatum(value))
#define flow_arg_int64(value) flow_arg(INT8OID, Int64GetDatum(value))
#define flow_arg_float8(value) flow_arg(FLOAT8OID, Float8GetDatum(value))
#define flow_arg_jsonb(value) flow_arg(JSONBOID, JsonbPGetDatum(value))
#define flow_arg_oid(value) flow_arg(OIDOID, ObjectIdGetDatum(value))
#define flow_arg_passed(type, n) ((FlowArg){type, PG_GETARG_DATUM(n), PG_ARGISNULL(n)})
#define flow_arg_time(value) flow_arg(TIMESTAMPTZOID, TimestampTzGetDatum(value))

static inline FlowArg
flow_arg_text(const char *value)
{
	return (FlowArg){TEXTOID, value ? CStringGetTextDatum(value) : (Datum) 0, value == NULL};
}

/* One row of a result. */
typedef struct FlowRecord
{
	TupleDesc desc;
	HeapTuple tuple;
} FlowRecord;

/* These take a string literal and one or more FlowArgs. */
#define flow_sql(sql, ...) \
	flow_sql_execute("" sql, (FlowArg[]){__VA_ARGS__}, lengthof(((FlowArg[]){__VA_ARGS__})))
#define flow_sql_first(sql, ...) flow_first_record(flow_sql(sql, __VA_ARGS__))
#define flow_user_sql(sql, ...) \
	flow_user_sql_execute("" sql, (FlowArg[]){__VA_ARGS__}, lengthof(((FlowArg[]){__VA_ARGS__})))

extern List *flow_sql_execute(const char *sql, const FlowArg *args, int nargs);
extern FlowRecord *flow_user_sql_execute(const char *sql, const FlowArg *args, int nargs);
extern FlowRecord *flow_first_record(List *records);
extern Datum flow_record_get(const FlowRecord *record, const char *column, bool *isnull);
extern Datum flow_record_value(const FlowRecord *record, const char *column);

#define flow_record_bool(record, column) DatumGetBool(flow_record_value(record, column))
#define flow_record_int32(record, column) DatumGetInt32(flow_record_value(record, column))
#define flow_record_int64(record, column) DatumGetInt64(flow_record_value(record, column))
#define flow_record_oid(record, column) DatumGetObjectId(flow_record_value(record, column))
#define flow_record_time(record, column) DatumGetTimestampTz(flow_record_value(record, column))
#define flow_record_text(record, column) TextDatumGetCString(flow_record_value(record, column))
#define flow_record_jsonb(record, column) DatumGetJsonbPCopy(flow_record_value(record, column))

extern bool flow_lock_extension(void);
extern Oid flow_find_relation(const char *name);

#endif /* FLOW_CATALOG_H */
