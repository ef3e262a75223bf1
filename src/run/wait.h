/*
 * wait.h
 *		What the procedures that wait have in common.
 */
#ifndef FLOW_WAIT_H
#define FLOW_WAIT_H

#include "base/signal.h"
#include "fmgr.h"

extern bool flow_call_is_atomic(FunctionCallInfo fcinfo);
extern TimestampTz flow_deadline(FunctionCallInfo fcinfo, int timeout_place);
extern void flow_begin_look(void);
extern bool flow_sleep_for(FlowListener *listener, TimestampTz deadline);

#endif /* FLOW_WAIT_H */
