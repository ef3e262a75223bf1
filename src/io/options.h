/*
 * options.h
 *		A connector's options, from a part, its foreign server and its user mapping.
 */
#ifndef FLOW_OPTIONS_H
#define FLOW_OPTIONS_H

#include "flow.h"
#include "nodes/pg_list.h"

extern const FlowConnector *flow_find_connector(const char *name);
extern List *flow_resolve_options(const FlowConnector *connector, const Jsonb *plan, bool is_source,
								  Oid owner);

#endif /* FLOW_OPTIONS_H */
