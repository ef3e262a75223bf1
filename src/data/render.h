/*
 * render.h
 *		Rows as jsonb: to be read by users, or to be read back.
 */
#ifndef FLOW_RENDER_H
#define FLOW_RENDER_H

#include "access/tupdesc.h"
#include "nodes/bitmapset.h"
#include "utils/jsonb.h"

extern Jsonb *flow_row_to_jsonb(Datum row);
extern Jsonb *flow_row_to_any_jsonb(Datum row, TupleDesc desc);
extern Jsonb *flow_row_to_fields(TupleDesc desc, const Datum *values, const bool *nulls);
extern Bitmapset *flow_fields_to_row(const Jsonb *fields, TupleDesc desc, Datum *values,
									 bool *nulls);
extern TupleDesc flow_desc_by_place(TupleDesc desc);

#endif /* FLOW_RENDER_H */
