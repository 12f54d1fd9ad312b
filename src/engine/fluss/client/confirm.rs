//! Checks that the replica statuses of an earlier scan still hold, without asking the coordinator.
//!
//! The replicas are asked first and ZooKeeper second, for the same reason as in a full probe.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{
    fluss_client::FlussClient,
    probe::ask,
    replica_status::{Bucket, Leadership, ReplicaStatus},
};
use crate::schema::ServerId;

/// Tables are checked in chunks of this size, which bounds the memory for answers and znodes.
const TABLES_AT_ONCE: usize = 1000;

/// Returns, for each status, whether the replicas and ZooKeeper still say the same.
pub async fn confirm(fluss: &FlussClient, statuses: &[&ReplicaStatus]) -> Vec<bool> {
    let mut confirmed = Vec::with_capacity(statuses.len());
    for chunk in statuses.chunks(TABLES_AT_ONCE) {
        let answers = same_answers(fluss, chunk).await;
        let znodes = same_znodes(fluss, chunk).await;
        confirmed
            .extend(answers.into_iter().zip(znodes).map(|(answers, znodes)| answers && znodes));
    }
    confirmed
}

fn buckets<'a>(statuses: &[&'a ReplicaStatus]) -> impl Iterator<Item = &'a Bucket> {
    statuses.iter().flat_map(|status| &status.buckets)
}

/// Returns, for each status, whether every replica gives the same answer from the same address.
async fn same_answers(fluss: &FlussClient, statuses: &[&ReplicaStatus]) -> Vec<bool> {
    let assigned = Bucket::by_server(buckets(statuses));
    let calls = assigned.into_iter().map(|(server, buckets)| async move {
        Some((server, ask(fluss, server, buckets).await.ok()?))
    });
    let replies: BTreeMap<ServerId, _> = join_all(calls).await.into_iter().flatten().collect();
    let is_same = |status: &ReplicaStatus, bucket: &Bucket| {
        bucket.replicas.iter().all(|(server, earlier)| {
            let Some((address, answers)) = replies.get(server) else { return false };
            let Some(Ok(leads)) = answers.get(&bucket.id) else { return false };
            let led = *earlier == Leadership::Leads;
            status.addresses.get(server) == Some(address) && *leads == led
        })
    };
    let holds = |status: &&ReplicaStatus| {
        status.buckets.iter().all(|bucket| is_same(status, bucket))
            && status.min_in_sync == fluss.settings.min_in_sync(status.addresses.keys())
    };
    statuses.iter().map(holds).collect()
}

/// Returns, for each status, whether its LeaderAndIsr znodes have the same versions, or cannot be
/// read for the same reason as before.
async fn same_znodes(fluss: &FlussClient, statuses: &[&ReplicaStatus]) -> Vec<bool> {
    let ids = Vec::from_iter(buckets(statuses).map(|bucket| bucket.id));
    let mut versions = fluss.zookeeper.versions(&fluss.servers, &ids).await.map(Vec::into_iter);
    let holds = |status: &&ReplicaStatus| match &mut versions {
        Ok(versions) => {
            let known = status.buckets.iter().map(|it| it.record.as_ref().map(|it| it.version));
            // All tables share `versions`. Counting takes every one of this table's, whereas
            // stopping at the first change would leave some for the next table.
            let changed = known.zip(versions).filter(|(known, now)| known != now);
            changed.count() == 0 && status.zookeeper_failure.is_none()
        }
        Err(why) => status.zookeeper_failure == Some(why.clone().into()),
    };
    statuses.iter().map(holds).collect()
}
