/*
 * slot.c
 *		A background process's own slot, and the workers that it shares jobs with.
 *
 * Nobody hands out jobs.  Each worker works out the same assignment from the
 * slots, and leases make a moment's disagreement harmless.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/signal.h"
#include "base/time.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "run/slot.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"

static void
detach_slot(int code, Datum arg)
{
	FlowSlot *slot = &flow_shared->slots[flow_my_slot];

	if (OidIsValid(slot->owner) && !slot->finished && !slot->evicted)
		pg_atomic_write_u64(&flow_shared->troubled_at, GetCurrentTimestamp());
	LWLockReleaseAll();
	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	slot->exited = true;
	slot->latch = NULL;
	if (flow_shared->launcher != NULL)
		SetLatch(flow_shared->launcher);
	LWLockRelease(flow_shared->lock);
}

/* Claims the slot that the launcher prepared, and connects to its database. */
FlowSlot *
flow_slot_attach(Datum arg)
{
	int index = (int) (uint32) DatumGetUInt64(arg);
	FlowSlot *slot = &flow_shared->slots[index];

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	LWLockAcquire(flow_shared->lock, LW_EXCLUSIVE);
	if (!slot->in_use || slot->generation != DatumGetUInt64(arg) >> 32)
	{
		LWLockRelease(flow_shared->lock);
		proc_exit(0);
	}
	flow_my_slot = index;
	slot->pid = MyProcPid;
	slot->latch = MyLatch;
	on_shmem_exit(detach_slot, 0);
	LWLockRelease(flow_shared->lock);

	BackgroundWorkerInitializeConnectionByOid(slot->database, slot->owner, 0);
	slot->connected = true;

	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_read_only", "off", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("application_name", MyBgworkerEntry->bgw_type, PGC_USERSET, PGC_S_OVERRIDE);
	SetConfigOption("TimeZone", "UTC", PGC_SUSET, PGC_S_OVERRIDE);
	flow_ignore_transaction_timeout();
	return slot;
}

/* Exits, having nothing more to do. */
void
flow_slot_finish(void)
{
	flow_shared->slots[flow_my_slot].finished = true;
	proc_exit(0);
}

void
flow_handle_interrupts(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* Or until the latch is set. */
void
flow_sleep_until(TimestampTz wake_at)
{
	WaitLatch(MyLatch,
			  WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (wake_at == FLOW_TIME_MAX ? 0 : WL_TIMEOUT),
			  flow_ms_until(wake_at), PG_WAIT_EXTENSION);
}

FlowCrew
flow_crew(Oid owner)
{
	FlowCrew crew = {0};

	LWLockAcquire(flow_shared->lock, LW_SHARED);
	for (int i = 0; i < FLOW_MAX_WORKERS; i++)
	{
		const FlowSlot *slot = &flow_shared->slots[i];

		if (slot->in_use && !slot->exited && slot->database == MyDatabaseId && slot->owner == owner)
		{
			crew.slots[crew.size] = i;
			crew.pids[crew.size++] = slot->pid;
		}
	}
	LWLockRelease(flow_shared->lock);
	return crew;
}

/* The place in a crew, which must not be empty, of the worker that runs a task. */
int
flow_crew_member(const FlowCrew *crew, int32 pipeline, int workers, int ordinal)
{
	return (pipeline % crew->size + ordinal % Min(workers, crew->size)) % crew->size;
}

/* flow.worker_pid(owner, pipeline, workers, ordinal) */
PG_FUNCTION_INFO_V1(flow_worker_pid);
Datum
flow_worker_pid(PG_FUNCTION_ARGS)
{
	FlowCrew crew = flow_crew(PG_GETARG_OID(0));
	pid_t pid = 0;

	if (crew.size > 0 && PG_GETARG_INT32(1) > 0 && PG_GETARG_INT32(2) > 0 &&
		PG_GETARG_INT32(3) >= 0)
		pid = crew.pids[flow_crew_member(&crew, PG_GETARG_INT32(1), PG_GETARG_INT32(2),
										 PG_GETARG_INT32(3))];
	if (pid == 0)
		PG_RETURN_NULL();
	PG_RETURN_INT32(pid);
}
