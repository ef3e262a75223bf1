/*
 * consumer.c
 *		Reading a topic.
 *
 * Flow has the offsets, so the consumer is assigned its partitions and joins no group.
 * What it commits to one is only for tools that show the lag.
 */
#include "postgres.h"

#include "kafka.h"

/* librdkafka fetches no more while it has so much in hand. */
#define QUEUED_MESSAGES 100000
#define QUEUED_KB 65536
#define HAS_QUEUE_BACKOFF (rd_kafka_version() >= 0x02020000)

#define FETCH_RETRY_US (5 * USECS_PER_SEC)

/* Looks up a timestamp or a logical offset in all partitions.  Returns NULL if that failed. */
static rd_kafka_topic_partition_list_t *
list_offsets(KafkaClient *client, const rd_kafka_topic_partition_list_t *partitions, int64 time)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_copy(partitions);
	rd_kafka_resp_err_t code;

	for (int i = 0; i < list->cnt; i++)
		list->elems[i].offset = time;
	code = rd_kafka_offsets_for_times(client->handle, list, KAFKA_CALL_MS);
	for (int i = 0; code == RD_KAFKA_RESP_ERR_NO_ERROR && i < list->cnt; i++)
	{
		code = list->elems[i].err;
		if (code == RD_KAFKA_RESP_ERR_NO_ERROR && time < 0 && list->elems[i].offset < 0)
			code = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
	}
	if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
		return list;
	rd_kafka_topic_partition_list_destroy(list);
	kafka_fail(client, "find the offsets of", code, NULL);
	return NULL;
}

/* Sets one field of each extent. */
static bool
find_offsets(KafkaClient *client, const rd_kafka_topic_partition_list_t *partitions, int64 time,
			 Size field)
{
	rd_kafka_topic_partition_list_t *list = list_offsets(client, partitions, time);

	if (list == NULL)
		return false;
	for (int i = 0; i < list->cnt; i++)
	{
		client->extents[i].partition = list->elems[i].partition;
		*(int64 *) ((char *) &client->extents[i] + field) = list->elems[i].offset;
	}
	rd_kafka_topic_partition_list_destroy(list);
	return true;
}

/* With read_committed, a partition ends before its first open transaction. */
static bool
measure(KafkaClient *client, const rd_kafka_topic_partition_list_t *partitions)
{
	bool has_new = partitions->cnt > client->nfollowed;

	free(client->extents);
	client->extents = calloc(partitions->cnt, sizeof(FlowExtent));
	client->nextents = partitions->cnt;
	if (client->extents == NULL)
		return kafka_fail(client, "look up", RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE, NULL);

	if ((has_new && !find_offsets(client, partitions, RD_KAFKA_OFFSET_BEGINNING,
								  offsetof(FlowExtent, first))) ||
		!find_offsets(client, partitions, RD_KAFKA_OFFSET_END, offsetof(FlowExtent, end)) ||
		(has_new && client->start >= 0 &&
		 !find_offsets(client, partitions, client->start, offsetof(FlowExtent, start))))
		return false;

	for (FlowExtent *extent = client->extents; extent < client->extents + client->nextents;
		 extent++)
	{
		int64_t low;
		int64_t high = -1;

		/* As of the last fetch, and with open transactions. */
		rd_kafka_get_watermark_offsets(client->handle, rd_kafka_topic_name(client->topic),
									   extent->partition, &low, &high);
		extent->has_more = high > extent->end;
		if (client->start == RD_KAFKA_OFFSET_BEGINNING)
			extent->start = extent->first;
		else if (client->start < 0 || extent->start < 0 || extent->start > extent->end)
			extent->start = extent->end;
	}
	return true;
}

static bool
survey(KafkaClient *client)
{
	const struct rd_kafka_metadata *metadata = kafka_describe_topic(client);
	int count;

	if (metadata == NULL)
		return false;
	count = metadata->topics[0].partition_cnt;
	rd_kafka_metadata_destroy(metadata);

	if (client->reads_all && client->partitions->cnt < count)
		rd_kafka_topic_partition_list_add_range(client->partitions,
												rd_kafka_topic_name(client->topic),
												client->partitions->cnt, count - 1);
	for (int i = 0; i < client->partitions->cnt; i++)
	{
		if (client->partitions->elems[i].partition >= count && !client->reads_all)
			return kafka_fail(client, "read", RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION,
							  "it lacks one of those in option \"partitions\"");
	}
	return measure(client, client->partitions);
}

/* Before version 2.2, a connection that found the queue full sleeps for a second, or until a request. */
static bool
wake_fetchers(KafkaClient *client)
{
	rd_kafka_topic_partition_list_t *list =
		list_offsets(client, client->partitions, RD_KAFKA_OFFSET_END);

	if (list != NULL)
		rd_kafka_topic_partition_list_destroy(list);
	return true;
}

static void
keep_fetching(Kafka *kafka, int size)
{
	bool ignored;

	/* In bytes, of which so many count as a quarter of the queue. */
	kafka->taken += Max(size, QUEUED_KB * 1024 / QUEUED_MESSAGES);
	if (likely(kafka->taken < QUEUED_KB * 1024 / 4))
		return;
	kafka->taken = 0;
	if (!HAS_QUEUE_BACKOFF && !kafka->is_busy && kafka_errand_is_over(kafka->client, &ignored))
		kafka_errand_start(kafka->client, wake_fetchers);
}

static KafkaClient *
open_consumer(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;
	const char *topic = flow_option(endpoint, "topic");
	const char *group = flow_option(endpoint, "group");
	rd_kafka_conf_t *conf = kafka_conf(endpoint);

	KafkaClient *client;
	ListCell *cell;

	kafka_set(conf, "group.id", group && group[0] ? group : psprintf("flow.%s", endpoint->name));
	kafka_set(conf, "isolation.level", "read_committed");
	kafka_set(conf, "auto.offset.reset", "error");
	kafka_set(conf, "check.crcs", "true");
	kafka_set(conf, "enable.partition.eof", "true");
	kafka_set(conf, "enable.auto.offset.store", "false");
	kafka_set(conf, "auto.commit.interval.ms", "1000");
	kafka_set(conf, "session.timeout.ms", "10000"); /* closing waits no longer for a commit */
	kafka_set(conf, "fetch.wait.max.ms", "100");	/* a survey queues behind a fetch */
	kafka_set(conf, "queued.min.messages", CppAsString2(QUEUED_MESSAGES));
	kafka_set(conf, "queued.max.messages.kbytes", CppAsString2(QUEUED_KB));
	kafka_set(conf, "fetch.queue.backoff.ms", HAS_QUEUE_BACKOFF ? "10" : NULL);
	client = kafka->client = kafka_client_open(RD_KAFKA_CONSUMER, conf, topic);

	client->start = kafka->start;
	client->reads_all = kafka->partitions == NIL;
	client->partitions = rd_kafka_topic_partition_list_new(list_length(kafka->partitions));
	foreach(cell, kafka->partitions)
		rd_kafka_topic_partition_list_add(client->partitions, topic, lfirst_int(cell));

	kafka_pump_start(client);
	return client;
}

/* Flow opens the endpoint again at once, and reads from the stored offsets. */
static void
start_over(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE), errmsg("%s", reason));
}

void
kafka_survey(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;
	KafkaClient *client = kafka->client ? kafka->client : open_consumer(endpoint);
	bool ignored;

	if (kafka->fetch_error != NULL &&
		(endpoint->retry_now || kafka->retry_at <= GetCurrentTimestamp()))
		start_over(kafka->fetch_error);

	/* Or else when the news comes that the other errand is over. */
	kafka->is_busy = kafka_errand_is_over(client, &ignored);
	if (kafka->is_busy)
	{
		client->nfollowed = kafka->nfollowed;
		kafka_errand_start(client, survey);
	}
}

bool
kafka_surveyed(FlowEndpoint *endpoint, const FlowExtent **extents, int *count)
{
	Kafka *kafka = endpoint->state;
	KafkaClient *client = kafka->client;
	bool has_succeeded;

	if (!kafka->is_busy)
		kafka_survey(endpoint);
	if (!kafka->is_busy || !kafka_errand_is_over(client, &has_succeeded))
		return false;
	kafka->is_busy = false;
	if (!has_succeeded)
		flow_report_trouble(endpoint, client->failure, client->is_lasting);
	*extents = client->extents;
	*count = has_succeeded && kafka->fetch_error == NULL ? client->nextents : -1;
	return true;
}

static rd_kafka_topic_partition_list_t *
one_offset(const KafkaClient *client, int32 partition, int64 offset)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);

	rd_kafka_topic_partition_list_add(list, rd_kafka_topic_name(client->topic), partition)->offset =
		offset;
	return list;
}

void
kafka_follow(FlowEndpoint *endpoint, int32 partition, int64 offset)
{
	Kafka *kafka = endpoint->state;
	rd_kafka_topic_partition_list_t *list = one_offset(kafka->client, partition, offset);
	rd_kafka_error_t *error = rd_kafka_incremental_assign(kafka->client->handle, list);
	rd_kafka_resp_err_t code = rd_kafka_error_code(error);

	rd_kafka_error_destroy(error);
	rd_kafka_topic_partition_list_destroy(list);
	if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
		elog(ERROR, "could not follow partition %d: %s", partition, rd_kafka_err2str(code));
	kafka->nfollowed++;
}

/* A failure only leaves the tools behind. */
void
kafka_report(FlowEndpoint *endpoint, int32 partition, int64 offset)
{
	KafkaClient *client = ((Kafka *) endpoint->state)->client;
	rd_kafka_topic_partition_list_t *list = one_offset(client, partition, offset);

	rd_kafka_offsets_store(client->handle, list);
	rd_kafka_topic_partition_list_destroy(list);
}

static FlowBytes
headers_as_json(Kafka *kafka, const rd_kafka_message_t *message)
{
	StringInfo json = &kafka->headers;
	rd_kafka_headers_t *headers = NULL;
	const char *name;
	const void *value;
	size_t size;

	rd_kafka_message_headers(message, &headers);
	resetStringInfo(json);
	appendStringInfoChar(json, '{');
	for (int i = 0; headers != NULL && rd_kafka_header_get_all(headers, i, &name, &value, &size) ==
										   RD_KAFKA_RESP_ERR_NO_ERROR;
		 i++)
	{
		appendStringInfoString(json, i > 0 ? "," : "");
		flow_append_json_bytes(json, (FlowBytes){name, (int) strlen(name)});
		appendStringInfoChar(json, ':');
		flow_append_json_bytes(json, (FlowBytes){value, (int) size});
	}
	appendStringInfoChar(json, '}');
	return (FlowBytes){json->data, json->len};
}

/*
 * After some errors, such as a corrupt batch, librdkafka would go on with the next record.  So each
 * ends this client's reading.  The next one's first survey will tell if an offset is out of range.
 * Any other error is likely to come again, so that client is in no hurry.
 */
static void
take_fetch_error(FlowEndpoint *endpoint, const rd_kafka_message_t *message)
{
	Kafka *kafka = endpoint->state;
	char *reason = psprintf("could not read partition %d from Kafka: %s", message->partition,
							rd_kafka_message_errstr(message));

	if (message->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET)
		start_over(reason);
	kafka->fetch_error = MemoryContextStrdup(endpoint->context, reason);
	kafka->retry_at = GetCurrentTimestamp() + FETCH_RETRY_US;
	endpoint->retry_now = false;
	flow_report_trouble(endpoint, reason, true);
}

bool
kafka_read(FlowEndpoint *endpoint, FlowEnvelope *envelope)
{
	Kafka *kafka = endpoint->state;
	const KafkaRecord *record;

	while (kafka->fetch_error == NULL && (record = kafka_pump_next(kafka->client->pump)) != NULL)
	{
		*envelope = record->envelope;
		if (likely(!envelope->is_gap))
		{
			keep_fetching(kafka, envelope->value.size);
			if (endpoint->wants_headers)
				envelope->headers = headers_as_json(kafka, record->message);
			return true;
		}

		/* The end of a partition may be beyond its last record, as transactions leave markers. */
		if (record->message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
			return true;
		/* Being refused the group only leaves the tools behind. */
		if (record->message->err != RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED)
			take_fetch_error(endpoint, record->message);
	}
	return false;
}
