//! Checks that earlier sightings still hold, without the coordinator. The order is a survey's.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{
    fluss_client::FlussClient,
    probe::ask,
    replica_status::{Bucket, Leadership, ReplicaStatus},
};
use crate::schema::{BucketId, ServerId};

/// Bounds the memory for answers and records.
const TABLES_AT_ONCE: usize = 5000;

pub async fn confirm(fluss: &FlussClient, replica_statuses: &[&ReplicaStatus]) -> Vec<bool> {
    let mut verdicts = Vec::with_capacity(replica_statuses.len());
    for replica_statuses in replica_statuses.chunks(TABLES_AT_ONCE) {
        let answers = same_answers(fluss, replica_statuses).await;
        let records = same_records(fluss, replica_statuses).await;
        verdicts
            .extend(answers.into_iter().zip(records).map(|(answers, records)| answers && records));
    }
    verdicts
}

fn buckets<'a>(replica_statuses: &[&'a ReplicaStatus]) -> impl Iterator<Item = &'a Bucket> {
    replica_statuses.iter().flat_map(|replica_status| &replica_status.buckets)
}

async fn same_answers(fluss: &FlussClient, replica_statuses: &[&ReplicaStatus]) -> Vec<bool> {
    let asked = Bucket::by_server(buckets(replica_statuses)).into_iter();
    let asked = asked.map(|(server, buckets)| async move {
        Some((server, ask(fluss, server, buckets).await.ok()?))
    });
    let replies: BTreeMap<ServerId, _> = join_all(asked).await.into_iter().flatten().collect();
    let is_same = |replica_status: &ReplicaStatus,
                   id: &BucketId,
                   (server, answer): (&ServerId, &Leadership)| {
        replies.get(server).is_some_and(|(address, answers)| {
            replica_status.addresses.get(server) == Some(address)
                && matches!(answers.get(id), Some(Ok(leads)) if *leads == (*answer == Leadership::Leads))
        })
    };
    let holds = |seen: &&ReplicaStatus| {
        seen.buckets
            .iter()
            .all(|bucket| bucket.replicas.iter().all(|it| is_same(seen, &bucket.id, it)))
    };
    replica_statuses.iter().map(holds).collect()
}

async fn same_records(fluss: &FlussClient, replica_statuses: &[&ReplicaStatus]) -> Vec<bool> {
    let ids = Vec::from_iter(buckets(replica_statuses).map(|bucket| bucket.id));
    let mut versions = fluss.zookeeper.versions(&fluss.servers, &ids).await.map(Vec::into_iter);
    let holds = |seen: &&ReplicaStatus| match &mut versions {
        Ok(versions) => {
            let known = seen.buckets.iter().map(|it| it.record.as_ref().map(|it| it.version));
            let changed = known.zip(versions).filter(|(known, now)| known != now);
            changed.count() == 0 && seen.records_unread.is_none()
        }
        Err(why) => seen.records_unread == Some(why.clone().into()),
    };
    replica_statuses.iter().map(holds).collect()
}
