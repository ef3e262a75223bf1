/*
 * epoch.h
 *		One transaction's worth of work, and the parts that take part in it.
 */
#ifndef FLOW_EPOCH_H
#define FLOW_EPOCH_H

#include <signal.h>

#include "base/time.h"
#include "base/watch.h"
#include "data/key.h"
#include "utils/snapshot.h"

typedef enum FlowOutcome
{
	FLOW_IDLE,	  /* nothing to do until a signal or "wake_at" */
	FLOW_MORE,	  /* stopped at a limit */
	FLOW_BLOCKED, /* a lock was taken; nothing was done */
	FLOW_CHANGED, /* a table's columns changed; assemble it again */
	FLOW_STALE,	  /* the pipeline has a new version */
} FlowOutcome;

/* What the driver, a worker or a session, tells an epoch and learns from it. */
typedef struct FlowEpoch
{
	TimestampTz now;	  /* the wall clock, or what stands in for it */
	bool mock_clock;	  /* rows arrive at "now", not when they were captured */
	bool idle_advance;	  /* may idle sources move their watermarks? */
	bool in_session;	  /* in a user's transaction, where it waits for locks */
	Snapshot inbox;		  /* NULL for a new snapshot */
	int64 max_deliveries; /* messages and timers */
	Size memory_limit;
	volatile sig_atomic_t out_of_time; /* set by the driver's timeout */

	bool progressed;	 /* it wrote something */
	TimestampTz wake_at; /* FLOW_TIME_MAX for never */

	/* These hold after an error too. */
	int64 deliveries;	 /* completed */
	bool delivering;	 /* the error came from the next one, not from a write */
	char *description;	 /* that one as JSON, if "max_deliveries" is 1 */
	MemoryContext notes; /* for "description"; NULL if none is wanted */
} FlowEpoch;

/* What a reader's position says about time. */
typedef struct FlowClocks
{
	TimestampTz watermark; /* the least of the inputs' */
	TimestampTz event;	   /* the same, but with in_order the time of the message due */
	TimestampTz system;	   /* messages have been read up to this arrival time */

	/* For the end of input: what these two clocks last showed, and the latest event. */
	TimestampTz last_event;
	TimestampTz last_system;
	TimestampTz greatest;
} FlowClocks;

typedef struct FlowInput FlowInput;

typedef struct FlowMessage
{
	FlowInput *input;
	const FlowBatch *batch; /* laid out as input.h says */
	int row;
	TimestampTz event_time;
	bool late;
} FlowMessage;

typedef struct FlowCounters
{
	int64 messages_in;
	int64 messages_out;
	int64 late_messages;
	int64 timers_fired;
	int64 dead_letters;
} FlowCounters;

typedef enum FlowClockKind
{
	FLOW_EVENT_TIME,
	FLOW_SYSTEM_TIME,
	FLOW_REAL_TIME,
} FlowClockKind;

/* What a job does with its messages.  All calls are in the owner's scope. */
typedef struct FlowOperator FlowOperator;
struct FlowOperator
{
	/* Takes locks that the job's watch list cannot.  Returns false if one is held. */
	bool (*lock)(FlowOperator *op, FlowEpoch *epoch);
	void (*begin)(FlowOperator *op, FlowEpoch *epoch, Snapshot snapshot, Size memory_limit);
	void (*deliver)(FlowOperator *op, const FlowMessage *message);

	/* Fires a timer and returns true, or only raises "due". */
	bool (*fire)(FlowOperator *op, TimestampTz clock);

	/* Writes its outputs so far; at the end of the epoch, everything. */
	void (*drain)(FlowOperator *op);
	void (*flush)(FlowOperator *op);
	Size (*memory)(FlowOperator *op);

	FlowClockKind clock;
	TimestampTz due;  /* no timer is before this */
	const char *skip; /* set the next message or timer aside, with this error */
	bool needs_drain;
	bool full;			   /* the epoch should end, and would make progress if it did */
	FlowCounters counters; /* of this epoch */
};

/* Where a stream's rows go. */
typedef struct FlowWriter FlowWriter;
struct FlowWriter
{
	void (*write)(FlowWriter *writer, const FlowBatch *batch, int first, int count);
	Oid target; /* writers with the same one need their rows in the order of emission */
};

extern void flow_epoch_install(void);
extern FlowOutcome flow_epoch_lock(const FlowEpoch *epoch, FlowWatchList *watches);
extern Snapshot flow_epoch_begin(void);
extern void flow_epoch_uses_function(Oid function);
extern void flow_epoch_end(const FlowEpoch *epoch, Snapshot snapshot);
extern bool flow_epoch_is_running(void);

#endif /* FLOW_EPOCH_H */
