/*
 * source.c
 *		A source, as the one writer of its log sees it.
 */
#include "postgres.h"

#include "base/expression.h"
#include "base/role.h"
#include "base/rows.h"
#include "base/signal.h"
#include "data/compute.h"
#include "data/message.h"
#include "data/pack.h"
#include "io/source.h"
#include "nodes/nodeFuncs.h"
#include "store/slice.h"
#include "utils/lsyscache.h"

/* A timestamp is read as UTC, so its column serves as it is. */
static void
prepare_event_time(FlowSource *source, const char *text)
{
	Expr *expr = flow_parse_expression(text, source->row_desc);
	Oid type = getBaseType(exprType((Node *) expr));

	if (IsA(expr, Var) && (type == TIMESTAMPTZOID || type == TIMESTAMPOID) &&
		!flow_source_skips(source))
		source->time_column =
			NameStr(TupleDescAttr(source->row_desc, castNode(Var, expr)->varattno - 1)->attname);
	else
		source->time_expr = flow_assign_to(expr, TIMESTAMPTZOID, -1, "event_time");
}

/* "part" is a row of flow.part. */
FlowSource *
flow_source_create(const FlowPipeline *pipeline, const FlowRecord *part, FlowWatchList *watches)
{
	FlowSource *source = palloc0(sizeof(FlowSource));
	Jsonb *plan = flow_record_jsonb(part, "plan");
	char *event_time = flow_plan_text(plan, "event_time");
	FlowRoleScope scope;
	ListCell *cell;

	source->id = flow_record_int32(part, "id");
	source->name = flow_record_text(part, "name");
	source->pipeline = pipeline;
	source->search_path = flow_plan_text(plan, "search_path");
	source->query = flow_plan_text(plan, "query");
	source->backfill = flow_plan_bool(plan, "backfill");
	source->has_connector = flow_plan_object(plan, "connector") != NULL;
	source->finite = flow_plan_bool(plan, "finite") && !source->has_connector;

	scope = flow_role_enter_owner(pipeline->owner, source->search_path);
	source->relid = flow_plan_relation(plan, "table");
	if (OidIsValid(source->relid))
		flow_watch_relation(watches, source->relid, AccessShareLock,
							flow_plan_bool(plan, "captured") ? ACL_SELECT | ACL_TRIGGER
															 : ACL_SELECT);
	source->row_desc = flow_watch_row_type(watches, flow_plan_type(plan, "row_type"));
	source->log = flow_log_open(source->id, RowExclusiveLock);
	flow_log_load_slicing(source->log);
	flow_watch_relation(watches, source->log->relid, RowExclusiveLock, ACL_NO_RIGHTS);
	source->stored_columns = flow_log_match_columns(source->log, source->row_desc);
	source->skip_if = flow_parse_condition(flow_plan_text(plan, "skip_if"), source->row_desc);
	source->backfill_where =
		flow_parse_condition(flow_plan_text(plan, "backfill_where"), source->row_desc);
	source->dedup_by = flow_parse_expressions(flow_plan_list(plan, "dedup_by"), source->row_desc);
	if (source->dedup_by != NIL)
		source->dedup = flow_dedup_create(pipeline, plan, flow_desc_of(source->dedup_by), watches);
	source->timed_by_handler = flow_plan_bool(plan, "timed_by_handler");
	if (event_time != NULL && !source->timed_by_handler)
		prepare_event_time(source, event_time);
	flow_role_leave(scope);

	source->timed_desc = flow_desc_extend(
		flow_desc_extend(source->row_desc, "#event_time", TIMESTAMPTZOID), "#flags", INT2OID);
	foreach(cell, source->dedup_by)
		source->timed_desc = flow_desc_extend(source->timed_desc, NULL, exprType(lfirst(cell)));
	return source;
}

FlowSourceStatus
flow_source_status(const FlowLogStatus *log)
{
	return (FlowSourceStatus){
		.opened = flow_record_bool(log->row, "opened"),
		.ended = flow_record_bool(log->row, "ended"),
		.position = log->position,
		.messages = flow_record_int64(log->row, "messages"),
		.duplicates = flow_record_int64(log->row, "duplicates"),
		.rate = flow_record_rate(log->row),
		.read_to = log->read_to,
		.is_read = log->read_to >= log->position,
		.arrival = flow_record_time(log->row, "arrival"),
		.scanned_at = flow_record_time(log->row, "scanned_at"),
		.time = flow_source_time_read(log->row, log->plan),
		.await_event = log->await_event,
		.await_clock = log->await_clock,
		.rescan_every = flow_plan_int(log->plan, "rescan_every"),
		.max_drift = flow_plan_int(log->plan, "max_drift"),
		.has_connector = flow_plan_object(log->plan, "connector") != NULL,
	};
}

/* The watermark past which a source takes in nothing.  "all" is of FlowSourceStatus. */
TimestampTz
flow_source_drift_limit(const FlowSourceStatus *source, List *all)
{
	TimestampTz slowest = FLOW_TIME_MAX;
	ListCell *cell;

	foreach(cell, source->max_drift > 0 ? all : NIL)
	{
		const FlowSourceStatus *other = lfirst(cell);

		if (other != source && other->time.has_event_time && !other->time.idle)
			flow_time_lower(&slowest, other->time.watermark);
	}
	return flow_time_plus(slowest, source->max_drift);
}

/* When the clock alone would bring a source's watermark to "awaited", if it is not there. */
TimestampTz
flow_source_next_tick(const FlowSourceStatus *status, TimestampTz awaited)
{
	if (status->ended || awaited <= status->time.watermark)
		return FLOW_TIME_MAX;
	return flow_watermark_reaches(&status->time, awaited);
}

void
flow_source_store(FlowSource *source)
{
	const FlowSourceStatus *status = &source->status;

	flow_rows_update("log_pkey", FLOW_INDEX_KEY(source->id),
					 FLOW_CHANGES({"opened", flow_arg_bool(true)},
								  {"ended", flow_arg_bool(status->ended)},
								  {"position", flow_arg_int64(status->position)},
								  {"messages", flow_arg_int64(status->messages)},
								  {"duplicates", flow_arg_int64(status->duplicates)},
								  {"rate", flow_arg_float8(status->rate.per_second)},
								  {"rate_at", flow_arg_time(status->rate.at)},
								  {"arrival", flow_arg_time(status->arrival)},
								  {"scanned_at", flow_arg_time(status->scanned_at)}));
	if (!source->timed_by_handler || !status->opened)
		flow_source_time_store(source->id, &status->time);
	flow_signal_at_commit(FLOW_SIGNAL_LOG, source->id);
}

/* An update or a delete takes its arrival time, so the expression's failure is not its own. */
static void
compute_times(const FlowSource *source, FlowBatch *batch)
{
	Datum *failed = palloc0(batch->nrows * sizeof(Datum));
	Datum *flags = flow_source_flags(source, batch);

	flow_compute_flagging(batch, source->row_desc->natts, source->time_expr, source->row_desc,
						  failed, FLOW_FLAG_FAILED_AT_SOURCE);
	for (int row = 0; row < batch->nrows; row++)
		flags[row] |= flags[row] & FLOW_FLAG_CHANGE ? 0 : failed[row];
}

/*
 * Sets the columns of a batch of "timed_desc" that follow the stream's.  "flags" are those
 * that its chunk has already, or 0.  Call in the owner's scope.
 */
void
flow_source_evaluate(const FlowSource *source, FlowBatch *batch, Datum flags)
{
	int column = source->row_desc->natts;
	FlowVector *times = flow_source_times(source, batch);
	ListCell *cell;

	if (flags != 0)
		flow_unpack(batch, column + 1, flags);
	else
		flow_batch_fill(batch, column + 1, 0, false);
	if (flow_source_skips(source) || source->time_expr != NULL)
		flow_set_in_scope("search_path", source->search_path);
	if (source->skip_if != NULL)
		flow_compute_skipped(batch, column + 1, source->skip_if, source->row_desc,
							 FLOW_FLAG_FAILED_AT_SOURCE);
	foreach(cell, source->dedup_by)
		flow_compute_flagging(batch, column + 2 + foreach_current_index(cell), lfirst(cell),
							  source->row_desc, flow_source_flags(source, batch),
							  FLOW_FLAG_FAILED_AT_SOURCE);

	if (source->time_column != NULL)
		*times = *flow_batch_vector(batch, flow_find_column(source->row_desc, source->time_column));
	else if (source->time_expr != NULL)
		compute_times(source, batch);
	else
		flow_batch_fill(batch, column, 0, true);

	/* A row with a flag has no time, so it moves no watermark.  The vector may be a column's. */
	if (flags != 0 || flow_source_skips(source))
	{
		times->nulls =
			memcpy(MemoryContextAlloc(batch->context, batch->nrows), times->nulls, batch->nrows);
		for (int row = 0; row < batch->nrows; row++)
			times->nulls[row] |= flow_source_flags(source, batch)[row] != 0;
	}
}

/* Marks an evaluated row as skipped if it is a duplicate.  One that will fail claims no key. */
void
flow_source_dedup(FlowSource *source, FlowBatch *batch, int row, TimestampTz arrival)
{
	FlowVector *times = flow_source_times(source, batch);

	if (flow_source_flags(source, batch)[row] != 0 ||
		(flow_source_is_timed(source) && flow_vector_time(times, row) == FLOW_TIME_MIN) ||
		!flow_dedup_has_seen(source->dedup, flow_source_keys(source, batch), row, arrival))
		return;
	flow_source_flags(source, batch)[row] = FLOW_FLAG_SKIPPED;
	times->nulls[row] = true;
	source->status.duplicates++;
}

/* An expression need not give the same result twice, so its results are stored. */
void
flow_source_pack_results(const FlowSource *source, FlowChunk *chunk, const FlowBatch *batch)
{
	chunk->time_column = source->time_column;
	chunk->flags = flow_pack_flags(batch, source->row_desc->natts + 1);
	if (source->time_expr != NULL)
		chunk->event_times = flow_pack_column(batch, source->row_desc->natts);
}

/* A FlowPacker, for a batch that flow_source_evaluate() has been through. */
void
flow_source_pack(void *arg, FlowChunk *part, const FlowBatch *rows)
{
	const FlowSource *source = arg;

	flow_chunk_pack(source->log, part, rows, source->row_desc->natts, source->stored_columns);
	flow_source_pack_results(source, part, rows);
}

/* Gives a chunk the source's next position.  "stored" means that it is in the inbox. */
void
flow_source_append(FlowSource *source, FlowChunk *chunk, bool stored)
{
	FlowSourceStatus *status = &source->status;
	FlowSourceTime *time = &status->time;

	if (!time->has_event_time)
	{
		flow_time_raise(&time->watermark, chunk->arrival);
		if (chunk->nrows > 0)
			flow_time_raise(&time->greatest, chunk->arrival);
	}
	if (!source->timed_by_handler)
	{
		chunk->watermark = time->watermark;
		chunk->greatest = time->greatest;
		chunk->lag = time->lag;
		chunk->idle = time->idle;
	}

	chunk->position = status->position;
	chunk->spilled = 0;
	chunk->ended = status->ended;
	if (stored)
		flow_log_update(source->log, chunk);
	else
		flow_log_insert(source->log, chunk);

	status->position = flow_chunk_mark(chunk) + 1;
	status->is_read = false;
	flow_time_raise(&status->arrival, chunk->arrival);
	status->messages += chunk->nrows;
	status->rate = flow_rate_add(status->rate, chunk->nrows);
	source->changed = true;
}
