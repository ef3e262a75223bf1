/*
 * sender.h
 *		The task that hands a sink's outbox to its connector.
 */
#ifndef FLOW_SENDER_H
#define FLOW_SENDER_H

#include "base/plan.h"
#include "core/epoch.h"

typedef struct FlowSender FlowSender;

extern FlowSender *flow_sender_create(const FlowPipeline *pipeline, const char *name);
extern FlowOutcome flow_sender_epoch(FlowSender *sender, FlowEpoch *epoch);
extern bool flow_sender_send(FlowSender *sender, FlowEpoch *epoch);
extern bool flow_sender_has_news(FlowSender *sender);

#endif /* FLOW_SENDER_H */
