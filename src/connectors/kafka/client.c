/*
 * client.c
 *		A librdkafka handle, and its blocking calls.
 *
 * A worker must not block, so those calls are errands: each has a thread, and a client has
 * one at a time.  Destroying a handle blocks too, so a closed client is left to its last
 * thread.  Those threads, like librdkafka's own, take no signals.
 */
#include "postgres.h"

#include <signal.h>
#include <unistd.h>

#include "kafka.h"
#include "storage/ipc.h"

/* How long an exiting worker waits for its consumers to report their offsets. */
#define EXIT_SECONDS 1

/* It guards the list, and each client's "errand" and "is_closed". */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t client_gone = PTHREAD_COND_INITIALIZER;
static KafkaClient *clients = NULL;

static void
destroy_client(KafkaClient *client)
{
	KafkaClient **link = &clients;

	if (client->pump != NULL)
		kafka_pump_stop(client->pump);
	if (client->topic != NULL)
		rd_kafka_topic_destroy(client->topic);
	if (client->handle != NULL)
		rd_kafka_destroy(client->handle);
	if (client->partitions != NULL)
		rd_kafka_topic_partition_list_destroy(client->partitions);
	if (client->reader != NULL)
		rd_kafka_conf_destroy(client->reader);
	free(client->extents);

	pthread_mutex_lock(&mutex);
	while (*link != client)
		link = &(*link)->next;
	*link = client->next;
	pthread_cond_signal(&client_gone);
	pthread_mutex_unlock(&mutex);
	free(client);
}

/* From any thread. */
void
kafka_client_notify(KafkaClient *client)
{
	pg_atomic_write_u32(&client->has_news, 1);
	if (!proc_exit_inprogress)
		flow_wake_worker();
}

static void *
run_errand(void *arg)
{
	KafkaClient *client = arg;
	bool has_succeeded = client->errand != NULL && client->errand(client);
	bool is_closed;

	pthread_mutex_lock(&mutex);
	client->errand = NULL;
	client->has_succeeded = has_succeeded;
	is_closed = client->is_closed;
	if (!is_closed)
		kafka_client_notify(client);
	pthread_mutex_unlock(&mutex);

	if (is_closed)
		destroy_client(client);
	return NULL;
}

/* Returns an error number, or 0. */
int
kafka_start_thread(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t all;
	sigset_t before;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}

static int
start_thread(KafkaClient *client)
{
	pthread_t thread;
	int error = kafka_start_thread(&thread, run_errand, client);
	return error != 0 ? error : pthread_detach(thread);
}

void
kafka_errand_start(KafkaClient *client, KafkaErrand errand)
{
	client->errand = errand;
	errno = start_thread(client);
	if (errno == 0)
		return;
	client->errand = NULL;
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES), errmsg("could not start a thread: %m"));
}

bool
kafka_errand_is_over(KafkaClient *client, bool *has_succeeded)
{
	bool is_over;

	pthread_mutex_lock(&mutex);
	is_over = client->errand == NULL;
	*has_succeeded = client->has_succeeded;
	pthread_mutex_unlock(&mutex);
	return is_over;
}

bool
kafka_client_is_closed(KafkaClient *client)
{
	bool is_closed;

	pthread_mutex_lock(&mutex);
	is_closed = client->is_closed;
	pthread_mutex_unlock(&mutex);
	return is_closed;
}

/* The caller must not touch it again. */
void
kafka_client_close(KafkaClient *client)
{
	bool is_idle;

	pthread_mutex_lock(&mutex);
	is_idle = client->errand == NULL;
	client->is_closed = true;
	pthread_mutex_unlock(&mutex);
	if (is_idle && start_thread(client) != 0)
		destroy_client(client);
}

/* exit() would clean up OpenSSL under any threads that are left.  Shared memory is gone by now. */
static void
close_all(int code, Datum arg)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += EXIT_SECONDS;

	pthread_mutex_lock(&mutex);
	for (KafkaClient *client = clients; client != NULL; client = client->next)
	{
		if (!client->is_closed && client->errand == NULL)
			start_thread(client);
		client->is_closed = true;
	}
	while (clients != NULL)
	{
		if (pthread_cond_timedwait(&client_gone, &mutex, &deadline) != 0)
			_exit(code);
	}
	pthread_mutex_unlock(&mutex);
}

/* In an errand, as only those call rd_kafka_poll(). */
static void
note_error(rd_kafka_t *handle, int code, const char *reason, void *arg)
{
	KafkaClient *client = arg;

	if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
		return;
	strlcpy(client->connection_error, reason, sizeof(client->connection_error));
	client->was_turned_away =
		code == RD_KAFKA_RESP_ERR__AUTHENTICATION || code == RD_KAFKA_RESP_ERR__SSL;
}

/* It would write to stderr from any thread.  Its errors come through note_error(). */
static void
ignore_log(const rd_kafka_t *handle, int level, const char *facility, const char *text)
{
}

/* It takes "conf" over. */
KafkaClient *
kafka_client_open(rd_kafka_type_t type, rd_kafka_conf_t *conf, const char *topic)
{
	static bool closes_at_exit = false;
	KafkaClient *client = calloc(1, sizeof(KafkaClient));
	char error[KAFKA_ERROR_SIZE] = "out of memory";

	if (client != NULL)
	{
		pg_atomic_init_u32(&client->has_news, 0);
		rd_kafka_conf_set_opaque(conf, client);
		rd_kafka_conf_set_error_cb(conf, note_error);
		rd_kafka_conf_set_log_cb(conf, ignore_log);
		client->handle = rd_kafka_new(type, conf, error, sizeof(error));
	}
	if (client == NULL || client->handle == NULL)
	{
		free(client);
		rd_kafka_conf_destroy(conf);
		ereport(ERROR, errcode(ERRCODE_CONFIG_FILE_ERROR),
				errmsg("could not set up a Kafka client: %s", error),
				errhint("Check the options of the foreign server and the user mapping."));
	}
	client->topic = rd_kafka_topic_new(client->handle, topic, NULL);

	pthread_mutex_lock(&mutex);
	client->next = clients;
	clients = client;
	pthread_mutex_unlock(&mutex);
	if (!closes_at_exit)
		on_proc_exit(close_all, 0);
	closes_at_exit = true;
	return client;
}

/* For an errand.  Returns false.  "reason" may be NULL. */
bool
kafka_fail(KafkaClient *client, const char *action, rd_kafka_resp_err_t code, const char *reason)
{
	bool is_unreachable =
		code == RD_KAFKA_RESP_ERR__TRANSPORT || code == RD_KAFKA_RESP_ERR__TIMED_OUT;

	rd_kafka_poll(client->handle, 0);
	if (is_unreachable && client->connection_error[0] != '\0')
		reason = client->connection_error;
	snprintf(client->failure, sizeof(client->failure), "could not %s Kafka topic \"%s\": %s",
			 action, rd_kafka_topic_name(client->topic), reason ? reason : rd_kafka_err2str(code));
	client->is_lasting = (is_unreachable && client->was_turned_away) ||
						 code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
						 code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION ||
						 code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
						 code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED ||
						 code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
	return false;
}

/* For an errand.  NULL if it failed. */
const struct rd_kafka_metadata *
kafka_describe_topic(KafkaClient *client)
{
	const struct rd_kafka_metadata *metadata = NULL;
	rd_kafka_resp_err_t code =
		rd_kafka_metadata(client->handle, false, client->topic, &metadata, KAFKA_CALL_MS);

	if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		rd_kafka_poll(client->handle, 0);
		client->connection_error[0] = '\0';
		client->was_turned_away = false;

		code = metadata->topic_cnt == 1 ? metadata->topics[0].err
										: RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
		if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
			return metadata;
		rd_kafka_metadata_destroy(metadata);
	}
	kafka_fail(client, "look up", code, NULL);
	return NULL;
}
