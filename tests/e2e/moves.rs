//! Drains and rebalances, and what a move leaves behind.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::{
    Acks, Action, Call, Fault, Fluss, Kubelet, Node, Node::Tablet, When, after_timer, until,
};

use crate::{
    cli::Shell,
    cluster_repair::{checked, cluster, filled, wait_finding},
    restarts::guarded,
    scene::{Scene, asked_for, assert_says, descriptor, merged},
};

pub fn with_replicas(count: usize) -> Value {
    json!({"bucket_count": 6, "properties": {"table.replication.factor": count.to_string()}})
}

/// A scene whose Engine also has the rights that a drain needs.
fn mover(scene: Scene) -> Scene {
    if Fluss::is_secured() {
        scene.client().allow(Fluss::LOGIN.0, "", &["ALTER", "WRITE"]);
    }
    scene
}

fn lose(scene: &Scene, call: Call, server: usize) -> Fault {
    scene.fluss().fault(When::fluss().calls(call).on(server), Action::Lose)
}

fn logs(scene: &Scene, server: usize, id: i64) -> usize {
    scene.fluss().files(server, id).iter().filter(|file| file.contains("log-")).count()
}

fn rebalances(scene: &Scene) -> usize {
    scene.fluss().requests(When::operator().calls(Call::Rebalance)).len()
}

#[track_caller]
fn assert_drained(scene: &Scene, id: i64) {
    scene.engine.wait_for("Drained", "Drained");
    assert!(
        scene
            .fluss()
            .records(id)
            .iter()
            .all(|it| it.isr.len() == it.replicas.len() && !it.replicas.contains(&2))
    );
    assert_eq!(logs(scene, 2, id), 0);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

/// Returns once the rebalance waits for a new replica that does not copy.
fn begin_stalled_drain(scene: &Scene) -> [Fault; 2] {
    let stalls = [0, 1].map(|server| lose(scene, Call::Notify, server));
    scene.engine.edit(json!({"drainServers": [2]}));
    scene.engine.wait_saying("Drained", "is copying bucket");
    stalls
}

#[test]
fn replicas_that_a_move_left_behind_are_found_and_deleted_only_with_repairs() {
    let scene = Scene::managed();
    let id = filled(&scene, "orders", with_replicas(2));
    let lost = lose(&scene, Call::StopReplica, 2);
    scene.client().drain(2);
    drop(lost);
    assert_says(wait_finding(&scene.engine, "ReplicasRemain"), "that a move has left behind");
    assert_eq!(logs(&scene, 2, id), 4);

    let doctor = Shell::at_fluss(&scene);
    assert_says(doctor.run("doctor --repair-after 1s").exits(1).out, "server 2 holds replicas");
    let fixed = doctor.run("doctor --repair-after 1s --fix --yes").exits(0);
    assert_says(&fixed.out, "for 4 moved replicas of table shop.orders");
    assert_eq!(scene.fluss().files(2, id), [""; 0]);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_leader_that_missed_its_move_is_deposed_and_then_deleted() {
    let scene = mover(Scene::managed());
    let id = filled(&scene, "orders", merged(with_replicas(2), json!({"bucket_count": 1})));
    let record = scene.fluss().records(id).remove(0);
    let (leader, new) = (record.leader.unwrap(), 3 - record.replicas.iter().sum::<usize>());
    let slow = scene.fluss().fault(When::fluss().calls(Call::Replicate(new)), Action::Delay);
    scene.engine.edit(json!({"drainServers": [leader]}));
    slow.wait_for_hits(1);
    scene.engine.wait_saying("Drained", &format!("server {new} is copying bucket 0"));
    let stalled = wait_finding(&scene.engine, "MoveStalled");
    assert_says(stalled, &format!("server {new} has stopped copying bucket 0"));
    let _lost = [Call::StopReplica, Call::Notify].map(|call| lose(&scene, call, leader));
    drop(slow);
    scene.engine.wait_for("Drained", "Drained");
    assert_says(scene.engine.events("LeaderResent").concat(), "which still led 1 bucket of table");
    assert_eq!(scene.fluss().files(leader, id), [""; 0]);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_drop_waits_for_the_replicas_that_a_move_left_behind() {
    let scene = Scene::with(json!({"timing": {"repairAfter": "10m"}}));
    let orders = scene.table("orders", json!({"replicas": 2, "deletionPolicy": "Drop"}));
    let id = orders.wait_ready().table_id();
    scene.client().write("orders", 0..60);
    let lost = lose(&scene, Call::StopReplica, 2);
    scene.client().drain(2);
    assert!(lost.hits() > 0 && logs(&scene, 2, id) > 0);
    orders.delete();
    orders.wait_gone();
    assert!(scene.fluss().is_clean_of(id));
    assert_says(orders.wait_event("StopReplicaResent"), "to server 2");
}

#[test]
fn a_drain_is_refused_by_name_and_goes_through_lost_requests_once_there_is_room() {
    let scene = mover(Scene::managed());
    let id = filled(&scene, "orders", with_replicas(2));
    scene.client().create("wide", &descriptor());
    let shell = Shell::on(&scene.bed);
    checked(&scene.engine);
    assert_says(shell.run("drain fluss 7").exits(2).err, "the cluster has no server 7");
    let refused = shell.run("drain fluss 2").exits(1);
    assert_says(
        refused.out,
        "2 servers would be left, and a bucket has up to 3 replicas in table shop.wide",
    );
    scene.assert_fluss_untouched();

    let slow = scene.fluss().fault(When::operator().calls(Call::Rebalance), Action::Delay);
    scene.client().drop_table("wide");
    slow.wait_for_hits(1);
    // One of the two is the new replica of the first bucket, which cannot do without its notice.
    let _first_notices = [0, 1].map(|server| {
        scene.fluss().fault(When::fluss().calls(Call::Notify).on(server).once(), Action::Lose)
    });
    let _stops = lose(&scene, Call::StopReplica, 2);
    drop(slow);
    assert_says(shell.run("drain fluss 2").exits(0).out, "no replica is assigned to server 2");
    assert_drained(&scene, id);
    scene.engine.wait_event("LeaderResent");

    scene.fluss().stop_server(Tablet(2));
    assert!(checked(&scene.engine).is("Drained"));
    shell.run("drain fluss 2 --cancel").exits(0);
    scene.engine.wait("has no drain", |engine| engine.list("drains").is_empty());
    assert!(!scene.fluss().has_tags());
}

#[test]
fn a_drain_goes_on_after_the_operator_and_the_coordinator_are_killed() {
    let scene = mover(Scene::managed());
    let id = filled(&scene, "orders", merged(with_replicas(2), json!({"bucket_count": 12})));
    let stalls = begin_stalled_drain(&scene);
    let is_moved =
        |record: &&testbed::Record| record.replicas.len() == 2 && !record.replicas.contains(&2);
    until("most buckets have moved", || {
        scene.fluss().records(id).iter().filter(is_moved).count() >= 9
    });
    assert_eq!(checked(&scene.engine).condition("SafeToRestart").reason, "Rebalancing");
    scene.kill_operator();
    scene.fluss().kill_server(Node::Coordinator);
    drop(stalls);
    scene.fluss().start_server(Node::Coordinator);
    scene.start_operator();
    assert_drained(&scene, id);
    assert_eq!(rebalances(&scene), 1);
    if Fluss::is_0_9() {
        scene.engine.wait_event("MoveResumed");
    }
}

#[test]
fn a_drain_that_is_taken_back_stops_and_its_long_assignment_is_reported() {
    let scene = mover(Scene::with(json!({"timing": {"repairAfter": "8s"}})));
    let id = filled(&scene, "orders", with_replicas(2));
    let stalls = begin_stalled_drain(&scene);
    scene.engine.edit(json!({"drainServers": null}));
    scene.engine.wait_event("Cancelled");
    drop(stalls);
    let finding = wait_finding(&scene.engine, "ExtraReplicas");
    assert_says(&finding, "on servers 0, 1 and 2");
    assert_says(&finding, "a drain needs room for them all");
    scene.fluss().wait_in_sync(id);
    assert!(!scene.fluss().has_tags() && logs(&scene, 2, id) > 0);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn logs_that_a_restart_has_closed_on_the_drained_server_are_deleted_too() {
    let scene = mover(Scene::with(json!({"timing": {"repairAfter": "15s"}})));
    let id = filled(&scene, "orders", with_replicas(2));
    let _lost = lose(&scene, Call::StopReplica, 2);
    scene.engine.edit(json!({"drainServers": [2]}));
    scene.engine.wait_saying("Drained", "are still held by server 2");
    scene.fluss().stop_server(Tablet(2));
    scene.fluss().start_server(Tablet(2));
    assert_eq!(logs(&scene, 2, id), 4);
    assert_drained(&scene, id);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_dead_server_is_replaced_by_an_empty_one_which_is_then_drained() {
    let scene = mover(Scene::with(cluster()));
    let id = filled(&scene, "orders", with_replicas(2));
    scene.fluss().kill_server(Tablet(2));
    scene.engine.edit(json!({"retiredServers": [2], "drainServers": [2]}));
    scene.engine.wait_saying("Drained", "Fluss starts no rebalance while server 2 is down");
    scene.engine.wait_saying("SafeToRestart", "ServerDown says how to replace it");
    assert_says(wait_finding(&scene.engine, "ServerDown"), "start an empty server with the id 2");

    scene.fluss().empty_disk(2);
    scene.fluss().start_server(Tablet(2));
    assert_drained(&scene, id);
    scene.fluss().stop_server(Tablet(2));
    scene.engine.edit(json!({"retiredServers": null, "drainServers": null}));
    scene.engine.wait("is well", |it| it.is("SafeToRestart") && it.list("drains").is_empty());
    assert_eq!(checked(&scene.engine).list("findings"), [Value::Null; 0]);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn skewed_leaders_are_a_finding_and_move_only_when_asked() {
    let scene = mover(Scene::with(cluster()));
    let id = filled(&scene, "orders", json!({"bucket_count": 36}));
    scene.fluss().stop_server(Tablet(2));
    scene.fluss().start_server(Tablet(2));
    assert_says(wait_finding(&scene.engine, "LeadersSkewed"), "are led by server 2");
    assert_eq!(rebalances(&scene), 0);

    Shell::on(&scene.bed).run("rebalance fluss").exits(0);
    let led = scene.fluss().records(id).iter().filter(|it| it.leader == Some(2)).count();
    assert!((10..=14).contains(&led), "{led}");
    assert_eq!(checked(&scene.engine).list("findings"), [Value::Null; 0]);
    assert_eq!((rebalances(&scene), scene.client().read("orders", 0..60)), (1, 60));
}

/// Makes a table whose one follower has stopped copying, while its leader has acknowledged rows
/// 60..120. Gives that leader.
fn with_rows_only_on_the_leader(scene: &Scene) -> (usize, Fault) {
    let table = merged(with_replicas(2), json!({"bucket_count": 1}));
    let id = filled(scene, "orders", table);
    let record = scene.fluss().records(id).remove(0);
    let leader = record.leader.unwrap();
    let follower = record.replicas.into_iter().find(|server| *server != leader).unwrap();
    let slow = scene.fluss().fault(When::fluss().calls(Call::Replicate(follower)), Action::Delay);
    slow.wait_for_hits(1);
    scene.client().write_to("orders", None, 60..120, Acks::Leader);
    (leader, slow)
}

#[test]
fn no_move_starts_while_a_follower_lacks_acknowledged_rows() {
    let scene = mover(Scene::managed());
    let (leader, slow) = with_rows_only_on_the_leader(&scene);
    scene.engine.edit(json!({"drainServers": [leader]}));
    assert_eq!(scene.engine.wait_saying("Drained", "does not keep up").reason, "FollowerBehind");
    assert_eq!(rebalances(&scene), 0);
    drop(slow);
    scene.engine.wait_for("Drained", "Drained");
    assert_eq!(scene.client().read("orders", 0..120), 120);
}

#[test]
fn a_table_that_asks_for_early_acknowledgements_is_moved_only_with_approval() {
    let scene = mover(Scene::managed());
    let acks = json!({"custom_properties": {"client.writer.acks": "1"}});
    let id = filled(&scene, "orders", merged(with_replicas(1), acks));
    scene.engine.edit(json!({"drainServers": [2]}));
    let asked = scene.engine.wait_saying("Drained", "is 0 or 1 on table shop.orders").message;
    assert_eq!(rebalances(&scene), 0);
    scene.engine.annotate("approve", asked_for(&asked, "approve"));
    assert_drained(&scene, id);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_drain_and_a_roll_under_load_lose_no_row_and_leave_no_replica() {
    let scene = mover(guarded());
    let id = filled(&scene, "orders", merged(with_replicas(2), json!({"bucket_count": 12})));
    let traffic = Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        scene.client().start_traffic("orders");
        let first_notice = |server| When::fluss().calls(Call::Notify).on(server).once();
        let _lost = [0, 1, 2].map(|server| scene.fluss().fault(first_notice(server), Action::Lose));
        let stops = lose(&scene, Call::StopReplica, 2);
        scene.engine.edit(json!({"drainServers": [2]}));
        until("the rebalance is started", || rebalances(&scene) == 1);
        scene.kill_operator();
        kubelet.set_image("second");
        scene.start_operator();
        stops.wait_for_hits(1);
        assert_eq!(kubelet.stopped(), []);
        for count in 1..=3 {
            until("another server is restarted", || kubelet.stopped().len() >= count);
        }
        kubelet.wait_rolled_out();
        scene.engine.wait_for("SafeToRestart", "ProvenSafe");
        assert_drained(&scene, id);
        scene.client().stop_traffic("orders")
    });
    println!("{traffic:?}");
    assert!(traffic.writes > 500);
    assert_eq!(traffic.lost, 0);
    assert_eq!([0, 1].map(|server| logs(&scene, server, id)), [12, 12]);
}

/// This is Fluss's own behaviour, with no repair in play. It is why a move waits for the followers.
#[test]
#[ignore = "`cargo slow` runs it"]
fn fluss_lets_logs_diverge_if_it_moves_the_lead_to_a_follower_that_is_behind() {
    let scene = Scene::reporting();
    let (fluss, client) = (scene.fluss(), scene.client());
    let id = filled(&scene, "orders", json!({"bucket_count": 1}));
    let [leader, first, second] = fluss.records(id)[0].replicas[..] else { panic!() };
    // Fluss's planner offers the lead to the followers in order of id.
    let (behind, ahead) = (first.min(second), first.max(second));
    let hold = |server| {
        let slow = fluss.fault(When::fluss().calls(Call::Replicate(server)), Action::Delay);
        slow.wait_for_hits(1);
        slow
    };
    let slow = hold(behind);
    client.write_to("orders", None, 60..120, Acks::Leader);
    until("one follower has them", || fluss.log_end(ahead, id, 0) == Some(120));
    let slower = hold(ahead);
    client.move_lead_from(leader);
    until("the lead has moved", || fluss.records(id)[0].leader != Some(leader));
    assert_eq!(fluss.records(id)[0].leader, Some(behind));
    client.write_to("orders", None, 120..180, Acks::Leader);
    drop((slow, slower));
    client.write("orders", 180..190);
    assert_eq!([60..120, 120..190].map(|rows| client.read("orders", rows)), [0, 70]);

    // The follower that was ahead is in the ISR with the old rows in place of the new.
    fluss.stop_server(Tablet(leader));
    fluss.stop_server(Tablet(behind));
    assert_eq!([60..120, 120..180].map(|rows| client.read("orders", rows)), [60, 0]);
}

#[test]
#[ignore = "it needs Fluss 1.0"]
fn from_1_0_a_drain_is_cancelled_when_fluss_gives_up_on_a_server_that_copies_nothing() {
    let scene = mover(Scene::managed());
    let id = filled(&scene, "orders", merged(with_replicas(1), json!({"bucket_count": 12})));
    let slow = [0, 1].map(|server| {
        scene.fluss().fault(When::fluss().calls(Call::Replicate(server)), Action::Delay)
    });
    scene.engine.edit(json!({"drainServers": [2]}));
    scene.engine.wait_saying("Drained", "the rebalance stands still");
    let cancelled = after_timer(Duration::from_secs(150), "it is cancelled", || {
        scene.engine.events("Cancelled").pop()
    });
    assert_says(cancelled, "a server has stopped copying");
    drop(slow);
    assert_drained(&scene, id);
}
