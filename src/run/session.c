/*
 * session.c
 *		Running a pipeline's tasks in a user's transaction.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/fault.h"
#include "commands/trigger.h"
#include "io/inbox.h"
#include "io/intake.h"
#include "miscadmin.h"
#include "run/keeper.h"
#include "run/task.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct Attempt
{
	FlowTask *task;
	FlowEpoch epoch;
	FlowOutcome outcome;
} Attempt;

static void
run_epoch(void *arg)
{
	Attempt *attempt = arg;

	attempt->outcome = flow_task_run(attempt->task, &attempt->epoch);
}

/* Raises an error unless its message is to be set aside. */
static void
attempt_epoch(Attempt *attempt)
{
	FlowTask *task = attempt->task;
	FlowEpoch *epoch = &attempt->epoch;
	MemoryContext caller = MemoryContextSwitchTo(epoch->notes);
	ErrorData *error = flow_try(run_epoch, attempt);

	MemoryContextSwitchTo(caller);
	if (error == NULL)
	{
		flow_retry_succeeded(&task->retry, epoch, attempt->outcome);
		return;
	}

	flow_task_discard(task);
	if (!epoch->sets_aside || flow_retry_failed(&task->retry, epoch, error))
		ReThrowError(error);
	attempt->outcome = FLOW_MORE;
}

/* Runs a task until it is idle.  Returns true if it did anything. */
static bool
run_task(List *tasks, FlowTask *task, const FlowEpoch *settings)
{
	bool progressed = false;
	Attempt attempt;

	do
	{
		attempt = (Attempt){task, *settings};
		MemoryContextReset(settings->notes);
		flow_task_limit_epoch(task, tasks, &attempt.epoch);
		CommandCounterIncrement();
		settings->inbox->curcid = GetCurrentCommandId(false);
		attempt_epoch(&attempt);
		progressed |= attempt.epoch.progressed;
		flow_sleep_past(attempt.epoch.not_before);
	} while (attempt.outcome == FLOW_MORE || attempt.outcome == FLOW_CHANGED);

	if (attempt.outcome == FLOW_STALE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("pipeline \"%s\" was changed while it ran", task->pipeline->name));
	return progressed;
}

static void
run_until_idle(const FlowPipeline *pipeline, FlowEpoch *settings)
{
	List *tasks =
		lcons(flow_task_create(FLOW_TASK_INTAKE, pipeline), flow_job_tasks(pipeline, NULL));
	bool progressed;

	/* Of others' rows, only those committed by now, or a busy source would never let it end. */
	PushCopiedSnapshot(GetTransactionSnapshot());
	settings->inbox = RegisterSnapshot(GetActiveSnapshot());
	PopActiveSnapshot();

	do
	{
		ListCell *cell;

		progressed = false;
		flow_inbox_close_pipeline(pipeline->id);
		foreach(cell, tasks)
			progressed |= run_task(tasks, lfirst(cell), settings);
	} while (progressed);

	UnregisterSnapshot(settings->inbox);
	flow_trim_logs(pipeline->id, settings->now, NULL);
}

PG_FUNCTION_INFO_V1(flow_run_pipeline);
Datum
flow_run_pipeline(PG_FUNCTION_ARGS)
{
	FlowEpoch settings = {
		.now = PG_ARGISNULL(1) ? GetCurrentTimestamp() : PG_GETARG_TIMESTAMPTZ(1),
		.mock_clock = !PG_ARGISNULL(1),
		.idle_advance = !PG_ARGISNULL(1),
		.in_session = true,
	};
	MemoryContext context =
		AllocSetContextCreate(CurTransactionContext, "flow run", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	FlowPipeline *pipeline;

	if (flow_epoch_is_running())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot run a pipeline inside another"));
	if (TIMESTAMP_NOT_FINITE(settings.now))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("clock must be finite"));

	pipeline = flow_pipeline_from_record(flow_user_sql("SELECT * FROM flow.begin_run($1, $2)",
													   flow_arg_oid(GetUserId()),
													   flow_arg_passed(TEXTOID, 0)));

	/* The owner's deferred triggers must not wait for the commit, and run as the caller. */
	if (pipeline->owner != GetUserId())
		AfterTriggerSetState(makeNode(ConstraintsSetStmt));

	settings.notes = AllocSetContextCreate(context, "flow failure", ALLOCSET_SMALL_SIZES);
	run_until_idle(pipeline, &settings);

	flow_sql("SELECT flow.end_run($1)", flow_arg_int32(pipeline->id));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	PG_RETURN_VOID();
}

/* flow.open_small_sources(pipeline), with the pipeline locked */
PG_FUNCTION_INFO_V1(flow_open_small_sources);
Datum
flow_open_small_sources(PG_FUNCTION_ARGS)
{
	FlowEpoch epoch = {.now = GetCurrentTimestamp(), .in_session = true};
	FlowPipeline *pipeline = flow_pipeline_from_record(flow_sql_first(
		"SELECT * FROM flow.pipeline WHERE id = $1", flow_arg_int32(PG_GETARG_INT32(0))));

	flow_task_limit_epoch(flow_task_create(FLOW_TASK_INTAKE, pipeline), NIL, &epoch);
	flow_intake_open_small(flow_intake_create(pipeline), &epoch);
	PG_RETURN_VOID();
}
