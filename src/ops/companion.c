/*
 * companion.c
 *		Gathering items for a companion, and dealing them out in batches.
 *
 * The reader runs ahead of the handlers, so each pending item keeps the clocks of its
 * delivery.  A batch takes each key's items up to the first that one of its timers is due
 * before.  That timer then begins the key's part of the next batch.  The client defers items
 * in the same way for the timers that it has only just set.  So each key sees the sequence
 * that a handler in the server would.
 */
#include "postgres.h"

#include "ops/companion.h"
#include "store/state.h"
#include "utils/memutils.h"

/* A handler may be slow, so batches begin small, and grow while they take less than an epoch. */
#define FIRST_BATCH 16
#define LARGEST_BATCH 32768
#define LARGEST_BYTES (8 * FLOW_BATCH_BYTES)

/* Lives in the current memory context. */
FlowCompanion *
flow_companion_create(FlowStage *stage)
{
	FlowCompanion *companion = palloc0(sizeof(FlowCompanion));

	companion->stage = stage;
	companion->most = FIRST_BATCH;
	companion->layout = flow_record_jsonb(
		flow_sql_first(
			"SELECT flow.describe_companion(name, plan) AS layout FROM flow.part WHERE id = $1",
			flow_arg_int32(stage->part)),
		"layout");
	companion->messages = palloc0(stage->ninputs * sizeof(FlowBatch *));
	companion->context =
		AllocSetContextCreate(CurrentMemoryContext, "flow pending", ALLOCSET_DEFAULT_SIZES);
	companion->batch_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow batch", ALLOCSET_DEFAULT_SIZES);
	return companion;
}

static inline void
add_errand(FlowErrands *list, MemoryContext context, const FlowItem *item, const FlowErrand *errand)
{
	if (unlikely(list->count == list->capacity))
	{
		list->capacity = Max(2 * list->capacity, FIRST_BATCH);
		list->items = list->items ? repalloc(list->items, list->capacity * sizeof(FlowItem))
								  : MemoryContextAlloc(context, list->capacity * sizeof(FlowItem));
		list->errands = list->errands
							? repalloc(list->errands, list->capacity * sizeof(FlowErrand))
							: MemoryContextAlloc(context, list->capacity * sizeof(FlowErrand));
	}
	list->items[list->count] = *item;
	list->errands[list->count++] = *errand;
}

/* An entry's "last_item" is its group's place, which keeps it in the cache. */
static inline FlowGroup *
find_group(FlowCompanion *companion, FlowEntry *entry)
{
	int place = entry ? entry->last_item : list_length(companion->groups);
	MemoryContext caller;
	FlowGroup *group;

	if (likely(place != 0))
		return list_nth(companion->groups, place - 1);

	caller = MemoryContextSwitchTo(companion->context);
	group = palloc(sizeof(FlowGroup));
	*group = (FlowGroup){entry, LARGEST_BATCH};
	companion->groups = lappend(companion->groups, group);
	if (entry != NULL)
		entry->last_item = list_length(companion->groups);
	MemoryContextSwitchTo(caller);
	return group;
}

/* Items share them for as long as they stand still. */
static inline const TimestampTz *
read_clocks(FlowCompanion *companion)
{
	FlowStage *stage = companion->stage;
	const FlowReader *reader = stage->job->reader;
	int count = stage->ninputs + stage->op.nalarms + 1;
	TimestampTz *moved = NULL;

	for (int i = 0; i < count; i++)
	{
		const FlowPort *port = &stage->ports[i];
		TimestampTz time =
			i == count - 1 ? flow_watermark(&stage->call, NULL)
			: i < stage->ninputs
				? port->input->watermark
				: flow_time_minus(flow_alarm_clock(reader, port->alarm), port->delay);

		if (moved == NULL && (companion->clocks == NULL || companion->clocks[i] != time))
		{
			moved = MemoryContextAlloc(companion->context, count * sizeof(TimestampTz));
			if (i > 0)
				memcpy(moved, companion->clocks, i * sizeof(TimestampTz));
			companion->clocks = moved;
		}
		if (moved != NULL)
			moved[i] = time;
	}
	return companion->clocks;
}

static inline void
add_to_batch(FlowCompanion *companion, const FlowItem *item, const FlowErrand *errand)
{
	FlowStage *stage = companion->stage;
	FlowGroup *group = errand->group;

	if (group->count++ == 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(companion->batch_context);

		companion->keys = lappend(companion->keys, group);
		group->place = list_length(companion->keys);
		if (stage->state_desc != NULL && !group->entry->exists)
			flow_state_open(stage->store, group->entry);
		MemoryContextSwitchTo(caller);
	}
	if (unlikely(stage->expiry != NULL))
		flow_time_lower(&group->touched, flow_item_touch(stage, item));
	add_errand(&companion->batch, companion->batch_context, item, errand);
}

/* The item has its entry, if the stage has a key. */
void
flow_companion_gather(FlowCompanion *companion, FlowPort *port, const FlowItem *item)
{
	FlowStage *stage = companion->stage;
	FlowErrand errand = {port, find_group(companion, item->entry), -1, companion->clocks};
	FlowItem kept = *item;

	/* A timer that goes before one of its key's items, with that one's clocks. */
	if (unlikely(companion->is_making_batch))
	{
		add_to_batch(companion, item, &errand);
		return;
	}

	/* The reader is done with a message once it is delivered. */
	if (port->kind == FLOW_PORT_INPUT)
	{
		FlowBatch **messages = &companion->messages[port->index];

		if (*messages == NULL)
			*messages = flow_batch_create(companion->context, item->message.batch->desc, 0);
		kept.message.batch = *messages;
		kept.message.row = (*messages)->nrows;
		flow_batch_append_from(*messages, item->message.batch, item->message.row);
		stage->op.is_waiting |= (*messages)->bytes >= LARGEST_BYTES;
	}
	errand.delivery = stage->epoch->deliveries;
	errand.clocks = read_clocks(companion);
	add_errand(&companion->pending, companion->context, &kept, &errand);

	stage->op.is_waiting |= companion->pending.count >= companion->most;
	if ((stage->epoch->sets_timers && stage->op.nalarms > 0) || stage->expiry != NULL ||
		stage->generator != NULL)
		stage->op.unsettled = FLOW_SETTLE_AT_MARK;
}

/* The timer stream with the key's first timer that is due before an item, or NULL. */
static FlowPort *
first_due(const FlowStage *stage, const FlowEntry *entry, const FlowErrand *errand)
{
	FlowPort *first = NULL;
	TimestampTz due = FLOW_TIME_MAX;

	for (int i = stage->ninputs; i < stage->ninputs + stage->op.nalarms; i++)
	{
		FlowPort *port = &stage->ports[i];
		const FlowTimer *timer = flow_timers_next(port->timers, entry);

		if (timer != NULL && timer->at <= errand->clocks[i] &&
			flow_time_plus(timer->at, port->delay) < due)
		{
			first = port;
			due = flow_time_plus(timer->at, port->delay);
		}
	}
	return first;
}

/* Fires a timer that comes first.  Returns false if the item must wait for the next batch. */
static inline bool
makes_way(FlowCompanion *companion, const FlowErrand *errand)
{
	FlowStage *stage = companion->stage;
	FlowGroup *group = errand->group;
	FlowPort *port;

	if (errand->port->kind == FLOW_PORT_TIMERS)
		return group->count == 0;
	while (group->entry != NULL && group->entry->timers != NULL &&
		   (port = first_due(stage, group->entry, errand)) != NULL)
	{
		/* An item before it may cancel it. */
		if (group->count > 0)
			return false;
		companion->clocks = errand->clocks;
		flow_stage_fire(stage, port, group->entry, *flow_timers_next(port->timers, group->entry),
						flow_time_plus(errand->clocks[port->index], port->delay));
	}
	return group->count < group->allowance &&
		   (stage->expiry == NULL || group->count == 0 ||
			group->touched > errand->clocks[stage->expiry->index]);
}

/* Moves items from those that are pending to a new batch. */
void
flow_companion_hand_out(FlowCompanion *companion)
{
	FlowErrands *pending = &companion->pending;
	int left = 0;

	companion->number++;
	companion->is_making_batch = true;
	for (int i = 0; i < pending->count; i++)
	{
		FlowGroup *group = pending->errands[i].group;

		if (group->batch != companion->number)
			*group = (FlowGroup){group->entry, group->allowance, companion->number,
								 .touched = FLOW_TIME_MAX};
		group->is_closed = group->is_closed || !makes_way(companion, &pending->errands[i]);
		if (likely(!group->is_closed))
			add_to_batch(companion, &pending->items[i], &pending->errands[i]);
		else
		{
			pending->items[left] = pending->items[i];
			pending->errands[left++] = pending->errands[i];
		}
	}
	pending->count = left;
	companion->is_making_batch = false;
	companion->handed_out_at = GetCurrentTimestamp();
}

/* Makes the batch the stage's call, and an item of it the current one. */
FlowCall *
flow_companion_select(FlowCompanion *companion, int index)
{
	FlowCall *call = &companion->stage->call;

	call->granularity = FLOW_PER_BATCH;
	call->items = companion->batch.items;
	call->nitems = companion->batch.count;
	call->port = companion->batch.errands[index].port;
	call->item = call->keyed = &call->items[index];
	return call;
}

/* They go before their keys' other items.  A key that defers often gets fewer, or each would be sent many times. */
static void
take_deferred(FlowCompanion *companion, const bool *is_deferred)
{
	FlowErrands *batch = &companion->batch;
	FlowErrands others = companion->pending;
	ListCell *cell;

	companion->pending = (FlowErrands){0};
	for (int i = 0; i < batch->count; i++)
	{
		batch->errands[i].group->count -= is_deferred[i];
		if (is_deferred[i])
			add_errand(&companion->pending, companion->context, &batch->items[i],
					   &batch->errands[i]);
	}
	foreach(cell, companion->keys)
		((FlowGroup *) lfirst(cell))->allowance =
			2 * ((FlowGroup *) lfirst(cell))->count + FIRST_BATCH;

	for (int i = 0; i < others.count; i++)
		add_errand(&companion->pending, companion->context, &others.items[i], &others.errands[i]);
	if (others.capacity > 0)
	{
		pfree(others.items);
		pfree(others.errands);
	}
}

static void
drop_groups(FlowCompanion *companion)
{
	FlowStage *stage = companion->stage;
	ListCell *cell;

	foreach(cell, companion->groups)
	{
		FlowEntry *entry = ((FlowGroup *) lfirst(cell))->entry;

		if (entry == NULL)
			continue;
		entry->last_item = 0;
		if (!entry->exists)
			flow_store_release(stage->store, entry);
	}
	MemoryContextReset(companion->context);
	memset((void *) companion->messages, 0, stage->ninputs * sizeof(FlowBatch *));
	companion->groups = NIL;
	companion->pending = (FlowErrands){0};
	companion->clocks = NULL;
	stage->op.unsettled = FLOW_SETTLE_LATER;
}

static void
adapt_size(FlowCompanion *companion)
{
	int64 took = Max(GetCurrentTimestamp() - companion->handed_out_at, 1);
	int64 fitting = companion->batch.count * companion->stage->epoch->duration / took;

	/* A short batch is mostly its round trips, and says little. */
	if (fitting >= companion->most || took > companion->stage->epoch->duration)
		companion->most = (int) Max(Min(fitting, Min(8 * companion->most, LARGEST_BATCH)), 1);
}

/* When the client has given its answer. */
void
flow_companion_take_back(FlowCompanion *companion)
{
	adapt_size(companion);
	take_deferred(companion, flow_companion_apply(companion));

	MemoryContextReset(companion->batch_context);
	companion->batch = (FlowErrands){0};
	companion->keys = companion->columns = NIL;
	companion->stage->op.is_waiting = flow_companion_has_pending(companion);
	if (!companion->stage->op.is_waiting)
		drop_groups(companion);
}
