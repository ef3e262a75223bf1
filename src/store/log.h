/*
 * log.h
 *		A stored stream's table of chunks: its inbox and its log.
 *
 * Producers write chunks under a negated ticket; those are the inbox.  The
 * intake gives each a position from 0 up, and so appends it to the log, by an
 * UPDATE that leaves its toasted arrays where they are.
 *
 * A computation's stream has a log too.  Its jobs stage chunks in the inbox, and
 * append them as they commit.
 *
 * A chunk takes a position for each row and one more for its mark, at which the
 * header's watermark takes effect.  The next chunk follows with no gap.
 *
 * The table also holds slices of chunks (store/slice.c), far beyond those positions, and
 * between the two the last chunks that were trimmed, for flow.peek().
 */
#ifndef FLOW_LOG_H
#define FLOW_LOG_H

#include "access/htup.h"
#include "data/batch.h"
#include "storage/lockdefs.h"
#include "utils/snapshot.h"
#include "utils/timestamp.h"

#define FLOW_FIRST_SLICE (INT64CONST(1) << 62)

/* A chunk that is kept has this added to its position. */
#define FLOW_FIRST_KEPT (INT64CONST(1) << 61)
#define FLOW_LAST_KEPT (FLOW_FIRST_SLICE - 1)
#define FLOW_KEPT_ROWS 20

/* Arrays are 0 where absent, and may be toasted. */
typedef struct FlowChunk
{
	int64 position;
	int32 nrows;

	/* Inbox: only a transaction's last chunk has this, the tickets of its others. */
	Datum spilled;

	TimestampTz arrival; /* at the mark, and of all rows if there is no array */
	Datum arrivals;

	/* Event times are in a column, else in this array, else the arrival times. */
	char *time_column;
	Datum event_times;
	TimestampTz greatest; /* of the source so far */
	int64 lag;			  /* the source's out_of_orderness */

	TimestampTz watermark; /* at the mark; in the inbox, one that a producer declared */
	Datum watermarks;	   /* as each row is delivered */

	/*
	 * Readers merge a backfill's chunks by event time.  None after this one has
	 * a row before "unread_from".  The watermark at time t is the lesser of
	 * t - lag and "watermark".
	 */
	bool backfill;
	TimestampTz unread_from;

	/* These three are only where some row needs them; data/message.h says what they hold. */
	Datum flags;
	Datum origins;
	Datum paths;

	bool continues; /* the next chunk is of the same transaction or backfill */
	bool idle;		/* never had a row, and holds no reader back */
	bool ended;

	/* A sliced chunk has no arrays but this one, of its slices' positions. */
	Datum slices;
	int32 slicing;
	List *unstored; /* those slices, until it is inserted */
	Datum offsets;	/* in a slice */

	Datum *arrays; /* one for each data column of the table; NULL if no rows */
	ItemPointerData tid;
} FlowChunk;

typedef struct FlowLog
{
	int32 id;
	Oid relid;
	Oid index;
	TupleDesc table_desc;
	TupleDesc stored_desc;		 /* a row of the data columns' element types */
	Oid *element_types;			 /* of the arrays; "stored_desc" has their base types */
	int rest_column;			 /* the data column that holds those that did not fit, or -1 */
	TupleDesc rest_desc;		 /* they follow the table's in "stored_desc" */
	struct FlowSlicing *slicing; /* if a writer has loaded it, and there is one */
} FlowLog;

static inline int64
flow_chunk_mark(const FlowChunk *chunk)
{
	return chunk->position + chunk->nrows;
}

static inline int64
flow_inbox_position(TimestampTz ticket)
{
	return -ticket;
}

static inline TimestampTz
flow_chunk_ticket(const FlowChunk *chunk)
{
	return -chunk->position;
}

extern FlowLog *flow_log_open(int32 source, LOCKMODE lockmode);
extern int *flow_log_match_columns(const FlowLog *log, TupleDesc row_desc);

extern FlowChunk flow_chunk_empty(void);
extern void flow_chunk_pack(const FlowLog *log, FlowChunk *chunk, const FlowBatch *batch,
							int ncolumns, const int *stored_columns);
extern void flow_chunk_unpack(const FlowLog *log, const FlowChunk *chunk, FlowBatch *batch,
							  TupleDesc row_desc, const int *stored_columns);
extern Datum *flow_chunk_arrays(const FlowLog *log, const FlowChunk *chunk);
extern HeapTuple flow_chunk_to_tuple(const FlowLog *log, const FlowChunk *chunk);
extern void flow_chunk_from_tuple(const FlowLog *log, HeapTuple tuple, FlowChunk *chunk);

extern bool flow_log_fetch(const FlowLog *log, Snapshot snapshot, int64 position, FlowChunk *chunk);
extern bool flow_inbox_next(const FlowLog *log, Snapshot snapshot, TimestampTz after,
							FlowChunk *chunk);
extern bool flow_inbox_next_transaction(const FlowLog *log, Snapshot snapshot, TimestampTz after,
										FlowChunk *chunk);
extern TimestampTz flow_inbox_last_ticket(const FlowLog *log, Snapshot snapshot, TimestampTz after);
extern void flow_log_fetch_slice(const FlowLog *log, Snapshot snapshot, int64 position,
								 FlowChunk *slice);
extern int64 flow_log_last_slice(const FlowLog *log);

extern void flow_log_insert(const FlowLog *log, FlowChunk *chunk);
extern void flow_log_stage(const FlowLog *log, FlowChunk *chunk);
extern FlowChunk flow_log_staged(const FlowLog *log, int64 position);
extern void flow_log_update(const FlowLog *log, FlowChunk *chunk);
extern void flow_log_delete(const FlowLog *log, Snapshot snapshot, FlowChunk *chunk);
extern List *flow_log_latest(const FlowLog *log, Snapshot snapshot, int64 rows);
extern TimestampTz flow_log_trim(const FlowLog *log, Snapshot snapshot, int64 *from, int64 before,
								 TimestampTz keep_from, TimestampTz *last_trimmed);

#endif /* FLOW_LOG_H */
