/*
 * source.c
 *		A source, as the one writer of its log sees it.
 */
#include "postgres.h"

#include "base/expression.h"
#include "base/role.h"
#include "data/pack.h"
#include "io/source.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

/* A timestamp is read as UTC, so its column serves as it is. */
static void
prepare_event_time(FlowSource *source, const char *text)
{
	Expr *expr = flow_parse_expression(text, source->row_desc);
	Oid type = getBaseType(exprType((Node *) expr));

	if (IsA(expr, Var) && (type == TIMESTAMPTZOID || type == TIMESTAMPOID))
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

	source->id = flow_record_int32(part, "id");
	source->name = flow_record_text(part, "name");
	source->pipeline = pipeline;
	source->search_path = flow_plan_text(plan, "search_path");
	source->query = flow_plan_text(plan, "query");
	source->backfill = flow_plan_bool(plan, "backfill");
	source->finite = flow_plan_bool(plan, "finite");

	scope = flow_role_enter_owner(pipeline->owner, source->search_path);
	source->relid = flow_plan_relation(plan, "table");
	if (OidIsValid(source->relid))
		flow_watch_relation(watches, source->relid, AccessShareLock,
							source->finite ? ACL_SELECT : ACL_SELECT | ACL_TRIGGER);
	source->row_desc = flow_watch_row_type(watches, flow_plan_type(plan, "row_type"));
	source->log = flow_log_open(source->id, RowExclusiveLock);
	flow_watch_relation(watches, source->log->relid, RowExclusiveLock, ACL_NO_RIGHTS);
	source->stored_columns = flow_log_match_columns(source->log, source->row_desc);
	if (event_time != NULL)
		prepare_event_time(source, event_time);
	flow_role_leave(scope);

	source->timed_desc = flow_desc_extend(source->row_desc, "#event_time", TIMESTAMPTZOID);
	return source;
}

/* A record for each of a pipeline's sources, in the order of their ids. */
List *
flow_source_statuses(int32 pipeline)
{
	return flow_sql("SELECT * FROM flow.source_status WHERE pipeline = $1 ORDER BY id",
					flow_arg_int32(pipeline));
}

FlowSourceTime
flow_source_time(const FlowRecord *status)
{
	Jsonb *plan = flow_record_jsonb(status, "plan");

	return (FlowSourceTime){
		.has_event_time = flow_plan_text(plan, "event_time") != NULL,
		.lag = flow_plan_int(plan, "lag"),
		.idle_timeout = flow_plan_int(plan, "idle_timeout"),
		.watermark = flow_record_time(status, "watermark"),
		.newest = flow_record_time(status, "newest"),
		.behind = flow_record_int64(status, "behind"),
		.greatest = flow_record_time(status, "greatest"),
		.quiet_since = flow_record_time(status, "quiet_since"),
		.idle = flow_record_bool(status, "idle"),
		.future_messages = flow_record_int64(status, "future_messages"),
	};
}

void
flow_source_load(FlowSource *source, const FlowRecord *status)
{
	Assert(source->id == flow_record_int32(status, "id"));
	source->opened = flow_record_bool(status, "opened");
	source->ended = flow_record_bool(status, "ended");
	source->position = flow_record_int64(status, "position");
	source->arrival = flow_record_time(status, "arrival");
	source->time = flow_source_time(status);
	source->await_event = flow_record_time(status, "await_event");
	source->await_clock = flow_record_time(status, "await_clock");
	source->new_messages = 0;
	source->changed = false;
}

void
flow_source_store(FlowSource *source)
{
	const FlowSourceTime *time = &source->time;

	flow_sql("UPDATE flow.source SET opened = true, ended = $2, position = $3, arrival = $4,"
			 " watermark = $5, newest = $6, behind = $7, greatest = $8, quiet_since = $9,"
			 " idle = $10, future_messages = $11, messages = messages + $12 WHERE id = $1",
			 flow_arg_int32(source->id), flow_arg_bool(source->ended),
			 flow_arg_int64(source->position), flow_arg_time(source->arrival),
			 flow_arg_time(time->watermark), flow_arg_time(time->newest),
			 flow_arg_int64(time->behind), flow_arg_time(time->greatest),
			 flow_arg_time(time->quiet_since), flow_arg_bool(time->idle),
			 flow_arg_int64(time->future_messages), flow_arg_int64(source->new_messages));
}

/* The batch is of "timed_desc".  Call in the owner's scope. */
const FlowVector *
flow_source_event_times(const FlowSource *source, FlowBatch *batch)
{
	int column = source->row_desc->natts;

	if (source->time_column != NULL)
		batch->columns[column] =
			batch->columns[flow_find_column(source->row_desc, source->time_column)];
	else
	{
		flow_set_in_scope("search_path", source->search_path);
		flow_batch_compute(batch, column, source->time_expr, source->row_desc);
	}
	return &batch->columns[column];
}

/* An expression need not give the same result twice, so its times are stored. */
void
flow_source_pack_times(const FlowSource *source, FlowChunk *chunk, const FlowBatch *batch)
{
	chunk->time_column = source->time_column;
	if (source->time_expr != NULL && batch->nrows > 0)
		chunk->event_times = flow_pack(&batch->columns[source->row_desc->natts], batch->nrows,
									   TIMESTAMPTZOID, TYPALIGN_DOUBLE);
}

/* Gives a chunk the source's next position.  "stored" means that it is in the inbox. */
void
flow_source_append(FlowSource *source, FlowChunk *chunk, bool stored)
{
	FlowSourceTime *time = &source->time;

	if (!time->has_event_time)
	{
		flow_time_raise(&time->watermark, chunk->arrival);
		if (chunk->nrows > 0)
			flow_time_raise(&time->greatest, chunk->arrival);
	}

	chunk->position = source->position;
	chunk->spilled = 0;
	chunk->watermark = time->watermark;
	chunk->greatest = time->greatest;
	chunk->lag = time->lag;
	chunk->idle = time->idle;
	chunk->ended = source->ended;
	if (stored)
		flow_log_update(source->log, chunk);
	else
		flow_log_insert(source->log, chunk);

	source->position = flow_chunk_mark(chunk) + 1;
	flow_time_raise(&source->arrival, chunk->arrival);
	source->new_messages += chunk->nrows;
	source->changed = true;
}
