/*
 * status.h
 *		A pipeline's logs, with where their readers are and what they wait for.
 */
#ifndef FLOW_STATUS_H
#define FLOW_STATUS_H

#include "base/catalog.h"

typedef struct FlowLogStatus
{
	int32 id;
	bool is_source;
	Jsonb *plan;
	FlowRecord *row; /* of flow.log */
	int64 position;

	/* The least of its readers'. */
	int64 read_to;
	int64 needed_from;
	TimestampTz first_clock_timer;
	bool redriving; /* one of them is */

	/* The least that a job after a source waits for, beyond where the source is. */
	TimestampTz await_event;
	TimestampTz await_clock;
} FlowLogStatus;

extern List *flow_log_statuses(int32 pipeline, bool only_sources);

#endif /* FLOW_STATUS_H */
