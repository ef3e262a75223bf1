/*
 * transfer.h
 *		Moving a transaction from a source's inbox to its log.
 */
#ifndef FLOW_TRANSFER_H
#define FLOW_TRANSFER_H

#include "io/source.h"

typedef struct FlowTransfer
{
	FlowSource *source;

	/* The small transactions joined so far.  The batch is of "timed_desc". */
	FlowBatch *joined;
	Datum *arrivals;
	Datum *watermarks;
} FlowTransfer;

extern void flow_transfer(FlowTransfer *transfer, FlowChunk *closing, Snapshot snapshot,
						  TimestampTz arrival, MemoryContext epoch_context);
extern void flow_transfer_flush(FlowTransfer *transfer);

#endif
