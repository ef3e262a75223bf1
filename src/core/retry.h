/*
 * retry.h
 *		What to do after a failed epoch.
 */
#ifndef FLOW_RETRY_H
#define FLOW_RETRY_H

#include "core/epoch.h"

typedef struct FlowRetry
{
	int64 suspects; /* so many of the next deliveries include one that fails; or 0 */
	bool is_last;	/* it is the last of them */
	int64 window;	/* the most deliveries, while epochs grow again; or 0 */
	TimestampTz careful_until;
	bool transient;
	int attempts; /* that have failed in a row, with nothing left to narrow */
} FlowRetry;

typedef enum FlowNextTry
{
	FLOW_TRY_AT_ONCE,
	FLOW_TRY_WITHOUT_CULPRIT,
	FLOW_TRY_LATER, /* and report the error */
} FlowNextTry;

extern void flow_retry_prepare(const FlowRetry *retry, FlowEpoch *epoch);
extern void flow_retry_succeeded(FlowRetry *retry, const FlowEpoch *epoch, FlowOutcome outcome);
extern FlowNextTry flow_retry_failed(FlowRetry *retry, const FlowEpoch *epoch,
									 const ErrorData *error);
extern long flow_retry_delay(const FlowRetry *retry);

#endif /* FLOW_RETRY_H */
