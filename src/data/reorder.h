/*
 * reorder.h
 *		A priority queue of rows, ordered by time and then position.
 */
#ifndef FLOW_REORDER_H
#define FLOW_REORDER_H

#include "data/batch.h"
#include "utils/timestamp.h"

typedef struct FlowReorder FlowReorder;

/* A row and its place in the order.  It lasts until the queue next changes. */
typedef struct FlowHeldRow
{
	TimestampTz time;
	int64 position;
	FlowBatch *batch;
	int row;
} FlowHeldRow;

extern FlowReorder *flow_reorder_create(TupleDesc desc, int time_column, int position_column);
extern void flow_reorder_add(FlowReorder *reorder, FlowBatch *batch, const int *rows, int nrows,
							 Size memory_limit);
extern const FlowHeldRow *flow_reorder_first(const FlowReorder *reorder);
extern void flow_reorder_remove_first(FlowReorder *reorder);
extern int64 flow_reorder_count(const FlowReorder *reorder);
extern Size flow_reorder_memory(const FlowReorder *reorder);

#endif /* FLOW_REORDER_H */
