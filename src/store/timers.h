/*
 * timers.h
 *		A computation's timers, as the keyed store caches them.
 */
#ifndef FLOW_TIMERS_H
#define FLOW_TIMERS_H

#include "base/watch.h"
#include "store/keyed.h"
#include "utils/timestamp.h"

typedef struct FlowTimer
{
	TimestampTz at;
	TimestampTz event_time;
} FlowTimer;

extern void flow_timers_add(FlowStore *store, FlowEntry *entry, FlowTimer timer);
extern void flow_timers_set(FlowStore *store, FlowEntry *entry, FlowTimer timer);
extern void flow_timers_cancel(FlowStore *store, FlowEntry *entry, TimestampTz at);
extern void flow_timers_cancel_all(FlowStore *store, FlowEntry *entry);
extern TimestampTz flow_timers_last(const FlowEntry *entry);
extern TimestampTz flow_timers_due(FlowStore *store);
extern FlowEntry *flow_timers_take(FlowStore *store, TimestampTz clock, FlowTimer *timer);

/* For the keyed store. */
extern void flow_timers_attach(FlowStore *store, int32 part, FlowWatchList *watches);
extern bool flow_timers_begin(FlowStore *store);
extern void flow_timers_restart(FlowStore *store);
extern bool flow_timers_all_cached(const FlowStore *store);
extern void flow_timers_load(FlowStore *store, FlowEntry *entry);
extern void flow_timers_write_back(FlowStore *store);

#endif /* FLOW_TIMERS_H */
