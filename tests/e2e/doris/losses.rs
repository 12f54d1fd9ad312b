//! What Doris would lose waits for an approval of its own, and what it has lost is not made anew.

use serde_json::{Value, json};

use super::{Warehouse, columns};
use crate::scene::{approve, asked_for, assert_says};

fn keeping(days: Value) -> Value {
    json!({"partitioning": {"partitions": null, "auto": {"unit": "Day", "retention": days}}})
}

#[test]
fn the_same_cut_in_retention_asks_again_and_its_revert_ends_it() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", keeping(json!(365)));
    orders.wait_ready();
    for _ in 0..2 {
        orders.edit(keeping(json!(7)));
        assert_says(approve(&orders), "from before the last 7 days");
        orders.edit(keeping(json!(365)));
        orders.wait_ready();
    }
    orders.edit(keeping(json!(7)));
    approve(&orders);
    orders.edit(json!({"comment": "a later edit"}));
    orders.wait_ready();

    warehouse.doris.sql(r#"ALTER TABLE shop.orders SET ("dynamic_partition.start" = "-365")"#);
    orders.wait_for("Reconciling", "AwaitingApproval");
    assert_eq!(warehouse.ran(r#""-7""#), 3);
    orders.edit(keeping(Value::Null));
    orders.wait_ready();
    assert_says(warehouse.show_create("orders"), r#""dynamic_partition.start" = "-2147483648""#);
}

#[test]
fn fewer_replicas_another_unit_and_a_replaced_index_each_need_approval() {
    let warehouse = Warehouse::new();
    let indexed = |column| json!({"indexes": [{"name": "i", "columns": [column]}]});
    let orders =
        warehouse.table("orders", crate::scene::merged(keeping(Value::Null), indexed("n")));
    orders.wait_ready();
    for (edit, loss) in [
        (json!({"replicas": 2}), "all but 2 of the 3 copies"),
        (json!({"partitioning": {"auto": {"unit": "Month"}}}), "will have no partition"),
        (indexed("note"), "for good if that fails"),
    ] {
        orders.edit(edit);
        assert_says(approve(&orders), loss);
    }
}

#[test]
fn a_partition_or_column_that_has_gone_stalls_the_table_until_it_is_back() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    warehouse.doris.sql("ALTER TABLE shop.orders RENAME COLUMN note memo");
    assert_says(orders.wait_for("Stalled", "ColumnVanished"), "rename it back");
    warehouse.doris.sql("ALTER TABLE shop.orders RENAME COLUMN memo note");
    orders.wait_ready();

    warehouse.doris.sql("ALTER TABLE shop.orders DROP PARTITION old");
    let message = orders.wait_for("Stalled", "PartitionVanished");
    assert_says(message, "RECOVER PARTITION `old` FROM `shop`.`orders`");
    assert_eq!(warehouse.ran("ALTER"), 0);
}

#[test]
fn the_revert_of_a_drop_and_its_tidying_makes_no_empty_column() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    orders.edit(json!({"columns": columns(json!([{"name": "note", "absent": true}]))}));
    approve(&orders);
    let mut tidied = columns(json!([]));
    tidied.as_array_mut().unwrap().retain(|column| column["name"] != "note");
    orders.edit(json!({"columns": tidied}));
    orders.wait_ready();
    orders.edit(json!({"columns": columns(json!([]))}));
    let message = orders.wait_for("Stalled", "ColumnVanished");
    orders.annotate("forget", asked_for(&message, "forget"));
    orders.wait_ready();
    assert_eq!(warehouse.ran("ADD COLUMN"), 1);
}

#[test]
fn a_partition_that_is_too_old_holds_nothing_up_and_is_made_once_it_can_be_kept() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", keeping(json!(7)));
    orders.wait_ready();
    let old = json!([{"name": "old", "from": "2020-01-01", "to": "2020-02-01"}]);
    orders.edit(json!({"comment": "later", "partitioning": {"partitions": old}}));
    orders.wait_ready();
    assert_says(orders.wait_for("Drifted", "Undeclared"), "too short for partition old");
    assert_eq!((warehouse.ran("MODIFY COMMENT"), warehouse.ran("ADD PARTITION")), (1, 0));
    orders.edit(json!({"partitioning": {"auto": {"retention": 9999}}}));
    orders.wait_ready();
    assert_eq!(warehouse.ran("ADD PARTITION"), 1);
}

#[test]
fn a_boolean_is_not_sent_for_a_text_column_but_one_that_is_there_stays() {
    let warehouse = Warehouse::new();
    let flagged = |value| {
        let flag = json!({"name": "flag", "type": "VARCHAR(8)", "default": {"value": value}});
        json!({"columns": columns(json!([flag]))})
    };
    let orders = warehouse.table("orders", flagged(json!(false)));
    assert_says(orders.wait_for("Stalled", "InvalidSpec"), "put that value in quotes");
    assert_eq!(warehouse.ran("CREATE"), 0);
    for value in [json!("false"), json!(false)] {
        orders.edit(flagged(value));
        orders.wait_ready();
    }
    let number = json!({"name": "code", "type": "STRING", "default": {"value": 1000}});
    warehouse.job("number", json!([{"addColumn": number}])).wait_for("Stalled", "InvalidSpec");
}

#[test]
fn a_decimal_that_json_may_have_rounded_is_not_sent() {
    let warehouse = Warehouse::new();
    let default = json!({"value": 12_345_678_901_234_568_u64});
    let price = json!({"name": "price", "type": "DECIMAL(30,10)", "default": default});
    let orders = warehouse.table("orders", json!({"columns": columns(json!([price]))}));
    assert_says(orders.wait_for("Stalled", "InvalidSpec"), "put that value in quotes");
}
