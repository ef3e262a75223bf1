/*
 * crash.h
 *		Parking a task that keeps killing its worker, or the server.
 */
#ifndef FLOW_CRASH_H
#define FLOW_CRASH_H

#include "run/task.h"

typedef struct FlowCrashWatch
{
	TimestampTz troubled_at; /* the last death that it has heard of */
	int64 remaining_us;		 /* of epochs to be watched */
	int64 suspects;			 /* so many of the next deliveries include the last crash */
	int size;				 /* of the epochs that go through them */
	bool is_marked;			 /* it has a mark to close */
	bool has_turn;			 /* it is the one suspect that runs */
	bool is_parked;			 /* at a delivery */
} FlowCrashWatch;

extern void flow_crash_note_deaths(FlowCrashWatch *watch, const FlowTask *task);
extern bool flow_crash_begin_attempt(FlowCrashWatch *watch, const FlowTask *task, FlowEpoch *epoch);
extern void flow_crash_end_attempt(FlowCrashWatch *watch, const FlowTask *task,
								   const FlowEpoch *epoch, FlowOutcome outcome);

#endif /* FLOW_CRASH_H */
