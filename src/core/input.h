/*
 * input.h
 *		One partition's place in the log of one of its inputs.
 */
#ifndef FLOW_INPUT_H
#define FLOW_INPUT_H

#include "core/cursor.h"
#include "core/epoch.h"
#include "core/throttle.h"
#include "data/reorder.h"
#include "store/log.h"

/* A fused stage's input has only the first group of fields. */
struct FlowInput
{
	char *stream;
	int index; /* among the stage's inputs */
	TupleDesc row_desc;
	Expr *skip_if;		   /* or NULL */
	TimestampTz watermark; /* as of the current message */
	Size row_size;		   /* the mean in the latest chunk */
	int64 read_time;	   /* microseconds, until the job takes them */
	bool in_order;
	bool sets_aside; /* what its source could not give a time */

	FlowLog *log;
	bool is_source;
	bool has_changes; /* then a message has its old row after its key */
	int *stored_columns;
	const FlowKeyType *key_type;
	List *key_exprs;
	FlowKeyRange range;
	int32 slicing; /* the one that is by its key, or 0 */
	bool spread;   /* with no key, rows go to any partition */
	int priority;
	FlowThrottle *throttle; /* or NULL */
	TupleDesc message_desc;
	MemoryContext context;
	FlowCursor cursor;

	/* What the intake computes for a source's rows; see flow_input_enter_source(). */
	char *source_path;
	Expr *source_skip_if;
	Expr *source_time;
	List *source_keys;

	/* The chunk at the cursor, if "loaded".  Its arrays are not valid. */
	bool loaded;
	bool exhausted; /* this epoch's snapshot has no further chunk */
	bool paused;	/* for this epoch, as an output that depends on it is full */
	FlowChunk chunk;
	FlowBatch *batch;
	int *direct; /* the partition's rows that are delivered in log order */
	int ndirect;
	int next_direct;
	int *to_hold; /* those that are delivered in time order, once the mark is reached */
	int nto_hold;

	int64 next_chunk; /* the position after the last mark that was reached */
	int64 last_chunk; /* and that mark's chunk, or -1 */
	FlowChunk mark;	  /* the last header that took effect */
	FlowReorder *held;
	List *held_chunks;

	/* Or NULL: the held row that was delivered last, if the cursor does not say so yet. */
	const FlowBatch *released_batch;
	int released_row;
};

#define flow_message_field(message, field) flow_field((message)->batch, field)[(message)->row]
#define flow_message_has_flag(message, flag) \
	((DatumGetInt16(flow_message_field(message, FLOW_FIELD_FLAGS)) & (flag)) != 0)

#define flow_old_row_column(input) ((input)->row_desc->natts + (input)->key_type->ncolumns)

extern FlowInput *flow_input_describe(const Jsonb *plan, FlowWatchList *watches);
extern void flow_input_open(FlowInput *input, const Jsonb *plan, FlowWatchList *watches);
extern void flow_input_compute(const FlowInput *input, FlowBatch *batch);
extern int flow_input_enter_source(FlowInput *input);
extern bool flow_input_load(FlowInput *input, Snapshot snapshot, TimestampTz watermark);
extern void flow_input_reach_mark(FlowInput *input, Size memory_limit);
extern void flow_input_replay(FlowInput *input, Snapshot snapshot, Size memory_limit);
extern void flow_input_note_released(FlowInput *input);
extern bool flow_input_store(FlowInput *input);

/* change.c */
extern void flow_input_pair_changes(const FlowInput *input, FlowBatch *batch);
extern Datum flow_message_old_row(const FlowMessage *message);

#endif /* FLOW_INPUT_H */
