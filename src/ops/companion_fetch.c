/*
 * companion_fetch.c
 *		A companion's batch as arrays, each of the type that the client asks for.
 */
#include "postgres.h"

#include "data/pack.h"
#include "executor/executor.h"
#include "ops/companion.h"
#include "store/state.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

/* An array in the making. */
typedef struct Column
{
	const char *name;
	Oid type;
	int32 typmod;
	FlowVector vector;
	int count;
} Column;

static Column
begin_column(const char *name, Oid type, int32 typmod, int most)
{
	return (Column){name, type, typmod, {palloc(most * sizeof(Datum)), palloc(most)}};
}

static Column
begin_like(TupleDesc desc, int column, int most)
{
	Form_pg_attribute attr = TupleDescAttr(desc, column);

	return begin_column(NameStr(attr->attname), attr->atttypid, attr->atttypmod, most);
}

static inline void
add_value(Column *column, Datum value, bool isnull)
{
	column->vector.values[column->count] = value;
	column->vector.nulls[column->count++] = isnull;
}

static Datum
end_column(Column *column, Oid type)
{
	FlowVector *vector = &column->vector;
	TupleDesc desc = CreateTemplateTupleDesc(1);
	Form_pg_attribute wanted = TupleDescAttr(desc, 0);
	FlowCast *cast;

	TupleDescInitEntry(desc, 1, column->name, type, -1, 0);
	cast = flow_cast_prepare(column->type, column->typmod, wanted);
	if (column->count == 0)
		return PointerGetDatum(construct_empty_array(type));
	for (int i = 0; cast != NULL && i < column->count; i++)
		vector->values[i] = flow_cast(cast, vector->values[i], &vector->nulls[i]);

	vector->typlen = wanted->attlen;
	vector->byval = wanted->attbyval;
	return PointerGetDatum(flow_pack_plain(vector, column->count, type, wanted->attalign));
}

/* The columns of flow.fetch().  The layout leaves state_ttl's timers out of its streams. */
void
flow_companion_outline(FlowCompanion *companion, Datum *streams, Datum *keys, Datum *states)
{
	const FlowErrands *batch = &companion->batch;
	const FlowPort *expiry = companion->stage->expiry;
	Column ports = begin_column("streams", INT4OID, -1, batch->count);
	Column places = begin_column("keys", INT4OID, -1, batch->count);
	Column exist = begin_column("states", BOOLOID, -1, list_length(companion->keys));
	ListCell *cell;

	for (const FlowErrand *errand = batch->errands; errand < batch->errands + batch->count;
		 errand++)
	{
		add_value(&ports,
				  Int32GetDatum(errand->port->index + (expiry == NULL || errand->port < expiry)),
				  false);
		add_value(&places, Int32GetDatum(errand->group->place), false);
	}
	foreach(cell, companion->keys)
	{
		const FlowEntry *entry = ((FlowGroup *) lfirst(cell))->entry;

		add_value(&exist, BoolGetDatum(entry != NULL && entry->exists), false);
	}
	*streams = end_column(&ports, INT4OID);
	*keys = end_column(&places, INT4OID);
	*states = end_column(&exist, BOOLOID);
}

static const FlowPort *
find_port(const FlowStage *stage, FlowPortKind kind, const char *name)
{
	for (const FlowPort *port = stage->ports; port < stage->ports + stage->nports; port++)
	{
		if (port->kind == kind && port != stage->expiry &&
			(name ? strcmp(port->name, name) == 0 : port == stage->default_timers))
			return port;
	}
	flow_refuse_companion("the computation has no %s \"%s\"",
						  kind == FLOW_PORT_INPUT ? "input" : "timer stream",
						  name ? name : "timers");
}

Datum
flow_companion_messages(FlowCompanion *companion, const char *stream, const char *name, bool old,
						Oid type)
{
	const FlowErrands *batch = &companion->batch;
	const FlowPort *port = find_port(companion->stage, FLOW_PORT_INPUT, stream);
	int place = flow_require_column(port->input->row_desc, name);
	Column column = begin_like(port->input->row_desc, place, batch->count);

	for (int i = 0; i < batch->count; i++)
	{
		const FlowMessage *message = &batch->items[i].message;
		const FlowVector *vector;
		bool isnull = true;
		Datum value = 0;

		if (batch->errands[i].port != port)
			continue;
		vector = &message->batch->columns[place];
		if (!old)
			add_value(&column, vector->values[message->row], vector->nulls[message->row]);
		else
		{
			if (flow_message_old_row(message) != 0)
				value = GetAttributeByNum(DatumGetHeapTupleHeader(flow_message_old_row(message)),
										  (AttrNumber) (place + 1), &isnull);
			if (!isnull && vector->typlen == -1)
				value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
			add_value(&column, value, isnull);
		}
	}
	return end_column(&column, type);
}

/* "place" is from 1. */
Datum
flow_companion_keys(FlowCompanion *companion, int place, Oid type)
{
	const FlowKeyType *key_type = companion->stage->key_type;
	Column column;
	ListCell *cell;

	if (place < 1 || place > key_type->ncolumns)
		flow_refuse_companion("the key has no column %d", place);
	column = begin_like(key_type->desc, place - 1, list_length(companion->keys));
	foreach(cell, companion->keys)
	{
		const FlowEntry *entry = ((FlowGroup *) lfirst(cell))->entry;

		add_value(&column, entry->values[place - 1], entry->nulls[place - 1]);
	}
	return end_column(&column, type);
}

static void
add_default(Column *column, FlowStage *stage, FlowEntry *entry, int place)
{
	Form_pg_attribute attr = TupleDescAttr(stage->state_desc, place);
	FlowSavedState saved = flow_state_save(stage->store, entry);

	/* The client may be in a savepoint, and go on after a default has failed. */
	PG_TRY();
	{
		bool isnull;

		flow_state_clear(stage->store, entry);
		flow_state_open(stage->store, entry);
		isnull = flow_state_nulls(stage->store, entry)[place];
		add_value(column,
				  isnull ? 0
						 : datumCopy(flow_state_values(stage->store, entry)[place], attr->attbyval,
									 attr->attlen),
				  isnull);
	}
	PG_FINALLY();
	{
		flow_state_restore(stage->store, entry, &saved);
	}
	PG_END_TRY();
}

Datum
flow_companion_states(FlowCompanion *companion, const char *name, bool defaults, Oid type)
{
	FlowStage *stage = companion->stage;
	Column column;
	ListCell *cell;
	int place;

	flow_state(&stage->call);
	place = flow_require_column(stage->state_desc, name);
	column = begin_like(stage->state_desc, place, list_length(companion->keys));
	foreach(cell, companion->keys)
	{
		FlowEntry *entry = ((FlowGroup *) lfirst(cell))->entry;

		if (defaults && entry->exists && !flow_state_is_key(stage->store, place))
			add_default(&column, stage, entry, place);
		else
			add_value(&column, flow_state_values(stage->store, entry)[place],
					  flow_state_nulls(stage->store, entry)[place]);
	}
	return end_column(&column, type);
}

typedef enum Fact
{
	FACT_EVENT_TIME,
	FACT_SYSTEM_TIME,
	FACT_TRIGGER_TIME,
	FACT_WATERMARK,
	FACT_HORIZON,
	FACT_IS_LATE,
	FACT_IS_BACKFILL,
	FACT_MESSAGE_ID,
	FACT_OPERATION,
	FACTS
} Fact;

static const char *const fact_names[FACTS] = {"event_time",	 "system_time", "trigger_time",
											  "watermark",	 "horizon",		"is_late",
											  "is_backfill", "message_id",	"operation"};

/* "clock" is the place in the errand's clocks, for the facts that are one. */
static Datum
fact_of(FlowCall *call, const FlowErrand *errand, Fact fact, int clock, bool *isnull)
{
	*isnull = (fact == FACT_TRIGGER_TIME && errand->port->kind != FLOW_PORT_TIMERS) ||
			  (fact == FACT_OPERATION && errand->port->kind != FLOW_PORT_INPUT);
	switch (*isnull ? FACTS : fact)
	{
		case FACT_EVENT_TIME:
			return TimestampTzGetDatum(flow_event_time(call));
		case FACT_SYSTEM_TIME:
			return TimestampTzGetDatum(flow_system_time(call));
		case FACT_TRIGGER_TIME:
			return TimestampTzGetDatum(flow_trigger_time(call));
		case FACT_WATERMARK:
		case FACT_HORIZON:
			return TimestampTzGetDatum(errand->clocks[clock]);
		case FACT_IS_LATE:
			return BoolGetDatum(flow_is_late(call));
		case FACT_IS_BACKFILL:
			return BoolGetDatum(flow_is_backfill(call));
		case FACT_MESSAGE_ID:
			return CStringGetTextDatum(flow_message_id(call));
		case FACT_OPERATION:
			return CStringGetTextDatum(flow_operation_name(flow_operation(call)));
		default:
			return 0;
	}
}

Datum
flow_companion_facts(FlowCompanion *companion, const char *name, const char *stream, Oid type)
{
	const FlowStage *stage = companion->stage;
	int clock = stage->ninputs + stage->op.nalarms;
	Fact fact = FACT_EVENT_TIME;
	Column column;

	while (fact < FACTS && strcmp(fact_names[fact], name) != 0)
		fact++;
	if (fact == FACTS)
		flow_refuse_companion("items have no fact \"%s\"", name);
	if (fact == FACT_HORIZON || (fact == FACT_WATERMARK && stream != NULL))
		clock = find_port(stage, fact == FACT_HORIZON ? FLOW_PORT_TIMERS : FLOW_PORT_INPUT, stream)
					->index;
	else if (stream != NULL)
		flow_refuse_companion("fact \"%s\" has no stream", name);

	column = begin_column(name,
						  fact <= FACT_HORIZON		 ? TIMESTAMPTZOID
						  : fact <= FACT_IS_BACKFILL ? BOOLOID
													 : TEXTOID,
						  -1, companion->batch.count);
	for (int i = 0; i < companion->batch.count; i++)
	{
		bool isnull;
		Datum value = fact_of(flow_companion_select(companion, i), &companion->batch.errands[i],
							  fact, clock, &isnull);

		add_value(&column, value, isnull);
	}
	return end_column(&column, type);
}
