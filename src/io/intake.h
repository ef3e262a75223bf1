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
extern bool flow_intake_has_connectors(const FlowIntake *intake);
extern bool flow_intake_has_news(FlowIntake *intake);
extern bool flow_intake_has_cache(const FlowIntake *intake);
extern Size flow_intake_memory(const FlowIntake *intake);
extern void flow_intake_forget(FlowIntake *intake);

#endif /* FLOW_INTAKE_H */
