//! Only proven leaders reach the status, and lost notices are sent again.

use serde_json::{Value, json};
use testbed::{Action, Call, Fault, Fluss, Node, Object, Resource, When};

use crate::scene::{Scene, assert_says};

fn twelve() -> Value {
    json!({"buckets": 12})
}

/// Something happens to the coordinator's notices to `server`.
pub fn notices(scene: &Scene, server: usize, action: Action) -> Fault {
    scene.fluss().fault(When::fluss().calls(Call::Notify).on(server), action)
}

/// Something happens to the operator's notices to `server`.
pub fn resends(scene: &Scene, server: usize, action: Action) -> Fault {
    scene.fluss().fault(When::operator().calls(Call::Notify).on(server), action)
}

fn leaders(table: &Object) -> [u64; 3] {
    Fluss::SERVERS.map(|server| table.led_by(server))
}

#[track_caller]
fn wait_leaders(table: &Resource, expected: [u64; 3]) -> Object {
    table.wait(&format!("leaders are {expected:?}"), |table| leaders(table) == expected)
}

#[track_caller]
fn assert_heals(scene: &Scene, orders: &Resource) {
    let ready = orders.wait_ready();
    assert_eq!(ready["status"]["buckets"], json!({"total": 12, "active": 12}));
    scene.client().write("orders", 100..340);
    scene.fluss().wait_in_sync(ready.table_id());
    orders.wait_for("ReplicasInSync", "InSync");
    assert_eq!(scene.client().read("orders", 100..340), 240);
}

#[test]
fn a_notice_lost_at_creation_is_sent_again() {
    let scene = Scene::reporting();
    let _lost = notices(&scene, 1, Action::Lose);
    let orders = scene.table("orders", twelve());
    wait_leaders(&orders, [4, 0, 4]);
    let held = orders.wait_held("RepairDisabled");
    assert_eq!(held.condition("Ready").status, "False");
    assert_eq!(held.condition("LeadersActive").reason, "LeaderNotServing");
    assert_eq!(held.list("pendingLeaders").len(), 4);
    scene.engine.wait("has the finding", |engine| {
        engine.list("findings").iter().any(|finding| finding["kind"] == "LeaderNotServing")
    });
    assert!(scene.client().try_write("orders", 0..60, 2) < 60);

    scene.start_repairing();
    assert_heals(&scene, &orders);
    assert_says(orders.events("LeaderResent").concat(), "idle leader");
    scene.engine.wait("has no finding", |engine| engine.list("findings").is_empty());
}

#[test]
fn a_notice_lost_during_another_servers_restart_is_sent_again_in_all_three_roles() {
    let scene = Scene::reporting();
    let (orders, _) = scene.filled_orders(twelve());
    let _lost = notices(&scene, 1, Action::Lose);
    scene.fluss().stop_server(Node::Tablet(0));
    scene.fluss().start_server(Node::Tablet(0));
    wait_leaders(&orders, [0, 4, 6]);
    assert_eq!(orders.wait_held("RepairDisabled").condition("Ready").status, "False");

    scene.start_repairing();
    assert_heals(&scene, &orders);
    assert_eq!(scene.client().read("orders", 0..60), 60);
    for role in ["idle leader", "stale leader", "follower"] {
        assert_says(orders.events("LeaderResent").concat(), role);
    }
}

#[test]
fn a_send_that_fails_or_is_only_acknowledged_leaves_the_mark() {
    let scene = Scene::managed();
    let _lost = notices(&scene, 1, Action::Lose);
    let failing = resends(&scene, 1, Action::Lose);
    let orders = scene.table("orders", twelve());
    let history = orders.history();
    orders.wait_held("ResendFailed");

    let feigned = resends(&scene, 1, Action::Feign);
    drop(failing);
    feigned.wait_for_hits(2);
    for version in history.through(&orders.get()) {
        assert!(version.led_by(1) == 0 && !version.is("Ready"));
    }
    drop(feigned);
    assert_heals(&scene, &orders);
}

#[test]
fn a_failure_towards_a_follower_changes_no_other_mark() {
    let scene = Scene::managed();
    let _lost = [0, 1].map(|server| notices(&scene, server, Action::Lose));
    let failing = resends(&scene, 1, Action::Lose);
    let orders = scene.table("orders", twelve());
    // Server 1 follows every bucket of the others.
    wait_leaders(&orders, [4, 0, 4]);
    let history = orders.history();
    failing.wait_for_hits(failing.hits() + 2);
    for version in history.through(&orders.get()) {
        assert_eq!(leaders(&version), [4, 0, 4]);
    }
}

#[test]
fn a_per_bucket_error_does_not_block_the_next_leader() {
    let scene = Scene::managed();
    let _lost = notices(&scene, 1, Action::Lose);
    let _refused = resends(&scene, 1, Action::FailBuckets);
    let orders = scene.table("orders", twelve());
    orders.wait_held("ResendFailed");
    scene.fluss().stop_server(Node::Tablet(1));
    assert!(wait_leaders(&orders, [6, 0, 6]).is("Ready"));
    scene.client().write("orders", 0..60);
}

#[test]
fn one_batch_of_activations_does_not_overwrite_another() {
    let scene = Scene::with(json!({"timing": {"checkInterval": "1h", "repairAfter": "1h"}}));
    let [first, second] = [1, 2].map(|server| notices(&scene, server, Action::Delay));
    let orders = scene.table("orders", twelve());
    wait_leaders(&orders, [4, 0, 0]);
    let history = orders.history();
    drop(first);
    wait_leaders(&orders, [4, 4, 0]);
    drop(second);

    let mut published: Vec<_> = history.through(&orders.wait_ready()).iter().map(leaders).collect();
    assert!(published.is_sorted(), "{published:?}");
    assert_eq!(published.pop(), Some([4, 4, 4]));
}
