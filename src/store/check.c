/*
 * check.c
 *		Finding the rows that a table is sure to refuse, without writing them.
 *
 * States and outputs are written long after the call that made them, and finding
 * that call again takes several epochs.  Casts, NOT NULL and CHECK need no write,
 * so they can be tried at once.  Whatever depends on a default or a trigger is
 * left to the write, which is why ExecConstraints() cannot serve.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/compat.h"
#include "base/expression.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "store/check.h"
#include "utils/rel.h"

typedef struct CheckedColumn
{
	int source; /* in the row; -1 if the table may store something else */
	FlowCast *cast;
} CheckedColumn;

struct FlowRowCheck
{
	char *table;
	bool fills_nulls; /* with the default, in a NOT NULL column */
	TupleDesc desc;
	CheckedColumn *columns;
	ExprState **constraints; /* for each of the table's; NULL if it is left out */
	ExprContext *econtext;
};

static bool
stores_rows_as_given(Relation rel)
{
	return rel->rd_rel->relkind == RELKIND_RELATION && rel->rd_rules == NULL &&
		   !(rel->trigdesc &&
			 (rel->trigdesc->trig_insert_before_row || rel->trigdesc->trig_update_before_row));
}

/* Does it know what the table would store in that column? */
bool
flow_row_check_knows(const FlowRowCheck *check, int attnum)
{
	return attnum > 0 && check->columns[attnum - 1].source >= 0;
}

/* The same for all of an expression's, which may be NULL. */
bool
flow_row_check_knows_all(const FlowRowCheck *check, Node *expr)
{
	Bitmapset *columns = NULL;

	pull_varattnos(expr, 1, &columns);
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		if (!flow_row_check_knows(check, i + FirstLowInvalidHeapAttributeNumber))
			return false;
	}
	return true;
}

/* Columns match by name.  Returns NULL if nothing can be told.  Lasts for an epoch. */
FlowRowCheck *
flow_row_check_create(Oid relid, TupleDesc row_desc, bool fills_nulls)
{
	Relation rel = table_open(relid, NoLock);
	FlowRowCheck *check = NULL;
	TupleConstr *constr;

	if (stores_rows_as_given(rel))
	{
		check = palloc(sizeof(FlowRowCheck));
		check->table = pstrdup(RelationGetRelationName(rel));
		check->fills_nulls = fills_nulls;
		check->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	}
	table_close(rel, NoLock);
	if (check == NULL)
		return NULL;

	check->columns = palloc0(check->desc->natts * sizeof(CheckedColumn));
	for (int i = 0; i < check->desc->natts; i++)
	{
		Form_pg_attribute to = TupleDescAttr(check->desc, i);
		CheckedColumn *column = &check->columns[i];

		column->source = to->attisdropped || to->attgenerated
							 ? -1
							 : flow_find_column(row_desc, NameStr(to->attname));
		if (column->source >= 0)
			column->cast =
				flow_cast_prepare(TupleDescAttr(row_desc, column->source)->atttypid,
								  TupleDescAttr(row_desc, column->source)->atttypmod, to);
	}

	constr = check->desc->constr;
	check->constraints = palloc0((constr ? constr->num_check : 0) * sizeof(ExprState *));
	for (int i = 0; constr != NULL && i < constr->num_check; i++)
	{
		Node *expr = stringToNode(constr->check[i].ccbin);

		if (flow_check_is_enforced(&constr->check[i]) && flow_row_check_knows_all(check, expr))
			check->constraints[i] = ExecInitExpr(expression_planner((Expr *) expr), NULL);
	}
	check->econtext = CreateStandaloneExprContext();
	check->econtext->ecxt_scantuple = MakeSingleTupleTableSlot(check->desc, &TTSOpsVirtual);
	return check;
}

/*
 * Raises the error that a write would.  Returns the row as the table would have it, in the
 * columns that it knows, or NULL if a default decides.  It may allocate in the current context.
 */
TupleTableSlot *
flow_row_check(FlowRowCheck *check, const Datum *values, const bool *nulls)
{
	TupleTableSlot *row = ExecClearTuple(check->econtext->ecxt_scantuple);
	const TupleConstr *constr = check->desc->constr;

	for (int i = 0; i < check->desc->natts; i++)
	{
		const CheckedColumn *column = &check->columns[i];
		Form_pg_attribute attr = TupleDescAttr(check->desc, i);

		if (column->source < 0)
			continue;
		row->tts_values[i] = values[column->source];
		row->tts_isnull[i] = nulls[column->source];

		if (row->tts_isnull[i] && check->fills_nulls && attr->attnotnull &&
			(attr->atthasdef || attr->attidentity))
			return NULL;
		if (column->cast != NULL)
			row->tts_values[i] = flow_cast(column->cast, row->tts_values[i], &row->tts_isnull[i]);
		if (row->tts_isnull[i] && attr->attnotnull)
			ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
					errmsg("null value in column \"%s\" of relation \"%s\" violates not-null "
						   "constraint",
						   NameStr(attr->attname), check->table));
	}
	ExecStoreVirtualTuple(row);

	for (int i = 0; constr != NULL && i < constr->num_check; i++)
	{
		bool isnull;

		if (check->constraints[i] != NULL &&
			!DatumGetBool(ExecEvalExpr(check->constraints[i], check->econtext, &isnull)) && !isnull)
			ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
					errmsg("new row for relation \"%s\" violates check constraint \"%s\"",
						   check->table, constr->check[i].ccname));
	}
	return row;
}
