/*
 * duty.h
 *		A task, and when to run it.
 */
#ifndef FLOW_DUTY_H
#define FLOW_DUTY_H

#include "base/signal.h"
#include "run/crash.h"

typedef struct FlowDuty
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
} FlowDuty;

static inline TimestampTz
flow_after_ms(long delay)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay);
}

extern FlowDuty *flow_duty_create(FlowTask *task);
extern bool flow_duty_is_due(FlowDuty *duty);
extern void flow_duty_prepare(FlowDuty *duty, List *tasks, FlowEpoch *epoch);
extern int flow_duty_lock_timeout(const FlowDuty *duty);
extern void flow_duty_schedule(FlowDuty *duty, const FlowEpoch *epoch, FlowOutcome outcome);
extern void flow_duty_back_off(FlowDuty *duty, const FlowEpoch *epoch, bool is_reported);
extern void flow_duty_record_failure(const FlowDuty *duty, const FlowEpoch *epoch,
									 const ErrorData *error);

#endif /* FLOW_DUTY_H */
