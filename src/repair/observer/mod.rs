//! One observer for each engine. It sweeps all tables together and wakes the watchers of those
//! that changed, so that nobody polls.

mod memory;
mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use self::memory::{digest, has_pending_leader};
use crate::{
    decide::backlog::Backlog,
    driver::{Driver, Result, Together},
    model::{LiveTable, Note, Overview, Sighting, TablePath},
};

pub struct Observer {
    pub driver: Arc<dyn Driver>,
    pub(super) backlog: Mutex<Backlog>,
    pub(super) last_resend: Mutex<Option<Instant>>,
    reserved: Mutex<HashMap<TablePath, Weak<()>>>,
    surveys: Together<Sighting>,
    glances: Together<(LiveTable, Sighting)>,
    board: Arc<Board>,
    _sweeper: AbortOnDropHandle<()>,
}

struct Board {
    state: Mutex<BoardState>,
    nudge: Notify,
    swept: Notify,
}

struct BoardState {
    interval: Duration,
    last_id: u64,
    watched: BTreeMap<u64, Watched>,
    /// Those of them that have a pending leader.
    pending: BTreeSet<u64>,
    /// Woken after each sweep of the whole cluster.
    subscriber: Option<Box<dyn Fn() + Send>>,
    overview: Option<Overview>,
    is_sweep_due: bool,
}

struct Watched {
    path: TablePath,
    /// Where it stood in the last sweep, and most likely will in the next.
    last_place: usize,
    wake: Box<dyn Fn() + Send>,
    /// Of the last look by anyone. `None` if that failed.
    digest: Option<u64>,
    is_patient: bool,
    findings: Vec<Note>,
    awaits_restart: bool,
}

/// Keeps a table in the sweeps until it is dropped.
pub struct Watch {
    board: Arc<Board>,
    id: u64,
}

/// Keeps a name from being created again until it is dropped.
pub struct Reservation {
    _name: Arc<()>,
}

impl Observer {
    pub fn start(driver: Arc<dyn Driver>, interval: Duration) -> Self {
        let state = Mutex::new(BoardState {
            interval,
            last_id: 0,
            watched: BTreeMap::new(),
            pending: BTreeSet::new(),
            subscriber: None,
            overview: None,
            is_sweep_due: false,
        });
        let board = Arc::new(Board { state, nudge: Notify::new(), swept: Notify::new() });
        let sweeper =
            AbortOnDropHandle::new(tokio::spawn(sweep::forever(driver.clone(), board.clone())));
        Self {
            driver,
            backlog: Mutex::default(),
            last_resend: Mutex::default(),
            reserved: Mutex::default(),
            surveys: Together::default(),
            glances: Together::default(),
            board,
            _sweeper: sweeper,
        }
    }

    pub fn set_interval(&self, interval: Duration) {
        if std::mem::replace(&mut self.board.state.lock().interval, interval) != interval {
            self.board.nudge.notify_one();
        }
    }

    /// Makes the sweeps cover every table. Returns whether there was no subscriber yet.
    pub fn subscribe(&self, wake: impl Fn() + Send + 'static) -> bool {
        let is_first = self.board.state.lock().subscriber.replace(Box::new(wake)).is_none();
        if is_first {
            self.sweep_soon();
        }
        is_first
    }

    pub fn sweep_soon(&self) {
        self.board.state.lock().is_sweep_due = true;
        self.board.nudge.notify_one();
    }

    /// The latest sweep of the whole cluster, unless it has been taken.
    pub fn take_overview(&self) -> Option<Overview> {
        self.board.state.lock().overview.take()
    }

    pub async fn next_overview(&self) -> Overview {
        loop {
            match self.take_overview() {
                Some(overview) => return overview,
                None => self.board.swept.notified().await,
            }
        }
    }

    /// A fresh look at one table, in the same calls as any others that are asked for meanwhile.
    pub async fn survey(&self, path: &TablePath) -> Result<Sighting> {
        self.surveys.ask(path, |paths| async move { self.driver.survey(&paths).await }).await
    }

    /// The same for [`Replicas::glance`](crate::driver::Replicas::glance), if the engine has it.
    pub async fn glance(&self, path: &TablePath) -> Option<(LiveTable, Sighting)> {
        let replicas = self.driver.replicas()?;
        self.glances.ask(path, |paths| async move { replicas.glance(&paths).await }).await.ok()
    }

    pub fn watch(&self, path: TablePath, wake: impl Fn() + Send + 'static) -> Watch {
        let mut state = self.board.state.lock();
        state.last_id += 1;
        let (id, wake) = (state.last_id, Box::new(wake));
        state.watched.insert(
            id,
            Watched {
                path,
                last_place: 0,
                wake,
                digest: None,
                is_patient: false,
                findings: Vec::new(),
                awaits_restart: false,
            },
        );
        Watch { board: self.board.clone(), id }
    }

    pub fn is_watching(&self, watch: &Watch, path: &TablePath) -> bool {
        Arc::ptr_eq(&self.board, &watch.board)
            && self
                .board
                .state
                .lock()
                .watched
                .get(&watch.id)
                .is_some_and(|table| table.path == *path)
    }

    pub fn findings(&self) -> Vec<(TablePath, Note)> {
        let state = self.board.state.lock();
        let tables = state.watched.values();
        tables
            .flat_map(|table| table.findings.iter().map(|note| (table.path.clone(), note.clone())))
            .collect()
    }

    /// The watched tables whose short ISRs nothing but a server's restart will refill.
    pub fn awaiting_restart(&self) -> HashSet<TablePath> {
        let state = self.board.state.lock();
        state.watched.values().filter(|it| it.awaits_restart).map(|it| it.path.clone()).collect()
    }

    /// A server that starts while a name is in use keeps the files of that name's dead tables.
    pub fn reserve(&self, path: &TablePath) -> Reservation {
        let mut reserved = self.reserved.lock();
        reserved.retain(|_, name| name.strong_count() > 0);
        let name = reserved.get(path).and_then(Weak::upgrade).unwrap_or_default();
        reserved.insert(path.clone(), Arc::downgrade(&name));
        Reservation { _name: name }
    }

    pub fn is_reserved(&self, path: &TablePath) -> bool {
        self.reserved.lock().get(path).is_some_and(|name| name.strong_count() > 0)
    }
}

impl Watch {
    /// Tells the observer what the watcher knows, so that it is woken only for news.
    pub fn saw(&self, sighting: Option<&Sighting>) {
        let (digest, mut state) = (sighting.map(digest), self.board.state.lock());
        if !sighting.is_some_and(has_pending_leader) {
            state.pending.remove(&self.id);
        } else if state.pending.insert(self.id) {
            self.board.nudge.notify_one();
        }
        if let Some(table) = state.watched.get_mut(&self.id) {
            (table.digest, table.is_patient) = (digest, false);
        }
    }

    /// Until its next look, the watcher is woken only if every leader serves. It has its own timer.
    pub fn be_patient(&self) {
        if let Some(table) = self.board.state.lock().watched.get_mut(&self.id) {
            table.is_patient = true;
        }
    }

    /// Replaces this table's part of [`Observer::findings`].
    pub fn found(&self, findings: Vec<Note>, awaits_restart: bool) {
        if let Some(table) = self.board.state.lock().watched.get_mut(&self.id) {
            (table.findings, table.awaits_restart) = (findings, awaits_restart);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = self.board.state.lock();
        state.watched.remove(&self.id);
        state.pending.remove(&self.id);
    }
}
