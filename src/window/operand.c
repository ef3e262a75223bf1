/*
 * operand.c
 *		The values that a window takes from each input row.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "window/operand.h"

/* One that is never empty, and whose values are simply overwritten. */
TupleTableSlot *
flow_make_scratch_slot(TupleDesc desc)
{
	return ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));
}

FlowInputRow *
flow_input_row_create(TupleDesc desc)
{
	FlowInputRow *input = palloc0(sizeof(FlowInputRow));

	input->econtext = CreateStandaloneExprContext();
	input->econtext->ecxt_scantuple = flow_make_scratch_slot(desc);
	return input;
}

FlowOperand
flow_operand_prepare(FlowInputRow *input, Expr *expr)
{
	ListCell *cell;

	while (IsA(expr, RelabelType))
		expr = castNode(RelabelType, expr)->arg;
	if (IsA(expr, Var))
		return (FlowOperand){NULL, castNode(Var, expr)->varattno - 1};

	foreach(cell, pull_var_clause((Node *) expr, 0))
		input->columns =
			list_append_unique_int(input->columns, lfirst_node(Var, cell)->varattno - 1);
	return (FlowOperand){ExecInitExpr(expression_planner(expr), NULL), -1};
}
