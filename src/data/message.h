/*
 * message.h
 *		Batches of messages, and their order.
 */
#ifndef FLOW_MESSAGE_H
#define FLOW_MESSAGE_H

#include "data/batch.h"

/* A batch of messages has the stream's columns, the key's if any, and then these. */
typedef enum FlowField
{
	FLOW_FIELD_EVENT_TIME, /* FLOW_TIME_MIN if it was NULL or infinite */
	FLOW_FIELD_ARRIVAL,
	FLOW_FIELD_WATERMARK, /* of its stream, when it is delivered */
	FLOW_FIELD_POSITION,  /* in its log */
	FLOW_FIELD_HASH,
	FLOW_FIELD_FLAGS,

	/*
	 * A message's id.  The origin is the position of the source row, or the time
	 * of the timer or visit, that it descends from.  The path has a step for each
	 * emit since, and is NULL for a source's own row.
	 */
	FLOW_FIELD_ORIGIN,
	FLOW_FIELD_PATH,
	FLOW_FIELDS
} FlowField;

#define FLOW_FLAG_LATE 1
#define FLOW_FLAG_BACKFILL 2
#define FLOW_FLAG_SKIPPED 4
#define FLOW_FLAG_BEGINS_TRANSACTION 8
#define FLOW_FLAG_FAILED_AT_SOURCE 16 /* its event time or skip_if raised an error */

/* Its key or skip_if raised one.  It may be any partition's, so it is given to all. */
#define FLOW_FLAG_UNKEYED 32
#define FLOW_FLAG_NULL_IN_KEY 64

/* A delete is logged as the old row, and an update as that and then the new; see core/change.c. */
#define FLOW_FLAG_OLD 128
#define FLOW_FLAG_NEW 256
#define FLOW_FLAG_CHANGE (FLOW_FLAG_OLD | FLOW_FLAG_NEW)
#define FLOW_FLAG_PAIRED 512 /* an old row that goes with the next, and is not delivered */

/* How many messages early a key's entry is asked of the CPU's cache. */
#define FLOW_LOOK_AHEAD 16

/* Where a message stands in event-time order.  Only its last field depends on chance. */
typedef struct FlowPlace
{
	TimestampTz time;
	int64 origin;
	text *path;
	int64 position;
} FlowPlace;

#define flow_field_column(batch, field) ((batch)->ncolumns - FLOW_FIELDS + (field))
#define flow_field(batch, field) ((batch)->columns[flow_field_column(batch, field)].values)

extern TupleDesc flow_message_desc(TupleDesc row_desc, TupleDesc key_desc);
extern int flow_path_compare(const text *a, const text *b);
extern char *flow_format_id(const char *stream, int64 origin, const char *path, int path_length);

static inline FlowPlace
flow_place_of(const FlowBatch *batch, int row)
{
	const FlowVector *fields = &batch->columns[flow_field_column(batch, 0)];

	return (FlowPlace){
		DatumGetTimestampTz(fields[FLOW_FIELD_EVENT_TIME].values[row]),
		DatumGetInt64(fields[FLOW_FIELD_ORIGIN].values[row]),
		(text *) DatumGetPointer(fields[FLOW_FIELD_PATH].values[row]),
		DatumGetInt64(fields[FLOW_FIELD_POSITION].values[row]),
	};
}

/* Before every message of that time. */
static inline FlowPlace
flow_place_before(TimestampTz time)
{
	return (FlowPlace){time, PG_INT64_MIN, NULL, -1};
}

static inline int
flow_place_compare(const FlowPlace *a, const FlowPlace *b)
{
	int order;

	if (a->time != b->time)
		return a->time < b->time ? -1 : 1;
	if (a->origin != b->origin)
		return a->origin < b->origin ? -1 : 1;
	order = a->path && b->path ? flow_path_compare(a->path, b->path) : 0;
	return order != 0 ? order : (a->position > b->position) - (a->position < b->position);
}

#endif /* FLOW_MESSAGE_H */
