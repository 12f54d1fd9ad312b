//! The driver for Apache Fluss.

mod alter;
mod catalog;
mod control;
mod ddl;
mod descriptor;
mod dialect;
mod flink;
mod probes;
mod purge;
mod resend;
mod servers;
mod survey;
mod types;
mod wire;
mod zookeeper;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

#[cfg(test)]
pub use self::{dialect::FlussDialect, wire::messages};
use self::{servers::Servers, zookeeper::Records};
use super::{Credentials, Driver, Jobs, Network, Purged, ReadAt, Replicas, Result, turns::Turns};
use crate::{
    api,
    decide::resend::{Outcome, Suspect},
    model::{
        Change, Cluster, Definition, DeletionTarget, Dialect, Fate, LiveTable, Owner, ServerId,
        Sighting, TableId, TablePath,
    },
};

pub struct Fluss {
    servers: Servers,
    records: Records,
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
            tables: Turns::default(),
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

    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>> {
        catalog::describe_with_partitions(&self.servers, path).await
    }

    async fn survey(&self, paths: &[TablePath]) -> Vec<Result<Sighting>> {
        survey::survey(self, paths).await
    }

    async fn create(&self, path: &TablePath, table: &Definition, owner: &Owner) -> Result<()> {
        ddl::create(self, path, table, owner).await
    }

    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: &Owner) -> Result<()> {
        ddl::mark(self, path, seen, owner).await
    }

    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
        ddl::alter(self, path, seen, step).await
    }

    async fn drop(&self, path: &TablePath, id: TableId, owner: &Owner) -> Result<()> {
        let _turn = self.tables.take(path).await;
        ddl::drop_table(self, path, id, owner, ReadAt::now()).await
    }
}

#[async_trait]
impl Replicas for Fluss {
    async fn check_records(&self) -> Result<()> {
        self.records.of_buckets(&self.servers, &[]).await.map(|_| ())
    }

    async fn fate(&self, target: &DeletionTarget) -> Result<Fate> {
        purge::fate(self, target).await
    }

    async fn held(&self, server: ServerId, target: &DeletionTarget) -> Result<u32> {
        purge::held(self, server, target).await
    }

    async fn purge(&self, server: ServerId, target: &DeletionTarget) -> Result<Purged> {
        purge::purge(self, server, target).await
    }

    async fn resend(
        &self,
        path: &TablePath,
        seen: &Sighting,
        suspects: &[Suspect],
        quiet: Duration,
    ) -> Vec<Outcome> {
        resend::resend(self, path, seen, suspects, quiet).await
    }

    async fn never_led(&self, path: &TablePath, seen: &Sighting) -> Result<bool> {
        self.records.never_led(&self.servers, path, seen).await
    }

    async fn discard(&self, path: &TablePath, seen: &Sighting, owner: &Owner) -> Result<()> {
        ddl::discard(self, path, seen, owner).await
    }
}
