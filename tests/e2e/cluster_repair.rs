//! One Engine, and no Table: faults are found in every table, and mended with `repair: Cluster`.

use serde_json::{Value, json};
use testbed::{Acks, Action, Call, Node, Object, Resource, When, until};

use crate::{
    activation::notices,
    deletion::lose_stop_replica,
    scene::{Scene, assert_says, descriptor, merged},
};

pub fn cluster() -> Value {
    json!({"repair": "Cluster"})
}

fn finding<'a>(engine: &'a Object, kind: &str) -> Option<&'a str> {
    engine.list("findings").iter().find(|it| it["kind"] == kind)?["detail"].as_str()
}

/// Gives its detail.
#[track_caller]
pub fn wait_finding(engine: &Resource, kind: &str) -> String {
    let found = engine.wait(kind, |engine| finding(engine, kind).is_some());
    finding(&found, kind).unwrap().into()
}

#[track_caller]
pub fn wait_finding_that_says(engine: &Resource, text: &str) {
    engine.wait(text, |engine| engine["status"]["findings"].to_string().contains(text));
}

/// The Engine as of a sweep that begins now.
#[track_caller]
pub fn checked(engine: &Resource) -> Object {
    let token = engine.get()["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    engine.annotate("check", &token);
    engine.wait("is checked", |engine| engine["status"]["checked"] == token)
}

/// Someone else's table with rows 0..60, and its id.
pub fn filled(scene: &Scene, name: &str, changes: Value) -> i64 {
    loop {
        let id = scene.client().create(name, &merged(descriptor(), changes.clone()));
        scene.client().write(name, 0..60);
        if scene.fluss().comes_in_sync(id) {
            return id;
        }
        scene.client().drop_table(name);
    }
}

pub fn by_region() -> Value {
    let mut table = merged(descriptor(), json!({"partition_key": ["region"]}));
    let region = json!({"name": "region", "data_type": {"type": "STRING", "nullable": false}});
    table["schema"]["columns"].as_array_mut().unwrap().push(region);
    merged(table, json!({"schema": {"primary_key": ["id", "region"]}}))
}

/// Someone else's table `sales` with rows in the partitions eu and us, and its id.
pub fn two_regions(scene: &Scene) -> i64 {
    let id = scene.client().create("sales", &by_region());
    for region in ["eu", "us"] {
        scene.client().add_partition("sales", region);
        scene.client().write_to("sales", Some(region), 0..30, Acks::All);
    }
    id
}

pub fn files_of_us(scene: &Scene, id: i64) -> usize {
    scene.fluss().files(1, id).iter().filter(|file| file.starts_with("us-")).count()
}

/// That many tables of one bucket, on every server.
fn many(scene: &Scene, count: usize) -> Vec<(String, i64)> {
    let table = merged(descriptor(), json!({"bucket_count": 1}));
    let create = |name: String| (name.clone(), scene.client().create(&name, &table));
    (0..count).map(|number| create(format!("t{number}"))).collect()
}

#[test]
fn a_lost_stop_replica_is_reported_and_only_mended_when_the_whole_cluster_may_be() {
    let scene = Scene::reporting();
    let id = filled(&scene, "orders", json!({}));
    assert!(checked(&scene.engine).is("SafeToRestart"));
    let _lost = lose_stop_replica(&scene);
    scene.client().drop_table("orders");
    let remains = wait_finding(&scene.engine, "ReplicasRemain");
    assert_says(
        remains,
        &format!("table shop.orders (id {id}) may still have 3 replicas on server 1"),
    );
    assert_says(scene.engine.wait_event("ReplicasRemain"), "Warning: table shop.orders");
    assert_eq!(scene.engine.get().condition("SafeToRestart").reason, "DeletingReplicas");

    scene.start_repairing();
    wait_finding_that_says(&scene.engine, "does not have repair: Cluster");
    scene.assert_fluss_untouched();

    scene.engine.edit(cluster());
    assert_says(scene.engine.wait_event("StopReplicaResent"), "to server 1 for 3 replicas");
    assert!(scene.fluss().is_clean_of(id));
    let unfinished = wait_finding(&scene.engine, "DeletionUnfinished");
    assert_says(unfinished, "kubectl delete pod coordinator-server-0 --namespace default");
    assert!(checked(&scene.engine).is("SafeToRestart"));
}

#[test]
fn what_was_dropped_before_the_operator_came_is_known_by_its_election() {
    let scene = Scene::with(cluster());
    scene.kill_operator();
    let (orders, sales) = (filled(&scene, "orders", json!({})), two_regions(&scene));
    let lost = lose_stop_replica(&scene);
    scene.client().drop_table("orders");
    scene.client().drop_partition("sales", "us");
    // From Fluss 1.0, the second drop is queued behind the first.
    lost.wait_for_hits(if testbed::Fluss::is_0_9() { 4 } else { 2 });
    assert!(!scene.fluss().is_clean_of(orders) && files_of_us(&scene, sales) > 0);

    scene.start_operator();
    until("the files are gone", || {
        scene.fluss().is_clean_of(orders) && files_of_us(&scene, sales) == 0
    });
    assert_eq!(scene.client().read_from("sales", Some("eu"), 0..30), 30);
}

#[test]
fn a_partition_dropped_while_its_server_was_down_loses_its_logs() {
    let scene = Scene::with(cluster());
    let id = two_regions(&scene);
    checked(&scene.engine);
    scene.fluss().stop_server(Node::Tablet(1));
    scene.client().drop_partition("sales", "us");
    assert_says(wait_finding(&scene.engine, "ServerDown"), "server 1 has been down");
    scene.fluss().start_server(Node::Tablet(1));
    let has_log = || {
        scene.fluss().files(1, id).iter().any(|it| it.starts_with("us-") && it.contains("/log-"))
    };
    until("the logs are gone", || !has_log());
    assert_eq!(scene.client().read_from("sales", Some("eu"), 0..30), 30);
}

#[test]
fn a_lost_notice_is_mended_unless_a_table_says_no() {
    let scene = Scene::managed();
    let _lost = notices(&scene, 1, Action::Lose);
    for name in ["orders", "frozen"] {
        scene.client().create(name, &descriptor());
    }
    let frozen = scene.table("frozen", json!({"management": "Observe", "suspend": true}));
    frozen.wait_held("Suspended");
    let event = scene.engine.wait_event("LeaderNotServing");
    assert_says(event, "table shop.orders: server 1 is advertised as leader");
    assert_eq!(scene.engine.get().condition("SafeToRestart").status, "False");
    scene.assert_fluss_untouched();

    scene.engine.edit(cluster());
    assert_says(scene.engine.wait_event("LeaderResent"), "table shop.orders: re-sent");
    scene.client().write("orders", 0..60);
    checked(&scene.engine);
    let id = frozen.get().table_id();
    let sent = scene.fluss().operator_changes();
    assert!(sent.iter().flat_map(|request| &request.buckets).all(|(table, _)| *table != id));
}

#[test]
fn someone_elses_table_that_was_never_activated_is_reported_and_not_dropped() {
    // From Fluss 1.0, the coordinator notices every table.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::with(cluster());
    scene.client().create("model", &descriptor());
    let id = scene.fluss().create_unnoticed("model", "foreign", None);
    assert_says(wait_finding(&scene.engine, "NeverActivated"), "restart the coordinator");
    assert_says(
        scene.engine.get().condition("SafeToRestart").message,
        "no proven leader in table shop.foreign",
    );
    scene.assert_fluss_untouched();
    assert_eq!(scene.client().table("foreign").id, id);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn neither_a_creation_in_progress_nor_the_wrong_zookeeper_looks_like_garbage() {
    let (scene, other) = (Scene::with(cluster()), Scene::reporting());
    let id = filled(&scene, "orders", json!({}));
    scene.fluss().begin_creation(id);
    wait_finding(&scene.engine, "DeletionUnfinished");

    let theirs = other.fluss().spec()["zookeeper"].clone();
    for zookeeper in
        [json!({"root": "/elsewhere"}), merged(theirs, json!({"root": "/fluss"})), Value::Null]
    {
        scene.engine.edit(json!({"fluss": {"zookeeper": zookeeper}}));
        let engine = checked(&scene.engine);
        assert_eq!(engine.condition("SafeToRestart").status, "Unknown");
        assert_says(engine.condition("SafeToRestart").reason, "ZooKeeper");
        scene.fluss().wait_for_looks(10);
        assert_eq!(scene.engine.get().list("findings"), [] as [Value; 0]);
    }
    scene.assert_fluss_untouched();
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_rebalance_does_not_look_like_garbage() {
    let scene = Scene::with(cluster());
    let id = filled(&scene, "orders", json!({"properties": {"table.replication.factor": "2"}}));
    checked(&scene.engine);
    scene.client().drain(2);
    assert!(scene.fluss().records(id).iter().all(|record| !record.replicas.contains(&2)));
    scene.fluss().wait_for_looks(30);
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::StopReplica)), []);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn while_tables_come_and_go_nothing_that_lives_is_deleted() {
    let timing = json!({"checkInterval": "100ms", "repairAfter": "100ms"});
    let scene = Scene::with(merged(cluster(), json!({"timing": timing})));
    scene.engine.wait_ready();
    // With such waits every drop that is still in flight is taken up.
    let (dropped, living) = scene.client().churn(4, 30);
    assert!(dropped.len() > 50 && living.len() >= 4);
    checked(&scene.engine);
    let stops = scene.fluss().requests(When::operator().calls(Call::StopReplica));
    assert!(stops.iter().flat_map(|request| &request.buckets).all(|(id, _)| dropped.contains(id)));
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::DropTable)), []);
    for (name, id) in
        living.iter().filter(|(_, id)| scene.fluss().records(**id)[0].leader.is_some())
    {
        assert_eq!(scene.client().table(name).id, *id);
        scene.client().write(name, 0..10);
    }
}

#[test]
fn a_finding_that_covers_most_of_the_cluster_waits_for_a_person() {
    let scene = Scene::reporting();
    let tables = many(&scene, 20);
    until("they are placed", || {
        tables.iter().all(|(_, id)| !scene.fluss().files(1, *id).is_empty())
    });
    let _lost = lose_stop_replica(&scene);
    tables.iter().for_each(|(name, _)| scene.client().drop_table(name));
    scene
        .engine
        .wait("finds all", |engine| engine["status"]["findingCounts"]["ReplicasRemain"] == 20);

    scene.engine.edit(cluster());
    let question = wait_finding(&scene.engine, "Implausible");
    assert_says(&question, "20 of 20 tables and partitions");
    checked(&scene.engine);
    scene.assert_fluss_untouched();

    let history = scene.engine.history();
    scene.engine.annotate("approve", question.rsplit('=').next().unwrap());
    history.wait("a round mends only some", |engine| {
        engine["status"]["findingCounts"]["ReplicasRemain"] == 4
    });
    until("all are clean", || tables.iter().all(|(_, id)| scene.fluss().is_clean_of(*id)));
}

#[test]
fn retiring_a_server_closes_its_deletions() {
    let scene = Scene::with(json!({"timing": {"holdDrop": "1h", "releaseAfter": "1h"}}));
    let (orders, id) = scene.filled_orders(json!({"deletionPolicy": "Drop"}));
    scene.fluss().kill_server(Node::Tablet(1));
    orders.delete();
    orders.wait_for("Reconciling", "DropHeld");

    scene.engine.edit(json!({"retiredServers": [1]}));
    orders.wait_gone();
    let warning = orders.wait_event("Abandoned");
    assert_says(
        warning,
        &format!("server 1 is retired with 3 replicas of table shop.orders (id {id})"),
    );
    scene.engine.wait_for("SafeToRestart", "ProvenSafe");
    assert_eq!(checked(&scene.engine).list("findings"), [] as [Value; 0]);
}

#[test]
fn safe_to_restart_names_what_is_missing_and_is_never_true_without_proof() {
    let scene = Scene::reporting();
    let condition = || checked(&scene.engine).condition("SafeToRestart");
    filled(&scene, "lonely", json!({"properties": {"table.replication.factor": "1"}}));
    assert_says(condition().message, "only one replica in table shop.lonely");
    scene.client().drop_table("lonely");
    filled(&scene, "orders", json!({}));
    scene.engine.wait_for("SafeToRestart", "ProvenSafe");

    let lost = notices(&scene, 1, Action::Lose);
    scene.fluss().stop_server(Node::Tablet(1));
    assert_says(condition().message, "it waits for server 1 to be up");
    scene.fluss().start_server(Node::Tablet(1));
    assert_says(condition().message, "the ISR lacks server 1 in table shop.orders");
    drop(lost);
    scene.engine.edit(cluster());
    scene.engine.wait_for("SafeToRestart", "ProvenSafe");

    let _silent = scene.fluss().fault(When::operator().calls(Call::Metadata), Action::Cut);
    scene
        .engine
        .wait("knows nothing", |engine| engine.condition("SafeToRestart").status == "Unknown");
}

#[test]
fn a_follower_that_is_in_the_isr_and_holds_nothing_is_not_recovered() {
    let scene = Scene::reporting();
    scene.kill_operator();
    let _isr_stays = scene.fluss().fault(When::fluss().calls(Call::AdjustIsr), Action::Lose);
    let _lost = notices(&scene, 1, Action::Lose);
    let leads_none = |(name, id): &(String, i64)| {
        let leader = testbed::eventually("an election", || scene.fluss().records(*id)[0].leader);
        if leader == 1 {
            scene.client().drop_table(name);
        }
        leader != 1
    };
    until("a table is led by another", || leads_none(&many(&scene, 1)[0]));
    scene.start_operator();
    scene.engine.wait_saying("SafeToRestart", "it waits for server 1 to be up");
}
