//! Finds the tables with dynamic partitions that lack the partition for the present moment.
//!
//! The fault is only reported. Doris takes a partition by hand only while dynamic partitions are
//! off, and a crash between the statements would leave them off.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::round::Round;
use crate::{
    engine::{
        doris::{
            client::{
                catalog,
                catalog::{Database, TableRow},
                describe, partitions,
                partitions::Scheduling,
                pool::refused,
            },
            dialect::{
                schedule,
                schedule::{Coverage, Gap},
                show_create,
            },
        },
        error::Result,
    },
    schema::{SchemaState, TablePath},
    status::{Reason, StatusMessage},
};

pub const WHAT: &str = "missing partitions";

/// The scheduler comes to each table every ten minutes, unless Doris is configured otherwise.
const SCHEDULER_COMES_WITHIN: Duration = Duration::from_secs(11 * 60);
/// CREATE TABLE runs the scheduler itself, and notes the change of settings a moment afterwards.
const SAME_STATEMENT: SignedDuration = SignedDuration::from_secs(5);
/// The words by which Doris says that too few backends are alive for a new partition.
const TOO_FEW_BACKENDS: [&str; 2] = ["available backend", "enough backend"];

#[derive(Default)]
pub struct MissingPartitions {
    scheduled: BTreeMap<String, Scheduling>,
    tables: BTreeMap<String, Judged>,
}

/// The verdict on one table, and the state of the lists for which it holds.
struct Judged {
    row: TableRow,
    settings_changed: Option<Timestamp>,
    coverage: Coverage,
    missing_since: Option<Instant>,
    is_reported: bool,
}

impl MissingPartitions {
    pub async fn check(&mut self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        if round.is_full || self.tables.values().any(|it| it.missing_since.is_some()) {
            self.scheduled = partitions::scheduled(&mut round.session, &database.name).await?;
        }
        self.scheduled.retain(|name, _| database.tables.contains_key(name));
        self.tables.retain(|name, _| self.scheduled.contains_key(name));

        // The tables that are known to lack a partition come last, so that reading them again
        // cannot keep the others from being read at all.
        let mut scheduled = Vec::from_iter(&self.scheduled);
        scheduled.sort_by_key(|(name, _)| self.tables.get(*name).is_some_and(|it| it.is_reported));
        for (name, scheduling) in scheduled {
            let Some(row) = database.tables.get(name) else { continue };
            let path = database.path(name);
            let known = self.tables.get(name);
            if !known.is_some_and(|it| it.holds(row, scheduling, round.now())) && round.has_time() {
                let read = read_coverage(round, &path).await;
                let Some(coverage) = round.tolerate(WHAT, &path, read)? else { continue };
                self.tables.insert(name.clone(), Judged::new(row, scheduling, coverage, known));
            }
            if let Some(judged) = self.tables.get_mut(name) {
                judged.report(round, path, scheduling);
            }
        }
        Ok(())
    }
}

impl Judged {
    fn new(row: &TableRow, now: &Scheduling, coverage: Coverage, earlier: Option<&Self>) -> Self {
        let is_missing = matches!(coverage, Coverage::Missing(_));
        let earlier = earlier.filter(|it| is_missing && it.row.id == row.id);
        let since = earlier.and_then(|it| it.missing_since).unwrap_or_else(Instant::now);
        Self {
            row: row.clone(),
            settings_changed: now.changed,
            coverage,
            missing_since: is_missing.then_some(since),
            is_reported: earlier.is_some_and(|it| it.is_reported),
        }
    }

    /// Whether the table need not be read again. No partition can be dropped by hand without a
    /// change to the settings.
    fn holds(&self, row: &TableRow, scheduling: &Scheduling, now: Timestamp) -> bool {
        let is_current = match self.coverage {
            Coverage::NotScheduled => true,
            Coverage::Until(end) => now < end,
            Coverage::Missing(_) => false,
        };
        is_current && self.row == *row && self.settings_changed == scheduling.changed
    }

    fn report(&mut self, round: &mut Round<'_>, path: TablePath, scheduling: &Scheduling) {
        let (Coverage::Missing(gap), Some(since)) = (&self.coverage, self.missing_since) else {
            return;
        };
        if !self.is_reported && (awaits_scheduler(round, scheduling) || !round.has_lasted(since)) {
            return;
        }
        self.is_reported = true;
        let error = scheduling.error.as_deref();
        let lacks_backends =
            error.is_some_and(|error| TOO_FEW_BACKENDS.iter().any(|words| error.contains(words)));
        let dead = if lacks_backends { round.dead_backends.clone() } else { Vec::new() };
        let why = match dead.first() {
            Some(backend) => {
                let cause = format!("Doris cannot add it while backend {backend} is down");
                missing(&path, gap, &format!("{cause}; {}", backend.cure()))
            }
            None => {
                let cause = cause(round, self.row.state, scheduling);
                missing(&path, gap, &format!("{cause}; {}", cure(&path, gap)))
            }
        };
        for backend in &dead {
            round.effects_of(backend).without_writes.insert(path.clone());
        }
        if dead.is_empty() {
            round.report.findings.push((path.clone(), why.clone()));
        }
        round.report.stalled.push((path, why));
    }
}

async fn read_coverage(round: &mut Round<'_>, path: &TablePath) -> Result<Coverage> {
    let created = catalog::show_create(&mut round.session, path).await?;
    let (table, _) = describe::parse(path, &created)?;
    let column = table.partition_key.first().map_or("", String::as_str);
    schedule::coverage(&table, show_create::type_of(&created, column), round.now()).map_err(refused)
}

/// Whether the settings are so new that the scheduler has not had its turn. ALTER TABLE makes no
/// partition when it switches dynamic partitions on.
fn awaits_scheduler(round: &Round<'_>, Scheduling { changed, visited, .. }: &Scheduling) -> bool {
    changed.is_some_and(|changed| {
        visited.is_none_or(|visited| changed.duration_since(visited) > SAME_STATEMENT)
            && round.scope.policy.clock.elapsed_since(changed) < SCHEDULER_COMES_WITHIN
    })
}

fn missing(path: &TablePath, Gap { from, to, .. }: &Gap, cause_and_cure: &str) -> StatusMessage {
    Reason::PartitionMissing.because(format!(
        "table {path} has no partition from {from} to {to}, so loads of current rows fail; \
         {cause_and_cure}"
    ))
}

fn cause(round: &Round<'_>, state: Option<SchemaState>, scheduling: &Scheduling) -> String {
    let is_recent = |at| round.scope.policy.clock.elapsed_since(at) < SCHEDULER_COMES_WITHIN;
    match (state, &scheduling.error) {
        (Some(state), _) if state != SchemaState::Normal => format!(
            "Doris adds none while the table is {}, so end that state first",
            catalog::state_name(state)
        ),
        (_, Some(error)) => format!("Doris says: {error:.240}"),
        _ if scheduling.visited.is_some_and(is_recent) => "Doris shows no error".into(),
        _ => "Doris's scheduler has not come to the table lately, so check that the master has \
              dynamic_partition_enable on"
            .into(),
    }
}

fn cure(path: &TablePath, gap: &Gap) -> String {
    match gap.statements(path) {
        Ok(statements) => format!("to add the partition, run {statements}"),
        Err(_) => "add the partition by hand, while dynamic_partition.enable is false".into(),
    }
}
