/*
 * task.c
 *		The units of work that workers and sessions run, an epoch at a time.
 *
 * A task is assembled when it first runs, and can be discarded between any two
 * epochs, since all that it knows is in tables.  Each epoch takes the task's
 * lease, and checks that neither the pipeline nor the job's row has moved on.
 */
#include "postgres.h"

#include "base/lock.h"
#include "base/role.h"
#include "base/rows.h"
#include "base/settings.h"
#include "base/signal.h"
#include "base/watchdog.h"
#include "io/intake.h"
#include "io/sender.h"
#include "ops/stage.h"
#include "run/assemble.h"
#include "run/keeper.h"
#include "run/task.h"
#include "utils/guc.h"
#include "utils/memutils.h"

/* Assembly learns which tables it needs only as it opens them, so it has to wait a little. */
#define ASSEMBLY_LOCK_TIMEOUT "100ms"

/* The share of flow.cache_size that is for held messages. */
#define HELD_FRACTION 4

/* A job gets this much for states and timers even beyond the setting, or an epoch would hold one. */
#define LEAST_CACHE ((Size) 48 * 1024)

/* "record" is a row of flow.pipeline. */
FlowPipeline *
flow_pipeline_from_record(const FlowRecord *record)
{
	FlowPipeline *pipeline = palloc(sizeof(FlowPipeline));

	pipeline->id = flow_record_int32(record, "id");
	pipeline->name = flow_record_text(record, "name");
	pipeline->owner = flow_record_oid(record, "owner");
	pipeline->version = flow_record_int64(record, "version");
	pipeline->workers = flow_record_int32(record, "workers");
	pipeline->settings = flow_record_jsonb(record, "settings");
	return pipeline;
}

/* The task lives in the current memory context. */
FlowTask *
flow_task_create(FlowTaskKind kind, const FlowPipeline *pipeline)
{
	FlowTask *task = palloc0(sizeof(FlowTask));

	task->kind = kind;
	task->pipeline = pipeline;
	task->settings = pipeline->settings;
	task->part = -pipeline->id;
	task->partition = kind;
	task->ordinal = kind == FLOW_TASK_KEEPER ? pipeline->workers - 1 : 0;
	task->parent = task->retry.context = CurrentMemoryContext;
	return task;
}

/* Those of one companion's computation or, with NULL, all others. */
List *
flow_job_tasks(const FlowPipeline *pipeline, const char *companion)
{
	List *tasks = NIL;
	ListCell *cell;
	ListCell *log;

	foreach(
		cell,
		flow_sql(
			"SELECT j.part, j.partition, p.name, p.plan FROM flow.job j JOIN flow.part p ON p.id = j.part"
			" WHERE p.pipeline = $1 AND CASE WHEN p.plan ? 'companion' THEN p.name = $2 ELSE $2 IS NULL END"
			" ORDER BY p.plan -> 'depth', 1, 2",
			flow_arg_int32(pipeline->id), flow_arg_text(companion)))
	{
		FlowTask *task = flow_task_create(FLOW_TASK_JOB, pipeline);
		Jsonb *plan = flow_record_jsonb(lfirst(cell), "plan");

		task->part = flow_record_int32(lfirst(cell), "part");
		task->partition = flow_record_int32(lfirst(cell), "partition");
		task->name = flow_record_text(lfirst(cell), "name");
		task->ordinal = task->part + task->partition;
		task->is_companions = companion != NULL;
		task->settings = flow_plan_object(plan, "settings");
		task->search_path = flow_plan_text(plan, "search_path");
		foreach(log, flow_sql("SELECT log FROM flow.cursor WHERE part = $1 AND partition = $2",
							  flow_arg_int32(task->part), flow_arg_int32(task->partition)))
			task->logs = lappend_int(task->logs, flow_record_int32(lfirst(log), "log"));
		tasks = lappend(tasks, task);
	}
	return tasks;
}

List *
flow_sender_tasks(const FlowPipeline *pipeline)
{
	List *tasks = NIL;
	ListCell *cell;

	foreach(cell,
			flow_sql("SELECT id, name FROM flow.part"
					 " WHERE pipeline = $1 AND kind = 'sink' AND plan ? 'connector' ORDER BY id",
					 flow_arg_int32(pipeline->id)))
	{
		FlowTask *task = flow_task_create(FLOW_TASK_SENDER, pipeline);

		task->part = flow_record_int32(lfirst(cell), "id");
		task->partition = -1;
		task->name = flow_record_text(lfirst(cell), "name");
		task->ordinal = task->part + 1;
		task->logs = list_make1_int(task->part);
		tasks = lappend(tasks, task);
	}
	return tasks;
}

void
flow_task_discard(FlowTask *task)
{
	MemoryContext context = task->context;

	task->context = task->waiting = NULL;
	task->job = NULL;
	if (context != NULL)
		MemoryContextDelete(context);
}

char *
flow_task_describe(const FlowTask *task)
{
	if (task->kind == FLOW_TASK_JOB)
		return psprintf("pipeline \"%s\", computation \"%s\", partition %d", task->pipeline->name,
						task->name, task->partition);
	if (task->kind == FLOW_TASK_SENDER)
		return psprintf("pipeline \"%s\", sink \"%s\"", task->pipeline->name, task->name);
	return psprintf("pipeline \"%s\", %s", task->pipeline->name,
					task->kind == FLOW_TASK_INTAKE ? "intake" : "keeper");
}

static void
task_error_context(void *arg)
{
	errcontext("flow %s", flow_task_describe(arg));
}

static void
assemble(FlowTask *task, const FlowEpoch *epoch)
{
	int guc_level = NewGUCNestLevel();
	MemoryContext caller;

	if (!epoch->in_session)
		flow_set_in_scope("lock_timeout", ASSEMBLY_LOCK_TIMEOUT);

	task->context = AllocSetContextCreate(task->parent, "flow task", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(task->context);
	if (task->kind == FLOW_TASK_JOB)
		task->job = flow_assemble_job(task->pipeline, task->part, task->partition);
	else if (task->kind == FLOW_TASK_INTAKE)
		task->intake = flow_intake_create(task->pipeline);
	else if (task->kind == FLOW_TASK_SENDER)
		task->sender = flow_sender_create(task->pipeline, task->name);
	else
		task->keeper = flow_keeper_create(task->pipeline);
	MemoryContextSwitchTo(caller);
	AtEOXact_GUC(false, guc_level);
}

/* With no id, all of them. */
static void
forget_skip(const FlowTask *task, const char *id)
{
	flow_sql(
		"UPDATE flow.job SET skip = nullif(skip - $3, '{}') WHERE part = $1 AND partition = $2",
		flow_arg_int32(task->part), flow_arg_int32(task->partition), flow_arg_text(id));
}

static FlowOutcome
end_job(FlowTask *task, FlowEpoch *epoch, FlowOutcome outcome)
{
	ListCell *cell;

	foreach(cell, outcome == FLOW_WAITING ? NIL : epoch->skipped)
		forget_skip(task, lfirst(cell));
	if (epoch->skips != NULL && outcome == FLOW_IDLE)
		forget_skip(task, NULL);
	return outcome;
}

/* "status" is its row of flow.job. */
static FlowOutcome
run_job(FlowTask *task, FlowEpoch *epoch, const FlowRecord *status)
{
	bool isnull;
	Datum value = flow_record_get(status, "skip", &isnull);

	epoch->skips = isnull ? NULL : DatumGetJsonbP(value);
	epoch->redriven_to = DatumGetInt64(flow_record_get(status, "redriven_to", &isnull));
	epoch->redriving = !isnull && epoch->redriven_to != FLOW_ALL_REDRIVEN;
	epoch->careful |= epoch->redriving;
	return end_job(task, epoch, flow_job_epoch(task->job, epoch));
}

bool
flow_task_take_lease(const FlowTask *task, bool wait)
{
	return flow_lock(FLOW_LOCK_PIPELINE, task->pipeline->id, 0, ShareLock, wait) &&
		   flow_lock(FLOW_LOCK_JOB, task->part, task->partition, ExclusiveLock, wait);
}

static FlowOutcome
begin_epoch(FlowTask *task, FlowEpoch *epoch)
{
	FlowRecord *pipeline;
	FlowRecord *status = NULL;

	if (!flow_task_take_lease(task, epoch->in_session))
		return FLOW_BLOCKED;
	if (!OidIsValid(flow_find_relation("pipeline")))
		return FLOW_STALE;

	pipeline = flow_rows_first(NULL, "pipeline_pkey", FLOW_INDEX_KEY(task->pipeline->id));
	if (pipeline == NULL || flow_record_int64(pipeline, "version") != task->pipeline->version)
		return FLOW_STALE;

	if (task->kind == FLOW_TASK_JOB)
	{
		status = flow_rows_first(NULL, "job_pkey", FLOW_INDEX_KEY(task->part, task->partition));
		if (status == NULL)
			return FLOW_STALE;
		if (task->context != NULL && task->job->epoch != flow_record_int64(status, "epoch"))
			flow_task_discard(task);
	}
	if (task->context == NULL)
		assemble(task, epoch);

	if (status != NULL)
		return run_job(task, epoch, status);
	if (task->kind == FLOW_TASK_INTAKE)
		return flow_intake_epoch(task->intake, epoch);
	if (task->kind == FLOW_TASK_SENDER)
		return flow_sender_epoch(task->sender, epoch);
	return flow_keeper_epoch(task->keeper, epoch);
}

static FlowOutcome
run_epoch(FlowTask *task, FlowEpoch *epoch)
{
	FlowOutcome outcome = task->waiting ? end_job(task, epoch, flow_job_resume(task->job, epoch))
										: begin_epoch(task, epoch);

	if (outcome == FLOW_WAITING)
		return outcome;
	if ((outcome == FLOW_IDLE || epoch->deliveries > 0) &&
		flow_rows(NULL, "failure_pkey",
				  FLOW_INDEX_KEY(task->pipeline->id, task->part, task->partition)) != NIL)
		flow_sql("DELETE FROM flow.failure WHERE pipeline = $1 AND part = $2 AND partition = $3",
				 flow_arg_int32(task->pipeline->id), flow_arg_int32(task->part),
				 flow_arg_int32(task->partition));
	if (epoch->progressed)
		flow_signal_at_commit(FLOW_SIGNAL_PROGRESS, task->pipeline->id);
	return outcome;
}

static FlowOutcome
run_watched(FlowTask *task, FlowEpoch *epoch)
{
	MemoryContext caller = CurrentMemoryContext;
	FlowOutcome outcome;

	flow_watchdog_start(task->pipeline->id,
						flow_task_setting(task, "handler_timeout", flow_handler_timeout));
	PG_TRY();
	{
		outcome = run_epoch(task, epoch);
	}
	PG_CATCH();
	{
		epoch->timed_out = flow_watchdog_stop() && geterrcode() == ERRCODE_QUERY_CANCELED;
		flow_call_abandon();
		MemoryContextSwitchTo(caller);
		if (epoch->timed_out)
			flow_watchdog_raise_timeout();
		PG_RE_THROW();
	}
	PG_END_TRY();
	flow_watchdog_stop();
	return outcome;
}

/*
 * Runs one epoch in the current transaction, with an active snapshot; or goes on with one
 * that is waiting.  After an error the caller must discard the task.
 */
FlowOutcome
flow_task_run(FlowTask *task, FlowEpoch *epoch)
{
	ErrorContextCallback context = {error_context_stack, task_error_context, task};
	MemoryContext scratch = task->waiting
								? task->waiting
								: AllocSetContextCreate(CurTransactionContext, "flow task epoch",
														ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	FlowOutcome outcome;

	error_context_stack = &context;
	if (task->waiting == NULL)
		epoch->wake_at = FLOW_TIME_MAX;
	outcome = run_watched(task, epoch);
	if (outcome == FLOW_CHANGED)
		flow_task_discard(task);
	error_context_stack = context.previous;

	MemoryContextSwitchTo(caller);
	task->waiting = outcome == FLOW_WAITING ? scratch : NULL;
	if (task->waiting == NULL)
		MemoryContextDelete(scratch);
	return outcome;
}

int
flow_task_setting(const FlowTask *task, const char *name, int by_default)
{
	int64 value = flow_plan_int(task->settings, name);

	return value > 0 ? (int) value : by_default;
}

static Size
cache_memory(const FlowTask *task)
{
	if (task->context == NULL || !flow_task_delivers(task))
		return 0;
	return task->kind == FLOW_TASK_JOB ? task->job->op->memory(task->job->op)
									   : flow_intake_memory(task->intake);
}

/* All that the other jobs leave, and at least an equal share, for which the largest give way. */
static Size
make_room(List *tasks, const FlowTask *next, Size total)
{
	for (;;)
	{
		FlowTask *largest = NULL;
		Size used = 0;
		int users = 1;
		ListCell *cell;

		foreach(cell, tasks)
		{
			FlowTask *task = lfirst(cell);

			if (task == next || cache_memory(task) == 0)
				continue;
			used += cache_memory(task);
			users++;
			if (largest == NULL || cache_memory(task) > cache_memory(largest))
				largest = task;
		}
		if (largest == NULL || used <= total - total / users)
			return total - used;
		if (largest->kind == FLOW_TASK_JOB)
			largest->job->op->forget(largest->job->op);
		else
			flow_intake_forget(largest->intake);
	}
}

/* Held messages are costly to find again, so a job keeps them, and spills its own. */
static Size
share_of_held(List *tasks, const FlowTask *next, Size total)
{
	int users = 1;
	ListCell *cell;

	foreach(cell, tasks)
	{
		const FlowTask *task = lfirst(cell);

		users += task != next && task->kind == FLOW_TASK_JOB && task->job &&
				 flow_reader_memory(task->job->reader) > 0;
	}
	return total / users;
}

/* Sets the limits of a task's next epoch.  "tasks" are all that share the process's memory. */
void
flow_task_limit_epoch(const FlowTask *task, List *tasks, FlowEpoch *epoch)
{
	Size total = (Size) flow_task_setting(task, "cache_size", flow_cache_size) * 1024;

	epoch->max_deliveries = flow_task_setting(task, "max_rows_per_epoch", flow_max_rows_per_epoch);
	epoch->duration =
		(int64) flow_task_setting(task, "max_epoch_duration", flow_max_epoch_duration) * 1000;
	flow_retry_prepare(&task->retry, epoch);
	if (!flow_task_delivers(task) || (task->kind == FLOW_TASK_INTAKE && task->context != NULL &&
									  !flow_intake_has_cache(task->intake)))
		return;
	epoch->held_limit = share_of_held(tasks, task, total / HELD_FRACTION);
	epoch->cache_limit = Max(make_room(tasks, task, total - total / HELD_FRACTION), LEAST_CACHE);
}
