/*
 * watch.h
 *		The relations and row types that a job was assembled from.
 */
#ifndef FLOW_WATCH_H
#define FLOW_WATCH_H

#include "access/tupdesc.h"
#include "nodes/parsenodes.h"
#include "storage/lockdefs.h"

typedef struct FlowWatchList
{
	List *watches;
} FlowWatchList;

typedef enum FlowWatchResult
{
	FLOW_WATCH_READY,
	FLOW_WATCH_BLOCKED,
	FLOW_WATCH_CHANGED,
} FlowWatchResult;

extern void flow_check_rights(Oid relid, AclMode rights);
extern TupleDesc flow_watch_relation(FlowWatchList *list, Oid relid, LOCKMODE lockmode,
									 AclMode rights);
extern TupleDesc flow_watch_row_type(FlowWatchList *list, Oid type);
extern bool flow_is_watched(const FlowWatchList *list, Oid relid);
extern FlowWatchResult flow_watch_lock(FlowWatchList *list, bool wait);

#endif /* FLOW_WATCH_H */
