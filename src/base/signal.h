/*
 * signal.h
 *		Waking the processes that wait for something to be committed.
 */
#ifndef FLOW_SIGNAL_H
#define FLOW_SIGNAL_H

#include "base/shmem.h"

typedef enum FlowSignalKind
{
	FLOW_SIGNAL_CONFIG,	  /* a pipeline or the set of workers changed; the id is 0 */
	FLOW_SIGNAL_INBOX,	  /* the pipeline's intake may have work */
	FLOW_SIGNAL_LOG,	  /* the log or outbox of that part grew, or its companions changed */
	FLOW_SIGNAL_PROGRESS, /* one of its epochs ended */
	FLOW_SIGNAL_HURRY,	  /* a session has begun to wait; the id is a flow_name_id() */
	FLOW_SIGNAL_RETRY,	  /* someone wants to know if it still fails */
	FLOW_SIGNAL_WANTED,	  /* someone waits for its epochs to end */
	FLOW_SIGNAL_LAUNCHER, /* the database needs workers; at commit only */
} FlowSignalKind;

typedef struct FlowListener
{
	FlowChannel *channel;
	uint32 seen;
} FlowListener;

extern void flow_signal_install(void);
extern void flow_signal(Oid database, FlowSignalKind kind, int32 id);
extern void flow_signal_at_commit(FlowSignalKind kind, int32 id);
extern int32 flow_name_id(const char *pipeline);
extern FlowListener flow_listen(FlowSignalKind kind, int32 id);
extern bool flow_listener_heard(FlowListener *listener);

#endif /* FLOW_SIGNAL_H */
