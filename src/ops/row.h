/*
 * row.h
 *		Rows as C handlers see them.
 */
#ifndef FLOW_ROW_H
#define FLOW_ROW_H

#include "ops/stage.h"

typedef enum FlowRowKind
{
	FLOW_ROW_MESSAGE,
	FLOW_ROW_OLD,
	FLOW_ROW_STATE,
	FLOW_ROW_OUTPUT,
} FlowRowKind;

extern FlowRow *flow_row_create(FlowCall *call, FlowRowKind kind, TupleDesc desc, const char *name);

extern void flow_row_clear_output(FlowRow *row);
extern void flow_row_set_old(FlowRow *row, Datum old_row);
extern void flow_row_emit(const FlowRow *row, FlowOutput *output, const FlowEmitOptions *options);

#endif /* FLOW_ROW_H */
