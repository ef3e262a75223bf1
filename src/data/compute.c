/*
 * compute.c
 *		Users' expressions over the rows of a batch.
 *
 * Keys, event times and conditions are computed a chunk at a time, long before a
 * row's turn.  One bad row must not hold up the others, so its error is caught
 * and the row flagged, to fail when it is delivered.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/compat.h"
#include "data/compute.h"
#include "data/message.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

/* Functions may return a narrow integer with any upper bits, and keys compare Datums. */
static inline Datum
normalized(Datum value, int16 typlen)
{
	if (typlen == sizeof(int32))
		return Int32GetDatum(DatumGetInt32(value));
	return typlen == sizeof(int16) ? Int16GetDatum(DatumGetInt16(value)) : value;
}

/* Computes the rows from "*row" to before "end".  With no "column" the results are dropped. */
static void
compute_rows(FlowBatch *batch, FlowVector *column, Expr *expr, TupleDesc row_desc,
			 volatile int *row, int end)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ExprState *state = ExecPrepareExpr(expr, estate);
	ExprContext *econtext = GetPerTupleExprContext(estate);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(row_desc, &TTSOpsVirtual);

	econtext->ecxt_scantuple = slot;
	MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	for (; *row < end; (*row)++)
	{
		Datum value;
		bool isnull;

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		ExecClearTuple(slot);
		flow_batch_get_row(batch, *row, row_desc->natts, slot->tts_values, slot->tts_isnull);
		ExecStoreVirtualTuple(slot);

		value = ExecEvalExpr(state, econtext, &isnull);
		if (column == NULL)
			continue;
		column->nulls[*row] = isnull;
		column->values[*row] = isnull		   ? 0
							   : column->byval ? normalized(value, column->typlen)
											   : flow_batch_keep(batch, value, column->typlen);
	}

	MemoryContextSwitchTo(caller);
	ExecDropSingleTupleTableSlot(slot);
	FreeExecutorState(estate);
}

/* A bare column is shared, not computed.  Returns false for any other expression. */
static bool
share_column(FlowBatch *batch, int column, Expr *expr)
{
	while (IsA(expr, RelabelType))
		expr = castNode(RelabelType, expr)->arg;
	if (IsA(expr, Var))
		batch->columns[column] = *flow_batch_vector(batch, castNode(Var, expr)->varattno - 1);
	else
		flow_batch_new_vector(batch, column);
	return IsA(expr, Var);
}

void
flow_compute(FlowBatch *batch, int column, Expr *expr, TupleDesc row_desc)
{
	int row = 0;

	if (!share_column(batch, column, expr))
		compute_rows(batch, &batch->columns[column], expr, row_desc, &row, batch->nrows);
}

/* Is it the row's values that are at fault, and not the server, or a dropped function? */
static bool
is_fault_of_row(int sqlstate)
{
	int category = ERRCODE_TO_CATEGORY(sqlstate);

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION || category == ERRCODE_PLPGSQL_ERROR;
}

/* A row for which the expression fails gets a NULL, and "failed" in its flags. */
void
flow_compute_flagging(FlowBatch *batch, int column, Expr *expr, TupleDesc row_desc, Datum *flags,
					  int16 failed)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile int row = 0;

	if (share_column(batch, column, expr))
		return;

	while (row < batch->nrows)
	{
		BeginInternalSubTransaction(NULL);
		PG_TRY();
		{
			compute_rows(batch, &batch->columns[column], expr, row_desc, &row, batch->nrows);
			ReleaseCurrentSubTransaction();
		}
		PG_CATCH();
		{
			ErrorData *error;

			MemoryContextSwitchTo(caller);
			error = CopyErrorData();
			FlushErrorState();
			RollbackAndReleaseCurrentSubTransaction();
			MemoryContextSwitchTo(caller);
			CurrentResourceOwner = owner;
			if (!is_fault_of_row(error->sqlerrcode))
				ReThrowError(error);
			FreeErrorData(error);

			batch->columns[column].values[row] = 0;
			batch->columns[column].nulls[row] = true;
			flags[row++] |= failed;
		}
		PG_END_TRY();
		MemoryContextSwitchTo(caller);
		CurrentResourceOwner = owner;
	}
}

/* Adds FLOW_FLAG_SKIPPED to a column of flags, in the rows where a condition is true. */
void
flow_compute_skipped(FlowBatch *batch, int flags_column, Expr *skip_if, TupleDesc row_desc,
					 int16 failed)
{
	FlowVector flags = batch->columns[flags_column];
	const FlowVector *skip = &batch->columns[flags_column];

	flow_compute_flagging(batch, flags_column, skip_if, row_desc, flags.values, failed);
	for (int row = 0; row < batch->nrows; row++)
	{
		if (!skip->nulls[row] && DatumGetBool(skip->values[row]))
			flags.values[row] |= FLOW_FLAG_SKIPPED;
	}
	batch->columns[flags_column] = flags;
}

/* For its error. */
void
flow_compute_again(const FlowBatch *batch, int row, Expr *expr, TupleDesc row_desc)
{
	compute_rows(unconstify(FlowBatch *, batch), NULL, expr, row_desc, &row, row + 1);
}
