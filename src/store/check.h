/*
 * check.h
 *		Finding the rows that a table is sure to refuse, without writing them.
 */
#ifndef FLOW_CHECK_H
#define FLOW_CHECK_H

#include "executor/tuptable.h"

typedef struct FlowRowCheck FlowRowCheck;

extern FlowRowCheck *flow_row_check_create(Oid relid, TupleDesc row_desc, bool fills_nulls);
extern bool flow_row_check_knows(const FlowRowCheck *check, int attnum);
extern bool flow_row_check_knows_all(const FlowRowCheck *check, Node *expr);
extern TupleTableSlot *flow_row_check(FlowRowCheck *check, const Datum *values, const bool *nulls);

#endif /* FLOW_CHECK_H */
