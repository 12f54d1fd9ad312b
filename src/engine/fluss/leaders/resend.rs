//! Gathers the evidence for re-sending leader notices, and sends those that the guards allow.
//!
//! The order is the safeguard. Each server answers on a socket before ZooKeeper is read, and the
//! notice goes out on that socket or not at all: a restarted server has forgotten every epoch and
//! would accept a stale record. A follower stops copying before the reading of its log that counts.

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
                wire::messages::{Notice, Path},
            },
            deletion,
            deletion::{purge, rules::CatalogState},
        },
    },
    guard::Guard,
    schema::{BucketId, ServerId, TablePath},
    status::Reason,
};

const BUCKETS_PER_ROUND: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Send,
    /// Sends no notice of any kind, so it can read neither a bucket epoch nor a log that is not held.
    Examine,
}

pub async fn resend(
    fluss: &FlussClient,
    path: &TablePath,
    seen: &ReplicaStatus,
    overdue_buckets: &[OverdueBucket],
    quiet: Duration,
    mode: Mode,
) -> Vec<ResendOutcome> {
    let _lock = fluss.table_locks.acquire(path).await;
    let mut outcomes = Vec::new();
    for overdue_buckets in overdue_buckets.chunks(BUCKETS_PER_ROUND) {
        match (Round { fluss, path, seen, overdue_buckets, mode, began: Instant::now() })
            .run(quiet)
            .await
        {
            Ok(round) => outcomes.extend(round),
            Err(note) => outcomes.extend(
                overdue_buckets.iter().map(|s| ResendOutcome::held(s.bucket, note.clone().into())),
            ),
        }
    }
    outcomes
}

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
    /// It or the coordinator may have restarted between two sweeps, so notices may be on the way.
    is_new: bool,
    held: BTreeSet<BucketId>,
    replicas: BTreeMap<BucketId, ReplicaReport>,
}

type ReplicaProbes = BTreeMap<ServerId, Result<ReplicaProbe>>;
type Notices = BTreeMap<BucketId, Notice>;

impl Round<'_> {
    async fn run(&self, quiet: Duration) -> Result<Vec<ResendOutcome>> {
        let replica_probes = self.open_probes(quiet).await;
        let is_new =
            |server: &ServerId| matches!(replica_probes.get(server), Some(Ok(it)) if it.is_new);
        let mut overdue_buckets = self.overdue_buckets.to_vec();
        overdue_buckets
            .iter_mut()
            .for_each(|overdue| overdue.past_grace.retain(|server| !is_new(server)));
        Round { overdue_buckets: &overdue_buckets, ..*self }.collect(replica_probes).await
    }

    async fn collect(&self, mut replica_probes: ReplicaProbes) -> Result<Vec<ResendOutcome>> {
        let notices = self.current_notices().await?;
        for (server, probe) in &mut replica_probes {
            if let Ok(answering) = probe
                && let Err(note) = answering.read_roles(*server, &notices, self.mode).await
            {
                *probe = Err(note);
            }
        }
        let outcomes = self.compare_and_send(&mut replica_probes, &notices).await;
        if self.mode == Mode::Send {
            self.remove_revived_replicas(&replica_probes).await;
        }
        outcomes
    }

    async fn open_probes(&self, quiet: Duration) -> ReplicaProbes {
        let mut assigned = BTreeMap::<ServerId, Vec<BucketId>>::new();
        for overdue in self.overdue_buckets {
            for server in self.replicas(overdue.bucket) {
                assigned.entry(server).or_default().push(overdue.bucket);
            }
        }
        let calls = assigned.into_iter().map(|(server, buckets)| async move {
            (server, ReplicaProbe::call(self.fluss, server, &buckets, quiet).await)
        });
        join_all(calls).await.into_iter().collect()
    }

    /// The notice for each suspect whose ids, replicas and record are what they were.
    async fn current_notices(&self) -> Result<Notices> {
        let buckets: Vec<BucketId> =
            self.overdue_buckets.iter().map(|overdue| overdue.bucket).collect();
        let current = self
            .fluss
            .zookeeper
            .for_notices(&self.fluss.servers, self.path, self.seen, &buckets)
            .await?;
        let notice = |overdue: &OverdueBucket| {
            let (record, replicas): &Assigned = current.get(&overdue.bucket)?;
            let same_replicas =
                replicas.iter().copied().collect::<BTreeSet<_>>() == self.replicas(overdue.bucket);
            let election =
                record.election.filter(|_| same_replicas && *record == overdue.record)?;
            let partition = self.seen.partition(overdue.bucket.partition).map(|p| p.name.clone());
            let notice = Notice {
                path: Path { partition, ..self.path.into() },
                bucket: overdue.bucket.into(),
                leader: wire_id(&election.leader)?,
                leader_epoch: election.epoch,
                replicas: replicas.iter().map(wire_id).collect::<Option<_>>()?,
                isr: record.isr.iter().map(wire_id).collect::<Option<_>>()?,
                bucket_epoch: record.bucket_epoch,
            };
            Some((overdue.bucket, notice))
        };
        Ok(self.overdue_buckets.iter().filter_map(notice).collect())
    }

    async fn compare_and_send(
        &self,
        replica_probes: &mut ReplicaProbes,
        notices: &Notices,
    ) -> Result<Vec<ResendOutcome>> {
        let mut read = RecentRead::now();
        self.read_logs(replica_probes, notices).await;
        if self.mode == Mode::Send && self.halt_followers(replica_probes, notices).await {
            read = RecentRead::now();
            self.read_logs(replica_probes, notices).await;
        }
        let notices_now = self.current_notices().await?;
        let stands =
            |bucket: &BucketId| notices.contains_key(bucket) && notices_now.contains_key(bucket);
        let mut outcomes = self.judge(replica_probes, stands);
        if self.mode == Mode::Examine {
            return Ok(outcomes);
        }
        // A coordinator that has just started is sending every notice itself.
        if self.fluss.servers.coordinator().await?.opened_at > self.began {
            return Err(ErrorKind::Busy.because("the coordinator may have restarted"));
        }
        for outcome in &mut outcomes {
            let reports = self.reports(outcome.bucket, replica_probes);
            let may_grow = |(server, resend): &&(ServerId, Resend)| {
                let replica = reports.get(server).and_then(|replica| replica.as_ref().ok());
                *resend == Resend::Follower && replica.is_some_and(ReplicaReport::may_be_copying)
            };
            for (server, _) in Vec::from_iter(outcome.sends.iter().filter(may_grow).copied()) {
                fail_send(outcome, server, &ErrorKind::Busy.because("it has not stopped copying"));
            }
        }
        let sends = replica_probes.iter().filter_map(|(server, probe)| {
            let its_own =
                outcomes.iter().filter(|outcome| outcome.sends.iter().any(|(to, _)| to == server));
            let batch =
                its_own.filter_map(|outcome| notices_now.get(&outcome.bucket)).cloned().collect();
            let control = &probe.as_ref().ok()?.control;
            Some(async move { (*server, self.notify(*server, control, batch, read).await) })
        });
        for (server, results) in join_all(sends.collect::<Vec<_>>()).await {
            for outcome in &mut outcomes {
                let failure = match &results {
                    Ok(results) => results.get(&outcome.bucket).and_then(Option::as_ref),
                    Err(note) => Some(note),
                };
                if let Some(note) = failure {
                    fail_send(outcome, server, note);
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
        notices: Vec<Notice>,
        read: RecentRead,
    ) -> Result<BucketResults> {
        let sent = control.notify(notices.clone(), Some(read)).await;
        if sent.is_ok() || Guard::SameSocket.is_on() {
            return sent;
        }
        Control::open(&self.fluss.servers, server).await?.notify(notices, None).await
    }

    fn judge(
        &self,
        replica_probes: &ReplicaProbes,
        stands: impl Fn(&BucketId) -> bool,
    ) -> Vec<ResendOutcome> {
        let down =
            replica_probes.keys().copied().filter(|id| self.fluss.servers.tablet(*id).is_err());
        let down: BTreeSet<ServerId> = down.collect();
        let outcome = |overdue: &OverdueBucket| {
            if stands(&overdue.bucket) {
                return judge(overdue, &self.reports(overdue.bucket, replica_probes), &down);
            }
            ResendOutcome::held(
                overdue.bucket,
                Reason::RecordChanged.because("its record has just changed"),
            )
        };
        self.overdue_buckets.iter().map(outcome).collect()
    }

    /// A follower that missed an election may still copy from a deposed leader that nobody can
    /// reach. Only those that are about to be told are halted, since only a notice starts them
    /// again. After a crash they have still missed that election, and the next round tells them.
    ///
    /// Returns whether there were any.
    async fn halt_followers(&self, replica_probes: &mut ReplicaProbes, notices: &Notices) -> bool {
        let (outcomes, mut has_any) =
            (self.judge(replica_probes, |it| notices.contains_key(it)), false);
        for (server, probe) in replica_probes.iter_mut() {
            let Ok(answering) = probe else { continue };
            let due = outcomes.iter().filter(|it| it.sends.contains(&(*server, Resend::Follower)));
            let epoch = |outcome: &ResendOutcome| {
                let replica =
                    answering.replicas.get(&outcome.bucket).filter(|it| it.may_be_copying())?;
                Some((outcome.bucket, replica.leader_epoch?))
            };
            let epochs: BTreeMap<BucketId, i32> = due.filter_map(epoch).collect();
            has_any |= !epochs.is_empty();
            match answering.control.halt(&epochs).await {
                Ok(halted) => halted.into_iter().for_each(|bucket| {
                    answering.replicas.entry(bucket).or_default().is_halted = true;
                }),
                Err(note) => *probe = Err(note),
            }
        }
        has_any
    }

    /// Followers go first. A leader's log only grows, so one that then looks ahead of it is.
    async fn read_logs(&self, replica_probes: &mut ReplicaProbes, notices: &Notices) {
        let wanted = self
            .overdue_buckets
            .iter()
            .filter(|s| needs_logs(&s.record, &self.reports(s.bucket, replica_probes)));
        let wanted: Vec<(&OverdueBucket, &Notice)> =
            wanted.filter_map(|s| Some((s, notices.get(&s.bucket)?))).collect();
        for as_leader in [false, true] {
            for (server, probe) in replica_probes.iter_mut() {
                let its_own = wanted.iter().copied().filter(|(_, notice)| {
                    wire_id(server).is_some_and(|id| {
                        notice.replicas.contains(&id) && (notice.leader == id) == as_leader
                    })
                });
                let its_own: Vec<_> = its_own.collect();
                if let Ok(answering) = probe
                    && let Err(note) = answering.read_logs(*server, &its_own, self.mode).await
                {
                    *probe = Err(note);
                }
            }
        }
    }

    /// Any notice makes a server hold the replica, and looks the table up by name only. If
    /// someone else dropped the table or partition meanwhile, that must be undone.
    async fn remove_revived_replicas(&self, replica_probes: &ReplicaProbes) {
        let partitions: BTreeSet<_> =
            self.overdue_buckets.iter().map(|overdue| overdue.bucket.partition).collect();
        let is_gone = |catalog_state| {
            matches!(catalog_state, CatalogState::Gone | CatalogState::GoneUnderLiveName)
        };
        for partition in partitions {
            let only = self.seen.partition(partition).map(|partition| vec![partition.clone()]);
            let target = deletion::rules::target(self.path, self.seen, only);
            if purge::catalog_state(self.fluss, &target).await.is_ok_and(is_gone) {
                for server in replica_probes.keys() {
                    if let Err(error) = purge::remove_empty(self.fluss, *server, &target).await {
                        tracing::warn!(%server, %target, %error, "a re-send may have left an empty replica");
                    }
                }
            }
        }
    }

    fn replicas(&self, bucket: BucketId) -> BTreeSet<ServerId> {
        let index = self.seen.buckets.binary_search_by_key(&bucket, |bucket| bucket.id).ok();
        let bucket = index.and_then(|index| self.seen.buckets.get(index));
        bucket.iter().flat_map(|bucket| bucket.replicas.keys().copied()).collect()
    }

    fn reports(&self, bucket: BucketId, replica_probes: &ReplicaProbes) -> ReplicaReports {
        let replica =
            |probe: &ReplicaProbe| probe.replicas.get(&bucket).copied().unwrap_or_default();
        let said = |server| {
            Some((
                server,
                replica_probes
                    .get(&server)?
                    .as_ref()
                    .map(replica)
                    .map_err(|error| error.clone().into()),
            ))
        };
        self.replicas(bucket).into_iter().filter_map(said).collect()
    }
}

fn wire_id(server: &ServerId) -> Option<i32> {
    server.0.try_into().ok()
}

fn fail_send(outcome: &mut ResendOutcome, server: ServerId, why: &EngineError) {
    if let Some(index) = outcome.sends.iter().position(|(to, _)| *to == server) {
        outcome.sends.remove(index);
        let message = format!(
            "the re-send to server {server} failed, and the record will be read anew: {why}"
        );
        outcome.note = Some(Reason::ResendFailed.because(message));
    }
}

impl ReplicaProbe {
    async fn call(
        fluss: &FlussClient,
        server: ServerId,
        buckets: &[BucketId],
        quiet: Duration,
    ) -> Result<Self> {
        let control = Control::open(&fluss.servers, server).await?;
        // What kept it busy may have had the missing notice queued behind it.
        if control.peer.connection.stalled_within(quiet) {
            return Err(control.peer.connection.busy());
        }
        let held = control.held(buckets).await?;
        let replica = |bucket: &BucketId| {
            let leader_epoch = held.get(bucket).copied().flatten();
            let earlier_epoch = fluss.history.epoch_before(server, *bucket);
            let earlier_epoch = earlier_epoch.filter(|_| leader_epoch.is_none());
            let settled_epoch = fluss.history.settled_epoch(server, *bucket, 2 * quiet);
            (
                *bucket,
                ReplicaReport {
                    leader_epoch,
                    earlier_epoch,
                    settled_epoch,
                    ..ReplicaReport::default()
                },
            )
        };
        let probes = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
        let opened_at = probes.opened_at.max(fluss.servers.coordinator().await?.opened_at);
        Ok(Self {
            control,
            is_new: opened_at.elapsed() < quiet,
            replicas: buckets.iter().map(replica).collect(),
            held: held.into_keys().collect(),
        })
    }

    async fn read_roles(&mut self, server: ServerId, notices: &Notices, mode: Mode) -> Result<()> {
        let held: Vec<BucketId> = self.held.iter().copied().collect();
        let mut serving = Vec::new();
        for (bucket, leads) in server_reads::leadership(&self.control.peer, &held).await? {
            let leads = leads?;
            self.replicas.entry(bucket).or_default().leads = leads;
            serving.extend(
                notices
                    .get(&bucket)
                    .filter(|notice| leads && server == notice.leader.into())
                    .cloned(),
            );
        }
        let as_recorded = |notice: Notice| (notice.bucket.into(), notice.bucket_epoch);
        let epochs = match mode {
            Mode::Send => self.control.bucket_epochs(serving).await?,
            Mode::Examine => serving.into_iter().map(as_recorded).collect(),
        };
        for (bucket, epoch) in epochs {
            self.replicas.entry(bucket).or_default().bucket_epoch = Some(epoch);
        }
        Ok(())
    }

    async fn read_logs(
        &mut self,
        server: ServerId,
        wanted: &[(&OverdueBucket, &Notice)],
        mode: Mode,
    ) -> Result<()> {
        // A server that restarted may have a log on disk that it does not hold.
        let unheld = wanted.iter().filter(|(s, _)| {
            mode == Mode::Send && !self.held.contains(&s.bucket) && s.past_grace.contains(&server)
        });
        let unheld: Vec<(Path, BucketId)> =
            unheld.map(|(s, notice)| (notice.path.clone(), s.bucket)).collect();
        self.held.extend(unheld.iter().map(|(_, bucket)| *bucket));
        self.control.attach(unheld).await?;

        let held: Vec<BucketId> =
            wanted.iter().map(|(s, _)| s.bucket).filter(|id| self.held.contains(id)).collect();
        for (bucket, end) in
            server_reads::offsets(&self.control.peer, &held, Offset::LogEnd).await?
        {
            self.replicas.entry(bucket).or_default().log_end = end;
        }
        let has_no_role = |bucket: &BucketId| {
            self.replicas.get(bucket).is_some_and(|it| it.leader_epoch.is_none())
        };
        let idle: Vec<BucketId> = held.iter().copied().filter(has_no_role).collect();
        for (bucket, bucket_wait) in
            server_reads::offsets(&self.control.peer, &idle, Offset::HighWatermark).await?
        {
            self.replicas.entry(bucket).or_default().high_watermark = bucket_wait;
        }
        let leads =
            |bucket: &BucketId| self.replicas.get(bucket).is_some_and(|replica| replica.leads);
        let led: Vec<BucketId> = held.into_iter().filter(leads).collect();
        for (bucket, start) in
            server_reads::offsets(&self.control.peer, &led, Offset::LeaderStart).await?
        {
            self.replicas.entry(bucket).or_default().began_at = start.filter(|start| *start >= 0);
        }
        Ok(())
    }
}
