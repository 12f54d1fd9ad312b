//! Finds the tables whose creation stopped between their schema and their registration.
//!
//! Such a table has a name that no call can use or drop, and the next coordinator fails on it as it
//! starts. Only the deletion of its znode cures that, and Tablekeeper never writes to ZooKeeper.

use crate::{
    engine::{
        error::Result,
        fluss::{
            client::{FlussClient, metadata_store},
            round::{FirstSeen, FlussReport, ScanRound},
        },
    },
    schema::TablePath,
    status::{Reason, StatusMessage},
};

#[derive(Default)]
pub struct HalfCreated(FirstSeen<TablePath>);

impl HalfCreated {
    pub async fn check(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> Result<()> {
        let failed = round.snapshot.tables().filter(|(_, status)| status.is_err());
        let failed = Vec::from_iter(failed.map(|(path, _)| path));
        let mut empty = Vec::new();
        if !failed.is_empty() && round.listing.assignments.is_ok() {
            let znodes = failed.iter().map(|path| metadata_store::registration_path(path, None));
            let nodes = fluss.zookeeper.read(&fluss.servers, znodes.collect()).await?;
            let found =
                failed.into_iter().zip(nodes).filter(|(_, node)| metadata_store::is_empty(node));
            empty.extend(found.map(|(path, _)| path.clone()));
        }
        report.explained.extend(empty.iter().cloned());
        for path in self.0.overdue(empty, round, report) {
            let fault = describe(fluss, &path);
            report.safety.unknown = Some(fault.clone());
            report.common.stalled.push((path.clone(), fault.clone()));
            report.common.findings.push((path, fault));
        }
        Ok(())
    }
}

/// Looks for a half-created table that keeps the coordinator from starting.
pub async fn behind_outage(fluss: &FlussClient) -> Option<StatusMessage> {
    let empty = fluss.zookeeper.unregistered_without_coordinator().await.ok()?;
    Some(describe(fluss, empty.first()?))
}

fn describe(fluss: &FlussClient, path: &TablePath) -> StatusMessage {
    Reason::HalfCreated.because(format!(
        "table {path} is half-created and has no rows, and no coordinator can start while it exists; \
         remove it with: {}",
        fluss.zookeeper.command_to_delete(path)
    ))
}
