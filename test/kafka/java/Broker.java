import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.Uuid;

/**
 * A one-node Apache Kafka on loopback, which ends when the process OWNER does.
 *
 *   Broker DIRECTORY OWNER PORT CONTROLLER_PORT [SETTING=VALUE...]
 */
public class Broker {
    // After a kill, a broker cannot register until its old session has timed out.
    static final String SETTINGS = """
            process.roles=broker,controller node.id=1 controller.listener.names=CONTROLLER
            inter.broker.listener.name=PLAINTEXT auto.create.topics.enable=false
            offsets.topic.num.partitions=1 offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1 transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1 transaction.abort.timed.out.transaction.cleanup.interval.ms=200
            group.initial.rebalance.delay.ms=0 group.min.session.timeout.ms=100
            broker.heartbeat.interval.ms=200 broker.session.timeout.ms=3000
            log.retention.ms=-1 log.cleaner.dedupe.buffer.size=2097152 log.index.size.max.bytes=1048576
            num.network.threads=2 num.io.threads=2 background.threads=2
            """;

    public static void main(String[] args) throws Exception {
        Path directory = Path.of(args[0]), data = directory.resolve("data");
        String file = directory.resolve("server.properties").toString();
        Properties settings = new Properties();

        ProcessHandle.of(Long.parseLong(args[1])).orElseThrow().onExit().thenRun(() -> Runtime.getRuntime().halt(1));
        put(settings, SETTINGS.split("\\s+"));
        put(settings, "log.dirs=" + data, "controller.quorum.voters=1@127.0.0.1:" + args[3],
                "listeners=PLAINTEXT://127.0.0.1:" + args[2]);
        put(settings, Arrays.copyOfRange(args, 4, args.length));
        settings.put("listeners", settings.get("listeners") + ",CONTROLLER://127.0.0.1:" + args[3]);
        try (Writer writer = Files.newBufferedWriter(Path.of(file))) {
            settings.store(writer, null);
        }

        if (!Files.exists(data)) {
            String[] format = {"format", "--config", file, "--cluster-id=" + Uuid.randomUuid()};
            if (kafka.tools.StorageTool.execute(format, System.out) != 0) System.exit(1);
        }
        kafka.Kafka.main(new String[] {file});
    }

    static void put(Properties settings, String... pairs) {
        for (String pair : pairs) settings.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);
    }
}
