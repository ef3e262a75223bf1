/*
 * shmem.h
 *		Shared memory: signals, tickets and the slots of workers.
 *
 * None of it is needed for correctness after a restart.
 */
#ifndef FLOW_SHMEM_H
#define FLOW_SHMEM_H

#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/timestamp.h"

#define FLOW_SIGNAL_CHANNELS 4096
#define FLOW_MAX_WORKERS 64 /* the bits of FlowChannel.listeners */
#define FLOW_MAX_REQUESTS 64
#define FLOW_STATE_COUNTERS 4096
#define FLOW_MAX_BUCKETS 1024
#define FLOW_INBOX_HINTS 256

/* Signals share channels by hash; a collision only causes a needless look. */
typedef struct FlowChannel
{
	pg_atomic_uint32 count;
	pg_atomic_uint64 listeners; /* slots to wake, cleared by waking them */
	ConditionVariable sessions;
} FlowChannel;

/* A scout's finding: this owner's pipelines want so many workers. */
typedef struct FlowDemand
{
	Oid owner;
	int workers;
} FlowDemand;

/* How far a worker has read a source's backfill.  It is only shown, so it has no lock. */
typedef struct FlowScanProgress
{
	int32 source;
	TimestampTz began;
	int64 rows;
	double share;
} FlowScanProgress;

typedef struct FlowSlot
{
	bool in_use;	   /* set and cleared by the launcher alone */
	uint32 generation; /* tells a stale process from the slot's own */
	Oid database;
	Oid owner; /* InvalidOid for a scout */
	int index; /* among the workers of this database and owner */

	pid_t pid;
	Latch *latch;	/* may be read without the lock; a stale one does no harm */
	bool connected; /* got as far as its database */
	bool finished;	/* ended because it had nothing more to do */
	bool exited;
	bool evicted; /* the launcher has ended it, for its slot */

	FlowScanProgress scan;

	int ndemands;
	FlowDemand demands[FLOW_MAX_WORKERS];
} FlowSlot;

/* A throttler's token bucket.  One that is full can be given to another. */
typedef struct FlowBucket
{
	Oid database;
	int32 throttler;
	int32 copy;
	double full_at;	 /* in microseconds since the server started */
	double token_us; /* the rate that this assumes */
} FlowBucket;

/* One version of a pipeline has logged all transactions up to a ticket.  Others may overwrite this. */
typedef struct FlowInboxHint
{
	Oid database;
	int32 pipeline;
	int64 version;
	TimestampTz ticket;
} FlowInboxHint;

typedef struct FlowShared
{
	pg_atomic_uint64 last_ticket;
	FlowChannel channels[FLOW_SIGNAL_CHANNELS];

	volatile bool disabled; /* flow.enabled is off, for those too busy to read it */

	/* When the server started or, if later, a worker last died. */
	pg_atomic_uint64 troubled_at;

	/* When a producer last looked at the age of an inbox, by hash of its log. */
	pg_atomic_uint64 inbox_seen_at[FLOW_INBOX_HINTS];

	/* Users' statements on state tables, by hash of the table. */
	pg_atomic_uint32 state_writes[FLOW_STATE_COUNTERS];

	LWLock *bucket_lock;
	FlowBucket buckets[FLOW_MAX_BUCKETS];

	LWLock *lock; /* protects all that follows */
	Latch *launcher;
	int nrequests; /* beyond FLOW_MAX_REQUESTS: every database */
	Oid requests[FLOW_MAX_REQUESTS];
	FlowSlot slots[FLOW_MAX_WORKERS];
	FlowInboxHint inbox_hints[FLOW_INBOX_HINTS];
} FlowShared;

extern FlowShared *flow_shared;

/* This process's index in flow_shared->slots, or -1. */
extern int flow_my_slot;

extern void flow_shmem_install(void);
extern FlowScanProgress *flow_my_scan(void);
extern TimestampTz flow_next_ticket(TimestampTz above);
extern void flow_set_logged_ticket(int32 pipeline, int64 version, TimestampTz ticket);
extern TimestampTz flow_logged_ticket(int32 pipeline, int64 version);

#endif /* FLOW_SHMEM_H */
