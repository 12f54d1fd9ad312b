//! Writes the Table for a live table. Whatever the operator would refuse in it is taken out and
//! named, and what is left must need no change.

use serde_json::{Value, json};

use super::{admission::Admission, export, locate::locate, read::FieldError};
use crate::{
    api,
    api::Table,
    plan::{diff, digest::digest},
    schema::{Change, Dialect, LiveTable, Past, TablePath},
    status::text,
};

/// The fields of a column that it can do without, before it is given up whole.
const DETAILS: [&str; 4] = ["comment", "default", "onUpdate", "aggregate"];

pub struct Imported {
    pub manifest: Value,
    pub left_out: Vec<String>,
}

/// What the manifest says that does not come from the engine.
pub struct Heading<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    pub engine_ref: &'a Value,
}

pub fn import(
    heading: &Heading<'_>,
    path: &TablePath,
    live: &LiveTable,
    (dialect, admission): (&dyn Dialect, &Admission),
) -> Result<Imported, String> {
    let (mut declared, mut left_out) =
        (dialect.to_declaration(&live.definition), live.unmodelled.clone());
    let secrets = declared.definition.properties.extract_if(.., |key, _| text::is_secret(key));
    left_out.extend(secrets.map(|(key, _)| format!("property {key:?}: it may be a secret")));
    let mut manifest = json!({
        "apiVersion": api::API_VERSION,
        "kind": "Table",
        "metadata": {"name": heading.name, "namespace": heading.namespace},
        "spec": {
            "engineRef": heading.engine_ref,
            "database": path.database,
            "name": (path.table != heading.name).then_some(&path.table),
            "management": "Adopt",
        },
    });
    api::remove_blanks(&mut manifest);
    if let (Some(Value::Object(spec)), Value::Object(rest)) =
        (manifest.get_mut("spec"), export::spec(&declared, dialect))
    {
        spec.extend(rest);
    }
    let check = |manifest: &Value| check(manifest, live, dialect, admission).err();
    while let Some(field_error) = check(&manifest) {
        let helps = |(_, smaller): &(String, Value)| {
            check(smaller).is_none_or(|next| {
                next.problem != field_error.problem || next.field != field_error.field
            })
        };
        let smaller = suspects(&manifest, &field_error)
            .into_iter()
            .filter_map(|pointer| without(&manifest, &pointer));
        let (what, smaller) = smaller
            .into_iter()
            .find(helps)
            .ok_or(format!("{}: {}", field_error.field, field_error.problem))?;
        left_out.push(format!("{what}: {}", field_error.problem));
        manifest = smaller;
    }
    Ok(Imported { manifest, left_out })
}

fn check(
    manifest: &Value,
    live: &LiveTable,
    dialect: &dyn Dialect,
    admission: &Admission,
) -> Result<(), FieldError> {
    admission.field_errors("Table", manifest).into_iter().next().map_or(Ok(()), Err)?;
    let table: Table = serde_json::from_value(manifest.clone())
        .map_err(|error| FieldError::new("spec", error.to_string()))?;
    let declared = table.declaration(dialect).map_err(|invalid| locate(&invalid, manifest))?;
    let diff = diff::compare(&declared, &live.definition, &Past::default(), dialect);
    let subjects = diff.changes.iter().flat_map(Change::subjects);
    let mut differences =
        subjects.map(|it| format!("{it} would be changed")).chain(diff.impossible);
    differences.next().map_or(Ok(()), |difference| Err(FieldError::new("spec", difference)))
}

/// Pointers to what may cause the flaw, the smallest first.
fn suspects(manifest: &Value, field_error: &FieldError) -> Vec<String> {
    let pointer = match field_error.field.strip_prefix("spec.properties.") {
        Some(key) => format!("/spec/properties/{}", key.replace('~', "~0").replace('/', "~1")),
        None => format!("/{}", field_error.field.replace(['.', '['], "/").replace(']', "")),
    };
    let details = DETAILS.iter().map(|detail| format!("{pointer}/{detail}"));
    let count = manifest.pointer(&pointer).and_then(Value::as_array).map_or(0, Vec::len);
    let is_list_of_parts =
        ["/indexes", "/rollups", "/partitions"].iter().any(|list| pointer.ends_with(list));
    let items = (0..count).filter(|_| is_list_of_parts).map(|index| format!("{pointer}/{index}"));
    let enclosing = pointer.rmatch_indices('/').filter_map(|(at, _)| pointer.get(..at));
    let is_name = ["/spec/name", "/spec/database"].contains(&&*pointer);
    let is_key = ["Key", "/partitioning/columns"].iter().any(|key| pointer.ends_with(key));
    let wholes = [&*pointer]
        .into_iter()
        .chain(enclosing)
        .filter(|it| it.starts_with("/spec/") && !is_name && !is_key);
    // A key needs all of its columns, unless the spec names none.
    details.chain(items).chain(wholes.map(String::from)).chain(["/spec/columns".into()]).collect()
}

/// What was removed, in words, and the rest.
fn without(manifest: &Value, pointer: &str) -> Option<(String, Value)> {
    let (mut rest, (parent, last)) = (manifest.clone(), pointer.rsplit_once('/')?);
    match rest.pointer_mut(parent)? {
        Value::Array(items) => {
            items.remove(last.parse().ok().filter(|index| *index < items.len())?)
        }
        other => other.as_object_mut()?.remove(&last.replace("~1", "/").replace("~0", "~"))?,
    };
    api::remove_blanks(&mut rest);
    let (mut words, mut above) = (Vec::new(), String::new());
    for part in pointer.split('/').skip(1) {
        above = format!("{above}/{part}");
        let name =
            manifest.pointer(&format!("{above}/name")).filter(|_| part.parse::<usize>().is_ok());
        words.push(
            name.map_or_else(
                || format!(".{}", part.replace("~1", "/")),
                |name| format!("[{name}]"),
            ),
        );
    }
    Some((words.concat().trim_start_matches('.').into(), rest))
}

/// Names for the table's resource, the plainest first. Each is also safe as a file's name.
pub fn names(path: &TablePath) -> [String; 3] {
    let slug = |text: String| {
        let words =
            text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let slug = format!("{:.200}", Vec::from_iter(words).join("-").to_lowercase());
        slug.trim_end_matches('-').to_owned()
    };
    let (both, hash) = (format!("{} {}", path.database, path.table), digest(&path.to_string()));
    [slug(path.table.clone()), slug(both.clone()), slug(format!("{both:.150} {hash:.7}"))]
}

#[cfg(test)]
mod tests;
