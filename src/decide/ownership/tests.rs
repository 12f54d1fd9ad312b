use serde_json::{Value, json};

use super::*;
use crate::{
    decide::fixtures::{created, furnished, me, merged, resource},
    driver::DorisDialect,
};

/// Table 7.
fn marked(marker: Marker) -> LiveTable {
    LiveTable { marker, ..created(&furnished(json!({})), &DorisDialect) }
}

fn ours() -> LiveTable {
    marked(Marker::Owner(me()))
}

fn theirs() -> LiveTable {
    marked(Marker::Owner(Owner { name: "other".into(), ..me() }))
}

fn stand(table: Value, live: Option<LiveTable>) -> String {
    match standing(&resource(&table), &me(), live.as_ref()) {
        Standing::Barred(verdict) => verdict.note().reason.to_string(),
        other => format!("{other:?}"),
    }
}

fn annotated(table: Value, key: &str, value: &str) -> Value {
    merged(table, &json!({"metadata": {"annotations": {key: value}}}))
}

#[test]
fn a_missing_table_is_created_only_if_none_was_known() {
    let known = json!({"status": {"tableId": 6}});
    assert_eq!(stand(json!({}), None), "Vacant");
    assert_eq!(stand(json!({"spec": {"management": "Adopt"}}), None), "TableNotFound");
    assert_eq!(stand(known.clone(), None), "TableVanished");
    assert_eq!(stand(annotated(known.clone(), annotation::FORGET, "5"), None), "TableVanished");
    assert_eq!(stand(annotated(known, annotation::FORGET, "6"), None), "Vacant");
    assert_eq!(stand(json!({"status": {"tableId": 6, "recreating": 6}}), None), "Vacant");
}

#[test]
fn the_marker_says_whose_a_live_one_is() {
    assert_eq!(stand(json!({}), Some(ours())), "Held");
    assert_eq!(stand(json!({}), Some(marked(Marker::None))), "Unmarked");
    assert_eq!(stand(json!({}), Some(theirs())), "Conflict");
    assert_eq!(stand(json!({}), Some(marked(Marker::Unreadable("?".into())))), "Conflict");
    assert_eq!(
        stand(annotated(json!({}), annotation::TAKE_OVER, "true"), Some(theirs())),
        "Contested"
    );
    assert_eq!(stand(json!({"spec": {"management": "Observe"}}), Some(theirs())), "Held");
}

#[test]
fn a_replacement_stalls_only_a_table_that_would_drop_it() {
    let with = |policy, id| json!({"spec": {"deletionPolicy": policy}, "status": {"tableId": id}});
    assert_eq!(stand(with("Drop", 6), Some(ours())), "TableReplaced");
    assert_eq!(stand(with("Drop", 7), Some(ours())), "Held");
    assert_eq!(stand(with("Retain", 6), Some(ours())), "Held");
}

#[test]
fn a_table_is_looked_for_under_its_recorded_name_until_that_is_forgotten() {
    let name = |table: Value| whereabouts(&resource(&table)).table;
    let renamed = json!({"status": {"tableId": 6, "tableName": "old"}});
    let forgotten = annotated(renamed.clone(), annotation::FORGET, "6");
    let deleted = merged(
        forgotten.clone(),
        &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
    );
    assert_eq!([json!({}), renamed, forgotten, deleted].map(name), ["t", "old", "t", "old"]);
}

#[test]
fn only_the_recorded_owner_drops_and_only_the_recorded_id() {
    let may = |status: Value, live: LiveTable| {
        may_drop(&resource(&json!({"status": status})), &me(), &live).is_ok()
    };
    let predecessors = || marked(Marker::Owner(Owner { uid: "earlier".into(), ..me() }));
    assert!(may(json!({"tableId": 7}), predecessors()));
    assert!(!may(json!({"tableId": 7}), theirs()));
    assert!(!may(json!({"tableId": 6}), ours()));
    for unrecorded in [json!({}), json!({"tableId": 6, "recreating": 6})] {
        assert!(may(unrecorded.clone(), ours()) && !may(unrecorded, predecessors()));
    }
}
