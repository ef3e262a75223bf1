/*
 * inline.c
 *		Running a LANGUAGE sql handler as one query for the whole epoch.
 *
 * A call of a SQL function starts and ends an executor, which costs several times
 * what a small body does.  Here the body is planned and started once, and only
 * rescanned for each message.
 *
 * A rescan reuses whatever it believes has not changed.  So a body with a FROM or
 * a subquery is put on the inner side of a lateral join, whose parameters the
 * executor tracks, and may call nothing that could see the current message by
 * another way.  A body that does not fit is simply called.
 *
 * In a careful epoch, an executor that holds anything between calls must not
 * outlive a call's subtransaction.  Then only the plan is kept.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "base/compat.h"
#include "catalog/pg_language.h"
#include "executor/functions.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "ops/handler.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/expandeddatum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

typedef struct FlowInlined
{
	PlannedStmt *plan;
	char *name;
	ParamListInfo params;
	QueryDesc *query; /* NULL if each call starts its own */
	bool returns_set;
	bool returns_whole_row; /* as its one column; else it has a column for each */
	bool has_result;
	bool is_volatile;
} FlowInlined;

/* The body, if it is a single SELECT that writes nothing. */
static Query *
parse_body(HeapTuple function)
{
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);
	Query *query;

	if (!isnull)
	{
		Node *node = stringToNode(TextDatumGetCString(body));
		List *queries = IsA(node, List) ? linitial(castNode(List, node)) : list_make1(node);

		if (list_length(queries) != 1)
			return NULL;
		query = linitial(queries);
		AcquireRewriteLocks(query, true, false);
	}
	else
	{
		char *source =
			TextDatumGetCString(SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));
		List *statements = pg_parse_query(source);

		if (list_length(statements) != 1 ||
			!IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
			return NULL;
		query = parse_analyze_withcb(linitial(statements), source,
									 (ParserSetupHook) sql_fn_parser_setup,
									 prepare_sql_fn_parse_info(function, NULL, InvalidOid), NULL);
	}

	if (query->commandType != CMD_SELECT || query->hasModifyingCTE || query->rowMarks != NIL)
		return NULL;
	return linitial(pg_rewrite_query(query));
}

/* Has it no node that keeps a result between scans? */
static bool
is_plain(const Query *query)
{
	return query->rtable == NIL && query->cteList == NIL && !query->hasSubLinks &&
		   !query->hasAggs && !query->hasWindowFuncs && query->sortClause == NIL &&
		   query->distinctClause == NIL && query->groupClause == NIL;
}

static bool
may_change_between_calls(Oid function, void *context)
{
	char volatility = func_volatile(function);

	return volatility == PROVOLATILE_VOLATILE ||
		   (volatility == PROVOLATILE_STABLE && function >= FirstUnpinnedObjectId);
}

typedef struct Survey
{
	bool is_volatile; /* so each call would see the tables anew */
	bool uses_arguments;
} Survey;

/* Returns true if the body does not fit. */
static bool
survey_body(Node *node, Survey *survey)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return survey->is_volatile && castNode(RangeTblEntry, node)->rtekind == RTE_RELATION;
	if (IsA(node, Query))
		return query_tree_walker(castNode(Query, node), survey_body, survey,
								 QTW_EXAMINE_RTES_BEFORE);
	survey->uses_arguments |= IsA(node, Param) && castNode(Param, node)->paramkind == PARAM_EXTERN;
	return check_functions_in_node(node, may_change_between_calls, NULL) ||
		   expression_tree_walker(node, survey_body, survey);
}

/* Turns the arguments into columns of the outer query. */
static Node *
replace_arguments(Node *node, int *depth)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && castNode(Param, node)->paramkind == PARAM_EXTERN)
	{
		const Param *param = castNode(Param, node);

		return (Node *) makeVar(1, (AttrNumber) param->paramid, param->paramtype, -1, InvalidOid,
								*depth);
	}
	if (IsA(node, Query))
	{
		(*depth)++;
		node = (Node *) query_tree_mutator(castNode(Query, node), replace_arguments, depth, 0);
		(*depth)--;
		return node;
	}
	return expression_tree_mutator(node, replace_arguments, depth);
}

/* OFFSET 0 keeps both sides as they are. */
static Query *
join_to_arguments(Query *body, Form_pg_proc function)
{
	const char *source = psprintf("SELECT FROM (SELECT %s OFFSET 0) a, LATERAL (SELECT) b",
								  function->pronargs > 1 ? "$1, $2" : "$1");
	Query *outer =
		parse_analyze_fixedparams(linitial(pg_parse_query(source)), source,
								  function->proargtypes.values, function->pronargs, NULL);
	RangeTblEntry *inner = lsecond(outer->rtable);
	int depth = 0;
	ListCell *cell;

	inner->subquery = (Query *) replace_arguments((Node *) body, &depth);
	if (inner->subquery->limitOffset == NULL)
		inner->subquery->limitOffset =
			linitial_node(RangeTblEntry, outer->rtable)->subquery->limitOffset;

	foreach(cell, inner->subquery->targetList)
	{
		TargetEntry *column = lfirst(cell);

		if (column->resjunk)
			continue;
		inner->eref->colnames = lappend(inner->eref->colnames, makeString("column"));
		outer->targetList =
			lappend(outer->targetList, makeTargetEntry((Expr *) makeVarFromTargetEntry(2, column),
													   column->resno, NULL, false));
	}
	outer->hasRowSecurity = body->hasRowSecurity;
	return outer;
}

/* Casts the query's columns to the result's.  Returns false if they are not simply those. */
static bool
match_result(FlowInlined *inlined, Query *query, TupleDesc desc)
{
	TargetEntry *first = query->targetList ? linitial(query->targetList) : NULL;
	ListCell *cell;

	if (list_length(query->targetList) == 1 && type_is_rowtype(exprType((Node *) first->expr)))
	{
		if (IsA(first->expr, RowExpr) && desc->tdtypeid != RECORDOID &&
			exprType((Node *) first->expr) == RECORDOID && desc->natts > 1)
			first->expr = flow_assign_to(first->expr, desc->tdtypeid, -1, "result");
		inlined->returns_whole_row = true;
		return desc->tdtypeid != RECORDOID && exprType((Node *) first->expr) == desc->tdtypeid;
	}

	if (list_length(query->targetList) != desc->natts)
		return false;
	foreach(cell, query->targetList)
	{
		TargetEntry *column = lfirst(cell);
		Form_pg_attribute attr = TupleDescAttr(desc, foreach_current_index(cell));

		if (attr->attisdropped)
			return false;
		column->expr =
			flow_assign_to(column->expr, attr->atttypid, attr->atttypmod, NameStr(attr->attname));
	}
	return true;
}

static QueryDesc *
start_query(const FlowInlined *inlined)
{
	QueryDesc *query = CreateQueryDesc(inlined->plan, inlined->name, GetActiveSnapshot(),
									   InvalidSnapshot, None_Receiver, inlined->params, NULL, 0);

	ExecutorStart(query, EXEC_FLAG_SKIP_TRIGGERS);
	query->estate->es_direction = ForwardScanDirection;
	return query;
}

static void
end_query(QueryDesc *query)
{
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

/* Returns NULL if the function must be called.  "result_desc" is NULL if it returns void. */
FlowInlined *
flow_inline(HeapTuple function, TupleDesc result_desc, bool careful)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(function);
	FlowInlined *inlined = palloc0(sizeof(FlowInlined));
	Survey survey = {.is_volatile = form->provolatile == PROVOLATILE_VOLATILE};
	ParamListInfo params = makeParamList(form->pronargs);
	Query *query;

	if (form->prolang != SQLlanguageId || form->prosecdef ||
		!heap_attisnull(function, Anum_pg_proc_proconfig, NULL))
		return NULL;
	query = parse_body(function);
	if (query == NULL)
		return NULL;
	if (!is_plain(query))
	{
		if (survey_body((Node *) query, &survey) || !survey.uses_arguments)
			return NULL;
		query = join_to_arguments(query, form);
	}

	inlined->returns_set = form->proretset;
	inlined->is_volatile = survey.is_volatile;
	inlined->has_result = result_desc != NULL;
	if (inlined->has_result && !match_result(inlined, query, result_desc))
		return NULL;

	for (int i = 0; i < form->pronargs; i++)
		params->params[i] = (ParamExternData){.isnull = true, .ptype = form->proargtypes.values[i]};
	inlined->params = params;
	inlined->name = pstrdup(NameStr(form->proname));
	careful &= !is_plain(query) || query->hasTargetSRFs;
	inlined->plan = pg_plan_query(query, inlined->name, 0, NULL);
	if (!careful)
		inlined->query = start_query(inlined);
	return inlined;
}

static TupleTableSlot *
next_row(QueryDesc *query)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	TupleTableSlot *row = ExecProcNode(query->planstate);

	MemoryContextSwitchTo(caller);
	return TupIsNull(row) ? NULL : row;
}

static void
take_result(FlowHandler *handler, FlowCall *call, TupleTableSlot *row)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	if (row != NULL)
		slot_getallattrs(row);
	if (row == NULL || (handler->inlined->returns_whole_row && row->tts_isnull[0]))
		flow_handler_take_row(handler, call, NULL, NULL);
	else if (!handler->inlined->returns_whole_row)
		flow_handler_take_row(handler, call, row->tts_values, row->tts_isnull);
	else
	{
		flow_deform_row(row->tts_values[0], handler->result_desc, values, nulls);
		flow_handler_take_row(handler, call, values, nulls);
	}
}

void
flow_inlined_call(FlowHandler *handler, FlowCall *call, const NullableDatum *args)
{
	FlowInlined *inlined = handler->inlined;
	ParamListInfo params = inlined->params;
	QueryDesc *query = inlined->query ? inlined->query : start_query(inlined);
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	TupleTableSlot *row;
	bool is_behind = false;

	for (int i = 0; i < params->numParams; i++)
	{
		params->params[i].value = MakeExpandedObjectReadOnly(args[i].value, false, -1);
		params->params[i].isnull = false;
	}
	ExecReScan(query->planstate);
	MemoryContextSwitchTo(caller);

	/* The stable functions that a volatile one calls must see what earlier calls wrote. */
	if (inlined->is_volatile)
	{
		CommandCounterIncrement();
		is_behind = GetActiveSnapshot()->curcid != GetCurrentCommandId(false);
	}
	if (is_behind)
	{
		PushCopiedSnapshot(GetActiveSnapshot());
		UpdateActiveSnapshotCommandId();
	}

	/* A void function's query runs to its end; one that returns a value, to its first row. */
	do
	{
		row = next_row(query);
		if (inlined->has_result)
			take_result(handler, call, row);
	} while (row != NULL && (inlined->returns_set || !inlined->has_result));

	if (is_behind)
		PopActiveSnapshot();
	if (inlined->query == NULL)
		end_query(query);
}

void
flow_inlined_finish(FlowInlined *inlined)
{
	if (inlined->query != NULL)
		end_query(inlined->query);
}
