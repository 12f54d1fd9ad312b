//! Sets up what every part of the benchmark starts from: new servers, and Engines with the default
//! timing.

use std::{
    ops::Deref,
    process, thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Call, DATABASE, Doris, Operator, Product, Resource, TestEnv, Usage, When};

use crate::stopwatch::{Laps, Mark, Stopwatch};

pub const PRODUCT: Product = testbed::product!();
/// How many requests the user has under way at once.
pub const CLIENTS: usize = 8;
/// The default `checkInterval`, which the benchmark's Engines keep.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Rig {
    pub stopwatch: Stopwatch,
    test_env: TestEnv,
}

impl Rig {
    pub fn new() -> Self {
        let test_env = TestEnv::for_load(PRODUCT);
        test_env.apply("Engine", "fluss", &json!({"fluss": test_env.fluss().spec()}));
        Self { stopwatch: Stopwatch::start(test_env.kubernetes()), test_env }
    }

    /// Applies an Engine of that name for the real frontend that the environment names, or else for
    /// a stand-in.
    pub fn add_doris(&self, name: &str) -> Doris {
        let doris = Doris::start();
        let (username, password) = doris.login();
        self.kubernetes().apply_secret(name, json!({"username": username, "password": password}));
        let spec = json!({"doris": {"endpoints": [doris.address()]}, "credentialsSecret": name});
        self.apply("Engine", name, &spec);
        doris
    }

    /// Starts an operator, which runs until the result is dropped.
    pub fn operator(&self) -> Operator {
        let operator = self.another_operator(&[]);
        testbed::until("it is active", || operator.metric("tablekeeper_active") == Some(1.0));
        operator
    }

    pub fn table(&self, name: &str) -> Resource {
        self.kubernetes().resource("Table", "default", name)
    }

    /// Applies `action` to each Table, and waits until all have that mark.
    pub fn time(&self, names: &[String], mark: Mark, action: impl Fn(Resource) + Sync) -> Laps {
        let start = Instant::now();
        share(names, |names| names.iter().for_each(|name| action(self.table(name))));
        self.stopwatch.laps(names, mark, start)
    }

    /// Creates the Tables. Returns the times of those whose table Fluss noticed, and then the times
    /// of the others.
    pub fn create(&self, names: &[String], spec: &Value) -> (Laps, Laps) {
        let start = Instant::now();
        self.time(names, Mark::Ready(1), |table| table.create(spec));
        let (unnoticed, noticed): (Vec<_>, Vec<_>) =
            names.iter().cloned().partition(|name| self.stopwatch.has(name, Mark::Recreated));
        [noticed, unnoticed].map(|names| self.stopwatch.laps(&names, Mark::Ready(1), start)).into()
    }

    /// Runs `phase`, and prints the CPU time that each process has spent meanwhile. The benchmark's own
    /// includes the proxies before Fluss.
    pub fn profile<T>(
        &self,
        what: &str,
        operator: Option<&Operator>,
        phase: impl FnOnce() -> T,
    ) -> T {
        let usage = || {
            let mut all = [self.kubernetes().usage(), self.fluss().usage()].concat();
            all.push(("benchmark".into(), Usage::of(process::id())));
            all.extend(operator.map(|it| ("operator".into(), it.usage())));
            all
        };
        let before = usage();
        let result = phase();
        let spent = before.into_iter().zip(usage()).map(|((name, before), (_, after))| {
            format!("{name} {:.1}", (after.cpu - before.cpu).as_secs_f64())
        });
        crate::figure!(format!("Seconds of CPU: {what}"), "{}", Vec::from_iter(spent).join(", "));
        result
    }

    /// Counts the operator's writes to Tables so far, including those that lost to another writer.
    pub fn writes(&self) -> usize {
        self.kubernetes().operator_writes().iter().filter(|it| it.contains("/tables/")).count()
    }

    /// Says how many NotifyLeaderAndIsr and StopReplica requests the operator has sent so far.
    pub fn resends(&self) -> String {
        let sent = |call| self.fluss().requests(When::operator().calls(call)).len();
        format!(
            "{} NotifyLeaderAndIsr, {} StopReplica",
            sent(Call::Notify),
            sent(Call::StopReplica)
        )
    }
}

impl Deref for Rig {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.test_env
    }
}

/// Splits `items` among the clients.
pub fn share<T: Sync>(items: &[T], work: impl Fn(&[T]) + Sync) {
    thread::scope(|scope| {
        for items in items.chunks(items.len().div_ceil(CLIENTS).max(1)) {
            scope.spawn(|| work(items));
        }
    });
}

pub fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// A log table, with as many replicas as buckets.
#[derive(Clone, Copy)]
pub struct Shape {
    pub columns: usize,
    pub buckets: i32,
}

impl Shape {
    pub const REPLICATED: Self = Self { columns: 10, buckets: 3 };
    pub const SINGLE: Self = Self { columns: 10, buckets: 1 };

    pub fn spec(self, engine: &str) -> Value {
        let column = |name| json!({"name": name, "type": "BIGINT"});
        json!({
            "engineRef": {"name": engine},
            "database": DATABASE,
            "columns": Vec::from_iter(names("column", self.columns).into_iter().map(column)),
            "buckets": self.buckets,
            "replicas": self.buckets,
            "deletionPolicy": "Drop",
        })
    }

    /// Returns the same table as [`Self::spec`], in Fluss's JSON.
    pub fn descriptor(self) -> Value {
        let column = |name| json!({"name": name, "data_type": {"type": "BIGINT"}});
        let columns = Vec::from_iter(names("column", self.columns).into_iter().map(column));
        json!({
            "version": 1,
            "schema": {"version": 1, "columns": columns},
            "partition_key": [],
            "bucket_key": [],
            "bucket_count": self.buckets,
            "properties": {"table.replication.factor": self.buckets.to_string()},
            "custom_properties": {},
        })
    }

    pub fn doris_spec(self, engine: &str) -> Value {
        let mut spec = self.spec(engine);
        spec["duplicateKey"] = json!(["column0"]);
        spec["bucketKey"] = json!(["column0"]);
        spec
    }
}

/// Prints one figure.
#[macro_export]
macro_rules! figure {
    ($what:expr, $($value:tt)*) => { println!("  {:<58} {}", $what, format!($($value)*)) };
}
