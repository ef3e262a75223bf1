/*
 * goal.c
 *		Telling when a pipeline has caught up with a moment.
 *
 * Under load there is always a backlog, so a goal fixes what it is waiting for.
 * A round has two phases: the intake logs all that was committed before the
 * moment, and then the readers pass the point that the logs had reached.
 *
 * Those readers may leave timers that the clock has already made due, or rows in
 * another source of the pipeline.  Then there is a further round.
 */
#include "postgres.h"

#include "io/source.h"
#include "run/goal.h"
#include "utils/snapmgr.h"

typedef struct SourceGoal
{
	int32 source;
	TimestampTz ticket; /* the last in its inbox when the round began */
	int64 position;		/* the end of its log when the first phase was over */
} SourceGoal;

struct FlowGoal
{
	int32 pipeline;
	TimestampTz moment;
	int rounds_left;
	bool logged; /* the round's first phase is over */
	int nsources;
	SourceGoal sources[FLEXIBLE_ARRAY_MEMBER];
};

static void
begin_round(FlowGoal *goal)
{
	goal->logged = false;
	goal->rounds_left--;
	for (int i = 0; i < goal->nsources; i++)
		goal->sources[i].ticket =
			flow_inbox_last_ticket(flow_log_open(goal->sources[i].source, AccessShareLock));
}

/* The moment is now.  The goal holds for as long as the pipeline has the same sources. */
FlowGoal *
flow_goal_create(int32 pipeline)
{
	List *statuses = flow_source_statuses(pipeline);
	int nsources = list_length(statuses);
	FlowGoal *goal = palloc0(offsetof(FlowGoal, sources) + nsources * sizeof(SourceGoal));

	goal->pipeline = pipeline;
	goal->moment = GetCurrentTimestamp();
	goal->nsources = nsources;
	goal->rounds_left = 2 * nsources;
	for (int i = 0; i < nsources; i++)
		goal->sources[i].source = flow_record_int32(list_nth(statuses, i), "id");
	begin_round(goal);
	return goal;
}

/* Does the source owe its readers a tick for the time up to the moment? */
static bool
owes_tick(const FlowGoal *goal, const FlowRecord *status)
{
	FlowSourceTime time = flow_source_time(status);

	return !flow_record_bool(status, "ended") &&
		   flow_watermark_reaches(&time, flow_record_time(status, "await_event")) <= goal->moment;
}

static bool
inboxes_are_logged(const FlowGoal *goal)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool logged = true;

	for (int i = 0; logged && i < goal->nsources; i++)
	{
		const SourceGoal *source = &goal->sources[i];
		FlowChunk first;

		logged = source->ticket == 0 ||
				 !flow_inbox_next_transaction(flow_log_open(source->source, AccessShareLock),
											  snapshot, 0, &first) ||
				 flow_chunk_ticket(&first) > source->ticket;
	}
	UnregisterSnapshot(snapshot);
	return logged;
}

/* Returns false if the sources are not yet all open and ticked. */
static bool
note_positions(FlowGoal *goal, List *statuses)
{
	for (int i = 0; i < goal->nsources; i++)
	{
		const FlowRecord *status = list_nth(statuses, i);

		if (!flow_record_bool(status, "opened") || owes_tick(goal, status))
			return false;
		goal->sources[i].position = flow_record_int64(status, "position");
	}
	return true;
}

static bool
readers_have_passed(const FlowGoal *goal, List *statuses)
{
	for (int i = 0; i < goal->nsources; i++)
	{
		const FlowRecord *status = list_nth(statuses, i);

		if (flow_record_int64(status, "read_to") < goal->sources[i].position ||
			flow_record_time(status, "first_clock_timer") <= goal->moment)
			return false;
	}
	return true;
}

static bool
needs_another_round(const FlowGoal *goal, List *statuses)
{
	ListCell *cell;

	foreach(cell, statuses)
	{
		const FlowRecord *status = lfirst(cell);
		Jsonb *plan = flow_record_jsonb(status, "plan");

		if (flow_plan_bool(plan, "fed_by_sink") ||
			(flow_plan_bool(plan, "follows_clock") &&
			 (owes_tick(goal, status) ||
			  flow_record_int64(status, "read_to") < flow_record_int64(status, "position"))))
			return true;
	}
	return false;
}

/* Needs READ COMMITTED, to see others' progress. */
bool
flow_goal_reached(FlowGoal *goal)
{
	for (;;)
	{
		List *statuses;

		/* The inboxes first: a chunk that has left them is in the logs read next. */
		if (!goal->logged && !inboxes_are_logged(goal))
			return false;
		statuses = flow_source_statuses(goal->pipeline);
		if (list_length(statuses) != goal->nsources)
			return false;

		goal->logged = goal->logged || note_positions(goal, statuses);
		if (!goal->logged || !readers_have_passed(goal, statuses))
			return false;
		if (goal->rounds_left <= 0 || !needs_another_round(goal, statuses))
			return true;
		begin_round(goal);
	}
}
