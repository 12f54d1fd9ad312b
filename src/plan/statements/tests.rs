use serde_json::{Value, json};

use super::*;
use crate::{
    engine::doris::DorisDialect,
    plan::fixtures::{changes, created, furnished, table},
};

fn live() -> LiveTable {
    created(&furnished(json!({})), &DorisDialect::ANY)
}

fn statement_plan(job: &Value) -> StatementPlan {
    plan(&changes(job.clone(), &DorisDialect::ANY), "shop", &live(), &DorisDialect::ANY).unwrap()
}

#[test]
fn a_line_names_the_partitions_whose_rows_it_removes() {
    let ids = |change| {
        Vec::from_iter(
            statement_plan(&json!([change])).lines[0].partition_ids.iter().map(|id| id.0),
        )
    };
    assert_eq!(ids(json!({"dropPartition": {"name": "b"}})), [2]);
    assert_eq!(ids(json!({"truncate": {"partitions": ["a"]}})), [1]);
    assert_eq!(ids(json!({"truncate": {}})), [1, 2]);
    assert_eq!(ids(json!({"dropColumn": {"name": "n"}})), [0; 0]);
}

/// Approvals are kept in Git, so none of these may ever change.
#[test]
fn each_kind_of_loss_has_its_fixed_text() {
    let text = |change| {
        loss(
            &changes(json!([change]), &DorisDialect::ANY)[0],
            &live().definition,
            "9",
            &DorisDialect::ANY,
        )
    };
    assert_eq!(text(json!({"dropPartition": {"name": "b"}})), "dropPartition 2 b\n");
    assert_eq!(text(json!({"truncate": {"partitions": ["a", "b"]}})), "truncate 1,2 a,b\n");
    assert_eq!(text(json!({"dropColumn": {"name": "n"}})), "dropColumn 9 n\n");
    assert_eq!(
        text(json!({"modifyColumn": {"name": "n", "type": "int"}})),
        "modifyColumn 9 INT n\n"
    );
    let property = json!({"setProperties": {"disable_auto_compaction": false}});
    assert_eq!(text(property), "setProperty disable_auto_compaction true false\n");
}

#[test]
fn a_job_that_its_table_would_undo_is_told_which_edit_to_make() {
    let advice = |change, spec| {
        let job = json!([change]);
        let declared = table(&furnished(spec)).declaration(&DorisDialect::ANY).unwrap();
        let changes = changes(job.clone(), &DorisDialect::ANY);
        let before = live().definition;
        let after = statement_plan(&job).result;
        contradiction(&changes, (&before, &after), &declared, &Past::default(), &DorisDialect::ANY)
    };
    for (change, edit) in [
        (json!({"dropIndex": {"name": "i"}}), "mark it absent"),
        (json!({"renameColumn": {"from": "shop", "to": "k"}}), "previousName"),
        (json!({"rename": {"name": "u"}}), "spec.name"),
        (json!({"setBuckets": 9}), "make the change"),
    ] {
        let advice = advice(change, json!({}));
        assert!(advice.as_ref().is_some_and(|it| it.contains(edit)), "{edit}: {advice:?}");
    }
    assert_eq!(advice(json!({"setBuckets": 9}), json!({"buckets": 8})), None);
}
