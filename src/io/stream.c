/*
 * stream.c
 *		Writing a computation's output to its log, for other jobs to read.
 *
 * All of a computation's partitions write the one log.  Each stages its chunks
 * during the epoch, and takes positions for them at the very end, under a lock
 * that it holds only for its commit.  So a reader has one cursor however many
 * partitions there are, and however they change.
 *
 * Each partition also has a lane, which says how far it has come.  The epoch's
 * last chunk carries the least of all the lanes as the stream's watermark.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/lock.h"
#include "base/settings.h"
#include "base/signal.h"
#include "data/pack.h"
#include "io/stream.h"
#include "store/slice.h"
#include "utils/memutils.h"

typedef struct StreamWriter
{
	FlowWriter writer;
	const FlowJob *job;
	int32 id;
	FlowLog *log;
	int ncolumns;
	int *stored_columns;
	FlowProgress lane; /* as stored */

	/* As last seen; the readers may be further on. */
	int64 position;
	int64 read_to;

	/* This epoch's chunks: the positions of those staged, and the last, which is not. */
	MemoryContext epoch_context;
	List *staged;
	FlowChunk last;
	MemoryContext last_context;
	int64 nrows;
	TimestampTz greatest;
} StreamWriter;

static void
stream_begin(FlowWriter *writer, FlowEpoch *epoch)
{
	StreamWriter *stream = (StreamWriter *) writer;

	stream->epoch_context = CurrentMemoryContext;
	stream->staged = NIL;
	stream->last = flow_chunk_empty();
	stream->last_context = NULL;
	stream->nrows = 0;
	stream->greatest = FLOW_TIME_MIN;
}

static void
stage_last(StreamWriter *stream)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->last_context);

	stream->last.continues = true;
	flow_log_stage(stream->log, &stream->last);
	MemoryContextSwitchTo(stream->epoch_context);
	stream->staged = lappend(stream->staged,
							 memcpy(palloc(sizeof(int64)), &stream->last.position, sizeof(int64)));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(stream->last_context);
}

static void
pack_messages(void *arg, FlowChunk *part, const FlowBatch *rows)
{
	const StreamWriter *stream = arg;

	flow_chunk_pack(stream->log, part, rows, stream->ncolumns, stream->stored_columns);
	part->event_times = flow_pack_column(rows, flow_field_column(rows, FLOW_FIELD_EVENT_TIME));
	part->arrivals = flow_pack_column(rows, flow_field_column(rows, FLOW_FIELD_ARRIVAL));
	part->flags = flow_pack_flags(rows, flow_field_column(rows, FLOW_FIELD_FLAGS));
	if (stream->writer.times_rows)
		part->watermarks = flow_pack_column(rows, flow_field_column(rows, FLOW_FIELD_WATERMARK));
	part->origins = flow_pack_column(rows, flow_field_column(rows, FLOW_FIELD_ORIGIN));
	part->paths = flow_pack_column(rows, flow_field_column(rows, FLOW_FIELD_PATH));
}

static void
stream_write(FlowWriter *writer, const FlowBatch *batch, int first, int count)
{
	StreamWriter *stream = (StreamWriter *) writer;
	FlowChunk *chunk = &stream->last;
	MemoryContext caller;

	Assert(first == 0 && count == batch->nrows);
	if (stream->last_context == NULL)
		stream->last_context =
			AllocSetContextCreate(stream->epoch_context, "flow chunk", ALLOCSET_DEFAULT_SIZES);
	else
		stage_last(stream);

	caller = MemoryContextSwitchTo(stream->last_context);
	*chunk = flow_chunk_empty();
	flow_chunk_slice(stream->log, chunk, batch, stream->stored_columns, pack_messages, stream);
	MemoryContextSwitchTo(caller);

	for (int row = 0; row < count; row++)
		flow_time_raise(&stream->greatest,
						DatumGetTimestampTz(flow_field(batch, FLOW_FIELD_EVENT_TIME)[row]));
	stream->nrows += count;
}

static void
read_positions(StreamWriter *stream)
{
	FlowRecord *row = flow_sql_first("SELECT position, read_to FROM flow.log_status WHERE id = $1",
									 flow_arg_int32(stream->id));

	stream->position = flow_record_int64(row, "position");
	stream->read_to = flow_record_int64(row, "read_to");
}

static bool
stream_is_full(FlowWriter *writer)
{
	StreamWriter *stream = (StreamWriter *) writer;

	if (stream->position - stream->read_to > flow_max_backlog)
		read_positions(stream);
	return stream->position - stream->read_to > flow_max_backlog;
}

/* Stores the lane, takes "count" positions, and gives the last chunk its header. */
static void
advance_log(StreamWriter *stream, int64 count)
{
	const FlowProgress *lane = &stream->lane;
	FlowChunk *chunk = &stream->last;
	FlowRecord *row = flow_sql_first(
		"SELECT * FROM flow.advance_stream(($1, $2, $3, $4, $5, $6, $7, $8)::flow.lane, $9, $10)",
		flow_arg_int32(stream->id), flow_arg_int32(stream->job->partition),
		flow_arg_time(lane->watermark), flow_arg_time(lane->system), flow_arg_time(lane->greatest),
		flow_arg_time(lane->last_event), flow_arg_bool(lane->idle), flow_arg_bool(lane->ended),
		flow_arg_int64(count), flow_arg_int64(stream->nrows));

	stream->position = flow_record_int64(row, "position");
	chunk->watermark = flow_record_time(row, "watermark");
	chunk->arrival = flow_record_time(row, "arrival");
	chunk->greatest = flow_record_time(row, "greatest");
	chunk->idle = flow_record_bool(row, "idle");
	chunk->ended = flow_record_bool(row, "ended");
	if (!TIMESTAMP_NOT_FINITE(chunk->greatest) &&
		!TIMESTAMP_NOT_FINITE(flow_record_time(row, "newest")))
		chunk->lag = Max(chunk->greatest - flow_record_time(row, "newest"), 0);
}

static bool
stream_publish(FlowWriter *writer, const FlowProgress *progress)
{
	StreamWriter *stream = (StreamWriter *) writer;
	FlowProgress *lane = &stream->lane;
	int64 count = stream->nrows + list_length(stream->staged) + 1;
	int64 position;
	ListCell *cell;

	if (stream->nrows == 0 && progress->watermark <= lane->watermark &&
		progress->system <= lane->system && progress->idle == lane->idle &&
		progress->ended == lane->ended)
		return false;

	flow_time_raise(&lane->watermark, progress->watermark);
	flow_time_raise(&lane->system, progress->system);
	flow_time_raise(&lane->greatest, Max(progress->greatest, stream->greatest));
	flow_time_raise(&lane->last_event, progress->last_event);
	lane->idle = progress->idle;
	lane->ended = progress->ended;

	/* Its holder runs no user code and takes no other lock that could be held. */
	flow_lock(FLOW_LOCK_APPEND, stream->job->part, 0, ExclusiveLock, true);
	advance_log(stream, count);

	position = stream->position - count;
	foreach(cell, stream->staged)
	{
		FlowChunk chunk = flow_log_staged(stream->log, *(int64 *) lfirst(cell));

		chunk.position = position;
		flow_log_update(stream->log, &chunk);
		position = flow_chunk_mark(&chunk) + 1;
	}
	stream->last.position = position;
	flow_log_insert(stream->log, &stream->last);
	flow_signal_at_commit(FLOW_SIGNAL_LOG, stream->id);
	return true;
}

/* Lasts as long as the current memory context. */
FlowWriter *
flow_stream_writer_create(FlowJob *job, const char *name, TupleDesc row_desc)
{
	StreamWriter *stream = palloc0(sizeof(StreamWriter));
	FlowRecord *lane;

	stream->writer = (FlowWriter){.begin = stream_begin,
								  .write = stream_write,
								  .is_full = stream_is_full,
								  .publish = stream_publish,
								  .takes_messages = true};
	stream->job = job;
	stream->id = flow_find_part(job->pipeline, "stream", name).id;
	stream->log = flow_log_open(stream->id, RowExclusiveLock);
	flow_log_load_slicing(stream->log);
	flow_watch_relation(&job->watches, stream->log->relid, RowExclusiveLock, ACL_NO_RIGHTS);
	stream->ncolumns = row_desc->natts;
	stream->stored_columns = flow_log_match_columns(stream->log, row_desc);
	read_positions(stream);

	lane = flow_sql_first("SELECT * FROM flow.lane WHERE log = $1 AND partition = $2",
						  flow_arg_int32(stream->id), flow_arg_int32(job->partition));
	stream->lane = (FlowProgress){
		flow_record_time(lane, "watermark"), flow_record_time(lane, "system"),
		flow_record_time(lane, "greatest"),	 flow_record_time(lane, "last_event"),
		flow_record_bool(lane, "idle"),		 flow_record_bool(lane, "ended"),
	};
	return &stream->writer;
}
