//! Gauges, counted from the cached statuses at each scrape. Their labels name Engines and nothing
//! smaller, so a thousand Tables cost no more series than one.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::{alter_job, context::Context, kubernetes::Key, reach::engine_key};
use crate::{
    api::{ConditionType, Conditions, Table},
    model::Deletion,
};

const GAUGES: [(&str, &str); 10] = [
    ("safe_to_restart", "Whether that condition is true"),
    ("engines", "Engines, by the condition that is true"),
    ("findings", "Faults that are not being mended, by kind"),
    ("tables", "Tables, by the condition that is true"),
    ("pending_leaders", "Buckets without a proven leader"),
    ("pending_leader_age_seconds", "The longest that a Table has had such a bucket"),
    ("deletions", "Drops that not every server has proven"),
    ("deletion_age_seconds", "The age of the oldest such drop"),
    ("jobs", "AlterJobs, by phase"),
    ("job_age_seconds", "The longest that an unfinished job in that phase has existed"),
];

pub struct Census(pub(super) Arc<Context>);

type Labels = Vec<(&'static str, String)>;

struct Tally<'a> {
    context: &'a Context,
    series: BTreeMap<(&'static str, Labels), u64>,
}

impl Tally<'_> {
    fn add(&mut self, gauge: &'static str, labels: Labels, count: usize) {
        *self.series.entry((gauge, labels)).or_default() += count as u64;
    }

    fn age(&mut self, gauge: &'static str, labels: Labels, since: Option<Timestamp>) {
        let age = since.map(|since| self.context.ambient.elapsed_since(since).as_secs());
        let oldest = self.series.entry((gauge, labels)).or_default();
        *oldest = age.unwrap_or_default().max(*oldest);
    }

    /// Empty for an Engine that does not exist, since anyone can make up a name.
    fn engine_of(&self, table: Option<&Table>) -> Labels {
        let key = table.map(engine_key).filter(|key| self.context.engines.get(key).is_some());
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

    fn count(&mut self) {
        let Context { engines, tables, jobs, .. } = self.context;
        engines.for_each(|engine| {
            let labels = vec![("engine", Key::of(&engine.metadata).to_string())];
            let status = engine.status.clone().unwrap_or_default();
            self.conditions("engines", &labels, &status.conditions);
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
        tables.for_each(|table| {
            let (labels, status) =
                (self.engine_of(Some(table)), table.status.clone().unwrap_or_default());
            let leaders = status
                .conditions
                .get(ConditionType::LeadersActive)
                .filter(|it| it.status == "False");
            let pending = leaders
                .and(status.buckets)
                .map_or(0, |count| count.total.saturating_sub(count.active));
            self.conditions("tables", &labels, &status.conditions);
            self.add("pending_leaders", labels.clone(), pending);
            self.age(
                "pending_leader_age_seconds",
                labels.clone(),
                leaders.map(|it| it.last_transition_time.0),
            );
            self.ledger(&labels, &status.ledger);
        });
        jobs.for_each(|job| {
            let table = tables.get(&alter_job::table_key(job));
            let labels = with(
                &self.engine_of(table.as_ref().and_then(|table| table.0.as_ref().ok())),
                "phase",
                job.phase(),
            );
            self.add("jobs", labels.clone(), 1);
            if !job.phase().is_final() {
                self.age(
                    "job_age_seconds",
                    labels,
                    job.metadata.creation_timestamp.as_ref().map(|time| time.0),
                );
            }
        });
    }
}

fn with(labels: &Labels, name: &'static str, value: impl fmt::Debug) -> Labels {
    [labels.clone(), vec![(name, format!("{value:?}"))]].concat()
}

impl Collector for Census {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut tally = Tally { context: &self.0, series: BTreeMap::new() };
        tally.count();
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

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Census")
    }
}
