/*
 * pump.c
 *		The thread that takes a consumer's records from librdkafka.
 *
 * Taking and freeing a message costs half as much as decoding it, mostly in locks that
 * librdkafka's threads want too.  So this thread does both, and hands the worker whole
 * loads through a ring.  It calls nothing of PostgreSQL's.
 */
#include "postgres.h"

#include "kafka.h"

#define LOADS 16
#define LOAD_RECORDS 1024
#define LOAD_BYTES ((Size) 1024 * 1024)

typedef struct Load
{
	int count;
	KafkaRecord records[LOAD_RECORDS];
} Load;

struct KafkaPump
{
	KafkaClient *client;
	pthread_t thread;

	pthread_mutex_t mutex;
	pthread_cond_t has_room;
	uint64 filled;
	uint64 emptied;
	bool is_stopping;

	Load ring[LOADS];

	/* The worker's own: the load that it has, and its next record. */
	const Load *load;
	int next;
};

static void
free_messages(Load *load)
{
	for (int i = 0; i < load->count; i++)
		rd_kafka_message_destroy(load->records[i].message);
	load->count = 0;
}

static KafkaRecord
record_of(rd_kafka_message_t *message)
{
	int64 time = rd_kafka_message_timestamp(message, NULL);

	return (KafkaRecord){.message = message,
						 .envelope = {
							 .partition = message->partition,
							 .offset = message->offset,
							 .is_gap = message->err != RD_KAFKA_RESP_ERR_NO_ERROR,
							 .time = time < 0 || time > END_TIMESTAMP / 1000
										 ? DT_NOBEGIN
										 : KAFKA_EPOCH + time * 1000,
							 .key = {message->key, (int) message->key_len},
							 .value = {message->payload, (int) message->len},
						 }};
}

/* It waits only for the first record. */
static void
fill(Load *load, rd_kafka_t *handle)
{
	Size bytes = 0;
	rd_kafka_message_t *message;

	while (load->count < LOAD_RECORDS && bytes < LOAD_BYTES &&
		   (message = rd_kafka_consumer_poll(handle, load->count == 0 ? KAFKA_CALL_MS : 0)) != NULL)
	{
		load->records[load->count++] = record_of(message);
		bytes += message->key_len + message->len;
	}
}

/* Returns NULL if the pump is to stop. */
static Load *
await_room(KafkaPump *pump)
{
	Load *load;

	pthread_mutex_lock(&pump->mutex);
	while (!pump->is_stopping && pump->filled - pump->emptied == LOADS)
		pthread_cond_wait(&pump->has_room, &pump->mutex);
	load = pump->is_stopping ? NULL : &pump->ring[pump->filled % LOADS];
	pthread_mutex_unlock(&pump->mutex);
	return load;
}

static void *
run_pump(void *arg)
{
	KafkaPump *pump = arg;
	Load *load;

	while ((load = await_room(pump)) != NULL)
	{
		bool was_empty;

		free_messages(load);
		fill(load, pump->client->handle);
		if (load->count == 0)
			continue;

		pthread_mutex_lock(&pump->mutex);
		was_empty = pump->filled++ == pump->emptied;
		pthread_mutex_unlock(&pump->mutex);
		if (was_empty)
			kafka_client_notify(pump->client);
	}
	return NULL;
}

/* Gives the client its pump. */
void
kafka_pump_start(KafkaClient *client)
{
	KafkaPump *pump = calloc(1, sizeof(KafkaPump));

	if (pump == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	pump->client = client;
	pthread_mutex_init(&pump->mutex, NULL);
	pthread_cond_init(&pump->has_room, NULL);
	errno = kafka_start_thread(&pump->thread, run_pump, pump);
	if (errno != 0)
	{
		free(pump);
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not start a thread: %m"));
	}
	client->pump = pump;
}

/* The next record, which lasts until the next call; or NULL, and then news will come of it. */
const KafkaRecord *
kafka_pump_next(KafkaPump *pump)
{
	if (likely(pump->load != NULL && pump->next < pump->load->count))
		return &pump->load->records[pump->next++];

	pthread_mutex_lock(&pump->mutex);
	pump->emptied += pump->load != NULL;
	pump->load = pump->emptied < pump->filled ? &pump->ring[pump->emptied % LOADS] : NULL;
	/* Not after each load, or the thread would wake as often. */
	if (pump->filled - pump->emptied <= LOADS / 2)
		pthread_cond_signal(&pump->has_room);
	pthread_mutex_unlock(&pump->mutex);

	pump->next = 1;
	return pump->load != NULL ? pump->load->records : NULL;
}

/* It blocks, and frees the pump. */
void
kafka_pump_stop(KafkaPump *pump)
{
	rd_kafka_queue_t *queue = rd_kafka_queue_get_consumer(pump->client->handle);

	pthread_mutex_lock(&pump->mutex);
	pump->is_stopping = true;
	pthread_cond_signal(&pump->has_room);
	pthread_mutex_unlock(&pump->mutex);
	rd_kafka_queue_yield(queue);
	rd_kafka_queue_destroy(queue);
	pthread_join(pump->thread, NULL);

	for (int i = 0; i < LOADS; i++)
		free_messages(&pump->ring[i]);
	free(pump);
}
