/*
 * input.h
 *		One partition's place in the log of one of its inputs.
 */
#ifndef FLOW_INPUT_H
#define FLOW_INPUT_H

#include "base/watch.h"
#include "core/epoch.h"
#include "data/reorder.h"
#include "store/log.h"

/* A batch of messages has the stream's columns, the key's, and then these. */
typedef enum FlowMessageField
{
	FLOW_FIELD_EVENT_TIME,
	FLOW_FIELD_ARRIVAL,
	FLOW_FIELD_POSITION,
	FLOW_FIELD_HASH,
	FLOW_FIELD_BACKFILL,
	FLOW_FIELDS
} FlowMessageField;

/* What flow.cursor stores.  All else is rebuilt by reading the log again. */
typedef struct FlowCursor
{
	int64 position;	   /* of the next row or mark */
	int64 replay_from; /* the first chunk that is still needed */
	bool releasing;	   /* at a mark that has taken effect, with held rows still due */

	/* Held rows up to this one have been delivered. */
	TimestampTz released_time;
	int64 released_position;
} FlowCursor;

struct FlowInput
{
	char *stream;
	int32 source;
	int index; /* among the job's inputs */
	FlowLog *log;
	TupleDesc row_desc;
	int *stored_columns;
	const FlowKeyType *key_type;
	List *key_exprs;
	FlowKeyRange range;
	bool spread; /* with no key, rows go to any partition */
	bool in_order;
	TupleDesc message_desc;
	int first_field;
	MemoryContext context;

	FlowCursor cursor;
	FlowCursor stored;

	/* The chunk at the cursor, if "loaded".  Its arrays are not valid. */
	bool loaded;
	bool exhausted; /* this epoch's snapshot has no further chunk */
	FlowChunk chunk;
	FlowBatch *batch;
	const Datum *watermarks;
	int *direct; /* the partition's rows that are delivered in log order */
	int ndirect;
	int next_direct;
	int *to_hold; /* those that are delivered in time order, once the mark is reached */
	int nto_hold;

	FlowChunk mark; /* the header of the last chunk whose mark was reached */
	bool opened;	/* there was one */
	TimestampTz watermark;
	FlowReorder *held;
	List *held_chunks;
};

#define flow_input_field(input, batch, field) \
	((batch)->columns[(input)->first_field + (field)].values)
#define flow_message_field(message, field) \
	flow_input_field((message)->input, (message)->batch, field)[(message)->row]

extern FlowInput *flow_input_create(const Jsonb *plan, const FlowKeyType *key_type,
									FlowKeyRange range, FlowWatchList *watches);
extern bool flow_input_load(FlowInput *input, Snapshot snapshot, TimestampTz watermark);
extern void flow_input_reach_mark(FlowInput *input, Size memory_limit);
extern void flow_input_replay(FlowInput *input, Snapshot snapshot, Size memory_limit);
extern void flow_input_settle(FlowInput *input);

#endif /* FLOW_INPUT_H */
