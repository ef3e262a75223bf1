/*
 * unseen.c
 *		Refusing the commands that would change a source's rows and fire no trigger.
 *
 * Any source would miss the rows of an attached partition.  One with changes would also
 * miss those that go with a partition, or that ALTER COLUMN ... USING rewrites.  A partition
 * may go by a cascade, or with its whole table, so that is noted, and judged after the command.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "base/catalog.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "io/capture.h"
#include "run/unseen.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

static object_access_hook_type previous_access_hook;

/* Or NULL.  The OIDs of the tables with changes whose partitions the running command has emptied. */
static List **removed_from = NULL;

/* The name of a trigger that captures the table's inserts, or else its changes; or NULL. */
static char *
find_capture(Oid relid, bool of_changes)
{
	Relation rel = table_open(relid, AccessShareLock);
	char *name = NULL;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if (flow_is_capture_trigger(trigger->tgname) &&
			(!of_changes || TRIGGER_FOR_UPDATE(trigger->tgtype)))
			name = pstrdup(trigger->tgname);
	}
	table_close(rel, AccessShareLock);
	return name;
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
has_rows(Oid relid)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		Relation rel = table_open(lfirst_oid(cell), AccessShareLock);

		found |= rel->rd_rel->relkind == RELKIND_RELATION && has_own_rows(rel);
		table_close(rel, NoLock);
	}
	return found;
}

static bool
needs_deletes(Oid relid)
{
	return OidIsValid(relid) && flow_lock_extension() &&
		   flow_sql("SELECT FROM flow.needing_deletes($1)", flow_arg_oid(relid)) != NIL;
}

static void
refuse_if_needed(Oid relid)
{
	flow_sql("SELECT flow.refuse_removal($1)", flow_arg_oid(relid));
}

static void
unseen_access_hook(ObjectAccessType access, Oid class, Oid object, int subid, void *arg)
{
	List *ancestors;
	MemoryContext caller;

	if (previous_access_hook)
		previous_access_hook(access, class, object, subid, arg);
	if (removed_from == NULL || (access != OAT_DROP && access != OAT_TRUNCATE) ||
		class != RelationRelationId || subid != 0 || !get_rel_relispartition(object) ||
		get_rel_relkind(object) != RELKIND_RELATION)
		return;

	ancestors = get_partition_ancestors(object);
	if (ancestors == NIL || find_capture(llast_oid(ancestors), true) == NULL || !has_rows(object))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	*removed_from = list_append_unique_oid(*removed_from, llast_oid(ancestors));
	MemoryContextSwitchTo(caller);
}

void
flow_unseen_install(void)
{
	previous_access_hook = object_access_hook;
	object_access_hook = unseen_access_hook;
}

static List *
table_subcommands(Node *command)
{
	return IsA(command, AlterTableStmt) &&
				   castNode(AlterTableStmt, command)->objtype == OBJECT_TABLE
			   ? castNode(AlterTableStmt, command)->cmds
			   : NIL;
}

/* Before a command, which adds to "removed" until flow_unseen_end() is given what this returns. */
List **
flow_unseen_begin(Node *command, List **removed)
{
	List **outer = removed_from;
	ListCell *cell;

	foreach(cell, table_subcommands(command))
	{
		const AlterTableCmd *alter = lfirst(cell);
		Oid relid = InvalidOid;

		if (alter->subtype == AT_DetachPartition)
			relid = RangeVarGetRelid(castNode(PartitionCmd, alter->def)->name, NoLock, true);
		else if (alter->subtype == AT_AlterColumnType &&
				 castNode(ColumnDef, alter->def)->raw_default)
			relid = RangeVarGetRelid(castNode(AlterTableStmt, command)->relation, NoLock, true);
		if (needs_deletes(relid) && has_rows(relid))
			refuse_if_needed(relid);
	}

	/* Others may commit, which would free the list. */
	removed_from =
		IsA(command, DropStmt) || IsA(command, DropOwnedStmt) || IsA(command, TruncateStmt)
			? removed
			: NULL;
	return outer;
}

void
flow_unseen_end(List **outer)
{
	removed_from = outer;
}

/* After a command that has succeeded. */
void
flow_unseen_check(Node *command, List *removed)
{
	ListCell *cell;

	foreach(cell, removed)
	{
		if (get_rel_name(lfirst_oid(cell)) != NULL && flow_lock_extension())
			refuse_if_needed(lfirst_oid(cell));
	}

	foreach(cell, table_subcommands(command))
	{
		const AlterTableCmd *alter = lfirst(cell);
		Oid parent;
		Oid partition;
		char *trigger;

		if (alter->subtype != AT_AttachPartition)
			continue;
		parent = RangeVarGetRelid(castNode(AlterTableStmt, command)->relation, NoLock, true);
		if (get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE)
			continue;
		partition = RangeVarGetRelid(castNode(PartitionCmd, alter->def)->name, NoLock, false);
		trigger = find_capture(parent, false);
		if (trigger != NULL && has_rows(partition))
			flow_sql("SELECT flow.refuse_attach($1, $2)", flow_arg_text(trigger),
					 flow_arg_oid(partition));
	}
}
