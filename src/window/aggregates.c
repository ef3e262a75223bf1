/*
 * aggregates.c
 *		A window's select list, taken apart into what is stored and what is worked out from that.
 *
 * An aggregate whose transition value is of an ordinary type, and can be combined,
 * has that value as its partial.  The exact averages and variances have private ones,
 * which might not survive an upgrade, so they are rewritten in terms of sums and counts.
 * Any other aggregate has its arguments kept, row by row.
 */
#include "postgres.h"

#include "base/expression.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "data/batch.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "window/aggregates.h"
#include "window/partial.h"

/* So that a pane's row, or a kept one, fits a page however wide its values are. */
#define MAX_STORED_COLUMNS 300

typedef struct Splitter
{
	FlowAggregates *aggregates;
	List *keys;
	TupleDesc desc;		   /* the input's columns, then the window's start and end */
	const Aggref *current; /* whose arguments are being kept */
} Splitter;

static Node *
var_for(int varno, int index, Node *expr)
{
	return (Node *) makeVar(varno, (AttrNumber) (index + 1), exprType(expr), exprTypmod(expr),
							exprCollation(expr), 0);
}

/* Where an equal node is in the list, or -1. */
static int
place_in(const List *nodes, const Node *node)
{
	ListCell *cell;

	foreach(cell, nodes)
	{
		if (equal(lfirst(cell), node))
			return foreach_current_index(cell);
	}
	return -1;
}

/* Adds a node to a list unless it is there, and returns a Var for its place. */
static Node *
share(List **nodes, int varno, Node *node)
{
	*nodes = list_append_unique(*nodes, node);
	if (list_length(*nodes) > MAX_STORED_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("a window can have at most %d aggregates", MAX_STORED_COLUMNS),
				errhint("Divide them among several windows."));
	return var_for(varno, place_in(*nodes, node), node);
}

static Node *
call(Oid function, List *args)
{
	return (Node *) makeFuncExpr(function, get_func_rettype(function), args, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

static Node *
cast(Node *expr, Oid type)
{
	return (Node *) flow_assign_to((Expr *) expr, type, -1, "aggregate");
}

/* The result of a partial for another aggregate, with the filter of "like". */
static Node *
stand_in(Splitter *splitter, const Aggref *like, Oid function, Node *arg)
{
	Aggref *aggref = copyObjectImpl(like);

	aggref->aggfnoid = function;
	aggref->aggtype = get_func_rettype(function);
	aggref->aggargtypes = list_make1_oid(exprType(arg));
	aggref->args = list_make1(makeTargetEntry((Expr *) arg, 1, NULL, false));
	return share(&splitter->aggregates->partials, OUTER_VAR, (Node *) aggref);
}

static Node *
exact_sum(Splitter *splitter, const Aggref *like, Node *arg)
{
	return stand_in(splitter, like, exprType(arg) == NUMERICOID ? F_SUM_NUMERIC : F_SUM_INT8, arg);
}

/* "function" is in schema flow.  "lost" is 1 for a sample, and 0 for a population. */
static Node *
exact_spread(Splitter *splitter, const Aggref *aggref, Node *arg, char *function, int32 lost)
{
	static const Oid types[] = {INT8OID, NUMERICOID, NUMERICOID, INT4OID};
	bool is_small = exprType(arg) == INT2OID || exprType(arg) == INT4OID;
	Node *wide = cast(arg, is_small ? INT8OID : NUMERICOID);
	Node *count = stand_in(splitter, aggref, F_COUNT_ANY, arg);
	Node *sum = exact_sum(splitter, aggref, is_small ? wide : arg);
	Node *squares = exact_sum(splitter, aggref,
							  call(is_small ? F_INT8MUL : F_NUMERIC_MUL, list_make2(wide, wide)));

	return call(LookupFuncName(list_make2(makeString("flow"), makeString(function)),
							   lengthof(types), types, false),
				list_make4(count, sum, squares,
						   makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(lost),
									 false, true)));
}

/* The same result from sums and counts; NULL for an aggregate that has no such form. */
static Node *
rewrite_exactly(Splitter *splitter, const Aggref *aggref)
{
	const char *name = get_func_name(aggref->aggfnoid);
	bool is_population = strcmp(name, "var_pop") == 0 || strcmp(name, "stddev_pop") == 0;
	Node *arg;
	Node *sum;

	if (aggref->aggfnoid >= FirstUnpinnedObjectId || list_length(aggref->args) != 1)
		return NULL;
	arg = (Node *) linitial_node(TargetEntry, aggref->args)->expr;

	if (aggref->aggfnoid == F_AVG_INT8 || aggref->aggfnoid == F_AVG_NUMERIC)
	{
		sum = exact_sum(splitter, aggref, arg);
		return call(
			F_NUMERIC_DIV,
			list_make2(sum, cast(stand_in(splitter, aggref, F_COUNT_ANY, arg), NUMERICOID)));
	}
	if (aggref->aggfnoid == F_AVG_INTERVAL)
	{
		sum = stand_in(splitter, aggref, F_SUM_INTERVAL, arg);
		return call(F_INTERVAL_DIV,
					list_make2(sum, cast(stand_in(splitter, aggref, F_COUNT_ANY, arg), FLOAT8OID)));
	}
	if (aggref->aggtype == NUMERICOID && strncmp(name, "var", strlen("var")) == 0)
		return exact_spread(splitter, aggref, arg, "variance_of", !is_population);
	if (aggref->aggtype == NUMERICOID && strncmp(name, "stddev", strlen("stddev")) == 0)
		return exact_spread(splitter, aggref, arg, "deviation_of", !is_population);
	return NULL;
}

/* As in SQL, an argument is not evaluated for the rows that the filter leaves out. */
static Node *
only_if(Expr *filter, Node *value)
{
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	when->expr = filter;
	when->result = (Expr *) value;
	choice->casetype = exprType(value);
	choice->casecollid = exprCollation(value);
	choice->args = list_make1(when);
	choice->defresult =
		(Expr *) makeNullConst(exprType(value), exprTypmod(value), exprCollation(value));
	return (Node *) choice;
}

/* Replaces the parts of an aggregate's arguments that depend on the row by kept values. */
static Node *
keep_values(Node *node, Splitter *splitter)
{
	Expr *filter = splitter->current->aggfilter;

	if (node == NULL || !contain_var_clause(node))
		return node;

	/* An anonymous row cannot be stored, but its fields can. */
	if (IsA(node, List) || IsA(node, TargetEntry) ||
		(IsA(node, RowExpr) && exprType(node) == RECORDOID))
		return expression_tree_mutator(node, keep_values, splitter);
	return share(&splitter->aggregates->kept_values, 1,
				 filter != NULL && (Node *) filter != node ? only_if(filter, node) : node);
}

static const char *
column_name(const Splitter *splitter, const Var *var)
{
	return NameStr(TupleDescAttr(splitter->desc, var->varattno - 1)->attname);
}

static void
check_arguments(const Splitter *splitter, const Aggref *aggref)
{
	ListCell *cell;

	if (contain_var_clause((Node *) aggref->aggdirectargs))
		ereport(ERROR, errcode(ERRCODE_GROUPING_ERROR),
				errmsg("the arguments of %s before WITHIN GROUP cannot use columns",
					   get_func_name(aggref->aggfnoid)),
				errhint("Give constants."));

	foreach(cell, pull_var_clause((Node *) list_make2(aggref->args, aggref->aggfilter), 0))
	{
		if (lfirst_node(Var, cell)->varattno > splitter->aggregates->row_desc->natts)
			ereport(ERROR, errcode(ERRCODE_GROUPING_ERROR),
					errmsg("%s cannot be used inside an aggregate",
						   column_name(splitter, lfirst(cell))),
					errhint("Use it beside the aggregate."));
	}
}

static Node *
split_aggregate(Splitter *splitter, Aggref *aggref)
{
	Node *rewritten;

	check_arguments(splitter, aggref);
	if (aggref->aggkind == AGGKIND_NORMAL && aggref->aggdistinct == NIL && aggref->aggorder == NIL)
	{
		rewritten = rewrite_exactly(splitter, aggref);
		if (rewritten != NULL)
			return rewritten;
		if (OidIsValid(flow_partial_type(aggref)))
			return share(&splitter->aggregates->partials, OUTER_VAR, (Node *) aggref);
	}

	splitter->current = aggref;
	return share(&splitter->aggregates->of_kept_rows, INNER_VAR,
				 expression_tree_mutator((Node *) aggref, keep_values, splitter));
}

static Node *
split_column(Node *node, Splitter *splitter)
{
	int key = place_in(splitter->keys, node);
	const char *name;

	if (node == NULL)
		return NULL;
	if (key >= 0)
		return var_for(1, key, node);
	if (IsA(node, Aggref))
		return split_aggregate(splitter, (Aggref *) node);
	if (IsA(node, GroupingFunc))
		ereport(ERROR, errcode(ERRCODE_GROUPING_ERROR), errmsg("a window has no grouping sets"),
				errhint("Add a window for each grouping."));
	if (!IsA(node, Var))
		return expression_tree_mutator(node, split_column, splitter);

	/* Outside an aggregate these are the window's, even if its input has such columns. */
	name = column_name(splitter, (Var *) node);
	if (exprType(node) == TIMESTAMPTZOID && strcmp(name, "window_start") == 0)
		return var_for(1, list_length(splitter->keys), node);
	if (exprType(node) == TIMESTAMPTZOID && strcmp(name, "window_end") == 0)
		return var_for(1, list_length(splitter->keys) + 1, node);
	ereport(ERROR, errcode(ERRCODE_GROUPING_ERROR),
			errmsg("column \"%s\" must be in group_by, or be used in an aggregate", name),
			errhint("Add it to group_by, or take its min() or max()."));
}

static void
add_column(FlowAggregates *aggregates, char *name, Node *expr)
{
	aggregates->columns =
		lappend(aggregates->columns,
				makeTargetEntry((Expr *) expr, (AttrNumber) (list_length(aggregates->columns) + 1),
								name, false));
}

/* "group_by" and "key_names" are lists of strings.  Call in the owner's scope. */
FlowAggregates *
flow_aggregates_parse(const char *select_list, List *group_by, List *key_names, TupleDesc row_desc)
{
	FlowAggregates *aggregates = palloc0(sizeof(FlowAggregates));
	Splitter splitter = {aggregates, flow_parse_expressions(group_by, row_desc), row_desc};
	ListCell *cell;

	aggregates->row_desc = row_desc;
	aggregates->nkeys = list_length(group_by);
	for (int key = 0; key < aggregates->nkeys; key++)
		add_column(aggregates, list_nth(key_names, key),
				   var_for(1, key, list_nth(splitter.keys, key)));
	foreach(cell, list_make2("window_start", "window_end"))
	{
		splitter.desc = flow_desc_extend(splitter.desc, lfirst(cell), TIMESTAMPTZOID);
		add_column(aggregates, lfirst(cell),
				   (Node *) makeVar(1, (AttrNumber) (list_length(aggregates->columns) + 1),
									TIMESTAMPTZOID, -1, InvalidOid, 0));
	}

	foreach(cell, flow_parse_select_list(select_list, splitter.desc))
	{
		TargetEntry *entry = lfirst(cell);

		add_column(aggregates, entry->resname, split_column((Node *) entry->expr, &splitter));
	}
	return aggregates;
}
