//! The states of Fluss that no lost request explains, and that waiting does not cure.

use serde_json::{Value, json};
use testbed::{Action, COORDINATOR, Fluss, Kubelet, Node, Object, TestEnv, until};

use crate::{
    activation::notices,
    cli::Shell,
    cluster_repair::{by_region, checked, cluster, filled, wait_finding, wait_finding_that_says},
    restarts::guarded,
    scene::{PRODUCT, Scene, assert_says, merged},
};

fn kinds(engine: &Object) -> Vec<&str> {
    engine.list("findings").iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// Gives a partition to a table that the coordinator has missed, after which it elects no leader.
pub fn stop_elections(scene: &Scene) {
    scene.client().create("model", &by_region());
    scene.fluss().create_unnoticed("model", "missed", None);
    scene.client().add_partition("missed", "eu");
}

/// Creates the table `events`, with a partition for each year, and drops the present one.
pub fn lose_this_year(scene: &Scene, time_zone: Value) -> String {
    let properties = json!({
        "table.auto-partition.enabled": "true",
        "table.auto-partition.time-unit": "YEAR",
        "table.auto-partition.time-zone": time_zone,
    });
    scene.client().create("events", &merged(by_region(), json!({"properties": properties})));
    until("Fluss has made two partitions", || scene.client().table("events").partitions.len() == 2);
    let year = scene.client().table("events").partitions.remove(0);
    scene.client().drop_partition("events", &year);
    year
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_coordinator_that_elects_no_more_is_found_before_a_server_stops_and_is_restarted() {
    let scene = guarded();
    filled(&scene, "clicks", json!({}));
    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        scene.engine.wait_for("SafeToRestart", "ProvenSafe");
        stop_elections(&scene);
        let safe = checked(&scene.engine).condition("SafeToRestart");
        assert_eq!((&*safe.status, &*safe.reason), ("False", "ElectionsStopped"));
        let finding = wait_finding(&scene.engine, "ElectionsStopped");
        assert_says(&finding, "never noticed table shop.missed");
        assert_says(&finding, "kubectl delete pod coordinator-server-0");

        let orders = scene.table("orders", json!({}));
        assert_says(orders.wait_for("Stalled", "ElectionsStopped"), "restart the coordinator");
        let id = orders.get().table_id();
        assert_eq!(kinds(&checked(&scene.engine)), ["ElectionsStopped"]);

        // Neither the end of that table nor a new operator makes the coordinator look well.
        scene.client().drop_table("missed");
        scene.kill_operator();
        scene.start_operator();
        wait_finding_that_says(&scene.engine, "(now dropped)");
        kubelet.set_image("second");
        scene.engine.wait_saying("RolledOut", "elects no leader");

        scene.engine.edit(json!({"restarts": {"coordinator": COORDINATOR}}));
        assert_eq!(orders.wait_ready().table_id(), id);
        assert_eq!(kubelet.stopped()[0], Node::Coordinator);
        assert_eq!(orders.events("Recreated"), [""; 0]);
        kubelet.wait_rolled_out();
        scene.client().write("orders", 0..20);
    });
}

#[test]
fn a_partitioned_table_that_the_coordinator_missed_gets_no_partition_and_is_made_again() {
    // From Fluss 1.0, the coordinator notices every table.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::managed();
    let sales = json!({
        "columns": [{"name": "id", "type": "BIGINT"}, {"name": "region", "type": "STRING"}],
        "primaryKey": ["id", "region"],
        "partitioning": {"columns": ["region"], "partitions": [{"name": "eu"}]},
    });
    scene.table("model", sales.clone()).wait_ready();
    let marker = scene.marker_for("model", "sales");
    let missed = scene.fluss().create_unnoticed("model", "sales", Some(&marker));
    assert_ne!(scene.table("sales", sales).wait_ready().table_id(), missed);
    assert_eq!(scene.client().table("sales").partitions, ["eu"]);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_bucket_without_a_leader_although_its_server_is_up_is_cured_as_the_finding_says() {
    let scene = Scene::managed();
    let refusals = Fluss::SERVERS.map(|server| notices(&scene, server, Action::FailBuckets));
    let orders = scene.table("orders", json!({"replicas": 1}));
    orders.wait_for("Stalled", "ElectionsStopped");
    drop(refusals);
    let finding = wait_finding(&scene.engine, "ElectionsStopped");
    assert_says(
        &finding,
        "some buckets of table shop.orders, although a server with an in-sync replica is up",
    );
    assert_says(&finding, "restart the coordinator");

    scene.fluss().stop_server(Node::Coordinator);
    scene.fluss().start_server(Node::Coordinator);
    orders.wait_ready();
    scene.client().write("orders", 0..20);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_half_created_table_is_named_with_its_cure_also_once_the_coordinator_is_down() {
    let scene = Scene::on(TestEnv::with_acls(PRODUCT), json!({}));
    filled(&scene, "clicks", json!({}));
    scene.fluss().half_create("clicks", "orders");
    let orders = scene.table("orders", json!({}));
    let finding = wait_finding(&scene.engine, "HalfCreated");
    assert_eq!(orders.wait_for("Stalled", "HalfCreated"), finding);
    let engine = checked(&scene.engine);
    assert_eq!(kinds(&engine), ["HalfCreated"]);
    assert!(!engine.is("SafeToRestart"));

    scene.fluss().stop_server(Node::Coordinator);
    scene.engine.wait_saying("Ready", &finding);
    assert_says(Shell::on(&scene).run("doctor").exits(2).err, &finding);
    scene.fluss().run_zookeeper_shell(finding.split_once("remove it with: ").unwrap().1);
    scene.fluss().start_server(Node::Coordinator);
    orders.wait_ready();
}

#[test]
fn a_partition_that_fluss_should_have_made_is_reported_and_then_made() {
    let scene = Scene::managed();
    let year = lose_this_year(&scene, Value::Null);
    let finding = wait_finding(&scene.engine, "PartitionMissing");
    assert_says(
        &finding,
        &format!("ALTER TABLE `shop`.`events` ADD PARTITION (`region` = '{year}')"),
    );
    let observed = json!({"management": "Observe", "columns": null, "primaryKey": null});
    let events = scene.table("events", observed);
    scene.engine.edit(cluster());
    assert_says(events.wait_for("Stalled", "PartitionMissing"), &year);
    wait_finding_that_says(&scene.engine, "its Table only observes it");
    scene.assert_fluss_untouched();

    events.edit(json!({"management": "Adopt"}));
    assert_says(scene.engine.wait_event("PartitionCreated"), &year);
    events.wait_ready();
    scene.client().write_to("events", Some(&year), 0..10, testbed::Acks::All);
}

#[test]
fn tiering_that_stands_still_is_one_finding_until_the_lake_has_the_rows() {
    let scene = Scene::reporting();
    let ids = ["clicks", "orders"].map(|name| filled(&scene, name, json!({})));
    scene.client().create("empty", &crate::scene::descriptor());
    ["clicks", "empty", "orders"].iter().for_each(|name| scene.fluss().put_in_lake(name, "1s"));
    wait_finding_that_says(
        &scene.engine,
        "tables shop.clicks and shop.orders: rows that are more than 6s old",
    );
    assert_eq!(kinds(&checked(&scene.engine)), ["TieringStalled"]);
    assert_says(Shell::on(&scene).run("doctor").exits(1).out, "TieringStalled");

    ids.into_iter().for_each(|id| scene.fluss().tier(id));
    scene.engine.wait("has no finding", |engine| kinds(engine).is_empty());
}
