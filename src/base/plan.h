/*
 * plan.h
 *		Reading the plans that the validator compiles from a spec.
 */
#ifndef FLOW_PLAN_H
#define FLOW_PLAN_H

#include "access/tupdesc.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* One version of a pipeline.  Any change of spec or state makes a new one. */
typedef struct FlowPipeline
{
	int32 id;
	char *name;
	Oid owner;
	int64 version;
	int workers;
	Jsonb *settings; /* from flow.configure() */
} FlowPipeline;

/* A field that is absent reads as NULL, false, 0 or an empty list. */
extern char *flow_plan_text(const Jsonb *plan, const char *field);
extern bool flow_plan_bool(const Jsonb *plan, const char *field);
extern int64 flow_plan_int(const Jsonb *plan, const char *field);
extern double flow_plan_float(const Jsonb *plan, const char *field);
extern Jsonb *flow_plan_object(const Jsonb *plan, const char *field);
extern List *flow_plan_list(const Jsonb *plan, const char *field);

extern bool flow_list_has(const List *names, const char *name);

/* Plans refer to other parts by kind and name. */
typedef struct FlowPart
{
	int32 id;
	char *name;
	Jsonb *plan;
} FlowPart;

extern FlowPart flow_find_part(const FlowPipeline *pipeline, const char *kind, const char *name);

/* These resolve names with the current user's rights, and take no lock. */
extern Oid flow_plan_relation(const Jsonb *plan, const char *field);
extern Oid flow_plan_type(const Jsonb *plan, const char *field);
extern Oid flow_plan_collation(const Jsonb *plan, const char *field);
extern Oid flow_plan_function(const Jsonb *plan, const char *field);

#endif /* FLOW_PLAN_H */
