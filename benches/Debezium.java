import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.ObjectOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * One timed run of Debezium's embedded engine. Prints a line of JSON.
 *
 * <p>Usage: Debezium FOLDER PORT TABLE ROWS [BINLOG_FILE OFFSET]. Without a position it takes a snapshot. The clocks
 * start when the first rows arrive, which leaves out the JVM's start-up, the connection and the reading of the schema.
 */
public class Debezium {
    private static long wanted, rows, total, start, startCpu;

    public static void main(String[] arguments) throws Exception {
        Path offsets = Path.of(arguments[0], "offsets");
        Files.deleteIfExists(offsets);
        wanted = Long.parseLong(arguments[3]);
        boolean isSnapshot = arguments.length == 4;
        if (!isSnapshot) {
            savePosition(offsets, arguments[4], arguments[5]);
        }

        Properties settings = new Properties();
        settings.put("name", "bench");
        settings.put("topic.prefix", "bench");
        settings.put("connector.class", "io.debezium.connector.mysql.MySqlConnector");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", arguments[1]);
        settings.put("database.user", "root");
        settings.put("database.ssl.mode", "disabled");
        settings.put("database.server.id", "5400");
        settings.put("database.include.list", "bench");
        settings.put("table.include.list", "bench." + arguments[2]);
        settings.put("offset.storage.file.filename", offsets.toString());
        settings.put("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
        settings.put("include.schema.changes", "false");
        // Recovery reads the schema from the server, and then streams from the saved position.
        settings.put("snapshot.mode", isSnapshot ? "initial_only" : "recovery");
        settings.put("snapshot.max.threads", String.valueOf(Runtime.getRuntime().availableProcessors()));
        settings.put("max.batch.size", "8192");
        settings.put("max.queue.size", "32768");
        settings.put("poll.interval.ms", "10");

        // The format Connect hands over Debezium's own records, with no serialization.
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
                .using(settings)
                .using((DebeziumEngine.CompletionCallback) (success, message, error) -> fail(message, error))
                .notifying(Debezium::count)
                .build()
                .run();
    }

    /** Debezium has no setting for where to start, so this writes the file that an earlier run would have left. */
    private static void savePosition(Path offsets, String file, String offset) throws Exception {
        HashMap<byte[], byte[]> saved = new HashMap<>();
        String position = "{\"file\":\"%s\",\"pos\":%s}".formatted(file, offset);
        saved.put("[\"bench\",{\"server\":\"bench\"}]".getBytes(), position.getBytes());
        try (ObjectOutputStream output = new ObjectOutputStream(Files.newOutputStream(offsets))) {
            output.writeObject(saved);
        }
    }

    /** The answer is the number of row images and the sum of their first column. */
    private static void count(
            List<RecordChangeEvent<SourceRecord>> events,
            DebeziumEngine.RecordCommitter<RecordChangeEvent<SourceRecord>> committer)
            throws InterruptedException {
        if (rows == 0) {
            start = System.nanoTime();
            startCpu = cpuNanos();
        }
        for (RecordChangeEvent<SourceRecord> event : events) {
            Struct change = (Struct) event.record().value();
            add(change.getStruct("before"));
            add(change.getStruct("after"));
        }
        if (!events.isEmpty()) {
            committer.markProcessed(events.get(events.size() - 1));
        }
        committer.markBatchFinished();
        if (rows >= wanted) {
            double seconds = (System.nanoTime() - start) / 1e9, cpu = (cpuNanos() - startCpu) / 1e9;
            System.out.printf("{\"seconds\": %s, \"cpu\": %s, \"answer\": [%s, %s]}%n", seconds, cpu, rows, total);
            Runtime.getRuntime().halt(0);
        }
    }

    private static void add(Struct row) {
        if (row != null) {
            rows++;
            total += (Long) row.get(row.schema().fields().get(0));
        }
    }

    private static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static void fail(String message, Throwable error) {
        System.err.printf("Debezium stopped after %d of %d rows: %s %s%n", rows, wanted, message, error);
        Runtime.getRuntime().halt(1);
    }
}
