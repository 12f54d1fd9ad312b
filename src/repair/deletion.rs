//! Runs replica deletion for a ledger, whoever keeps it.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;

use super::Rules;
use crate::{
    api::annotation,
    decide::{
        deletion::{self, Event, Move},
        digest,
    },
    driver::{Driver, Purged, Replicas, Result},
    model::{
        Answer, BucketId, Cluster, Deletion, DeletionState, DeletionTarget, Fate, Ground,
        LiveTable, Note, Reason, ServerDeletion, ServerId, Sighting, text,
    },
};

pub const SHORTEST_POLL: Duration = Duration::from_millis(20);

/// The backoff of one ledger's ineligible servers. Losing it costs one early retry.
#[derive(Debug, Default)]
pub struct Pacing {
    failures: u32,
    not_before: Option<Instant>,
    /// A server that is seen again, a ban that is lifted or a new approval ends the wait.
    circumstances: (BTreeSet<ServerId>, bool, Option<String>),
}

#[derive(Debug, Default)]
pub struct Progress {
    /// What happened, for Events.
    pub notes: Vec<Note>,
    /// When to call again.
    pub next: Option<Instant>,
}

/// Asks every unproven server of every dropped entry, re-sends where that is due, and removes the
/// entries that are proven or obsolete. A failure is written into its row and holds up no other.
pub async fn advance(
    driver: &dyn Driver,
    cluster: &Cluster,
    ledger: &mut Vec<Deletion>,
    pacing: &mut Pacing,
    rules: &Rules,
) -> Progress {
    let ban = rules.ban.as_ref().or(cluster.repair_ban.as_ref());
    let circumstances =
        (cluster.servers.keys().copied().collect(), ban.is_some(), rules.approval.clone());
    if pacing.circumstances != circumstances {
        *pacing = Pacing { circumstances, ..Pacing::default() };
    }
    let may_retry = pacing.not_before.is_none_or(|at| at <= Instant::now());
    let mut progress = Progress::default();
    let mut polls = Vec::new();
    for entry in ledger.iter_mut() {
        let ground = deletion::ground(entry, rules.approval.as_deref());
        let (digest, remains) = (digest::of_replicas(entry), entry.remains());
        let Deletion { target, dropped_at, servers, .. } = entry;
        let Some(age) = dropped_at.map(|at| rules.ambient.elapsed_since(at)) else { continue };
        let is_retired = |row: &mut ServerDeletion| {
            row.state != DeletionState::DeletionSuccessful && rules.is_gone(row.server, cluster)
        };
        progress.notes.extend(servers.extract_if(.., is_retired).map(|row| {
            let (server, replicas) = (row.server, text::count(row.replicas as usize, "replica"));
            Reason::Abandoned
                .because(format!("server {server} is retired with {replicas} of {target}"))
        }));
        let grace = rules.timing.check_interval.saturating_sub(age);
        let is_due = |row: &&mut ServerDeletion| match row.state {
            DeletionState::DeletionSuccessful => false,
            DeletionState::DeletionIneligible => may_retry,
            _ => true,
        };
        let rows: Vec<&mut ServerDeletion> = servers.iter_mut().filter(is_due).collect();
        if let Some(driver) = driver.replicas().filter(|_| !rows.is_empty()) {
            let fate = driver.fate(target).await;
            let coordinator_had_time = grace.is_zero();
            let visit = Visit { driver, target, fate, ban, ground, digest, coordinator_had_time };
            let notes = join_all(rows.into_iter().map(|row| visit.server(row))).await;
            let (obsolete, notes): (Vec<Note>, Vec<Note>) = notes
                .into_iter()
                .flatten()
                .partition(|note| note.reason == Reason::DeletionObsolete);
            progress.notes.extend(notes);
            if let Some(why) = obsolete.first() {
                let message = format!("a deletion is closed, since {why}; {remains}");
                progress.notes.push(Reason::DeletionObsolete.because(message));
                servers.clear();
            }
        }
        if servers.iter().any(|row| row.state == DeletionState::DeletionStarted) {
            polls.push(Instant::now() + age.min(grace).max(SHORTEST_POLL));
        }
    }
    let proven =
        ledger.extract_if(.., |entry| entry.is_proven()).filter(|entry| !entry.servers.is_empty());
    progress.notes.extend(proven.map(|entry| {
        Reason::ReplicasDeleted.because(format!("no server holds a replica of {}", entry.target))
    }));

    let mut rows = ledger.iter().flat_map(|entry| &entry.servers);
    if !rows.any(|row| row.state == DeletionState::DeletionIneligible) {
        (pacing.failures, pacing.not_before) = (0, None);
    } else if may_retry {
        pacing.not_before = Some(Instant::now() + rules.ambient.next_backoff(&mut pacing.failures));
    }
    progress.next = polls.into_iter().chain(pacing.not_before).min();
    progress
}

/// What must come before a drop.
pub struct Preparation {
    /// Warnings.
    pub notes: Vec<Note>,
    /// Why the drop waits, and when to look again.
    pub hold: Option<(Note, Duration)>,
}

/// Enters the drop in `ledger`, which the caller must store before it sends anything.
pub async fn prepare(
    driver: &dyn Driver,
    target: &DeletionTarget,
    (live, sighting): (&LiveTable, &Sighting),
    ledger: &mut Vec<Deletion>,
    Rules { ambient, timing, retired, ban, .. }: &Rules,
) -> Result<Preparation> {
    let database_created_at = match driver.replicas() {
        None => None,
        // A user with rights on single tables may not read it, and its drops need other evidence.
        Some(replicas) => match replicas.database_created_at(&target.path.database).await {
            Err(why) if why.reason == Reason::NotAuthorized => None,
            read => read?,
        },
    };
    let target = &DeletionTarget { database_created_at, ..target.clone() };
    let sighting = &open_logs(driver, target, sighting, ban.is_none()).await;
    let mut notes = Vec::from_iter(deletion::stranded_files(ledger, live, sighting));
    let since = deletion::intend(ledger, target, sighting, ambient.now());
    let hold = deletion::hold(target, sighting, ambient.elapsed_since(since), timing, retired);
    if let Some(entry) = ledger.last_mut().filter(|_| hold.is_none()) {
        entry.is_sent = true;
        notes.extend(deletion::unopened_logs(target, sighting, retired));
    }
    Ok(Preparation { notes, hold })
}

/// A stop deletes only what is open, and a server that has restarted opens nothing unasked, nor
/// anything once the name is gone. One whose logs stay closed counts as silent.
async fn open_logs(
    driver: &dyn Driver,
    target: &DeletionTarget,
    sighting: &Sighting,
    may: bool,
) -> Sighting {
    let mut sighting = sighting.clone();
    let Some(replicas) = driver.replicas() else { return sighting };
    let open = async |(server, buckets): (ServerId, Vec<BucketId>)| {
        (replicas.open_logs(server, target, &buckets, may).await != Ok(true)).then_some(server)
    };
    let closed = join_all(deletion::logs(target, &sighting).into_iter().map(open)).await;
    for server in closed.into_iter().flatten() {
        let answers = sighting.buckets.iter_mut().filter_map(|it| it.replicas.get_mut(&server));
        answers.for_each(|answer| *answer = Answer::Silent);
    }
    sighting
}

/// Settles the intents in a ledger whose keeper will never send the drop: those that happened
/// after all go on, and the others are given up with a note.
pub async fn settle_intents(
    driver: &dyn Driver,
    ledger: &mut Vec<Deletion>,
    rules: &Rules,
) -> Result<Vec<Note>> {
    for entry in ledger.iter_mut().filter(|entry| entry.dropped_at.is_none()) {
        let DeletionTarget { path, table_id, .. } = &entry.target;
        let is_alive = match driver.replicas() {
            Some(replicas) => replicas.fate(&entry.target).await? == Fate::Alive,
            None => driver.describe(path).await?.is_some_and(|table| table.id == *table_id),
        };
        if !is_alive {
            deletion::mark_dropped(entry, rules.ambient.now());
        }
    }
    let undropped = ledger.extract_if(.., |entry| entry.dropped_at.is_none());
    let note = |entry: Deletion| {
        Reason::Abandoned.because(format!("{} was not dropped, and stays", entry.target))
    };
    Ok(undropped.map(note).collect())
}

/// One round of one entry.
struct Visit<'a> {
    driver: &'a dyn Replicas,
    target: &'a DeletionTarget,
    fate: Result<Fate>,
    ban: Option<&'a Note>,
    ground: Ground,
    /// What would approve the deletion, if it lacks evidence.
    digest: String,
    coordinator_had_time: bool,
}

impl Visit<'_> {
    async fn server(&self, row: &mut ServerDeletion) -> Vec<Note> {
        let mut notes = Vec::new();
        if let Err(event) = self.attempt(row, &mut notes).await {
            deletion::apply(row, event);
        }
        notes
    }

    async fn attempt(
        &self,
        row: &mut ServerDeletion,
        notes: &mut Vec<Note>,
    ) -> std::result::Result<(), Event> {
        let failed = |note: Note| Event::Failed(note.message);
        let fate = self.fate.clone().map_err(failed)?;
        let obsolete = match fate {
            Fate::Alive => Some("what was dropped is in the catalog again"),
            Fate::OtherLife => Some("the cluster or its database is not the one of that drop"),
            Fate::Gone | Fate::GoneUnderLiveName => None,
        };
        if let Some(why) = obsolete {
            notes.push(Reason::DeletionObsolete.because(why));
            return Ok(());
        }
        let mut held = self.held(row.server).await?;
        match deletion::next_move(row, held, fate, self.coordinator_had_time, self.ban) {
            Move::Proven | Move::Wait => {}
            Move::Report(why) => {
                row.replicas = if held > 0 { held } else { row.replicas };
                return Err(Event::Failed(why));
            }
            Move::Purge => {
                match self.driver.purge(row.server, self.target, self.ground).await {
                    Ok(purged) => notes.extend(self.describe(row.server, purged)),
                    Err(why) if why.reason == Reason::DeletionObsolete => {
                        notes.push(why);
                        return Ok(());
                    }
                    Err(why) if why.reason != Reason::DropUnproven => return Err(failed(why)),
                    // The coordinator has finished, and the server has had no cause to hide files.
                    Err(_) if held == 0 && !deletion::may_have_restarted(row) => {}
                    Err(why) => {
                        return Err(Event::Failed(format!(
                            "{why}; to delete these for good, annotate the Engine with {}={}",
                            annotation::APPROVE,
                            self.digest
                        )));
                    }
                }
                held = self.held(row.server).await?;
                if held > 0 {
                    return Err(Event::Failed(
                        "it acknowledged StopReplica, and still holds replicas".into(),
                    ));
                }
            }
        }
        deletion::apply(row, Event::Holds(held));
        Ok(())
    }

    async fn held(&self, server: ServerId) -> std::result::Result<u32, Event> {
        self.driver.held(server, self.target).await.map_err(|note| match note.reason {
            Reason::EngineUnreachable => Event::Away(note.message),
            _ => Event::Failed(note.message),
        })
    }

    fn describe(
        &self,
        server: ServerId,
        Purged { held, hidden }: Purged,
    ) -> impl Iterator<Item = Note> {
        let (target, replicas) = (self.target, text::count(held + hidden, "replica"));
        let resent = format!("re-sent StopReplica to server {server} for {replicas} of {target}");
        let remains = format!(
            "server {server} restarted with logs of {target}; they are deleted, but its kv-* \
             directories for that id, and remote files, may remain"
        );
        let resent = (held + hidden > 0).then(|| Reason::StopReplicaResent.because(resent));
        resent.into_iter().chain((hidden > 0).then(|| Reason::FilesMayRemain.because(remains)))
    }
}
