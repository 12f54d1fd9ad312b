use serde_json::{Value, json};

use super::*;
use crate::{
    engine::doris::DorisDialect,
    plan::fixtures::{changes, created, furnished, me, situation, table},
    schema::{Marker, Owner},
};

fn live() -> LiveTable {
    created(&furnished(json!({})), &DorisDialect::ANY)
}

fn of_spec(changes: Value, live: Option<LiveTable>) -> Preview {
    let table = table(&furnished(changes));
    let me = me();
    of_table(
        &situation(&table, &me, &DorisDialect::ANY),
        &table.declaration(&DorisDialect::ANY).unwrap(),
        live.as_ref(),
        Timestamp::UNIX_EPOCH,
    )
}

fn of_job(job: Value) -> Preview {
    of_changes(
        &changes(job, &DorisDialect::ANY),
        "shop",
        &live(),
        &Past::default(),
        &DorisDialect::ANY,
    )
}

#[test]
fn a_table_is_created_left_alone_adopted_or_refused() {
    let new = of_spec(json!({}), None);
    assert_eq!((new.action, &*new.diff[0]), (Action::Create, r#"+ column "id" INT"#));
    assert!(new.steps[0].statement.starts_with("CREATE TABLE"));

    let same = of_spec(json!({"indexes": []}), Some(live()));
    assert_eq!((same.action, same.drift.len(), same.notes.len()), (Action::None, 1, 0));
    let unmarked = of_spec(json!({}), Some(LiveTable { marker: Marker::None, ..live() }));
    assert_eq!(unmarked.notes, ["it is adopted, and gets an owner marker"]);
    let theirs =
        of_spec(json!({}), Some(LiveTable { marker: Marker::Owner(Owner::default()), ..live() }));
    assert!(theirs.action == Action::Refuse && theirs.notes[0].contains("belongs to"));
}

#[test]
fn a_plan_longer_than_one_job_says_so() {
    let with = |count| {
        let mut columns = furnished(json!({}))["columns"].take();
        columns
            .as_array_mut()
            .unwrap()
            .extend((0..count).map(|n| json!({"name": format!("c{n}"), "type": "INT"})));
        let Preview { action, steps, notes, .. } =
            of_spec(json!({"columns": columns}), Some(live()));
        (action, steps.len(), notes.concat())
    };
    assert_eq!(with(127), (Action::Change, 127, String::new()));
    assert_eq!(with(128), (Action::Change, 127, "these are the first 127 of 128 changes".into()));
}

#[test]
fn each_change_reads_as_a_diff() {
    let preview = of_job(json!([
        {"addColumn": {"name": "c", "type": "INT", "nullable": false, "default": {"value": 0}}},
        {"modifyColumn": {"name": "n", "type": "BIGINT"}},
        {"setProperties": {"disable_auto_compaction": false}},
        {"setBuckets": 4},
        {"dropPartition": {"name": "a"}},
    ]));
    let diff = [
        r#"+ column "c" INT NOT NULL DEFAULT "0""#,
        r#"- column "n" INT"#,
        r#"+ column "n" BIGINT"#,
        r#"- property "disable_auto_compaction" = "true""#,
        r#"+ property "disable_auto_compaction" = "false""#,
        "~ the bucket count: 2 -> 4",
        r#"- partition "a""#,
    ];
    assert_eq!(preview.diff, diff);
    assert!(preview.digest.is_some() && preview.steps[4].loses_data);
    assert_eq!(of_job(json!([{"setBuckets": 2}])).action, Action::None);
    assert_eq!(of_job(json!([{"dropColumn": {"name": "id"}}])).action, Action::Refuse);
}
