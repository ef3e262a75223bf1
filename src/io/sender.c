/*
 * sender.c
 *		The task that hands a sink's outbox to its connector.
 *
 * An epoch takes a round: it names the first few batches in flow.endpoint, and commits
 * synchronously, so all that is sent is on disk and on any synchronous standby.  The
 * connector sends between epochs.  Later ones note which parcels are settled, and in the
 * end delete the batches.
 *
 * A round is taken only once the connector is ready, which may have fenced another worker
 * out.  So the round is never older than what the connector has learnt from the far side.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "base/role.h"
#include "data/bytes.h"
#include "io/endpoint.h"
#include "io/sender.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* What has been sent is noted this often, and is sent again if the worker goes before that. */
#define STORE_SPACING USECS_PER_SEC

typedef struct Refusal
{
	FlowParcel *parcel;
	char *reason;
} Refusal;

struct FlowSender
{
	FlowLink link;
	bool has_work; /* the outbox had rows at the last epoch */
	bool needs_epoch;

	/* All batches up to "done" are gone.  So are those to "seen" when the xids before "seen_xid" end. */
	int64 done;
	int64 seen;
	TransactionId seen_xid;

	MemoryContext round_context;
	int unsettled;
	FlowParcel *blocker; /* has been refused, and is to be tried again */
	char *blocked_for;
	bool is_newly_blocked;

	/* Since the last epoch. */
	TimestampTz stored_at;
	int64 sent;
	List *refusals;
};

FlowSender *
flow_sender_create(const FlowPipeline *pipeline, const char *name)
{
	FlowSender *sender = palloc0(sizeof(FlowSender));

	flow_link_open(&sender->link, pipeline, flow_find_part(pipeline, "sink", name), false);
	sender->round_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow round", ALLOCSET_DEFAULT_SIZES);
	return sender;
}

static void
settle(FlowSender *sender, FlowParcel *parcel)
{
	parcel->is_settled = true;
	sender->unsettled--;
	if (sender->blocker == parcel)
		sender->blocker = NULL;
	if (sender->blocker == NULL)
		flow_link_clear_trouble(&sender->link);
}

void
flow_parcel_sent(FlowEndpoint *endpoint, FlowParcel *parcel)
{
	if (parcel->is_settled)
		return;
	settle((FlowSender *) endpoint, parcel);
	((FlowSender *) endpoint)->sent++;
}

static void
set_aside(FlowSender *sender, FlowParcel *parcel, const char *reason)
{
	MemoryContext caller = MemoryContextSwitchTo(sender->round_context);
	Refusal *refusal = palloc(sizeof(Refusal));

	*refusal = (Refusal){parcel, flow_printable(reason)};
	sender->refusals = lappend(sender->refusals, refusal);
	MemoryContextSwitchTo(caller);
	settle(sender, parcel);
}

void
flow_parcel_refused(FlowEndpoint *endpoint, FlowParcel *parcel, const char *reason)
{
	FlowSender *sender = (FlowSender *) endpoint;

	if (sender->link.sets_aside)
		set_aside(sender, parcel, reason);
	else if (sender->blocker == NULL || sender->blocker == parcel)
	{
		if (sender->blocked_for != NULL)
			pfree(sender->blocked_for);
		sender->blocker = parcel;
		sender->blocked_for = MemoryContextStrdup(endpoint->context, flow_printable(reason));
		sender->is_newly_blocked = true;
	}
}

/* "name" is a column of the batch, which may be NULL. */
static void
read_column(const FlowRecord *batch, const char *name, FlowParcel *parcels, Size field)
{
	bool isnull;
	Datum array = flow_record_get(batch, name, &isnull);
	Datum *values;
	bool *nulls;
	int count = 0;

	if (!isnull)
		deconstruct_array(DatumGetArrayTypeP(array), BYTEAOID, -1, false, TYPALIGN_INT, &values,
						  &nulls, &count);
	for (int i = 0; i < count; i++)
		*(FlowBytes *) ((char *) &parcels[i] + field) =
			nulls[i] ? (FlowBytes){0} : flow_bytes_of(values[i]);
}

static void
read_round(FlowSender *sender, const FlowRecord *round)
{
	FlowEndpoint *endpoint = &sender->link.endpoint;
	ArrayType *settled = DatumGetArrayTypeP(flow_record_value(round, "settled"));
	ListCell *cell;

	endpoint->round = flow_record_text(round, "round");
	endpoint->parcels = palloc0(flow_record_int32(round, "messages") * sizeof(FlowParcel));
	foreach(cell,
			flow_sql("SELECT * FROM flow.outbox WHERE part = $1 AND id = ANY ($2) ORDER BY id",
					 flow_arg_int32(sender->link.part.id),
					 flow_arg(INT8ARRAYOID, flow_record_value(round, "batches"))))
	{
		FlowParcel *parcels = &endpoint->parcels[endpoint->nparcels];

		read_column(lfirst(cell), "ids", parcels, offsetof(FlowParcel, id));
		read_column(lfirst(cell), "keys", parcels, offsetof(FlowParcel, key));
		read_column(lfirst(cell), "bodies", parcels, offsetof(FlowParcel, value));
		endpoint->nparcels += flow_record_int32(lfirst(cell), "messages");
		sender->seen =
			Max(sender->seen,
				TransactionIdIsValid(sender->seen_xid) ? 0 : flow_record_int64(lfirst(cell), "id"));
	}
	if (!TransactionIdIsValid(sender->seen_xid))
		sender->seen_xid = ReadNextTransactionId();

	sender->unsettled = endpoint->nparcels;
	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(settled), ARR_DIMS(settled)); i++)
	{
		endpoint->parcels[((int32 *) ARR_DATA_PTR(settled))[i]].is_settled = true;
		sender->unsettled--;
	}
}

static void
take_round(FlowSender *sender)
{
	FlowLink *link = &sender->link;
	MemoryContext caller = MemoryContextSwitchTo(sender->round_context);

	read_round(sender, flow_sql_first("SELECT * FROM flow.take_round($1, $2, $3)",
									  flow_arg_int32(link->pipeline->id),
									  flow_arg_int32(link->part.id), flow_arg_int64(sender->done)));
	MemoryContextSwitchTo(caller);

	for (int i = 0; link->skip != NULL && i < link->endpoint.nparcels; i++)
	{
		FlowParcel *parcel = &link->endpoint.parcels[i];

		if (!parcel->is_settled && flow_link_skips(link, flow_bytes_to_text(parcel->id)))
			set_aside(sender, parcel, "it was refused, and then skipped");
	}
}

static FlowArg
settled_places(const FlowEndpoint *endpoint)
{
	Datum *places = palloc(endpoint->nparcels * sizeof(Datum));
	int count = 0;

	for (int i = 0; i < endpoint->nparcels; i++)
	{
		if (endpoint->parcels[i].is_settled)
			places[count++] = Int32GetDatum(i);
	}
	return flow_arg(INT4ARRAYOID, PointerGetDatum(construct_array(
									  places, count, INT4OID, sizeof(int32), true, TYPALIGN_INT)));
}

/* Returns true if it wrote. */
static bool
store_progress(FlowSender *sender)
{
	FlowLink *link = &sender->link;
	ListCell *cell;

	if (sender->sent == 0 && sender->refusals == NIL)
		return false;
	foreach(cell, sender->refusals)
	{
		const FlowParcel *parcel = ((Refusal *) lfirst(cell))->parcel;

		flow_sql("SELECT flow.set_parcel_aside($1, $2, $3, $4, $5, $6, $7)",
				 flow_arg_int32(link->part.id), flow_arg_text(flow_bytes_to_text(parcel->id)),
				 flow_arg_bytes(parcel->key), flow_arg_bytes(parcel->value),
				 flow_arg_jsonb(flow_bytes_to_jsonb(parcel->key)),
				 flow_arg_jsonb(flow_bytes_to_jsonb(parcel->value)),
				 flow_arg_text(((Refusal *) lfirst(cell))->reason));
	}
	flow_sql("SELECT flow.settle_round($1, $2, $3, $4)", flow_arg_int32(link->pipeline->id),
			 flow_arg_int32(link->part.id), flow_arg_int64(sender->sent),
			 sender->unsettled > 0 ? settled_places(&link->endpoint)
								   : (FlowArg){INT4ARRAYOID, .isnull = true});
	sender->sent = 0;
	sender->refusals = NIL;
	return true;
}

static void
drop_round(FlowSender *sender)
{
	FlowEndpoint *endpoint = &sender->link.endpoint;

	MemoryContextReset(sender->round_context);
	endpoint->round = NULL;
	endpoint->nparcels = 0;
	sender->blocker = NULL;
	sender->link.trouble.culprit = NULL;
}

/* Moving "done" on spares each look the dead rows that an old snapshot keeps. */
static bool
find_work(FlowSender *sender)
{
	TransactionId oldest = GetTransactionSnapshot()->xmin;
	FlowRecord *first =
		flow_sql_first("SELECT id FROM flow.outbox WHERE part = $1 AND id > $2 ORDER BY id LIMIT 1",
					   flow_arg_int32(sender->link.part.id), flow_arg_int64(sender->done));

	if (TransactionIdIsValid(sender->seen_xid) &&
		TransactionIdPrecedesOrEquals(sender->seen_xid, oldest))
	{
		sender->done = first ? Min(sender->seen, flow_record_int64(first, "id") - 1) : sender->seen;
		sender->seen_xid = InvalidTransactionId;
	}
	return first != NULL;
}

static void
report_blocker(FlowSender *sender)
{
	flow_link_set_trouble(&sender->link,
						  (FlowTrouble){ERRCODE_EXTERNAL_ROUTINE_EXCEPTION, sender->blocked_for,
										"Set the message aside with flow.skip_message().",
										flow_bytes_to_text(sender->blocker->id),
										flow_bytes_to_jsonb(sender->blocker->value), true});
}

/* The caller holds the lease. */
FlowOutcome
flow_sender_epoch(FlowSender *sender, FlowEpoch *epoch)
{
	FlowLink *link = &sender->link;
	FlowEndpoint *endpoint = &link->endpoint;
	bool has_settled;
	bool has_taken = false;

	if (!flow_link_is_current(link))
		return FLOW_CHANGED;
	if (synchronous_commit == SYNCHRONOUS_COMMIT_OFF)
		flow_set_for_transaction("synchronous_commit", "local");

	if (sender->is_newly_blocked && sender->blocker != NULL)
		report_blocker(sender);
	has_settled = store_progress(sender);
	if (sender->unsettled == 0 || !endpoint->is_ready)
		drop_round(sender);
	if (endpoint->round == NULL)
	{
		sender->has_work = find_work(sender);
		has_taken = sender->has_work && endpoint->is_ready;
	}
	if (has_taken)
		take_round(sender);
	if (!sender->has_work)
		flow_link_clear_trouble(link);

	/* A skip is used up in the epoch that stores its dead letter. */
	if (has_settled || has_taken)
	{
		has_settled |= store_progress(sender);
		flow_link_store(link);
	}
	epoch->progressed = flow_link_store_trouble(link) || has_settled;
	epoch->deliveries = has_settled;
	sender->needs_epoch = endpoint->round != NULL && sender->unsettled == 0;
	sender->is_newly_blocked = false;
	sender->stored_at = epoch->now;
	return sender->has_work ? FLOW_MORE : FLOW_IDLE;
}

/* Outside a transaction.  Returns true if an epoch is due, and else sets "not_before". */
bool
flow_sender_send(FlowSender *sender, FlowEpoch *epoch)
{
	FlowLink *link = &sender->link;
	FlowEndpoint *endpoint = &link->endpoint;
	TimestampTz store_at = sender->stored_at + STORE_SPACING;
	bool has_changed;

	endpoint->retry_now |= epoch->retry_now;
	if (!sender->has_work || sender->needs_epoch)
		return true;
	epoch->not_before = link->connector->send(endpoint);
	endpoint->retry_now = false;

	has_changed = sender->sent > 0 || link->trouble_changed;
	if (has_changed)
		flow_time_lower(&epoch->not_before, store_at);
	sender->needs_epoch = endpoint->is_ready != (endpoint->round != NULL) ||
						  (endpoint->round != NULL && sender->unsettled == 0) ||
						  sender->refusals != NIL || sender->is_newly_blocked ||
						  (has_changed && epoch->now >= store_at);
	return sender->needs_epoch;
}

bool
flow_sender_has_news(FlowSender *sender)
{
	return flow_link_has_news(&sender->link);
}
