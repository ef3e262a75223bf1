/*
 * kafka.h
 *		What the files of flow_kafka share.
 */
#ifndef FLOW_KAFKA_H
#define FLOW_KAFKA_H

#include <librdkafka/rdkafka.h>
#include <pthread.h>

#include "flow.h"
#include "nodes/pg_list.h"
#include "port/atomics.h"

/* No blocking call takes longer, so an errand soon notices that its client is closed. */
#define KAFKA_CALL_MS 3000

#define KAFKA_ERROR_SIZE 512
#define KAFKA_ROUND_SIZE 64

/* Kafka's timestamps are milliseconds from 1970. */
#define KAFKA_EPOCH ((int64) (UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY)

typedef struct KafkaClient KafkaClient;
typedef struct KafkaPump KafkaPump;

/* Any error is a gap here.  The envelope has no headers. */
typedef struct KafkaRecord
{
	FlowEnvelope envelope;
	rd_kafka_message_t *message;
} KafkaRecord;

/* It runs in a thread of its own, and so calls nothing of PostgreSQL's.  False if it failed. */
typedef bool (*KafkaErrand)(KafkaClient *client);

/* From malloc(), as it may outlive its endpoint.  While an errand runs, its fields are that one's. */
struct KafkaClient
{
	rd_kafka_t *handle;
	rd_kafka_topic_t *topic;

	/* Why the errand failed, and what last went wrong with a connection. */
	char failure[KAFKA_ERROR_SIZE];
	bool is_lasting;
	char connection_error[KAFKA_ERROR_SIZE];
	bool was_turned_away;

	KafkaPump *pump; /* a consumer's */

	/* A consumer's survey. */
	rd_kafka_topic_partition_list_t *partitions;
	bool reads_all;
	int64 start; /* a timestamp, or a logical offset */
	int nfollowed;
	FlowExtent *extents;
	int nextents;

	/* A producer's transactions.  The last that it committed ended before parcel "upto" of "round". */
	rd_kafka_conf_t *reader; /* for a consumer that finds that out */
	char group[KAFKA_ROUND_SIZE];
	char round[KAFKA_ROUND_SIZE];
	int64 upto;
	rd_kafka_resp_err_t refusal; /* of one of the transaction's records */

	/* These belong to client.c. */
	KafkaClient *next;
	KafkaErrand errand;
	bool has_succeeded;
	bool is_closed;
	pg_atomic_uint32 has_news;
};

/* An endpoint's state. */
typedef struct Kafka
{
	KafkaClient *client;
	bool is_busy; /* with an errand whose result is yet to be taken */
	TimestampTz retry_at;

	/* A source. */
	List *partitions; /* NIL for all */
	int64 start;
	int nfollowed;
	int64 taken;
	StringInfoData headers;
	char *fetch_error; /* nothing more is read, and it starts over at "retry_at" */

	/* A sink. */
	bool in_transaction;
	int first; /* the parcels of that transaction */
	int end;
	int most; /* in one */
	int failures;
} Kafka;

/* kafka.c */
extern rd_kafka_conf_t *kafka_conf(const FlowEndpoint *endpoint);
extern void kafka_set(rd_kafka_conf_t *conf, const char *name, const char *value);

/* client.c */
extern KafkaClient *kafka_client_open(rd_kafka_type_t type, rd_kafka_conf_t *conf,
									  const char *topic);
extern void kafka_client_close(KafkaClient *client);
extern void kafka_client_notify(KafkaClient *client);
extern int kafka_start_thread(pthread_t *thread, void *(*run)(void *), void *arg);
extern bool kafka_client_is_closed(KafkaClient *client);
extern void kafka_errand_start(KafkaClient *client, KafkaErrand errand);
extern bool kafka_errand_is_over(KafkaClient *client, bool *has_succeeded);
extern bool kafka_fail(KafkaClient *client, const char *action, rd_kafka_resp_err_t code,
					   const char *reason);
extern const struct rd_kafka_metadata *kafka_describe_topic(KafkaClient *client);

/* consumer.c */
extern void kafka_survey(FlowEndpoint *endpoint);
extern bool kafka_surveyed(FlowEndpoint *endpoint, const FlowExtent **extents, int *count);
extern void kafka_follow(FlowEndpoint *endpoint, int32 partition, int64 offset);
extern bool kafka_read(FlowEndpoint *endpoint, FlowEnvelope *envelope);
extern void kafka_report(FlowEndpoint *endpoint, int32 partition, int64 offset);

/* pump.c */
extern void kafka_pump_start(KafkaClient *client);
extern const KafkaRecord *kafka_pump_next(KafkaPump *pump);
extern void kafka_pump_stop(KafkaPump *pump);

/* producer.c */
extern TimestampTz kafka_send(FlowEndpoint *endpoint);

#endif /* FLOW_KAFKA_H */
