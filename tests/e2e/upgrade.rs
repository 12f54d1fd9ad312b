//! Resources, statuses and markers as release 7df91fb stored them are taken up where they stood.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testbed::{Resource, until};

use crate::{
    cluster_repair,
    deletion::{dropping, lose_stop_replica},
    partitions::by_region,
    scene::{Scene, asked_for, descriptor, merged},
};

const FINALIZER: &str = "tablekeeper.dev/deletion";
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

fn released_digest(text: &str) -> String {
    format!("d{:.11}", format!("{:x}", Sha256::digest(text)))
}

fn uid(resource: &Resource) -> String {
    resource.get()["metadata"]["uid"].as_str().unwrap().into()
}

/// Creates the table with the marker of the default installation, and gives its id.
fn create_marked(scene: &Scene, name: &str, uid: &str, changes: Value) -> i64 {
    let marker = json!({"version": 1, "installation": "default", "namespace": "default", "name": name, "uid": uid, "created": true});
    let marked = json!({"custom_properties": {"tablekeeper.dev/owner": marker.to_string()}});
    scene.client().create(name, &merged(merged(descriptor(), marked), changes))
}

/// Creates the table `orders` with a partition `us`. Returns its id, and the digest of that partition's drop.
fn create_with_partition(scene: &Scene, orders: &Resource) -> (i64, String) {
    let id = create_marked(scene, "orders", &uid(orders), cluster_repair::by_region());
    scene.client().add_partition("orders", "us");
    until("the partition has files", || !scene.fluss().is_clean_of(id));
    let files = [0, 1, 2].map(|server| scene.fluss().files(server, id)).concat();
    let partition = files[0].strip_prefix("us-p").unwrap().split('/').next().unwrap();

    let digest = released_digest(&format!("table {id}\ndropPartition {partition} us\n"));
    (id, digest)
}

fn status(name: &str, id: i64, reason: &str) -> Value {
    let ready = if reason == "Serving" { "True" } else { "False" };
    let ready = json!({"type": "Ready", "status": ready, "reason": reason, "message": "", "lastTransitionTime": LONG_AGO, "observedGeneration": 1});
    json!({"observedGeneration": 1, "conditions": [ready], "tableId": id, "tableName": name, "state": "Normal"})
}

fn stopped() -> Scene {
    let scene = Scene::managed();
    scene.kill_operator();
    scene
}

#[test]
fn a_marker_is_carried_over_only_by_the_table_that_wrote_it() {
    let scene = stopped();
    let tables = [("own", dropping()), ("kept", json!({})), ("doubtful", dropping())];
    let [own, kept, doubtful] = tables.map(|(name, changes)| {
        let table = scene.table(name, changes);
        let writer = if name == "own" { uid(&table) } else { "another".into() };
        table.restore_status(&status(
            name,
            create_marked(&scene, name, &writer, json!({})),
            "Serving",
        ));
        table
    });
    scene.start_operator();
    let marker = |name| scene.client().table(name).marker().unwrap();
    until("the marker is rewritten", || marker("own")["installation"] != "default");
    assert_eq!([&marker("own")["created"], &marker("own")["version"]], [&json!(true), &json!(2)]);
    doubtful.wait_for("Stalled", "Conflict");
    for table in [&own, &kept] {
        table.wait("is Ready with its origin", |it| {
            it.is("Ready") && it["status"]["origin"].is_object()
        });
    }
    assert_eq!(marker("kept")["installation"], "default");

    scene.engine.annotate("take-over", "default");
    doubtful.wait_ready();
    until("the other is taken over", || marker("kept")["installation"] != "default");
}

#[test]
fn an_open_deletion_is_finished() {
    let scene = stopped();
    let orders = scene.table("orders", dropping());
    let id = create_marked(&scene, "orders", &uid(&orders), json!({}));
    scene.client().write("orders", 0..60);
    let lost = lose_stop_replica(&scene);
    scene.client().drop_table("orders");
    lost.wait_for_hits(1);

    let row = |server| json!({"server": server, "replicas": 3, "state": "Offline"});
    let now = jiff::Timestamp::now();
    let entry = json!({
        "database": "shop", "table": "orders", "tableId": id, "wholeTable": true, "buckets": 3,
        "since": now, "droppedAt": now, "servers": ([0, 1, 2].map(row)),
    });
    orders.patch(json!({"metadata": {"finalizers": [FINALIZER]}}));
    orders.delete();
    let deleting = json!({"state": "Deleting", "ledger": [entry]});
    orders.restore_status(&merged(status("orders", id, "DeletingReplicas"), deleting));
    scene.start_operator();
    orders.wait_gone();
    assert!(scene.fluss().is_clean_of(id));
}

#[test]
fn a_job_that_awaits_approval_keeps_its_name_and_its_digest() {
    let scene = stopped();
    let partitions = json!({"partitions": [{"name": "us", "absent": true}]});
    let orders = scene.table("orders", by_region(partitions));
    let (id, digest) = create_with_partition(&scene, &orders);
    let plan = released_digest(&format!(r#"{} 1 [DropPartition("us")]"#, uid(&orders)));
    let job = scene.job(&format!("orders-1-{plan:.7}"), json!([{"dropPartition": {"name": "us"}}]));
    let owner = json!({"apiVersion": "tablekeeper.dev/v1alpha1", "kind": "Table", "name": "orders", "uid": uid(&orders), "controller": true});
    job.patch(json!({"metadata": {
        "annotations": {"tablekeeper.dev/table-generation": "1"},
        "ownerReferences": [owner],
        "finalizers": [FINALIZER],
    }}));
    let step = json!({"statement": "ALTER TABLE shop.orders DROP PARTITION us", "state": "Pending", "destructive": true});
    job.restore_status(&json!({"observedGeneration": 1, "phase": "AwaitingApproval", "tableId": id, "digest": digest, "steps": [step]}));
    orders.restore_status(&merged(
        status("orders", id, "AwaitingApproval"),
        json!({"digest": digest}),
    ));

    scene.start_operator();
    orders.wait_saying("Ready", &format!("approve={digest}"));
    orders.annotate("approve", &digest);
    job.wait_phase("Finished");
    orders.wait_ready();
    assert_eq!(scene.kubernetes().jobs().len(), 1);
}

#[test]
fn a_job_that_was_running_goes_on_from_its_step() {
    let scene = stopped();
    let orders = scene.table("orders", json!({}));
    let id = create_marked(&scene, "orders", &uid(&orders), json!({}));
    let changes = json!([{"setProperties": {"first": "1"}}, {"setProperties": {"second": "2"}}]);
    let job = scene.job("half", changes);
    let steps =
        ["Done", "Pending"].map(|state| json!({"statement": "ALTER TABLE", "state": state}));
    job.restore_status(&json!({"observedGeneration": 1, "phase": "Running", "tableId": id, "startedAt": LONG_AGO, "steps": steps}));
    orders.restore_status(&merged(status("orders", id, "Altering"), json!({"activeJob": "half"})));

    scene.start_operator();
    job.wait_phase("Finished");
    let properties = &scene.client().table("orders").descriptor["custom_properties"];
    assert_eq!((&properties["first"], &properties["second"]), (&Value::Null, &json!("2")));
}

#[test]
fn a_partition_that_was_lost_during_the_upgrade_is_not_made_again() {
    let scene = stopped();
    let orders = scene.table("orders", by_region(json!({"partitions": [{"name": "us"}]})));
    let id = create_marked(&scene, "orders", &uid(&orders), cluster_repair::by_region());
    orders.restore_status(&status("orders", id, "Serving"));
    scene.start_operator();
    orders.wait_for("Stalled", "PartitionVanished");
}

#[test]
fn an_approval_that_was_used_before_the_upgrade_is_not_used_again() {
    let scene = stopped();
    let orders =
        scene.table("orders", by_region(json!({"partitions": [{"name": "us", "absent": true}]})));
    let (id, digest) = create_with_partition(&scene, &orders);
    orders.annotate("approve", &digest);
    orders.restore_status(&status("orders", id, "Serving"));
    scene.start_operator();
    assert_ne!(asked_for(&orders.wait_for("Reconciling", "AwaitingApproval"), "approve"), digest);
    assert!(!scene.fluss().is_clean_of(id));
}
