//! Notices that a leader's log has become shorter than what was committed.
//!
//! Fluss does that without an error when the last in-sync server returns with an empty disk: it is
//! elected, and its followers cut their logs to match. Each probe shows where a leader's log ends.
//! Only when that has moved is the leader asked for its high watermark.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
};

use tokio::time::Instant;

use crate::{
    engine::{
        error::Result,
        fluss::{
            client::{FlussClient, LogEnds, ReplicaStatus, server_reads, server_reads::Offset},
            leaders::tracker,
            round::{FlussReport, ScanRound},
        },
    },
    schema::{BucketId, Origin, ServerId, TableId, TablePath},
    status::{Reason, StatusMessage, text},
};

/// One scan reads the high watermarks of at most this many tables or partitions on some server. A
/// busy cluster takes several scans to get round.
const READS_PER_SCAN: usize = 64;

#[derive(Default)]
pub struct LostRows {
    /// Only a table that has had rows has an entry.
    committed: HashMap<TablePath, Committed>,
    /// Buckets come back one after another, so a loss is reported once a scan adds no more to it.
    unreported: Vec<Loss>,
}

/// The highest offsets that one table's leaders are known to have committed.
struct Committed {
    identity: (TableId, Origin),
    offsets: BTreeMap<BucketId, i64>,
    read_at: Option<Instant>,
}

struct Loss {
    path: TablePath,
    example: String,
}

/// Some buckets of one table or partition, and the server that leads them.
struct Read<'a> {
    path: &'a TablePath,
    status: &'a ReplicaStatus,
    leader: ServerId,
    buckets: Vec<BucketId>,
}

impl LostRows {
    pub async fn check(
        &mut self,
        fluss: &FlussClient,
        ends: &LogEnds,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let (shorter, mut longer) = self.compare(ends, round);
        let losses_before = self.unreported.len();
        for read in shorter {
            self.confirm_loss(fluss, &read).await;
        }
        longer.sort_by_key(|read| self.committed.get(read.path).and_then(|it| it.read_at));
        for read in longer.into_iter().take(READS_PER_SCAN) {
            let Ok(offsets) = read.offsets(fluss, Offset::HighWatermark).await else { continue };
            let Some(table) = self.committed.get_mut(read.path) else { continue };
            table.read_at = Some(Instant::now());
            for (bucket, offset) in offsets {
                let known = table.offsets.entry(bucket).or_default();
                *known = offset.max(*known);
            }
        }
        if self.unreported.len() == losses_before {
            report.common.losses.extend(describe(&mem::take(&mut self.unreported)));
        }
    }

    /// Returns the buckets whose logs seem to end before what was committed, and those whose logs
    /// end after it. It forgets the tables and partitions that are gone.
    fn compare<'a>(
        &mut self,
        ends: &LogEnds,
        round: &ScanRound<'a>,
    ) -> (Vec<Read<'a>>, Vec<Read<'a>>) {
        let (mut shorter, mut longer) = (Vec::new(), Vec::new());
        if ends.is_empty() && self.committed.is_empty() {
            return (shorter, longer);
        }
        let mut before = mem::take(&mut self.committed);
        for (path, status) in round.snapshot.tables() {
            let known = before.remove_entry(path);
            let Ok(status) = status else {
                self.committed.extend(known);
                continue;
            };
            let identity = (status.id, status.origin);
            let known = known.map(|(_, table)| table).filter(|table| table.identity == identity);
            let mut table =
                known.unwrap_or(Committed { identity, offsets: BTreeMap::new(), read_at: None });
            table.offsets.retain(|id, _| status.bucket(*id).is_some());
            let longer_before = longer.len();
            for bucket in &status.buckets {
                let Ok(leader) = tracker::leader(bucket) else { continue };
                let end = ends.get(&(bucket.id, leader)).copied().unwrap_or_default();
                let committed = table.offsets.get(&bucket.id).copied().unwrap_or_default();
                if end != committed {
                    let reads = if end < committed { &mut shorter } else { &mut longer };
                    Read::add(reads, path, status, leader, bucket.id);
                }
            }
            if !table.offsets.is_empty() || longer.len() > longer_before {
                self.committed.insert(path.clone(), table);
            }
        }
        (shorter, longer)
    }

    /// The probe's figure may be old or missing, so only a new read of the log's end proves a loss.
    async fn confirm_loss(&mut self, fluss: &FlussClient, read: &Read<'_>) {
        let Ok(ends) = read.offsets(fluss, Offset::LogEnd).await else { return };
        let Some(table) = self.committed.get_mut(read.path) else { return };
        for (bucket, end) in ends {
            let Some(committed) = table.offsets.get(&bucket).copied().filter(|it| end < *it) else {
                continue;
            };
            table.offsets.remove(&bucket);
            let Read { path, status, leader, .. } = read;
            let example = format!(
                "{} of {path} went from offset {committed} to {end} on server {leader}",
                status.bucket_name(bucket)
            );
            self.unreported.push(Loss { path: (*path).clone(), example });
        }
    }
}

impl<'a> Read<'a> {
    /// Adds a bucket to the read for its partition and leader. Buckets must come in order of id.
    fn add(
        reads: &mut Vec<Self>,
        path: &'a TablePath,
        status: &'a ReplicaStatus,
        leader: ServerId,
        bucket: BucketId,
    ) {
        let is_neighbour = |read: &&mut Self| {
            read.buckets
                .first()
                .is_some_and(|it| (it.table, it.partition) == (bucket.table, bucket.partition))
        };
        match reads.iter_mut().rev().take_while(is_neighbour).find(|read| read.leader == leader) {
            Some(read) => read.buckets.push(bucket),
            None => reads.push(Self { path, status, leader, buckets: vec![bucket] }),
        }
    }

    /// Reads the offsets of those buckets that the server still leads afterwards. A follower answers
    /// too, with offsets that prove nothing.
    async fn offsets(&self, fluss: &FlussClient, which: Offset) -> Result<Vec<(BucketId, i64)>> {
        let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(self.leader)?).await?;
        let offsets = server_reads::offsets(fluss, &peer, &self.buckets, which).await?;
        let leads = server_reads::leadership(fluss, &peer, &self.buckets).await?;
        let led =
            offsets.into_iter().filter(|(bucket, _)| matches!(leads.get(bucket), Some(Ok(true))));
        Ok(led.filter_map(|(bucket, offset)| Some((bucket, offset?))).collect())
    }
}

fn describe(losses: &[Loss]) -> Option<StatusMessage> {
    let tables = BTreeSet::from_iter(losses.iter().map(|loss| &loss.path));
    Some(Reason::RowsLost.because(format!(
        "committed offsets went backwards in {} of {}, so rows are lost: {}; a server has probably \
         returned with an empty disk, or crashed while it had the only in-sync copy; if a replica is \
         still down, copy its data directory before you start it, and otherwise write the rows again and rewind the readers",
        text::count(losses.len(), "bucket"),
        text::named("table", tables),
        losses.first()?.example
    )))
}
