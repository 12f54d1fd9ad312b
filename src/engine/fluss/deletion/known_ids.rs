//! Remembers the ids of the tables and partitions that scans have seen, to notice when one is gone.

use std::{
    collections::{HashMap, HashSet},
    mem,
    ops::Range,
    sync::Arc,
};

use super::{assignments::Placement, rules};
use crate::{
    engine::fluss::{client::ReplicaStatus, snapshot::ClusterSnapshot},
    schema::{AssignmentId, TablePath},
};

#[derive(Debug, Default)]
pub struct KnownIds(HashMap<AssignmentId, Entry>);

#[derive(Debug)]
struct Entry {
    path: TablePath,
    /// The table's latest status that had this id. The scan keeps the same one, so it costs no memory.
    status: Arc<ReplicaStatus>,
    /// Where the id's buckets are among those of the status.
    buckets: Range<usize>,
    /// Whether the snapshot that `update` is taking in has this id. It is false between calls.
    is_seen: bool,
}

impl KnownIds {
    pub fn has(&self, id: AssignmentId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Takes in a snapshot that lists every table, and returns what has gone since the last one. A
    /// table that could not be read has not gone.
    pub fn update(&mut self, snapshot: &ClusterSnapshot) -> HashMap<AssignmentId, Placement> {
        let unread = snapshot.tables().filter(|(_, status)| status.is_err());
        let unread: HashSet<&TablePath> = unread.map(|(path, _)| path).collect();
        for (path, status) in snapshot.tables() {
            let Ok(status) = status else { continue };
            let mut range = 0..0;
            for buckets in status.buckets.chunk_by(|a, b| a.id.partition == b.id.partition) {
                let Some(first) = buckets.first() else { continue };
                range = range.end..range.end + buckets.len();
                match self.0.get_mut(&first.id.into()) {
                    Some(known) if Arc::ptr_eq(&known.status, status) => known.is_seen = true,
                    _ => {
                        let entry = Entry {
                            path: path.clone(),
                            status: status.clone(),
                            buckets: range.clone(),
                            is_seen: true,
                        };
                        self.0.insert(first.id.into(), entry);
                    }
                }
            }
        }
        let gone =
            self.0.extract_if(|_, it| !mem::take(&mut it.is_seen) && !unread.contains(&it.path));
        gone.map(|(id, entry)| (id, entry.placement())).collect()
    }
}

impl Entry {
    fn placement(&self) -> Placement {
        let Self { path, status, .. } = self;
        let buckets = status.buckets.get(self.buckets.clone()).unwrap_or_default();
        let partition = buckets.first().and_then(|bucket| status.partition(bucket.id.partition));
        let target =
            rules::target_among(buckets, path, status, partition.map(|it| vec![it.clone()]));
        Placement { target, replicas: rules::replica_counts(buckets) }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::{
        engine::{
            error::{EngineError, ErrorKind},
            fluss::{
                client::Leadership,
                fixtures::{bucket, replica_status},
                snapshot::Listing,
            },
        },
        plan::fixtures::path,
        schema::{PartitionId, ServerId, TableId},
    };

    fn snapshot(
        statuses: Vec<(TablePath, Result<Arc<ReplicaStatus>, EngineError>)>,
    ) -> ClusterSnapshot {
        let now = Instant::now();
        let (tables, statuses): (Vec<_>, _) = statuses.into_iter().unzip();
        let tables = tables.into();
        let assignments = Ok(Default::default());
        let listing =
            Ok(Listing { tables, assignments, plan: Ok(None), tags: Ok(Default::default()) });
        ClusterSnapshot { began: now, ended: now, listing, statuses }
    }

    #[test]
    fn an_id_goes_only_when_its_table_is_known_not_to_have_it() {
        let seen = || (path(), Ok(replica_status(vec![bucket(0, [Leadership::Leads; 3])]).into()));
        let unread = (path(), Err(ErrorKind::Busy.because("slow")));
        let mut known_ids = KnownIds::default();
        let mut gone = |statuses| Vec::from_iter(known_ids.update(&snapshot(statuses)));
        assert_eq!([gone(vec![seen()]), gone(vec![seen()]), gone(vec![unread])], [[], [], []]);
        let (id, placement) = gone(vec![]).remove(0);
        assert_eq!((id, placement.replicas.len()), (AssignmentId::Table(TableId(7)), 3));
        assert_eq!(gone(vec![]), []);
    }

    #[test]
    fn a_table_that_has_moved_is_gone_from_its_latest_servers() {
        let before = bucket(0, [Leadership::Leads; 3]);
        let mut after = before.clone();
        after.replicas = Arc::new([(ServerId(9), Leadership::Leads)].into());
        let mut known_ids = KnownIds::default();
        for bucket in [before, after] {
            known_ids.update(&snapshot(vec![(path(), Ok(replica_status(vec![bucket]).into()))]));
        }
        let gone = known_ids.update(&snapshot(vec![]));
        assert_eq!(gone[&AssignmentId::Table(TableId(7))].replicas, [(ServerId(9), 1)].into());
    }

    #[test]
    fn each_partition_is_known_apart_and_under_its_latest_name() {
        let in_partition = |id| {
            let mut bucket = bucket(0, [Leadership::Leads; 3]);
            bucket.id.partition = Some(PartitionId(id));
            bucket
        };
        let seen = |table: &str| {
            let path = TablePath { table: table.into(), ..path() };
            snapshot(vec![(
                path,
                Ok(replica_status(vec![in_partition(1), in_partition(2)]).into()),
            )])
        };
        let mut known_ids = KnownIds::default();
        assert!(
            known_ids.update(&seen("old")).is_empty() && known_ids.update(&seen("new")).is_empty()
        );
        let has = [1, 2, 3].map(|id| known_ids.has(AssignmentId::Partition(PartitionId(id))));
        assert_eq!((has, known_ids.count()), ([true, true, false], 2));
        let gone = known_ids.update(&snapshot(vec![]));
        assert_eq!(Vec::from_iter(gone.values().map(|it| &it.target.path.table)), ["new", "new"]);
    }
}
