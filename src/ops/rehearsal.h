/*
 * rehearsal.h
 *		Tracing to its call an error that only a write shows.
 */
#ifndef FLOW_REHEARSAL_H
#define FLOW_REHEARSAL_H

#include "ops/stage.h"

extern FlowRehearsal *flow_rehearsal_begin(FlowStage *stage);
extern bool flow_rehearsal_meet(FlowRehearsal *rehearsal, const FlowCall *call);
extern void flow_rehearsal_judge(FlowRehearsal *rehearsal);
extern void flow_rehearsal_search(FlowRehearsal *rehearsal);
extern void flow_rehearsal_end(FlowRehearsal *rehearsal);

#endif /* FLOW_REHEARSAL_H */
