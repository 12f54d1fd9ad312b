//! Lets tests take turns on a real frontend that the environment names.

use std::{env, ffi::OsString, process::Command};

use parking_lot::{Condvar, Mutex};

use super::{
    Reply, Undo,
    client::{DorisClient, Target},
};
use crate::{DATABASE, process::output, until};

/// An empty database that exists while [`DATABASE`] is the testbed's to drop. The mark cannot be
/// on that one itself, which the operator creates.
const MARK: &str = "tablekeeper_testbed_mark";

static IS_TAKEN: Mutex<bool> = Mutex::new(false);
static RELEASED: Condvar = Condvar::new();

/// One test's turn on the frontend.
pub struct Real {
    target: Target,
    _turn: Undo,
}

pub fn target() -> Option<Target> {
    let url = env::var("TABLEKEEPER_TEST_DORIS").ok().filter(|url| !url.is_empty())?;
    let parts = url.strip_prefix("mysql://").and_then(|rest| rest.rsplit_once('@'));
    let (login, address) =
        parts.expect("TABLEKEEPER_TEST_DORIS is mysql://user:password@host:port");
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let address = address.trim_end_matches('/').into();
    Some(Target { address, user: user.into(), password: password.into() })
}

pub fn hook() -> Option<OsString> {
    env::var_os("TABLEKEEPER_TEST_DORIS_HOOK").filter(|program| !program.is_empty())
}

pub fn run_hook(action: &str) {
    let program = hook().expect("TABLEKEEPER_TEST_DORIS_HOOK is unset: use start_for_faults");
    output(Command::new(program).arg(action)).unwrap_or_else(|why| panic!("{action}: {why}"));
}

pub fn hold_jobs() -> Undo {
    run_hook("hold-jobs");
    Undo(Box::new(|| run_hook("release-jobs")))
}

impl Real {
    pub fn claim(target: Target) -> Self {
        let _turn = take_turn();
        assert!(
            target.database_id(DATABASE).is_none() || target.database_id(MARK).is_some(),
            "{} has a database `{DATABASE}` that the testbed did not make",
            target.address
        );
        target.sql(&format!("CREATE DATABASE IF NOT EXISTS {MARK}"));
        target.sql(&format!("DROP DATABASE IF EXISTS {DATABASE} FORCE"));
        Self { target, _turn }
    }

    pub fn hold_repairs(&self) -> Undo {
        let target = self.target.clone();
        let hold = move |is_held: bool| {
            let setting = format!(r#""disable_tablet_scheduler" = "{is_held}""#);
            target.sql(&format!("ADMIN SET FRONTEND CONFIG ({setting})"));
        };
        hold(true);
        Undo(Box::new(move || hold(false)))
    }

    /// The load is aborted with the command that Tablekeeper's finding gives.
    pub fn begin_load(&self, table: &str, label: &str, row: &str) -> Undo {
        let Target { address, user, password } = self.target.clone();
        let mut session = DorisClient::connect(&address, &user, &password).expect("a session");
        let begun = session.query(&format!("BEGIN WITH LABEL {label}")).expect("a reply");
        assert_eq!(begun, Reply::Done);
        // A backend that holds no data fails the INSERT, but the transaction stays open.
        session.query(&format!("INSERT INTO {DATABASE}.{table} VALUES {row}")).expect("a reply");
        let host = address.rsplit_once(':').map_or("", |(host, _)| host);
        let port = self.target.sql("SHOW FRONTENDS")[0]["HttpPort"].clone().unwrap_or_default();
        let url = format!("http://{host}:{port}/api/{DATABASE}/_cancel?label={label}");
        Undo(Box::new(move || {
            let _kept_open = &session;
            let login = format!("{user}:{password}");
            let arguments = ["--noproxy", "*", "-X", "POST", "-u", &login, &url];
            output(Command::new("curl").args(arguments)).expect("an aborted load");
        }))
    }

    pub fn stop_backend(&self) -> Undo {
        let target = self.target.clone();
        let before = live_backends(&self.target);
        run_hook("stop-backend");
        let undo = Undo(Box::new(move || {
            run_hook("start-backend");
            until("the frontend sees the backend again", || live_backends(&target) >= before);
        }));
        until("the frontend misses the backend", || live_backends(&self.target) < before);
        undo
    }
}

impl Drop for Real {
    /// Removes the mark too. If it stayed, a later test would drop a database that someone else had
    /// made.
    fn drop(&mut self) {
        if self.target.try_sql(&format!("DROP DATABASE IF EXISTS {DATABASE} FORCE")).is_ok() {
            self.target.try_sql(&format!("DROP DATABASE IF EXISTS {MARK} FORCE")).ok();
        }
    }
}

fn take_turn() -> Undo {
    let mut is_taken = IS_TAKEN.lock();
    RELEASED.wait_while(&mut is_taken, |is_taken| *is_taken);
    *is_taken = true;
    Undo(Box::new(|| {
        *IS_TAKEN.lock() = false;
        RELEASED.notify_one();
    }))
}

fn live_backends(target: &Target) -> usize {
    let backends = target.sql("SHOW BACKENDS");
    backends.iter().filter(|row| row["Alive"].as_deref() == Some("true")).count()
}
