/*
 * expression.c
 *		Users' expressions over a row, and assignment casts.
 *
 * Even parsing can run a user's code, in the check of a domain, so callers
 * must be in the owner's scope.
 */
#include "postgres.h"

#include "access/transam.h"
#include "base/expression.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type_d.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_target.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

/* The index of a column, or -1. */
int
flow_find_column(TupleDesc desc, const char *name)
{
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);

		if (!attr->attisdropped && strcmp(NameStr(attr->attname), name) == 0)
			return i;
	}
	return -1;
}

/* For hints. */
char *
flow_column_names(TupleDesc desc)
{
	StringInfoData names;

	initStringInfo(&names);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);

		if (!attr->attisdropped)
			appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "",
							 quote_identifier(NameStr(attr->attname)));
	}
	return names.data;
}

int
flow_require_column(TupleDesc desc, const char *name)
{
	int column = flow_find_column(desc, name);

	if (column < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" does not exist", name),
				errhint("Use one of these columns: %s.", flow_column_names(desc)));
	return column;
}

static Node *
column_var(TupleDesc desc, int column)
{
	Form_pg_attribute attr = TupleDescAttr(desc, column);

	return (Node *) makeVar(1, (AttrNumber) (column + 1), attr->atttypid, attr->atttypmod,
							attr->attcollation, 0);
}

static Node *
resolve_column(ParseState *pstate, ColumnRef *ref)
{
	TupleDesc desc = pstate->p_ref_hook_state;

	return column_var(desc, flow_require_column(desc, NameListToString(ref->fields)));
}

static void
refuse_expression(const char *text, bool may_aggregate)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			may_aggregate ? errmsg("\"%s\" is not a stable select list", text)
						  : errmsg("\"%s\" is not a stable expression over one row", text),
			may_aggregate
				? errhint("Use no query, OVER, set-returning or volatile function.")
				: errhint("Use the row's columns, and no query, aggregate or volatile function."));
}

/* Its ResTargets. */
static List *
parse_raw_list(const char *text, bool may_aggregate)
{
	SelectStmt *select =
		(SelectStmt *) linitial_node(RawStmt, raw_parser(text, RAW_PARSE_PLPGSQL_EXPR))->stmt;
	SelectStmt *bare = makeNode(SelectStmt);

	bare->targetList = select->targetList;
	bare->limitOption = select->limitOption;
	if (select->targetList == NIL || !equal(select, bare))
		refuse_expression(text, may_aggregate);
	return select->targetList;
}

static Expr *
transform_target(const ResTarget *target, TupleDesc desc, const char *text, bool may_aggregate)
{
	ParseState *pstate = make_parsestate(NULL);
	Node *expr;

	pstate->p_pre_columnref_hook = resolve_column;
	pstate->p_ref_hook_state = desc;
	expr = transformExpr(pstate, target->val, EXPR_KIND_SELECT_TARGET);
	if (exprType(expr) == UNKNOWNOID)
		expr = coerce_to_specific_type(pstate, expr, TEXTOID, "expression");
	assign_expr_collations(pstate, expr);
	if (pstate->p_hasSubLinks || (pstate->p_hasAggs && !may_aggregate) ||
		pstate->p_hasWindowFuncs || pstate->p_hasTargetSRFs || contain_volatile_functions(expr))
		refuse_expression(text, may_aggregate);

	free_parsestate(pstate);
	return (Expr *) expr;
}

/* A column's exact name needs no quotes; all else is read as SQL. */
Expr *
flow_parse_expression(const char *text, TupleDesc desc)
{
	int column = flow_find_column(desc, text);
	List *targets;

	if (column >= 0)
		return (Expr *) column_var(desc, column);

	targets = parse_raw_list(text, false);
	if (list_length(targets) != 1 || linitial_node(ResTarget, targets)->name != NULL)
		refuse_expression(text, false);
	return transform_target(linitial(targets), desc, text, false);
}

/* "texts" is a list of strings. */
List *
flow_parse_expressions(List *texts, TupleDesc desc)
{
	List *expressions = NIL;
	ListCell *cell;

	foreach(cell, texts)
		expressions = lappend(expressions, flow_parse_expression(lfirst(cell), desc));
	return expressions;
}

/* A list of TargetEntry, named as SELECT would name them, which may have aggregates. */
List *
flow_parse_select_list(const char *text, TupleDesc desc)
{
	List *entries = NIL;
	ListCell *cell;

	foreach(cell, parse_raw_list(text, true))
	{
		ResTarget *target = lfirst(cell);

		entries = lappend(entries,
						  makeTargetEntry(transform_target(target, desc, text, true),
										  (AttrNumber) (foreach_current_index(cell) + 1),
										  target->name ? target->name : FigureColname(target->val),
										  false));
	}
	return entries;
}

/* The name that SELECT would give an expression. */
char *
flow_expression_name(const char *text, TupleDesc desc)
{
	if (flow_find_column(desc, text) >= 0)
		return pstrdup(text);
	return linitial_node(TargetEntry, flow_parse_select_list(text, desc))->resname;
}

/* Of a row that has these expressions' values.  Each may be a TargetEntry, which names it. */
TupleDesc
flow_desc_of(List *expressions)
{
	TupleDesc desc = CreateTemplateTupleDesc(list_length(expressions));
	ListCell *cell;

	foreach(cell, expressions)
	{
		TargetEntry *entry = IsA(lfirst(cell), TargetEntry) ? lfirst(cell) : NULL;
		Node *expr = entry ? (Node *) entry->expr : lfirst(cell);
		AttrNumber attnum = (AttrNumber) (foreach_current_index(cell) + 1);

		TupleDescInitEntry(desc, attnum, entry ? entry->resname : NULL, exprType(expr),
						   exprTypmod(expr), 0);
		TupleDescInitEntryCollation(desc, attnum, exprCollation(expr));
	}
	return desc;
}

/* As SQL, with the names that the current search path needs.  "desc" is of a named row type. */
char *
flow_deparse(Expr *expr, TupleDesc desc)
{
	return deparse_expression((Node *) expr,
							  deparse_context_for("input", get_typ_typrelid(desc->tdtypeid)), false,
							  false);
}

static bool
is_users_and_mutable(Oid function, void *context)
{
	return function >= FirstUnpinnedObjectId && func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

/* Does it call a user's function that may give another result for the same row? */
bool
flow_expression_may_vary(Node *expr, void *context)
{
	return expr != NULL && (check_functions_in_node(expr, is_users_and_mutable, NULL) ||
							expression_tree_walker(expr, flow_expression_may_vary, NULL));
}

/* Adds the cast that an assignment to a column of that type would make. */
Expr *
flow_assign_to(Expr *expr, Oid type, int32 typmod, const char *column)
{
	Oid from = exprType((Node *) expr);
	Node *cast = coerce_to_target_type(NULL, (Node *) expr, from, type, typmod, COERCION_ASSIGNMENT,
									   COERCE_IMPLICIT_CAST, -1);

	if (cast == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" is of type %s, but the value is of type %s", column,
					   format_type_be(type), format_type_be(from)),
				errhint("Cast the value, or change the column's type."));
	assign_expr_collations(NULL, cast);
	return (Expr *) cast;
}

/* NULL for no text. */
Expr *
flow_parse_condition(const char *text, TupleDesc desc)
{
	if (text == NULL)
		return NULL;
	return (Expr *) coerce_to_boolean(NULL, (Node *) flow_parse_expression(text, desc), "skip_if");
}

/* Returns NULL if values need no cast. */
FlowCast *
flow_cast_prepare(Oid from_type, int32 from_typmod, Form_pg_attribute to)
{
	CaseTestExpr *value;
	Expr *expr;
	FlowCast *cast;

	if (from_type == to->atttypid && (to->atttypmod < 0 || to->atttypmod == from_typmod))
		return NULL;

	value = makeNode(CaseTestExpr);
	value->typeId = from_type;
	value->typeMod = from_typmod;
	expr = (Expr *) value;

	/* A literal in ROW(...) has no type yet, and is read as the column's. */
	if (from_type == UNKNOWNOID)
	{
		CoerceViaIO *input = makeNode(CoerceViaIO);

		input->arg = expr;
		input->resulttype = to->atttypid;
		input->coerceformat = COERCE_IMPLICIT_CAST;
		input->location = -1;
		expr = (Expr *) input;
	}

	expr = flow_assign_to(expr, to->atttypid, to->atttypmod, NameStr(to->attname));
	cast = palloc(sizeof(FlowCast));
	cast->state = ExecInitExpr(expression_planner(expr), NULL);
	cast->econtext = CreateStandaloneExprContext();
	return cast;
}

/* The result is in the current memory context. */
Datum
flow_cast(FlowCast *cast, Datum value, bool *isnull)
{
	cast->econtext->caseValue_datum = value;
	cast->econtext->caseValue_isNull = *isnull;
	return ExecEvalExpr(cast->state, cast->econtext, isnull);
}
