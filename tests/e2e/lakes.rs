//! Tables with a copy in a lake, on Paimon's and Iceberg's own catalogs in a local directory. No
//! tiering service runs.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use testbed::{Call, Fluss, Resource, TestEnv, When};

use crate::{
    cli::{Shell, manifest},
    scene::{self, PRODUCT, Scene, assert_says},
};

fn with_lake(format: &str) -> (Scene, PathBuf) {
    let bed = TestEnv::with_acls(PRODUCT);
    let warehouse = bed.fluss().add_lake(format);
    (Scene::logged_in(bed, json!({})), warehouse)
}

fn tiered(properties: Value) -> Value {
    let properties = scene::merged(json!({"table.datalake.enabled": true}), properties);
    json!({"deletionPolicy": "Drop", "properties": properties})
}

fn delete(table: &Resource) {
    table.delete();
    table.wait_gone();
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn on_iceberg_a_failed_creation_blocks_no_name_and_a_drop_says_what_it_leaves() {
    let (scene, warehouse) = with_lake("iceberg");
    let orders = scene.table("orders", tiered(json!({"table.log.tll": "1d"})));
    orders.wait_for("Stalled", "InvalidSpec");
    // Only the server knows this limit.
    orders.edit(json!({"buckets": 200_000, "properties": {"table.log.tll": null}}));
    orders.wait_for("Stalled", "EngineRefused");
    assert!(!warehouse.join("shop/orders").exists());
    orders.edit(json!({"buckets": 3}));
    assert_eq!(orders.wait_ready().condition("Drifted").status, "False");

    let shell = Shell::on(&scene);
    shell.write("other.yaml", manifest("Table", "other", scene::table(json!({}))).to_string());
    assert_says(
        shell.run("plan -f other.yaml --prune").exits(1).out,
        "its copy in the iceberg lake stays",
    );
    delete(&orders);
    assert_says(orders.wait_event("Dropped"), "its copy in the iceberg lake stays");

    let orders = scene.table("orders", tiered(json!({})));
    if Fluss::is_0_9() {
        assert_says(orders.wait_for("Stalled", "EngineRefused"), "drop it in the lake's catalog");
        fs::remove_dir_all(warehouse.join("shop/orders")).unwrap();
        orders.edit(json!({"comment": "again"}));
    }
    orders.wait_ready();
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn on_paimon_an_empty_table_comes_back_and_a_catalog_that_is_down_fails_no_job() {
    let (scene, warehouse) = with_lake("paimon");
    let orders = scene.table("orders", tiered(json!({})));
    orders.wait_ready();
    delete(&orders);
    let orders = scene.table("orders", tiered(json!({})));
    let uid = orders.wait_ready()["metadata"]["uid"].clone();
    let marker = scene.client().table("orders").marker().unwrap();
    assert_eq!((&marker["uid"], &marker["created"]), (&uid, &json!(true)));

    let away = warehouse.with_extension("away");
    fs::rename(&warehouse, &away).unwrap();
    fs::write(&warehouse, "").unwrap();
    orders.edit(json!({"properties": {"table.datalake.freshness": "10min"}}));
    orders.wait_saying("Ready", "the lake's catalog may be down");
    fs::remove_file(&warehouse).unwrap();
    fs::rename(&away, &warehouse).unwrap();
    let id = orders.wait_ready().table_id();

    // The tiering service may be reading rows that the lake lacks.
    scene.client().write("orders", 0..60);
    orders.delete();
    assert_says(orders.wait_for("Reconciling", "DropHeld"), "the tiering service");
    let properties = scene.client().table("orders").descriptor["properties"].clone();
    assert_eq!(properties["table.datalake.enabled"], "false");
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::DropTable)).len(), 1);
    scene.fluss().tier(id);
    orders.wait_gone();
    assert_eq!(orders.events("FilesMayRemain"), [""; 0]);
}

#[test]
#[ignore = "it needs Fluss 1.0"]
fn from_1_0_the_historical_partition_is_checked_and_deleted_like_any_other() {
    let (scene, _) = with_lake("paimon");
    let daily = json!({
        "columns": [{"name": "id", "type": "BIGINT"}, {"name": "region", "type": "STRING"}],
        "primaryKey": ["id", "region"],
        "partitioning": {"columns": ["region"], "auto": {"unit": "Day", "precreate": 1}},
    });
    let switch = json!({"table.datalake.historical-partition.enabled": true});
    let orders = scene.table("orders", scene::merged(tiered(switch), daily));
    let both = orders.wait("has two partitions", |it| it["status"]["buckets"]["active"] == 6);
    scene.engine.wait_for("SafeToRestart", "ProvenSafe");
    let _lost = crate::deletion::lose_stop_replica(&scene);
    delete(&orders);
    assert!(scene.fluss().is_clean_of(both.table_id()));
}
