//! The gauges for Prometheus, which are counted from the cached statuses at each scrape. Their
//! labels name Engines and never Tables, so a thousand Tables cost no more series than one.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::{
    context::Context,
    runtime::{Cached, Key, Kind, Store},
};
use crate::{
    api::{ConditionType, Conditions, TableStatus},
    schema::Deletion,
};

const GAUGES: [(&str, &str); 12] = [
    ("safe_to_restart", "Whether that condition is true"),
    ("engines", "Engines, by the condition that is true"),
    ("engine_fault", "Engines that are not Ready, by reason"),
    ("drifted_tables", "Tables whose condition Drifted is true"),
    ("findings", "Faults that are not being repaired, by kind"),
    ("tables", "Tables, by the condition that is true"),
    ("pending_leaders", "Buckets without a proven leader"),
    ("pending_leader_age_seconds", "The longest that a Table has had such a bucket"),
    ("deletions", "Drops that not every server has proven"),
    ("deletion_age_seconds", "The age of the oldest such drop"),
    ("jobs", "AlterJobs, by phase"),
    ("job_age_seconds", "The longest that an unfinished job in that phase has existed"),
];

pub struct StatusGauges(pub Arc<Context>);

type Labels = Vec<(&'static str, String)>;

/// The values of all series, while one scrape adds them up.
struct Tally<'a> {
    context: &'a Context,
    series: BTreeMap<(&'static str, Labels), u64>,
}

impl Tally<'_> {
    fn add(&mut self, gauge: &'static str, labels: Labels, count: usize) {
        *self.series.entry((gauge, labels)).or_default() += count as u64;
    }

    /// Raises the series to the time that has passed `since`, so that it ends at the greatest age.
    fn age(&mut self, gauge: &'static str, labels: Labels, since: Option<Timestamp>) {
        let age = since.map(|since| self.context.runtime.clock.elapsed_since(since).as_secs());
        let oldest = self.series.entry((gauge, labels)).or_default();
        *oldest = age.unwrap_or_default().max(*oldest);
    }

    /// Returns the `engine` label. It is empty for an Engine that does not exist, or anyone could
    /// create any number of series by making up names.
    fn label(&self, engine: Option<&Key>) -> Labels {
        let key = engine.filter(|key| self.context.engines.get(key).is_some());
        vec![("engine", key.map(|key| key.to_string()).unwrap_or_default())]
    }

    fn conditions(&mut self, gauge: &'static str, engine: &Labels, conditions: &Conditions) {
        use ConditionType::{Ready, Reconciling, Stalled};
        let holding = [Ready, Stalled]
            .into_iter()
            .find(|kind| conditions.is_true(*kind))
            .unwrap_or(Reconciling);
        for kind in [Ready, Reconciling, Stalled] {
            self.add(gauge, with(engine, "condition", kind), usize::from(kind == holding));
        }
    }

    fn ledger(&mut self, engine: &Labels, ledger: &[Deletion]) {
        self.add("deletions", engine.clone(), ledger.len());
        self.age(
            "deletion_age_seconds",
            engine.clone(),
            ledger.iter().map(|entry| entry.since).min(),
        );
    }

    fn count_engines(&mut self) {
        for_each(&self.context.engines, |_, engine| {
            let labels = vec![("engine", Key::of(&engine.metadata).to_string())];
            let status = engine.status.clone().unwrap_or_default();
            self.conditions("engines", &labels, &status.conditions);
            if let Some(ready) = status.conditions.get(ConditionType::Ready)
                && ready.status != "True"
            {
                self.add(
                    "engine_fault",
                    [labels.clone(), vec![("reason", ready.reason.clone())]].concat(),
                    1,
                );
            }
            for (kind, count) in &status.finding_counts {
                self.add(
                    "findings",
                    [labels.clone(), vec![("kind", kind.clone())]].concat(),
                    *count,
                );
            }
            if let Some(condition) = status.conditions.get(ConditionType::SafeToRestart) {
                self.add(
                    "safe_to_restart",
                    labels.clone(),
                    usize::from(condition.status == "True"),
                );
            }
            self.ledger(&labels, &status.deletions);
        });
    }

    fn count_tables(&mut self) {
        // Tables at rest only add to their Engine's count of Ready Tables, so they need not be
        // decoded. Each Engine's first Table is decoded anyway, to create the other series.
        let mut at_rest = BTreeMap::<Key, usize>::new();
        for_each(&self.context.tables, |table, summary| {
            if summary.is_at_rest
                && !summary.is_drifted
                && let Some(count) = at_rest.get_mut(&summary.engine)
            {
                *count += 1;
                return;
            }
            at_rest.entry(summary.engine.clone()).or_default();
            let status = table.decode().ok().and_then(|table| table.status);
            self.table(&self.label(Some(&summary.engine)), &status.unwrap_or_default());
        });
        for (engine, count) in at_rest {
            self.add(
                "tables",
                with(&self.label(Some(&engine)), "condition", ConditionType::Ready),
                count,
            );
        }
    }

    fn table(&mut self, engine: &Labels, status: &TableStatus) {
        let leaders =
            status.conditions.get(ConditionType::LeadersActive).filter(|it| it.status == "False");
        let pending =
            leaders.and(status.buckets).map_or(0, |count| count.total.saturating_sub(count.active));
        self.conditions("tables", engine, &status.conditions);
        let is_drifted = status.conditions.is_true(ConditionType::Drifted);
        self.add("drifted_tables", engine.clone(), usize::from(is_drifted));
        self.add("pending_leaders", engine.clone(), pending);
        self.age(
            "pending_leader_age_seconds",
            engine.clone(),
            leaders.map(|it| it.last_transition_time.0),
        );
        self.ledger(engine, &status.ledger);
    }

    fn count_jobs(&mut self) {
        for_each(&self.context.jobs, |_, summary| {
            let table = self.context.tables.get(&summary.table);
            let engine = table.as_ref().and_then(|table| Some(&table.summary()?.engine));
            let labels = with(&self.label(engine), "phase", summary.phase);
            self.add("jobs", labels.clone(), 1);
            if !summary.phase.is_final() {
                self.age("job_age_seconds", labels, summary.created_at);
            }
        });
    }
}

/// Calls `visit` with each resource that decodes.
fn for_each<K: Kind>(store: &Store<K>, mut visit: impl FnMut(&Cached<K>, &K::Summary)) {
    store.for_each(|object| {
        if let Some(summary) = object.summary() {
            visit(object, summary);
        }
    });
}

fn with(labels: &Labels, name: &'static str, value: impl fmt::Debug) -> Labels {
    [labels.clone(), vec![(name, format!("{value:?}"))]].concat()
}

impl Collector for StatusGauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut tally = Tally { context: &self.0, series: BTreeMap::new() };
        tally.count_engines();
        tally.count_tables();
        tally.count_jobs();
        for (name, help) in GAUGES {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for ((_, labels), value) in tally.series.iter().filter(|((gauge, _), _)| *gauge == name)
            {
                gauge.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for StatusGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StatusGauges")
    }
}
