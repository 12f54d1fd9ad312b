//! Every shape of table is created so that the next plan is empty.

use serde_json::{Value, json};

use super::{Warehouse, columns};
use crate::{cli::assert_round_trip, scene::assert_says};

/// Ready, with nothing left to change or to report, and gives SHOW CREATE TABLE.
#[track_caller]
fn created(warehouse: &Warehouse, name: &str, changes: Value) -> String {
    let ready = warehouse.table(name, changes).wait_ready();
    assert_eq!(
        ready.condition("Drifted").reason,
        "MatchesSpec",
        "{:?}",
        ready.condition("Drifted")
    );
    assert_eq!(warehouse.doris.table_id(name), Some(ready.table_id()));
    assert_eq!(warehouse.ran("ALTER"), 0);
    warehouse.show_create(name)
}

#[test]
fn the_three_key_models_with_defaults_aggregates_indexes_and_rollups() {
    let warehouse = Warehouse::new();
    let unique = json!({
        "comment": "it's 表",
        "columns": [
            {"name": "note", "type": "VARCHAR(32)", "default": {"value": "it's"}, "comment": "say \"hi\""},
            {"name": "id", "type": "BIGINT"},
            {"name": "made", "type": "DATETIME", "default": {"function": "CURRENT_TIMESTAMP(0)"}},
            {"name": "serial", "type": "BIGINT", "autoIncrement": true},
            {"name": "price", "type": "DECIMAL(10,2)", "nullable": false, "default": {"value": "1.50"}},
            {"name": "at", "type": "DATETIME(3)", "default": {"function": "current_timestamp(3)"},
             "onUpdate": "CURRENT_TIMESTAMP(3)"},
        ],
        "duplicateKey": null, "primaryKey": ["id"], "clusterKey": ["note"],
        "partitioning": null, "bucketKey": null, "replicas": 2,
        "indexes": [{"name": "by_note", "columns": ["note"], "properties": {"parser": "english"}}],
        "properties": {"compression": "lz4", "disable_auto_compaction": false, "bloom_filter_columns": "note,id"},
    });
    let text = created(&warehouse, "unique", unique);
    for phrase in [
        "UNIQUE KEY(`id`)",
        "DEFAULT \"it's\"",
        "AUTO_INCREMENT",
        "ON UPDATE CURRENT_TIMESTAMP(3)",
        "INDEX by_note",
        "COMMENT 'it's 表 [tablekeeper.dev/owner 2 ",
        " default unique ",
        "tag.location.default: 2",
    ] {
        assert_says(&text, phrase);
    }

    let totals = json!({
        "columns": [
            {"name": "id", "type": "BIGINT"},
            {"name": "city", "type": "VARCHAR(16)"},
            {"name": "total", "type": "BIGINT", "aggregate": "sum", "default": {"value": 0}},
            {"name": "users", "type": "BITMAP", "aggregate": "bitmap_union"},
            {"name": "sketch", "type": "HLL", "aggregate": "HLL_UNION"},
        ],
        "duplicateKey": null, "aggregateKey": ["id", "city"], "partitioning": null,
        "rollups": [{"name": "by_city", "columns": ["city", "total"]}],
    });
    assert_says(created(&warehouse, "totals", totals), "`total` bigint SUM");

    let bare = json!({"duplicateKey": null, "partitioning": null, "bucketKey": null, "buckets": "Auto", "replicas": null});
    assert_says(created(&warehouse, "bare", bare), "DISTRIBUTED BY RANDOM BUCKETS AUTO");
    assert_round_trip(&warehouse, "doris");
}

#[test]
fn every_column_type() {
    let warehouse = Warehouse::new();
    let types = "BOOLEAN;TINYINT;SMALLINT;INTEGER;INT(11);BIGINT;LARGEINT;FLOAT;DOUBLE;DECIMAL;DECIMALV3(9,3);\
        DATEV2;DATETIME;DATETIME(6);TIMESTAMPTZ(3);CHAR;CHAR(8);VARCHAR;varchar(255);STRING;TEXT;IPV4;IPV6;\
        JSONB;VARIANT;BITMAP;HLL;ARRAY<ARRAY<DECIMAL(20,3)>>;MAP<VARCHAR(8),ARRAY<DATETIME>>;\
        STRUCT<Price:DECIMAL(9,2),`select`:DATE>";
    let extra = types
        .split(';')
        .enumerate()
        .map(|(n, kind)| json!({"name": format!("c{n}"), "type": kind}));
    let text = created(&warehouse, "types", json!({"columns": columns(extra.collect())}));
    assert_says(text, "`c29` struct<price:decimal(9,2),select:date>");
    assert_round_trip(&warehouse, "doris");
}

#[test]
fn range_list_automatic_and_dynamic_partitions() {
    let warehouse = Warehouse::new();
    let key = json!(["day", "id", "note"]);
    for (name, partitioning, phrase) in [
        (
            "ranges",
            json!({"columns": ["day", "id"], "partitions": [
                {"name": "a", "to": ["2026-01-01", 100]},
                {"name": "b", "from": ["2026-06-01", 0], "to": ["2026-07-01"]},
            ]}),
            r#"[('2026-06-01', "0"), ('2026-07-01'"#,
        ),
        ("open", json!({"partitions": [{"name": "rest", "from": "2026-01-01"}]}), "(MAXVALUE)"),
        (
            "lists",
            json!({"columns": ["note"], "partitions": [{"name": "north", "in": ["Oslo, N", "Riga (L)"]}]}),
            r#"VALUES IN ("Oslo, N","Riga (L)")"#,
        ),
        (
            "pairs",
            json!({"columns": ["id", "note"], "partitions": [{"name": "p", "in": [[1, "a"], [2, "b"]]}]}),
            r#"(("1", "a"),("2", "b"))"#,
        ),
        (
            "monthly",
            json!({"partitions": null, "auto": {"onWrite": true, "unit": "Month", "retention": 12}}),
            "AUTO PARTITION BY RANGE (date_trunc(`day`, 'month'))",
        ),
        (
            "by_value",
            json!({"columns": ["note"], "partitions": null, "auto": {"onWrite": true}}),
            "AUTO PARTITION BY LIST",
        ),
        (
            "daily",
            json!({"partitions": null, "auto": {"unit": "Day", "precreate": 2, "retention": 7}}),
            r#""dynamic_partition.start" = "-7""#,
        ),
    ] {
        let spec = json!({"name": name, "duplicateKey": key, "partitioning": partitioning});
        let ready = warehouse.table(&name.replace('_', "-"), spec).wait_ready();
        assert_eq!(ready.condition("Drifted").reason, "MatchesSpec", "{name}");
        assert_says(warehouse.show_create(name), phrase);
    }
    assert_eq!(warehouse.ran("ALTER"), 0);
    assert_round_trip(&warehouse, "doris");
}

#[test]
fn an_adopted_table_keeps_its_comment_and_then_causes_no_writes() {
    let warehouse = Warehouse::new();
    warehouse.create_orders();
    warehouse.doris.sql(r#"ALTER TABLE shop.orders MODIFY COMMENT "Theirs""#);
    let spelled_otherwise =
        columns(json!([{"name": "NOTE", "type": "varchar(32)", "previousName": "note"}]));
    let orders = warehouse.table("orders", json!({"columns": spelled_otherwise}));
    let ready = orders.wait_ready();
    assert_eq!(ready["status"]["buckets"], json!({"total": 2, "active": 2}));
    assert_says(warehouse.show_create("orders"), "COMMENT 'Theirs [tablekeeper.dev/owner 2 ");
    assert_eq!(warehouse.engine.wait_ready()["status"]["serverCount"], 3);
    orders.wait_event("Adopted");
    warehouse.engine.wait_event("Connected");

    let writes = || (warehouse.kubernetes().operator_writes(), warehouse.doris.changes());
    let before = writes();
    assert_eq!(before.1.len(), 1);
    orders.annotate("poke", "reconcile again");
    warehouse.wait_for_more("tablet_health", 6);
    assert_eq!(writes(), before);
}

#[test]
fn a_drop_goes_to_the_recycle_bin_and_says_how_to_undo_it() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop"}));
    let id = orders.wait_ready().table_id();
    orders.delete();
    orders.wait_gone();
    assert_eq!(warehouse.doris.table_id("orders"), None);

    let event = orders.wait_event("Dropped");
    warehouse.doris.sql(event.split_once("to undo, run ").unwrap().1);
    assert_eq!(warehouse.doris.table_id("orders"), Some(id));
}
