//! Compares a table's logs with how far the lake has come.

use std::collections::BTreeMap;

use super::{
    catalog,
    fluss_client::FlussClient,
    replica_status::{Leadership, ReplicaStatus},
    server_reads,
    server_reads::Offset,
    wire::{
        code,
        messages::{BucketRef, LakeOffset, LakeSnapshotRequest},
    },
};
use crate::{
    engine::error::Result,
    schema::{BucketId, ServerId, TablePath},
};

/// Whether any leader has a row before `end` that the lake lacks.
pub async fn lacks_rows(
    fluss: &FlussClient,
    path: &TablePath,
    status: &ReplicaStatus,
    end: Offset,
) -> Result<bool> {
    let in_lake = match fluss.servers.call(&LakeSnapshotRequest { path: path.into() }).await {
        Err(error) if error.has_code(code::NO_LAKE_SNAPSHOT) => Vec::new(),
        // A snapshot that the coordinator cannot read stops the tiering service too.
        Err(error)
            if error.has_code(code::UNKNOWN) && catalog::is_answering(&fluss.servers).await =>
        {
            Vec::new()
        }
        reply => reply?.buckets,
    };
    let offset = |LakeOffset { partition_id, bucket, offset }| {
        (
            BucketId::from(BucketRef { table_id: status.id.0, partition_id, bucket }),
            offset.unwrap_or_default(),
        )
    };
    let in_lake: BTreeMap<BucketId, i64> = in_lake.into_iter().map(offset).collect();
    let mut by_leader = BTreeMap::<ServerId, Vec<BucketId>>::new();
    for bucket in &status.buckets {
        if let Some(leader) = bucket.servers_that(Leadership::Leads).next() {
            by_leader.entry(leader).or_default().push(bucket.id);
        }
    }
    for (leader, buckets) in by_leader {
        let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(leader)?).await?;
        let ends = server_reads::offsets(fluss, &peer, &buckets, end).await?;
        let lags = |(bucket, end): (&BucketId, &Option<i64>)| {
            *end > Some(in_lake.get(bucket).copied().unwrap_or_default())
        };
        if ends.iter().any(lags) {
            return Ok(true);
        }
    }
    Ok(false)
}
