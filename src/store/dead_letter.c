/*
 * dead_letter.c
 *		Messages that were set aside.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/catalog.h"
#include "catalog/indexing.h"
#include "commands/sequence.h"
#include "data/convert.h"
#include "data/render.h"
#include "store/dead_letter.h"
#include "utils/array.h"
#include "utils/rel.h"

/* So many are read at a time.  Few, as any of them may be large. */
#define PAGE_LETTERS 64

static Jsonb *
fields_of(Datum row, TupleDesc desc)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	flow_deform_row(row, desc, values, nulls);
	return flow_row_to_fields(desc, values, nulls);
}

/* All that the message itself says.  "old_row" is 0 but for an update.  Call in the owner's scope. */
FlowDeadLetter
flow_dead_letter_of(const char *stream, const FlowBatch *messages, int row, TupleDesc row_desc,
					Datum old_row)
{
	FlowPlace place = flow_place_of(messages, row);
	Datum message = flow_batch_row_datum(messages, row, row_desc);

	return (FlowDeadLetter){
		.stream = stream,
		.message_id =
			flow_format_id(stream, place.origin, place.path ? VARDATA_ANY(place.path) : "",
						   place.path ? (int) VARSIZE_ANY_EXHDR(place.path) : 0),
		.message = flow_row_to_any_jsonb(message, row_desc),
		.fields = fields_of(message, row_desc),
		.old_fields = old_row ? fields_of(old_row, row_desc) : NULL,
		.is_delete = (flow_field(messages, FLOW_FIELD_FLAGS)[row] & FLOW_FLAG_OLD) != 0,
		.row_type = row_desc->tdtypeid,
		.event_time = place.time,
		.arrival = DatumGetTimestampTz(flow_field(messages, FLOW_FIELD_ARRIVAL)[row]),
	};
}

/* Not by SQL, as every message of a stream may be late. */
void
flow_dead_letter_add(const FlowDeadLetter *letter)
{
	Relation rel = table_open(flow_find_relation("dead_letter"), RowExclusiveLock);
	Datum values[] = {
		Int64GetDatum(nextval_internal(flow_find_relation("dead_letter_id"), false)),
		Int32GetDatum(letter->pipeline),
		CStringGetTextDatum(letter->part),
		CStringGetTextDatum(letter->stream),
		JsonbPGetDatum(letter->key),
		JsonbPGetDatum(letter->message),
		TimestampTzGetDatum(letter->event_time),
		CStringGetTextDatum(letter->error),
		TimestampTzGetDatum(GetCurrentTimestamp()),
		CStringGetTextDatum(letter->message_id),
		JsonbPGetDatum(letter->fields),
		ObjectIdGetDatum(letter->row_type),
		TimestampTzGetDatum(letter->arrival),
		BoolGetDatum(false),
		BoolGetDatum(letter->is_final),
		BoolGetDatum(letter->is_delete),
		JsonbPGetDatum(letter->old_fields),
	};
	bool nulls[lengthof(values)] = {[4] = letter->key == NULL,
									[5] = letter->message == NULL,
									[6] = letter->event_time == DT_NOBEGIN,
									[16] = letter->old_fields == NULL};

	Assert(RelationGetNumberOfAttributes(rel) == lengthof(values));
	CatalogTupleInsert(rel, heap_form_tuple(RelationGetDescr(rel), values, nulls));
	table_close(rel, NoLock);
}

/* The next few of these parts' letters that flow.redrive() has marked, with no key or message. */
List *
flow_dead_letters_to_redrive(int32 pipeline, List *parts, int64 after)
{
	Datum *names = palloc(list_length(parts) * sizeof(Datum));
	List *letters = NIL;
	ListCell *cell;

	foreach(cell, parts)
		names[foreach_current_index(cell)] = CStringGetTextDatum(lfirst(cell));

	foreach(cell,
			flow_sql("SELECT * FROM flow.letters_to_redrive($1, $2, $3, $4)",
					 flow_arg_int32(pipeline),
					 flow_arg(TEXTARRAYOID,
							  PointerGetDatum(construct_array(names, list_length(parts), TEXTOID,
															  -1, false, TYPALIGN_INT))),
					 flow_arg_int64(after), flow_arg_int32(PAGE_LETTERS)))
	{
		const FlowRecord *row = lfirst(cell);
		FlowDeadLetter *letter = palloc(sizeof(FlowDeadLetter));
		bool is_not_update;
		Datum old_fields = flow_record_get(row, "old_fields", &is_not_update);

		*letter = (FlowDeadLetter){
			.id = flow_record_int64(row, "id"),
			.pipeline = pipeline,
			.part = flow_record_text(row, "computation"),
			.stream = flow_record_text(row, "stream"),
			.message_id = flow_record_text(row, "message_id"),
			.fields = flow_record_jsonb(row, "fields"),
			.old_fields = is_not_update ? NULL : DatumGetJsonbPCopy(old_fields),
			.is_delete = flow_record_bool(row, "is_delete"),
			.event_time = flow_record_time(row, "event_time"),
			.arrival = flow_record_time(row, "arrival"),
		};
		letters = lappend(letters, letter);
	}
	return letters;
}

/* Reads back what flow_format_id() wrote. */
FlowPlace
flow_dead_letter_place(const FlowDeadLetter *letter)
{
	char *path;
	int64 origin = strtoi64(letter->message_id + strlen(letter->stream) + 1, &path, 10);

	return (FlowPlace){letter->event_time, origin, *path ? cstring_to_text(path) : NULL,
					   letter->id};
}

/* Deletes it.  Returns false if a user has done so. */
bool
flow_dead_letter_take(const FlowDeadLetter *letter)
{
	return flow_sql("DELETE FROM flow.dead_letter WHERE id = $1 RETURNING id",
					flow_arg_int64(letter->id)) != NIL;
}

/* It could not be redriven. */
void
flow_dead_letter_keep(const FlowDeadLetter *letter, const char *error)
{
	flow_sql("UPDATE flow.dead_letter SET (error, failed_at, redriving) = ($2, now(), false)"
			 " WHERE id = $1",
			 flow_arg_int64(letter->id), flow_arg_text(error));
}
