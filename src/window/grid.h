/*
 * grid.h
 *		Where tumbling and hopping windows start and end.
 */
#ifndef FLOW_GRID_H
#define FLOW_GRID_H

#include "utils/jsonb.h"
#include "utils/timestamp.h"

/* The times from "start" to just before "end". */
typedef struct FlowSpan
{
	TimestampTz start;
	TimestampTz end;
} FlowSpan;

/* Windows are numbered in order.  Neither their starts nor their ends ever go back. */
typedef struct FlowGrid FlowGrid;

extern FlowGrid *flow_grid_create(const Jsonb *plan);
extern FlowSpan flow_grid_window(FlowGrid *grid, int64 number);
extern int64 flow_grid_first(FlowGrid *grid, TimestampTz time);
extern int64 flow_grid_last(FlowGrid *grid, TimestampTz time);
extern FlowSpan flow_grid_pane(FlowGrid *grid, int64 first, int64 last);

#endif /* FLOW_GRID_H */
