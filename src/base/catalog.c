/*
 * catalog.c
 *		SQL on flow's own tables.
 *
 * Statements run as the
 * extension's owner, so they must not reach code that a user wrote.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/role.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension_d.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"

#define MAX_ARGS 16

typedef struct SavedPlan
{
	const char *sql; /* hash key: the literal's address */
	SPIPlanPtr plan;
} SavedPlan;

static HTAB *saved_plans = NULL;

static SPIPlanPtr
saved_plan(const char *sql, Oid *types, int nargs)
{
	SavedPlan *saved;
	SPIPlanPtr plan;

	if (saved_plans == NULL)
	{
		HASHCTL control = {.keysize = sizeof(const char *), .entrysize = sizeof(SavedPlan)};

		saved_plans = hash_create("flow statements", 32, &control, HASH_ELEM | HASH_BLOBS);
	}

	saved = hash_search(saved_plans, (void *) &sql, HASH_FIND, NULL);
	if (saved != NULL)
		return saved->plan;

	plan = SPI_prepare_cursor(sql, nargs, types, CURSOR_OPT_GENERIC_PLAN);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", sql);
	saved = hash_search(saved_plans, (void *) &sql, HASH_ENTER, NULL);
	saved->plan = plan;
	return plan;
}

/* Returns a list of FlowRecord, in the caller's memory context. */
List *
flow_sql_execute(const char *sql, const FlowArg *args, int nargs)
{
	MemoryContext caller = CurrentMemoryContext;
	FlowRoleScope scope = flow_role_enter_extension();
	Oid types[MAX_ARGS];
	Datum values[MAX_ARGS];
	char nulls[MAX_ARGS];
	List *records = NIL;

	Assert(nargs <= MAX_ARGS);
	for (int i = 0; i < nargs; i++)
	{
		types[i] = args[i].type;
		values[i] = args[i].value;
		nulls[i] = args[i].isnull ? 'n' : ' ';
	}

	SPI_connect();
	if (SPI_execute_plan(saved_plan(sql, types, nargs), values, nulls, false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", sql);

	if (SPI_tuptable != NULL && SPI_processed > 0)
	{
		TupleDesc desc;

		MemoryContextSwitchTo(caller);
		desc = CreateTupleDescCopy(SPI_tuptable->tupdesc);
		for (uint64 i = 0; i < SPI_processed; i++)
		{
			FlowRecord *record = palloc(sizeof(FlowRecord));

			record->desc = desc;
			record->tuple = heap_copytuple(SPI_tuptable->vals[i]);
			records = lappend(records, record);
		}
	}
	SPI_finish();
	flow_role_leave(scope);
	return records;
}

/* For a user's call.  Returns the first row, or NULL. */
FlowRecord *
flow_user_sql_execute(const char *sql, const FlowArg *args, int nargs)
{
	MemoryContext caller = CurrentMemoryContext;
	List *records;

	PG_TRY();
	{
		records = flow_sql_execute(sql, args, nargs);
	}
	PG_CATCH();
	{
		ErrorData *error;

		/* An error with a hint is meant for the user, and flow's call stack would bury it. */
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		if (error->hint != NULL)
			error->context = NULL;
		ReThrowError(error);
	}
	PG_END_TRY();
	return flow_first_record(records);
}

FlowRecord *
flow_first_record(List *records)
{
	return records == NIL ? NULL : linitial(records);
}

Datum
flow_record_get(const FlowRecord *record, const char *column, bool *isnull)
{
	int attnum = SPI_fnumber(record->desc, column);

	if (attnum <= 0)
		elog(ERROR, "result has no column \"%s\"", column);
	return SPI_getbinval(record->tuple, record->desc, attnum, isnull);
}

/* As flow_record_get(), for a column that is never NULL. */
Datum
flow_record_value(const FlowRecord *record, const char *column)
{
	bool isnull;
	Datum value = flow_record_get(record, column, &isnull);

	if (isnull)
		elog(ERROR, "unexpected NULL in column \"%s\"", column);
	return value;
}

/* A relation in schema flow, or InvalidOid.  Needs no right on the schema. */
Oid
flow_find_relation(const char *name)
{
	return get_relname_relid(name, get_namespace_oid("flow", true));
}

/* Is flow installed?  If so it stays, as DROP EXTENSION takes this lock before those on its tables. */
bool
flow_lock_extension(void)
{
	Oid extension = get_extension_oid("flow", true);

	if (!OidIsValid(extension))
		return false;
	LockDatabaseObject(ExtensionRelationId, extension, 0, AccessShareLock);
	return OidIsValid(get_extension_oid("flow", true));
}
