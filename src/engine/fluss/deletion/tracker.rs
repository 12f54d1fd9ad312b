//! Follows all the open drops of one cluster, with one call to each server for all of them.
//!
//! A server says which replicas it holds under the same lock that its real deletions need, so a
//! call for each drop would slow those down. The resource that has the ledger is woken when there
//! is something to record.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    engine::{
        error::{EngineError, Result},
        fluss::client::{FlussClient, control},
    },
    liveness::{Heartbeat, Liveness},
    net::Batcher,
    schema::{AssignmentId, BucketId, Deletion, DeletionState, DeletionTarget, ServerId},
};

/// Most drops are over within moments, so the pause between polls starts short and doubles.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The coordinator works through its drops in turn, so many are polled less often than one.
const PAUSE_FOR_EACH_DROP: Duration = Duration::from_millis(4);
/// How long a drop is remembered after its deadline, and a proof after it was recorded. The next
/// scan needs far less.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
/// A poll that takes longer is given up, so that a hung server cannot stop the task.
const LONGEST_POLL: Duration = Duration::from_secs(120);
/// An idle task wakes this often to beat its heartbeat.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Asks for a reconcile of the resource that has the ledger.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// The handle of the task that polls the servers. Dropping it ends the task.
pub struct DeletionTracker {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    fluss: Arc<FlussClient>,
    /// The drops are in the order in which they were sent, which is the order in which the
    /// coordinator works.
    drops: Mutex<Vec<TrackedDrop>>,
    /// What a ledger has proven deleted, and when.
    proven: Mutex<HashMap<AssignmentId, Instant>>,
    /// Tells the task that there is a drop to poll.
    added: Notify,
    /// One batcher for each server, for [`DeletionTracker::held`].
    questions: Mutex<HashMap<ServerId, Arc<Questions>>>,
}

type Questions = Batcher<Arc<DeletionTarget>, Result<Vec<BucketId>>>;

struct TrackedDrop {
    target: Arc<DeletionTarget>,
    /// The servers that may still hold replicas.
    open: BTreeSet<ServerId>,
    /// The servers that have answered that they hold none.
    clean: BTreeSet<ServerId>,
    grace: Duration,
    /// Until this time, the coordinator's own StopReplica may still arrive.
    deadline: Instant,
    /// The function is taken out when it is called, and the drop is not polled after that.
    wake: Option<Wake>,
}

impl DeletionTracker {
    pub fn start(fluss: Arc<FlussClient>, liveness: &Liveness) -> Self {
        let shared = Arc::new(Shared {
            fluss,
            drops: Mutex::default(),
            proven: Mutex::default(),
            added: Notify::new(),
            questions: Mutex::default(),
        });
        let heartbeat = liveness
            .register("the deletion tracker of an Engine".into(), LONGEST_POLL + 2 * LONGEST_SLEEP);
        let task = tokio::spawn(run(shared.clone(), heartbeat));
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    /// Polls the unproven servers of a drop that has been sent. It calls `wake` once all of them
    /// hold nothing, one of them fails to answer, or the coordinator has had its `grace`.
    pub fn track(&self, entry: &Deletion, grace: Duration, wake: Wake) {
        let failed = DeletionState::DeletionIneligible;
        let open =
            entry.unproven().filter(|row| row.state != failed).map(|row| row.server).collect();
        let mut drops = self.shared.drops.lock();
        match drops.iter_mut().find(|it| *it.target == entry.target) {
            Some(known) => {
                known.open = open;
                known.wake = Some(wake);
            }
            None => drops.push(TrackedDrop {
                target: Arc::new(entry.target.clone()),
                open,
                clean: BTreeSet::new(),
                grace,
                deadline: Instant::now() + grace,
                wake: Some(wake),
            }),
        }
        self.shared.added.notify_one();
    }

    /// Whether the coordinator has had its time for that drop, or `None` if it is not tracked.
    pub fn is_overdue(&self, target: &DeletionTarget) -> Option<bool> {
        let drops = self.shared.drops.lock();
        Some(drops.iter().find(|it| *it.target == *target)?.deadline <= Instant::now())
    }

    /// Forgets a drop, because it is being sent again or is over.
    pub fn forget(&self, target: &DeletionTarget) {
        self.shared.drops.lock().retain(|it| *it.target != *target);
    }

    /// Records a drop that every server has proven, so that the cluster repair does not prove it
    /// again.
    pub fn record_proof(&self, target: &DeletionTarget) {
        self.forget(target);
        self.shared.proven.lock().extend(target.assignments().map(|id| (id, Instant::now())));
    }

    /// Whether a ledger has proven that id deleted. The answer is true only once for each proof,
    /// since a rebuilt cluster uses the same ids again.
    pub fn was_proven(&self, id: AssignmentId) -> bool {
        self.shared.proven.lock().remove(&id).is_some()
    }

    /// Returns how many replicas of a dropped `target` the server holds. A server that has told a
    /// poll that it holds none is not asked again.
    pub async fn count(&self, server: ServerId, target: &DeletionTarget) -> Result<u32> {
        let is_clean = |it: &TrackedDrop| *it.target == *target && it.clean.contains(&server);
        if self.shared.drops.lock().iter().any(is_clean) {
            return Ok(0);
        }
        Ok(self.held(server, target).await?.len().try_into().unwrap_or(u32::MAX))
    }

    /// Asks which replicas of `target` the server holds now. Callers that ask together share a
    /// call.
    pub async fn held(&self, server: ServerId, target: &DeletionTarget) -> Result<Vec<BucketId>> {
        let questions = self.shared.questions.lock().entry(server).or_default().clone();
        let ask_all = |targets: Vec<Arc<DeletionTarget>>| async move {
            match held_of_each(&self.shared.fluss, server, &targets).await {
                Ok(held) => held.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error); targets.len()],
            }
        };
        questions.ask(Arc::new(target.clone()), ask_all).await.ok_or_else(EngineError::cut_short)?
    }
}

async fn run(shared: Arc<Shared>, heartbeat: Heartbeat) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        heartbeat.beat();
        shared.forget_old();
        let polled = shared.drops.lock().iter().filter(|it| it.wake.is_some()).count();
        if polled == 0 {
            tokio::time::timeout(LONGEST_SLEEP, shared.added.notified()).await.ok();
            pause = SHORTEST_PAUSE;
            continue;
        }
        let for_all = PAUSE_FOR_EACH_DROP.saturating_mul(polled.try_into().unwrap_or(u32::MAX));
        sleep(pause.max(for_all).min(LONGEST_PAUSE)).await;
        let started = Instant::now();
        let has_progressed =
            tokio::time::timeout(LONGEST_POLL, shared.poll()).await.unwrap_or(false);
        // Pause for three times as long as the poll took, up to the longest pause, so that the
        // servers' lock is mostly free for their deletions.
        let next = if has_progressed { SHORTEST_PAUSE } else { pause * 2 };
        pause = next.max(started.elapsed() * 3).min(LONGEST_PAUSE);
    }
}

impl Shared {
    fn forget_old(&self) {
        self.drops.lock().retain(|it| it.deadline.elapsed() < REMEMBERED_FOR);
        self.proven.lock().retain(|_, at| at.elapsed() < REMEMBERED_FOR);
    }

    /// Asks each server about all of its open drops. Returns whether any has become clean there.
    async fn poll(&self) -> bool {
        let mut asked = BTreeMap::<ServerId, Vec<Arc<DeletionTarget>>>::new();
        for drop in self.drops.lock().iter().filter(|it| it.wake.is_some()) {
            for server in &drop.open {
                asked.entry(*server).or_default().push(drop.target.clone());
            }
        }
        let calls =
            asked.iter().map(|(server, targets)| held_of_each(&self.fluss, *server, targets));
        let replies = join_all(calls).await;

        // A drop is identified by the address of its target, so that one that was forgotten and
        // tracked again during the calls does not get the old one's answers.
        let mut answers = HashMap::new();
        for ((server, targets), reply) in asked.iter().zip(&replies) {
            for (index, target) in targets.iter().enumerate() {
                let answer = match reply.as_ref().ok().and_then(|held| held.get(index)) {
                    Some(held) if held.is_empty() => Answer::Clean,
                    Some(_) => Answer::HoldsReplicas,
                    None => Answer::Failed,
                };
                answers.insert((Arc::as_ptr(target), *server), answer);
            }
        }
        let mut has_progressed = false;
        for drop in self.drops.lock().iter_mut().filter(|it| it.wake.is_some()) {
            // While the coordinator still finishes older drops, this one may be next in its queue.
            if has_progressed {
                drop.deadline = drop.deadline.max(Instant::now() + drop.grace);
            }
            let address = Arc::as_ptr(&drop.target);
            has_progressed |=
                drop.record_answers(|server| answers.get(&(address, server)).copied());
        }
        has_progressed
    }
}

/// What one poll found out about one drop on one server.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Clean,
    HoldsReplicas,
    Failed,
}

impl TrackedDrop {
    /// Records the answers of one poll, and calls `wake` if that is due. `answer` gives `None` for
    /// a server that was not asked. Returns whether a server has become clean.
    fn record_answers(&mut self, answer: impl Fn(ServerId) -> Option<Answer>) -> bool {
        let has_failure = self.open.iter().any(|server| answer(*server) == Some(Answer::Failed));
        let is_clean = |server: &ServerId| answer(*server) == Some(Answer::Clean);
        let clean = Vec::from_iter(self.open.extract_if(.., is_clean));
        self.clean.extend(&clean);
        let is_due = self.open.is_empty() || has_failure || self.deadline <= Instant::now();
        if is_due && let Some(wake) = self.wake.take() {
            wake();
        }
        !clean.is_empty()
    }
}

/// Returns, for each target, the replicas that the server holds.
async fn held_of_each(
    fluss: &FlussClient,
    server: ServerId,
    targets: &[Arc<DeletionTarget>],
) -> Result<Vec<Vec<BucketId>>> {
    let buckets = BTreeSet::from_iter(targets.iter().flat_map(|target| target.bucket_ids()));
    let held = control::held_by(fluss, server, &Vec::from_iter(buckets)).await?;
    let of_target =
        |target: &Arc<DeletionTarget>| target.bucket_ids().filter(|id| held.contains(id)).collect();
    Ok(targets.iter().map(of_target).collect())
}
