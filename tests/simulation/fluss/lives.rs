//! Simulates the loss of metadata: ZooKeeper is emptied or restored, or the cluster is rebuilt.

use std::collections::BTreeMap;

use super::{Bucket, Fluss, Happening, SERVERS, Table};
use crate::schema::{AssignmentId, BucketId};

/// What ZooKeeper has lost. Nobody dropped it, and the servers still have its rows.
#[derive(Default)]
pub struct Lost {
    pub buckets: BTreeMap<BucketId, Bucket>,
    /// The rest of the backup that would bring it back, until the cluster has moved on.
    pub backup: Option<Backup>,
}

pub struct Backup {
    tables: BTreeMap<String, Table>,
    database: Option<i64>,
    last_id: i64,
}

fn has_id_from(first: i64, bucket: &BucketId) -> bool {
    bucket.table.0 >= first || bucket.partition.is_some_and(|id| id.0 >= first)
}

impl Fluss {
    /// Takes ZooKeeper back to before the id `first` was issued, and restarts the coordinator. If
    /// `first` is 1, ZooKeeper ends up empty.
    pub fn lose_metadata(&mut self, first: i64) {
        self.trace(format!("ZooKeeper loses everything from id {first} on"));
        self.stop_coordinator();
        let tables = self.tables.clone();
        let database = self.database;
        let last_id = self.last_id;
        self.lost.backup =
            self.lost.buckets.is_empty().then_some(Backup { tables, database, last_id });
        for (name, table) in Vec::from_iter(self.tables.extract_if(.., |_, it| it.id >= first)) {
            self.strand_closed_logs(&name, table.id);
        }
        self.tables.values_mut().for_each(|table| table.partitions.retain(|_, id| *id < first));
        self.lost.buckets.extend(self.buckets.extract_if(.., |id, _| has_id_from(first, id)));
        self.database = database.filter(|_| first > 1);
        self.last_id = last_id.min(first - 1);
        self.start_coordinator();
    }

    /// Brings back what was lost. What has been changed or dropped since stays so.
    pub fn restore_metadata(&mut self) {
        let Some(Backup { tables, database, last_id }) = self.lost.backup.take() else { return };
        self.trace("ZooKeeper is restored".into());
        self.stop_coordinator();
        for (name, old) in tables {
            match self.tables.get_mut(&name) {
                Some(table) => table
                    .partitions
                    .extend(old.partitions.into_iter().filter(|(_, id)| *id > self.last_id)),
                None if old.id > self.last_id => _ = self.tables.insert(name, old),
                None => {}
            }
        }
        let has_table = |_: &BucketId, it: &mut Bucket| self.tables.contains_key(&it.path.table);
        self.buckets.extend(self.lost.buckets.extract_if(.., has_table));
        self.database = database;
        self.last_id = last_id;
        self.start_coordinator();
    }

    /// Puts an empty cluster at the same addresses. The operator sees the same when an Engine is
    /// pointed at another cluster.
    pub fn rebuild(&mut self) {
        SERVERS.into_iter().for_each(|id| self.stop_server(id));
        self.lose_metadata(1);
        self.lost = Lost::default();
        self.tags.clear();
        self.plan = None;
        self.servers.iter_mut().for_each(|server| server.disk.clear());
        SERVERS.into_iter().for_each(|id| self.start_server(id));
    }

    /// Issues the next id. Whoever goes on without the backup has cleared away what had that id
    /// before.
    pub(super) fn issue_id(&mut self, kind: fn(i64) -> AssignmentId) -> i64 {
        self.last_id += 1;
        let id = self.last_id;
        self.lost.backup = None;
        if id <= self.highest_id {
            let is_other =
                |it: &BucketId| it.table.0 != id && it.partition.is_none_or(|it| it.0 != id);
            self.lost.buckets.retain(|bucket, _| is_other(bucket));
            for server in &mut self.servers {
                server.disk.retain(|bucket, _| is_other(bucket));
                server.replicas.retain(|bucket, _| is_other(bucket));
                server.epochs_at_start.retain(|bucket, _| is_other(bucket));
            }
        }
        self.highest_id = self.highest_id.max(id);
        self.happenings.push(Happening::IdIssued(kind(id)));
        id
    }
}
