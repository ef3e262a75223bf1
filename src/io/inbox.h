/*
 * inbox.h
 *		A producer's rows, on their way to the inboxes of sources.
 */
#ifndef FLOW_INBOX_H
#define FLOW_INBOX_H

#include "store/log.h"

/* Must last until the end of any transaction that adds rows with it. */
typedef struct FlowInboxLog
{
	int32 source;
	int32 pipeline;
	FlowLog *log;
	bool has_changes;
	TupleDesc desc; /* the log's "stored_desc" and, with changes, the row's flags */
} FlowInboxLog;

extern void flow_inbox_install(void);
extern FlowInboxLog *flow_inbox_open(int32 source, int32 pipeline, bool has_changes);
extern void flow_inbox_add(const FlowInboxLog *inbox, const Datum *values, const bool *nulls);
extern void flow_inbox_close(int32 source);
extern void flow_inbox_close_pipeline(int32 pipeline);

#endif /* FLOW_INBOX_H */
