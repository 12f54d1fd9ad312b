//! Checks that earlier sightings still hold, without the coordinator. The order is a survey's.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{Fluss, survey::ask};
use crate::model::{Answer, Bucket, BucketId, ServerId, Sighting};

/// Bounds the memory for answers and records.
const TABLES_AT_ONCE: usize = 5000;

pub async fn confirm(fluss: &Fluss, sightings: &[&Sighting]) -> Vec<bool> {
    let mut verdicts = Vec::with_capacity(sightings.len());
    for sightings in sightings.chunks(TABLES_AT_ONCE) {
        let answers = same_answers(fluss, sightings).await;
        let records = same_records(fluss, sightings).await;
        verdicts
            .extend(answers.into_iter().zip(records).map(|(answers, records)| answers && records));
    }
    verdicts
}

fn buckets<'a>(sightings: &[&'a Sighting]) -> impl Iterator<Item = &'a Bucket> {
    sightings.iter().flat_map(|sighting| &sighting.buckets)
}

async fn same_answers(fluss: &Fluss, sightings: &[&Sighting]) -> Vec<bool> {
    let asked = Bucket::by_server(buckets(sightings)).into_iter();
    let asked = asked.map(|(server, buckets)| async move {
        Some((server, ask(fluss, server, buckets).await.ok()?))
    });
    let replies: BTreeMap<ServerId, _> = join_all(asked).await.into_iter().flatten().collect();
    let is_same = |sighting: &Sighting, id: &BucketId, (server, answer): (&ServerId, &Answer)| {
        replies.get(server).is_some_and(|(address, answers)| {
            sighting.addresses.get(server) == Some(address)
                && answers.get(id) == Some(&Ok(*answer == Answer::Leads))
        })
    };
    let holds = |seen: &&Sighting| {
        seen.buckets
            .iter()
            .all(|bucket| bucket.replicas.iter().all(|it| is_same(seen, &bucket.id, it)))
    };
    sightings.iter().map(holds).collect()
}

async fn same_records(fluss: &Fluss, sightings: &[&Sighting]) -> Vec<bool> {
    let ids = Vec::from_iter(buckets(sightings).map(|bucket| bucket.id));
    let mut versions = fluss.records.versions(&fluss.servers, &ids).await.map(Vec::into_iter);
    let holds = |seen: &&Sighting| match &mut versions {
        Ok(versions) => {
            let known = seen.buckets.iter().map(|it| it.record.as_ref().map(|it| it.version));
            let changed = known.zip(versions).filter(|(known, now)| known != now);
            changed.count() == 0 && seen.records_unread.is_none()
        }
        Err(why) => seen.records_unread.as_ref() == Some(why),
    };
    sightings.iter().map(holds).collect()
}
