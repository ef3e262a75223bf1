/*
 * cut.h
 *		Taking a backfill's rows out of its source's inbox.
 */
#ifndef FLOW_CUT_H
#define FLOW_CUT_H

#include "io/source.h"

extern TimestampTz flow_cut_inbox(const FlowSource *source, Snapshot snapshot);

#endif /* FLOW_CUT_H */
