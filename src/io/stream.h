/*
 * stream.h
 *		Writing a computation's output to its log, for other jobs to read.
 */
#ifndef FLOW_STREAM_H
#define FLOW_STREAM_H

#include "core/job.h"

extern FlowWriter *flow_stream_writer_create(FlowJob *job, const char *stream, TupleDesc row_desc);

#endif /* FLOW_STREAM_H */
