//! What the API server refuses at `kubectl apply`, and what it stores.

use serde_json::{Value, json};
use testbed::TestEnv;

use crate::scene::{PRODUCT, assert_says, engine, merged, table};

#[test]
fn a_bad_table_is_refused_by_field() {
    let bed = TestEnv::lease(PRODUCT);
    let column = |column: Value| json!({"columns": [column]});
    for (changes, error) in [
        (json!({"database": null}), "spec.database: Required"),
        (json!({"columns": null}), "spec.columns: Invalid value"),
        (json!({"columns": []}), "spec.columns: Invalid value"),
        (column(json!({"name": "id"})), "spec.columns[0].type"),
        (column(json!({"name": "", "type": "INT"})), "spec.columns[0].name"),
        (json!({"buckets": 0}), "spec.buckets"),
        (json!({"buckets": "12"}), "spec.buckets"),
        (json!({"replicas": -1}), "spec.replicas"),
        (json!({"management": "Some"}), "spec.management"),
        (json!({"duplicateKey": ["id"]}), "only one of primaryKey"),
        (json!({"management": "Observe", "deletionPolicy": "Drop"}), "spec.deletionPolicy"),
        (json!({"properties": {"ratio": 1.5}}), "spec.properties.ratio"),
        (json!({"properties": {"table": {"log": "7d"}}}), "spec.properties.table"),
        (json!({"engineRef": {"name": "../x"}}), "spec.engineRef.name"),
        (json!({"columns": vec![json!({"name": "a", "type": "INT"}); 4097]}), "at most 4096 items"),
        (
            json!({"properties": Value::from_iter((0..513).map(|n| (n.to_string(), n)))}),
            "at most 512",
        ),
        (
            json!({"partitioning": {"columns": ["id"], "partitions": vec![json!({"name": "a"}); 10_001]}}),
            "at most 10000 items",
        ),
        (json!({"bucket": 3}), r#"unknown field "spec.bucket""#),
    ] {
        let refusal = bed.try_apply("Table", "bad", &table(changes.clone())).err();
        assert_says(refusal.unwrap_or_else(|| panic!("{changes} was accepted")), error);
    }
}

#[test]
fn a_bad_engine_is_refused_by_field() {
    let bed = TestEnv::lease(PRODUCT);
    for (changes, error) in [
        (json!({"fluss": null}), "exactly one of fluss and doris"),
        (json!({"doris": {"endpoints": ["127.0.0.1:1"]}}), "exactly one of fluss and doris"),
        (json!({"fluss": {"bootstrap": []}}), "spec.fluss.bootstrap"),
        (json!({"fluss": {"bootstrap": ["no-port"]}}), "spec.fluss.bootstrap[0]"),
        (json!({"fluss": {"zookeeper": {"root": "fluss"}}}), "spec.fluss.zookeeper.root"),
        (json!({"repair": "Always"}), "spec.repair"),
        (json!({"timing": {"holdDrop": "soon"}}), "spec.timing.holdDrop"),
        (json!({"access": [{"namespaces": ["a"]}]}), "spec.access[0].databases"),
    ] {
        let refusal = bed.try_apply("Engine", "bad", &engine(&bed, changes.clone())).err();
        assert_says(refusal.unwrap_or_else(|| panic!("{changes} was accepted")), error);
    }
}

#[test]
fn a_table_is_stored_as_applied_and_cannot_be_moved() {
    let bed = TestEnv::lease(PRODUCT);
    let spec = table(json!({"properties": {"text": "7d", "number": 3, "flag": true}}));
    let stored = bed.apply("Table", "orders", &spec).get();
    assert_eq!(stored["spec"], spec);
    assert_eq!(stored["status"], json!({"observedGeneration": -1}));

    for (changes, error) in [
        (json!({"database": "other"}), "database is immutable"),
        (json!({"engineRef": {"namespace": "other"}}), "engineRef is immutable"),
    ] {
        assert_says(bed.try_apply("Table", "orders", &table(changes)).err().unwrap(), error);
    }
}

#[test]
fn the_crds_are_stored_as_printed() {
    let bed = TestEnv::lease(PRODUCT);
    let specs = |arguments: &[&str]| {
        let crds = format!("{}/crds", PRODUCT.root);
        let versions = ["-f", &crds, "-o", "jsonpath={.spec.versions}{.items[*].spec.versions}"];
        let printed = bed.kubernetes().kubectl(&[arguments, &versions].concat());
        let values = serde_json::Deserializer::from_str(&printed).into_iter::<Value>();
        values.map(Result::unwrap).collect::<Vec<_>>()
    };
    let stored = specs(&["get"]);
    assert!(!stored.is_empty());
    assert_eq!(stored, specs(&["create", "--dry-run=client"]));
}

#[test]
fn a_job_has_one_change_to_an_item_and_only_approve_and_cancel_can_be_edited() {
    let bed = TestEnv::lease(PRODUCT);
    let job = |changes: Value| {
        let set = json!([{"setProperties": {"a": 1}}]);
        let spec = merged(json!({"tableRef": {"name": "orders"}, "changes": set}), changes);
        bed.try_apply("AlterJob", "job", &spec)
    };
    let refusal = |changes: Value| {
        job(changes.clone()).err().unwrap_or_else(|| panic!("{changes} was accepted"))
    };
    for (change, error) in [
        (json!({}), "spec.changes[0]"),
        (json!({"truncate": {}, "setComment": "x"}), "spec.changes[0]: Too many"),
        (json!({"truncate": {"partitions": []}}), "spec.changes[0].truncate.partitions"),
        (json!({"addColumn": {"name": "x"}}), "spec.changes[0].addColumn.type"),
    ] {
        assert_says(refusal(json!({"changes": [change]})), error);
    }

    job(json!({})).unwrap();
    for (edit, error) in [
        (json!({"changes": [{"setProperties": {"a": 2}}]}), "changes are immutable"),
        (json!({"tableRef": {"name": "other"}}), "tableRef is immutable"),
        (json!({"timeout": "1h"}), "timeout is immutable"),
    ] {
        assert_says(refusal(edit), error);
    }
    job(json!({"approve": "d1", "cancel": true})).unwrap();
    assert_says(refusal(json!({})), "a cancel is final");
}
