//! SafeToRestart on Doris.

use serde_json::json;

use super::Warehouse;
use crate::{cli::Shell, scene::assert_says};

#[test]
fn a_restart_waits_for_every_backend_and_job() {
    let warehouse = Warehouse::for_faults();
    warehouse.orders();
    Shell::on(&warehouse.bed).run("wait doris --for SafeToRestart").exits(0);

    let down = warehouse.doris.stop_backend();
    let waiting = warehouse.engine.wait_saying("SafeToRestart", "to be up");
    assert_eq!((&*waiting.status, &*waiting.reason), ("False", "NotRecovered"));
    drop(down);
    warehouse.engine.wait_for("SafeToRestart", "ProvenSafe");

    let held = warehouse.doris.hold_jobs();
    warehouse.doris.sql("ALTER TABLE shop.orders ADD ROLLUP few (id, day)");
    assert_eq!(warehouse.engine.wait_saying("SafeToRestart", "shop.orders").reason, "JobRunning");
    drop(held);
    warehouse.engine.wait_for("SafeToRestart", "ProvenSafe");
}

#[test]
fn a_table_of_two_replicas_holds_up_a_restart_until_it_is_named() {
    let warehouse = Warehouse::new();
    warehouse.table("scratch", json!({"replicas": 2})).wait_ready();
    let held = warehouse.engine.wait_saying("SafeToRestart", "fewer than 3 replicas");
    assert_says(held.message, "in table shop.scratch");
    warehouse.engine.edit(json!({"allowDowntime": ["shop.*"]}));
    warehouse.engine.wait_for("SafeToRestart", "ProvenSafe");
}
