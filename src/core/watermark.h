/*
 * watermark.h
 *		The rules by which a source's watermark moves.
 */
#ifndef FLOW_WATERMARK_H
#define FLOW_WATERMARK_H

#include "base/catalog.h"
#include "data/batch.h"

typedef struct FlowSourceTime
{
	/* From the definition.  Spans are in microseconds. */
	bool has_event_time;
	int64 lag;			/* out_of_orderness */
	int64 idle_timeout; /* or 0 */

	/* What flow.log stores. */
	TimestampTz watermark;
	TimestampTz newest;		 /* the greatest event time that counts, or FLOW_TIME_MIN */
	int64 behind;			 /* how long after it that row arrived */
	TimestampTz greatest;	 /* of all event times */
	TimestampTz quiet_since; /* when the last row arrived, or the source was opened */
	bool idle;				 /* never had a row, and holds no reader back */
	int64 future_messages;
} FlowSourceTime;

extern FlowSourceTime flow_source_time_read(const FlowRecord *status, const Jsonb *plan);
extern void flow_source_time_store(int32 source, const FlowSourceTime *time);

extern TimestampTz flow_least_time(const FlowVector *times, int nrows);
extern void flow_watermark_rows(FlowSourceTime *time, const FlowVector *times, int nrows,
								TimestampTz arrival, TimestampTz unread_from, Datum *watermarks);
extern void flow_watermark_observe(FlowSourceTime *time, const FlowVector *times, int nrows,
								   TimestampTz arrival);
extern void flow_watermark_observe_row(FlowSourceTime *time, TimestampTz event_time,
									   TimestampTz arrival);
extern TimestampTz flow_watermark_reaches(const FlowSourceTime *time, TimestampTz awaited);
extern void flow_watermark_follow_clock(FlowSourceTime *time, TimestampTz now);

#endif /* FLOW_WATERMARK_H */
