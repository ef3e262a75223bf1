/*
 * watch.c
 *		The relations and row types that a job was assembled from.
 *
 * A job outlives its transactions.  Each epoch begins by locking all that the
 * job will use, and checking that it has the same columns and that the owner
 * still has the rights.  A worker never waits for these locks: one user's DDL
 * must not hold up its other jobs, nor deadlock with this one.
 */
#include "postgres.h"

#include "access/relation.h"
#include "base/watch.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

typedef struct Watch
{
	Oid relid;
	LOCKMODE lockmode;
	AclMode rights;
	TupleDesc desc;
} Watch;

/*
 * Checks the current user's rights on a table that flow uses below the
 * executor, where neither column grants nor row-level security apply.
 */
void
flow_check_rights(Oid relid, AclMode rights)
{
	if (rights == ACL_NO_RIGHTS)
		return;

	if (pg_class_aclmask(relid, GetUserId(), rights, ACLMASK_ALL) != rights)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", get_rel_name(relid)),
				errhint("Grant SELECT%s%s on it to %s.",
						rights & ACL_INSERT ? ", INSERT, UPDATE, DELETE" : "",
						rights & ACL_TRIGGER ? ", TRIGGER" : "",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));

	if (check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security on table \"%s\" applies to the pipeline's owner",
					   get_rel_name(relid)),
				errhint("Give the role BYPASSRLS, or let the table's owner own the pipeline."));
}

/* Returns a copy of the relation's descriptor, in the current memory context. */
TupleDesc
flow_watch_relation(FlowWatchList *list, Oid relid, LOCKMODE lockmode, AclMode rights)
{
	Watch *watch = palloc(sizeof(Watch));
	Relation rel = relation_open(relid, lockmode);

	flow_check_rights(relid, rights);
	watch->relid = relid;
	watch->lockmode = lockmode;
	watch->rights = rights;
	watch->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	relation_close(rel, NoLock);

	list->watches = lappend(list->watches, watch);
	return watch->desc;
}

TupleDesc
flow_watch_row_type(FlowWatchList *list, Oid type)
{
	return flow_watch_relation(list, get_typ_typrelid(type), AccessShareLock, ACL_NO_RIGHTS);
}

bool
flow_is_watched(const FlowWatchList *list, Oid relid)
{
	ListCell *cell;

	foreach(cell, list->watches)
	{
		if (((Watch *) lfirst(cell))->relid == relid)
			return true;
	}
	return false;
}

FlowWatchResult
flow_watch_lock(FlowWatchList *list, bool wait)
{
	ListCell *cell;

	foreach(cell, list->watches)
	{
		Watch *watch = lfirst(cell);
		Relation rel;
		bool same;

		if (wait)
			LockRelationOid(watch->relid, watch->lockmode);
		else if (!ConditionalLockRelationOid(watch->relid, watch->lockmode))
			return FLOW_WATCH_BLOCKED;

		rel = try_relation_open(watch->relid, NoLock);
		if (rel == NULL)
			return FLOW_WATCH_CHANGED;
		same = equalTupleDescs(watch->desc, RelationGetDescr(rel));
		relation_close(rel, NoLock);
		if (!same)
			return FLOW_WATCH_CHANGED;

		flow_check_rights(watch->relid, watch->rights);
	}
	return FLOW_WATCH_READY;
}
