/*
 * stage.c
 *		Building a stage from a computation's plan.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "ops/companion.h"
#include "ops/row.h"
#include "ops/stage.h"
#include "store/state.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* Besides inputs and timer streams: visits, on_init and on_sync. */
#define OTHER_PORTS 3

static FlowPort *
add_port(FlowStage *stage, FlowPortKind kind, char *name, Oid function)
{
	FlowPort *port = &stage->ports[stage->nports];

	*port = (FlowPort){.kind = kind, .name = name, .index = stage->nports++, .function = function};
	return port;
}

static FlowPort *
add_hook(FlowStage *stage, const Jsonb *plan, char *name)
{
	Oid function = flow_plan_function(plan, name);

	return OidIsValid(function) ? add_port(stage, FLOW_PORT_HOOK, name, function) : NULL;
}

/* The ports with those names, up to the first "count" of them. */
static Bitmapset *
ports_named(const FlowStage *stage, const List *names, int count)
{
	Bitmapset *ports = NULL;

	for (int i = 0; i < count; i++)
	{
		if (flow_list_has(names, stage->ports[i].name))
			ports = bms_add_member(ports, i);
	}
	return ports;
}

static FlowClockKind
clock_kind(const char *name)
{
	if (strcmp(name, "event_time") == 0)
		return FLOW_EVENT_TIME;
	return strcmp(name, "system_time") == 0 ? FLOW_SYSTEM_TIME : FLOW_REAL_TIME;
}

static void
add_timer_stream(FlowStage *stage, FlowJob *job, const Jsonb *plan)
{
	FlowPort *port = add_port(stage, FLOW_PORT_TIMERS, flow_plan_text(plan, "name"),
							  flow_plan_function(plan, "on_timer"));

	port->timers = flow_timers_attach(
		stage->store, flow_find_part(job->pipeline, "timers", flow_plan_text(plan, "part")).id,
		&job->watches);
	port->delay = flow_plan_int(plan, "delay");
	port->alarm = &stage->op.alarms[stage->op.nalarms++];
	port->alarm->clock = clock_kind(flow_plan_text(plan, "clock"));
	port->alarm->inputs = ports_named(stage, flow_plan_list(plan, "streams"), stage->ninputs);

	if (strcmp(port->name, "state_ttl") == 0)
		stage->expiry = port;
	else if (flow_plan_bool(plan, "is_default"))
		stage->default_timers = port;
}

static void
attach_state(FlowStage *stage, FlowJob *job)
{
	stage->state_desc = flow_watch_relation(&job->watches, stage->state_table, RowExclusiveLock,
											ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE);

	/* A table with the guard is the one that was validated, not a new one of its name. */
	flow_sql("SELECT flow.check_trigger(p, $2) FROM flow.part p WHERE id = $1",
			 flow_arg_int32(stage->part), flow_arg_oid(stage->state_table));
	flow_state_attach(stage->store, stage->state_table, stage->state_desc);
	stage->state_row = flow_row_create(&stage->call, FLOW_ROW_STATE, stage->state_desc,
									   get_rel_name(stage->state_table));
}

static void
add_ports(FlowStage *stage, FlowJob *job, const Jsonb *plan, List *inputs)
{
	List *input_plans = flow_plan_list(plan, "inputs");
	List *timer_plans = flow_plan_list(plan, "timers");

	ListCell *cell;

	stage->ninputs = list_length(inputs);
	stage->ports =
		palloc((stage->ninputs + list_length(timer_plans) + OTHER_PORTS) * sizeof(FlowPort));
	foreach(cell, inputs)
	{
		FlowInput *input = lfirst(cell);
		FlowPort *port =
			add_port(stage, FLOW_PORT_INPUT, input->stream,
					 flow_plan_function(list_nth(input_plans, stage->nports), "on_message"));

		port->input = input;
		port->row = flow_row_create(&stage->call, FLOW_ROW_MESSAGE, input->row_desc, input->stream);
		if (input->has_changes)
			port->old_row =
				flow_row_create(&stage->call, FLOW_ROW_OLD, input->row_desc, input->stream);
	}

	stage->op.alarms = palloc0(list_length(timer_plans) * sizeof(FlowAlarm));
	foreach(cell, timer_plans)
		add_timer_stream(stage, job, lfirst(cell));

	if (flow_plan_int(plan, "visit_every") > 0)
		stage->visitor = flow_visitor_create(
			stage,
			add_port(stage, FLOW_PORT_VISITS, "visits", flow_plan_function(plan, "on_visit")),
			plan);
	stage->on_init = add_hook(stage, plan, "on_init");
	stage->on_sync = add_hook(stage, plan, "on_sync");
	job->bars_trials |= stage->on_sync != NULL;
}

/* "inputs" and "outputs" are lists of FlowInput and FlowOutput, in the plan's order. */
FlowStage *
flow_stage_create(FlowJob *job, const FlowPart *part, List *inputs, const FlowKeyType *key_type,
				  FlowKeyRange range, List *outputs)
{
	FlowStage *stage = palloc0(sizeof(FlowStage));
	const Jsonb *plan = part->plan;
	ListCell *output;
	ListCell *output_plan;

	stage->job = job;
	stage->part = part->id;
	stage->name = part->name;
	stage->search_path = flow_plan_text(plan, "search_path");
	stage->is_swift = flow_plan_bool(plan, "swift");
	stage->sets_aside = flow_plan_bool(plan, "sets_aside");
	stage->parameters = flow_plan_object(plan, "parameters");
	stage->context = CurrentMemoryContext;
	stage->call_context =
		AllocSetContextCreate(stage->context, "flow call", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&stage->path);
	stage->call.stage = stage;
	stage->call.max_requests = 4;
	stage->call.requests = palloc(stage->call.max_requests * sizeof(FlowTimerRequest));

	stage->key_type = key_type;
	stage->store = flow_store_create(key_type, range);
	stage->state_table = flow_plan_relation(plan, "state");
	if (OidIsValid(stage->state_table))
		attach_state(stage, job);
	add_ports(stage, job, plan, inputs);
	stage->is_keyed = stage->state_desc != NULL || stage->op.nalarms > 0;

	if (flow_plan_object(plan, "window") != NULL)
		stage->window = flow_window_create(stage, job, plan);

	stage->outputs = flow_outputs_create(outputs, stage->nports);
	forboth(output, outputs, output_plan, flow_plan_list(plan, "outputs"))
		((FlowOutput *) lfirst(output))->depends_on =
			ports_named(stage, flow_plan_list(lfirst(output_plan), "depends_on"), stage->nports);
	if (flow_plan_text(plan, "event_time") != NULL)
		stage->generator = flow_generator_create(stage, plan);
	if (flow_plan_bool(plan, "companion"))
		stage->companion = flow_companion_create(stage);
	job->bars_trials |= stage->companion != NULL;
	return stage;
}
