/*
 * result.h
 *		Working out a window's row.
 */
#ifndef FLOW_RESULT_H
#define FLOW_RESULT_H

#include "window/panes.h"

/* Lasts for an epoch. */
typedef struct FlowResult FlowResult;

extern FlowResult *flow_result_prepare(const FlowAggregates *aggregates, FlowPanes *panes);
extern bool flow_result_compute(FlowResult *result, FlowEntry *entry, FlowSpan window,
								Datum *values, bool *nulls);
extern void flow_result_finish(FlowResult *result);

#endif /* FLOW_RESULT_H */
