/*
 * stage.h
 *		A computation's handlers, with all that they work on.
 *
 * A stage is a job's operator or, if it is a fused Swift computation, a writer
 * of the stage before it.  This header is what the files of ops/ share.
 */
#ifndef FLOW_STAGE_H
#define FLOW_STAGE_H

#include "core/job.h"
#include "core/watermark.h"
#include "flow.h"
#include "ops/output.h"
#include "store/check.h"
#include "store/timers.h"

typedef struct FlowCompanion FlowCompanion;
typedef struct FlowHandler FlowHandler;
typedef struct FlowGenerator FlowGenerator;
typedef struct FlowRehearsal FlowRehearsal;
typedef struct FlowSampler FlowSampler;
typedef struct FlowVisitor FlowVisitor;
typedef struct FlowWindow FlowWindow;

typedef enum FlowPortKind
{
	FLOW_PORT_INPUT,
	FLOW_PORT_TIMERS,
	FLOW_PORT_VISITS,
	FLOW_PORT_HOOK, /* on_init or on_sync */
} FlowPortKind;

/* A stream that calls come from, and its handler. */
typedef struct FlowPort
{
	FlowPortKind kind;
	char *name;
	int index;						 /* in the stage's ports, where the inputs come first */
	Oid function;					 /* none for a passthrough, and for state_ttl's timers */
	void (*builtin)(FlowCall *call); /* a window's, in place of a function */
	FlowHandler *handler;			 /* prepared at first use in each epoch */

	FlowInput *input;
	FlowRow *row;	  /* the input's message, for C handlers, */
	FlowRow *old_row; /* and the row before an update */

	FlowTimerTable *timers;
	FlowAlarm *alarm;
	int64 delay;
	bool closes_windows;

	/* In this epoch. */
	FlowTally received;
	int64 late;
	int64 skipped;
	int64 dead_letters;
} FlowPort;

/* A message, timer or visit that a handler is called for. */
typedef struct FlowItem
{
	FlowMessage message;	  /* for the others, only its event time is set */
	TimestampTz on_time_from; /* what it emits before this is late */
	TimestampTz trigger_time;
	TimestampTz system_time; /* of a timer or visit */
	TimestampTz timer_limit; /* timers that it sets beyond this are dropped */
	FlowEntry *entry;		 /* NULL if the stage keeps nothing by key */
	bool state_existed;
	bool is_final; /* if it is set aside, it cannot be redriven */
	int emitted;   /* rows so far, which numbers the next */
	int previous;  /* while gathered: the key's item before this one, from 1 */
} FlowItem;

/* What a row inherits from its parents. */
typedef struct FlowLineage
{
	TimestampTz event_time;
	TimestampTz arrival;
	TimestampTz on_time_from;
	bool late; /* all of them are */
} FlowLineage;

typedef struct FlowTimerRequest
{
	FlowTimerAction action;
	FlowPort *port;
	FlowItem *item;
	FlowTimer timer;
} FlowTimerRequest;

/* There is one for each stage, used again for every call. */
struct FlowCall
{
	struct FlowStage *stage;
	FlowPort *port;
	FlowGranularity granularity;
	FlowItem *items;
	int nitems;
	FlowItem *item;		 /* the current one, or NULL */
	FlowItem *keyed;	 /* one with the current key, or NULL */
	FlowLineage lineage; /* from all the items */
	bool has_lineage;

	/* Applied after the call, so that a subtransaction can take them back. */
	FlowTimerRequest *requests;
	int nrequests;
	int max_requests;
	struct FlowSavepoint *savepoint;
	List *saved_states;

	/* From flow_fail_message(), which holds even if the handler catches its error. */
	char *failure;
	FlowItem *failed;
};

typedef struct FlowStage
{
	FlowOperator op;
	const FlowJob *job; /* for a fused stage, the one that it runs in */
	int32 part;
	char *name;
	char *search_path;
	bool is_swift;
	bool is_fused;
	bool sets_aside; /* on_error is dead_letter */
	Jsonb *parameters;
	MemoryContext context;

	FlowPort *ports;
	int nports;
	int ninputs;
	FlowPort *default_timers; /* these four may be NULL */
	FlowPort *expiry;
	FlowPort *on_init;
	FlowPort *on_sync;
	bool initialized;

	const FlowKeyType *key_type;
	FlowStore *store;
	bool is_keyed; /* it has state or timers, so every item needs its entry */
	Oid state_table;
	TupleDesc state_desc;
	FlowRow *state_row;

	FlowOutputs *outputs;
	FlowGenerator *generator; /* for a source's handler with event_time */
	FlowVisitor *visitor;
	FlowWindow *window;
	FlowCompanion *companion; /* which has all its handlers but the hooks */
	FlowSampler *sampler;	  /* NULL until a message with a key comes */
	int64 until_sample;		  /* messages to pass over */
	List *throttles;
	StringInfoData path; /* room for an id */
	void *job_data;
	Size job_data_size;

	FlowEpoch *epoch;
	MemoryContext epoch_context;
	bool delivered;			   /* in this epoch */
	FlowRowCheck *state_check; /* for this epoch, or NULL */
	FlowRehearsal *rehearsal;  /* likewise */
	List *letters;			   /* read in this epoch, and not yet redriven */

	FlowCall call;
	MemoryContext call_context; /* reset after each call */
	ErrorContextCallback error_context;

	/* Items that wait for a key or batch handler.  They are all of one port. */
	FlowPort *gathering;
	FlowItem *gathered;
	int ngathered;
	int max_gathered;
	FlowBatch *gathered_messages;
} FlowStage;

/* A message's key is put in "values" and "nulls". */
static inline FlowKey
flow_item_key(const FlowStage *stage, const FlowItem *item, Datum *values, bool *nulls)
{
	const FlowMessage *message = &item->message;
	const FlowVector *keys;

	if (message->input == NULL)
		return flow_entry_key(item->entry);

	keys = &message->batch->columns[message->input->row_desc->natts];
	for (int i = 0; i < stage->key_type->ncolumns; i++)
	{
		values[i] = keys[i].values[message->row];
		nulls[i] = keys[i].nulls[message->row];
	}
	return (FlowKey){values, nulls, DatumGetUInt32(flow_message_field(message, FLOW_FIELD_HASH))};
}

static inline TimestampTz
flow_item_arrival(const FlowItem *item)
{
	if (item->message.input == NULL)
		return item->system_time;
	return DatumGetTimestampTz(flow_message_field(&item->message, FLOW_FIELD_ARRIVAL));
}

/* The time that state_ttl counts from. */
static inline TimestampTz
flow_item_touch(const FlowStage *stage, const FlowItem *item)
{
	return stage->expiry->alarm->clock == FLOW_EVENT_TIME ? item->message.event_time
														  : flow_item_arrival(item);
}

/* A timer is part of a backfill if it fires before that has ended. */
static inline bool
flow_item_is_backfill(const FlowStage *stage, const FlowItem *item)
{
	if (item->message.input == NULL)
		return flow_reader_is_backfilling(stage->job->reader);
	return flow_message_has_flag(&item->message, FLOW_FLAG_BACKFILL);
}

/* A dead letter that fails again goes back, and holds nothing up. */
static inline bool
flow_stage_sets_aside(const FlowStage *stage)
{
	return stage->sets_aside || stage->epoch->redriving;
}

static inline const char *
flow_operation_name(FlowOperation operation)
{
	return operation == FLOW_INSERT ? "insert" : operation == FLOW_UPDATE ? "update" : "delete";
}

/* NULL outside handlers. */
extern FlowCall *flow_current_call;

/* stage.c */
extern FlowStage *flow_stage_create(FlowJob *job, const FlowPart *part, List *inputs,
									const FlowKeyType *key_type, FlowKeyRange range, List *outputs);

/* operator.c */
extern void flow_stage_make_operator(FlowStage *stage);
extern void flow_stage_begin(FlowStage *stage, FlowEpoch *epoch);
extern void flow_stage_deliver(FlowStage *stage, const FlowMessage *message);
extern void flow_stage_fire(FlowStage *stage, FlowPort *port, FlowEntry *entry, FlowTimer timer,
							TimestampTz clock);
extern void flow_stage_flush(FlowStage *stage);

/* tally.c */
extern void flow_stage_store_tallies(FlowStage *stage);

/* sampler.c */
extern void flow_sampler_take(FlowStage *stage, const FlowItem *item);
extern void flow_sampler_store(FlowStage *stage);

/* swift.c */
extern FlowWriter *flow_stage_make_writer(FlowStage *stage);

/* invoke.c */
extern void flow_stage_submit(FlowStage *stage, FlowPort *port, FlowItem *item);
extern void flow_stage_prepare_handler(FlowStage *stage, FlowPort *port);
extern void flow_stage_settle(FlowStage *stage);
extern void flow_stage_close_state(FlowStage *stage, FlowEntry *entry);
extern void flow_stage_postpone_expiry(FlowStage *stage, const FlowItem *item);
extern void flow_call_apply_timers(FlowCall *call);
extern void flow_stage_drop_gathered(FlowStage *stage);
extern void flow_stage_run_hook(FlowStage *stage, FlowPort *port);
extern void flow_stage_try(FlowStage *stage, FlowPort *port, FlowItem *item,
						   void (*attempt)(void *call));

/* screen.c */
extern bool flow_stage_screen(FlowStage *stage, FlowPort *port, FlowItem *item);
extern void flow_stage_set_aside(FlowStage *stage, FlowItem *item, const char *error);

/* redrive.c */
extern bool flow_stage_redrive(FlowStage *stage);

/* call.c */
extern void flow_call_install(void);
extern void flow_call_abandon(void);
extern FlowItem *flow_call_item(FlowCall *call);
extern FlowEntry *flow_call_state_entry(FlowCall *call);
extern void flow_call_save_state(FlowCall *call, FlowEntry *entry);
extern ErrorData *flow_call_try(FlowCall *call, void (*attempt)(void *call));
extern void flow_call_raise_failure(FlowCall *call);

extern int64 flow_item_id(const FlowStage *stage, const FlowPort *port, const FlowItem *item,
						  StringInfo path);

/* emit.c */
extern void flow_emit_values(FlowCall *call, FlowOutput *output, TupleDesc desc,
							 const Datum *values, const bool *nulls,
							 const FlowEmitOptions *options);
extern void flow_emit_datum(FlowCall *call, FlowOutput *output, Datum row,
							const FlowEmitOptions *options);

/* generator.c */
extern FlowGenerator *flow_generator_create(FlowStage *stage, const Jsonb *plan);
extern FlowSourceTime *flow_generator_time(FlowGenerator *generator);
extern void flow_generator_begin(FlowGenerator *generator);
extern void flow_generator_note_message(FlowGenerator *generator, const FlowMessage *message);
extern TimestampTz flow_generator_observe(FlowGenerator *generator, const FlowOutput *output,
										  const Datum *values, const bool *nulls,
										  const FlowMessage *parent);
extern void flow_generator_pass_mark(FlowGenerator *generator, const FlowChunk *mark);
extern bool flow_generator_publish(FlowGenerator *generator);
extern void flow_generator_set_progress(const FlowGenerator *generator, FlowProgress *progress);

/* window.c and window_close.c */
extern FlowWindow *flow_window_create(FlowStage *stage, FlowJob *job, const Jsonb *plan);
extern void flow_window_begin(FlowWindow *window);
extern void flow_window_close(FlowWindow *window, const FlowItem *item);
extern void flow_window_flush(FlowWindow *window);
extern TimestampTz flow_window_watermark(const FlowWindow *window);

/* visit.c */
extern FlowVisitor *flow_visitor_create(FlowStage *stage, FlowPort *port, const Jsonb *plan);
extern void flow_visitor_begin(FlowVisitor *visitor);
extern bool flow_visitor_work(FlowVisitor *visitor);
extern bool flow_visitor_finish(FlowVisitor *visitor);
extern void flow_visitor_flush(FlowVisitor *visitor);
extern bool flow_visitor_publish(FlowVisitor *visitor);
extern TimestampTz flow_visitor_least_event_time(const FlowVisitor *visitor);

#endif /* FLOW_STAGE_H */
