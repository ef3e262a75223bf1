/*
 * check.h
 *		Finding the rows that a table is sure to refuse, without writing them.
 */
#ifndef FLOW_CHECK_H
#define FLOW_CHECK_H

#include "access/tupdesc.h"

typedef struct FlowRowCheck FlowRowCheck;

extern FlowRowCheck *flow_row_check_create(Oid relid, TupleDesc row_desc, bool fills_nulls);
extern void flow_row_check(FlowRowCheck *check, const Datum *values, const bool *nulls);

#endif /* FLOW_CHECK_H */
