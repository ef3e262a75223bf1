/*
 * intake.h
 *		The job that writes the logs of a pipeline's sources.
 */
#ifndef FLOW_INTAKE_H
#define FLOW_INTAKE_H

#include "base/plan.h"
#include "core/epoch.h"

typedef struct FlowIntake FlowIntake;

extern FlowIntake *flow_intake_create(const FlowPipeline *pipeline);
extern FlowOutcome flow_intake_epoch(FlowIntake *intake, FlowEpoch *epoch);
extern void flow_intake_open_small(FlowIntake *intake, FlowEpoch *epoch);

#endif /* FLOW_INTAKE_H */
