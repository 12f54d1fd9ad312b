//! Replica deletion, for each server:
//! `Online -> Offline -> DeletionStarted -> DeletionSuccessful`, with `DeletionIneligible` for
//! every attempt that fails. Only a server's own answer that it holds nothing leads to success.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    api::Timing,
    engine::fluss::client::{Bucket, Leadership, ReplicaStatus},
    plan::{digest, ledger},
    schema::{
        BucketId, Deletion, DeletionState, DeletionTarget, LiveTable, Partition, ServerDeletion,
        ServerId, TablePath,
    },
    status::{Reason, StatusMessage, text},
};

/// Without ZooKeeper, no sweep shows that a server has opened its logs.
const HOLD_POLL: Duration = Duration::from_secs(1);

/// Why replicas may be deleted. That a table is absent is no reason: its metadata may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropEvidence {
    /// Tablekeeper dropped it, in this life of the cluster. Only then do remote files go too.
    OurDrop,
    /// A person has approved this very deletion.
    Approval,
    /// Only those whose assignment ZooKeeper still holds, under an id that is not registered.
    Assignment,
}

/// What the catalog now says about the target of a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatalogState {
    /// Some of the target is still in the catalog.
    Alive,
    Gone,
    /// The target is gone, but a table has its name. A server that starts now keeps the dropped
    /// files on its disk without reporting them.
    GoneUnderLiveName,
    /// The cluster has been rebuilt or restored since the drop, or this is another cluster.
    OtherLife,
}

/// The whole table if `partitions` is `None`.
pub fn target(
    path: &TablePath,
    replica_status: &ReplicaStatus,
    partitions: Option<Vec<Partition>>,
) -> DeletionTarget {
    let highest_bucket = replica_status.buckets.iter().map(|bucket| bucket.id.number).max();
    DeletionTarget {
        path: path.clone(),
        table_id: replica_status.id,
        origin: replica_status.origin,
        database_created_at: None,
        whole_table: partitions.is_none(),
        partitions: partitions.unwrap_or_else(|| replica_status.partitions.clone()),
        buckets: highest_bucket.map_or(0, |number| number.saturating_add(1)),
    }
}

fn to_drop<'a>(
    target: &DeletionTarget,
    replica_status: &'a ReplicaStatus,
) -> impl Iterator<Item = &'a Bucket> + use<'a> {
    let ids: BTreeSet<_> = target.partitions.iter().map(|partition| partition.id).collect();
    let is_to_drop = move |bucket: &&Bucket| bucket.id.partition.is_none_or(|id| ids.contains(&id));
    replica_status.buckets.iter().filter(is_to_drop)
}

/// Whether the servers must be made to prove this drop.
pub fn has_replicas(target: &DeletionTarget, replica_status: &ReplicaStatus) -> bool {
    to_drop(target, replica_status).next().is_some()
}

/// Why a drop that was first intended `waited` ago is not sent yet, and when to look again.
pub fn hold(
    target: &DeletionTarget,
    replica_status: &ReplicaStatus,
    waited: Duration,
    timing: &Timing,
    retired: &[ServerId],
) -> Option<(StatusMessage, Duration)> {
    let left = timing.hold_drop.min(timing.release_after).saturating_sub(waited);
    let absent = awaited(target, replica_status, retired);
    (!absent.is_empty() && !left.is_zero()).then(|| {
        let servers = text::named("server", absent);
        let why =
            format!("the drop of {target} waits for {servers} to be back, for at most holdDrop");
        (Reason::DropHeld.because(why), left.min(HOLD_POLL))
    })
}

/// The assigned servers that do not answer. A drop made now would leave files on them.
fn absentees(target: &DeletionTarget, replica_status: &ReplicaStatus) -> BTreeSet<ServerId> {
    to_drop(target, replica_status)
        .flat_map(|bucket| bucket.servers_that(Leadership::Silent))
        .collect()
}

/// The absentees that may yet come back.
fn awaited(
    target: &DeletionTarget,
    replica_status: &ReplicaStatus,
    retired: &[ServerId],
) -> BTreeSet<ServerId> {
    let mut absent = absentees(target, replica_status);
    absent.retain(|server| !retired.contains(server));
    absent
}

/// The doomed buckets that each answering server may have a log of.
pub fn logs(
    target: &DeletionTarget,
    replica_status: &ReplicaStatus,
) -> BTreeMap<ServerId, Vec<BucketId>> {
    let (absent, mut logs) = (absentees(target, replica_status), BTreeMap::<_, Vec<_>>::new());
    // One without a leader may have had one, unless ZooKeeper shows otherwise.
    let was_elected = |it: &&Bucket| it.record.is_some() || replica_status.records_unread.is_some();
    for bucket in to_drop(target, replica_status).filter(was_elected) {
        for server in bucket.replicas.keys().filter(|server| !absent.contains(server)) {
            logs.entry(*server).or_default().push(bucket.id);
        }
    }
    logs
}

/// A warning for a drop that goes ahead without a server. A partition's logs can be opened later.
pub fn unopened_logs(
    target: &DeletionTarget,
    replica_status: &ReplicaStatus,
    retired: &[ServerId],
) -> Option<StatusMessage> {
    let absent = awaited(target, replica_status, retired);
    (target.whole_table && !absent.is_empty()).then(|| {
        Reason::FilesMayRemain.because(format!(
            "{target} is dropped without {}, where logs that are not open stay until its next start",
            text::named("server", absent)
        ))
    })
}

pub fn replica_counts<'a>(
    buckets: impl IntoIterator<Item = &'a Bucket>,
) -> BTreeMap<ServerId, u32> {
    let mut counts = BTreeMap::<ServerId, u32>::new();
    for server in buckets.into_iter().flat_map(|bucket| bucket.replicas.keys()) {
        *counts.entry(*server).or_default() += 1;
    }
    counts
}

/// Writes down a drop that is intended, in place of any earlier intent, and returns
/// since when a drop has been intended.
pub fn intend(
    ledger: &mut Vec<Deletion>,
    target: &DeletionTarget,
    replica_status: &ReplicaStatus,
    now: Timestamp,
) -> Timestamp {
    let earlier = ledger.iter().find(|entry| entry.dropped_at.is_none());
    let since = earlier.map_or(now, |entry| entry.since);
    ledger::withdraw(ledger);
    let replicas = replica_counts(to_drop(target, replica_status));
    let absent = absentees(target, replica_status);
    let row = |(server, replicas)| ServerDeletion {
        server,
        replicas,
        state: DeletionState::Online,
        last_error: None,
        was_away: absent.contains(&server),
    };
    let servers = replicas.into_iter().map(row).collect();
    let target = target.clone();
    ledger.push(Deletion { target, since, is_sent: false, dropped_at: None, servers });
    since
}

/// A warning if a server that a drop was held for is back. One that restarts forgets the key-value
/// store of each bucket that it led, and then no call deletes it.
pub fn stranded_files(
    ledger: &[Deletion],
    live: &LiveTable,
    replica_status: &ReplicaStatus,
) -> Option<StatusMessage> {
    let Deletion { target, servers, .. } =
        ledger.iter().find(|entry| entry.dropped_at.is_none())?;
    let absent = absentees(target, replica_status);
    let back = servers.iter().filter(|row| row.was_away && !absent.contains(&row.server));
    let back: Vec<ServerId> = back.map(|row| row.server).collect();
    (!back.is_empty() && !live.definition.primary_key().is_empty()).then(|| {
        Reason::FilesMayRemain.because(format!(
            "if {} restarted, kv-* directories of {target} may outlast the drop there",
            text::named("server", back)
        ))
    })
}

/// The best reason there is to delete the entry's replicas.
pub fn drop_evidence(entry: &Deletion, approval: Option<&str>) -> DropEvidence {
    if entry.is_sent && entry.target.database_created_at.is_some() {
        DropEvidence::OurDrop
    } else if approval == Some(&digest::of_replicas(entry)) {
        DropEvidence::Approval
    } else {
        DropEvidence::Assignment
    }
}

/// After a failure, a restart is the likeliest reason that the replicas are no longer held.
pub fn may_have_restarted(row: &ServerDeletion) -> bool {
    row.was_away || row.state == DeletionState::DeletionIneligible
}

/// What to do about one server, after it has said how many replicas it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerAction {
    Proven,
    /// The coordinator's own StopReplica may still arrive.
    Wait,
    Purge,
    Report(String),
}

pub fn next_action(
    row: &ServerDeletion,
    held: u32,
    catalog_state: CatalogState,
    coordinator_had_time: bool,
    disabled_reason: Option<&StatusMessage>,
) -> ServerAction {
    // Any restart can hide files, seen or not, so where purging is allowed it is always done.
    let may_hide_files = catalog_state == CatalogState::GoneUnderLiveName;
    match (held, disabled_reason) {
        (0, None) if may_hide_files => ServerAction::Purge,
        (0, Some(disabled_reason)) if may_hide_files && may_have_restarted(row) => {
            ServerAction::Report(format!(
                "it may have restarted with files that no probe shows; {disabled_reason}"
            ))
        }
        (0, _) => ServerAction::Proven,
        _ if !coordinator_had_time => ServerAction::Wait,
        (_, None) => ServerAction::Purge,
        (_, Some(disabled_reason)) => {
            ServerAction::Report(format!("no StopReplica has reached it; {disabled_reason}"))
        }
    }
}

/// What happened on one server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerResult {
    Holds(u32),
    Away(String),
    Failed(String),
}

pub fn apply(row: &mut ServerDeletion, event: ServerResult) {
    row.was_away |= matches!(event, ServerResult::Away(_));
    (row.state, row.last_error) = match event {
        ServerResult::Holds(replicas) => {
            row.replicas = replicas;
            let is_clean = replicas == 0;
            (
                if is_clean {
                    DeletionState::DeletionSuccessful
                } else {
                    DeletionState::DeletionStarted
                },
                None,
            )
        }
        ServerResult::Away(error) | ServerResult::Failed(error) => {
            (DeletionState::DeletionIneligible, Some(text::one_line(&error)))
        }
    };
}

#[cfg(test)]
mod tests;
