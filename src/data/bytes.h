/*
 * bytes.h
 *		Bytes from and for the outside, whose text is UTF-8.
 */
#ifndef FLOW_BYTES_H
#define FLOW_BYTES_H

#include "base/catalog.h"
#include "flow.h"

extern FlowBytes flow_bytes_of(Datum varlena);
extern FlowBytes flow_bytes_of_text(const char *text, int size);
extern FlowArg flow_arg_bytes(FlowBytes bytes);
extern char *flow_bytes_to_text(FlowBytes bytes);
extern Jsonb *flow_bytes_to_jsonb(FlowBytes bytes);

#endif /* FLOW_BYTES_H */
