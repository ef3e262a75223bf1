/*
 * options.c
 *		The HTTP connector's options.
 *
 * Whoever may use a server may make a user mapping for it.  So nothing in a mapping can
 * lead to another host, or above the server's URL.
 */
#include "postgres.h"

#include <curl/curl.h>

#include "options.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#define DEFAULT_CONCURRENCY 8
#define DEFAULT_TIMEOUT "30s"
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

const FlowOption http_options[] = {
	{"key", FLOW_IN_SINK},
	{"batch", FLOW_IN_SINK | FLOW_IN_SERVER},
	{"concurrency", FLOW_IN_SINK | FLOW_IN_SERVER},
	{"timeout", FLOW_IN_SINK | FLOW_IN_SERVER},
	{"url", FLOW_IN_SERVER},
	{"headers", FLOW_IN_SERVER},
	{"ca_file", FLOW_IN_SERVER | FLOW_IS_FILE},
	{"secret_headers", FLOW_IN_MAPPING},
	{"secret_path", FLOW_IN_MAPPING},
	{NULL},
};

/* Those that frame or route a request, and flow's own. */
static const char *const reserved_headers[] = {
	"Connection", "Content-Length", "Expect", "Host", "Idempotency-Key", "Transfer-Encoding"};

static bool
has_part(CURLU *url, CURLUPart part)
{
	char *text = NULL;
	bool has = curl_url_get(url, part, &text, 0) == CURLUE_OK;

	curl_free(text);
	return has;
}

static const char *
read_url(const FlowEndpoint *endpoint)
{
	const char *url = flow_option(endpoint, "url");
	const char *path = flow_option(endpoint, "secret_path");
	CURLU *parsed = curl_url();
	bool is_valid = url != NULL && parsed != NULL &&
					(strncmp(url, "http://", 7) == 0 || strncmp(url, "https://", 8) == 0) &&
					curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
	bool has_login = is_valid && has_part(parsed, CURLUPART_USER);

	curl_url_cleanup(parsed);
	if (!is_valid)
		flow_refuse_option("url",
						   "Give one that begins with http:// or https://. Or name a foreign "
						   "server that has it in option \"server\".");
	if (has_login)
		flow_refuse_option("url", "It must not hold a login. Put an Authorization header in a user "
								  "mapping's secret_headers.");
	if (path == NULL)
		return url;
	if (strchr("/?", path[0]) == NULL || path[strspn(path, ALPHANUMERIC "/?&=-_~.+:")] != '\0' ||
		strstr(path, "..") != NULL || strpbrk(url, "?#") != NULL)
		flow_refuse_option("secret_path",
						   "It is put after the URL, which must have no query. Begin "
						   "it with / or ?, and use no % or \"..\".");
	return psprintf("%s%s", url, path);
}

static bool
is_valid_header(const char *name, const char *value, bool is_secret)
{
	bool is_valid = name[0] != '\0' && name[strspn(name, ALPHANUMERIC "-_.")] == '\0' &&
					(is_secret || pg_strcasecmp(name, "Authorization") != 0);

	for (int i = 0; i < (int) lengthof(reserved_headers); i++)
		is_valid &= pg_strcasecmp(name, reserved_headers[i]) != 0;
	for (const char *next = value; *next != '\0'; next++)
		is_valid &= *next >= ' ' && *next <= '~';
	return is_valid && value[0] != '\0';
}

/* Each line is "Name: value".  JSON's errors would show a secret. */
static List *
read_headers(const FlowEndpoint *endpoint, const char *option, bool is_secret)
{
	char *rest = pstrdup(flow_option(endpoint, option) ? flow_option(endpoint, option) : "");
	List *headers = NIL;

	for (char *line; (line = strtok_r(rest, "\r\n", &rest)) != NULL;)
	{
		char *name = line + strspn(line, " \t");
		char *colon = strchr(name, ':');

		if (name[0] == '\0')
			continue;
		if (colon == NULL || !is_valid_header(pnstrdup(name, colon - name),
											  colon + 1 + strspn(colon + 1, " "), is_secret))
			flow_refuse_option(option,
							   "Give a line \"Name: value\" of printable ASCII for each. Flow "
							   "sets Host, Idempotency-Key and the length. Authorization "
							   "belongs in a user mapping's secret_headers.");
		headers = lappend(headers, name);
	}
	return headers;
}

/* An empty Expect spares a large request a round trip. */
static List *
add_default_headers(List *headers)
{
	bool has_type = false;
	ListCell *cell;

	foreach(cell, headers)
		has_type |= pg_strncasecmp(lfirst(cell), "Content-Type:", strlen("Content-Type:")) == 0;
	return lappend(has_type ? headers : lappend(headers, "Content-Type: application/json"),
				   "Expect:");
}

HttpOptions
http_read_options(const FlowEndpoint *endpoint)
{
	const char *timeout = flow_option(endpoint, "timeout");
	List *secret_headers = read_headers(endpoint, "secret_headers", true);
	HttpOptions options = {
		.url = read_url(endpoint),
		.ca_file = flow_option(endpoint, "ca_file"),
		.headers = add_default_headers(
			list_concat(read_headers(endpoint, "headers", false), secret_headers)),
		.has_secrets = secret_headers != NIL || flow_option(endpoint, "secret_path") != NULL,
		.has_key = flow_option(endpoint, "key") != NULL,
		.sends_arrays = flow_option(endpoint, "batch") != NULL,
		.batch = flow_option_int(endpoint, "batch", 1, 1, 10000),
	};

	/* With no key, only one request at a time keeps any order. */
	options.concurrency =
		flow_option_int(endpoint, "concurrency", options.has_key ? DEFAULT_CONCURRENCY : 1, 1, 64);
	timeout = timeout ? timeout : DEFAULT_TIMEOUT;
	if (strspn(timeout, "0123456789.") == strlen(timeout) ||
		!parse_int(timeout, &options.timeout_ms, GUC_UNIT_MS, NULL) || options.timeout_ms <= 0)
		flow_refuse_option("timeout", "Give a time with its unit, such as \"10 s\" or \"500 ms\".");
	return options;
}
