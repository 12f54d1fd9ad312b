//! One Doris cluster: its sessions, its scanner and its repair.

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    checks::Inspector,
    client::{
        backends, catalog,
        catalog::{Listed, TableRow},
        ddl, describe,
        describe::Described,
        health::{TabletHealth, Tablets, Unchecked},
        pool::{Pool, is_denial},
        views, without_admin,
    },
    dialect::{DorisDialect, properties, release::NameCase},
    restart::RestartCheck,
    scan,
    scan::{Definitions, DorisScan, DorisSnapshot, Probed},
    stuck_state::{Resets, StuckTable},
};
use crate::{
    api::DorisSpec,
    engine::{
        catalog::{Applied, Catalog, Cluster, Inventory, Requester, Shortage},
        error::{EngineError, Result},
        findings::{ClusterReport, RepairScope},
        scanner::Scanner,
    },
    liveness::Liveness,
    net::{Batcher, Network, Secrets},
    schema::{Change, Definition, DeletionTarget, Dialect, LiveTable, Owner, TablePath, View},
    status::{Reason, StatusMessage},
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
    restart_check: tokio::sync::Mutex<RestartCheck>,
}

/// What a scan of the whole cluster leaves for the caller, beside its report.
pub struct Inspection {
    /// The caller resets these tables. It first makes a conditional write to Kubernetes, which
    /// fails if its view is out of date.
    pub stuck: Vec<StuckTable>,
    /// The error says why the restart of a backend is not proven safe.
    pub safety: Result<(), StatusMessage>,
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
            restart_check: Default::default(),
        }
    }

    pub async fn observe(&self, path: &TablePath) -> Result<Option<(LiveTable, TabletHealth)>> {
        let probe_all =
            |paths: Vec<TablePath>| async move { scan::probe(&self.pool, &paths).await };
        let probed =
            self.probes.ask(path.clone(), probe_all).await.ok_or_else(EngineError::cut_short)??;
        let Some(Probed { listed, tablets }) = probed else { return Ok(None) };
        let described =
            describe::describe(&mut self.pool.session().await?, path, listed.clone()).await?;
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
        let described = describe::describe(&mut session, path, listed.clone()).await?;
        let entry = listed.1.with_indexes_of(&described.live.definition);
        let tablets = Tablets { unchecked: Unchecked::of(&session), ..Tablets::default() };
        Ok(Some(self.with_health(path, described, &entry, tablets)))
    }

    fn with_health(
        &self,
        path: &TablePath,
        described: Described,
        entry: &TableRow,
        tablets: Tablets,
    ) -> (LiveTable, TabletHealth) {
        self.definitions.record(path, described.revision);
        (described.live, TabletHealth::new(tablets, entry, Some(described.revision)))
    }

    /// Checks the whole cluster. If many tables have to be read, those
    /// that `patience` leaves no time for wait for the next call.
    pub async fn inspect(
        &self,
        snapshot: DorisSnapshot,
        scope: &RepairScope<'_>,
        patience: Duration,
    ) -> Result<(ClusterReport, Inspection)> {
        let listing = snapshot.listing?;
        if !snapshot.is_by_admin {
            let tables = listing.inventory().tables.len();
            let why = "a check of the backends needs ADMIN_PRIV ON *.*.* for the Engine's user";
            let inspection =
                Inspection { stuck: Vec::new(), safety: Err(Reason::NotProven.because(why)) };
            return Ok((ClusterReport { tables, ..ClusterReport::default() }, inspection));
        }
        let mut inspector = self.inspector.lock().await;
        let (report, stuck) =
            inspector.inspect(&self.pool, &self.resets, &listing, scope, patience).await?;
        let safety = async {
            let mut session = self.pool.session().await?;
            self.restart_check.lock().await.run(&mut session, &listing, &scope.policy).await
        };
        Ok((report, Inspection { stuck, safety: safety.await }))
    }

    /// Resets a stuck table's state, after a last check. Returns the message for an Event.
    pub async fn reset(&self, table: &StuckTable) -> Result<StatusMessage> {
        self.resets.reset(&self.pool, table).await
    }
}

#[async_trait]
impl Catalog for Doris {
    async fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(DorisDialect(self.pool.release().await))
    }

    async fn stored_name(&self, path: &TablePath) -> Result<String> {
        let release = self.pool.release().await;
        if release.name_case == NameCase::Lower {
            return Ok(path.table.to_lowercase());
        } else if release.name_case == NameCase::Exact || !self.exists(path).await? {
            return Ok(path.table.clone());
        }
        catalog::stored_name(&mut self.pool.session().await?, path).await
    }

    async fn cluster(&self) -> Result<Cluster> {
        let mut session = self.pool.session().await?;
        // Nothing works without this read. It is tried here, so that the Engine reports its failure.
        catalog::databases(&mut session).await?;
        let backends = match backends::all(&mut session).await {
            Err(error) if is_denial(&error) => None,
            listed => Some(listed?),
        };
        let alive = backends.iter().flatten().filter(|it| it.is_alive);
        Ok(Cluster {
            version: session.capabilities().version,
            servers: alive.map(|backend| (backend.id, backend.address.clone())).collect(),
            repair_disabled_reason: None,
            unchecked: (!session.is_admin()).then_some(without_admin::UNCHECKED),
            hides_servers: backends.is_none(),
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
        Ok(Some(describe::describe(&mut self.pool.session().await?, path, listed).await?.live))
    }

    async fn views_of(&self, path: &TablePath) -> Result<Vec<View>> {
        views::of(&mut self.pool.session().await?, path).await
    }

    async fn shortage(&self, table: &Definition, cluster: &Cluster) -> Result<Option<Shortage>> {
        const REPLICAS_UNLESS_SET: usize = 3;
        let alive = cluster.servers.len();
        Ok(match (table.replicas, properties::replicas(&table.properties)) {
            _ if self.pool.release().await.is_cloud => None,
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

    async fn create(
        &self,
        path: &TablePath,
        table: &Definition,
        owner: &Owner,
        requester: &mut dyn Requester,
    ) -> Result<Applied> {
        ddl::create(&self.pool, path, table, owner, requester).await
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
