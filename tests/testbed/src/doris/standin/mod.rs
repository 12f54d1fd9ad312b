//! A frontend in this process: a catalog and its jobs, with no data. Its texts and quirks are those
//! of the recordings, which `tests/recordings.rs` replays against it.

mod alter;
mod amend;
mod cluster;
mod column;
mod create;
mod describe;
mod dynamic;
mod embedded;
mod execute;
mod index;
mod jobs;
mod loads;
mod partitions;
mod properties;
mod schema_change;
mod session;
mod show;
mod show_cluster;
mod sql;
mod table;
mod tls;
mod types;
mod users;

use std::{
    mem,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::Offset,
};
use parking_lot::Mutex;

use self::cluster::Cluster;
pub use self::embedded::{DorisTable, EmbeddedDoris};
use super::{Undo, client::Target, faults::Switchboard, listener::Listener};

/// How often jobs take a step. A real frontend takes ten times as long.
pub const TICK: Duration = Duration::from_millis(50);

/// The error is Doris's reason for refusing, without its prefix.
type Outcome<T = ()> = Result<T, String>;

/// Refuses the statement unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}
use require;

pub struct StandIn {
    cluster: Arc<Mutex<Cluster>>,
    board: Arc<Switchboard>,
    plain: Listener,
    secure: OnceLock<Listener>,
}

impl StandIn {
    pub fn start(board: &Arc<Switchboard>, paused_on: Option<Date>) -> Self {
        let wall_clock = || Offset::UTC.to_datetime(Timestamp::now());
        let now = paused_on.map_or_else(wall_clock, DateTime::from);
        let cluster = Arc::new(Mutex::new(Cluster::new(now)));
        if paused_on.is_none() {
            let cluster = Arc::downgrade(&cluster);
            thread::spawn(move || {
                while let Some(cluster) = cluster.upgrade() {
                    cluster.lock().tick(wall_clock());
                    thread::sleep(TICK);
                }
            });
        }
        let plain = session::listen(&cluster, board, None);
        Self { cluster, board: board.clone(), plain, secure: OnceLock::new() }
    }

    pub fn target(&self) -> Target {
        let (user, password) = users::ADMINISTRATOR;
        let address = format!("127.0.0.1:{}", self.plain.port);
        Target { address, user: user.into(), password: password.into() }
    }

    pub fn tls(&self) -> (String, String) {
        let (config, issuer) = &*tls::IDENTITY;
        let listen = || session::listen(&self.cluster, &self.board, Some(config.clone()));
        (format!("localhost:{}", self.secure.get_or_init(listen).port), issuer.clone())
    }

    pub fn stop_backends(&self, count: usize) -> Undo {
        let cluster = self.cluster.clone();
        let mut state = self.cluster.lock();
        let stopped: Vec<usize> = state.site.live_backends().take(count).collect();
        stopped.iter().for_each(|backend| state.site.is_alive[*backend] = false);
        Undo(Box::new(move || {
            let mut state = cluster.lock();
            stopped.iter().for_each(|backend| state.site.is_alive[*backend] = true);
        }))
    }

    pub fn hold_jobs(&self) -> Undo {
        let cluster = self.cluster.clone();
        cluster.lock().site.holds += 1;
        Undo(Box::new(move || cluster.lock().site.holds -= 1))
    }

    pub fn hold_repairs(&self) -> Undo {
        let cluster = self.cluster.clone();
        cluster.lock().site.are_repairs_held = true;
        Undo(Box::new(move || cluster.lock().site.are_repairs_held = false))
    }

    pub fn begin_load(&self, database: &str, table: &str, label: &str) -> Undo {
        let (cluster, label) = (self.cluster.clone(), label.to_owned());
        cluster.lock().begin_load(database, table, &label).expect("a table to load");
        Undo(Box::new(move || cluster.lock().abort_load(&label)))
    }

    pub fn restart(&self) {
        let mut cluster = self.cluster.lock();
        self.secure.get().into_iter().chain([&self.plain]).for_each(Listener::cut);
        cluster.restart();
    }

    pub fn fix_the_bug(&self) {
        self.cluster.lock().site.is_fixed = true;
    }

    pub fn tick(&self) {
        let mut cluster = self.cluster.lock();
        let then = cluster.site.now + TICK;
        cluster.tick(then);
    }

    pub fn take_not_understood(&self) -> Vec<String> {
        mem::take(&mut self.cluster.lock().not_understood)
    }
}
