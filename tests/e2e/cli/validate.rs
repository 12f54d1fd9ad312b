//! Tests `validate`, and how the commands read files.

use std::process::Command;

use serde_json::json;
use testbed::{Doris, TestEnv};

use super::{Ran, Shell, assert_snapshot};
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
        named("m", "\"DECIMAL(12,2)\"", "DECIMAL(12,2)"),
        named("o", "level: \"4\"", "table.log.tll: 30d"),
        named("p", "level: \"4\"", "table.log.ttl: 4 weeks"),
        named("q", "level: \"4\"", "log.ttl: 30d"),
        named(
            "r",
            "  properties: {",
            "  primaryKey: [id]\n  properties: {table.merge-engine: versioned, ",
        ),
        named("s", "  buckets: 3", "    - {name: twice, expression: idd * 2}"),
        named("t", "  buckets: 3", "  watermark: {column: id, expression: id}"),
        named("My_Table", "3", "3"),
    ];
    shell.write("shop/tables/all.yaml", documents.join("---\n"));
    shell.write("shop/twice.yaml", [ORDERS; 2].join("---\n"));
    assert_snapshot("validate.txt", &shell.run("validate -f shop").exits(1).out);
    let large = with(
        "  buckets: 3",
        &numbered(70, |n| format!("    - {{name: c{n}, type: INT, comment: {:x<4000}}}\n", "")),
    );
    assert_says(shell.feed("validate -f -", large).exits(0).err, "use --server-side");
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
    assert_says(shell.feed("validate -f -", &for_doris).exits(1).out, "pass --dialect doris");
    shell.feed("validate --dialect doris -f -", &for_doris).exits(0);
    let telling = with("  buckets: 3", "  duplicateKey: [id]").replace("orders", "other");
    shell.feed("validate -f -", format!("{for_doris}---\n{telling}")).exits(0);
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
        let ran = shell.run("validate --dialect doris -f table.yaml");
        assert_eq!(ran.code, i32::from(applied.is_err()), "{to}: {applied:?} {ran:?}");
    }
}

/// Runs a command that cannot allocate more than `mebibytes`. A command that tries is aborted,
/// and then has the code -1.
fn run_capped(shell: &Shell, mebibytes: usize, line: &str) -> Ran {
    let script = format!("ulimit -d {} && exec \"$0\" {line}", mebibytes * 1024);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, PRODUCT.binary]).current_dir(&shell.folder);
    let output = command.env_clear().envs(shell.variables.clone()).output().unwrap();
    Ran {
        code: output.status.code().unwrap_or(-1),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

fn repeated(item: &str, count: usize) -> String {
    format!("{item},").repeat(count)
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// Writes a Table in one line of YAML, whose spec ends with `fields`.
fn table(name: &str, fields: &str) -> String {
    format!(
        "{{apiVersion: tablekeeper.dev/v1alpha1, kind: Table, metadata: {{name: {name}}}, \
         spec: {{engineRef: {{name: e}}, database: d, {fields}}}}}\n"
    )
}

/// Writes anchors from `a0` to `a{levels}`, each of which holds `copies` aliases of the one before.
fn aliases(first: &str, levels: usize, copies: usize, wrap: fn(String) -> String) -> String {
    let level = |n| format!("a{0}: &a{0} {1}\n", n + 1, wrap(repeated(&format!("*a{n}"), copies)));
    format!("a0: &a0 {first}\n{}", numbered(levels, level))
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn input_past_a_limit_is_refused_within_the_memory_limit() {
    let shell = Shell::new();
    let mut failures = Vec::new();
    let mut refuses = |file: &str, content: &[u8], message: &str| {
        shell.write(file, content);
        let ran = run_capped(&shell, 256, &format!("validate --dialect doris -f {file}"));
        let said = ran.out + &ran.err;
        if ![1, 2].contains(&ran.code) || !said.contains(message) || said.len() > 4 << 20 {
            failures.push(format!("{file}: code {}: {said:.200}", ran.code));
        }
    };
    refuses(
        "long.sql",
        format!("CREATE TABLE d.t ({})", "a INT,".repeat(9 << 20)).as_bytes(),
        "250,000",
    );
    let many = "PARTITION BY RANGE (a) (FROM (0) TO (9999) INTERVAL 1);";
    let many = numbered(1000, |n| format!("CREATE TABLE d.t{n} (a INT) {many}"));
    refuses("batches.sql", many.as_bytes(), "more than 128 MiB");
    refuses("not-text", &vec![0xe9; 64 << 20], "not UTF-8");
    let mut refuses = |file, text: String, message| refuses(file, text.as_bytes(), message);
    let list = |items| format!("[{items}]");
    let merge = |items| format!("{{<<: [{items}]}}");
    let long = "x".repeat(1 << 20);
    let values = "more than 4,000,000 keys and values";
    let problems = "more than 1,000 problems";

    refuses("alias-maps", aliases("{a: {b: c}}", 9, 9, list), values);
    refuses("alias-merges", aliases("{a: b}", 30, 2, merge), values);
    refuses("alias-text", aliases(&long, 3, 9, list), "more than 64 MiB of text");
    refuses("alias-depth", aliases("x", 5000, 1, list), "more than 100 deep");
    refuses("alias-documents", (aliases("x", 6, 9, list) + "---\n").repeat(1000), values);
    refuses("anchors", list(numbered(200_000, |n| format!("&a{n} x,"))), "100,000 anchors");
    refuses("depth", "{a: ".repeat(100_000), "cannot be read as YAML");

    let columns = |item, count| table("a", &format!("columns: [{}]", repeated(item, count)));
    refuses("small-maps", columns("{a: b}", 400_000), "more than 250,000 values");
    refuses("empty-lists", columns("[]", 400_000), "more than 250,000 values");
    refuses("nested-maps", columns("{a: {a: {a: {}}}}", 60_000), "more than 50,000 mappings");
    let json = json!({
        "apiVersion": "tablekeeper.dev/v1alpha1",
        "kind": "Table",
        "spec": {"columns": vec![json!({"a": 1}); 400_000]},
    });
    refuses("json", json.to_string(), "more than 250,000 values");
    let comments = format!("comment: &long {long}, columns: [{}]", repeated("*long", 50));
    refuses("long-values", table("a", &comments), "more than 3 MiB of text");

    let under_long_key = format!("properties: {{? {long} : [{}]}}", repeated("010", 200_000));
    refuses("long-key", table("a", &under_long_key), problems);
    refuses("unknown-fields", table("a", &numbered(200_000, |n| format!("k{n}: 1,"))), problems);
    refuses("repeated-keys", table("a", &"a: 1,".repeat(200_000)), problems);
    refuses("documents", "kind: Table\n---\n".repeat(1_000_000), problems);
    let items = repeated("*a", 1_000_000);
    refuses("list", format!("a: &a {{kind: Table}}\nkind: List\nitems: [{items}]"), problems);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_long_name_is_not_copied_for_each_value_of_its_partition() {
    let shell = Shell::new();
    let partition =
        |n| format!("{{name: {:x<1000}, in: [{}]}},", format!("p{n}"), repeated("1", 200));
    let partitioning = format!("{{columns: [c], partitions: [{}]}}", numbered(1200, partition));
    shell.write(
        "a.yaml",
        table("a", &format!("columns: [{{name: c, type: INT}}], partitioning: {partitioning}")),
    );
    assert!([0, 1].contains(&run_capped(&shell, 256, "validate -f a.yaml").code));
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn resources_that_are_too_large_together_are_refused_within_the_memory_limit() {
    let shell = Shell::new();
    let comment = "x".repeat(4096);
    let columns = numbered(700, |n| format!("{{name: c{n}, type: INT, comment: *long}},"));
    let fields = format!("comment: &long {comment}, columns: [{columns}]");
    shell.write("one.yml", numbered(20, |n| table(&format!("t{n}"), &fields) + "---\n"));
    assert_says(run_capped(&shell, 256, "plan -f one.yml").exits(2).err, "more than 128 MiB");
    shell.write("one.yml", "");
    for n in 0..200 {
        shell.write(&format!("{n}.yaml"), table(&format!("t{n}"), &fields));
    }
    assert_says(run_capped(&shell, 1024, "validate -f .").exits(2).err, "more than 1024 MiB");
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn the_largest_plan_that_is_let_through_stays_within_the_memory_limit() {
    let shell = Shell::new();
    let comment = "x".repeat(1000);
    let columns = numbered(2900, |n| format!("{{name: c{n}, type: INT, comment: *long}},"));
    let fields = format!("comment: &long {comment}, columns: [{columns}]");
    shell.write("all.yaml", numbered(5, |n| table(&format!("t{n}"), &fields) + "---\n"));
    let doris = Doris::stand_in();
    let (user, password) = doris.login();
    let shell = shell.with("TABLEKEEPER_PASSWORD", password);
    let line = format!("plan -f . -o json --doris={} --user={user}", doris.address());
    let plans = run_capped(&shell, 256, &line).exits(1).json();
    assert_eq!(plans["plans"][4]["action"], "Create");
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn the_largest_tables_and_a_list_of_thousands_pass_within_the_memory_limit() {
    let shell = Shell::new();
    let columns = |count| numbered(count, |n| format!("{{name: c{n}, type: INT, comment: Text}},"));
    let partitions = numbered(10_000, |n| format!("{{name: p{n}, from: [{n}], to: [{}]}},", n + 1));
    let fields = format!(
        "columns: [{}], partitioning: {{columns: [c0], partitions: [{partitions}]}}",
        columns(4096)
    );
    shell.write("largest.yaml", table("largest", &fields));
    let fields = format!("columns: [{}]", columns(10));
    let items = numbered(4000, |n| format!("- {}", table(&format!("t{n}"), &fields)));
    shell.write("list.yaml", format!("apiVersion: v1\nitems:\n{items}kind: List\n"));
    let ran = run_capped(&shell, 256, "validate --dialect doris -f .").exits(0);
    assert_eq!(ran.out, "No problems in 4001 resources.\n");
}
