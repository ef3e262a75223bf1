/*
 * aggregates.h
 *		A window's select list, taken apart into what is stored and what is worked out from that.
 */
#ifndef FLOW_AGGREGATES_H
#define FLOW_AGGREGATES_H

#include "access/tupdesc.h"
#include "nodes/primnodes.h"

typedef struct FlowAggregates
{
	TupleDesc row_desc; /* of the input */

	/* Aggrefs over an input row, each of which has a partial. */
	List *partials;

	/* The other Aggrefs are over a kept row, which has these expressions' values. */
	List *of_kept_rows;
	List *kept_values;

	/*
	 * The TargetEntries of an output row.  They read the key, the window's start and
	 * its end from the scan tuple, the partials' results from the outer one, and the
	 * other aggregates' from the inner one.
	 */
	List *columns;
	int nkeys;
} FlowAggregates;

extern FlowAggregates *flow_aggregates_parse(const char *select_list, List *group_by,
											 List *key_names, TupleDesc row_desc);

#endif /* FLOW_AGGREGATES_H */
