/*
 * result.c
 *		Working out a window's row.
 *
 * The aggregates of kept rows are a query over a tuplestore, so that PostgreSQL does
 * DISTINCT, ORDER BY and ordered sets, and spills to disk.  It is started once and
 * rescanned for each window, except in a subtransaction, which it must not outlive.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "base/expression.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "tcop/tcopprot.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"
#include "window/result.h"

#define KEPT_QUERY "SELECT FROM flow_kept"

typedef struct KeptQuery
{
	Tuplestorestate *rows;
	QueryDesc *query;
} KeptQuery;

struct FlowResult
{
	const FlowAggregates *aggregates;
	FlowPanes *panes;
	MemoryContext context;
	SubTransactionId subxact;
	List *columns; /* an ExprState for each that follows the window's end */
	ExprContext *econtext;

	/* Made when first needed. */
	PlannedStmt *plan;
	QueryEnvironment *environment;
	EphemeralNamedRelationData relation;
	KeptQuery shared;
};

FlowResult *
flow_result_prepare(const FlowAggregates *aggregates, FlowPanes *panes)
{
	FlowResult *result = palloc0(sizeof(FlowResult));
	ExprContext *econtext = result->econtext = CreateStandaloneExprContext();
	ListCell *cell;

	result->aggregates = aggregates;
	result->panes = panes;
	result->context = CurrentMemoryContext;
	result->subxact = GetCurrentSubTransactionId();
	econtext->ecxt_scantuple = flow_make_scratch_slot(
		flow_desc_of(list_truncate(list_copy(aggregates->columns), aggregates->nkeys + 2)));
	econtext->ecxt_outertuple = flow_make_scratch_slot(flow_desc_of(aggregates->partials));
	econtext->ecxt_innertuple = flow_make_scratch_slot(flow_desc_of(aggregates->of_kept_rows));
	for_each_from(cell, aggregates->columns, aggregates->nkeys + 2)
		result->columns =
			lappend(result->columns,
					ExecInitExpr(expression_planner(lfirst_node(TargetEntry, cell)->expr), NULL));
	return result;
}

static void
plan_query(FlowResult *result)
{
	MemoryContext caller = MemoryContextSwitchTo(result->context);
	Query *query;
	ListCell *cell;

	/* Not the stored type, which has no domains. */
	result->relation.md = (EphemeralNamedRelationMetadataData){
		"flow_kept", InvalidOid, flow_desc_of(result->aggregates->kept_values),
		ENR_NAMED_TUPLESTORE};
	result->environment = create_queryEnv();
	register_ENR(result->environment, &result->relation);

	query = parse_analyze_fixedparams(linitial(pg_parse_query(KEPT_QUERY)), KEPT_QUERY, NULL, 0,
									  result->environment);
	query->hasAggs = true;
	foreach(cell, result->aggregates->of_kept_rows)
		query->targetList =
			lappend(query->targetList,
					makeTargetEntry(copyObjectImpl(lfirst(cell)),
									(AttrNumber) (foreach_current_index(cell) + 1), NULL, false));
	result->plan = pg_plan_query(query, KEPT_QUERY, 0, NULL);
	MemoryContextSwitchTo(caller);
}

static KeptQuery
start_query(FlowResult *result, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	KeptQuery kept;

	if (result->plan == NULL)
		plan_query(result);
	result->relation.reldata = kept.rows = tuplestore_begin_heap(false, false, work_mem);
	kept.query = CreateQueryDesc(result->plan, KEPT_QUERY, GetActiveSnapshot(), InvalidSnapshot,
								 None_Receiver, NULL, result->environment, 0);
	ExecutorStart(kept.query, EXEC_FLAG_SKIP_TRIGGERS);
	kept.query->estate->es_direction = ForwardScanDirection;
	MemoryContextSwitchTo(caller);
	return kept;
}

static void
end_query(KeptQuery kept)
{
	ExecutorFinish(kept.query);
	ExecutorEnd(kept.query);
	FreeQueryDesc(kept.query);
	tuplestore_end(kept.rows);
}

static void
put_row(void *rows, HeapTupleHeader row)
{
	tuplestore_puttuple(
		rows, &(HeapTupleData){.t_len = HeapTupleHeaderGetDatumLength(row), .t_data = row});
}

/* Sets the inner tuple, with values in the current memory context. */
static void
run_query(FlowResult *result, KeptQuery kept, FlowEntry *entry, FlowSpan window)
{
	TupleTableSlot *inner = result->econtext->ecxt_innertuple;
	MemoryContext caller;
	TupleTableSlot *row;

	flow_panes_read_kept(result->panes, entry, window, put_row, kept.rows);
	caller = MemoryContextSwitchTo(kept.query->estate->es_query_cxt);
	ExecReScan(kept.query->planstate);
	row = ExecProcNode(kept.query->planstate);
	MemoryContextSwitchTo(caller);

	slot_getallattrs(row);
	for (int i = 0; i < inner->tts_tupleDescriptor->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(inner->tts_tupleDescriptor, i);

		inner->tts_isnull[i] = row->tts_isnull[i];
		if (!row->tts_isnull[i])
			inner->tts_values[i] = datumCopy(row->tts_values[i], attr->attbyval, attr->attlen);
	}
	tuplestore_clear(kept.rows);
}

static void
aggregate_kept_rows(FlowResult *result, FlowEntry *entry, FlowSpan window)
{
	KeptQuery own;

	if (GetCurrentSubTransactionId() == result->subxact)
	{
		if (result->shared.query == NULL)
			result->shared = start_query(result, result->context);
		run_query(result, result->shared, entry, window);
		return;
	}
	own = start_query(result, CurrentMemoryContext);
	run_query(result, own, entry, window);
	end_query(own);
}

/* Sets the aggregates' "columns", in the current memory context.  Returns false if it has no rows. */
bool
flow_result_compute(FlowResult *result, FlowEntry *entry, FlowSpan window, Datum *values,
					bool *nulls)
{
	FlowPanes *panes = result->panes;
	FlowPartial *partials = flow_panes_slide(panes, flow_key_panes(panes, entry), window);
	TupleTableSlot *scan = result->econtext->ecxt_scantuple;
	TupleTableSlot *outer = result->econtext->ecxt_outertuple;
	int column = result->aggregates->nkeys;
	ListCell *cell;

	if (partials == NULL)
		return false;
	flow_partials_finish(panes->aggregator, partials, outer->tts_values, outer->tts_isnull);
	if (panes->kept_desc != NULL)
		aggregate_kept_rows(result, entry, window);

	memcpy(values, entry->values, column * sizeof(Datum));
	memcpy(nulls, entry->nulls, column * sizeof(bool));
	nulls[column] = nulls[column + 1] = false;
	values[column++] = TimestampTzGetDatum(window.start);
	values[column++] = TimestampTzGetDatum(window.end);
	memcpy(scan->tts_values, values, column * sizeof(Datum));
	memcpy(scan->tts_isnull, nulls, column * sizeof(bool));

	foreach(cell, result->columns)
	{
		values[column] = ExecEvalExpr(lfirst(cell), result->econtext, &nulls[column]);
		column++;
	}
	return true;
}

void
flow_result_finish(FlowResult *result)
{
	if (result->shared.query != NULL)
		end_query(result->shared);
}
