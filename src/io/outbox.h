/*
 * outbox.h
 *		Writing a stream's rows for a connector to send.
 */
#ifndef FLOW_OUTBOX_H
#define FLOW_OUTBOX_H

#include "core/job.h"

extern FlowWriter *flow_outbox_create(FlowJob *job, const Jsonb *plan, char *stream,
									  TupleDesc row_desc);

#endif /* FLOW_OUTBOX_H */
