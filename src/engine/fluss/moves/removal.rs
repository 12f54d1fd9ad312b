//! Deletes the replicas of one live table from a server that they have moved away from.
//!
//! The order of the calls is the safeguard. The server answers on a socket first. Then the assigned
//! replicas prove that they have every row, ZooKeeper shows that the assignment is unchanged, and the
//! coordinator says that no rebalance has begun. The request goes out on that socket or not at all.

use std::collections::BTreeMap;

use super::{
    rules,
    rules::{Doubt, Logs},
};
use crate::{
    engine::{
        catalog::RecentRead,
        error::{EngineError, ErrorKind, Result},
        fluss::client::{
            Bucket, FlussClient, ReplicaStatus,
            control::{Control, Held},
            probe, rebalance, server_reads,
            server_reads::Offset,
            wire::messages::{NotifyEntry, wire_ids},
        },
    },
    guard::Guard,
    schema::{BucketId, ServerId, TablePath},
};

/// One table's replicas on one server that is not assigned to them.
pub struct Removal<'a> {
    pub fluss: &'a FlussClient,
    pub path: &'a TablePath,
    pub seen: &'a ReplicaStatus,
    pub server: ServerId,
    pub buckets: Vec<BucketId>,
}

/// How a removal ended.
#[derive(Default)]
pub struct Removed {
    /// Whether a StopReplica was sent.
    pub is_sent: bool,
    /// How many of the deleted replicas were more than an empty log that was opened to look for rows.
    pub count: usize,
    /// Why some of the replicas were kept.
    pub doubt: Option<Doubt>,
}

impl Removal<'_> {
    /// Tells each replica that still leads of the election that deposed it, and returns how many
    /// there were. Until then it takes writes that no other replica will ever have.
    ///
    /// The notice lists the server among the replicas, as the one that it has missed did. It then
    /// keeps only committed rows, and the leader lets it copy no more.
    pub async fn depose(&self) -> Result<usize> {
        let Self { fluss, path, seen, server, buckets } = self;
        let control = Control::open(&fluss.servers, *server).await?;
        let held = control.held(buckets).await?;
        let mut leading = server_reads::leadership(fluss, &control.peer, buckets).await?;
        leading.retain(|_, leads| matches!(leads, Ok(true)));
        if leading.is_empty() {
            return Ok(0);
        }
        let read = RecentRead::now();
        let leading = Vec::from_iter(leading.into_keys());
        let current = fluss.zookeeper.for_resend(&fluss.servers, path, seen, &leading).await?;
        let mut notices: Vec<NotifyEntry> = Vec::new();
        for (bucket, assigned) in current {
            if let Some(mut notice) = assigned.notice(seen.wire_path(path, bucket), bucket)
                && !assigned.replicas.contains(server)
                && held.get(&bucket).is_some_and(|epoch| *epoch < Some(notice.leader_epoch))
            {
                notice.replicas.extend(wire_ids([server]));
                notices.push(notice);
            }
        }
        let results = control.notify(notices, Some(read)).await?;
        Ok(results.values().filter(|failure| failure.is_none()).count())
    }

    /// Deletes the replicas that the rules allow. `plan` is the id of the rebalance that the scan
    /// found ended, and `is_approved` overrules [`Doubt::Ahead`].
    pub async fn delete(&self, plan: Option<&str>, is_approved: bool) -> Result<Removed> {
        let Self { fluss, path, server, .. } = self;
        let control = Control::open(&fluss.servers, *server).await?;
        let held = control.held(&self.buckets).await?;
        let buckets = Vec::from_iter(held.keys().copied());
        let ends = server_reads::offsets(fluss, &control.peer, &buckets, Offset::LogEnd).await?;
        let status = probe::one(fluss, path).await?;
        if status.id != self.seen.id || status.origin != self.seen.origin {
            return Err(EngineError::table_changed());
        } else if let Some(why) = &status.zookeeper_failure {
            return Err(ErrorKind::ZooKeeperUnavailable.because(why));
        }
        let buckets = Vec::from_iter(buckets.iter().filter_map(|id| status.bucket(*id)));
        let mut all_logs = read_logs(fluss, &buckets).await;

        let mut removed = Removed::default();
        let mut proven = Held::new();
        for bucket in buckets {
            let epoch = held.get(&bucket.id).copied().flatten();
            let stray_end = ends.get(&bucket.id).copied().flatten();
            let logs = Logs { stray_end, ..all_logs.remove(&bucket.id).unwrap_or_default() };
            match rules::may_delete(bucket, *server, epoch, &logs) {
                Err(doubt) if doubt != Doubt::Ahead || !is_approved => {
                    removed.doubt = removed.doubt.max(Some(doubt));
                }
                _ => {
                    proven.insert(bucket.id, epoch);
                    removed.count += usize::from(epoch.is_some() || stray_end > Some(0));
                }
            }
        }
        if !proven.is_empty() {
            let read = RecentRead::now();
            if Guard::StillUnassigned.is_on() {
                self.require_unchanged(&status, &proven, plan).await?;
            }
            control.delete_moved(&proven, read).await?;
            removed.is_sent = true;
        }
        Ok(removed)
    }

    async fn require_unchanged(
        &self,
        status: &ReplicaStatus,
        proven: &Held,
        plan: Option<&str>,
    ) -> Result<()> {
        let FlussClient { servers, zookeeper, .. } = self.fluss;
        let buckets = Vec::from_iter(proven.keys().copied());
        let current = zookeeper.for_resend(servers, self.path, status, &buckets).await?;
        let is_unchanged = |id: &BucketId| {
            current.get(id).zip(status.bucket(*id)).is_some_and(|(now, before)| {
                !now.replicas.contains(&self.server) && before.record.as_ref() == Some(&now.znode)
            })
        };
        if !buckets.iter().all(is_unchanged) {
            return Err(EngineError::table_changed());
        }
        let latest = rebalance::latest(servers).await?;
        if latest.is_some_and(|latest| latest.is_running || Some(&*latest.id) != plan) {
            return Err(ErrorKind::TableBusy.because("a rebalance has begun"));
        }
        Ok(())
    }
}

/// Reads what each leader has committed, and then where each assigned log ends. What a server does
/// not tell is left out.
async fn read_logs(fluss: &FlussClient, buckets: &[&Bucket]) -> BTreeMap<BucketId, Logs> {
    let mut led = BTreeMap::<ServerId, Vec<BucketId>>::new();
    for Bucket { id, election, .. } in buckets {
        if let Some(election) = election {
            led.entry(election.leader).or_default().push(*id);
        }
    }
    let mut logs = BTreeMap::<BucketId, Logs>::new();
    for (server, buckets) in led {
        let read = server_reads::offsets_on(fluss, server, &buckets, Offset::HighWatermark).await;
        for (bucket, offset) in read.unwrap_or_default() {
            logs.entry(bucket).or_default().committed = offset;
        }
    }
    for (server, buckets) in Bucket::by_server(buckets.iter().copied()) {
        let read = server_reads::offsets_on(fluss, server, &buckets, Offset::LogEnd).await;
        for (bucket, end) in read.unwrap_or_default() {
            logs.entry(bucket).or_default().assigned_ends.extend(end.map(|end| (server, end)));
        }
    }
    logs
}
