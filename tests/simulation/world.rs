//! Holds all state outside the operator, and the one source of random numbers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::EmbeddedDoris;
use tokio::{sync::Notify, time::Instant};

use super::{
    faulty_link::Call,
    fluss::Fluss,
    promises::Audit,
    store::{Store, name, text},
};

/// How the API server treats watches and calls, apart from the faults of single calls.
#[derive(Default)]
pub struct ApiServer {
    /// The API server refuses every connection.
    pub is_down: bool,
    /// A watch from before this version gets 410.
    pub compacted: usize,
    /// The watches that began by then deliver nothing and never end.
    pub hung_until: Option<Instant>,
    /// Watches end in time, but deliver nothing.
    pub is_stuck: bool,
    /// Every watch that comes to this version delivers an event with no object.
    pub unreadable: Option<usize>,
}

pub type Shared = Arc<Mutex<World>>;

type Injection = fn(&mut World);
type MomentHook = Box<dyn Fn(&mut World) -> bool + Send>;

pub struct World {
    pub store: Store,
    pub fluss: Fluss,
    pub doris: EmbeddedDoris,
    pub doris_restarts: u32,
    pub is_doris: bool,
    /// Whether clients are writing rows.
    pub is_loaded: bool,
    /// Whether servers are drained and rebalanced. Every table then leaves one server to spare.
    pub has_moves: bool,

    pub rng: Rng,
    /// The chance that a read meets a fault.
    pub fault_rate: f64,
    /// The next call of this description is never answered.
    pub to_swallow: Option<&'static str>,
    /// Every call whose description begins with this text takes that long to arrive.
    pub slow_calls: Option<(&'static str, Duration)>,
    /// How long the current reply is to be delayed.
    pub held_reply: Option<Duration>,
    /// The chance that a reply is damaged, if it is from the engine under test.
    pub garbling: f64,
    /// The description of every call that an operator has made.
    pub calls: Vec<String>,
    pub api_server: ApiServer,
    /// The moments before and after each call, and whether that was a write.
    pub moments: Vec<bool>,
    pub crash_at: Option<usize>,
    pub crashed: BTreeSet<usize>,
    /// What is to happen at one of those moments.
    pub injection: Option<(usize, Injection)>,
    /// This hook is called at each moment, until it returns true.
    pub moment_hook: Option<MomentHook>,

    pub audit: Audit,
    pub trace: Vec<String>,
    pub start: Instant,
    /// When an operator last tried to change anything.
    pub last_write: Instant,
    /// Wakes the watches, in the order in which they came to wait.
    pub news: Arc<Notify>,
    /// When each entry of the store's log came.
    pub written_at: Vec<Instant>,
    /// Wakes the harness.
    pub wake_harness: Arc<Notify>,
}

/// The time at which a run starts. Any day will do, as long as it is the same in every run.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            store: Store::default(),
            fluss: Fluss::new(),
            doris: EmbeddedDoris::new(EPOCH),
            doris_restarts: 0,
            is_doris: false,
            is_loaded: false,
            has_moves: false,
            rng: Rng::with_seed(seed),
            fault_rate: 0.0,
            to_swallow: None,
            slow_calls: None,
            held_reply: None,
            garbling: 0.0,
            calls: Vec::new(),
            api_server: ApiServer::default(),
            moments: Vec::new(),
            crash_at: None,
            crashed: BTreeSet::new(),
            injection: None,
            moment_hook: None,
            audit: Audit::default(),
            trace: Vec::new(),
            start: Instant::now(),
            last_write: Instant::now(),
            news: Arc::default(),
            written_at: Vec::new(),
            wake_harness: Arc::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        EPOCH + self.start.elapsed()
    }

    pub fn note(&mut self, what: impl AsRef<str>) {
        self.trace.push(format!("{:9.3}  {}", self.start.elapsed().as_secs_f64(), what.as_ref()));
    }

    pub fn is_unlucky(&mut self, weight: f64) -> bool {
        self.rng.f64() < self.fault_rate * weight
    }

    pub fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    /// Returns a random time up to `longest`. Short times are more likely.
    pub fn some_time(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(longest.mul_f64(self.rng.f64().powi(2)).as_millis() as u64)
    }

    /// Returns the random number generator, if this reply is to be damaged.
    pub fn garbles(&mut self, is_from_doris: bool) -> Option<&mut Rng> {
        let is_liable = self.garbling > 0.0 && is_from_doris == self.is_doris;
        (is_liable && self.rng.f64() < self.garbling).then_some(&mut self.rng)
    }

    /// Records a moment, injects any fault that is due, and returns whether the operator is still
    /// alive.
    pub fn survives(&mut self, operator: usize, when: &str, call: &Call) -> bool {
        self.moments.push(call.is_write);
        self.moment_hook = self.moment_hook.take().filter(|moment_hook| !moment_hook(self));
        if let Some((_, injection)) = self.injection.take_if(|(at, _)| *at < self.moments.len()) {
            self.note(format!("the scenario injects its fault {when} its {}", call.what));
            injection(self);
        }
        if self.crash_at.take_if(|at| *at < self.moments.len()).is_some()
            && self.crashed.insert(operator)
        {
            self.note(format!("operator {operator} crashes {when} its {}", call.what));
            self.wake_harness.notify_one();
        }
        !self.crashed.contains(&operator)
    }

    /// Does one second of the engines' own work.
    pub fn tick(&mut self) {
        let now = self.now();
        self.store.collect_garbage(now);
        self.doris.tick(now);
        self.fluss.replicate(self.is_loaded.then_some(&mut self.rng));
    }

    /// Passes new versions on to the watches.
    pub fn publish(&mut self) {
        let count = self.store.log.len();
        if self.written_at.len() < count {
            self.written_at.resize(count, Instant::now());
            self.news.notify_waiters();
            self.wake_harness.notify_one();
        } else if self.fluss.next_mail().is_some() {
            self.wake_harness.notify_one();
        }
    }

    /// Creates the resource or replaces its whole spec, as `kubectl apply` does.
    pub fn apply(&mut self, kind: &str, name: &str, spec: Value) {
        self.note(format!("the user applies {kind} {name}: {spec}"));
        if self.store.update(kind, name, false, |object| object["spec"] = spec.clone()).is_err() {
            let metadata = json!({"name": name});
            let object = json!({"apiVersion": "tablekeeper.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
            self.store.create(object, self.now()).unwrap();
        }
        self.check();
    }

    pub fn patch(&mut self, object: &Value, patch: Value) {
        let (kind, name) = (text(&object["kind"]), name(object));
        self.note(format!("the user patches {kind} {name}: {patch}"));
        self.store.update(kind, name, false, |object| json_patch::merge(object, &patch)).ok();
        self.check();
    }

    pub fn annotate(&mut self, object: &Value, key: &str, value: &str) {
        self.patch(
            object,
            json!({"metadata": {"annotations": {format!("tablekeeper.dev/{key}"): value}}}),
        );
    }

    pub fn delete(&mut self, kind: &str, name: &str) {
        if self.store.delete(kind, name, &Value::Null, self.now()).is_ok() {
            self.note(format!("the user deletes {kind} {name}"));
        }
        self.check();
    }

    /// Returns the resource, or null if there is none.
    pub fn object(&self, kind: &str, name: &str) -> Value {
        self.store.get(kind, name).unwrap_or_default()
    }
}
