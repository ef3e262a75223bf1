/*
 * handler.c
 *		Calling a user's function for a message or a timer.
 *
 * The validator has checked signatures, and a function's OID fixes its
 * arguments and result.  All else about it can be replaced.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_language.h"
#include "data/convert.h"
#include "miscadmin.h"
#include "ops/handler.h"
#include "store/state.h"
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

FlowHandler *
flow_handler_prepare(Oid function, bool takes_message, TupleDesc state_desc)
{
	FlowHandler *handler = palloc0(sizeof(FlowHandler));
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION), errmsg("the handler was dropped"),
				errhint("Create the function again."));
	form = (Form_pg_proc) GETSTRUCT(tuple);

	if (pg_proc_aclcheck(function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, NameStr(form->proname));

	if (form->pronargs == 1 && form->proargtypes.values[0] == INTERNALOID)
		handler->c_function = load_c_handler(tuple)->function;
	else
		fmgr_info(function, &handler->flinfo);

	if (state_desc != NULL && form->prorettype == state_desc->tdtypeid)
		handler->state_desc = state_desc;

	/* A function of the same name may have taken the place of the one that was checked. */
	if (handler->c_function == NULL &&
		(form->proretset || form->prokind != PROKIND_FUNCTION ||
		 (handler->state_desc == NULL && form->prorettype != VOIDOID) ||
		 form->pronargs != takes_message + (handler->state_desc != NULL)))
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("handler \"%s\" no longer has the signature it was defined with",
					   NameStr(form->proname)),
				errhint("Call flow.add_computation() again."));

	ReleaseSysCache(tuple);
	return handler;
}

static void
store_state(FlowCall *call, TupleDesc desc, Datum state, bool isnull)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	if (!isnull)
		flow_deform_row(state, desc, values, nulls);
	if (isnull || memchr(nulls, false, desc->natts) == NULL)
	{
		flow_state_clear(call->store, call->entry);
		return;
	}
	for (int i = 0; i < desc->natts; i++)
		flow_state_set(call->store, call->entry, i, values[i], nulls[i]);
}

void
flow_handler_call_fmgr(FlowHandler *handler, FlowCall *call)
{
	LOCAL_FCINFO(fcinfo, 2);
	const FlowMessage *message = call->message;
	short nargs = 0;
	Datum result;

	if (message != NULL)
		fcinfo->args[nargs++] = (NullableDatum){
			flow_batch_row_datum(message->batch, message->row, message->input->row_desc)};
	if (handler->state_desc != NULL)
		fcinfo->args[nargs++] = (NullableDatum){PointerGetDatum(
			heap_form_tuple(handler->state_desc, flow_state_values(call->store, call->entry),
							flow_state_nulls(call->store, call->entry))
				->t_data)};

	InitFunctionCallInfoData(*fcinfo, &handler->flinfo, nargs, DEFAULT_COLLATION_OID, NULL, NULL);
	result = FunctionCallInvoke(fcinfo);
	if (handler->state_desc != NULL)
		store_state(call, handler->state_desc, result, fcinfo->isnull);
}
