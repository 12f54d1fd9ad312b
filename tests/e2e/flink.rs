//! What Flink makes is imported as it is, and what Tablekeeper makes works in Flink.

use serde_json::{Value, json};
use testbed::until;

use crate::{
    cli::{Shell, assert_round_trip, manifest, statements},
    scene::{Scene, assert_says, table},
};

const SCRIPT: &str = include_str!("sql/flink.sql");

fn assert_all_ready_without_drift(scene: &Scene) {
    scene.kubernetes().kubectl(&[
        "wait",
        "--for=condition=Ready",
        "--timeout=2m",
        "tables",
        "--all",
    ]);
    scene.kubernetes().kubectl(&[
        "wait",
        "--for=condition=Drifted=false",
        "--timeout=0",
        "tables",
        "--all",
    ]);
}

/// The descriptor without what only one of the two writers stores, or a default that only one spells out.
fn essence(scene: &Scene, name: &str) -> Value {
    let mut table = scene.client().table(name).descriptor;
    table["comment"] = json!(table["comment"].as_str().unwrap_or_default());
    let is_flinks = |key: &str| {
        ["bootstrap.", "bucket.", "fields.", "auto-increment."].iter().any(|it| key.starts_with(it))
            || key.ends_with(".data-type")
    };
    let custom = table["custom_properties"].as_object_mut().unwrap();
    custom.retain(|key, _| !is_flinks(key) && key != "tablekeeper.dev/owner");
    custom.values_mut().for_each(|value| *value = json!(value.as_str().unwrap().replace('`', "")));
    let properties = table["properties"].as_object_mut().unwrap();
    properties
        .values_mut()
        .for_each(|value| *value = json!(value.as_str().unwrap().to_lowercase()));
    for (key, default) in [("time-unit", "day"), ("num-retention", "7")] {
        properties.entry(format!("table.auto-partition.{key}")).or_insert(json!(default));
    }
    // Both values keep every partition, and Tablekeeper writes the one that Fluss 1.0 honours.
    if properties["table.auto-partition.num-retention"] == "-1" {
        properties["table.auto-partition.num-retention"] = json!("200000000");
    }
    table
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn flinks_tables_are_imported_without_a_warning_and_are_built_again_the_same() {
    let scene = Scene::managed();
    let flink = scene.fluss().flink();
    let lines = SCRIPT.lines().filter(|line| !line.starts_with("--"));
    lines.clone().for_each(|line| flink.run(line.trim_end_matches(';')));
    let creations =
        Vec::from_iter(lines.filter(|it| it.starts_with("CREATE") && !it.contains("evolved")));
    let names =
        Vec::from_iter(creations.iter().map(|it| it.split(' ').nth(2).unwrap().trim_matches('`')));
    let by_flink = Vec::from_iter(names.iter().map(|name| essence(&scene, name)));

    assert!(!assert_round_trip(&scene, "fluss").contains("warning"));
    assert_all_ready_without_drift(&scene);
    let shell = Shell::on(&scene);
    shell.write("a.sql", creations.join("\n"));
    shell.run("plan -f a.sql --database shop").exits(0);

    let from_live = shell.run("import shop").exits(0).out;
    let from_sql = shell.run("import -f a.sql --dialect fluss --database shop").exits(0).out;
    for manifests in [from_live, from_sql] {
        scene.kubernetes().kubectl(&["delete", "tables", "--all"]);
        names.iter().for_each(|name| scene.client().drop_table(name));
        scene.kubernetes().try_apply(&manifests).unwrap();
        assert_all_ready_without_drift(&scene);
        for (name, expected) in names.iter().zip(&by_flink) {
            assert_eq!(essence(&scene, name), *expected, "{name}");
            flink.run(&format!("EXPLAIN SELECT * FROM `{name}`"));
        }
    }
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn our_table_takes_and_gives_rows_through_its_edits_and_its_succession() {
    let scene = Scene::managed();
    let (flink, shell) = (scene.fluss().flink(), Shell::on(&scene));
    let mut columns = vec![
        json!({"name": "id", "type": "BIGINT"}),
        json!({"name": "url", "type": "STRING", "comment": "it's"}),
        json!({"name": "host", "expression": "PARSE_URL(url, 'HOST')"}),
        json!({"name": "seen", "type": "TIMESTAMP(3)"}),
    ];
    let watermark = json!({"column": "seen", "expression": "seen - INTERVAL '5' SECOND"});
    let plan = |name: &str, spec: &Value| {
        let file = manifest("Table", name, table(spec.clone())).to_string();
        shell.feed("plan -f - -o json", file).json()["plans"][0].take()
    };
    let first = json!({"columns": columns, "watermark": watermark});
    statements(&plan("twin", &first)).into_iter().for_each(|sql| flink.run(sql));
    let orders = scene.table("orders", first);
    orders.wait_ready();
    assert_eq!(essence(&scene, "twin"), essence(&scene, "orders"));
    flink.run(
        "INSERT INTO orders VALUES (1, 'http://a.example/x', TIMESTAMP '2026-01-01 00:00:01')",
    );
    assert_eq!(flink.rows("SELECT id, host FROM orders", 1), ["+I[1, a.example]"]);

    columns[2]["expression"] = json!("PARSE_URL(ulr, 'HOST')");
    orders.edit(json!({"columns": columns}));
    assert_says(orders.wait_for("Stalled", "InvalidSpec"), "did you mean url?");
    columns.remove(2);
    columns.extend([
        json!({"name": "n", "type": "INT"}),
        json!({"name": "twice", "expression": "n * 2"}),
    ]);
    let second = json!({"columns": columns, "watermark": null});
    let planned = plan("orders", &second);
    statements(&planned)
        .join("; ")
        .replace("`orders`", "`twin`")
        .split("; ")
        .for_each(|sql| flink.run(sql));
    orders.edit(second);
    assert!(!orders.wait_ready().is("Drifted"));
    assert_eq!(essence(&scene, "twin"), essence(&scene, "orders"));
    flink.run("INSERT INTO orders VALUES (2, 'b', TIMESTAMP '2026-01-01 00:00:02', 4)");
    let rows = [
        "+I[1, http://a.example/x, 2026-01-01T00:00:01, null, null]",
        "+I[2, b, 2026-01-01T00:00:02, 4, 8]",
    ];
    assert_eq!(flink.rows("SELECT * FROM orders", 2), rows);

    columns[3]["type"] = json!("BIGINT");
    let route = plan("orders", &json!({"columns": columns}))["successor"].take();
    scene.kubernetes().try_apply(route[0]["manifest"].as_str().unwrap()).unwrap();
    scene.kubernetes().resource("Table", "default", "orders-v2").wait_ready();
    flink.start_job(route[1]["sql"].as_str().unwrap());
    assert_eq!(flink.rows("SELECT * FROM orders_v2", 2), rows);

    flink.run("CREATE TABLE copy LIKE orders");
    assert_eq!(scene.client().table("copy").marker().unwrap()["name"], "orders");
    let copy = shell.run("import shop.copy").exits(0);
    assert_eq!((copy.err.as_str(), copy.out.contains("name: copy")), ("", true));
    scene.kubernetes().try_apply(&copy.out).unwrap();
    until("the copy has its own marker", || {
        scene.client().table("copy").marker().unwrap()["name"] == "copy"
    });
    orders.wait_ready();
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn validate_judges_expressions_as_flink_does() {
    let scene = Scene::managed();
    let flink = scene.fluss().flink();
    let stored = "id BIGINT, s STRING, ts TIMESTAMP(3), fine TIMESTAMP(6), `day` DATE, a ARRAY<INT>, r ROW<x INT>";
    let mut disagreements = Vec::new();
    for (number, element) in include_str!("sql/expressions.txt").lines().enumerate() {
        let sql =
            format!("CREATE TABLE shop.t{number} ({stored}, {element}) WITH ('bucket.num' = '1')");
        let theirs = flink
            .try_run(&sql)
            .and_then(|()| flink.try_run(&format!("EXPLAIN SELECT * FROM t{number}")));
        let ours = Shell::new().feed("import --dialect fluss -f -", &sql);
        if theirs.is_ok() != (ours.code == 0) {
            disagreements.push(format!("{element}\n  Flink: {theirs:.300?}\n  we: {}", ours.err));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}
