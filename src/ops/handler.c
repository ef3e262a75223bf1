/*
 * handler.c
 *		Calling a user's function, whatever its language and signature.
 *
 * The validator has chosen it by its arguments.  It may have been replaced since,
 * so what it takes and returns is worked out, and checked, in each epoch.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_language.h"
#include "commands/proclang.h"
#include "data/convert.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "ops/handler.h"
#include "store/state.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

static char *
text_attribute(HeapTuple function, AttrNumber attnum)
{
	bool isnull;

	return TextDatumGetCString(SysCacheGetAttr(PROCOID, function, attnum, &isnull));
}

/* Finds what FLOW_HANDLER() defined beside the function's symbol. */
static const FlowHandlerInfo *
load_c_handler(HeapTuple function)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(function);
	const FlowHandlerInfo *info = NULL;

	if (form->prolang == ClanguageId)
		info = load_external_function(
			text_attribute(function, Anum_pg_proc_probin),
			psprintf("flow_handler_%s", text_attribute(function, Anum_pg_proc_prosrc)), false,
			NULL);

	if (info == NULL || info->api_version != FLOW_API_VERSION)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
			errmsg("function \"%s\" is not a C handler for this version of flow",
				   NameStr(form->proname)),
			errhint("Define it with FLOW_HANDLER(), and build it against the installed flow.h."));
	return info;
}

/* A function with one OUT or TABLE column returns a bare value. */
static bool
read_result(FlowHandler *handler, Form_pg_proc form)
{
	char *column = get_func_result_name(form->oid);

	if (get_func_result_type(form->oid, NULL, &handler->result_desc) == TYPEFUNC_COMPOSITE)
		return true;
	if (column == NULL)
		return false;

	handler->returns_value = true;
	handler->result_desc = CreateTemplateTupleDesc(1);
	TupleDescInitEntry(handler->result_desc, 1, column, form->prorettype, -1, 0);
	return true;
}

/* Returns false if the function does not fit the port. */
static bool
read_signature(FlowHandler *handler, const FlowStage *stage, const FlowPort *port,
			   Form_pg_proc form)
{
	Oid state_type = stage->state_desc ? stage->state_desc->tdtypeid : InvalidOid;
	Oid item_type = port->kind == FLOW_PORT_INPUT ? port->input->row_desc->tdtypeid : state_type;
	const Oid *types = form->proargtypes.values;
	int nitem_args = port->kind == FLOW_PORT_INPUT;

	if (form->pronargs > 0 && OidIsValid(item_type) && get_element_type(types[0]) == item_type)
	{
		handler->array_type = types[0];
		nitem_args = 1;
	}
	else if (form->pronargs < nitem_args || (nitem_args == 1 && types[0] != item_type))
		return false;

	if (form->pronargs == nitem_args + 1 && types[nitem_args] == state_type &&
		form->prorettype == state_type && !form->proretset)
		handler->returns = FLOW_RETURNS_STATE;
	else if (form->pronargs != nitem_args)
		return false;
	else
		handler->returns = form->prorettype == VOIDOID ? FLOW_RETURNS_NOTHING : FLOW_RETURNS_ROWS;

	if (OidIsValid(handler->array_type))
		handler->granularity =
			handler->returns == FLOW_RETURNS_STATE ? FLOW_PER_KEY : FLOW_PER_BATCH;
	if (handler->returns != FLOW_RETURNS_NOTHING && !read_result(handler, form))
		return false;
	return form->prokind == PROKIND_FUNCTION && !(form->proretset && form->prorettype == VOIDOID) &&
		   (port->kind != FLOW_PORT_HOOK || (form->pronargs == 0 && form->prorettype == VOIDOID));
}

FlowHandler *
flow_handler_prepare(const FlowStage *stage, const FlowPort *port)
{
	FlowHandler *handler = palloc0(sizeof(FlowHandler));
	HeapTuple tuple;
	Form_pg_proc form;

	handler->c_function = port->builtin;
	if (port->builtin != NULL)
		return handler;

	flow_epoch_uses_function(port->function);
	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(port->function));
	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION), errmsg("the handler was dropped"),
				errhint("Create the function again."));
	form = (Form_pg_proc) GETSTRUCT(tuple);

	if (pg_proc_aclcheck(port->function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, NameStr(form->proname));

	if (form->pronargs == 1 && form->proargtypes.values[0] == INTERNALOID)
	{
		const FlowHandlerInfo *info = load_c_handler(tuple);

		handler->c_function = info->function;
		handler->granularity = info->granularity;
	}
	else if (read_signature(handler, stage, port, form))
	{
		if (handler->result_desc != NULL)
			BlessTupleDesc(handler->result_desc);
		handler->inlined = flow_inline(tuple, handler->result_desc, stage->epoch->careful);
		fmgr_info(port->function, &handler->flinfo);
		handler->takes_records = form->prolang == get_language_oid("plpgsql", true);
		handler->econtext = form->proretset ? CreateStandaloneExprContext() : NULL;
	}
	else
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("handler \"%s\" no longer has the signature it was defined with",
					   NameStr(form->proname)),
				errhint("Call flow.add_computation() again."));

	ReleaseSysCache(tuple);
	return handler;
}

/* After a call has failed, and before its memory is reset.  "handler" may be NULL. */
void
flow_handler_recover(FlowHandler *handler, MemoryContext epoch_context)
{
	MemoryContext caller;

	if (handler == NULL || handler->econtext == NULL)
		return;

	/* Its callbacks would end a set that the abort has ended. */
	FreeExprContext(handler->econtext, false);
	caller = MemoryContextSwitchTo(epoch_context);
	handler->econtext = CreateStandaloneExprContext();
	MemoryContextSwitchTo(caller);
}

/* "handler" may be NULL. */
void
flow_handler_finish(FlowHandler *handler)
{
	if (handler != NULL && handler->inlined != NULL)
		flow_inlined_finish(handler->inlined);
	if (handler != NULL && handler->econtext != NULL)
		FreeExprContext(handler->econtext, true);
}

Datum
flow_handler_state_row(const FlowStage *stage, FlowEntry *entry)
{
	return PointerGetDatum(heap_form_tuple(stage->state_desc,
										   flow_state_values(stage->store, entry),
										   flow_state_nulls(stage->store, entry))
							   ->t_data);
}

/* No row, or one of all NULLs, deletes the state. */
static void
store_state(const FlowStage *stage, FlowEntry *entry, const Datum *values, const bool *nulls)
{
	if (values == NULL || memchr(nulls, false, stage->state_desc->natts) == NULL)
		flow_state_clear(stage->store, entry);
	else
	{
		for (int i = 0; i < stage->state_desc->natts; i++)
			flow_state_set(stage->store, entry, i, values[i], nulls[i]);
	}
}

void
flow_handler_store_state(const FlowStage *stage, FlowEntry *entry, Datum row, bool isnull)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	if (!isnull)
		flow_deform_row(row, stage->state_desc, values, nulls);
	store_state(stage, entry, isnull ? NULL : values, nulls);
}

/* A returned row has all the call's items for parents. */
static FlowOutput *
begin_emit(FlowCall *call)
{
	flow_select(call, -1);
	return flow_outputs_find(call->stage->outputs, NULL);
}

/* Takes a row of "result_desc" that the handler returned; "values" is NULL for a NULL. */
void
flow_handler_take_row(FlowHandler *handler, FlowCall *call, const Datum *values, const bool *nulls)
{
	if (handler->returns == FLOW_RETURNS_STATE)
		store_state(call->stage, call->items->entry, values, nulls);
	else if (values != NULL)
		flow_emit_values(call, begin_emit(call), handler->result_desc, values, nulls,
						 &(FlowEmitOptions){0});
}

static void
keep_for_next_call(FlowHandler *handler, const FlowStage *stage, Datum state)
{
	if (VARATT_IS_EXTERNAL_EXPANDED_RW(DatumGetPointer(state)) &&
		flow_expanded_row(state)->er_decltypeid == stage->state_desc->tdtypeid)
	{
		TransferExpandedObject(state, stage->epoch_context);
		handler->spare_state = flow_expanded_row(state);
	}
}

static void
take_result(FlowHandler *handler, FlowCall *call, Datum result, bool isnull)
{
	if (handler->returns == FLOW_RETURNS_STATE)
	{
		flow_handler_store_state(call->stage, call->items->entry, result, isnull);
		if (handler->takes_records && !isnull)
			keep_for_next_call(handler, call->stage, result);
	}
	else if (handler->returns_value)
		flow_handler_take_row(handler, call, &result, &isnull);
	else if (handler->returns == FLOW_RETURNS_ROWS && !isnull)
		flow_emit_datum(call, begin_emit(call), result, &(FlowEmitOptions){0});
}

static void
take_stored_rows(FlowHandler *handler, FlowCall *call, Tuplestorestate *rows)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(handler->result_desc, &TTSOpsMinimalTuple);

	while (tuplestore_gettupleslot(rows, true, false, row))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(row);
		flow_handler_take_row(handler, call, row->tts_values, row->tts_isnull);
	}
	ExecDropSingleTupleTableSlot(row);
	tuplestore_end(rows);
}

/* A function may return its set a row at a time, or all at once. */
static void
call_for_set(FlowHandler *handler, FlowCall *call, FunctionCallInfo fcinfo)
{
	ReturnSetInfo set = {.type = T_ReturnSetInfo,
						 .econtext = handler->econtext,
						 .expectedDesc = handler->result_desc,
						 .allowedModes =
							 SFRM_ValuePerCall | SFRM_Materialize | SFRM_Materialize_Preferred,
						 .returnMode = SFRM_ValuePerCall};

	handler->econtext->ecxt_per_query_memory = CurrentMemoryContext;
	fcinfo->resultinfo = (Node *) &set;
	do
	{
		Datum result;

		CHECK_FOR_INTERRUPTS();
		fcinfo->isnull = false;
		set.isDone = ExprSingleResult;
		result = FunctionCallInvoke(fcinfo);
		if (set.returnMode == SFRM_ValuePerCall && set.isDone != ExprEndResult)
			take_result(handler, call, result, fcinfo->isnull);
	} while (set.returnMode == SFRM_ValuePerCall && set.isDone == ExprMultipleResult);

	if (set.setResult != NULL)
		take_stored_rows(handler, call, set.setResult);
	ReScanExprContext(handler->econtext);
	handler->econtext->ecxt_per_query_memory = call->stage->epoch_context;
}

/* A message, or the state of a timer's or visit's key. */
static Datum
item_row(const FlowStage *stage, const FlowItem *item)
{
	const FlowMessage *message = &item->message;

	if (message->input == NULL)
		return flow_handler_state_row(stage, item->entry);
	return flow_batch_row_datum(message->batch, message->row, message->input->row_desc);
}

/* Expanded, as a flat array of rows is walked from its start for each subscript. */
static Datum
items_array(const FlowHandler *handler, const FlowCall *call)
{
	Datum *rows = palloc(call->nitems * sizeof(Datum));
	ArrayType *flat;
	Datum expanded;

	for (int i = 0; i < call->nitems; i++)
		rows[i] = item_row(call->stage, &call->items[i]);
	flat = construct_array(rows, call->nitems, get_element_type(handler->array_type), -1, false,
						   TYPALIGN_DOUBLE);
	expanded = expand_array(PointerGetDatum(flat), CurrentMemoryContext, NULL);
	deconstruct_expanded_array(DatumGetExpandedArray(expanded));
	return expanded;
}

/* A record is passed read-write, so it is the function's to change, free or return. */
static Datum
message_argument(FlowHandler *handler, const FlowCall *call)
{
	const FlowMessage *message = &call->items->message;
	TupleDesc desc = message->input->row_desc;
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];
	ExpandedRecordHeader *record;

	if (!handler->takes_records)
		return item_row(call->stage, call->items);

	if (unlikely(handler->message_model == NULL))
		handler->message_model =
			make_expanded_record_from_typeid(desc->tdtypeid, -1, call->stage->epoch_context);
	record = make_expanded_record_from_exprecord(handler->message_model, CurrentMemoryContext);
	flow_batch_get_row(message->batch, message->row, desc->natts, values, nulls);
	expanded_record_set_fields(record, values, nulls, false);
	return ExpandedRecordGetDatum(record);
}

static Datum
state_argument(FlowHandler *handler, const FlowCall *call)
{
	const FlowStage *stage = call->stage;
	FlowEntry *entry = call->items->entry;
	ExpandedRecordHeader *record = handler->spare_state;

	if (!handler->takes_records)
		return flow_handler_state_row(stage, entry);

	handler->spare_state = NULL;
	if (record == NULL)
		record =
			make_expanded_record_from_typeid(stage->state_desc->tdtypeid, -1, CurrentMemoryContext);
	expanded_record_set_fields(record, flow_state_values(stage->store, entry),
							   flow_state_nulls(stage->store, entry), false);
	return ExpandedRecordGetDatum(record);
}

void
flow_handler_call_sql(FlowHandler *handler, FlowCall *call)
{
	LOCAL_FCINFO(fcinfo, 2);
	short nargs = 0;
	Datum result;

	if (OidIsValid(handler->array_type))
		fcinfo->args[nargs++] = (NullableDatum){items_array(handler, call)};
	else if (call->port->kind == FLOW_PORT_INPUT)
		fcinfo->args[nargs++] = (NullableDatum){message_argument(handler, call)};
	if (handler->returns == FLOW_RETURNS_STATE)
		fcinfo->args[nargs++] = (NullableDatum){state_argument(handler, call)};
	InitFunctionCallInfoData(*fcinfo, &handler->flinfo, nargs, DEFAULT_COLLATION_OID, NULL, NULL);

	if (handler->inlined != NULL)
		flow_inlined_call(handler, call, fcinfo->args);
	else if (handler->econtext != NULL)
		call_for_set(handler, call, fcinfo);
	else
	{
		result = FunctionCallInvoke(fcinfo);
		take_result(handler, call, result, fcinfo->isnull);
	}
}
