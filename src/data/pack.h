/*
 * pack.h
 *		Vectors to and from ordinary one-dimensional arrays.
 */
#ifndef FLOW_PACK_H
#define FLOW_PACK_H

#include "data/batch.h"
#include "utils/array.h"

extern ArrayType *flow_pack_plain(const FlowVector *vector, int nrows, Oid element_type,
								  char typalign);
extern Datum flow_pack(const FlowVector *vector, int nrows, Oid element_type, char typalign);
extern Datum flow_pack_times(const Datum *times, int nrows);
extern Datum flow_pack_column(const FlowBatch *batch, int column);
extern Datum flow_pack_flags(const FlowBatch *batch, int column);
extern void flow_unpack_later(FlowBatch *batch, int column, Datum stored);
extern void flow_unpack(FlowBatch *batch, int column, Datum array);

#endif /* FLOW_PACK_H */
