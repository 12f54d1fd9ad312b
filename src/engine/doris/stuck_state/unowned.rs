//! Finds the tables without a Table that are stuck in WAITING_STABLE.

use super::repair::{Resets, StateCheck, StuckTable};
use crate::{
    engine::{
        doris::client::{catalog::Listing, pool::Pool},
        findings::{ClusterReport, REPAIRS_PER_SCAN, Remedy, RepairScope},
        mass_repair::{Affected, MassRepairGuard},
    },
    schema::{AssignmentId, SchemaState, TablePath},
};

/// Checks the waiting tables that have no Table. Returns a report, and the tables that may be
/// reset.
pub async fn find_unowned(
    pool: &Pool,
    resets: &Resets,
    listing: &Listing,
    scope: &RepairScope<'_>,
    mass_repair: &mut MassRepairGuard,
) -> (ClusterReport, Vec<StuckTable>) {
    let tables = listing.databases.iter().map(|database| database.stored().count()).sum();
    let mut report = ClusterReport { tables, ..ClusterReport::default() };
    let mut stuck = Vec::new();
    for (path, id) in listing.waiting() {
        if scope.managed.contains_key(&path) {
            continue;
        }
        match resets.check(pool, &path, id, SchemaState::WaitingStable, None).await {
            Ok(StateCheck::NotWaiting | StateCheck::Owned(_)) => {}
            Ok(StateCheck::Stuck(table)) => stuck.push(table),
            Ok(StateCheck::LeftAlone(why)) => report.findings.push((path, why)),
            Err(error) => report.findings.push((path, error.into())),
        }
    }
    // The guard also sees the tables whose repair is disabled, so that no remedy is offered that
    // it would stop.
    let affected = Affected {
        affected: stuck.iter().map(|table| (AssignmentId::Table(table.id), 1)).collect(),
        total: report.tables,
        fault: "tables wait for no job",
    };
    if let Some(too_many) = mass_repair.check(&affected, scope.approval) {
        report.findings.extend(stuck.drain(..).map(|table| (table.path, table.evidence)));
        report.findings.push((TablePath::default(), too_many));
    }
    stuck.retain(|table| {
        let id = AssignmentId::Table(table.id);
        let Some(why) = scope.disabled_reason(id) else { return true };
        let remedy = |what| Remedy { id, path: table.path.clone(), what };
        report.remedies.extend(table.statement().ok().map(remedy));
        report.findings.push((table.path.clone(), table.left_alone(&why)));
        false
    });
    stuck.truncate(REPAIRS_PER_SCAN);
    (report, stuck)
}
