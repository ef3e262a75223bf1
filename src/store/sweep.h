/*
 * sweep.h
 *		The keys of a state table, in the order of its primary key.
 */
#ifndef FLOW_SWEEP_H
#define FLOW_SWEEP_H

#include "store/keyed.h"

typedef struct FlowSweep FlowSweep;

extern FlowSweep *flow_sweep_begin(FlowStore *store, Oid relid, Datum after);
extern bool flow_sweep_next(FlowSweep *sweep, FlowEntry **entry);
extern Datum flow_sweep_end(FlowSweep *sweep);

#endif /* FLOW_SWEEP_H */
