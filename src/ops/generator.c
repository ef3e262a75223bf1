/*
 * generator.c
 *		The watermark of a source with a handler.
 *
 * Such a source is a log of raw rows and a job that runs the handler.  Event
 * times are in the rows that it emits, so that job keeps the source's time, in
 * place of the intake.  It cannot look ahead, so its watermark moves only between
 * producers' transactions.
 */
#include "postgres.h"

#include "base/expression.h"
#include "base/signal.h"
#include "executor/executor.h"
#include "ops/stage.h"
#include "optimizer/optimizer.h"

typedef struct OutputTime
{
	const FlowOutput *output;
	Expr *expr;
	ExprState *state; /* these two for an epoch */
	ExprContext *econtext;
} OutputTime;

struct FlowGenerator
{
	FlowStage *stage;
	int32 source;
	FlowSourceTime time;
	bool changed;
	List *times; /* of OutputTime */
};

FlowGenerator *
flow_generator_create(FlowStage *stage, const Jsonb *plan)
{
	FlowGenerator *generator = palloc0(sizeof(FlowGenerator));
	FlowRecord *status;
	ListCell *cell;

	generator->stage = stage;
	generator->source = stage->ports[0].input->cursor.log;
	status = flow_sql_first("SELECT * FROM flow.log_status WHERE id = $1",
							flow_arg_int32(generator->source));
	generator->time = flow_source_time_read(status, flow_record_jsonb(status, "plan"));

	foreach(cell, stage->outputs->outputs)
	{
		OutputTime *time = palloc0(sizeof(OutputTime));
		ListCell *writer;

		time->output = lfirst(cell);
		time->expr = expression_planner(flow_assign_to(
			flow_parse_expression(flow_plan_text(plan, "event_time"), time->output->desc),
			TIMESTAMPTZOID, -1, "event_time"));
		generator->times = lappend(generator->times, time);
		foreach(writer, time->output->writers)
			((FlowWriter *) lfirst(writer))->times_rows = true;
	}
	return generator;
}

FlowSourceTime *
flow_generator_time(FlowGenerator *generator)
{
	return &generator->time;
}

/* The current memory context lasts for the epoch. */
void
flow_generator_begin(FlowGenerator *generator)
{
	ListCell *cell;

	foreach(cell, generator->times)
	{
		OutputTime *time = lfirst(cell);

		time->state = ExecInitExpr(time->expr, NULL);
		time->econtext = CreateStandaloneExprContext();
		time->econtext->ecxt_scantuple =
			MakeSingleTupleTableSlot(time->output->desc, &TTSOpsVirtual);
	}
}

static void
end_transaction(FlowGenerator *generator)
{
	flow_stage_settle(generator->stage);
	flow_time_raise(&generator->time.watermark,
					flow_time_minus(generator->time.newest, generator->time.lag));
	generator->changed = true;
}

/* Before the handler gets it. */
void
flow_generator_note_message(FlowGenerator *generator, const FlowMessage *message)
{
	if (flow_message_has_flag(message, FLOW_FLAG_BEGINS_TRANSACTION))
		end_transaction(generator);
	flow_time_raise(&generator->time.quiet_since,
					DatumGetTimestampTz(flow_message_field(message, FLOW_FIELD_ARRIVAL)));
	generator->time.idle = false;
	generator->changed = true;
}

/* Returns the event time of an emitted row. */
TimestampTz
flow_generator_observe(FlowGenerator *generator, const FlowOutput *output, const Datum *values,
					   const bool *nulls, const FlowMessage *parent)
{
	const OutputTime *time = NULL;
	TupleTableSlot *row;
	TimestampTz event_time;
	bool isnull;

	if (flow_message_has_flag(parent, FLOW_FLAG_CHANGE))
		return parent->event_time;
	for (int i = 0; time == NULL || time->output != output; i++)
		time = list_nth(generator->times, i);

	row = ExecClearTuple(time->econtext->ecxt_scantuple);
	memcpy(row->tts_values, values, output->desc->natts * sizeof(Datum));
	memcpy(row->tts_isnull, nulls, output->desc->natts * sizeof(bool));
	ExecStoreVirtualTuple(row);
	event_time = DatumGetTimestampTz(ExecEvalExpr(time->state, time->econtext, &isnull));
	if (isnull || TIMESTAMP_NOT_FINITE(event_time))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("event time of a row for stream \"%s\" is NULL or infinite", output->stream),
				errhint("Emit only rows that have one."));

	flow_watermark_observe_row(&generator->time, event_time,
							   DatumGetTimestampTz(flow_message_field(parent, FLOW_FIELD_ARRIVAL)));
	if (flow_message_has_flag(parent, FLOW_FLAG_BACKFILL))
		generator->time.behind = 0;
	return event_time;
}

/* A raw chunk's watermark is only what was declared, and "idle" marks a tick for silence. */
void
flow_generator_pass_mark(FlowGenerator *generator, const FlowChunk *mark)
{
	FlowSourceTime *time = &generator->time;

	if (!mark->continues)
		end_transaction(generator);
	if ((!mark->continues || !mark->backfill) && mark->watermark > time->watermark)
	{
		flow_stage_settle(generator->stage);
		time->watermark = mark->watermark;
		generator->changed = true;
	}
	if (mark->idle)
		flow_watermark_follow_clock(time, mark->arrival);
}

bool
flow_generator_publish(FlowGenerator *generator)
{
	if (!generator->changed)
		return false;
	flow_source_time_store(generator->source, &generator->time);
	generator->changed = false;

	/* The intake's ticks, and other sources' drift, go by this. */
	flow_signal_at_commit(FLOW_SIGNAL_INBOX, generator->stage->job->pipeline->id);
	return true;
}

/* Replaces the raw log's event time by the source's own. */
void
flow_generator_set_progress(const FlowGenerator *generator, FlowProgress *progress)
{
	progress->watermark = generator->time.watermark;
	progress->greatest = generator->time.greatest;
	progress->last_event = flow_time_minus(generator->time.greatest, generator->time.lag);
	progress->idle = generator->time.idle;
}
