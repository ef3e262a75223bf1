/*
 * offsets.c
 *		The partitions of a connector's source, and how far each has been read.
 *
 * That no record comes proves nothing, as the far side may be down.  So all that rests on
 * silence rests on a survey of the partitions' ends: flow.wait(), idleness and the end of
 * a finite source.  Surveys also find new partitions, and records that were lost.
 */
#include "postgres.h"

#include "base/rows.h"
#include "io/offsets.h"
#include "port/pg_bitutils.h"

#define SURVEY_SPACING (10 * USECS_PER_SEC)
#define LEAST_SURVEY_SPACING (USECS_PER_SEC / 10)
#define MAX_PARTITIONS 100000

static FlowOffset *
find_offset(FlowOffsets *offsets, int32 partition)
{
	if (partition < 0 || partition >= MAX_PARTITIONS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a source cannot have more than %d partitions", MAX_PARTITIONS));
	if (partition >= offsets->count)
		offsets->by_partition =
			repalloc(offsets->by_partition, pg_nextpower2_32(partition + 1) * sizeof(FlowOffset));
	for (; offsets->count <= partition; offsets->count++)
		offsets->by_partition[offsets->count] =
			(FlowOffset){offsets->count, .position = -1, .time.newest = FLOW_TIME_MIN};
	return &offsets->by_partition[partition];
}

#define foreach_listed(offset, offsets) \
	for (FlowOffset * (offset) = (offsets)->by_partition; \
		 (offset) < (offsets)->by_partition + (offsets)->count; (offset)++) \
		if ((offset)->is_listed)

/* Allocates in the current memory context. */
void
flow_offsets_load(FlowOffsets *offsets, FlowLink *link, bool is_finite, int64 idle_timeout)
{
	ListCell *cell;

	*offsets = (FlowOffsets){.link = link,
							 .is_finite = is_finite,
							 .by_partition = palloc(sizeof(FlowOffset)),
							 .wanted_at = GetCurrentTimestamp(),
							 .idle_after = idle_timeout > 0 ? idle_timeout : SURVEY_SPACING};
	foreach(cell, flow_rows(NULL, "feed_offset_pkey", FLOW_INDEX_KEY(link->part.id)))
	{
		FlowOffset *offset = find_offset(offsets, flow_record_int32(lfirst(cell), "partition"));

		offset->position = flow_record_int64(lfirst(cell), "position");
		offset->end = flow_record_int64(lfirst(cell), "end_offset");
		offset->time.newest = flow_record_time(lfirst(cell), "newest");
		offset->has_gone_back = offset->end < 0;
		if (offset->has_gone_back)
			offset->end = offset->position + 1;
	}
}

/* Reports that the next record is gone, unless the user has given it up. */
static bool
accept_loss(FlowOffsets *offsets, FlowOffset *offset, const FlowExtent *extent)
{
	FlowLink *link = offsets->link;
	char *id = psprintf("%d/" INT64_FORMAT, offset->partition, offset->position);
	char *message = psprintf("partition %d no longer has offset " INT64_FORMAT
							 ": it %s begins at " INT64_FORMAT " and ends at " INT64_FORMAT,
							 offset->partition, offset->position,
							 offset->has_gone_back ? "was made anew or cut short, and" : "now",
							 extent->first, extent->end);
	const char *hint = offset->has_gone_back
						   ? "To read it from its beginning, call flow.skip_message() with the "
							 "source's name."
						   : "Records were dropped before they were read. To go on without them, "
							 "call flow.skip_message() with the source's name.";

	if (!flow_link_skips(link, id))
	{
		flow_link_set_trouble(link, (FlowTrouble){ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message,
												  hint, id, .is_lasting = true});
		return false;
	}
	flow_sql("SELECT flow.set_record_aside($1, $2, $3, $4)", flow_arg_int32(link->part.id),
			 flow_arg_int32(offset->partition), flow_arg_int64(offset->position),
			 flow_arg_text(message));
	if (offset->has_gone_back)
		offset->end = extent->end;
	offset->has_gone_back = false;
	offset->position = extent->first;
	offset->changed = true;
	return true;
}

/* A partition that is added later is read from its beginning. */
static void
take_extent(FlowOffsets *offsets, const FlowExtent *extent, bool is_first_ever)
{
	FlowOffset *offset = find_offset(offsets, extent->partition);
	FlowLink *link = offsets->link;

	if (offset->position < 0 && offsets->is_finite && !is_first_ever)
		return;
	offset->is_listed = true;
	offset->has_had_rows |= extent->has_more;
	if (offset->position < 0 || (!offsets->is_finite && offset->end != extent->end))
	{
		offset->end = extent->end;
		offset->changed = true;
	}
	if (offset->position < 0)
		offset->position = is_first_ever ? extent->start : extent->first;

	if (offset->is_followed || (offsets->is_finite && offset->position >= offset->end))
		return;

	/* This must be remembered, as other records will come to have the same offsets. */
	if (offset->position > extent->end && !offset->has_gone_back)
		offset->has_gone_back = offset->changed = true;
	if ((offset->position < extent->first || offset->has_gone_back) &&
		!accept_loss(offsets, offset, extent))
		return;
	link->connector->follow(&link->endpoint, offset->partition, offset->position);
	offset->is_followed = true;
}

/*
 * A partition that has had nothing for a while, and has nothing unread, follows the others:
 * to where they were before that while, so its rows have had time to arrive.
 */
static void
pass_silent_partitions(FlowOffsets *offsets, TimestampTz now)
{
	TimestampTz newest = FLOW_TIME_MIN;

	foreach_listed(offset, offsets)
	{
		if (offsets->watched_from != 0 && !offset->has_had_rows && offset->is_followed &&
			offset->position >= offset->end && offset->time.newest < offsets->newest_then)
		{
			offset->time.newest = offsets->newest_then;
			offset->changed = true;
		}
		offset->has_had_rows = false;
		flow_time_raise(&newest, offset->time.newest);
	}
	offsets->watched_from = now;
	offsets->newest_then = newest;
}

/* Takes in the result of the running survey, if that is over. */
void
flow_offsets_take_survey(FlowOffsets *offsets, TimestampTz now)
{
	FlowLink *link = offsets->link;
	TimestampTz began = offsets->survey_began;
	bool is_first_ever = offsets->count == 0;
	const FlowExtent *extents;
	int count;

	if (began == 0 || !link->connector->surveyed(&link->endpoint, &extents, &count))
		return;
	offsets->survey_began = 0;
	if (count < 0)
	{
		offsets->failures++;
		offsets->survey_due = now + Min(flow_backoff(offsets->failures), SURVEY_SPACING);
		return;
	}

	if (link->trouble.culprit == NULL)
		flow_link_clear_trouble(link);
	for (int i = 0; i < count; i++)
		take_extent(offsets, &extents[i], is_first_ever);
	if (began >= offsets->watched_from + offsets->idle_after)
		pass_silent_partitions(offsets, now);
	offsets->failures = 0;
	offsets->ends_as_of = began;
	offsets->survey_due = Min(now + SURVEY_SPACING, Max(offsets->watched_from + offsets->idle_after,
														now + LEAST_SURVEY_SPACING));
}

/* Begins a survey if one is due.  Returns when the next is. */
TimestampTz
flow_offsets_begin_survey(FlowOffsets *offsets, TimestampTz now)
{
	FlowLink *link = offsets->link;
	bool is_wanted = offsets->wanted_at > offsets->ends_as_of && offsets->failures == 0;

	if (offsets->survey_began == 0 &&
		(is_wanted || link->endpoint.retry_now || offsets->survey_due <= now))
	{
		offsets->survey_began = GetCurrentTimestamp();
		link->connector->survey(&link->endpoint);
	}
	return offsets->survey_began == 0 ? offsets->survey_due : FLOW_TIME_MAX;
}

/* Has the last survey found records that are yet to be read? */
bool
flow_offsets_are_behind(const FlowOffsets *offsets)
{
	foreach_listed(offset, offsets)
	{
		if (offset->is_followed && offset->position < offset->end)
			return true;
	}
	return false;
}

/* Moves "caught_up_at" on.  Returns true if all that the last survey found has been read. */
bool
flow_offsets_check_goal(FlowOffsets *offsets)
{
	for (;;)
	{
		foreach_listed(offset, offsets)
		{
			if (offset->position < offset->goal)
				return false;
		}
		offsets->caught_up_at = offsets->goal_as_of;
		if (offsets->goal_as_of == offsets->ends_as_of)
			return offsets->ends_as_of != 0;

		/* Not before the old goal is reached, or under load none ever would be. */
		foreach_listed(offset, offsets)
			offset->goal = offset->is_followed || offsets->is_finite ? offset->end : PG_INT64_MAX;
		offsets->goal_as_of = offsets->ends_as_of;
	}
}

/* The newest event time of the partition that is furthest behind. */
TimestampTz
flow_offsets_slowest(const FlowOffsets *offsets)
{
	TimestampTz slowest = offsets->ends_as_of != 0 ? FLOW_TIME_MAX : FLOW_TIME_MIN;

	foreach_listed(offset, offsets)
	{
		if (!offsets->is_finite || offset->position < offset->end)
			flow_time_lower(&slowest, offset->time.newest);
	}
	return slowest;
}

/* Returns true if it wrote. */
bool
flow_offsets_store(FlowOffsets *offsets)
{
	FlowLink *link = offsets->link;
	bool wrote = false;

	foreach_listed(offset, offsets)
	{
		if (!offset->changed)
			continue;
		flow_sql(
			"INSERT INTO flow.feed_offset VALUES ($1, $2, $3, $4, $5)"
			" ON CONFLICT (log, partition) DO UPDATE SET (position, end_offset, newest) = ($3, $4, $5)",
			flow_arg_int32(link->part.id), flow_arg_int32(offset->partition),
			flow_arg_int64(offset->position),
			flow_arg_int64(offset->has_gone_back ? -1 : offset->end),
			flow_arg_time(offset->time.newest));
		if (offset->is_followed)
			link->connector->report(&link->endpoint, offset->partition, offset->position);
		offset->changed = false;
		wrote = true;
	}
	return wrote;
}
