//! One observer for each engine. It sweeps all tables together and wakes the watchers of those
//! that changed, so that nobody polls.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    decide::{activation, backlog::Backlog},
    driver::Driver,
    model::{Note, Overview, Sighting, TablePath},
};

/// No server announces that it has begun to lead, so tables with a pending leader are asked
/// between sweeps: soon at first, as most serve within milliseconds, then less often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Observer {
    pub driver: Arc<dyn Driver>,
    pub(super) backlog: Mutex<Backlog>,
    pub(super) last_resend: Mutex<Option<Instant>>,
    reserved: Mutex<HashMap<TablePath, Weak<()>>>,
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
    /// Woken after each sweep of the whole cluster.
    subscriber: Option<Box<dyn Fn() + Send>>,
    overview: Option<Overview>,
    is_sweep_due: bool,
}

struct Watched {
    path: TablePath,
    wake: Box<dyn Fn() + Send>,
    /// Of the last look by anyone. `None` if that failed.
    digest: Option<u64>,
    has_pending_leader: bool,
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
            subscriber: None,
            overview: None,
            is_sweep_due: false,
        });
        let board = Arc::new(Board { state, nudge: Notify::new(), swept: Notify::new() });
        let sweeper =
            AbortOnDropHandle::new(tokio::spawn(sweep_forever(driver.clone(), board.clone())));
        Self {
            driver,
            backlog: Mutex::default(),
            last_resend: Mutex::default(),
            reserved: Mutex::default(),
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

    pub fn watch(&self, path: TablePath, wake: impl Fn() + Send + 'static) -> Watch {
        let mut state = self.board.state.lock();
        state.last_id += 1;
        let (id, wake) = (state.last_id, Box::new(wake));
        state.watched.insert(
            id,
            Watched {
                path,
                wake,
                digest: None,
                has_pending_leader: false,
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
        let has_pending_leader = sighting
            .iter()
            .flat_map(|seen| &seen.buckets)
            .any(|bucket| activation::leader(bucket).is_err());
        let digest = sighting.map(digest);
        if let Some(table) = self.board.state.lock().watched.get_mut(&self.id) {
            if has_pending_leader && !table.has_pending_leader {
                self.board.nudge.notify_one();
            }
            (table.digest, table.has_pending_leader) = (digest, has_pending_leader);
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
        self.board.state.lock().watched.remove(&self.id);
    }
}

fn digest(sighting: &Sighting) -> u64 {
    let mut hasher = DefaultHasher::new();
    sighting.hash(&mut hasher);
    hasher.finish()
}

async fn sweep_forever(driver: Arc<dyn Driver>, board: Arc<Board>) {
    let (mut last_full, mut pause) = (Instant::now(), SHORTEST_PAUSE);
    loop {
        let (next_full, any_pending) = {
            let state = board.state.lock();
            (
                last_full + state.interval,
                state.watched.values().any(|table| table.has_pending_leader),
            )
        };
        let next = if any_pending { next_full.min(Instant::now() + pause) } else { next_full };
        tokio::select! {
            biased;
            () = board.nudge.notified() => {
                pause = SHORTEST_PAUSE;
                sleep(pause).await;
            }
            () = sleep_until(next) => pause = LONGEST_PAUSE.min(pause * 2),
        }
        let started = Instant::now();
        let is_full = std::mem::take(&mut board.state.lock().is_sweep_due) || started >= next_full;
        if is_full {
            last_full = started;
        }
        sweep(&*driver, &board, is_full).await;
        // A slow engine gets as much rest as it gave work.
        sleep(started.elapsed().min(LONGEST_PAUSE)).await;
    }
}

async fn sweep(driver: &dyn Driver, board: &Board, is_full: bool) {
    let began = Instant::now();
    let is_whole = is_full && board.state.lock().subscriber.is_some();
    let inventory = if is_whole { Some(driver.inventory().await) } else { None };
    let listed = inventory.iter().flatten().filter(|_| driver.replicas().is_some());
    let mut paths: Vec<TablePath> = listed.flat_map(|it| it.tables.iter().cloned()).collect();
    let listed = paths.len();

    // Each watcher, and the place of its table among `paths`.
    let mut watchers: Vec<(u64, usize)> = Vec::new();
    {
        let mut places: HashMap<TablePath, usize> = paths.iter().cloned().zip(0..).collect();
        let state = board.state.lock();
        for (id, table) in state.watched.iter().filter(|(_, it)| is_full || it.has_pending_leader) {
            let place = places.entry(table.path.clone()).or_insert_with(|| {
                paths.push(table.path.clone());
                paths.len() - 1
            });
            watchers.push((*id, *place));
        }
    }
    let sightings = driver.survey(&paths).await;

    let mut state = board.state.lock();
    for (id, place) in watchers {
        let digest = sightings.get(place).and_then(|seen| seen.as_ref().ok()).map(digest);
        if let Some(table) = state.watched.get_mut(&id).filter(|table| table.digest != digest) {
            table.digest = digest;
            (table.wake)();
        }
    }
    if let Some(inventory) = inventory {
        let sightings = paths.into_iter().zip(sightings).take(listed).collect();
        state.overview = Some(Overview { began, ended: Instant::now(), inventory, sightings });
        state.subscriber.iter().for_each(|wake| wake());
        board.swept.notify_one();
    }
}
