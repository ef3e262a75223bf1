/*
 * offsets.h
 *		The partitions of a connector's source, and how far each has been read.
 */
#ifndef FLOW_OFFSETS_H
#define FLOW_OFFSETS_H

#include "io/endpoint.h"
#include "io/source.h"

typedef struct FlowOffset
{
	/* A row of flow.feed_offset. */
	int32 partition;
	int64 position;		 /* of the next record */
	int64 end;			 /* at the last survey; a finite source's stays as it first was */
	FlowSourceTime time; /* only "newest" */
	bool has_gone_back;	 /* it has ended before "position"; stored as an end of -1 */
	bool changed;

	bool is_listed; /* in the last survey */
	bool is_followed;
	bool has_had_rows; /* since "watched_from"; unreadable ones too */
	int64 goal;		   /* its end at "goal_as_of" */
} FlowOffset;

typedef struct FlowOffsets
{
	FlowLink *link;
	bool is_finite;
	FlowOffset *by_partition;
	int count;

	/* A survey counts as of when it began. */
	TimestampTz survey_began; /* 0 if none is running */
	TimestampTz ends_as_of;	  /* 0 before the first */
	TimestampTz goal_as_of;
	TimestampTz caught_up_at; /* all that the source had then has been read */
	TimestampTz wanted_at;	  /* someone waits for it to catch up with this time */
	TimestampTz survey_due;
	int failures;

	/* For finding the silent partitions. */
	int64 idle_after;
	TimestampTz watched_from;
	TimestampTz newest_then;
} FlowOffsets;

extern void flow_offsets_load(FlowOffsets *offsets, FlowLink *link, bool is_finite,
							  int64 idle_timeout);
extern void flow_offsets_take_survey(FlowOffsets *offsets, TimestampTz now);
extern TimestampTz flow_offsets_begin_survey(FlowOffsets *offsets, TimestampTz now);
extern bool flow_offsets_are_behind(const FlowOffsets *offsets);
extern bool flow_offsets_check_goal(FlowOffsets *offsets);
extern TimestampTz flow_offsets_slowest(const FlowOffsets *offsets);
extern bool flow_offsets_store(FlowOffsets *offsets);

#endif /* FLOW_OFFSETS_H */
