/*
 * visit.c
 *		Calling a handler for every stored key, once in each period.
 *
 * A pass goes through the state table in key order, at a pace that spreads it
 * over the period.  Its place is stored with each epoch, so it resumes after a
 * restart.  When the inputs have ended, one last whole pass runs at full speed.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/catalog.h"
#include "ops/stage.h"
#include "optimizer/plancat.h"
#include "storage/bufmgr.h"
#include "store/sweep.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* A pass takes no more steps than this a second, each an epoch. */
#define STEPS_PER_SECOND 10

typedef enum Phase
{
	PHASE_PERIODIC,
	PHASE_LAST_PASS,
	PHASE_FINISHED,
} Phase;

struct FlowVisitor
{
	FlowStage *stage;
	FlowPort *port;
	int64 period;

	/* What flow.visit stores. */
	Phase phase;
	TimestampTz began; /* the pass; FLOW_TIME_MIN before the first */
	Datum after;	   /* where it resumes, or 0 */
	bool at_end;
	int64 passed; /* rows of the table, of every partition */
	int64 expected;
	bool changed;

	/* In an epoch. */
	FlowSweep *sweep;
	int64 quota; /* how many rows it should have passed by now */
};

FlowVisitor *
flow_visitor_create(FlowStage *stage, FlowPort *port, const Jsonb *plan)
{
	FlowVisitor *visitor = palloc0(sizeof(FlowVisitor));
	FlowRecord *row =
		flow_sql_first("SELECT * FROM flow.visit WHERE part = $1 AND partition = $2",
					   flow_arg_int32(stage->part), flow_arg_int32(stage->job->partition));
	bool at_start;

	*visitor =
		(FlowVisitor){stage, port, flow_plan_int(plan, "visit_every"), .began = FLOW_TIME_MIN};
	if (row == NULL)
		return visitor;

	visitor->phase = (Phase) flow_record_int32(row, "phase");
	visitor->began = flow_record_time(row, "began");
	visitor->after = flow_record_get(row, "after", &at_start);
	visitor->after = at_start ? 0 : datumCopy(visitor->after, false, -1);
	visitor->at_end = flow_record_bool(row, "at_end");
	visitor->passed = flow_record_int64(row, "passed");
	visitor->expected = flow_record_int64(row, "expected");
	return visitor;
}

static void
set_place(FlowVisitor *visitor, Datum after)
{
	MemoryContext caller = MemoryContextSwitchTo(visitor->stage->context);
	Datum old = visitor->after;

	visitor->after = after ? datumCopy(after, false, -1) : 0;
	if (old != 0)
		pfree(DatumGetPointer(old));
	MemoryContextSwitchTo(caller);
}

static void
end_sweep(FlowVisitor *visitor)
{
	if (visitor->sweep != NULL)
		set_place(visitor, flow_sweep_end(visitor->sweep));
	visitor->sweep = NULL;
}

static void
begin_pass(FlowVisitor *visitor)
{
	end_sweep(visitor);
	set_place(visitor, 0);
	visitor->began = visitor->stage->epoch->now;
	visitor->expected = visitor->passed;
	visitor->passed = 0;
	visitor->at_end = false;
	visitor->changed = true;
}

/* The last pass's count or, for the first, the planner's guess. */
static double
expected_rows(const FlowVisitor *visitor)
{
	Relation rel;
	BlockNumber pages;
	double rows;
	double all_visible;

	if (visitor->expected > 0)
		return (double) visitor->expected;
	rel = table_open(visitor->stage->state_table, NoLock);
	estimate_rel_size(rel, NULL, &pages, &rows, &all_visible);
	if (rel->rd_rel->reltuples < 0 && pages > 0)
		rows *= (double) RelationGetNumberOfBlocks(rel) / pages;
	table_close(rel, NoLock);
	return Max(rows, 1);
}

/* Sets the quota, and when to look again. */
static void
pace(FlowVisitor *visitor)
{
	FlowEpoch *epoch = visitor->stage->epoch;
	TimestampTz ends = flow_time_plus(visitor->began, visitor->period);
	double row_us;

	if (visitor->phase == PHASE_PERIODIC &&
		(visitor->began == FLOW_TIME_MIN || (visitor->at_end && ends <= epoch->now)))
	{
		begin_pass(visitor);
		ends = flow_time_plus(visitor->began, visitor->period);
	}

	visitor->quota = PG_INT64_MAX;
	if (visitor->phase == PHASE_PERIODIC && epoch->now < ends)
	{
		row_us = (double) visitor->period / expected_rows(visitor);
		visitor->quota = (int64) ((double) (epoch->now - visitor->began) / row_us);
		flow_time_lower(&epoch->wake_at, ends);
		if (!visitor->at_end)
			flow_time_lower(&epoch->wake_at,
							epoch->now +
								(int64) Max(row_us, (double) USECS_PER_SEC / STEPS_PER_SECOND));
	}
	visitor->stage->op.has_work = !visitor->at_end && visitor->passed < visitor->quota;
}

void
flow_visitor_begin(FlowVisitor *visitor)
{
	FlowStage *stage = visitor->stage;

	/* An input was added, or rewound. */
	if (visitor->phase == PHASE_FINISHED && !flow_reader_progress(stage->job->reader, NULL).ended)
	{
		visitor->phase = PHASE_PERIODIC;
		visitor->changed = true;
	}
	pace(visitor);

	if (stage->op.has_work && flow_outputs_stall(stage->outputs, visitor->port->index))
	{
		stage->op.has_work = false;
		flow_time_lower(&stage->epoch->wake_at, stage->epoch->now + FLOW_STALL_US);
	}
}

/* Passes one row.  Returns true if its key was visited. */
bool
flow_visitor_work(FlowVisitor *visitor)
{
	FlowStage *stage = visitor->stage;
	TimestampTz now = stage->epoch->now;
	FlowItem item = {.message.event_time = now,
					 .on_time_from = now,
					 .trigger_time = visitor->began,
					 .system_time = now,
					 .timer_limit = FLOW_TIME_MAX};
	MemoryContext caller;

	if (stage->gathering != NULL && stage->gathering != visitor->port)
		flow_stage_settle(stage);

	caller = MemoryContextSwitchTo(stage->epoch_context);
	if (visitor->sweep == NULL)
		visitor->sweep = flow_sweep_begin(stage->store, stage->state_table, visitor->after);
	MemoryContextSwitchTo(stage->call_context);
	visitor->at_end = !flow_sweep_next(visitor->sweep, &item.entry);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(stage->call_context);

	visitor->changed = true;
	visitor->passed += !visitor->at_end;
	stage->op.has_work = !visitor->at_end && visitor->passed < visitor->quota;

	/* The next pass begins in the next epoch, whose snapshot has this one's states. */
	if (visitor->at_end && visitor->phase == PHASE_PERIODIC && visitor->quota == PG_INT64_MAX)
		stage->op.full = true;
	if (item.entry == NULL)
		return false;
	flow_stage_submit(stage, visitor->port, &item);
	return true;
}

/* The inputs have ended.  Returns true once the last pass has too. */
bool
flow_visitor_finish(FlowVisitor *visitor)
{
	if (visitor->phase == PHASE_PERIODIC)
	{
		begin_pass(visitor);
		visitor->phase = PHASE_LAST_PASS;
		visitor->stage->op.has_work = true;
	}
	else if (visitor->phase == PHASE_LAST_PASS && visitor->at_end)
	{
		visitor->phase = PHASE_FINISHED;
		visitor->changed = true;
	}
	return visitor->phase == PHASE_FINISHED;
}

void
flow_visitor_flush(FlowVisitor *visitor)
{
	end_sweep(visitor);
}

bool
flow_visitor_publish(FlowVisitor *visitor)
{
	if (!visitor->changed)
		return false;
	flow_sql(
		"INSERT INTO flow.visit VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (part, partition)"
		" DO UPDATE SET (phase, began, after, at_end, passed, expected) = ($3, $4, $5, $6, $7, $8)",
		flow_arg_int32(visitor->stage->part), flow_arg_int32(visitor->stage->job->partition),
		flow_arg_int32(visitor->phase), flow_arg_time(visitor->began),
		(FlowArg){TEXTARRAYOID, visitor->after, visitor->after == 0},
		flow_arg_bool(visitor->at_end), flow_arg_int64(visitor->passed),
		flow_arg_int64(visitor->expected));
	visitor->changed = false;
	return true;
}

/* A visit's event time is the wall clock's, so none to come is before this. */
TimestampTz
flow_visitor_least_event_time(const FlowVisitor *visitor)
{
	return visitor->phase == PHASE_FINISHED ? FLOW_TIME_MAX : visitor->stage->epoch->now;
}
