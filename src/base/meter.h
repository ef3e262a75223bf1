/*
 * meter.h
 *		Rates and durations, for the views.
 */
#ifndef FLOW_METER_H
#define FLOW_METER_H

#include <math.h>

#include "base/catalog.h"
#include "portability/instr_time.h"

/* A count fades by a factor of e in this time.  flow.rate() has the same. */
#define FLOW_RATE_SECONDS 5.0

/* A moving average that needs no write to fall, so an idle pipeline stays idle. */
typedef struct FlowRate
{
	double per_second;
	TimestampTz at;
} FlowRate;

static inline FlowRate
flow_record_rate(const FlowRecord *record)
{
	return (FlowRate){DatumGetFloat8(flow_record_value(record, "rate")),
					  flow_record_time(record, "rate_at")};
}

static inline FlowRate
flow_rate_add(FlowRate rate, int64 count)
{
	TimestampTz now = GetCurrentTimestamp();
	double seconds = Max((double) now - (double) rate.at, 0) / USECS_PER_SEC;

	return (FlowRate){rate.per_second * exp(-seconds / FLOW_RATE_SECONDS) +
						  (double) count / FLOW_RATE_SECONDS,
					  now};
}

/* From a clock that is never set back. */
static inline int64
flow_microseconds(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return (int64) INSTR_TIME_GET_MICROSEC(now);
}

#endif /* FLOW_METER_H */
