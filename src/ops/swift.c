/*
 * swift.c
 *		A Swift computation, fused into the job that produces its input.
 *
 * It is a writer of that stream, and is handed its rows as they are drained.  So
 * it has no position, log or commit of its own, and is run again whenever that
 * job's epoch is.
 */
#include "postgres.h"

#include "base/role.h"
#include "data/compute.h"
#include "miscadmin.h"
#include "ops/stage.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

typedef struct Fused
{
	FlowWriter writer;
	FlowStage *stage;
	FlowPort settled; /* its input's counts before a trial */
} Fused;

static void
fused_error_context(void *arg)
{
	errcontext("fused computation \"%s\"", ((FlowStage *) arg)->name);
}

typedef struct StageScope
{
	ErrorContextCallback context;
	int guc_level;
	FlowEpoch *epoch;
	bool sets_aside;
} StageScope;

/* Its search path and its on_error may not be the job's. */
static void
enter_stage(FlowStage *stage, StageScope *scope)
{
	check_stack_depth();
	*scope = (StageScope){{error_context_stack, fused_error_context, stage},
						  NewGUCNestLevel(),
						  stage->epoch,
						  stage->epoch->sets_aside};
	flow_set_in_scope("search_path", stage->search_path);
	error_context_stack = &scope->context;
	stage->epoch->sets_aside = flow_stage_sets_aside(stage);
}

static void
leave_stage(const StageScope *scope)
{
	scope->epoch->sets_aside = scope->sets_aside;
	error_context_stack = scope->context.previous;
	AtEOXact_GUC(false, scope->guc_level);
}

static void
fused_begin(FlowWriter *writer, FlowEpoch *epoch)
{
	FlowStage *stage = ((Fused *) writer)->stage;
	StageScope scope;

	stage->epoch = epoch;
	enter_stage(stage, &scope);
	flow_store_begin(stage->store, GetActiveSnapshot(), epoch->cache_limit);
	flow_stage_begin(stage, epoch);

	/* A prepared handler must outlive the subtransaction of a trial. */
	if ((epoch->rehearsing || epoch->hints != NIL) && OidIsValid(stage->ports[0].function))
		flow_stage_prepare_handler(stage, &stage->ports[0]);
	leave_stage(&scope);
}

/* A batch that shares some rows of another, but has flags of its own. */
static FlowBatch *
slice_batch(const FlowBatch *batch, int first, int count)
{
	FlowBatch *slice = flow_batch_create(CurrentMemoryContext, batch->desc, count);

	for (int i = 0; i < batch->desc->natts; i++)
	{
		slice->columns[i].values = batch->columns[i].values + first;
		slice->columns[i].nulls = batch->columns[i].nulls + first;
	}
	memcpy(flow_batch_new_vector(slice, flow_field_column(slice, FLOW_FIELD_FLAGS)),
		   flow_field(batch, FLOW_FIELD_FLAGS) + first, count * sizeof(Datum));
	return slice;
}

static void
fused_write(FlowWriter *writer, const FlowBatch *batch, int first, int count)
{
	FlowStage *stage = ((Fused *) writer)->stage;
	FlowInput *input = stage->ports[0].input;
	FlowBatch *slice = slice_batch(batch, first, count);
	FlowMessage message = {.input = input, .batch = slice};
	StageScope scope;

	enter_stage(stage, &scope);
	stage->ports[0].received.bytes +=
		(int64) flow_batch_size(slice, input->row_desc->natts, 0, count);
	if (input->skip_if != NULL)
		flow_compute_skipped(slice, flow_field_column(slice, FLOW_FIELD_FLAGS), input->skip_if,
							 input->row_desc, FLOW_FLAG_UNKEYED);

	for (; message.row < count; message.row++)
	{
		CHECK_FOR_INTERRUPTS();
		message.event_time =
			DatumGetTimestampTz(flow_message_field(&message, FLOW_FIELD_EVENT_TIME));
		message.late = flow_message_has_flag(&message, FLOW_FLAG_LATE);
		input->watermark = DatumGetTimestampTz(flow_message_field(&message, FLOW_FIELD_WATERMARK));
		flow_stage_deliver(stage, &message);
		if (stage->outputs->full)
			flow_outputs_drain(stage->outputs);
	}
	leave_stage(&scope);
	flow_batch_free(slice);
}

static void
fused_settle(FlowWriter *writer)
{
	Fused *fused = (Fused *) writer;
	FlowStage *stage = fused->stage;
	StageScope scope;

	enter_stage(stage, &scope);
	flow_stage_settle(stage);
	flow_outputs_drain(stage->outputs);
	flow_outputs_settle(stage->outputs);
	leave_stage(&scope);
	if (!stage->epoch->in_trial)
		fused->settled = stage->ports[0];
}

static void
fused_end_trial(FlowWriter *writer)
{
	Fused *fused = (Fused *) writer;
	FlowStage *stage = fused->stage;

	flow_stage_drop_gathered(stage);
	flow_outputs_discard(stage->outputs);
	flow_outputs_end_trial(stage->outputs);
	stage->ports[0] = fused->settled;
}

static void
fused_flush(FlowWriter *writer)
{
	FlowStage *stage = ((Fused *) writer)->stage;
	StageScope scope;

	enter_stage(stage, &scope);
	flow_stage_flush(stage);
	leave_stage(&scope);
}

static bool
fused_is_full(FlowWriter *writer)
{
	return flow_outputs_stall(((Fused *) writer)->stage->outputs, 0);
}

static bool
fused_publish(FlowWriter *writer, const FlowProgress *progress)
{
	FlowStage *stage = ((Fused *) writer)->stage;
	bool wrote = false;
	ListCell *cell;

	flow_stage_store_tallies(stage);
	foreach(cell, stage->outputs->outputs)
		wrote |= flow_output_publish(lfirst(cell), progress);
	return wrote;
}

/* The stage has one input, and no key. */
FlowWriter *
flow_stage_make_writer(FlowStage *stage)
{
	Fused *fused = palloc(sizeof(Fused));

	stage->is_fused = true;
	*fused = (Fused){{.begin = fused_begin,
					  .write = fused_write,
					  .flush = fused_flush,
					  .settle = fused_settle,
					  .end_trial = fused_end_trial,
					  .is_full = fused_is_full,
					  .publish = fused_publish,
					  .part = stage->name,
					  .row_desc = stage->ports[0].input->row_desc,
					  .sets_aside = stage->sets_aside,
					  .takes_messages = true},
					 stage};
	return &fused->writer;
}
