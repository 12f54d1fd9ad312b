//! What the watches share while they inspect one scan.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    engine::{
        doris::{
            client::{backends::Backend, catalog, pool::Session},
            stuck_state::{Resets, StuckTable},
        },
        error::Result,
        findings::{ClusterReport, RepairScope},
    },
    schema::{ServerId, TablePath},
    status::Reason,
};

pub struct Round<'a> {
    pub session: Session<'a>,
    pub resets: &'a Resets,
    pub scope: &'a RepairScope<'a>,
    /// Whether the checks that no list prompts are due.
    pub is_full: bool,
    /// After this time no more tables are read one by one. The next round goes on with them.
    pub deadline: Instant,
    pub dead_backends: Vec<Backend>,
    /// What follows from the outage of each dead backend.
    pub effects: BTreeMap<ServerId, Effects>,
    pub report: ClusterReport,
    /// The tables whose state is to be reset.
    pub stuck: Vec<StuckTable>,
    /// Whether a check of the present database has failed.
    pub has_failed: bool,
}

/// The symptoms that one dead backend explains.
#[derive(Default)]
pub struct Effects {
    pub tables: usize,
    pub without_writes: BTreeSet<TablePath>,
    pub with_parked_job: BTreeSet<TablePath>,
}

impl Round<'_> {
    pub fn now(&self) -> Timestamp {
        self.scope.policy.clock.now()
    }

    pub fn repair_after(&self) -> Duration {
        self.scope.policy.timing.repair_after
    }

    /// Whether a fault that was first seen at `since` is old enough to count. If it is not, the
    /// report says that there is more to come.
    pub fn has_lasted(&mut self, since: Instant) -> bool {
        let has_lasted = since.elapsed() >= self.repair_after();
        self.report.has_unsettled_faults |= !has_lasted;
        has_lasted
    }

    /// Whether one more table may be read. If not, the report says that there is more to come.
    pub fn has_time(&mut self) -> bool {
        let has_time = Instant::now() < self.deadline;
        self.report.has_unsettled_faults |= !has_time;
        has_time
    }

    pub fn effects_of(&mut self, backend: &Backend) -> &mut Effects {
        self.effects.entry(backend.id).or_default()
    }

    /// Returns the result of a check for `what`, or `None` if Doris refused it. A refusal becomes
    /// a finding about `path`, so that the other checks go on. The error is a failure to reach
    /// Doris, after which the round shows nothing.
    pub fn tolerate<T>(
        &mut self,
        what: &str,
        path: &TablePath,
        result: Result<T>,
    ) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        if !error.is_answer() {
            return Err(error);
        }
        self.has_failed = true;
        if !catalog::was_dropped(&error) {
            let why = format!("the check for {what} fails, so they go unnoticed: {error}");
            self.report.findings.push((path.clone(), Reason::ScanFailed.because(why)));
        }
        Ok(None)
    }
}
