/*
 * output.h
 *		The rows that a job has emitted and not yet written.
 */
#ifndef FLOW_OUTPUT_H
#define FLOW_OUTPUT_H

#include "core/epoch.h"
#include "flow.h"

typedef struct FlowOutput
{
	char *stream;
	TupleDesc desc;
	List *writers; /* of FlowWriter */
	FlowRow *row;  /* for C handlers; made when first needed */

	/* These last for an epoch at most. */
	FlowBatch *batch;
	int nwritten; /* of its rows */
	List *converters;
} FlowOutput;

typedef struct FlowOutputs
{
	List *outputs;
	bool share_target; /* two of them write to the same place */
	MemoryContext epoch_context;

	/* The output of each pending row, in the order of emission. */
	FlowOutput **order;
	int count;
	int capacity;
	bool full;
	int64 written; /* in this epoch */
} FlowOutputs;

extern FlowOutputs *flow_outputs_create(List *outputs);
extern void flow_outputs_begin(FlowOutputs *outputs);
extern FlowOutput *flow_outputs_find(const FlowOutputs *outputs, const char *stream);
extern void flow_outputs_add(FlowOutputs *outputs, FlowOutput *output, TupleDesc desc,
							 const Datum *values, const bool *nulls);
extern void flow_outputs_truncate(FlowOutputs *outputs, int count);
extern void flow_outputs_drain(FlowOutputs *outputs);

#endif /* FLOW_OUTPUT_H */
