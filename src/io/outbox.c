/*
 * outbox.c
 *		Writing a stream's rows for a connector to send.
 *
 * The job renders them, and stores a batch as one row of flow.outbox in its epoch.  So
 * they are there exactly once, as in a table sink.  io/sender.c takes it from there.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "base/compat.h"
#include "base/expression.h"
#include "base/settings.h"
#include "base/signal.h"
#include "data/bytes.h"
#include "data/message.h"
#include "data/pack.h"
#include "funcapi.h"
#include "io/outbox.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* An outbox is full at flow.max_backlog messages, or at so many batches, which are slow to count. */
#define MAX_BATCHES 10000
#define RECOUNT_US (USECS_PER_SEC / 4)

/* What goes in a key or a value: one column as it is, or several as a JSON object. */
typedef struct Rendering
{
	TupleDesc desc; /* of the object; NULL for one column */
	int *columns;
	bool is_bytea;
	FmgrInfo output;
} Rendering;

typedef struct Outbox
{
	FlowWriter writer;
	int32 part;
	char *stream;
	Rendering *key; /* or NULL */
	Rendering *value;

	/* As last counted, with what this job has added since. */
	int64 messages;
	int64 batches;
	TimestampTz counted_at;
} Outbox;

static Rendering *
prepare_rendering(TupleDesc row_desc, List *names, bool as_object)
{
	Rendering *rendering = palloc0(sizeof(Rendering));
	TupleDesc desc = CreateTemplateTupleDesc(list_length(names));
	Oid output;
	bool is_varlena;

	rendering->columns = palloc(desc->natts * sizeof(int));
	for (int i = 0; i < desc->natts; i++)
	{
		rendering->columns[i] = flow_find_column(row_desc, list_nth(names, i));
		if (rendering->columns[i] < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("the sink's stream has no column \"%s\"", (char *) list_nth(names, i)));
		TupleDescCopyEntry(desc, (AttrNumber) (i + 1), row_desc,
						   (AttrNumber) (rendering->columns[i] + 1));
	}
	if (as_object || desc->natts > 1)
	{
		rendering->desc = BlessTupleDesc(desc);
		return rendering;
	}
	rendering->is_bytea = getBaseType(TupleDescAttr(desc, 0)->atttypid) == BYTEAOID;
	getTypeOutputInfo(TupleDescAttr(desc, 0)->atttypid, &output, &is_varlena);
	fmgr_info(output, &rendering->output);
	return rendering;
}

static FlowBytes
render_object(const Rendering *rendering, const FlowBatch *batch, int row)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];
	FlowBytes json;

	for (int i = 0; i < rendering->desc->natts; i++)
	{
		values[i] = batch->columns[rendering->columns[i]].values[row];
		nulls[i] = batch->columns[rendering->columns[i]].nulls[row];
	}
	json = flow_bytes_of(DirectFunctionCall1(
		row_to_json, HeapTupleGetDatum(heap_form_tuple(rendering->desc, values, nulls))));
	return flow_bytes_of_text(json.data, json.size);
}

static FlowBytes
render(Rendering *rendering, const FlowBatch *batch, int row)
{
	const FlowVector *column;
	char *text;

	if (rendering->desc != NULL)
		return render_object(rendering, batch, row);
	column = &batch->columns[rendering->columns[0]];
	if (column->nulls[row])
		return (FlowBytes){0};
	if (rendering->is_bytea)
		return flow_bytes_of(column->values[row]);
	text = OutputFunctionCall(&rendering->output, column->values[row]);
	return flow_bytes_of_text(text, (int) strlen(text));
}

static FlowBytes
render_id(const Outbox *outbox, const FlowBatch *batch, int row)
{
	FlowPlace place = flow_place_of(batch, row);
	FlowBytes path = place.path ? flow_bytes_of(PointerGetDatum(place.path)) : (FlowBytes){""};
	char *id = flow_format_id(outbox->stream, place.origin, path.data, path.size);

	return flow_bytes_of_text(id, (int) strlen(id));
}

/* An array of the rows' ids, if "rendering" is NULL, or else of that. */
static FlowArg
pack_rendered(const Outbox *outbox, Rendering *rendering, const FlowBatch *batch)
{
	FlowVector vector = {palloc(batch->nrows * sizeof(Datum)), palloc(batch->nrows), -1};
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "flow row", ALLOCSET_DEFAULT_SIZES);

	for (int row = 0; row < batch->nrows; row++)
	{
		FlowBytes bytes;

		MemoryContextSwitchTo(scratch);
		bytes = rendering ? render(rendering, batch, row) : render_id(outbox, batch, row);
		MemoryContextSwitchTo(caller);
		vector.values[row] = flow_arg_bytes(bytes).value;
		vector.nulls[row] = bytes.data == NULL;
		MemoryContextReset(scratch);
	}
	return flow_arg(BYTEAARRAYOID, flow_pack(&vector, batch->nrows, BYTEAOID, TYPALIGN_INT));
}

static void
outbox_write(FlowWriter *writer, const FlowBatch *batch, int first, int count)
{
	Outbox *outbox = (Outbox *) writer;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow outbox", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	FlowArg bodies = pack_rendered(outbox, outbox->value, batch);

	Assert(first == 0 && count == batch->nrows);

	/* The sender relies on the xid being older than the batch's id. */
	GetTopTransactionId();
	flow_sql("INSERT INTO flow.outbox (part, messages, ids, keys, bodies, bytes)"
			 " VALUES ($1, $2, $3, $4, $5, $6)",
			 flow_arg_int32(outbox->part), flow_arg_int32(count),
			 pack_rendered(outbox, NULL, batch),
			 outbox->key ? pack_rendered(outbox, outbox->key, batch)
						 : (FlowArg){BYTEAARRAYOID, .isnull = true},
			 bodies, flow_arg_int64((int64) toast_raw_datum_size(bodies.value)));
	flow_signal_at_commit(FLOW_SIGNAL_LOG, outbox->part);
	outbox->messages += count;
	outbox->batches++;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

static bool
seems_full(const Outbox *outbox)
{
	return outbox->messages > flow_max_backlog || outbox->batches >= MAX_BATCHES;
}

static bool
outbox_is_full(FlowWriter *writer)
{
	Outbox *outbox = (Outbox *) writer;
	FlowRecord *row;

	if (seems_full(outbox) && GetCurrentTimestamp() > outbox->counted_at + RECOUNT_US)
	{
		row = flow_sql_first("SELECT coalesce(sum(messages), 0) AS messages, count(*) AS batches"
							 " FROM flow.outbox WHERE part = $1",
							 flow_arg_int32(outbox->part));
		outbox->messages = flow_record_int64(row, "messages");
		outbox->batches = flow_record_int64(row, "batches");
		outbox->counted_at = seems_full(outbox) ? GetCurrentTimestamp() : 0;
	}
	return seems_full(outbox);
}

/* Lasts as long as the current memory context.  Call in the owner's scope. */
FlowWriter *
flow_outbox_create(FlowJob *job, const Jsonb *plan, char *stream, TupleDesc row_desc)
{
	Outbox *outbox = palloc0(sizeof(Outbox));
	FlowPart part = flow_find_part(job->pipeline, "sink", flow_plan_text(plan, "name"));
	List *key = flow_plan_list(part.plan, "key_columns");
	char *value = flow_plan_text(part.plan, "value_column");
	List *all = NIL;

	for (int i = 0; i < row_desc->natts; i++)
	{
		if (!TupleDescAttr(row_desc, i)->attisdropped)
			all = lappend(all, NameStr(TupleDescAttr(row_desc, i)->attname));
	}
	outbox->writer = (FlowWriter){.write = outbox_write,
								  .is_full = outbox_is_full,
								  .part = part.name,
								  .row_desc = row_desc,
								  .takes_messages = true};
	outbox->part = part.id;
	outbox->stream = stream;
	outbox->key = key != NIL ? prepare_rendering(row_desc, key, false) : NULL;
	outbox->value = prepare_rendering(row_desc, value ? list_make1(value) : all, value == NULL);
	outbox->batches = MAX_BATCHES;
	return &outbox->writer;
}
