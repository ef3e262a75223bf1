/*
 * keeper.h
 *		The task that trims a pipeline's logs and ends its states.
 */
#ifndef FLOW_KEEPER_H
#define FLOW_KEEPER_H

#include "base/plan.h"
#include "core/epoch.h"

typedef struct FlowKeeper FlowKeeper;

extern FlowKeeper *flow_keeper_create(const FlowPipeline *pipeline);
extern bool flow_keeper_is_eager(const FlowKeeper *keeper);
extern FlowOutcome flow_keeper_epoch(FlowKeeper *keeper, FlowEpoch *epoch);
extern TimestampTz flow_trim_logs(int32 pipeline, TimestampTz now, int64 *trimmed_to);

#endif /* FLOW_KEEPER_H */
