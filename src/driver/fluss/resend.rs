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

use super::{
    Fluss, ReadAt,
    control::Control,
    probes::{self, Offset},
    purge,
    wire::messages::{Notice, Path},
    zookeeper::Assigned,
};
use crate::{
    decide::{
        deletion,
        resend::{Evidence, Outcome, Replica, Resend, Suspect, judge, needs_logs},
    },
    driver::Result,
    model::{BucketId, Fate, Note, Reason, ServerId, Sighting, TablePath},
};

const BUCKETS_PER_ROUND: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Send,
    /// Sends no notice of any kind, so it can read neither a bucket epoch nor a log that is not held.
    Examine,
}

pub async fn resend(
    fluss: &Fluss,
    path: &TablePath,
    seen: &Sighting,
    suspects: &[Suspect],
    quiet: Duration,
    mode: Mode,
) -> Vec<Outcome> {
    let _turn = fluss.tables.take(path).await;
    let mut outcomes = Vec::new();
    for suspects in suspects.chunks(BUCKETS_PER_ROUND) {
        match (Round { fluss, path, seen, suspects, mode, began: Instant::now() }).run(quiet).await
        {
            Ok(round) => outcomes.extend(round),
            Err(note) => {
                outcomes.extend(suspects.iter().map(|s| Outcome::held(s.bucket, note.clone())))
            }
        }
    }
    outcomes
}

struct Round<'a> {
    fluss: &'a Fluss,
    path: &'a TablePath,
    seen: &'a Sighting,
    suspects: &'a [Suspect],
    mode: Mode,
    began: Instant,
}

/// One server's socket, and what it has said there.
struct Witness {
    control: Control,
    /// It or the coordinator may have restarted between two sweeps, so notices may be on the way.
    is_new: bool,
    held: BTreeSet<BucketId>,
    replicas: BTreeMap<BucketId, Replica>,
}

type Witnesses = BTreeMap<ServerId, Result<Witness>>;
type Notices = BTreeMap<BucketId, Notice>;

impl Round<'_> {
    async fn run(&self, quiet: Duration) -> Result<Vec<Outcome>> {
        let witnesses = self.call_witnesses(quiet).await;
        let is_new = |server: &ServerId| matches!(witnesses.get(server), Some(Ok(it)) if it.is_new);
        let mut suspects = self.suspects.to_vec();
        suspects.iter_mut().for_each(|suspect| suspect.ripe.retain(|server| !is_new(server)));
        Round { suspects: &suspects, ..*self }.hear(witnesses).await
    }

    async fn hear(&self, mut witnesses: Witnesses) -> Result<Vec<Outcome>> {
        let notices = self.current_notices().await?;
        for (server, witness) in &mut witnesses {
            if let Ok(answering) = witness
                && let Err(note) = answering.read_roles(*server, &notices, self.mode).await
            {
                *witness = Err(note);
            }
        }
        let outcomes = self.compare_and_send(&mut witnesses, &notices).await;
        if self.mode == Mode::Send {
            self.remove_ghosts(&witnesses).await;
        }
        outcomes
    }

    async fn call_witnesses(&self, quiet: Duration) -> Witnesses {
        let mut assigned = BTreeMap::<ServerId, Vec<BucketId>>::new();
        for suspect in self.suspects {
            for server in self.replicas(suspect.bucket) {
                assigned.entry(server).or_default().push(suspect.bucket);
            }
        }
        let calls = assigned.into_iter().map(|(server, buckets)| async move {
            (server, Witness::call(self.fluss, server, &buckets, quiet).await)
        });
        join_all(calls).await.into_iter().collect()
    }

    /// The notice for each suspect whose ids, replicas and record are what they were.
    async fn current_notices(&self) -> Result<Notices> {
        let buckets: Vec<BucketId> = self.suspects.iter().map(|suspect| suspect.bucket).collect();
        let current = self
            .fluss
            .records
            .for_notices(&self.fluss.servers, self.path, self.seen, &buckets)
            .await?;
        let notice = |suspect: &Suspect| {
            let (record, replicas): &Assigned = current.get(&suspect.bucket)?;
            let same_replicas =
                replicas.iter().copied().collect::<BTreeSet<_>>() == self.replicas(suspect.bucket);
            let election =
                record.election.filter(|_| same_replicas && *record == suspect.record)?;
            let partition = self.seen.partition(suspect.bucket.partition).map(|p| p.name.clone());
            let notice = Notice {
                path: Path { partition, ..self.path.into() },
                bucket: suspect.bucket.into(),
                leader: wire_id(&election.leader)?,
                leader_epoch: election.epoch,
                replicas: replicas.iter().map(wire_id).collect::<Option<_>>()?,
                isr: record.isr.iter().map(wire_id).collect::<Option<_>>()?,
                bucket_epoch: record.bucket_epoch,
            };
            Some((suspect.bucket, notice))
        };
        Ok(self.suspects.iter().filter_map(notice).collect())
    }

    async fn compare_and_send(
        &self,
        witnesses: &mut Witnesses,
        notices: &Notices,
    ) -> Result<Vec<Outcome>> {
        let mut read = ReadAt::now();
        self.read_logs(witnesses, notices).await;
        if self.mode == Mode::Send && self.halt_followers(witnesses, notices).await {
            read = ReadAt::now();
            self.read_logs(witnesses, notices).await;
        }
        let notices_now = self.current_notices().await?;
        let stands =
            |bucket: &BucketId| notices.contains_key(bucket) && notices_now.contains_key(bucket);
        let mut outcomes = self.judge(witnesses, stands);
        if self.mode == Mode::Examine {
            return Ok(outcomes);
        }
        // A coordinator that has just started is sending every notice itself.
        if self.fluss.servers.coordinator().await?.opened_at > self.began {
            return Err(Reason::EngineBusy.because("the coordinator may have restarted"));
        }
        for outcome in &mut outcomes {
            let evidence = self.evidence(outcome.bucket, witnesses);
            let may_grow = |(server, resend): &&(ServerId, Resend)| {
                let replica = evidence.get(server).and_then(|replica| replica.as_ref().ok());
                *resend == Resend::Follower && replica.is_some_and(Replica::may_be_copying)
            };
            for (server, _) in Vec::from_iter(outcome.sends.iter().filter(may_grow).copied()) {
                fail_send(
                    outcome,
                    server,
                    &Reason::EngineBusy.because("it has not stopped copying"),
                );
            }
        }
        let sends = witnesses.iter().filter_map(|(server, witness)| {
            let its_own =
                outcomes.iter().filter(|outcome| outcome.sends.iter().any(|(to, _)| to == server));
            let batch =
                its_own.filter_map(|outcome| notices_now.get(&outcome.bucket)).cloned().collect();
            let control = &witness.as_ref().ok()?.control;
            Some(async move { (*server, control.notify(batch, Some(read)).await) })
        });
        for (server, results) in join_all(sends.collect::<Vec<_>>()).await {
            for outcome in &mut outcomes {
                let failure = match &results {
                    Ok(results) => {
                        results.get(&outcome.bucket).and_then(|result| Some(&result.as_ref()?.note))
                    }
                    Err(note) => Some(note),
                };
                if let Some(note) = failure {
                    fail_send(outcome, server, note);
                }
            }
        }
        Ok(outcomes)
    }

    fn judge(&self, witnesses: &Witnesses, stands: impl Fn(&BucketId) -> bool) -> Vec<Outcome> {
        let down = witnesses.keys().copied().filter(|id| self.fluss.servers.tablet(*id).is_err());
        let down: BTreeSet<ServerId> = down.collect();
        let outcome = |suspect: &Suspect| {
            if stands(&suspect.bucket) {
                return judge(suspect, &self.evidence(suspect.bucket, witnesses), &down);
            }
            Outcome::held(
                suspect.bucket,
                Reason::RecordChanged.because("its record has just changed"),
            )
        };
        self.suspects.iter().map(outcome).collect()
    }

    /// A follower that missed an election may still copy from a deposed leader that nobody can
    /// reach. Only those that are about to be told are halted, since only a notice starts them
    /// again. After a crash they have still missed that election, and the next round tells them.
    ///
    /// Returns whether there were any.
    async fn halt_followers(&self, witnesses: &mut Witnesses, notices: &Notices) -> bool {
        let (outcomes, mut has_any) = (self.judge(witnesses, |it| notices.contains_key(it)), false);
        for (server, witness) in witnesses.iter_mut() {
            let Ok(answering) = witness else { continue };
            let due = outcomes.iter().filter(|it| it.sends.contains(&(*server, Resend::Follower)));
            let epoch = |outcome: &Outcome| {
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
                Err(note) => *witness = Err(note),
            }
        }
        has_any
    }

    /// Followers go first. A leader's log only grows, so one that then looks ahead of it is.
    async fn read_logs(&self, witnesses: &mut Witnesses, notices: &Notices) {
        let wanted = self
            .suspects
            .iter()
            .filter(|s| needs_logs(&s.record, &self.evidence(s.bucket, witnesses)));
        let wanted: Vec<(&Suspect, &Notice)> =
            wanted.filter_map(|s| Some((s, notices.get(&s.bucket)?))).collect();
        for as_leader in [false, true] {
            for (server, witness) in witnesses.iter_mut() {
                let its_own = wanted.iter().copied().filter(|(_, notice)| {
                    wire_id(server).is_some_and(|id| {
                        notice.replicas.contains(&id) && (notice.leader == id) == as_leader
                    })
                });
                let its_own: Vec<_> = its_own.collect();
                if let Ok(answering) = witness
                    && let Err(note) = answering.read_logs(*server, &its_own, self.mode).await
                {
                    *witness = Err(note);
                }
            }
        }
    }

    /// Any notice makes a server hold the replica, and looks the table up by name only. If
    /// someone else dropped the table or partition meanwhile, that must be undone.
    async fn remove_ghosts(&self, witnesses: &Witnesses) {
        let partitions: BTreeSet<_> =
            self.suspects.iter().map(|suspect| suspect.bucket.partition).collect();
        let is_gone = |fate| matches!(fate, Fate::Gone | Fate::GoneUnderLiveName);
        for partition in partitions {
            let only = self.seen.partition(partition).map(|partition| vec![partition.clone()]);
            let target = deletion::target(self.path, self.seen, only);
            if purge::fate(self.fluss, &target).await.is_ok_and(is_gone) {
                for server in witnesses.keys() {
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

    fn evidence(&self, bucket: BucketId, witnesses: &Witnesses) -> Evidence {
        let replica =
            |witness: &Witness| witness.replicas.get(&bucket).copied().unwrap_or_default();
        let said = |server| {
            Some((server, witnesses.get(&server)?.as_ref().map(replica).map_err(Note::clone)))
        };
        self.replicas(bucket).into_iter().filter_map(said).collect()
    }
}

fn wire_id(server: &ServerId) -> Option<i32> {
    server.0.try_into().ok()
}

fn fail_send(outcome: &mut Outcome, server: ServerId, why: &Note) {
    if let Some(index) = outcome.sends.iter().position(|(to, _)| *to == server) {
        outcome.sends.remove(index);
        let message = format!(
            "the re-send to server {server} failed, and the record will be read anew: {why}"
        );
        outcome.note = Some(Reason::ResendFailed.because(message));
    }
}

impl Witness {
    async fn call(
        fluss: &Fluss,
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
            let earlier_epoch = fluss.recoveries.epoch_before(server, *bucket);
            let earlier_epoch = earlier_epoch.filter(|_| leader_epoch.is_none());
            let settled_epoch = fluss.recoveries.settled_epoch(server, *bucket, 2 * quiet);
            (*bucket, Replica { leader_epoch, earlier_epoch, settled_epoch, ..Replica::default() })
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
        for (bucket, leads) in probes::leadership(&self.control.peer, &held).await? {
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
        wanted: &[(&Suspect, &Notice)],
        mode: Mode,
    ) -> Result<()> {
        // A server that restarted may have a log on disk that it does not hold.
        let unheld = wanted.iter().filter(|(s, _)| {
            mode == Mode::Send && !self.held.contains(&s.bucket) && s.ripe.contains(&server)
        });
        let unheld: Vec<(Path, BucketId)> =
            unheld.map(|(s, notice)| (notice.path.clone(), s.bucket)).collect();
        self.held.extend(unheld.iter().map(|(_, bucket)| *bucket));
        self.control.attach(unheld).await?;

        let held: Vec<BucketId> =
            wanted.iter().map(|(s, _)| s.bucket).filter(|id| self.held.contains(id)).collect();
        for (bucket, end) in probes::offsets(&self.control.peer, &held, Offset::LogEnd).await? {
            self.replicas.entry(bucket).or_default().log_end = end;
        }
        let has_no_role = |bucket: &BucketId| {
            self.replicas.get(bucket).is_some_and(|it| it.leader_epoch.is_none())
        };
        let idle: Vec<BucketId> = held.iter().copied().filter(has_no_role).collect();
        for (bucket, mark) in
            probes::offsets(&self.control.peer, &idle, Offset::HighWatermark).await?
        {
            self.replicas.entry(bucket).or_default().high_watermark = mark;
        }
        let leads =
            |bucket: &BucketId| self.replicas.get(bucket).is_some_and(|replica| replica.leads);
        let led: Vec<BucketId> = held.into_iter().filter(leads).collect();
        for (bucket, start) in
            probes::offsets(&self.control.peer, &led, Offset::LeaderStart).await?
        {
            self.replicas.entry(bucket).or_default().began_at = start.filter(|start| *start >= 0);
        }
        Ok(())
    }
}
