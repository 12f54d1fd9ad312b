//! An Apache Doris frontend behind a fault proxy: a real one if the environment names it, and
//! otherwise a stand-in that is held to recordings of a real one.

mod client;
mod faults;
mod listener;
mod proxy;
mod real;
mod standin;
mod wire;

use std::{collections::BTreeMap, sync::Arc, thread};

pub use self::{
    client::DorisClient,
    faults::{DorisFault, Interference, Statement},
    standin::{DorisTable, EmbeddedDoris},
    wire::{Failure, Reply},
};
use self::{client::Target, faults::Switchboard, listener::Listener, real::Real, standin::StandIn};
use crate::{DATABASE, until};

/// One row of a result, by column name. `None` is NULL.
pub type Row = BTreeMap<String, Option<String>>;

/// A frontend with three backends. Dropping a stand-in fails the test if there was a statement
/// that it did not understand.
pub struct Doris {
    proxy: Listener,
    board: Arc<Switchboard>,
    target: Target,
    frontend: Frontend,
}

enum Frontend {
    Real(Real),
    StandIn(StandIn),
}

/// Ends a fault when dropped.
struct Undo(Box<dyn Fn() + Send + Sync>);

impl Doris {
    /// Starts with the real frontend if `TABLEKEEPER_TEST_DORIS` is
    /// `mysql://user:password@host:port`, and otherwise with a fresh stand-in. [`DATABASE`] starts
    /// absent. Tests take turns on a real one, and refuse to run if it has such a database that the
    /// testbed did not make.
    pub fn start() -> Self {
        let Some(target) = real::target() else { return Self::stand_in() };
        Self::new(target.clone(), Arc::default(), Frontend::Real(Real::claim(target)))
    }

    /// Starts a frontend for tests that stop a backend, hold jobs or restart the master. It is the
    /// real frontend only if `TABLEKEEPER_TEST_DORIS_HOOK` also names a program that does those
    /// things, given one of `stop-backend`, `start-backend`, `hold-jobs`, `release-jobs` and
    /// `restart-master`.
    pub fn start_for_faults() -> Self {
        if real::hook().is_some() { Self::start() } else { Self::stand_in() }
    }

    /// Starts the stand-in, whatever the environment says.
    pub fn stand_in() -> Self {
        Self::with_stand_in(None)
    }

    /// Starts a stand-in whose clock shows that day (`2026-01-31`), and moves only on
    /// [`Self::tick`].
    pub fn paused_on(day: &str) -> Self {
        Self::with_stand_in(Some(day.parse().expect("a date")))
    }

    fn with_stand_in(paused_on: Option<jiff::civil::Date>) -> Self {
        let board = Arc::default();
        let stand_in = StandIn::start(&board, paused_on);
        Self::new(stand_in.target(), board, Frontend::StandIn(stand_in))
    }

    fn new(target: Target, board: Arc<Switchboard>, frontend: Frontend) -> Self {
        Self { proxy: proxy::start(&target.address, &board), board, target, frontend }
    }

    /// Whether this is a real frontend.
    pub fn is_real(&self) -> bool {
        matches!(self.frontend, Frontend::Real(_))
    }

    /// The proxy's address, for the operator. It offers no TLS.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.proxy.port)
    }

    /// The user and password of an administrator.
    pub fn login(&self) -> (String, String) {
        (self.target.user.clone(), self.target.password.clone())
    }

    /// Stand-in only: `localhost:port` of a listener that bypasses the proxy and offers TLS, and
    /// the PEM of its certificate's issuer. The certificate is good for no other name.
    #[track_caller]
    pub fn tls(&self) -> (String, String) {
        self.expect_stand_in().tls()
    }

    /// Opens a session that bypasses the proxy.
    pub fn connect(&self, user: &str, password: &str) -> Result<DorisClient, String> {
        DorisClient::connect(&self.target.address, user, password)
    }

    /// Runs a statement as the administrator, bypassing the proxy, in a session of its own.
    pub fn try_sql(&self, statement: &str) -> Result<Vec<Row>, String> {
        self.target.try_sql(statement)
    }

    /// Works like [`Self::try_sql`], for a statement that must succeed.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> Vec<Row> {
        self.target.sql(statement)
    }

    /// The id of a table in [`DATABASE`], if both exist.
    pub fn table_id(&self, table: &str) -> Option<i64> {
        self.table_cell(table, "TableId")?.parse().ok()
    }

    /// The state of a table in [`DATABASE`], such as `NORMAL` or `WAITING_STABLE`.
    #[track_caller]
    pub fn state(&self, table: &str) -> String {
        let Some(state) = self.table_cell(table, "State") else { panic!("no table {table}") };
        state
    }

    fn table_cell(&self, table: &str, column: &str) -> Option<String> {
        let database = self.target.database_id(DATABASE)?;
        let tables = self.sql(&format!("SHOW PROC '/dbs/{database}'"));
        tables.into_iter().find(|row| row["TableName"].as_deref() == Some(table))?.remove(column)?
    }

    /// Stops a backend until the result is dropped. The stop and the restart both wait until the
    /// frontend has noticed. In a stand-in, the first to stop has a replica of every tablet made
    /// while it ran.
    #[must_use]
    pub fn stop_backend(&self) -> impl Sized + use<> {
        match &self.frontend {
            Frontend::Real(real) => real.stop_backend(),
            Frontend::StandIn(stand_in) => stand_in.stop_backends(1),
        }
    }

    /// Stand-in only: stops every backend until the result is dropped.
    #[must_use]
    #[track_caller]
    pub fn stop_all_backends(&self) -> impl Sized + use<> {
        self.expect_stand_in().stop_backends(usize::MAX)
    }

    /// Keeps jobs, index builds too, RUNNING until the result is dropped. A stand-in also leaves
    /// missing replicas missing.
    #[must_use]
    pub fn hold_jobs(&self) -> impl Sized + use<> {
        match &self.frontend {
            Frontend::Real(_) => real::hold_jobs(),
            Frontend::StandIn(stand_in) => stand_in.hold_jobs(),
        }
    }

    /// Leaves missing replicas missing until the result is dropped.
    #[must_use]
    pub fn hold_repairs(&self) -> impl Sized + use<> {
        match &self.frontend {
            Frontend::Real(real) => real.hold_repairs(),
            Frontend::StandIn(stand_in) => stand_in.hold_repairs(),
        }
    }

    /// Begins a load of one row, given as `(1, "a")`, into a table of [`DATABASE`]. Its
    /// transaction stays open until the result is dropped, and is then aborted.
    #[must_use]
    pub fn begin_load(&self, table: &str, label: &str, row: &str) -> impl Sized + use<> {
        match &self.frontend {
            Frontend::Real(real) => real.begin_load(table, label, row),
            Frontend::StandIn(stand_in) => stand_in.begin_load(DATABASE, table, label),
        }
    }

    /// Closes every connection, and returns when the master serves again.
    pub fn restart_master(&self) {
        self.proxy.cut();
        match &self.frontend {
            Frontend::Real(_) => real::run_hook("restart-master"),
            Frontend::StandIn(stand_in) => stand_in.restart(),
        }
        until("the master serves again", || self.try_sql("SHOW PROC '/dbs'").is_ok());
    }

    /// Stand-in only: from now on, ending a parked schema change makes its table NORMAL.
    #[track_caller]
    pub fn fix_the_bug(&self) {
        self.expect_stand_in().fix_the_bug();
    }

    /// Lets a twentieth of a second pass, in which each of a stand-in's jobs takes one step.
    pub fn tick(&self) {
        match &self.frontend {
            Frontend::Real(_) => thread::sleep(standin::TICK),
            Frontend::StandIn(stand_in) => stand_in.tick(),
        }
    }

    /// Adds a fault. It applies to proxied statements whose text contains `text`, after the first
    /// `skip` of them, until the result is dropped. Where faults overlap, the oldest wins.
    #[track_caller]
    pub fn fault(&self, text: &str, skip: usize, what: Interference) -> DorisFault {
        if what == Interference::Slow {
            self.expect_stand_in();
        }
        self.board.add(text, skip, what)
    }

    /// Everything that reached the proxy, in order.
    pub fn statements(&self) -> Vec<Statement> {
        self.board.statements()
    }

    /// The proxied statements that succeeded and are not SHOW, DESC, SELECT, SET, SYNC or USE.
    pub fn changes(&self) -> Vec<String> {
        let statements = self.statements().into_iter();
        statements.filter(Statement::is_change).map(|statement| statement.text).collect()
    }

    /// Returns the statements that a stand-in has not understood so far. They then no longer fail
    /// the test.
    pub fn take_not_understood(&self) -> Vec<String> {
        match &self.frontend {
            Frontend::Real(_) => Vec::new(),
            Frontend::StandIn(stand_in) => stand_in.take_not_understood(),
        }
    }

    #[track_caller]
    fn expect_stand_in(&self) -> &StandIn {
        match &self.frontend {
            Frontend::Real(_) => panic!("only the stand-in can do this: use Doris::stand_in"),
            Frontend::StandIn(stand_in) => stand_in,
        }
    }
}

impl Drop for Doris {
    fn drop(&mut self) {
        let statements = self.take_not_understood();
        if !thread::panicking() {
            assert!(statements.is_empty(), "the stand-in did not understand {statements:#?}");
        }
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.0();
    }
}
