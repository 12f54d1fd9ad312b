//! Warns of a server that comes back empty from an outage that began before the first scan.
//!
//! `lost_rows` compares each log with what it has seen committed, and has seen nothing of such a
//! server. All that can be told is that none of its only copies had a row when it began to lead them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    engine::{
        error::Result,
        fluss::{
            client::{FlussClient, server_reads, server_reads::Offset},
            leaders::tracker,
            round::{FlussReport, ScanRound},
        },
    },
    schema::{BucketId, ServerId},
    status::{Reason, text},
};

#[derive(Default)]
pub struct EmptyReturns {
    /// For each server that was down at the first scan, the buckets of which it had the only copy.
    awaited: Option<BTreeMap<ServerId, BTreeSet<BucketId>>>,
}

impl EmptyReturns {
    pub async fn check(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let awaited = self.awaited.get_or_insert_with(|| only_copies_on_absent_servers(round));
        for (server, ids) in std::mem::take(awaited) {
            let mut tables = BTreeSet::new();
            let mut buckets = Vec::new();
            for (path, status) in round.snapshot.seen() {
                for bucket in status.buckets.iter().filter(|bucket| ids.contains(&bucket.id)) {
                    tables.insert(path);
                    buckets.push(bucket);
                }
            }
            let is_back = buckets.iter().all(|bucket| tracker::leader(bucket).is_ok())
                && round.snapshot.statuses.iter().all(Result::is_ok);
            let buckets = Vec::from_iter(buckets.iter().map(|bucket| bucket.id));
            if is_back && let Ok(is_empty) = began_empty(fluss, server, &buckets).await {
                let warning = Reason::ReturnedEmpty.because(format!(
                    "server {server} is back without a row in {} of {}, of which it had the only \
                     copy; if those had rows before it went down, they are lost",
                    text::count(buckets.len(), "bucket"),
                    text::named("table", tables),
                ));
                report.common.repairs.extend(is_empty.then_some(warning));
            } else {
                awaited.insert(server, ids);
            }
        }
    }
}

fn only_copies_on_absent_servers(round: &ScanRound<'_>) -> BTreeMap<ServerId, BTreeSet<BucketId>> {
    let mut copies = BTreeMap::<ServerId, BTreeSet<BucketId>>::new();
    for (_, status) in round.snapshot.seen() {
        for server in status.silences.keys().filter(|server| status.is_down(**server)) {
            let only = status.buckets.iter().filter(|bucket| bucket.has_only_copy_on(*server));
            copies.entry(*server).or_default().extend(only.map(|bucket| bucket.id));
        }
    }
    copies
}

/// Whether there are buckets, and each had no row when the server began to lead it.
async fn began_empty(fluss: &FlussClient, server: ServerId, buckets: &[BucketId]) -> Result<bool> {
    if buckets.is_empty() {
        return Ok(false);
    }
    let starts = server_reads::offsets_on(fluss, server, buckets, Offset::LeaderStart).await?;
    Ok(starts.into_values().all(|start| start == Some(0)))
}
