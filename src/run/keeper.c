/*
 * keeper.c
 *		The task that trims a pipeline's logs and ends its states.
 *
 * Users only ever ask for a state.  The keeper makes the moves that depend on
 * the jobs: from pausing to paused, from draining to stopped, and from working
 * to completed or, if started until_idle, to draining.
 */
#include "postgres.h"

#include "base/lock.h"
#include "base/signal.h"
#include "io/source.h"
#include "run/goal.h"
#include "run/keeper.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

/* Logs are trimmed no more often than this. */
#define TRIM_SPACING USECS_PER_SEC

struct FlowKeeper
{
	const FlowPipeline *pipeline;
	char *state;
	bool finite;
	TimestampTz trim_at;
	int64 *trimmed_to; /* for each log, so as not to pass its dead rows again */
	FlowGoal *goal;	   /* for until_idle */
};

FlowKeeper *
flow_keeper_create(const FlowPipeline *pipeline)
{
	FlowKeeper *keeper = palloc0(sizeof(FlowKeeper));
	FlowRecord *row = flow_sql_first(
		"SELECT state, until_idle, flow.is_finite(id) AS finite FROM flow.pipeline WHERE id = $1",
		flow_arg_int32(pipeline->id));

	keeper->pipeline = pipeline;
	keeper->state = flow_record_text(row, "state");
	keeper->finite = flow_record_bool(row, "finite");
	keeper->trimmed_to =
		palloc0(list_length(flow_log_statuses(pipeline->id, false)) * sizeof(int64));
	if (flow_record_bool(row, "until_idle"))
		keeper->goal = flow_goal_create(pipeline->id, pipeline->version);
	return keeper;
}

/* Could any epoch end the state?  If not, trimming can wait for many. */
bool
flow_keeper_is_eager(const FlowKeeper *keeper)
{
	return keeper->finite || keeper->goal != NULL || strcmp(keeper->state, "working") != 0;
}

/*
 * Deletes the chunks that no reader needs and no retention keeps, and returns when
 * the next of those expires.  A log that is locked is left for later.
 * "trimmed_to" may be NULL.
 */
TimestampTz
flow_trim_logs(int32 pipeline, TimestampTz now, int64 *trimmed_to)
{
	TimestampTz next = FLOW_TIME_MAX;
	ListCell *cell;

	foreach(cell, flow_log_statuses(pipeline, false))
	{
		const FlowLogStatus *log = lfirst(cell);
		int32 id = log->id;
		int64 retention = flow_plan_int(log->plan, "retention");
		TimestampTz trimmed = FLOW_TIME_MIN;
		TimestampTz kept;
		Snapshot snapshot;

		if (!ConditionalLockRelationOid(flow_find_relation(psprintf("log_%d", id)),
										RowExclusiveLock))
			continue;
		snapshot = RegisterSnapshot(GetLatestSnapshot());
		kept = flow_log_trim(
			flow_log_open(id, RowExclusiveLock), snapshot,
			trimmed_to ? &trimmed_to[foreach_current_index(cell)] : &(int64){0}, log->needed_from,
			retention > 0 ? flow_time_minus(now, retention) : FLOW_TIME_MAX, &trimmed);
		UnregisterSnapshot(snapshot);

		flow_time_lower(&next, flow_time_plus(kept, retention + TRIM_SPACING));
		if (trimmed != FLOW_TIME_MIN && log->is_source)
			flow_sql(
				"INSERT INTO flow.trimmed AS t VALUES ($1, $2) ON CONFLICT (log) DO UPDATE SET arrival = $2",
				flow_arg_int32(id), flow_arg_time(trimmed));
	}
	return next;
}

/* The state that the pipeline is ready to enter, or NULL. */
static const char *
next_state(FlowKeeper *keeper)
{
	FlowRecord *row;

	if (strcmp(keeper->state, "pausing") == 0)
		return "paused";

	row = flow_sql_first("SELECT flow.is_done($1) AS done, flow.is_drained($1) AS drained",
						 flow_arg_int32(keeper->pipeline->id));
	if (flow_record_bool(row, "done"))
		return "completed";
	if (strcmp(keeper->state, "draining") == 0)
		return flow_record_bool(row, "drained") ? "stopped" : NULL;
	if (keeper->goal == NULL)
		return NULL;
	if (flow_goal_reached(keeper->goal))
		return "draining";
	if (!flow_goal_is_logged(keeper->goal))
		flow_signal(MyDatabaseId, FLOW_SIGNAL_HURRY, flow_name_id(keeper->pipeline->name));
	return NULL;
}

FlowOutcome
flow_keeper_epoch(FlowKeeper *keeper, FlowEpoch *epoch)
{
	const FlowPipeline *pipeline = keeper->pipeline;
	const char *state = flow_keeper_is_eager(keeper) ? next_state(keeper) : NULL;

	/* An epoch that began in an earlier state may still be running. */
	if (state != NULL && strcmp(state, "draining") != 0)
	{
		if (!flow_lock(FLOW_LOCK_PIPELINE, pipeline->id, 0, ExclusiveLock, false))
			return FLOW_BLOCKED;
		state = next_state(keeper);
	}

	/* An eager keeper runs after every epoch, which is too often to go through all the logs. */
	if (state != NULL || epoch->now >= keeper->trim_at)
	{
		epoch->wake_at = flow_trim_logs(pipeline->id, epoch->now, keeper->trimmed_to);
		keeper->trim_at = epoch->now + TRIM_SPACING;
	}
	else
		epoch->wake_at = keeper->trim_at;

	if (state != NULL &&
		flow_sql("SELECT flow.enter_state(id, $3) FROM (SELECT id FROM flow.pipeline"
				 " WHERE id = $1 AND version = $2 FOR NO KEY UPDATE SKIP LOCKED) p",
				 flow_arg_int32(pipeline->id), flow_arg_int64(pipeline->version),
				 flow_arg_text(state)) == NIL)
		return FLOW_BLOCKED;
	return FLOW_IDLE;
}
