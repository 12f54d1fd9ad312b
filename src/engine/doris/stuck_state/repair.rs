//! Checks whether a waiting table is stuck, and resets its state if it is.

use super::rules;
use crate::{
    engine::{
        catalog::RecentRead,
        doris::{
            client::{
                catalog::Listing,
                jobs,
                pool::{Pool, refused},
            },
            dialect::quote,
        },
        error::{ErrorKind, Result},
        findings::{ClusterReport, REPAIRS_PER_SCAN, Remedy, RepairScope},
        mass_repair::{Affected, MassRepairGuard},
    },
    guard::Guard,
    schema::{AssignmentId, SchemaState, TableId, TablePath},
    status::{Reason, StatusMessage},
};

/// What [`check`] found out about a table's state.
pub enum StateCheck {
    /// The table is not in the state in which it can be stuck.
    NotWaiting,
    /// A live job owns the state, or may own it.
    Owned(StatusMessage),
    /// The table is stuck, and repairs are disabled.
    RepairDisabled(StatusMessage),
    /// The table is stuck, and may be reset.
    Stuck(StuckTable),
}

/// A table that one listing of the jobs has shown to be stuck. Before it calls [`Self::reset`],
/// the caller makes a conditional write to Kubernetes, which fails if its view is out of date.
pub struct StuckTable {
    pub path: TablePath,
    pub id: TableId,
    pub evidence: StatusMessage,
}

/// Checks whether a table that was read in `state` is stuck. It changes nothing.
pub async fn check(
    pool: &Pool,
    path: &TablePath,
    id: TableId,
    state: SchemaState,
    disabled_reason: Option<&StatusMessage>,
) -> Result<StateCheck> {
    if state != SchemaState::WaitingStable {
        return Ok(StateCheck::NotWaiting);
    }
    let listing = jobs::list_live(&mut pool.session().await?, &path.database).await?;
    if let Err(owner) = rules::judge(&listing, &path.table, id) {
        return Ok(StateCheck::Owned(owner));
    }
    let evidence =
        format!("table {path} (id {id}) is WAITING_STABLE with no live schema change or rollup");
    Ok(match disabled_reason {
        Some(why) => {
            StateCheck::RepairDisabled(Reason::Orphaned.because(format!("{evidence}; {why}")))
        }
        None => StateCheck::Stuck(StuckTable {
            path: path.clone(),
            id,
            evidence: Reason::Orphaned.because(evidence),
        }),
    })
}

impl StuckTable {
    /// Returns the table to NORMAL, if a second listing also shows that no job owns its state.
    /// Returns the message for an Event.
    pub async fn reset(&self, pool: &Pool) -> Result<StatusMessage> {
        let statement = reset_statement(&self.path)?;
        let mut session = pool.session().await?;
        let read = RecentRead::now();
        if Guard::SecondJobListing.is_on() {
            let listing = jobs::list_live(&mut session, &self.path.database).await?;
            rules::judge(&listing, &self.path.table, self.id)
                .map_err(|owner| ErrorKind::TableBusy.because(owner))?;
        }
        read.check()?;
        session.run(&statement).await?;
        Ok(Reason::StateReset
            .because(format!("{}, on two checks, so it was reset to NORMAL", self.evidence)))
    }
}

fn reset_statement(path: &TablePath) -> Result<String> {
    let name = quote::table(path).map_err(refused)?;
    Ok(format!(r#"ADMIN SET TABLE {name} STATUS PROPERTIES ("state" = "NORMAL")"#))
}

/// Checks the waiting tables that have no Table. Returns a report, and the tables that may be
/// reset.
pub async fn find_unowned(
    pool: &Pool,
    listing: &Listing,
    scope: &RepairScope<'_>,
    mass_repair: &mut MassRepairGuard,
) -> (ClusterReport, Vec<StuckTable>) {
    let mut report =
        ClusterReport { tables: listing.inventory.tables.len(), ..ClusterReport::default() };
    let mut stuck = Vec::new();
    for (path, table_id) in
        listing.waiting.iter().filter(|(path, _)| !scope.managed.contains_key(path))
    {
        let id = AssignmentId::Table(*table_id);
        let disabled_reason = scope.disabled_reason(id);
        match check(pool, path, *table_id, SchemaState::WaitingStable, disabled_reason.as_ref())
            .await
        {
            Ok(StateCheck::NotWaiting | StateCheck::Owned(_)) => {}
            Ok(StateCheck::Stuck(table)) => stuck.push(table),
            Ok(StateCheck::RepairDisabled(why)) => {
                if let Ok(what) = reset_statement(path) {
                    report.remedies.push(Remedy { id, path: path.clone(), what });
                }
                report.findings.push((path.clone(), why));
            }
            Err(error) => report.findings.push((path.clone(), error.into())),
        }
    }
    let affected = Affected {
        affected: stuck.iter().map(|table| (AssignmentId::Table(table.id), 1)).collect(),
        total: report.tables,
        fault: "tables wait for no job",
    };
    if let Some(too_many) = mass_repair.check(&affected, scope.approval) {
        report.findings.extend(stuck.drain(..).map(|table| (table.path, table.evidence)));
        report.findings.push((TablePath::default(), too_many));
    }
    stuck.truncate(REPAIRS_PER_SCAN);
    (report, stuck)
}
