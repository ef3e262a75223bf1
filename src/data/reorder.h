/*
 * reorder.h
 *		A priority queue of messages, in the order of their places.
 */
#ifndef FLOW_REORDER_H
#define FLOW_REORDER_H

#include "data/message.h"
#include "utils/timestamp.h"

typedef struct FlowReorder FlowReorder;

/* A row and its place in the order.  It lasts until the queue next changes. */
typedef struct FlowHeldRow
{
	TimestampTz time;
	FlowBatch *batch;
	int row;
	int later_row; /* of the batch, FLOW_LOOK_AHEAD further on; only its last has itself */
} FlowHeldRow;

extern FlowReorder *flow_reorder_create(TupleDesc desc);
extern void flow_reorder_add(FlowReorder *reorder, FlowBatch *batch, const int *rows, int nrows,
							 Size memory_limit);
extern const FlowHeldRow *flow_reorder_first(const FlowReorder *reorder);
extern void flow_reorder_remove_first(FlowReorder *reorder);
extern int64 flow_reorder_count(const FlowReorder *reorder);
extern Size flow_reorder_memory(const FlowReorder *reorder);

#endif /* FLOW_REORDER_H */
