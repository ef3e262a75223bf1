import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.kafka.common.TopicPartition;

/** count10k, on the JSON records of a topic. */
class KafkaCount extends Bench.Count {
    /** These two must match ../connectors.sh. */
    static final String TOPIC = "events";
    static final int PARTITIONS = 4;

    final String brokers;
    final long records;

    KafkaCount(String brokers, long records) {
        super(10_000);
        this.brokers = brokers;
        this.records = records;
    }

    @Override Source<String, ?, ?> source() {
        return KafkaSource.<String>builder().setBootstrapServers(brokers).setTopics(TOPIC).setGroupId("flink")
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(n == records ? OffsetsInitializer.latest() : warmUpEnd())
                .setValueOnlyDeserializer(new KeyField())
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "10000")
                .setProperty("receive.buffer.bytes", "-1")
                // Or a fetch at a partition's end would hold up the others for half a second.
                .setProperty("fetch.max.wait.ms", "10")
                .build();
    }

    OffsetsInitializer warmUpEnd() {
        Map<TopicPartition, Long> ends = new HashMap<>();
        for (int p = 0; p < PARTITIONS; p++) ends.put(new TopicPartition(TOPIC, p), n / PARTITIONS);
        return OffsetsInitializer.offsets(ends);
    }

    /** Checks the whole object, but makes a value only of the field that the job needs. */
    static class KeyField extends AbstractDeserializationSchema<String> {
        static final JsonFactory JSON = new JsonFactory();

        @Override public String deserialize(byte[] value) throws IOException {
            if (Bench.startNanos.get() == 0) Bench.startNanos.compareAndSet(0, System.nanoTime());
            String key = null;
            try (JsonParser parser = JSON.createParser(value)) {
                parser.nextToken();
                for (String field; (field = parser.nextFieldName()) != null; parser.skipChildren()) {
                    parser.nextToken();
                    if (field.equals("key")) key = parser.getText();
                }
            }
            return key;
        }
    }
}
