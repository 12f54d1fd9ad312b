//! Runs a reconciler: one reconcile of a key at a time, whenever that key is woken or its timer is due.
//!
//! Each reconcile is a task of its own, so a thousand that wait for their Engine's queue cost
//! nothing. kube's controller has no queue for each Engine, and polls every waiting reconcile at
//! each event.

use std::{
    collections::{BTreeSet, HashMap},
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{error::KubeError, key::Key, store::Difference};
use crate::{
    clock::{Backoff, Clock},
    liveness::Liveness,
    metrics::METRICS,
};

/// The scheduler turns at least this often, to show that it is alive.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Two operators that disagree about a status must not write it as fast as they can.
const STATUS_DELAY: Duration = Duration::from_secs(2);

pub trait Reconciler: Send + Sync + 'static {
    /// The name in metrics and logs.
    const KIND: &'static str;

    /// What is remembered about one key between reconciles. No promise may rest on it, because a
    /// restart loses it.
    type Memory: Default + Send + 'static;

    /// What a reconcile holds while it runs, such as its place in a queue.
    type Permit: Send;

    /// Waits until the key may be reconciled.
    fn admit(
        &self,
        key: &Key,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Self::Permit> + Send;

    /// An error is logged, and the key is tried again with backoff.
    fn reconcile(
        &self,
        key: &Key,
        memory: &mut Self::Memory,
        permit: Self::Permit,
    ) -> impl Future<Output = Result<Next, KubeError>> + Send;
}

/// When a key is reconciled again, if nothing wakes it sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    After(Duration),
    /// The key is reconciled only when it is woken. Its memory is dropped.
    Never,
}

/// The way to have a key reconciled.
#[derive(Clone)]
pub struct Queue(mpsc::UnboundedSender<(Key, Duration)>);

/// The scheduler's end of a [`Queue`].
pub struct Wakes(mpsc::UnboundedReceiver<(Key, Duration)>);

impl Queue {
    pub fn new() -> (Self, Wakes) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Wakes(receiver))
    }

    pub fn wake(&self, key: &Key) {
        self.wake_for(key, Difference::Request);
    }

    pub fn wake_for(&self, key: &Key, difference: Difference) {
        let delay = if difference == Difference::Status { STATUS_DELAY } else { Duration::ZERO };
        // The send fails only during shutdown.
        self.0.send((key.clone(), delay)).ok();
    }

    pub fn waker(&self, key: &Key) -> impl Fn() + Send + Sync + use<> {
        let queue = self.clone();
        let key = key.clone();
        move || queue.wake(&key)
    }
}

struct Scheduler<R: Reconciler> {
    reconciler: Arc<R>,
    clock: Clock,
    shutdown: CancellationToken,
    entries: HashMap<Key, Entry<R::Memory>>,
    timers: BTreeSet<(Instant, Key)>,
    running: JoinSet<Finished<R::Memory>>,
}

#[derive(Default)]
struct Entry<Memory> {
    /// The memory is `None` before the first reconcile, and while one runs.
    memory: Option<Box<Memory>>,
    /// While a reconcile runs, this says whether the key has been woken since it was admitted.
    is_woken: Option<Arc<AtomicBool>>,
    timer: Option<Instant>,
    backoff: Backoff,
}

struct Finished<Memory> {
    key: Key,
    memory: Box<Memory>,
    /// This field is `None` if the reconcile failed.
    next: Option<Next>,
}

/// Runs until `shutdown`, and then lets the reconciles that have begun finish.
pub async fn run<R: Reconciler>(
    reconciler: R,
    mut wakes: Wakes,
    clock: &Clock,
    shutdown: &CancellationToken,
    liveness: &Liveness,
) {
    let heartbeat = liveness.register(format!("the scheduler of {}s", R::KIND), 3 * LONGEST_SLEEP);
    let mut scheduler = Scheduler {
        reconciler: Arc::new(reconciler),
        clock: clock.clone(),
        shutdown: shutdown.clone(),
        entries: HashMap::new(),
        timers: BTreeSet::new(),
        running: JoinSet::new(),
    };
    loop {
        heartbeat.beat();
        let latest = Instant::now() + LONGEST_SLEEP;
        let next_timer = scheduler.timers.first().map_or(latest, |(at, _)| latest.min(*at));
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some((key, delay)) = wakes.0.recv() => scheduler.schedule(key, delay),
            Some(Ok(finished)) = scheduler.running.join_next() => scheduler.finish(finished),
            () = sleep_until(next_timer) => scheduler.start_due(),
        }
    }
    while scheduler.running.join_next().await.is_some() {}
}

impl<R: Reconciler> Scheduler<R> {
    fn schedule(&mut self, key: Key, delay: Duration) {
        if delay.is_zero() {
            return self.start(key);
        }
        let at = Instant::now() + delay;
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.timer.is_none_or(|timer| at < timer) {
            if let Some(later) = entry.timer.replace(at) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((at, key));
        }
    }

    fn start_due(&mut self) {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= Instant::now()) {
            self.start(key.clone());
        }
    }

    fn start(&mut self, key: Key) {
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some(timer) = entry.timer.take() {
            self.timers.remove(&(timer, key.clone()));
        }
        if let Some(is_woken) = &entry.is_woken {
            return is_woken.store(true, Ordering::Relaxed);
        }
        let is_woken = entry.is_woken.insert(Arc::default()).clone();
        let mut memory = entry.memory.take().unwrap_or_default();
        let reconciler = self.reconciler.clone();
        let shutdown = self.shutdown.clone();
        self.running.spawn(async move {
            // Every resource may wait here at once, as after a start, so this task is kept small.
            let permit = tokio::select! {
                biased;
                () = shutdown.cancelled() => None,
                permit = reconciler.admit(&key, &mut memory) => Some(permit),
            };
            let Some(permit) = permit else {
                return Finished { key, memory, next: Some(Next::Never) };
            };
            // The reconcile reads the store from here on, and so sees what has woken it so far.
            is_woken.store(false, Ordering::Relaxed);
            let next = reconcile(&*reconciler, &key, &mut memory, permit).boxed().await;
            Finished { key, memory, next }
        });
    }

    fn finish(&mut self, Finished { key, memory, next }: Finished<R::Memory>) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let is_woken = entry.is_woken.take().is_some_and(|it| it.load(Ordering::Relaxed));
        entry.memory = (next != Some(Next::Never)).then_some(memory);
        if next.is_some() {
            entry.backoff.reset();
        }
        let delay = match next {
            _ if is_woken => Duration::ZERO,
            Some(Next::After(delay)) => delay,
            Some(Next::Never) if entry.timer.is_some() => return,
            Some(Next::Never) => {
                self.entries.remove(&key);
                return;
            }
            None => entry.backoff.next(&self.clock),
        };
        self.schedule(key, delay);
    }
}

/// Returns `None` if the reconcile failed. A panic is a bug, but must not end the work on other
/// keys.
async fn reconcile<R: Reconciler>(
    reconciler: &R,
    key: &Key,
    memory: &mut R::Memory,
    permit: R::Permit,
) -> Option<Next> {
    let started = Instant::now();
    let Ok(result) =
        AssertUnwindSafe(reconciler.reconcile(key, memory, permit)).catch_unwind().await
    else {
        METRICS.reconciled(R::KIND, "error", started.elapsed());
        *memory = R::Memory::default();
        return None;
    };
    METRICS.reconciled(R::KIND, KubeError::label(&result), started.elapsed());
    match &result {
        Err(error) if error.is_conflict() => {
            tracing::debug!(kind = R::KIND, object = %key, "{error}")
        }
        Err(error) => tracing::warn!(kind = R::KIND, object = %key, "{error}"),
        Ok(_) => {}
    }
    result.ok()
}
