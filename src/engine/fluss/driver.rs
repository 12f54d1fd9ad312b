//! One Fluss cluster: its client, its scanner and its repairs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    checks::half_created,
    client::{FlussClient, ReplicaStatus, catalog, create, ddl, probe, settings},
    cluster_repair::{ClusterRepair, ScanFacts},
    deletion::{DeletionRepair, assignments::registered_tables},
    dialect::{FlussDialect, names::IN_LAKE},
    leaders::LeaderRepair,
    round::{FlussReport, ScanRound},
    scan::FlussScan,
    snapshot::ClusterSnapshot,
};
use crate::{
    api::FlussSpec,
    engine::{
        catalog::{Applied, Catalog, Cluster, Inventory, Requester, Shortage},
        error::{EngineError, ErrorKind, Result},
        findings::{ClusterReport, RepairScope},
        scanner::Scanner,
    },
    liveness::Liveness,
    net::{Network, Secrets},
    schema::{Change, Definition, DeletionTarget, Dialect, LiveTable, Owner, TablePath},
};

pub struct Fluss {
    pub client: Arc<FlussClient>,
    pub scanner: Scanner<ClusterSnapshot>,
    pub leaders: LeaderRepair,
    pub deletions: DeletionRepair,
    cluster_repair: tokio::sync::Mutex<ClusterRepair>,
}

impl Fluss {
    pub fn new(
        spec: &FlussSpec,
        secrets: Secrets,
        network: Arc<dyn Network>,
        scan_interval: Duration,
        liveness: &Liveness,
    ) -> Self {
        let client = Arc::new(FlussClient::new(spec, secrets, network));
        Self {
            scanner: Scanner::start(FlussScan::new(client.clone()), scan_interval, liveness),
            leaders: LeaderRepair::new(client.clone()),
            deletions: DeletionRepair::new(client.clone(), liveness),
            cluster_repair: Default::default(),
            client,
        }
    }

    pub async fn observe(&self, path: &TablePath) -> Result<Option<(LiveTable, ReplicaStatus)>> {
        // The definition is read second, so that the next scan reports a change in between.
        let status = probe::one(&self.client, path).await;
        let Some(live) = self.describe(path).await? else { return Ok(None) };
        let status = require_same_table(path, status?, &live)?;
        self.deletions.revivals.record(&status);
        Ok(Some((live, status)))
    }

    pub async fn observe_cached(&self, path: &TablePath) -> Result<(LiveTable, ReplicaStatus)> {
        probe::one_with_definition(&self.client, path).await
    }

    /// Checks the replicas of a table that has just been read.
    pub async fn probe(&self, path: &TablePath, live: &LiveTable) -> Result<ReplicaStatus> {
        require_same_table(path, probe::one(&self.client, path).await?, live)
    }

    /// Drops `owner`'s table, if a new read also shows that none of its buckets has ever had a
    /// leader.
    pub async fn discard(
        &self,
        path: &TablePath,
        seen: &ReplicaStatus,
        owner: &Owner,
    ) -> Result<Applied> {
        ddl::discard(&self.client, path, seen, owner).await
    }

    /// Lists the servers. If no coordinator can be reached, it looks in ZooKeeper for the cause.
    pub async fn reach(&self) -> Result<Cluster> {
        match self.cluster().await {
            Err(error) if error.kind == ErrorKind::Unreachable => {
                let cause = half_created::behind_outage(&self.client).await;
                Err(cause
                    .map_or(error.clone(), |cause| error.kind.because(format!("{error}; {cause}"))))
            }
            listed => listed,
        }
    }

    /// Lists the tables that ZooKeeper has and the Engine's user may not see.
    pub async fn hidden_tables(&self) -> Result<BTreeSet<TablePath>> {
        let before = registered_tables(&self.client).await?;
        let listed = BTreeSet::from_iter(catalog::tables(&self.client.servers).await?);
        // A table that is created or dropped meanwhile is missing from one of the two reads.
        let after = registered_tables(&self.client).await?;
        let lasting = before.into_iter().filter(|(id, _)| after.contains_key(id));
        Ok(lasting.map(|(_, path)| path).filter(|path| !listed.contains(path)).collect())
    }

    pub async fn repair_cluster(
        &self,
        cluster: &Cluster,
        snapshot: ClusterSnapshot,
        scope: &RepairScope<'_>,
    ) -> Result<(ClusterReport, ScanFacts)> {
        let listing = snapshot.listing.as_ref().map_err(EngineError::clone)?;
        let round = ScanRound { cluster, snapshot: &snapshot, listing, scope };
        let awaiting_restart = self.scanner.subscriptions().awaiting_restart();
        let mut repair = self.cluster_repair.lock().await;
        let FlussReport { common, safety, leftovers, moves, .. } =
            repair.run(&self.leaders, &self.deletions, &round, awaiting_restart).await?;
        Ok((common, ScanFacts { safety, leftovers, moves, snapshot }))
    }
}

/// Fails unless the status is of the `live` table. The coordinator answers a probe from its cache,
/// which may still hold an earlier table of that name.
fn require_same_table(
    path: &TablePath,
    status: ReplicaStatus,
    live: &LiveTable,
) -> Result<ReplicaStatus> {
    if status.id == live.id && !status.origin.contradicts(&live.origin) {
        return Ok(status);
    }
    Err(ErrorKind::Busy.because(format!("the coordinator has not caught up with table {path}")))
}

#[async_trait]
impl Catalog for Fluss {
    async fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(FlussDialect(self.client.servers.release().await.ok()))
    }

    async fn cluster(&self) -> Result<Cluster> {
        self.client.cluster().await
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory { tables: catalog::tables(&self.client.servers).await?, unstored: Vec::new() })
    }

    async fn exists(&self, path: &TablePath) -> Result<bool> {
        Ok(catalog::describe(&self.client.servers, path).await?.is_some())
    }

    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>> {
        catalog::describe_with_partitions(&self.client.servers, path).await
    }

    async fn shortage(&self, table: &Definition, _: &Cluster) -> Result<Option<Shortage>> {
        if !FlussDialect::ANY.has_property(table, IN_LAKE, "true") {
            return Ok(None);
        }
        let needs = format!("{IN_LAKE} needs the setting datalake.format on the cluster");
        Ok(match settings::has_lake(&self.client.servers).await? {
            Some(true) => None,
            Some(false) => Some(Shortage::Certain(format!("{needs}, which has no lake"))),
            None => Some(Shortage::Possible(format!("{needs}, whose settings cannot be read"))),
        })
    }

    async fn create(
        &self,
        path: &TablePath,
        table: &Definition,
        owner: &Owner,
        requester: &mut dyn Requester,
    ) -> Result<Applied> {
        create::create(&self.client, path, table, owner, requester).await
    }

    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: Option<&Owner>) -> Result<()> {
        ddl::mark(&self.client, path, seen, owner).await
    }

    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
        ddl::alter(&self.client, path, seen, step).await
    }

    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<Applied> {
        ddl::drop(&self.client, target, owner).await
    }
}
