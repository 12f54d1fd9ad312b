//! The disruption budgets, under the real disruption controller and the real eviction call.

use serde_json::{Value, json};
use testbed::{
    Action, COORDINATOR, Call, Kubelet, Node::Tablet, TABLET_SERVERS, TestEnv, When, until,
};

use crate::{
    cluster_repair::{checked, cluster, filled},
    doris::Warehouse,
    moves::with_replicas,
    scene::{Scene, assert_says, merged},
};

const HELD: Result<(), u16> = Err(429);

/// The chart permits budgets and restarts, and the Engine asks for the budgets.
fn gated(changes: Value) -> Scene {
    let budget =
        json!({"disruptionBudget": {"servers": TABLET_SERVERS, "coordinator": COORDINATOR}});
    let mut scene = Scene::with(merged(merged(cluster(), budget), changes));
    permit(&mut scene.bed);
    scene
}

fn permit(bed: &mut TestEnv) {
    bed.kill_operator();
    bed.install(&["rbac.budgetsIn={default}", "rbac.restartsIn={default}"]);
    bed.start_operator();
}

fn pod(server: usize) -> String {
    format!("{TABLET_SERVERS}-{server}")
}

fn would_evict(bed: &TestEnv, server: usize) -> Result<(), u16> {
    bed.kubernetes().evict(&pod(server), true)
}

#[track_caller]
fn wait_evictable(bed: &TestEnv, server: usize) {
    until("the pod may be evicted", || would_evict(bed, server).is_ok());
}

#[track_caller]
fn wait_held(bed: &TestEnv, pod: &str) {
    until("the pod is held", || bed.kubernetes().evict(pod, true) == HELD);
}

fn budgets(bed: &TestEnv) -> String {
    bed.kubernetes().kubectl(&["get", "poddisruptionbudgets", "-o=name"])
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn one_eviction_passes_for_each_proof_even_while_the_operator_is_down() {
    let scene = gated(json!({}));
    let id = filled(&scene, "orders", json!({}));
    let coordinator = &format!("{COORDINATOR}-0");
    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        assert_says(scene.engine.wait_for("Evictable", "OneEvictionAllowed"), "any one pod");
        wait_evictable(&scene, 0);
        scene.kill_operator();
        let evict = |pod: &str| scene.kubernetes().evict(pod, false);
        assert_eq!([evict(&pod(0)), evict(&pod(1)), evict(coordinator)], [Ok(()), HELD, HELD]);
        until("it has stopped", || kubelet.stopped() == [Tablet(0)]);
        scene.fluss().wait_in_sync(id);
        kubelet.wait_rolled_out();
        assert_eq!([0, 1, 2].map(|server| would_evict(&scene, server)), [HELD; 3]);

        scene.start_operator();
        wait_evictable(&scene, 1);
        let _deaf = scene.fluss().fault(When::operator().on(2), Action::Cut);
        wait_held(&scene, &pod(1));
        wait_held(&scene, coordinator);
        scene.engine.edit(json!({"disruptionBudget": null}));
        until("the budgets are gone", || budgets(&scene).is_empty());
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn the_budget_of_flusss_chart_counts_the_evictions_and_ours_holds_them() {
    let scene = gated(json!({}));
    filled(&scene, "orders", json!({}));
    let kubectl = |line: &str| scene.kubernetes().kubectl(&Vec::from_iter(line.split(' ')));
    Kubelet::run(&scene.bed, "OnDelete", |_| {
        kubectl("create pdb tablet-server --selector=app=tablet-server --max-unavailable=2");
        scene.engine.wait_saying("Evictable", "may let several pods go at once");
        assert!(would_evict(&scene, 0).is_err());
        kubectl(r#"patch pdb tablet-server -p {"spec":{"maxUnavailable":1}}"#);
        scene.engine.wait_saying("Evictable", "as far as PodDisruptionBudget tablet-server allows");
        wait_evictable(&scene, 0);

        let deaf = scene.fluss().fault(When::operator().on(2), Action::Cut);
        until("the pod is held", || would_evict(&scene, 0) == Err(500));
        drop(deaf);
        wait_evictable(&scene, 0);
        let [first, second] = [0, 1].map(|server| scene.kubernetes().evict(&pod(server), false));
        assert!(first.is_ok() && second.is_err());
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_single_replica_holds_only_its_server_until_its_table_is_named() {
    let scene = gated(json!({"restarts": {"tabletServers": TABLET_SERVERS}}));
    filled(&scene, "orders", json!({}));
    let id = filled(&scene, "scratch", merged(with_replicas(1), json!({"bucket_count": 1})));
    let holder = scene.fluss().records(id)[0].replicas[0];
    Kubelet::run_with_volumes(&scene.bed, "OnDelete", |kubelet| {
        scene.engine.wait_saying(
            "Evictable",
            "the rest are held: there is only one replica in table shop.scratch",
        );
        let engine = checked(&scene.engine);
        let is_safe = |server: usize| engine.list("servers")[server]["safeToRestart"] == true;
        assert_eq!([0, 1, 2].map(is_safe), [0, 1, 2].map(|server| server != holder));
        wait_evictable(&scene, (holder + 1) % 3);
        assert_eq!(would_evict(&scene, holder), HELD);

        kubelet.set_image("second");
        until("the others are restarted", || kubelet.stopped().len() == 2);
        scene
            .engine
            .wait_saying("RolledOut", "waits: there is only one replica in table shop.scratch");
        assert!(!kubelet.stopped().contains(&Tablet(holder)));
        scene.engine.edit(json!({"allowDowntime": ["shop.scratch"]}));
        scene.engine.wait_for("RolledOut", "PodsCurrent");
        assert_eq!(kubelet.stopped()[2..], [Tablet(holder)]);
    });
    assert_eq!(scene.client().read("scratch", 0..60), 60);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn the_coordinator_is_held_during_a_rebalance_and_a_broken_pod_is_not() {
    let scene = gated(json!({"timing": {"repairAfter": "10m"}}));
    filled(&scene, "orders", with_replicas(2));
    let coordinator = &format!("{COORDINATOR}-0");
    Kubelet::run_with_volumes(&scene.bed, "OnDelete", |_| {
        until("it may go", || scene.kubernetes().evict(coordinator, true).is_ok());
        let lose = |server| {
            scene.fluss().fault(When::fluss().calls(Call::Notify).on(server), Action::Lose)
        };
        let _stalls = [0, 1].map(lose);
        scene.engine.edit(json!({"drainServers": [2]}));
        scene.engine.wait_saying("Evictable", "a rebalance is running");
        wait_held(&scene, coordinator);

        scene.fluss().stop_server(Tablet(1));
        let unready =
            json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}).to_string();
        scene.kubernetes().kubectl(&[
            "patch",
            "pod",
            &pod(1),
            "--subresource=status",
            "-p",
            &unready,
        ]);
        wait_evictable(&scene, 1);
        assert_eq!(would_evict(&scene, 0), HELD);
    });
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_doris_backend_is_held_while_another_is_down() {
    let mut warehouse = Warehouse::for_faults();
    permit(&mut warehouse.bed);
    warehouse.orders();
    // The pods only stand for backends here, and none is evicted.
    warehouse.engine.edit(json!({"disruptionBudget": {"servers": TABLET_SERVERS}}));
    Kubelet::run(&warehouse.bed, "RollingUpdate", |_| {
        wait_evictable(&warehouse, 0);
        let down = warehouse.doris.stop_backend();
        wait_held(&warehouse, &pod(0));
        drop(down);
        wait_evictable(&warehouse, 0);
    });
}
