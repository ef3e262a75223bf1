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
	TupleDesc desc;			/* the log's "stored_desc" and, with changes, the row's flags */
	TupleDesc put_off_desc; /* that, and a FlowChangeOrigin */
} FlowInboxLog;

/* A row that a source with changes has captured, and where that stands among nested statements. */
typedef struct FlowChangeOrigin
{
	int32 vl_len_; /* so that a batch can hold it */
	int depth;	   /* of triggers */
	CommandId command;
	Oid relid;
	ItemPointerData tid;
	CommandId creator; /* of an old row that this transaction wrote; else InvalidCommandId */
} FlowChangeOrigin;

extern void flow_inbox_install(void);
extern FlowInboxLog *flow_inbox_open(int32 source, int32 pipeline, bool has_changes);
extern void flow_inbox_add(const FlowInboxLog *inbox, const Datum *values, const bool *nulls);
extern void flow_inbox_add_change(const FlowInboxLog *inbox, const Datum *values, const bool *nulls,
								  const FlowChangeOrigin *origin);
extern void flow_inbox_close(int32 source);
extern void flow_inbox_close_pipeline(int32 pipeline);

#endif /* FLOW_INBOX_H */
