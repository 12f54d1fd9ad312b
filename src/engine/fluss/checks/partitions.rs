//! Finds the tables that lack the partition for the present moment although Fluss should have made
//! it, and makes that partition.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    engine::{
        error::{ErrorKind, Result},
        findings::{REPAIRS_PER_SCAN, Remedy},
        fluss::{
            client::{FlussClient, ReplicaStatus, ddl, metadata_store},
            dialect::schedule::PartitionSchedule,
            round::{FirstSeen, FlussReport, ScanRound},
        },
    },
    schema::{AssignmentId, TableId, TablePath},
    status::{Reason, StatusMessage},
};

/// A partition that is refused this often, or goes missing again this often, is left to a person.
const MOST_ATTEMPTS: u32 = 3;
const FAULT: &str = "is missing although Fluss should have made it, so new rows may be refused";

#[derive(Default)]
pub struct MissingPartitions {
    first_seen: FirstSeen<(TableId, String)>,
    attempts: BTreeMap<TableId, Attempts>,
}

/// What has been tried for one table's current partition.
struct Attempts {
    name: String,
    count: u32,
    last_at: Instant,
    failure: Option<String>,
}

struct Missing<'a> {
    path: &'a TablePath,
    status: &'a ReplicaStatus,
    schedule: &'a PartitionSchedule,
    name: String,
}

impl MissingPartitions {
    pub async fn repair(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> Result<()> {
        let missing = find(fluss, round).await?;
        let overdue = self.first_seen.overdue(missing.iter().map(Missing::key), round, report);
        if !self.attempts.is_empty() {
            let tables = BTreeSet::from_iter(round.snapshot.seen().map(|(_, status)| status.id));
            self.attempts.retain(|id, _| tables.contains(id));
        }
        // A new coordinator makes the partitions itself, and this one would elect no leader for them.
        if report.safety.elections.is_some() {
            return Ok(());
        }
        let mut unmended = Vec::new();
        let mut budget = REPAIRS_PER_SCAN;
        for missing in missing.iter().filter(|missing| overdue.contains(&missing.key())) {
            let obstacle = self.mend(fluss, missing, &mut budget, round, report).await;
            unmended.extend(obstacle.map(|obstacle| (missing, obstacle)));
        }
        for (missing, obstacle) in &unmended {
            let exact = missing.describe(obstacle);
            let shared = Reason::PartitionMissing.because(format!(
                "the partition for the present moment {FAULT}; {obstacle}; add it with ALTER TABLE \
                 ... ADD PARTITION, and read the coordinator's log"
            ));
            let finding = if unmended.len() == 1 { exact.clone() } else { shared };
            report.common.findings.push((missing.path.clone(), finding));
            report.common.stalled.push((missing.path.clone(), exact));
        }
        Ok(())
    }

    /// Makes the partition, or returns why it is not made.
    async fn mend(
        &mut self,
        fluss: &FlussClient,
        missing: &Missing<'_>,
        budget: &mut usize,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> Option<String> {
        let Missing { path, status, schedule, name } = missing;
        let id = AssignmentId::Table(status.id);
        if !schedule.is_current_certain() {
            return Some(
                "the table has no time zone such as Asia/Shanghai, so this assumes UTC".into(),
            );
        }
        if let Some(why) = round.scope.obstacle_to_adding(path, id) {
            let what = format!("CreatePartition for partition {name} of table {path}");
            report.common.remedies.push(Remedy { id, path: (*path).clone(), what });
            return Some(why.message);
        }
        let earlier = self.attempts.get(&status.id).filter(|attempts| attempts.name == *name);
        let count = earlier.map_or(0, |attempts| attempts.count);
        let failure = earlier.and_then(|attempts| attempts.failure.clone());
        if count >= MOST_ATTEMPTS {
            let why = failure.unwrap_or("something drops it again".into());
            return Some(format!(
                "Tablekeeper has given up after {MOST_ATTEMPTS} attempts ({why})"
            ));
        }
        if *budget == 0
            || earlier
                .is_some_and(|it| it.last_at.elapsed() < round.scope.policy.timing.repair_after)
        {
            report.common.has_unsettled_faults |= failure.is_none();
            return failure;
        }
        *budget -= 1;
        let failure = ddl::add_partition(fluss, path, status, name).await.err();
        if failure.is_none() {
            let message =
                format!("created partition {name} of table {path}, which Fluss had not made");
            report.common.repairs.push(Reason::PartitionCreated.because(message));
        }
        // A failure that may pass, such as a lack of servers, does not count.
        let count =
            count + u32::from(failure.as_ref().is_none_or(|it| it.kind == ErrorKind::Refused));
        let failure = failure.map(|error| error.to_string());
        let attempts = Attempts {
            name: name.clone(),
            count,
            last_at: Instant::now(),
            failure: failure.clone(),
        };
        self.attempts.insert(status.id, attempts);
        failure
    }
}

async fn find<'a>(fluss: &FlussClient, round: &ScanRound<'a>) -> Result<Vec<Missing<'a>>> {
    let clock = &round.scope.policy.clock;
    let now = clock.now();
    let all = round.snapshot.seen().filter_map(|(path, status)| Missing::of(path, status, now));
    let (doubtful, mut missing): (Vec<_>, Vec<_>) =
        all.partition(|it| it.schedule.fits_another_zone(&names(it.status), now));
    if doubtful.is_empty() || round.listing.assignments.is_err() {
        return Ok(missing);
    }
    // A coordinator that has stopped looks like one further west, but has made nothing lately.
    let newest = doubtful.iter().map(|Missing { path, status, .. }| {
        metadata_store::registration_path(path, status.partitions.last().map(|it| &*it.name))
    });
    let nodes = fluss.zookeeper.read(&fluss.servers, newest.collect()).await?;
    for (table, node) in doubtful.into_iter().zip(nodes) {
        if node.is_some_and(|node| !table.schedule.is_recent(clock.elapsed_since(node.created_at)))
        {
            missing.push(table);
        }
    }
    Ok(missing)
}

fn names(status: &ReplicaStatus) -> BTreeSet<&str> {
    status.partitions.iter().map(|partition| &*partition.name).collect()
}

impl<'a> Missing<'a> {
    /// A table that the coordinator has not noticed has a finding of its own.
    fn of(path: &'a TablePath, status: &'a ReplicaStatus, now: Timestamp) -> Option<Self> {
        let schedule = status.upkeep.as_ref()?.partitions.as_ref()?;
        let name = schedule.current(now)?;
        let is_missing = !status.is_unnoticed && status.partitions.iter().all(|it| it.name != name);
        is_missing.then_some(Self { path, status, schedule, name })
    }

    fn key(&self) -> (TableId, String) {
        (self.status.id, self.name.clone())
    }

    fn describe(&self, obstacle: &str) -> StatusMessage {
        let Self { path: TablePath { database, table }, name, .. } = self;
        let column = self.schedule.column.replace('`', "``");
        Reason::PartitionMissing.because(format!(
            "partition {name} {FAULT}; {obstacle}; add it in Flink SQL with: ALTER TABLE \
             `{database}`.`{table}` ADD PARTITION (`{column}` = '{name}')"
        ))
    }
}
