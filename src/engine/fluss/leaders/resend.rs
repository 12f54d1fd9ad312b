//! Gathers the evidence for re-sending NotifyLeaderAndIsr, and sends what the rules allow.
//!
//! The order of the calls is the safeguard. Each server answers on a socket before ZooKeeper is
//! read, and the request goes out on that socket or not at all, because a restarted server has
//! forgotten every epoch and would accept a stale one. A follower stops fetching before its log is
//! read for the last time, so that the log cannot grow after it was compared.
//!
//! Three of the calls that gather evidence are control requests. A NotifyLeaderAndIsr that cannot
//! be accepted reveals a bucket epoch, another makes a server open a log that it has on disk, and a
//! StopReplica that deletes nothing stops a follower's fetching. The only StopReplica that deletes
//! comes last, for an empty replica that a re-send has revived after its table was dropped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::rules::{
    OverdueBucket, ReplicaReport, ReplicaReports, Resend, ResendOutcome, judge, needs_logs,
};
use crate::{
    engine::{
        catalog::RecentRead,
        error::{EngineError, ErrorKind, Result},
        fluss::{
            client::{
                FlussClient, ReplicaStatus,
                control::{BucketResults, Control},
                metadata_store::Assigned,
                server_reads,
                server_reads::Offset,
                wire::messages::{NotifyEntry, Path},
            },
            deletion,
            deletion::{purge, rules::CatalogState},
        },
        policy::RepairPolicy,
    },
    guard::Guard,
    schema::{BucketId, ServerId, TablePath},
    status::Reason,
};

const BUCKETS_PER_ROUND: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Send whatever the rules allow.
    Send,
    /// Send no control request that can change anything. Bucket epochs, and logs that a server has
    /// not opened, then stay unknown.
    Examine,
    /// Do as for `Examine`, but read the bucket epochs.
    Rehearse,
}

/// Examines the overdue buckets and, if `mode` allows, re-sends NotifyLeaderAndIsr for them.
///
/// Returns one outcome for each. Nothing is re-sent to a server that was stalled, or newly
/// connected or registered, within `repairAfter`.
pub async fn resend(
    fluss: &FlussClient,
    path: &TablePath,
    seen: &ReplicaStatus,
    overdue_buckets: &[OverdueBucket],
    policy: &RepairPolicy,
    mode: Mode,
) -> Vec<ResendOutcome> {
    let _lock = fluss.table_locks.acquire(path).await;
    let mut outcomes = Vec::new();
    for chunk in overdue_buckets.chunks(BUCKETS_PER_ROUND) {
        let round =
            Round { fluss, path, seen, overdue_buckets: chunk, mode, began: Instant::now() };
        match round.run(policy).await {
            Ok(of_round) => outcomes.extend(of_round),
            Err(error) => {
                for overdue in chunk {
                    outcomes.push(ResendOutcome::withheld(overdue.bucket, error.clone().into()));
                }
            }
        }
    }
    outcomes
}

/// One attempt at some of a table's overdue buckets.
struct Round<'a> {
    fluss: &'a FlussClient,
    path: &'a TablePath,
    seen: &'a ReplicaStatus,
    overdue_buckets: &'a [OverdueBucket],
    mode: Mode,
    began: Instant,
}

/// One server's socket, and what it has said there.
struct ReplicaProbe {
    control: Control,
    /// Whether our connection to the server or to the coordinator is new. That process may have
    /// restarted between two scans, so the coordinator's own requests may be on their way.
    is_new: bool,
    held: BTreeSet<BucketId>,
    replicas: BTreeMap<BucketId, ReplicaReport>,
}

type ReplicaProbes = BTreeMap<ServerId, Result<ReplicaProbe>>;
/// Each bucket's entry for a NotifyLeaderAndIsr request.
type NotifyEntries = BTreeMap<BucketId, NotifyEntry>;
/// The buckets whose znodes have a key that no entry can carry, each with that key.
type UnknownKeys = BTreeMap<BucketId, String>;

impl Round<'_> {
    async fn run(&self, policy: &RepairPolicy) -> Result<Vec<ResendOutcome>> {
        let repair_after = policy.timing.repair_after;
        let probes = self.open_probes(repair_after).await;
        let current = self.read_znodes().await?;
        // A server whose ZooKeeper session has ended registers again and keeps its connections. The
        // coordinator then sends it everything. The distance counts either way, so that a wrong
        // clock holds no repair up for long.
        let has_just_registered = |server: &ServerId| {
            let registered_at = current.values().find_map(|it| it.registered_at.get(server));
            registered_at.is_some_and(|at| {
                policy.clock.now().duration_since(*at).unsigned_abs() < repair_after
            })
        };
        let is_new = |server: &ServerId| matches!(probes.get(server), Some(Ok(it)) if it.is_new);
        let mut overdue_buckets = self.overdue_buckets.to_vec();
        for overdue in &mut overdue_buckets {
            overdue.past_grace.retain(|server| !is_new(server) && !has_just_registered(server));
        }
        Round { overdue_buckets: &overdue_buckets, ..*self }.examine_and_send(probes, current).await
    }

    async fn examine_and_send(
        &self,
        mut probes: ReplicaProbes,
        current: BTreeMap<BucketId, Assigned>,
    ) -> Result<Vec<ResendOutcome>> {
        self.mark_unsteady_leaders(&mut probes, &current).await?;
        let (entries, unknown_keys) = self.entries(current);
        for (server, probe) in &mut probes {
            if let Ok(answering) = probe
                && let Err(error) =
                    answering.read_roles(self.fluss, *server, &entries, self.mode).await
            {
                *probe = Err(error);
            }
        }
        let outcomes = self.compare_and_send(&mut probes, &entries, &unknown_keys).await;
        if self.mode == Mode::Send {
            self.remove_revived_replicas(&probes).await;
        }
        outcomes
    }

    /// Marks the leaders that may have restarted without a new election. None has if one coordinator
    /// has been up since before the election.
    async fn mark_unsteady_leaders(
        &self,
        probes: &mut ReplicaProbes,
        current: &BTreeMap<BucketId, Assigned>,
    ) -> Result<()> {
        let coordinator_since = self.fluss.servers.coordinator().await?.opened_at;
        for (bucket, assigned) in current.iter().filter(|(_, it)| !it.has_steady_leader) {
            if let Some(election) = assigned.znode.election
                && !self.fluss.history.is_held_after(*bucket, election, coordinator_since)
                && let Some(Ok(leader)) = probes.get_mut(&election.leader)
            {
                leader.replicas.entry(*bucket).or_default().may_have_restarted_unseen = true;
            }
        }
        Ok(())
    }

    async fn open_probes(&self, repair_after: Duration) -> ReplicaProbes {
        let mut assigned = BTreeMap::<ServerId, Vec<BucketId>>::new();
        for overdue in self.overdue_buckets {
            for server in self.replicas(overdue.bucket) {
                assigned.entry(server).or_default().push(overdue.bucket);
            }
        }
        let calls = assigned.into_iter().map(|(server, buckets)| async move {
            (server, ReplicaProbe::open(self.fluss, server, &buckets, repair_after).await)
        });
        join_all(calls).await.into_iter().collect()
    }

    async fn read_znodes(&self) -> Result<BTreeMap<BucketId, Assigned>> {
        let buckets = Vec::from_iter(self.overdue_buckets.iter().map(|overdue| overdue.bucket));
        self.fluss.zookeeper.for_resend(&self.fluss.servers, self.path, self.seen, &buckets).await
    }

    /// Builds an entry for each overdue bucket whose ids, replicas and LeaderAndIsr znode have not
    /// changed.
    fn entries(&self, current: BTreeMap<BucketId, Assigned>) -> (NotifyEntries, UnknownKeys) {
        let entry = |overdue: &OverdueBucket| {
            let assigned = current.get(&overdue.bucket)?;
            let Assigned { znode, replicas, .. } = assigned;
            let same_replicas =
                replicas.iter().copied().collect::<BTreeSet<_>>() == self.replicas(overdue.bucket);
            if !same_replicas || *znode != overdue.znode {
                return None;
            }
            let path = self.seen.wire_path(self.path, overdue.bucket);
            Some((overdue.bucket, assigned.notice(path, overdue.bucket)?))
        };
        let entries = self.overdue_buckets.iter().filter_map(entry).collect();
        let unknown_keys = current.into_iter().filter_map(|(id, it)| Some((id, it.unknown_key?)));
        (entries, unknown_keys.collect())
    }

    async fn compare_and_send(
        &self,
        probes: &mut ReplicaProbes,
        entries: &NotifyEntries,
        unknown_keys: &UnknownKeys,
    ) -> Result<Vec<ResendOutcome>> {
        // Nothing is sent if the logs were read too long ago.
        let mut read = RecentRead::now();
        self.read_logs(probes, entries).await;
        if self.mode == Mode::Send && self.stop_followers(probes, entries, unknown_keys).await {
            read = RecentRead::now();
            self.read_logs(probes, entries).await;
        }
        let (entries_now, _) = self.entries(self.read_znodes().await?);
        let is_unchanged =
            |bucket: &BucketId| entries.contains_key(bucket) && entries_now.contains_key(bucket);
        let mut outcomes = self.judge(probes, is_unchanged, unknown_keys);
        if self.mode != Mode::Send {
            return Ok(outcomes);
        }
        // A coordinator that has just started is sending every NotifyLeaderAndIsr itself.
        if self.fluss.servers.coordinator().await?.opened_at > self.began {
            return Err(ErrorKind::Busy.because("the coordinator may have restarted"));
        }
        // A follower that is still fetching may have a longer log than the one that was compared.
        for outcome in &mut outcomes {
            let reports = self.reports(outcome.bucket, probes);
            let may_grow = |(server, resend): &&(ServerId, Resend)| {
                let replica = reports.get(server).and_then(|replica| replica.as_ref().ok());
                *resend == Resend::Follower && replica.is_some_and(ReplicaReport::may_be_fetching)
            };
            for (server, _) in Vec::from_iter(outcome.sends.iter().filter(may_grow).copied()) {
                fail_send(outcome, server, &ErrorKind::Busy.because("it has not stopped copying"));
            }
        }
        let sends = probes.iter().filter_map(|(server, probe)| {
            let for_server =
                outcomes.iter().filter(|outcome| outcome.sends.iter().any(|(to, _)| to == server));
            let batch = for_server
                .filter_map(|outcome| entries_now.get(&outcome.bucket))
                .cloned()
                .collect();
            let control = &probe.as_ref().ok()?.control;
            Some(async move { (*server, self.notify(*server, control, batch, read).await) })
        });
        for (server, results) in join_all(sends.collect::<Vec<_>>()).await {
            for outcome in &mut outcomes {
                let failure = match &results {
                    Ok(results) => results.get(&outcome.bucket).and_then(Option::as_ref),
                    Err(error) => Some(error),
                };
                if let Some(error) = failure {
                    fail_send(outcome, server, error);
                }
            }
        }
        Ok(outcomes)
    }

    /// Sends on the socket that was open before ZooKeeper was read, or not at all.
    async fn notify(
        &self,
        server: ServerId,
        control: &Control,
        entries: Vec<NotifyEntry>,
        read: RecentRead,
    ) -> Result<BucketResults> {
        let sent = control.notify(entries.clone(), Some(read)).await;
        if sent.is_ok() || Guard::SameSocket.is_on() {
            return sent;
        }
        // Only the simulation gets here, to show that a retry on a new socket can lose rows.
        Control::open(&self.fluss.servers, server).await?.notify(entries, None).await
    }

    /// Applies the rules to each bucket whose LeaderAndIsr znode `is_unchanged`, and withholds
    /// the others.
    fn judge(
        &self,
        probes: &ReplicaProbes,
        is_unchanged: impl Fn(&BucketId) -> bool,
        unknown_keys: &UnknownKeys,
    ) -> Vec<ResendOutcome> {
        let down = probes.keys().copied().filter(|id| self.fluss.servers.tablet(*id).is_err());
        let down: BTreeSet<ServerId> = down.collect();
        let outcome = |overdue: &OverdueBucket| {
            if is_unchanged(&overdue.bucket) {
                let outcome = judge(overdue, &self.reports(overdue.bucket, probes), &down);
                return outcome.unless_record_has(unknown_keys.get(&overdue.bucket));
            }
            ResendOutcome::withheld(
                overdue.bucket,
                Reason::RecordChanged.because("its leader or its ISR has just changed"),
            )
        };
        self.overdue_buckets.iter().map(outcome).collect()
    }

    /// Makes followers stop fetching. A follower that missed an election may still fetch from a
    /// deposed leader that nobody else can reach.
    ///
    /// Only the followers that are about to get a NotifyLeaderAndIsr are stopped, since nothing
    /// else starts them again. If the operator crashes in between, they have still missed that
    /// election, and the next round sends it.
    ///
    /// Returns whether any follower had to be stopped.
    async fn stop_followers(
        &self,
        probes: &mut ReplicaProbes,
        entries: &NotifyEntries,
        unknown_keys: &UnknownKeys,
    ) -> bool {
        let outcomes = self.judge(probes, |bucket| entries.contains_key(bucket), unknown_keys);
        let mut has_any = false;
        for (server, probe) in probes.iter_mut() {
            let Ok(answering) = probe else { continue };
            let due = outcomes.iter().filter(|it| it.sends.contains(&(*server, Resend::Follower)));
            let epoch = |outcome: &ResendOutcome| {
                let replica =
                    answering.replicas.get(&outcome.bucket).filter(|it| it.may_be_fetching())?;
                Some((outcome.bucket, replica.leader_epoch?))
            };
            let epochs: BTreeMap<BucketId, i32> = due.filter_map(epoch).collect();
            has_any |= !epochs.is_empty();
            match answering.control.stop_fetching(&epochs).await {
                Ok(stopped) => {
                    for bucket in stopped {
                        answering.replicas.entry(bucket).or_default().has_stopped_fetching = true;
                    }
                }
                Err(error) => *probe = Err(error),
            }
        }
        has_any
    }

    /// Reads the logs that must be compared, the followers' first. A leader's log only grows, so a
    /// follower that then seems to be ahead of its leader really is.
    async fn read_logs(&self, probes: &mut ReplicaProbes, entries: &NotifyEntries) {
        let wanted = self
            .overdue_buckets
            .iter()
            .filter(|overdue| needs_logs(&overdue.znode, &self.reports(overdue.bucket, probes)));
        let wanted: Vec<(&OverdueBucket, &NotifyEntry)> =
            wanted.filter_map(|overdue| Some((overdue, entries.get(&overdue.bucket)?))).collect();
        for as_leader in [false, true] {
            for (server, probe) in probes.iter_mut() {
                let for_server = wanted.iter().copied().filter(|(_, entry)| {
                    wire_id(server).is_some_and(|id| {
                        entry.replicas.contains(&id) && (entry.leader == id) == as_leader
                    })
                });
                let for_server: Vec<_> = for_server.collect();
                if let Ok(answering) = probe
                    && let Err(error) =
                        answering.read_logs(self.fluss, *server, &for_server, self.mode).await
                {
                    *probe = Err(error);
                }
            }
        }
    }

    /// Deletes the empty replicas that this round may have brought back. Any NotifyLeaderAndIsr
    /// makes a server hold the replica, and the server looks the table up only by name. So if
    /// someone else has dropped the table or partition meanwhile, that must be undone.
    async fn remove_revived_replicas(&self, probes: &ReplicaProbes) {
        let partitions: BTreeSet<_> =
            self.overdue_buckets.iter().map(|overdue| overdue.bucket.partition).collect();
        let is_gone = |catalog_state| {
            matches!(catalog_state, CatalogState::Gone | CatalogState::GoneUnderLiveName)
        };
        for partition in partitions {
            let only = self.seen.partition(partition).map(|partition| vec![partition.clone()]);
            let target = deletion::rules::target(self.path, self.seen, only);
            if purge::catalog_state(self.fluss, &target).await.is_ok_and(is_gone) {
                for server in probes.keys() {
                    if let Err(error) = purge::remove_empty(self.fluss, *server, &target).await {
                        tracing::warn!(%server, %target, %error, "a re-send may have left an empty replica");
                    }
                }
            }
        }
    }

    fn replicas(&self, bucket: BucketId) -> BTreeSet<ServerId> {
        let bucket = self.seen.bucket(bucket);
        bucket.iter().flat_map(|bucket| bucket.replicas.keys().copied()).collect()
    }

    fn reports(&self, bucket: BucketId, probes: &ReplicaProbes) -> ReplicaReports {
        let mut reports = ReplicaReports::new();
        for server in self.replicas(bucket) {
            let report = match probes.get(&server) {
                Some(Ok(probe)) => Ok(probe.replicas.get(&bucket).copied().unwrap_or_default()),
                Some(Err(error)) => Err(error.clone().into()),
                None => continue,
            };
            reports.insert(server, report);
        }
        reports
    }
}

fn wire_id(server: &ServerId) -> Option<i32> {
    server.0.try_into().ok()
}

/// Takes `server` out of the outcome's sends, if it is there, and records why.
fn fail_send(outcome: &mut ResendOutcome, server: ServerId, why: &EngineError) {
    if let Some(index) = outcome.sends.iter().position(|(to, _)| *to == server) {
        outcome.sends.remove(index);
        let message = format!("the re-send to server {server} failed: {why}");
        outcome.obstacle = Some(Reason::ResendFailed.because(message));
    }
}

impl ReplicaProbe {
    /// Opens a socket to the server, and asks which of these buckets it holds.
    async fn open(
        fluss: &FlussClient,
        server: ServerId,
        buckets: &[BucketId],
        repair_after: Duration,
    ) -> Result<Self> {
        let control = Control::open(&fluss.servers, server).await?;
        // The missing NotifyLeaderAndIsr may be queued behind whatever kept the server busy.
        if control.peer.connection.stalled_within(repair_after) {
            return Err(control.peer.connection.busy());
        }
        let held = control.held(buckets).await?;
        let replica = |bucket: &BucketId| {
            let leader_epoch = held.get(bucket).copied().flatten();
            // A restarted server reports no epoch, so what we saw of it earlier stands in.
            let earlier_epoch = fluss.history.epoch_before(server, *bucket);
            let earlier_epoch = if leader_epoch.is_none() { earlier_epoch } else { None };
            let settled_epoch = fluss.history.settled_epoch(server, *bucket, 2 * repair_after);
            let report = ReplicaReport {
                leader_epoch,
                earlier_epoch,
                settled_epoch,
                last_in_sync: fluss.history.last_in_sync(server, *bucket),
                ..ReplicaReport::default()
            };
            (*bucket, report)
        };
        let probe_socket = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
        let opened_at = probe_socket.opened_at.max(fluss.servers.coordinator().await?.opened_at);
        Ok(Self {
            control,
            is_new: opened_at.elapsed() < repair_after,
            replicas: buckets.iter().map(replica).collect(),
            held: held.into_keys().collect(),
        })
    }

    /// Asks which replicas the server leads, and reads the bucket epoch of each that it leads as
    /// the elected leader.
    async fn read_roles(
        &mut self,
        fluss: &FlussClient,
        server: ServerId,
        entries: &NotifyEntries,
        mode: Mode,
    ) -> Result<()> {
        let held: Vec<BucketId> = self.held.iter().copied().collect();
        let mut serving = Vec::new();
        for (bucket, leads) in server_reads::leadership(fluss, &self.control.peer, &held).await? {
            let leads = leads?;
            self.replicas.entry(bucket).or_default().leads = leads;
            if leads
                && let Some(entry) = entries.get(&bucket)
                && server == entry.leader.into()
            {
                serving.push(entry.clone());
            }
        }
        let as_recorded = |entry: NotifyEntry| (entry.bucket.into(), entry.bucket_epoch);
        let epochs = match mode {
            Mode::Send | Mode::Rehearse => self.control.bucket_epochs(serving).await?,
            Mode::Examine => serving.into_iter().map(as_recorded).collect(),
        };
        for (bucket, epoch) in epochs {
            self.replicas.entry(bucket).or_default().bucket_epoch = Some(epoch);
        }
        Ok(())
    }

    async fn read_logs(
        &mut self,
        fluss: &FlussClient,
        server: ServerId,
        wanted: &[(&OverdueBucket, &NotifyEntry)],
        mode: Mode,
    ) -> Result<()> {
        // A server that restarted may have a log on disk that it does not hold.
        let unheld = wanted.iter().filter(|(overdue, _)| {
            mode == Mode::Send
                && !self.held.contains(&overdue.bucket)
                && overdue.past_grace.contains(&server)
        });
        let unheld: Vec<(Path, BucketId)> =
            unheld.map(|(overdue, entry)| (entry.path.clone(), overdue.bucket)).collect();
        self.held.extend(unheld.iter().map(|(_, bucket)| *bucket));
        self.control.attach(unheld).await?;

        let held: Vec<BucketId> = wanted
            .iter()
            .map(|(overdue, _)| overdue.bucket)
            .filter(|id| self.held.contains(id))
            .collect();
        for (bucket, end) in
            server_reads::offsets(fluss, &self.control.peer, &held, Offset::LogEnd).await?
        {
            self.replicas.entry(bucket).or_default().log_end = end;
        }
        let has_no_role = |bucket: &BucketId| {
            self.replicas.get(bucket).is_some_and(|it| it.leader_epoch.is_none())
        };
        let idle: Vec<BucketId> = held.iter().copied().filter(has_no_role).collect();
        for (bucket, high_watermark) in
            server_reads::offsets(fluss, &self.control.peer, &idle, Offset::HighWatermark).await?
        {
            self.replicas.entry(bucket).or_default().high_watermark = high_watermark;
        }
        let leads =
            |bucket: &BucketId| self.replicas.get(bucket).is_some_and(|replica| replica.leads);
        let led: Vec<BucketId> = held.into_iter().filter(leads).collect();
        for (bucket, start) in
            server_reads::offsets(fluss, &self.control.peer, &led, Offset::LeaderStart).await?
        {
            self.replicas.entry(bucket).or_default().began_at = start.filter(|start| *start >= 0);
        }
        Ok(())
    }
}
