//! Asks a tablet server about its replicas, in public calls that change nothing and that every
//! release has.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    fluss_client::FlussClient,
    wire::{
        Peer, code, failure,
        messages::{
            BucketRef, FetchBucket, FetchLogRequest, FetchTable, ListOffsetsRequest, Request,
        },
    },
};
use crate::{
    engine::error::{EngineError, ErrorKind, Result},
    schema::{BucketId, ServerId},
};

const BUCKETS_PER_CALL: usize = 5000;
/// The follower id of a client. With any other id, a fetch would count as replication.
const CLIENT: i32 = -1;
/// With ACLs, a server says this of a table that its metadata cache lacks, even if it leads there.
const UNCACHED: &str = "does not know this table ID";

/// Whether a read failed because the server has missed the table's UpdateMetadata, or the table has
/// been dropped.
pub fn is_uncached(error: &EngineError) -> bool {
    error.says(UNCACHED)
}

/// Asks whether the server leads each bucket. `buckets` must be sorted, so that a call names each
/// table once.
///
/// A leader answers a fetch beyond its log with "out of range", and any other server with "not
/// here". ListOffsets would not do: followers answer it too.
pub async fn leadership(
    fluss: &FlussClient,
    peer: &Peer,
    buckets: &[BucketId],
) -> Result<BTreeMap<BucketId, Result<bool>>> {
    leadership_and_ends(fluss, peer, buckets, |_, _| ()).await
}

/// Does what [`leadership`] does, and tells `on_end` where each leader's log ends. The text of "out
/// of range" says that.
pub async fn leadership_and_ends(
    fluss: &FlussClient,
    peer: &Peer,
    buckets: &[BucketId],
    mut on_end: impl FnMut(BucketId, i64),
) -> Result<BTreeMap<BucketId, Result<bool>>> {
    let mut answers = Vec::with_capacity(buckets.len());
    for chunk in buckets.chunks(BUCKETS_PER_CALL) {
        let tables = chunk.chunk_by(|a, b| a.table == b.table);
        let tables = tables.filter_map(|buckets| fetch_of(fluss, buckets)).collect();
        for table in
            peer.call(&FetchLogRequest { follower: CLIENT, max_bytes: 1, tables }).await?.tables
        {
            for reply in table.buckets {
                let is_uncached = reply.message.as_ref().is_some_and(|it| it.contains(UNCACHED));
                let leads = match reply.code {
                    None | Some(0 | code::OFFSET_OUT_OF_RANGE) => Ok(true),
                    Some(code::NOT_LEADER_OR_FOLLOWER | code::UNKNOWN_BUCKET) if !is_uncached => {
                        Ok(false)
                    }
                    Some(code) => Err(failure::answered(
                        FetchLogRequest::NAME,
                        code,
                        reply.message.as_deref(),
                    )),
                };
                let id = BucketRef {
                    table_id: table.table_id,
                    partition_id: reply.partition_id,
                    bucket: reply.bucket,
                };
                let id = BucketId::from(id);
                if let Some(end) = reply.message.as_deref().and_then(log_end_in) {
                    on_end(id, end);
                }
                answers.push((id, leads));
            }
        }
    }
    complete(answers.into_iter().collect(), buckets)
}

fn log_end_in(refusal: &str) -> Option<i64> {
    refusal.split_once(" up to ")?.1.split('.').next()?.parse().ok()
}

/// Builds the fetch for `buckets`, which all belong to one table.
fn fetch_of(fluss: &FlussClient, buckets: &[BucketId]) -> Option<FetchTable> {
    let fetch = |id: &BucketId| {
        let BucketRef { partition_id, bucket, .. } = (*id).into();
        let bucket_count = fluss.bucket_counts.of(*id);
        FetchBucket { partition_id, bucket, offset: i64::MAX, max_bytes: 1, bucket_count }
    };
    let table_id = buckets.first()?.table.0;
    Some(FetchTable { table_id, projection: false, buckets: buckets.iter().map(fetch).collect() })
}

/// Which offset of a replica's log to ask for.
#[derive(Clone, Copy)]
pub enum Offset {
    LogEnd,
    HighWatermark,
    /// Where the log ended when the replica began to lead.
    LeaderStart,
    /// The first row that was written at or after this time, or the end of the log if none was.
    Since(Timestamp),
}

/// Reads one offset of each replica, which is `None` if the server does not hold it. The server
/// logs an error for each of those.
pub async fn offsets(
    fluss: &FlussClient,
    peer: &Peer,
    buckets: &[BucketId],
    which: Offset,
) -> Result<BTreeMap<BucketId, Option<i64>>> {
    const ANY_FOLLOWER: i32 = 0;
    const LATEST: i32 = 1;
    const BY_TIME: i32 = 2;
    const LEADER_START: i32 = 3;
    let (follower, offset_type, timestamp) = match which {
        Offset::LogEnd => (ANY_FOLLOWER, LATEST, None),
        Offset::HighWatermark => (CLIENT, LATEST, None),
        Offset::LeaderStart => (ANY_FOLLOWER, LEADER_START, None),
        Offset::Since(time) => (CLIENT, BY_TIME, Some(time.as_millisecond())),
    };
    let mut offsets = BTreeMap::new();
    for group in buckets.chunk_by(|a, b| (a.table, a.partition) == (b.table, b.partition)) {
        let Some(first) = group.first() else { continue };
        let request = ListOffsetsRequest {
            follower,
            offset_type,
            timestamp,
            bucket_count: fluss.bucket_counts.of(*first),
            table_id: first.table.0,
            partition_id: first.partition.map(|id| id.0),
            buckets: group.iter().map(|bucket| bucket.number).collect(),
        };
        for reply in peer.call(&request).await?.buckets {
            let failure =
                failure::of_bucket(ListOffsetsRequest::NAME, reply.code, reply.message.as_deref());
            let offset = match failure {
                Some(error) if failure::disowns_bucket(&error) => None,
                Some(failure) => return Err(failure),
                None => Some(reply.offset.ok_or_else(incomplete)?),
            };
            offsets.insert(BucketId { number: reply.bucket, ..*first }, offset);
        }
    }
    complete(offsets, buckets)
}

/// Does what [`offsets`] does, on the server's socket for probes.
pub async fn offsets_on(
    fluss: &FlussClient,
    server: ServerId,
    buckets: &[BucketId],
    which: Offset,
) -> Result<BTreeMap<BucketId, Option<i64>>> {
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    offsets(fluss, &peer, buckets, which).await
}

/// Keeps exactly the answers that were asked for. It fails if one is missing, since that must not
/// be taken for a "no".
pub fn complete<T>(
    mut answers: BTreeMap<BucketId, T>,
    asked: &[BucketId],
) -> Result<BTreeMap<BucketId, T>> {
    if answers.keys().eq(asked) {
        return Ok(answers);
    }
    asked.iter().map(|bucket| answers.remove_entry(bucket).ok_or_else(incomplete)).collect()
}

fn incomplete() -> EngineError {
    ErrorKind::Failed.because("the server left a bucket out of its reply")
}
