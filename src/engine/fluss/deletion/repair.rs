//! Takes each entry of a ledger from an intended drop to the proof, by every server, that its
//! replicas are gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    purge,
    purge::{Purge, Purged},
    rules,
    rules::{CatalogState, DropEvidence, ServerAction, ServerResult},
    tiering,
    tiering::Tiering,
    tracker::{DeletionTracker, Wake},
};
use crate::{
    api::annotation,
    clock::Backoff,
    engine::{
        catalog::Cluster,
        error::{ErrorKind, Result},
        fluss::{
            client::{FlussClient, Leadership, ReplicaStatus, control::Control},
            dialect::release::Release,
        },
        policy::{MOST_ATTEMPTS, RepairPolicy},
    },
    liveness::Liveness,
    plan::digest,
    schema::{
        AssignmentId, BucketId, Deletion, DeletionState, DeletionTarget, LiveTable, ServerDeletion,
        ServerId,
    },
    status::{Reason, StatusMessage, text},
};

/// What the deletions of all the tables of one cluster share.
pub struct DeletionRepair {
    pub fluss: Arc<FlussClient>,
    pub tracker: DeletionTracker,
    /// What the last scan has shown of the latest rebalance.
    pub moved_off: Mutex<MovedOff>,
}

/// How many replicas of each table or partition a rebalance takes off each server.
pub type MovedOff = BTreeMap<AssignmentId, BTreeMap<ServerId, u32>>;

/// When the servers that have failed in one ledger are next tried. It is kept only in memory, since
/// losing it costs one early retry.
#[derive(Debug, Default)]
pub struct DeletionRetries {
    backoff: Backoff,
    not_before: Option<Instant>,
    circumstances: Circumstances,
    /// How many attempts in a row each server has refused or ignored.
    futile: BTreeMap<ServerId, u32>,
}

/// A change in any of these may let an attempt succeed, and so ends the wait.
#[derive(Debug, Default, PartialEq)]
struct Circumstances {
    servers: BTreeSet<ServerId>,
    is_disabled: bool,
    approval: Option<String>,
}

/// The result of [`DeletionRepair::advance`].
#[derive(Debug, Default)]
pub struct Progress {
    /// What happened, for Events.
    pub events: Vec<StatusMessage>,
    /// When a server that has failed is due for another attempt.
    pub next: Option<Instant>,
}

/// The result of [`DeletionRepair::prepare`].
pub struct Preparation {
    pub warnings: Vec<StatusMessage>,
    /// Why the drop must wait, and how soon to check again. It is `None` if the drop may be sent.
    pub hold: Option<(StatusMessage, Duration)>,
}

impl DeletionRepair {
    pub fn new(fluss: Arc<FlussClient>, liveness: &Liveness) -> Self {
        let tracker = DeletionTracker::start(fluss.clone(), liveness);
        Self { fluss, tracker, moved_off: Mutex::default() }
    }

    pub async fn is_alive(&self, target: &DeletionTarget) -> Result<bool> {
        Ok(purge::catalog_state(&self.fluss, target).await? == CatalogState::Alive)
    }

    /// Makes the drop the last entry of `ledger`, which the caller must store before it sends
    /// anything.
    pub async fn prepare(
        &self,
        target: &DeletionTarget,
        live: &LiveTable,
        status: &ReplicaStatus,
        ledger: &mut Vec<Deletion>,
        policy: &RepairPolicy,
    ) -> Result<Preparation> {
        let RepairPolicy { clock, timing, retired, .. } = policy;
        let database_created_at = match self.fluss.database_created_at(&target.path.database).await
        {
            // A user with rights on single tables may not read the database. Such a drop needs
            // other evidence before its replicas are purged.
            Err(error) if error.kind == ErrorKind::NotAuthorized => None,
            read => read?,
        };
        let target = &DeletionTarget { database_created_at, ..target.clone() };
        self.tracker.forget(target);
        let status = &self.open_logs(target, status, policy.disabled_reason.is_none()).await;
        let mut warnings = Vec::from_iter(rules::stranded_files(ledger, live, status));
        let since = rules::intend(ledger, target, status, clock.now());
        let waited = clock.elapsed_since(since);
        let mut hold = rules::hold(target, status, waited, timing, retired);
        if target.whole_table && hold.is_none() {
            match tiering::stop(&self.fluss, &target.path, (live, status), waited, policy).await {
                Tiering::Idle => {}
                Tiering::Awaited(why) => hold = Some((why, timing.check_interval)),
                Tiering::GivenUp(warning) => warnings.push(warning),
            }
        }
        if hold.is_none()
            && let Some(entry) = ledger.last_mut()
        {
            entry.is_sent = true;
            warnings.extend(rules::unopened_logs(target, status, retired));
        }
        Ok(Preparation { warnings, hold })
    }

    /// Makes sure that the target's logs are open, since StopReplica deletes only open logs. A
    /// server that has restarted opens none unasked, and none at all once the table's name is gone.
    /// In the status that this returns, a server whose logs stay closed counts as silent.
    async fn open_logs(
        &self,
        target: &DeletionTarget,
        status: &ReplicaStatus,
        may_open: bool,
    ) -> ReplicaStatus {
        let if_closed = async |(server, buckets): (ServerId, Vec<BucketId>)| {
            let held =
                BTreeSet::from_iter(self.tracker.held(server, target).await.unwrap_or_default());
            let are_open = buckets.iter().all(|bucket| held.contains(bucket))
                || purge::open_logs(&self.fluss, server, target, &buckets, may_open)
                    .await
                    .unwrap_or(false);
            (!are_open).then_some(server)
        };
        let closed = join_all(rules::logs(target, status).into_iter().map(if_closed)).await;
        let mut status = status.clone();
        for server in closed.into_iter().flatten() {
            for bucket in &mut status.buckets {
                if let Some(answer) = bucket.replicas.get_mut(&server) {
                    *answer = Leadership::Silent;
                }
            }
        }
        status
    }

    /// Asks the unproven servers of every dropped entry, and sends StopReplica again where that is
    /// due. It removes the entries that are proven or obsolete. A server's failure is written into
    /// its row, and does not hold up the other servers. `wake` is called when there is more to
    /// record.
    pub async fn advance(
        &self,
        cluster: &Cluster,
        ledger: &mut Vec<Deletion>,
        retries: &mut DeletionRetries,
        policy: &RepairPolicy,
        wake: Wake,
    ) -> Progress {
        let disabled_reason =
            policy.disabled_reason.clone().or(cluster.repair_disabled_reason.clone());
        let policy = &policy.with_disabled_reason(disabled_reason);
        let may_retry = retries.is_due(cluster, policy);

        // The entries advance concurrently, so that their questions to a server share calls.
        let entries = ledger
            .iter_mut()
            .map(|entry| self.advance_entry(cluster, entry, may_retry, retries, policy, &wake));
        let (events, futile): (Vec<_>, Vec<_>) = join_all(entries).await.into_iter().unzip();
        let mut events = events.concat();
        for server in BTreeSet::from_iter(futile.into_iter().flatten()) {
            *retries.futile.entry(server).or_default() += 1;
        }
        let unproven =
            BTreeSet::from_iter(ledger.iter().flat_map(Deletion::unproven).map(|row| row.server));
        retries.futile.retain(|server, _| unproven.contains(server));
        for entry in ledger.extract_if(.., |entry| entry.is_proven()) {
            self.tracker.forget(&entry.target);
            if !entry.servers.is_empty() {
                self.tracker.record_proof(&entry.target);
                events.push(
                    Reason::ReplicasDeleted
                        .because(format!("no server holds a replica of {}", entry.target)),
                );
            }
        }

        let mut rows = ledger.iter().flat_map(|entry| &entry.servers);
        if !rows.any(|row| row.state == DeletionState::DeletionIneligible) {
            retries.backoff.reset();
            retries.not_before = None;
        } else if may_retry {
            retries.not_before = Some(Instant::now() + retries.backoff.next(&policy.clock));
        }
        Progress { events, next: retries.not_before }
    }

    /// Returns the Events, and the servers on which a StopReplica had no effect.
    async fn advance_entry(
        &self,
        cluster: &Cluster,
        entry: &mut Deletion,
        may_retry: bool,
        retries: &DeletionRetries,
        policy: &RepairPolicy,
        wake: &Wake,
    ) -> (Vec<StatusMessage>, Vec<ServerId>) {
        let Some(dropped_at) = entry.dropped_at else { return Default::default() };
        let mut futile = Vec::new();
        let grace =
            policy.timing.check_interval.saturating_sub(policy.clock.elapsed_since(dropped_at));
        let mut events = abandon_retired(entry, cluster, policy);
        // A server that was never known to hold a replica is not waited for once it is down. It
        // removes the logs of a dropped table when it starts.
        entry.servers.retain(|row| {
            row.replicas > 0
                || row.state == DeletionState::DeletionSuccessful
                || cluster.servers.contains_key(&row.server)
        });
        let is_due = |row: &ServerDeletion| match row.state {
            DeletionState::DeletionSuccessful => false,
            DeletionState::DeletionIneligible => may_retry,
            _ => true,
        };
        if entry.servers.iter().any(is_due) {
            let remains = entry.remains();
            let attempt = Attempt {
                deletions: self,
                retries,
                catalog_state: purge::catalog_state(&self.fluss, &entry.target).await,
                disabled_reason: policy.disabled_reason.as_ref(),
                evidence: rules::drop_evidence(entry, policy.approval.as_deref()),
                digest: digest::of_replicas(entry),
                coordinator_had_time: self
                    .tracker
                    .is_overdue(&entry.target)
                    .unwrap_or(grace.is_zero()),
                target: &entry.target,
                age: policy.clock.elapsed_since(entry.since),
                queues_drops: self.fluss.servers.release().await.is_ok_and(Release::queues_drops),
            };
            let rows = entry.servers.iter_mut().filter(|row| is_due(row));
            let mut obsolete = None;
            for result in join_all(rows.map(|row| attempt.on_server(row))).await {
                events.extend(result.events);
                futile.extend(result.futile_on);
                obsolete = obsolete.or(result.obsolete);
            }
            if let Some(why) = obsolete {
                events.push(
                    Reason::DeletionObsolete
                        .because(format!("a deletion is closed, since {why}; {remains}")),
                );
                entry.servers.clear();
            }
        }
        if entry.is_proven() && !entry.servers.is_empty() {
            self.add_unassigned_holders(cluster, entry).await;
        }
        if entry.servers.iter().any(|row| row.state == DeletionState::DeletionStarted) {
            self.tracker.track(entry, grace, wake.clone());
        }
        (events, futile)
    }

    /// Asks the servers that the entry has no row for, since a move may have left replicas there.
    /// One that holds any, or does not answer, gets a row. So does one that is down, if it may have
    /// missed the end of its move.
    async fn add_unassigned_holders(&self, cluster: &Cluster, entry: &mut Deletion) {
        let has_no_row =
            |server: &&ServerId| entry.servers.iter().all(|row| row.server != **server);
        let ask = async |server: &ServerId| {
            let held = self.tracker.count(*server, &entry.target).await;
            (!matches!(held, Ok(0))).then_some(ServerDeletion {
                server: *server,
                replicas: held.unwrap_or_default(),
                state: DeletionState::DeletionStarted,
                last_error: None,
                was_away: false,
            })
        };
        let rows = join_all(cluster.servers.keys().filter(has_no_row).map(ask)).await;
        let mut away = BTreeMap::<ServerId, u32>::new();
        let moved_off = self.moved_off.lock();
        for (server, count) in
            entry.target.assignments().filter_map(|id| moved_off.get(&id)).flatten()
        {
            if has_no_row(&server) && !cluster.servers.contains_key(server) {
                *away.entry(*server).or_default() += count;
            }
        }
        entry.servers.extend(rows.into_iter().flatten());
        entry.servers.extend(away.into_iter().map(|(server, replicas)| ServerDeletion {
            server,
            replicas,
            state: DeletionState::DeletionStarted,
            last_error: None,
            was_away: true,
        }));
    }
}

impl DeletionRetries {
    /// Whether some server gets no more StopReplica requests until a person acts.
    pub fn has_given_up(&self) -> bool {
        self.futile.keys().any(|server| self.attempts_left(*server) == 0)
    }

    fn attempts_left(&self, server: ServerId) -> u32 {
        MOST_ATTEMPTS.saturating_sub(self.futile.get(&server).copied().unwrap_or(0))
    }

    fn is_due(&mut self, cluster: &Cluster, policy: &RepairPolicy) -> bool {
        let circumstances = Circumstances {
            servers: cluster.servers.keys().copied().collect(),
            is_disabled: policy.disabled_reason.is_some(),
            approval: policy.approval.clone(),
        };
        if self.circumstances != circumstances {
            *self = Self { circumstances, ..Self::default() };
        }
        self.not_before.is_none_or(|at| at <= Instant::now())
    }
}

/// Removes the rows of servers that are gone for good, and returns a warning for each.
fn abandon_retired(
    entry: &mut Deletion,
    cluster: &Cluster,
    policy: &RepairPolicy,
) -> Vec<StatusMessage> {
    let is_retired = |row: &mut ServerDeletion| {
        row.state != DeletionState::DeletionSuccessful && policy.is_gone(row.server, cluster)
    };
    let warning = |row: ServerDeletion| {
        let replicas = text::count(row.replicas as usize, "replica");
        Reason::Abandoned.because(format!(
            "server {} is retired with {replicas} of {}",
            row.server, entry.target
        ))
    };
    entry.servers.extract_if(.., is_retired).map(warning).collect()
}

fn given_up() -> ServerResult {
    ServerResult::Failed(format!(
        "StopReplica was sent {MOST_ATTEMPTS} times without effect, and is not sent again; read \
         that server's log, and restart it"
    ))
}

/// One attempt at one entry of a ledger.
struct Attempt<'a> {
    deletions: &'a DeletionRepair,
    retries: &'a DeletionRetries,
    target: &'a DeletionTarget,
    catalog_state: Result<CatalogState>,
    disabled_reason: Option<&'a StatusMessage>,
    evidence: DropEvidence,
    /// The value that approves the deletion, if it lacks evidence.
    digest: String,
    coordinator_had_time: bool,
    /// The time since the drop was first intended.
    age: Duration,
    queues_drops: bool,
}

#[derive(Default)]
struct Attempted {
    events: Vec<StatusMessage>,
    /// Why the entry does not apply to the cluster as it is now, if that is so.
    obsolete: Option<&'static str>,
    /// The server, if it refused or ignored a StopReplica.
    futile_on: Option<ServerId>,
}

impl Attempt<'_> {
    async fn on_server(&self, row: &mut ServerDeletion) -> Attempted {
        let mut attempted = Attempted::default();
        let result = self.delete(row, &mut attempted).await;
        if attempted.obsolete.is_none() {
            let result = result.unwrap_or_else(|error| ServerResult::Failed(error.to_string()));
            rules::apply(row, result);
        }
        attempted
    }

    async fn delete(
        &self,
        row: &mut ServerDeletion,
        attempted: &mut Attempted,
    ) -> Result<ServerResult> {
        let catalog_state = self.catalog_state.clone()?;
        attempted.obsolete = match catalog_state {
            CatalogState::Alive => Some("what was dropped is in the catalog again"),
            CatalogState::OtherCluster => {
                Some("the cluster or its database is not the one of that drop")
            }
            CatalogState::Gone | CatalogState::GoneUnderLiveName => None,
        };
        if attempted.obsolete.is_some() {
            return Ok(ServerResult::Holds(row.replicas));
        }
        let held = match self.count(row.server).await? {
            ServerResult::Holds(held) => held,
            away => return Ok(away),
        };
        if held == 0 && rules::may_have_restarted(row) && self.hides_nothing(row).await {
            return Ok(ServerResult::Holds(0));
        }
        match rules::next_action(
            row,
            held,
            catalog_state,
            self.coordinator_had_time,
            self.disabled_reason,
        ) {
            ServerAction::Proven | ServerAction::Wait => Ok(ServerResult::Holds(held)),
            ServerAction::Report(why) => {
                if held > 0 {
                    row.replicas = held;
                }
                let queue =
                    "the coordinator takes drops in turn, so this one may only be waiting, but ";
                let queue = if held > 0 && self.queues_drops { queue } else { "" };
                Ok(ServerResult::Failed(format!("{queue}{why}")))
            }
            ServerAction::Purge if held > 0 && self.retries.attempts_left(row.server) == 0 => {
                Ok(given_up())
            }
            ServerAction::Purge => {
                let result = self.purge(row, held, attempted).await;
                if result.as_ref().is_err_and(|error| error.code.is_some()) {
                    attempted.futile_on = Some(row.server);
                }
                let was_last = self.retries.attempts_left(row.server) <= 1;
                if was_last && attempted.futile_on.is_some() { Ok(given_up()) } else { result }
            }
        }
    }

    /// Whether a server that holds nothing can have no log on its disk either, although it has
    /// failed an attempt. That matters only while repairs are off, since a purge settles it.
    async fn hides_nothing(&self, row: &ServerDeletion) -> bool {
        let fluss = &*self.deletions.fluss;
        if self.disabled_reason.is_none() {
            return false;
        }
        let Ok(Control { peer, .. }) = Control::open(&fluss.servers, row.server).await else {
            return false;
        };
        if !row.was_away && peer.opened_at.elapsed() >= self.age {
            return true;
        } else if !peer.capabilities.release.deletes_closed_logs() {
            return false;
        }
        // The coordinator removes an assignment once every server has answered its StopReplica.
        let assigned = fluss.zookeeper.assignment_ids(&fluss.servers).await;
        assigned.is_ok_and(|ids| self.target.assignments().all(|id| !ids.contains(&id)))
    }

    async fn purge(
        &self,
        row: &ServerDeletion,
        held: u32,
        attempted: &mut Attempted,
    ) -> Result<ServerResult> {
        match purge::purge(&self.deletions.fluss, row.server, self.target, self.evidence).await? {
            Purge::Done(purged) => attempted.events.extend(self.describe(row.server, purged)),
            Purge::IdInUse => {
                attempted.obsolete = Some("a live table has that id now");
                return Ok(ServerResult::Holds(held));
            }
            // The server holds nothing, and shows no sign of a restart that could hide files. So
            // the coordinator has finished the deletion itself.
            Purge::Unproven if held == 0 && !rules::may_have_restarted(row) => {}
            Purge::Unproven => {
                return Ok(ServerResult::Failed(format!(
                    "nothing shows that it was dropped, and ZooKeeper may have lost it; to delete \
                     these for good, annotate the Engine with {}={}",
                    annotation::APPROVE,
                    self.digest
                )));
            }
        }
        Ok(match self.count(row.server).await? {
            ServerResult::Holds(1..) => {
                attempted.futile_on = Some(row.server);
                ServerResult::Failed("it acknowledged StopReplica, and still holds replicas".into())
            }
            result => result,
        })
    }

    async fn count(&self, server: ServerId) -> Result<ServerResult> {
        match self.deletions.tracker.count(server, self.target).await {
            Err(error) if error.kind == ErrorKind::Unreachable => Ok(ServerResult::Away(format!(
                "{error}; start it, or add it to the Engine's retiredServers if it is gone for good"
            ))),
            counted => counted.map(ServerResult::Holds),
        }
    }

    fn describe(&self, server: ServerId, Purged { held, hidden }: Purged) -> Vec<StatusMessage> {
        let target = self.target;
        let mut events = Vec::new();
        if held + hidden > 0 {
            let replicas = text::count(held + hidden, "replica");
            let own = if self.queues_drops {
                "; the coordinator's own is lost or still queued"
            } else {
                ""
            };
            events.push(Reason::StopReplicaResent.because(format!(
                "re-sent StopReplica to server {server} for {replicas} of {target}{own}"
            )));
        }
        if hidden > 0 {
            events.push(Reason::FilesMayRemain.because(format!(
                "server {server} restarted with logs of {target}; they are deleted, but its kv-* \
                 directories for that id, and remote files, may remain"
            )));
        }
        events
    }
}
