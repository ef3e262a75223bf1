/*
 * pane_rows.c
 *		The tables of a window's panes and kept rows.
 *
 * A pane is one row, updated in each epoch that changes it.  Kept rows are only
 * appended, an array for each pane and epoch, under a time that lies in the pane.  So
 * sessions merge without moving theirs.  They are read when their window closes.
 *
 * Reads may be inside a call's subtransaction, so none leaves a scan open.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/catalog.h"
#include "data/pack.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "store/hashed.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "window/panes.h"

/* The columns, as flow.create_panes() makes them.  The key's follow, and then a pane's partials. */
enum
{
	COL_HASH,
	COL_START,
	COL_END,
	HEADER_COLUMNS,
	COL_KEPT_AT = COL_START,
	COL_KEPT_ROWS = COL_END
};

typedef struct DeadRow
{
	ItemPointerData tid;
	uint32 hash;
} DeadRow;

#define first_partial(panes) (HEADER_COLUMNS + (panes)->store->key_type->ncolumns)

static void
check_layout(const FlowPanes *panes, TupleDesc desc, const FlowAggregates *aggregates)
{
	bool fits =
		desc->natts == first_partial(panes) + panes->npartials &&
		(panes->kept_desc ? panes->kept_desc->natts : 0) == list_length(aggregates->kept_values);

	for (int i = 0; fits && i < panes->npartials; i++)
		fits = TupleDescAttr(desc, first_partial(panes) + i)->atttypid ==
			   getBaseType(flow_partial_type(list_nth(aggregates->partials, i)));
	for (int i = 0; fits && i < list_length(aggregates->kept_values); i++)
		fits = TupleDescAttr(panes->kept_desc, i)->atttypid ==
			   getBaseType(exprType(list_nth(aggregates->kept_values, i)));
	if (!fits)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the window's aggregates no longer have the types that it has stored"),
				errhint("Restore their old definitions, or call flow.reset_pipeline()."));
}

/* "id" is that of the window's timer stream. */
FlowPanes *
flow_panes_attach(FlowStore *store, int32 id, const FlowAggregates *aggregates,
				  FlowWatchList *watches)
{
	FlowPanes *panes = palloc0(sizeof(FlowPanes));

	panes->store = store;
	panes->npartials = list_length(aggregates->partials);
	panes->relid = flow_find_relation(psprintf("panes_%d", id));
	panes->index = flow_find_relation(psprintf("panes_%d_hash", id));
	if (aggregates->of_kept_rows != NIL)
		panes->kept_relid = flow_find_relation(psprintf("kept_%d", id));
	if (OidIsValid(panes->kept_relid))
	{
		TupleDesc desc =
			flow_watch_relation(watches, panes->kept_relid, RowExclusiveLock, ACL_NO_RIGHTS);

		panes->kept_index = flow_find_relation(psprintf("kept_%d_hash", id));
		panes->kept_desc = flow_watch_row_type(
			watches, get_element_type(TupleDescAttr(desc, COL_KEPT_ROWS)->atttypid));
	}
	check_layout(panes, flow_watch_relation(watches, panes->relid, RowExclusiveLock, ACL_NO_RIGHTS),
				 aggregates);

	store->nvalues += sizeof(FlowKeyPanes) / sizeof(Datum);
	return panes;
}

/* Returns false if the cached ctids are no longer the table's. */
bool
flow_panes_begin(FlowPanes *panes, const FlowAggregator *aggregator)
{
	Oid file = panes->file;

	panes->aggregator = aggregator;
	dlist_init(&panes->changed);
	panes->nchanged = 0;
	panes->dead_panes = panes->dead_chunks = NIL;
	panes->file = flow_table_file(panes->relid);
	return panes->file == file;
}

/* Finds the rows with a key's hash whose time is in the span, in that order. */
static FlowIndexProbe *
seek_key(const FlowPanes *panes, Oid relid, Oid index, const FlowEntry *entry, const FlowSpan *span)
{
	FlowIndexProbe *probe = flow_probe_begin(relid, index, panes->store->snapshot, span ? 3 : 1);
	ScanKeyData keys[3];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(flow_stored_hash(entry->hash)));
	if (span != NULL)
	{
		ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
					TimestampTzGetDatum(span->start));
		ScanKeyInit(&keys[2], 2, BTLessStrategyNumber, F_TIMESTAMPTZ_LT,
					TimestampTzGetDatum(span->end));
	}
	flow_probe_seek(probe, keys);
	return probe;
}

/* For a key that has open windows, and no pane in memory. */
void
flow_panes_load(FlowPanes *panes, FlowEntry *entry)
{
	FlowIndexProbe *probe = seek_key(panes, panes->relid, panes->index, entry, NULL);
	FlowPartial *partials = palloc(panes->npartials * sizeof(FlowPartial));
	const TupleTableSlot *row = probe->slot;

	while (flow_probe_next_of_key(probe, panes->store, entry, HEADER_COLUMNS))
	{
		FlowSpan span = {DatumGetTimestampTz(row->tts_values[COL_START]),
						 DatumGetTimestampTz(row->tts_values[COL_END])};
		FlowPane *pane;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < panes->npartials; i++)
			partials[i] = (FlowPartial){row->tts_values[first_partial(panes) + i], 0,
										row->tts_isnull[first_partial(panes) + i]};
		pane = flow_pane_create(panes, entry, span, partials);
		pane->tid = row->tts_tid;
		pane->has_stored_rows = panes->kept_desc != NULL;
	}
	flow_probe_end(probe);
}

static void
read_stored_rows(const FlowPanes *panes, const FlowPane *pane, FlowKeptCallback callback, void *arg)
{
	FlowIndexProbe *probe =
		seek_key(panes, panes->kept_relid, panes->kept_index, pane->entry, &pane->span);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow kept rows", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (flow_probe_next_of_key(probe, panes->store, pane->entry, HEADER_COLUMNS))
	{
		ArrayType *array = DatumGetArrayTypeP(probe->slot->tts_values[COL_KEPT_ROWS]);
		Datum *rows;
		int count;

		CHECK_FOR_INTERRUPTS();
		deconstruct_array(array, ARR_ELEMTYPE(array), -1, false, TYPALIGN_DOUBLE, &rows, NULL,
						  &count);
		for (int i = 0; i < count; i++)
			callback(arg, DatumGetHeapTupleHeader(rows[i]));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	flow_probe_end(probe);
}

/* Hands over a window's kept rows, pane by pane. */
void
flow_panes_read_kept(FlowPanes *panes, FlowEntry *entry, FlowSpan span, FlowKeptCallback callback,
					 void *arg)
{
	const FlowKeyPanes *key = flow_key_panes(panes, entry);
	int end = flow_panes_before(key, span.end);
	ListCell *cell;

	for (int place = flow_panes_before(key, span.start); place < end; place++)
	{
		const FlowPane *pane = flow_pane_at(key, place);

		if (pane->has_stored_rows)
			read_stored_rows(panes, pane, callback, arg);
		foreach(cell, pane->rows)
			callback(arg, lfirst(cell));
	}
}

static void
add_dead(const FlowPanes *panes, List **dead, const FlowPane *pane, ItemPointerData tid)
{
	MemoryContext caller = MemoryContextSwitchTo(panes->store->epoch_context);
	DeadRow *row = palloc(sizeof(DeadRow));

	*row = (DeadRow){tid, pane->entry->hash};
	*dead = lappend(*dead, row);
	MemoryContextSwitchTo(caller);
}

/* These two take effect at the write-back. */
void
flow_pane_delete_row(FlowPanes *panes, const FlowPane *pane)
{
	if (ItemPointerIsValid(&pane->tid))
		add_dead(panes, &panes->dead_panes, pane, pane->tid);
}

void
flow_pane_delete_kept(FlowPanes *panes, const FlowPane *pane)
{
	FlowIndexProbe *probe;

	if (!pane->has_stored_rows)
		return;
	probe = seek_key(panes, panes->kept_relid, panes->kept_index, pane->entry, &pane->span);
	while (flow_probe_next_of_key(probe, panes->store, pane->entry, HEADER_COLUMNS))
		add_dead(panes, &panes->dead_chunks, pane, probe->slot->tts_tid);
	flow_probe_end(probe);
}

static void
write_pane(FlowPanes *panes, FlowTableWriter *writer, FlowPane *pane)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	if (ItemPointerIsValid(&pane->tid))
		flow_fetch_hashed_row(writer, &pane->tid, pane->entry->hash);
	flow_key_to_row(panes->store, pane->entry, HEADER_COLUMNS, values, nulls);
	values[COL_START] = TimestampTzGetDatum(pane->span.start);
	values[COL_END] = TimestampTzGetDatum(pane->span.end);
	nulls[COL_START] = nulls[COL_END] = false;
	flow_partials_to_row(panes->aggregator, pane->partials, &values[first_partial(panes)],
						 &nulls[first_partial(panes)]);
	flow_table_write(writer, &pane->tid, values, nulls);
}

static void
write_kept_rows(FlowPanes *panes, FlowTableWriter *writer, FlowPane *pane)
{
	Datum values[HEADER_COLUMNS + FLOW_MAX_KEY_COLUMNS];
	bool nulls[HEADER_COLUMNS + FLOW_MAX_KEY_COLUMNS] = {0};

	flow_key_to_row(panes->store, pane->entry, HEADER_COLUMNS, values, nulls);
	values[COL_KEPT_AT] = TimestampTzGetDatum(pane->span.start);
	for (int done = 0; done < list_length(pane->rows);)
	{
		int most = Min(list_length(pane->rows) - done, FLOW_BATCH_ROWS);
		FlowVector rows = {palloc(most * sizeof(Datum)), NULL, -1, false};
		int count = 0;

		for (Size bytes = 0; count < most && bytes < FLOW_BATCH_BYTES; count++)
		{
			rows.values[count] = PointerGetDatum(list_nth(pane->rows, done++));
			bytes += VARSIZE(DatumGetPointer(rows.values[count]));
		}
		values[COL_KEPT_ROWS] =
			flow_pack(&rows, count, panes->kept_desc->tdtypeid, TYPALIGN_DOUBLE);
		flow_table_insert(writer, NULL, values, nulls);
	}
	list_free_deep(pane->rows);
	pane->rows = NIL;
	pane->has_stored_rows = true;
}

static void
write_table(FlowPanes *panes, Oid relid, List *dead,
			void (*write)(FlowPanes *panes, FlowTableWriter *writer, FlowPane *pane))
{
	FlowTableWriter *writer;
	MemoryContext caller;
	dlist_iter iter;
	ListCell *cell;

	if (!OidIsValid(relid) || (dead == NIL && panes->nchanged == 0))
		return;

	/* Each write resets this context. */
	writer = flow_table_writer_begin(relid, panes->nchanged);
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	foreach(cell, dead)
	{
		DeadRow *row = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		flow_fetch_hashed_row(writer, &row->tid, row->hash);
		flow_table_write(writer, &row->tid, NULL, NULL);
	}
	dlist_foreach(iter, &panes->changed)
	{
		CHECK_FOR_INTERRUPTS();
		write(panes, writer, dlist_container(FlowPane, in_changed, iter.cur));
	}
	MemoryContextSwitchTo(caller);
	flow_table_writer_end(writer);
}

void
flow_panes_write_back(FlowPanes *panes)
{
	write_table(panes, panes->relid, panes->dead_panes, write_pane);
	write_table(panes, panes->kept_relid, panes->dead_chunks, write_kept_rows);
	while (!dlist_is_empty(&panes->changed))
	{
		FlowPane *pane =
			dlist_container(FlowPane, in_changed, dlist_pop_head_node(&panes->changed));

		pane->changed = pane->is_reported = false;
	}
}
