/*
 * source.h
 *		A source, as the one writer of its log sees it.
 */
#ifndef FLOW_SOURCE_H
#define FLOW_SOURCE_H

#include "base/meter.h"
#include "base/plan.h"
#include "base/watch.h"
#include "core/watermark.h"
#include "io/dedup.h"
#include "io/status.h"
#include "store/log.h"

/* What a FlowLogStatus says of a source. */
typedef struct FlowSourceStatus
{
	bool opened;
	bool ended;
	int64 position; /* of the next chunk */
	int64 messages;
	int64 duplicates;
	FlowRate rate;
	int64 read_to; /* by all its readers */
	bool is_read;  /* that is its end */
	TimestampTz arrival;
	TimestampTz scanned_at; /* with a connector, what it has caught up with */
	FlowSourceTime time;

	/* What the jobs after it wait for; FLOW_TIME_MAX for nothing. */
	TimestampTz await_event;
	TimestampTz await_clock;

	/* From its plan, in microseconds; 0 for none. */
	int64 rescan_every;
	int64 max_drift;
	bool has_connector;
} FlowSourceStatus;

typedef struct FlowSource
{
	int32 id;
	char *name;
	const FlowPipeline *pipeline;
	char *search_path;
	Oid relid;	 /* the table or queue, */
	char *query; /* or this, */
	bool has_connector;
	bool backfill;
	Expr *backfill_where; /* or NULL */
	bool finite;		  /* it ends with its backfill */
	FlowLog *log;
	TupleDesc row_desc;
	int *stored_columns;

	/*
	 * Its rows' event time is a column, an expression or neither.  If it is in the
	 * rows that a handler emits, then that job keeps "status.time", not the intake.
	 */
	char *time_column;
	Expr *time_expr;
	bool timed_by_handler;
	Expr *skip_if;
	List *dedup_by;
	FlowDedup *dedup;	  /* or NULL */
	TupleDesc timed_desc; /* the stream's columns, the event time, the flags and dedup_by */

	FlowSourceStatus status;

	bool changed;
} FlowSource;

static inline bool
flow_source_is_timed(const FlowSource *source)
{
	return source->time_column != NULL || source->time_expr != NULL;
}

/* May it mark rows as skipped? */
static inline bool
flow_source_skips(const FlowSource *source)
{
	return source->skip_if != NULL || source->dedup_by != NIL;
}

#define flow_source_times(source, batch) (&(batch)->columns[(source)->row_desc->natts])
#define flow_source_flags(source, batch) ((batch)->columns[(source)->row_desc->natts + 1].values)
#define flow_source_keys(source, batch) (&(batch)->columns[(source)->row_desc->natts + 2])

extern FlowSourceStatus flow_source_status(const FlowLogStatus *log);
extern TimestampTz flow_source_drift_limit(const FlowSourceStatus *source, List *all);
extern TimestampTz flow_source_next_tick(const FlowSourceStatus *status, TimestampTz awaited);

extern FlowSource *flow_source_create(const FlowPipeline *pipeline, const FlowRecord *part,
									  FlowWatchList *watches);
extern void flow_source_store(FlowSource *source);
extern void flow_source_evaluate(const FlowSource *source, FlowBatch *batch, Datum flags);
extern void flow_source_dedup(FlowSource *source, FlowBatch *batch, int row, TimestampTz arrival);
extern void flow_source_pack_results(const FlowSource *source, FlowChunk *chunk,
									 const FlowBatch *batch);
extern void flow_source_pack(void *arg, FlowChunk *part, const FlowBatch *rows);
extern void flow_source_append(FlowSource *source, FlowChunk *chunk, bool stored);

#endif /* FLOW_SOURCE_H */
