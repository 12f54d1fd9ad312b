//! Fluss's own Java client, as an independent witness. Client.java is the other end.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    frames,
    server::{Tuning, java},
};
use crate::{
    DATABASE,
    process::{self, Process},
    tools::tools,
    wait::soon,
};

/// Tables are named within [`DATABASE`]. Rows are named by the BIGINT in their first column.
pub struct JavaClient {
    directory: PathBuf,
    bootstrap: Mutex<String>,
    process: Mutex<Process>,
}

/// A table as the Java client sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveTable {
    /// Its id.
    pub id: i64,
    /// Each column as "name TYPE", in Fluss's own spelling.
    pub columns: Vec<String>,
    /// Fluss's JSON for it.
    pub descriptor: Value,
    /// Its partitions' names, sorted.
    pub partitions: Vec<String>,
}

/// Who must have a row before its write completes.
#[derive(Clone, Copy, Debug)]
pub enum Acks {
    /// Every in-sync replica, as by default.
    All,
    /// Only the leader, so that a failover may lose it.
    Leader,
}

/// What a client saw while it wrote and read throughout.
#[derive(Clone, Debug)]
pub struct Traffic {
    /// Upserts that were begun.
    pub writes: u64,
    /// Lookups of acknowledged rows that were begun.
    pub reads: u64,
    /// Those of both that gave an error or a wrong row, or were unfinished a minute after the last.
    pub failed: u64,
    /// The longest that one took.
    pub longest: Duration,
    /// Acknowledged rows that could not be read at the end.
    pub lost: u64,
}

impl LiveTable {
    /// Tablekeeper's owner marker.
    pub fn marker(&self) -> Option<Value> {
        let text = self.descriptor["custom_properties"]["tablekeeper.dev/owner"].as_str()?;
        serde_json::from_str(text).ok()
    }
}

impl JavaClient {
    pub(super) fn start(directory: &Path, bootstrap: String) -> Self {
        process::write(directory.join("Client.java"), include_str!("Client.java"));
        let (bootstrap, process) = (Mutex::new(bootstrap), Mutex::new(launch(directory)));
        Self { directory: directory.into(), bootstrap, process }
    }

    pub(super) fn bootstrap_from(&self, address: String) {
        *self.bootstrap.lock() = address;
    }

    /// Drops every database, cancels any rebalance, and removes the servers' tags.
    pub(super) fn reset(&self, is_tagged: bool) {
        self.call("reset", "", json!({"isTagged": is_tagged}));
    }

    /// Creates an unmarked table from Fluss's JSON, and gives its id. A coordinator that is set up
    /// for load misses a creation now and then, and such a table is made again.
    #[track_caller]
    pub fn create(&self, table: &str, descriptor: &Value) -> i64 {
        let port = self.bootstrap.lock().rsplit(':').next().and_then(|port| port.parse().ok());
        loop {
            self.call("create", table, json!({"descriptor": descriptor.to_string()}));
            let id = self.table(table).id;
            if (0..10).any(|_| soon(|| frames::has_noticed(port.expect("a port"), id))) {
                return id;
            }
            self.drop_table(table);
        }
    }

    /// Creates a database, and gives a user every right on it.
    #[track_caller]
    pub fn grant(&self, user: &str, database: &str) {
        self.call("grant", "", json!({"user": user, "granted": database}));
    }

    /// Gives a user these rights on "database.table" or "database", or on the cluster if `on` is empty.
    #[track_caller]
    pub fn allow(&self, user: &str, on: &str, operations: &[&str]) {
        self.call("allow", "", json!({"user": user, "on": on, "operations": operations}));
    }

    /// Changes the cluster's settings, all at once.
    #[track_caller]
    pub fn configure(&self, settings: Value) {
        self.call("configure", "", json!({"settings": settings}));
    }

    /// Drops a table.
    #[track_caller]
    pub fn drop_table(&self, table: &str) {
        self.call("drop", table, json!({}));
    }

    /// Adds a partition to a table that is partitioned by `region`.
    #[track_caller]
    pub fn add_partition(&self, table: &str, region: &str) {
        self.call("addPartition", table, json!({"partition": region}));
    }

    /// Drops one.
    #[track_caller]
    pub fn drop_partition(&self, table: &str, region: &str) {
        self.call("dropPartition", table, json!({"partition": region}));
    }

    /// Has Fluss move every replica off a server, and waits until it has.
    pub fn drain(&self, server: usize) {
        self.call("drain", "", json!({"server": server}));
    }

    /// Tags a server and starts a rebalance of the leaders, without waiting for it.
    pub fn move_lead_from(&self, server: usize) {
        self.call("moveLead", "", json!({"server": server}));
    }

    /// Each thread creates a table that many times, and drops it again but for the last time. Gives
    /// the ids that were dropped, and the tables that are left.
    pub fn churn(&self, threads: usize, rounds: usize) -> (Vec<i64>, BTreeMap<String, i64>) {
        let reply = self.call("churn", "", json!({"threads": threads, "rounds": rounds}));
        serde_json::from_value(reply).expect("ids and tables")
    }

    /// Begins 50 upserts and 50 lookups a second, with the client's default retries.
    pub fn start_traffic(&self, table: &str) {
        self.call("startTraffic", table, json!({}));
    }

    /// Ends them.
    pub fn stop_traffic(&self, table: &str) -> Traffic {
        let [writes, reads, failed, longest, lost] =
            serde_json::from_value(self.call("stopTraffic", table, json!({}))).expect("counts");
        Traffic { writes, reads, failed, longest: Duration::from_millis(longest), lost }
    }

    /// Adds a STRING column.
    #[track_caller]
    pub fn add_column(&self, table: &str, name: &str) {
        self.call("addColumn", table, json!({"name": name}));
    }

    /// Sets a property.
    #[track_caller]
    pub fn set_property(&self, table: &str, key: &str, value: &str) {
        self.call("setProperty", table, json!({"key": key, "value": value}));
    }

    /// `None` if there is no such table.
    #[track_caller]
    pub fn describe(&self, table: &str) -> Option<LiveTable> {
        let reply = self.call("describe", table, json!({}));
        let names = |field: &str| serde_json::from_value(reply[field].clone()).expect("names");
        Some(LiveTable {
            id: reply["id"].as_i64()?,
            columns: names("columns"),
            partitions: names("partitions"),
            descriptor: reply["descriptor"].clone(),
        })
    }

    /// The table, which must exist.
    #[track_caller]
    pub fn table(&self, table: &str) -> LiveTable {
        self.describe(table).unwrap_or_else(|| panic!("Fluss has no table {table}"))
    }

    /// Writes rows, all of which must be acknowledged.
    #[track_caller]
    pub fn write(&self, table: &str, ids: Range<i64>) {
        self.write_to(table, None, ids, Acks::All);
    }

    /// As [`Self::write`]. `partition` is the value for a table's one partition column.
    #[track_caller]
    pub fn write_to(&self, table: &str, partition: Option<&str>, ids: Range<i64>, acks: Acks) {
        let acks = match acks {
            Acks::All => "all",
            Acks::Leader => "1",
        };
        let options = json!({"partition": partition, "acks": acks});
        let written = self.rows("write", table, &ids, options);
        assert_eq!(written, ids.count(), "writes that completed");
    }

    /// How many of the writes complete within `seconds`. The rest are abandoned.
    #[track_caller]
    pub fn try_write(&self, table: &str, ids: Range<i64>, seconds: u32) -> usize {
        let written = self.rows("write", table, &ids, json!({"acks": "all", "seconds": seconds}));
        if written < ids.count() {
            // The client would retry them for ever.
            *self.process.lock() = launch(&self.directory);
        }
        written
    }

    /// Tries for a few seconds. Gives the table's id and the rows that were acknowledged, if any were.
    pub fn offer(&self, table: &str, ids: Range<i64>) -> Option<(i64, Vec<i64>)> {
        let options = json!({"from": ids.start, "to": ids.end, "seconds": 4, "retries": 5});
        serde_json::from_value(self.call("offer", table, options)).expect("an id and rows")
    }

    /// As [`Self::read`], of rows that are not a range.
    #[track_caller]
    pub fn read_these(&self, table: &str, ids: &[i64]) -> usize {
        self.call("read", table, json!({"ids": ids})).as_u64().expect("a count") as usize
    }

    /// How many of the rows can be read: by key if the table has one, or else from its log.
    #[track_caller]
    pub fn read(&self, table: &str, ids: Range<i64>) -> usize {
        self.read_from(table, None, ids)
    }

    /// How many of the rows have their value in another STRING column than `note`.
    #[track_caller]
    pub fn read_column(&self, table: &str, column: &str, ids: Range<i64>) -> usize {
        self.rows("read", table, &ids, json!({"column": column}))
    }

    /// As [`Self::read`], from one partition of a primary-key table.
    #[track_caller]
    pub fn read_from(&self, table: &str, partition: Option<&str>, ids: Range<i64>) -> usize {
        self.rows("read", table, &ids, json!({"partition": partition}))
    }

    #[track_caller]
    fn rows(&self, command: &str, table: &str, ids: &Range<i64>, mut options: Value) -> usize {
        (options["from"], options["to"]) = (ids.start.into(), ids.end.into());
        self.call(command, table, options).as_u64().expect("a count") as usize
    }

    #[track_caller]
    fn call(&self, command: &str, table: &str, mut request: Value) -> Value {
        (request["command"], request["bootstrap"]) =
            (command.into(), json!(*self.bootstrap.lock()));
        (request["database"], request["table"]) = (DATABASE.into(), table.into());
        let (child, mut line) = (&mut self.process.lock().child, String::new());
        let (stdin, stdout) = child.stdin.as_mut().zip(child.stdout.as_mut()).expect("pipes");
        writeln!(stdin, "{request}")
            .and_then(|()| BufReader::new(stdout).read_line(&mut line))
            .ok();
        let reply: Value = serde_json::from_str(&line).unwrap_or_default();
        let result = reply.get("result").cloned();
        result.unwrap_or_else(|| panic!("the Java client failed to {command} {table}: {line}"))
    }
}

fn launch(directory: &Path) -> Process {
    let mut command = java(directory, Tuning::ForTests, &tools().client_jars);
    Process::converse(
        command.args(["-Dfile.encoding=UTF-8", "Client.java"]),
        directory.join("client.log"),
    )
}
