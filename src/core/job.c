/*
 * job.c
 *		The epoch of one partition: lock, read, deliver, flush.
 *
 * The driver begins and commits the transaction.  Cursors, states, timers and
 * outputs are all written in it, which is what makes processing exactly-once.
 * An epoch that finds nothing to do writes nothing and takes no xid.  A companion's
 * breaks off for each batch, and is resumed by a later statement of that transaction.
 */
#include "postgres.h"

#include "base/meter.h"
#include "base/role.h"
#include "base/rows.h"
#include "base/signal.h"
#include "core/job.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

/* When an operator's own work goes first, it goes no further than this while messages wait. */
#define WORK_BEFORE_MESSAGES 4096

/* The first of the alarms that are due, with its clock; or -1. */
static inline int
due_alarm(const FlowJob *job, FlowStep step, TimestampTz *clock)
{
	const FlowOperator *op = job->op;
	int first = -1;

	if (op->unsettled == FLOW_SETTLE_AT_MARK && step > FLOW_STEP_MARK && !job->reader->in_order)
		return -1;

	for (int i = 0; i < op->nalarms; i++)
	{
		const FlowAlarm *alarm = &op->alarms[i];
		TimestampTz now;

		if (alarm->due == FLOW_TIME_MAX || (first >= 0 && alarm->due >= op->alarms[first].due))
			continue;
		now = flow_alarm_clock(job->reader, alarm);
		if (alarm->due <= now)
		{
			first = i;
			*clock = now;
		}
	}
	return first;
}

/* Takes a token from the job's throttle and from that of the message's input.  There may be none. */
static inline bool
may_deliver(const FlowJob *job, const FlowMessage *message, FlowEpoch *epoch)
{
	FlowThrottle *also = message ? message->input->throttle : NULL;

	if (likely(job->throttle == NULL && also == NULL) ||
		(message != NULL && flow_message_has_flag(message, FLOW_FLAG_SKIPPED)))
		return true;

	epoch->not_before = job->throttle ? flow_throttle_try(job->throttle) : 0;
	if (epoch->not_before == 0 && also != NULL)
	{
		epoch->not_before = flow_throttle_try(also);
		if (epoch->not_before != 0 && job->throttle != NULL)
			flow_throttle_refund(job->throttle);
	}
	return epoch->not_before == 0;
}

static inline void
count_attempt(const FlowJob *job, FlowEpoch *epoch, bool delivered)
{
	epoch->deliveries += delivered;
	if (unlikely(job->throttle != NULL) && !delivered)
		flow_throttle_refund(job->throttle);
}

static inline bool
is_at_limit(const FlowJob *job, const FlowEpoch *epoch, bool minds_time)
{
	return job->op->full || epoch->deliveries >= epoch->max_deliveries ||
		   (epoch->out_of_time && minds_time);
}

/* Returns false if it stopped at a limit, or for a companion. */
static bool
deliver_all(FlowJob *job, FlowEpoch *epoch)
{
	FlowReader *reader = job->reader;
	FlowOperator *op = job->op;

	for (;;)
	{
		FlowStep step;
		TimestampTz clock = FLOW_TIME_MIN;
		int alarm;

		CHECK_FOR_INTERRUPTS();
		epoch->delivering = true;
		step = flow_reader_peek(reader);
		alarm = due_alarm(job, step, &clock);

		if (alarm >= 0 || (unlikely(op->has_work) &&
						   (step == FLOW_STEP_NONE ||
							(job->work_first && epoch->deliveries < WORK_BEFORE_MESSAGES))))
		{
			if (!may_deliver(job, NULL, epoch))
				return false;
			count_attempt(job, epoch, alarm >= 0 ? op->fire(op, alarm, clock) : op->work(op));
		}
		else if (unlikely(op->unsettled != FLOW_SETTLE_LATER) &&
				 (op->unsettled == FLOW_SETTLE_AT_ONCE || step <= FLOW_STEP_MARK))
		{
			epoch->delivering = false;
			op->settle(op);
		}
		else if (step > FLOW_STEP_MARK)
		{
			if (!may_deliver(job, &reader->message, epoch))
				return false;
			op->deliver(op, &reader->message);
			epoch->deliveries++;
			flow_reader_advance(reader, step);
		}
		else if (step == FLOW_STEP_MARK)
		{
			op->pass_mark(op, reader->releasing);
			flow_reader_advance(reader, step);
		}
		else
			return true;

		epoch->delivering = false;
		if (unlikely(op->needs_drain))
			op->drain(op);

		/* Reading a page of timers is no progress, so time alone does not stop after one. */
		if (unlikely(op->is_waiting || is_at_limit(job, epoch, epoch->deliveries > 0 || alarm < 0)))
			return false;
	}
}

static void
store_redriven_to(const FlowJob *job, FlowArg letter)
{
	flow_rows_update("job_pkey", FLOW_INDEX_KEY(job->part, job->partition),
					 FLOW_CHANGES({"redriven_to", letter}));
}

static void
redrive_all(FlowJob *job, FlowEpoch *epoch)
{
	FlowOperator *op = job->op;
	bool more;

	/* This sets the clocks. */
	flow_reader_peek(job->reader);
	do
	{
		CHECK_FOR_INTERRUPTS();
		epoch->delivering = true;
		more = op->redrive(op);
		epoch->deliveries += more;
		epoch->delivering = false;
		if (op->needs_drain)
			op->drain(op);
	} while (more && !op->is_waiting && !is_at_limit(job, epoch, true));

	store_redriven_to(job, flow_arg_int64(more ? epoch->redriven_to : FLOW_ALL_REDRIVEN));
}

/* flow.wait() goes by this.  Returns true if it wrote. */
static bool
end_redrive(const FlowJob *job, const FlowEpoch *epoch)
{
	TimestampTz clock;

	if (epoch->redriven_to != FLOW_ALL_REDRIVEN || due_alarm(job, FLOW_STEP_NONE, &clock) >= 0)
		return false;
	store_redriven_to(job, (FlowArg){INT8OID, .isnull = true});
	return true;
}

static FlowJobStatus
current_status(const FlowJob *job, const FlowEpoch *epoch, bool done)
{
	FlowJobStatus status = {
		.watermark = job->reader->watermark,
		.system = flow_reader_progress(job->reader, NULL).system,
		.await_event = flow_reader_awaited(job->reader),
		.await_clock = FLOW_TIME_MAX,
		.held = flow_reader_held(job->reader),
		.throttled = epoch->not_before != 0,
		.done = done,
	};

	for (int i = 0; i < job->op->nalarms; i++)
	{
		const FlowAlarm *alarm = &job->op->alarms[i];

		flow_time_lower(alarm->clock == FLOW_EVENT_TIME ? &status.await_event : &status.await_clock,
						alarm->due);
		status.done &= alarm->due == FLOW_TIME_MAX;
	}
	return status;
}

static void
store_progress(FlowJob *job, FlowEpoch *epoch, bool done)
{
	FlowJobStatus status = current_status(job, epoch, done);
	FlowEffort *effort = &job->op->effort;
	bool new_event_wait = status.await_event != job->stored.await_event;
	bool new_clock_wait = status.await_clock != job->stored.await_clock;

	epoch->progressed = job->op->publish(job->op) || epoch->deliveries > 0 || epoch->redriving ||
						new_event_wait || new_clock_wait ||
						status.watermark != job->stored.watermark ||
						status.done != job->stored.done || status.held != job->stored.held ||
						status.throttled != job->stored.throttled;
	epoch->progressed |= end_redrive(job, epoch);
	for (int i = 0; i < job->reader->ninputs; i++)
	{
		FlowInput *input = job->reader->inputs[i];

		epoch->progressed |= flow_input_store(input);
		effort->read_time += input->read_time;
		input->read_time = 0;
	}
	if (!epoch->progressed)
		return;

	flow_rows_update(
		"job_pkey", FLOW_INDEX_KEY(job->part, job->partition),
		FLOW_CHANGES(
			{"epoch", flow_arg_int64(++job->epoch)}, {"watermark", flow_arg_time(status.watermark)},
			{"system", flow_arg_time(status.system)},
			{"await_event", flow_arg_time(status.await_event)},
			{"await_clock", flow_arg_time(status.await_clock)},
			{"held", flow_arg_int64(status.held)}, {"throttled", flow_arg_bool(status.throttled)},
			{"done", flow_arg_bool(status.done)}, flow_increase("read_time", effort->read_time),
			flow_increase("process_time",
						  effort->run_time - effort->read_time - effort->write_time),
			flow_increase("write_time", effort->write_time),
			flow_increase("commit_time", effort->commit_time),
			flow_increase("cache_lookups", effort->cache_lookups),
			flow_increase("cache_misses", effort->cache_misses)));
	*effort = (FlowEffort){0};
	job->stored = status;

	/* The intake moves a silent source's clocks only for a job that waits for them. */
	if (new_clock_wait || (new_event_wait && job->follows_clock))
		flow_signal_at_commit(FLOW_SIGNAL_INBOX, job->pipeline->id);
}

/* No tick comes for an alarm whose clock is the wall clock alone. */
static void
set_wake_time(const FlowJob *job, FlowEpoch *epoch)
{
	for (int i = 0; i < job->op->nalarms; i++)
	{
		const FlowAlarm *alarm = &job->op->alarms[i];

		if (job->reader->ninputs == 0 ||
			(alarm->clock == FLOW_REAL_TIME &&
			 flow_reader_progress(job->reader, NULL).system == FLOW_TIME_MAX))
			flow_time_lower(&epoch->wake_at, alarm->due);
	}
}

/*
 * Backpressure: pauses the inputs that a full output depends on, and returns how
 * many.  The others are still read, or a cycle would deadlock.  Sources pause
 * together, to stay in order.
 */
static int
pause_inputs(FlowJob *job)
{
	FlowReader *reader = job->reader;
	bool pause_sources = false;
	int npaused = 0;

	for (int i = 0; i < reader->ninputs; i++)
	{
		reader->inputs[i]->paused = job->op->stalls(job->op, i);
		pause_sources |= reader->inputs[i]->paused && reader->inputs[i]->is_source;
	}
	for (int i = 0; i < reader->ninputs; i++)
	{
		reader->inputs[i]->paused |= pause_sources && reader->inputs[i]->is_source;
		npaused += reader->inputs[i]->paused;
	}
	return npaused;
}

static void
deliver_some(FlowJob *job, FlowEpoch *epoch)
{
	FlowOperator *op = job->op;

	if (epoch->redriving)
		redrive_all(job, epoch);
	else
		job->is_idle = deliver_all(job, epoch);
	job->has_stopped = epoch->redriving || !op->is_waiting;
	epoch->delivering = false;
	if (op->hand_out != NULL)
		op->settle(op);
}

/* Unless it has to wait. */
static FlowOutcome
end_epoch(FlowJob *job, FlowEpoch *epoch, FlowRoleScope scope)
{
	FlowOperator *op = job->op;
	bool done;

	if (op->is_waiting)
	{
		op->hand_out(op);
		PopActiveSnapshot();
		flow_role_leave(scope);
		return FLOW_WAITING;
	}

	job->work_first = !job->work_first;
	done = job->is_idle && flow_reader_progress(job->reader, NULL).ended && op->finish(op);
	job->is_idle &= !op->has_work;
	op->flush(op);

	/* An error at commit is no one part's. */
	epoch->sets_aside = epoch->may_drop |= job->sets_aside;
	flow_epoch_end(epoch, job->snapshot);
	flow_role_leave(scope);

	op->effort.run_time += flow_microseconds() - job->began;
	store_progress(job, epoch, done);
	set_wake_time(job, epoch);
	if (job->npaused > 0)
		flow_time_lower(&epoch->wake_at, GetCurrentTimestamp() + FLOW_STALL_US);
	return job->is_idle ? FLOW_IDLE : FLOW_MORE;
}

/* The caller holds the lease, and has checked that the job is current. */
FlowOutcome
flow_job_epoch(FlowJob *job, FlowEpoch *epoch)
{
	FlowRoleScope scope = flow_role_enter_owner(job->pipeline->owner, job->search_path);
	FlowOutcome outcome = flow_epoch_lock(epoch, &job->watches);
	FlowOperator *op = job->op;

	if (outcome == FLOW_IDLE)
	{
		job->npaused = pause_inputs(job);
		if ((job->npaused > 0 && job->npaused == job->reader->ninputs) || !op->lock(op, epoch))
			outcome = FLOW_BLOCKED;
	}
	if (outcome != FLOW_IDLE)
	{
		flow_role_leave(scope);
		return outcome;
	}

	job->began = flow_microseconds();
	job->is_idle = false;
	job->snapshot = flow_epoch_begin(&job->watches);
	flow_reader_begin(job->reader, job->snapshot, epoch->now, epoch->held_limit);
	op->begin(op, epoch, job->snapshot);
	deliver_some(job, epoch);
	return end_epoch(job, epoch, scope);
}

/* After FLOW_WAITING, under the same resource owner, when the companion has answered. */
FlowOutcome
flow_job_resume(FlowJob *job, FlowEpoch *epoch)
{
	FlowRoleScope scope = flow_role_enter_owner(job->pipeline->owner, job->search_path);

	PushCopiedSnapshot(GetTransactionSnapshot());
	job->op->take_back(job->op);
	if (!job->op->is_waiting && !job->has_stopped && !is_at_limit(job, epoch, true))
		deliver_some(job, epoch);
	return end_epoch(job, epoch, scope);
}
