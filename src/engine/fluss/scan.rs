//! The periodic scan of a Fluss cluster.
//!
//! Each scan asks every replica, and reads every LeaderAndIsr znode. In a large cluster, the
//! coordinator is asked only about the tables whose answers have changed, and about a few more in
//! turn.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    client::{Bucket, FlussClient, ReplicaStatus, catalog, confirm, probe, rebalance},
    leaders::tracker,
    snapshot::{ClusterSnapshot, Listing},
};
use crate::{
    engine::{
        error::Result,
        scanner::{Agenda, Extent, Fingerprint, Scan, Subscriptions},
    },
    schema::{AssignmentId, TablePath},
};

/// A cluster with no more tables than this is probed in full. That takes one Metadata call, which
/// is not worth saving.
const SMALL_CLUSTER: usize = 250;
/// The coordinator is asked about each table about this often, because only it shows that a
/// definition has changed.
const READ_AGAIN_WITHIN: Duration = Duration::from_secs(80);
/// Tables are probed in chunks of this size, which bounds the memory for their definitions.
const TABLES_PER_PROBE: usize = 1000;

/// A table's replica status, and when the coordinator was last asked about it.
#[derive(Clone)]
struct Known {
    status: Arc<ReplicaStatus>,
    fingerprint: Fingerprint,
    read_at: Instant,
}

impl Known {
    fn new(status: ReplicaStatus, read_at: Instant) -> Self {
        Self { fingerprint: fingerprint(&status), status: status.into(), read_at }
    }

    /// A bucket that was probed during its move may have an old assignment beside a new znode, and
    /// no later change of the znode would show that.
    fn is_healthy(&self) -> bool {
        let is_moving = |bucket: &Bucket| {
            let mut isr = bucket.record.iter().flat_map(|record| &*record.isr);
            self.status.has_extra_replicas(bucket)
                || isr.any(|it| !bucket.replicas.contains_key(it))
        };
        self.status.silences.is_empty()
            && !self.fingerprint.has_pending_leader
            && !self.status.buckets.iter().any(is_moving)
    }
}

pub struct FlussScan {
    fluss: Arc<FlussClient>,
    last: LastScan,
}

/// What the last scan of a large cluster found, which the next one only has to confirm.
#[derive(Default)]
struct LastScan {
    listed: Arc<[TablePath]>,
    /// One entry for each listed table, which is `None` unless the table was healthy.
    known: Vec<Option<Known>>,
    at: Option<Instant>,
}

pub fn fingerprint(status: &ReplicaStatus) -> Fingerprint {
    let has_pending_leader =
        status.is_unnoticed || status.buckets.iter().any(|bucket| tracker::leader(bucket).is_err());
    Fingerprint::of(status, has_pending_leader)
}

impl FlussScan {
    pub fn new(fluss: Arc<FlussClient>) -> Self {
        Self { fluss, last: LastScan::default() }
    }
}

#[async_trait]
impl Scan for FlussScan {
    type Snapshot = ClusterSnapshot;

    async fn scan(
        &mut self,
        subscriptions: &Subscriptions,
        extent: Extent,
    ) -> Option<ClusterSnapshot> {
        let began = Instant::now();
        let listing = match extent {
            Extent::Cluster => Some(list(&self.fluss, &self.last.listed).await),
            Extent::Pending | Extent::Subscribed => None,
        };
        let complete = listing.as_ref().and_then(|listing| listing.as_ref().ok());
        let listed = complete.map_or(&[][..], |listing| &listing.tables);
        let agenda = subscriptions.agenda(listed, extent == Extent::Pending);
        let mut results = match complete {
            Some(listing) => self.last.update(&self.fluss, listing, &agenda).await,
            None => probe_all(&self.fluss, Vec::from_iter(&agenda.unlisted)).await,
        };
        subscriptions
            .publish(&agenda, |index| Some(results.get(index)?.as_ref().ok()?.fingerprint));

        results.truncate(listed.len());
        let has_znodes = |known: &Result<Known>| {
            known.as_ref().is_ok_and(|it| it.status.zookeeper_failure.is_none())
        };
        if complete.is_some() && results.iter().all(has_znodes) {
            self.fluss.history.record_whole_scan(began);
        }
        let statuses = results.into_iter().map(|known| known.map(|known| known.status));
        Some(ClusterSnapshot {
            began,
            ended: Instant::now(),
            listing: listing?,
            statuses: statuses.collect(),
        })
    }
}

/// If the tables are still those that were listed `before`, that list is used again. Replacing it at
/// each scan would scatter its names over the heap.
async fn list(fluss: &FlussClient, before: &Arc<[TablePath]>) -> Result<Listing> {
    // ZooKeeper is checked against the coordinator's address, which may have changed.
    fluss.servers.cluster().await?;
    let assignments = fluss.zookeeper.assignment_ids(&fluss.servers).await;
    if let Ok(ids) = &assignments {
        fluss.history.keep_only(ids);
        fluss.bucket_counts.keep_only(ids);
    }
    let plan = rebalance::latest(&fluss.servers).await;
    let tags = rebalance::tags(fluss).await;
    let tables = catalog::tables(&fluss.servers).await?;
    let tables = if *tables == **before { before.clone() } else { tables.into() };
    Ok(Listing { tables, assignments, plan, tags })
}

/// Asks the coordinator about every table. Returns one result for each path.
async fn probe_all(fluss: &FlussClient, paths: Vec<&TablePath>) -> Vec<Result<Known>> {
    let mut all = Vec::with_capacity(paths.len());
    for paths in paths.chunks(TABLES_PER_PROBE) {
        let paths = &Vec::from_iter(paths.iter().copied().cloned());
        let read_at = Instant::now();
        let known = |status: ReplicaStatus| Known::new(status, read_at);
        all.extend(probe::many(fluss, paths).await.into_iter().map(|status| status.map(known)));
    }
    all
}

impl LastScan {
    /// Returns one result for each listed table, and then for each of the agenda's unlisted ones.
    async fn update(
        &mut self,
        fluss: &FlussClient,
        listing: &Listing,
        agenda: &Agenda,
    ) -> Vec<Result<Known>> {
        let paths = listing.tables.iter().chain(&agenda.unlisted);
        if listing.tables.len() <= SMALL_CLUSTER {
            *self = Self::default();
            return probe_all(fluss, paths.collect()).await;
        }
        let mut recalled = self.recall(&listing.tables);
        // A table is probed in full if its subscriber has seen something else since the last scan.
        for subscriber in &agenda.subscribers {
            if let Some(known) = recalled.get_mut(subscriber.index) {
                known.take_if(|known| Some(known.fingerprint.digest) != subscriber.last_digest);
            }
        }
        forget_partitioned(&mut recalled, listing);
        self.forget_oldest(&mut recalled);
        let statuses = Vec::from_iter(recalled.iter().flatten().map(|known| &*known.status));
        let mut still_hold = confirm::confirm(fluss, &statuses).await.into_iter();
        for known in &mut recalled {
            known.take_if(|_| still_hold.next() != Some(true));
        }
        recalled.resize(listing.tables.len() + agenda.unlisted.len(), None);

        let unknown = paths.zip(&recalled).filter(|(_, known)| known.is_none());
        let unknown = Vec::from_iter(unknown.map(|(path, _)| path));
        let mut read = probe_all(fluss, unknown).await.into_iter();
        let mut all = Vec::with_capacity(recalled.len());
        all.extend(recalled.into_iter().map_while(|known| known.map(Ok).or_else(|| read.next())));
        let if_healthy =
            |known: &Result<Known>| known.as_ref().ok().filter(|it| it.is_healthy()).cloned();
        self.known = all.iter().take(self.listed.len()).map(if_healthy).collect();
        all
    }

    /// Takes out what is known of each table. The list is usually the last one, in the same order.
    fn recall(&mut self, listed: &Arc<[TablePath]>) -> Vec<Option<Known>> {
        let known = mem::take(&mut self.known);
        let before = mem::replace(&mut self.listed, listed.clone());
        if Arc::ptr_eq(&before, listed) {
            return known;
        }
        let mut by_path: HashMap<_, _> = before.iter().zip(known).collect();
        listed.iter().map(|path| by_path.remove(path).flatten()).collect()
    }

    /// Forgets the tables that were read longest ago, as many as it takes to get through all of
    /// them within [`READ_AGAIN_WITHIN`].
    fn forget_oldest(&mut self, recalled: &mut [Option<Known>]) {
        let passed = self.at.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        let count = recalled.len() as f64 * passed.div_duration_f64(READ_AGAIN_WITHIN);
        let mut known = Vec::from_iter(recalled.iter_mut().filter(|known| known.is_some()));
        known.sort_by_key(|known| known.as_ref().map(|known| known.read_at));
        for oldest in known.into_iter().take(count.ceil() as usize) {
            *oldest = None;
        }
    }
}

/// Forgets every partitioned table, unless ZooKeeper shows that all partitions are known. No server
/// speaks of a partition that it is not asked about, so only its assignment reveals a new one.
fn forget_partitioned(recalled: &mut [Option<Known>], listing: &Listing) {
    let partitions = recalled.iter().flatten().flat_map(|known| &known.status.partitions);
    let known: HashSet<_> = partitions.map(|partition| partition.id).collect();
    let is_explained = |id: &AssignmentId| match id {
        AssignmentId::Partition(id) => known.contains(id),
        AssignmentId::Table(_) => true,
    };
    if !listing.assignments.as_ref().is_ok_and(|ids| ids.iter().all(is_explained)) {
        for known in recalled {
            known
                .take_if(|it| it.status.buckets.iter().all(|bucket| bucket.id.partition.is_some()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::fluss::fixtures::replica_status, schema::TableId};

    #[test]
    fn each_table_is_recalled_by_its_name_wherever_the_list_has_it() {
        let list = |ids: &[i64]| {
            Arc::from_iter(
                ids.iter().map(|id| TablePath { database: "d".into(), table: format!("t{id}") }),
            )
        };
        let recall = |ids: &[i64]| {
            let known = |id| {
                Known::new(
                    ReplicaStatus { id: TableId(id), ..replica_status(vec![]) },
                    Instant::now(),
                )
            };
            let known = vec![Some(known(1)), None, Some(known(3))];
            let mut memory = LastScan { listed: list(&[1, 2, 3]), known, at: None };
            let recalled = memory.recall(&list(ids));
            assert_eq!(memory.listed, list(ids));
            Vec::from_iter(recalled.into_iter().map(|known| Some(known?.status.id.0)))
        };
        assert_eq!(recall(&[1, 2, 3]), [Some(1), None, Some(3)]);
        assert_eq!(recall(&[3, 2, 1]), [Some(3), None, Some(1)]);
        assert_eq!(recall(&[4, 1, 2]), [None, Some(1), None]);
        assert_eq!(recall(&[3]), [Some(3)]);
    }
}
