/*
 * retry.c
 *		Narrowing a failed epoch down to the message that fails.
 *
 * Epochs have no subtransactions, so an error undoes all their work.  If it came
 * from a handler, the next epoch stops short of that call.  If it came from a
 * write or the commit, the next takes half as much.  Either way all that is
 * before the bad message commits, and then that one is retried alone.
 */
#include "postgres.h"

#include "core/retry.h"

#define FIRST_DELAY_MS 50L
#define MAX_DELAY_MS 30000L
#define MAX_TRANSIENT_DELAY_MS 1000L

/* Is it the circumstances that failed, and not a message? */
static bool
is_transient(int sqlstate)
{
	return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_TRANSACTION_ROLLBACK ||
		   sqlstate == ERRCODE_LOCK_NOT_AVAILABLE || sqlstate == ERRCODE_QUERY_CANCELED ||
		   sqlstate == ERRCODE_DISK_FULL;
}

/* The most deliveries for the next epoch. */
int64
flow_retry_limit(const FlowRetry *retry)
{
	if (retry->suspects == 0)
		return PG_INT64_MAX;
	return Max(retry->is_last ? retry->suspects - 1 : retry->suspects / 2, 1);
}

void
flow_retry_succeeded(FlowRetry *retry, const FlowEpoch *epoch, FlowOutcome outcome)
{
	retry->suspects = outcome == FLOW_MORE ? Max(retry->suspects - epoch->deliveries, 0) : 0;
	if (epoch->deliveries > 0 || outcome == FLOW_IDLE)
		retry->attempts = 0;
}

/* Returns true if the error is to be reported, and the next attempt delayed. */
bool
flow_retry_failed(FlowRetry *retry, const FlowEpoch *epoch, int sqlstate)
{
	int64 suspects = epoch->deliveries + (epoch->delivering ? 1 : 0);

	retry->transient = is_transient(sqlstate);
	if (!retry->transient && suspects > 0)
	{
		retry->suspects = suspects;
		retry->is_last = epoch->delivering;
		if (epoch->max_deliveries > 1)
			return false;
	}
	retry->attempts++;
	return true;
}

/* In milliseconds. */
long
flow_retry_delay(const FlowRetry *retry)
{
	return Min(FIRST_DELAY_MS << Min(retry->attempts - 1, 16),
			   retry->transient ? MAX_TRANSIENT_DELAY_MS : MAX_DELAY_MS);
}
