/*
 * kafka.c
 *		The Kafka connector, and its options.
 */
#include "postgres.h"

#include "kafka.h"
#include "utils/builtins.h"
#include "utils/numeric.h"

PG_MODULE_MAGIC;

#define IN_PART (FLOW_IN_SOURCE | FLOW_IN_SINK)
#define TOPIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define MAX_TOPIC_LENGTH 249

static const FlowOption options[] = {
	{"topic", IN_PART | FLOW_IN_SERVER | FLOW_IS_FIXED},
	{"format", FLOW_IN_SOURCE},
	{"columns", FLOW_IN_SOURCE},
	{"partitions", FLOW_IN_SOURCE},
	{"start", FLOW_IN_SOURCE},
	{"group", FLOW_IN_SOURCE | FLOW_IN_SERVER},
	{"key", FLOW_IN_SINK},
	{"value", FLOW_IN_SINK},
	{"max_message_size", FLOW_IN_SINK | FLOW_IN_SERVER},
	{"brokers", FLOW_IN_SERVER},
	{"security_protocol", FLOW_IN_SERVER},
	{"sasl_mechanism", FLOW_IN_SERVER},
	{"ca_file", FLOW_IN_SERVER | FLOW_IS_FILE},
	{"cert_file", FLOW_IN_SERVER | FLOW_IS_FILE},
	{"key_file", FLOW_IN_SERVER | FLOW_IS_FILE},
	{"username", FLOW_IN_MAPPING},
	{"password", FLOW_IN_MAPPING},
	{"key_password", FLOW_IN_MAPPING},
	{NULL},
};

/* The options that are librdkafka's properties. */
static const char *const properties[][2] = {
	{"brokers", "bootstrap.servers"},
	{"security_protocol", "security.protocol"},
	{"sasl_mechanism", "sasl.mechanism"},
	{"ca_file", "ssl.ca.location"},
	{"cert_file", "ssl.certificate.location"},
	{"key_file", "ssl.key.location"},
	{"username", "sasl.username"},
	{"password", "sasl.password"},
	{"key_password", "ssl.key.password"},
	{"max_message_size", "message.max.bytes"},
};

void
kafka_set(rd_kafka_conf_t *conf, const char *name, const char *value)
{
	if (value != NULL && rd_kafka_conf_set(conf, name, value, NULL, 0) != RD_KAFKA_CONF_OK)
		elog(ERROR, "librdkafka refuses property \"%s\"", name);
}

/* What consumers and producers share.  The caller must destroy it, or give it to a client. */
rd_kafka_conf_t *
kafka_conf(const FlowEndpoint *endpoint)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();

	/* Credentials or a certificate mean TLS, unless the user says otherwise. */
	kafka_set(conf, "security.protocol",
			  flow_option(endpoint, "username")										   ? "sasl_ssl"
			  : flow_option(endpoint, "ca_file") || flow_option(endpoint, "cert_file") ? "ssl"
																					   : NULL);
	kafka_set(conf, "sasl.mechanism", "PLAIN");
	kafka_set(conf, "ssl.endpoint.identification.algorithm", "https");
	kafka_set(conf, "client.id", "flow");
	kafka_set(conf, "allow.auto.create.topics", "false");
	kafka_set(conf, "socket.keepalive.enable", "true");
	kafka_set(conf, "socket.nagle.disable", "true");
	kafka_set(conf, "reconnect.backoff.max.ms", "2000");
	for (int i = 0; i < (int) lengthof(properties); i++)
		kafka_set(conf, properties[i][1], flow_option(endpoint, properties[i][0]));
	return conf;
}

/* "choices" has spaces between them. */
static void
check_choice(const FlowEndpoint *endpoint, const char *name, const char *choices)
{
	const char *value = flow_option(endpoint, name);

	if (value != NULL &&
		(strchr(value, ' ') || !strstr(psprintf(" %s ", choices), psprintf(" %s ", value))))
		flow_refuse_option(name, psprintf("Use one of: %s.", choices));
}

static List *
read_partitions(const char *json)
{
	const char *hint = "Give an array of the partitions' numbers, such as [0, 2].";
	List *partitions = NIL;
	Jsonb *array;

	if (json[0] != '[')
		flow_refuse_option("partitions", hint);
	array = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));
	for (uint32 i = 0; i < JB_ROOT_COUNT(array); i++)
	{
		JsonbValue *element = getIthJsonbValueFromContainer(&array->root, i);
		char *number = element->type == jbvNumeric ? numeric_normalize(element->val.numeric) : "-";

		if (strspn(number, "0123456789") != strlen(number))
			flow_refuse_option("partitions", hint);
		partitions = list_append_unique_int(partitions, pg_strtoint32(number));
	}
	if (partitions == NIL)
		flow_refuse_option("partitions", hint);
	return partitions;
}

static int64
read_start(const char *start)
{
	TimestampTz time;

	if (start == NULL || strcmp(start, "earliest") == 0)
		return RD_KAFKA_OFFSET_BEGINNING;
	if (strcmp(start, "latest") == 0)
		return RD_KAFKA_OFFSET_END;
	if (!isdigit((unsigned char) start[0]))
		flow_refuse_option("start", "Give earliest, latest or a time, such as 2026-01-31 12:00Z.");
	time = DatumGetTimestampTz(DirectFunctionCall3(
		timestamptz_in, CStringGetDatum(start), ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1)));
	return (Max(time, KAFKA_EPOCH) - KAFKA_EPOCH + 999) / 1000;
}

static void
kafka_configure(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state = palloc0(sizeof(Kafka));
	const char *topic = flow_option(endpoint, "topic");
	const char *brokers = flow_option(endpoint, "brokers");

	if (brokers == NULL || brokers[0] == '\0' || strchr(brokers, '"') != NULL)
		flow_refuse_option("brokers", "Give host:port, or several with commas between. Or name a "
									  "foreign server that has them in option \"server\".");
	if (topic == NULL || topic[0] == '\0' || topic[strspn(topic, TOPIC_CHARACTERS)] != '\0' ||
		strlen(topic) > MAX_TOPIC_LENGTH)
		flow_refuse_option("topic", "Give the name of one topic.");
	check_choice(endpoint, "security_protocol", "plaintext ssl sasl_plaintext sasl_ssl");
	check_choice(endpoint, "sasl_mechanism", "PLAIN SCRAM-SHA-256 SCRAM-SHA-512");
	flow_option_int(endpoint, "max_message_size", 0, 1000, 1000000000);

	if (flow_option(endpoint, "partitions") != NULL)
		kafka->partitions = read_partitions(flow_option(endpoint, "partitions"));
	kafka->start = read_start(flow_option(endpoint, "start"));
	kafka->most = PG_INT32_MAX;
	initStringInfo(&kafka->headers);
}

static void
kafka_close(FlowEndpoint *endpoint)
{
	Kafka *kafka = endpoint->state;

	if (kafka->client != NULL)
		kafka_client_close(kafka->client);
}

static bool
kafka_has_news(FlowEndpoint *endpoint)
{
	KafkaClient *client = ((Kafka *) endpoint->state)->client;

	return client != NULL && pg_atomic_exchange_u32(&client->has_news, 0) != 0;
}

static const FlowConnector connector = {
	.api_version = FLOW_API_VERSION,
	.options = options,
	.configure = kafka_configure,
	.close = kafka_close,
	.has_news = kafka_has_news,
	.send = kafka_send,
	.survey = kafka_survey,
	.surveyed = kafka_surveyed,
	.follow = kafka_follow,
	.read = kafka_read,
	.report = kafka_report,
};

PG_FUNCTION_INFO_V1(flow_kafka_connector);
Datum
flow_kafka_connector(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(&connector);
}

PG_FUNCTION_INFO_V1(flow_kafka_validator);
Datum
flow_kafka_validator(PG_FUNCTION_ARGS)
{
	flow_validate_options(&connector, PG_GETARG_DATUM(0), PG_GETARG_OID(1));
	PG_RETURN_VOID();
}
