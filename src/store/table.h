/*
 * table.h
 *		Rows of a table, found by index and written by ctid, with no SQL.
 */
#ifndef FLOW_TABLE_H
#define FLOW_TABLE_H

#include "access/genam.h"
#include "nodes/execnodes.h"

#define FLOW_GATHERED_ROWS 512

/* Both of these last no longer than their transaction. */
typedef struct FlowIndexProbe
{
	Relation rel;
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *slot; /* the row found, with all its columns extracted */
} FlowIndexProbe;

typedef struct FlowTableWriter
{
	Relation rel;
	EState *estate;
	ResultRelInfo *target;
	EPQState epq;
	TupleTableSlot *old_row;
	TupleTableSlot *new_row;
	int kept_key; /* the index whose columns no update changes, or -1 */

	/* New rows that wait to be inserted together, and where their ctids go. */
	bool can_gather;
	int ngathered;
	TupleDesc gathered_desc; /* a copy, as a resource owner is slow with many pins of one */
	TupleTableSlot *gathered[FLOW_GATHERED_ROWS];
	ItemPointer gathered_tids[FLOW_GATHERED_ROWS];

	/* Or NULL: for each index, the entries of those rows, to be inserted at the end. */
	struct Tuplesortstate **entries;
} FlowTableWriter;

extern FlowIndexProbe *flow_probe_begin(Oid relid, Oid index, Snapshot snapshot, int nkeys);
extern void flow_probe_key(const FlowIndexProbe *probe, ScanKey key, int column,
						   StrategyNumber strategy, Datum value);
extern void flow_probe_seek(FlowIndexProbe *probe, ScanKey keys);
extern bool flow_probe_next(FlowIndexProbe *probe);
extern void flow_probe_end(FlowIndexProbe *probe);

extern FlowTableWriter *flow_table_writer_begin(Oid relid, int64 rows);
extern void flow_table_keep_keys(FlowTableWriter *writer);
extern TupleTableSlot *flow_table_fetch(FlowTableWriter *writer, ItemPointer tid);
extern void flow_table_insert(FlowTableWriter *writer, ItemPointer tid, const Datum *values,
							  const bool *nulls);
extern void flow_table_write(FlowTableWriter *writer, ItemPointer tid, const Datum *values,
							 const bool *nulls);
extern void flow_table_writer_end(FlowTableWriter *writer);

extern void flow_write_behind(void);
extern Oid flow_table_file(Oid relid);

#endif /* FLOW_TABLE_H */
