//! The examples work as they stand, but for their Engines' addresses, and then show no diff.

use serde_json::json;
use testbed::TestEnv;

use crate::{
    cli::assert_round_trip,
    doris::Warehouse,
    scene::{PRODUCT, Scene, assert_says, engine},
};

fn apply_and_wait(bed: &TestEnv, engine: &str) -> String {
    let examples = format!("{}/manifests/examples/{engine}", PRODUCT.root);
    let tables = format!("{examples}/tables.yaml");
    bed.kubernetes().kubectl(&["apply", "--dry-run=server", "-f", &examples]);
    bed.kubernetes().kubectl(&["apply", "-f", &tables]);
    let ready =
        bed.kubernetes().kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "-f", &tables]);
    for side in ["--server-side=false", "--server-side=true"] {
        bed.kubernetes().kubectl(&["apply", side, "-f", &tables]);
        assert_eq!(bed.kubernetes().kubectl(&["diff", side, "-f", &tables]), "");
    }
    // A status in a manifest, as an export has it, must not conflict with the operator's.
    let exported = bed.kubernetes().kubectl(&["get", "-o=yaml", "-f", &tables]);
    let mut exported: serde_json::Value = serde_yaml::from_str(&exported).unwrap();
    for item in exported["items"].as_array_mut().unwrap() {
        item["metadata"] = json!({"name": item["metadata"]["name"]});
        item["status"] = json!({"observedGeneration": 0});
    }
    let path = testbed::scratch_directory().join("exported.json");
    std::fs::write(&path, exported.to_string()).unwrap();
    let path = path.display().to_string();
    bed.kubernetes().kubectl(&["apply", "--server-side", "--field-manager=other", "-f", &path]);
    bed.kubernetes().kubectl(&["wait", "--for=condition=Ready", "--timeout=0", "-f", &tables]);
    ready
}

#[test]
fn on_fluss() {
    let scene = Scene::managed();
    scene.apply("Engine", "streaming", &engine(&scene, json!({})));
    assert_says(apply_and_wait(&scene, "fluss"), "orders condition met");
    assert_round_trip(&scene, "streaming");
}

#[test]
fn on_doris() {
    let warehouse = Warehouse::new();
    warehouse.apply("Engine", "warehouse", &warehouse.engine.get()["spec"]);
    assert_says(apply_and_wait(&warehouse, "doris"), "sales-add-coupon condition met");
}
