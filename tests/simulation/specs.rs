//! The resources that the simulated users write.

use serde_json::{Value, json};

use super::{fluss::Fluss, world::World};

/// The Tables of a random run. On Fluss, `b` is partitioned.
pub const TABLES: [&str; 2] = ["a", "b"];

impl World {
    pub fn apply_engine(&mut self, changes: Value) {
        self.apply("Engine", "engine", self.engine_spec(changes));
    }

    pub fn engine_spec(&self, changes: Value) -> Value {
        let mut spec = match self.is_doris {
            true => json!({"doris": {"endpoints": ["doris:9030"]}}),
            false => json!({"fluss": Fluss::spec()}),
        };
        json_patch::merge(&mut spec, &changes);
        spec
    }

    pub fn apply_first_spec(&mut self, name: &str) {
        self.apply("Table", name, self.first_spec(name));
    }

    pub fn first_spec(&self, name: &str) -> Value {
        let mut spec = json!({
            "engineRef": {"name": "engine"},
            "database": "shop",
            "name": name,
            "columns": [
                {"name": "id", "type": "BIGINT", "nullable": false},
                {"name": "region", "type": "STRING"},
                {"name": "n", "type": "INT"},
            ],
            "buckets": 3,
            "replicas": if self.has_moves { 2 } else { 3 },
            "deletionPolicy": "Drop",
        });
        let rest = match (self.is_doris, name) {
            (true, _) => json!({"duplicateKey": ["id"], "bucketKey": ["id"], "buckets": 1}),
            (false, "b") => {
                json!({"partitioning": {"columns": ["region"], "partitions": [{"name": "p1"}]}, "buckets": 2, "replicas": 2})
            }
            (false, _) => json!({}),
        };
        json_patch::merge(&mut spec, &rest);
        spec
    }

    /// Makes one random edit, of any kind that the engine can make.
    pub fn edit(&mut self, spec: &mut Value) {
        let is_absent = self.rng.bool();
        let number = self.rng.u8(1..3);
        let part = |name: String, rest: Value| {
            let mut part = if is_absent { json!({"absent": true}) } else { rest };
            part["name"] = name.into();
            part
        };
        let column = format!("c{number}");
        match (self.is_doris, self.rng.u8(..5)) {
            (_, 0) => spec["deletionPolicy"] = self.pick(["Drop", "Drop", "Retain"]).into(),
            (true, 1) => spec["columns"][2]["type"] = self.pick(["INT", "BIGINT"]).into(),
            (true, 2) => {
                put(&mut spec["rollups"], part("r".into(), json!({"columns": ["n", "id"]})))
            }
            (true, _) => put(&mut spec["columns"], part(column, json!({"type": "INT"}))),
            (false, 1) => spec["properties"] = json!({"team": number}),
            (false, 2..4) if !spec["partitioning"].is_null() => {
                put(&mut spec["partitioning"]["partitions"], part(format!("p{number}"), json!({})));
            }
            (false, _) => put(&mut spec["columns"], json!({"name": column, "type": "INT"})),
        }
    }

    /// Returns random changes for an AlterJob, of kinds that no edit produces.
    pub fn some_changes(&mut self) -> Value {
        let add = json!({"addColumn": {"name": "extra", "type": "INT"}});
        if self.is_doris {
            let rollup = json!({"addRollup": {"name": "ours", "columns": ["n"]}});
            let truncate = json!({"truncate": {}});
            self.pick([json!([truncate]), json!([add, truncate]), json!([rollup])])
        } else {
            self.pick([json!([add]), json!([{"dropPartition": {"name": "theirs"}}])])
        }
    }
}

/// Puts `part` in the place of the one with its name, or last.
pub fn put(list: &mut Value, part: Value) {
    let mut parts = list.as_array().cloned().unwrap_or_default();
    match parts.iter_mut().find(|old| old["name"] == part["name"]) {
        Some(old) => *old = part,
        None => parts.push(part),
    }
    *list = parts.into();
}
