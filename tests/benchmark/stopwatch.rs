//! Records when each Table became Ready or was removed, as a watch on the API server shows it.

use std::{
    any::Any,
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use testbed::ControlPlane;

/// This limit only ends a run that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// The Table is Ready for that generation.
    Ready(i64),
    Drifted,
    /// Fluss never noticed the Table's first table, so it is created again.
    Recreated,
    Gone,
}

type Marks = HashMap<(String, Mark), Instant>;

pub struct Stopwatch {
    marks: Arc<(Mutex<Marks>, Condvar)>,
    _watch: Box<dyn Any + Send + Sync>,
}

impl Stopwatch {
    pub fn start(kubernetes: &ControlPlane) -> Self {
        let marks = Arc::<(Mutex<Marks>, Condvar)>::default();
        let shared = marks.clone();
        let watch = kubernetes.watch_tables(move |table, is_gone| {
            let now = Instant::now();
            let meta = &table["metadata"];
            let all = [
                (Mark::Ready(meta["generation"].as_i64().unwrap()), table.is("Ready")),
                (Mark::Drifted, table.is("Drifted")),
                (Mark::Recreated, table["status"]["recreating"].is_i64()),
                (Mark::Gone, is_gone),
            ];
            for (mark, _) in all.into_iter().filter(|(_, holds)| *holds) {
                shared.0.lock().entry((meta["name"].as_str().unwrap().into(), mark)).or_insert(now);
                shared.1.notify_all();
            }
        });
        Self { marks, _watch: Box::new(watch) }
    }

    pub fn has(&self, name: &str, mark: Mark) -> bool {
        self.marks.0.lock().contains_key(&(name.into(), mark))
    }

    /// Waits until the Table has reached `mark`, and returns the time at which it first did.
    pub fn wait(&self, name: &str, mark: Mark) -> Instant {
        let key = (name.to_owned(), mark);
        let mut marks = self.marks.0.lock();
        self.marks.1.wait_while_for(&mut marks, |marks| !marks.contains_key(&key), PATIENCE);
        *marks.get(&key).unwrap_or_else(|| panic!("gave up waiting for {key:?}"))
    }

    /// Returns how long after `start` each Table reached `mark`.
    pub fn laps(&self, names: &[String], mark: Mark, start: Instant) -> Laps {
        Laps::from_iter(names.iter().map(|name| self.wait(name, mark) - start))
    }
}

/// The measured times in seconds, shortest first.
pub struct Laps(pub Vec<f64>);

impl FromIterator<Duration> for Laps {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut seconds = Vec::from_iter(times.into_iter().map(|time| time.as_secs_f64()));
        seconds.sort_by(f64::total_cmp);
        Self(seconds)
    }
}

impl Laps {
    pub fn last(&self) -> f64 {
        self.0.last().copied().unwrap_or_default()
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}
