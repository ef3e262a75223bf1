/*
 * observe.c
 *		What the views and flow.peek() need from C.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "base/catalog.h"
#include "base/plan.h"
#include "base/role.h"
#include "base/shmem.h"
#include "base/watch.h"
#include "catalog/pg_authid_d.h"
#include "data/message.h"
#include "data/pack.h"
#include "data/render.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "store/slice.h"
#include "utils/acl.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* flow.table_size(relation): NULL if it is locked, when a look is wanted most. */
PG_FUNCTION_INFO_V1(flow_table_size);
Datum
flow_table_size(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	Datum size = Int64GetDatum(0);

	/* REINDEX locks the indexes against all, but the table only against writers. */
	LOCKMODE mode = RecoveryInProgress() ? AccessShareLock : RowExclusiveLock;

	if (!ConditionalLockRelationOid(relid, mode))
		PG_RETURN_NULL();
	if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		size = DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(relid));
	UnlockRelationOid(relid, mode);
	return size;
}

/* flow.scan_progress(source): NULL if no worker has begun to read it, or the caller may not know. */
PG_FUNCTION_INFO_V1(flow_scan_progress);
Datum
flow_scan_progress(PG_FUNCTION_ARGS)
{
	FlowScanProgress latest = {0};
	Oid owner = InvalidOid;
	TupleDesc desc;

	LWLockAcquire(flow_shared->lock, LW_SHARED);
	for (FlowSlot *slot = flow_shared->slots; slot < flow_shared->slots + FLOW_MAX_WORKERS; slot++)
	{
		if (slot->in_use && slot->database == MyDatabaseId &&
			slot->scan.source == PG_GETARG_INT32(0) && slot->scan.began > latest.began)
		{
			latest = slot->scan;
			owner = slot->owner;
		}
	}
	LWLockRelease(flow_shared->lock);

	if (latest.began == 0 ||
		!(has_privs_of_role(GetUserId(), owner) || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR)))
		PG_RETURN_NULL();
	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(
		heap_form_tuple(desc,
						(Datum[]){TimestampTzGetDatum(latest.began), Int64GetDatum(latest.rows),
								  Float8GetDatum(latest.share)},
						(bool[]){false, false, false}));
}

/* A column that is newer than the rows is left out, as its default may have effects. */
static int *
match_stored_columns(const FlowLog *log, const FlowChunk *part, TupleDesc desc)
{
	const Datum *arrays = flow_chunk_arrays(log, part);
	int *stored = flow_log_match_columns(log, desc);

	for (int i = 0; i < desc->natts; i++)
	{
		if (stored[i] >= 0 && arrays[stored[i]] == 0)
			stored[i] = -1;
	}
	return stored;
}

static Datum
render_row(FlowBatch *batch, int row, TupleDesc desc, const int *stored)
{
	Datum flags = batch->columns[desc->natts].values[row];
	Datum json =
		JsonbPGetDatum(flow_row_to_any_jsonb(flow_batch_row_datum(batch, row, desc), desc));

	for (int i = 0; i < desc->natts; i++)
	{
		if (stored[i] < 0)
			json = DirectFunctionCall2(
				jsonb_delete, json, CStringGetTextDatum(NameStr(TupleDescAttr(desc, i)->attname)));
	}
	if ((flags & FLOW_FLAG_CHANGE) == 0)
		return json;
	return DirectFunctionCall2(
		jsonb_concat, json,
		DirectFunctionCall1(jsonb_in,
							CStringGetDatum(flags & FLOW_FLAG_OLD ? "{\"#change\": \"old\"}"
																  : "{\"#change\": \"new\"}")));
}

/* Adds a chunk's rows from "first" on to the result. */
static void
put_rows(ReturnSetInfo *result, const FlowLog *log, FlowChunk *chunk, TupleDesc desc, int64 first)
{
	Datum *rows = palloc(chunk->nrows * sizeof(Datum));
	ListCell *cell;

	foreach(cell, flow_chunk_parts(log, GetActiveSnapshot(), chunk, FLOW_ALL_KEYS))
	{
		const FlowChunk *part = lfirst(cell);
		const int *offsets = flow_part_offsets(part);
		const int *stored = match_stored_columns(log, part, desc);
		FlowBatch *batch = flow_batch_create(
			CurrentMemoryContext, flow_desc_extend(desc, "#flags", INT2OID), part->nrows);

		flow_chunk_unpack(log, part, batch, desc, stored);
		if (part->flags != 0)
			flow_unpack(batch, desc->natts, part->flags);
		else
			flow_batch_fill(batch, desc->natts, 0, false);
		for (int row = 0; row < part->nrows; row++)
		{
			if (offsets[row] >= first)
				rows[offsets[row]] = render_row(batch, row, desc, stored);
		}
	}
	for (int64 row = Max(first, 0); row < chunk->nrows; row++)
		tuplestore_putvalues(result->setResult, result->setDesc, &rows[row], &(bool){false});
}

/* flow.peek(p, stream, messages).  Casts to json are users' code, so it runs as the owner. */
PG_FUNCTION_INFO_V1(flow_peek);
Datum
flow_peek(PG_FUNCTION_ARGS)
{
	FlowRecord *found = flow_user_sql("SELECT * FROM flow.find_log($1, $2, $3, $4)",
									  flow_arg_oid(GetUserId()), flow_arg_passed(TEXTOID, 0),
									  flow_arg_passed(TEXTOID, 1), flow_arg_passed(INT4OID, 2));
	int64 surplus = -(int64) PG_GETARG_INT32(2);
	FlowWatchList watches = {0};
	FlowRoleScope scope;
	Jsonb *plan;
	TupleDesc desc;
	FlowLog *log;
	List *chunks;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	if (found == NULL)
		return 0;

	plan = flow_record_jsonb(found, "plan");
	scope = flow_role_enter_owner(flow_record_oid(found, "owner"), "pg_catalog, pg_temp");
	if (OidIsValid(flow_plan_relation(plan, "table")))
		flow_check_rights(flow_plan_relation(plan, "table"), ACL_SELECT);
	desc = flow_watch_row_type(&watches, flow_plan_type(plan, "row_type"));
	log = flow_log_open(flow_record_int32(found, "id"), AccessShareLock);

	PushCopiedSnapshot(GetTransactionSnapshot());
	chunks = flow_log_latest(log, GetActiveSnapshot(), PG_GETARG_INT32(2));
	foreach(cell, chunks)
		surplus += ((FlowChunk *) lfirst(cell))->nrows;
	foreach(cell, chunks)
		put_rows((ReturnSetInfo *) fcinfo->resultinfo, log, lfirst(cell), desc,
				 foreach_current_index(cell) == 0 ? surplus : 0);
	PopActiveSnapshot();
	flow_role_leave(scope);
	return 0;
}
