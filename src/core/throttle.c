/*
 * throttle.c
 *		Rate limits that all workers share.
 *
 * A token bucket is kept as the time at which it will be full again.  Nothing of
 * it is stored, so a restart fills it.
 */
#include "postgres.h"

#include "base/shmem.h"
#include "base/watchdog.h"
#include "base/time.h"
#include "core/throttle.h"
#include "miscadmin.h"
#include "pgstat.h"

/* A throttled job waits for several tokens, so as not to commit for each. */
#define MAX_GATHERING_US 50000.0

/* At a high rate a job takes this much of it at once, so as not to lock for each token. */
#define HANDFUL_US 1000.0

/* Reserved tokens lapse, or idle jobs could together exceed the burst. */
#define RESERVATION_US USECS_PER_SEC

struct FlowThrottle
{
	FlowBucket identity; /* "token_us" is the time in which one token comes */
	double burst;
	FlowBucket *bucket; /* where it was last found */

	/* Tokens taken on credit, to be spent from that time. */
	int64 reserved;
	TimestampTz reserved_for;
};

/* Jobs with the same "copy" share a bucket.  "name" may be NULL, for no throttle. */
FlowThrottle *
flow_throttle_create(const FlowPipeline *pipeline, const char *name, int32 copy)
{
	FlowThrottle *throttle;
	FlowPart part;

	if (name == NULL)
		return NULL;
	part = flow_find_part(pipeline, "throttler", name);
	throttle = palloc0(sizeof(FlowThrottle));
	throttle->identity =
		(FlowBucket){MyDatabaseId, part.id, copy,
					 .token_us = USECS_PER_SEC / flow_plan_float(part.plan, "rate")};
	throttle->burst = flow_plan_float(part.plan, "burst");
	throttle->bucket = flow_shared->buckets;
	return throttle;
}

static bool
is_bucket_of(const FlowBucket *bucket, const FlowThrottle *throttle)
{
	return bucket->throttler == throttle->identity.throttler &&
		   bucket->copy == throttle->identity.copy && bucket->database == MyDatabaseId;
}

static FlowBucket *
find_bucket(FlowThrottle *throttle, double now)
{
	FlowBucket *unused = NULL;

	Assert(LWLockHeldByMe(flow_shared->bucket_lock));
	if (is_bucket_of(throttle->bucket, throttle))
		return throttle->bucket;

	for (FlowBucket *bucket = flow_shared->buckets;
		 bucket < flow_shared->buckets + FLOW_MAX_BUCKETS; bucket++)
	{
		if (is_bucket_of(bucket, throttle))
			return throttle->bucket = bucket;
		if (bucket->full_at <= now && (unused == NULL || bucket->full_at < unused->full_at))
			unused = bucket;
	}
	if (unused == NULL)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("more than %d throttlers are in use at once", FLOW_MAX_BUCKETS));
	*unused = throttle->identity;
	return throttle->bucket = unused;
}

/* Returns the microseconds until the tokens are there.  They are taken if so, or "on_credit". */
static double
take_tokens(FlowThrottle *throttle, double amount, bool on_credit)
{
	double now = (double) (GetCurrentTimestamp() - PgStartTime);
	double token_us = throttle->identity.token_us;
	FlowBucket *bucket;
	double full_at;
	double delay;

	LWLockAcquire(flow_shared->bucket_lock, LW_EXCLUSIVE);
	bucket = find_bucket(throttle, now);
	if (bucket->token_us != token_us)
	{
		/* The missing tokens come at the new rate. */
		bucket->full_at = now + Max(bucket->full_at - now, 0) * token_us / bucket->token_us;
		bucket->token_us = token_us;
	}
	full_at = Max(bucket->full_at, now) + amount * token_us;
	delay = full_at - now - throttle->burst * token_us - 0.5;
	if (delay <= 0 || on_credit)
		bucket->full_at = full_at;
	LWLockRelease(flow_shared->bucket_lock);
	return delay;
}

/* The tokens that come in "span_us": at least one, and little more than half a burst. */
static int64
tokens_in(const FlowThrottle *throttle, double span_us)
{
	return 1 + (int64) Min((throttle->burst - 1) / 2, span_us / throttle->identity.token_us);
}

/*
 * Takes a token and returns 0, or returns when to try again.  A job that is refused
 * reserves its tokens, so those that share a bucket are served in turn.
 */
TimestampTz
flow_throttle_try(FlowThrottle *throttle)
{
	TimestampTz now = GetCurrentTimestamp();

	if (throttle->reserved == 0 || now > throttle->reserved_for + RESERVATION_US)
	{
		throttle->reserved = tokens_in(throttle, HANDFUL_US);
		throttle->reserved_for = now;
		if (take_tokens(throttle, (double) throttle->reserved, false) > 0)
		{
			throttle->reserved = tokens_in(throttle, MAX_GATHERING_US);
			throttle->reserved_for +=
				(int64) take_tokens(throttle, (double) throttle->reserved, true) + 1;
		}
	}
	if (now < throttle->reserved_for)
		return throttle->reserved_for;
	throttle->reserved--;
	return 0;
}

/* Keeps a token that was not used for the next try. */
void
flow_throttle_refund(FlowThrottle *throttle)
{
	if (throttle->reserved++ == 0)
		throttle->reserved_for = GetCurrentTimestamp();
}

void
flow_sleep_past(TimestampTz time)
{
	long timeout;

	while ((timeout = flow_ms_until(time)) > 0)
	{
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
				  PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/* For a handler.  The wait does not count towards its timeout. */
void
flow_throttle_wait(FlowThrottle *throttle, double amount)
{
	TimestampTz until;

	if (!(amount >= 0 && amount * throttle->identity.token_us <= (double) USECS_PER_DAY))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot wait for %g tokens", amount),
				errhint("Ask for no less than 0, and no more than the throttler gives in a day."));

	until = GetCurrentTimestamp() + (int64) take_tokens(throttle, amount, true);
	flow_watchdog_leave();
	PG_TRY();
	{
		flow_sleep_past(until);
	}
	PG_CATCH();
	{
		take_tokens(throttle, -amount, true);
		flow_watchdog_enter();
		PG_RE_THROW();
	}
	PG_END_TRY();
	flow_watchdog_enter();
}
