/*
 * producer.c
 *		Writing a topic, exactly once.
 *
 * Kafka commits before PostgreSQL does.  So each of its transactions also commits a mark, as
 * the offset of a consumer group of the sink's own: the round, and how far into it the
 * transaction goes.  A new producer fences out any older one, which settles its last
 * transaction, and then reads the mark.  That is also the way on from every failure.
 */
#include "postgres.h"

#include "kafka.h"

#define ID_HEADER "flow-message-id"

/* Returns true if there was no error, which it destroys. */
static bool
succeeds(KafkaClient *client, const char *action, rd_kafka_error_t *error)
{
	if (error == NULL)
		return true;
	kafka_fail(client, action, rd_kafka_error_code(error), rd_kafka_error_string(error));
	rd_kafka_error_destroy(error);
	return false;
}

/* Makes a resumable call until it succeeds, fails for good or has had its time. */
static bool
persist(KafkaClient *client, const char *action,
		rd_kafka_error_t *(*call)(rd_kafka_t *handle, int timeout_ms))
{
	int tries = 5;
	rd_kafka_error_t *error;

	while ((error = call(client->handle, KAFKA_CALL_MS)) != NULL &&
		   rd_kafka_error_is_retriable(error) && --tries > 0 && !kafka_client_is_closed(client))
		rd_kafka_error_destroy(error);
	return succeeds(client, action, error);
}

static rd_kafka_topic_partition_list_t *
place_of_mark(const KafkaClient *client)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);

	rd_kafka_topic_partition_list_add(list, rd_kafka_topic_name(client->topic), 0);
	return list;
}

static bool
read_mark(KafkaClient *client)
{
	char reason[KAFKA_ERROR_SIZE];
	rd_kafka_t *reader = rd_kafka_new(RD_KAFKA_CONSUMER, client->reader, reason, sizeof(reason));
	rd_kafka_topic_partition_list_t *list;
	const rd_kafka_topic_partition_t *mark;
	rd_kafka_resp_err_t code;

	if (reader == NULL)
		return kafka_fail(client, "resume writing", RD_KAFKA_RESP_ERR__FAIL, reason);
	client->reader = NULL;
	list = place_of_mark(client);
	mark = list->elems;
	code = rd_kafka_committed(reader, list, 3 * KAFKA_CALL_MS);
	if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
		code = mark->err;
	if (code == RD_KAFKA_RESP_ERR_NO_ERROR && mark->offset >= 0 && mark->metadata_size > 0)
	{
		memcpy(client->round, mark->metadata, Min(mark->metadata_size, sizeof(client->round) - 1));
		client->upto = mark->offset;
	}
	rd_kafka_topic_partition_list_destroy(list);
	rd_kafka_destroy_flags(reader, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
	return code == RD_KAFKA_RESP_ERR_NO_ERROR || kafka_fail(client, "resume writing", code, NULL);
}

static bool
take_over(KafkaClient *client)
{
	const struct rd_kafka_metadata *metadata = kafka_describe_topic(client);

	if (metadata == NULL)
		return false;
	rd_kafka_metadata_destroy(metadata);
	return persist(client, "begin writing", rd_kafka_init_transactions) && read_mark(client);
}

static bool
send_mark(KafkaClient *client)
{
	rd_kafka_topic_partition_list_t *list = place_of_mark(client);
	rd_kafka_consumer_group_metadata_t *group = rd_kafka_consumer_group_metadata_new(client->group);
	rd_kafka_error_t *error;

	/* The list frees the metadata. */
	list->elems->offset = client->upto;
	list->elems->metadata = rd_kafka_mem_malloc(client->handle, sizeof(client->round));
	list->elems->metadata_size =
		strlcpy(list->elems->metadata, client->round, sizeof(client->round));
	error = rd_kafka_send_offsets_to_transaction(client->handle, list, group, 3 * KAFKA_CALL_MS);
	rd_kafka_consumer_group_metadata_destroy(group);
	rd_kafka_topic_partition_list_destroy(list);
	return succeeds(client, "write", error);
}

/* After a refusal it succeeds if it could abort the transaction. */
static bool
commit(KafkaClient *client)
{
	client->refusal = RD_KAFKA_RESP_ERR_NO_ERROR;
	if (send_mark(client) && persist(client, "write", rd_kafka_commit_transaction))
		return true;
	return client->refusal != RD_KAFKA_RESP_ERR_NO_ERROR &&
		   persist(client, "write", rd_kafka_abort_transaction);
}

static bool
is_refusal(rd_kafka_resp_err_t code)
{
	return code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
		   code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE ||
		   code == RD_KAFKA_RESP_ERR_INVALID_RECORD;
}

/* In an errand, and only for failures. */
static void
note_delivery(rd_kafka_t *handle, const rd_kafka_message_t *message, void *client)
{
	if (is_refusal(message->err))
		((KafkaClient *) client)->refusal = message->err;
}

static void
open_producer(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;
	char *name = psprintf("flow-%s", endpoint->identity);
	rd_kafka_conf_t *conf = kafka_conf(endpoint);
	KafkaClient *client;

	kafka_set(conf, "transactional.id", name);
	kafka_set(conf, "partitioner", "murmur2_random"); /* as Java's producers choose */
	kafka_set(conf, "compression.type", "lz4");
	kafka_set(conf, "delivery.report.only.error", "true");
	kafka_set(conf, "retry.backoff.ms", "20");
	rd_kafka_conf_set_dr_msg_cb(conf, note_delivery);
	client = kafka->client =
		kafka_client_open(RD_KAFKA_PRODUCER, conf, flow_option(endpoint, "topic"));

	strlcpy(client->group, name, sizeof(client->group));
	client->reader = kafka_conf(endpoint);
	kafka_set(client->reader, "group.id", name);
	kafka_set(client->reader, "isolation.level", "read_committed");
	kafka_set(client->reader, "log_level", "0");
	kafka_errand_start(client, take_over);
}

static void
back_off(Kafka *kafka)
{
	kafka->retry_at = GetCurrentTimestamp() + flow_backoff(++kafka->failures);
}

static void
start_over(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;

	flow_report_trouble(endpoint, kafka->client->failure, kafka->client->is_lasting);
	kafka_client_close(kafka->client);
	kafka->client = NULL;
	kafka->in_transaction = endpoint->is_ready = false;
	back_off(kafka);
}

static void
refuse_first(FlowEndpoint *endpoint, rd_kafka_resp_err_t code)
{
	Kafka *kafka = endpoint->state;
	FlowParcel *parcel = &endpoint->parcels[kafka->first];

	flow_parcel_refused(endpoint, parcel,
						psprintf("Kafka refused the message: %s", rd_kafka_err2str(code)));
	if (!parcel->is_settled)
		back_off(kafka);
}

/* A broker refuses whole batches of records, so halve the transaction until it has one. */
static void
take_refusal(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;

	kafka->client->upto = 0;
	kafka->most = Max((kafka->end - kafka->first) / 2, 1);
	if (kafka->end - kafka->first == 1)
		refuse_first(endpoint, kafka->client->refusal);
}

static rd_kafka_resp_err_t
produce(const KafkaClient *client, const FlowParcel *parcel)
{
	return rd_kafka_producev(
		client->handle, RD_KAFKA_V_RKT(client->topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
		RD_KAFKA_V_KEY(parcel->key.data, parcel->key.size),
		RD_KAFKA_V_VALUE(unconstify(char *, parcel->value.data), parcel->value.size),
		RD_KAFKA_V_HEADER(ID_HEADER, parcel->id.data, parcel->id.size), RD_KAFKA_V_END);
}

/* Produces the first parcels that are left, up to one that it cannot, and has them committed. */
static void
send_some(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;
	KafkaClient *client = kafka->client;
	rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;

	if (!kafka->in_transaction &&
		!succeeds(client, "write", rd_kafka_begin_transaction(client->handle)))
	{
		start_over(endpoint);
		return;
	}
	kafka->in_transaction = true;

	for (kafka->end = kafka->first;
		 kafka->end < endpoint->nparcels && kafka->end - kafka->first < kafka->most; kafka->end++)
	{
		if (!endpoint->parcels[kafka->end].is_settled &&
			(code = produce(client, &endpoint->parcels[kafka->end])) != RD_KAFKA_RESP_ERR_NO_ERROR)
			break;
	}

	if (kafka->end > kafka->first)
	{
		strlcpy(client->round, endpoint->round, sizeof(client->round));
		client->upto = kafka->end;
		kafka_errand_start(client, commit);
		kafka->is_busy = true;
	}
	else if (is_refusal(code))
		refuse_first(endpoint, code);
	else
	{
		kafka_fail(client, "write", code, NULL);
		start_over(endpoint);
	}
}

/* Returns false if the errand still runs. */
static bool
take_result(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;
	bool has_succeeded;

	if (!kafka_errand_is_over(kafka->client, &has_succeeded))
		return false;
	kafka->is_busy = kafka->in_transaction = false;
	if (!has_succeeded)
		start_over(endpoint);
	else if (kafka->client->refusal != RD_KAFKA_RESP_ERR_NO_ERROR)
		take_refusal(endpoint);
	else if (endpoint->is_ready)
	{
		kafka->most += Min(kafka->most, PG_INT32_MAX - kafka->most);
		kafka->failures = 0;
	}
	endpoint->is_ready = has_succeeded;
	return true;
}

/* Settles what the mark covers.  Returns false if nothing is left to send. */
static bool
find_first(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;
	int64 sent = strcmp(kafka->client->round, endpoint->round) == 0 ? kafka->client->upto : 0;

	for (kafka->first = 0; kafka->first < endpoint->nparcels; kafka->first++)
	{
		if (kafka->first < sent)
			flow_parcel_sent(endpoint, &endpoint->parcels[kafka->first]);
		else if (!endpoint->parcels[kafka->first].is_settled)
			return true;
	}
	return false;
}

TimestampTz
kafka_send(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;

	/* After a failure or a refusal flow must store it before anything else is sent. */
	if (kafka->is_busy)
		return take_result(endpoint) ? DT_NOBEGIN : DT_NOEND;
	if (kafka->retry_at > GetCurrentTimestamp() && !endpoint->retry_now)
		return kafka->retry_at;

	if (kafka->client == NULL)
	{
		open_producer(endpoint);
		kafka->is_busy = true;
	}
	else if (endpoint->round != NULL && find_first(endpoint))
		send_some(endpoint);
	return kafka->is_busy ? DT_NOEND : DT_NOBEGIN;
}
