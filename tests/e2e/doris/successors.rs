//! A table keeps the order of its spec, and gives way to a successor where it cannot be changed.

use serde_json::json;

use super::{Warehouse, columns, table};
use crate::{
    cli::{Shell, manifest},
    scene::{asked_for, assert_says},
};

#[test]
fn a_column_is_added_where_it_stands_and_another_order_is_only_shown() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let mut wanted = columns(json!([{"name": "last", "type": "INT"}])).as_array().unwrap().clone();
    wanted.insert(3, json!({"name": "middle", "type": "INT"}));
    wanted.insert(0, json!({"name": "first", "type": "INT"}));
    orders.edit(json!({"columns": wanted}));
    let fresh = warehouse.table("fresh", json!({"columns": wanted}));
    assert!(!orders.wait_ready().is("Drifted") && !fresh.wait_ready().is("Drifted"));
    let order = |name| warehouse.cells(&format!("DESC shop.{name}"), "Field");
    assert_eq!(order("orders"), ["day", "id", "first", "note", "middle", "n", "last"]);
    assert_eq!(order("fresh"), order("orders"));

    wanted.swap(5, 6);
    orders.edit(json!({"columns": wanted}));
    assert_says(
        orders.wait_ready().condition("Drifted").message,
        r#"column "last" comes after "n""#,
    );
}

#[test]
fn the_route_that_plan_gives_ends_with_the_edit_in_place() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop"}));
    orders.wait_ready();
    let edit = json!({"bucketKey": ["day"], "deletionPolicy": "Drop"});
    let file = manifest("Table", "orders", table(edit.clone())).to_string();
    let shell = Shell::on(&warehouse);
    let route =
        shell.feed("plan -f - -o json", &file).exits(2).json()["plans"][0]["successor"].take();
    let sql = |step: usize| route[step]["sql"].as_str().unwrap();

    warehouse.kubernetes().try_apply(route[0]["manifest"].as_str().unwrap()).unwrap();
    let successor = warehouse.kubernetes().resource("Table", "default", "orders-v2");
    let id = successor.wait_ready().table_id();
    // No backend here holds rows, but a real frontend can plan the copy.
    if warehouse.doris.is_real() {
        warehouse.doris.sql(&format!("EXPLAIN {}", sql(1)));
    }
    successor.delete();
    successor.wait_gone();
    orders.edit(json!({"suspend": true}));
    orders.wait_ready();
    warehouse.doris.sql(sql(2));
    orders.edit(json!({"bucketKey": ["day"], "suspend": null}));
    orders.annotate("forget", asked_for(&orders.wait_for("Stalled", "TableReplaced"), "forget"));
    assert_eq!(orders.wait_ready().table_id(), id);
    warehouse.doris.sql(sql(4));
    shell.feed("plan -f -", &file).exits(0);
}

#[test]
fn two_declared_tables_that_are_swapped_each_take_the_table_that_has_their_name() {
    let warehouse = Warehouse::new();
    let tables = ["orders", "staging"].map(|name| warehouse.table(name, json!({})));
    let mut ids = tables.each_ref().map(|table| table.wait_ready().table_id());
    for _ in 0..2 {
        warehouse.doris.sql("ALTER TABLE shop.orders REPLACE WITH TABLE staging");
        ids.reverse();
        for (table, id) in tables.iter().zip(ids) {
            table.wait("holds the other table", |it| it.is("Ready") && it.table_id() == id);
        }
    }
}
