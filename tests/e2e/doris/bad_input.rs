//! A user's text stays data, or is refused by name.

use serde_json::json;

use super::{Warehouse, columns, table};
use crate::scene::assert_says;

#[test]
fn text_that_looks_like_sql_is_stored_as_text() {
    let warehouse = Warehouse::new();
    warehouse.orders();
    let (single, double) =
        ("x'); DROP TABLE shop.orders; -- ", "x\"); DROP TABLE shop.orders; /* ");
    let spec = |first: &str, second: &str| {
        json!({
            "comment": first,
            "columns": columns(json!([
                {"name": "a b; --", "type": "VARCHAR(64)", "default": {"value": single}, "comment": second},
                {"name": "select", "type": "VARCHAR(64)", "default": {"value": double}, "comment": first},
            ])),
        })
    };
    let hostile = warehouse.table("hostile", spec(single, double));
    hostile.wait_ready();
    hostile.edit(spec(double, single));
    hostile.wait_ready();
    let cells =
        |column| warehouse.cells("SHOW FULL COLUMNS FROM shop.hostile", column).split_off(4);
    assert_eq!(cells("Default"), [single, double]);
    assert_eq!(cells("Comment"), [single, double]);
    assert!(warehouse.doris.table_id("orders").is_some());
}

#[test]
fn what_doris_cannot_keep_or_refuses_stalls_until_it_is_fixed() {
    let warehouse = Warehouse::new();
    let column = |column| json!({"columns": columns(json!([column]))});
    let cases = [
        (
            json!({"comment": "back\\slash"}),
            "InvalidSpec",
            "spec.comment: Doris cannot keep a backslash",
        ),
        (json!({"comment": "[tablekeeper.dev/owner 1]"}), "InvalidSpec", "owner marker"),
        (json!({"name": "a`b"}), "InvalidSpec", "spec.name"),
        (
            column(json!({"name": "x", "type": "STRING", "default": {"value": "'\""}})),
            "InvalidSpec",
            "spec.columns[x]",
        ),
        (column(json!({"name": "x", "type": "INT) --"})), "InvalidSpec", "spec.columns[x]"),
        (
            column(json!({"name": "x", "type": "DATE", "default": {"function": "now(); --"}})),
            "InvalidSpec",
            "no function",
        ),
        (column(json!({"name": "ID", "type": "INT"})), "InvalidSpec", "letter case"),
        (
            json!({"partitioning": {"partitions": [{"name": "p", "to": "1\")"}]}}),
            "InvalidSpec",
            "partitions[p]",
        ),
        (
            json!({"indexes": [{"name": "i", "columns": ["n"], "type": "X; --"}]}),
            "InvalidSpec",
            "no index type",
        ),
        (
            json!({"partitioning": {"partitions": [{"name": "p", "to": 20260101}]}}),
            "InvalidSpec",
            "in the form 2026-01-31",
        ),
        (
            json!({"properties": {"storage_cooldown_time": "x"}}),
            "InvalidSpec",
            "would not report it",
        ),
        (json!({"properties": {"a": "\""}}), "InvalidSpec", "spec.properties[a]"),
        (json!({"properties": {"replication_num": 1}}), "InvalidSpec", "use spec.replicas"),
        (json!({"properties": {"owner": "me"}}), "EngineRefused", "Unknown properties: {owner=me}"),
    ];
    for (number, (changes, reason, cause)) in cases.into_iter().enumerate() {
        let name = format!("bad-{number}");
        assert_says(warehouse.table(&name, changes).wait_for("Stalled", reason), cause);
    }
    assert_eq!(warehouse.ran("CREATE TABLE"), 0);
    warehouse.apply("Table", "bad-13", &table(json!({}))).wait_ready();

    warehouse.orders();
    let job = warehouse.job(
        "bad",
        json!([{"addColumn": {"name": "a`; DROP TABLE shop.orders; --", "type": "INT"}}]),
    );
    assert_says(job.wait_for("Stalled", "Impossible"), "Doris cannot keep `");
}

#[test]
fn a_comment_that_cannot_be_written_back_is_kept_and_its_table_unmarked() {
    let warehouse = Warehouse::new();
    warehouse.create_orders();
    warehouse.doris.sql(r"ALTER TABLE shop.orders MODIFY COMMENT 'a\\b'");
    let orders = warehouse.orders();
    assert_says(orders.get().condition("Drifted").message, "no owner marker");
    assert_eq!(warehouse.ran("ALTER"), 0);

    orders.edit(json!({"comment": "plain"}));
    orders.wait_event("Adopted");
    assert_says(warehouse.show_create("orders"), "COMMENT 'plain [tablekeeper.dev/owner ");
}
