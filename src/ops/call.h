/*
 * call.h
 *		The call of a handler that is in progress.
 */
#ifndef FLOW_CALL_H
#define FLOW_CALL_H

#include "core/reader.h"
#include "flow.h"
#include "ops/output.h"
#include "store/timers.h"

/* The name of a computation's timer stream. */
#define FLOW_TIMER_STREAM "timers"

typedef enum FlowTimerAction
{
	FLOW_TIMER_ADD,
	FLOW_TIMER_SET,
	FLOW_TIMER_CANCEL,
	FLOW_TIMER_CANCEL_ALL,
} FlowTimerAction;

typedef struct FlowTimerRequest
{
	FlowTimerAction action;
	FlowTimer timer;
} FlowTimerRequest;

/* There is one for each job, used again for every call. */
struct FlowCall
{
	const FlowReader *reader;
	const FlowKeyType *key_type;
	FlowStore *store; /* NULL with neither state nor timers */
	FlowOutputs *outputs;
	Jsonb *parameters;
	MemoryContext job_context;
	FlowRow **message_rows; /* one for each input */
	FlowRow *state_row;		/* NULL without state */

	const FlowMessage *message; /* NULL for a timer */
	FlowTimer timer;
	TimestampTz system_time; /* of the timer */
	FlowKey key;
	FlowEntry *entry;
	bool state_existed;

	/* Applied after the call, so that a subtransaction can take them back. */
	FlowTimerRequest *requests;
	int nrequests;
	int max_requests;
	struct FlowSavepoint *savepoint;
};

/* NULL outside handlers. */
extern FlowCall *flow_current_call;

extern void flow_call_install(void);
extern void flow_call_abandon(void);
extern void flow_request_timer(FlowCall *call, FlowTimerAction action, TimestampTz at,
							   TimestampTz event_time);

#endif /* FLOW_CALL_H */
