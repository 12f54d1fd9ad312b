//! A table keeps the order of its spec, and gives way to a successor where it cannot be changed.

use serde_json::json;

use super::{Warehouse, columns, table};
use crate::{
    cli::{Shell, manifest},
    scene::{asked_for, assert_says},
};

#[test]
fn a_column_is_added_where_it_stands_and_a_new_order_is_made() {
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
    assert!(!orders.wait_ready().is("Drifted"));
    assert_eq!(order("orders")[5..], ["last", "n"]);
}

#[test]
fn a_table_that_never_had_the_order_of_its_spec_only_shows_that() {
    let warehouse = Warehouse::new();
    warehouse.create_orders();
    let mut wanted = columns(json!([])).as_array().unwrap().clone();
    wanted.swap(2, 3);
    let orders = warehouse.table("orders", json!({"columns": wanted}));
    assert_says(
        orders.wait_ready().condition("Drifted").message,
        r#"column "n" comes after "note""#,
    );
}

#[test]
fn the_route_names_what_a_successor_would_lack_and_the_views_that_it_breaks() {
    let warehouse = Warehouse::new();
    let index = json!([{"name": "i", "columns": ["n"]}]);
    let with_default = columns(json!([{"name": "n", "type": "INT", "default": {"value": 7}}]));
    let spec = json!({"columns": with_default, "indexes": index, "properties": {"disable_auto_compaction": true}});
    warehouse.table("orders", spec).wait_ready();
    warehouse.doris.sql("CREATE VIEW shop.notes AS SELECT id, note FROM shop.orders");
    let renamed = columns(json!([{"name": "text", "previousName": "note", "type": "VARCHAR(32)"}]));
    let file =
        manifest("Table", "orders", table(json!({"columns": renamed, "bucketKey": ["day"]})));
    let plan = Shell::on(&warehouse).feed("plan -f -", file.to_string()).exits(2).out;
    for part in [
        r#"property "disable_auto_compaction", index "i""#,
        r#"of column "n""#,
        "breaks view shop.notes",
    ] {
        assert_says(&plan, part);
    }
}

#[test]
fn a_plan_keeps_a_policy_that_an_apply_would_not_take_away() {
    let warehouse = Warehouse::new();
    let file = manifest("Table", "orders", table(json!({}))).to_string();
    warehouse.kubernetes().try_apply(&file).unwrap();
    let patch = r#"{"spec": {"deletionPolicy": "Drop"}}"#;
    warehouse.kubernetes().kubectl(&["patch", "table", "orders", "--type=merge", "-p", patch]);
    let orders = warehouse.kubernetes().resource("Table", "default", "orders");
    orders.wait_ready();
    assert_says(
        Shell::on(&warehouse).feed("plan -f -", &file).exits(0).out,
        "keeps its deletionPolicy",
    );
    warehouse.kubernetes().try_apply(&file).unwrap();
    assert_eq!(orders.get()["spec"]["deletionPolicy"], "Drop");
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
