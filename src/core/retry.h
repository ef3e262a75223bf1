/*
 * retry.h
 *		Narrowing a failed epoch down to the message that fails.
 */
#ifndef FLOW_RETRY_H
#define FLOW_RETRY_H

#include "core/epoch.h"

typedef struct FlowRetry
{
	int64 suspects; /* so many of the next deliveries include one that fails; or 0 */
	bool is_last;	/* it is the last of them */
	bool transient;
	int attempts; /* that have failed in a row, with nothing left to narrow */
} FlowRetry;

extern int64 flow_retry_limit(const FlowRetry *retry);
extern void flow_retry_succeeded(FlowRetry *retry, const FlowEpoch *epoch, FlowOutcome outcome);
extern bool flow_retry_failed(FlowRetry *retry, const FlowEpoch *epoch, int sqlstate);
extern long flow_retry_delay(const FlowRetry *retry);

#endif /* FLOW_RETRY_H */
