//! A Table becomes a table that Fluss's own client can use.

use serde_json::{Value, json};
use testbed::Fluss;

use crate::{
    cli::assert_round_trip,
    scene::{Scene, assert_says},
};

#[test]
fn a_ready_table_takes_and_returns_rows() {
    let scene = Scene::managed();
    for (name, key) in [("orders", json!(["id"])), ("clicks", Value::Null)] {
        let table = scene.table(name, json!({"primaryKey": key, "buckets": 6}));
        let ready = table.wait_ready();
        scene.client().write(name, 0..100);
        assert_eq!(scene.client().read(name, 0..110), 100);

        let live = scene.client().table(name);
        assert_eq!(ready.table_id(), live.id);
        assert_eq!(live.descriptor["schema"]["primary_key"], key);
        assert_eq!(live.marker().unwrap()["uid"], ready["metadata"]["uid"]);
        assert_eq!(ready["status"]["state"], "Normal");
        assert_eq!(ready["status"]["buckets"], json!({"total": 6, "active": 6}));
        assert_eq!(Fluss::SERVERS.map(|server| ready.led_by(server)), [2, 2, 2]);
        assert!(ready.is("LeadersActive") && !ready.is("Drifted"));
        table.wait_for("ReplicasInSync", "InSync");
        assert_says(table.wait_event("Created"), name);
    }

    let listing = scene.kubernetes().kubectl(&["get", "tablekeeper", "--no-headers"]);
    let words = listing.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(
        &words,
        if testbed::Fluss::is_0_9() { "fluss Fluss 0.9 3" } else { "fluss Fluss 1." },
    );
    assert_says(&words, " 3 Managed True Connected");
    assert_says(&words, "orders fluss shop Normal 6 6 True Serving");
    assert_round_trip(&scene, "fluss");
}

#[test]
fn every_column_type_arrives_as_flink_spells_it() {
    let types = [
        ("boolean", "BOOLEAN"),
        ("TINYINT", "TINYINT"),
        ("SMALLINT", "SMALLINT"),
        ("INTEGER NOT NULL", "INT NOT NULL"),
        ("BIGINT", "BIGINT"),
        ("FLOAT", "FLOAT"),
        ("DOUBLE PRECISION", "DOUBLE"),
        ("NUMERIC(12,2)", "DECIMAL(12, 2)"),
        ("CHAR(3)", "CHAR(3)"),
        ("VARCHAR(2147483647)", "STRING"),
        ("BINARY(16)", "BINARY(16)"),
        ("BYTES", "BYTES"),
        ("DATE", "DATE"),
        ("TIME(3)", "TIME(3)"),
        ("TIMESTAMP", "TIMESTAMP(6)"),
        ("TIMESTAMP_LTZ(9)", "TIMESTAMP(9) WITH LOCAL TIME ZONE"),
        ("INT ARRAY", "ARRAY<INT>"),
        ("MAP<STRING, ARRAY<DATE>>", "MAP<STRING NOT NULL, ARRAY<DATE>>"),
        ("ROW<a INT 'first', `b c` ROW(d DATE)>", "ROW<`a` INT 'first', `b c` ROW<`d` DATE>>"),
    ];
    let numbered = || types.iter().enumerate();
    let columns: Vec<Value> =
        numbered().map(|(n, (ours, _))| json!({"name": format!("c{n}"), "type": ours})).collect();
    let expected: Vec<String> = numbered().map(|(n, (_, its))| format!("c{n} {its}")).collect();

    let scene = Scene::managed();
    let ready = scene.table("all", json!({"columns": columns, "primaryKey": null})).wait_ready();
    assert_eq!(scene.client().table("all").columns, expected);
    assert_eq!(ready.condition("Drifted").status, "False");
    assert_round_trip(&scene, "fluss");
}

#[test]
fn aggregates_numbering_comments_and_properties_arrive() {
    let scene = Scene::managed();
    let text = "it's \"quoted\"\n\\ é 数";
    let totals = json!({
        "name": "Totals_1",
        "comment": text,
        "columns": [
            {"name": "id", "type": "BIGINT"},
            {"name": "sum", "type": "BIGINT", "aggregate": "SUM", "comment": text},
            {"name": "tags", "type": "STRING", "aggregate": "listagg",
             "aggregateParameters": {"delimiter": ";"}},
        ],
        "properties": {"table.log.ttl": "36h", "table.log.tiered.local-segments": 4, "team": text},
    });
    assert_eq!(scene.table("totals", totals).wait_ready().condition("Drifted").status, "False");
    let live = scene.client().table("Totals_1").descriptor;
    let columns = &live["schema"]["columns"];
    assert_eq!(columns[1]["agg_function"]["type"], "sum");
    assert_eq!(columns[2]["agg_function"]["parameters"]["delimiter"], ";");
    assert_eq!(live["properties"]["table.merge-engine"], "aggregation");
    assert_eq!(live["properties"]["table.log.ttl"], "36h");
    assert_eq!(live["properties"]["table.log.tiered.local-segments"], "4");
    let texts = [&live["comment"], &columns[1]["comment"], &live["custom_properties"]["team"]];
    assert_eq!(texts, [text; 3]);

    let columns = json!([
        {"name": "id", "type": "BIGINT"},
        {"name": "serial", "type": "BIGINT", "autoIncrement": true},
    ]);
    scene.table("serials", json!({"columns": columns})).wait_ready();
    let schema = &scene.client().table("serials").descriptor["schema"];
    assert_eq!(schema["auto_increment_column"], json!(["serial"]));
    assert_round_trip(&scene, "fluss");
}

#[test]
fn a_converged_table_causes_no_writes_even_after_a_restart() {
    let scene = Scene::managed();
    let (orders, _) = scene.filled_orders(json!({"deletionPolicy": "Drop"}));
    orders.wait_for("ReplicasInSync", "InSync");
    orders.wait_event("Created");
    scene.engine.wait_event("Connected");
    scene.engine.wait("holds its finalizer", |engine| engine["metadata"]["finalizers"].is_array());
    let writes = || (scene.kubernetes().operator_writes(), scene.fluss().operator_changes());
    let before = writes();
    assert!(!before.0.is_empty() && !before.1.is_empty(), "creation was recorded");

    scene.fluss().wait_for_looks(8);
    scene.kill_operator();
    scene.start_operator();
    orders.annotate("poke", "reconcile again");
    scene.fluss().wait_for_looks(8);
    assert_eq!(writes(), before);
}

#[test]
fn a_table_with_the_longest_name_has_events() {
    let scene = Scene::managed();
    let name = format!("{}.{}", "a".repeat(235), "b".repeat(17));
    assert_says(scene.table(&name, json!({"name": "orders"})).wait_event("Created"), "orders");
}
