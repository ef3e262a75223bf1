/*
 * utility.c
 *		Commands that concern flow and fire no trigger.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/catalog.h"
#include "base/compat.h"
#include "base/signal.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "replication/logicalworker.h"
#include "run/launcher.h"
#include "run/unseen.h"
#include "run/utility.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

static ProcessUtility_hook_type previous_utility_hook;

static const char *
option_value(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, name) == 0 && option->arg != NULL)
			return defGetString(option);
	}
	return NULL;
}

/* The database that the command needs to have no connections, or NULL. */
static const char *
database_to_vacate(Node *command)
{
	if (IsA(command, DropdbStmt))
		return castNode(DropdbStmt, command)->dbname;
	if (IsA(command, CreatedbStmt))
		return option_value(castNode(CreatedbStmt, command)->options, "template");
	if (IsA(command, RenameStmt) && castNode(RenameStmt, command)->renameType == OBJECT_DATABASE)
		return castNode(RenameStmt, command)->subname;
	if (IsA(command, AlterDatabaseStmt) &&
		option_value(castNode(AlterDatabaseStmt, command)->options, "tablespace") != NULL)
		return castNode(AlterDatabaseStmt, command)->dbname;
	return NULL;
}

/* A drop would take the logs first, and deadlock with producers, who take them last. */
static void
before_drop(const DropStmt *drop)
{
	ListCell *cell;

	if (drop->removeType != OBJECT_EXTENSION && drop->removeType != OBJECT_SCHEMA)
		return;
	foreach(cell, drop->objects)
	{
		if (strcmp(strVal(lfirst(cell)), "flow") != 0 || !superuser() ||
			!OidIsValid(get_extension_oid("flow", true)))
			continue;
		flow_sql("SELECT flow.lock_everything($1)", flow_arg_bool(drop->behavior == DROP_CASCADE));
		flow_signal_at_commit(FLOW_SIGNAL_CONFIG, 0);
	}
}

/* Pipelines go where a role's other things do.  "heir" is InvalidOid to drop them. */
static void
hand_over_pipelines(List *roles, Oid heir)
{
	ListCell *cell;

	foreach(cell, roles)
		flow_sql("SELECT flow.hand_over($1, $2, nullif($3, 0))", flow_arg_oid(GetUserId()),
				 flow_arg_oid(get_rolespec_oid(lfirst(cell), false)), flow_arg_oid(heir));
}

/* LOCK goes through a view with its owner's rights, and all may delete from flow.dead_letters. */
static void
check_lock(const LockStmt *lock)
{
	ListCell *cell;

	foreach(cell, lock->mode > RowExclusiveLock && !superuser() ? lock->relations : NIL)
	{
		Oid relid = RangeVarGetRelid(lfirst(cell), NoLock, true);

		if (get_rel_relkind(relid) == RELKIND_VIEW && flow_lock_extension())
			flow_sql("SELECT flow.check_lock($1)", flow_arg_oid(relid));
	}
}

static void
before_command(Node *command)
{
	const char *name = database_to_vacate(command);
	Oid database = name ? get_database_oid(name, true) : InvalidOid;

	if (OidIsValid(database) && pg_database_ownercheck(database, GetUserId()))
		flow_stop_workers(database);
	else if (IsA(command, DropStmt))
		before_drop(castNode(DropStmt, command));
	else if (IsA(command, LockStmt))
		check_lock(castNode(LockStmt, command));
	else if (IsA(command, DropOwnedStmt) && flow_lock_extension())
		hand_over_pipelines(castNode(DropOwnedStmt, command)->roles, InvalidOid);
	else if (IsA(command, ReassignOwnedStmt) && flow_lock_extension())
		hand_over_pipelines(castNode(ReassignOwnedStmt, command)->roles,
							get_rolespec_oid(castNode(ReassignOwnedStmt, command)->newrole, false));
}

static void
after_command(Node *command)
{
	if (IsA(command, TransactionStmt) &&
		castNode(TransactionStmt, command)->kind == TRANS_STMT_COMMIT_PREPARED)
		flow_signal(MyDatabaseId, FLOW_SIGNAL_CONFIG, 0);

	if (IsA(command, AlterEnumStmt) && castNode(AlterEnumStmt, command)->oldVal != NULL &&
		OidIsValid(get_extension_oid("flow", true)))
		flow_sql("SELECT flow.check_new_label($1)",
				 flow_arg_oid(typenameTypeId(
					 NULL, makeTypeNameFromNameList(castNode(AlterEnumStmt, command)->typeName))));
}

static void
utility_hook(PlannedStmt *statement, const char *query, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
			 DestReceiver *dest, QueryCompletion *completion)
{
	Node *command = statement->utilityStmt;
	List *removed = NIL;
	List **outer;

	before_command(command);
	outer = flow_unseen_begin(command, &removed);
	PG_TRY();
	{
		(previous_utility_hook ? previous_utility_hook : standard_ProcessUtility)(
			statement, query, read_only_tree, context, params, environment, dest, completion);
	}
	PG_FINALLY();
	{
		flow_unseen_end(outer);
	}
	PG_END_TRY();
	flow_unseen_check(command, removed);
	after_command(command);
}

/* An apply worker commits a prepared transaction within one that has no xid. */
static void
apply_xact_callback(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT && IsLogicalWorker() &&
		!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		flow_signal(MyDatabaseId, FLOW_SIGNAL_CONFIG, 0);
}

void
flow_utility_install(void)
{
	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = utility_hook;
	RegisterXactCallback(apply_xact_callback, NULL);
	flow_unseen_install();
}
