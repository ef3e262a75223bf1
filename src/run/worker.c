/*
 * worker.c
 *		The process that runs the pipelines of one owner in one database.
 *
 * It is connected as that owner.  It goes round its share of their tasks, and
 * gives each that has been signalled or has come due one epoch, in a transaction
 * of its own.  With nothing to do it sleeps on its latch, with no timeout.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "base/meter.h"
#include "base/role.h"
#include "base/settings.h"
#include "base/signal.h"
#include "base/watchdog.h"
#include "core/retry.h"
#include "io/sender.h"
#include "pgstat.h"
#include "run/duty.h"
#include "run/launcher.h"
#include "run/slot.h"
#include "run/task.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#define STATS_DELAY_MS 1000
#define CONNECT_TIMEOUT_S "10"

/* One version of a pipeline. */
typedef struct Running
{
	MemoryContext context;
	FlowPipeline *pipeline;
	List *duties; /* all of them, not only this worker's */
} Running;

static List *running = NIL;

/* This worker's share of them, in "roster_context". */
static MemoryContext roster_context;
static List *duties = NIL;
static List *tasks = NIL;

/* Since this process began. */
static bool types_may_have_changed = false;

/* Not on the stack, as the timeout handler and error recovery use it. */
static FlowEpoch epoch;
static TimeoutId epoch_timeout;

static void
end_epoch_soon(void)
{
	epoch.out_of_time = true;
}

static Running *
create_running(const FlowRecord *record)
{
	char *state = flow_record_text(record, "state");
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "flow pipeline", ALLOCSET_START_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Running *entry = palloc0(sizeof(Running));
	List *all = NIL;
	ListCell *cell;

	entry->context = context;
	entry->pipeline = flow_pipeline_from_record(record);
	if (strcmp(state, "working") == 0)
		all = list_make1(flow_task_create(FLOW_TASK_INTAKE, entry->pipeline));
	if (strcmp(state, "pausing") != 0)
		all = list_concat(list_concat(all, flow_job_tasks(entry->pipeline, NULL)),
						  flow_sender_tasks(entry->pipeline));
	all = lappend(all, flow_task_create(FLOW_TASK_KEEPER, entry->pipeline));

	foreach(cell, all)
		entry->duties = lappend(entry->duties, flow_duty_create(lfirst(cell)));
	MemoryContextSwitchTo(caller);
	return entry;
}

/* Keeps the pipelines whose version is unchanged, with their caches. */
static void
load_pipelines(Oid owner)
{
	List *records = NIL;
	List *current = NIL;
	ListCell *cell;

	if (flow_enabled && flow_lock_extension())
		records = flow_sql("SELECT * FROM flow.running WHERE owner = $1 ORDER BY id",
						   flow_arg_oid(owner));

	foreach(cell, records)
	{
		Running *entry = NULL;
		ListCell *old;

		foreach(old, running)
		{
			FlowPipeline *pipeline = ((Running *) lfirst(old))->pipeline;

			if (pipeline->id == flow_record_int32(lfirst(cell), "id") &&
				pipeline->version == flow_record_int64(lfirst(cell), "version"))
				entry = lfirst(old);
		}
		running = list_delete_ptr(running, entry);
		current = lappend(current, entry ? entry : create_running(lfirst(cell)));
	}

	types_may_have_changed |= running != NIL;
	foreach(cell, running)
		MemoryContextDelete(((Running *) lfirst(cell))->context);
	MemoryContextReset(roster_context);
	MemoryContextSwitchTo(roster_context);
	running = list_copy(current);
}

/* Finds this worker's duties and makes them all due.  Exits if it is not needed. */
static void
take_roster(const FlowSlot *slot)
{
	FlowCrew crew = flow_crew(slot->owner);
	bool needed = false;
	ListCell *entry;
	ListCell *cell;

	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	load_pipelines(slot->owner);

	duties = tasks = NIL;
	foreach(entry, running)
	{
		const FlowPipeline *pipeline = ((Running *) lfirst(entry))->pipeline;

		needed |= slot->index < pipeline->workers;
		foreach(cell, ((Running *) lfirst(entry))->duties)
		{
			FlowDuty *duty = lfirst(cell);
			int member =
				flow_crew_member(&crew, pipeline->id, pipeline->workers, duty->task->ordinal);

			if (crew.slots[member] != flow_my_slot)
				flow_task_discard(duty->task);
			else
			{
				if (duty->task->retry.attempts == 0)
					duty->wake_at = FLOW_TIME_MIN;
				flow_crash_note_deaths(&duty->crashes, duty->task);
				duties = lappend(duties, duty);
				tasks = lappend(tasks, duty->task);
			}
		}
	}
	PopActiveSnapshot();
	CommitTransactionCommand();

	if (!needed)
		flow_slot_finish();
}

/*
 * Outside the transaction: while any setting is to be restored, PostgreSQL 15 goes
 * through them all at the end of each subtransaction.
 */
static void
set_for_epoch(const FlowDuty *duty)
{
	const FlowTask *task = duty->task;
	char timeout[MAXINT8LEN + 1];

	pg_ltoa(flow_duty_lock_timeout(duty), timeout);
	if (LockTimeout == 0)
		SetConfigOption("lock_timeout", timeout, PGC_USERSET, PGC_S_SESSION);
	if (task->search_path != NULL)
		SetConfigOption("search_path", task->search_path, PGC_USERSET, PGC_S_SESSION);
}

static void
reset_after_epoch(void)
{
	SetConfigOption("lock_timeout", NULL, PGC_USERSET, PGC_S_SESSION);
	SetConfigOption("search_path", NULL, PGC_USERSET, PGC_S_SESSION);
}

/* Other servers commit first, so what their rows came from must outlast a crash by then. */
static void
prepare_remote_commit(const FlowTask *task)
{
	XLogFlush(XactLastRecEnd);
	epoch.awaits_remote = true;
	flow_watchdog_start_commit(task->pipeline->id,
							   flow_task_setting(task, "handler_timeout", flow_handler_timeout));
}

static FlowOutcome
run_in_transaction(const FlowDuty *duty)
{
	FlowTask *task = duty->task;
	FlowOutcome outcome;
	int64 began;

	set_for_epoch(duty);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	pgstat_report_activity(STATE_RUNNING, flow_task_describe(task));

	/* Losing an intake's commit loses nothing, and a job's commit flushes it before its own. */
	if (task->kind == FLOW_TASK_INTAKE || flow_plan_bool(task->settings, "at_least_once"))
		flow_set_for_transaction("synchronous_commit", "off");

	PushActiveSnapshot(GetTransactionSnapshot());
	enable_timeout_after(epoch_timeout, (int) (epoch.duration / 1000));
	outcome = flow_task_run(task, &epoch);
	disable_timeout(epoch_timeout, false);

	/* Nor does losing that of a job which only passed over others' rows. */
	if (task->kind == FLOW_TASK_JOB && epoch.deliveries == 0)
		flow_set_for_transaction("synchronous_commit", "off");
	PopActiveSnapshot();

	/* The next epoch stores this time. */
	began = flow_microseconds();
	if (epoch.has_remote_writes)
		prepare_remote_commit(task);
	CommitTransactionCommand();
	if (task->kind == FLOW_TASK_JOB && task->job != NULL)
		task->job->op->effort.commit_time += flow_microseconds() - began;
	return outcome;
}

/* Ends the failed transaction, and logs the error if it is one to report. */
static ErrorData *
recover(FlowTask *task, bool *report)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	disable_all_timeouts(false);
	QueryCancelPending = false;

	MemoryContextSwitchTo(epoch.notes);
	error = CopyErrorData();
	*report = flow_retry_failed(&task->retry, &epoch, error);
	if (*report)
		EmitErrorReport();
	FlushErrorState();
	AbortOutOfAnyTransaction();
	flow_task_discard(task);
	RESUME_INTERRUPTS();
	return error;
}

static void
handle_failure(FlowDuty *duty, const ErrorData *error, bool report)
{
	flow_duty_back_off(duty, &epoch, report);

	/* PL/pgSQL keeps a column's old type in its plans for as long as the process lives. */
	if (error->sqlerrcode == ERRCODE_DATATYPE_MISMATCH && types_may_have_changed)
		flow_slot_finish();
	if (!report)
		return;
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	flow_duty_record_failure(duty, &epoch, error);
	PopActiveSnapshot();
	CommitTransactionCommand();
}

static void
run_duty(FlowDuty *duty)
{
	FlowTask *task = duty->task;
	volatile FlowOutcome outcome = FLOW_BLOCKED;
	ErrorData *volatile error = NULL;
	bool report = false;

	flow_duty_prepare(duty, tasks, &epoch);
	PG_TRY();
	{
		if (task->kind == FLOW_TASK_SENDER && task->sender &&
			!flow_sender_send(task->sender, &epoch))
			outcome = FLOW_MORE;
		else if (flow_crash_begin_attempt(&duty->crashes, task, &epoch))
			outcome = run_in_transaction(duty);
	}
	PG_CATCH();
	{
		error = recover(task, &report);
	}
	PG_END_TRY();

	reset_after_epoch();
	types_may_have_changed |= outcome == FLOW_CHANGED;
	flow_crash_end_attempt(&duty->crashes, task, &epoch, outcome);
	if (error != NULL)
		handle_failure(duty, error, report);
	else
		flow_duty_schedule(duty, &epoch, outcome);
	pgstat_report_activity(STATE_IDLE, NULL);
}

void
flow_worker_main(Datum arg)
{
	const FlowSlot *slot = flow_slot_attach(arg);
	FlowListener config = flow_listen(FLOW_SIGNAL_CONFIG, 0);
	TimestampTz stats_at = FLOW_TIME_MAX;

	roster_context = AllocSetContextCreate(TopMemoryContext, "flow roster", ALLOCSET_SMALL_SIZES);
	epoch.notes = AllocSetContextCreate(TopMemoryContext, "flow failure", ALLOCSET_SMALL_SIZES);
	flow_keep_freed_memory();

	/* PostgreSQL 15's postgres_fdw cannot be cancelled while it connects. */
	setenv("PGCONNECT_TIMEOUT", CONNECT_TIMEOUT_S, 0);
	epoch_timeout = RegisterTimeout(USER_TIMEOUT, end_epoch_soon);
	take_roster(slot);

	for (;;)
	{
		TimestampTz wake_at = FLOW_TIME_MAX;
		bool ran = false;
		ListCell *cell;

		ResetLatch(MyLatch);
		flow_handle_interrupts();
		if (flow_listener_heard(&config) || !flow_enabled)
			take_roster(slot);

		foreach(cell, duties)
		{
			FlowDuty *duty = lfirst(cell);

			if (flow_duty_is_due(duty))
			{
				run_duty(duty);
				ran = true;
			}
			flow_time_lower(&wake_at, duty->wake_at);
		}

		/* Without statistics, autovacuum would never come to the tables. */
		if (stats_at <= GetCurrentTimestamp())
		{
			pgstat_report_stat(true);
			stats_at = FLOW_TIME_MAX;
		}
		else if (ran && stats_at == FLOW_TIME_MAX)
			stats_at = flow_after_ms(STATS_DELAY_MS);
		flow_time_lower(&wake_at, stats_at);

		/* An epoch may have reset the latch, so look once more after any. */
		if (!ran)
			flow_sleep_until(wake_at);
	}
}
