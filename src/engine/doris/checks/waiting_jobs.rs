//! Finds the jobs that wait for unhealthy replicas or for older transactions, and asks Doris to
//! repair such replicas first.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::round::Round;
use crate::{
    engine::{
        doris::{
            client::{
                catalog::Database,
                health::{Tablets, UnhealthyTablets},
                jobs,
                jobs::{Obstacle, WaitingJob},
                pool::refused,
                transactions,
            },
            dialect::quote,
            job_waits,
        },
        error::Result,
        findings::{REPAIRS_PER_SCAN, Remedy},
    },
    schema::{AssignmentId, SchemaState, TablePath},
    status::{Reason, StatusMessage, text},
};

pub const WHAT: &str = "waiting jobs";

/// A repair is requested this often for one job.
const MAX_REQUESTS: u32 = 3;
/// Each request gets this many times `repairAfter` to work, which is five minutes by default,
/// because Doris may have to copy whole replicas.
const PERIODS_PER_REQUEST: u32 = 10;

/// The waits that are known, by job id.
#[derive(Default)]
pub struct WaitingJobs(BTreeMap<i64, Wait>);

struct Wait {
    obstacle: Obstacle,
    since: Instant,
    requests: u32,
    /// When a repair was last requested, or last made a tablet healthy.
    last_progress: Option<Instant>,
    fewest_unhealthy: usize,
    /// Doris's answer to the last request, if that was a refusal.
    refusal: Option<StatusMessage>,
}

impl WaitingJobs {
    pub async fn check(&mut self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        if !round.is_full && self.0.is_empty() {
            return Ok(());
        }
        // An index build leaves its table NORMAL, and the other jobs do not.
        let has_busy_table = database.stored().any(|(_, it)| it.state != Some(SchemaState::Normal));
        let jobs = jobs::waiting(&mut round.session, &database.name, has_busy_table).await?;
        self.0
            .retain(|id, wait| jobs.iter().any(|it| it.id == *id && it.obstacle == wait.obstacle));

        let (mut unhealthy, mut open) = (None, None);
        for job in &jobs {
            let Some(row) = database.tables.get(&job.table) else { continue };
            let path = database.path(&job.table);
            let wait = self.0.entry(job.id).or_insert_with(|| Wait::new(job.obstacle));
            match job.obstacle {
                Obstacle::Replicas => {
                    let unhealthy = match &unhealthy {
                        Some(known) => known,
                        None => unhealthy
                            .insert(UnhealthyTablets::read(&mut round.session, database.id).await?),
                    };
                    let tablets = unhealthy.of_table(&mut round.session, &path).await?;
                    wait.for_replicas(round, job, (path, AssignmentId::Table(row.id)), &tablets)
                        .await?;
                }
                Obstacle::Transactions { newest } if round.has_lasted(wait.since) => {
                    let open = match &open {
                        Some(known) => known,
                        None => {
                            open.insert(transactions::open(&mut round.session, database.id).await?)
                        }
                    };
                    if let Some(waits) = job_waits::for_transactions(&database.name, open, newest) {
                        let why = format!("{job} of table {path} {waits}");
                        let why = Reason::JobAwaitsTransactions.because(why);
                        round.report.findings.push((path, why));
                    }
                }
                Obstacle::Transactions { .. } => {}
            }
        }
        Ok(())
    }
}

impl Wait {
    fn new(obstacle: Obstacle) -> Self {
        Self {
            obstacle,
            since: Instant::now(),
            requests: 0,
            last_progress: None,
            fewest_unhealthy: usize::MAX,
            refusal: None,
        }
    }

    async fn for_replicas(
        &mut self,
        round: &mut Round<'_>,
        job: &WaitingJob,
        (path, id): (TablePath, AssignmentId),
        tablets: &Tablets,
    ) -> Result<()> {
        if !tablets.dead_backends.is_empty() {
            for backend in &tablets.dead_backends {
                round.effects_of(backend).with_parked_job.insert(path.clone());
            }
            // The replicas of a backend that returns need a moment to catch up.
            self.since = Instant::now();
            return Ok(());
        }
        if !round.has_lasted(self.since) {
            return Ok(());
        }
        let parked = format!("{job} of table {path} {}", job_waits::for_replicas(tablets));
        let why = match tablets.named() {
            None => Reason::JobParked.because(parked),
            Some(named) => {
                let name = quote::table(&path).map_err(refused)?;
                let statement = format!("ADMIN REPAIR TABLE {name}");
                if let Some(why) = round.scope.disabled_reason_of(&path, id) {
                    let why =
                        format!("{parked}; to have them repaired first, run {statement}; {why}");
                    round.report.remedies.push(Remedy { id, path: path.clone(), what: statement });
                    Reason::JobParked.because(why)
                } else if self.has_given_up(round, tablets) {
                    self.failure(&parked, &statement, &job.cancel_statement(&name))
                } else {
                    self.request_if_due(round, &statement, &format!("{job} waits for {named}"))
                        .await?;
                    Reason::JobParked.because(parked)
                }
            }
        };
        round.report.findings.push((path, why));
        Ok(())
    }

    /// Notes any progress, and says whether the last request has had its time in vain.
    fn has_given_up(&mut self, round: &Round<'_>, tablets: &Tablets) -> bool {
        if tablets.unhealthy < self.fewest_unhealthy {
            self.fewest_unhealthy = tablets.unhealthy;
            self.last_progress = self.last_progress.map(|_| Instant::now());
        }
        self.requests >= MAX_REQUESTS && self.is_due(round)
    }

    fn is_due(&self, round: &Round<'_>) -> bool {
        let time = round.repair_after().saturating_mul(PERIODS_PER_REQUEST);
        self.last_progress.is_none_or(|at| at.elapsed() >= time)
    }

    /// The request only raises a priority, so it is safe to repeat and needs no last check.
    async fn request_if_due(
        &mut self,
        round: &mut Round<'_>,
        statement: &str,
        cause: &str,
    ) -> Result<()> {
        if self.is_due(round) && round.report.repairs.len() < REPAIRS_PER_SCAN {
            self.refusal = match round.session.run(statement).await {
                Err(error) if !error.is_answer() => return Err(error),
                answer => answer.err().map(StatusMessage::from),
            };
            self.requests += 1;
            self.last_progress = Some(Instant::now());
            if self.refusal.is_none() {
                let sent = format!("{statement}, because {cause}");
                round.report.repairs.push(Reason::TabletRepairRequested.because(sent));
            }
        }
        // A request that has just gone out may still cure the fault.
        round.report.has_unsettled_faults |=
            self.last_progress.is_none_or(|at| at.elapsed() < round.repair_after());
        Ok(())
    }

    fn failure(&self, parked: &str, statement: &str, cancel: &str) -> StatusMessage {
        let requests = text::count(MAX_REQUESTS as usize, "time");
        let refusal = self.refusal.as_ref().map(|why| format!(" ({:.200})", why.message));
        Reason::RepairFailed.because(format!(
            "{parked}; {statement} was sent {requests} and has not helped{}; mend the cause that \
             the diagnosis names, or give the job up with {cancel}",
            refusal.unwrap_or_default()
        ))
    }
}
