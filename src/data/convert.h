/*
 * convert.h
 *		Rows of one type as rows of another.
 */
#ifndef FLOW_CONVERT_H
#define FLOW_CONVERT_H

#include "base/expression.h"
#include "utils/expandedrecord.h"
#include "utils/jsonb.h"

typedef struct FlowConverter
{
	TupleDesc from;
	TupleDesc to;
	int *sources;	  /* for each column of "to", one of "from" or -1 */
	FlowCast **casts; /* likewise; NULL where none is needed */

	/* The result of flow_convert(). */
	Datum *values;
	bool *nulls;
} FlowConverter;

extern FlowConverter *flow_converter_create(TupleDesc from, TupleDesc to, const char *stream);
extern void flow_convert(FlowConverter *converter, const Datum *values, const bool *nulls);
extern Bitmapset *flow_domain_columns(TupleDesc desc);
extern void flow_check_null_domains(TupleDesc desc, const Bitmapset *domains, const bool *nulls);
extern ExpandedRecordHeader *flow_expanded_row(Datum row);
extern void flow_deform_row(Datum row, TupleDesc desc, Datum *values, bool *nulls);

#endif /* FLOW_CONVERT_H */
