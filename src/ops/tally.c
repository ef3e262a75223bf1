/*
 * tally.c
 *		Adding an epoch's counts to flow.tally.
 */
#include "postgres.h"

#include "base/meter.h"
#include "base/rows.h"
#include "ops/stage.h"

/* The row for a port and an output, made if need be.  The job's lease covers it. */
static FlowRecord *
find_tally(const FlowStage *stage, const FlowPort *port, const char *output, List **stored)
{
	ListCell *cell;

	if (*stored == NIL)
		*stored = flow_rows(NULL, "tally_pkey", FLOW_INDEX_KEY(stage->part, stage->job->partition));
	foreach(cell, *stored)
	{
		if (strcmp(flow_record_text(lfirst(cell), "input"), port->name) == 0 &&
			strcmp(flow_record_text(lfirst(cell), "output"), output) == 0)
			return lfirst(cell);
	}

	flow_sql("INSERT INTO flow.tally VALUES ($1, $2, $3, $4, $5)", flow_arg_int32(stage->part),
			 flow_arg_int32(stage->job->partition), flow_arg_text(port->name),
			 flow_arg_text(output),
			 flow_arg_text(port->kind == FLOW_PORT_INPUT						? "message"
						   : port->kind == FLOW_PORT_VISITS						? "visit"
						   : OidIsValid(port->function) || port->closes_windows ? "timer"
																				: "expiry"));
	*stored = NIL;
	return find_tally(stage, port, output, stored);
}

static void
store_tally(const FlowStage *stage, const FlowPort *port, const char *output, FlowTally *tally,
			List **stored)
{
	bool own = output[0] == '\0';
	const FlowRecord *row;
	FlowRate rate;

	if (tally->messages == 0)
		return;
	row = find_tally(stage, port, output, stored);
	rate = flow_rate_add(flow_record_rate(row), tally->messages);
	flow_record_update(
		row,
		FLOW_CHANGES(
			flow_increase("messages", tally->messages), flow_increase("bytes", tally->bytes),
			flow_increase("late", own ? port->late : 0),
			flow_increase("skipped", own ? port->skipped : 0),
			flow_increase("dead_letters", own ? port->dead_letters : 0),
			{"rate", flow_arg_float8(rate.per_second)}, {"rate_at", flow_arg_time(rate.at)},
			{"late_at",
			 flow_arg_time(own && port->late > 0 ? rate.at : flow_record_time(row, "late_at"))}));
	*tally = (FlowTally){0};
}

void
flow_stage_store_tallies(FlowStage *stage)
{
	List *stored = NIL;

	for (FlowPort *port = stage->ports; port < stage->ports + stage->nports; port++)
	{
		ListCell *cell;

		store_tally(stage, port, "", &port->received, &stored);
		port->late = port->skipped = port->dead_letters = 0;
		foreach(cell, stage->outputs->outputs)
		{
			FlowOutput *output = lfirst(cell);

			store_tally(stage, port, output->stream, &output->sent[port->index], &stored);
		}
	}
}
