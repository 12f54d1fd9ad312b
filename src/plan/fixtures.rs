//! Builds small resources and live tables for the planner's tests.

use serde_json::{Value, json};

use super::{next::Situation, order};
use crate::{
    api::{AlterJob, Grant, Table},
    schema::{
        Change, Definition, Dialect, LiveTable, Marker, Origin, Owner, PartitionId, SchemaState,
        TableId, TablePath,
    },
};

pub fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

pub fn path() -> TablePath {
    TablePath { database: "shop".into(), table: "orders".into() }
}

/// Returns the Table `t` at generation 2, with `changes` merged into the whole resource.
pub fn resource(changes: &Value) -> Table {
    let base = json!({
        "metadata": {"name": "t", "uid": "u", "generation": 2},
        "spec": {"engineRef": {"name": "e"}, "database": "shop"},
    });
    serde_json::from_value(merged(base, changes)).unwrap()
}

pub fn table(spec: &Value) -> Table {
    resource(&json!({"spec": spec}))
}

/// Returns the owner marker that `t` writes when it creates its table.
pub fn me() -> Owner {
    Owner { name: "t".into(), uid: "u".into(), created: true, ..Owner::default() }
}

/// Returns the table that `t` would create, with id 7. Its partitions' ids count from 1.
pub fn created(spec: &Value, dialect: &dyn Dialect) -> LiveTable {
    let declared = table(spec).declaration(dialect).unwrap();
    let mut definition = dialect.align(declared, &Definition::default()).definition;
    definition.columns = order::of(&definition, dialect).into_iter().cloned().collect();
    for (id, partition) in (1..).zip(&mut definition.partitions) {
        partition.id = Some(PartitionId(id));
    }
    LiveTable {
        id: TableId(7),
        origin: Origin { cluster_id: Some(1), created_at: None },
        definition,
        marker: Marker::Owner(me()),
        state: SchemaState::Normal,
        schema_version: "1".into(),
        in_lake: false,
        unmodelled: Vec::new(),
        views: Vec::new(),
    }
}

/// Returns the spec of a Doris table that has something of every kind, with `changes` merged in.
pub fn furnished(changes: Value) -> Value {
    let base = json!({
        "comment": "old",
        "columns": [
            {"name": "id", "type": "INT"},
            {"name": "shop", "type": "INT"},
            {"name": "n", "type": "INT"},
            {"name": "m", "type": "INT"},
        ],
        "duplicateKey": ["id", "shop"],
        "bucketKey": ["id"],
        "buckets": 2,
        "replicas": 1,
        "partitioning": {"columns": ["id"], "partitions": [{"name": "a", "to": 10}, {"name": "b", "from": 10, "to": 20}]},
        "indexes": [{"name": "i", "columns": ["n"]}],
        "rollups": [{"name": "r", "columns": ["m", "id"]}],
        "properties": {"disable_auto_compaction": true},
    });
    merged(base, &changes)
}

/// Parses changes as they are written in an AlterJob's spec.
pub fn changes(changes: Value, dialect: &dyn Dialect) -> Vec<Change> {
    let job = json!({"metadata": {}, "spec": {"tableRef": {"name": "t"}, "changes": changes}});
    serde_json::from_value::<AlterJob>(job).unwrap().changes(dialect).unwrap()
}

/// Returns a situation in which nothing is forbidden.
pub fn situation<'a>(table: &'a Table, me: &'a Owner, dialect: &'a dyn Dialect) -> Situation<'a> {
    Situation {
        table,
        me,
        dialect,
        grant: Grant::UseAndDrop,
        suspension: None,
        repair_disabled_reason: None,
    }
}
