//! `import`: what it writes can be applied, and then changes nothing.

use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use testbed::{Call, Doris, TestEnv};

use super::{Shell, assert_snapshot};
use crate::{
    doris::Warehouse,
    scene::{Scene, assert_says, descriptor, merged, path},
};

/// A clause that the stand-in lacks, and the partitions that the real frontend made of it.
const STEPPED: (&str, &str) = (
    r#"FROM ("2026-01-01") TO ("2026-03-01") INTERVAL 1 MONTH"#,
    "PARTITION p_202601 VALUES [('2026-01-01'), ('2026-02-01')), \
     PARTITION p_202602 VALUES [('2026-02-01'), ('2026-03-01'))",
);

/// Forgets every Table and marker, then imports, applies and plans. Gives what `import` warned of.
#[track_caller]
pub fn assert_round_trip(bed: &TestEnv, engine: &str) -> String {
    let (shell, kubernetes) = (Shell::on(bed), bed.kubernetes());
    shell.run("release --all --yes").exits(0);
    kubernetes.kubectl(&["delete", "tables,alterjobs", "--all"]);
    let import = format!("import shop --engine {engine}");
    let (before, warnings) =
        (shell.run(&import).exits(0).out, shell.run(&format!("{import} -d tables")).exits(0).err);
    let spec = kubernetes.resource("Engine", "default", engine).get()["spec"].clone();
    let dialect = if spec["fluss"].is_null() { "doris" } else { "fluss" };
    shell.run(&format!("validate --dialect {dialect} -f tables")).exits(0);
    let folder = shell.folder.join("tables").display().to_string();
    kubernetes.kubectl(&["create", "-f", &folder]);
    testbed::until("every Table is Ready", || {
        let tables = shell.run("status -o json").json()["tables"].take();
        tables
            .as_array()
            .unwrap()
            .iter()
            .all(|table| table["status"]["conditions"][0]["status"] == "True")
    });
    assert_says(shell.run("plan -f tables").exits(0).out, "No changes to");
    assert!(kubernetes.jobs().is_empty());
    assert_eq!(shell.run(&import).out, before);
    warnings
}

#[test]
fn someone_elses_fluss_tables_come_out_clean_and_only_gain_a_marker() {
    let scene = Scene::managed();
    let from_flink = json!({
        "comment": "\u{1b}]0;owned\u{7}",
        "properties": {"table.log.ttl": "36h", "table.merge-engine": "first_row"},
        "custom_properties": {
            "schema.1.name": "twice", "schema.1.expr": "`id` * 2", "schema.1.data-type": "BIGINT",
            "bucket.num": "3", "s3.secret-key": "hunter2", "on": "no",
        },
    });
    scene.client().create("Order_Lines", &merged(descriptor(), from_flink));
    for name in ["a_b", "a-b"] {
        scene.client().create(name, &descriptor());
    }
    let shell = Shell::at_fluss(&scene);
    let ran = shell.run("import shop.Order* --engine streaming").exits(0);
    assert_snapshot("import-fluss.yaml", &ran.out);
    assert_says(&ran.err, "left out property \"s3.secret-key\"");
    assert_eq!(shell.run("import -o json").json()["items"].as_array().unwrap().len(), 3);
    assert_says(shell.run("import shpo").exits(2).err, "did you mean shop?");
    shell.run("import -d out").exits(0);
    assert_eq!(fs::read_dir(shell.folder.join("out")).unwrap().count(), 3);
    assert_says(shell.run("import -d out").exits(2).err, "exists, so nothing was written");
    scene.assert_fluss_untouched();

    let before = scene.client().table("Order_Lines");
    assert_round_trip(&scene, "fluss");
    let mut after = scene.client().table("Order_Lines");
    after.descriptor["custom_properties"]
        .as_object_mut()
        .unwrap()
        .remove("tablekeeper.dev/owner")
        .unwrap();
    assert_eq!(after, before);
    assert_eq!(
        Vec::from_iter(scene.fluss().operator_changes().iter().map(|it| it.call)),
        [Call::OtherDdl; 3]
    );
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn doris_every_table_in_the_recordings_makes_the_round_trip() {
    // One of these tables has a gap in its dynamic partitions, which counts after `repairAfter`.
    let warehouse = Warehouse::on(Doris::start(), json!({"timing": {"repairAfter": "1h"}}));
    warehouse.doris.sql("CREATE DATABASE IF NOT EXISTS shop");
    let name = Regex::new(r"^CREATE TABLE (?:IF NOT EXISTS )?`?\w+`?\.(`?)").unwrap();
    let mut count = 0;
    for file in fs::read_dir(path("tests/testbed/recordings")).unwrap().flatten() {
        let steps: Vec<Value> =
            serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap_or_default();
        let creations =
            steps.iter().filter(|step| step["ok"] == true).filter_map(|step| step["sql"].as_str());
        let is_lone_creation = |sql: &&str| name.is_match(sql) && !sql.contains("; DROP TABLE");
        for statement in creations.filter(is_lone_creation) {
            count += 1;
            let statement = name.replace(statement, format!("CREATE TABLE shop.${{1}}r{count}_"));
            warehouse.doris.sql(&statement.replace(STEPPED.0, STEPPED.1));
        }
    }
    assert!(count > 80, "{count}");
    let warnings = assert_round_trip(&warehouse, "doris");
    println!("{count} tables:\n{warnings}");
    assert_says(&warnings, &format!("Wrote {count} Tables"));
    assert!(warehouse.doris.changes().iter().all(|sql| sql.contains(" MODIFY COMMENT ")));
}

#[test]
fn doris_defaults_are_left_out_and_the_password_can_be_in_a_file() {
    let warehouse = Warehouse::new();
    warehouse.create_orders();
    let shell = Shell::at_doris(&warehouse);
    assert_snapshot("import-doris.yaml", &shell.run("import shop.orders").exits(0).out);

    let (user, password) = warehouse.doris.login();
    let line = format!(
        "import shop --doris {} --user {user} --password-file secret -d a/b",
        warehouse.doris.address()
    );
    let shell = Shell::new();
    shell.write("secret", password + "\r\n");
    shell.run(&line).exits(0);
    assert!(shell.folder.join("a/b/orders.yaml").exists());
}
