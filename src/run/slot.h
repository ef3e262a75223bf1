/*
 * slot.h
 *		A background process's own slot, and the workers that it shares jobs with.
 */
#ifndef FLOW_SLOT_H
#define FLOW_SLOT_H

#include "base/plan.h"
#include "base/shmem.h"

/* The live workers of one owner in this database, in slot order. */
typedef struct FlowCrew
{
	int size;
	int slots[FLOW_MAX_WORKERS];
	pid_t pids[FLOW_MAX_WORKERS]; /* 0 for one that is starting */
} FlowCrew;

extern FlowSlot *flow_slot_attach(Datum arg);
extern void flow_slot_finish(void);
extern void flow_handle_interrupts(void);
extern void flow_sleep_until(TimestampTz wake_at);
extern FlowCrew flow_crew(Oid owner);
extern int flow_crew_member(const FlowCrew *crew, int32 pipeline, int workers, int ordinal);

static inline Datum
flow_slot_arg(int slot, uint32 generation)
{
	return UInt64GetDatum((uint64) generation << 32 | (uint32) slot);
}

#endif /* FLOW_SLOT_H */
