/*
 * source.h
 *		A source, as the one writer of its log sees it.
 */
#ifndef FLOW_SOURCE_H
#define FLOW_SOURCE_H

#include "base/catalog.h"
#include "base/plan.h"
#include "base/watch.h"
#include "core/watermark.h"
#include "store/log.h"

typedef struct FlowSource
{
	int32 id;
	char *name;
	const FlowPipeline *pipeline;
	char *search_path;
	Oid relid;	 /* the table or queue, */
	char *query; /* or else this */
	bool backfill;
	bool finite;
	FlowLog *log;
	TupleDesc row_desc;
	int *stored_columns;

	/* The event time is a column, an expression or neither. */
	char *time_column;
	Expr *time_expr;
	TupleDesc timed_desc; /* the stream's columns and then the event time */

	/* What flow.source stores. */
	bool opened;
	bool ended;
	int64 position; /* of the next chunk */
	TimestampTz arrival;
	FlowSourceTime time;
	int64 new_messages;
	bool changed;

	/* What its readers wait for; FLOW_TIME_MAX for nothing. */
	TimestampTz await_event;
	TimestampTz await_clock;
} FlowSource;

extern FlowSource *flow_source_create(const FlowPipeline *pipeline, const FlowRecord *part,
									  FlowWatchList *watches);
extern List *flow_source_statuses(int32 pipeline);
extern FlowSourceTime flow_source_time(const FlowRecord *status);
extern void flow_source_load(FlowSource *source, const FlowRecord *status);
extern void flow_source_store(FlowSource *source);

extern const FlowVector *flow_source_event_times(const FlowSource *source, FlowBatch *batch);
extern void flow_source_pack_times(const FlowSource *source, FlowChunk *chunk,
								   const FlowBatch *batch);
extern void flow_source_append(FlowSource *source, FlowChunk *chunk, bool stored);

#endif /* FLOW_SOURCE_H */
