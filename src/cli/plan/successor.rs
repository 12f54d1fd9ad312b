//! Gives the route to a new table, for an edit that cannot be made in place.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::left_behind;
use crate::{
    api::Table,
    cli::{manifests::Manifest, target::Target},
    manifest::write,
    schema::{
        Change, Column, Declaration, Definition, Instruction, LiveTable, Succession, TablePath,
        View,
    },
    status::text,
};

/// Returns no steps if the spec could not create a table either.
pub async fn route(
    manifest: &Manifest<Table>,
    table: &Table,
    declared: &Declaration,
    live: &LiveTable,
    target: &Target,
) -> anyhow::Result<Vec<Instruction>> {
    let dialect = &*target.dialect;
    if declared.definition.columns.is_empty()
        || dialect.vet(declared, &Definition::default()).is_err()
    {
        return Ok(Vec::new());
    }
    let old_path = table.current_path();
    let mut new_path = table.path();
    let mut name = table.name_any();
    // An edit that gives the table a free name has already named the successor.
    while target.driver.exists(&new_path).await? || name == table.name_any() {
        name = next_version(&name, '-');
        if new_path == old_path || target.driver.exists(&new_path).await? {
            new_path.table = next_version(&new_path.table, '_');
        }
    }
    let mut advice = String::from("Take this edit back, and apply a successor beside this Table.");
    let left_behind =
        left_behind::list(&dialect.align(declared.clone(), &live.definition), live, dialect);
    if !left_behind.is_empty() {
        advice += &format!(
            " First add what you still need of the old table's {}.",
            left_behind.join(", ")
        );
    }
    let mut views = target.driver.views_of(&old_path).await?;
    let is_gone = |column: &&Column| {
        declared.definition.columns.iter().all(|it| !it.name.eq_ignore_ascii_case(&column.name))
    };
    let drops = Vec::from_iter(
        live.definition
            .columns
            .iter()
            .filter(is_gone)
            .map(|it| Change::DropColumn(it.name.clone())),
    );
    views.retain(|view| {
        view.is_materialized || drops.iter().any(|drop| view.is_broken_by(drop, &live.definition))
    });
    if let Some(views) = View::list(&views) {
        advice += &format!(" The switch breaks {views}.");
    }
    let first = Instruction {
        manifest: Some(write::by_hand(&successor(manifest.source.manifest(), &name, &new_path))),
        ..Instruction::new(advice, None)
    };
    let succession = Succession {
        old_path: &old_path,
        old: &live.definition,
        new_path: &new_path,
        new: declared,
    };
    Ok([first].into_iter().chain(dialect.move_to_successor(&succession)).collect())
}

/// Turns `orders` into `orders_v2`, and that into `orders_v3`.
fn next_version(name: &str, joint: char) -> String {
    let numbered = name.rsplit_once(&format!("{joint}v"));
    let numbered = numbered.and_then(|(stem, version)| Some((stem, version.parse::<u32>().ok()?)));
    let (stem, version) = numbered.unwrap_or((name, 1));
    format!("{stem}{joint}v{}", u64::from(version) + 1)
}

/// Renames the edited manifest, and leaves out whatever speaks of the old table.
fn successor(mut manifest: Value, name: &str, path: &TablePath) -> Value {
    let changes = json!({
        "status": null,
        "metadata": {"name": name, "annotations": null, "finalizers": null, "uid": null, "resourceVersion": null},
        "spec": {"name": path.table, "management": null, "deletionPolicy": null, "suspend": null, "unsetProperties": null},
    });
    json_patch::merge(&mut manifest, &changes);
    for list in ["columns", "partitioning/partitions", "indexes", "rollups"] {
        if let Some(Value::Array(items)) = manifest.pointer_mut(&format!("/spec/{list}")) {
            items.retain(|item| item.get("absent") != Some(&json!(true)));
            items
                .iter_mut()
                .for_each(|item| json_patch::merge(item, &json!({"previousName": null})));
        }
    }
    if let Some(Value::Object(properties)) = manifest.pointer_mut("/spec/properties") {
        let secrets = properties.iter_mut().filter(|(key, _)| text::is_secret(key));
        secrets.for_each(|(_, value)| *value = json!("(hidden)"));
    }
    manifest
}
