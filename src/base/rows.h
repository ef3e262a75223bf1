/*
 * rows.h
 *		Rows of flow's own tables, by an index of integers, with no SQL.
 */
#ifndef FLOW_ROWS_H
#define FLOW_ROWS_H

#include "base/catalog.h"
#include "utils/snapshot.h"

typedef struct FlowChange
{
	const char *column;
	FlowArg to;
	bool adds; /* "to" is a bigint to add */
} FlowChange;

#define flow_increase(column, by) ((FlowChange){column, flow_arg_int64(by), true})

/* The leading columns of an index, and a list of changes: each stands for two arguments. */
#define FLOW_INDEX_KEY(...) ((int32[]){__VA_ARGS__}), (int) lengthof(((int32[]){__VA_ARGS__}))
#define FLOW_CHANGES(...) \
	((FlowChange[]){__VA_ARGS__}), (int) lengthof(((FlowChange[]){__VA_ARGS__}))

#define flow_rows_first(...) flow_first_record(flow_rows(__VA_ARGS__))

extern List *flow_rows(Snapshot snapshot, const char *index, const int32 *key, int ncolumns);
extern void flow_record_update(const FlowRecord *record, const FlowChange *changes, int nchanges);
extern void flow_rows_update(const char *index, const int32 *key, int ncolumns,
							 const FlowChange *changes, int nchanges);

#endif /* FLOW_ROWS_H */
