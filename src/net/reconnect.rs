//! One shared connection, made again when it breaks.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

/// A failure is remembered for at least this long, so that a refused dial is not repeated at once.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// A shared connection that one caller dials at a time. A failure is remembered for as long as it
/// took, so a thousand callers of a dead server make one attempt and wait for one timeout.
pub struct Reconnecting<T, E>(Mutex<State<T, E>>);

enum State<T, E> {
    Idle,
    Connected(Arc<T>),
    Failed { error: E, until: Instant },
}

impl<T, E> Default for Reconnecting<T, E> {
    fn default() -> Self {
        Self(Mutex::new(State::Idle))
    }
}

impl<T, E: Clone> Reconnecting<T, E> {
    /// Returns the connection if it `is_open`, and otherwise dials a new one.
    pub async fn get<Dial: Future<Output = Result<T, E>>>(
        &self,
        is_open: impl FnOnce(&T) -> bool,
        dial: impl FnOnce() -> Dial,
    ) -> Result<Arc<T>, E> {
        let mut state = self.0.lock().await;
        match &*state {
            State::Connected(connection) if is_open(connection) => return Ok(connection.clone()),
            State::Failed { error, until } if Instant::now() < *until => return Err(error.clone()),
            _ => {}
        }
        let started = Instant::now();
        // Boxed, so that the rare dial does not make every caller's future large.
        let dialled = Box::pin(dial()).await.map(Arc::new);
        *state = match &dialled {
            Ok(connection) => State::Connected(connection.clone()),
            Err(error) => State::Failed {
                error: error.clone(),
                until: Instant::now() + started.elapsed().max(SHORTEST_PAUSE),
            },
        };
        dialled
    }
}
