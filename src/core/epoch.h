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
#include "utils/jsonb.h"
#include "utils/snapshot.h"

typedef enum FlowOutcome
{
	FLOW_IDLE,	  /* nothing to do until a signal or "wake_at" */
	FLOW_MORE,	  /* stopped at a limit */
	FLOW_BLOCKED, /* a lock was taken, or the outputs are full; nothing was done */
	FLOW_CHANGED, /* a table's columns changed; assemble it again */
	FLOW_STALE,	  /* the pipeline has a new version */
	FLOW_WAITING, /* it is not over: a companion has a batch */
} FlowOutcome;

/* What the driver, a worker or a session, tells an epoch and learns from it. */
typedef struct FlowEpoch
{
	TimestampTz now;				   /* the wall clock, or what stands in for it */
	bool mock_clock;				   /* rows arrive at "now", not when they were captured */
	bool idle_advance;				   /* may idle sources move their watermarks? */
	bool in_session;				   /* in a user's transaction, where it waits for locks */
	bool is_hurried;				   /* a session has begun to wait for the pipeline */
	bool retry_now;					   /* and wants to know if what has failed still does */
	bool sets_timers;				   /* its companion may */
	Snapshot inbox;					   /* NULL for a new snapshot */
	int64 max_deliveries;			   /* messages and timers */
	int64 duration;					   /* microseconds, after which it is to end */
	Size cache_limit;				   /* bytes of states and timers */
	Size held_limit;				   /* bytes of held messages */
	volatile sig_atomic_t out_of_time; /* set by the driver's timeout */
	bool careful;					   /* each call gets a subtransaction, to fail alone */
	bool parked;					   /* the next delivery crashes the server */
	const Jsonb *skips;				   /* flow.job.skip, or NULL */
	const char *doomed;				   /* the id of a delivery to set aside, or NULL, */
	const char *doomed_for;			   /* and its error */
	bool redriving;					   /* it delivers dead letters, and nothing else */
	int64 redriven_to;				   /* flow.job.redriven_to, or 0 */

	/* For a careful epoch; see ops/rehearsal.c. */
	bool rehearsing; /* it only looks for hints, and leaves them in "notes" */
	bool thorough;	 /* and writes the rows that pass, as later ones may depend on them */
	List *hints;	 /* sorted hashes of the ids of deliveries whose rows may be refused */
	bool in_trial;	 /* what is written now will be rolled back */

	bool progressed;		/* it wrote something */
	TimestampTz wake_at;	/* FLOW_TIME_MAX for never */
	TimestampTz not_before; /* with FLOW_MORE: a throttler makes it wait */
	List *skipped;			/* the ids in "skips" that it has met */
	bool caught_errors;
	bool has_remote_writes; /* other servers will commit before this one */
	int64 right_hints;
	int64 wrong_hints;

	/* These hold after an error too. */
	int64 deliveries;  /* completed */
	bool delivering;   /* the error came from the next one, not from a write */
	bool sets_aside;   /* the part that was running wants its failures as dead letters */
	bool may_drop;	   /* and the job's own message may be set aside for them */
	bool may_rehearse; /* a trial of the job's rows is to be believed */
	bool rehearsed;	   /* the error only ends a rehearsal */
	bool misled;	   /* or says that a trial is not to be believed after all */
	bool timed_out;
	bool awaits_remote;	 /* the error came while it wrote to one of those, or committed */
	char *culprit;		 /* the id of the delivery, if "max_deliveries" is 1, */
	char *description;	 /* and it as JSON */
	bool unkeyed;		 /* its key could not be computed */
	MemoryContext notes; /* for those */
} FlowEpoch;

/* What epochs have taken since flow.job was last written.  Times are in microseconds. */
typedef struct FlowEffort
{
	int64 read_time;
	int64 write_time;
	int64 run_time; /* those two, and the handlers' */
	int64 commit_time;
	int64 cache_lookups;
	int64 cache_misses;
} FlowEffort;

typedef struct FlowInput FlowInput;

typedef struct FlowMessage
{
	FlowInput *input;
	const FlowBatch *batch; /* laid out as data/message.h says */
	int row;
	int later_row; /* of the batch, which is likely to be delivered soon */
	TimestampTz event_time;
	bool late;
} FlowMessage;

/* How far a stream, or one partition's share of it, has come. */
typedef struct FlowProgress
{
	TimestampTz watermark;
	TimestampTz system; /* all that arrived before this has been processed */

	/* For the end of input: the latest event time, and the last finite watermark. */
	TimestampTz greatest;
	TimestampTz last_event;
	bool idle;
	bool ended;
} FlowProgress;

typedef enum FlowClockKind
{
	FLOW_EVENT_TIME,
	FLOW_SYSTEM_TIME,
	FLOW_REAL_TIME,
} FlowClockKind;

/* When an operator wants to be called for one of its timer streams. */
typedef struct FlowAlarm
{
	FlowClockKind clock;
	const Bitmapset *inputs; /* whose clock it is; NULL for all */
	TimestampTz due;		 /* no timer is before this */
} FlowAlarm;

/* When gathered work must be done, because it may set timers. */
typedef enum FlowSettle
{
	FLOW_SETTLE_LATER,
	FLOW_SETTLE_AT_MARK, /* alarms wait for it, unless the job is in_order */
	FLOW_SETTLE_AT_ONCE, /* before the next message */
} FlowSettle;

/* What a job does with its messages.  All calls but "publish" are in the owner's scope. */
typedef struct FlowOperator FlowOperator;
struct FlowOperator
{
	/* Takes locks that the job's watch list cannot.  Returns false if one is held. */
	bool (*lock)(FlowOperator *op, FlowEpoch *epoch);

	/* Is an output that depends on this input full? */
	bool (*stalls)(FlowOperator *op, int input);
	void (*begin)(FlowOperator *op, FlowEpoch *epoch, Snapshot snapshot);
	void (*deliver)(FlowOperator *op, const FlowMessage *message);
	void (*pass_mark)(FlowOperator *op, const FlowInput *input);

	/* These return true if they delivered a timer, or work of the operator's own. */
	bool (*fire)(FlowOperator *op, int alarm, TimestampTz clock);
	bool (*work)(FlowOperator *op);

	/* Passes one dead letter.  Returns false if none is left to be redriven. */
	bool (*redrive)(FlowOperator *op);

	/* Returns true if it has done all that it will, now that its inputs have ended. */
	bool (*finish)(FlowOperator *op);
	void (*settle)(FlowOperator *op);

	/* With "is_waiting": makes a batch for a companion, and later takes the answer. */
	void (*hand_out)(FlowOperator *op);
	void (*take_back)(FlowOperator *op);

	/* Writes its outputs so far; at the end of the epoch, everything. */
	void (*drain)(FlowOperator *op);
	void (*flush)(FlowOperator *op);

	/* Last of all, with no user code to follow.  Returns true if it wrote anything. */
	bool (*publish)(FlowOperator *op);

	/* Between epochs: the size of its cache, and dropping that. */
	Size (*memory)(FlowOperator *op);
	void (*forget)(FlowOperator *op);

	FlowEffort effort;
	FlowAlarm *alarms;
	int nalarms;
	bool has_work;
	FlowSettle unsettled;
	bool is_waiting; /* it can be settled only by a companion */
	bool needs_drain;
	bool full; /* the epoch should end, and would make progress if it did */
};

/* Where a stream's rows go.  Only "write" is required. */
typedef struct FlowWriter FlowWriter;
struct FlowWriter
{
	void (*begin)(FlowWriter *writer, FlowEpoch *epoch);
	void (*write)(FlowWriter *writer, const FlowBatch *batch, int first, int count);
	void (*flush)(FlowWriter *writer);
	bool (*is_full)(FlowWriter *writer);

	/* Raises the error that writing these rows is sure to end in, if any. */
	void (*check)(FlowWriter *writer, const FlowBatch *batch, int first, int count);

	/* Passes on the rows that it has kept, in the middle of an epoch. */
	void (*settle)(FlowWriter *writer);

	/* Forgets all that it has been given since it was last settled outside a trial. */
	void (*end_trial)(FlowWriter *writer);

	/* As the operator's. */
	bool (*publish)(FlowWriter *writer, const FlowProgress *progress);
	const char *part;	/* if it is one, which may have dead letters, */
	TupleDesc row_desc; /* and the rows that it takes */
	bool sets_aside;
	bool takes_messages; /* not bare rows */
	bool times_rows;	/* each message has the stream's watermark, as the job is its only writer */
	Oid target;			/* writers with the same one need their rows in the order of emission */
	bool shares_target; /* some of its stage's writers do */
};

extern void flow_epoch_install(void);
extern FlowOutcome flow_epoch_lock(const FlowEpoch *epoch, FlowWatchList *watches);
extern Snapshot flow_epoch_begin(const FlowWatchList *watches);
extern void flow_epoch_uses_function(Oid function);
extern void flow_epoch_fire_deferred(const FlowEpoch *epoch);
extern void flow_epoch_end(const FlowEpoch *epoch, Snapshot snapshot);
extern const char *flow_epoch_meet(FlowEpoch *epoch, const char *id);
extern void flow_epoch_raise_parked(FlowEpoch *epoch);
extern bool flow_epoch_has_many_subtransactions(const FlowEpoch *epoch);
extern bool flow_epoch_is_running(void);

#endif /* FLOW_EPOCH_H */
