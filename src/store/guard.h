/*
 * guard.h
 *		Keeping a state table and its caches in step with users' own SQL.
 */
#ifndef FLOW_GUARD_H
#define FLOW_GUARD_H

/* The state table of the handler that is running, which its SQL may not use. */
extern Oid flow_guarded_table;

extern void flow_guard_install(void);
extern bool flow_guard_enter(Oid relid, bool wait);
extern uint32 flow_guard_count(Oid relid);
extern void flow_guard_watch(Oid relid);
extern bool flow_guard_end_watch(void);

#endif /* FLOW_GUARD_H */
