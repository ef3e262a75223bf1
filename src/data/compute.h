/*
 * compute.h
 *		Users' expressions over the rows of a batch.
 *
 * Each is over the batch's leading columns, which "row_desc" describes.
 */
#ifndef FLOW_COMPUTE_H
#define FLOW_COMPUTE_H

#include "data/batch.h"

extern void flow_compute(FlowBatch *batch, int column, Expr *expr, TupleDesc row_desc);
extern void flow_compute_default(FlowBatch *batch, TupleDesc row_desc, int column);
extern void flow_compute_flagging(FlowBatch *batch, int column, Expr *expr, TupleDesc row_desc,
								  Datum *flags, int16 failed);
extern void flow_compute_skipped(FlowBatch *batch, int flags_column, Expr *skip_if,
								 TupleDesc row_desc, int16 failed);
extern void flow_compute_again(const FlowBatch *batch, int row, Expr *expr, TupleDesc row_desc);

#endif /* FLOW_COMPUTE_H */
