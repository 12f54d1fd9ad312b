//! `import`, `validate` and `plan` read CREATE TABLE statements.

use serde_json::json;

use super::{Shell, assert_snapshot, statements};
use crate::{doris::Warehouse, scene::assert_says};

const DORIS: &str = include_str!("../sql/doris.sql");

#[test]
fn a_script_gives_the_same_tables_however_it_is_saved() {
    let shell = Shell::new();
    shell.write("schema/shop.sql", DORIS);
    let ran = shell.run("import -f schema --dialect doris --engine warehouse").exits(0);
    assert_snapshot("import-sql.txt", &format!("{}{}", ran.err, ran.out));
    let wide = format!("\u{feff}{DORIS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [DORIS.replace('\n', "\r\n"), DORIS.replace('\n', "\r"), format!("\u{feff}{DORIS}")];
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        assert_eq!(
            shell.feed("import -f - --dialect doris --engine warehouse", bytes).exits(0).out,
            ran.out
        );
    }
    assert_eq!(
        shell.run("validate -f schema --dialect doris").exits(0).out,
        "No problems in 2 resources.\n"
    );
    assert_says(shell.run("validate -f schema").exits(2).err, "pass --dialect");
}

#[test]
fn what_a_table_cannot_hold_is_an_error_with_its_place_and_the_rest_is_imported() {
    let shell = Shell::new();
    shell.write(
        "a.sql",
        "CREATE TABLE good (id INT);\n\
         CREATE TABLE meta (id INT,\n  ts TIMESTAMP(3) METADATA);\n\
         CREATE TABLE typo (url STRING, host AS PARSE_URL(ulr, 'HOST'));\n\
         CREATE TABLE ttl (id INT) WITH ('table.log.ttl' = '4 weeks');\n\
         CREATE TABLE copy LIKE good; CREATE TABLE filled AS SELECT 1;\n\
         CREATE TABLE later (id INT); ALTER TABLE later ADD x INT;\n\
         CREATE TABLE topic (id INT) WITH ('connector' = 'kafka');\n\
         CREATE DATABASE other CREATE TABLE hidden (id INT);\n\
         CRATE TABLE slip (id INT);",
    );
    let ran = shell.run("import -f a.sql --dialect fluss --database web").exits(1);
    assert_snapshot("import-sql-errors.txt", &format!("{}{}", ran.err, ran.out));
}

#[test]
fn no_other_statement_stands_in_for_one_that_is_refused() {
    let shell = Shell::new();
    let import = |script: &str| {
        let script = format!("{script}; CREATE TABLE good (id INT)");
        shell.feed("import -f - --dialect fluss --database web", script.into_bytes())
    };
    let only_good = import("").exits(0).out;
    for script in [
        "CREATE TABLE t (ts TIMESTAMP(3) METADATA); CREATE TABLE IF NOT EXISTS t (z INT)",
        "CREATE TABLE t LIKE unknown; CREATE TABLE IF NOT EXISTS t (z INT)",
        "CREATE TABLE t (z INT); CREATE TABLE t (ts TIMESTAMP(3) METADATA)",
        "CREATE TABLE t (z INT); CREATE OR REPLACE TABLE t AS SELECT 1",
    ] {
        assert_eq!(import(script).exits(1).out, only_good, "{script}");
    }
}

#[test]
fn a_statement_is_planned_as_an_edit_of_the_table_that_owns_its_table() {
    let warehouse = Warehouse::new();
    let shell = Shell::on(&warehouse);
    shell.write("shop.sql", DORIS);
    assert_says(shell.run("plan -f shop.sql").exits(1).out, "Plan: 2 to create.");
    let tables = shell.run("import -f shop.sql --dialect doris").exits(0).out;
    warehouse
        .kubernetes()
        .try_apply(&tables.replace("  name: daily-totals", "  name: totals"))
        .unwrap();
    let totals = warehouse.kubernetes().resource("Table", "default", "totals");
    totals.edit(json!({"deletionPolicy": "Drop"}));
    warehouse.kubernetes().kubectl(&["wait", "--for=condition=Ready", "tables", "--all"]);
    assert_eq!(shell.run("plan -f shop.sql --prune").exits(0).out, "No changes to 2 tables.\n");

    shell.write(
        "shop.sql",
        DORIS.replace("    note   varchar", "    coupon int,\n    note   varchar"),
    );
    let plans = shell.run("plan -f shop.sql -o json").exits(1).json();
    assert_eq!(
        statements(&plans["plans"][1]),
        ["ALTER TABLE `shop`.`orders` ADD COLUMN `coupon` INT NULL AFTER `total`"]
    );
}

#[test]
fn migrations_are_read_in_their_order_and_without_what_undoes_them() {
    let shell = Shell::new();
    let import = || shell.run("import -f db --dialect fluss --database d");
    shell.write("db/V2_t.sql", "CREATE TABLE t (old INT);\n-- +goose Down\nDROP TABLE t;");
    shell.write(
        "db/V10_t.sql",
        "DROP TABLE t; CREATE TABLE t (new INT);\n-- +goose Down\nDROP TABLE t;",
    );
    assert_says(import().exits(0).out, "name: new");
    shell.write("db/V1_u.sql", "ALTER TABLE u ADD late INT;");
    shell.write("db/V3_u.sql", "CREATE TABLE u (id INT);");
    assert_says(import().exits(1).err, "table d.u is also changed at db/V1_u.sql:1:1");
}

#[test]
fn what_doris_would_refuse_is_found_offline() {
    for (columns, rest, cause) in [
        ("k STRING", "UNIQUE KEY (k) DISTRIBUTED BY HASH (k)", "use VARCHAR"),
        ("k INT, v INT DEFAULT 'abc'", "", "does not fit INT"),
        ("k INT, v DATETIME(3) DEFAULT CURRENT_TIMESTAMP(6)", "", "does not fit DATETIME(3)"),
        ("k INT AUTO_INCREMENT", "", "needs a BIGINT"),
        ("k INT, INDEX i (k) USING NGRAM_BF", "", "it is for text"),
        ("k INT, v INT", "UNIQUE KEY (k) DISTRIBUTED BY HASH (v)", "must be in the table's key"),
        ("k INT", "PROPERTIES ('compresion' = 'zstd')", "did you mean compression?"),
        ("k INT", "PROPERTIES ('bloom_filter_columns' = 'nope')", "no column \"nope\""),
        (
            "k DATE",
            "PARTITION BY RANGE (k) (PARTITION a VALUES LESS THAN ('2026-02-30'))",
            "calendar has no",
        ),
        (
            "k INT",
            "PARTITION BY RANGE (k) (PARTITION a VALUES [(1), (5)), PARTITION b VALUES [(4), (9)))",
            "same values as partition \"a\"",
        ),
    ] {
        let shell = Shell::new();
        shell.write("a.sql", format!("CREATE TABLE d.t ({columns}) {rest}"));
        assert_says(shell.run("validate -f a.sql --dialect doris").exits(1).out, cause);
    }
}

#[test]
fn two_tables_cannot_own_one_table() {
    let table =
        |name| super::manifest("Table", name, crate::scene::table(json!({"name": "orders"})));
    let ran =
        Shell::new().feed("validate --dialect fluss -f -", format!("{}{}", table("a"), table("b")));
    assert_says(ran.exits(1).out, "Table a names table shop.orders too");
}
