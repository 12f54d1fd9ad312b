//! Apache Flink with Fluss's connector, as its users run it. Flink.java is the other end.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
};

use parking_lot::Mutex;
use serde_json::json;

use crate::{
    DATABASE,
    fluss::{Tuning, java},
    process::{self, Process},
    tools::flink_jars,
};

/// A session in a Fluss catalog, whose current database is [`DATABASE`]. Its jobs end with it.
pub struct Flink(Mutex<Process>);

impl Flink {
    pub(crate) fn start(directory: &Path, bootstrap: &str) -> Self {
        process::write(directory.join("Flink.java"), include_str!("Flink.java"));
        let mut command = java(directory, Tuning::ForTests, flink_jars());
        for package in ["java.lang", "java.util", "java.util.concurrent.atomic"] {
            command.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        }
        command.args(["-Xmx1g", "-Dfile.encoding=UTF-8", "Flink.java"]);
        let flink = Self(Mutex::new(Process::converse(&mut command, directory.join("flink.log"))));
        flink.run(&format!(
            "CREATE CATALOG fluss WITH ('type' = 'fluss', 'bootstrap.servers' = '{bootstrap}')"
        ));
        flink.run("USE CATALOG fluss");
        flink.run(&format!("CREATE DATABASE IF NOT EXISTS {DATABASE}"));
        flink.run(&format!("USE {DATABASE}"));
        flink
    }

    /// Runs a statement to its end, or gives Flink's reason for refusing it.
    pub fn try_run(&self, sql: &str) -> Result<(), String> {
        self.call(sql, 1).map(drop)
    }

    /// As [`Self::try_run`], which must succeed.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql, 1);
    }

    /// Starts a job that does not end by itself.
    #[track_caller]
    pub fn start_job(&self, sql: &str) {
        self.rows(sql, 0);
    }

    /// Waits for the first `count` rows of a query, and gives them sorted, as Flink prints them.
    #[track_caller]
    pub fn rows(&self, sql: &str, count: usize) -> Vec<String> {
        let mut rows = self.call(sql, count).unwrap_or_else(|why| panic!("{sql}: {why}"));
        rows.sort();
        rows
    }

    fn call(&self, sql: &str, rows: usize) -> Result<Vec<String>, String> {
        let child = &mut self.0.lock().child;
        let (stdin, stdout) = child.stdin.as_mut().zip(child.stdout.as_mut()).expect("pipes");
        let mut line = String::new();
        writeln!(stdin, "{}", json!({"sql": sql, "rows": rows})).expect("Flink runs");
        BufReader::new(stdout).read_line(&mut line).expect("Flink runs");
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("Flink has ended at {sql}: {line}"))
    }
}
