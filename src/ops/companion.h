/*
 * companion.h
 *		A stage whose handlers are in a client; see docs/companion-protocol.md.
 */
#ifndef FLOW_COMPANION_H
#define FLOW_COMPANION_H

#include "ops/stage.h"
#include "utils/array.h"

/* A key that has items pending. */
typedef struct FlowGroup
{
	FlowEntry *entry; /* NULL if the stage has no key */
	int allowance;	  /* the most of its items in a batch */

	/* In the batch of that number. */
	int64 batch;
	int place; /* among its keys, from 1; 0 if it has no item */
	int count;
	bool is_closed; /* its further items wait for the next */
	TimestampTz touched;
} FlowGroup;

/* What goes with an item. */
typedef struct FlowErrand
{
	FlowPort *port;
	FlowGroup *group;
	int64 delivery; /* its place in the epoch; -1 if it has none */

	/* When it was delivered: each input's watermark, each timer stream's horizon, and the watermark. */
	const TimestampTz *clocks;
} FlowErrand;

typedef struct FlowErrands
{
	FlowItem *items;
	FlowErrand *errands;
	int count;
	int capacity;
} FlowErrands;

/* The arguments of flow.apply(), in their order. */
typedef enum FlowAnswerPart
{
	FLOW_CLEARED,
	FLOW_CHANGED_KEYS,
	FLOW_OUTPUTS,
	FLOW_PARENTS,
	FLOW_PARENT_COUNTS,
	FLOW_EVENT_TIMES,
	FLOW_DISTRIBUTE,
	FLOW_ID_SUFFIXES,
	FLOW_TIMER_ITEMS,
	FLOW_TIMER_ACTIONS,
	FLOW_TIMER_TIMES,
	FLOW_TIMER_STREAMS,
	FLOW_TIMER_EVENT_TIMES,
	FLOW_DEFERRED,
	FLOW_FAILED,
	FLOW_ERRORS,
	FLOW_SQLSTATES,
	FLOW_SET_ASIDE,
	FLOW_ANSWER_PARTS
} FlowAnswerPart;

/* A column from flow.apply_state() or flow.apply_output(). */
typedef struct FlowGivenColumn
{
	FlowOutput *output; /* NULL for the state */
	int column;
	ArrayType *values;
} FlowGivenColumn;

struct FlowCompanion
{
	FlowStage *stage;
	int most;	   /* pending items, by how fast it has answered */
	Jsonb *layout; /* a change of it has the job assembled anew */

	/* These last until nothing is pending. */
	MemoryContext context;
	FlowBatch **messages; /* for each input */
	List *groups;
	FlowErrands pending;
	const TimestampTz *clocks;

	/* The batch that is out. */
	MemoryContext batch_context;
	int64 number; /* from 1 */
	bool is_making_batch;
	FlowErrands batch;
	List *keys; /* of FlowGroup */
	TimestampTz handed_out_at;
	List *columns;
	ArrayType *answer[FLOW_ANSWER_PARTS]; /* NULL where none is given */
};

static inline bool
flow_companion_has_pending(const FlowCompanion *companion)
{
	return companion->pending.count > 0;
}

/* companion.c */
extern FlowCompanion *flow_companion_create(FlowStage *stage);
extern void flow_companion_gather(FlowCompanion *companion, FlowPort *port, const FlowItem *item);
extern void flow_companion_hand_out(FlowCompanion *companion);
extern void flow_companion_take_back(FlowCompanion *companion);
extern FlowCall *flow_companion_select(FlowCompanion *companion, int index);

/* companion_fetch.c; each returns an array of the type. */
extern void flow_companion_outline(FlowCompanion *companion, Datum *streams, Datum *keys,
								   Datum *states);
extern Datum flow_companion_messages(FlowCompanion *companion, const char *stream, const char *name,
									 bool old, Oid type);
extern Datum flow_companion_keys(FlowCompanion *companion, int place, Oid type);
extern Datum flow_companion_states(FlowCompanion *companion, const char *name, bool defaults,
								   Oid type);
extern Datum flow_companion_facts(FlowCompanion *companion, const char *fact, const char *stream,
								  Oid type);

/* companion_apply.c */
extern void flow_companion_give_column(FlowCompanion *companion, const char *stream,
									   const char *name, ArrayType *values);
extern const bool *flow_companion_apply(FlowCompanion *companion);

#define flow_refuse_companion(...) \
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg(__VA_ARGS__), \
			errhint("See the manual's page on the companion protocol."))

#endif /* FLOW_COMPANION_H */
