/*
 * handler.h
 *		Calling a user's function for a message or a timer.
 */
#ifndef FLOW_HANDLER_H
#define FLOW_HANDLER_H

#include "ops/call.h"

/* Lasts for an epoch, so that a replaced function takes effect in the next. */
typedef struct FlowHandler
{
	void (*c_function)(FlowCall *call); /* else it is called through fmgr */
	FmgrInfo flinfo;
	TupleDesc state_desc; /* if it takes the state */
} FlowHandler;

extern FlowHandler *flow_handler_prepare(Oid function, bool takes_message, TupleDesc state_desc);
extern void flow_handler_call_fmgr(FlowHandler *handler, FlowCall *call);

static inline void
flow_handler_call(FlowHandler *handler, FlowCall *call)
{
	if (handler->c_function != NULL)
		handler->c_function(call);
	else
		flow_handler_call_fmgr(handler, call);
}

#endif /* FLOW_HANDLER_H */
