/*
 * sink.h
 *		Writing a stream's rows to a table.
 */
#ifndef FLOW_SINK_H
#define FLOW_SINK_H

#include "core/job.h"

extern FlowWriter *flow_sink_create(FlowJob *job, const Jsonb *plan, char *stream,
									TupleDesc row_desc);

#endif /* FLOW_SINK_H */
