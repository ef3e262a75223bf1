/*
 * shmem.c
 *		Shared memory: its set-up, and tickets.
 */
#include "postgres.h"

#include "base/shmem.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

FlowShared *flow_shared = NULL;
int flow_my_slot = -1;

static shmem_request_hook_type previous_request_hook;
static shmem_startup_hook_type previous_startup_hook;

static void
request_shmem(void)
{
	if (previous_request_hook)
		previous_request_hook();
	RequestAddinShmemSpace(sizeof(FlowShared));
	RequestNamedLWLockTranche("flow", 2);
}

static void
start_shmem(void)
{
	bool found;

	if (previous_startup_hook)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	flow_shared = ShmemInitStruct("flow", sizeof(FlowShared), &found);
	if (!found)
	{
		memset(flow_shared, 0, sizeof(FlowShared));
		flow_shared->lock = &GetNamedLWLockTranche("flow")[0].lock;
		flow_shared->bucket_lock = &GetNamedLWLockTranche("flow")[1].lock;
		pg_atomic_init_u64(&flow_shared->last_ticket, 0);
		pg_atomic_init_u64(&flow_shared->troubled_at, GetCurrentTimestamp());
		for (int i = 0; i < FLOW_INBOX_HINTS; i++)
			pg_atomic_init_u64(&flow_shared->inbox_seen_at[i], 0);
		for (int i = 0; i < FLOW_STATE_COUNTERS; i++)
			pg_atomic_init_u32(&flow_shared->state_writes[i], 0);
		for (int i = 0; i < FLOW_SIGNAL_CHANNELS; i++)
		{
			pg_atomic_init_u32(&flow_shared->channels[i].count, 0);
			pg_atomic_init_u64(&flow_shared->channels[i].listeners, 0);
			ConditionVariableInit(&flow_shared->channels[i].sessions);
		}
	}
	LWLockRelease(AddinShmemInitLock);
}

void
flow_shmem_install(void)
{
	previous_request_hook = shmem_request_hook;
	shmem_request_hook = request_shmem;
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = start_shmem;
}

/*
 * A ticket is the current time, raised to be greater than "above" and than all
 * earlier tickets.  So it both orders a producer's commit and dates it.  A
 * sequence would change the producer's lastval().
 */
TimestampTz
flow_next_ticket(TimestampTz above)
{
	TimestampTz now = GetCurrentTimestamp();
	uint64 least = Max(Max(now, above + 1), 1);
	uint64 last = pg_atomic_read_u64(&flow_shared->last_ticket);

	while (!pg_atomic_compare_exchange_u64(&flow_shared->last_ticket, &last, Max(least, last + 1)))
		;
	return (TimestampTz) Max(least, last + 1);
}

static FlowInboxHint *
inbox_hint(int32 pipeline)
{
	return &flow_shared->inbox_hints[(murmurhash32(MyDatabaseId) + pipeline) % FLOW_INBOX_HINTS];
}

void
flow_set_logged_ticket(int32 pipeline, int64 version, TimestampTz ticket)
{
	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	*inbox_hint(pipeline) = (FlowInboxHint){MyDatabaseId, pipeline, version, ticket};
	LWLockRelease(flow_shared->lock);
}

/* Up to this ticket the pipeline's inboxes have only dead rows.  0 if that is not known. */
TimestampTz
flow_logged_ticket(int32 pipeline, int64 version)
{
	FlowInboxHint hint;

	LWLockAcquire(flow_shared->lock, LW_SHARED);
	hint = *inbox_hint(pipeline);
	LWLockRelease(flow_shared->lock);
	return hint.database == MyDatabaseId && hint.pipeline == pipeline && hint.version == version
			   ? hint.ticket
			   : 0;
}

/* What a session reads is in its own transaction, and shown to no one. */
FlowScanProgress *
flow_my_scan(void)
{
	static FlowScanProgress unshared;

	return flow_my_slot >= 0 ? &flow_shared->slots[flow_my_slot].scan : &unshared;
}
