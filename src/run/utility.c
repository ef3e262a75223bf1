/*
 * utility.c
 *		Commands that concern flow and fire no trigger.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "base/catalog.h"
#include "base/compat.h"
#include "base/signal.h"
#include "catalog/namespace.h"
#include "catalog/pg_database.h"
#include "catalog/pg_inherits.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "io/capture.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "replication/logicalworker.h"
#include "run/launcher.h"
#include "run/utility.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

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

static bool
has_own_rows(Relation rel)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	bool found = table_scan_getnextslot(scan, ForwardScanDirection, row);

	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	return found;
}

static bool
has_rows(Oid partition)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, find_all_inheritors(partition, AccessShareLock, NULL))
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);

		found |= rel->rd_rel->relkind == RELKIND_RELATION && has_own_rows(rel);
		table_close(rel, NoLock);
	}
	return found;
}

/* The rows of an attached partition fire no trigger, so its source would miss them. */
static void
check_attached(Oid parent, Oid partition)
{
	Relation rel = table_open(parent, NoLock);
	const char *trigger = NULL;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		if (flow_is_capture_trigger(rel->trigdesc->triggers[i].tgname))
			trigger = pstrdup(rel->trigdesc->triggers[i].tgname);
	}
	table_close(rel, NoLock);

	if (trigger != NULL && has_rows(partition))
		flow_sql("SELECT flow.refuse_attach($1, $2)", flow_arg_text(trigger),
				 flow_arg_oid(partition));
}

/* The first subcommand of an ALTER TABLE, if it is of that type and so names a partition. */
static RangeVar *
partition_in(Node *command, AlterTableType type)
{
	const AlterTableCmd *first;

	if (!IsA(command, AlterTableStmt) || castNode(AlterTableStmt, command)->objtype != OBJECT_TABLE)
		return NULL;
	first = linitial(castNode(AlterTableStmt, command)->cmds);
	return first->subtype == type ? castNode(PartitionCmd, first->def)->name : NULL;
}

/* The RangeVars of the tables that a command empties, drops or detaches. */
static List *
removed_tables(Node *command)
{
	List *tables = NIL;
	ListCell *cell;

	if (IsA(command, TruncateStmt))
		return castNode(TruncateStmt, command)->relations;
	if (partition_in(command, AT_DetachPartition) != NULL)
		return list_make1(partition_in(command, AT_DetachPartition));
	if (IsA(command, DropStmt) && castNode(DropStmt, command)->removeType == OBJECT_TABLE)
	{
		foreach(cell, castNode(DropStmt, command)->objects)
			tables = lappend(tables, makeRangeVarFromNameList(lfirst(cell)));
	}
	return tables;
}

/* Nor do those of a removed one, so a source with changes would miss their deletes. */
static void
check_removed(Node *command)
{
	ListCell *cell;

	foreach(cell, removed_tables(command))
	{
		Oid relid = RangeVarGetRelid(lfirst(cell), NoLock, true);

		if (get_rel_relispartition(relid) && flow_lock_extension() &&
			flow_sql("SELECT FROM flow.needing_deletes($1)", flow_arg_oid(relid)) != NIL &&
			has_rows(relid))
			flow_sql("SELECT flow.refuse_removal($1)", flow_arg_oid(relid));
	}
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

	check_removed(command);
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

	if (partition_in(command, AT_AttachPartition) != NULL)
	{
		Oid parent = RangeVarGetRelid(castNode(AlterTableStmt, command)->relation, NoLock, true);

		if (OidIsValid(parent) && get_rel_relkind(parent) == RELKIND_PARTITIONED_TABLE)
			check_attached(
				parent, RangeVarGetRelid(partition_in(command, AT_AttachPartition), NoLock, false));
	}
}

static void
utility_hook(PlannedStmt *statement, const char *query, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
			 DestReceiver *dest, QueryCompletion *completion)
{
	Node *command = statement->utilityStmt;

	before_command(command);
	(previous_utility_hook ? previous_utility_hook : standard_ProcessUtility)(
		statement, query, read_only_tree, context, params, environment, dest, completion);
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
}
