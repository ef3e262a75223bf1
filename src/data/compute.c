/*
 * compute.c
 *		Users' expressions over the rows of a batch.
 *
 * Keys, event times and conditions are computed a chunk at a time, long before a
 * row's turn.  One bad row must not hold up the others, so its error is caught
 * and the row flagged, to fail when it is delivered.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "base/compat.h"
#include "base/fault.h"
#include "base/watchdog.h"
#include "data/compute.h"
#include "data/message.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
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

typedef struct Computation
{
	FlowBatch *batch;
	FlowVector *column; /* with none, the results are dropped */
	Expr *expr;
	TupleDesc row_desc;
	int row; /* the next, or the one that failed */
	int end;
	bool is_prepared;
} Computation;

static void
compute_rows(void *arg)
{
	Computation *work = arg;
	FlowBatch *batch = work->batch;
	FlowVector *column = work->column;
	TupleDesc row_desc = work->row_desc;
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ExprState *state = ExecPrepareExpr(work->expr, estate);
	ExprContext *econtext = GetPerTupleExprContext(estate);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(row_desc, &TTSOpsVirtual);

	work->is_prepared = true;
	econtext->ecxt_scantuple = slot;
	MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	for (; work->row < work->end; work->row++)
	{
		Datum value;
		bool isnull;

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		ExecClearTuple(slot);
		flow_batch_get_row(batch, work->row, row_desc->natts, slot->tts_values, slot->tts_isnull);
		ExecStoreVirtualTuple(slot);

		flow_watchdog_enter();
		value = ExecEvalExpr(state, econtext, &isnull);
		flow_watchdog_leave();
		if (column == NULL)
			continue;
		column->nulls[work->row] = isnull;
		column->values[work->row] = isnull			? 0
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
	if (!share_column(batch, column, expr))
		compute_rows(
			&(Computation){batch, &batch->columns[column], expr, row_desc, 0, batch->nrows});
}

/* For a column that was added after the rows were stored. */
void
flow_compute_default(FlowBatch *batch, TupleDesc row_desc, int column)
{
	Relation rel;
	Node *expr;

	if (TupleDescAttr(row_desc, column)->atthasmissing)
	{
		bool isnull;
		Datum value = getmissingattr(row_desc, column + 1, &isnull);

		flow_batch_fill(batch, column, value, isnull);
		return;
	}

	rel = relation_open(get_typ_typrelid(row_desc->tdtypeid), AccessShareLock);
	expr = build_column_default(rel, column + 1);
	relation_close(rel, NoLock);
	if (expr != NULL)
		flow_compute(batch, column, (Expr *) expr, row_desc);
}

/* Not if a function, or a table that it reads, is missing: that would flag every row. */
static bool
is_fault_of_row(int sqlstate)
{
	return sqlstate != ERRCODE_UNDEFINED_FUNCTION && sqlstate != ERRCODE_UNDEFINED_TABLE &&
		   sqlstate != ERRCODE_UNDEFINED_COLUMN && sqlstate != ERRCODE_UNDEFINED_OBJECT &&
		   sqlstate != ERRCODE_UNDEFINED_SCHEMA;
}

/* A row for which the expression fails gets a NULL, and "failed" in its flags. */
void
flow_compute_flagging(FlowBatch *batch, int column, Expr *expr, TupleDesc row_desc, Datum *flags,
					  int16 failed)
{
	Computation work = {batch, &batch->columns[column], expr, row_desc, 0, batch->nrows};
	MemoryContext scratch;
	MemoryContext caller;
	ErrorData *error;

	if (share_column(batch, column, expr))
		return;

	/* A failure leaves its executor behind. */
	scratch = AllocSetContextCreate(CurrentMemoryContext, "flow compute", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	while (work.row < work.end && (error = flow_try(compute_rows, &work)) != NULL)
	{
		flow_watchdog_leave();
		if (!work.is_prepared || !is_fault_of_row(error->sqlerrcode))
			ReThrowError(error);
		MemoryContextReset(scratch);

		work.column->values[work.row] = 0;
		work.column->nulls[work.row] = true;
		flags[work.row++] |= failed;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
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
	compute_rows(
		&(Computation){unconstify(FlowBatch *, batch), NULL, expr, row_desc, row, row + 1});
}
