//! What no schema can catch stalls one Table, says why, and harms nothing.

use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, table};

fn with_column(name: &str, data_type: &str) -> Value {
    json!({"columns": [{"name": "id", "type": "BIGINT"}, {"name": name, "type": data_type}]})
}

#[test]
fn a_bad_spec_stalls_in_one_sentence_and_a_fix_recovers() {
    let scene = Scene::managed();
    let property = |key: &str, value: &str| json!({"properties": {key: value}});
    let cases = [
        (with_column("note", "UUID"), "InvalidSpec", r#"Fluss has no type "UUID""#),
        (with_column("__offset", "BIGINT"), "InvalidSpec", "Fluss reserves this name"),
        (property("bucket.num", "4"), "InvalidSpec", "use spec.buckets"),
        (property("table.no-such-thing", "1"), "InvalidSpec", "table.no-such-thing"),
        (property("table.log.ttl", "soon"), "InvalidSpec", "table.log.ttl"),
        (property("table.merge-engine", "versioned"), "InvalidSpec", "table.merge-engine"),
        (json!({"buckets": 999_999}), "EngineRefused", "999999"),
    ];
    for (number, (changes, reason, cause)) in cases.into_iter().enumerate() {
        let name = format!("bad-{number}");
        let resource = scene.table(&name, changes);
        let message = resource.wait_for("Stalled", reason);
        assert_says(&message, cause);
        assert!(!message.contains("Exception") && !message.contains("\\n"), "{message}");
        assert_says(resource.wait_event(reason), "Warning");
        assert_eq!(scene.client().describe(&name), None);

        scene.apply("Table", &name, &table(json!({}))).wait_ready();
    }
}

#[test]
fn a_bad_edit_sends_nothing_to_a_live_table() {
    let scene = Scene::managed();
    let (orders, _) = scene.filled_orders(json!({}));
    let sent = scene.fluss().operator_changes();

    orders.edit(with_column("__offset", "BIGINT"));
    orders.wait_for("Stalled", "InvalidSpec");
    assert!(orders.get().is("LeadersActive"));
    orders.edit(with_column("note", "STRING"));
    orders.wait_ready();
    assert_eq!(scene.fluss().operator_changes(), sent);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}
