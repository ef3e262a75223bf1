/*
 * expression.h
 *		Users' expressions over a row, and assignment casts.
 */
#ifndef FLOW_EXPRESSION_H
#define FLOW_EXPRESSION_H

#include "access/tupdesc.h"
#include "nodes/execnodes.h"

/* An assignment cast that is ready to run. */
typedef struct FlowCast
{
	ExprState *state;
	ExprContext *econtext;
} FlowCast;

extern int flow_find_column(TupleDesc desc, const char *name);
extern int flow_require_column(TupleDesc desc, const char *name);
extern char *flow_column_names(TupleDesc desc);
extern Expr *flow_parse_expression(const char *text, TupleDesc desc);
extern List *flow_parse_expressions(List *texts, TupleDesc desc);
extern List *flow_parse_select_list(const char *text, TupleDesc desc);
extern char *flow_expression_name(const char *text, TupleDesc desc);
extern TupleDesc flow_desc_of(List *expressions);
extern char *flow_deparse(Expr *expr, TupleDesc desc);
extern bool flow_expression_may_vary(Node *expr, void *context);
extern Expr *flow_assign_to(Expr *expr, Oid type, int32 typmod, const char *column);
extern Expr *flow_parse_condition(const char *text, TupleDesc desc);

extern FlowCast *flow_cast_prepare(Oid from_type, int32 from_typmod, Form_pg_attribute to);
extern Datum flow_cast(FlowCast *cast, Datum value, bool *isnull);

#endif /* FLOW_EXPRESSION_H */
