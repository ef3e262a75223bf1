/*
 * watchdog.h
 *		Ending an epoch that is stuck in a user's code.
 */
#ifndef FLOW_WATCHDOG_H
#define FLOW_WATCHDOG_H

/* Changes with each call of a user's code, and is odd during one. */
extern volatile uint32 flow_watchdog_step;

static inline void
flow_watchdog_enter(void)
{
	flow_watchdog_step = (flow_watchdog_step + 2) | 1;
}

static inline void
flow_watchdog_leave(void)
{
	flow_watchdog_step &= ~1U;
}

extern void flow_watchdog_start(int32 pipeline, int timeout_ms);
extern void flow_watchdog_start_commit(int32 pipeline, int timeout_ms);
extern bool flow_watchdog_stop(void);
extern void flow_watchdog_raise_timeout(void);

#endif /* FLOW_WATCHDOG_H */
