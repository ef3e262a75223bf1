/*
 * emit.c
 *		Giving an emitted row its metadata, from its parents.
 */
#include "postgres.h"

#include "ops/stage.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#define MAX_ID_SUFFIX 1000

static inline void
add_parent(FlowLineage *lineage, const FlowItem *parent)
{
	/* A late parent counts only if all are, or one would make a whole batch's rows late. */
	if (lineage->late && !parent->message.late)
		lineage->event_time = parent->message.event_time;
	else if (lineage->late == parent->message.late)
		flow_time_lower(&lineage->event_time, parent->message.event_time);
	flow_time_lower(&lineage->arrival, flow_item_arrival(parent));
	flow_time_lower(&lineage->on_time_from, parent->on_time_from);
	lineage->late &= parent->message.late;
}

/* It gives the row its id. */
static inline FlowItem *
first_parent(FlowCall *call, const FlowEmitOptions *options)
{
	if (options->nparents > 0)
		return &call->items[options->parents[0]];
	return call->item != NULL ? call->item : &call->items[0];
}

static inline FlowLineage
find_lineage(FlowCall *call, const FlowEmitOptions *options)
{
	FlowLineage lineage = {FLOW_TIME_MAX, FLOW_TIME_MAX, FLOW_TIME_MAX, true};

	if (options->nparents > 0)
	{
		for (int i = 0; i < options->nparents; i++)
			add_parent(&lineage, &call->items[options->parents[i]]);
	}
	else if (call->item != NULL)
		add_parent(&lineage, call->item);
	else if (call->has_lineage)
		return call->lineage;
	else
	{
		for (int i = 0; i < call->nitems; i++)
			add_parent(&lineage, &call->items[i]);
		call->lineage = lineage;
		call->has_lineage = true;
	}
	return lineage;
}

/* The parent's path, and a step that says which of its children this is. */
static int64
build_path(FlowCall *call, FlowItem *parent, const char *suffix, StringInfo path)
{
	char digits[MAXINT8LEN + 1];
	int64 origin;

	path->len = VARHDRSZ;
	origin = flow_item_id(call->stage, call->port, parent, path);
	appendStringInfoCharMacro(path, '/');
	if (call->port->index > 0)
	{
		appendBinaryStringInfo(path, digits, pg_ltoa(call->port->index, digits));
		appendStringInfoCharMacro(path, '.');
	}

	if (suffix == NULL)
		appendBinaryStringInfo(path, digits, pg_ltoa(parent->emitted++, digits));
	else
	{
		/* Escaped, so that no suffix looks like a number or a further step. */
		appendStringInfoCharMacro(path, '=');
		for (const char *c = suffix; *c != '\0'; c++)
		{
			if (*c == '/' || *c == '%')
				appendStringInfo(path, "%%%02X", *c);
			else
				appendStringInfoCharMacro(path, *c);
		}
	}
	SET_VARSIZE(path->data, path->len);
	return origin;
}

static void
add_message(FlowCall *call, FlowOutput *output, const Datum *row, const bool *row_nulls,
			const FlowLineage *lineage, const FlowEmitOptions *options)
{
	FlowStage *stage = call->stage;
	FlowItem *parent = first_parent(call, options);
	int ncolumns = output->desc->natts;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];
	Datum *fields = &values[ncolumns];

	memcpy(values, row, ncolumns * sizeof(Datum));
	memcpy(nulls, row_nulls, ncolumns * sizeof(bool));
	memset(&nulls[ncolumns], false, FLOW_FIELDS);

	fields[FLOW_FIELD_EVENT_TIME] = TimestampTzGetDatum(lineage->event_time);
	fields[FLOW_FIELD_ARRIVAL] = TimestampTzGetDatum(lineage->arrival);
	fields[FLOW_FIELD_WATERMARK] = TimestampTzGetDatum(lineage->on_time_from);
	fields[FLOW_FIELD_POSITION] = fields[FLOW_FIELD_HASH] = 0;
	fields[FLOW_FIELD_FLAGS] = Int16GetDatum(
		(lineage->late || lineage->event_time < lineage->on_time_from ? FLOW_FLAG_LATE : 0) |
		(flow_item_is_backfill(stage, parent) ? FLOW_FLAG_BACKFILL : 0));

	/* The only passthrough that can get a delete is a sink's job. */
	if (call->port->handler == NULL && stage->companion == NULL && parent->message.input != NULL)
		fields[FLOW_FIELD_FLAGS] |=
			flow_message_field(&parent->message, FLOW_FIELD_FLAGS) & FLOW_FLAG_OLD;
	fields[FLOW_FIELD_ORIGIN] =
		Int64GetDatum(build_path(call, parent, options->id_suffix, &stage->path));
	fields[FLOW_FIELD_PATH] = PointerGetDatum(stage->path.data);
	flow_outputs_add(stage->outputs, output, call->port->index, values, nulls);
}

/* A sink has no use for metadata, but its rows count: other rows' ids must not depend on readers. */
static inline void
add_for_sinks(FlowCall *call, FlowOutput *output, const Datum *values, const bool *nulls,
			  const FlowEmitOptions *options)
{
	if (options->id_suffix == NULL)
		first_parent(call, options)->emitted++;
	flow_outputs_add(call->stage->outputs, output, call->port->index, values, nulls);
}

static void
refuse_port(const FlowCall *call, const FlowOutput *output)
{
	if (call->port->kind == FLOW_PORT_HOOK)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("%s cannot emit", call->port->name), errhint("Write to a table with SQL."));
	if (call->stage->is_swift && call->port->kind != FLOW_PORT_INPUT)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a Swift computation cannot emit from a timer or a visit"),
				errhint("Use mode => 'transform'."));
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("stream \"%s\" does not depend on \"%s\"", output->stream, call->port->name),
			errhint("Emit to it only from the streams in its depends_on."));
}

static void
check_options(const FlowCall *call, const FlowEmitOptions *options)
{
	for (int i = 0; i < options->nparents; i++)
	{
		if (options->parents[i] < 0 || options->parents[i] >= call->nitems)
			ereport(ERROR, errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
					errmsg("a parent is outside the batch of %d", call->nitems));
	}
	if (options->has_event_time && call->stage->generator != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the source's event_time says what a row's event time is"),
				errhint("Leave it out of the emit."));
	if (options->has_event_time && !IS_VALID_TIMESTAMP(options->event_time))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("an event time must be finite"));
	if (options->id_suffix != NULL &&
		(options->id_suffix[0] == '\0' || strlen(options->id_suffix) > MAX_ID_SUFFIX))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("id_suffix must have from 1 to %d bytes", MAX_ID_SUFFIX),
				errhint("Use flow.payload_hash() for a long one."));
}

/* Emits a row that "desc" describes, converted if that is not the stream's type. */
void
flow_emit_values(FlowCall *call, FlowOutput *output, TupleDesc desc, const Datum *values,
				 const bool *nulls, const FlowEmitOptions *options)
{
	FlowStage *stage = call->stage;
	FlowLineage lineage;

	if (unlikely(!bms_is_member(call->port->index, output->depends_on)))
		refuse_port(call, output);
	check_options(call, options);

	if (desc->tdtypeid != output->desc->tdtypeid)
	{
		const FlowConverter *converted =
			flow_output_convert(stage->outputs, output, desc, values, nulls);

		values = converted->values;
		nulls = converted->nulls;
	}

	if (output->message_desc == NULL && stage->generator == NULL)
	{
		if (!options->hidden)
			add_for_sinks(call, output, values, nulls, options);
		return;
	}

	lineage = find_lineage(call, options);
	if (options->has_event_time)
		lineage.event_time = options->event_time;
	if (stage->generator != NULL)
	{
		lineage.on_time_from = flow_generator_time(stage->generator)->watermark;
		lineage.event_time = flow_generator_observe(stage->generator, output, values, nulls,
													&first_parent(call, options)->message);
	}

	if (options->hidden)
		return;
	if (output->message_desc != NULL)
		add_message(call, output, values, nulls, &lineage, options);
	else
		add_for_sinks(call, output, values, nulls, options);
}

/* The same, for a composite value. */
void
flow_emit_datum(FlowCall *call, FlowOutput *output, Datum datum, const FlowEmitOptions *options)
{
	ExpandedRecordHeader *record = flow_expanded_row(datum);
	TupleDesc desc = output->desc;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	if (record == NULL || record->er_typeid != desc->tdtypeid)
	{
		HeapTupleHeader row = DatumGetHeapTupleHeader(datum);

		if (HeapTupleHeaderGetTypeId(row) != desc->tdtypeid)
			desc = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(row),
										  HeapTupleHeaderGetTypMod(row));
		datum = PointerGetDatum(row);
	}
	flow_deform_row(datum, desc, values, nulls);
	flow_emit_values(call, output, desc, values, nulls, options);
	ReleaseTupleDesc(desc);
}
