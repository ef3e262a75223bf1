/*
 * utility.h
 *		Commands that concern flow and fire no trigger.
 */
#ifndef FLOW_UTILITY_H
#define FLOW_UTILITY_H

extern void flow_utility_install(void);

#endif /* FLOW_UTILITY_H */
