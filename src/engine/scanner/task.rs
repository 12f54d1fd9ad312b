//! The background task that decides when to scan, and keeps the latest snapshot of the cluster.

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::subscriptions::Subscriptions;
use crate::{
    liveness::{Heartbeat, Liveness},
    metrics::METRICS,
};

/// No server announces that it has begun to lead, so tables with a pending leader are checked
/// between scans. Most serve within milliseconds, so the pause starts short and doubles.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// The pause stops doubling at this length.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Asking about many new tables slows the servers that are setting them up, so each adds this.
const PAUSE_FOR_EACH_TABLE: Duration = Duration::from_millis(4);
/// A scan that takes longer is given up, so that a hung engine cannot stop the task.
const LONGEST_SCAN: Duration = Duration::from_secs(600);
/// The task wakes at least this often to beat its heartbeat, however long the interval is.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Which tables a scan covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The subscribed tables that wait for a leader.
    Pending,
    /// Every subscribed table.
    Subscribed,
    /// Every table of the cluster, subscribed or not.
    Cluster,
}

/// One engine's way to check many tables at once.
#[async_trait]
pub trait Scan: Send + 'static {
    type Snapshot: Send + 'static;

    /// Checks the tables and publishes the results to their subscribers. It returns a snapshot if
    /// it has covered the whole cluster.
    async fn scan(
        &mut self,
        subscriptions: &Subscriptions,
        extent: Extent,
    ) -> Option<Self::Snapshot>;
}

/// The handle of the task that scans one engine. Dropping it ends the task.
pub struct Scanner<Snapshot> {
    shared: Arc<Shared<Snapshot>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<Snapshot> {
    subscriptions: Arc<Subscriptions>,
    state: Mutex<State<Snapshot>>,
    /// Tells [`Scanner::take_snapshot`] that there is a new snapshot.
    scanned: Notify,
}

struct State<Snapshot> {
    interval: Duration,
    is_scan_due: bool,
    /// The listener is called after each scan of the whole cluster. Without one, only subscribed
    /// tables are scanned.
    listener: Option<Box<dyn Fn() + Send>>,
    snapshot: Option<Snapshot>,
    /// A scan that began before this time gives no snapshot.
    not_before: Instant,
}

impl<Snapshot: Send + 'static> Scanner<Snapshot> {
    pub fn start(
        scan: impl Scan<Snapshot = Snapshot>,
        interval: Duration,
        liveness: &Liveness,
    ) -> Self {
        let state = State {
            interval,
            is_scan_due: false,
            listener: None,
            snapshot: None,
            not_before: Instant::now(),
        };
        let shared = Arc::new(Shared {
            subscriptions: Arc::default(),
            state: Mutex::new(state),
            scanned: Notify::new(),
        });
        let heartbeat =
            liveness.register("the scan of an Engine".into(), LONGEST_SCAN + 2 * LONGEST_SLEEP);
        let task = tokio::spawn(run(scan, shared.clone(), heartbeat));
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    pub fn subscriptions(&self) -> &Arc<Subscriptions> {
        &self.shared.subscriptions
    }

    pub fn set_interval(&self, interval: Duration) {
        if mem::replace(&mut self.shared.state.lock().interval, interval) != interval {
            self.shared.subscriptions.changed.notify_one();
        }
    }

    /// Makes the scans cover every table, and calls `wake` after each. Returns whether there was
    /// no listener before.
    pub fn listen(&self, wake: impl Fn() + Send + 'static) -> bool {
        let is_first = self.shared.state.lock().listener.replace(Box::new(wake)).is_none();
        if is_first {
            self.scan_soon();
        }
        is_first
    }

    pub fn scan_soon(&self) {
        self.shared.state.lock().is_scan_due = true;
        self.shared.subscriptions.changed.notify_one();
    }

    /// Throws away the latest snapshot, and that of a scan under way.
    pub fn discard(&self) {
        let mut state = self.shared.state.lock();
        state.snapshot = None;
        state.not_before = Instant::now();
    }

    /// Takes the latest snapshot of the whole cluster. If that has been taken already, it waits
    /// for the next, for at most `patience`.
    pub async fn take_snapshot(&self, patience: Duration) -> Option<Snapshot> {
        let next = async {
            loop {
                let snapshot = self.shared.state.lock().snapshot.take();
                match snapshot {
                    Some(snapshot) => return snapshot,
                    None => self.shared.scanned.notified().await,
                }
            }
        };
        timeout(patience, next).await.ok()
    }
}

async fn run<S: Scan>(mut scan: S, shared: Arc<Shared<S::Snapshot>>, heartbeat: Heartbeat) {
    let mut last_full_scan = Instant::now();
    let mut pause = SHORTEST_PAUSE;
    loop {
        heartbeat.beat();
        let next_full_scan = last_full_scan + shared.state.lock().interval;
        let longest_wait = if shared.subscriptions.pending() > 0 { pause } else { LONGEST_SLEEP };
        tokio::select! {
            biased;
            () = shared.subscriptions.changed.notified() => {
                pause = SHORTEST_PAUSE;
                sleep(pause).await;
            }
            () = sleep_until(next_full_scan.min(Instant::now() + longest_wait)) => {
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }

        let started = Instant::now();
        let extent = shared.next_extent(started >= next_full_scan);
        if extent != Extent::Pending {
            last_full_scan = started;
        }
        match timeout(LONGEST_SCAN, scan.scan(&shared.subscriptions, extent)).await {
            Ok(Some(snapshot)) => {
                METRICS.scanned(started.elapsed());
                shared.publish(snapshot, started);
            }
            Ok(None) => {}
            Err(_) => {
                tracing::warn!("a scan of an engine took over {LONGEST_SCAN:?}, and was given up")
            }
        }
        // Pause for as long as the scan took, up to a second, so that the scans of a slow engine
        // do not run back to back.
        let pending = shared.subscriptions.pending().try_into().unwrap_or(u32::MAX);
        let for_all = PAUSE_FOR_EACH_TABLE.saturating_mul(pending);
        sleep(started.elapsed().max(for_all).min(LONGEST_PAUSE)).await;
    }
}

impl<Snapshot> Shared<Snapshot> {
    fn next_extent(&self, has_interval_passed: bool) -> Extent {
        let mut state = self.state.lock();
        let is_full = mem::take(&mut state.is_scan_due) || has_interval_passed;
        if !is_full {
            Extent::Pending
        } else if state.listener.is_some() {
            Extent::Cluster
        } else {
            Extent::Subscribed
        }
    }

    fn publish(&self, snapshot: Snapshot, began: Instant) {
        let mut state = self.state.lock();
        if began < state.not_before {
            return;
        }
        state.snapshot = Some(snapshot);
        if let Some(wake) = &state.listener {
            wake();
        }
        self.scanned.notify_one();
    }
}
