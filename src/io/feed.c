/*
 * feed.c
 *		Reading a connector's records into a source's log.
 *
 * The intake does this, and stores the offsets in the same transaction, which makes it
 * exactly-once.  The watermark follows the partition that is furthest behind.
 *
 * A chunk's records are decoded in one subtransaction, and after an error the rest in
 * another.  One that cannot be read, and is not set aside, stays in hand and stops the source.
 */
#include "postgres.h"

#include "base/fault.h"
#include "base/role.h"
#include "data/bytes.h"
#include "data/pack.h"
#include "io/decode.h"
#include "io/feed.h"
#include "io/offsets.h"
#include "miscadmin.h"
#include "store/dead_letter.h"
#include "utils/memutils.h"

#define NAPS 10
#define NAP_US 1000

struct FlowFeed
{
	FlowLink link;
	FlowSource *source;
	FlowDecoder *decoder;
	FlowOffsets offsets;
	MemoryContext record_context;

	FlowEnvelope record;
	bool has_record;
	int64 letter; /* the id of the dead letter that it is from, or 0 */
	bool has_letters;
	int failures;
	TimestampTz retry_at;
};

/* A chunk in the making. */
typedef struct Load
{
	FlowFeed *feed;
	FlowBatch *rows; /* of "timed_desc" */
	int32 *partitions;
	int64 room; /* for records, whether they make rows or not */
} Load;

/* Lives in the current memory context.  The source's status must be loaded. */
FlowFeed *
flow_feed_create(FlowSource *source)
{
	FlowFeed *feed = palloc0(sizeof(FlowFeed));
	FlowPart part = flow_find_part(source->pipeline, "source", source->name);

	flow_link_open(&feed->link, source->pipeline, part, true);
	feed->link.endpoint.wants_headers =
		flow_plan_text(flow_plan_object(feed->link.part.plan, "columns"), "headers") != NULL;
	feed->source = source;
	feed->decoder = flow_decoder_create(feed->link.part.plan, source->row_desc);
	feed->record_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow record", ALLOCSET_DEFAULT_SIZES);
	feed->has_letters = true;
	flow_offsets_load(&feed->offsets, &feed->link, flow_plan_bool(part.plan, "finite"),
					  source->status.time.idle_timeout);
	return feed;
}

/* Returns false if it must be made anew. */
bool
flow_feed_begin(FlowFeed *feed, const FlowEpoch *epoch)
{
	if (!flow_link_is_current(&feed->link))
		return false;
	feed->link.endpoint.retry_now = epoch->retry_now;
	if (epoch->is_hurried)
		flow_time_raise(&feed->offsets.wanted_at, epoch->now);
	flow_offsets_take_survey(&feed->offsets, epoch->now);
	return true;
}

static FlowBytes
bytes_of_column(const FlowRecord *row, const char *column)
{
	bool isnull;
	Datum value = flow_record_get(row, column, &isnull);

	return isnull ? (FlowBytes){0} : flow_bytes_of(PointerGetDatum(PG_DETOAST_DATUM(value)));
}

/* It is used up before the current memory context goes: it makes a row, or goes back. */
static bool
fetch_letter(FlowFeed *feed)
{
	FlowRecord *row =
		flow_sql_first("SELECT * FROM flow.record_to_redrive($1, $2)",
					   flow_arg_int32(feed->source->id), flow_arg_int64(feed->letter));

	feed->has_letters = row != NULL;
	feed->letter = row ? flow_record_int64(row, "id") : 0;
	if (row != NULL)
		feed->record = (FlowEnvelope){
			.partition = flow_record_int32(row, "partition"),
			.offset = flow_record_int64(row, "position"),
			.time = flow_record_time(row, "at"),
			.key = bytes_of_column(row, "key"),
			.value = bytes_of_column(row, "value"),
			.headers = bytes_of_column(row, "headers"),
		};
	return row != NULL;
}

/* Passes over gaps, and over what lies beyond a finite source's end. */
static inline bool
fetch_record(FlowFeed *feed)
{
	FlowEnvelope *record = &feed->record;

	if (unlikely(feed->has_letters) && !feed->has_record)
		feed->has_record = fetch_letter(feed);
	while (!feed->has_record && feed->link.connector->read(&feed->link.endpoint, record))
	{
		FlowOffset *offset = &feed->offsets.by_partition[record->partition];
		int64 limit = feed->offsets.is_finite ? offset->end : PG_INT64_MAX;

		CHECK_FOR_INTERRUPTS();
		if (record->offset < offset->position)
			continue;
		feed->has_record = !record->is_gap && record->offset < limit;
		offset->changed |= Min(record->offset, limit) > offset->position;
		offset->position = Max(offset->position, Min(record->offset, limit));
	}
	return feed->has_record;
}

bool
flow_feed_has_record(FlowFeed *feed, const FlowEpoch *epoch)
{
	if (feed->failures > 0 && feed->retry_at > epoch->now && !feed->link.endpoint.retry_now)
		return false;
	return feed->offsets.ends_as_of != 0 && (feed->has_letters || fetch_record(feed));
}

/*
 * Gives the connector a moment to fetch a record that is known to be there.  Or a backlog
 * would come in many short epochs, after each of which the jobs write all their states.
 */
bool
flow_feed_await_record(FlowFeed *feed, const FlowEpoch *epoch)
{
	for (int i = 0; i < NAPS && feed->failures == 0 && flow_offsets_are_behind(&feed->offsets); i++)
	{
		pg_usleep(NAP_US);
		if (flow_feed_has_record(feed, epoch))
			return true;
	}
	return false;
}

static inline void
pass_record(Load *load)
{
	FlowFeed *feed = load->feed;

	feed->has_record = false;
	load->room--;
	if (unlikely(feed->letter != 0))
		return;
	feed->offsets.by_partition[feed->record.partition].position = feed->record.offset + 1;
	feed->offsets.by_partition[feed->record.partition].changed = true;
	if (unlikely(feed->failures > 0))
		flow_link_clear_trouble(&feed->link);
	feed->failures = 0;
}

/* A letter's deletion must not be in the subtransaction of a later record. */
static void
decode_records(void *arg)
{
	Load *load = arg;
	FlowFeed *feed = load->feed;
	MemoryContext caller = CurrentMemoryContext;
	Datum *values = palloc0(load->rows->ncolumns * sizeof(Datum));
	bool *nulls = memset(palloc(load->rows->ncolumns), true, load->rows->ncolumns);

	do
	{
		bool makes_row;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(feed->record_context);
		makes_row = flow_decode(feed->decoder, &feed->record, values, nulls);
		MemoryContextSwitchTo(caller);
		if (unlikely(feed->letter != 0))
			flow_dead_letter_take(&(FlowDeadLetter){.id = feed->letter});
		if (makes_row)
		{
			load->partitions[load->rows->nrows] = feed->letter == 0 ? feed->record.partition : -1;
			flow_batch_append(load->rows, values, nulls);
		}
		MemoryContextReset(feed->record_context);
		pass_record(load);
	} while (feed->letter == 0 && load->room > 0 && !flow_batch_is_full(load->rows) &&
			 fetch_record(feed));
}

/* Returns false if the record stops the source. */
static bool
refuse_record(Load *load, const ErrorData *error)
{
	FlowFeed *feed = load->feed;
	const FlowEnvelope *record = &feed->record;
	char *id = psprintf("%d/" INT64_FORMAT, record->partition, record->offset);
	char *message =
		psprintf("could not read the record at offset " INT64_FORMAT " of partition %d: %s%s%s",
				 record->offset, record->partition, error->message, error->detail ? ": " : "",
				 error->detail ? error->detail : "");

	if (feed->letter != 0)
		flow_dead_letter_keep(&(FlowDeadLetter){.id = feed->letter}, message);
	else if (feed->link.sets_aside || flow_link_skips(&feed->link, id))
		flow_sql("SELECT flow.set_record_aside($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
				 flow_arg_int32(feed->source->id), flow_arg_int32(record->partition),
				 flow_arg_int64(record->offset), flow_arg_text(message),
				 flow_arg_time(record->time), flow_arg_bytes(record->key),
				 flow_arg_bytes(record->value), flow_arg_bytes(record->headers),
				 flow_arg_jsonb(flow_bytes_to_jsonb(record->key)),
				 flow_arg_jsonb(flow_bytes_to_jsonb(record->value)));
	else
	{
		flow_link_set_trouble(&feed->link,
							  (FlowTrouble){error->sqlerrcode, message,
											"Set the message aside with flow.skip_message().", id,
											flow_bytes_to_jsonb(record->value), true});
		feed->retry_at = GetCurrentTimestamp() + flow_backoff(++feed->failures);
		feed->link.endpoint.retry_now = false;
		return false;
	}
	pass_record(load);
	return true;
}

/* No record that is yet to be read is before this. */
static TimestampTz
unread_from(const FlowFeed *feed)
{
	return flow_time_minus(flow_offsets_slowest(&feed->offsets), feed->source->status.time.lag);
}

static void
append_rows(const Load *load, TimestampTz arrival)
{
	FlowFeed *feed = load->feed;
	FlowSource *source = feed->source;
	FlowBatch *rows = load->rows;
	FlowChunk chunk = flow_chunk_empty();

	flow_source_evaluate(source, rows, 0);
	for (int row = 0; source->dedup != NULL && row < rows->nrows; row++)
		flow_source_dedup(source, rows, row, arrival);

	if (flow_source_is_timed(source))
	{
		const FlowVector *times = flow_source_times(source, rows);
		Datum *watermarks = palloc(rows->nrows * sizeof(Datum));

		for (int row = 0; row < rows->nrows; row++)
		{
			FlowOffset *offset;

			if (load->partitions[row] < 0)
				continue;
			offset = &feed->offsets.by_partition[load->partitions[row]];
			offset->has_had_rows = true;
			flow_watermark_observe_row(&offset->time, flow_vector_time(times, row), arrival);
		}
		flow_watermark_rows(&source->status.time, times, rows->nrows, arrival, unread_from(feed),
							watermarks);
		chunk.watermarks = flow_pack_times(watermarks, rows->nrows);
	}
	flow_source_pack(source, &chunk, rows);
	chunk.arrival = source->status.time.quiet_since = arrival;
	source->status.time.idle = false;
	flow_source_append(source, &chunk, false);
}

/* Call in the owner's scope.  Returns how many records it has passed. */
int
flow_feed_read_chunk(FlowFeed *feed, TimestampTz arrival, int64 most)
{
	int room = (int) Min(most, FLOW_BATCH_ROWS);
	Load load = {feed, flow_batch_create(CurrentMemoryContext, feed->source->timed_desc, 0),
				 palloc(room * sizeof(int32)), room};

	flow_set_in_scope("search_path", feed->source->search_path);
	while (load.room > 0 && !flow_batch_is_full(load.rows) && fetch_record(feed))
	{
		ErrorData *error = flow_try(decode_records, &load);

		if (error != NULL && !feed->has_record)
			ReThrowError(error);
		MemoryContextReset(feed->record_context);
		if (error != NULL && !refuse_record(&load, error))
			break;
	}
	if (load.rows->nrows > 0)
		append_rows(&load, arrival);
	return room - (int) load.room;
}

/* Has the watermark moved with no rows, or the source ended?  Then its log needs a chunk. */
bool
flow_feed_needs_mark(FlowFeed *feed)
{
	FlowSourceStatus *status = &feed->source->status;
	FlowSourceTime *time = &status->time;
	TimestampTz watermark = Min(flow_time_minus(time->newest, time->lag), unread_from(feed));

	if (!feed->has_letters && flow_offsets_check_goal(&feed->offsets) && feed->offsets.is_finite)
	{
		status->ended = true;
		watermark = FLOW_TIME_MAX;
	}
	else if (!time->has_event_time || watermark <= time->watermark)
		return false;
	time->watermark = watermark;
	return true;
}

/* Has it catch up with a time.  Returns the time that it has caught up with so far. */
TimestampTz
flow_feed_catch_up(FlowFeed *feed, TimestampTz wanted_at)
{
	flow_time_raise(&feed->offsets.wanted_at, wanted_at);
	return feed->offsets.caught_up_at;
}

/* Before the source is stored. */
void
flow_feed_end(FlowFeed *feed, FlowEpoch *epoch)
{
	FlowSource *source = feed->source;
	FlowOffsets *offsets = &feed->offsets;

	/* Only for someone who waits, or an idle source would write after each survey. */
	if (Min(offsets->wanted_at, offsets->caught_up_at) > source->status.scanned_at)
	{
		source->status.scanned_at = offsets->caught_up_at;
		source->changed = true;
	}
	if (flow_offsets_store(offsets))
	{
		flow_link_store(&feed->link);
		epoch->progressed = true;
	}
	epoch->progressed |= flow_link_store_trouble(&feed->link);
	if (!source->status.ended)
		flow_time_lower(&epoch->wake_at, flow_offsets_begin_survey(offsets, epoch->now));
	if (feed->failures > 0)
		flow_time_lower(&epoch->wake_at, feed->retry_at);
}

bool
flow_feed_has_news(FlowFeed *feed)
{
	return flow_link_has_news(&feed->link);
}
