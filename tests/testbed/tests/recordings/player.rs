//! Plays the steps of a recording on a frontend.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::{Doris, DorisClient, Failure, Reply};

use crate::compare::{Ids, is_syntax_error};

const TICKS_PER_SECOND: usize = 20;
/// How many ticks a reply may take to become the recorded one.
const PATIENCE: usize = 5 * TICKS_PER_SECOND;
/// Of every user that a recording creates.
const PASSWORD: &str = "example";

pub struct Player<'a> {
    doris: &'a Doris,
    database: String,
    ids: Ids,
    sessions: BTreeMap<String, DorisClient>,
    stopped: Vec<Box<dyn Guard>>,
    hold: Option<Box<dyn Guard>>,
    /// The open load, or the hold on repairs.
    obstacle: Option<Box<dyn Guard>>,
    /// Statements that remove what the recording made.
    cleanup: Vec<String>,
}

trait Guard {}
impl<T> Guard for T {}

impl<'a> Player<'a> {
    /// The first step creates the recording's database, which must not exist yet.
    pub fn new(doris: &'a Doris, steps: &[Value]) -> Self {
        let last_word = steps[0]["sql"].as_str().and_then(|sql| sql.rsplit(' ').next());
        let database = last_word.expect("CREATE DATABASE").replace('`', "");
        let existing = doris.sql(&format!("SHOW DATABASES LIKE '{database}'"));
        assert!(existing.is_empty(), "the frontend already has a database {database}");
        let cleanup = vec![format!("DROP DATABASE IF EXISTS `{database}` FORCE")];
        let (ids, sessions) = (Ids::default(), BTreeMap::new());
        Self {
            doris,
            database,
            ids,
            sessions,
            stopped: Vec::new(),
            hold: None,
            obstacle: None,
            cleanup,
        }
    }

    /// Gives the step as it went this time, and how that differs from the recording.
    pub fn play(&mut self, step: &Value) -> (String, Option<String>) {
        let Some(recorded_sql) = step["sql"].as_str() else {
            self.act_out(step["note"].as_str().unwrap_or_default());
            return (step.to_string(), None);
        };
        let (sql, user) = (self.translate(recorded_sql), step["user"].as_str());
        let (recorded, mut patience) = (recorded_reply(step), PATIENCE);
        let (reply, difference) = loop {
            let reply = self.send(user, &sql);
            let compare = |recorded| self.ids.compare(recorded, &reply, &self.database);
            let difference = recorded.as_ref().and_then(compare);
            // A statement that has changed something is never sent again.
            if difference.is_none() || reply == Reply::Done || patience == 0 {
                break (reply, difference);
            }
            patience -= 1;
            self.doris.tick();
        };
        if recorded.as_ref().is_some_and(is_syntax_error) || difference.is_some() {
            self.doris.take_not_understood();
        }
        if reply == Reply::Done {
            let created = sql.strip_prefix("CREATE USER ").and_then(|rest| rest.split(' ').next());
            self.cleanup.extend(created.map(|user| format!("DROP USER IF EXISTS {user}")));
            // The recordings let held jobs get as far as they could.
            self.pass(if self.hold.is_some() { 2 } else { 0 });
        }
        (line(&sql, user, &reply), difference)
    }

    /// Puts in this run's ids. The database's may not have been in a reply yet.
    fn translate(&mut self, sql: &str) -> String {
        let databases = self.doris.sql("SHOW PROC '/dbs'");
        let own = databases.iter().find(|row| row["DbName"].as_ref() == Some(&self.database));
        self.ids.translate(sql, own.and_then(|row| row["DbId"].as_deref()))
    }

    fn send(&mut self, user: Option<&str>, sql: &str) -> Reply {
        let (user, password) =
            user.map_or(self.doris.login(), |user| (user.into(), PASSWORD.into()));
        let connect = || self.doris.connect(&user, &password).expect("a session");
        self.sessions.entry(user.clone()).or_insert_with(connect).query(sql).expect("a reply")
    }

    /// Other notes are only headings.
    fn act_out(&mut self, note: &str) {
        match note.split(' ').collect::<Vec<_>>()[..] {
            ["backend", _, "stops", ..] => {
                self.wait_for_jobs();
                self.stopped.push(Box::new(self.doris.stop_backend()));
            }
            ["backend", _, "answers", ..] => drop(self.stopped.pop()),
            ["backends", "hold", ..] => self.hold = Some(Box::new(self.doris.hold_jobs())),
            ["backends", "answer", ..] => self.hold = None,
            ["a", "load", label, "of", row, "into", table, "begins"] => {
                self.obstacle = Some(Box::new(self.doris.begin_load(table, label, row)));
            }
            ["repairs", "stop"] => self.obstacle = Some(Box::new(self.doris.hold_repairs())),
            ["the", "load", "is", "aborted"] | ["repairs", "go", "on"] => self.obstacle = None,
            ["the", "jobs", "end"] => self.wait_for_jobs(),
            ["the", "master", "frontend", "is", "killed", ..] => {
                self.doris.restart_master();
                self.sessions.clear();
            }
            [count, "second" | "seconds", verb, ..] if verb.starts_with("pass") => {
                self.pass(count.parse().expect("a number of seconds"));
            }
            _ => {}
        }
    }

    fn pass(&self, seconds: usize) {
        (0..seconds * TICKS_PER_SECOND).for_each(|_| self.doris.tick());
    }

    fn wait_for_jobs(&self) {
        let is_busy = |list: &str| {
            ["PENDING", "WAITING_TXN", "RUNNING"].iter().any(|state| {
                let sql = format!("SHOW {list} FROM `{}` WHERE State = '{state}'", self.database);
                !self.doris.sql(&sql).is_empty()
            })
        };
        let lists = ["ALTER TABLE COLUMN", "ALTER TABLE ROLLUP", "BUILD INDEX"];
        // A job can slip past while it changes state, but not twice running.
        let is_idle = || (0..2).all(|_| !lists.into_iter().any(is_busy));
        (0..PATIENCE).take_while(|_| !is_idle()).for_each(|_| self.doris.tick());
    }
}

impl Drop for Player<'_> {
    fn drop(&mut self) {
        for statement in &self.cleanup {
            self.doris.try_sql(statement).ok();
        }
    }
}

/// None for a step that has only just been written down.
fn recorded_reply(step: &Value) -> Option<Reply> {
    if let Some(error) = step.get("error") {
        let text = |field: &str| error[field].as_str().map(String::from);
        let code = error["code"].as_u64()?.try_into().ok()?;
        return Some(Reply::Failed(Failure {
            code,
            state: text("state")?,
            message: text("message")?,
        }));
    }
    let result = serde_json::from_value(json!([step["columns"], step["rows"]]));
    result
        .ok()
        .map(|(columns, rows)| Reply::Rows(columns, rows))
        .or(step.get("ok").map(|_| Reply::Done))
}

fn line(sql: &str, user: Option<&str>, reply: &Reply) -> String {
    let outcome = match reply {
        Reply::Done => r#""ok": true"#.into(),
        Reply::Rows(columns, rows) => {
            format!(r#""columns": {}, "rows": {}"#, json!(columns), json!(rows))
        }
        Reply::Failed(Failure { code, state, message }) => {
            format!(r#""error": {}"#, json!({"code": code, "state": state, "message": message}))
        }
    };
    let user = user.map(|user| format!(r#""user": {}, "#, json!(user))).unwrap_or_default();
    format!(r#"{{"sql": {}, {user}{outcome}}}"#, json!(sql))
}
