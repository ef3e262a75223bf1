/*
 * options.h
 *		The HTTP connector's options.
 */
#ifndef FLOW_HTTP_OPTIONS_H
#define FLOW_HTTP_OPTIONS_H

#include "flow.h"
#include "nodes/pg_list.h"

typedef struct HttpOptions
{
	const char *url;
	const char *ca_file; /* or NULL */
	List *headers;		 /* whole lines */
	bool has_secrets;
	bool has_key;
	bool sends_arrays;
	int batch;
	int concurrency;
	int timeout_ms;
} HttpOptions;

extern const FlowOption http_options[];

extern HttpOptions http_read_options(const FlowEndpoint *endpoint);

#endif /* FLOW_HTTP_OPTIONS_H */
