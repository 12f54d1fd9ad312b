//! Finds the table that a job is for, and checks the job's right to change it.

use super::outcome::JobStop;
use crate::{
    api::{AlterJob, Grant, Table},
    controller::{engine_access::EngineAccess, runtime::Draft},
    plan::ownership::Ownership,
    schema::{Change, LiveTable, SchemaState, TablePath},
    status::{Reason, StatusMessage},
};

pub struct JobTable {
    pub path: TablePath,
    pub live: LiveTable,
}

/// Reads the job's table, under its old name or under one that the job gives it.
pub async fn find_table(
    job: &mut Draft<'_, AlterJob>,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    changes: &[Change],
) -> Result<JobTable, JobStop> {
    let recorded = table.current_path();
    let mut paths = vec![recorded.clone()];
    for change in changes {
        if let Change::Rename(name) = change {
            paths.push(TablePath { table: name.clone(), ..recorded.clone() });
        }
    }
    for path in paths {
        let Some(live) = engine.driver().describe(&path).await? else { continue };
        let status = job.status();
        if status.table_id != Some(live.id) || status.origin.contradicts(&live.origin) {
            continue;
        }
        status.origin = live.origin;
        if path != recorded {
            // Only this job knows the new name, so it is stored before the job can end.
            table.status().table_name = Some(path.table.clone());
            table.save().await?;
        }
        return Ok(JobTable { path, live });
    }
    Err(JobStop::fail(
        Reason::TableChanged,
        format!(
            "{recorded} is gone, or is no longer the table that the job was for; if the \
             table that has its name now needs the change, apply a new AlterJob"
        ),
    ))
}

/// Says what keeps a table from taking a change, unless its state is normal.
pub fn busy(path: &TablePath, state: SchemaState) -> Option<StatusMessage> {
    let cause = match state {
        SchemaState::Normal => return None,
        SchemaState::Restoring => "is being backed up or restored, and the job waits for that",
        _ => "is held by another job of the engine; if that lasts, the Engine's findings say why",
    };
    Some(Reason::TableBusy.because(format!("table {path} is in state {state:?}: it {cause}")))
}

/// Only the recorded owner may lose a table's data, and only where the Engine lets it.
pub fn missing_right(
    table: &Table,
    engine: &EngineAccess,
    live: &LiveTable,
    loses_data: bool,
) -> Option<StatusMessage> {
    use crate::plan::ownership;
    match ownership::judge(table, &engine.owner, Some(live), engine.dialect()) {
        Ownership::Blocked(outcome) => Some(outcome.message().clone()),
        Ownership::Contested => Some(Reason::Conflict.because(
            "its Table has not taken the table over yet; that Table's status says how it can",
        )),
        _ if !loses_data => None,
        _ if engine.grant < Grant::UseAndDrop => Some(Reason::AccessDenied.because(
            "the job can lose data, which this namespace may not do; set allowDrop in its \
             entry of the Engine's spec.access",
        )),
        _ => ownership::may_drop(table, &engine.owner, live).err().map(|why| {
            Reason::Conflict.because(format!("the table's data may not be lost, because {why}"))
        }),
    }
}

/// Why a job that a Table made may begin no more changes, if that is so.
pub fn superseded(job: &AlterJob, table: &Table) -> Option<StatusMessage> {
    let generation = job.made_from_generation()?;
    if job.made_from(table).is_none() {
        Some(
            Reason::Superseded
                .because("it was made for an earlier Table of that name, as before a restore"),
        )
    } else if Some(generation) != table.metadata.generation {
        Some(Reason::Superseded.because("its Table has been edited since"))
    } else {
        None
    }
}
