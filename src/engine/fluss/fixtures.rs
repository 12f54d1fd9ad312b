//! Small observations of a Fluss cluster, for tests.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    client::{Bucket, Election, LeaderAndIsr, Leadership, ReplicaStatus, Replication},
    restart::safety::RestartSafety,
};
use crate::{
    plan::fixtures::path,
    schema::{BucketId, Origin, ServerId, TableId},
};

/// A bucket of table 7 on servers 0 to 2, all in sync, with server 0 elected.
pub fn bucket(number: i32, answers: [Leadership; 3]) -> Bucket {
    let election = Some(Election { leader: ServerId(0), epoch: 1 });
    let isr = Arc::new((0..3).map(ServerId).collect());
    Bucket {
        id: BucketId { table: TableId(7), partition: None, number },
        replicas: Arc::new((0..).map(ServerId).zip(answers).collect()),
        election,
        record: Some(LeaderAndIsr { election, isr, bucket_epoch: 1, version: 1 }),
    }
}

pub fn isr_of(bucket: &mut Bucket) -> &mut BTreeSet<ServerId> {
    Arc::make_mut(&mut bucket.record.as_mut().unwrap().isr)
}

pub fn replica_status(buckets: Vec<Bucket>) -> ReplicaStatus {
    ReplicaStatus {
        origin: Origin::default(),
        id: TableId(7),
        revision: 0,
        partitions: Vec::new(),
        buckets,
        addresses: Default::default(),
        silences: Default::default(),
        zookeeper_failure: None,
        min_in_sync: Some(1),
        is_unnoticed: false,
        upkeep: None,
        replication: Replication { factor: Some(3), has_early_acks: false },
    }
}

/// Returns the restart safety of a cluster with one bucket, which is healthy before `change`.
pub fn safety_of(change: impl FnOnce(&mut Bucket), awaits_restart: bool) -> RestartSafety {
    let mut bucket =
        bucket(0, [Leadership::Leads, Leadership::DoesNotLead, Leadership::DoesNotLead]);
    let mut safety = RestartSafety::default();
    change(&mut bucket);
    safety.add(&path(), &replica_status(vec![bucket]), awaits_restart);
    safety
}

/// Returns the restart safety of a cluster with one bucket, whose ISR lacks `servers`.
pub fn lacking(servers: &[i64], awaits_restart: bool) -> RestartSafety {
    let shrink = |bucket: &mut Bucket| isr_of(bucket).retain(|server| !servers.contains(&server.0));
    safety_of(shrink, awaits_restart)
}
