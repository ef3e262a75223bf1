/*
 * retry.c
 *		What to do after a failed epoch.
 *
 * An epoch starts with no subtransactions, so an error undoes all its work.  If
 * the message is to be set aside, the next epochs are careful: each call has a
 * subtransaction, and fails alone.
 *
 * If a careful epoch fails in a write, the next is a rehearsal (ops/rehearsal.c), and
 * its hints let those after it set the messages aside.  While hints help and there is
 * a backlog, rehearsals and such epochs take turns.  Once hints have been wrong, rehearsals
 * are thorough, which takes longer.
 *
 * Any other error is narrowed down.  If it came from a handler, the next epoch
 * stops short of that call.  If it came from a write or the commit, the next takes
 * half as much.  Either way all that is before the bad message commits, and then
 * that one is retried alone, or set aside.
 */
#include "postgres.h"

#include "base/fault.h"
#include "core/retry.h"

#define FIRST_DELAY_MS 50L
#define MAX_DELAY_MS 30000L
#define MAX_TRANSIENT_DELAY_MS 1000L

/* Epochs stay careful for this long after an error. */
#define CAREFUL_US (10 * USECS_PER_SEC)

/* Bad messages come in company, and the longer an epoch, the more it costs to narrow. */
#define FIRST_WINDOW 64
#define LAST_WINDOW (1 << 24)

void
flow_retry_prepare(const FlowRetry *retry, FlowEpoch *epoch)
{
	int64 limit = retry->window > 0 ? retry->window : PG_INT64_MAX;

	if (retry->suspects > 0 && retry->rehearses)
		limit = retry->suspects;
	else if (retry->suspects > 0)
		limit = Max(retry->is_last ? retry->suspects - 1 : retry->suspects / 2, 1);
	else if (retry->hints != NIL)
		limit = Min(limit, retry->hinted);
	epoch->max_deliveries = Min(epoch->max_deliveries, limit);
	epoch->doomed = retry->doomed;
	epoch->doomed_for = retry->doomed_for;
	epoch->rehearsing = retry->rehearses;
	epoch->thorough = retry->thorough;
	epoch->hints = retry->hints;
	epoch->careful = retry->rehearses || retry->hints != NIL ||
					 (retry->careful_until != 0 && retry->careful_until > GetCurrentTimestamp());
}

static void
drop_hints(FlowRetry *retry)
{
	list_free(retry->hints);
	retry->hints = NIL;
	retry->hints_helped = false;
}

/* After a failed write.  What a thorough rehearsal has missed, another would miss too. */
static void
plan_rehearsal(FlowRetry *retry)
{
	if (retry->hints != NIL && !retry->thorough)
	{
		drop_hints(retry);
		retry->thorough = true;
	}
	retry->rehearses = retry->suspects == 0 && retry->hints == NIL;
}

/* If the rehearsal has found nothing, the error that led to it is still to be narrowed down. */
static void
take_hints(FlowRetry *retry, const FlowEpoch *epoch)
{
	MemoryContext caller = MemoryContextSwitchTo(retry->context);

	retry->hints = list_copy(epoch->hints);
	retry->hinted = epoch->deliveries;
	if (retry->hints != NIL)
	{
		retry->suspects = 0;
		retry->window = Max(retry->hinted, FIRST_WINDOW);
	}
	retry->thorough |= retry->suspects > 0;
	MemoryContextSwitchTo(caller);
}

static void
use_up_hints(FlowRetry *retry, const FlowEpoch *epoch, FlowOutcome outcome)
{
	retry->hints_helped |= epoch->right_hints > 0;
	retry->thorough |= epoch->wrong_hints > 2 * epoch->right_hints;
	retry->hinted -= epoch->deliveries;
	if (retry->hinted > 0 && outcome == FLOW_MORE)
		return;
	retry->rehearses = retry->hints_helped && outcome == FLOW_MORE && retry->suspects == 0;
	drop_hints(retry);
}

static void
pardon(FlowRetry *retry)
{
	if (retry->doomed == NULL)
		return;
	pfree(retry->doomed);
	pfree(retry->doomed_for);
	retry->doomed = retry->doomed_for = NULL;
}

void
flow_retry_succeeded(FlowRetry *retry, const FlowEpoch *epoch, FlowOutcome outcome)
{
	if (epoch->deliveries > 0 || outcome == FLOW_IDLE)
		pardon(retry);
	if (retry->suspects == 0 && epoch->deliveries > 0)
		retry->window = retry->window < LAST_WINDOW ? retry->window * 2 : 0;
	retry->suspects = outcome == FLOW_MORE ? Max(retry->suspects - epoch->deliveries, 0) : 0;
	if (epoch->deliveries > 0 || outcome == FLOW_IDLE)
		retry->attempts = 0;
	if (epoch->caught_errors)
		retry->careful_until = GetCurrentTimestamp() + CAREFUL_US;
	retry->rehearses = false;
	if (retry->hints != NIL)
		use_up_hints(retry, epoch, outcome);
}

/* Returns true if the error is to be reported, and the next attempt delayed. */
bool
flow_retry_failed(FlowRetry *retry, const FlowEpoch *epoch, const ErrorData *error)
{
	int64 suspects = epoch->deliveries + (epoch->delivering ? 1 : 0);
	FlowFault fault = flow_fault_of(error);
	bool blames_remote = epoch->awaits_remote && !flow_is_about_values(error);
	bool sets_aside = fault == FLOW_FAULT_MESSAGE && epoch->sets_aside && !blames_remote;

	pardon(retry);
	retry->rehearses = false;
	if (epoch->rehearsed)
	{
		take_hints(retry, epoch);
		return false;
	}
	if (epoch->misled)
	{
		drop_hints(retry);
		retry->suspects = Max(suspects, 1);
		retry->is_last = false;
		return false;
	}

	retry->transient = fault == FLOW_FAULT_PASSING;
	if (!retry->transient && suspects > 0)
	{
		if (sets_aside && !epoch->timed_out)
		{
			retry->careful_until = GetCurrentTimestamp() + CAREFUL_US;
			if (!epoch->careful)
				return false;
			if (epoch->may_rehearse && !epoch->rehearsing && !epoch->delivering && suspects > 1)
				plan_rehearsal(retry);
		}

		retry->suspects = suspects;
		retry->is_last = epoch->delivering;
		if (epoch->max_deliveries > 1 && !blames_remote)
			return false;
		if (sets_aside && epoch->may_drop && epoch->culprit != NULL)
		{
			retry->doomed = MemoryContextStrdup(retry->context, epoch->culprit);
			retry->doomed_for =
				MemoryContextStrdup(retry->context, error->message[0] ? error->message : " ");
			retry->window = FIRST_WINDOW;
			return false;
		}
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
