//! The counters and histograms for Prometheus. No label holds a resource's name or a message, so
//! the number of series is bounded.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Registry, Unit},
};

use crate::status::Reason;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Timings<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;
type ByKind = Family<[(&'static str, String); 1], Counter>;

const REPAIRS: [Reason; 9] = [
    Reason::PartitionCreated,
    Reason::TabletRepairRequested,
    Reason::Evicted,
    Reason::LeaderResent,
    Reason::StopReplicaResent,
    Reason::Recreated,
    Reason::StateReset,
    Reason::StateCleared,
    Reason::Resubmitted,
];
const LEFTOVERS: [Reason; 4] =
    [Reason::Abandoned, Reason::DeletionObsolete, Reason::FilesMayRemain, Reason::Retained];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    /// This is 1 while this process reconciles, and 0 while it is a standby or still starting.
    pub active: Gauge,
    reconciles: Family<Labels<2>, Counter>,
    reconcile_time: Timings<1>,
    engine_calls: Family<Labels<3>, Counter>,
    engine_time: Timings<1>,
    scan_time: Histogram,
    repairs: ByKind,
    leftovers: ByKind,
}

impl Metrics {
    fn new() -> Self {
        let timing = || Histogram::new([0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0]);
        // These series start at 0, because Prometheus sees no increase in one that first appears at
        // 1.
        let at_zero = |reasons: &[Reason]| {
            let family = ByKind::default();
            for reason in reasons {
                _ = family.get_or_create(&[("kind", reason.to_string())]);
            }
            family
        };
        Self {
            active: Gauge::default(),
            reconciles: Family::default(),
            reconcile_time: Family::new_with_constructor(timing),
            engine_calls: Family::default(),
            engine_time: Family::new_with_constructor(timing),
            scan_time: timing(),
            repairs: at_zero(&REPAIRS),
            leftovers: at_zero(&LEFTOVERS),
        }
    }

    pub fn registry(&self) -> Registry {
        let mut all = Registry::with_prefix("tablekeeper");
        all.register("active", "Whether this replica reconciles", self.active.clone());
        all.register(
            "reconciles",
            "Reconciles, by whether they could report",
            self.reconciles.clone(),
        );
        all.register_with_unit(
            "reconcile",
            "Time in a reconcile",
            Unit::Seconds,
            self.reconcile_time.clone(),
        );
        all.register("engine_calls", "Calls to engines", self.engine_calls.clone());
        all.register_with_unit(
            "engine_call",
            "Time in a call to an engine",
            Unit::Seconds,
            self.engine_time.clone(),
        );
        all.register_with_unit(
            "scan",
            "Time in a scan of a whole cluster",
            Unit::Seconds,
            self.scan_time.clone(),
        );
        all.register("repairs", "Repairs that were made", self.repairs.clone());
        all.register(
            "leftovers",
            "Warnings that something may remain in an engine",
            self.leftovers.clone(),
        );
        all
    }

    pub fn reconciled(&self, kind: &'static str, outcome: &'static str, took: Duration) {
        self.reconciles.get_or_create(&[("kind", kind), ("outcome", outcome)]).inc();
        self.reconcile_time.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
    }

    pub fn called(
        &self,
        driver: &'static str,
        call: &'static str,
        outcome: &'static str,
        took: Duration,
    ) {
        self.engine_calls
            .get_or_create(&[("driver", driver), ("call", call), ("outcome", outcome)])
            .inc();
        self.engine_time.get_or_create(&[("driver", driver)]).observe(took.as_secs_f64());
    }

    pub fn scanned(&self, took: Duration) {
        self.scan_time.observe(took.as_secs_f64());
    }

    /// Counts an Event, if it reports a repair or something that may remain in an engine.
    pub fn announced(&self, reason: Reason) {
        for (family, reasons) in [(&self.repairs, &REPAIRS[..]), (&self.leftovers, &LEFTOVERS)] {
            if reasons.contains(&reason) {
                family.get_or_create(&[("kind", reason.to_string())]).inc();
            }
        }
    }
}
