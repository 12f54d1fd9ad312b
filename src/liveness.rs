//! Tells whether the operator's own loops are still turning, for the route `/healthz`.
//!
//! Each loop beats on a timer of its own, also while an engine or the API server is away, because
//! restarting the operator would bring neither back.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// The loops of one operator.
#[derive(Clone, Default)]
pub struct Liveness {
    loops: Arc<Mutex<Loops>>,
}

#[derive(Default)]
struct Loops {
    last_id: u64,
    /// Each loop's name, and the time by which it must beat again.
    deadlines: BTreeMap<u64, (String, Instant)>,
}

/// One loop's entry. Dropping it removes the entry, unless a panic has ended the loop.
pub struct Heartbeat {
    liveness: Liveness,
    id: u64,
    longest_pause: Duration,
}

impl Liveness {
    pub fn register(&self, name: String, longest_pause: Duration) -> Heartbeat {
        let mut loops = self.loops.lock();
        loops.last_id += 1;
        let id = loops.last_id;
        loops.deadlines.insert(id, (name, Instant::now() + longest_pause));
        Heartbeat { liveness: self.clone(), id, longest_pause }
    }

    /// The name of a loop that has stopped, if any has.
    pub fn stopped_loop(&self) -> Option<String> {
        let loops = self.loops.lock();
        let late = loops.deadlines.values().find(|(_, deadline)| *deadline <= Instant::now());
        late.map(|(name, _)| name.clone())
    }
}

impl Heartbeat {
    pub fn beat(&self) {
        self.set_deadline(Instant::now() + self.longest_pause);
    }

    fn set_deadline(&self, at: Instant) {
        if let Some((_, deadline)) = self.liveness.loops.lock().deadlines.get_mut(&self.id) {
            *deadline = at;
        }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if thread::panicking() {
            self.set_deadline(Instant::now());
        } else {
            self.liveness.loops.lock().deadlines.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_hangs_is_named_and_one_that_has_ended_is_not() {
        let liveness = Liveness::default();
        let heartbeat = liveness.register("the scan".into(), MINUTE);
        sleep(MINUTE * 3 / 4).await;
        heartbeat.beat();
        sleep(MINUTE * 3 / 4).await;
        assert_eq!(liveness.stopped_loop(), None);
        sleep(MINUTE).await;
        assert_eq!(liveness.stopped_loop().as_deref(), Some("the scan"));
        drop(heartbeat);
        assert_eq!(liveness.stopped_loop(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_is_named_at_once() {
        let liveness = Liveness::default();
        let heartbeat = liveness.register("the scan".into(), MINUTE);
        let task = tokio::spawn(async move {
            let _heartbeat = heartbeat;
            std::panic::resume_unwind(Box::new(()));
        });
        assert!(task.await.is_err());
        assert_eq!(liveness.stopped_loop().as_deref(), Some("the scan"));
    }
}
