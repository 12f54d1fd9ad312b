import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.*;
import java.util.concurrent.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.*;
import org.apache.flink.types.Row;
import org.apache.flink.util.CloseableIterator;
import org.apache.flink.util.ExceptionUtils;
import org.apache.fluss.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.fluss.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** Runs one statement from each line of its input. Each job gets a mini cluster in this process. */
public class Flink {
    static final ObjectMapper JSON = new ObjectMapper();
    static final int PATIENCE_SECONDS = 120;

    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        for (String key : List.of("rest.address", "rest.bind-address", "jobmanager.bind-host",
                "jobmanager.rpc.address", "taskmanager.host", "taskmanager.bind-host")) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("parallelism.default", "1");
        settings.setString("restart-strategy.type", "none");
        // The planner keeps state in the thread that first uses it.
        ExecutorService thread = Executors.newSingleThreadExecutor();
        TableEnvironment flink = thread.submit(() -> TableEnvironment.create(settings)).get();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            JsonNode request = JSON.readTree(line);
            Map<String, Object> reply = new HashMap<>();
            try {
                Future<List<String>> rows = thread.submit(() -> run(flink, request));
                reply.put("Ok", rows.get(PATIENCE_SECONDS, TimeUnit.SECONDS));
            } catch (ExecutionException | TimeoutException error) {
                String trace = ExceptionUtils.stringifyException(error);
                reply.put("Err", trace.replaceAll("\n\t.*", ""));
            }
            System.out.println(JSON.writeValueAsString(reply));
        }
        System.exit(0);
    }

    /** An INSERT gives no rows, but is waited for. With no row asked for, it runs on. */
    static List<String> run(TableEnvironment flink, JsonNode request) throws Exception {
        TableResult result = flink.executeSql(request.get("sql").asText());
        List<String> rows = new ArrayList<>();
        int wanted = request.get("rows").asInt();
        if (wanted > 0 && request.get("sql").asText().startsWith("INSERT")) {
            result.await();
        } else if (wanted > 0) {
            try (CloseableIterator<Row> all = result.collect()) {
                while (rows.size() < wanted && all.hasNext()) {
                    rows.add(all.next().toString());
                }
            }
        }
        return rows;
    }
}
