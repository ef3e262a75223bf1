/*
 * crash.c
 *		Parking a task that keeps killing its worker, or the server.
 *
 * A crash leaves no trace of who caused it, and a commit before every epoch would
 * cost too much.  So only after a restart or a worker's death does a task mark its
 * attempts in flow.attempt, for long enough to get back to where it was, in short
 * epochs.  If it then finds a mark that was never closed, it goes through that epoch
 * in much shorter ones.  When a single delivery has done so twice, the task is parked:
 * it raises an error in place of that delivery.
 *
 * A crash ends all running attempts.  So that only one is blamed again and again,
 * suspects run one at a time.
 *
 * A companion's death goes unnoticed, so each of its tasks begins watched, but in longer
 * epochs.  It takes no turns, as it can hang, and its marks are in the transactions that its
 * client has anyway.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/lock.h"
#include "base/role.h"
#include "base/settings.h"
#include "base/shmem.h"
#include "run/crash.h"
#include "utils/snapmgr.h"

#define SHORT_EPOCH 4096
#define SHRINK_BY 64

/* In full epochs.  The caches are cold, so the way back is longer than the first time. */
#define WATCHED_EPOCHS 3

/* With one more, it is not a delivery that kills; but a companion may just have left. */
#define CRASHES_TO_PARK 2

/* A pipeline's version is the time of its last change, in microseconds from 1970. */
#define VERSION_OFFSET ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

static const LOCKTAG turn = {.locktag_field4 = FLOW_LOCK_SUSPECT,
							 .locktag_type = LOCKTAG_ADVISORY,
							 .locktag_lockmethodid = USER_LOCKMETHOD};

/* Call whenever the worker takes a task on. */
void
flow_crash_note_deaths(FlowCrashWatch *watch, const FlowTask *task)
{
	TimestampTz troubled_at = (TimestampTz) pg_atomic_read_u64(&flow_shared->troubled_at);

	if (task->is_companions || (flow_task_delivers(task) && troubled_at != watch->troubled_at &&
								troubled_at > task->pipeline->version - VERSION_OFFSET))
		watch->remaining_us =
			(int64) WATCHED_EPOCHS * 1000 *
			flow_task_setting(task, "max_epoch_duration", flow_max_epoch_duration);
	watch->troubled_at = troubled_at;
}

/* Returns false if the task is not to be had now. */
static bool
mark_attempt(const FlowTask *task, const char *event, int *size, int *crashes)
{
	FlowRecord *mark = NULL;

	if (!task->is_companions)
	{
		StartTransactionCommand();
		/* An end that a crash loses would count as one more. */
		flow_set_for_transaction("synchronous_commit",
								 strcmp(event, "progress") == 0 ? "off" : "local");
	}
	PushActiveSnapshot(GetTransactionSnapshot());
	if (flow_task_take_lease(task, false) && OidIsValid(flow_find_relation("attempt")))
		mark = flow_sql_first("SELECT * FROM flow.mark_attempt($1, $2, $3, $4, $5, $6, $7)",
							  flow_arg_int32(task->pipeline->id),
							  flow_arg_int64(task->pipeline->version), flow_arg_int32(task->part),
							  flow_arg_int32(task->partition), flow_arg_text(event),
							  flow_arg_int32(SHRINK_BY), flow_arg_int32(*size));
	if (mark != NULL)
	{
		*size = flow_record_int32(mark, "next_size");
		*crashes = flow_record_int32(mark, "so_far");
	}
	PopActiveSnapshot();
	if (!task->is_companions)
		CommitTransactionCommand();
	return mark != NULL;
}

static void
release_turn(FlowCrashWatch *watch)
{
	if (watch->has_turn)
		LockRelease(&turn, ExclusiveLock, true);
	watch->has_turn = false;
}

/* In a worker, outside a transaction.  Returns false if the epoch cannot run now. */
bool
flow_crash_begin_attempt(FlowCrashWatch *watch, const FlowTask *task, FlowEpoch *epoch)
{
	int first_size = task->is_companions ? SHORT_EPOCH * SHRINK_BY : SHORT_EPOCH;
	int size = watch->suspects > 0 ? watch->size : first_size;
	int crashes;

	if (watch->remaining_us <= 0 && watch->suspects <= 0)
		return true;
	if (watch->is_marked)
		return false;

	/* It has come as far as the delivery before, so a restart now must not count against it. */
	if (watch->is_parked)
	{
		epoch->max_deliveries = 1;
		epoch->parked = true;
		return true;
	}

	if (watch->suspects > 0 && !task->is_companions)
	{
		watch->has_turn = LockAcquire(&turn, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL;
		if (!watch->has_turn)
			return false;
	}
	watch->size = size;
	watch->is_marked = mark_attempt(task, "begin", &watch->size, &crashes);
	if (watch->size < size)
		watch->suspects = (int64) watch->size * SHRINK_BY;
	if (!watch->is_marked || (watch->suspects > 0 && !watch->has_turn && !task->is_companions))
		return false;

	epoch->max_deliveries = Min(epoch->max_deliveries, watch->size);
	epoch->parked = crashes >= CRASHES_TO_PARK;
	if (crashes > CRASHES_TO_PARK && !task->is_companions)
		flow_epoch_raise_parked(epoch);
	return true;
}

/* Likewise.  If the epoch failed or did not run, the outcome is FLOW_BLOCKED. */
void
flow_crash_end_attempt(FlowCrashWatch *watch, const FlowTask *task, const FlowEpoch *epoch,
					   FlowOutcome outcome)
{
	bool progressed = outcome == FLOW_IDLE ||
					  (outcome == FLOW_MORE && (epoch->deliveries > 0 || epoch->progressed));
	int crashes;

	if (watch->is_marked)
		watch->is_marked =
			!mark_attempt(task, progressed ? "progress" : "end", &watch->size, &crashes);
	release_turn(watch);
	watch->is_parked = epoch->parked && epoch->culprit != NULL && !progressed;

	/* A job with nothing to read may yet get its rows again, from an intake whose commit was lost. */
	if (outcome == FLOW_IDLE && (epoch->deliveries > 0 || task->kind != FLOW_TASK_JOB))
		watch->remaining_us = watch->suspects = 0;
	else if (progressed && watch->suspects > 0)
		watch->suspects = outcome == FLOW_IDLE ? 0 : watch->suspects - epoch->deliveries;
	else if (progressed && watch->remaining_us > 0)
		watch->remaining_us -= GetCurrentTimestamp() - epoch->now;
}
