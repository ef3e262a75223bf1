/*
 * job.h
 *		One partition of a computation.
 */
#ifndef FLOW_JOB_H
#define FLOW_JOB_H

#include "base/plan.h"
#include "core/reader.h"

/* A job with a full output looks again this soon. */
#define FLOW_STALL_US (50 * USECS_PER_SEC / 1000)

/* The job has passed all letters, but the timers that they set may be due. */
#define FLOW_ALL_REDRIVEN PG_INT64_MAX

/* What flow.job stores besides counters. */
typedef struct FlowJobStatus
{
	TimestampTz watermark;
	TimestampTz system;		 /* only shown, so no reason to write the row */
	TimestampTz await_event; /* the watermark that would let it go on, or FLOW_TIME_MAX */
	TimestampTz await_clock; /* likewise for the arrival time */
	int64 held;
	bool throttled; /* its last epoch ended for want of a token */
	bool done;
} FlowJobStatus;

typedef struct FlowJob
{
	const FlowPipeline *pipeline;
	int32 part;
	int32 partition;
	int64 epoch; /* if flow.job has another, some other process has run it since */

	char *search_path;
	bool follows_clock;		/* a source before it can move its watermark with no rows */
	FlowThrottle *throttle; /* or NULL */
	FlowWatchList watches;
	FlowReader *reader;
	FlowOperator *op;
	List *writers;	  /* all that are parts: its sinks and fused stages, and theirs */
	bool sets_aside;  /* it or one of those does */
	bool bars_trials; /* likewise: it has an on_sync or a companion, or writes to another server */
	FlowJobStatus stored;
	bool work_first; /* in this epoch; the operator's own work and messages take turns */

	/* Of the running epoch. */
	int64 began; /* in microseconds */
	Snapshot snapshot;
	int npaused;	  /* inputs */
	bool has_stopped; /* it delivers no more, */
	bool is_idle;	  /* as there is nothing */
} FlowJob;

/* As of the reader's current step. */
static inline TimestampTz
flow_alarm_clock(const FlowReader *reader, const FlowAlarm *alarm)
{
	FlowProgress progress;

	if (likely(alarm->clock == FLOW_EVENT_TIME && alarm->inputs == NULL))
		return reader->event_clock;

	progress = flow_reader_progress(reader, alarm->inputs);
	if (alarm->clock == FLOW_EVENT_TIME)
		return progress.watermark;
	return alarm->clock == FLOW_REAL_TIME && progress.system == FLOW_TIME_MAX ? reader->now
																			  : progress.system;
}

extern FlowOutcome flow_job_epoch(FlowJob *job, FlowEpoch *epoch);
extern FlowOutcome flow_job_resume(FlowJob *job, FlowEpoch *epoch);

#endif /* FLOW_JOB_H */
