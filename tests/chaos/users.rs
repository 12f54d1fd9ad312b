//! The users of a chaos run, who apply Tables and write rows.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::{DATABASE, Resource, TestEnv};

use crate::say;

/// These Table names are used again and again.
const TABLES: [&str; 6] = ["keyed0", "keyed1", "keyed2", "log0", "log1", "log2"];
/// These Tables are never deleted, so that their rows meet every fault.
const OLDEST: [&str; 2] = ["keyed0", "log0"];
const BATCH: i64 = 60;
/// The writer pauses between batches, since each batch has a connection of its own, which takes
/// seconds to close.
const PAUSE: Duration = Duration::from_millis(300);

/// The acknowledged rows, by table id.
pub type Rows = BTreeMap<i64, Vec<i64>>;

pub struct Users<'a> {
    test_env: &'a TestEnv,
    rng: Rng,
    /// How many replicas every table has. With two, a server can be drained.
    replicas: usize,
    /// The specs of the Tables that have been applied and not deleted.
    pub specs: BTreeMap<&'static str, Value>,
    pub counts: BTreeMap<&'static str, usize>,
}

impl<'a> Users<'a> {
    pub fn new(test_env: &'a TestEnv, rng: Rng, replicas: usize) -> Self {
        let mut users =
            Self { test_env, rng, replicas, specs: BTreeMap::new(), counts: BTreeMap::new() };
        TABLES.into_iter().for_each(|name| users.create(name));
        users
    }

    pub fn table(&self, name: &str) -> Resource {
        self.test_env.kubernetes().resource("Table", "default", name)
    }

    pub fn engine(&self) -> Resource {
        self.test_env.kubernetes().resource("Engine", "default", "fluss")
    }

    /// Whether the server is the only one in the ISR of some Table's bucket.
    pub fn has_only_copy(&self, server: usize) -> bool {
        let tables = self.specs.keys().filter_map(|name| self.table(name).try_get());
        let ids = tables.filter_map(|table| table["status"]["tableId"].as_i64());
        ids.flat_map(|id| self.test_env.fluss().records(id)).any(|it| it.isr.iter().eq([&server]))
    }

    /// Asks for a drain or a rebalance, unless the last one is still open.
    pub fn ask_for_move(&mut self) {
        let engine = self.engine();
        let seen = engine.get();
        if ["Drained", "Rebalanced"].iter().any(|kind| seen.condition(kind).status == "False") {
            return;
        }
        let server = self.rng.usize(..3);
        if self.replicas < 3 && self.rng.u8(..4) > 0 {
            engine.edit(json!({"drainServers": [server]}));
            self.count(format!("server {server} is to be drained"), "drains");
        } else {
            engine.edit(json!({"drainServers": null}));
            engine.annotate("rebalance", jiff::Timestamp::now());
            self.count("a rebalance is asked for".into(), "rebalances");
        }
    }

    pub fn act(&mut self) {
        let name = self.rng.choice(TABLES).unwrap();
        let choice = self.rng.u8(..4);
        let exists = self.table(name).try_get().is_some();
        let action = match (self.specs.get_mut(name), choice) {
            (None, _) if exists => return,
            (None, _) => return self.create(name),
            (Some(_), 0..2) if !OLDEST.contains(&name) => {
                self.specs.remove(name);
                self.table(name).delete();
                "deleted"
            }
            (Some(spec), _) => {
                let columns = spec["columns"].as_array_mut().unwrap();
                let count = columns.len();
                columns.push(json!({"name": format!("c{count}"), "type": "INT"}));
                spec["properties"] = json!({"version": count});
                self.test_env.apply("Table", name, spec);
                "changed"
            }
        };
        self.note(name, action);
    }

    pub fn create(&mut self, name: &'static str) {
        let mut spec = json!({
            "engineRef": {"name": "fluss"},
            "database": DATABASE,
            "columns": [{"name": "id", "type": "BIGINT"}, {"name": "note", "type": "STRING"}],
            "bucketKey": ["id"],
            "buckets": 3,
            "replicas": self.replicas,
            "deletionPolicy": "Drop",
        });
        if name.starts_with("keyed") {
            spec["primaryKey"] = json!(["id"]);
        }
        self.test_env.apply("Table", name, &spec);
        self.specs.insert(name, spec);
        self.note(name, "created");
    }

    pub fn wait_for_deletions(&self) {
        let deleted = TABLES.into_iter().filter(|name| !self.specs.contains_key(name));
        deleted.for_each(|name| self.table(name).wait_gone());
    }

    fn note(&mut self, name: &str, action: &'static str) {
        self.count(format!("Table {name} is {action}"), action);
    }

    fn count(&mut self, what: String, action: &'static str) {
        say(what);
        *self.counts.entry(action).or_default() += 1;
    }
}

/// Writes to each name in turn, whichever table has that name at the time.
pub fn write_until(test_env: &TestEnv, end: Instant) -> Rows {
    let mut rows = Rows::new();
    for (batch, name) in (0..).zip(TABLES.iter().cycle()).take_while(|_| Instant::now() < end) {
        if let Some((id, written)) =
            test_env.fluss().client.offer(name, batch * BATCH..(batch + 1) * BATCH)
        {
            rows.entry(id).or_default().extend(written);
        }
        sleep(PAUSE);
    }
    rows
}
