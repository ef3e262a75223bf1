/*
 * reader.h
 *		A partition's inputs, merged into one sequence of messages and marks.
 */
#ifndef FLOW_READER_H
#define FLOW_READER_H

#include "core/input.h"

typedef enum FlowStep
{
	FLOW_STEP_NONE,	  /* all that the snapshot shows has been read */
	FLOW_STEP_MARK,	  /* only the clocks move */
	FLOW_STEP_DIRECT, /* a message in log order */
	FLOW_STEP_HELD,	  /* a message in time order */
} FlowStep;

typedef struct FlowReader
{
	FlowInput **inputs;
	int ninputs; /* with none, all its clocks are the wall clock */
	bool in_order;
	bool replayed;
	Snapshot snapshot;
	TimestampTz now;
	Size memory_limit; /* for each input's held rows */

	FlowInput *releasing;	/* the input that is at a mark */
	TimestampTz bound_time; /* held rows of backfills are due up to this time, */
	int bound_input;		/* and at that time those of inputs up to this one */

	/* As of the step that flow_reader_peek() returned. */
	FlowMessage message;	 /* at a mark, its input is NULL once no held row is due */
	TimestampTz watermark;	 /* the least of the inputs' */
	TimestampTz event_clock; /* the same, but with in_order the time of the message due */
	TimestampTz arrival;	 /* the latest that has been read from a source */

	/* For the end of input: as in FlowProgress, and the last finite system time. */
	TimestampTz greatest;
	TimestampTz last_event;
	TimestampTz last_system;
} FlowReader;

extern FlowReader *flow_reader_create(List *inputs, bool in_order, TimestampTz watermark);
extern void flow_reader_begin(FlowReader *reader, Snapshot snapshot, TimestampTz now,
							  Size memory_limit);
extern FlowStep flow_reader_peek(FlowReader *reader);
extern void flow_reader_advance(FlowReader *reader, FlowStep step);

extern FlowProgress flow_reader_progress(const FlowReader *reader, const Bitmapset *inputs);
extern bool flow_reader_is_backfilling(const FlowReader *reader);
extern TimestampTz flow_reader_awaited(const FlowReader *reader);
extern int64 flow_reader_held(const FlowReader *reader);
extern Size flow_reader_memory(const FlowReader *reader);

#endif /* FLOW_READER_H */
