/*
 * assemble.c
 *		Building a job from its plan.
 *
 * This is the one place that knows which readers, operators and writers exist.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/role.h"
#include "io/sink.h"
#include "ops/output.h"
#include "ops/transform.h"
#include "run/assemble.h"

static FlowKeyType *
assemble_key(const Jsonb *plan)
{
	List *columns = flow_plan_list(plan, "key");
	TupleDesc desc = CreateTemplateTupleDesc(list_length(columns));
	ListCell *cell;

	foreach(cell, columns)
	{
		const Jsonb *column = lfirst(cell);
		AttrNumber attnum = (AttrNumber) (foreach_current_index(cell) + 1);

		TupleDescInitEntry(desc, attnum, flow_plan_text(column, "name"),
						   flow_plan_type(column, "type"), (int32) flow_plan_int(column, "typmod"),
						   0);
		TupleDescInitEntryCollation(desc, attnum, flow_plan_collation(column, "collation"));
	}
	return flow_key_type_create(desc);
}

static FlowCursor
read_cursor(const FlowJob *job, int32 source)
{
	FlowRecord *row = flow_sql_first(
		"SELECT * FROM flow.cursor WHERE part = $1 AND partition = $2 AND source = $3",
		flow_arg_int32(job->part), flow_arg_int32(job->partition), flow_arg_int32(source));

	return (FlowCursor){
		.position = flow_record_int64(row, "position"),
		.replay_from = flow_record_int64(row, "replay_from"),
		.releasing = flow_record_bool(row, "releasing"),
		.released_time = flow_record_time(row, "released_time"),
		.released_position = flow_record_int64(row, "released_position"),
	};
}

static FlowReader *
assemble_reader(FlowJob *job, const Jsonb *plan, FlowKeyRange range)
{
	FlowKeyType *key_type = assemble_key(plan);
	List *inputs = NIL;
	ListCell *cell;

	foreach(cell, flow_plan_list(plan, "inputs"))
	{
		FlowInput *input = flow_input_create(lfirst(cell), key_type, range, &job->watches);

		input->spread = flow_plan_bool(plan, "spread");
		input->cursor = input->stored = read_cursor(job, input->source);
		job->follows_clock |= flow_plan_bool(lfirst(cell), "follows_clock");
		inputs = lappend(inputs, input);
	}
	return flow_reader_create(inputs, flow_plan_bool(plan, "in_order"), job->stored.watermark);
}

static List *
assemble_outputs(FlowJob *job, const Jsonb *plan)
{
	List *outputs = NIL;
	ListCell *cell;
	ListCell *sink;

	foreach(cell, flow_plan_list(plan, "outputs"))
	{
		FlowOutput *output = palloc0(sizeof(FlowOutput));

		output->stream = flow_plan_text(lfirst(cell), "stream");
		output->desc = flow_watch_row_type(&job->watches, flow_plan_type(lfirst(cell), "row_type"));
		foreach(sink, flow_plan_list(lfirst(cell), "sinks"))
			output->writers = lappend(output->writers,
									  flow_sink_create(lfirst(sink), output->desc, &job->watches));
		outputs = lappend(outputs, output);
	}
	return outputs;
}

/* The job lives in the current memory context. */
FlowJob *
flow_assemble_job(const FlowPipeline *pipeline, int32 part, int32 partition)
{
	FlowRecord *row = flow_sql_first("SELECT j.*, p.name, p.plan FROM flow.job j JOIN flow.part p"
									 " ON p.id = j.part WHERE j.part = $1 AND j.partition = $2",
									 flow_arg_int32(part), flow_arg_int32(partition));
	Jsonb *plan = flow_record_jsonb(row, "plan");
	FlowKeyRange range = {(uint32) flow_record_int64(row, "lower_key"),
						  (uint32) (flow_record_int64(row, "upper_key") - 1)};
	FlowJob *job = palloc0(sizeof(FlowJob));
	FlowRoleScope scope;

	job->pipeline = pipeline;
	job->part = part;
	job->partition = partition;
	job->name = flow_record_text(row, "name");
	job->search_path = flow_plan_text(plan, "search_path");
	job->stored = (FlowJobStatus){
		.watermark = flow_record_time(row, "watermark"),
		.await_event = flow_record_time(row, "await_event"),
		.await_clock = flow_record_time(row, "await_clock"),
		.held = flow_record_int64(row, "held"),
		.done = flow_record_bool(row, "done"),
	};

	scope = flow_role_enter_owner(pipeline->owner, job->search_path);
	job->reader = assemble_reader(job, plan, range);
	job->op = flow_transform_create(job, plan, assemble_outputs(job, plan));
	flow_role_leave(scope);
	return job;
}
