//! The annotation that carries a status's facts through a backup.
//!
//! Backup tools restore a resource with a new uid and no status. A Table would then create an empty
//! table in place of a lost one, and a job that has ended would run again.

use kube::ResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    api::{AlterJob, Phase, Table, annotation},
    model::{Origin, Past, TableId, TablePath},
};

/// Each names its resource, since a manifest that is copied and renamed takes annotations along.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableRecord {
    name: String,
    #[serde(flatten)]
    path: TablePath,
    table_id: TableId,
    #[serde(default, skip_serializing_if = "Origin::is_unknown")]
    origin: Origin,
    #[serde(flatten)]
    past: Past,
}

#[derive(Serialize, Deserialize)]
struct JobRecord {
    name: String,
    phase: Phase,
}

fn read<T: DeserializeOwned>(resource: &impl ResourceExt) -> Option<T> {
    serde_json::from_str(resource.annotations().get(annotation::RECORD)?).ok()
}

/// `None` while the Table holds no table.
pub fn of_table(table: &Table) -> Option<String> {
    let status = table.status.as_ref()?;
    let record = TableRecord {
        name: table.name_any(),
        path: super::ownership::whereabouts(table),
        table_id: status.table_id?,
        origin: status.origin,
        // What only a revert needs can be large, and its loss destroys nothing.
        past: Past { renames: Vec::new(), types: Default::default(), ..status.past.clone() },
    };
    Some(json!(record).to_string())
}

/// Fills a status that holds no table from the Table's record.
pub fn restore_table(table: &mut Table) {
    if table.status.as_ref().is_some_and(|status| status.table_id.is_some()) {
        return;
    }
    let (name, path) = (table.name_any(), table.path());
    let is_its_own = |record: &TableRecord| {
        record.path == path || (record.name == name && record.path.database == path.database)
    };
    if let Some(record) = read(table).filter(is_its_own) {
        let status = table.status.get_or_insert_default();
        (status.table_id, status.origin) = (Some(record.table_id), record.origin);
        (status.table_name, status.past) = (Some(record.path.table), record.past);
    }
}

/// `None` until the job has ended.
pub fn of_job(name: &str, phase: Phase) -> Option<String> {
    phase.is_final().then(|| json!(JobRecord { name: name.into(), phase }).to_string())
}

/// How the job had ended before it was restored, if it had.
pub fn earlier_end(job: &AlterJob) -> Option<Phase> {
    let JobRecord { name, phase } = read(job)?;
    (name == job.name_any() && phase.is_final()).then_some(phase)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::decide::fixtures::resource;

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
        assert_eq!(again.parse::<Value>().unwrap(), STORED.parse::<Value>().unwrap());
    }

    #[test]
    fn a_copy_that_names_another_table_starts_afresh() {
        let has_table = |name, spec| restored(name, spec).status.is_some();
        assert!(has_table("renamed", json!({"name": "old"})));
        assert!(!has_table("copy", json!({})) && !has_table("t", json!({"database": "other"})));
    }
}
