//! Reads and writes the record annotation, which carries the essential facts of a status through a
//! backup.
//!
//! Backup tools restore a resource with a new uid and no status. A Table would then create an empty
//! table in place of a lost one, and a job that has ended would run again.
//!
//! A Table's record normally has to be written only once, before its table is created. The table
//! has no id then, so the record holds the creating Table's uid, which the owner marker will carry
//! too. Of the table's parts, which are its columns and partitions, the record lists only those in
//! which the table differs from the spec. The record of an adopted table, and any record that has
//! to be written again, holds the table's id instead.

use kube::ResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    api::{AlterJob, Phase, Table, annotation},
    guard::Guard,
    schema::{LiveTable, Marker, Origin, Parts, Past, TableId, TablePath},
};

/// A record names its resource, because a manifest that is copied and renamed takes its annotations
/// along.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableRecord {
    name: String,
    #[serde(flatten)]
    path: TablePath,
    #[serde(flatten)]
    identity: Identity,
    /// These are the parts that the spec names and the table has never had.
    #[serde(default, skip_serializing_if = "Parts::is_empty")]
    unseen: Parts,
    /// Here `past.seen` leaves out the parts that the spec names. All of those have been seen,
    /// except for the `unseen` ones.
    #[serde(flatten)]
    past: Past,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    #[serde(skip_serializing_if = "Option::is_none")]
    table_id: Option<TableId>,
    #[serde(skip_serializing_if = "Origin::is_unknown")]
    origin: Origin,
    /// The uid of the Table that created the table stands in for the id and the origin, which are
    /// not known before the creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    creator: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct JobRecord {
    name: String,
    phase: Phase,
}

fn read<T: DeserializeOwned>(resource: &impl ResourceExt) -> Option<T> {
    serde_json::from_str(resource.annotations().get(annotation::RECORD)?).ok()
}

/// Returns the Table's record, unless it was copied from a Table for another table.
fn own_record(table: &Table) -> Option<TableRecord> {
    let path = table.path();
    let is_its_own = |record: &TableRecord| {
        record.path == path
            || (record.name == table.name_any() && record.path.database == path.database)
    };
    read(table).filter(is_its_own)
}

fn make(table: &Table, identity: Identity, seen: &Parts) -> TableRecord {
    let named = table.named_parts();
    let past = table.status.as_ref().map(|status| status.past.clone()).unwrap_or_default();
    TableRecord {
        name: table.name_any(),
        path: table.current_path(),
        identity,
        unseen: named.without(seen),
        // The renames, types, expressions and the order are left out. They can be large, only a later
        // edit needs them, and losing them destroys no data.
        past: Past {
            renames: Vec::new(),
            types: Default::default(),
            computed: Vec::new(),
            watermark: false,
            generated: Default::default(),
            ordered: false,
            seen: seen.without(&named),
            ..past
        },
    }
}

/// Returns the record for a Table that is about to create its table with these parts.
pub fn before_creation(table: &Table, parts: &Parts) -> String {
    json!(make(table, Identity { creator: table.uid(), ..Identity::default() }, parts)).to_string()
}

/// Returns the record that the Table should have, given its status, or `None` if it should have
/// none.
pub fn of_table(table: &Table) -> Option<String> {
    let status = table.status.as_ref()?;
    let by_creator = own_record(table).filter(|record| record.identity.creator.is_some());
    let is_creator = by_creator.as_ref().is_some_and(|it| it.identity.creator == table.uid());
    let record = match status.table_id {
        // The table is about to be created, or has just been.
        None if is_creator => by_creator?,
        None => return None,
        // The Table was restored, and has not found the table that its creator made.
        Some(TableId::UNKNOWN) => by_creator?,
        table_id => {
            let identity = Identity { table_id, origin: status.origin, creator: None };
            let by_id = make(table, identity, &status.past.seen);
            // The first record is kept for as long as it says the same, which saves a write.
            // Once the table is lost or replaced, only its id tells it from a copy.
            let still_holds = |record: &TableRecord| {
                is_creator
                    && status.vanished.is_none()
                    && *record == TableRecord { identity: record.identity.clone(), ..by_id.clone() }
            };
            by_creator.filter(still_holds).unwrap_or(by_id)
        }
    };
    Some(json!(record).to_string())
}

/// Restores the status from the Table's record, if the status holds no table id.
pub fn restore_table(table: &mut Table) {
    if table.status.as_ref().is_some_and(|status| status.table_id.is_some())
        || !Guard::RestoredRecord.is_on()
    {
        return;
    }
    let Some(TableRecord { path, identity, unseen, past, .. }) = own_record(table) else { return };
    // If this very resource wrote the record, it was not restored. It has no table yet, since
    // otherwise its status would have the id.
    if identity.table_id.is_none() && identity.creator == table.uid() {
        return;
    }
    // A restore sets `successor`. If that is set and the id is gone, the record has been restored
    // once, and the user has since told the Table to forget that table.
    let has_forgotten =
        table.status.as_ref().is_some_and(|status| status.past.successor == table.uid());
    if has_forgotten {
        return;
    }
    let seen = table.named_parts().without(&unseen).union(&past.seen);
    let past = Past { seen, successor: table.uid(), ..past };
    let status = table.status.get_or_insert_default();
    status.table_id = identity.table_id.or(Some(TableId::UNKNOWN));
    status.origin = identity.origin;
    status.table_name = Some(path.table);
    status.past = past;
}

/// Gives a restored Table the id of `live`, if that is the table whose creator its record names.
/// A copy of that table would carry the same marker, so this gives no right to drop it.
pub fn recognize(table: &mut Table, live: &LiveTable) {
    let creator = own_record(table).and_then(|record| record.identity.creator);
    if let Marker::Owner(marker) = &live.marker
        && creator.as_ref() == Some(&marker.uid)
        && let Some(status) = &mut table.status
        && status.table_id == Some(TableId::UNKNOWN)
    {
        status.table_id = Some(live.id);
        status.origin = live.origin;
        status.spared = Some(format!(
            "this Table was restored from a backup without the table's id, and was not annotated with {}=true",
            annotation::TAKE_OVER
        ));
    }
}

/// Returns the record for a job, or `None` if the job has not ended.
pub fn of_job(name: &str, phase: Phase) -> Option<String> {
    phase.is_final().then(|| json!(JobRecord { name: name.into(), phase }).to_string())
}

/// Returns the phase in which a restored job had ended before the backup, if it had ended.
pub fn earlier_end(job: &AlterJob) -> Option<Phase> {
    let JobRecord { name, phase } = read(job)?;
    (name == job.name_any() && phase.is_final()).then_some(phase)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{
        api::TableStatus,
        engine::fluss::FlussDialect,
        plan::fixtures::{created, merged, resource, table},
        schema::Part,
    };

    /// Records in this form are in users' backups, so this text must always be read.
    const STORED: &str = r#"{"database":"shop","forgotten":"3","name":"t","origin":{"createdAt":"2026-01-01T00:00:00.5Z"},"seen":"0000000a0000000b","spent":[{"digest":"d1","job":"j"}],"table":"old","tableId":7}"#;

    fn restored(name: &str, spec: Value) -> Table {
        let annotations = json!({annotation::RECORD: STORED});
        let mut table = resource(
            &json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}),
        );
        restore_table(&mut table);
        table
    }

    #[test]
    fn a_record_comes_back_whole() {
        let again = of_table(&restored("t", json!({}))).unwrap();
        let expected = merged(STORED.parse().unwrap(), &json!({"successor": "u"}));
        assert_eq!(again.parse::<Value>().unwrap(), expected);
    }

    #[test]
    fn the_record_from_before_a_creation_outlasts_a_new_column_and_knows_its_table_by_the_marker() {
        let spec = |names: &[&str]| json!({"columns": Vec::from_iter(names.iter().map(|it| json!({"name": it, "type": "INT"})))});
        let first = table(&spec(&["a"]));
        let written = before_creation(&first, &first.named_parts());
        let with = |uid: &str| {
            let metadata = json!({"uid": uid, "annotations": {annotation::RECORD: written}});
            let mut table = resource(&json!({"metadata": metadata, "spec": spec(&["a", "b"])}));
            restore_table(&mut table);
            table
        };
        let mut edited = with("u");
        assert_eq!(edited.status, None);
        let past = Past { seen: edited.named_parts(), ..Past::default() };
        edited.status =
            Some(TableStatus { table_id: Some(TableId(7)), past, ..TableStatus::default() });
        assert_eq!(of_table(&edited), Some(written.clone()));

        let mut restored = with("new");
        let live = created(&spec(&["a"]), &FlussDialect::ANY);
        recognize(&mut restored, &LiveTable { marker: Marker::None, ..live.clone() });
        assert_eq!(restored.status.as_ref().unwrap().table_id, Some(TableId::UNKNOWN));
        recognize(&mut restored, &live);
        let status = restored.status.unwrap();
        assert!(
            status.table_id == Some(live.id) && status.past.seen.has(&Part::Column("b".into()))
        );
    }

    #[test]
    fn a_copy_that_names_another_table_starts_afresh() {
        let has_table = |name, spec| restored(name, spec).status.is_some();
        assert!(has_table("renamed", json!({"name": "old"})));
        assert!(!has_table("copy", json!({})) && !has_table("t", json!({"database": "other"})));
    }
}
