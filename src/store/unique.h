/*
 * unique.h
 *		Finding the rows that a table's unique indexes are sure to refuse, without writing them.
 */
#ifndef FLOW_UNIQUE_H
#define FLOW_UNIQUE_H

#include "store/check.h"

typedef struct FlowUniqueCheck FlowUniqueCheck;

extern FlowUniqueCheck *flow_unique_check_create(Oid relid, const FlowRowCheck *columns);
extern void flow_unique_check(FlowUniqueCheck *check, TupleTableSlot *row, int place);
extern void flow_unique_check_restart(FlowUniqueCheck *check);

#endif /* FLOW_UNIQUE_H */
