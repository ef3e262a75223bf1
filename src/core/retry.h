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

	bool rehearses; /* the next epoch is a rehearsal */
	List *hints;	/* from the last one, */
	int64 hinted;	/* for so many of the next deliveries */
	bool hints_helped;
	bool thorough; /* since hints were first wrong */

	/* The next epoch goes without this delivery.  If it fails too, that was not to blame. */
	char *doomed;
	char *doomed_for;
	MemoryContext context; /* for those, and the hints */

	bool transient;
	int attempts; /* that have failed in a row, with nothing left to narrow */
} FlowRetry;

extern void flow_retry_prepare(const FlowRetry *retry, FlowEpoch *epoch);
extern void flow_retry_succeeded(FlowRetry *retry, const FlowEpoch *epoch, FlowOutcome outcome);
extern bool flow_retry_failed(FlowRetry *retry, const FlowEpoch *epoch, const ErrorData *error);
extern long flow_retry_delay(const FlowRetry *retry);

#endif /* FLOW_RETRY_H */
