//! Small observations for the tests in this layer.

use crate::model::{Answer, Bucket, BucketId, Election, Record, ServerId, Sighting, TableId};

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
