/*
 * flow_sessions.c
 *		Groups each user's clicks into sessions that end after 30 minutes of silence.
 */
#include "postgres.h"

#include "extension/flow/flow.h"

PG_MODULE_MAGIC;

#define SILENCE (30 * USECS_PER_MINUTE)

FLOW_HANDLER(sessions_on_click, call)
{
	TimestampTz at = flow_get_timestamptz(flow_message(call), "at");
	FlowRow *session = flow_state(call);

	if (flow_is_null(session, "started"))
		flow_set_timestamptz(session, "started", at);
	flow_set_timestamptz(session, "ended", at);
	flow_set_int32(session, "clicks", flow_get_int32(session, "clicks") + 1);
	flow_set_timer(call, at + SILENCE);
}

FLOW_HANDLER(sessions_on_silence, call)
{
	flow_emit(call, "sessions", flow_state(call));
	flow_clear_state(call);
}
