/*
 * batches.c
 *		Handlers for keys, batches and a job's hooks.
 *
 * The tables that they expect are in test/pgtap/sales.psql.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "extension/flow/flow.h"
#include "utils/builtins.h"

typedef struct Job
{
	char *name;
	int messages;
} Job;

static void
add_sale(FlowCall *call)
{
	FlowRow *state = flow_state(call);

	flow_set_int32(state, "n", flow_get_int32(state, "n") + 1);
	flow_set_int64(state, "total",
				   flow_get_int64(state, "total") + flow_get_int32(flow_message(call), "v"));
}

/* Adds up a key's sales, and emits how many this call had. */
FLOW_KEY_HANDLER(c_sum_key, call)
{
	FlowRow *out = flow_output(call, NULL);

	for (int i = 0; i < flow_count(call); i++)
	{
		flow_select(call, i);
		add_sale(call);
	}
	flow_select(call, -1);
	flow_set_text(out, "k", flow_get_text(flow_state(call), "k"));
	flow_set_int64(out, "v", flow_count(call));
	flow_emit(call, NULL, out);
}

/* Adds up sales.  Each sets a timer for an hour after it. */
FLOW_BATCH_HANDLER(c_sum_batch, call)
{
	for (int i = 0; i < flow_count(call); i++)
	{
		flow_select(call, i);
		add_sale(call);
		flow_set_timer(call, flow_event_time(call) + USECS_PER_HOUR);
	}
}

/* For timers or visits: emits each state, with the batch's size, and clears it. */
FLOW_BATCH_HANDLER(c_report_batch, call)
{
	for (int i = 0; i < flow_count(call); i++)
	{
		FlowRow *out = flow_output(call, NULL);

		flow_select(call, i);
		flow_set_int32(out, "id", flow_count(call));
		flow_set_text(out, "k", flow_get_text(flow_state(call), "k"));
		flow_set_int64(out, "v", flow_get_int64(flow_state(call), "total"));
		flow_emit(call, NULL, out);
		flow_clear_state(call);
	}
}

static bool
emit_with(FlowCall *call, const char *action, TimestampTz first_time)
{
	FlowEmitOptions options = {0};
	int parents[] = {2, strcmp(action, "bad_parent") == 0 ? flow_count(call) : 1};

	if (strcmp(action, "parents") == 0 || strcmp(action, "bad_parent") == 0)
		options = (FlowEmitOptions){.parents = parents, .nparents = lengthof(parents)};
	else if (strcmp(action, "event_time") == 0)
		options =
			(FlowEmitOptions){.has_event_time = true, .event_time = first_time + USECS_PER_MINUTE};
	else if (strcmp(action, "hidden") == 0)
		options.hidden = true;
	else if (strcmp(action, "id_suffix") == 0)
		options.id_suffix = "mine";
	else if (strcmp(action, "selected") == 0)
		flow_select(call, 2);
	else if (strcmp(action, "defaults") != 0)
		return false;
	flow_emit_with(call, NULL, flow_output(call, NULL), &options);
	return true;
}

/* Does what the key of the batch's first message says.  The batch has three or more. */
FLOW_BATCH_HANDLER(c_act_on_batch, call)
{
	char *action;
	TimestampTz at;

	flow_select(call, 0);
	action = text_to_cstring(flow_get_text(flow_message(call), "k"));
	at = flow_event_time(call);
	flow_select(call, -1);

	if (strcmp(action, "timers") == 0)
	{
		flow_select(call, 0);
		for (int64 i = 1; i <= 3; i++)
		{
			flow_change_timers(call, FLOW_TIMER_ADD, "timers", at + i * USECS_PER_MINUTE, at);
			flow_change_timers(call, FLOW_TIMER_SET, "other", at + i * USECS_PER_MINUTE, at);
		}
		flow_change_timers(call, FLOW_TIMER_CANCEL, NULL, at + USECS_PER_MINUTE, 0);
	}
	else if (strcmp(action, "throttle") == 0)
		flow_throttle(call, "slow", 21);
	else if (strcmp(action, "no_message") == 0)
		flow_is_null(flow_message(call), "k");
	else if (strcmp(action, "no_state") == 0)
		flow_is_null(flow_state(call), "k");
	else if (!emit_with(call, action, at))
		flow_select(call, flow_count(call));
}

FLOW_HANDLER(c_init, call)
{
	Job *job = flow_job_data(call, sizeof(Job));

	job->name = MemoryContextStrdup(flow_job_context(call), "job");
}

FLOW_HANDLER(c_tally, call)
{
	((Job *) flow_job_data(call, sizeof(Job)))->messages++;
}

FLOW_HANDLER(c_sync, call)
{
	const Job *job = flow_job_data(call, sizeof(Job));

	SPI_connect();
	SPI_execute(psprintf("SELECT note('%s', '%d')", job->name, job->messages), false, 0);
	SPI_finish();
}
