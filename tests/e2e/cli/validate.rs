//! `validate`, and how files are read.

use serde_json::json;
use testbed::TestEnv;

use super::{Shell, assert_snapshot};
use crate::scene::{PRODUCT, Scene, assert_says};

const ORDERS: &str = "\
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: orders}
spec:
  engineRef: {name: fluss}
  database: shop
  columns:
    - {name: id, type: BIGINT}
    - {name: total, type: \"DECIMAL(12,2)\"}
  buckets: 3
  properties: {level: \"4\", audited: \"true\"}
";

fn with(from: &str, to: &str) -> String {
    assert_says(ORDERS, from);
    ORDERS.replace(from, to)
}

#[test]
fn yaml_as_people_save_it_gives_the_same_plan() {
    let scene = Scene::managed();
    scene.kubernetes().try_apply(ORDERS).unwrap();
    scene.kubernetes().resource("Table", "default", "orders").wait_ready();
    let shell = Shell::at_fluss(&scene);
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\nmode: 0644\n";
    let indented = ORDERS.replace('\n', "\n    ");
    let wide = format!("\u{feff}{ORDERS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        ORDERS.into(),
        ORDERS.replace('\n', "\r\n"),
        format!("\u{feff}{ORDERS}"),
        format!("---\n# nothing\n---\n{other}---\n\u{feff}{ORDERS}...\n---\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n  - {{kind: Secret}}\n  - {indented}"),
        with("- {name: id,", "- &id {name: id,").replace("{name: total,", "{<<: *id, name: total,"),
        with("\"4\", audited: \"true\"", "4, audited: true"),
        with("BIGINT", "bigInt").replace("DECIMAL(12,2)", " decimal ( 12 , 2 ) "),
        with("  buckets: 3\n", "  buckets: 3\n  comment:\n") + "status: {anything: 1}\n",
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        assert_eq!(shell.feed("plan -f -", &bytes).exits(0).out, "No changes to 1 table.\n");
    }
    shell.feed("plan -f -", with("\"4\"", "5")).exits(1);
}

#[test]
fn each_problem_has_its_file_line_field_and_a_suggestion() {
    let shell = Shell::new();
    let named = |name: &str, from: &str, to: &str| {
        with(from, to).replace("{name: orders}", &format!("{{name: {name}}}"))
    };
    let engine = "apiVersion: tablekeeper.dev/v1alpha1\nkind: Engine\nmetadata: {name: fluss}\nspec:\n  fluss: {bootstrap: [a:1]}\n";
    shell.write("shop/engine.yml", engine);
    shell.write("shop/.hidden/a.yaml", "{");
    shell.write("shop/notes.txt", "{");
    shell.write("shop/broken.yaml", "a: 1\n\tb: 2\n");
    shell.write("shop/latin.yaml", b"a: 1\nb: \xe9\n");
    let documents = [
        named("a", "  buckets: 3", "  bukets: 3"),
        named("b", "  buckets: 3", "  buckets: 3\n  buckets: 4"),
        named("c", "BIGINT", "BIGIN"),
        named("d", "name: id", "name: n"),
        named("e", "  buckets: 3", "  primaryKey: [ids]"),
        named("f", "  buckets: 3", "  deletionPolicy: drop"),
        named("g", "\"4\"", "1.10"),
        named("h", ", type: BIGINT", ""),
        named("i", "  database: shop", "  databse: shop"),
        named("j", "kind: Table", "kind: Tabel"),
        named("k", "level", "bucket.num"),
        named("l", "\"4\"", "010"),
        named("My_Table", "3", "3"),
    ];
    shell.write("shop/tables/all.yaml", documents.join("---\n"));
    shell.write("shop/twice.yaml", [ORDERS; 2].join("---\n"));
    assert_snapshot("validate.txt", &shell.run("validate -f shop").exits(1).out);
    let first = &shell.run("validate -f shop/twice.yaml -o json").exits(1).json()["problems"][0];
    assert_eq!((&first["line"], &first["field"]), (&json!(15), &json!("metadata.name")));
    assert_says(shell.run("validate -f missing.yaml").exits(2).err, "cannot read missing.yaml");
    assert_says(shell.run("validate -f /dev/zero").exits(2).err, "larger than 64 MiB");
    assert_says(
        shell.feed("validate -f -", "a: 1").exits(2).err,
        "found no Engine, Table or AlterJob",
    );
}

#[test]
fn a_value_that_yaml_would_change_is_refused_with_its_quoted_form() {
    let shell = Shell::new();
    for value in ["NO", "N", "2026_01", "1.0", "0x1F", "1e3", "True", "Null"] {
        let places = [
            with("\"4\"", value),
            with("type: BIGINT", &format!("type: TEXT, default: {{value: {value}}}")),
            with(
                "  buckets: 3",
                &format!(
                    "  partitioning: {{columns: [id], partitions: [{{name: p, in: [1, {value}]}}]}}"
                ),
            ),
            with("level", value),
        ];
        for manifest in places {
            let out = shell.feed("validate --dialect doris -f -", &manifest).exits(1).out;
            assert_says(out, &format!("write \"{value}\""));
        }
    }
    shell.feed("validate -f -", with("  buckets: 3", "  buckets: 1_000\n  suspend: no")).exits(0);
}

#[test]
fn without_its_engine_a_table_is_held_to_the_dialect_that_is_asked_for() {
    let (shell, for_doris) = (Shell::new(), with("BIGINT", "LARGEINT"));
    shell.feed("validate -f -", &for_doris).exits(0);
    assert_says(
        shell.feed("validate --dialect fluss -f -", &for_doris).exits(1).out,
        "Fluss has no type",
    );
    assert_says(
        shell.feed("validate -f -", with("BIGINT", "UUID")).exits(1).out,
        "if this is for Doris",
    );
}

#[test]
fn it_refuses_what_the_api_server_refuses() {
    let (bed, shell) = (TestEnv::lease(PRODUCT), Shell::new());
    for (from, to) in [
        ("buckets: 3", "buckets: Auto"),
        ("buckets: 3", "buckets: \"3\""),
        ("buckets: 3", "buckets: 0"),
        ("buckets: 3", "buckets: 3.0"),
        ("buckets: 3", "replicas: 1.5"),
        ("buckets: 3", "suspend: on"),
        ("buckets: 3", "suspend: \"true\""),
        ("buckets: 3", "comment: 2026"),
        ("buckets: 3", "comment: 2026-01-31"),
        ("buckets: 3", "primaryKey: id"),
        ("buckets: 3", "primaryKey: [id]\n  duplicateKey: [id]"),
        ("buckets: 3", "management: Observe\n  deletionPolicy: Drop"),
        ("\"4\"", "[4]"),
        ("name: id", "name: y"),
        ("name: id", "name: \"\""),
        ("{name: fluss}", "{name: Fluss}"),
        ("{name: orders}", "{name: orders, labels: {a: 1}}"),
        ("{name: orders}", "{name: orders, lables: {a: b}}"),
    ] {
        shell.write("table.yaml", with(from, to));
        let file = shell.folder.join("table.yaml").display().to_string();
        let applied = bed.kubernetes().try_kubectl(&["create", "--dry-run=server", "-f", &file]);
        let ran = shell.run("validate -f table.yaml");
        assert_eq!(ran.code, i32::from(applied.is_err()), "{to}: {applied:?} {ran:?}");
    }
}
