//! Waiting on conditions.

use std::{
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

/// Only ends a test that would otherwise hang. Nothing should come near it.
const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Runs the Kubernetes and ZooKeeper clients.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime")
});

/// Polls until `look` finds something, and returns that.
#[track_caller]
pub fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    after_timer(Duration::ZERO, what, look)
}

/// Does the same for something that comes only when a server's own `timer` has run out.
#[track_caller]
pub fn after_timer<T>(timer: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < timer + PATIENCE, "gave up waiting until {what}");
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Polls until `holds`.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Whether `holds` comes true within a second. Only for choosing the quicker of two ways.
pub fn soon(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    eventually("a second has passed", || {
        holds().then_some(true).or((start.elapsed() > Duration::from_secs(1)).then_some(false))
    })
}
