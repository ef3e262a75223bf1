/*
 * intake.c
 *		The job that writes the logs of a pipeline's sources.
 *
 * It first opens each source, with its backfill.  From then on it moves the
 * transactions that it can see from the inboxes to the logs, in ticket order,
 * through io/transfer.c, and gives them their arrival times.  Visibility does the
 * hard part: a late commit is simply seen later, and a rollback never.
 *
 * One job serves all of a pipeline's sources, under one snapshot, so that
 * arrival times give the order of commits across tables too.
 *
 * It reads the sources that have a connector too, through io/feed.c.
 *
 * When the inboxes are empty it appends ticks, chunks with no rows that move a
 * silent source's clocks, but only those that a reader waits for.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "base/role.h"
#include "base/settings.h"
#include "base/shmem.h"
#include "base/signal.h"
#include "io/backfill.h"
#include "io/feed.h"
#include "io/inbox.h"
#include "io/intake.h"
#include "io/transfer.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* Timers that are closer together than this share a tick. */
#define TICK_SPACING (5 * USECS_PER_SEC / 1000)

#define RESCAN_RETRY (100 * USECS_PER_SEC / 1000)
#define FULL_LOG_RETRY (20 * USECS_PER_SEC / 1000)

/* A source, and what the running epoch has in hand for it. */
typedef struct Inlet
{
	FlowSource *source;
	FlowFeed *feed; /* made by a worker's first epoch, if it has a connector */

	bool has_next;
	FlowChunk next; /* the closing chunk of its first transaction */
	MemoryContext next_context;
	FlowTransfer transfer;
} Inlet;

struct FlowIntake
{
	const FlowPipeline *pipeline;
	MemoryContext context;
	FlowWatchList watches;
	Inlet *inlets;
	int ninlets;
	List *statuses; /* of their sources */
	List *dedups;
	bool has_connectors;
	int64 records_read; /* from those, in this epoch */

	TimestampTz arrival; /* the latest in any of the logs */
	Inlet *last_inlet;	 /* whose that is, if known */

	/*
	 * No transaction with a ticket up to "done" is yet to be seen, so scans skip
	 * their dead rows.  "seen" will be done when all xids before "seen_xid" end.
	 */
	TimestampTz done;
	TimestampTz seen;
	TransactionId seen_xid;
};

FlowIntake *
flow_intake_create(const FlowPipeline *pipeline)
{
	FlowIntake *intake = palloc0(sizeof(FlowIntake));
	List *parts = flow_sql("SELECT *, flow.check_capture(id) FROM flow.part"
						   " WHERE pipeline = $1 AND kind = 'source' ORDER BY id",
						   flow_arg_int32(pipeline->id));

	intake->pipeline = pipeline;
	intake->context = CurrentMemoryContext;
	intake->ninlets = list_length(parts);
	intake->inlets = palloc0(intake->ninlets * sizeof(Inlet));
	for (int i = 0; i < intake->ninlets; i++)
	{
		Inlet *inlet = &intake->inlets[i];

		inlet->source = flow_source_create(pipeline, list_nth(parts, i), &intake->watches);
		inlet->transfer.source = inlet->source;
		intake->statuses = lappend(intake->statuses, &inlet->source->status);
		intake->has_connectors |= inlet->source->has_connector;
		if (inlet->source->dedup != NULL)
			intake->dedups = lappend(intake->dedups, inlet->source->dedup);
		inlet->next_context =
			AllocSetContextCreate(CurrentMemoryContext, "flow inbox", ALLOCSET_START_SMALL_SIZES);
	}
	return intake;
}

static void
find_next(Inlet *inlet, Snapshot snapshot, TimestampTz after)
{
	MemoryContext caller = MemoryContextSwitchTo(inlet->next_context);

	MemoryContextReset(inlet->next_context);
	inlet->has_next =
		flow_inbox_next_transaction(inlet->source->log, snapshot, after, &inlet->next);
	MemoryContextSwitchTo(caller);
}

/* Readers merge their inputs by arrival, so two sources never share a time. */
static TimestampTz
choose_arrival(FlowIntake *intake, Inlet *inlet, const FlowEpoch *epoch, TimestampTz came_at)
{
	TimestampTz arrival = epoch->mock_clock ? epoch->now : came_at;

	/* It committed since the epoch began, or the clock has been set back. */
	if (arrival > epoch->now)
		flow_time_lower(&arrival, GetCurrentTimestamp());
	flow_time_raise(&arrival, intake->last_inlet != NULL && intake->last_inlet != inlet
								  ? flow_time_plus(intake->arrival, 1)
								  : intake->arrival);
	intake->last_inlet = inlet;
	return intake->arrival = arrival;
}

static bool
has_drifted(const FlowIntake *intake, const FlowSource *source)
{
	return source->status.time.watermark >
		   flow_source_drift_limit(&source->status, intake->statuses);
}

/* A watermark that is declared for a connector's source comes after the records that it had then. */
static bool
is_next_ready(Inlet *inlet)
{
	TimestampTz ticket = flow_chunk_ticket(&inlet->next);

	return !inlet->source->has_connector ||
		   (inlet->feed != NULL && flow_feed_catch_up(inlet->feed, ticket) >= ticket);
}

static Inlet *
first_inlet(FlowIntake *intake)
{
	Inlet *first = NULL;

	for (int i = 0; i < intake->ninlets; i++)
	{
		Inlet *inlet = &intake->inlets[i];

		if (inlet->has_next && is_next_ready(inlet) && !has_drifted(intake, inlet->source) &&
			(first == NULL || flow_chunk_ticket(&inlet->next) < flow_chunk_ticket(&first->next)))
			first = inlet;
	}
	return first;
}

/* "last" is the greatest ticket of a scan under "snapshot" that emptied the inboxes. */
static void
advance_done(FlowIntake *intake, Snapshot snapshot, TimestampTz last)
{
	if (intake->seen > intake->done &&
		TransactionIdPrecedesOrEquals(intake->seen_xid, snapshot->xmin))
		intake->done = intake->seen;
	if (intake->seen == intake->done && last > intake->done)
	{
		intake->seen = last;
		intake->seen_xid = ReadNextTransactionId();
	}
}

/* Returns true if no more can be taken now.  Each transaction counts as a delivery. */
static bool
empty_inboxes(FlowIntake *intake, FlowEpoch *epoch, Snapshot snapshot)
{
	MemoryContext epoch_context = CurrentMemoryContext;
	MemoryContext scratch =
		AllocSetContextCreate(epoch_context, "flow intake", ALLOCSET_DEFAULT_SIZES);
	TimestampTz last = 0;
	bool emptied = true;
	Inlet *inlet;

	MemoryContextSwitchTo(scratch);
	for (int i = 0; i < intake->ninlets; i++)
		find_next(&intake->inlets[i], snapshot, intake->done);

	while ((inlet = first_inlet(intake)) != NULL && epoch->deliveries < epoch->max_deliveries &&
		   !(epoch->out_of_time && epoch->deliveries > 0))
	{
		TimestampTz arrival = choose_arrival(intake, inlet, epoch, flow_chunk_ticket(&inlet->next));

		CHECK_FOR_INTERRUPTS();
		epoch->delivering = true;
		last = flow_chunk_ticket(&inlet->next);
		flow_transfer(&inlet->transfer, &inlet->next, snapshot, arrival, epoch_context);
		epoch->delivering = false;
		epoch->deliveries++;

		MemoryContextReset(scratch);
		find_next(inlet, snapshot, last);
	}

	for (int i = 0; i < intake->ninlets; i++)
	{
		flow_transfer_flush(&intake->inlets[i].transfer);
		emptied &= !intake->inlets[i].has_next;
	}
	MemoryContextSwitchTo(epoch_context);

	if (emptied && !epoch->in_session)
		advance_done(intake, snapshot, last);
	return inlet == NULL;
}

/* The watermark that jobs wait for, or another source that has drifted ahead. */
static TimestampTz
awaited_watermark(const FlowIntake *intake, const FlowSource *source)
{
	TimestampTz awaited = source->status.await_event;

	for (int i = 0; i < intake->ninlets && source->status.time.has_event_time; i++)
	{
		const FlowSourceStatus *other = &intake->inlets[i].source->status;
		TimestampTz needed = flow_time_minus(other->time.watermark, other->max_drift);

		if ((intake->inlets[i].has_next ||
			 (intake->inlets[i].feed != NULL && other->max_drift > 0)) &&
			needed > source->status.time.watermark)
			flow_time_lower(&awaited, needed);
	}
	return awaited;
}

static void
wake_by(FlowEpoch *epoch, TimestampTz time)
{
	if (time > epoch->now)
		flow_time_lower(&epoch->wake_at, Max(time, epoch->now + TICK_SPACING));
}

/* Returns true if it moved the source's watermark. */
static bool
tick_if_awaited(FlowIntake *intake, Inlet *inlet, FlowEpoch *epoch)
{
	FlowSource *source = inlet->source;
	FlowSourceStatus *status = &source->status;
	TimestampTz clock_at =
		status->await_clock > status->arrival ? status->await_clock : FLOW_TIME_MAX;
	TimestampTz event_at = FLOW_TIME_MAX;
	TimestampTz silent_to = epoch->now;
	FlowChunk tick = flow_chunk_empty();

	/* A source with a backlog is not idle.  A handler's job signals when it has none. */
	if (!status->time.has_event_time ||
		(epoch->idle_advance && !inlet->has_next && (status->is_read || !source->timed_by_handler)))
		event_at = flow_source_next_tick(status, awaited_watermark(intake, source));
	wake_by(epoch, event_at);
	wake_by(epoch, clock_at);

	/* A connector's source is known to be silent only up to a survey. */
	if (event_at <= epoch->now && source->has_connector && status->time.has_event_time)
	{
		silent_to = inlet->feed ? flow_feed_catch_up(inlet->feed, event_at) : FLOW_TIME_MIN;
		event_at = silent_to >= event_at ? event_at : FLOW_TIME_MAX;
	}
	if (Min(event_at, clock_at) > epoch->now)
		return false;

	if (event_at <= epoch->now && source->timed_by_handler)
		tick.idle = true;
	else if (event_at <= epoch->now && status->time.has_event_time)
		flow_watermark_follow_clock(&status->time, silent_to);
	flow_time_raise(&intake->arrival, epoch->now);
	tick.arrival = intake->arrival;
	flow_source_append(source, &tick, false);
	return event_at <= epoch->now;
}

/* Returns true if it has put the source's rows in its inbox again. */
static bool
rescan_if_due(FlowSource *source, FlowEpoch *epoch)
{
	const FlowSourceStatus *status = &source->status;
	TimestampTz due = flow_time_plus(status->scanned_at, status->rescan_every);

	if (status->rescan_every == 0)
		return false;
	if (due <= epoch->now && status->is_read)
	{
		flow_rescan(source, epoch);
		return true;
	}

	/* Scans must not pile up behind a slow reader. */
	wake_by(epoch, due > epoch->now ? due : epoch->now + RESCAN_RETRY);
	return false;
}

/* Returns false if a feed has to be made anew. */
static bool
begin_feeds(FlowIntake *intake, const FlowEpoch *epoch)
{
	for (Inlet *inlet = intake->inlets; inlet < intake->inlets + intake->ninlets; inlet++)
	{
		if (inlet->feed == NULL && inlet->source->has_connector && !inlet->source->status.ended &&
			!epoch->in_session)
		{
			MemoryContext caller = MemoryContextSwitchTo(intake->context);

			inlet->feed = flow_feed_create(inlet->source);
			MemoryContextSwitchTo(caller);
		}
		if (inlet->feed != NULL && !flow_feed_begin(inlet->feed, epoch))
			return false;
	}
	return true;
}

/* The far side keeps what the log has no room for. */
static bool
may_read_feed(const FlowIntake *intake, const Inlet *inlet, FlowEpoch *epoch, bool may_wait)
{
	const FlowSourceStatus *status = &inlet->source->status;

	if (inlet->feed == NULL || status->ended || has_drifted(intake, inlet->source))
		return false;
	if (status->position - status->read_to <= flow_max_backlog)
		return flow_feed_has_record(inlet->feed, epoch) ||
			   (may_wait && flow_feed_await_record(inlet->feed, epoch));
	wake_by(epoch, epoch->now + FULL_LOG_RETRY);
	return false;
}

/* A chunk from each in turn.  Returns true if no more can be taken now. */
static bool
read_feeds(FlowIntake *intake, FlowEpoch *epoch)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow feed", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 room = epoch->max_deliveries;
	const FlowFeed *last_read = NULL;
	bool has_read;

	do
	{
		has_read = false;
		for (Inlet *inlet = intake->inlets; inlet < intake->inlets + intake->ninlets; inlet++)
		{
			if (room > 0 && may_read_feed(intake, inlet, epoch, inlet->feed == last_read))
			{
				room -= flow_feed_read_chunk(
					inlet->feed, choose_arrival(intake, inlet, epoch, FLOW_TIME_MAX), room);
				has_read = true;
				last_read = inlet->feed;
			}
			if (inlet->feed != NULL && !inlet->source->status.ended &&
				flow_feed_needs_mark(inlet->feed))
			{
				FlowChunk mark = flow_chunk_empty();

				mark.arrival = choose_arrival(intake, inlet, epoch, FLOW_TIME_MAX);
				flow_source_append(inlet->source, &mark, false);
			}
			MemoryContextReset(scratch);
		}
	} while (has_read && room > 0 && !epoch->out_of_time);
	MemoryContextSwitchTo(caller);
	intake->records_read = epoch->max_deliveries - room;
	return !has_read;
}

static void
load_sources(FlowIntake *intake, const FlowEpoch *epoch)
{
	List *statuses = flow_log_statuses(intake->pipeline->id, true);

	intake->arrival = FLOW_TIME_MIN;
	intake->last_inlet = NULL;
	for (int i = 0; i < intake->ninlets; i++)
	{
		Inlet *inlet = &intake->inlets[i];

		inlet->source->status = flow_source_status(list_nth(statuses, i));
		inlet->source->changed = false;
		if (inlet->source->dedup != NULL)
			flow_dedup_begin(inlet->source->dedup, inlet->source->status.position,
							 epoch->cache_limit / Max(list_length(intake->dedups), 1));
		if (inlet->source->status.arrival > intake->arrival)
		{
			intake->arrival = inlet->source->status.arrival;
			intake->last_inlet = inlet;
		}
	}
}

static void
store_sources(FlowIntake *intake, FlowEpoch *epoch)
{
	for (int i = 0; i < intake->ninlets; i++)
	{
		FlowSource *source = intake->inlets[i].source;

		if (intake->inlets[i].feed != NULL)
			flow_feed_end(intake->inlets[i].feed, epoch);
		if (source->dedup != NULL)
			flow_dedup_end(source->dedup, source->status.position);
		if (!source->changed)
			continue;
		flow_source_store(source);
		epoch->progressed = true;
	}
}

/* Opens one source or, if all are open, empties the inboxes. */
static FlowOutcome
take_in(FlowIntake *intake, FlowEpoch *epoch, Snapshot snapshot)
{
	bool has_drifted_rows = false;
	bool again;

	intake->records_read = 0;
	for (int i = 0; i < intake->ninlets; i++)
	{
		if (!intake->inlets[i].source->status.opened)
		{
			flow_backfill(intake->inlets[i].source, epoch, intake->arrival);
			return FLOW_MORE;
		}
	}

	again = intake->has_connectors && !read_feeds(intake, epoch);
	if (!empty_inboxes(intake, epoch, epoch->inbox ? epoch->inbox : snapshot))
		return FLOW_MORE;

	for (int i = 0; i < intake->ninlets; i++)
		has_drifted_rows |= intake->inlets[i].has_next || intake->inlets[i].feed != NULL;
	for (int i = 0; i < intake->ninlets; i++)
	{
		Inlet *inlet = &intake->inlets[i];

		if (inlet->source->status.ended)
			continue;
		if (!inlet->has_next && rescan_if_due(inlet->source, epoch))
			return FLOW_MORE;
		again |= tick_if_awaited(intake, inlet, epoch) && has_drifted_rows;
	}
	return again ? FLOW_MORE : FLOW_IDLE;
}

/* The caller holds the lease, and has checked that the intake is current. */
FlowOutcome
flow_intake_epoch(FlowIntake *intake, FlowEpoch *epoch)
{
	FlowRoleScope scope = flow_role_enter_owner(intake->pipeline->owner, "pg_catalog, pg_temp");
	FlowOutcome outcome = flow_epoch_lock(epoch, &intake->watches);

	if (outcome == FLOW_IDLE)
	{
		/* The epoch that found "done" has committed, or this intake would be gone. */
		flow_set_logged_ticket(intake->pipeline->id, intake->pipeline->version, intake->done);
		load_sources(intake, epoch);
		if (!begin_feeds(intake, epoch))
			outcome = FLOW_CHANGED;
	}
	if (outcome == FLOW_IDLE)
	{
		Snapshot snapshot = flow_epoch_begin(&intake->watches);

		outcome = take_in(intake, epoch, snapshot);
		flow_epoch_end(epoch, snapshot);
		store_sources(intake, epoch);

		/* Only now, as no record is to blame for an error, and none could be narrowed down to. */
		epoch->deliveries += intake->records_read;
	}
	flow_role_leave(scope);
	return outcome;
}

/*
 * Opens the sources that are quick to open, in the transaction that starts the
 * pipeline.  Their backfills are then exactly the rows that were there.
 */
void
flow_intake_open_small(FlowIntake *intake, FlowEpoch *epoch)
{
	FlowRoleScope scope = flow_role_enter_owner(intake->pipeline->owner, "pg_catalog, pg_temp");

	load_sources(intake, epoch);
	for (int i = 0; i < intake->ninlets; i++)
	{
		FlowSource *source = intake->inlets[i].source;

		if (!source->status.opened && flow_backfill_is_quick(source))
			flow_backfill(source, epoch, intake->arrival);
	}
	store_sources(intake, epoch);
	flow_role_leave(scope);
}

bool
flow_intake_has_connectors(const FlowIntake *intake)
{
	return intake->has_connectors;
}

bool
flow_intake_has_news(FlowIntake *intake)
{
	bool has_news = false;

	for (int i = 0; intake->has_connectors && i < intake->ninlets; i++)
		has_news |= intake->inlets[i].feed != NULL && flow_feed_has_news(intake->inlets[i].feed);
	return has_news;
}

bool
flow_intake_has_cache(const FlowIntake *intake)
{
	return intake->dedups != NIL;
}

/* Between epochs: the size of its caches, and dropping those. */
Size
flow_intake_memory(const FlowIntake *intake)
{
	Size memory = 0;
	ListCell *cell;

	foreach(cell, intake->dedups)
		memory += flow_dedup_memory(lfirst(cell));
	return memory;
}

void
flow_intake_forget(FlowIntake *intake)
{
	ListCell *cell;

	foreach(cell, intake->dedups)
		flow_dedup_forget(lfirst(cell));
}
