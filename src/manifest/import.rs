//! Writes the Table for a live table or a statement. From a live table, whatever the operator would
//! refuse is taken out and named, and what is left must need no change.

use serde_json::{Value, json};

use super::{admission::Admission, export, field::FieldError, locate::locate};
use crate::{
    api,
    api::Table,
    plan::diff,
    schema::{Change, Declaration, Dialect, LiveTable, Past, TablePath},
    status::text,
};

/// These fields of a column are left out first, before the whole column is.
const DETAILS: [&str; 5] = ["comment", "default", "generatedAs", "onUpdate", "aggregate"];

/// This says why [`take_secrets`] has left a property out.
pub const SECRET: &str = "it may be a secret";

pub struct Imported {
    pub manifest: Value,
    pub left_out: Vec<String>,
}

/// A `Heading` holds the parts of the manifest that do not come from the engine.
pub struct Heading<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    pub engine_ref: &'a Value,
}

/// Fails if the operator would refuse the Table whatever is left out of it.
pub fn import(
    heading: &Heading<'_>,
    path: &TablePath,
    live: &LiveTable,
    (dialect, admission): (&dyn Dialect, &Admission),
) -> Result<Imported, String> {
    let mut declared = dialect.to_declaration(&live.definition);
    let mut left_out = live.unmodelled.clone();
    left_out.extend(
        take_secrets(&mut declared).iter().map(|key| format!("property {key:?}: {SECRET}")),
    );
    let mut manifest = manifest(heading, path, &declared, dialect);
    // Only a Table that adopts may lack its columns, which the search below may take out.
    set_management(&mut manifest, Some("Adopt"));
    let check = |manifest: &Value| check(manifest, live, dialect, admission).err();
    while let Some(field_error) = check(&manifest) {
        // A removal helps if this error goes away, even if another error then shows.
        let helps = |removal: &Removal| {
            check(&removal.rest).is_none_or(|next| {
                next.problem != field_error.problem || next.field != field_error.field
            })
        };
        let suspects = suspects(&manifest, &field_error);
        let removal = suspects.iter().filter_map(|pointer| without(&manifest, pointer)).find(helps);
        let Some(removal) = removal else {
            return Err(format!("{}: {}", field_error.field, field_error.problem));
        };
        left_out.push(format!("{}: {}", removal.field, field_error.problem));
        manifest = removal.rest;
    }
    // A Table that describes all of its table can create it in another environment.
    if left_out.is_empty() {
        set_management(&mut manifest, None);
    }
    Ok(Imported { manifest, left_out })
}

/// Takes out the properties that must not be copied into a resource, and returns their keys.
pub fn take_secrets(declared: &mut Declaration) -> Vec<String> {
    let secrets = declared.definition.properties.extract_if(.., |key, _| text::is_secret(key));
    secrets.map(|(key, _)| key).collect()
}

pub fn manifest(
    heading: &Heading<'_>,
    path: &TablePath,
    declared: &Declaration,
    dialect: &dyn Dialect,
) -> Value {
    let mut manifest = json!({
        "apiVersion": api::API_VERSION,
        "kind": "Table",
        "metadata": {"name": heading.name, "namespace": heading.namespace},
        "spec": {
            "engineRef": heading.engine_ref,
            "database": path.database,
            "name": (path.table != heading.name).then_some(&path.table),
        },
    });
    api::remove_blanks(&mut manifest);
    if let Some(Value::Object(spec)) = manifest.get_mut("spec")
        && let Value::Object(rest) = export::spec(declared, dialect)
    {
        spec.extend(rest);
    }
    manifest
}

fn set_management(manifest: &mut Value, management: Option<&str>) {
    json_patch::merge(manifest, &json!({"spec": {"management": management}}));
}

/// Returns the first reason why `manifest` would be refused, or would change the live table.
fn check(
    manifest: &Value,
    live: &LiveTable,
    dialect: &dyn Dialect,
    admission: &Admission,
) -> Result<(), FieldError> {
    if let Some(error) = admission.field_errors("Table", manifest).into_iter().next() {
        return Err(error);
    }
    let table: Table = serde_json::from_value(manifest.clone())
        .map_err(|error| FieldError::new("spec", error.to_string()))?;
    let declared = table.declaration(dialect).map_err(|invalid| locate(&invalid, manifest))?;
    let diff = diff::compare(&declared, &live.definition, &Past::default(), dialect);
    let subjects = diff.changes.iter().flat_map(Change::subjects);
    let mut differences =
        subjects.map(|it| format!("{it} would be changed")).chain(diff.impossible);
    match differences.next() {
        Some(difference) => Err(FieldError::new("spec", difference)),
        None => Ok(()),
    }
}

/// Returns JSON pointers to the parts that may cause the error, the smallest first.
fn suspects(manifest: &Value, field_error: &FieldError) -> Vec<String> {
    let pointer = match field_error.field.strip_prefix("spec.properties.") {
        Some(key) => format!("/spec/properties/{}", key.replace('~', "~0").replace('/', "~1")),
        None => format!("/{}", field_error.field.replace(['.', '['], "/").replace(']', "")),
    };
    let mut suspects: Vec<String> = DETAILS.iter().map(|it| format!("{pointer}/{it}")).collect();
    let is_list_of_parts =
        ["/indexes", "/rollups", "/partitions"].iter().any(|list| pointer.ends_with(list));
    if is_list_of_parts && let Some(Value::Array(items)) = manifest.pointer(&pointer) {
        suspects.extend((0..items.len()).map(|index| format!("{pointer}/{index}")));
    }
    let is_name = ["/spec/name", "/spec/database"].contains(&&*pointer);
    let is_key = ["Key", "/partitioning/columns"].iter().any(|key| pointer.ends_with(key));
    if !is_name && !is_key {
        let enclosing = pointer.rmatch_indices('/').filter_map(|(at, _)| pointer.get(..at));
        let wholes = [&*pointer].into_iter().chain(enclosing);
        suspects.extend(wholes.filter(|it| it.starts_with("/spec/")).map(String::from));
    }
    // A key needs all of its columns, unless the spec names none.
    suspects.push("/spec/columns".into());
    suspects
}

#[derive(Debug, PartialEq)]
struct Removal {
    /// This names what was removed, as in `spec.columns["total"].comment`.
    field: String,
    rest: Value,
}

/// Removes the part at `pointer` from a copy of `manifest`, if there is such a part.
fn without(manifest: &Value, pointer: &str) -> Option<Removal> {
    let (parent, last) = pointer.rsplit_once('/')?;
    let mut rest = manifest.clone();
    match rest.pointer_mut(parent)? {
        Value::Array(items) => {
            items.remove(last.parse().ok().filter(|index| *index < items.len())?)
        }
        other => other.as_object_mut()?.remove(&last.replace("~1", "/").replace("~0", "~"))?,
    };
    api::remove_blanks(&mut rest);
    Some(Removal { field: field_name(manifest, pointer), rest })
}

/// Writes `pointer` as a field, in which an item of a list goes by its name if it has one.
fn field_name(manifest: &Value, pointer: &str) -> String {
    let mut field = String::new();
    let mut walked = String::new();
    for part in pointer.split('/').skip(1) {
        walked = format!("{walked}/{part}");
        let is_index = part.parse::<usize>().is_ok();
        if is_index && let Some(name) = manifest.pointer(&format!("{walked}/name")) {
            field += &format!("[{name}]");
        } else {
            field += &format!(".{}", part.replace("~1", "/"));
        }
    }
    field.trim_start_matches('.').into()
}

#[cfg(test)]
mod tests;
