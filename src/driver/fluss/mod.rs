//! The driver for Apache Fluss.

mod alter;
mod catalog;
mod confirm;
mod control;
mod ddl;
mod descriptor;
mod dialect;
mod flink;
mod probes;
mod purge;
mod recovery;
mod resend;
mod restate;
mod retention;
mod servers;
mod strays;
mod survey;
mod types;
mod wire;
mod zookeeper;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;

pub use self::dialect::FlussDialect;
#[cfg(test)]
pub use self::wire::{Peer, code, messages};
use self::{recovery::Recoveries, resend::Mode, servers::Servers, zookeeper::Records};
use super::{Credentials, Driver, Jobs, Network, Purged, ReadAt, Replicas, Result, turns::Turns};
use crate::{
    api,
    decide::resend::{Outcome, Suspect},
    model::{
        AssignmentId, BucketId, Change, Cluster, Definition, DeletionTarget, Dialect, Fate, Ground,
        Inventory, LiveTable, Owner, ServerId, Sighting, Stray, TablePath,
    },
};

pub struct Fluss {
    servers: Servers,
    records: Records,
    recoveries: Recoveries,
    /// Changes to one table wait for each other, so that a re-send cannot revive what a drop ends.
    tables: Turns<TablePath>,
}

impl Fluss {
    pub fn new(
        spec: &api::Fluss,
        credentials: Option<Credentials>,
        network: Arc<dyn Network>,
    ) -> Self {
        Self {
            records: Records::new(spec, network.clone()),
            servers: Servers::new(spec.bootstrap.0.clone(), credentials, network),
            recoveries: Recoveries::default(),
            tables: Turns::new(1),
        }
    }
}

#[async_trait]
impl Driver for Fluss {
    fn dialect(&self) -> &'static dyn Dialect {
        &dialect::FlussDialect
    }

    fn replicas(&self) -> Option<&dyn Replicas> {
        Some(self)
    }

    fn jobs(&self) -> Option<&dyn Jobs> {
        None
    }

    async fn cluster(&self) -> Result<Cluster> {
        self.servers.cluster().await
    }

    async fn inventory(&self) -> Result<Inventory> {
        // ZooKeeper is checked against the coordinator's address, which may have changed.
        self.servers.cluster().await?;
        let assignments = self.records.assignment_ids(&self.servers).await;
        assignments.iter().for_each(|ids| self.recoveries.keep_only(ids));
        Ok(Inventory {
            tables: catalog::tables(&self.servers).await?,
            unstored: Vec::new(),
            waiting: Vec::new(),
            assignments,
        })
    }

    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>> {
        catalog::describe_with_partitions(&self.servers, path).await
    }

    async fn survey(&self, paths: &[TablePath]) -> Vec<Result<Sighting>> {
        survey::survey(self, paths).await
    }

    async fn create(&self, path: &TablePath, table: &Definition, owner: &Owner) -> Result<()> {
        ddl::create(self, path, table, owner).await
    }

    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: Option<&Owner>) -> Result<()> {
        ddl::mark(self, path, seen, owner).await
    }

    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
        ddl::alter(self, path, seen, step).await
    }

    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<()> {
        ddl::drop(self, target, owner).await
    }
}

#[async_trait]
impl Replicas for Fluss {
    async fn check_records(&self) -> Result<()> {
        self.records.of_buckets(&self.servers, &[]).await.map(|_| ())
    }

    async fn glance(&self, paths: &[TablePath]) -> Vec<Result<(LiveTable, Sighting)>> {
        survey::glance(self, paths).await
    }

    async fn confirm(&self, sightings: &[&Sighting]) -> Vec<bool> {
        confirm::confirm(self, sightings).await
    }

    async fn explain(&self, ids: &[AssignmentId]) -> Result<BTreeMap<AssignmentId, Stray>> {
        strays::explain(self, ids).await
    }

    async fn has_recovered(&self, server: ServerId, in_sync: &[BucketId]) -> Result<bool> {
        recovery::has_recovered(self, server, in_sync).await
    }

    async fn prepare_restart(&self, server: ServerId, in_sync: &[BucketId]) -> Result<()> {
        recovery::prepare(self, server, in_sync).await
    }

    async fn database_created_at(&self, database: &str) -> Result<Option<Timestamp>> {
        catalog::database_created_at(&self.servers, database).await
    }

    async fn fate(&self, target: &DeletionTarget) -> Result<Fate> {
        purge::fate(self, target).await
    }

    async fn held(&self, server: ServerId, target: &DeletionTarget) -> Result<u32> {
        purge::held(self, server, target).await
    }

    async fn open_logs(
        &self,
        server: ServerId,
        target: &DeletionTarget,
        buckets: &[BucketId],
        may: bool,
    ) -> Result<bool> {
        purge::open_logs(self, server, target, buckets, may).await
    }

    async fn purge(
        &self,
        server: ServerId,
        target: &DeletionTarget,
        ground: Ground,
    ) -> Result<Purged> {
        purge::purge(self, server, target, ground).await
    }

    async fn resend(
        &self,
        path: &TablePath,
        seen: &Sighting,
        suspects: &[Suspect],
        quiet: Duration,
    ) -> Vec<Outcome> {
        resend::resend(self, path, seen, suspects, quiet, Mode::Send).await
    }

    async fn examine(
        &self,
        path: &TablePath,
        seen: &Sighting,
        suspects: &[Suspect],
        quiet: Duration,
    ) -> Vec<Outcome> {
        resend::resend(self, path, seen, suspects, quiet, Mode::Examine).await
    }

    async fn never_led(&self, path: &TablePath, seen: &Sighting) -> Result<bool> {
        self.records.never_led(&self.servers, path, seen).await
    }

    async fn discard(&self, path: &TablePath, seen: &Sighting, owner: &Owner) -> Result<()> {
        ddl::discard(self, path, seen, owner).await
    }
}
