/*
 * goal.c
 *		Telling when a pipeline has caught up with a moment.
 *
 * Under load there is always a backlog, so a goal fixes what it is waiting for.
 * A round has two phases: the intake logs all that was committed before the
 * moment, and then the readers pass the point that the logs had reached.
 *
 * Those readers may leave rows in further logs or in a source of the pipeline, or
 * timers that the clock has already made due.  Then there is another round, up to
 * as many as could be needed.  Last, the outboxes must be sent as far as they then reach.
 */
#include "postgres.h"

#include "base/rows.h"
#include "base/shmem.h"
#include "io/source.h"
#include "run/goal.h"
#include "utils/snapmgr.h"

typedef struct LogGoal
{
	int32 id;
	bool is_source;
	TimestampTz ticket; /* the last in its inbox when the round began; 0 if none matters */
	int64 position;		/* its end when the first phase was over */
} LogGoal;

struct FlowGoal
{
	int32 pipeline;
	int64 version;
	TimestampTz moment;
	int rounds_left;
	bool ended;		  /* all the logs had, at the last look */
	bool logged;	  /* the round's first phase is over */
	int64 last_batch; /* in its outboxes when the rounds were over; -1 until then */
	int nlogs;
	LogGoal logs[FLEXIBLE_ARRAY_MEMBER];
};

static void
begin_round(FlowGoal *goal)
{
	TimestampTz logged = flow_logged_ticket(goal->pipeline, goal->version);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	goal->logged = false;
	goal->rounds_left--;
	for (LogGoal *log = goal->logs; log < goal->logs + goal->nlogs; log++)
		log->ticket =
			log->is_source
				? flow_inbox_last_ticket(flow_log_open(log->id, AccessShareLock), snapshot, logged)
				: 0;
	UnregisterSnapshot(snapshot);
}

/* The moment is now.  The goal holds for as long as the pipeline has the same logs. */
FlowGoal *
flow_goal_create(int32 pipeline, int64 version)
{
	List *logs = flow_log_statuses(pipeline, false);
	FlowGoal *goal = palloc0(offsetof(FlowGoal, logs) + list_length(logs) * sizeof(LogGoal));
	int nsources = 0;
	int depth = 0;

	goal->pipeline = pipeline;
	goal->version = version;
	goal->moment = GetCurrentTimestamp();
	goal->last_batch = -1;
	goal->nlogs = list_length(logs);
	for (int i = 0; i < goal->nlogs; i++)
	{
		const FlowLogStatus *log = list_nth(logs, i);

		goal->logs[i].id = log->id;
		goal->logs[i].is_source = log->is_source;
		nsources += goal->logs[i].is_source;
		depth = Max(depth, (int) flow_plan_int(log->plan, "depth"));
	}
	goal->rounds_left = (nsources + 1) * (depth + 1);
	begin_round(goal);
	return goal;
}

/* Does the intake have a tick, a scan or a survey to make, for the time up to the moment? */
static bool
owes_chunk(const FlowGoal *goal, const FlowSourceStatus *status)
{
	return !status->opened || flow_source_next_tick(status, status->await_event) <= goal->moment ||
		   ((status->rescan_every > 0 || (status->has_connector && !status->ended)) &&
			flow_time_plus(status->scanned_at, status->rescan_every) <= goal->moment);
}

static bool
inbox_is_logged(const FlowGoal *goal, const LogGoal *log)
{
	TimestampTz after = flow_logged_ticket(goal->pipeline, goal->version);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	FlowChunk first;
	bool logged = !flow_inbox_next_transaction(flow_log_open(log->id, AccessShareLock), snapshot,
											   after, &first) ||
				  flow_chunk_ticket(&first) > log->ticket;

	UnregisterSnapshot(snapshot);
	return logged;
}

/* The FlowSourceStatus of each log; NULL for one that is not a source. */
static List *
source_statuses(const FlowGoal *goal, List *logs)
{
	List *statuses = NIL;

	for (int i = 0; i < goal->nlogs; i++)
	{
		FlowSourceStatus *status =
			goal->logs[i].is_source ? palloc(sizeof(FlowSourceStatus)) : NULL;

		if (status != NULL)
			*status = flow_source_status(list_nth(logs, i));
		statuses = lappend(statuses, status);
	}
	return statuses;
}

/* "waiting" has the sources whose inboxes were not yet logged before "logs" were read. */
static bool
note_positions(FlowGoal *goal, List *logs, const Bitmapset *waiting)
{
	List *statuses = source_statuses(goal, logs);
	List *sources = list_difference_ptr(statuses, list_make1(NULL));

	for (int i = 0; i < goal->nlogs; i++)
	{
		const FlowSourceStatus *status = list_nth(statuses, i);

		/* One that has drifted ahead has gone as far as the watermarks allow. */
		if (status != NULL && status->time.watermark <= flow_source_drift_limit(status, sources) &&
			(bms_is_member(i, waiting) || owes_chunk(goal, status)))
			return false;
		goal->logs[i].position = ((FlowLogStatus *) list_nth(logs, i))->position;
	}
	return true;
}

static bool
readers_have_passed(const FlowGoal *goal, List *logs)
{
	for (int i = 0; i < goal->nlogs; i++)
	{
		const FlowLogStatus *log = list_nth(logs, i);

		if (log->read_to < goal->logs[i].position || log->first_clock_timer <= goal->moment ||
			log->redriving)
			return false;
	}
	return true;
}

static bool
needs_another_round(const FlowGoal *goal, List *logs)
{
	for (int i = 0; i < goal->nlogs; i++)
	{
		const FlowLogStatus *log = list_nth(logs, i);
		FlowSourceStatus status = flow_source_status(log);

		if (!goal->logs[i].is_source ? !status.is_read : owes_chunk(goal, &status))
			return true;
		if (flow_plan_bool(log->plan, "fed_by_sink") || status.max_drift > 0 ||
			status.rescan_every > 0 ||
			(flow_plan_bool(log->plan, "follows_clock") && !status.is_read))
			return true;
	}
	return false;
}

static bool
rounds_are_over(FlowGoal *goal)
{
	for (;;)
	{
		Bitmapset *waiting = NULL;
		List *logs;

		/* The inboxes first: a chunk that has left them is in the logs read next. */
		for (int i = 0; !goal->logged && i < goal->nlogs; i++)
		{
			if (goal->logs[i].ticket != 0 && !inbox_is_logged(goal, &goal->logs[i]))
				waiting = bms_add_member(waiting, i);
		}
		logs = flow_log_statuses(goal->pipeline, false);
		if (list_length(logs) != goal->nlogs)
			return false;

		goal->ended = true;
		for (int i = 0; i < goal->nlogs; i++)
			goal->ended &= flow_record_bool(((FlowLogStatus *) list_nth(logs, i))->row, "ended");
		goal->logged = goal->logged || note_positions(goal, logs, waiting);
		if (!goal->logged || !readers_have_passed(goal, logs))
			return false;
		if (goal->rounds_left <= 0 || !needs_another_round(goal, logs))
			return true;
		begin_round(goal);
	}
}

/* Needs READ COMMITTED, to see others' progress. */
bool
flow_goal_reached(FlowGoal *goal)
{
	FlowRecord *outboxes;

	if (goal->last_batch < 0 && !rounds_are_over(goal))
		return false;
	if (flow_rows(NULL, "endpoint_pkey", FLOW_INDEX_KEY(goal->pipeline)) == NIL)
		return true;

	outboxes =
		flow_sql_first("SELECT * FROM flow.outbox_range($1)", flow_arg_int32(goal->pipeline));
	if (goal->last_batch < 0)
		goal->last_batch = flow_record_int64(outboxes, "last");
	return flow_record_int64(outboxes, "first") > goal->last_batch;
}

/* Once it is reached: is that the end of all input? */
bool
flow_goal_is_end(const FlowGoal *goal)
{
	return goal->ended;
}

/* Is it only readers that it waits for? */
bool
flow_goal_is_logged(const FlowGoal *goal)
{
	return goal->logged;
}
