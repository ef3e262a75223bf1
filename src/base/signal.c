/*
 * signal.c
 *		Waking the processes that wait for something to be committed.
 *
 * A signal is a counter, so raising one takes no lock.  Workers listen to many
 * at once and sleep on their latch; a session sleeps on one channel's
 * condition variable.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/signal.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

/* Indexes of the channels to raise at commit, in TopTransactionContext. */
static List *pending_channels = NIL;
static bool pending_launcher = false;

static int
channel_index(Oid database, FlowSignalKind kind, int32 id)
{
	return (int) ((murmurhash32(database) + (uint32) id * FLOW_SIGNAL_LAUNCHER + kind) %
				  FLOW_SIGNAL_CHANNELS);
}

static void
raise_channel(int index)
{
	FlowChannel *channel = &flow_shared->channels[index];
	uint64 listeners;

	pg_atomic_fetch_add_u32(&channel->count, 1);
	for (listeners = pg_atomic_exchange_u64(&channel->listeners, 0); listeners != 0;
		 listeners &= listeners - 1)
	{
		Latch *latch = flow_shared->slots[pg_rightmost_one_pos64(listeners)].latch;

		if (latch != NULL)
			SetLatch(latch);
	}
	ConditionVariableBroadcast(&channel->sessions);
}

static void
request_workers(void)
{
	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	if (flow_shared->nrequests < FLOW_MAX_REQUESTS)
		flow_shared->requests[flow_shared->nrequests] = MyDatabaseId;
	if (flow_shared->nrequests <= FLOW_MAX_REQUESTS)
		flow_shared->nrequests++;
	if (flow_shared->launcher != NULL)
		SetLatch(flow_shared->launcher);
	LWLockRelease(flow_shared->lock);
}

static void
signal_xact_callback(XactEvent event, void *arg)
{
	ListCell *cell;

	/* COMMIT PREPARED wakes workers, but cannot know that it should start any. */
	if (event == XACT_EVENT_PRE_PREPARE && pending_launcher)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has started or changed a running "
					   "pipeline"));

	if (event == XACT_EVENT_COMMIT)
	{
		foreach(cell, pending_channels)
			raise_channel(lfirst_int(cell));
		if (pending_launcher)
			request_workers();
	}

	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
	{
		pending_channels = NIL;
		pending_launcher = false;
	}
}

/* Callbacks run last to first, so install this before any that signals. */
void
flow_signal_install(void)
{
	RegisterXactCallback(signal_xact_callback, NULL);
}

void
flow_signal(Oid database, FlowSignalKind kind, int32 id)
{
	Assert(kind != FLOW_SIGNAL_LAUNCHER);
	raise_channel(channel_index(database, kind, id));
}

void
flow_signal_at_commit(FlowSignalKind kind, int32 id)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (kind == FLOW_SIGNAL_LAUNCHER)
		pending_launcher = true;
	else
		pending_channels =
			list_append_unique_int(pending_channels, channel_index(MyDatabaseId, kind, id));
	MemoryContextSwitchTo(caller);
}

/* For a signal that cannot wait until the pipeline has been looked up. */
int32
flow_name_id(const char *pipeline)
{
	return (int32) hash_bytes((const unsigned char *) pipeline, (int) strlen(pipeline));
}

FlowListener
flow_listen(FlowSignalKind kind, int32 id)
{
	FlowChannel *channel = &flow_shared->channels[channel_index(MyDatabaseId, kind, id)];

	return (FlowListener){channel, pg_atomic_read_u32(&channel->count)};
}

/* Was the signal raised since the last call?  The next one sets a worker's latch. */
bool
flow_listener_heard(FlowListener *listener)
{
	uint32 before = listener->seen;

	if (flow_my_slot >= 0)
		pg_atomic_fetch_or_u64(&listener->channel->listeners, UINT64CONST(1) << flow_my_slot);
	listener->seen = pg_atomic_read_u32(&listener->channel->count);
	return listener->seen != before;
}
