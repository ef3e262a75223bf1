/*
 * row.c
 *		Rows as C handlers see them.
 *
 * A FlowRow is a view of the current call: of its message's batch, of its key's
 * entry, or of a row being built.  No tuple is formed.  A column's name and type
 * are checked at first use, and from then on found by the name's address.
 */
#include "postgres.h"

#include "base/expression.h"
#include "ops/row.h"
#include "store/state.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#define BINDING_BUCKETS 64

typedef struct Binding
{
	const char *name;
	Oid type; /* as the handler has it; InvalidOid where only NULL matters */
	int column;
	int in_entry;	/* for a state's column that is a plain Datum, its place there; else -1 */
	FlowCast *cast; /* applies the column's domain or modifier to a value being set */
	struct Binding *next;
} Binding;

struct FlowRow
{
	FlowCall *call;
	FlowRowKind kind;
	TupleDesc desc;
	const char *name; /* of the stream or table */
	Datum *values;	  /* an output's columns; room for a message's */
	bool *nulls;
	Binding *bindings[BINDING_BUCKETS];
};

FlowRow *
flow_row_create(FlowCall *call, FlowRowKind kind, TupleDesc desc, const char *name)
{
	FlowRow *row = MemoryContextAllocZero(call->stage->context, sizeof(FlowRow));

	row->call = call;
	row->kind = kind;
	row->desc = desc;
	row->name = name;
	row->values = MemoryContextAllocZero(call->stage->context, desc->natts * sizeof(Datum));
	row->nulls = MemoryContextAllocZero(call->stage->context, desc->natts * sizeof(bool));
	return row;
}

static pg_noinline Binding *
create_binding(const FlowRow *row, const char *name, Oid type, Binding *next)
{
	int column = flow_require_column(row->desc, name);
	Form_pg_attribute attr = TupleDescAttr(row->desc, column);
	Oid base_type = getBaseType(attr->atttypid);
	const FlowStore *store = row->call->stage->store;
	MemoryContext caller;
	Binding *binding;

	if (OidIsValid(type) && type != attr->atttypid && type != base_type &&
		!(type == TEXTOID && base_type == VARCHAROID))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of \"%s\" is of type %s, but the handler uses it as %s", name,
					   row->name, format_type_be(attr->atttypid), format_type_be(type)),
				errhint("Use the accessor for the column's type."));

	caller = MemoryContextSwitchTo(row->call->stage->context);
	binding = palloc(sizeof(Binding));
	*binding = (Binding){name, type, column, -1, NULL, next};
	if (OidIsValid(type) && row->kind != FLOW_ROW_MESSAGE)
		binding->cast = flow_cast_prepare(type, -1, attr);
	if (row->kind == FLOW_ROW_STATE && attr->attbyval && binding->cast == NULL &&
		!flow_state_is_key(store, column))
		binding->in_entry = store->key_type->ncolumns + column;
	MemoryContextSwitchTo(caller);
	return binding;
}

static inline Binding **
bucket_of(const FlowRow *row, const char *name)
{
	return &unconstify(FlowRow *, row)->bindings[(uintptr_t) name % BINDING_BUCKETS];
}

static inline const Binding *
find_binding(const FlowRow *row, const char *name, Oid type)
{
	const Binding *binding = *bucket_of(row, name);

	while (binding != NULL && unlikely(binding->name != name || binding->type != type))
		binding = binding->next;
	return binding;
}

static inline const Binding *
bind_column(const FlowRow *row, const char *name, Oid type)
{
	const Binding *binding = find_binding(row, name, type);
	Binding **bucket = bucket_of(row, name);

	if (unlikely(binding == NULL))
		binding = *bucket = create_binding(row, name, type, *bucket);
	return binding;
}

static inline FlowEntry *
state_entry(FlowCall *call)
{
	return likely(call->keyed != NULL) ? call->keyed->entry : flow_call_state_entry(call);
}

static inline Datum
read_column(const FlowRow *row, int column, bool *isnull)
{
	FlowCall *call = row->call;

	if (row->kind == FLOW_ROW_MESSAGE)
	{
		const FlowMessage *message =
			&(likely(call->item != NULL) ? call->item : flow_call_item(call))->message;
		const FlowVector *vector = flow_batch_vector(message->batch, column);

		*isnull = vector->nulls[message->row];
		return vector->values[message->row];
	}
	if (row->kind == FLOW_ROW_STATE)
	{
		FlowEntry *entry = state_entry(call);

		*isnull = flow_state_nulls(call->stage->store, entry)[column];
		return flow_state_values(call->stage->store, entry)[column];
	}
	*isnull = row->nulls[column];
	return row->values[column];
}

static inline Datum
copy_value(const FlowRow *row, int column, Datum value)
{
	Form_pg_attribute attr = TupleDescAttr(row->desc, column);

	return attr->attbyval ? value : datumCopy(value, false, attr->attlen);
}

bool
flow_row_is_null(const FlowRow *row, const char *name)
{
	bool isnull;

	read_column(row, bind_column(row, name, InvalidOid)->column, &isnull);
	return isnull;
}

static pg_noinline Datum
get_any_column(const FlowRow *row, const char *name, Oid type)
{
	int column = bind_column(row, name, type)->column;
	bool isnull;
	Datum value = read_column(row, column, &isnull);

	if (unlikely(isnull))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("column \"%s\" of \"%s\" is NULL", name, row->name),
				errhint("Test it with flow_is_null(), or give it a default."));

	/* Setting a state's column frees its old value, which the handler may still hold. */
	return row->kind == FLOW_ROW_STATE ? copy_value(row, column, value) : value;
}

/* The commonest cases make no call, and so need no stack frame. */
Datum
flow_row_get(const FlowRow *row, const char *name, Oid type)
{
	const Binding *binding = find_binding(row, name, type);
	const FlowItem *item = row->call->item;

	if (likely(binding != NULL && item != NULL))
	{
		if (binding->in_entry >= 0 && !item->entry->nulls[binding->in_entry])
			return item->entry->values[binding->in_entry];
		if (row->kind == FLOW_ROW_MESSAGE)
		{
			const FlowVector *vector = &item->message.batch->columns[binding->column];

			if (likely(vector->packed == 0 && !vector->nulls[item->message.row]))
				return vector->values[item->message.row];
		}
	}
	return get_any_column(row, name, type);
}

static inline void
write_column(FlowRow *row, int column, Datum value, bool isnull)
{
	if (likely(row->kind == FLOW_ROW_STATE))
		flow_state_set(row->call->stage->store, state_entry(row->call), column, value, isnull);
	else if (row->kind == FLOW_ROW_OUTPUT)
	{
		row->values[column] = isnull ? 0 : copy_value(row, column, value);
		row->nulls[column] = isnull;
	}
	else
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a message is read-only"));
}

static pg_noinline void
set_any_column(FlowRow *row, const char *name, Oid type, Datum value)
{
	const Binding *binding = bind_column(row, name, type);
	bool isnull = false;

	if (unlikely(binding->cast != NULL))
		value = flow_cast(binding->cast, value, &isnull);
	write_column(row, binding->column, value, isnull);
}

void
flow_row_set(FlowRow *row, const char *name, Oid type, Datum value)
{
	const Binding *binding = find_binding(row, name, type);
	const FlowItem *item = row->call->item;

	/* Once a state has changed, a plain Datum has only to be stored. */
	if (likely(binding != NULL && item != NULL && binding->in_entry >= 0 && item->entry->exists &&
			   item->entry->state_changed))
	{
		item->entry->values[binding->in_entry] = value;
		item->entry->nulls[binding->in_entry] = false;
	}
	else
		set_any_column(row, name, type, value);
}

void
flow_row_set_null(FlowRow *row, const char *name)
{
	write_column(row, bind_column(row, name, InvalidOid)->column, 0, true);
}

void
flow_row_clear_output(FlowRow *row)
{
	memset(row->nulls, true, row->desc->natts);
}

void
flow_row_set_old(FlowRow *row, Datum old_row)
{
	flow_deform_row(old_row, row->desc, row->values, row->nulls);
}

void
flow_row_emit(const FlowRow *row, FlowOutput *output, const FlowEmitOptions *options)
{
	for (int i = 0; row->kind != FLOW_ROW_OUTPUT && i < row->desc->natts; i++)
		row->values[i] = read_column(row, i, &row->nulls[i]);
	flow_emit_values(row->call, output, row->desc, row->values, row->nulls, options);
}
