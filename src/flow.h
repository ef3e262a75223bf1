/*
 * flow.h
 *		The C interface for handlers.
 *
 *	#include "postgres.h"
 *	#include "extension/flow/flow.h"
 *
 *	PG_MODULE_MAGIC;
 *
 *	FLOW_HANDLER(count_word, call)
 *	{
 *		FlowRow *state = flow_state(call);
 *
 *		flow_set_int64(state, "n", flow_get_int64(state, "n") + 1);
 *	}
 *
 *	CREATE FUNCTION count_word(internal) RETURNS void LANGUAGE c AS 'my_module';
 *
 * A handler runs inside the epoch's transaction, in a memory context that is
 * reset after it returns.  It may use SPI and raise errors.  Rows, and values
 * read from them, last until it returns; values written to a row are copied.
 */
#ifndef FLOW_H
#define FLOW_H

#include "catalog/pg_type_d.h"
#include "fmgr.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

/* One call of a handler, for a message or a timer. */
typedef struct FlowCall FlowCall;

/* A message, a key's state or an output row. */
typedef struct FlowRow FlowRow;

/*
 * Defines the handler "name"; its body follows.  flow finds it through the
 * FlowHandlerInfo, so no other function can be passed off as a handler.
 */
#define FLOW_HANDLER(name, call) \
	static void name##_body(FlowCall *(call)); \
	extern PGDLLEXPORT const FlowHandlerInfo flow_handler_##name; \
	const FlowHandlerInfo flow_handler_##name = {FLOW_API_VERSION, name##_body}; \
	PG_FUNCTION_INFO_V1(name); \
	Datum name(PG_FUNCTION_ARGS) \
	{ \
		elog(ERROR, "only flow can call a handler"); \
	} \
	static void name##_body(FlowCall *(call))

/* The current message, read-only.  An error in a timer's handler. */
extern PGDLLEXPORT const FlowRow *flow_message(FlowCall *call);

/* The current key's state: its stored row, or its key and column defaults. */
extern PGDLLEXPORT FlowRow *flow_state(FlowCall *call);
extern PGDLLEXPORT bool flow_state_exists(FlowCall *call);
extern PGDLLEXPORT void flow_clear_state(FlowCall *call);

/*
 * flow_output() gives a stream's output row, set to all NULLs.  flow_emit()
 * sends that or any other row, converted by column name.  "stream" may be NULL
 * where the computation has one output.
 */
extern PGDLLEXPORT FlowRow *flow_output(FlowCall *call, const char *stream);
extern PGDLLEXPORT void flow_emit(FlowCall *call, const char *stream, const FlowRow *row);

/* Timers of the current key.  flow_set_timer() first cancels its others. */
extern PGDLLEXPORT void flow_add_timer(FlowCall *call, TimestampTz at);
extern PGDLLEXPORT void flow_set_timer(FlowCall *call, TimestampTz at);
extern PGDLLEXPORT void flow_cancel_timer(FlowCall *call, TimestampTz at);
extern PGDLLEXPORT void flow_cancel_timers(FlowCall *call);

/* As flow_add_timer(), for a timer whose event time is not its trigger time. */
extern PGDLLEXPORT void flow_add_timer_for(FlowCall *call, TimestampTz at, TimestampTz event_time);

/* Facts about the current message or timer, as in the SQL functions. */
extern PGDLLEXPORT TimestampTz flow_event_time(FlowCall *call);
extern PGDLLEXPORT TimestampTz flow_system_time(FlowCall *call);
extern PGDLLEXPORT TimestampTz flow_trigger_time(FlowCall *call);
extern PGDLLEXPORT const char *flow_message_id(FlowCall *call);
extern PGDLLEXPORT const char *flow_stream_id(FlowCall *call);
extern PGDLLEXPORT Jsonb *flow_key(FlowCall *call);
extern PGDLLEXPORT bool flow_is_late(FlowCall *call);
extern PGDLLEXPORT bool flow_is_backfill(FlowCall *call);
extern PGDLLEXPORT Jsonb *flow_parameters(FlowCall *call);

/* The watermark of one input or, with NULL, the least of them all. */
extern PGDLLEXPORT TimestampTz flow_watermark(FlowCall *call, const char *stream);

/*
 * Columns.  A name must be a string literal, as its address caches the
 * look-up.  A missing column, a column of another type and reading a NULL are
 * errors that name the column.  flow_get() and flow_set() take any type's OID.
 */
#define flow_is_null(row, name) flow_row_is_null(row, "" name)
#define flow_set_null(row, name) flow_row_set_null(row, "" name)
#define flow_get(row, name, type) flow_row_get(row, "" name, type)
#define flow_set(row, name, type, datum) flow_row_set(row, "" name, type, datum)

#define flow_get_bool(row, name) DatumGetBool(flow_get(row, name, BOOLOID))
#define flow_get_int32(row, name) DatumGetInt32(flow_get(row, name, INT4OID))
#define flow_get_int64(row, name) DatumGetInt64(flow_get(row, name, INT8OID))
#define flow_get_float8(row, name) DatumGetFloat8(flow_get(row, name, FLOAT8OID))
#define flow_get_timestamptz(row, name) DatumGetTimestampTz(flow_get(row, name, TIMESTAMPTZOID))
#define flow_get_text(row, name) DatumGetTextPP(flow_get(row, name, TEXTOID))

#define flow_set_bool(row, name, value) flow_set(row, name, BOOLOID, BoolGetDatum(value))
#define flow_set_int32(row, name, value) flow_set(row, name, INT4OID, Int32GetDatum(value))
#define flow_set_int64(row, name, value) flow_set(row, name, INT8OID, Int64GetDatum(value))
#define flow_set_float8(row, name, value) flow_set(row, name, FLOAT8OID, Float8GetDatum(value))
#define flow_set_timestamptz(row, name, value) \
	flow_set(row, name, TIMESTAMPTZOID, TimestampTzGetDatum(value))
#define flow_set_text(row, name, value) flow_set(row, name, TEXTOID, flow_text_datum(value))

/* The rest serves the macros above. */
#define FLOW_API_VERSION 1

typedef struct FlowHandlerInfo
{
	int api_version;
	void (*function)(FlowCall *call);
} FlowHandlerInfo;

extern PGDLLEXPORT bool flow_row_is_null(const FlowRow *row, const char *name);
extern PGDLLEXPORT void flow_row_set_null(FlowRow *row, const char *name);
extern PGDLLEXPORT Datum flow_row_get(const FlowRow *row, const char *name, Oid type);
extern PGDLLEXPORT void flow_row_set(FlowRow *row, const char *name, Oid type, Datum value);

/* Makes the compiler tell a text from a C string. */
static inline Datum
flow_text_datum(const text *value)
{
	return PointerGetDatum(value);
}

#endif /* FLOW_H */
