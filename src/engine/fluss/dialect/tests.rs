//! Tests of what Fluss's dialect accepts, and of how it compares properties.

use serde_json::{Value, json};

use super::*;
use crate::api::Table;

/// Validates a two-column table with the top-level fields of `overrides` in place of its own.
fn declare(overrides: &Value) -> Result<Declaration, Invalid> {
    let mut spec = json!({
        "engineRef": {"name": "e"},
        "database": "shop",
        "columns": [{"name": "id", "type": "INT"}, {"name": "day", "type": "STRING"}],
    });
    spec.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    let table = json!({"metadata": {"name": "orders"}, "spec": spec});
    serde_json::from_value::<Table>(table).unwrap().declaration(&FlussDialect::ANY)
}

#[test]
fn a_bad_spec_is_refused_with_its_field_and_cause() {
    let column = |column: Value| json!({"primaryKey": ["id"], "columns": [{"name": "id", "type": "INT"}, column]});
    let partition = |one: Value| json!({"partitioning": {"columns": ["day"], "partitions": [one]}});
    #[rustfmt::skip]
    let cases = [
        (json!({"name": "a.b"}), r#"spec.name: "a.b" must be"#),
        (json!({"database": "__x"}), "spec.database: "),
        (json!({"buckets": "Auto"}), "spec.buckets: Fluss has no Auto"),
        (json!({"rollups": [{"name": "r"}]}), "spec.rollups: Fluss has no rollups"),
        (json!({"primaryKey": ["nope"]}), r#"spec.primaryKey: "nope" is not in spec.columns"#),
        (json!({"primaryKey": ["id", "id"]}), "appears twice"),
        (json!({"primaryKey": ["id"], "bucketKey": ["day"]}), "must be in spec.primaryKey"),
        (json!({"properties": {"bucket.key": "id"}}), "use spec.bucketKey"),
        (json!({"properties": {"fields.n.agg": "sum"}}), "use aggregate"),
        (json!({"properties": {"tablekeeper.dev/owner": "me"}}), "is the owner marker"),
        (json!({"properties": {"a": {}}}), r#"spec.properties: "a" must be a string"#),
        (json!({"properties": {"a": 1}, "unsetProperties": ["a"]}), "is also set"),
        (column(json!({"name": "id", "type": "INT"})), r#"spec.columns: "id" appears twice"#),
        (column(json!({"name": "n", "type": "INT", "previousName": "id"})), "appears twice"),
        (column(json!({"name": "_change_type", "type": "INT"})), "reserves this name"),
        (column(json!({"name": "n", "type": "INT NOT NULL", "nullable": true})), "says NOT NULL"),
        (column(json!({"name": "n", "type": "INT", "aggregate": "avg"})), r#"no aggregate "avg""#),
        (column(json!({"name": "n", "type": "DATE", "autoIncrement": true})), "INT or BIGINT"),
        (column(json!({"name": "a\nb", "type": "UUID"})), r"spec.columns[a\nb]: Fluss has no type"),
        (partition(json!({"name": "a$b"})), "must be 1 value"),
        (partition(json!({"name": "../x"})), "must be 1 to 200 letters"),
        (partition(json!({"name": "p1", "in": [2026]})), r#"this one is "2026""#),
        (partition(json!({"name": "p1", "to": 5})), "no range partitions"),
    ];
    for (overrides, cause) in cases {
        let error = declare(&overrides).unwrap_err().to_string();
        assert!(error.contains(cause), "{overrides}: {error}");
    }
}

#[test]
fn a_property_may_repeat_a_field_but_not_contradict_it() {
    let with = |unit: &str| {
        declare(&json!({
            "partitioning": {"columns": ["day"], "auto": {"unit": "Day"}},
            "properties": {"table.auto-partition.time-unit": unit},
        }))
    };
    assert!(FlussDialect::ANY.manages_partitions(&with("day").unwrap().definition));
    assert!(with("HOUR").unwrap_err().problem.contains("spec.partitioning.auto"));
}

#[test]
fn property_values_are_compared_by_meaning() {
    let same = |key, a, b| FlussDialect::ANY.same_value(key, a, b);
    assert!(same("table.log.ttl", "7d", "168 h") && same("table.log.ttl", "60000", "1min"));
    assert!(same("table.merge-engine", "FIRST_ROW", "first_row"));
    assert!(!same("table.log.ttl", "7d", "7h") && !same("table.log.ttl", "soon", "later"));
    assert!(!same("table.auto-partition.key", "Day", "day") && !same("team", "A", "a"));
}
