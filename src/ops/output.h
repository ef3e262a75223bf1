/*
 * output.h
 *		The rows that a job has emitted and not yet written.
 */
#ifndef FLOW_OUTPUT_H
#define FLOW_OUTPUT_H

#include "core/epoch.h"
#include "data/convert.h"
#include "flow.h"

typedef struct FlowTally
{
	int64 messages;
	int64 bytes;
} FlowTally;

typedef struct FlowOutput
{
	char *stream;
	TupleDesc desc;
	TupleDesc message_desc; /* if a writer takes messages; else its batches are of bare rows */
	List *writers;			/* of FlowWriter */
	Bitmapset *depends_on;	/* the stage's ports that may emit to it */
	Bitmapset *domains;		/* its columns whose NULLs need a check */
	FlowTally *sent;		/* in this epoch, for each port */
	FlowRow *row;			/* for C handlers; made when first needed */

	/* These last for an epoch at most. */
	FlowBatch *batch;
	int first_to_write; /* of its rows */
	int nto_write;
	List *converters;
} FlowOutput;

typedef struct FlowPendingRow
{
	FlowOutput *output;
	int port;
	int row; /* of the output's batch */
} FlowPendingRow;

typedef struct FlowOutputs
{
	List *outputs;
	List *writers;	   /* of them all */
	bool share_target; /* two of them write to the same place */
	const FlowEpoch *epoch;
	MemoryContext epoch_context;

	FlowPendingRow *pending; /* in the order of emission */
	int count;
	int capacity;
	bool full;
	int64 passed_on; /* to other stages, in this epoch */
} FlowOutputs;

extern FlowOutputs *flow_outputs_create(List *outputs, int nports);
extern void flow_outputs_begin(FlowOutputs *outputs, FlowEpoch *epoch);
extern bool flow_outputs_stall(const FlowOutputs *outputs, int port);
extern FlowOutput *flow_outputs_find(const FlowOutputs *outputs, const char *stream);
extern const FlowConverter *flow_output_convert(FlowOutputs *outputs, FlowOutput *output,
												TupleDesc desc, const Datum *values,
												const bool *nulls);
extern void flow_outputs_add(FlowOutputs *outputs, FlowOutput *output, int port,
							 const Datum *values, const bool *nulls);
extern void flow_outputs_truncate(FlowOutputs *outputs, int count);
extern void flow_outputs_check(const FlowOutputs *outputs, int first);
extern void flow_outputs_write(FlowOutputs *outputs, int first, int end);
extern void flow_outputs_discard(FlowOutputs *outputs);
extern void flow_outputs_drain(FlowOutputs *outputs);
extern void flow_outputs_settle(const FlowOutputs *outputs);
extern void flow_outputs_end_trial(const FlowOutputs *outputs);
extern void flow_outputs_flush(FlowOutputs *outputs);
extern bool flow_output_publish(FlowOutput *output, const FlowProgress *progress);

#endif /* FLOW_OUTPUT_H */
