/*
 * partial.h
 *		Aggregates that sum up any number of rows in one typed value.
 */
#ifndef FLOW_PARTIAL_H
#define FLOW_PARTIAL_H

#include "window/operand.h"

/* Functions here take an array of these, one for each aggregate. */
typedef struct FlowPartial
{
	Datum value;
	int64 carry; /* of a sum of bigints: what is yet to be added to the numeric */
	bool isnull;
} FlowPartial;

/* The aggregates, ready to run for an epoch. */
typedef struct FlowAggregator FlowAggregator;

extern Oid flow_partial_type(Aggref *aggref);
extern FlowAggregator *flow_aggregator_prepare(List *aggrefs, FlowInputRow *input,
											   MemoryContext scratch);

/*
 * "home" is the context that has the values of "partials".  All else is allocated in
 * the current one.
 */
extern void flow_partials_init(const FlowAggregator *aggregator, FlowPartial *partials,
							   MemoryContext home);
extern void flow_partials_advance(const FlowAggregator *aggregator, FlowPartial *partials,
								  MemoryContext home);
extern void flow_partials_combine(const FlowAggregator *aggregator, FlowPartial *partials,
								  MemoryContext home, const FlowPartial *later);
extern void flow_partials_copy(const FlowAggregator *aggregator, FlowPartial *partials,
							   MemoryContext home, const FlowPartial *from);
extern void flow_partials_free(const FlowAggregator *aggregator, FlowPartial *partials);

extern void flow_partials_to_row(const FlowAggregator *aggregator, const FlowPartial *partials,
								 Datum *values, bool *nulls);
extern void flow_partials_finish(const FlowAggregator *aggregator, const FlowPartial *partials,
								 Datum *values, bool *nulls);

#endif /* FLOW_PARTIAL_H */
