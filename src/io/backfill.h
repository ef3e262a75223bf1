/*
 * backfill.h
 *		Opening a source: logging the rows that it begins with.
 */
#ifndef FLOW_BACKFILL_H
#define FLOW_BACKFILL_H

#include "core/epoch.h"
#include "io/source.h"

extern bool flow_backfill_is_quick(const FlowSource *source);
extern void flow_backfill(FlowSource *source, const FlowEpoch *epoch, TimestampTz last_arrival);

extern void flow_rescan(FlowSource *source, const FlowEpoch *epoch);

#endif /* FLOW_BACKFILL_H */
