use serde_json::{Value, json};

use super::*;
use crate::{
    engine::doris::DorisDialect,
    plan::fixtures::{changes, created, furnished},
};

fn table() -> Definition {
    created(&furnished(json!({})), &DorisDialect::ANY).definition
}

fn make(table: &mut Definition, change: &Value) -> Result<bool, String> {
    apply(table, &changes(json!([change]), &DorisDialect::ANY)[0], &DorisDialect::ANY)
}

fn after(change: Value) -> Definition {
    let mut table = table();
    assert_eq!(make(&mut table, &change), Ok(true));
    table
}

#[test]
fn a_change_does_something_the_first_time_and_nothing_the_second() {
    for change in [
        json!({"addColumn": {"name": "new", "type": "INT"}}),
        json!({"dropColumn": {"name": "n"}}),
        json!({"renameColumn": {"from": "n", "to": "new"}}),
        json!({"modifyColumn": {"name": "n", "type": "BIGINT"}}),
        json!({"setProperties": {"store_row_column": true}}),
        json!({"unsetProperties": ["disable_auto_compaction"]}),
        json!({"setComment": "new"}),
        json!({"setComment": ""}),
        json!({"setBuckets": 3}),
        json!({"setReplicas": 3}),
        json!({"addPartition": {"name": "c", "from": 20, "to": 30}}),
        json!({"dropPartition": {"name": "a"}}),
        json!({"addIndex": {"name": "j", "columns": ["m"]}}),
        json!({"dropIndex": {"name": "i"}}),
        json!({"addRollup": {"name": "s", "columns": ["n"]}}),
        json!({"dropRollup": {"name": "r"}}),
        json!({"rename": {"name": "new"}}),
    ] {
        let once = after(change.clone());
        let mut twice = once.clone();
        assert_eq!(make(&mut twice, &change), Ok(false), "{change}");
        assert!(once != table() && once == twice, "{change}");
    }
    let mut table = table();
    let step = Change::SetPartitionReplicas(3);
    assert_eq!(
        [(); 2].map(|()| apply(&mut table, &step, &DorisDialect::ANY)),
        [Ok(true), Ok(false)]
    );
}

#[test]
fn a_change_that_does_not_fit_the_table_says_why() {
    let no_column = r#"the table has no column "x""#;
    for (change, why) in [
        (
            json!({"addColumn": {"name": "n", "type": "STRING"}}),
            r#"column "n" exists with another type"#,
        ),
        (json!({"addColumn": {"name": "new", "type": "INT", "after": "x"}}), no_column),
        (json!({"dropColumn": {"name": "N"}}), r#"the table has no column "N", but has "n""#),
        (json!({"renameColumn": {"from": "x", "to": "y"}}), no_column),
        (json!({"renameColumn": {"from": "n", "to": "m"}}), r#"column "m" already exists"#),
        (json!({"modifyColumn": {"name": "x", "type": "INT"}}), no_column),
        (json!({"addPartition": {"name": "a", "to": 9}}), r#"another partition "a" exists"#),
        (json!({"addIndex": {"name": "j", "columns": ["x"]}}), no_column),
        (json!({"addRollup": {"name": "r", "columns": ["n"]}}), r#"another rollup "r" exists"#),
        (json!({"truncate": {"partitions": ["x"]}}), r#"the table has no partition "x""#),
    ] {
        assert_eq!(make(&mut table(), &change), Err(why.into()));
    }
}

#[test]
fn keys_and_indexes_follow_their_columns() {
    let key_with = |place| {
        after(json!({"addColumn": {"name": "k", "type": "INT", "key": true, "after": place}})).key
    };
    assert_eq!([key_with(Some("id")), key_with(None)], [["id", "k", "shop"], ["id", "shop", "k"]]);
    let widened = after(json!({"modifyColumn": {"name": "n", "type": "BIGINT"}})).columns;
    let is_same = table().columns.into_iter().zip(widened).map(|(old, new)| old == new);
    assert_eq!(Vec::from_iter(is_same), [true, true, false, true]);
    let without_shop = after(json!({"dropColumn": {"name": "shop"}}));
    assert_eq!(Vec::from_iter(without_shop.columns.iter().map(|it| &it.name)), ["id", "n", "m"]);
    assert_eq!((without_shop.key, without_shop.indexes.len()), (vec!["id".into()], 1));
    assert_eq!(after(json!({"dropColumn": {"name": "n"}})).indexes, []);
    assert_eq!(after(json!({"renameColumn": {"from": "id", "to": "k"}})).key, ["k", "shop"]);
    assert!(
        !after(json!({"addColumn": {"name": "k", "type": "INT"}})).columns[4].nullable_by_default
    );
}

#[test]
fn a_truncate_replaces_the_partitions_that_it_names_or_else_all() {
    let kept = |change| Vec::from_iter(after(change).partitions.iter().map(|it| it.id.is_some()));
    assert_eq!(kept(json!({"truncate": {"partitions": ["b"]}})), [true, false]);
    assert_eq!(kept(json!({"truncate": {}})), [false, false]);
    let mut empty = Definition { partitions: Vec::new(), ..table() };
    assert_eq!(make(&mut empty, &json!({"truncate": {}})), Ok(false));
}
