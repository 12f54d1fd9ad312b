use serde_json::{Value, json};

use super::*;
use crate::{
    engine::doris::DorisDialect,
    plan::fixtures::{created, furnished, me, merged, resource},
};

/// Returns table 7 with this owner marker.
fn marked(marker: Marker) -> LiveTable {
    LiveTable { marker, ..created(&furnished(json!({})), &DorisDialect::ANY) }
}

fn ours() -> LiveTable {
    marked(Marker::Owner(me()))
}

fn theirs() -> LiveTable {
    marked(Marker::Owner(Owner { name: "other".into(), ..me() }))
}

fn judged(table: Value, live: Option<LiveTable>) -> String {
    match judge(&resource(&table), &me(), live.as_ref(), &DorisDialect::ANY) {
        Ownership::Blocked(outcome) => outcome.message().reason.to_string(),
        other => format!("{other:?}"),
    }
}

fn annotated(table: Value, key: &str, value: &str) -> Value {
    merged(table, &json!({"metadata": {"annotations": {key: value}}}))
}

#[test]
fn a_missing_table_is_created_only_if_none_was_known() {
    let known = json!({"status": {"tableId": 6}});
    assert_eq!(judged(json!({}), None), "Vacant");
    assert_eq!(judged(json!({"spec": {"management": "Adopt"}}), None), "TableNotFound");
    assert_eq!(judged(known, None), "TableVanished");
    assert_eq!(judged(json!({"status": {"tableId": 6, "recreating": 6}}), None), "Vacant");
}

#[test]
fn the_marker_says_who_owns_a_live_table() {
    assert_eq!(judged(json!({}), Some(ours())), "Held");
    assert_eq!(judged(json!({}), Some(marked(Marker::None))), "Unmarked");
    assert_eq!(judged(json!({}), Some(theirs())), "Conflict");
    assert_eq!(judged(json!({}), Some(marked(Marker::Unreadable("?".into())))), "Conflict");
    assert_eq!(
        judged(annotated(json!({}), annotation::TAKE_OVER, "true"), Some(theirs())),
        "Contested"
    );
    assert_eq!(judged(json!({"spec": {"management": "Observe"}}), Some(theirs())), "Held");
}

#[test]
fn a_marker_from_another_table_counts_only_with_the_recorded_id() {
    let displaced = |owner| marked(Marker::Displaced(owner));
    let recording = |id| json!({"status": {"tableId": id}});
    assert_eq!(judged(recording(7), Some(displaced(me()))), "Held");
    assert_eq!(judged(recording(6), Some(displaced(me()))), "Unmarked");
    assert_eq!(judged(recording(7), Some(displaced(Owner::default()))), "Unmarked");
    assert!(may_drop(&resource(&recording(7)), &me(), &displaced(me())).is_ok());
    assert!(may_drop(&resource(&json!({})), &me(), &displaced(me())).is_err());
}

#[test]
fn a_replacement_stalls_only_a_table_that_would_drop_it() {
    let with = |policy, id| json!({"spec": {"deletionPolicy": policy}, "status": {"tableId": id}});
    assert_eq!(judged(with("Drop", 6), Some(ours())), "TableReplaced");
    assert_eq!(judged(with("Drop", 7), Some(ours())), "Held");
    assert_eq!(judged(with("Retain", 6), Some(ours())), "Held");
}

#[test]
fn an_id_alone_does_not_prove_a_table_the_same() {
    let with = |policy, origin| json!({"spec": {"deletionPolicy": policy}, "status": {"tableId": 7, "origin": origin}});
    let unmarked = || Some(marked(Marker::None));
    assert_eq!(judged(with("Drop", json!({"clusterId": 1})), unmarked()), "Unmarked");
    assert_eq!(judged(with("Drop", json!({"clusterId": 2})), unmarked()), "TableReplaced");
    assert_eq!(judged(with("Drop", json!({"clusterId": 2})), Some(ours())), "TableReplaced");
    assert_eq!(judged(with("Drop", json!({})), unmarked()), "TableReplaced");
    assert_eq!(judged(with("Retain", json!({"clusterId": 2})), unmarked()), "Unmarked");
    assert!(may_drop(&resource(&with("Drop", json!({"clusterId": 2}))), &me(), &ours()).is_err());
}

#[test]
fn a_marker_of_the_default_installation_is_ours_only_with_our_uid() {
    let by = |uid: &str| {
        marked(Marker::Owner(Owner { installation: "default".into(), uid: uid.into(), ..me() }))
    };
    let with = |policy| json!({"spec": {"deletionPolicy": policy}, "status": {"tableId": 7}});
    assert_eq!(judged(with("Drop"), Some(by("u"))), "Held");
    assert_eq!(judged(with("Drop"), Some(by("other"))), "Conflict");
    assert_eq!(judged(json!({}), Some(by("other"))), "Conflict");
    assert_eq!(judged(with("Retain"), Some(by("other"))), "Held");
    assert!(may_drop(&resource(&with("Retain")), &me(), &by("other")).is_err());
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
