//! Replica deletion, for each server:
//! `Online -> Offline -> DeletionStarted -> DeletionSuccessful`, with `DeletionIneligible` for
//! every attempt that fails. Only a server's own answer that it holds nothing leads to success.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::digest;
use crate::model::{
    Answer, Bucket, BucketId, Deletion, DeletionState, DeletionTarget, Fate, Ground, LiveTable,
    Note, Partition, Reason, ServerDeletion, ServerId, Sighting, TablePath, Timing, text,
};

/// Without ZooKeeper, no sweep shows that a server has opened its logs.
const HOLD_POLL: Duration = Duration::from_secs(1);

/// The whole table if `partitions` is `None`.
pub fn target(
    path: &TablePath,
    sighting: &Sighting,
    partitions: Option<Vec<Partition>>,
) -> DeletionTarget {
    let highest_bucket = sighting.buckets.iter().map(|bucket| bucket.id.number).max();
    DeletionTarget {
        path: path.clone(),
        table_id: sighting.id,
        origin: sighting.origin,
        database_created_at: None,
        whole_table: partitions.is_none(),
        partitions: partitions.unwrap_or_else(|| sighting.partitions.clone()),
        buckets: highest_bucket.map_or(0, |number| number.saturating_add(1)),
    }
}

fn doomed<'a>(
    target: &DeletionTarget,
    sighting: &'a Sighting,
) -> impl Iterator<Item = &'a Bucket> + use<'a> {
    let ids: BTreeSet<_> = target.partitions.iter().map(|partition| partition.id).collect();
    let is_doomed = move |bucket: &&Bucket| bucket.id.partition.is_none_or(|id| ids.contains(&id));
    sighting.buckets.iter().filter(is_doomed)
}

/// Whether the servers must be made to prove this drop.
pub fn has_replicas(target: &DeletionTarget, sighting: &Sighting) -> bool {
    doomed(target, sighting).next().is_some()
}

/// Why a drop that was first intended `waited` ago is not sent yet, and when to look again.
pub fn hold(
    target: &DeletionTarget,
    sighting: &Sighting,
    waited: Duration,
    timing: &Timing,
    retired: &[ServerId],
) -> Option<(Note, Duration)> {
    let left = timing.hold_drop.min(timing.release_after).saturating_sub(waited);
    let absent = awaited(target, sighting, retired);
    (!absent.is_empty() && !left.is_zero()).then(|| {
        let servers = text::named("server", absent);
        let why =
            format!("the drop of {target} waits for {servers} to be back, for at most holdDrop");
        (Reason::DropHeld.because(why), left.min(HOLD_POLL))
    })
}

/// The assigned servers that do not answer. A drop made now would leave files on them.
fn absentees(target: &DeletionTarget, sighting: &Sighting) -> BTreeSet<ServerId> {
    doomed(target, sighting).flat_map(|bucket| bucket.servers_that(Answer::Silent)).collect()
}

/// The absentees that may yet come back.
fn awaited(
    target: &DeletionTarget,
    sighting: &Sighting,
    retired: &[ServerId],
) -> BTreeSet<ServerId> {
    let mut absent = absentees(target, sighting);
    absent.retain(|server| !retired.contains(server));
    absent
}

/// The doomed buckets that each answering server may have a log of.
pub fn logs(target: &DeletionTarget, sighting: &Sighting) -> BTreeMap<ServerId, Vec<BucketId>> {
    let (absent, mut logs) = (absentees(target, sighting), BTreeMap::<_, Vec<_>>::new());
    // One without a leader may have had one, unless ZooKeeper shows otherwise.
    let was_elected = |it: &&Bucket| it.record.is_some() || sighting.records_unread.is_some();
    for bucket in doomed(target, sighting).filter(was_elected) {
        for server in bucket.replicas.keys().filter(|server| !absent.contains(server)) {
            logs.entry(*server).or_default().push(bucket.id);
        }
    }
    logs
}

/// A warning for a drop that goes ahead without a server. A partition's logs can be opened later.
pub fn unopened_logs(
    target: &DeletionTarget,
    sighting: &Sighting,
    retired: &[ServerId],
) -> Option<Note> {
    let absent = awaited(target, sighting, retired);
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
    sighting: &Sighting,
    now: Timestamp,
) -> Timestamp {
    let earlier = ledger.iter().find(|entry| entry.dropped_at.is_none());
    let since = earlier.map_or(now, |entry| entry.since);
    withdraw(ledger);
    let replicas = replica_counts(doomed(target, sighting));
    let absent = absentees(target, sighting);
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
pub fn stranded_files(ledger: &[Deletion], live: &LiveTable, sighting: &Sighting) -> Option<Note> {
    let Deletion { target, servers, .. } =
        ledger.iter().find(|entry| entry.dropped_at.is_none())?;
    let absent = absentees(target, sighting);
    let back = servers.iter().filter(|row| row.was_away && !absent.contains(&row.server));
    let back: Vec<ServerId> = back.map(|row| row.server).collect();
    (!back.is_empty() && !live.definition.primary_key().is_empty()).then(|| {
        Reason::FilesMayRemain.because(format!(
            "if {} restarted, kv-* directories of {target} may outlast the drop there",
            text::named("server", back)
        ))
    })
}

/// Takes back an intent that was not carried out.
pub fn withdraw(ledger: &mut Vec<Deletion>) {
    ledger.retain(|entry| entry.dropped_at.is_some());
}

/// Notes which intended drops' targets have gone, whatever took them. `live` is the table that has
/// the name `path` now. An entry of which only some partitions are gone is split.
pub fn confirm(
    ledger: &mut Vec<Deletion>,
    path: &TablePath,
    live: Option<&Sighting>,
    now: Timestamp,
) {
    let mut still_intended = Vec::new();
    let intents = ledger.iter_mut().filter(|entry| entry.dropped_at.is_none());
    for entry in intents.filter(|entry| entry.target.path == *path) {
        let is_target = |table: &&Sighting| {
            table.id == entry.target.table_id && !table.origin.contradicts(&entry.target.origin)
        };
        if let Some(table) = live.filter(is_target) {
            let partitions = entry.target.partitions.iter().cloned();
            let (alive, gone): (Vec<_>, Vec<_>) =
                partitions.partition(|p| table.partitions.contains(p));
            if entry.target.whole_table || gone.is_empty() {
                continue;
            }
            if !alive.is_empty() {
                let target = DeletionTarget { partitions: alive, ..entry.target.clone() };
                still_intended.push(Deletion { target, ..entry.clone() });
            }
            entry.target.partitions = gone;
        }
        mark_dropped(entry, now);
    }
    ledger.extend(still_intended);
}

pub fn mark_dropped(entry: &mut Deletion, now: Timestamp) {
    entry.dropped_at = Some(now);
    for row in &mut entry.servers {
        row.state = DeletionState::Offline;
    }
}

/// The best reason there is to delete the entry's replicas.
pub fn ground(entry: &Deletion, approval: Option<&str>) -> Ground {
    if entry.is_sent && entry.target.database_created_at.is_some() {
        Ground::OurDrop
    } else if approval == Some(&digest::of_replicas(entry)) {
        Ground::Approval
    } else {
        Ground::Assignment
    }
}

/// After a failure, a restart is the likeliest reason that the replicas are no longer held.
pub fn may_have_restarted(row: &ServerDeletion) -> bool {
    row.was_away || row.state == DeletionState::DeletionIneligible
}

/// What to do about one server, after it has said how many replicas it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Proven,
    /// The coordinator's own StopReplica may still arrive.
    Wait,
    Purge,
    Report(String),
}

pub fn next_move(
    row: &ServerDeletion,
    held: u32,
    fate: Fate,
    coordinator_had_time: bool,
    ban: Option<&Note>,
) -> Move {
    // Any restart can hide files, seen or not, so where purging is allowed it is always done.
    let may_hide_files = fate == Fate::GoneUnderLiveName;
    match (held, ban) {
        (0, None) if may_hide_files => Move::Purge,
        (0, Some(ban)) if may_hide_files && may_have_restarted(row) => {
            Move::Report(format!("it may have restarted with files that no probe shows; {ban}"))
        }
        (0, _) => Move::Proven,
        _ if !coordinator_had_time => Move::Wait,
        (_, None) => Move::Purge,
        (_, Some(ban)) => Move::Report(format!("its StopReplica was lost; {ban}")),
    }
}

/// What happened on one server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Holds(u32),
    Away(String),
    Failed(String),
}

pub fn apply(row: &mut ServerDeletion, event: Event) {
    row.was_away |= matches!(event, Event::Away(_));
    (row.state, row.last_error) = match event {
        Event::Holds(replicas) => {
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
        Event::Away(error) | Event::Failed(error) => {
            (DeletionState::DeletionIneligible, Some(text::one_line(&error)))
        }
    };
}

/// One row for each server over the whole ledger, showing its worst state.
pub fn by_server(ledger: &[Deletion]) -> Vec<ServerDeletion> {
    let mut servers = BTreeMap::<ServerId, ServerDeletion>::new();
    for row in ledger.iter().flat_map(|entry| &entry.servers) {
        let sum =
            servers.entry(row.server).or_insert(ServerDeletion { replicas: 0, ..row.clone() });
        sum.replicas = sum.replicas.saturating_add(row.replicas);
        sum.was_away |= row.was_away;
        if row.state > sum.state {
            (sum.state, sum.last_error) = (row.state, row.last_error.clone());
        }
    }
    servers.into_values().collect()
}

#[cfg(test)]
mod tests;
