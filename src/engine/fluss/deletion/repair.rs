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
    attempt::Attempt,
    purge,
    retries::DeletionRetries,
    revivals::Revivals,
    rules,
    rules::CatalogState,
    tiering,
    tiering::Tiering,
    tracker::{DeletionTracker, Wake},
};
use crate::{
    engine::{
        catalog::Cluster,
        error::{ErrorKind, Result},
        fluss::{
            client::{FlussClient, Leadership, ReplicaStatus},
            dialect::release::Release,
        },
        policy::RepairPolicy,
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
    pub revivals: Revivals,
    /// What the last scan has shown of the latest rebalance.
    pub moved_off: Mutex<MovedOff>,
}

/// How many replicas of each table or partition a rebalance takes off each server.
pub type MovedOff = BTreeMap<AssignmentId, BTreeMap<ServerId, u32>>;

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
        Self { fluss, tracker, revivals: Revivals::default(), moved_off: Mutex::default() }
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
                if bucket.replicas.contains_key(&server) {
                    bucket.set_answer(server, Leadership::Silent);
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
        retries.count_futile(futile.concat(), ledger);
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
        Progress { events, next: retries.plan_next(ledger, may_retry, &policy.clock) }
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
                fluss: &self.fluss,
                tracker: &self.tracker,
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
