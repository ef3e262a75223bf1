/*
 * status.c
 *		A pipeline's logs, with where their readers are and what they wait for.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/rows.h"
#include "base/time.h"
#include "io/status.h"
#include "utils/snapmgr.h"

static void
add_readers(FlowLogStatus *status, Snapshot snapshot)
{
	List *cursors = flow_rows(snapshot, "cursor_log_idx", FLOW_INDEX_KEY(status->id));
	ListCell *cell;

	status->read_to = status->position;
	status->needed_from = cursors != NIL ? PG_INT64_MAX : 0;
	foreach(cell, cursors)
	{
		const FlowRecord *cursor = lfirst(cell);
		const FlowRecord *job =
			flow_rows_first(snapshot, "job_pkey",
							FLOW_INDEX_KEY(flow_record_int32(cursor, "part"),
										   flow_record_int32(cursor, "partition")));
		bool is_not_redriving;

		status->read_to = Min(status->read_to, flow_record_int64(cursor, "position"));
		status->needed_from = Min(status->needed_from, flow_record_int64(cursor, "replay_from"));
		flow_time_lower(&status->first_clock_timer, flow_record_time(job, "await_clock"));
		flow_record_get(job, "redriven_to", &is_not_redriving);
		status->redriving |= !is_not_redriving;
	}
}

static void
add_waits(FlowLogStatus *status, Snapshot snapshot)
{
	TimestampTz watermark = flow_record_time(status->row, "watermark");
	TimestampTz arrival = flow_record_time(status->row, "arrival");
	ListCell *fed;
	ListCell *job;

	foreach(fed, flow_rows(snapshot, "feeds_pkey", FLOW_INDEX_KEY(status->id)))
	{
		foreach(job, flow_rows(snapshot, "job_pkey",
							   FLOW_INDEX_KEY(flow_record_int32(lfirst(fed), "part"))))
		{
			TimestampTz event = flow_time_plus(flow_record_time(lfirst(job), "await_event"),
											   flow_record_int64(lfirst(fed), "delay"));
			TimestampTz clock = flow_record_time(lfirst(job), "await_clock");

			flow_time_lower(&status->await_event, event > watermark ? event : FLOW_TIME_MAX);
			flow_time_lower(&status->await_clock, clock > arrival ? clock : FLOW_TIME_MAX);
		}
	}
}

/* A list of FlowLogStatus in the order of their ids, all as of one moment. */
List *
flow_log_statuses(int32 pipeline, bool only_sources)
{
	List *statuses = NIL;
	Snapshot snapshot;
	ListCell *cell;

	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetTransactionSnapshot());
	foreach(cell, flow_rows(snapshot, "log_pipeline_id_idx", FLOW_INDEX_KEY(pipeline)))
	{
		int32 id = flow_record_int32(lfirst(cell), "id");
		FlowRecord *part = flow_rows_first(snapshot, "part_pkey", FLOW_INDEX_KEY(id));
		bool is_source = strcmp(flow_record_text(part, "kind"), "source") == 0;
		FlowLogStatus *status;

		if (only_sources && !is_source)
			continue;
		status = palloc(sizeof(FlowLogStatus));
		*status = (FlowLogStatus){
			.id = id,
			.is_source = is_source,
			.plan = flow_record_jsonb(part, "plan"),
			.row = lfirst(cell),
			.position = flow_record_int64(lfirst(cell), "position"),
			.first_clock_timer = FLOW_TIME_MAX,
			.await_event = FLOW_TIME_MAX,
			.await_clock = FLOW_TIME_MAX,
		};
		add_readers(status, snapshot);
		if (is_source)
			add_waits(status, snapshot);
		statuses = lappend(statuses, status);
	}
	UnregisterSnapshot(snapshot);
	return statuses;
}
