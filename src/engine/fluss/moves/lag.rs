//! Checks that every follower keeps up with its leader, before a rebalance moves leaders.
//!
//! Fluss elects any member of the ISR, although a follower stays in it for half a minute after it has
//! stopped copying. The rows that it lacks are then lost, even if a writer with `acks=1` was told that
//! they are stored. Another follower that has them keeps them in place of the new leader's.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::sleep;

use crate::{
    engine::{
        error::Result,
        fluss::{
            client::{Bucket, FlussClient, server_reads, server_reads::Offset},
            snapshot::ClusterSnapshot,
        },
    },
    schema::{BucketId, ServerId},
    status::{Reason, StatusMessage},
};

/// A follower that keeps up has its leader's rows well within this time.
const CATCH_UP: Duration = Duration::from_secs(1);

/// Fails unless every follower soon has the rows that its leader had when this began.
pub async fn require_none(
    fluss: &FlussClient,
    snapshot: &ClusterSnapshot,
) -> Result<(), StatusMessage> {
    let mut assigned = Bucket::by_server(snapshot.seen().flat_map(|(_, status)| &status.buckets));
    let mut ends = BTreeMap::<BucketId, (ServerId, i64)>::new();
    for (server, buckets) in &mut assigned {
        buckets.sort();
        let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(*server)?).await?;
        let record = |bucket: BucketId, end: i64| _ = ends.insert(bucket, (*server, end));
        server_reads::leadership_and_ends(fluss, &peer, buckets, record).await?;
    }
    for (server, mut buckets) in assigned {
        buckets
            .retain(|id| ends.get(id).is_some_and(|(leader, end)| *leader != server && *end > 0));
        let mut behind = behind(fluss, server, &buckets, &ends).await?;
        if !behind.is_empty() {
            sleep(CATCH_UP).await;
            behind = self::behind(fluss, server, &behind, &ends).await?;
        }
        let Some(bucket) = behind.first() else { continue };
        let table = snapshot.seen().find(|(_, status)| status.id == bucket.table);
        let name = table.map(|(path, it)| format!("{} of table {path}", it.bucket_name(*bucket)));
        return Err(Reason::FollowerBehind.because(format!(
            "server {server} is in the ISR of {} but does not keep up with the leader, so a change \
             of leader could lose acknowledged rows",
            name.unwrap_or_default()
        )));
    }
    Ok(())
}

/// Returns those of `buckets` whose logs on `server` end before their leaders' did.
async fn behind(
    fluss: &FlussClient,
    server: ServerId,
    buckets: &[BucketId],
    leader_ends: &BTreeMap<BucketId, (ServerId, i64)>,
) -> Result<Vec<BucketId>> {
    let mut ends = server_reads::offsets_on(fluss, server, buckets, Offset::LogEnd).await?;
    ends.retain(|bucket, end| *end < leader_ends.get(bucket).map(|(_, end)| *end));
    Ok(ends.into_keys().collect())
}
