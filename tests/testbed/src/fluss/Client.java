import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.fluss.client.Connection;
import org.apache.fluss.client.ConnectionFactory;
import org.apache.fluss.client.admin.Admin;
import org.apache.fluss.client.admin.OffsetSpec;
import org.apache.fluss.client.lookup.LookupResult;
import org.apache.fluss.client.lookup.Lookuper;
import org.apache.fluss.client.table.Table;
import org.apache.fluss.client.table.scanner.ScanRecord;
import org.apache.fluss.client.table.scanner.log.LogScanner;
import org.apache.fluss.client.table.writer.AppendWriter;
import org.apache.fluss.client.table.writer.UpsertWriter;
import org.apache.fluss.cluster.rebalance.*;
import org.apache.fluss.config.Configuration;
import org.apache.fluss.config.cluster.*;
import org.apache.fluss.metadata.*;
import org.apache.fluss.row.*;
import org.apache.fluss.security.acl.*;
import org.apache.fluss.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.fluss.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.fluss.types.DataTypes;

/** Runs one JSON command from each line of its input, on a connection that has cached nothing. */
public class Client {
    static final ObjectMapper JSON = new ObjectMapper();
    static final ExecutorService THREADS = Executors.newCachedThreadPool();
    static final int PATIENCE_SECONDS = 120;
    static Traffic traffic;

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            JsonNode request = JSON.readTree(line);
            Map<String, Object> reply = new HashMap<>();
            boolean mayFail = request.get("command").asText().equals("offer");
            try {
                Future<Object> result = THREADS.submit(() -> connectAndRun(request));
                reply.put("result", result.get(mayFail ? 10 : PATIENCE_SECONDS, TimeUnit.SECONDS));
            } catch (ExecutionException | TimeoutException error) {
                error.printStackTrace();
                reply.put(mayFail ? "result" : "error", mayFail ? null : error.toString());
            }
            System.out.println(JSON.writeValueAsString(reply));
        }
        System.exit(0);
    }

    static Object connectAndRun(JsonNode request) throws Exception {
        Configuration settings = new Configuration();
        settings.setString("bootstrap.servers", request.get("bootstrap").asText());
        String acks = request.path("acks").asText("all");
        settings.setString("client.writer.acks", acks);
        settings.setString("client.writer.enable-idempotence", "" + acks.equals("all"));
        if (request.has("retries")) {
            settings.setString("client.writer.retries", request.get("retries").asText());
        }
        Connection connection = ConnectionFactory.createConnection(settings);
        try {
            return new Client(connection, request).run();
        } finally {
            // Closing takes seconds.
            THREADS.submit((Callable<Void>) () -> { connection.close(); return null; });
        }
    }

    final Connection connection;
    final Admin admin;
    final JsonNode request;
    final TablePath path;

    Client(Connection connection, JsonNode request) {
        this.connection = connection;
        this.admin = connection.getAdmin();
        this.request = request;
        this.path = TablePath.of(text("database"), text("table"));
    }

    String text(String field) {
        return request.get(field).asText();
    }

    Object run() throws Exception {
        return switch (text("command")) {
            case "create" -> create();
            case "drop" -> admin.dropTable(path, false).get();
            case "reset" -> reset();
            case "addPartition" -> admin.createPartition(path, partition(), false).get();
            case "dropPartition" -> admin.dropPartition(path, partition(), false).get();
            case "grant" -> grant();
            case "allow" -> allow();
            case "configure" -> configure();
            case "drain" -> drain();
            case "moveLead" -> rebalanceWithout(GoalType.LEADER_DISTRIBUTION);
            case "churn" -> churn();
            case "startTraffic" -> (traffic = new Traffic(this)).start();
            case "stopTraffic" -> traffic.stop(connection.getTable(path));
            case "addColumn" -> alter(TableChange.addColumn(
                    text("name"), DataTypes.STRING(), null, TableChange.ColumnPosition.last()));
            case "setProperty" -> alter(TableChange.set(text("key"), text("value")));
            case "describe" -> describeIfThere();
            case "write" -> write(connection.getTable(path)).size();
            case "offer" -> offer(connection.getTable(path));
            case "read" -> read(connection.getTable(path));
            default -> throw new IllegalArgumentException("unknown command");
        };
    }

    Object create() throws Exception {
        admin.createDatabase(path.getDatabaseName(), DatabaseDescriptor.EMPTY, true).get();
        byte[] descriptor = text("descriptor").getBytes(StandardCharsets.UTF_8);
        return admin.createTable(path, TableDescriptor.fromJsonBytes(descriptor), false).get();
    }

    Object reset() throws Exception {
        if (request.get("isTagged").asBoolean()) {
            admin.removeServerTag(List.of(0, 1, 2), ServerTag.PERMANENT_OFFLINE).get();
        }
        if (admin.listRebalanceProgress(null).get().isPresent()) {
            admin.cancelRebalance(null).get();
        }
        for (String database : admin.listDatabases().get()) {
            if (!database.equals("fluss")) {
                admin.dropDatabase(database, true, true).get();
            }
        }
        return null;
    }

    Object grant() throws Exception {
        admin.createDatabase(text("granted"), DatabaseDescriptor.EMPTY, true).get();
        FlussPrincipal user = new FlussPrincipal(text("user"), "User");
        AccessControlEntry all = new AccessControlEntry(user, "*", OperationType.ALL, PermissionType.ALLOW);
        AclBinding binding = new AclBinding(Resource.database(text("granted")), all);
        return admin.createAcls(List.of(binding)).all().get();
    }

    Object allow() throws Exception {
        String[] names = text("on").split("\\.");
        Resource resource = text("on").isEmpty() ? Resource.cluster()
                : names.length == 1 ? Resource.database(names[0]) : Resource.table(names[0], names[1]);
        FlussPrincipal user = new FlussPrincipal(text("user"), "User");
        List<AclBinding> bindings = new ArrayList<>();
        for (JsonNode name : request.get("operations")) {
            OperationType operation = OperationType.valueOf(name.asText());
            bindings.add(new AclBinding(resource, new AccessControlEntry(user, "*", operation, PermissionType.ALLOW)));
        }
        return admin.createAcls(bindings).all().get();
    }

    Object configure() throws Exception {
        List<AlterConfig> changes = new ArrayList<>();
        request.get("settings").fields().forEachRemaining(setting -> changes.add(
                new AlterConfig(setting.getKey(), setting.getValue().asText(), AlterConfigOpType.SET)));
        return admin.alterClusterConfigs(changes).get();
    }

    PartitionSpec partition() {
        return new PartitionSpec(Map.of("region", text("partition")));
    }

    String rebalanceWithout(GoalType goal) throws Exception {
        admin.addServerTag(List.of(request.get("server").asInt()), ServerTag.PERMANENT_OFFLINE).get();
        return admin.rebalance(List.of(goal)).get();
    }

    Object drain() throws Exception {
        List<Integer> servers = List.of(request.get("server").asInt());
        String id = rebalanceWithout(GoalType.REPLICA_DISTRIBUTION);
        while (admin.listRebalanceProgress(id).get().get().status() != RebalanceStatus.COMPLETED) {
            Thread.sleep(100);
        }
        return admin.removeServerTag(servers, ServerTag.PERMANENT_OFFLINE).get();
    }

    Object churn() throws Exception {
        admin.createDatabase(path.getDatabaseName(), DatabaseDescriptor.EMPTY, true).get();
        Schema schema = Schema.newBuilder()
                .column("id", DataTypes.BIGINT()).column("note", DataTypes.STRING()).build();
        TableDescriptor descriptor = TableDescriptor.builder()
                .schema(schema).distributedBy(1).property("table.replication.factor", "3").build();
        Queue<Long> dropped = new ConcurrentLinkedQueue<>();
        Map<String, Long> living = new ConcurrentHashMap<>();
        List<Future<Object>> threads = new ArrayList<>();
        for (int thread = 0; thread < request.get("threads").asInt(); thread++) {
            TablePath table = TablePath.of(path.getDatabaseName(), "churn" + thread);
            threads.add(THREADS.submit(() -> {
                for (int left = request.get("rounds").asInt(); ; left--) {
                    admin.createTable(table, descriptor, false).get();
                    long id = admin.getTableInfo(table).get().getTableId();
                    if (left == 1) {
                        return living.put(table.getTableName(), id);
                    }
                    Thread.sleep(ThreadLocalRandom.current().nextInt(400));
                    admin.dropTable(table, false).get();
                    dropped.add(id);
                }
            }));
        }
        for (Future<Object> thread : threads) {
            thread.get();
        }
        return List.of(dropped, living);
    }

    Object alter(TableChange change) throws Exception {
        return admin.alterTable(path, List.of(change), false).get();
    }

    Object describeIfThere() throws Exception {
        try {
            return describe();
        } catch (ExecutionException failure) {
            if (admin.tableExists(path).get()) {
                throw failure;
            }
            return null;
        }
    }

    Object describe() throws Exception {
        TableInfo table = admin.getTableInfo(path).get();
        List<PartitionInfo> partitions =
                table.isPartitioned() ? admin.listPartitionInfos(path).get() : List.of();
        return Map.of(
                "id", table.getTableId(),
                "descriptor", JSON.readTree(table.toTableDescriptor().toJsonBytes()),
                "partitions", partitions.stream().map(p -> p.getPartitionName()).sorted().toList(),
                "columns", table.getSchema().getColumns().stream()
                        .map(c -> c.getName() + " " + c.getDataType().asSerializableString())
                        .toList());
    }

    List<Long> ids() {
        if (request.has("ids")) {
            return List.of(JSON.convertValue(request.get("ids"), Long[].class));
        }
        long from = request.get("from").asLong();
        return LongStream.range(from, request.get("to").asLong()).boxed().toList();
    }

    /** The id, the partition, a note and a coupon that can be checked, and nulls. */
    GenericRow row(TableInfo table, List<String> columns, long id) {
        GenericRow row = new GenericRow(columns.size());
        row.setField(0, id);
        for (int index = 1; index < columns.size(); index++) {
            if (table.getPartitionKeys().contains(columns.get(index))) {
                row.setField(index, BinaryString.fromString(text("partition")));
            } else if (List.of("note", "coupon").contains(columns.get(index))) {
                row.setField(index, BinaryString.fromString("row " + id));
            }
        }
        return row;
    }

    Object offer(Table table) throws Exception {
        return List.of(table.getTableInfo().getTableId(), write(table));
    }

    /** Gives the rows that were acknowledged. */
    List<Long> write(Table table) throws Exception {
        TableInfo info = table.getTableInfo();
        UpsertWriter upserts = info.hasPrimaryKey() ? table.newUpsert().createWriter() : null;
        AppendWriter appends = info.hasPrimaryKey() ? null : table.newAppend().createWriter();
        List<CompletableFuture<?>> writes = new ArrayList<>();
        Queue<Long> acknowledged = new ConcurrentLinkedQueue<>();
        for (long id : ids()) {
            GenericRow row = row(info, info.getRowType().getFieldNames(), id);
            CompletableFuture<?> write = upserts != null ? upserts.upsert(row) : appends.append(row);
            writes.add(write.thenRun(() -> acknowledged.add(id)));
        }
        try {
            int seconds = request.path("seconds").asInt(PATIENCE_SECONDS - 10);
            CompletableFuture.allOf(writes.toArray(CompletableFuture[]::new))
                    .get(seconds, TimeUnit.SECONDS);
        } catch (TimeoutException | ExecutionException error) {
            error.printStackTrace();
        }
        return List.copyOf(acknowledged);
    }

    long read(Table table) throws Exception {
        TableInfo info = table.getTableInfo();
        int note = info.getRowType().getFieldIndex(request.path("column").asText("note"));
        Set<Long> found = new HashSet<>();
        Consumer<InternalRow> check = row -> {
            if (row != null
                    && !row.isNullAt(note)
                    && row.getString(note).toString().equals("row " + row.getLong(0))) {
                found.add(row.getLong(0));
            }
        };
        if (info.hasPrimaryKey()) {
            Lookuper lookuper = table.newLookup().createLookuper();
            List<CompletableFuture<LookupResult>> lookups = ids().stream()
                    .map(id -> lookuper.lookup(row(info, info.getPrimaryKeys(), id)))
                    .toList();
            lookups.forEach(lookup -> check.accept(lookup.join().getSingletonRow()));
        } else {
            scan(table, check);
        }
        return ids().stream().filter(found::contains).count();
    }

    void scan(Table table, Consumer<InternalRow> visit) throws Exception {
        List<Integer> buckets =
                IntStream.range(0, table.getTableInfo().getNumBuckets()).boxed().toList();
        long left = admin.listOffsets(path, buckets, new OffsetSpec.LatestSpec()).all().get()
                .values().stream().mapToLong(end -> end).sum();
        try (LogScanner scanner = table.newScan().createLogScanner()) {
            buckets.forEach(scanner::subscribeFromBeginning);
            while (left > 0) {
                for (ScanRecord record : scanner.poll(Duration.ofSeconds(1))) {
                    visit.accept(record.getRow());
                    left--;
                }
            }
        }
    }
}

/** Begins operations at a steady pace, whether or not the earlier ones have finished. */
class Traffic {
    final Client client;
    final Table table;
    final ScheduledExecutorService clock = Executors.newScheduledThreadPool(2);
    final List<Long> acknowledged = Collections.synchronizedList(new ArrayList<>());
    /** When each unfinished operation began. */
    final Map<Object, Long> open = new ConcurrentHashMap<>();
    final AtomicLong writes = new AtomicLong(), reads = new AtomicLong();
    final AtomicLong failed = new AtomicLong(), longest = new AtomicLong();

    Traffic(Client client) {
        this.client = client;
        Configuration settings = new Configuration();
        settings.setString("bootstrap.servers", client.text("bootstrap"));
        this.table = ConnectionFactory.createConnection(settings).getTable(client.path);
    }

    Object start() {
        UpsertWriter writer = table.newUpsert().createWriter();
        Lookuper lookuper = table.newLookup().createLookuper();
        clock.scheduleWithFixedDelay(() -> track(() -> {
            long id = 1_000_000 + writes.getAndIncrement();
            GenericRow row = client.row(table.getTableInfo(), List.of("id", "note"), id);
            return writer.upsert(row).thenApply(done -> acknowledged.add(id));
        }), 0, 20, TimeUnit.MILLISECONDS);
        clock.scheduleWithFixedDelay(() -> {
            if (!acknowledged.isEmpty()) {
                reads.incrementAndGet();
                int index = ThreadLocalRandom.current().nextInt(acknowledged.size());
                track(() -> finds(lookuper, acknowledged.get(index)));
            }
        }, 0, 20, TimeUnit.MILLISECONDS);
        return null;
    }

    static CompletableFuture<Boolean> finds(Lookuper lookuper, long id) {
        return lookuper.lookup(GenericRow.of(id)).thenApply(found -> found.getSingletonRow() != null);
    }

    void track(Callable<CompletableFuture<Boolean>> operation) {
        Object key = new Object();
        open.put(key, System.nanoTime());
        CompletableFuture<Boolean> result;
        try {
            result = operation.call();
        } catch (Exception error) {
            result = CompletableFuture.failedFuture(error);
        }
        result.whenComplete((isRight, error) -> end(key, error == null && isRight, error));
    }

    void end(Object key, boolean isRight, Throwable error) {
        Long began = open.remove(key);
        if (began != null) {
            long took = (System.nanoTime() - began) / 1_000_000;
            if (took > longest.getAndAccumulate(took, Math::max)) {
                System.err.println(java.time.LocalTime.now() + " an operation took " + took + " ms");
            }
            if (!isRight && failed.incrementAndGet() < 10) {
                new Exception("an operation failed", error).printStackTrace();
            }
        }
    }

    Object stop(Table anew) throws Exception {
        clock.shutdown();
        for (int tenths = 0; tenths < 600 && !(clock.isTerminated() && open.isEmpty()); tenths++) {
            Thread.sleep(100);
        }
        open.keySet().forEach(key -> end(key, false, null));
        Lookuper lookuper = anew.newLookup().createLookuper();
        List<CompletableFuture<Boolean>> found = List.copyOf(acknowledged).stream()
                .map(id -> finds(lookuper, id).completeOnTimeout(false, 30, TimeUnit.SECONDS))
                .toList();
        return List.of(writes, reads, failed, longest, found.stream().filter(it -> !it.join()).count());
    }
}
