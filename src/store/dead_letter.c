/*
 * dead_letter.c
 *		Messages that were set aside.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/catalog.h"
#include "catalog/indexing.h"
#include "commands/sequence.h"
#include "store/dead_letter.h"
#include "utils/rel.h"

/* Not by SQL, as every message of a stream may be late. */
void
flow_dead_letter_add(const FlowDeadLetter *letter)
{
	Relation rel = table_open(flow_find_relation("dead_letter"), RowExclusiveLock);
	Datum values[] = {
		Int64GetDatum(nextval_internal(flow_find_relation("dead_letter_id"), false)),
		Int32GetDatum(letter->pipeline),
		CStringGetTextDatum(letter->computation),
		CStringGetTextDatum(letter->stream),
		JsonbPGetDatum(letter->key),
		JsonbPGetDatum(letter->message),
		TimestampTzGetDatum(letter->event_time),
		CStringGetTextDatum(letter->error),
		TimestampTzGetDatum(GetCurrentTimestamp()),
		CStringGetTextDatum(letter->message_id),
	};
	bool nulls[lengthof(values)] = {
		[5] = letter->message == NULL, [6] = letter->event_time == DT_NOBEGIN};

	Assert(RelationGetNumberOfAttributes(rel) == lengthof(values));
	CatalogTupleInsert(rel, heap_form_tuple(RelationGetDescr(rel), values, nulls));
	table_close(rel, NoLock);
}
