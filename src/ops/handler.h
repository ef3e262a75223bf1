/*
 * handler.h
 *		Calling a user's function, whatever its language and signature.
 */
#ifndef FLOW_HANDLER_H
#define FLOW_HANDLER_H

#include "ops/stage.h"

typedef enum FlowReturns
{
	FLOW_RETURNS_NOTHING,
	FLOW_RETURNS_STATE, /* which is its last argument too */
	FLOW_RETURNS_ROWS,
} FlowReturns;

/* Lasts for an epoch, so that a replaced function takes effect in the next. */
struct FlowHandler
{
	FlowGranularity granularity;
	FlowReturns returns;
	Oid array_type; /* of its first argument, if that is a batch */

	/* It is called in the first of these ways that it has. */
	void (*c_function)(FlowCall *call);
	struct FlowInlined *inlined;
	FmgrInfo flinfo;

	/* For PL/pgSQL, which would expand a tuple at each call and flatten it again. */
	bool takes_records;
	ExpandedRecordHeader *message_model; /* empty, to copy */
	ExpandedRecordHeader *spare_state;	 /* what the last call returned */

	bool returns_value;	   /* the one column of its rows */
	TupleDesc result_desc; /* if it returns a row */
	ExprContext *econtext; /* if it returns a set */
};

extern FlowHandler *flow_handler_prepare(const FlowStage *stage, const FlowPort *port);
extern void flow_handler_call_sql(FlowHandler *handler, FlowCall *call);
extern void flow_handler_recover(FlowHandler *handler, MemoryContext epoch_context);
extern void flow_handler_finish(FlowHandler *handler);

extern Datum flow_handler_state_row(const FlowStage *stage, FlowEntry *entry);
extern void flow_handler_store_state(const FlowStage *stage, FlowEntry *entry, Datum row,
									 bool isnull);
extern void flow_handler_take_row(FlowHandler *handler, FlowCall *call, const Datum *values,
								  const bool *nulls);

/* inline.c */
extern struct FlowInlined *flow_inline(HeapTuple function, TupleDesc result_desc, bool careful);
extern void flow_inlined_call(FlowHandler *handler, FlowCall *call, const NullableDatum *args);
extern void flow_inlined_finish(struct FlowInlined *inlined);

static inline void
flow_handler_call(FlowHandler *handler, FlowCall *call)
{
	if (handler->c_function != NULL)
		handler->c_function(call);
	else
		flow_handler_call_sql(handler, call);
}

#endif /* FLOW_HANDLER_H */
