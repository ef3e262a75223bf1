/*
 * call_sql.c
 *		The SQL functions that handlers call.
 *
 * Their last argument is mostly "index", which picks an item of a batch, from 1.
 */
#include "postgres.h"

#include "data/render.h"
#include "ops/handler.h"
#include "store/state.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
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

/* Selects the item that the last argument names.  With none, a C handler keeps its own choice. */
static FlowCall *
indexed_call(FunctionCallInfo fcinfo)
{
	FlowCall *call = current_call(fcinfo);
	int arg = PG_NARGS() - 1;

	if (!PG_ARGISNULL(arg))
		flow_select(call, PG_GETARG_INT32(arg) > 0 ? PG_GETARG_INT32(arg) - 1 : call->nitems);
	else if (call->port->handler->c_function == NULL)
		flow_select(call, -1);
	return call;
}

static char *
optional_text(FunctionCallInfo fcinfo, int arg)
{
	return PG_ARGISNULL(arg) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(arg));
}

static void
read_parents(FlowEmitOptions *options, ArrayType *array)
{
	int *parents;

	options->nparents = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	if (options->nparents == 0 || array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("parents cannot be empty or have a NULL"),
				errhint("List indexes into the batch, from 1."));
	options->parents = parents = palloc(options->nparents * sizeof(int));
	for (int i = 0; i < options->nparents; i++)
		parents[i] = Max(((int32 *) ARR_DATA_PTR(array))[i], 0) - 1;
}

/* flow.emit(message, stream, event_time, distribute, parents, id_suffix, index) */
PG_FUNCTION_INFO_V1(flow_sql_emit);
Datum
flow_sql_emit(PG_FUNCTION_ARGS)
{
	FlowCall *call = indexed_call(fcinfo);
	FlowOutput *output = flow_outputs_find(call->stage->outputs, optional_text(fcinfo, 1));
	FlowEmitOptions options = {
		.has_event_time = !PG_ARGISNULL(2),
		.event_time = PG_GETARG_TIMESTAMPTZ(2),
		.hidden = !PG_ARGISNULL(3) && !PG_GETARG_BOOL(3),
		.id_suffix = optional_text(fcinfo, 5),
	};

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("cannot emit NULL"),
				errhint("Emit the state before setting it to NULL."));
	if (!PG_ARGISNULL(4))
		read_parents(&options, PG_GETARG_ARRAYTYPE_P(4));
	flow_emit_datum(call, output, PG_GETARG_DATUM(0), &options);
	PG_RETURN_VOID();
}

/* Of the row as jsonb, which is the same for equal payloads. */
PG_FUNCTION_INFO_V1(flow_sql_payload_hash);
Datum
flow_sql_payload_hash(PG_FUNCTION_ARGS)
{
	Jsonb *json = flow_row_to_jsonb(PG_GETARG_DATUM(0));

	return DirectFunctionCall1(
		md5_text, CStringGetTextDatum(JsonbToCString(NULL, &json->root, (int) VARSIZE(json))));
}

static Datum
request_timer(FunctionCallInfo fcinfo, FlowTimerAction action)
{
	FlowCall *call = indexed_call(fcinfo);

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a timer's time must not be NULL"),
				errhint("Use flow.cancel_timers() to have no timer."));
	flow_change_timers(call, action, optional_text(fcinfo, 1), PG_GETARG_TIMESTAMPTZ(0),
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
	flow_change_timers(indexed_call(fcinfo),
					   PG_ARGISNULL(1) ? FLOW_TIMER_CANCEL_ALL : FLOW_TIMER_CANCEL,
					   optional_text(fcinfo, 0), PG_GETARG_TIMESTAMPTZ(1), 0);
	PG_RETURN_VOID();
}

/* "type" is that of the state as the caller has it, if it does. */
static void
check_state_access(FlowCall *call, Oid type)
{
	flow_state(call);
	if (call->port->handler->returns == FLOW_RETURNS_STATE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this handler has its state as an argument"),
				errhint("Read and change that."));
	if (OidIsValid(type) && type != call->stage->state_desc->tdtypeid)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the state is of type %s, not %s",
					   format_type_be(call->stage->state_desc->tdtypeid), format_type_be(type)));
}

PG_FUNCTION_INFO_V1(flow_sql_get_state);
Datum
flow_sql_get_state(PG_FUNCTION_ARGS)
{
	FlowCall *call = indexed_call(fcinfo);

	check_state_access(call, get_fn_expr_argtype(fcinfo->flinfo, 0));
	return flow_handler_state_row(call->stage, flow_call_state_entry(call));
}

/* The entry of the key that a state's row has, which must be one of the call's. */
static FlowEntry *
entry_of_row(FlowCall *call, Datum row)
{
	FlowStage *stage = call->stage;
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];
	Datum key_values[FLOW_MAX_KEY_COLUMNS];
	bool key_nulls[FLOW_MAX_KEY_COLUMNS];
	FlowKey key;
	FlowEntry *entry;

	if (call->granularity != FLOW_PER_BATCH)
		return flow_call_state_entry(call);

	flow_deform_row(row, stage->state_desc, values, nulls);
	key = flow_state_key(stage->store, values, nulls, key_values, key_nulls);
	key.hash = flow_key_hash(stage->key_type, key_values, key_nulls);
	entry = flow_store_cached(stage->store, &key);
	if (entry == NULL || entry->last_item == 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("the state's key is not one of the batch"),
			errhint("Change a state that flow.get_state() returned, and leave its key as it is."));
	return entry;
}

PG_FUNCTION_INFO_V1(flow_sql_set_state);
Datum
flow_sql_set_state(PG_FUNCTION_ARGS)
{
	FlowCall *call = current_call(fcinfo);
	FlowEntry *entry;

	check_state_access(call, get_fn_expr_argtype(fcinfo->flinfo, 0));
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a state of NULL has no key"), errhint("Use flow.clear_state()."));

	entry = entry_of_row(call, PG_GETARG_DATUM(0));
	flow_call_save_state(call, entry);
	flow_handler_store_state(call->stage, entry, PG_GETARG_DATUM(0), false);
	if (entry->exists)
		flow_state_close(call->stage->store, entry);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_sql_clear_state);
Datum
flow_sql_clear_state(PG_FUNCTION_ARGS)
{
	FlowCall *call = indexed_call(fcinfo);

	check_state_access(call, InvalidOid);
	flow_call_save_state(call, flow_call_state_entry(call));
	flow_clear_state(call);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_sql_throttle);
Datum
flow_sql_throttle(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a throttler's name and amount must not be NULL"));
	flow_throttle(current_call(fcinfo), optional_text(fcinfo, 0), PG_GETARG_FLOAT8(1));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_sql_fail_message);
Datum
flow_sql_fail_message(PG_FUNCTION_ARGS)
{
	flow_fail_message(indexed_call(fcinfo), PG_ARGISNULL(0) ? "" : optional_text(fcinfo, 0));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_sql_watermark);
Datum
flow_sql_watermark(PG_FUNCTION_ARGS)
{
	PG_RETURN_TIMESTAMPTZ(flow_watermark(current_call(fcinfo), optional_text(fcinfo, 0)));
}

PG_FUNCTION_INFO_V1(flow_sql_parameters);
Datum
flow_sql_parameters(PG_FUNCTION_ARGS)
{
	PG_RETURN_JSONB_P(flow_parameters(current_call(fcinfo)));
}

PG_FUNCTION_INFO_V1(flow_sql_operation);
Datum
flow_sql_operation(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(flow_operation_name(flow_operation(indexed_call(fcinfo))));
}

PG_FUNCTION_INFO_V1(flow_sql_old_row);
Datum
flow_sql_old_row(PG_FUNCTION_ARGS)
{
	FlowCall *call = indexed_call(fcinfo);
	bool is_update = flow_operation(call) == FLOW_UPDATE;
	Oid wanted = get_fn_expr_argtype(fcinfo->flinfo, 0);
	Oid type = call->port->input->row_desc->tdtypeid;

	if (wanted != type)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the message is of type %s, not %s", format_type_be(type),
					   format_type_be(wanted)),
				errhint("Call flow.old_row(NULL::%s).", format_type_be(type)));
	if (!is_update)
		PG_RETURN_NULL();
	return datumCopy(flow_message_old_row(&call->item->message), false, -1);
}

#define ACCESSOR(name, to_datum) \
	PG_FUNCTION_INFO_V1(flow_sql_##name); \
	Datum flow_sql_##name(PG_FUNCTION_ARGS) \
	{ \
		return to_datum(flow_##name(indexed_call(fcinfo))); \
	}

ACCESSOR(event_time, TimestampTzGetDatum)
ACCESSOR(system_time, TimestampTzGetDatum)
ACCESSOR(trigger_time, TimestampTzGetDatum)
ACCESSOR(message_id, CStringGetTextDatum)
ACCESSOR(stream_id, CStringGetTextDatum)
ACCESSOR(key, JsonbPGetDatum)
ACCESSOR(is_late, BoolGetDatum)
ACCESSOR(is_backfill, BoolGetDatum)
ACCESSOR(state_exists, BoolGetDatum)
