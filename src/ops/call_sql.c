/*
 * call_sql.c
 *		The SQL functions that handlers call.
 */
#include "postgres.h"

#include "data/convert.h"
#include "ops/call.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

static FlowCall *
current_call(FunctionCallInfo fcinfo)
{
	if (flow_current_call == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow.%s() can only be called in a handler",
					   get_func_name(fcinfo->flinfo->fn_oid)),
				errhint("To try a handler, call flow.run_pipeline() and roll back."));
	return flow_current_call;
}

static char *
optional_text(FunctionCallInfo fcinfo, int arg)
{
	return PG_ARGISNULL(arg) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(arg));
}

PG_FUNCTION_INFO_V1(flow_sql_emit);
Datum
flow_sql_emit(PG_FUNCTION_ARGS)
{
	FlowCall *call = current_call(fcinfo);
	FlowOutput *output = flow_outputs_find(call->outputs, optional_text(fcinfo, 1));
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];
	HeapTupleHeader row;
	TupleDesc desc;

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("cannot emit NULL"),
				errhint("Emit the state before setting it to NULL."));

	row = PG_GETARG_HEAPTUPLEHEADER(0);
	desc = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
	flow_deform_row(PointerGetDatum(row), desc, values, nulls);
	flow_outputs_add(call->outputs, output, desc, values, nulls);
	ReleaseTupleDesc(desc);
	PG_RETURN_VOID();
}

static void
check_timer_stream(const char *stream)
{
	if (stream != NULL && strcmp(stream, FLOW_TIMER_STREAM) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the computation has no timer stream \"%s\"", stream),
				errhint("Leave the stream out."));
}

static Datum
request_timer(FunctionCallInfo fcinfo, FlowTimerAction action)
{
	FlowCall *call = current_call(fcinfo);

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a timer's time must not be NULL"),
				errhint("Use flow.cancel_timers() to have no timer."));
	check_timer_stream(optional_text(fcinfo, 1));
	flow_request_timer(call, action, PG_GETARG_TIMESTAMPTZ(0),
					   PG_GETARG_TIMESTAMPTZ(PG_ARGISNULL(2) ? 0 : 2));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_sql_add_timer);
Datum
flow_sql_add_timer(PG_FUNCTION_ARGS)
{
	return request_timer(fcinfo, FLOW_TIMER_ADD);
}

PG_FUNCTION_INFO_V1(flow_sql_set_timer);
Datum
flow_sql_set_timer(PG_FUNCTION_ARGS)
{
	return request_timer(fcinfo, FLOW_TIMER_SET);
}

PG_FUNCTION_INFO_V1(flow_sql_cancel_timers);
Datum
flow_sql_cancel_timers(PG_FUNCTION_ARGS)
{
	FlowCall *call = current_call(fcinfo);

	check_timer_stream(optional_text(fcinfo, 0));
	if (PG_ARGISNULL(1))
		flow_cancel_timers(call);
	else
		flow_cancel_timer(call, PG_GETARG_TIMESTAMPTZ(1));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_sql_watermark);
Datum
flow_sql_watermark(PG_FUNCTION_ARGS)
{
	PG_RETURN_TIMESTAMPTZ(flow_watermark(current_call(fcinfo), optional_text(fcinfo, 0)));
}

#define ACCESSOR(name, to_datum) \
	PG_FUNCTION_INFO_V1(flow_sql_##name); \
	Datum flow_sql_##name(PG_FUNCTION_ARGS) \
	{ \
		return to_datum(flow_##name(current_call(fcinfo))); \
	}

ACCESSOR(event_time, TimestampTzGetDatum)
ACCESSOR(system_time, TimestampTzGetDatum)
ACCESSOR(trigger_time, TimestampTzGetDatum)
ACCESSOR(message_id, CStringGetTextDatum)
ACCESSOR(stream_id, CStringGetTextDatum)
ACCESSOR(key, JsonbPGetDatum)
ACCESSOR(parameters, JsonbPGetDatum)
ACCESSOR(is_late, BoolGetDatum)
ACCESSOR(is_backfill, BoolGetDatum)
ACCESSOR(state_exists, BoolGetDatum)
