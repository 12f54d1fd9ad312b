//! One Doris cluster: its sessions, its scanner and its repair.

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    checks::Inspector,
    client::{
        backends, catalog,
        catalog::{Described, Listed, TableRow},
        ddl,
        health::{TabletHealth, Tablets},
        pool::Pool,
        views,
    },
    dialect::{DorisDialect, properties},
    scan,
    scan::{Definitions, DorisScan, DorisSnapshot, Probed},
    stuck_state::{Resets, StuckTable},
};
use crate::{
    api::DorisSpec,
    engine::{
        catalog::{Applied, Catalog, Cluster, Inventory, Shortage},
        error::{EngineError, Result},
        findings::{ClusterReport, RepairScope},
        scanner::Scanner,
    },
    liveness::Liveness,
    net::{Batcher, Network, Secrets},
    schema::{Change, Definition, DeletionTarget, Dialect, LiveTable, Owner, TablePath, View},
    status::StatusMessage,
};

pub struct Doris {
    pub pool: Arc<Pool>,
    pub scanner: Scanner<DorisSnapshot>,
    definitions: Arc<Definitions>,
    /// Only the list of a whole database gives a table's state, so concurrent reads share such
    /// lists.
    listings: Batcher<TablePath, Result<Option<Listed>>>,
    probes: Batcher<TablePath, Result<Option<Probed>>>,
    pub resets: Resets,
    inspector: tokio::sync::Mutex<Inspector>,
}

impl Doris {
    pub fn new(
        spec: &DorisSpec,
        secrets: Secrets,
        network: Arc<dyn Network>,
        scan_interval: Duration,
        liveness: &Liveness,
    ) -> Self {
        let pool = Arc::new(Pool::new(spec.clone(), secrets, network));
        let definitions = Arc::<Definitions>::default();
        let scan = DorisScan { pool: pool.clone(), definitions: definitions.clone() };
        Self {
            pool,
            scanner: Scanner::start(scan, scan_interval, liveness),
            definitions,
            listings: Batcher::default(),
            probes: Batcher::default(),
            resets: Resets::default(),
            inspector: Default::default(),
        }
    }

    pub async fn observe(&self, path: &TablePath) -> Result<Option<(LiveTable, TabletHealth)>> {
        let probe_all =
            |paths: Vec<TablePath>| async move { scan::probe(&self.pool, &paths).await };
        let probed =
            self.probes.ask(path.clone(), probe_all).await.ok_or_else(EngineError::cut_short)??;
        let Some(Probed { listed, tablets }) = probed else { return Ok(None) };
        let described =
            catalog::describe(&mut self.pool.session().await?, path, listed.clone()).await?;
        Ok(Some(self.with_health(path, described, &listed.1, tablets)))
    }

    /// Observes a table that was created a moment ago. CREATE TABLE returns only once the tablets
    /// are made, so the table is assumed to be NORMAL and healthy. That spares each creation a list
    /// of its whole database, and the next scan checks it.
    pub async fn observe_created(
        &self,
        path: &TablePath,
    ) -> Result<Option<(LiveTable, TabletHealth)>> {
        let mut session = self.pool.session().await?;
        let Some(listed) = catalog::find_created(&mut session, path).await? else {
            mem::drop(session);
            return self.observe(path).await;
        };
        let described = catalog::describe(&mut session, path, listed.clone()).await?;
        let entry = listed.1.with_indexes_of(&described.live.definition);
        Ok(Some(self.with_health(path, described, &entry, Tablets::default())))
    }

    fn with_health(
        &self,
        path: &TablePath,
        described: Described,
        entry: &TableRow,
        tablets: Tablets,
    ) -> (LiveTable, TabletHealth) {
        let definition = self.definitions.record(path, Some(&described.show_create));
        (described.live, TabletHealth::new(tablets, entry, Some(definition)))
    }

    /// Returns a report of the whole cluster, and the stuck tables that the caller may reset. If
    /// many tables have to be read, those that `patience` leaves no time for wait for the next call.
    pub async fn inspect(
        &self,
        snapshot: DorisSnapshot,
        scope: &RepairScope<'_>,
        patience: Duration,
    ) -> Result<(ClusterReport, Vec<StuckTable>)> {
        let mut inspector = self.inspector.lock().await;
        inspector.inspect(&self.pool, &self.resets, &snapshot.listing?, scope, patience).await
    }

    /// Resets a stuck table's state, after a last check. Returns the message for an Event.
    pub async fn reset(&self, table: &StuckTable) -> Result<StatusMessage> {
        self.resets.reset(&self.pool, table).await
    }
}

#[async_trait]
impl Catalog for Doris {
    fn dialect(&self) -> &'static dyn Dialect {
        &DorisDialect
    }

    async fn cluster(&self) -> Result<Cluster> {
        let mut session = self.pool.session().await?;
        // Nothing works without the privilege for this statement. It is tried here, so that the
        // Engine reports its lack.
        catalog::databases(&mut session).await?;
        let alive = backends::all(&mut session).await?.into_iter().filter(|it| it.is_alive);
        let servers = alive.map(|backend| (backend.id, backend.address)).collect();
        Ok(Cluster {
            version: session.capabilities().version,
            servers,
            repair_disabled_reason: None,
        })
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(catalog::list(&mut self.pool.session().await?).await?.inventory())
    }

    async fn exists(&self, path: &TablePath) -> Result<bool> {
        catalog::exists(&mut self.pool.session().await?, path).await
    }

    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>> {
        let find_all = |paths: Vec<TablePath>| async move {
            let all = async { catalog::find_all(&mut self.pool.session().await?, &paths).await };
            all.await.unwrap_or_else(|error| vec![Err(error); paths.len()])
        };
        let listed = self
            .listings
            .ask(path.clone(), find_all)
            .await
            .ok_or_else(EngineError::cut_short)??;
        let Some(listed) = listed else { return Ok(None) };
        Ok(Some(catalog::describe(&mut self.pool.session().await?, path, listed).await?.live))
    }

    async fn views_of(&self, path: &TablePath) -> Result<Vec<View>> {
        views::of(&mut self.pool.session().await?, path).await
    }

    async fn shortage(&self, table: &Definition, cluster: &Cluster) -> Result<Option<Shortage>> {
        const REPLICAS_UNLESS_SET: usize = 3;
        let alive = cluster.servers.len();
        Ok(match (table.replicas, properties::replicas(&table.properties)) {
            (None, None) if alive < REPLICAS_UNLESS_SET => Some(Shortage::Possible(format!(
                "replicas is not set, and Doris's default of {REPLICAS_UNLESS_SET} needs more than the {alive} live backends"
            ))),
            (None, Some(count)) if count as usize > alive => Some(Shortage::Certain(format!(
                "{} asks for {count} replicas, and the cluster has {alive} live backends",
                properties::ALLOCATION
            ))),
            _ => None,
        })
    }

    async fn create(&self, path: &TablePath, table: &Definition, owner: &Owner) -> Result<Applied> {
        ddl::create(&self.pool, path, table, owner).await
    }

    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: Option<&Owner>) -> Result<()> {
        ddl::mark(&self.pool, path, seen, owner).await
    }

    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
        ddl::alter(&self.pool, path, seen, step).await
    }

    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<Applied> {
        ddl::drop(&self.pool, target, owner).await
    }
}
