//! Runs operators and the world together, on a virtual clock and in an order that a seed fixes.

use std::{
    cell::Cell,
    collections::BTreeMap,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Once},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, LocalBoxFuture, abortable},
    stream::FuturesUnordered,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    runtime::Builder,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    faulty_link::FaultyLink,
    world::{EPOCH, Shared, World},
};
use crate::{clock::Clock, controller, controller::OperatorConfig, liveness::Liveness};

pub const INSTALLATION: &str = "ours";

const TICK: Duration = Duration::from_secs(1);

pub struct Harness {
    world: Shared,
    operators: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    running: BTreeMap<usize, Running>,
    starts: usize,
    next_tick: Instant,
}

struct Running {
    handle: AbortHandle,
    liveness: Liveness,
}

/// The result of one run.
pub struct Run {
    pub trace: Vec<String>,
    pub failure: Option<String>,
    pub counts: BTreeMap<String, usize>,
}

/// Runs `script` in a new world. A broken promise or a panic, in any task, is the run's failure.
pub fn play(seed: u64, script: impl AsyncFnOnce(&mut Harness)) -> Run {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).event_interval(1).build().unwrap();
    fastrand::seed(seed);
    note_panics();
    let _context = runtime.enter();
    let world = Arc::new(Mutex::new(World::new(seed)));
    let operators = FuturesUnordered::new();
    let running = BTreeMap::new();
    let next_tick = Instant::now();
    let mut harness = Harness { world: world.clone(), operators, running, starts: 0, next_tick };
    panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(script(&mut harness)))).ok();
    drop(harness);
    let mut world = world.lock();
    let trace = std::mem::take(&mut world.trace);
    let counts = std::mem::take(&mut world.audit.counts);
    Run { trace, failure: world.audit.broken.take().or(PANIC.take()), counts }
}

thread_local! {
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Records the first panic of a run, since Tokio would otherwise hide a task's panic.
fn note_panics() {
    static HOOK: Once = Once::new();
    PANIC.take();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.set(PANIC.take().or(Some(panic.to_string())));
            print(panic);
        }));
    });
}

impl Run {
    #[track_caller]
    pub fn must_pass(&self) {
        if let Some(failure) = &self.failure {
            panic!("{}\n{failure}", self.trace.join("\n"));
        }
    }
}

impl Harness {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn link(&self, operator: usize) -> FaultyLink {
        FaultyLink { world: self.world.clone(), operator }
    }

    /// Starts an operator. One that crashes is started again.
    pub fn start_operator(&mut self) {
        self.starts += 1;
        let (link, start, seed) = {
            let mut world = self.world();
            (self.link(self.starts), world.start, world.rng.u64(..))
        };
        let liveness = Liveness::default();
        let config = OperatorConfig {
            client: link.client(),
            network: Arc::new(link),
            clock: Clock::new(move || EPOCH + start.elapsed(), seed),
            liveness: liveness.clone(),
            installation: INSTALLATION.into(),
            namespaces: Vec::new(),
        };
        let (operator, handle) =
            abortable(controller::run(config, CancellationToken::new(), |_| ()));
        self.operators.push(operator.map(|_| ()).boxed_local());
        self.running.insert(self.starts, Running { handle, liveness });
    }

    /// Stops every operator but the newest, since the Lease would let only one work.
    pub fn keep_one_operator(&mut self) {
        while self.running.len() > 1 {
            let (id, Running { handle, .. }) = self.running.pop_first().unwrap();
            handle.abort();
            self.world().crashed.insert(id);
        }
    }

    pub async fn pass(&mut self, time: Duration) {
        self.wait(time, |_| false).await;
    }

    /// Waits until `holds` is true, and fails if that takes over an hour of virtual time.
    pub async fn until(&mut self, what: &str, holds: impl Fn(&World) -> bool) {
        assert!(self.wait(Duration::from_secs(3600), holds).await, "gave up waiting until {what}");
    }

    /// Runs `work`, while the world goes on.
    pub async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            done = work => done,
            () = self.until("the work is done", |_| false) => unreachable!(),
        }
    }

    /// Runs the world, and returns whether `holds` came true within `limit`.
    pub async fn wait(&mut self, limit: Duration, holds: impl Fn(&World) -> bool) -> bool {
        let end = Instant::now() + limit;
        let wake_harness = self.world().wake_harness.clone();
        loop {
            let crashed = self.world().crashed.clone();
            for (_, Running { handle, .. }) in
                Vec::from_iter(self.running.extract_if(.., |id, _| crashed.contains(id)))
            {
                handle.abort();
                self.start_operator();
            }
            let next = self.advance();
            let has_come = holds(&self.world());
            if has_come || Instant::now() >= end {
                return has_come;
            }
            tokio::select! {
                biased;
                Some(()) = self.operators.next() => {}
                () = wake_harness.notified() => {}
                () = sleep_until(next.min(end)) => {}
            }
        }
    }

    /// Does what is due, and returns the time at which more is due.
    fn advance(&mut self) -> Instant {
        let mut world = self.world.lock();
        let now = Instant::now();
        if self.next_tick <= now || world.fluss.next_mail().is_some_and(|at| at <= now) {
            world.fluss.deliver_mail();
            if self.next_tick <= now {
                self.next_tick = now + TICK;
                world.tick();
                for Running { liveness, .. } in self.running.values() {
                    assert_eq!(liveness.stopped_loop(), None, "no fault outside may fail /healthz");
                }
            }
            world.check();
        }
        if let Some(promise) = &world.audit.broken {
            panic::resume_unwind(Box::new(promise.clone()));
        }
        world.fluss.next_mail().into_iter().fold(self.next_tick, Ord::min)
    }
}
