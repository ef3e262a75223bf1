/*
 * inbox.c
 *		A producer's rows, on their way to the inboxes of sources.
 *
 * Each source that the transaction writes to has a buffer, which spills to the
 * inbox as a chunk when it is full.  Just before commit or prepare, the rest is
 * written as a closing chunk that lists the others.  Its ticket is the
 * transaction's place in the order of commits.
 *
 * A spill inside a subtransaction takes along rows from outer levels, and an
 * abort would lose them.  So a subtransaction's first change to a buffer saves
 * its contents, and a saved batch is not freed when it spills.
 *
 * A statement's triggers fire at its end, so one that a user's trigger runs in the
 * meantime has its changes captured first.  If one is of a row whose own capture may be
 * still to come, it is put off until then, with all that follow it at its depth.
 *
 * All memory is in TopTransactionContext.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/rows.h"
#include "base/settings.h"
#include "base/signal.h"
#include "catalog/pg_type_d.h"
#include "data/message.h"
#include "data/pack.h"
#include "io/inbox.h"
#include "storage/lmgr.h"
#include "store/slice.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* Beyond this, changes are taken in the order in which they are captured. */
#define MAX_PUT_OFF_BYTES ((Size) 32 * 1024 * 1024)

typedef struct Contents
{
	const FlowInboxLog *inbox; /* gives the batches' layout */
	FlowBatch *batch;		   /* NULL if there are no rows */
	int nspilled;			   /* of the buffer's tickets, those in use, */
	int nclosed;			   /* and those that a closing chunk has listed */

	/* Or NULL.  Each row has its FlowChangeOrigin in a further column. */
	FlowBatch *put_off;
	int ntaken; /* of those, into "batch" */
} Contents;

typedef struct SavedContents
{
	int nest_level;
	Contents contents;
	int nrows;
	int nput_off;
	struct SavedContents *outer;
} SavedContents;

typedef struct RowBuffer
{
	Oid log;
	Contents contents;
	SavedContents *saved;
	Datum *tickets;
	int max_tickets;
	FlowChangeOrigin last; /* of the changes that were not put off */
} RowBuffer;

/* In the order of first use, which becomes the order of their tickets. */
static List *buffers = NIL;

FlowInboxLog *
flow_inbox_open(int32 source, int32 pipeline, bool has_changes)
{
	FlowInboxLog *inbox = palloc(sizeof(FlowInboxLog));

	*inbox = (FlowInboxLog){source, pipeline, flow_log_open(source, RowExclusiveLock), has_changes};
	inbox->desc = inbox->log->stored_desc;
	if (has_changes)
	{
		inbox->desc = flow_desc_extend(inbox->desc, NULL, INT2OID);
		inbox->put_off_desc = flow_desc_extend(inbox->desc, NULL, BYTEAOID);
	}
	flow_log_load_slicing(inbox->log);

	/* The clock may be behind the one that wrote this backlog. */
	flow_next_ticket(flow_inbox_last_ticket(inbox->log, SnapshotAny, 0));
	return inbox;
}

static void
free_if_unused(const RowBuffer *buffer, FlowBatch *batch)
{
	for (const SavedContents *saved = buffer->saved; saved != NULL; saved = saved->outer)
	{
		if (saved->contents.batch == batch || saved->contents.put_off == batch)
			return;
	}
	if (batch != NULL && batch != buffer->contents.batch && batch != buffer->contents.put_off)
		flow_batch_free(batch);
}

/* Call before any change to the buffer. */
static inline void
save_contents(RowBuffer *buffer)
{
	int nest_level = GetCurrentTransactionNestLevel();
	SavedContents *saved;

	if (nest_level == (buffer->saved ? buffer->saved->nest_level : 1))
		return;
	saved = MemoryContextAlloc(TopTransactionContext, sizeof(SavedContents));
	*saved = (SavedContents){
		nest_level, buffer->contents, buffer->contents.batch ? buffer->contents.batch->nrows : 0,
		buffer->contents.put_off ? buffer->contents.put_off->nrows : 0, buffer->saved};
	buffer->saved = saved;
}

static void
pack_rows(void *arg, FlowChunk *part, const FlowBatch *rows)
{
	const FlowInboxLog *inbox = arg;
	int ncolumns = inbox->log->stored_desc->natts;

	flow_chunk_pack(inbox->log, part, rows, ncolumns, NULL);
	if (inbox->has_changes)
		part->flags = flow_pack_flags(rows, ncolumns);
}

/* Writes the buffered rows as a chunk, with the watermark that is declared after them. */
static void
write_chunk(RowBuffer *buffer, bool closing, TimestampTz declared)
{
	Contents *contents = &buffer->contents;
	FlowBatch *batch = contents->batch;
	MemoryContext scratch =
		AllocSetContextCreate(TopTransactionContext, "flow inbox chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	FlowChunk chunk = flow_chunk_empty();

	chunk.watermark = declared;
	if (batch != NULL)
		flow_chunk_slice(contents->inbox->log, &chunk, batch, NULL, pack_rows,
						 unconstify(FlowInboxLog *, contents->inbox));
	if (closing)
		chunk.spilled = PointerGetDatum(construct_array(
			&buffer->tickets[contents->nclosed], contents->nspilled - contents->nclosed, INT8OID,
			sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
	chunk.position = flow_inbox_position(flow_next_ticket(0));

	/* This transaction may have dropped the source since. */
	LockRelationOid(buffer->log, RowExclusiveLock);
	if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(buffer->log)))
		flow_log_insert(contents->inbox->log, &chunk);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	if (closing)
		contents->nclosed = contents->nspilled;
	else
	{
		if (contents->nspilled == buffer->max_tickets)
		{
			buffer->tickets = repalloc(buffer->tickets, sizeof(Datum) * buffer->max_tickets * 2);
			buffer->max_tickets *= 2;
		}
		buffer->tickets[contents->nspilled++] = Int64GetDatum(flow_chunk_ticket(&chunk));
	}
	contents->batch = NULL;
	free_if_unused(buffer, batch);
}

static pg_noinline RowBuffer *
create_buffer(const FlowInboxLog *inbox)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	RowBuffer *buffer = palloc0(sizeof(RowBuffer));

	buffer->log = inbox->log->relid;
	buffer->contents.inbox = inbox;
	buffer->max_tickets = 4;
	buffer->tickets = palloc(buffer->max_tickets * sizeof(Datum));
	buffers = lappend(buffers, buffer);
	MemoryContextSwitchTo(caller);

	/* The intake relies on the xid being older than the ticket.  A queue has written nothing. */
	GetTopTransactionId();
	return buffer;
}

static inline RowBuffer *
find_buffer(const FlowInboxLog *inbox)
{
	ListCell *cell;

	foreach(cell, buffers)
	{
		if (((RowBuffer *) lfirst(cell))->log == inbox->log->relid)
			return lfirst(cell);
	}
	return create_buffer(inbox);
}

/* An update's two rows stay in one chunk. */
static inline void
append_row(RowBuffer *buffer, const FlowInboxLog *inbox, const Datum *values, const bool *nulls)
{
	Contents *contents = &buffer->contents;

	if (contents->batch != NULL &&
		(contents->inbox != inbox ||
		 (flow_log_batch_is_full(inbox->log, contents->batch) &&
		  !(inbox->has_changes && values[inbox->desc->natts - 1] == FLOW_FLAG_NEW))))
		write_chunk(buffer, false, FLOW_TIME_MIN);
	contents->inbox = inbox;
	if (contents->batch == NULL)
		contents->batch = flow_batch_create(TopTransactionContext, inbox->desc, 0);
	flow_batch_append(contents->batch, values, nulls);
}

/* The row has the columns of the inbox's "desc". */
void
flow_inbox_add(const FlowInboxLog *inbox, const Datum *values, const bool *nulls)
{
	RowBuffer *buffer = find_buffer(inbox);

	save_contents(buffer);
	append_row(buffer, inbox, values, nulls);
}

/* NULL if no change is put off. */
static const FlowChangeOrigin *
first_put_off(const Contents *contents)
{
	const FlowBatch *rows = contents->put_off;

	return rows ? (FlowChangeOrigin *) DatumGetPointer(
					  rows->columns[rows->ncolumns - 1].values[contents->ntaken])
				: NULL;
}

static void
take_first_put_off(RowBuffer *buffer)
{
	Contents *contents = &buffer->contents;
	FlowBatch *rows = contents->put_off;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	flow_batch_get_row(rows, contents->ntaken++, rows->ncolumns - 1, values, nulls);
	append_row(buffer, contents->inbox, values, nulls);
	if (contents->ntaken < rows->nrows)
		return;
	contents->put_off = NULL;
	contents->ntaken = 0;
	free_if_unused(buffer, rows);
}

/* Takes them up to one that waits for a row of that command; all, with InvalidCommandId. */
static void
take_put_off(RowBuffer *buffer, CommandId command)
{
	const FlowChangeOrigin *first;

	while ((first = first_put_off(&buffer->contents)) != NULL &&
		   (command == InvalidCommandId || first->creator != command))
		take_first_put_off(buffer);
}

static void
put_off(Contents *contents, const Datum *row, const bool *row_nulls, const FlowChangeOrigin *origin)
{
	int ncolumns = contents->inbox->desc->natts;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	if (contents->put_off == NULL)
		contents->put_off =
			flow_batch_create(TopTransactionContext, contents->inbox->put_off_desc, 0);
	memcpy(values, row, ncolumns * sizeof(Datum));
	memcpy(nulls, row_nulls, ncolumns * sizeof(bool));
	values[ncolumns] = PointerGetDatum(origin);
	nulls[ncolumns] = false;
	flow_batch_append(contents->put_off, values, nulls);
}

static bool
is_same_version(const FlowChangeOrigin *a, const FlowChangeOrigin *b)
{
	return a->relid == b->relid && memcmp(&a->tid, &b->tid, sizeof(ItemPointerData)) == 0;
}

/* As flow_inbox_add(), for a source with changes. */
void
flow_inbox_add_change(const FlowInboxLog *inbox, const Datum *values, const bool *nulls,
					  const FlowChangeOrigin *origin)
{
	RowBuffer *buffer = find_buffer(inbox);
	Contents *contents = &buffer->contents;
	const FlowChangeOrigin *first;

	save_contents(buffer);
	if (contents->put_off != NULL &&
		(contents->inbox != inbox || contents->put_off->bytes > MAX_PUT_OFF_BYTES))
		take_put_off(buffer, InvalidCommandId);

	first = first_put_off(contents);
	if (first ? origin->depth >= first->depth
			  : origin->depth > 1 && origin->creator != InvalidCommandId &&
					!is_same_version(origin, &buffer->last))
	{
		if (contents->inbox != inbox && contents->batch != NULL)
			write_chunk(buffer, false, FLOW_TIME_MIN);
		contents->inbox = inbox;
		put_off(contents, values, nulls, origin);
		return;
	}

	take_put_off(buffer, origin->command);
	append_row(buffer, inbox, values, nulls);
	buffer->last = *origin;
	first = first_put_off(contents);
	if (first != NULL && is_same_version(first, origin))
	{
		take_first_put_off(buffer);
		take_put_off(buffer, origin->command);
	}
}

/* A pipeline that is not working has no process of its own to say so. */
static void
warn_of_old_rows(const FlowInboxLog *inbox)
{
	pg_atomic_uint64 *seen_at = &flow_shared->inbox_seen_at[inbox->log->relid % FLOW_INBOX_HINTS];
	TimestampTz now = GetCurrentTransactionStartTimestamp();
	TimestampTz long_ago = now - flow_backlog_warning * USECS_PER_SEC;
	FlowRecord *pipeline;
	FlowChunk oldest;

	if ((TimestampTz) pg_atomic_read_u64(seen_at) > long_ago)
		return;
	pg_atomic_write_u64(seen_at, now);
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(inbox->log->relid)) ||
		!flow_inbox_next_transaction(inbox->log, SnapshotSelf, 0, &oldest) ||
		flow_chunk_ticket(&oldest) > long_ago)
		return;

	pipeline = flow_rows_first(NULL, "pipeline_pkey", FLOW_INDEX_KEY(inbox->pipeline));
	if (pipeline != NULL)
		ereport(LOG_SERVER_ONLY,
				errmsg("pipeline \"%s\" has a backlog from %s", flow_record_text(pipeline, "name"),
					   timestamptz_to_str(flow_chunk_ticket(&oldest))),
				errdetail("It takes more disk with each row."),
				errhint("Start the pipeline, or drop it."), errhidestmt(true));
}

static void
close_buffer(RowBuffer *buffer)
{
	Contents *contents = &buffer->contents;

	if (contents->nspilled == contents->nclosed && contents->put_off == NULL &&
		(!contents->batch || contents->batch->nrows == 0))
		return;
	save_contents(buffer);
	PushActiveSnapshot(GetTransactionSnapshot());
	take_put_off(buffer, InvalidCommandId);
	write_chunk(buffer, true, FLOW_TIME_MIN);
	warn_of_old_rows(contents->inbox);
	PopActiveSnapshot();
	flow_signal_at_commit(FLOW_SIGNAL_INBOX, contents->inbox->pipeline);
}

/* Puts this transaction's rows so far in a source's inbox, as if it were committing. */
void
flow_inbox_close(int32 source)
{
	ListCell *cell;

	foreach(cell, buffers)
	{
		if (((RowBuffer *) lfirst(cell))->contents.inbox->source == source)
			close_buffer(lfirst(cell));
	}
	CommandCounterIncrement();
}

/* The same for all of a pipeline's sources, in the order that a commit would. */
void
flow_inbox_close_pipeline(int32 pipeline)
{
	ListCell *cell;

	foreach(cell, buffers)
	{
		if (((RowBuffer *) lfirst(cell))->contents.inbox->pipeline == pipeline)
			close_buffer(lfirst(cell));
	}
	CommandCounterIncrement();
}

static void
inbox_xact_callback(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		foreach(cell, buffers)
			close_buffer(lfirst(cell));
	}
	buffers = NIL;
}

static void
end_subtransaction(RowBuffer *buffer, bool commit)
{
	SavedContents *saved = buffer->saved;
	Contents dropped = commit ? saved->contents : buffer->contents;

	/* A parent that has saved nothing found the buffer as this one did. */
	if (commit && saved->nest_level - 1 > (saved->outer ? saved->outer->nest_level : 1))
	{
		saved->nest_level--;
		return;
	}

	if (!commit)
	{
		buffer->contents = saved->contents;
		if (saved->contents.batch != NULL)
			saved->contents.batch->nrows = saved->nrows;
		if (saved->contents.put_off != NULL)
			saved->contents.put_off->nrows = saved->nput_off;
	}
	buffer->saved = saved->outer;
	pfree(saved);
	free_if_unused(buffer, dropped.batch);
	free_if_unused(buffer, dropped.put_off);
}

static void
inbox_subxact_callback(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent,
					   void *arg)
{
	ListCell *cell;

	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	foreach(cell, buffers)
	{
		RowBuffer *buffer = lfirst(cell);

		if (buffer->saved != NULL && buffer->saved->nest_level == GetCurrentTransactionNestLevel())
			end_subtransaction(buffer, event == SUBXACT_EVENT_COMMIT_SUB);
	}
}

void
flow_inbox_install(void)
{
	RegisterXactCallback(inbox_xact_callback, NULL);
	RegisterSubXactCallback(inbox_subxact_callback, NULL);
}

/* flow.close_inbox(source) */
PG_FUNCTION_INFO_V1(flow_close_inbox);
Datum
flow_close_inbox(PG_FUNCTION_ARGS)
{
	flow_inbox_close(PG_GETARG_INT32(0));
	PG_RETURN_VOID();
}

/* flow.declare_watermark(pipeline, source, up_to): it follows the rows buffered so far. */
PG_FUNCTION_INFO_V1(flow_declare_watermark);
Datum
flow_declare_watermark(PG_FUNCTION_ARGS)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	FlowInboxLog *inbox = flow_inbox_open(PG_GETARG_INT32(1), PG_GETARG_INT32(0), false);
	RowBuffer *buffer = find_buffer(inbox);

	MemoryContextSwitchTo(caller);
	save_contents(buffer);
	write_chunk(buffer, false, PG_GETARG_TIMESTAMPTZ(2));
	PG_RETURN_VOID();
}
