//! Two replicas: one works, and the other takes over.

use std::fs;

use serde_json::json;
use testbed::{Action, Call, Interference, Operator, RELEASE, TestEnv, When, until};

use crate::{
    deletion::{dropping, lose_stop_replica},
    doris::Warehouse,
    scene::{PRODUCT, Scene, assert_says},
};

/// Replaces the bed's operator with a holder, and starts a standby.
fn pair(bed: &mut TestEnv, holder_lease: &str) -> (Operator, Operator) {
    bed.will_change_installation();
    bed.kill_operator();
    let holder = bed.another_operator(&["--lease-duration", holder_lease]);
    until("the holder works", || is_active(&holder));
    let standby = bed.another_operator(&["--identity=pod-1"]);
    assert!(!is_active(&standby));
    (holder, standby)
}

fn is_active(operator: &Operator) -> bool {
    operator.metric("tablekeeper_active") == Some(1.0)
}

#[test]
fn killing_the_holder_in_a_deletion_loses_and_repeats_nothing() {
    let mut scene = Scene::managed();
    let (holder, _standby) = pair(&mut scene.bed, "6s");
    let (orders, id) = scene.filled_orders(dropping());
    let _lost = lose_stop_replica(&scene);
    let under_way = scene.fluss().fault(When::operator().calls(Call::StopReplica), Action::Swallow);
    orders.delete();
    under_way.wait_for_hits(1);
    drop((holder, under_way));

    orders.wait_gone();
    assert!(scene.fluss().is_clean_of(id));
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::DropTable)).len(), 1);
}

#[test]
fn killing_the_holder_in_a_job_loses_and_repeats_nothing() {
    let mut warehouse = Warehouse::new();
    let (holder, _standby) = pair(&mut warehouse.bed, "6s");
    warehouse.orders();
    let unanswered = warehouse.doris.fault("TRUNCATE", 0, Interference::LoseReply);
    let job = warehouse
        .job("two", json!([{"truncate": {}}, {"addColumn": {"name": "a", "type": "INT"}}]));
    job.approve();
    unanswered.wait_for_hits(1);
    drop((holder, unanswered));

    job.wait_phase("Finished");
    assert_eq!((warehouse.ran("TRUNCATE"), warehouse.ran("ADD COLUMN")), (1, 1));
}

#[test]
fn sigterm_finishes_the_step_in_hand_and_hands_over_without_waiting_for_the_lease() {
    let mut warehouse = Warehouse::new();
    let (holder, standby) = pair(&mut warehouse.bed, "1h");
    warehouse.orders();
    let in_hand = warehouse.doris.fault("`a` INT", 0, Interference::Delay);
    let next = warehouse.doris.fault("`b` INT", 0, Interference::Delay);
    let job = warehouse.job(
        "two",
        ["a", "b"].map(|name| json!({"addColumn": {"name": name, "type": "INT"}})).into(),
    );
    in_hand.wait_for_hits(1);
    holder.signal("TERM");
    until("it has the signal", || {
        fs::read_to_string(warehouse.operator_log()).unwrap().contains("shutting down")
    });
    assert!(!is_active(&standby));

    drop(in_hand);
    assert!(holder.exit().success());
    assert_eq!(job.get().list("steps")[0]["state"], "Done");
    drop(next);
    job.wait_phase("Finished");
    assert_eq!(warehouse.ran("ADD COLUMN"), 2);
}

#[test]
fn a_holder_that_cannot_renew_stops() {
    let mut bed = TestEnv::lease(PRODUCT);
    bed.start_operator();
    let (holder, _standby) = pair(&mut bed, "6s");
    bed.kubernetes().kubectl(&[
        "delete",
        "rolebinding",
        "-n",
        RELEASE,
        &format!("{RELEASE}:{RELEASE}:lease"),
    ]);
    assert!(!holder.exit().success());
    assert_says(fs::read_to_string(bed.operator_log()).unwrap(), "the lease could not be renewed");
}

#[test]
fn a_holder_that_was_paused_past_its_lease_does_not_go_on() {
    let mut bed = TestEnv::lease(PRODUCT);
    bed.start_operator();
    let (holder, standby) = pair(&mut bed, "6s");
    holder.signal("STOP");
    until("the standby works", || is_active(&standby));
    holder.signal("CONT");
    assert!(!holder.exit().success());
    assert!(is_active(&standby));
}
