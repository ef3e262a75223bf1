/*
 * watchdog.c
 *		Ending an epoch that is stuck in a user's code.
 *
 * A timer for each call would cost more than most calls do.  So one ticks through
 * the epoch, and looks whether the step has changed.  It cancels a call that has
 * had its time, and any long step if someone waits to pause or change the pipeline.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/signal.h"
#include "base/watchdog.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#define MAX_TICK_MS 1000
#define TICKS_PER_TIMEOUT 4

/* How long a step may keep a user waiting, and how long it may ignore being cancelled. */
#define PATIENCE_MS 5000

volatile uint32 flow_watchdog_step = 0;

/* Set before the timer starts. */
static TimeoutId timer = MAX_TIMEOUTS;
static int tick_ms;
static int limit_ms;
static FlowListener wanted;
static bool watches_commit = false;

/* The signal handler's own. */
static volatile uint32 seen_step;
static volatile int64 stuck_ms;
static volatile int64 running_ms; /* of those, not waiting for a lock */
static volatile int64 cancelled_ms;
static volatile sig_atomic_t timed_out;

static void
tick(void)
{
	bool in_worker = flow_my_slot >= 0;
	bool is_wanted = in_worker && (pg_atomic_read_u32(&wanted.channel->count) != wanted.seen ||
								   flow_shared->disabled);

	if (flow_watchdog_step != seen_step)
	{
		seen_step = flow_watchdog_step;
		stuck_ms = running_ms = cancelled_ms = 0;
		timed_out = false;
		return;
	}

	stuck_ms += tick_ms;
	running_ms += MyProc->waitLock == NULL ? tick_ms : 0;
	timed_out = (seen_step & 1) != 0 && limit_ms > 0 && running_ms >= limit_ms;
	if (!timed_out && !(is_wanted && stuck_ms >= PATIENCE_MS))
		return;

	/* A handler can catch a cancel, but not the end of its worker. */
	cancelled_ms += tick_ms;
	if (cancelled_ms > PATIENCE_MS && in_worker && (seen_step & 1) != 0)
		ProcDiePending = true;
	QueryCancelPending = InterruptPending = true;
}

/*
 * Callbacks run latest first, so a foreign data wrapper's has run by now.  A cancel after
 * this point would end the wait for a synchronous standby.
 */
static void
stop_before_local_commit(XactEvent event, void *arg)
{
	if (watches_commit)
		flow_watchdog_stop();
	watches_commit = false;
}

/* Call before the pipeline's version is read.  With no timeout, give 0. */
void
flow_watchdog_start(int32 pipeline, int timeout_ms)
{
	if (timer == MAX_TIMEOUTS)
	{
		timer = RegisterTimeout(USER_TIMEOUT, tick);
		RegisterXactCallback(stop_before_local_commit, NULL);
	}

	tick_ms = timeout_ms > 0 ? Min(timeout_ms / TICKS_PER_TIMEOUT + 1, MAX_TICK_MS) : MAX_TICK_MS;
	limit_ms = timeout_ms;
	wanted = flow_listen(FLOW_SIGNAL_WANTED, pipeline);
	seen_step = flow_watchdog_step = 0;
	stuck_ms = running_ms = cancelled_ms = 0;
	timed_out = false;
	enable_timeout_every(timer, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), tick_ms),
						 tick_ms);
}

/* Gives other servers that long to commit their part of the transaction that is about to end. */
void
flow_watchdog_start_commit(int32 pipeline, int timeout_ms)
{
	flow_watchdog_start(pipeline, timeout_ms);
	flow_watchdog_enter();
	watches_commit = true;
}

/* Returns true if it has cancelled the last call for its time. */
bool
flow_watchdog_stop(void)
{
	disable_timeout(timer, false);
	if (cancelled_ms > 0)
		QueryCancelPending = false;
	return timed_out;
}

/* In place of the error that is being handled, whose context it keeps. */
void
flow_watchdog_raise_timeout(void)
{
	ErrorData *error = CopyErrorData();

	FlushErrorState();
	error->sqlerrcode = ERRCODE_PROGRAM_LIMIT_EXCEEDED;
	error->message = psprintf("a handler, trigger or expression ran for more than %d ms", limit_ms);
	error->detail = NULL;
	error->hint = pstrdup("Mend it, or raise handler_timeout with flow.configure().");
	ReThrowError(error);
}
