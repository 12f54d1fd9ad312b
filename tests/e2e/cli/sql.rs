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
