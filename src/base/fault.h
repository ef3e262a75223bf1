/*
 * fault.h
 *		Whose fault an error is, and catching those of messages.
 */
#ifndef FLOW_FAULT_H
#define FLOW_FAULT_H

typedef enum FlowFault
{
	FLOW_FAULT_PASSING, /* of the moment: no message is suspected */
	FLOW_FAULT_SERVER,	/* one message may keep meeting it, but only a user sets that aside */
	FLOW_FAULT_MESSAGE,
} FlowFault;

extern FlowFault flow_fault_of(const ErrorData *error);
extern bool flow_is_about_values(const ErrorData *error);
extern ErrorData *flow_try(void (*function)(void *arg), void *arg);
extern ErrorData *flow_dry_run(void (*function)(void *arg), void *arg);

#endif /* FLOW_FAULT_H */
