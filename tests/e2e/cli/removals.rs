//! `plan` shows what sends no ALTER: policies, Engines, and Tables that the files no longer have.

use serde_json::{Value, json};

use super::{Shell, assert_snapshot, manifest};
use crate::{
    doris::{self, Warehouse},
    scene::{assert_says, merged},
};

fn table(name: &str, changes: Value) -> String {
    format!("{}\n", manifest("Table", name, doris::table(changes)))
}

#[test]
fn it_says_which_tables_a_prune_would_drop_and_the_prune_drops_just_those() {
    let warehouse = Warehouse::new();
    let dropping = json!({"deletionPolicy": "Drop"});
    let tables = [
        ("orders", json!({})),
        ("kept", json!({})),
        ("doomed", dropping.clone()),
        ("renamed", dropping.clone()),
    ];
    let resources = tables.clone().map(|(name, changes)| warehouse.table(name, changes));
    resources.iter().for_each(|table| _ = table.wait_ready());
    warehouse.doris.sql("CREATE VIEW shop.report AS SELECT id FROM shop.doomed");
    let engine = |changes| {
        manifest("Engine", "doris", merged(warehouse.engine.get()["spec"].clone(), changes))
    };
    let before = tables.map(|(name, changes)| table(name, changes)).concat()
        + &engine(json!({})).to_string();
    let after = [
        table("orders", json!({"deletionPolicy": "Drop", "management": "Adopt"})),
        engine(json!({"repair": "Cluster"})).to_string(),
    ]
    .concat();
    let heir = table("heir", json!({"name": "renamed"}));

    let shells = [Shell::on(&warehouse), Shell::at_doris(&warehouse)];
    for shell in &shells {
        shell.write("before.json", &before);
        shell.write("after.json", format!("{after}{heir}"));
        shell.run("plan -f before.json --base before.json").exits(0);
    }
    let pruned = shells[0].run("plan -f after.json --prune").out;
    assert_snapshot("plan-prune.txt", &pruned);
    for shell in &shells {
        assert_eq!(shell.run("plan -f after.json --base before.json").out, pruned);
    }
    assert!(!shells[0].run("plan -f after.json --prune -l team=other").out.contains("deleted"));
    assert_says(
        shells[0].feed("plan -f - --base before.json", "").exits(1).out,
        "It drops 2 tables",
    );

    warehouse.kubernetes().try_apply(&heir).unwrap();
    warehouse.kubernetes().kubectl(&[
        "delete",
        "--wait=false",
        "table",
        "kept",
        "doomed",
        "renamed",
    ]);
    resources[2].wait_gone();
    resources[3].wait_for("Reconciling", "DropHeld");
    assert_eq!(
        ["kept", "doomed", "renamed"].map(|name| warehouse.doris.table_id(name).is_some()),
        [true, false, true]
    );
}
