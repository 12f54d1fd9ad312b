import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.*;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.fluss.config.Configuration;
import org.apache.fluss.metrics.*;
import org.apache.fluss.metrics.groups.MetricGroup;
import org.apache.fluss.metrics.reporter.*;

/**
 * Writes the coordinator's gauges to files, under the names that Prometheus would see. Fluss's own
 * reporter cannot be kept to loopback.
 */
public class Gauges implements MetricReporterPlugin, ScheduledMetricReporter {
    final Map<String, Gauge<?>> gauges = new ConcurrentHashMap<>();

    public String identifier() {
        return "files";
    }

    public MetricReporter createMetricReporter(Configuration settings) {
        return this;
    }

    public void notifyOfAddedMetric(Metric metric, String name, MetricGroup group) {
        if (metric instanceof Gauge<?> gauge && group.getLogicalScope(text -> text, '_').equals("coordinator")) {
            gauges.put("fluss_coordinator_" + name, gauge);
        }
    }

    public Duration scheduleInterval() {
        return Duration.ofSeconds(1);
    }

    public void report() {
        try {
            for (var gauge : gauges.entrySet()) {
                Files.writeString(Path.of(gauge.getKey()), String.valueOf(gauge.getValue().getValue()));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public void notifyOfRemovedMetric(Metric metric, String name, MetricGroup group) {}

    public void open(Configuration settings) {}

    public void close() {}
}
