/*
 * convert.c
 *		Rows of one type as rows of another.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type_d.h"
#include "data/convert.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/expandedrecord.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"

/* ROW(...) names its fields f1, f2 and so on. */
static bool
is_bare_row(TupleDesc desc)
{
	if (desc->tdtypeid != RECORDOID)
		return false;
	for (int i = 0; i < desc->natts; i++)
	{
		if (strcmp(NameStr(TupleDescAttr(desc, i)->attname), psprintf("f%d", i + 1)) != 0)
			return false;
	}
	return true;
}

static void
match_by_position(FlowConverter *converter, const char *stream)
{
	int ncolumns = 0;

	for (int i = 0; i < converter->to->natts; i++)
	{
		if (!TupleDescAttr(converter->to, i)->attisdropped)
			converter->sources[i] = ncolumns++;
	}
	if (ncolumns != converter->from->natts)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the row has %d values, but stream \"%s\" has %d columns",
					   converter->from->natts, stream, ncolumns),
				errhint("Give a value for each of: %s.", flow_column_names(converter->to)));
}

static void
match_by_name(FlowConverter *converter, const char *stream)
{
	for (int i = 0; i < converter->from->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(converter->from, i);
		int target;

		if (attr->attisdropped)
			continue;
		target = flow_find_column(converter->to, NameStr(attr->attname));
		if (target < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("stream \"%s\" has no column \"%s\"", stream, NameStr(attr->attname)),
					errhint("Rows are converted by column name, and the stream has: %s.",
							flow_column_names(converter->to)));
		if (converter->sources[target] >= 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("the row for stream \"%s\" has two columns named \"%s\"", stream,
						   NameStr(attr->attname)));
		converter->sources[target] = i;
	}
}

/* "to" describes the rows of "stream".  Its columns that "from" lacks are NULL. */
FlowConverter *
flow_converter_create(TupleDesc from, TupleDesc to, const char *stream)
{
	FlowConverter *converter = palloc(sizeof(FlowConverter));

	converter->from = from;
	converter->to = to;
	converter->sources = palloc(to->natts * sizeof(int));
	converter->casts = palloc0(to->natts * sizeof(FlowCast *));
	converter->values = palloc0(to->natts * sizeof(Datum));
	converter->nulls = palloc(to->natts * sizeof(bool));
	for (int i = 0; i < to->natts; i++)
	{
		converter->sources[i] = -1;
		converter->nulls[i] = true;
	}

	if (is_bare_row(from))
		match_by_position(converter, stream);
	else
		match_by_name(converter, stream);

	for (int i = 0; i < to->natts; i++)
	{
		Form_pg_attribute attr;

		if (converter->sources[i] < 0)
			continue;
		attr = TupleDescAttr(from, converter->sources[i]);
		converter->casts[i] =
			flow_cast_prepare(attr->atttypid, attr->atttypmod, TupleDescAttr(to, i));
	}
	return converter;
}

/* Casts allocate in the current memory context. */
void
flow_convert(FlowConverter *converter, const Datum *values, const bool *nulls)
{
	for (int i = 0; i < converter->to->natts; i++)
	{
		int source = converter->sources[i];

		if (source < 0)
			continue;
		converter->values[i] = values[source];
		converter->nulls[i] = nulls[source];
		if (converter->casts[i] != NULL)
			converter->values[i] =
				flow_cast(converter->casts[i], converter->values[i], &converter->nulls[i]);
	}
}

/* The columns that are of a domain with constraints. */
Bitmapset *
flow_domain_columns(TupleDesc desc)
{
	Bitmapset *domains = NULL;

	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped &&
			DomainHasConstraints(TupleDescAttr(desc, i)->atttypid))
			domains = bms_add_member(domains, i);
	}
	return domains;
}

/* A NULL in a column that nothing has set has not been through its domain's checks. */
void
flow_check_null_domains(TupleDesc desc, const Bitmapset *domains, const bool *nulls)
{
	for (int i = -1; (i = bms_next_member(domains, i)) >= 0;)
	{
		if (nulls[i])
			domain_check(0, true, TupleDescAttr(desc, i)->atttypid, NULL, NULL);
	}
}

/* The record that a composite value is, if PL/pgSQL has it expanded; else NULL. */
ExpandedRecordHeader *
flow_expanded_row(Datum row)
{
	return VARATT_IS_EXTERNAL_EXPANDED(DatumGetPointer(row))
			   ? (ExpandedRecordHeader *) DatumGetEOHP(row)
			   : NULL;
}

/* Splits a composite value of the type that "desc" describes.  The values may be toasted. */
void
flow_deform_row(Datum row, TupleDesc desc, Datum *values, bool *nulls)
{
	ExpandedRecordHeader *record = flow_expanded_row(row);

	if (record != NULL && expanded_record_get_tupdesc(record)->natts == desc->natts)
	{
		deconstruct_expanded_record(record);
		for (int i = 0; i < desc->natts; i++)
		{
			values[i] = record->dvalues[i];
			nulls[i] = record->dnulls[i];
		}
	}
	else
	{
		HeapTupleData tuple = {.t_data = DatumGetHeapTupleHeader(row)};

		tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
		heap_deform_tuple(&tuple, desc, values, nulls);
	}
	for (int i = 0; i < desc->natts; i++)
		nulls[i] |= TupleDescAttr(desc, i)->attisdropped;
}
