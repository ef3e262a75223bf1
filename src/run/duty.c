/*
 * duty.c
 *		A task, and when to run it: for a worker, and for a companion's connection.
 */
#include "postgres.h"

#include "base/lock.h"
#include "base/settings.h"
#include "commands/extension.h"
#include "io/intake.h"
#include "io/sender.h"
#include "run/duty.h"
#include "run/keeper.h"
#include "utils/memutils.h"

#define MAX_BLOCKED_DELAY_MS 200L
#define MIN_LOCK_TIMEOUT_MS 500L
#define TRIM_DELAY_MS 1000

static void
listen_for(FlowDuty *duty, FlowSignalKind kind, int32 id)
{
	FlowListener *listener = palloc(sizeof(FlowListener));

	*listener = flow_listen(kind, id);
	duty->listeners = lappend(duty->listeners, listener);
}

FlowDuty *
flow_duty_create(FlowTask *task)
{
	FlowDuty *duty = palloc0(sizeof(FlowDuty));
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
has_heard_of_work(FlowDuty *duty)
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

/* An epoch for each of a busy producer's commits would take the CPU and the disk from it. */
static bool
intake_is_due(FlowDuty *duty, bool due)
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
bool
flow_duty_is_due(FlowDuty *duty)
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

	if ((due || duty->wake_at > flow_after_ms(TRIM_DELAY_MS)) && has_heard_of_work(duty) && !due)
		duty->wake_at = flow_after_ms(TRIM_DELAY_MS);
	return due;
}

/* Makes "epoch" the next one, and switches to its "notes".  "tasks" are all that the process has. */
void
flow_duty_prepare(FlowDuty *duty, List *tasks, FlowEpoch *epoch)
{
	MemoryContext notes = epoch->notes;

	/* Even reading a setting allocates. */
	MemoryContextReset(notes);
	MemoryContextSwitchTo(notes);
	*epoch = (FlowEpoch){
		.now = GetCurrentTimestamp(),
		.idle_advance = true,
		.is_hurried = duty->is_hurried,
		.retry_now = duty->retry_now,
		.notes = notes,
	};
	duty->is_hurried = duty->retry_now = false;
	flow_task_limit_epoch(duty->task, tasks, epoch);
}

/* In milliseconds.  A user's row lock must not hold up the other tasks for long. */
int
flow_duty_lock_timeout(const FlowDuty *duty)
{
	long duration = flow_task_setting(duty->task, "max_epoch_duration", flow_max_epoch_duration);

	return (int) Min(2 * duration + MIN_LOCK_TIMEOUT_MS, INT_MAX);
}

/* After an epoch that has committed. */
void
flow_duty_schedule(FlowDuty *duty, const FlowEpoch *epoch, FlowOutcome outcome)
{
	duty->blocked_ms =
		outcome == FLOW_BLOCKED ? Min(duty->blocked_ms * 2 + 1, MAX_BLOCKED_DELAY_MS) : 0;
	switch (outcome)
	{
		case FLOW_IDLE:
		case FLOW_MORE:
			flow_retry_succeeded(&duty->task->retry, epoch, outcome);
			duty->wake_at = outcome == FLOW_MORE ? epoch->not_before : epoch->wake_at;
			if (duty->task->kind == FLOW_TASK_INTAKE && epoch->deliveries > 1)
				duty->rests_until = TimestampTzPlusMilliseconds(epoch->now, flow_intake_interval);
			break;
		case FLOW_BLOCKED:
			duty->is_hurried = epoch->is_hurried;
			duty->retry_now = epoch->retry_now;
			duty->wake_at = flow_after_ms(duty->blocked_ms);
			break;
		case FLOW_CHANGED:
		case FLOW_WAITING:
			duty->wake_at = FLOW_TIME_MIN;
			break;
		case FLOW_STALE:
			/* The change's signal brings a new roster. */
			duty->wake_at = FLOW_TIME_MAX;
			break;
	}
}

/* After one that has failed.  "is_reported" is what flow_retry_failed() said. */
void
flow_duty_back_off(FlowDuty *duty, const FlowEpoch *epoch, bool is_reported)
{
	duty->wake_at =
		is_reported ? flow_after_ms(flow_retry_delay(&duty->task->retry)) : FLOW_TIME_MIN;

	/* A server that does not answer leaves the other tasks at least half of the time. */
	if (is_reported && epoch->awaits_remote)
		duty->wake_at += GetCurrentTimestamp() - epoch->now;
}

/* In a transaction of its own. */
void
flow_duty_record_failure(const FlowDuty *duty, const FlowEpoch *epoch, const ErrorData *error)
{
	const FlowTask *task = duty->task;

	if (flow_lock(FLOW_LOCK_PIPELINE, task->pipeline->id, 0, ShareLock, false) &&
		OidIsValid(get_extension_oid("flow", true)))
		flow_sql("SELECT flow.record_failure($1, ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11::jsonb,"
				 " $12, $13, $14, 1)::flow.failure)",
				 flow_arg_int64(task->pipeline->version), flow_arg_int32(task->pipeline->id),
				 flow_arg_int32(task->part), flow_arg_int32(task->partition),
				 flow_arg_time(epoch->now), flow_arg_text(unpack_sql_state(error->sqlerrcode)),
				 flow_arg_text(error->message), flow_arg_text(error->detail),
				 flow_arg_text(error->hint), flow_arg_text(error->context ? error->context : ""),
				 flow_arg_text(epoch->description), flow_arg_text(epoch->culprit),
				 flow_arg_bool(epoch->unkeyed), flow_arg_bool(task->retry.transient));
	flow_signal_at_commit(FLOW_SIGNAL_PROGRESS, task->pipeline->id);
}
