//! What was dropped or truncated comes back by its id, and only when someone asks.

use serde_json::json;
use testbed::Resource;

use super::Warehouse;
use crate::{
    cli::Shell,
    scene::{approve, asked_for, assert_says},
};

fn with_old(old: serde_json::Value) -> serde_json::Value {
    json!({"partitioning": {"partitions": [old, {"name": "new", "to": "2027-01-01"}]}})
}

fn drop_old(orders: &Resource) {
    orders.edit(with_old(json!({"name": "old", "absent": true})));
    assert_says(approve(orders), "tablekeeper undo can bring them back for 1day");
}

fn undo(warehouse: &Warehouse, what: &str) -> Resource {
    let said = Shell::on(warehouse).run(&format!("undo {what}")).exits(0).out;
    let name = said.split([' ', '.']).nth(2).unwrap();
    warehouse.kubernetes().resource("AlterJob", "default", name)
}

#[test]
fn a_reverted_drop_offers_the_recovery_each_time() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let ids = warehouse.partition_ids();
    let mut offers = Vec::new();
    for _ in 0..2 {
        drop_old(&orders);
        orders.edit(with_old(json!({"name": "old", "to": "2026-01-01"})));
        let offer = asked_for(&orders.wait_for("Stalled", "PartitionVanished"), "approve");
        assert_eq!(warehouse.partition_ids(), ids[1..]);
        for command in ["approve table/orders", "undo table/orders"] {
            assert_says(Shell::on(&warehouse).run(command).exits(2).err, &offer);
        }
        orders.annotate("approve", &offer);
        orders.wait_ready();
        assert_eq!(warehouse.partition_ids(), ids);
        offers.push(offer);
    }
    assert_ne!(offers[0], offers[1]);
    assert_eq!(warehouse.ran("ADD PARTITION"), 0);
}

#[test]
fn undo_brings_back_a_dropped_partition_once_the_spec_allows_it() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let ids = warehouse.partition_ids();
    drop_old(&orders);
    let job = warehouse.kubernetes().jobs().remove(0).get()["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_says(
        Shell::on(&warehouse).run(&format!("undo {job}")).exits(2).err,
        "revert that edit first",
    );

    orders.edit(with_old(json!({"name": "old", "to": "2026-01-01"})));
    undo(&warehouse, &job).wait_phase("Finished");
    orders.wait_ready();
    let again = Shell::on(&warehouse).run(&format!("undo {job}")).exits(2).err;
    assert_says(again, "undoes it already, and is Finished");
    assert_eq!(warehouse.partition_ids(), ids);
}

#[test]
fn undo_of_a_truncate_waits_for_approval_and_drops_nothing_for_rows_that_are_gone() {
    let warehouse = Warehouse::new();
    warehouse.orders();
    let ids = warehouse.partition_ids();
    let job = |name: &str, change| {
        warehouse.apply(
            "AlterJob",
            name,
            &json!({"tableRef": {"name": "orders"}, "changes": [change]}),
        )
    };
    let approve = |job: &Resource| {
        job.edit(json!({"approve": job.wait_phase("AwaitingApproval")["status"]["digest"]}));
        job.wait_phase("Finished");
    };
    let truncate = job("empty", json!({"truncate": {}}));
    approve(&truncate);
    if truncate.get().list("steps")[0]["recoverable"].is_array() {
        approve(&undo(&warehouse, "empty"));
        assert_eq!(warehouse.partition_ids(), ids);
    } else {
        assert_says(
            Shell::on(&warehouse).run("undo empty").exits(2).err,
            "nothing that can be brought back",
        );
    }

    let before = warehouse.partition_ids();
    let gone = job(
        "gone",
        json!({"recover": {"partitions": [{"name": "old", "id": 5}], "replace": true}}),
    );
    assert_says(gone.wait_phase("Failed").condition("Ready").message, "is not in the recycle bin");
    assert_eq!(warehouse.partition_ids(), before);
}

#[test]
fn an_undo_that_a_rewrite_has_made_impossible_leaves_the_present_partition_in_place() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let changes = json!([{"truncate": {"partitions": ["old"]}}]);
    let spec = json!({"tableRef": {"name": "orders"}, "changes": changes});
    let approve = |job: &Resource| {
        job.edit(json!({"approve": job.wait_phase("AwaitingApproval")["status"]["digest"]}))
    };
    let truncate = warehouse.apply("AlterJob", "empty", &spec);
    approve(&truncate);
    truncate.wait_phase("Finished");
    orders.edit(json!({"rollups": [{"name": "by_id", "columns": ["id"]}]}));
    orders.wait_ready();
    let ids = warehouse.partition_ids();

    let undo = undo(&warehouse, "empty");
    approve(&undo);
    assert_says(undo.wait_phase("Failed").condition("Ready").message, "has been put back");
    assert_eq!(warehouse.partition_ids(), ids);
    orders.wait_ready();
}

#[test]
fn no_recovery_is_offered_after_a_rewrite() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    drop_old(&orders);
    orders.edit(json!({"rollups": [{"name": "by_id", "columns": ["id"]}]}));
    orders.wait_ready();
    orders.edit(with_old(json!({"name": "old", "to": "2026-01-01"})));
    let message = orders.wait_for("Stalled", "PartitionVanished");
    assert!(!message.contains("approve="), "{message}");
}

#[test]
fn undo_brings_back_a_table_that_someone_dropped_or_that_went_with_its_resource() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop"}));
    let id = orders.wait_ready().table_id();
    warehouse.doris.sql("DROP TABLE shop.orders");
    orders.wait_for("Stalled", "TableVanished");
    undo(&warehouse, "table/orders").wait_phase("Finished");
    assert_eq!(orders.wait_ready().table_id(), id);

    orders.delete();
    orders.wait_gone();
    let orders = warehouse.table("orders", json!({"management": "Adopt"}));
    orders.wait_for("Reconciling", "TableNotFound");
    undo(&warehouse, &format!("table/orders --table-id {id}")).wait_phase("Finished");
    assert_eq!(orders.wait_ready().table_id(), id);
}

#[test]
fn undo_says_where_to_find_the_id_that_a_restored_table_lacks() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let id = orders.get().table_id();
    warehouse.bed.kill_operator();
    warehouse.doris.sql("DROP TABLE shop.orders");
    orders.restore_from_backup();
    warehouse.bed.start_operator();
    assert_says(orders.wait_for("Stalled", "TableVanished"), "unless it was never made");
    let refusal = Shell::on(&warehouse).run("undo table/orders").exits(2).err;
    assert_says(refusal, "SHOW CATALOG RECYCLE BIN");
    undo(&warehouse, &format!("table/orders --table-id {id}")).wait_phase("Finished");
    assert_eq!(orders.wait_ready().table_id(), id);
}
