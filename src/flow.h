/*
 * flow.h
 *		The C interface for handlers and, further down, for connectors.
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
#include "lib/stringinfo.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

/* One call of a handler. */
typedef struct FlowCall FlowCall;

/* A message, a key's state or an output row. */
typedef struct FlowRow FlowRow;

/*
 * Each of these defines the handler "name"; its body follows.  The first is
 * called for each message, timer or visit, and serves for on_init and on_sync.
 * The second is called for each key, with that key's part of a batch.
 */
#define FLOW_HANDLER(name, call) FLOW_DEFINE_HANDLER(name, call, FLOW_PER_ITEM)
#define FLOW_KEY_HANDLER(name, call) FLOW_DEFINE_HANDLER(name, call, FLOW_PER_KEY)
#define FLOW_BATCH_HANDLER(name, call) FLOW_DEFINE_HANDLER(name, call, FLOW_PER_BATCH)

/*
 * A key or batch handler has flow_count() items.  flow_select() makes one, from
 * 0, the current one, which all that follows is about; -1 selects none again.
 * With none, a key handler still has its key, and all items are an emit's parents.
 */
extern PGDLLEXPORT int flow_count(FlowCall *call);
extern PGDLLEXPORT void flow_select(FlowCall *call, int index);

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

/* The arguments of the SQL function flow.emit(); all zeroes are the defaults. */
typedef struct FlowEmitOptions
{
	bool has_event_time;
	TimestampTz event_time;
	bool hidden;		/* distribute => false */
	const int *parents; /* indexes as for flow_select() */
	int nparents;
	const char *id_suffix;
} FlowEmitOptions;

extern PGDLLEXPORT void flow_emit_with(FlowCall *call, const char *stream, const FlowRow *row,
									   const FlowEmitOptions *options);

/* Timers of the current key.  flow_set_timer() first cancels its others. */
extern PGDLLEXPORT void flow_add_timer(FlowCall *call, TimestampTz at);
extern PGDLLEXPORT void flow_set_timer(FlowCall *call, TimestampTz at);
extern PGDLLEXPORT void flow_cancel_timer(FlowCall *call, TimestampTz at);
extern PGDLLEXPORT void flow_cancel_timers(FlowCall *call);

/* As flow_add_timer(), for a timer whose event time is not its trigger time. */
extern PGDLLEXPORT void flow_add_timer_for(FlowCall *call, TimestampTz at, TimestampTz event_time);

typedef enum FlowTimerAction
{
	FLOW_TIMER_ADD,
	FLOW_TIMER_SET,
	FLOW_TIMER_CANCEL,
	FLOW_TIMER_CANCEL_ALL,
} FlowTimerAction;

/* Any of those, in a timer stream by name.  With NULL, cancelling covers them all. */
extern PGDLLEXPORT void flow_change_timers(FlowCall *call, FlowTimerAction action,
										   const char *stream, TimestampTz at,
										   TimestampTz event_time);

/* Moves the current item to the dead letters, with none of its effects.  It raises an error. */
extern PGDLLEXPORT void flow_fail_message(FlowCall *call, const char *reason);

/* Waits until one of the pipeline's throttlers grants so much. */
extern PGDLLEXPORT void flow_throttle(FlowCall *call, const char *throttler, double amount);

/*
 * A block of the handlers' own, zeroed when first asked for, and a context for
 * what it points to.  They last as long as the job, which an error ends.
 */
extern PGDLLEXPORT void *flow_job_data(FlowCall *call, Size size);
extern PGDLLEXPORT MemoryContext flow_job_context(FlowCall *call);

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

typedef enum FlowOperation
{
	FLOW_INSERT,
	FLOW_UPDATE,
	FLOW_DELETE,
} FlowOperation;

/* For a source with changes.  The old row is NULL but for an update, and lasts until the next. */
extern PGDLLEXPORT FlowOperation flow_operation(FlowCall *call);
extern PGDLLEXPORT const FlowRow *flow_old_row(FlowCall *call);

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

/*
 * A connector only moves bytes.  Flow keeps the positions, the watermarks and the dead
 * letters.  The connector "x" is an extension that has a function flow.x_connector(internal),
 * which returns a FlowConnector, and a foreign-data wrapper flow_x.
 *
 * It runs in a worker that has other work, so no callback may block.  Any may raise an error,
 * which closes the endpoint.  src/connectors/ has two examples.
 */

/* "data" is NULL if there are none, as opposed to zero. */
typedef struct FlowBytes
{
	const char *data;
	int size;
} FlowBytes;

/* A message on its way out. */
typedef struct FlowParcel
{
	FlowBytes id; /* in UTF-8 */
	FlowBytes key;
	FlowBytes value;
	bool is_settled; /* sent or set aside */
} FlowParcel;

/* A record that has come in.  With "is_gap", the partition only has none before the offset. */
typedef struct FlowEnvelope
{
	int32 partition;
	int64 offset;
	bool is_gap;
	TimestampTz time; /* or DT_NOBEGIN */
	FlowBytes key;
	FlowBytes value;
	FlowBytes headers; /* a JSON object, if the endpoint wants them */
} FlowEnvelope;

/* The offsets that a partition has, from "first" to before "end". */
typedef struct FlowExtent
{
	int32 partition;
	int64 first;
	int64 start; /* where a new source begins */
	int64 end;
	bool has_more; /* beyond that, which cannot be read yet */
} FlowExtent;

/* One source's or sink's use of a connector. */
typedef struct FlowEndpoint
{
	bool is_source;
	const char *name;	  /* database.pipeline.part */
	const char *identity; /* a UUID, which lasts until the pipeline is reset */
	MemoryContext context;
	void *state; /* the connector's */
	bool wants_headers;
	bool retry_now; /* someone waits to see if a refusal still holds */

	/*
	 * A sink sets "is_ready" when it can send, and then gets a round of parcels that are on
	 * disk.  After a crash it gets the same round again, with the same id.
	 */
	bool is_ready;
	const char *round; /* NULL if there is none */
	FlowParcel *parcels;
	int nparcels;
} FlowEndpoint;

/* Where an option may be given.  A superuser's part may also have those of a server. */
#define FLOW_IN_SOURCE 0x01
#define FLOW_IN_SINK 0x02
#define FLOW_IN_SERVER 0x04
#define FLOW_IN_MAPPING 0x08
#define FLOW_IS_FILE 0x10  /* on the server's machine, so only for a superuser to name */
#define FLOW_IS_FIXED 0x20 /* once a source has been read */

typedef struct FlowOption
{
	const char *name;
	int flags;
} FlowOption;

typedef struct FlowConnector
{
	int api_version;
	const FlowOption *options; /* up to one with no name */

	/* Checks the options and makes "state", in the endpoint's context.  It opens nothing. */
	void (*configure)(FlowEndpoint *endpoint);
	void (*close)(FlowEndpoint *endpoint);

	/* May be NULL.  Has anything happened since the last call?  See flow_wake_worker(). */
	bool (*has_news)(FlowEndpoint *endpoint);

	/*
	 * A sink: does what it can now, outside any transaction, and returns at once after setting a
	 * parcel aside.  The result is when to call it again, or DT_NOEND to wait for news.
	 */
	TimestampTz (*send)(FlowEndpoint *endpoint);

	/*
	 * A source.  A survey finds its partitions; "surveyed" returns false until that is over, and
	 * a count of -1 if it failed.  An envelope lasts until the next read.
	 */
	void (*survey)(FlowEndpoint *endpoint);
	bool (*surveyed)(FlowEndpoint *endpoint, const FlowExtent **extents, int *count);
	void (*follow)(FlowEndpoint *endpoint, int32 partition, int64 offset);
	bool (*read)(FlowEndpoint *endpoint, FlowEnvelope *envelope);
	void (*report)(FlowEndpoint *endpoint, int32 partition, int64 offset);
} FlowConnector;

/* An option's text, or its JSON if it is no string; NULL if it is not given. */
extern PGDLLEXPORT const char *flow_option(const FlowEndpoint *endpoint, const char *name);
extern PGDLLEXPORT int flow_option_int(const FlowEndpoint *endpoint, const char *name,
									   int by_default, int least, int most);
extern PGDLLEXPORT void flow_refuse_option(const char *name, const char *hint)
	__attribute__((noreturn));

/* The body of the foreign-data wrapper's validator. */
extern PGDLLEXPORT void flow_validate_options(const FlowConnector *connector, Datum options,
											  Oid catalog);

/* Shows in flow.errors until the endpoint works again.  flow.wait() raises one that is "lasting". */
extern PGDLLEXPORT void flow_report_trouble(FlowEndpoint *endpoint, const char *message,
											bool is_lasting);

/* How long to wait, in microseconds, after so many failures in a row. */
extern PGDLLEXPORT int64 flow_backoff(int failures);

/* A refusal follows the sink's on_error.  Unless it settles the parcel, try that again later. */
extern PGDLLEXPORT void flow_parcel_sent(FlowEndpoint *endpoint, FlowParcel *parcel);
extern PGDLLEXPORT void flow_parcel_refused(FlowEndpoint *endpoint, FlowParcel *parcel,
											const char *reason);

/* As a JSON string: their text if they are UTF-8, else as a bytea prints. */
extern PGDLLEXPORT void flow_append_json_bytes(StringInfo json, FlowBytes bytes);

/* Has the worker ask for news.  Of all these, only it may be called from another thread. */
extern PGDLLEXPORT void flow_wake_worker(void);

/* The rest serves the macros above. */
#define FLOW_API_VERSION 1

typedef enum FlowGranularity
{
	FLOW_PER_ITEM,
	FLOW_PER_KEY,
	FLOW_PER_BATCH,
} FlowGranularity;

/* flow calls a handler through this, so no other function can be passed off as one. */
typedef struct FlowHandlerInfo
{
	int api_version;
	FlowGranularity granularity;
	void (*function)(FlowCall *call);
} FlowHandlerInfo;

#define FLOW_DEFINE_HANDLER(name, call, granularity) \
	static void name##_body(FlowCall *(call)); \
	extern PGDLLEXPORT const FlowHandlerInfo flow_handler_##name; \
	const FlowHandlerInfo flow_handler_##name = {FLOW_API_VERSION, granularity, name##_body}; \
	PG_FUNCTION_INFO_V1(name); \
	Datum name(PG_FUNCTION_ARGS) \
	{ \
		elog(ERROR, "only flow can call a handler"); \
	} \
	static void name##_body(FlowCall *(call))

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
