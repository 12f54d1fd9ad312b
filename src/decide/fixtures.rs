//! Small observations for the tests in this layer.

use super::safety::Safety;
use crate::model::{
    Answer, Bucket, BucketId, Election, Record, ServerId, Sighting, TableId, TablePath,
};

/// A bucket of table 7 on servers 0 to 2, all in sync, with server 0 elected.
pub fn bucket(number: i32, answers: [Answer; 3]) -> Bucket {
    let election = Some(Election { leader: ServerId(0), epoch: 1 });
    let isr = (0..3).map(ServerId).collect();
    Bucket {
        id: BucketId { table: TableId(7), partition: None, number },
        replicas: (0..).map(ServerId).zip(answers).collect(),
        election,
        record: Some(Record { election, isr, bucket_epoch: 1, version: 1 }),
    }
}

pub fn sighting(buckets: Vec<Bucket>) -> Sighting {
    Sighting {
        id: TableId(7),
        revision: 0,
        partitions: Vec::new(),
        buckets,
        addresses: Default::default(),
        silences: Default::default(),
        records_unread: None,
        tablets: None,
    }
}

/// Of a cluster with one healthy bucket, after `change`.
pub fn safety_of(change: impl FnOnce(&mut Bucket), awaits_restart: bool) -> Safety {
    let (mut bucket, mut safety) =
        (bucket(0, [Answer::Leads, Answer::DoesNotLead, Answer::DoesNotLead]), Safety::default());
    change(&mut bucket);
    let path = TablePath { database: "shop".into(), table: "orders".into() };
    safety.add(&path, &sighting(vec![bucket]), awaits_restart);
    safety
}

pub fn lacking(servers: &[i64], awaits_restart: bool) -> Safety {
    let shrink = |bucket: &mut Bucket| {
        bucket.record.as_mut().unwrap().isr.retain(|server| !servers.contains(&server.0))
    };
    safety_of(shrink, awaits_restart)
}
