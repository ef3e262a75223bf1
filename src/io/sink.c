/*
 * sink.c
 *		Writing a stream's rows to a table.
 *
 * A batch is one statement, which flow.sink_statement() writes.  It reads the
 * rows as a trigger reads a transition table.  So a sink's table can have all
 * that SQL allows: partitions, triggers, defaults, policies.  Appends to a table
 * that has none of those skip the executor, and take about half the time.
 *
 * A sink with on_error => 'dead_letter' first sets aside the rows that a check
 * finds.  It writes the rest in a subtransaction and, if that fails, in ever smaller pieces.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/catalog.h"
#include "base/expression.h"
#include "base/fault.h"
#include "base/plan.h"
#include "base/watchdog.h"
#include "catalog/partition.h"
#include "executor/spi.h"
#include "io/sink.h"
#include "miscadmin.h"
#include "store/check.h"
#include "store/dead_letter.h"
#include "store/table.h"
#include "store/unique.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

/* Low enough that a delete is planned to use the table's index. */
#define PLANNED_ROWS 10

/* Of a batch that has failed.  The rows before a bad one are written in vain. */
#define LARGEST_PIECE 64

typedef struct Sink
{
	FlowWriter writer;
	int32 pipeline;
	char *stream;
	Oid relid;
	bool appends;
	bool deletes;
	bool mirrors;	/* it upserts, but for a source's deletes */
	bool retries;	/* whatever its computation does */
	bool is_remote; /* it may write to another server, which commits on its own */
	char *statement;
	TupleDesc desc; /* the stream's columns, and the row's number: negated, for such a delete */
	SPIPlanPtr plan;
	MemoryContextCallback on_delete;

	/* For an epoch. */
	FlowEpoch *epoch;
	MemoryContext epoch_context;
	bool has_check;
	FlowRowCheck *check;	 /* may be NULL even then */
	FlowUniqueCheck *unique; /* likewise */
} Sink;

typedef struct SinkRows
{
	Sink *sink;
	const FlowBatch *batch;
	int first;
	int count;
} SinkRows;

static void
sink_error_context(void *arg)
{
	errcontext("sink \"%s\"", ((Sink *) arg)->writer.part);
}

/*
 * For each column of the table, the stream's column or -1.  NULL if the statement
 * would do more than copy those.
 */
static int *
match_plain_columns(const Sink *sink, TupleDesc row_desc)
{
	Relation rel = table_open(sink->relid, NoLock);
	TupleDesc desc = RelationGetDescr(rel);
	int *columns = palloc(desc->natts * sizeof(int));
	bool plain = rel->rd_rel->relkind == RELKIND_RELATION && !rel->rd_rel->relispartition &&
				 rel->trigdesc == NULL && rel->rd_rules == NULL && !rel->rd_rel->relrowsecurity &&
				 pg_class_aclcheck(sink->relid, GetUserId(), ACL_INSERT) == ACLCHECK_OK;

	for (int i = 0; plain && i < desc->natts; i++)
	{
		Form_pg_attribute to = TupleDescAttr(desc, i);
		Form_pg_attribute from;

		columns[i] = to->attisdropped ? -1 : flow_find_column(row_desc, NameStr(to->attname));
		from = columns[i] < 0 ? NULL : TupleDescAttr(row_desc, columns[i]);
		if (to->attidentity || to->attgenerated ||
			(to->atthasdef && (from == NULL || to->attnotnull)))
			plain = false;
		else if (from != NULL)
			plain = from->atttypid == to->atttypid &&
					(to->atttypmod < 0 || to->atttypmod == from->atttypmod);
		else
			plain = to->attisdropped || get_typtype(to->atttypid) != TYPTYPE_DOMAIN;
	}
	table_close(rel, NoLock);
	return plain ? columns : NULL;
}

static void
insert_directly(const Sink *sink, const FlowBatch *batch, int first, int count, const int *columns)
{
	FlowTableWriter *writer = flow_table_writer_begin(sink->relid, count);
	int natts = RelationGetNumberOfAttributes(writer->rel);
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	for (int row = first; row < first + count; row++)
	{
		for (int i = 0; i < natts; i++)
		{
			nulls[i] = columns[i] < 0 || batch->columns[columns[i]].nulls[row];
			values[i] = nulls[i] ? 0 : batch->columns[columns[i]].values[row];
		}
		flow_table_insert(writer, NULL, values, nulls);
	}
	flow_table_writer_end(writer);
}

static bool
is_delete(const Sink *sink, const FlowBatch *batch, int row)
{
	return sink->mirrors && (flow_field(batch, FLOW_FIELD_FLAGS)[row] & FLOW_FLAG_OLD) != 0;
}

static void
run_statement(Sink *sink, const FlowBatch *batch, int first, int count)
{
	int ncolumns = sink->writer.row_desc->natts;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];
	EphemeralNamedRelationData rows = {.md = {.name = "flow_rows",
											  .tupdesc = sink->desc,
											  .enrtype = ENR_NAMED_TUPLESTORE,
											  .enrtuples = PLANNED_ROWS}};

	SPI_connect();
	rows.reldata = tuplestore_begin_heap(false, false, work_mem);
	nulls[ncolumns] = false;
	for (int row = first; row < first + count; row++)
	{
		flow_batch_get_row(batch, row, ncolumns, values, nulls);
		values[ncolumns] = Int32GetDatum(is_delete(sink, batch, row) ? -(row + 1) : row + 1);
		tuplestore_putvalues(rows.reldata, sink->desc, values, nulls);
	}
	SPI_register_relation(&rows);

	if (sink->plan == NULL)
	{
		SPIPlanPtr plan = SPI_prepare(sink->statement, 0, NULL);

		if (plan == NULL || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare \"%s\"", sink->statement);
		sink->plan = plan;
	}
	if (SPI_execute_plan(sink->plan, NULL, NULL, false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", sink->statement);

	tuplestore_end(rows.reldata);
	SPI_finish();
}

/* A mirror's statement deletes first.  So where a trigger or foreign key could tell, it runs in pieces. */
static void
run_statements(Sink *sink, const FlowBatch *batch, int first, int count)
{
	Relation rel = table_open(sink->relid, NoLock);
	bool order_shows = sink->mirrors && rel->rd_rel->relhastriggers;
	int end = first + count;

	table_close(rel, NoLock);
	for (int row = first + 1; order_shows && row < end; row++)
	{
		if (!is_delete(sink, batch, row) || is_delete(sink, batch, row - 1))
			continue;
		CHECK_FOR_INTERRUPTS();
		flow_watchdog_enter();
		run_statement(sink, batch, first, row - first);
		first = row;
	}
	run_statement(sink, batch, first, end - first);
}

static void
write_rows(void *arg)
{
	const SinkRows *rows = arg;
	Sink *sink = rows->sink;
	int *columns = sink->appends ? match_plain_columns(sink, sink->writer.row_desc) : NULL;

	flow_watchdog_enter();
	if (columns != NULL)
		insert_directly(sink, rows->batch, rows->first, rows->count, columns);
	else
		run_statements(sink, rows->batch, rows->first, rows->count);
	flow_watchdog_leave();
}

/* After an error, the rows begin with the one that failed. */
static void
check_rows(void *arg)
{
	SinkRows *rows = arg;
	Sink *sink = rows->sink;
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	if (!sink->has_check)
	{
		MemoryContext caller = MemoryContextSwitchTo(sink->epoch_context);

		sink->check =
			sink->deletes ? NULL : flow_row_check_create(sink->relid, sink->writer.row_desc, true);
		sink->has_check = true;
		if (sink->check != NULL && sink->appends && sink->writer.check != NULL &&
			!sink->writer.shares_target)
			sink->unique = flow_unique_check_create(sink->relid, sink->check);
		MemoryContextSwitchTo(caller);
	}
	for (; sink->check != NULL && rows->count > 0; rows->first++, rows->count--)
	{
		TupleTableSlot *stored;

		if (is_delete(sink, rows->batch, rows->first))
			continue;
		flow_batch_get_row(rows->batch, rows->first, sink->writer.row_desc->natts, values, nulls);
		stored = flow_row_check(sink->check, values, nulls);
		if (sink->unique != NULL)
			flow_unique_check(sink->unique, stored, rows->first);
	}
}

/* Returns true if it succeeded.  If not, and "blames_first", the first row is set aside. */
static bool
try_rows(void (*attempt)(void *rows), SinkRows *rows, bool blames_first)
{
	const Sink *sink = rows->sink;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow sink try", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorData *error = flow_try(attempt, rows);

	flow_watchdog_leave();
	if (error != NULL && sink->is_remote && !flow_is_about_values(error))
		ReThrowError(error);
	if (error != NULL && blames_first)
	{
		FlowDeadLetter letter =
			flow_dead_letter_of(sink->stream, rows->batch, rows->first, sink->writer.row_desc, 0);

		letter.pipeline = sink->pipeline;
		letter.part = sink->writer.part;
		letter.error = error->message;
		flow_dead_letter_add(&letter);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return error == NULL;
}

static void
write_in_pieces(SinkRows rows)
{
	int size = rows.count > LARGEST_PIECE ? LARGEST_PIECE : (rows.count + 1) / 2;

	if (rows.count == 0 || try_rows(write_rows, &rows, rows.count == 1) || rows.count == 1)
		return;
	for (int done = 0; done < rows.count; done += size)
		write_in_pieces(
			(SinkRows){rows.sink, rows.batch, rows.first + done, Min(size, rows.count - done)});
}

static void
write_or_set_aside(SinkRows rows)
{
	int *passed = palloc(rows.count * sizeof(int));
	int end = rows.first + rows.count;
	int npassed = 0;

	for (int row = rows.first; row < end; row++)
	{
		SinkRows rest = {rows.sink, rows.batch, row, end - row};
		int stop = try_rows(check_rows, &rest, true) ? end : rest.first;

		while (row < stop)
			passed[npassed++] = row++;
	}
	if (npassed < rows.count)
		rows = (SinkRows){rows.sink, flow_batch_select(rows.batch, passed, npassed), 0, npassed};
	write_in_pieces(rows);
}

static void
sink_write(FlowWriter *writer, const FlowBatch *batch, int first, int count)
{
	Sink *sink = (Sink *) writer;
	SinkRows rows = {sink, batch, first, count};
	ErrorContextCallback context = {error_context_stack, sink_error_context, sink};
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow sink", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool sets_aside = sink->epoch->sets_aside;

	error_context_stack = &context;
	if (!sink->epoch->redriving && (sink->retries || writer->sets_aside))
		sink->epoch->sets_aside = writer->sets_aside;
	sink->epoch->has_remote_writes |= sink->is_remote;
	sink->epoch->awaits_remote = sink->is_remote;
	if (writer->sets_aside)
		write_or_set_aside(rows);
	else
		write_rows(&rows);
	sink->epoch->awaits_remote = false;
	if (sink->unique != NULL && !sink->epoch->in_trial)
		flow_unique_check_restart(sink->unique);
	sink->epoch->sets_aside = sets_aside;
	error_context_stack = context.previous;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* An upsert passes over a key's earlier rows, so in any epoch, or where that ends would matter. */
static void
sink_check(FlowWriter *writer, const FlowBatch *batch, int first, int count)
{
	Sink *sink = (Sink *) writer;

	if (sink->epoch->careful || !sink->appends)
		check_rows(&(SinkRows){sink, batch, first, count});
}

static void
sink_begin(FlowWriter *writer, FlowEpoch *epoch)
{
	Sink *sink = (Sink *) writer;

	sink->epoch = epoch;
	sink->epoch_context = CurrentMemoryContext;
	sink->has_check = false;
	sink->unique = NULL;
}

static void
free_plan(void *arg)
{
	Sink *sink = arg;

	if (sink->plan != NULL)
		SPI_freeplan(sink->plan);
}

/* Lasts as long as the current memory context.  Call in the owner's scope. */
FlowWriter *
flow_sink_create(FlowJob *job, const Jsonb *plan, char *stream, TupleDesc row_desc)
{
	Sink *sink = palloc0(sizeof(Sink));
	Oid relid = flow_plan_relation(plan, "table");
	const char *on_error = flow_plan_text(plan, "on_error");

	flow_watch_relation(&job->watches, relid, RowExclusiveLock, ACL_NO_RIGHTS);
	sink->writer.sets_aside = on_error != NULL && strcmp(on_error, "dead_letter") == 0;
	sink->mirrors = strcmp(flow_plan_text(plan, "mode"), "mirror") == 0;
	sink->writer.takes_messages = sink->writer.sets_aside || sink->mirrors;
	sink->retries = on_error != NULL && !sink->writer.sets_aside;
	sink->is_remote = strcmp(flow_plan_text(plan, "processing_mode"), "at_least_once") == 0;
	job->bars_trials |= sink->is_remote;
	sink->writer.begin = sink_begin;
	sink->writer.write = sink_write;
	sink->writer.check = on_error == NULL ? sink_check : NULL;
	sink->pipeline = job->pipeline->id;
	sink->stream = stream;
	sink->writer.target =
		get_rel_relispartition(relid) ? llast_oid(get_partition_ancestors(relid)) : relid;
	sink->writer.part = flow_plan_text(plan, "name");
	sink->relid = relid;
	sink->writer.row_desc = row_desc;
	sink->appends = strcmp(flow_plan_text(plan, "mode"), "append") == 0;
	sink->deletes = strcmp(flow_plan_text(plan, "mode"), "delete") == 0;
	sink->statement =
		flow_record_text(flow_sql_first("SELECT flow.sink_statement($1, $2, $3) AS statement",
										flow_arg_oid(row_desc->tdtypeid), flow_arg_oid(relid),
										flow_arg_text(flow_plan_text(plan, "mode"))),
						 "statement");
	sink->desc = flow_desc_extend(row_desc, "#row", INT4OID);

	sink->on_delete = (MemoryContextCallback){.func = free_plan, .arg = sink};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &sink->on_delete);
	return &sink->writer;
}
