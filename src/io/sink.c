/*
 * sink.c
 *		Writing a stream's rows to a table.
 *
 * A batch is one statement, which flow.sink_statement() writes.  It reads the
 * rows as a trigger reads a transition table.  So a sink's table can have all
 * that SQL allows: partitions, triggers, defaults, policies.  Appends to a table
 * that has none of those skip the executor, and take about half the time.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/catalog.h"
#include "base/expression.h"
#include "base/plan.h"
#include "catalog/partition.h"
#include "executor/spi.h"
#include "io/sink.h"
#include "miscadmin.h"
#include "store/table.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

/* Low enough that a delete is planned to use the table's index. */
#define PLANNED_ROWS 10

typedef struct Sink
{
	FlowWriter writer;
	char *name;
	Oid relid;
	bool appends;
	TupleDesc row_desc;
	char *statement;
	TupleDesc desc; /* the stream's columns, and the row's number */
	SPIPlanPtr plan;
	MemoryContextCallback on_delete;
} Sink;

static void
sink_error_context(void *arg)
{
	errcontext("sink \"%s\"", ((Sink *) arg)->name);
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

static void
run_statement(Sink *sink, const FlowBatch *batch, int first, int count)
{
	int ncolumns = sink->row_desc->natts;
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
		values[ncolumns] = Int32GetDatum(row);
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

static void
sink_write(FlowWriter *writer, const FlowBatch *batch, int first, int count)
{
	Sink *sink = (Sink *) writer;
	ErrorContextCallback context = {error_context_stack, sink_error_context, sink};
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flow sink", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int *columns = sink->appends ? match_plain_columns(sink, sink->row_desc) : NULL;

	error_context_stack = &context;
	if (columns != NULL)
		insert_directly(sink, batch, first, count, columns);
	else
		run_statement(sink, batch, first, count);
	error_context_stack = context.previous;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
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
flow_sink_create(const Jsonb *plan, TupleDesc row_desc, FlowWatchList *watches)
{
	Sink *sink = palloc0(sizeof(Sink));
	Oid relid = flow_plan_relation(plan, "table");

	flow_watch_relation(watches, relid, RowExclusiveLock, ACL_NO_RIGHTS);
	sink->writer.write = sink_write;
	sink->writer.target =
		get_rel_relispartition(relid) ? llast_oid(get_partition_ancestors(relid)) : relid;
	sink->name = flow_plan_text(plan, "name");
	sink->relid = relid;
	sink->row_desc = row_desc;
	sink->appends = strcmp(flow_plan_text(plan, "mode"), "append") == 0;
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
