/*
 * operand.h
 *		The values that a window takes from each input row.
 */
#ifndef FLOW_OPERAND_H
#define FLOW_OPERAND_H

#include "data/batch.h"
#include "executor/executor.h"

/* Both of these last for an epoch. */
typedef struct FlowOperand
{
	ExprState *state; /* NULL for a bare column, which is read from its vector */
	int column;
} FlowOperand;

typedef struct FlowInputRow
{
	const FlowBatch *batch;
	int row;
	ExprContext *econtext;
	List *columns; /* those that the expressions read */
} FlowInputRow;

extern FlowInputRow *flow_input_row_create(TupleDesc desc);
extern FlowOperand flow_operand_prepare(FlowInputRow *input, Expr *expr);
extern TupleTableSlot *flow_make_scratch_slot(TupleDesc desc);

static inline void
flow_input_row_set(FlowInputRow *input, const FlowBatch *batch, int row)
{
	TupleTableSlot *slot = input->econtext->ecxt_scantuple;
	ListCell *cell;

	input->batch = batch;
	input->row = row;
	foreach(cell, input->columns)
	{
		const FlowVector *vector = flow_batch_vector(batch, lfirst_int(cell));

		slot->tts_values[lfirst_int(cell)] = vector->values[row];
		slot->tts_isnull[lfirst_int(cell)] = vector->nulls[row];
	}
}

/* It may allocate in the current memory context. */
static inline Datum
flow_operand_get(const FlowOperand *operand, const FlowInputRow *input, bool *isnull)
{
	const FlowVector *vector;

	if (operand->state != NULL)
		return ExecEvalExpr(operand->state, input->econtext, isnull);
	vector = flow_batch_vector(input->batch, operand->column);
	*isnull = vector->nulls[input->row];
	return vector->values[input->row];
}

#endif /* FLOW_OPERAND_H */
