/*
 * decode.h
 *		From a connector's record to a row.
 */
#ifndef FLOW_DECODE_H
#define FLOW_DECODE_H

#include "access/tupdesc.h"
#include "flow.h"

typedef struct FlowDecoder FlowDecoder;

extern FlowDecoder *flow_decoder_create(const Jsonb *plan, TupleDesc row_desc);
extern bool flow_decode(FlowDecoder *decoder, const FlowEnvelope *envelope, Datum *values,
						bool *nulls);

#endif /* FLOW_DECODE_H */
