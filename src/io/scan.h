/*
 * scan.h
 *		Packing whole tables into chunks, in parallel.
 */
#ifndef FLOW_SCAN_H
#define FLOW_SCAN_H

#include "io/source.h"
#include "storage/dsm.h"
#include "storage/shm_toc.h"

/* What a backfill needs to know of a chunk, without unpacking it. */
typedef struct FlowChunkNote
{
	int64 sequence; /* its place in the order of reading */
	TimestampTz least;
	TimestampTz newest; /* these three as in FlowSourceTime */
	TimestampTz greatest;
	int64 future_messages;
} FlowChunkNote;

typedef void (*FlowChunkCallback)(void *arg, FlowChunk *chunk, const FlowChunkNote *note);

extern FlowChunkNote flow_chunk_note(const FlowVector *times, int nrows, TimestampTz arrival,
									 int64 sequence);
extern void flow_scan_heaps(const FlowSource *source, List *heaps, TimestampTz arrival,
							int nworkers, FlowChunkCallback callback, void *arg);
extern PGDLLEXPORT void flow_scan_worker_main(dsm_segment *segment, shm_toc *toc);

/* A backfill's chunks suit the most slices, so that its ids do not depend on partitions. */
static inline bool
flow_scan_batch_is_full(const FlowBatch *batch)
{
	return batch->nrows >= 4 * FLOW_BATCH_ROWS || batch->bytes >= 4 * FLOW_BATCH_BYTES;
}

#endif /* FLOW_SCAN_H */
