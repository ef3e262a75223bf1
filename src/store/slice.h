/*
 * slice.h
 *		Chunks whose rows are stored in slices, by the hash of a reader's key.
 */
#ifndef FLOW_SLICE_H
#define FLOW_SLICE_H

#include "data/key.h"
#include "store/log.h"

/* A row of flow.slicing. */
typedef struct FlowSlicing
{
	int32 id;
	int partitions;
	FlowKeyType *key_type;
	int stored_columns[FLOW_MAX_KEY_COLUMNS];
} FlowSlicing;

/* Packs all that a chunk, or a slice of one, holds of each row. */
typedef void (*FlowPacker)(void *arg, FlowChunk *part, const FlowBatch *rows);

extern void flow_log_load_slicing(FlowLog *log);
extern bool flow_log_batch_is_full(const FlowLog *log, const FlowBatch *batch);
extern void flow_chunk_slice(const FlowLog *log, FlowChunk *chunk, const FlowBatch *batch,
							 const int *stored_columns, FlowPacker pack, void *arg);
extern List *flow_chunk_parts(const FlowLog *log, Snapshot snapshot, FlowChunk *chunk,
							  FlowKeyRange range);
extern int *flow_part_offsets(const FlowChunk *part);

#endif /* FLOW_SLICE_H */
