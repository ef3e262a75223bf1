/*
 * render.c
 *		Rows as jsonb: to be read by users, or to be read back.
 *
 * to_jsonb() loses things, such as the bounds of arrays and whether a null is
 * JSON's or SQL's.  A row's "fields" lose nothing: they have each column's text.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/fault.h"
#include "base/role.h"
#include "data/convert.h"
#include "data/render.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

/* to_jsonb(), which learns its argument's type from the calling expression. */
Jsonb *
flow_row_to_jsonb(Datum row)
{
	FmgrInfo function;

	fmgr_info(F_TO_JSONB, &function);
	function.fn_expr =
		(Node *) makeFuncExpr(F_TO_JSONB, JSONBOID, list_make1(makeNullConst(RECORDOID, -1, 0)),
							  InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
	return DatumGetJsonbP(FunctionCall1(&function, row));
}

static void
replace_by_jsonb(void *row)
{
	*(Datum *) row = JsonbPGetDatum(flow_row_to_jsonb(*(Datum *) row));
}

/* Gives the fields of a row that has no jsonb, such as one with \u0000 in a json column. */
Jsonb *
flow_row_to_any_jsonb(Datum row, TupleDesc desc)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];
	Datum converted = row;

	if (flow_try(replace_by_jsonb, &converted) == NULL)
		return DatumGetJsonbP(converted);
	flow_deform_row(row, desc, values, nulls);
	return flow_row_to_fields(desc, values, nulls);
}

static JsonbValue
json_string(char *string)
{
	return (JsonbValue){.type = jbvString, .val.string = {(int) strlen(string), string}};
}

/* Makes texts read the same under any settings, until the level that it returns ends. */
static int
set_portable_output(void)
{
	int guc_level = NewGUCNestLevel();

	if (DateStyle != USE_ISO_DATES)
		flow_set_in_scope("DateStyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		flow_set_in_scope("IntervalStyle", "postgres");
	if (extra_float_digits < 1)
		flow_set_in_scope("extra_float_digits", "1");
	return guc_level;
}

Jsonb *
flow_row_to_fields(TupleDesc desc, const Datum *values, const bool *nulls)
{
	int guc_level = set_portable_output();
	JsonbParseState *state = NULL;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);
		JsonbValue name = json_string(NameStr(attr->attname));
		JsonbValue value = {.type = jbvNull};
		Oid output;
		bool is_varlena;

		if (attr->attisdropped)
			continue;
		if (!nulls[i])
		{
			getTypeOutputInfo(attr->atttypid, &output, &is_varlena);
			value = json_string(OidOutputFunctionCall(output, values[i]));
		}
		pushJsonbValue(&state, WJB_KEY, &name);
		pushJsonbValue(&state, WJB_VALUE, &value);
	}
	AtEOXact_GUC(false, guc_level);
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

/* Returns the columns that have no field, and leaves those NULL. */
Bitmapset *
flow_fields_to_row(const Jsonb *fields, TupleDesc desc, Datum *values, bool *nulls)
{
	Bitmapset *missing = NULL;
	uint32 nfound = 0;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);
		JsonbValue *field = getKeyJsonValueFromContainer(
			unconstify(JsonbContainer *, &fields->root), NameStr(attr->attname),
			(int) strlen(NameStr(attr->attname)), NULL);
		Oid input;
		Oid parameter;

		values[i] = 0;
		nulls[i] = field == NULL || field->type == jbvNull;
		if (field == NULL && !attr->attisdropped)
			missing = bms_add_member(missing, i);
		if (field == NULL)
			continue;
		nfound++;
		getTypeInputInfo(attr->atttypid, &input, &parameter);
		values[i] = OidInputFunctionCall(
			input, nulls[i] ? NULL : pnstrdup(field->val.string.val, field->val.string.len),
			parameter, attr->atttypmod);
	}

	if (nfound < JB_ROOT_COUNT(fields))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the dead letter has a column that its stream or key now lacks"));
	return missing;
}

/* A key's columns have the names of expressions, which may change.  These are their places. */
TupleDesc
flow_desc_by_place(TupleDesc desc)
{
	desc = CreateTupleDescCopy(desc);
	for (int i = 0; i < desc->natts; i++)
		namestrcpy(&TupleDescAttr(desc, i)->attname, psprintf("%d", i + 1));
	return desc;
}
