/*
 * flow_bench.c
 *		The C handlers of the workloads.
 */
#include "postgres.h"

#include "extension/flow/flow.h"
#include "libpq/pqformat.h"

PG_MODULE_MAGIC;

#define WINDOW_SIZE (10 * USECS_PER_SEC)
#define JOIN_WAIT (5 * USECS_PER_SEC)

typedef struct OpenWindow
{
	TimestampTz start;
	int64 n;
	int64 total;
} OpenWindow;

FLOW_HANDLER(count_on_event, call)
{
	FlowRow *state = flow_state(call);

	flow_set_int64(state, "n", flow_get_int64(state, "n") + 1);
}

FLOW_HANDLER(count_or_fail, call)
{
	count_on_event_body(call);
	if (flow_get_int32(flow_message(call), "value") == 0)
		ereport(ERROR, errcode(ERRCODE_DIVISION_BY_ZERO), errmsg("division by zero"));
}

/*
 * The state's columns hold the window that was used last, and "parked" holds
 * the key's other open windows.  This swaps in the one that begins at "start",
 * and returns how many are parked then.
 */
static Size
switch_window(FlowRow *state, TimestampTz start)
{
	bytea *stored = DatumGetByteaP(flow_get(state, "parked", BYTEAOID));
	Size count = (VARSIZE(stored) - VARHDRSZ) / sizeof(OpenWindow);
	OpenWindow *windows = palloc((count + 1) * sizeof(OpenWindow));
	OpenWindow wanted = {.start = start};
	StringInfoData parked;
	Size parked_count = 0;

	memcpy(windows, VARDATA(stored), count * sizeof(OpenWindow));
	windows[count].start = flow_get_timestamptz(state, "window_start");
	windows[count].n = flow_get_int64(state, "n");
	windows[count].total = flow_get_int64(state, "total");

	for (Size i = 0; i <= count; i++)
	{
		if (windows[i].start == start)
			wanted = windows[i];
		else if (windows[i].n > 0)
			windows[parked_count++] = windows[i];
	}

	pq_begintypsend(&parked);
	pq_sendbytes(&parked, (char *) windows, parked_count * sizeof(OpenWindow));
	flow_set(state, "parked", BYTEAOID, PointerGetDatum(pq_endtypsend(&parked)));
	flow_set_timestamptz(state, "window_start", wanted.start);
	flow_set_int64(state, "n", wanted.n);
	flow_set_int64(state, "total", wanted.total);
	return parked_count;
}

FLOW_HANDLER(window_on_event, call)
{
	const FlowRow *event = flow_message(call);
	FlowRow *state = flow_state(call);
	TimestampTz ts = flow_get_timestamptz(event, "ts");
	TimestampTz start = ts - (ts % WINDOW_SIZE + WINDOW_SIZE) % WINDOW_SIZE;
	int64 n;

	if (start != flow_get_timestamptz(state, "window_start"))
		switch_window(state, start);

	n = flow_get_int64(state, "n");
	if (n == 0)
		flow_add_timer(call, start + WINDOW_SIZE);
	flow_set_int64(state, "n", n + 1);
	flow_set_int64(state, "total", flow_get_int64(state, "total") + flow_get_int32(event, "value"));
}

FLOW_HANDLER(window_on_timer, call)
{
	FlowRow *state = flow_state(call);
	FlowRow *result = flow_output(call, NULL);
	TimestampTz start = flow_trigger_time(call) - WINDOW_SIZE;
	Size others = switch_window(state, start);

	flow_set_int64(result, "key", flow_get_int64(state, "key"));
	flow_set_timestamptz(result, "window_start", start);
	flow_set_int64(result, "n", flow_get_int64(state, "n"));
	flow_set_int64(result, "total", flow_get_int64(state, "total"));
	flow_emit(call, NULL, result);

	/* An empty window is dropped at the next switch. */
	if (others > 0)
		flow_set_int64(state, "n", 0);
	else
		flow_clear_state(call);
}

FLOW_HANDLER(join_on_event, call)
{
	const FlowRow *event = flow_message(call);
	FlowRow *hit = flow_state(call);

	if (flow_get_bool(event, "click"))
		flow_set_int64(hit, "clicks", flow_get_int64(hit, "clicks") + 1);
	else
	{
		TimestampTz ts = flow_get_timestamptz(event, "ts");

		flow_set_timestamptz(hit, "ts", ts);
		flow_add_timer(call, ts + JOIN_WAIT);
	}
}

FLOW_HANDLER(join_on_timer, call)
{
	FlowRow *hit = flow_state(call);
	FlowRow *result = flow_output(call, NULL);

	flow_set_int64(result, "id", flow_get_int64(hit, "id"));
	flow_set_int64(result, "clicks", flow_get_int64(hit, "clicks"));
	flow_emit(call, NULL, result);
	flow_clear_state(call);
}

/* The rest is for cases.sql. */

static void
count_selected(FlowCall *call, int n)
{
	FlowRow *state = flow_state(call);

	flow_set_int64(state, "n", flow_get_int64(state, "n") + n);
}

FLOW_KEY_HANDLER(count_on_key, call)
{
	count_selected(call, flow_count(call));
}

FLOW_BATCH_HANDLER(count_on_batch, call)
{
	for (int i = 0; i < flow_count(call); i++)
	{
		flow_select(call, i);
		count_selected(call, 1);
	}
}

FLOW_HANDLER(copy_event, call)
{
	flow_emit(call, NULL, flow_message(call));
}

FLOW_BATCH_HANDLER(copy_with_parents, call)
{
	for (int i = 0; i < flow_count(call); i++)
	{
		int parents[] = {i, Max(i - 1, 0)};

		flow_select(call, i);
		flow_emit_with(call, NULL, flow_message(call),
					   &(FlowEmitOptions){.parents = parents, .nparents = lengthof(parents)});
	}
}

FLOW_HANDLER(copy_with_suffix, call)
{
	flow_emit_with(call, NULL, flow_message(call), &(FlowEmitOptions){.id_suffix = "copy"});
}

FLOW_HANDLER(copy_and_hide, call)
{
	flow_emit(call, NULL, flow_message(call));
	flow_emit_with(call, NULL, flow_message(call), &(FlowEmitOptions){.hidden = true});
}

FLOW_HANDLER(copy_to_either, call)
{
	const FlowRow *event = flow_message(call);

	flow_emit(call, flow_get_int32(event, "value") < 50 ? "s1" : "s2", event);
}

/* Ten events share each millisecond, and their timers must not collapse. */
FLOW_HANDLER(add_own_timer, call)
{
	flow_add_timer(call, flow_event_time(call) + USECS_PER_SEC +
							 flow_get_int64(flow_message(call), "i") % 10);
}

FLOW_HANDLER(count_in_session, call)
{
	count_selected(call, 1);
	flow_set_timer(call, flow_event_time(call) + USECS_PER_MINUTE);
}

FLOW_HANDLER(end_session, call)
{
	flow_emit(call, NULL, flow_state(call));
	flow_clear_state(call);
}

FLOW_HANDLER(count_and_postpone, call)
{
	count_selected(call, 1);
	flow_set_timer(call, flow_event_time(call) + USECS_PER_DAY);
}

FLOW_HANDLER(count_and_postpone_named, call)
{
	TimestampTz at = flow_event_time(call) + USECS_PER_DAY;

	count_selected(call, 1);
	flow_change_timers(call, FLOW_TIMER_SET, "named", at, at);
}

/* One timer for each key, so that it is reported before state_ttl deletes it. */
FLOW_HANDLER(count_and_remind, call)
{
	count_selected(call, 1);
	if (!flow_state_exists(call))
		flow_add_timer(call, flow_event_time(call) + USECS_PER_DAY);
}

FLOW_HANDLER(report_state, call)
{
	flow_emit(call, NULL, flow_state(call));
}

FLOW_HANDLER(count_changes, call)
{
	FlowRow *state = flow_state(call);
	FlowOperation operation = flow_operation(call);

	if (operation != FLOW_UPDATE)
		flow_set_int64(state, "n",
					   flow_get_int64(state, "n") + (operation == FLOW_INSERT ? 1 : -1));
}
