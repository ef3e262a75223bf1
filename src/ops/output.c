/*
 * output.c
 *		The rows that a job has emitted and not yet written.
 *
 * Rows gather in a batch for each stream, and go to the writers between handler
 * calls, so that an emit can still be taken back with its subtransaction.
 */
#include "postgres.h"

#include "data/convert.h"
#include "ops/output.h"

FlowOutputs *
flow_outputs_create(List *list)
{
	FlowOutputs *outputs = palloc0(sizeof(FlowOutputs));
	List *targets = NIL;
	ListCell *output;
	ListCell *writer;

	outputs->outputs = list;
	outputs->capacity = 64;
	outputs->order = palloc(outputs->capacity * sizeof(FlowOutput *));
	foreach(output, list)
	{
		foreach(writer, ((FlowOutput *) lfirst(output))->writers)
		{
			Oid target = ((FlowWriter *) lfirst(writer))->target;

			outputs->share_target |= list_member_oid(targets, target);
			targets = lappend_oid(targets, target);
		}
	}
	return outputs;
}

/* The current memory context lasts for the epoch. */
void
flow_outputs_begin(FlowOutputs *outputs)
{
	ListCell *cell;

	outputs->epoch_context = CurrentMemoryContext;
	outputs->written = 0;
	foreach(cell, outputs->outputs)
		((FlowOutput *) lfirst(cell))->converters = NIL;
}

/* "stream" may be NULL where there is one output. */
FlowOutput *
flow_outputs_find(const FlowOutputs *outputs, const char *stream)
{
	StringInfoData names;
	ListCell *cell;

	if (stream == NULL && list_length(outputs->outputs) == 1)
		return linitial(outputs->outputs);
	foreach(cell, outputs->outputs)
	{
		if (stream != NULL && strcmp(((FlowOutput *) lfirst(cell))->stream, stream) == 0)
			return lfirst(cell);
	}

	initStringInfo(&names);
	foreach(cell, outputs->outputs)
		appendStringInfo(&names, "%s\"%s\"", names.len > 0 ? ", " : "",
						 ((FlowOutput *) lfirst(cell))->stream);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			stream ? errmsg("stream \"%s\" is not an output of the computation", stream)
				   : errmsg("the computation has %d outputs", list_length(outputs->outputs)),
			names.len > 0 ? errhint("Emit to one of its outputs by name: %s.", names.data)
						  : errhint("List the stream in the computation's outputs."));
}

static FlowConverter *
find_converter(FlowOutputs *outputs, FlowOutput *output, TupleDesc desc)
{
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, output->converters)
	{
		TupleDesc from = ((FlowConverter *) lfirst(cell))->from;

		if (from->tdtypeid == desc->tdtypeid && from->tdtypmod == desc->tdtypmod &&
			from->natts == desc->natts)
			return lfirst(cell);
	}

	caller = MemoryContextSwitchTo(outputs->epoch_context);
	output->converters =
		lappend(output->converters,
				flow_converter_create(CreateTupleDescCopy(desc), output->desc, output->stream));
	MemoryContextSwitchTo(caller);
	return llast(output->converters);
}

/* Emits a row that "desc" describes, converted if that is not the stream's type. */
void
flow_outputs_add(FlowOutputs *outputs, FlowOutput *output, TupleDesc desc, const Datum *values,
				 const bool *nulls)
{
	if (desc->tdtypeid != output->desc->tdtypeid)
	{
		FlowConverter *converter = find_converter(outputs, output, desc);

		flow_convert(converter, values, nulls);
		values = converter->values;
		nulls = converter->nulls;
	}

	if (unlikely(outputs->count == outputs->capacity))
	{
		outputs->order =
			repalloc_huge(outputs->order, sizeof(FlowOutput *) * outputs->capacity * 2);
		outputs->capacity *= 2;
	}
	if (output->batch == NULL)
		output->batch = flow_batch_create(outputs->epoch_context, output->desc, 0);
	flow_batch_append(output->batch, values, nulls);
	outputs->order[outputs->count++] = output;
	outputs->full |= flow_batch_is_full(output->batch);
}

/* Takes back all but the first "count" pending rows. */
void
flow_outputs_truncate(FlowOutputs *outputs, int count)
{
	while (outputs->count > count)
		outputs->order[--outputs->count]->batch->nrows--;
}

static void
write_rows(FlowOutput *output, int count)
{
	ListCell *cell;

	foreach(cell, output->writers)
	{
		FlowWriter *writer = lfirst(cell);

		if (count > 0)
			writer->write(writer, output->batch, output->nwritten, count);
	}
	output->nwritten += count;
}

void
flow_outputs_drain(FlowOutputs *outputs)
{
	ListCell *cell;

	/* A delete must not overtake the upsert that was emitted before it. */
	for (int first = 0, next = 1; outputs->share_target && first < outputs->count; next++)
	{
		if (next < outputs->count && outputs->order[next] == outputs->order[first])
			continue;
		write_rows(outputs->order[first], next - first);
		first = next;
	}

	foreach(cell, outputs->outputs)
	{
		FlowOutput *output = lfirst(cell);

		if (output->batch == NULL)
			continue;
		write_rows(output, output->batch->nrows - output->nwritten);
		flow_batch_free(output->batch);
		output->batch = NULL;
		output->nwritten = 0;
	}

	outputs->written += outputs->count;
	outputs->count = 0;
	outputs->full = false;
}
