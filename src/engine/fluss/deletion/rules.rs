//! The rules for deleting replicas. They make no calls.
//!
//! A ledger, in a Table's or an Engine's status, has an entry for each open drop, and in it a row
//! for each server. The row's states have the names of the coordinator's own replica states:
//! `Online` and `Offline` before the drop is confirmed, then `DeletionStarted`, and at last
//! `DeletionSuccessful`, with `DeletionIneligible` after every attempt that fails. Only a server's
//! own answer that it holds nothing leads to success.
//!
//! StopReplica deletes only the logs that a server has open. A server opens a log only when it is
//! told of that bucket, and can be told only while some table has the name. So logs are opened
//! before a drop, and after one they can be opened only if the name is in use again.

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

/// A drop that is held is checked again this often, because the periodic scan of an Engine that
/// names no ZooKeeper does not show that a server has opened its logs.
const HOLD_POLL: Duration = Duration::from_secs(1);

/// Why replicas may be deleted. A table's absence is not enough, since its metadata may have been
/// lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropEvidence {
    /// Tablekeeper dropped the target, and has recorded in which cluster. Only with this evidence
    /// are remote files deleted too.
    OurDrop,
    /// A person has approved this very deletion.
    Approval,
    /// The ledger has no evidence. The purge then reads ZooKeeper, and deletes a replica only if its
    /// table's or partition's id still has an assignment there, but no registration.
    NoneRecorded,
}

/// What the catalog now says about the target of a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatalogState {
    /// Some of the target is still in the catalog.
    Alive,
    /// The target is gone, and no table has its name.
    Gone,
    /// The target is gone, but a table has its name. A server that starts now keeps the dropped
    /// files on its disk without reporting them.
    GoneUnderLiveName,
    /// The cluster has been rebuilt or restored since the drop, or this is another cluster.
    OtherCluster,
}

/// Builds the target for a drop of `partitions`, or of the whole table if that is `None`.
pub fn target(
    path: &TablePath,
    status: &ReplicaStatus,
    partitions: Option<Vec<Partition>>,
) -> DeletionTarget {
    target_among(&status.buckets, path, status, partitions)
}

/// Does what [`target`] does, for a caller that knows which of the table's `buckets` are concerned.
pub fn target_among(
    buckets: &[Bucket],
    path: &TablePath,
    status: &ReplicaStatus,
    partitions: Option<Vec<Partition>>,
) -> DeletionTarget {
    let highest_bucket = buckets.iter().map(|bucket| bucket.id.number).max();
    DeletionTarget {
        path: path.clone(),
        table_id: status.id,
        origin: status.origin,
        database_created_at: None,
        whole_table: partitions.is_none(),
        partitions: partitions.unwrap_or_else(|| status.partitions.clone()),
        buckets: highest_bucket.map_or(0, |number| number.saturating_add(1)),
    }
}

/// Returns the buckets that a drop of `target` deletes.
fn to_drop<'a>(
    target: &DeletionTarget,
    status: &'a ReplicaStatus,
) -> impl Iterator<Item = &'a Bucket> + use<'a> {
    let ids: BTreeSet<_> = target.partitions.iter().map(|partition| partition.id).collect();
    let is_to_drop = move |bucket: &&Bucket| bucket.id.partition.is_none_or(|id| ids.contains(&id));
    status.buckets.iter().filter(is_to_drop)
}

/// Whether the target has any replica, so that servers will have to prove its deletion.
pub fn has_replicas(target: &DeletionTarget, status: &ReplicaStatus) -> bool {
    to_drop(target, status).next().is_some()
}

/// Returns why a drop that was first intended `waited` ago is not sent yet, and how soon to check
/// again. Returns `None` if the drop may be sent.
pub fn hold(
    target: &DeletionTarget,
    status: &ReplicaStatus,
    waited: Duration,
    timing: &Timing,
    retired: &[ServerId],
) -> Option<(StatusMessage, Duration)> {
    let longest = timing.hold_drop.min(timing.release_after);
    let left = longest.saturating_sub(waited);
    let absent = awaited_servers(target, status, retired);
    if absent.is_empty() || left.is_zero() {
        return None;
    }
    let servers = text::named("server", absent);
    let denial = status.denial().map(|why| format!("; {}", why.message)).unwrap_or_default();
    let why = format!(
        "the drop of {target} waits for {servers} to be back, for at most {}{denial}",
        text::duration(longest)
    );
    Some((Reason::DropHeld.because(why), left.min(HOLD_POLL)))
}

/// Returns the assigned servers that do not answer. A drop made now would leave files on them.
fn silent_servers(target: &DeletionTarget, status: &ReplicaStatus) -> BTreeSet<ServerId> {
    to_drop(target, status).flat_map(|bucket| bucket.servers_that(Leadership::Silent)).collect()
}

/// Returns the silent servers that are not retired, and so may yet come back.
fn awaited_servers(
    target: &DeletionTarget,
    status: &ReplicaStatus,
    retired: &[ServerId],
) -> BTreeSet<ServerId> {
    let mut absent = silent_servers(target, status);
    absent.retain(|server| !retired.contains(server));
    absent
}

/// Returns, for each server that answers, the buckets of `target` of which it may have a log.
pub fn logs(target: &DeletionTarget, status: &ReplicaStatus) -> BTreeMap<ServerId, Vec<BucketId>> {
    let absent = silent_servers(target, status);
    let mut logs = BTreeMap::<_, Vec<_>>::new();
    // A bucket without a leader may have had one, and so logs, unless ZooKeeper shows otherwise.
    let was_elected = |it: &&Bucket| it.record.is_some() || status.zookeeper_failure.is_some();
    for bucket in to_drop(target, status).filter(was_elected) {
        for server in bucket.replicas.keys().filter(|server| !absent.contains(server)) {
            logs.entry(*server).or_default().push(bucket.id);
        }
    }
    logs
}

/// Returns a warning if a whole table is dropped without one of its servers. A partition needs
/// none, because its table keeps the name under which its logs can be opened later.
pub fn unopened_logs(
    target: &DeletionTarget,
    status: &ReplicaStatus,
    retired: &[ServerId],
) -> Option<StatusMessage> {
    let absent = awaited_servers(target, status, retired);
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

/// Writes an intended drop into the ledger, in place of any earlier intent. Returns when a drop was
/// first intended.
pub fn intend(
    ledger: &mut Vec<Deletion>,
    target: &DeletionTarget,
    status: &ReplicaStatus,
    now: Timestamp,
) -> Timestamp {
    let earlier = ledger.iter().find(|entry| entry.dropped_at.is_none());
    let since = earlier.map_or(now, |entry| entry.since);
    ledger::withdraw(ledger);
    let replicas = replica_counts(to_drop(target, status));
    let absent = silent_servers(target, status);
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

/// Returns a warning if a server that a drop was held for is back. A server that restarts forgets
/// the key-value store of each bucket that it led, and then no call deletes those files.
pub fn stranded_files(
    ledger: &[Deletion],
    live: &LiveTable,
    status: &ReplicaStatus,
) -> Option<StatusMessage> {
    let Deletion { target, servers, .. } =
        ledger.iter().find(|entry| entry.dropped_at.is_none())?;
    let absent = silent_servers(target, status);
    let back = servers.iter().filter(|row| row.was_away && !absent.contains(&row.server));
    let back: Vec<ServerId> = back.map(|row| row.server).collect();
    (!back.is_empty() && !live.definition.primary_key().is_empty()).then(|| {
        Reason::FilesMayRemain.because(format!(
            "if {} restarted, kv-* directories of {target} may outlast the drop there",
            text::named("server", back)
        ))
    })
}

/// Returns the strongest evidence that the entry's replicas may be deleted.
pub fn drop_evidence(entry: &Deletion, approval: Option<&str>) -> DropEvidence {
    // The database's time of creation, which is read just before the drop, identifies the cluster.
    if entry.is_sent && entry.target.database_created_at.is_some() {
        DropEvidence::OurDrop
    } else if approval == Some(&digest::of_replicas(entry)) {
        DropEvidence::Approval
    } else {
        DropEvidence::NoneRecorded
    }
}

/// Whether the server may have restarted since the drop. If it holds nothing after an attempt on it
/// has failed, a restart is the likeliest reason.
pub fn may_have_restarted(row: &ServerDeletion) -> bool {
    row.was_away || row.state == DeletionState::DeletionIneligible
}

/// What to do about one server, after it has said how many replicas it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerAction {
    /// The server holds nothing, and its deletion is complete.
    Proven,
    /// The coordinator's own StopReplica may still arrive.
    Wait,
    /// Send StopReplica again. If the server then holds nothing, its deletion is complete.
    Purge,
    /// A purge is needed, but repairs are disabled.
    Report(String),
}

/// Decides what to do about a server that says that it holds `held` replicas of the target.
pub fn next_action(
    row: &ServerDeletion,
    held: u32,
    catalog_state: CatalogState,
    coordinator_had_time: bool,
    disabled_reason: Option<&StatusMessage>,
) -> ServerAction {
    // A restart can hide files even if nobody saw it. So where files can hide, the server is always
    // purged if repairs are allowed.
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
    /// The server holds this many replicas of the target.
    Holds(u32),
    /// The server could not be reached.
    Away(String),
    Failed(String),
}

/// Writes the result of one attempt into the server's row.
pub fn apply(row: &mut ServerDeletion, result: ServerResult) {
    row.was_away |= matches!(result, ServerResult::Away(_));
    match result {
        ServerResult::Holds(replicas) => {
            row.replicas = replicas;
            row.state = if replicas == 0 {
                DeletionState::DeletionSuccessful
            } else {
                DeletionState::DeletionStarted
            };
            row.last_error = None;
        }
        ServerResult::Away(error) | ServerResult::Failed(error) => {
            row.state = DeletionState::DeletionIneligible;
            row.last_error = Some(text::one_line(&error));
        }
    }
}

#[cfg(test)]
mod tests;
