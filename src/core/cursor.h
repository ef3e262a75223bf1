/*
 * cursor.h
 *		How far a partition has read a log: what flow.cursor and flow.head_start store.
 */
#ifndef FLOW_CURSOR_H
#define FLOW_CURSOR_H

#include "data/key.h"
#include "data/message.h"

/* Keys whose messages an earlier partition had read further than this one has. */
typedef struct FlowHeadStart
{
	FlowKeyRange range;
	int64 position;		/* the direct rows before this are done, */
	FlowPlace released; /* and so are the held ones among them up to this */
} FlowHeadStart;

/* All else is rebuilt by reading the log again. */
typedef struct FlowCursor
{
	int32 part;
	int32 partition;
	int32 log;

	int64 position;		/* of the next row or mark */
	int64 replay_from;	/* the first chunk that is still needed */
	bool releasing;		/* at a mark that has taken effect, with held rows still due */
	FlowPlace released; /* held rows up to this one have been delivered */
	bool changed;		/* since it was stored */

	List *head_starts;
	StringInfoData path; /* holds released.path */
} FlowCursor;

extern void flow_cursor_load(FlowCursor *cursor, int32 part, int32 partition, int32 log);
extern void flow_cursor_release(FlowCursor *cursor, FlowPlace place);
extern bool flow_cursor_has_passed(const FlowCursor *cursor, const FlowBatch *batch, int row,
								   bool held);
extern bool flow_cursor_store(FlowCursor *cursor);

#endif /* FLOW_CURSOR_H */
