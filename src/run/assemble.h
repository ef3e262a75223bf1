/*
 * assemble.h
 *		Building a job from its plan.
 */
#ifndef FLOW_ASSEMBLE_H
#define FLOW_ASSEMBLE_H

#include "core/job.h"

extern FlowJob *flow_assemble_job(const FlowPipeline *pipeline, int32 id, int32 partition);

#endif /* FLOW_ASSEMBLE_H */
