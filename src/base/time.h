/*
 * time.h
 *		Arithmetic on times, in which the infinities stay infinite.
 *
 * Spans are microseconds.  The validator keeps them under 1,000 years, so sums
 * cannot overflow.
 */
#ifndef FLOW_TIME_H
#define FLOW_TIME_H

#include "utils/timestamp.h"

#define FLOW_TIME_MIN DT_NOBEGIN
#define FLOW_TIME_MAX DT_NOEND

static inline TimestampTz
flow_time_minus(TimestampTz time, int64 span)
{
	if (TIMESTAMP_NOT_FINITE(time))
		return time;
	return time - span < MIN_TIMESTAMP ? FLOW_TIME_MIN : time - span;
}

static inline TimestampTz
flow_time_plus(TimestampTz time, int64 span)
{
	if (TIMESTAMP_NOT_FINITE(time))
		return time;
	return span >= END_TIMESTAMP - Max(time, 0) ? FLOW_TIME_MAX : time + span;
}

static inline void
flow_time_raise(TimestampTz *time, TimestampTz to)
{
	if (*time < to)
		*time = to;
}

static inline void
flow_time_lower(TimestampTz *time, TimestampTz to)
{
	if (*time > to)
		*time = to;
}

/* A day at most, as a sleep takes no more than INT_MAX. */
static inline long
flow_ms_until(TimestampTz time)
{
	TimestampTz now = GetCurrentTimestamp();

	return TimestampDifferenceMilliseconds(now, Min(time, now + USECS_PER_DAY));
}

#endif /* FLOW_TIME_H */
