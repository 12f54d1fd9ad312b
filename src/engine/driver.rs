//! The connection to one engine. Callers that need what only one engine has match on it.

use std::{ops::Deref, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    catalog::{Catalog, Cluster},
    doris::{Doris, Inspection, TabletHealth},
    error::Result,
    findings::{ClusterReport, RepairScope},
    fluss::{Fluss, ScanFacts, client::ReplicaStatus, scan},
    scanner::{Fingerprint, Subscriptions},
};
use crate::{
    api::Endpoint,
    liveness::Liveness,
    net::{Network, Secrets},
    schema::{DeletionTarget, LiveTable, TablePath},
};

/// The driver of one Engine. It derefs to the [`Catalog`], which has the calls that both engines
/// share.
pub enum Driver {
    Fluss(Box<Fluss>),
    Doris(Box<Doris>),
}

/// A table's definition, together with what its servers say about its replicas.
pub struct Observed<'a> {
    pub live: LiveTable,
    pub replicas: Replicas<'a>,
}

/// The state of a table's replicas. The Fluss variant carries its driver, because Tablekeeper
/// repairs replicas only on Fluss.
pub enum Replicas<'a> {
    Fluss(&'a Fluss, ReplicaStatus),
    Doris(TabletHealth),
}

/// What a scan of the whole cluster leaves for the caller to act on, beside its report.
pub enum EngineFacts<'a> {
    Fluss(Box<ScanFacts>),
    Doris(&'a Doris, Inspection),
}

/// The result of one scan of the whole cluster, and of the repairs that followed it.
pub struct ClusterScan<'a> {
    pub began: Instant,
    pub result: Result<(ClusterReport, EngineFacts<'a>)>,
}

impl Driver {
    /// Builds the driver for `endpoint`. No connection is made until the first call.
    pub fn open(
        endpoint: &Endpoint,
        secrets: Secrets,
        network: Arc<dyn Network>,
        scan_interval: Duration,
        liveness: &Liveness,
    ) -> Self {
        match endpoint {
            Endpoint::Fluss(spec) => {
                Self::Fluss(Fluss::new(spec, secrets, network, scan_interval, liveness).into())
            }
            Endpoint::Doris(spec) => {
                Self::Doris(Doris::new(spec, secrets, network, scan_interval, liveness).into())
            }
        }
    }

    /// Does what [`Catalog::cluster`] does, and looks for the cause if that fails.
    pub async fn reach(&self) -> Result<Cluster> {
        match self {
            Self::Fluss(fluss) => fluss.reach().await,
            Self::Doris(doris) => doris.cluster().await,
        }
    }

    /// Reads the table and checks its replicas. Tables that are observed at the same time share
    /// their calls. Returns `None` only if the engine says that there is no such table.
    pub async fn observe(&self, path: &TablePath) -> Result<Option<Observed<'_>>> {
        Ok(match self {
            Self::Fluss(fluss) => {
                fluss.observe(path).await?.map(|it| Observed::on_fluss(fluss, it))
            }
            Self::Doris(doris) => doris.observe(path).await?.map(Observed::on_doris),
        })
    }

    /// Does what [`Self::observe`] does, for a table that the caller created a moment ago.
    pub async fn observe_created(&self, path: &TablePath) -> Result<Option<Observed<'_>>> {
        match self {
            Self::Fluss(_) => self.observe(path).await,
            Self::Doris(doris) => Ok(doris.observe_created(path).await?.map(Observed::on_doris)),
        }
    }

    /// Observes the table with its definition from the coordinator's cache, which takes no call of
    /// its own. The cache may be a moment old, so no change may depend on the result. Returns
    /// `None` on Doris, which has no such cache, and if the read fails.
    pub async fn observe_cached(&self, path: &TablePath) -> Option<Observed<'_>> {
        let Self::Fluss(fluss) = self else { return None };
        Some(Observed::on_fluss(fluss, fluss.observe_cached(path).await.ok()?))
    }

    pub fn subscriptions(&self) -> &Arc<Subscriptions> {
        match self {
            Self::Fluss(fluss) => fluss.scanner.subscriptions(),
            Self::Doris(doris) => doris.scanner.subscriptions(),
        }
    }

    pub fn set_scan_interval(&self, interval: Duration) {
        match self {
            Self::Fluss(fluss) => fluss.scanner.set_interval(interval),
            Self::Doris(doris) => doris.scanner.set_interval(interval),
        }
    }

    pub fn scan_soon(&self) {
        match self {
            Self::Fluss(fluss) => fluss.scanner.scan_soon(),
            Self::Doris(doris) => doris.scanner.scan_soon(),
        }
    }

    /// Throws away the scans that have begun, so that the next snapshot is younger than this call.
    pub fn discard_scans(&self) {
        match self {
            Self::Fluss(fluss) => fluss.scanner.discard(),
            Self::Doris(doris) => doris.scanner.discard(),
        }
    }

    /// Makes the scans cover every table, and calls `wake` after each. Returns whether there was
    /// no listener before.
    pub fn listen_to_scans(&self, wake: impl Fn() + Send + 'static) -> bool {
        match self {
            Self::Fluss(fluss) => fluss.scanner.listen(wake),
            Self::Doris(doris) => doris.scanner.listen(wake),
        }
    }

    /// Takes the latest scan of the whole cluster, and repairs the faults in it that no Table looks
    /// after. Returns `None` if no new scan ends within `patience`.
    pub async fn repair_cluster<'scope>(
        &self,
        cluster: &Cluster,
        patience: Duration,
        scope: impl FnOnce() -> RepairScope<'scope>,
    ) -> Option<ClusterScan<'_>> {
        Some(match self {
            Self::Fluss(fluss) => {
                let snapshot = fluss.scanner.take_snapshot(patience).await?;
                let began = snapshot.began;
                let result = fluss.repair_cluster(cluster, snapshot, &scope()).await;
                let result =
                    result.map(|(report, facts)| (report, EngineFacts::Fluss(Box::new(facts))));
                ClusterScan { began, result }
            }
            Self::Doris(doris) => {
                let snapshot = doris.scanner.take_snapshot(patience).await?;
                let began = snapshot.began;
                let result = doris.inspect(snapshot, &scope(), patience).await;
                let result = result.map(|(report, rest)| (report, EngineFacts::Doris(doris, rest)));
                ClusterScan { began, result }
            }
        })
    }

    /// Whether any part of the target is still in the catalog.
    pub async fn is_alive(&self, target: &DeletionTarget) -> Result<bool> {
        match self {
            Self::Fluss(fluss) => fluss.deletions.is_alive(target).await,
            Self::Doris(doris) => {
                let live = doris.describe(&target.path).await?;
                Ok(live.is_some_and(|table| table.id == target.table_id))
            }
        }
    }
}

impl Deref for Driver {
    type Target = dyn Catalog;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Fluss(fluss) => fluss.as_ref(),
            Self::Doris(doris) => doris.as_ref(),
        }
    }
}

impl<'a> Observed<'a> {
    fn on_fluss(fluss: &'a Fluss, (live, status): (LiveTable, ReplicaStatus)) -> Self {
        Self { live, replicas: Replicas::Fluss(fluss, status) }
    }

    fn on_doris((live, health): (LiveTable, TabletHealth)) -> Self {
        Self { live, replicas: Replicas::Doris(health) }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        match &self.replicas {
            Replicas::Fluss(_, status) => scan::fingerprint(status),
            Replicas::Doris(health) => health.fingerprint(),
        }
    }
}
