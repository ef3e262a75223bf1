/*
 * cursor.c
 *		How far a partition has read a log.
 *
 * When partitions change, a new one starts where the slowest of the old ones
 * that it overlaps was.  What each of those had done becomes a head start, by
 * which it passes over those rows.  Head starts are dropped once they are behind.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/rows.h"
#include "core/cursor.h"

static FlowPlace
read_released(const FlowRecord *row)
{
	bool no_path;
	Datum path = flow_record_get(row, "released_path", &no_path);

	return (FlowPlace){
		flow_record_time(row, "released_time"), flow_record_int64(row, "released_origin"),
		no_path ? NULL : DatumGetTextPP(path), flow_record_int64(row, "released_position")};
}

/* Allocates in the current memory context. */
void
flow_cursor_load(FlowCursor *cursor, int32 part, int32 partition, int32 log)
{
	FlowRecord *row =
		flow_sql_first("SELECT * FROM flow.cursor WHERE part = $1 AND partition = $2 AND log = $3",
					   flow_arg_int32(part), flow_arg_int32(partition), flow_arg_int32(log));
	ListCell *cell;

	*cursor = (FlowCursor){
		.part = part,
		.partition = partition,
		.log = log,
		.position = flow_record_int64(row, "position"),
		.replay_from = flow_record_int64(row, "replay_from"),
		.releasing = flow_record_bool(row, "releasing"),
		.released = read_released(row),
	};
	initStringInfo(&cursor->path);

	foreach(
		cell,
		flow_sql("SELECT * FROM flow.head_start WHERE part = $1 AND partition = $2 AND log = $3",
				 flow_arg_int32(part), flow_arg_int32(partition), flow_arg_int32(log)))
	{
		FlowHeadStart *start = palloc(sizeof(FlowHeadStart));

		start->range = (FlowKeyRange){(uint32) flow_record_int64(lfirst(cell), "lower_key"),
									  (uint32) (flow_record_int64(lfirst(cell), "upper_key") - 1)};
		start->position = flow_record_int64(lfirst(cell), "position");
		start->released = read_released(lfirst(cell));
		cursor->head_starts = lappend(cursor->head_starts, start);
	}
}

/* The place's path is copied. */
void
flow_cursor_release(FlowCursor *cursor, FlowPlace place)
{
	if (place.path != NULL)
	{
		resetStringInfo(&cursor->path);
		appendBinaryStringInfoNT(&cursor->path, (const char *) place.path,
								 (int) VARSIZE_ANY(place.path));
		place.path = (text *) cursor->path.data;
	}
	cursor->released = place;
	cursor->changed = true;
}

/* Has this message, which is of the held or the direct kind, been delivered already? */
bool
flow_cursor_has_passed(const FlowCursor *cursor, const FlowBatch *batch, int row, bool held)
{
	FlowPlace place = flow_place_of(batch, row);
	uint32 hash = DatumGetUInt32(flow_field(batch, FLOW_FIELD_HASH)[row]);
	ListCell *cell;

	if (place.position < cursor->position &&
		(!held || flow_place_compare(&place, &cursor->released) <= 0))
		return true;

	foreach(cell, cursor->head_starts)
	{
		const FlowHeadStart *start = lfirst(cell);

		if (place.position < start->position && flow_key_in_range(start->range, hash) &&
			(!held || flow_place_compare(&place, &start->released) <= 0))
			return true;
	}
	return false;
}

static void
drop_head_starts(FlowCursor *cursor)
{
	int before = list_length(cursor->head_starts);
	ListCell *cell;

	foreach(cell, cursor->head_starts)
	{
		if (((FlowHeadStart *) lfirst(cell))->position <= cursor->replay_from)
			cursor->head_starts = foreach_delete_current(cursor->head_starts, cell);
	}
	if (list_length(cursor->head_starts) < before)
		flow_sql(
			"DELETE FROM flow.head_start WHERE part = $1 AND partition = $2 AND log = $3 AND position <= $4",
			flow_arg_int32(cursor->part), flow_arg_int32(cursor->partition),
			flow_arg_int32(cursor->log), flow_arg_int64(cursor->replay_from));
}

/* Returns false if there was nothing to store. */
bool
flow_cursor_store(FlowCursor *cursor)
{
	const FlowPlace *released = &cursor->released;

	if (!cursor->changed)
		return false;

	flow_rows_update(
		"cursor_pkey", FLOW_INDEX_KEY(cursor->part, cursor->partition, cursor->log),
		FLOW_CHANGES(
			{"position", flow_arg_int64(cursor->position)},
			{"replay_from", flow_arg_int64(cursor->replay_from)},
			{"releasing", flow_arg_bool(cursor->releasing)},
			{"released_time", flow_arg_time(released->time)},
			{"released_origin", flow_arg_int64(released->origin)},
			{"released_path", {TEXTOID, PointerGetDatum(released->path), released->path == NULL}},
			{"released_position", flow_arg_int64(released->position)}));
	drop_head_starts(cursor);
	cursor->changed = false;
	return true;
}
