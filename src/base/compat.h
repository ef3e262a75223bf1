/*
 * compat.h
 *		All that differs between the supported PostgreSQL versions and platforms.
 */
#ifndef FLOW_COMPAT_H
#define FLOW_COMPAT_H

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "access/genam.h"
#include "catalog/pg_proc.h"
#include "common/jsonapi.h"
#include "executor/executor.h"
#include "parser/parse_relation.h"
#include "utils/acl.h"
#include "utils/guc.h"

#if PG_VERSION_NUM < 150000
#error "flow needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define pg_proc_aclcheck(function, role, mode) \
	object_aclcheck(ProcedureRelationId, function, role, mode)
#define pg_foreign_server_aclcheck(server, role, mode) \
	object_aclcheck(ForeignServerRelationId, server, role, mode)
#define pg_database_ownercheck(database, role) object_ownercheck(DatabaseRelationId, database, role)
#define flow_epq_init(epq, estate) EvalPlanQualInit(epq, estate, NULL, NIL, -1, NIL)
#define flow_index_new_row(target, slot, estate) \
	ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL, false)
#else
#define flow_epq_init(epq, estate) EvalPlanQualInit(epq, estate, NULL, NIL, -1)
#define flow_index_new_row(target, slot, estate) \
	ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL)
#endif

#if PG_VERSION_NUM >= 170000
#define flow_json_lexer(json, size, unescapes) \
	makeJsonLexContextCstringLen(NULL, json, size, GetDatabaseEncoding(), unescapes)
#else
#define flow_json_lexer(json, size, unescapes) \
	makeJsonLexContextCstringLen(json, size, GetDatabaseEncoding(), unescapes)
#endif

#if PG_VERSION_NUM >= 180000
#define flow_index_beginscan(heap, index, snapshot, nkeys) \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#define flow_primary_key_index(rel) RelationGetPrimaryKeyIndex(rel, false)
#define flow_check_is_enforced(check) ((check)->ccenforced)
#else
#define flow_index_beginscan(heap, index, snapshot, nkeys) \
	index_beginscan(heap, index, snapshot, nkeys, 0)
#define flow_primary_key_index(rel) RelationGetPrimaryKeyIndex(rel)
#define flow_check_is_enforced(check) true
#endif

/* Gives the executor state a range table of one entry, with its updated columns. */
static inline void
flow_init_range_table(EState *estate, RangeTblEntry *rte, Bitmapset *updated)
{
#if PG_VERSION_NUM >= 160000
	List *permissions = NIL;

	addRTEPermissionInfo(&permissions, rte)->updatedCols = updated;
#if PG_VERSION_NUM >= 180000
	ExecInitRangeTable(estate, list_make1(rte), permissions, bms_make_singleton(1));
#else
	ExecInitRangeTable(estate, list_make1(rte), permissions);
#endif
#else
	rte->updatedCols = updated;
	ExecInitRangeTable(estate, list_make1(rte));
#endif
}

/* It would end a worker in each try at a long epoch, which looks like a crash. */
static inline void
flow_ignore_transaction_timeout(void)
{
#if PG_VERSION_NUM >= 170000
	SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
#endif
}

/* glibc would give each batch's memory back to the kernel, and fault it in for the next. */
static inline void
flow_keep_freed_memory(void)
{
#ifdef __GLIBC__
	mallopt(M_MMAP_THRESHOLD, 4 * 1024 * 1024);
	mallopt(M_TRIM_THRESHOLD, 16 * 1024 * 1024);
#endif
}

#endif /* FLOW_COMPAT_H */
