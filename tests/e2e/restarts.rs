//! Guarded restarts, under the real StatefulSet controller.

use std::time::Duration;

use serde_json::json;
use testbed::{
    Action, COORDINATOR, Call, Kubelet, Node, Node::Tablet, TABLET_SERVERS, Traffic, When, until,
};

use crate::{
    cluster_repair::{checked, cluster, files_of_us, filled, two_regions, wait_finding_that_says},
    deletion::lose_stop_replica,
    scene::{Scene, assert_says, merged},
};

/// The chart permits restarts, and the Engine asks for them.
pub fn guarded() -> Scene {
    let restarts = json!({"restarts": {"tabletServers": TABLET_SERVERS}});
    let mut scene = Scene::with(merged(cluster(), restarts));
    scene.kill_operator();
    scene.bed.install(&["rbac.restartsIn={default}"]);
    scene.start_operator();
    scene
}

/// Server 2 takes 20 s to admit its replicas, and server 1 loses its first notice.
fn roll_under_load(scene: &Scene, strategy: &str) -> Traffic {
    filled(scene, "orders", json!({"bucket_count": 12}));
    let traffic = Kubelet::run(&scene.bed, strategy, |kubelet| {
        let first_notice = |server| When::fluss().calls(Call::Notify).on(server).once();
        let slow = Action::Stall(Duration::from_secs(20));
        kubelet.on_start(2, move || scene.fluss().fault(first_notice(2), slow));
        kubelet.on_start(1, move || scene.fluss().fault(first_notice(1), Action::Lose));
        scene.client().start_traffic("orders");
        kubelet.set_image("second");
        for count in 1..=3 {
            until("another server is restarted", || kubelet.stopped().len() >= count);
        }
        kubelet.wait_rolled_out();
        scene.client().stop_traffic("orders")
    });
    println!("{traffic:?}, and {} refused requests", scene.fluss().refusals());
    traffic
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_guarded_rolling_restart_fails_no_operation_and_loses_no_row() {
    let scene = guarded();
    scene.engine.edit(json!({"timing": null}));
    let traffic = roll_under_load(&scene, "OnDelete");
    assert!(traffic.writes > 1000 && traffic.reads > 1000);
    assert_eq!((traffic.failed, traffic.lost), (0, 0));
    assert_says(scene.engine.wait_event("LeaderResent"), "on server 1");
    assert_eq!(scene.engine.events("Evicted").concat().matches("it is outdated").count(), 3);
}

#[test]
#[ignore = "the measurement that docs/performance.md compares with"]
fn a_restart_gated_only_on_the_port_leaves_buckets_without_a_leader() {
    let scene = Scene::with(json!({"repair": "Report", "timing": {"checkInterval": "1s"}}));
    let history = scene.engine.history();
    roll_under_load(&scene, "RollingUpdate");
    history.wait("a bucket has no leader", |engine| {
        engine.condition("SafeToRestart").message.contains("no proven leader")
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_bad_rollout_stops_at_one_server_and_can_be_undone() {
    let scene = guarded();
    filled(&scene, "orders", json!({}));
    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        scene.engine.wait_for("RolledOut", "PodsCurrent");
        kubelet.set_image("broken");
        scene.engine.wait_saying("SafeToRestart", "it waits for server 2 to be up");
        scene.fluss().wait_for_looks(20);
        assert_says(
            scene.engine.get().condition("RolledOut").message,
            "waiting for pod tablet-server-2",
        );
        assert_eq!(kubelet.stopped(), [Tablet(2)]);

        kubelet.set_image("first");
        scene.engine.wait_for("RolledOut", "PodsCurrent");
        assert_eq!(kubelet.stopped(), [Tablet(2), Tablet(2)]);
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_pod_without_a_volume_is_not_evicted_while_it_may_have_the_only_copy() {
    let scene = guarded();
    filled(&scene, "orders", json!({}));
    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        scene.engine.wait_for("RolledOut", "PodsCurrent");
        [2, 1, 0].into_iter().for_each(|server| scene.fluss().stop_server(Tablet(server)));
        let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        let pod = format!("pod/{TABLET_SERVERS}-0");
        scene.kubernetes().kubectl(&[
            "patch",
            &pod,
            "--subresource=status",
            "-p",
            &unready.to_string(),
        ]);
        kubelet.set_image("second");
        assert_says(
            scene.engine.wait_saying("RolledOut", "would erase its data").reason,
            "RestartHeld",
        );
        assert_eq!(scene.engine.events("Evicted"), [""; 0]);
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_server_that_only_a_restart_brings_back_in_sync_goes_first() {
    let scene = guarded();
    let id = filled(&scene, "orders", json!({}));
    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        let copying = When::fluss().calls(Call::Replicate(0));
        scene.fluss().stop_server(Tablet(0));
        let stuck = scene.fluss().fault(copying, Action::Swallow);
        scene.fluss().start_server(Tablet(0));
        stuck.wait_for_hits(2);
        drop(stuck);
        wait_finding_that_says(&scene.engine, "if the ISR stays short, restart server 0");
        // An earlier eviction was recorded and never took place, so it does not count as tried.
        let uid = scene.kubernetes().kubectl(&[
            "get",
            "pod/tablet-server-0",
            "-o=jsonpath={.metadata.uid}",
        ]);
        let failed = json!({"pod": "tablet-server-0", "uid": uid, "at": "2026-01-01T00:00:00Z", "cures": "IsrShort"});
        scene.engine.restore_status(&json!({"lastEviction": failed}));

        kubelet.set_image("second");
        kubelet.wait_rolled_out();
        assert_eq!(kubelet.stopped()[0], Tablet(0));
    });
    scene.fluss().wait_in_sync(id);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn nothing_is_evicted_without_the_right_the_strategy_the_policy_and_the_budget() {
    let mut scene =
        Scene::with(json!({"repair": "Report", "restarts": {"tabletServers": TABLET_SERVERS}}));
    scene.engine.wait_saying("RolledOut", "forbidden");
    scene.bed.install(&["rbac.restartsIn={default}"]);
    scene.engine.wait_saying("RolledOut", "StatefulSet default/tablet-server does not exist");
    let kubectl = |line: &str| scene.kubernetes().kubectl(&line.split(' ').collect::<Vec<_>>());
    Kubelet::run(&scene.bed, "RollingUpdate", |kubelet| {
        scene.engine.wait_saying("RolledOut", "needs updateStrategy.type: OnDelete");
        kubectl(r#"patch sts tablet-server -p {"spec":{"updateStrategy":{"type":"OnDelete"}}}"#);
        kubelet.set_image("second");
        scene
            .engine
            .wait_saying("RolledOut", "is not evicted, since the Engine has repair: Report");

        kubectl("create pdb all --selector=app=tablet-server --min-available=3");
        scene.start_repairing();
        scene.engine.wait_saying("RolledOut", "disruption budget");
        assert!(checked(&scene.engine)["status"]["lastEviction"].is_null());
        assert_eq!(kubelet.stopped(), []);
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn drops_by_another_client_are_finished_and_the_coordinator_then_counts_right() {
    let scene = guarded();
    let (orders, sales) = (filled(&scene, "orders", json!({})), two_regions(&scene));
    let unnoticed = scene.fluss().create_unnoticed("orders", "unnoticed", None);
    let count = || scene.fluss().gauge("fluss_coordinator_tableCount");
    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        let lost = lose_stop_replica(&scene);
        scene.client().drop_table("orders");
        scene.client().drop_partition("sales", "us");
        // The two drops may be found by different scans.
        scene.engine.wait("finds what is left", |engine| {
            let findings = engine["status"]["findings"].to_string();
            engine["status"]["findingCounts"]
                == json!({"DeletionUnfinished": 1, "NeverActivated": 1})
                && findings.contains("partition us")
                && findings.contains(&format!("id {orders}"))
        });
        assert!(scene.fluss().is_clean_of(orders) && files_of_us(&scene, sales) == 0);
        let another = scene.client().create("another", &crate::scene::descriptor());
        scene.client().drop_table("another");
        wait_finding_that_says(&scene.engine, &format!("id {another}"));
        // It counts the two that were dropped, and not the one that it never noticed.
        until("the count is wrong", || count() == Some(3));

        drop(lost);
        scene.engine.edit(json!({"restarts": {"coordinator": COORDINATOR}}));
        scene.engine.wait("has no finding", |engine| {
            engine.is("SafeToRestart") && engine.list("findings").is_empty()
        });
        until("the count is right", || count() == Some(2));
        scene.client().write("unnoticed", 0..10);
        assert_eq!(scene.client().table("unnoticed").id, unnoticed);

        let _lost = lose_stop_replica(&scene);
        scene.client().drop_table("unnoticed");
        wait_finding_that_says(&scene.engine, "is not restarted again before 20");
        scene.engine.edit(json!({"restarts": {"coordinatorInterval": "1ms"}}));
        wait_finding_that_says(&scene.engine, "one restart has not cleared it");
        assert_eq!(kubelet.stopped(), [Node::Coordinator; 2]);
    });
    assert_eq!(scene.client().read_from("sales", Some("eu"), 0..30), 30);
}
