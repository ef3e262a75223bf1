/*
 * feed.h
 *		Reading a connector's records into a source's log.
 */
#ifndef FLOW_FEED_H
#define FLOW_FEED_H

#include "core/epoch.h"
#include "io/source.h"

typedef struct FlowFeed FlowFeed;

extern FlowFeed *flow_feed_create(FlowSource *source);
extern bool flow_feed_begin(FlowFeed *feed, const FlowEpoch *epoch);
extern bool flow_feed_has_record(FlowFeed *feed, const FlowEpoch *epoch);
extern bool flow_feed_await_record(FlowFeed *feed, const FlowEpoch *epoch);
extern int flow_feed_read_chunk(FlowFeed *feed, TimestampTz arrival, int64 most);
extern bool flow_feed_needs_mark(FlowFeed *feed);
extern TimestampTz flow_feed_catch_up(FlowFeed *feed, TimestampTz wanted_at);
extern void flow_feed_end(FlowFeed *feed, FlowEpoch *epoch);
extern bool flow_feed_has_news(FlowFeed *feed);

#endif /* FLOW_FEED_H */
