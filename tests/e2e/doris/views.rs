//! A change that would break a view waits for approval.

use serde_json::json;

use super::{Warehouse, columns, table};
use crate::{
    cli::{Shell, manifest},
    scene::assert_says,
};

#[test]
fn a_rename_that_breaks_a_view_names_it_and_waits() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    warehouse.doris.sql("CREATE VIEW shop.notes AS SELECT id, note FROM shop.orders");
    warehouse.doris.sql("CREATE VIEW shop.ids AS SELECT id FROM shop.notes");
    let unused = json!({"name": "count", "type": "INT", "previousName": "n"});
    orders.edit(json!({"columns": columns(json!([unused]))}));
    orders.wait_ready();

    let used = json!({"name": "remark", "type": "VARCHAR(32)", "previousName": "note"});
    let edit = json!({"columns": columns(json!([unused, used]))});
    let file = manifest("Table", "orders", table(edit.clone())).to_string();
    let plan =
        Shell::on(&warehouse).feed("plan -f - -o json", file).exits(1).json()["plans"][0].take();
    assert_eq!(plan["steps"][0]["note"], "it breaks view shop.ids, view shop.notes");
    orders.edit(edit);
    assert_says(orders.wait_for("Reconciling", "AwaitingApproval"), "view shop.notes");
    assert_eq!(warehouse.ran("RENAME COLUMN"), 1);
    orders.annotate("approve", plan["digest"].as_str().unwrap());
    orders.wait_ready();
    assert_eq!(warehouse.ran("RENAME COLUMN"), 2);

    orders.edit(json!({"name": "sales"}));
    assert_says(orders.wait_for("Reconciling", "AwaitingApproval"), "breaks views by");
}
