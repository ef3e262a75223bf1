/*
 * dedup.h
 *		The keys that a source with dedup_by has seen.
 */
#ifndef FLOW_DEDUP_H
#define FLOW_DEDUP_H

#include "base/plan.h"
#include "base/watch.h"
#include "data/key.h"

typedef struct FlowDedup FlowDedup;

extern FlowDedup *flow_dedup_create(const FlowPipeline *pipeline, const Jsonb *plan,
									TupleDesc key_desc, FlowWatchList *watches);
extern void flow_dedup_begin(FlowDedup *dedup, int64 position, Size memory_limit);
extern bool flow_dedup_has_seen(FlowDedup *dedup, const FlowVector *keys, int row,
								TimestampTz arrival);
extern void flow_dedup_end(FlowDedup *dedup, int64 position);

/* Between epochs: the size of its cache, and dropping that. */
extern Size flow_dedup_memory(const FlowDedup *dedup);
extern void flow_dedup_forget(FlowDedup *dedup);

#endif /* FLOW_DEDUP_H */
