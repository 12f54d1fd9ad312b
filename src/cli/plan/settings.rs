//! Shows the edits that send no statement: those to a Table's policies, and to an Engine.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{entry::Entry, planner::Planner};
use crate::{
    api::{DeletionPolicy, Engine, Table},
    plan::preview::{Action, Preview},
};

/// Adds the policies in which `table` differs from the `previous` Table. `knows_previous` says that
/// a Table without one is new.
pub fn add_policies(
    preview: &mut Preview,
    previous: Option<&Table>,
    table: &Table,
    knows_previous: bool,
) {
    let policies = |Table { spec, .. }: &Table| json!({"deletionPolicy": spec.deletion_policy, "management": spec.management, "suspend": spec.suspend});
    let drops = |table: &Table| table.spec.deletion_policy == DeletionPolicy::Drop;
    let is_new = knows_previous || preview.action == Action::Create;
    let lines = match previous {
        Some(previous) => differences(&policies(previous), &policies(table)),
        None if is_new && drops(table) => vec!["+ deletionPolicy: Drop".into()],
        None => Vec::new(),
    };
    if lines.is_empty() {
        return;
    } else if drops(table) && !previous.is_some_and(drops) {
        preview
            .notes
            .push(format!("deleting this Table will drop table {} with its rows", table.path()));
    }
    preview.diff.extend(lines);
    if preview.action == Action::None {
        preview.action = Action::Change;
    }
}

/// Returns an entry for each Engine that the files add, change or no longer have.
pub async fn of_engines(planner: &Planner) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (key, engine) in &planner.engines {
        let previous: Option<Engine> = match (&planner.cluster, &planner.base) {
            (Some(cluster), _) => cluster.find(key).await?,
            (None, Some(base)) => base.engines.get(key).cloned(),
            (None, None) => continue,
        };
        let preview = of_engine(previous.as_ref(), engine);
        if preview.action != Action::None {
            entries.push(Entry::of_engine(&key.name, preview));
        }
    }
    let in_base = planner.base.iter().flat_map(|base| base.engines.keys());
    for key in in_base.filter(|key| !planner.engines.contains_key(key)) {
        let notes = vec![
            "any of its Tables that remain are no longer looked after, and keep their tables"
                .into(),
        ];
        entries.push(Entry::of_engine(
            &key.name,
            Preview { action: Action::Delete, notes, ..Preview::default() },
        ));
    }
    Ok(entries)
}

fn of_engine(previous: Option<&Engine>, Engine { spec, .. }: &Engine) -> Preview {
    let Some(Engine { spec: old, .. }) = previous else {
        return Preview {
            action: Action::Create,
            diff: differences(&json!({}), &json!(spec)),
            ..Preview::default()
        };
    };
    if old.fluss.is_some() != spec.fluss.is_some() {
        return Preview::refusal("an Engine cannot change between fluss and doris");
    }
    let diff = differences(&json!(old), &json!(spec));
    let action = if diff.is_empty() { Action::None } else { Action::Change };
    let is_moved = old.fluss != spec.fluss || old.doris != spec.doris;
    let note = "its Tables are planned against the servers that it has named until now";
    Preview {
        action,
        diff,
        notes: Vec::from_iter(is_moved.then(|| note.into())),
        ..Preview::default()
    }
}

/// Returns a line of a diff for each field that differs.
fn differences(old: &Value, new: &Value) -> Vec<String> {
    let [old, new] = [old, new].map(|value| fields("", value));
    let line = |name: &String| match (old.get(name), new.get(name)) {
        (Some(old), Some(new)) => (old != new).then(|| format!("~ {name}: {old} -> {new}")),
        (Some(old), None) => Some(format!("- {name}: {old}")),
        (None, new) => Some(format!("+ {name}: {}", new?)),
    };
    BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(line).collect()
}

/// Returns the text of each field that is set, by its dotted name. A list is one field.
fn fields(name: &str, value: &Value) -> BTreeMap<String, String> {
    let text = match value {
        Value::Object(inner) if !inner.values().all(Value::is_null) => {
            let named = |field: &String| {
                if name.is_empty() { field.clone() } else { format!("{name}.{field}") }
            };
            return inner.iter().flat_map(|(field, value)| fields(&named(field), value)).collect();
        }
        // An empty `tls` turns TLS on, so it counts as set.
        Value::Object(_) if name.ends_with("tls") => "{}".into(),
        Value::Null | Value::Object(_) => return BTreeMap::new(),
        Value::Array(items) if items.is_empty() => return BTreeMap::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    [(name.into(), text)].into()
}
