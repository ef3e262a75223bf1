/*
 * output.c
 *		The rows that a job has emitted and not yet written.
 *
 * Rows gather in a batch for each stream, and go to the writers between handler
 * calls, so that an emit can still be taken back with its subtransaction.
 */
#include "postgres.h"

#include "data/convert.h"
#include "data/message.h"
#include "ops/output.h"

static void
prepare_output(FlowOutput *output, int nports)
{
	ListCell *cell;

	output->sent = palloc0(nports * sizeof(FlowTally));
	foreach(cell, output->writers)
	{
		if (((FlowWriter *) lfirst(cell))->takes_messages && output->message_desc == NULL)
			output->message_desc = flow_message_desc(output->desc, NULL);
	}
	output->domains = flow_domain_columns(output->desc);
}

/* "list" is of FlowOutput, each with its stream, descriptor and writers. */
FlowOutputs *
flow_outputs_create(List *list, int nports)
{
	FlowOutputs *outputs = palloc0(sizeof(FlowOutputs));
	List *targets = NIL;
	ListCell *output;
	ListCell *writer;

	outputs->outputs = list;
	outputs->capacity = 64;
	outputs->pending = palloc(outputs->capacity * sizeof(FlowPendingRow));
	foreach(output, list)
	{
		prepare_output(lfirst(output), nports);
		foreach(writer, ((FlowOutput *) lfirst(output))->writers)
		{
			Oid target = ((FlowWriter *) lfirst(writer))->target;

			outputs->writers = lappend(outputs->writers, lfirst(writer));
			outputs->share_target |= OidIsValid(target) && list_member_oid(targets, target);
			targets = lappend_oid(targets, target);
		}
	}
	foreach(writer, outputs->writers)
		((FlowWriter *) lfirst(writer))->shares_target = outputs->share_target;
	return outputs;
}

/* The current memory context lasts for the epoch. */
void
flow_outputs_begin(FlowOutputs *outputs, FlowEpoch *epoch)
{
	ListCell *cell;

	outputs->epoch = epoch;
	outputs->epoch_context = CurrentMemoryContext;
	outputs->passed_on = 0;
	foreach(cell, outputs->outputs)
		((FlowOutput *) lfirst(cell))->converters = NIL;
	foreach(cell, outputs->writers)
	{
		FlowWriter *writer = lfirst(cell);

		if (writer->begin != NULL)
			writer->begin(writer, epoch);
	}
}

/* Is an output that depends on the port full? */
bool
flow_outputs_stall(const FlowOutputs *outputs, int port)
{
	ListCell *output;
	ListCell *cell;

	foreach(output, outputs->outputs)
	{
		if (!bms_is_member(port, ((FlowOutput *) lfirst(output))->depends_on))
			continue;
		foreach(cell, ((FlowOutput *) lfirst(output))->writers)
		{
			FlowWriter *writer = lfirst(cell);

			if (writer->is_full != NULL && writer->is_full(writer))
				return true;
		}
	}
	return false;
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

/* Converts a row to the stream's type.  The result lasts until the next. */
const FlowConverter *
flow_output_convert(FlowOutputs *outputs, FlowOutput *output, TupleDesc desc, const Datum *values,
					const bool *nulls)
{
	FlowConverter *converter = find_converter(outputs, output, desc);

	flow_convert(converter, values, nulls);
	return converter;
}

/* The row is of the output's "message_desc", if it has one. */
void
flow_outputs_add(FlowOutputs *outputs, FlowOutput *output, int port, const Datum *values,
				 const bool *nulls)
{
	if (unlikely(output->domains != NULL))
		flow_check_null_domains(output->desc, output->domains, nulls);

	if (unlikely(outputs->count == outputs->capacity))
	{
		outputs->pending =
			repalloc_huge(outputs->pending, sizeof(FlowPendingRow) * outputs->capacity * 2);
		outputs->capacity *= 2;
	}
	if (output->batch == NULL)
		output->batch = flow_batch_create(
			outputs->epoch_context, output->message_desc ? output->message_desc : output->desc, 0);
	flow_batch_append(output->batch, values, nulls);
	outputs->pending[outputs->count++] = (FlowPendingRow){output, port, output->batch->nrows - 1};
	outputs->full |= flow_batch_is_full(output->batch);
}

/* Takes back all but the first "count" pending rows. */
void
flow_outputs_truncate(FlowOutputs *outputs, int count)
{
	while (outputs->count > count)
		outputs->pending[--outputs->count].output->batch->nrows--;
}

/* Raises the error that a writer would for the pending rows from "first" on, where it can tell. */
void
flow_outputs_check(const FlowOutputs *outputs, int first)
{
	ListCell *cell;
	ListCell *writers;

	foreach(cell, outputs->outputs)
	{
		const FlowOutput *output = lfirst(cell);
		int count = 0;

		for (int i = first; i < outputs->count; i++)
			count += outputs->pending[i].output == output;
		foreach(writers, count > 0 ? output->writers : NIL)
		{
			FlowWriter *writer = lfirst(writers);

			if (writer->check != NULL)
				writer->check(writer, output->batch, output->batch->nrows - count, count);
		}
	}
}

/* "in_turn" picks the writers whose order among outputs matters, or the others. */
static void
write_rows(const FlowOutputs *outputs, FlowOutput *output, int first, int count, bool in_turn)
{
	ListCell *cell;

	foreach(cell, output->writers)
	{
		FlowWriter *writer = lfirst(cell);

		/* Logs and outboxes have no constraints, and could not forget a trial's rows. */
		if ((outputs->epoch->in_trial || outputs->epoch->rehearsing) &&
			!OidIsValid(writer->target) && writer->end_trial == NULL)
			continue;
		if (count > 0 && in_turn == (outputs->share_target && OidIsValid(writer->target)))
			writer->write(writer, output->batch, first, count);
	}
}

static void
count_rows(FlowOutputs *outputs, const FlowPendingRow *run, int count)
{
	FlowOutput *output = run->output;
	FlowTally *sent = &output->sent[run->port];

	sent->messages += count;
	sent->bytes += (int64) flow_batch_size(output->batch, output->desc->natts, run->row, count);
	if (output->message_desc != NULL)
		outputs->passed_on += count;
}

/* Writes the pending rows from "first" up to "end".  They stay pending. */
void
flow_outputs_write(FlowOutputs *outputs, int first, int end)
{
	const FlowPendingRow *pending = outputs->pending;
	ListCell *cell;

	foreach(cell, outputs->outputs)
		((FlowOutput *) lfirst(cell))->nto_write = 0;

	/* By runs of one output and port.  A delete must not overtake the upsert before it. */
	for (int next = first + 1; first < end; next++)
	{
		const FlowPendingRow *run = &pending[first];
		FlowOutput *output = run->output;

		if (next < end && pending[next].output == output && pending[next].port == run->port)
			continue;
		write_rows(outputs, output, run->row, next - first, true);
		if (!outputs->epoch->in_trial)
			count_rows(outputs, run, next - first);
		output->first_to_write = run->row - output->nto_write;
		output->nto_write += next - first;
		first = next;
	}

	foreach(cell, outputs->outputs)
	{
		FlowOutput *output = lfirst(cell);

		write_rows(outputs, output, output->first_to_write, output->nto_write, false);
	}
}

void
flow_outputs_discard(FlowOutputs *outputs)
{
	ListCell *cell;

	foreach(cell, outputs->outputs)
	{
		FlowOutput *output = lfirst(cell);

		if (output->batch != NULL)
			flow_batch_free(output->batch);
		output->batch = NULL;
	}
	outputs->count = 0;
	outputs->full = false;
}

void
flow_outputs_drain(FlowOutputs *outputs)
{
	flow_outputs_write(outputs, 0, outputs->count);
	flow_outputs_discard(outputs);
}

/* Takes the rows that have been written through fused stages, as far as a flush would. */
void
flow_outputs_settle(const FlowOutputs *outputs)
{
	ListCell *cell;

	foreach(cell, outputs->writers)
	{
		FlowWriter *writer = lfirst(cell);

		if (writer->settle != NULL)
			writer->settle(writer);
	}
}

void
flow_outputs_end_trial(const FlowOutputs *outputs)
{
	ListCell *cell;

	foreach(cell, outputs->writers)
	{
		FlowWriter *writer = lfirst(cell);

		if (writer->end_trial != NULL)
			writer->end_trial(writer);
	}
}

void
flow_outputs_flush(FlowOutputs *outputs)
{
	ListCell *cell;

	flow_outputs_drain(outputs);
	foreach(cell, outputs->writers)
	{
		FlowWriter *writer = lfirst(cell);

		if (writer->flush != NULL)
			writer->flush(writer);
	}
}

/* Returns true if a writer wrote anything. */
bool
flow_output_publish(FlowOutput *output, const FlowProgress *progress)
{
	bool wrote = false;
	ListCell *cell;

	foreach(cell, output->writers)
	{
		FlowWriter *writer = lfirst(cell);

		wrote |= writer->publish != NULL && writer->publish(writer, progress);
	}
	return wrote;
}
