use serde_json::{Value, json};

use super::*;
use crate::{
    engine::fluss::FlussDialect,
    plan::{
        diff, fixtures,
        fixtures::{created, me, merged, resource},
    },
    schema::{Marker, Past},
};

/// A Table and its table, which match until a test changes one.
struct Case {
    table: Value,
    live: LiveTable,
    is_held: bool,
    is_unnoticed: bool,
    grant: Grant,
    suspension: Option<StatusMessage>,
    disabled_reason: Option<StatusMessage>,
}

const PROPERTY: fn(&mut Case) = |case| case.edit(json!({"properties": {"team": "a"}}));

impl Case {
    fn edit(&mut self, spec: Value) {
        self.table = merged(self.table.take(), &json!({"spec": spec}));
    }
}

fn planned(changes: &[fn(&mut Case)]) -> String {
    let spec = json!({"columns": [{"name": "id", "type": "INT"}]});
    let mut case = Case {
        live: created(&spec, &FlussDialect::ANY),
        table: json!({"spec": spec}),
        is_held: true,
        is_unnoticed: false,
        grant: Grant::UseAndDrop,
        suspension: None,
        disabled_reason: None,
    };
    changes.iter().for_each(|change| change(&mut case));

    let table = resource(&case.table);
    let me = me();
    let live = &case.live;
    let declared = table.declaration(&FlussDialect::ANY).unwrap();
    let held = OwnedTable {
        live,
        diff: diff::compare(&declared, &live.definition, &Past::default(), &FlussDialect::ANY),
        health: Outcome::Ready(Reason::Serving.because("")),
        has_stale_marker: false,
        never_activated: case.is_unnoticed,
    };
    let situation = Situation {
        grant: case.grant,
        suspension: case.suspension.as_ref(),
        repair_disabled_reason: case.disabled_reason.as_ref(),
        ..fixtures::situation(&table, &me, &FlussDialect::ANY)
    };
    let found = if case.is_held { Found::Held(held) } else { Found::Unowned(live, held.diff) };
    match plan(&situation, &declared, found) {
        Plan::Apply(Operation::Create(_)) => "create".into(),
        Plan::Apply(Operation::Mark(_)) => "mark".into(),
        Plan::Apply(Operation::Discard) => "discard".into(),
        Plan::Apply(Operation::RenewMarker(..)) => "mark".into(),
        Plan::Alter(name, _) => name,
        Plan::Done(outcome) => outcome.message().reason.to_string(),
    }
}

#[test]
fn a_job_is_named_for_its_table_its_generation_and_its_changes() {
    let name = planned(&[PROPERTY]);
    assert!(
        name.starts_with("t-2-d") && name.len() == 11 && name == planned(&[PROPERTY]),
        "{name}"
    );
    assert_ne!(name, planned(&[|case| case.edit(json!({"properties": {"team": "b"}}))]));
}

#[test]
fn nothing_is_changed_that_may_not_or_cannot_be() {
    assert_eq!(planned(&[]), "Serving");
    assert_eq!(
        planned(&[PROPERTY, |case| case.edit(json!({"management": "Observe"}))]),
        "SpecDiffers"
    );
    assert_eq!(planned(&[|case| case.edit(json!({"comment": "Fluss cannot"}))]), "SpecDiffers");
    assert_eq!(planned(&[|case| case.edit(json!({"primaryKey": ["id"]}))]), "SpecDiffers");
    assert_eq!(planned(&[PROPERTY, |case| case.live.state = SchemaState::Rollup]), "TableBusy");
    assert_eq!(planned(&[|case| case.live.state = SchemaState::Rollup]), "Serving");
    assert_eq!(planned(&[|case| case.live.state = SchemaState::Restoring]), "TableBusy");
    let suspend: fn(&mut Case) = |case| case.suspension = Some(Reason::Suspended.because(""));
    assert_eq!([planned(&[PROPERTY, suspend]), planned(&[suspend])], ["Suspended", "Serving"]);
}

#[test]
fn a_policy_of_drop_needs_the_right_to_drop() {
    let drop: fn(&mut Case) = |case| case.edit(json!({"deletionPolicy": "Drop"}));
    let no_right: fn(&mut Case) = |case| case.grant = Grant::Use;
    assert_eq!(
        [&[drop, no_right][..], &[drop], &[no_right]].map(planned),
        ["AccessDenied", "Serving", "Serving"]
    );
}

#[test]
fn a_table_is_marked_only_while_the_engine_has_no_job_on_it() {
    let unowned: fn(&mut Case) = |case| case.is_held = false;
    assert_eq!(planned(&[unowned]), "mark");
    assert_eq!(
        planned(&[unowned, |case| case.live.state = SchemaState::SchemaChange]),
        "TableBusy"
    );
}

#[test]
fn an_unnoticed_table_is_created_again_only_if_that_gives_all_of_it_back() {
    let unnoticed: fn(&mut Case) = |case| case.is_unnoticed = true;
    assert_eq!(planned(&[unnoticed]), "discard");
    let obstacles: [fn(&mut Case); 6] = [
        |case| case.disabled_reason = Some(Reason::RepairDisabled.because("")),
        |case| case.edit(json!({"management": "Adopt"})),
        |case| case.live.marker = Marker::Owner(Owner { created: false, ..me() }),
        |case| case.live.in_lake = true,
        |case| _ = case.live.definition.properties.insert("theirs".into(), "1".into()),
        |case| case.table["status"] = json!({"tableId": 7, "tableName": "old"}),
    ];
    assert_eq!(obstacles.map(|obstacle| planned(&[unnoticed, obstacle])), ["NeverActivated"; 6]);
}
