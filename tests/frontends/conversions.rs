//! Tablekeeper refuses a change of type exactly where the frontends did.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    engine::doris::{
        DorisDialect,
        dialect::release::{Release, Version},
    },
    plan::{fixtures, statements},
};

#[test]
fn a_conversion_is_refused_if_and_only_if_doris_refuses_it() {
    let recorded: BTreeMap<String, BTreeMap<String, Vec<String>>> =
        serde_yaml::from_str(include_str!("conversions.yaml")).unwrap();
    let mut wrong = Vec::new();
    for (frontend, accepted) in &recorded {
        let dialect = &DorisDialect(Release { version: Version::parse(frontend), ..Release::ANY });
        for (from, targets) in accepted {
            let columns = json!([{"name": "k", "type": "INT"}, {"name": "v", "type": from}]);
            let live =
                fixtures::created(&json!({"columns": columns, "duplicateKey": ["k"]}), dialect);
            for to in accepted.keys().filter(|to| *to != from) {
                let changes = fixtures::changes(
                    json!([{"modifyColumn": {"name": "v", "type": to}}]),
                    dialect,
                );
                if statements::plan(&changes, "d", &live, dialect).is_ok() != targets.contains(to) {
                    wrong.push(format!("{from} to {to} on {frontend}"));
                }
            }
        }
    }
    assert!(recorded.len() == 2 && wrong.is_empty(), "{wrong:#?}");
}
