import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Answers each line of JSON from FlowKafka.pm with one, so that a test starts one JVM for all its
 * requests. Each character of a key, value or header stands for a byte.
 *
 *   Client BROKER TIMEOUT_SECONDS
 */
public class Client {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Map<String, KafkaProducer<byte[], byte[]>> transactions = new HashMap<>();
    static Map<String, Object> common;
    static Duration timeout;
    static Admin admin;

    public static void main(String[] args) throws Exception {
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, ISO_8859_1));

        timeout = Duration.ofSeconds(Long.parseLong(args[1]));
        common = Map.of("bootstrap.servers", args[0], "retry.backoff.ms", 20, "retry.backoff.max.ms", 100,
                "reconnect.backoff.max.ms", 100, "enable.metrics.push", false, "metric.reporters", "");
        admin = Admin.create(with("default.api.timeout.ms", (int) timeout.toMillis(),
                "request.timeout.ms", (int) timeout.toMillis()));
        for (String line; (line = requests.readLine()) != null; System.out.flush()) {
            Map<String, Object> reply = new HashMap<>();
            try {
                reply.put("result", answer(JSON.readTree(line)));
            } catch (Exception e) {
                reply.put("error", e.toString());
            }
            System.out.writeBytes(JSON.writeValueAsBytes(reply));
            System.out.println();
        }
    }

    static Object answer(JsonNode request) throws Exception {
        String topic = request.path("topic").asText();
        int partitions = request.path("partitions").asInt();

        switch (request.get("do").asText()) {
            case "await_broker" -> {
                await(() -> !admin.describeCluster().nodes().get().isEmpty());
                for (String each : admin.listTopics().names().get()) awaitLeaders(each, 1);
            }
            case "create_topic" -> {
                Map<String, String> configs = new HashMap<>();
                request.get("configs").properties().forEach(c -> configs.put(c.getKey(), c.getValue().asText()));
                admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(configs))).all().get();
                awaitLeaders(topic, partitions);
            }
            case "grow_topic" -> {
                admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
                awaitLeaders(topic, partitions);
            }
            case "delete_topic" -> {
                admin.deleteTopics(List.of(topic)).all().get();
                await(() -> !admin.listTopics().names().get().contains(topic));
            }
            case "delete_records" -> admin.deleteRecords(Map.of(new TopicPartition(topic, request.get("partition").asInt()),
                    RecordsToDelete.beforeOffset(request.get("before").asLong()))).all().get();
            case "end_offsets" -> { return endOffsets(topic); }
            case "group_offsets" -> { return groupOffsets(request.get("group").asText(), topic); }
            case "transactions" -> { return transactionStates(); }
            case "begin" -> begin(request.get("transaction").asText(), request.get("timeout_ms").asInt());
            case "commit", "abort" -> end(request.get("transaction").asText(), request.get("do").asText().equals("commit"));
            case "produce" -> produce(request.path("transaction").textValue(), topic, request.get("records"));
            case "consume" -> { return consume(topic, request.get("isolation").asText(), request.get("at_least").asInt()); }
            default -> throw new IllegalArgumentException("unknown request");
        }
        return null;
    }

    static Map<String, Object> with(Object... pairs) {
        Map<String, Object> settings = new HashMap<>(common);
        for (int i = 0; i < pairs.length; i += 2) settings.put((String) pairs[i], pairs[i + 1]);
        return settings;
    }

    static void await(Callable<Boolean> condition) throws Exception {
        for (Instant deadline = Instant.now().plus(timeout); Instant.now().isBefore(deadline); Thread.sleep(10)) {
            try {
                if (condition.call()) return;
            } catch (ExecutionException e) {
                if (!(e.getCause() instanceof RetriableException)) throw e;
            }
        }
        throw new TimeoutException();
    }

    /** The controller answers before the broker has heard of a change. Only a leader knows its offsets. */
    static void awaitLeaders(String topic, int partitions) throws Exception {
        await(() -> endOffsets(topic).size() >= partitions);
    }

    static List<TopicPartition> partitionsOf(String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().stream()
                .map(p -> new TopicPartition(topic, p.partition())).toList();
    }

    static Map<Integer, Long> endOffsets(String topic) throws Exception {
        Map<TopicPartition, OffsetSpec> wanted = new HashMap<>();
        Map<Integer, Long> offsets = new HashMap<>();

        for (TopicPartition partition : partitionsOf(topic)) wanted.put(partition, OffsetSpec.latest());
        admin.listOffsets(wanted).all().get().forEach((p, end) -> offsets.put(p.partition(), end.offset()));
        return offsets;
    }

    static Map<Integer, Long> groupOffsets(String group, String topic) throws Exception {
        Map<Integer, Long> offsets = new HashMap<>();

        admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().forEach((p, committed) -> {
            if (p.topic().equals(topic) && committed != null) offsets.put(p.partition(), committed.offset());
        });
        return offsets;
    }

    static Map<String, String> transactionStates() throws Exception {
        Map<String, String> states = new HashMap<>();

        for (TransactionListing t : admin.listTransactions().all().get()) states.put(t.transactionalId(), t.state().toString());
        return states;
    }

    static KafkaProducer<byte[], byte[]> producer(Object... settings) {
        return new KafkaProducer<>(with(settings), new ByteArraySerializer(), new ByteArraySerializer());
    }

    static void begin(String id, int timeoutMs) {
        KafkaProducer<byte[], byte[]> producer = producer("transactional.id", id, "transaction.timeout.ms", timeoutMs,
                "max.request.size", 1 << 24);

        producer.initTransactions();
        producer.beginTransaction();
        transactions.put(id, producer);
    }

    static void end(String id, boolean commit) throws Exception {
        try (KafkaProducer<byte[], byte[]> producer = transactions.remove(id)) {
            if (commit) producer.commitTransaction();
            else producer.abortTransaction();
        }
        // The markers that readers go by are written after the answer.
        await(() -> !transactionStates().getOrDefault(id, "Prepare").startsWith("Prepare"));
    }

    static void produce(String transaction, String topic, JsonNode records) throws Exception {
        if (transaction != null) send(transactions.get(transaction), topic, records);
        else try (KafkaProducer<byte[], byte[]> producer = producer("max.request.size", 1 << 24)) {
            send(producer, topic, records);
        }
    }

    static void send(KafkaProducer<byte[], byte[]> producer, String topic, JsonNode records) throws Exception {
        List<Future<?>> sent = new ArrayList<>();

        for (JsonNode r : records) {
            ProducerRecord<byte[], byte[]> record = new ProducerRecord<>(topic,
                    r.hasNonNull("partition") ? r.get("partition").asInt() : null,
                    r.hasNonNull("timestamp") ? r.get("timestamp").asLong() : null, bytes(r.get("key")), bytes(r.get("value")));
            JsonNode headers = r.path("headers");

            for (int i = 0; i < headers.size(); i += 2) record.headers().add(headers.get(i).asText(), bytes(headers.get(i + 1)));
            sent.add(producer.send(record));
        }
        producer.flush();
        for (Future<?> each : sent) each.get();
    }

    static List<Map<String, Object>> consume(String topic, String isolation, int atLeast) throws Exception {
        List<TopicPartition> partitions = partitionsOf(topic);
        List<ConsumerRecord<byte[], byte[]>> records = new ArrayList<>();
        Map<String, Object> settings = with("isolation.level", isolation, "auto.offset.reset", "earliest",
                "fetch.max.wait.ms", 20, "max.poll.records", 100_000);

        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            Callable<Boolean> poll = () -> {
                consumer.poll(Duration.ofMillis(20)).forEach(records::add);
                return true;
            };

            consumer.assign(partitions);
            await(() -> poll.call() && records.size() >= atLeast);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            await(() -> poll.call() && partitions.stream().allMatch(p -> consumer.position(p) >= ends.get(p)));
        }
        records.sort(Comparator.comparingInt(ConsumerRecord::partition));
        return records.stream().map(Client::describe).toList();
    }

    static Map<String, Object> describe(ConsumerRecord<byte[], byte[]> record) {
        Map<String, String> headers = new HashMap<>();

        for (Header header : record.headers()) headers.put(header.key(), text(header.value()));
        Map<String, Object> fields = new HashMap<>(Map.of("partition", record.partition(), "offset", record.offset(),
                "timestamp", record.timestamp(), "headers", headers));
        fields.put("key", text(record.key()));
        fields.put("value", text(record.value()));
        return fields;
    }

    static byte[] bytes(JsonNode text) { return text == null || text.isNull() ? null : text.asText().getBytes(ISO_8859_1); }
    static String text(byte[] bytes) { return bytes == null ? null : new String(bytes, ISO_8859_1); }
}
