//! WAITING_STABLE is reset when no job owns it, and never otherwise.

use serde_json::json;
use testbed::{Doris, Interference, Resource, until};

use super::{Warehouse, heavy_change};
use crate::{
    cluster_repair::{cluster, wait_finding},
    scene::assert_says,
};

const RESET: &str = "ADMIN SET TABLE";
const STICK: &str = r#"ADMIN SET TABLE shop.orders STATUS PROPERTIES ("state" = "WAITING_STABLE")"#;
const LAST_OF_A_LOOK: &str = r#"ROLLUP FROM `shop` WHERE State = "RUNNING""#;

impl Warehouse {
    fn wait_state(&self, table: &str, state: &str) {
        until(&format!("{table} is {state}"), || self.doris.state(table) == state);
    }

    /// Someone else's job, which waits because a backend is down.
    fn park(&self, clause: &str) {
        self.doris.sql(&format!("ALTER TABLE shop.orders {clause}"));
        self.wait_state("orders", "WAITING_STABLE");
    }

    fn parked_job(&self, name: &str) -> Resource {
        let job = self.job(name, heavy_change());
        job.wait_phase("WaitingStable");
        job
    }

    #[track_caller]
    fn assert_stays_waiting(&self, statement: &str) {
        self.wait_for_more(statement, 3);
        assert_eq!((self.ran(RESET), &*self.doris.state("orders")), (0, "WAITING_STABLE"));
    }

    #[track_caller]
    fn assert_takes_ddl(&self) {
        assert_eq!(self.doris.state("orders"), "NORMAL");
        self.kill_operator();
        for statement in [
            "ALTER TABLE shop.orders ADD COLUMN extra INT",
            "TRUNCATE TABLE shop.orders",
            "ALTER TABLE shop.orders DROP PARTITION old",
            "ALTER TABLE shop.orders RENAME sales",
        ] {
            self.doris.sql(statement);
        }
    }
}

#[test]
fn a_cancel_while_unstable_leaves_a_table_that_works() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let down = warehouse.doris.stop_backend();
    let job = warehouse.parked_job("widen");
    let waiting = orders.wait("mirrors it", |table| table["status"]["state"] == "WaitingStable");
    assert_eq!(waiting.condition("ReplicasInSync").reason, "TabletsUnhealthy");

    job.edit(json!({"cancel": true}));
    job.wait_phase("Cancelled");
    assert_eq!(warehouse.doris.state("orders"), "NORMAL");
    orders.wait("is free", |table| table["status"]["state"] == "Normal");
    assert_says(orders.wait_event("StateReset"), "no live schema change or rollup");
    drop(down);
    warehouse.assert_takes_ddl();
}

#[test]
fn so_does_a_timeout() {
    let warehouse = Warehouse::for_faults();
    warehouse.orders();
    let down = warehouse.doris.stop_backend();
    let spec = json!({"tableRef": {"name": "orders"}, "changes": heavy_change(), "timeout": "4s"});
    let job = warehouse.apply("AlterJob", "widen", &spec);
    assert_eq!(job.wait_phase("Cancelled").condition("Stalled").reason, "TimedOut");
    assert_eq!(warehouse.ran(RESET), 1);
    drop(down);
    warehouse.assert_takes_ddl();
}

#[test]
fn a_fixed_release_needs_no_reset() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    warehouse.doris.fix_the_bug();
    warehouse.orders();
    let _down = warehouse.doris.stop_backend();
    let job = warehouse.parked_job("widen");
    job.edit(json!({"cancel": true}));
    job.wait_phase("Cancelled");
    assert_eq!((warehouse.ran(RESET), &*warehouse.doris.state("orders")), (0, "NORMAL"));
}

#[test]
fn a_waiting_job_goes_on_once_the_table_is_stable() {
    let warehouse = Warehouse::for_faults();
    warehouse.orders();
    let down = warehouse.doris.stop_backend();
    let job = warehouse.parked_job("widen");
    drop(down);
    job.wait_phase("Finished");
    assert_eq!(warehouse.ran(RESET), 0);
}

#[test]
fn an_orphan_made_by_someone_else_is_reported_and_then_healed() {
    let warehouse = Warehouse::on(Doris::start_for_faults(), json!({"repair": "Report"}));
    let orders = warehouse.orders();
    let down = warehouse.doris.stop_backend();
    warehouse.park("MODIFY COLUMN n BIGINT");
    warehouse.doris.sql("CANCEL ALTER TABLE COLUMN FROM shop.orders");
    drop(down);
    assert_says(orders.wait_for("Stalled", "Orphaned"), "repair: Report");
    warehouse.engine.wait("has the finding", |engine| {
        engine.list("findings").iter().any(|f| f["kind"] == "Orphaned")
    });
    assert_eq!(warehouse.doris.state("orders"), "WAITING_STABLE");

    warehouse.engine.edit(json!({"repair": "Managed"}));
    orders.wait_ready();
    warehouse.assert_takes_ddl();
}

#[test]
fn an_orphan_that_outlives_a_restart_is_healed_so_that_it_can_be_adopted() {
    let warehouse = Warehouse::for_faults();
    warehouse.create_orders();
    warehouse.doris.sql(STICK);
    warehouse.doris.restart_master();
    assert_eq!(warehouse.doris.state("orders"), "WAITING_STABLE");
    warehouse.orders().wait_event("Adopted");
    assert_eq!(warehouse.ran(RESET), 1);
}

#[test]
fn an_orphan_is_healed_so_that_it_can_be_dropped() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop"}));
    orders.wait_ready();
    warehouse.kill_operator();
    warehouse.doris.sql(STICK);
    orders.delete();
    warehouse.start_operator();
    orders.wait_gone();
    assert_eq!((warehouse.doris.table_id("orders"), warehouse.ran("FORCE")), (None, 0));
}

#[test]
fn a_live_rollup_is_not_reset_by_the_healer_or_by_cancelling_another_job() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let down = warehouse.doris.stop_backend();
    warehouse.park("ADD ROLLUP theirs (id, n)");
    warehouse.assert_stays_waiting(LAST_OF_A_LOOK);

    let job = warehouse.job("widen", heavy_change());
    job.wait_for("Reconciling", "TableBusy");
    job.edit(json!({"cancel": true}));
    job.wait_phase("Cancelled");
    warehouse.assert_stays_waiting(LAST_OF_A_LOOK);
    assert_eq!(warehouse.ran("CANCEL"), 0);

    drop(down);
    orders.wait_saying("Drifted", "theirs");
    warehouse.wait_state("orders", "NORMAL");
    assert_eq!(warehouse.cells("SHOW ALTER TABLE ROLLUP FROM shop", "State"), ["FINISHED"]);
}

#[test]
fn nor_while_a_list_of_jobs_cannot_be_read() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let _down = warehouse.doris.stop_backend();
    let _broken =
        warehouse.doris.fault("SHOW ALTER TABLE ROLLUP", 0, Interference::Refuse("injected fault"));
    warehouse.park("ADD ROLLUP theirs (id, n)");
    orders.wait_saying("Ready", "injected fault");
    warehouse.assert_stays_waiting("SHOW ALTER TABLE ROLLUP");
}

#[test]
fn nor_by_a_user_from_whom_jobs_are_hidden() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let _down = warehouse.doris.stop_backend();
    warehouse.park("ADD ROLLUP theirs (id, n)");
    for statement in [
        "DROP USER IF EXISTS tablekeeper_test",
        "CREATE USER tablekeeper_test IDENTIFIED BY 'secret'",
        "GRANT NODE_PRIV ON *.*.* TO tablekeeper_test",
        "GRANT SELECT_PRIV ON shop.* TO tablekeeper_test",
    ] {
        warehouse.doris.sql(statement);
    }
    warehouse
        .kubernetes()
        .apply_secret("doris", json!({"username": "tablekeeper_test", "password": "secret"}));
    orders.wait("says what is not checked", |it| it.to_string().contains("needs ADMIN_PRIV"));
    warehouse.assert_stays_waiting("metadata_name_ids");
    assert!(warehouse.doris.statements().iter().all(|sent| !sent.text.contains(RESET)));
    warehouse.doris.sql("DROP USER IF EXISTS tablekeeper_test");
}

#[test]
fn nor_when_a_job_appears_between_the_first_look_and_the_reset() {
    let warehouse = Warehouse::for_faults();
    warehouse.orders();
    let _down = warehouse.doris.stop_backend();
    // Each look begins with this statement.
    let second_look = warehouse.doris.fault("RECYCLE BIN", 1, Interference::Delay);
    warehouse.doris.sql(STICK);
    second_look.wait_for_hits(1);
    warehouse.doris.sql(&STICK.replace("WAITING_STABLE", "NORMAL"));
    warehouse.park("ADD ROLLUP theirs (id, n)");
    drop(second_look);
    warehouse.assert_stays_waiting(LAST_OF_A_LOOK);
}

#[test]
fn nor_when_its_job_goes_by_another_name() {
    let warehouse = Warehouse::for_faults();
    warehouse.create_orders();
    warehouse.doris.sql("CREATE TABLE shop.idle (id INT, n INT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 1");
    let _down = warehouse.doris.stop_backend();
    warehouse.doris.sql("ALTER TABLE shop.idle MODIFY COLUMN n BIGINT");
    warehouse.wait_state("idle", "WAITING_STABLE");
    warehouse
        .doris
        .sql(r#"ALTER TABLE shop.orders REPLACE WITH TABLE idle PROPERTIES ("swap" = "true")"#);
    warehouse.table("orders", json!({"management": "Observe"}));
    warehouse.assert_stays_waiting(LAST_OF_A_LOOK);
}

#[test]
fn a_replayed_job_cancels_and_resets_nothing() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let _down = warehouse.doris.stop_backend();
    let job = warehouse.parked_job("widen");
    let backup = [&orders, &job].map(|resource| resource.get()["status"].clone());
    job.delete();
    job.wait_gone();
    let sent = warehouse.doris.changes();

    warehouse.kill_operator();
    warehouse.park("MODIFY COLUMN n LARGEINT");
    warehouse.job("widen", heavy_change()).edit(json!({"cancel": true}));
    orders.restore_status(&backup[0]);
    job.restore_status(&backup[1]);
    warehouse.start_operator();
    job.wait_phase("Cancelled");
    warehouse.wait_for_more(LAST_OF_A_LOOK, 3);
    assert_eq!(warehouse.doris.changes(), sent);
    assert_eq!(warehouse.doris.state("orders"), "WAITING_STABLE");
}

#[test]
fn a_table_without_a_table_is_reported_and_reset_only_with_repair_cluster_and_no_live_job() {
    let warehouse = Warehouse::for_faults();
    warehouse.create_orders();
    let down = warehouse.doris.stop_backend();
    warehouse.park("MODIFY COLUMN n BIGINT");
    warehouse.doris.sql("CANCEL ALTER TABLE COLUMN FROM shop.orders");
    assert_says(wait_finding(&warehouse.engine, "Orphaned"), "does not have repair: Cluster");
    assert_eq!(warehouse.ran(RESET), 0);

    warehouse.engine.edit(cluster());
    assert_says(warehouse.engine.wait_event("StateReset"), "table shop.orders");
    warehouse.park("ADD ROLLUP by_id (id, n)");
    warehouse.wait_for_more(LAST_OF_A_LOOK, 3);
    assert_eq!((warehouse.ran(RESET), &*warehouse.doris.state("orders")), (1, "WAITING_STABLE"));
    drop(down);
    warehouse.wait_state("orders", "NORMAL");
}
