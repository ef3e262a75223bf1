/*
 * http.c
 *		The HTTP connector: POSTs a sink's messages, at least once.
 *
 * A round's parcels are dealt out to lanes by their keys.  A lane has one request at a time,
 * which it repeats until it is answered for good, so each key's messages stay in order.
 * libcurl's multi interface runs all lanes without blocking.  The worker looks in on them, less
 * often the longer nothing has happened.
 */
#include "postgres.h"

#include <curl/curl.h>
#include <pthread.h>
#include <signal.h>

#include "common/hashfn.h"
#include "flow.h"
#include "options.h"

PG_MODULE_MAGIC;

/* One call goes on for this long while answers keep coming. */
#define TURN_US (10 * USECS_PER_SEC / 1000)
#define LONGEST_PAUSE_US (50 * USECS_PER_SEC / 1000)

#define MAX_BATCH_BYTES (1024 * 1024)
#define MAX_RETRY_AFTER SECS_PER_HOUR
#define QUOTED_BYTES 200

typedef struct Lane
{
	CURL *request;
	struct curl_slist *headers;
	bool is_running;
	char error[CURL_ERROR_SIZE];
	char answer[QUOTED_BYTES + 1];

	/* Its parcels are from "next" to before "end" in the round's order.  So many are in the request. */
	int next;
	int end;
	int count;
	int single_to; /* a batch up to here was refused, and goes one by one */
	int failures;
	TimestampTz retry_at;
} Lane;

typedef struct Http
{
	HttpOptions options;
	CURLM *multi;
	Lane *lanes;
	char *round; /* that has been dealt out */
	FlowParcel **order;
	StringInfoData body;
	TimestampTz paused_to; /* by Retry-After */
	TimestampTz active_at;
	bool has_set_aside;
} Http;

static void
http_configure(FlowEndpoint *endpoint)
{
	Http *http = endpoint->state = palloc0(sizeof(Http));

	http->options = http_read_options(endpoint);
	http->lanes = palloc0(http->options.concurrency * sizeof(Lane));
	http->round = pstrdup("");
	http->order = palloc(0);
	initStringInfo(&http->body);
	endpoint->is_ready = true;
}

static void
http_close(FlowEndpoint *endpoint)
{
	Http *http = endpoint->state;

	for (Lane *lane = http->lanes; lane < http->lanes + http->options.concurrency; lane++)
	{
		if (lane->is_running)
			curl_multi_remove_handle(http->multi, lane->request);
		curl_easy_cleanup(lane->request);
		curl_slist_free_all(lane->headers);
	}
	curl_multi_cleanup(http->multi);
}

static void
check_allocation(const void *pointer)
{
	if (pointer == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
}

static size_t
take_answer(char *data, size_t one, size_t size, void *arg)
{
	Lane *lane = arg;

	strncat(lane->answer, data, Min(size, QUOTED_BYTES - strlen(lane->answer)));
	return size;
}

/* libcurl follows no redirect and verifies TLS unless it is told otherwise. */
static void
open_lane(const HttpOptions *options, Lane *lane)
{
	CURL *request = lane->request = curl_easy_init();

	check_allocation(request);
	curl_easy_setopt(request, CURLOPT_URL, options->url);
	curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(request, CURLOPT_TIMEOUT_MS, (long) options->timeout_ms);
	curl_easy_setopt(request, CURLOPT_USERAGENT, "flow");
	curl_easy_setopt(request, CURLOPT_ERRORBUFFER, lane->error);
	curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, take_answer);
	curl_easy_setopt(request, CURLOPT_WRITEDATA, lane);
	curl_easy_setopt(request, CURLOPT_PRIVATE, lane);
	if (options->ca_file != NULL)
	{
		/* A build may have a directory of authorities as well as a file. */
		curl_easy_setopt(request, CURLOPT_CAINFO, options->ca_file);
		curl_easy_setopt(request, CURLOPT_CAPATH, NULL);
	}
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* Or a timeout would wait for a name look-up that hangs. */
	curl_easy_setopt(request, CURLOPT_QUICK_EXIT, 1L);
#endif
}

/* The same in each try at a round, so that batches are too. */
static int
lane_of(const FlowEndpoint *endpoint, int place)
{
	const HttpOptions *options = &((Http *) endpoint->state)->options;
	FlowBytes key = endpoint->parcels[place].key;

	if (!options->has_key)
		return place / options->batch % options->concurrency;
	return (int) (hash_bytes((const unsigned char *) (key.data ? key.data : ""), key.size) %
				  options->concurrency);
}

static void
deal_out(FlowEndpoint *endpoint)
{
	Http *http = endpoint->state;
	int start = 0;

	pfree(http->round);
	http->round = MemoryContextStrdup(endpoint->context, endpoint->round);
	http->order = repalloc(http->order, endpoint->nparcels * sizeof(FlowParcel *));
	for (int i = 0; i < http->options.concurrency; i++)
		http->lanes[i].end = http->lanes[i].single_to = 0;
	for (int i = 0; i < endpoint->nparcels; i++)
		http->lanes[lane_of(endpoint, i)].end += !endpoint->parcels[i].is_settled;

	for (Lane *lane = http->lanes; lane < http->lanes + http->options.concurrency; lane++)
	{
		lane->next = start;
		start += lane->end;
		lane->end = lane->next;
	}
	for (int i = 0; i < endpoint->nparcels; i++)
	{
		if (!endpoint->parcels[i].is_settled)
			http->order[http->lanes[lane_of(endpoint, i)].end++] = &endpoint->parcels[i];
	}
}

static uint64
hash_more(uint64 hash, const char *data, int size)
{
	return hash_bytes_extended((const unsigned char *) data, size, hash);
}

/* Takes the lane's next parcels.  Returns their Idempotency-Key header, in which no user's text is. */
static char *
make_body(FlowEndpoint *endpoint, Lane *lane)
{
	Http *http = endpoint->state;
	StringInfo body = &http->body;
	int most = lane->next < lane->single_to ? 1 : Min(http->options.batch, lane->end - lane->next);
	uint64 ids = 0;

	resetStringInfo(body);
	for (lane->count = 0; lane->count < most && body->len < MAX_BATCH_BYTES; lane->count++)
	{
		const FlowParcel *parcel = http->order[lane->next + lane->count];

		if (http->options.sends_arrays)
			appendStringInfoChar(body, lane->count == 0 ? '[' : ',');
		appendBinaryStringInfo(body, parcel->value.data, parcel->value.size);
		ids = hash_more(ids, parcel->id.data, parcel->id.size);
	}
	if (http->options.sends_arrays)
		appendStringInfoChar(body, ']');
	return psprintf("Idempotency-Key: %s-%016llx%016llx", endpoint->identity,
					(unsigned long long) ids,
					(unsigned long long) hash_more(ids, body->data, body->len));
}

static void
add_header(Lane *lane, const char *header)
{
	struct curl_slist *headers = curl_slist_append(lane->headers, header);

	check_allocation(headers);
	lane->headers = headers;
}

static void
start_request(FlowEndpoint *endpoint, Lane *lane)
{
	Http *http = endpoint->state;
	ListCell *cell;

	if (lane->request == NULL)
		open_lane(&http->options, lane);
	curl_slist_free_all(lane->headers);
	lane->headers = NULL;
	add_header(lane, make_body(endpoint, lane));
	foreach(cell, http->options.headers)
		add_header(lane, lfirst(cell));

	lane->error[0] = lane->answer[0] = '\0';
	curl_easy_setopt(lane->request, CURLOPT_HTTPHEADER, lane->headers);
	curl_easy_setopt(lane->request, CURLOPT_POSTFIELDSIZE, (long) http->body.len);
	lane->is_running =
		curl_easy_setopt(lane->request, CURLOPT_COPYPOSTFIELDS, http->body.data) == CURLE_OK &&
		curl_multi_add_handle(http->multi, lane->request) == CURLM_OK;
	check_allocation(lane->is_running ? lane : NULL);
}

/* Returns when the next lane that waits may go on. */
static TimestampTz
start_requests(FlowEndpoint *endpoint, TimestampTz now)
{
	Http *http = endpoint->state;
	TimestampTz next = DT_NOEND;

	for (Lane *lane = http->lanes; lane < http->lanes + http->options.concurrency; lane++)
	{
		TimestampTz due = Max(http->paused_to, endpoint->retry_now ? 0 : lane->retry_at);

		if (!lane->is_running && lane->next < lane->end && due <= now)
		{
			start_request(endpoint, lane);
			http->active_at = now;
		}
		if (lane->is_running)
			due = now + Min((now - http->active_at) / 8, LONGEST_PAUSE_US);
		if (lane->next < lane->end)
			next = Min(next, due);
	}
	endpoint->retry_now = false;
	return next;
}

static bool
may_pass(long status)
{
	return status == 408 || status == 425 || status == 429 || status >= 500;
}

/* An answer may repeat what the request had. */
static char *
describe_answer(const Http *http, const Lane *lane, long status)
{
	bool quotes = !http->options.has_secrets && lane->answer[0] != '\0';

	return psprintf("the endpoint answered with status %ld%s%s", status, quotes ? ": " : "",
					quotes ? lane->answer : "");
}

/* Returns true if the lane can go on at once. */
static bool
take_refusal(FlowEndpoint *endpoint, Lane *lane, long status)
{
	Http *http = endpoint->state;
	FlowParcel *parcel = http->order[lane->next];

	if (lane->count > 1)
	{
		lane->single_to = lane->next + lane->count;
		return true;
	}
	flow_parcel_refused(endpoint, parcel, describe_answer(http, lane, status));
	lane->next += parcel->is_settled;
	http->has_set_aside |= parcel->is_settled;
	return parcel->is_settled;
}

static void
finish_request(FlowEndpoint *endpoint, Lane *lane, CURLcode result)
{
	Http *http = endpoint->state;
	TimestampTz now = http->active_at = GetCurrentTimestamp();
	bool goes_on = false;
	curl_off_t retry_after = 0;
	long status = 0;

	curl_easy_getinfo(lane->request, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(lane->request, CURLINFO_RETRY_AFTER, &retry_after);
	curl_multi_remove_handle(http->multi, lane->request);
	lane->is_running = false;

	/* A final status counts, even if the rest of the exchange fails. */
	if (result != CURLE_OK && status < 200)
		flow_report_trouble(endpoint,
							psprintf("could not send: %s",
									 lane->error[0] ? lane->error : curl_easy_strerror(result)),
							result == CURLE_PEER_FAILED_VERIFICATION ||
								result == CURLE_SSL_CACERT_BADFILE);
	else if (status / 100 == 2)
	{
		for (int i = 0; i < lane->count; i++)
			flow_parcel_sent(endpoint, http->order[lane->next++]);
		goes_on = true;
	}
	else if (may_pass(status))
	{
		flow_report_trouble(endpoint, describe_answer(http, lane, status), false);
		if (retry_after > 0)
			http->paused_to =
				Max(http->paused_to, now + Min(retry_after, MAX_RETRY_AFTER) * USECS_PER_SEC);
	}
	else
		goes_on = take_refusal(endpoint, lane, status);

	lane->failures = goes_on ? 0 : lane->failures + 1;
	lane->retry_at = goes_on ? 0 : now + flow_backoff(lane->failures);
}

/* Returns true if a request has ended. */
static bool
run_requests(FlowEndpoint *endpoint)
{
	Http *http = endpoint->state;
	bool has_ended = false;
	const CURLMsg *message;
	sigset_t all;
	sigset_t before;
	CURLMcode code;
	int count;

	/* libcurl looks names up in threads, which inherit this mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	code = curl_multi_perform(http->multi, &count);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (code != CURLM_OK)
		elog(ERROR, "could not run requests: %s", curl_multi_strerror(code));

	while ((message = curl_multi_info_read(http->multi, &count)) != NULL)
	{
		Lane *lane;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &lane);
		finish_request(endpoint, lane, message->data.result);
		has_ended = true;
	}
	return has_ended;
}

static TimestampTz
http_send(FlowEndpoint *endpoint)
{
	Http *http = endpoint->state;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz turn_ends = now + TURN_US;

	if (endpoint->round == NULL)
		return DT_NOEND;
	if (http->multi == NULL)
		check_allocation(http->multi = curl_multi_init());
	if (strcmp(http->round, endpoint->round) != 0)
		deal_out(endpoint);

	http->has_set_aside = false;
	start_requests(endpoint, now);
	for (;;)
	{
		bool has_ended = run_requests(endpoint);
		TimestampTz next;
		int ready = 0;

		if (http->has_set_aside)
			return DT_NOBEGIN;
		next = start_requests(endpoint, now = GetCurrentTimestamp());
		if (now >= turn_ends || next > now + 1000)
			return next;
		if (!has_ended)
			curl_multi_wait(http->multi, NULL, 0, 1, &ready);
		if (!has_ended && ready == 0)
			return next;
	}
}

static const FlowConnector connector = {
	.api_version = FLOW_API_VERSION,
	.options = http_options,
	.configure = http_configure,
	.close = http_close,
	.send = http_send,
};

PG_FUNCTION_INFO_V1(flow_http_connector);
Datum
flow_http_connector(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(&connector);
}

PG_FUNCTION_INFO_V1(flow_http_validator);
Datum
flow_http_validator(PG_FUNCTION_ARGS)
{
	flow_validate_options(&connector, PG_GETARG_DATUM(0), PG_GETARG_OID(1));
	PG_RETURN_VOID();
}
