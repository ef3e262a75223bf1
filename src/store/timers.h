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
	TimestampTz on_time_from; /* that, or the watermark when it was set, if later */
} FlowTimer;

extern FlowTimerTable *flow_timers_attach(FlowStore *store, int32 id, FlowWatchList *watches);
extern void flow_timers_add(FlowTimerTable *table, FlowEntry *entry, FlowTimer timer);
extern void flow_timers_set(FlowTimerTable *table, FlowEntry *entry, FlowTimer timer);
extern void flow_timers_cancel(FlowTimerTable *table, FlowEntry *entry, TimestampTz at);
extern void flow_timers_cancel_all(FlowTimerTable *table, FlowEntry *entry);
extern TimestampTz flow_timers_last(const FlowTimerTable *table, const FlowEntry *entry);
extern const FlowTimer *flow_timers_next(const FlowTimerTable *table, const FlowEntry *entry);
extern TimestampTz flow_timers_due(const FlowTimerTable *table);
extern FlowEntry *flow_timers_first(FlowTimerTable *table, TimestampTz clock, FlowTimer *timer);
extern TimestampTz flow_timers_least_event_time(const FlowTimerTable *table);

/* For the keyed store; each covers all its timer tables. */
extern bool flow_timers_begin(FlowStore *store);
extern void flow_timers_restart(FlowStore *store);
extern bool flow_timers_all_cached(const FlowStore *store);
extern void flow_timers_load(FlowStore *store, FlowEntry *entry);
extern void flow_timers_write_back(FlowStore *store);

#endif /* FLOW_TIMERS_H */
