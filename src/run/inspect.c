/*
 * inspect.c
 *		Questions that the validator asks the parser, and statements run as an owner.
 *
 * The validator runs as the extension's owner, so all that might reach a user's
 * code comes here and changes role first.
 */
#include "postgres.h"

#include "base/expression.h"
#include "base/plan.h"
#include "base/role.h"
#include "base/watch.h"
#include "catalog/pg_type_d.h"
#include "data/convert.h"
#include "data/key.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/typcache.h"
#include "window/aggregates.h"
#include "window/partial.h"

/* The first two arguments are the owner and the search path. */
static FlowRoleScope
enter_owner(FunctionCallInfo fcinfo)
{
	return flow_role_enter_owner(PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1)));
}

/* flow.expression_type(owner, path, row_type, expression) */
PG_FUNCTION_INFO_V1(flow_expression_type);
Datum
flow_expression_type(PG_FUNCTION_ARGS)
{
	FlowRoleScope scope = enter_owner(fcinfo);
	Node *expr = (Node *) flow_parse_expression(text_to_cstring(PG_GETARG_TEXT_PP(3)),
												lookup_rowtype_tupdesc_copy(PG_GETARG_OID(2), -1));
	Datum values[] = {ObjectIdGetDatum(exprType(expr)), Int32GetDatum(exprTypmod(expr)),
					  ObjectIdGetDatum(exprCollation(expr)),
					  BoolGetDatum(flow_expression_may_vary(expr, NULL))};
	bool nulls[] = {false, false, !OidIsValid(exprCollation(expr)), false};
	TupleDesc desc;

	flow_role_leave(scope);
	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));
}

/* Adds a row for each column: its name or one of "names", its type, and "role" if there is one. */
static void
put_columns(ReturnSetInfo *result, TupleDesc desc, const char *role, List *names)
{
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);
		Datum values[] = {CStringGetTextDatum(names ? list_nth(names, i) : NameStr(attr->attname)),
						  ObjectIdGetDatum(attr->atttypid), Int32GetDatum(attr->atttypmod),
						  ObjectIdGetDatum(attr->attcollation),
						  role ? CStringGetTextDatum(role) : 0};
		bool nulls[] = {false, false, false, !OidIsValid(attr->attcollation), role == NULL};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

/* flow.query_columns(owner, path, query) */
PG_FUNCTION_INFO_V1(flow_query_columns);
Datum
flow_query_columns(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	FlowRoleScope scope = enter_owner(fcinfo);
	CachedPlanSource *query = NULL;
	SPIPlanPtr plan;

	InitMaterializedSRF(fcinfo, 0);
	SPI_connect();
	plan = SPI_prepare(text_to_cstring(PG_GETARG_TEXT_PP(2)), 0, NULL);
	if (SPI_is_cursor_plan(plan))
		query = linitial(SPI_plan_get_plan_sources(plan));
	if (query == NULL || query->commandTag != CMDTAG_SELECT)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("from_query must be one SELECT"));
	if (isQueryUsingTempRelation(linitial(query->query_list)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("from_query reads a temporary table"),
				errhint("Workers cannot see it. Use an ordinary table."));

	/* This checks the owner's rights, and reads nothing. */
	SPI_cursor_close(SPI_cursor_open(NULL, plan, NULL, NULL, true));

	put_columns(result, query->resultDesc, NULL, NIL);
	SPI_finish();
	flow_role_leave(scope);
	return 0;
}

static List *
print_all(List *expressions)
{
	List *texts = NIL;
	ListCell *cell;

	foreach(cell, expressions)
		texts = lappend(texts, nodeToString(lfirst(cell)));
	return texts;
}

/*
 * flow.window_columns(owner, path, row_type, window): those of its output, its partials
 * and its kept rows, the last two with their trees for names.  "window" has group_by, named_keys and aggregates.
 */
PG_FUNCTION_INFO_V1(flow_window_columns);
Datum
flow_window_columns(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	FlowRoleScope scope = enter_owner(fcinfo);
	TupleDesc row_desc = lookup_rowtype_tupdesc_copy(PG_GETARG_OID(2), -1);
	const Jsonb *window = PG_GETARG_JSONB_P(3);
	FlowAggregates *aggregates;
	TupleDesc partials;
	List *key_names = NIL;
	ListCell *cell;

	foreach(cell, flow_plan_list(window, "named_keys"))
		key_names = lappend(key_names, flow_expression_name(lfirst(cell), row_desc));
	aggregates = flow_aggregates_parse(flow_plan_text(window, "aggregates"),
									   flow_plan_list(window, "group_by"), key_names, row_desc);
	partials = flow_desc_of(aggregates->partials);
	foreach(cell, aggregates->partials)
		TupleDescAttr(partials, foreach_current_index(cell))->atttypid =
			flow_partial_type(lfirst(cell));

	InitMaterializedSRF(fcinfo, 0);
	put_columns(result, flow_desc_of(aggregates->columns), "output", NIL);
	put_columns(result, partials, "partial", print_all(aggregates->partials));
	put_columns(result, flow_desc_of(aggregates->kept_values), "kept",
				print_all(aggregates->kept_values));
	flow_role_leave(scope);
	return 0;
}

/* flow.execute_as(owner, path, statement): returns its number of rows */
PG_FUNCTION_INFO_V1(flow_execute_as);
Datum
flow_execute_as(PG_FUNCTION_ARGS)
{
	FlowRoleScope scope = enter_owner(fcinfo);
	int64 rows;

	SPI_connect();
	if (SPI_execute(text_to_cstring(PG_GETARG_TEXT_PP(2)), false, 0) < 0)
		elog(ERROR, "could not execute a statement as the pipeline's owner");
	rows = (int64) SPI_processed;
	SPI_finish();
	flow_role_leave(scope);
	PG_RETURN_INT64(rows);
}

/* flow.check_rights(owner, path, table, rights), with the rights as in an ACL: "rt" */
PG_FUNCTION_INFO_V1(flow_check_table_rights);
Datum
flow_check_table_rights(PG_FUNCTION_ARGS)
{
	FlowRoleScope scope = enter_owner(fcinfo);
	AclMode rights = ACL_NO_RIGHTS;

	for (const char *right = text_to_cstring(PG_GETARG_TEXT_PP(3)); *right; right++)
		rights |= (AclMode) 1 << (strchr(ACL_ALL_RIGHTS_STR, *right) - ACL_ALL_RIGHTS_STR);
	flow_check_rights(PG_GETARG_OID(2), rights);
	flow_role_leave(scope);
	PG_RETURN_VOID();
}

/* flow.can_assign(from_type, to_type) */
PG_FUNCTION_INFO_V1(flow_can_assign);
Datum
flow_can_assign(PG_FUNCTION_ARGS)
{
	Oid from = PG_GETARG_OID(0);
	Oid to = PG_GETARG_OID(1);

	PG_RETURN_BOOL(can_coerce_type(1, &from, &to, COERCION_ASSIGNMENT));
}

/* flow.base_type(type) */
PG_FUNCTION_INFO_V1(flow_base_type);
Datum
flow_base_type(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(getBaseType(PG_GETARG_OID(0)));
}

/* flow.relation_of(row_type) */
PG_FUNCTION_INFO_V1(flow_relation_of);
Datum
flow_relation_of(PG_FUNCTION_ARGS)
{
	Oid relid = get_typ_typrelid(PG_GETARG_OID(0));

	if (!OidIsValid(relid))
		PG_RETURN_NULL();
	PG_RETURN_OID(relid);
}

/* flow.can_be_key(type) */
PG_FUNCTION_INFO_V1(flow_can_be_key);
Datum
flow_can_be_key(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(flow_type_can_be_key(PG_GETARG_OID(0)));
}
