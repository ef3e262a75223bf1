/*
 * assemble.c
 *		Building a job from its plan.
 *
 * This is the one place that knows which readers, operators and writers exist.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/role.h"
#include "io/outbox.h"
#include "io/sink.h"
#include "io/stream.h"
#include "miscadmin.h"
#include "ops/stage.h"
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

static List *
assemble_inputs(FlowJob *job, const Jsonb *plan, const FlowKeyType *key_type, FlowKeyRange range)
{
	List *inputs = NIL;
	ListCell *cell;

	foreach(cell, flow_plan_list(plan, "inputs"))
	{
		const Jsonb *input_plan = lfirst(cell);
		FlowInput *input = flow_input_describe(input_plan, &job->watches);
		const char *kind = flow_plan_bool(input_plan, "is_source") ? "source" : "stream";

		input->key_type = key_type;
		input->range = range;
		input->spread = flow_plan_bool(plan, "spread");
		input->throttle =
			flow_throttle_create(job->pipeline, flow_plan_text(input_plan, "throttler"),
								 (int32) flow_plan_int(input_plan, "throttler_copy"));
		flow_cursor_load(&input->cursor, job->part, job->partition,
						 flow_find_part(job->pipeline, kind, input->stream).id);
		flow_input_open(input, input_plan, &job->watches);
		inputs = lappend(inputs, input);
	}
	return inputs;
}

static List *assemble_outputs(FlowJob *job, const Jsonb *plan);

static FlowWriter *
assemble_fused(FlowJob *job, const char *name)
{
	FlowPart part = flow_find_part(job->pipeline, "computation", name);
	FlowRoleScope scope =
		flow_role_enter_owner(job->pipeline->owner, flow_plan_text(part.plan, "search_path"));
	FlowInput *input =
		flow_input_describe(linitial(flow_plan_list(part.plan, "inputs")), &job->watches);
	FlowStage *stage =
		flow_stage_create(job, &part, list_make1(input), assemble_key(part.plan),
						  (FlowKeyRange){0, PG_UINT32_MAX}, assemble_outputs(job, part.plan));

	flow_role_leave(scope);
	return flow_stage_make_writer(stage);
}

static FlowWriter *
assemble_sink(FlowJob *job, const Jsonb *plan, const FlowOutput *output)
{
	if (flow_plan_text(plan, "table") == NULL)
		return flow_outbox_create(job, plan, output->stream, output->desc);
	return flow_sink_create(job, plan, output->stream, output->desc);
}

static void
add_part(FlowJob *job, FlowOutput *output, FlowWriter *writer)
{
	output->writers = lappend(output->writers, writer);
	job->writers = lappend(job->writers, writer);
	job->sets_aside |= writer->sets_aside;
}

static List *
assemble_outputs(FlowJob *job, const Jsonb *plan)
{
	List *outputs = NIL;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, flow_plan_list(plan, "outputs"))
	{
		const Jsonb *output_plan = lfirst(cell);
		FlowOutput *output = palloc0(sizeof(FlowOutput));
		ListCell *reader;

		output->stream = flow_plan_text(output_plan, "stream");
		output->desc = flow_watch_row_type(&job->watches, flow_plan_type(output_plan, "row_type"));
		foreach(reader, flow_plan_list(output_plan, "sinks"))
			add_part(job, output, assemble_sink(job, lfirst(reader), output));
		foreach(reader, flow_plan_list(output_plan, "fused"))
			add_part(job, output, assemble_fused(job, lfirst(reader)));
		if (flow_plan_bool(output_plan, "logged"))
			output->writers = lappend(output->writers,
									  flow_stream_writer_create(job, output->stream, output->desc));
		outputs = lappend(outputs, output);
	}
	return outputs;
}

/* The job lives in the current memory context. */
FlowJob *
flow_assemble_job(const FlowPipeline *pipeline, int32 id, int32 partition)
{
	FlowRecord *row = flow_sql_first("SELECT j.*, p.name, p.plan FROM flow.job j JOIN flow.part p"
									 " ON p.id = j.part WHERE j.part = $1 AND j.partition = $2",
									 flow_arg_int32(id), flow_arg_int32(partition));
	FlowPart part = {id, flow_record_text(row, "name"), flow_record_jsonb(row, "plan")};
	FlowKeyRange range = {(uint32) flow_record_int64(row, "lower_key"),
						  (uint32) (flow_record_int64(row, "upper_key") - 1)};
	FlowJob *job = palloc0(sizeof(FlowJob));
	FlowRoleScope scope;
	FlowKeyType *key_type;
	List *inputs;
	FlowStage *stage;

	job->pipeline = pipeline;
	job->part = id;
	job->partition = partition;
	job->search_path = flow_plan_text(part.plan, "search_path");
	job->follows_clock = flow_plan_bool(part.plan, "follows_clock");
	job->throttle = flow_throttle_create(pipeline, flow_plan_text(part.plan, "throttler"), 0);
	job->epoch = flow_record_int64(row, "epoch");
	job->stored = (FlowJobStatus){
		.watermark = flow_record_time(row, "watermark"),
		.await_event = flow_record_time(row, "await_event"),
		.await_clock = flow_record_time(row, "await_clock"),
		.held = flow_record_int64(row, "held"),
		.throttled = flow_record_bool(row, "throttled"),
		.done = flow_record_bool(row, "done"),
	};

	scope = flow_role_enter_owner(pipeline->owner, job->search_path);
	key_type = assemble_key(part.plan);
	inputs = assemble_inputs(job, part.plan, key_type, range);
	job->reader =
		flow_reader_create(inputs, flow_plan_bool(part.plan, "in_order"), job->stored.watermark);
	stage =
		flow_stage_create(job, &part, inputs, key_type, range, assemble_outputs(job, part.plan));
	flow_stage_make_operator(stage);
	job->op = &stage->op;
	job->sets_aside |= stage->sets_aside;
	flow_role_leave(scope);
	return job;
}
