/*
 * job.c
 *		The epoch of one partition: lock, read, deliver, flush.
 *
 * The driver begins and commits the transaction.  Cursors, states, timers and
 * outputs are all written in it, which is what makes processing exactly-once.
 * An epoch that finds nothing to do writes nothing and takes no xid.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/role.h"
#include "base/signal.h"
#include "core/job.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

/* The share of a job's memory that is for held messages. */
#define HELD_FRACTION 4

static inline TimestampTz
operator_clock(const FlowJob *job, const FlowEpoch *epoch)
{
	const FlowClocks *clocks = &job->reader->clocks;

	if (likely(job->op->clock == FLOW_EVENT_TIME))
		return clocks->event;
	if (job->op->clock == FLOW_REAL_TIME && clocks->system == FLOW_TIME_MAX)
		return epoch->now;
	return clocks->system;
}

/* Returns false if it stopped at a limit. */
static bool
deliver_all(FlowJob *job, FlowEpoch *epoch)
{
	FlowReader *reader = job->reader;
	FlowOperator *op = job->op;

	for (;;)
	{
		FlowStep step;
		TimestampTz clock;
		bool timer_due;

		CHECK_FOR_INTERRUPTS();
		epoch->delivering = true;
		step = flow_reader_peek(reader);
		clock = operator_clock(job, epoch);
		timer_due = op->due <= clock && op->due != FLOW_TIME_MAX;

		if (timer_due)
			epoch->deliveries += op->fire(op, clock);
		else if (step == FLOW_STEP_NONE)
			return true;
		else
		{
			if (step != FLOW_STEP_MARK)
			{
				op->deliver(op, &reader->message);
				epoch->deliveries++;
			}
			flow_reader_advance(reader, step);
		}

		epoch->delivering = false;
		if (unlikely(op->needs_drain))
			op->drain(op);

		/* Reading a page of timers is no progress, so time alone does not stop after one. */
		if (unlikely(op->full || epoch->deliveries >= epoch->max_deliveries ||
					 (epoch->out_of_time && (epoch->deliveries > 0 || !timer_due))))
			return false;
	}
}

static bool
store_cursor(FlowJob *job, FlowInput *input)
{
	FlowCursor *cursor = &input->cursor;

	flow_input_settle(input);
	if (cursor->position == input->stored.position &&
		cursor->replay_from == input->stored.replay_from &&
		cursor->releasing == input->stored.releasing &&
		cursor->released_time == input->stored.released_time &&
		cursor->released_position == input->stored.released_position)
		return false;

	flow_sql("UPDATE flow.cursor SET position = $4, replay_from = $5, releasing = $6,"
			 " released_time = $7, released_position = $8"
			 " WHERE part = $1 AND partition = $2 AND source = $3",
			 flow_arg_int32(job->part), flow_arg_int32(job->partition),
			 flow_arg_int32(input->source), flow_arg_int64(cursor->position),
			 flow_arg_int64(cursor->replay_from), flow_arg_bool(cursor->releasing),
			 flow_arg_time(cursor->released_time), flow_arg_int64(cursor->released_position));
	input->stored = *cursor;
	return true;
}

static FlowJobStatus
current_status(const FlowJob *job, bool idle)
{
	const FlowOperator *op = job->op;
	FlowJobStatus status = {
		.watermark = job->reader->clocks.watermark,
		.await_event = flow_reader_awaited(job->reader),
		.await_clock = FLOW_TIME_MAX,
		.held = flow_reader_held(job->reader),
		.done = idle && job->reader->clocks.system == FLOW_TIME_MAX && op->due == FLOW_TIME_MAX,
	};

	flow_time_lower(op->clock == FLOW_EVENT_TIME ? &status.await_event : &status.await_clock,
					op->due);
	return status;
}

static void
store_progress(FlowJob *job, FlowEpoch *epoch, bool idle)
{
	FlowJobStatus status = current_status(job, idle);
	const FlowCounters *counters = &job->op->counters;
	bool new_event_wait = status.await_event != job->stored.await_event;
	bool new_clock_wait = status.await_clock != job->stored.await_clock;

	epoch->progressed = epoch->deliveries > 0 || new_event_wait || new_clock_wait ||
						status.watermark != job->stored.watermark ||
						status.done != job->stored.done;
	for (int i = 0; i < job->reader->ninputs; i++)
		epoch->progressed |= store_cursor(job, job->reader->inputs[i]);
	if (!epoch->progressed)
		return;

	flow_sql("UPDATE flow.job SET epoch = epoch + 1, watermark = $3, await_event = $4,"
			 " await_clock = $5, held = $6, done = $7, messages_in = messages_in + $8,"
			 " messages_out = messages_out + $9, late_messages = late_messages + $10,"
			 " timers_fired = timers_fired + $11, dead_letters = dead_letters + $12"
			 " WHERE part = $1 AND partition = $2",
			 flow_arg_int32(job->part), flow_arg_int32(job->partition),
			 flow_arg_time(status.watermark), flow_arg_time(status.await_event),
			 flow_arg_time(status.await_clock), flow_arg_int64(status.held),
			 flow_arg_bool(status.done), flow_arg_int64(counters->messages_in),
			 flow_arg_int64(counters->messages_out), flow_arg_int64(counters->late_messages),
			 flow_arg_int64(counters->timers_fired), flow_arg_int64(counters->dead_letters));
	job->stored = status;

	/* The intake moves a silent source's clocks only for a job that waits for them. */
	if (new_clock_wait || (new_event_wait && job->follows_clock))
		flow_signal_at_commit(FLOW_SIGNAL_INBOX, job->pipeline->id);
}

/* The caller holds the lease, and has checked that the job is current. */
FlowOutcome
flow_job_epoch(FlowJob *job, FlowEpoch *epoch)
{
	FlowRoleScope scope = flow_role_enter_owner(job->pipeline->owner, job->search_path);
	FlowOutcome outcome = flow_epoch_lock(epoch, &job->watches);
	FlowOperator *op = job->op;
	Snapshot snapshot;
	bool idle;

	if (outcome == FLOW_IDLE && !op->lock(op, epoch))
		outcome = FLOW_BLOCKED;
	if (outcome != FLOW_IDLE)
	{
		flow_role_leave(scope);
		return outcome;
	}

	snapshot = flow_epoch_begin();
	op->counters = (FlowCounters){0};
	flow_reader_begin(job->reader, snapshot, epoch->memory_limit / HELD_FRACTION);
	op->begin(op, epoch, snapshot, epoch->memory_limit - epoch->memory_limit / HELD_FRACTION);
	idle = deliver_all(job, epoch);
	epoch->delivering = false;
	op->flush(op);
	flow_epoch_end(epoch, snapshot);
	flow_role_leave(scope);

	store_progress(job, epoch, idle);

	/* Once the input has ended, no tick will come for real-time timers. */
	if (op->clock == FLOW_REAL_TIME && job->reader->clocks.system == FLOW_TIME_MAX)
		epoch->wake_at = op->due;
	return idle ? FLOW_IDLE : FLOW_MORE;
}

Size
flow_job_memory(const FlowJob *job)
{
	return flow_reader_memory(job->reader) + job->op->memory(job->op);
}
