/*
 * attachment.c
 *		A connection that is a companion's: its share of a computation's partitions.
 *
 * Each connection holds a seat, which is a lock that ends with it.  As workers do, each
 * works out its share from the seats that are taken, and the tasks' leases make a moment's
 * disagreement harmless.
 */
#include "postgres.h"

#include "base/lock.h"
#include "base/settings.h"
#include "common/pg_prng.h"
#include "run/attachment.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#define SEATS 256

/* A sleeping session hears only of progress, so it looks for the rest this often, where that matters. */
#define LOOK_AGAIN_MS 100

FlowAttachment flow_attachment;

static bool
try_seat(int seat, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, flow_attachment.part, seat, FLOW_LOCK_SEAT);
	return LockAcquire(&tag, mode, true, true) != LOCKACQUIRE_NOT_AVAIL;
}

static void
release_seat(int seat, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, flow_attachment.part, seat, FLOW_LOCK_SEAT);
	LockRelease(&tag, mode, true);
}

static void
tell_crew(void)
{
	flow_signal(MyDatabaseId, FLOW_SIGNAL_LOG, flow_attachment.part);
	flow_signal(MyDatabaseId, FLOW_SIGNAL_PROGRESS, flow_attachment.pipeline->id);
}

static void
leave_seat(void)
{
	if (flow_attachment.part == 0)
		return;
	release_seat(flow_attachment.seat, ExclusiveLock);
	tell_crew();
	flow_attachment.part = 0;
}

/* PostgreSQL would release the seat only after this. */
static void
leave_at_exit(int code, Datum arg)
{
	LWLockReleaseAll();
	leave_seat();
}

/* At random, so that the connections of one process do not all come first. */
static void
take_seat(int32 part)
{
	FlowAttachment *self = &flow_attachment;
	int first = (int) pg_prng_uint64_range(&pg_global_prng_state, 0, SEATS - 1);

	self->part = part;
	self->crew = flow_listen(FLOW_SIGNAL_LOG, part);
	for (int i = 0; i < SEATS; i++)
	{
		self->seat = (first + i) % SEATS;
		if (try_seat(self->seat, ExclusiveLock))
		{
			tell_crew();
			return;
		}
	}
	self->part = 0;
	ereport(ERROR, errcode(ERRCODE_TOO_MANY_CONNECTIONS),
			errmsg("computation \"%s\" has %d companions already", self->computation, SEATS),
			errhint("Close some: each needs a partition of its own to be of use."));
}

/* flow.companion_pid() has the same rule. */
static void
find_share(void)
{
	FlowAttachment *self = &flow_attachment;
	MemoryContext caller = MemoryContextSwitchTo(self->version_context);
	List *before = self->mine;
	int taken = 1;
	int rank = 0;
	ListCell *cell;

	for (int seat = 0; seat < SEATS; seat++)
	{
		if (seat != self->seat && try_seat(seat, ShareLock))
			release_seat(seat, ShareLock);
		else if (seat != self->seat)
		{
			taken++;
			rank += seat < self->seat;
		}
	}

	list_free(self->tasks);
	self->mine = self->tasks = NIL;
	foreach(cell, self->duties)
	{
		FlowDuty *duty = lfirst(cell);

		if (duty->task->partition % taken != rank)
		{
			flow_task_discard(duty->task);
			continue;
		}
		if (!list_member_ptr(before, duty))
		{
			duty->wake_at = FLOW_TIME_MIN;
			flow_crash_note_deaths(&duty->crashes, duty->task);
		}
		self->mine = lappend(self->mine, duty);
		self->tasks = lappend(self->tasks, duty->task);
	}
	list_free(before);
	MemoryContextSwitchTo(caller);
}

static void
forget_version(void)
{
	FlowAttachment *self = &flow_attachment;

	self->pipeline = NULL;
	self->duties = self->mine = self->tasks = NIL;
	MemoryContextReset(self->version_context);
}

/* A connection that hangs outside a statement is closed, which frees its partitions. */
static void
set_idle_timeouts(void)
{
	char *timeout = psprintf("%d", flow_attachment.timeout_ms);

	SetConfigOption("idle_session_timeout", timeout, PGC_USERSET, PGC_S_SESSION);
	SetConfigOption("idle_in_transaction_session_timeout", timeout, PGC_USERSET, PGC_S_SESSION);
}

static void
load_version(const FlowRecord *row)
{
	FlowAttachment *self = &flow_attachment;
	int32 part = flow_record_int32(row, "part");
	const FlowPipeline *pipeline;
	MemoryContext caller;
	ListCell *cell;

	if (part != self->part)
		leave_seat();
	forget_version();
	caller = MemoryContextSwitchTo(self->version_context);
	self->pipeline = pipeline = flow_pipeline_from_record(row);
	self->progress = flow_listen(FLOW_SIGNAL_PROGRESS, pipeline->id);
	self->timeout_ms = flow_handler_timeout;
	foreach(cell, part != 0 ? flow_job_tasks(pipeline, self->computation) : NIL)
	{
		self->duties = lappend(self->duties, flow_duty_create(lfirst(cell)));
		self->timeout_ms = flow_task_setting(lfirst(cell), "handler_timeout", flow_handler_timeout);
	}
	MemoryContextSwitchTo(caller);
	if (part != self->part)
		take_seat(part);
}

/* In a transaction, with an active snapshot.  After an error it looks again the next time. */
void
flow_attachment_refresh(void)
{
	static bool is_unsure = false;
	FlowAttachment *self = &flow_attachment;

	/* All else that is signalled comes with progress, so that is heard first. */
	if (self->pipeline != NULL)
		flow_listener_heard(&self->progress);
	while (flow_listener_heard(&self->config) || self->pipeline == NULL || is_unsure)
	{
		bool was_unsure = is_unsure;
		FlowRecord *row;

		is_unsure = true;
		row = flow_user_sql("SELECT (p).*, part FROM flow.companion_status($1, $2, $3)",
							flow_arg_oid(GetUserId()), flow_arg_text(self->pipeline_name),
							flow_arg_text(self->computation));
		if (was_unsure || self->pipeline == NULL ||
			self->pipeline->version != flow_record_int64(row, "version"))
		{
			load_version(row);
			set_idle_timeouts();
			if (self->part != 0)
				find_share();
		}
		is_unsure = false;
	}
	if (self->part != 0 && flow_listener_heard(&self->crew))
		find_share();
}

/* It takes the place of any earlier attachment. */
void
flow_attach_to(const char *pipeline, const char *computation, bool sets_timers)
{
	static MemoryContext context = NULL;

	if (context == NULL)
	{
		context = AllocSetContextCreate(TopMemoryContext, "flow companion", ALLOCSET_SMALL_SIZES);
		before_shmem_exit(leave_at_exit, 0);
	}
	leave_seat();
	MemoryContextReset(context);
	flow_attachment = (FlowAttachment){
		.pipeline_name = MemoryContextStrdup(context, pipeline),
		.computation = MemoryContextStrdup(context, computation),
		.sets_timers = sets_timers,
		.version_context = AllocSetContextCreate(context, "flow pipeline", ALLOCSET_SMALL_SIZES),
		.config = flow_listen(FLOW_SIGNAL_CONFIG, 0),
	};
}

/* One that is due, each in turn; or NULL, and when to look again. */
FlowDuty *
flow_attachment_next_duty(TimestampTz *wake_at)
{
	FlowAttachment *self = &flow_attachment;
	ListCell *cell;

	*wake_at = flow_shared->disabled ? flow_after_ms(10L * LOOK_AGAIN_MS) : FLOW_TIME_MAX;
	foreach(cell, flow_shared->disabled ? NIL : self->mine)
	{
		FlowDuty *duty = lfirst(cell);

		if (flow_duty_is_due(duty))
		{
			/* The signal is used up, and the client may never fetch. */
			duty->wake_at = FLOW_TIME_MIN;
			for (int i = foreach_current_index(cell); i + 1 < list_length(self->mine); i++)
				lfirst(list_nth_cell(self->mine, i)) = list_nth(self->mine, i + 1);
			llast(self->mine) = duty;
			return duty;
		}
		flow_time_lower(wake_at, duty->wake_at);
		if (duty->task->retry.attempts > 0)
			flow_time_lower(wake_at, flow_after_ms(LOOK_AGAIN_MS));
	}
	return NULL;
}
