/*
 * throttle.h
 *		Rate limits that all workers share.
 */
#ifndef FLOW_THROTTLE_H
#define FLOW_THROTTLE_H

#include "base/plan.h"
#include "utils/timestamp.h"

typedef struct FlowThrottle FlowThrottle;

extern FlowThrottle *flow_throttle_create(const FlowPipeline *pipeline, const char *name,
										  int32 copy);
extern TimestampTz flow_throttle_try(FlowThrottle *throttle);
extern void flow_throttle_refund(FlowThrottle *throttle);
extern void flow_throttle_wait(FlowThrottle *throttle, double amount);
extern void flow_sleep_past(TimestampTz time);

#endif /* FLOW_THROTTLE_H */
