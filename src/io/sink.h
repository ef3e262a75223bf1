/*
 * sink.h
 *		Writing a stream's rows to a table.
 */
#ifndef FLOW_SINK_H
#define FLOW_SINK_H

#include "core/epoch.h"

extern FlowWriter *flow_sink_create(const Jsonb *plan, TupleDesc row_desc, FlowWatchList *watches);

#endif /* FLOW_SINK_H */
