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
#include "base/lock.h"
#include "base/meter.h"
#include "base/role.h"
#include "base/settings.h"
#include "base/signal.h"
#include "base/watchdog.h"
#include "commands/extension.h"
#include "core/retry.h"
#include "io/intake.h"
#include "io/sender.h"
#include "pgstat.h"
#include "run/crash.h"
#include "run/keeper.h"
#include "run/launcher.h"
#include "run/slot.h"
#include "run/task.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#define MAX_BLOCKED_DELAY_MS 200L
#define MIN_LOCK_TIMEOUT_MS 500L
#define TRIM_DELAY_MS 1000
#define STATS_DELAY_MS 1000
#define CONNECT_TIMEOUT_S "10"

/* A task, and when to run it. */
typedef struct Duty
{
	FlowTask *task;
	List *listeners; /* for its work */
	FlowListener asked_to_retry;
	FlowListener hurry;
	TimestampTz rests_until; /* an intake gathers commits until then, unless it is hurried */
	bool has_put_off_work;
	bool is_hurried; /* these two are for its next epoch */
	bool retry_now;
	TimestampTz wake_at;
	long blocked_ms;
	FlowCrashWatch crashes;
} Duty;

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

static void
listen_for(Duty *duty, FlowSignalKind kind, int32 id)
{
	FlowListener *listener = palloc(sizeof(FlowListener));

	*listener = flow_listen(kind, id);
	duty->listeners = lappend(duty->listeners, listener);
}

static Duty *
create_duty(FlowTask *task)
{
	Duty *duty = palloc0(sizeof(Duty));
	ListCell *cell;

	duty->task = task;
	duty->asked_to_retry = flow_listen(FLOW_SIGNAL_RETRY, task->pipeline->id);
	duty->hurry = flow_listen(FLOW_SIGNAL_HURRY, flow_name_id(task->pipeline->name));
	if (task->kind == FLOW_TASK_INTAKE || task->kind == FLOW_TASK_KEEPER)
		listen_for(duty, task->kind == FLOW_TASK_INTAKE ? FLOW_SIGNAL_INBOX : FLOW_SIGNAL_PROGRESS,
				   task->pipeline->id);
	foreach(cell, task->logs)
		listen_for(duty, FLOW_SIGNAL_LOG, lfirst_int(cell));
	return duty;
}

static bool
has_heard_of_work(Duty *duty)
{
	FlowTask *task = duty->task;
	bool heard = false;
	ListCell *cell;

	if (task->kind == FLOW_TASK_INTAKE && task->intake != NULL)
		heard = flow_intake_has_news(task->intake);
	else if (task->kind == FLOW_TASK_SENDER && task->sender != NULL)
		heard = flow_sender_has_news(task->sender);
	foreach(cell, duty->listeners)
		heard |= flow_listener_heard(lfirst(cell));
	return heard;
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
		all = list_concat(list_concat(all, flow_job_tasks(entry->pipeline)),
						  flow_sender_tasks(entry->pipeline));
	all = lappend(all, flow_task_create(FLOW_TASK_KEEPER, entry->pipeline));

	foreach(cell, all)
		entry->duties = lappend(entry->duties, create_duty(lfirst(cell)));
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
			Duty *duty = lfirst(cell);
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
set_for_epoch(const FlowTask *task, int duration)
{
	char timeout[MAXINT8LEN + 1];

	/* A user's row lock must not hold up the worker's other tasks for long. */
	pg_ltoa((int) Min(2L * duration + MIN_LOCK_TIMEOUT_MS, INT_MAX), timeout);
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
run_in_transaction(FlowTask *task, int duration)
{
	FlowOutcome outcome;
	int64 began;

	set_for_epoch(task, duration);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	pgstat_report_activity(STATE_RUNNING, flow_task_describe(task));

	/* Losing an intake's commit loses nothing, and a job's commit flushes it before its own. */
	if (task->kind == FLOW_TASK_INTAKE || flow_plan_bool(task->settings, "at_least_once"))
		flow_set_for_transaction("synchronous_commit", "off");

	PushActiveSnapshot(GetTransactionSnapshot());
	enable_timeout_after(epoch_timeout, duration);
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

static void
record_failure(const FlowTask *task, const ErrorData *error)
{
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (flow_lock(FLOW_LOCK_PIPELINE, task->pipeline->id, 0, ShareLock, false) &&
		OidIsValid(get_extension_oid("flow", true)))
		flow_sql("SELECT flow.record_failure($1, ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11::jsonb,"
				 " $12, $13, $14, 1)::flow.failure)",
				 flow_arg_int64(task->pipeline->version), flow_arg_int32(task->pipeline->id),
				 flow_arg_int32(task->part), flow_arg_int32(task->partition),
				 flow_arg_time(epoch.now), flow_arg_text(unpack_sql_state(error->sqlerrcode)),
				 flow_arg_text(error->message), flow_arg_text(error->detail),
				 flow_arg_text(error->hint), flow_arg_text(error->context ? error->context : ""),
				 flow_arg_text(epoch.description), flow_arg_text(epoch.culprit),
				 flow_arg_bool(epoch.unkeyed), flow_arg_bool(task->retry.transient));
	flow_signal_at_commit(FLOW_SIGNAL_PROGRESS, task->pipeline->id);
	PopActiveSnapshot();
	CommitTransactionCommand();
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

static TimestampTz
after_ms(long delay)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay);
}

static void
schedule(Duty *duty, FlowOutcome outcome)
{
	duty->blocked_ms =
		outcome == FLOW_BLOCKED ? Min(duty->blocked_ms * 2 + 1, MAX_BLOCKED_DELAY_MS) : 0;
	switch (outcome)
	{
		case FLOW_IDLE:
		case FLOW_MORE:
			flow_retry_succeeded(&duty->task->retry, &epoch, outcome);
			duty->wake_at = outcome == FLOW_MORE ? epoch.not_before : epoch.wake_at;
			if (duty->task->kind == FLOW_TASK_INTAKE && epoch.deliveries > 1)
				duty->rests_until = TimestampTzPlusMilliseconds(epoch.now, flow_intake_interval);
			break;
		case FLOW_BLOCKED:
			duty->is_hurried = epoch.is_hurried;
			duty->retry_now = epoch.retry_now;
			duty->wake_at = after_ms(duty->blocked_ms);
			break;
		case FLOW_CHANGED:
			types_may_have_changed = true;
			duty->wake_at = FLOW_TIME_MIN;
			break;
		case FLOW_STALE:
			/* The change's signal brings a new roster. */
			duty->wake_at = FLOW_TIME_MAX;
			break;
	}
}

static void
handle_failure(Duty *duty, const ErrorData *error, bool report)
{
	duty->wake_at = report ? after_ms(flow_retry_delay(&duty->task->retry)) : FLOW_TIME_MIN;

	/* A server that does not answer leaves the other tasks at least half of the time. */
	if (report && epoch.awaits_remote)
		duty->wake_at += GetCurrentTimestamp() - epoch.now;

	/* PL/pgSQL keeps a column's old type in its plans for as long as the process lives. */
	if (error->sqlerrcode == ERRCODE_DATATYPE_MISMATCH && types_may_have_changed)
		flow_slot_finish();
	if (report)
		record_failure(duty->task, error);
}

static void
run_duty(Duty *duty)
{
	FlowTask *task = duty->task;
	volatile FlowOutcome outcome = FLOW_BLOCKED;
	ErrorData *volatile error = NULL;
	bool report = false;
	MemoryContext notes = epoch.notes;
	int duration;

	/* Even reading a setting allocates. */
	MemoryContextReset(notes);
	MemoryContextSwitchTo(notes);
	epoch = (FlowEpoch){
		.now = GetCurrentTimestamp(),
		.idle_advance = true,
		.is_hurried = duty->is_hurried,
		.retry_now = duty->retry_now,
		.notes = notes,
	};
	flow_task_limit_epoch(task, tasks, &epoch);
	duration = flow_task_setting(task, "max_epoch_duration", flow_max_epoch_duration);

	PG_TRY();
	{
		if (task->kind == FLOW_TASK_SENDER && task->sender &&
			!flow_sender_send(task->sender, &epoch))
			outcome = FLOW_MORE;
		else if (flow_crash_begin_attempt(&duty->crashes, task, &epoch))
			outcome = run_in_transaction(task, duration);
	}
	PG_CATCH();
	{
		error = recover(task, &report);
	}
	PG_END_TRY();

	reset_after_epoch();
	duty->is_hurried = duty->retry_now = false;
	flow_crash_end_attempt(&duty->crashes, task, &epoch, outcome);
	if (error != NULL)
		handle_failure(duty, error, report);
	else
		schedule(duty, outcome);
	pgstat_report_activity(STATE_IDLE, NULL);
}

/* An epoch for each of a busy producer's commits would take the CPU and the disk from it. */
static bool
intake_is_due(Duty *duty, bool due)
{
	const FlowIntake *intake = duty->task->intake;

	if (!duty->has_put_off_work && has_heard_of_work(duty))
	{
		duty->has_put_off_work = true;
		flow_time_lower(&duty->wake_at, duty->rests_until);
		due = duty->wake_at <= GetCurrentTimestamp();
	}
	/* Only a connector's source may have rows that no signal has told of. */
	if ((due || duty->has_put_off_work || (intake != NULL && flow_intake_has_connectors(intake))) &&
		flow_listener_heard(&duty->hurry))
		due = duty->is_hurried = true;
	if (!due)
		return false;

	/* This epoch answers all that has been asked so far. */
	has_heard_of_work(duty);
	duty->has_put_off_work = false;
	return true;
}

/* Also arms the signals that would make it due. */
static bool
is_due(Duty *duty)
{
	FlowTask *task = duty->task;
	bool lazy =
		task->kind == FLOW_TASK_KEEPER && task->keeper && !flow_keeper_is_eager(task->keeper);
	bool due = duty->wake_at != FLOW_TIME_MAX && duty->wake_at <= GetCurrentTimestamp();

	if (flow_listener_heard(&duty->asked_to_retry))
		due = duty->retry_now = true;
	if (task->retry.attempts > 0)
		return (has_heard_of_work(duty) && task->kind == FLOW_TASK_SENDER && task->sender) || due;
	if (task->kind == FLOW_TASK_INTAKE)
		return intake_is_due(duty, due);
	if (!lazy)
		return has_heard_of_work(duty) || due;

	if ((due || duty->wake_at > after_ms(TRIM_DELAY_MS)) && has_heard_of_work(duty) && !due)
		duty->wake_at = after_ms(TRIM_DELAY_MS);
	return due;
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
			Duty *duty = lfirst(cell);

			if (is_due(duty))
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
			stats_at = after_ms(STATS_DELAY_MS);
		flow_time_lower(&wake_at, stats_at);

		/* An epoch may have reset the latch, so look once more after any. */
		if (!ran)
			flow_sleep_until(wake_at);
	}
}
