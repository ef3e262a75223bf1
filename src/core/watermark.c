/*
 * watermark.c
 *		The rules by which a source's watermark moves.
 *
 * docs/time.md states them for users.
 */
#include "postgres.h"

#include "base/plan.h"
#include "base/rows.h"
#include "core/watermark.h"

/* A row that is further ahead of its arrival comes from a wrong clock. */
#define MAX_AHEAD USECS_PER_MINUTE

/* From the source's row of flow.log, and its plan. */
FlowSourceTime
flow_source_time_read(const FlowRecord *status, const Jsonb *plan)
{
	return (FlowSourceTime){
		.has_event_time = flow_plan_text(plan, "event_time") != NULL,
		.lag = flow_plan_int(plan, "lag"),
		.idle_timeout = flow_plan_int(plan, "idle_timeout"),
		.watermark = flow_record_time(status, "watermark"),
		.newest = flow_record_time(status, "newest"),
		.behind = flow_record_int64(status, "behind"),
		.greatest = flow_record_time(status, "greatest"),
		.quiet_since = flow_record_time(status, "quiet_since"),
		.idle = flow_record_bool(status, "idle"),
		.future_messages = flow_record_int64(status, "future_messages"),
	};
}

void
flow_source_time_store(int32 source, const FlowSourceTime *time)
{
	flow_rows_update(
		"log_pkey", FLOW_INDEX_KEY(source),
		FLOW_CHANGES(
			{"watermark", flow_arg_time(time->watermark)}, {"newest", flow_arg_time(time->newest)},
			{"behind", flow_arg_int64(time->behind)}, {"greatest", flow_arg_time(time->greatest)},
			{"quiet_since", flow_arg_time(time->quiet_since)}, {"idle", flow_arg_bool(time->idle)},
			{"future_messages", flow_arg_int64(time->future_messages)}));
}

/* The least valid time in a vector, or FLOW_TIME_MAX. */
TimestampTz
flow_least_time(const FlowVector *times, int nrows)
{
	TimestampTz least = FLOW_TIME_MAX;

	for (int row = 0; row < nrows; row++)
	{
		if (flow_vector_time(times, row) != FLOW_TIME_MIN)
			flow_time_lower(&least, flow_vector_time(times, row));
	}
	return least;
}

void
flow_watermark_observe_row(FlowSourceTime *time, TimestampTz event_time, TimestampTz arrival)
{
	if (event_time <= time->newest)
		return;

	flow_time_raise(&time->greatest, event_time);
	if (event_time > arrival + MAX_AHEAD)
		time->future_messages++;
	else
	{
		time->newest = Min(event_time, arrival);
		time->behind = arrival - time->newest;
	}
}

/* Notes rows' times without moving the watermark, as for a backfill. */
void
flow_watermark_observe(FlowSourceTime *time, const FlowVector *times, int nrows,
					   TimestampTz arrival)
{
	for (int row = 0; row < nrows; row++)
		flow_watermark_observe_row(time, flow_vector_time(times, row), arrival);
}

/*
 * Moves the watermark over rows of one transaction, and records where it stands
 * as each is delivered.  It passes no row that is yet to be delivered: those of
 * the transaction's later chunks are not before "unread_from".
 */
void
flow_watermark_rows(FlowSourceTime *time, const FlowVector *times, int nrows, TimestampTz arrival,
					TimestampTz unread_from, Datum *watermarks)
{
	TimestampTz least = unread_from;

	for (int row = nrows - 1; row >= 0; row--)
	{
		if (flow_vector_time(times, row) != FLOW_TIME_MIN)
			flow_time_lower(&least, flow_vector_time(times, row));
		watermarks[row] = TimestampTzGetDatum(least);
	}

	for (int row = 0; row < nrows; row++)
	{
		flow_watermark_observe_row(time, flow_vector_time(times, row), arrival);
		flow_time_raise(&time->watermark, Min(flow_time_minus(time->newest, time->lag),
											  DatumGetTimestampTz(watermarks[row])));
		watermarks[row] = TimestampTzGetDatum(time->watermark);
	}
	flow_time_raise(&time->watermark, Min(flow_time_minus(time->newest, time->lag), unread_from));
}

/* When the clock alone would let a reader that awaits this watermark go on. */
TimestampTz
flow_watermark_reaches(const FlowSourceTime *time, TimestampTz awaited)
{
	TimestampTz idle_from;

	if (!time->has_event_time)
		return awaited;
	if (time->idle_timeout == 0 || time->idle || awaited == FLOW_TIME_MAX)
		return FLOW_TIME_MAX;

	idle_from = flow_time_plus(time->quiet_since, time->idle_timeout);
	if (time->newest == FLOW_TIME_MIN)
		return idle_from;
	return Max(idle_from, flow_time_plus(awaited, time->behind + time->lag));
}

/* Call when that time has come, and no row is waiting. */
void
flow_watermark_follow_clock(FlowSourceTime *time, TimestampTz now)
{
	if (time->newest == FLOW_TIME_MIN)
		time->idle = true;
	else
	{
		/* As if rows kept coming, as far behind the clock as the newest did. */
		flow_time_raise(&time->newest, flow_time_minus(now, time->behind));
		flow_time_raise(&time->watermark, flow_time_minus(time->newest, time->lag));
	}
}
