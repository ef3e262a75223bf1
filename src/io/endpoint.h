/*
 * endpoint.h
 *		What sources and sinks with a connector share.
 */
#ifndef FLOW_ENDPOINT_H
#define FLOW_ENDPOINT_H

#include "base/catalog.h"
#include "base/plan.h"
#include "flow.h"

/* What a row of flow.failure says.  All but the first two may be NULL. */
typedef struct FlowTrouble
{
	int sqlstate;
	const char *message;
	const char *hint;
	const char *culprit; /* the id that flow.skip_message() would take, */
	Jsonb *description;	 /* and the message */
	bool is_lasting;
} FlowTrouble;

typedef struct FlowLink
{
	FlowEndpoint endpoint;
	const FlowConnector *connector;
	const FlowPipeline *pipeline;
	FlowPart part; /* its plan is the connector's own */
	List *options;
	bool sets_aside;
	MemoryContextCallback on_delete;

	/* From flow.endpoint. */
	int64 epoch; /* if that has another, some other process has run it since */
	char *skip;

	FlowTrouble trouble; /* with no message if there is none */
	MemoryContext trouble_context;
	bool trouble_changed;  /* since it was stored */
	bool may_have_trouble; /* in flow.failure */
} FlowLink;

extern void flow_link_open(FlowLink *link, const FlowPipeline *pipeline, FlowPart part,
						   bool is_source);
extern bool flow_link_is_current(const FlowLink *link);
extern bool flow_link_has_news(FlowLink *link);
extern bool flow_link_skips(FlowLink *link, const char *id);
extern void flow_link_set_trouble(FlowLink *link, FlowTrouble trouble);
extern void flow_link_clear_trouble(FlowLink *link);
extern bool flow_link_store_trouble(FlowLink *link);
extern void flow_link_store(FlowLink *link);

extern char *flow_printable(const char *text);

#endif /* FLOW_ENDPOINT_H */
