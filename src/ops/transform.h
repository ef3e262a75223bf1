/*
 * transform.h
 *		The operator that runs handlers.
 */
#ifndef FLOW_TRANSFORM_H
#define FLOW_TRANSFORM_H

#include "core/job.h"

extern FlowOperator *flow_transform_create(FlowJob *job, const Jsonb *plan, List *outputs);

#endif /* FLOW_TRANSFORM_H */
