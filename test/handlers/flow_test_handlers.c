/*
 * flow_test_handlers.c
 *		Handlers that use, and misuse, all of flow.h.
 *
 * The tables that they expect are in test/pgtap/c_*.sql.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "extension/flow/flow.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"

PG_MODULE_MAGIC;

/* Emits each column of a message, changed so as to show that it was read as its type. */
FLOW_HANDLER(c_transform, call)
{
	const FlowRow *in = flow_message(call);
	FlowRow *out = flow_output(call, NULL);

	flow_set_int32(out, "id", flow_get_int32(in, "id"));
	if (!flow_is_null(in, "flag"))
	{
		text *label = cstring_to_text(psprintf("%s!", text_to_cstring(flow_get_text(in, "label"))));

		flow_set_bool(out, "flag", !flow_get_bool(in, "flag"));
		flow_set_int64(out, "big", flow_get_int64(in, "big") + 1);
		flow_set_float8(out, "ratio", flow_get_float8(in, "ratio") / 2);
		flow_set_timestamptz(out, "at", flow_get_timestamptz(in, "at") + USECS_PER_SEC);
		flow_set(out, "exact", NUMERICOID,
				 DirectFunctionCall1(numeric_uminus, flow_get(in, "exact", NUMERICOID)));

		/* The row has a copy. */
		flow_set_text(out, "label", label);
		memset(VARDATA(label), '?', VARSIZE(label) - VARHDRSZ);
	}
	flow_emit(call, NULL, out);
}

/* Counts a key's messages, and keeps the last two labels. */
FLOW_HANDLER(c_accumulate, call)
{
	FlowRow *state = flow_state(call);
	text *previous = flow_get_text(state, "label");

	flow_set_int64(state, "n", flow_get_int64(state, "n") + 1);
	flow_set_text(state, "label", flow_get_text(flow_message(call), "label"));
	flow_set_text(state, "previous", previous);
}

/* Emits what a change does to the sum of column "v". */
FLOW_HANDLER(c_difference, call)
{
	FlowRow *out = flow_output(call, NULL);
	const FlowRow *old = flow_old_row(call);
	int32 value = flow_get_int32(flow_message(call), "v");

	flow_set_int32(out, "operation", flow_operation(call));
	flow_set_int32(out, "difference",
				   flow_operation(call) == FLOW_DELETE
					   ? -value
					   : value - (old ? flow_get_int32(old, "v") : 0));
	flow_emit(call, NULL, out);
}

/* Emits what the accessors say of a message or timer.  A message sets a timer. */
FLOW_HANDLER(c_describe, call)
{
	FlowRow *out = flow_output(call, "facts");

	flow_set_text(out, "stream", cstring_to_text(flow_stream_id(call)));
	flow_set_text(out, "id", cstring_to_text(flow_message_id(call)));
	flow_set(out, "key", JSONBOID, JsonbPGetDatum(flow_key(call)));
	flow_set(out, "parameters", JSONBOID, JsonbPGetDatum(flow_parameters(call)));
	flow_set_timestamptz(out, "event_time", flow_event_time(call));
	flow_set_timestamptz(out, "system_time", flow_system_time(call));
	flow_set_timestamptz(out, "watermark", flow_watermark(call, NULL));
	flow_set_timestamptz(out, "own_watermark", flow_watermark(call, "events"));
	flow_set_bool(out, "late", flow_is_late(call));
	flow_set_bool(out, "backfill", flow_is_backfill(call));

	if (strcmp(flow_stream_id(call), "timers") == 0)
		flow_set_timestamptz(out, "trigger_time", flow_trigger_time(call));
	else
		flow_add_timer_for(call, flow_event_time(call) + 5 * USECS_PER_SEC, flow_event_time(call));
	flow_emit(call, "facts", out);
}

/* Returns false if there is no such action. */
static bool
use(FlowCall *call, const char *action, TimestampTz at)
{
	if (strcmp(action, "add_timer") == 0)
		flow_add_timer(call, at);
	else if (strcmp(action, "set_timer") == 0)
		flow_set_timer(call, at);
	else if (strcmp(action, "cancel_timer") == 0)
		flow_cancel_timer(call, at);
	else if (strcmp(action, "cancel_timers") == 0)
		flow_cancel_timers(call);
	else if (strcmp(action, "increment") == 0)
		flow_set_int32(flow_state(call), "n", flow_get_int32(flow_state(call), "n") + 1);
	else if (strcmp(action, "set_null") == 0)
		flow_set_null(flow_state(call), "n");
	else if (strcmp(action, "clear_state") == 0)
		flow_clear_state(call);
	else if (strcmp(action, "emit_state") == 0)
		flow_emit(call, NULL, flow_state(call));
	else if (strcmp(action, "emit_message") == 0)
		flow_emit(call, NULL, flow_message(call));
	else if (strcmp(action, "emit_exists") == 0)
	{
		FlowRow *out = flow_output(call, NULL);

		flow_set_int32(out, "n", flow_state_exists(call));
		flow_emit(call, NULL, out);
	}
	else if (strcmp(action, "emit_by_spi") == 0)
	{
		SPI_connect();
		SPI_execute("SELECT flow.emit(r) FROM (SELECT 42 AS n) r", false, 0);
		SPI_finish();
	}
	else
		return false;
	return true;
}

static void
misuse(FlowCall *call, const char *action)
{
	const FlowRow *message = flow_message(call);

	if (strcmp(action, "missing_column") == 0)
		flow_is_null(message, "nope");
	else if (strcmp(action, "get_wrong_type") == 0)
		(void) flow_get_int64(message, "k");
	else if (strcmp(action, "set_wrong_type") == 0)
		flow_set_int64(flow_state(call), "n", 1);
	else if (strcmp(action, "write_message") == 0)
		flow_set_null(unconstify(FlowRow *, message), "k");
	else if (strcmp(action, "change_key") == 0)
		flow_set_text(flow_state(call), "k", cstring_to_text("other"));
	else if (strcmp(action, "too_long") == 0)
		flow_set_text(flow_output(call, NULL), "k", cstring_to_text("too long"));
	else if (strcmp(action, "missing_output") == 0)
		flow_output(call, "nope");
	else if (strcmp(action, "missing_input") == 0)
		flow_watermark(call, "nope");
	else if (strcmp(action, "trigger_time") == 0)
		flow_trigger_time(call);
	else if (strcmp(action, "infinite_timer") == 0)
		flow_add_timer(call, DT_NOEND);
	else
		elog(ERROR, "unknown action \"%s\"", action);
}

/* Performs the actions that a message lists, at its time. */
FLOW_HANDLER(c_perform, call)
{
	const FlowRow *message = flow_message(call);
	char *actions = text_to_cstring(flow_get_text(message, "actions"));
	char *rest;

	for (char *action = strtok_r(actions, " ", &rest); action; action = strtok_r(NULL, " ", &rest))
	{
		if (!use(call, action, flow_get_timestamptz(message, "at")))
			misuse(call, action);
	}
}

FLOW_HANDLER(c_fail_zeroes, call)
{
	flow_set_int32(flow_state(call), "n", flow_get_int32(flow_state(call), "n") + 1);
	if (flow_get_int32(flow_message(call), "v") == 0)
		flow_fail_message(call, "zero");
}

/* Has a handler's SQL signature, but not its FlowHandlerInfo. */
PG_FUNCTION_INFO_V1(c_not_a_handler);
Datum
c_not_a_handler(PG_FUNCTION_ARGS)
{
	elog(ERROR, "flow called a function that is not a handler");
}

/* As if built against another flow.h. */
extern PGDLLEXPORT const FlowHandlerInfo flow_handler_c_other_version;
const FlowHandlerInfo flow_handler_c_other_version = {FLOW_API_VERSION + 1};

PG_FUNCTION_INFO_V1(c_other_version);
Datum
c_other_version(PG_FUNCTION_ARGS)
{
	elog(ERROR, "flow called a handler of another version");
}
