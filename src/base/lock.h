/*
 * lock.h
 *		flow's heavyweight locks.
 *
 * They take no xid and write no WAL, and most are held until the transaction ends.
 * Workers only try those that users take, so no user deadlocks on one.
 */
#ifndef FLOW_LOCK_H
#define FLOW_LOCK_H

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/inval.h"

/* The fourth field of an advisory lock's tag.  SQL can take only 1 and 2. */
typedef enum FlowLockKind
{
	/* Epochs share it; changes to the definition hold it alone. */
	FLOW_LOCK_PIPELINE = 0x4601,
	/* The lease on a task, by part and partition. */
	FLOW_LOCK_JOB,
	/* Held by one job of a part from appending to its logs until it commits. */
	FLOW_LOCK_APPEND,
	/* On a state table: ShareLock for epochs, RowExclusiveLock for its users. */
	FLOW_LOCK_STATE,
	/* One for the server, held across transactions by a task that may crash it. */
	FLOW_LOCK_SUSPECT,
	/* By part and number: held across transactions by each of its companions' connections. */
	FLOW_LOCK_SEAT,
} FlowLockKind;

static inline bool
flow_lock(FlowLockKind kind, uint32 id, uint32 subid, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, id, subid, kind);
	if (LockAcquire(&tag, mode, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return true;
}

#endif /* FLOW_LOCK_H */
