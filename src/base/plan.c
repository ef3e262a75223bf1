/*
 * plan.c
 *		Reading the plans that the validator compiles from a spec.
 *
 * A plan names objects by qualified name, never by OID, so that it survives a
 * dump.  sql/install/ writes plans; docs/architecture.md lists their fields.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/plan.h"
#include "utils/fmgrprotos.h"

static JsonbValue *
find_field(const Jsonb *plan, const char *field)
{
	JsonbValue *value = getKeyJsonValueFromContainer(unconstify(JsonbContainer *, &plan->root),
													 field, (int) strlen(field), NULL);

	return value != NULL && value->type != jbvNull ? value : NULL;
}

char *
flow_plan_text(const Jsonb *plan, const char *field)
{
	JsonbValue *value = find_field(plan, field);

	return value ? pnstrdup(value->val.string.val, value->val.string.len) : NULL;
}

bool
flow_plan_bool(const Jsonb *plan, const char *field)
{
	JsonbValue *value = find_field(plan, field);

	return value != NULL && value->val.boolean;
}

int64
flow_plan_int(const Jsonb *plan, const char *field)
{
	JsonbValue *value = find_field(plan, field);

	if (value == NULL)
		return 0;
	return DatumGetInt64(DirectFunctionCall1(numeric_int8, NumericGetDatum(value->val.numeric)));
}

double
flow_plan_float(const Jsonb *plan, const char *field)
{
	JsonbValue *value = find_field(plan, field);

	if (value == NULL)
		return 0;
	return DatumGetFloat8(DirectFunctionCall1(numeric_float8, NumericGetDatum(value->val.numeric)));
}

Jsonb *
flow_plan_object(const Jsonb *plan, const char *field)
{
	JsonbValue *value = find_field(plan, field);

	return value ? JsonbValueToJsonb(value) : NULL;
}

/* The elements of an array: strings as C strings, objects as Jsonb. */
List *
flow_plan_list(const Jsonb *plan, const char *field)
{
	JsonbValue *array = find_field(plan, field);
	List *list = NIL;

	for (uint32 i = 0; array != NULL && i < JsonContainerSize(array->val.binary.data); i++)
	{
		JsonbValue *element = getIthJsonbValueFromContainer(array->val.binary.data, i);

		if (element->type == jbvString)
			list = lappend(list, pnstrdup(element->val.string.val, element->val.string.len));
		else
			list = lappend(list, JsonbValueToJsonb(element));
	}
	return list;
}

bool
flow_list_has(const List *names, const char *name)
{
	ListCell *cell;

	foreach(cell, names)
	{
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	}
	return false;
}

FlowPart
flow_find_part(const FlowPipeline *pipeline, const char *kind, const char *name)
{
	FlowRecord *row = flow_sql_first(
		"SELECT id, plan FROM flow.part WHERE pipeline = $1 AND kind = $2 AND name = $3",
		flow_arg_int32(pipeline->id), flow_arg_text(kind), flow_arg_text(name));

	if (row == NULL)
		elog(ERROR, "%s \"%s\" is not installed", kind, name);
	return (FlowPart){flow_record_int32(row, "id"), pstrdup(name), flow_record_jsonb(row, "plan")};
}

static Oid
resolve(const Jsonb *plan, const char *field, PGFunction input_function)
{
	char *name = flow_plan_text(plan, field);

	if (name == NULL)
		return InvalidOid;
	return DatumGetObjectId(DirectFunctionCall1(input_function, CStringGetDatum(name)));
}

Oid
flow_plan_relation(const Jsonb *plan, const char *field)
{
	return resolve(plan, field, regclassin);
}

Oid
flow_plan_type(const Jsonb *plan, const char *field)
{
	return resolve(plan, field, regtypein);
}

Oid
flow_plan_collation(const Jsonb *plan, const char *field)
{
	return resolve(plan, field, regcollationin);
}

Oid
flow_plan_function(const Jsonb *plan, const char *field)
{
	return resolve(plan, field, regprocedurein);
}
