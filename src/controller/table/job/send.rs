//! Sends the statement of one step.

use std::time::Duration;

use super::{
    lock,
    lookup::JobTable,
    outcome::{JobOutcome, JobStop},
    recover, status,
};
use crate::{
    api::{AlterJob, JobStep, MAX_LEDGER_ENTRIES, Phase, StepState, Table},
    controller::{engine_access::EngineAccess, runtime::Draft},
    engine::{
        Driver, ErrorKind, RecentRead, Result,
        doris::client::{backends, jobs as doris_jobs},
        fluss::{Fluss, client::ReplicaStatus, deletion, deletion::Preparation},
    },
    plan::{
        ledger,
        step::{exceeds_approval, is_made},
    },
    schema::{Change, SchemaState},
    status::{Outcome, Reason, text},
};

/// A step that is safe to repeat relies on a read of its Table that is at most this old.
const RECENTLY: Duration = Duration::from_secs(1);

/// The step that is about to be sent, and what has just been read for it.
pub struct Sending<'a> {
    pub engine: &'a EngineAccess,
    /// The change of every step of the job, in order.
    pub steps: &'a [Change],
    pub change: &'a Change,
    pub step: &'a JobStep,
    pub found: &'a JobTable,
    /// On Fluss, the state of the table's replicas.
    pub replicas: Option<&'a ReplicaStatus>,
    /// Whether the step is written as `Sent` before it goes out.
    pub is_logged_first: bool,
}

impl Sending<'_> {
    /// Returns whether the engine has acknowledged the statement. If not, the table has its change anyway.
    pub async fn send(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
    ) -> Result<bool, JobStop> {
        let JobTable { path, live } = self.found;
        let mut sent = self.check(job)?;
        table.confirm_current(if self.is_logged_first { Duration::ZERO } else { RECENTLY }).await?;
        match self.engine.driver() {
            Driver::Fluss(fluss) => self.enter_in_ledger(job, table, fluss).await?,
            Driver::Doris(doris) => {
                sent.after_job_id = Some(doris_jobs::newest(&doris.pool, path, self.change).await?)
            }
        }
        sent.sent_at = Some(job.clock().now());
        status::edit_step(job, |step| step.clone_from(&sent));
        if let Err(stop) = self.log(job, table, &sent).await {
            status::edit_step(job, |unsent| unsent.clone_from(self.step));
            return Err(stop);
        }

        let alter = || self.engine.driver().alter(path, live, self.change);
        let mut result = alter().await;
        // A server may have come back since the refusal, so only a second one can be final.
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::TooFewServers)
            && !self.may_get_servers().await?
        {
            result = alter().await;
        }
        let Err(error) = result else {
            status::edit_step(job, |step| step.attempts += 1);
            return Ok(true);
        };
        match error.kind {
            ErrorKind::TooFewServers if !self.may_get_servers().await? => {
                Err(JobOutcome::end(Phase::Failed, error.into()).into())
            }
            ErrorKind::Refused if self.is_made_anyway(&sent).await? => Ok(false),
            ErrorKind::Refused => {
                let error = recover::put_back_replaced(
                    self.engine,
                    self.found,
                    self.change,
                    (self.steps, &job.status().steps),
                    error,
                )
                .await?;
                Err(JobOutcome::end(Phase::Failed, error.into()).into())
            }
            _ if error.may_be_sent => Err(error.into()),
            _ => {
                status::edit_step(job, |unsent| unsent.clone_from(self.step));
                Err(error.into())
            }
        }
    }

    /// Checks that the step loses no more than was approved, and returns it in state `Sent`.
    fn check(&self, job: &mut Draft<'_, AlterJob>) -> Result<JobStep, JobStop> {
        let JobTable { path, live } = self.found;
        let changed = |why: &str| JobStop::fail(Reason::TableChanged, why);
        let effect = self
            .engine
            .dialect()
            .assess(path, self.change, &live.definition)
            .map_err(|why| changed(&why))?;
        if effect.is_destructive && !self.step.destructive {
            return Err(changed(
                "the table has changed, so that the step would now lose data; apply the job \
                 again, and approve it",
            ));
        }
        if exceeds_approval(
            (self.change, self.step),
            &live.definition,
            self.steps.iter().zip(&job.status().steps),
        ) {
            return Err(changed(
                "the table has partitions that were made after the approval; apply the job \
                 again, and approve its new digest",
            ));
        }
        Ok(JobStep {
            statement: text::one_line(&effect.statement),
            state: StepState::Sent,
            partition_ids: self.change.partitions_losing_rows(&live.definition),
            ..self.step.clone()
        })
    }

    async fn log(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        sent: &JobStep,
    ) -> Result<(), JobStop> {
        if self.is_logged_first {
            lock::hold(job, table).await?;
            let written = RecentRead::now();
            status::write_intent(
                job,
                table,
                Some(Phase::Running),
                Reason::Altering.because(&sent.statement),
            )
            .await?;
            // After a slow write, another operator may have taken the step for lost, and made it.
            written.check()?;
        }
        Ok(())
    }

    /// Whether a server may come back. If none is down, the step asks for too many replicas.
    async fn may_get_servers(&self) -> Result<bool> {
        match self.engine.driver() {
            Driver::Fluss(_) => Ok(true),
            Driver::Doris(doris) => backends::may_be_down(&doris.pool).await,
        }
    }

    /// Another client, or an earlier attempt, may have got there first.
    async fn is_made_anyway(&self, sent: &JobStep) -> Result<bool> {
        let JobTable { path, live } = self.found;
        let Some(now) = self.engine.driver().describe(path).await? else { return Ok(false) };
        Ok(now.id == live.id
            && now.state == SchemaState::Normal
            && is_made(sent, self.change, &now.definition, self.engine.dialect()) == Ok(true))
    }

    /// Writes a partition's replicas into the Table's ledger before they are dropped. The Table
    /// takes it from there.
    async fn enter_in_ledger(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        fluss: &Fluss,
    ) -> Result<(), JobStop> {
        let (Change::DropPartition(name), Some(replicas)) = (self.change, self.replicas) else {
            return Ok(());
        };
        let JobTable { path, live } = self.found;
        let partitions =
            replicas.partitions.iter().filter(|it| it.name == *name).cloned().collect();
        let target = deletion::rules::target(path, replicas, Some(partitions));
        if !deletion::rules::has_replicas(&target, replicas) {
            return Ok(());
        }
        lock::hold(job, table).await?;
        let now = table.clock().now();
        let ledger = &mut table.status().ledger;
        // An earlier step's drop must not be taken for an intent that this one replaces.
        ledger::confirm(ledger, path, Some(live), now);
        if ledger.iter().filter(|entry| entry.dropped_at.is_some()).count() + 1
            >= MAX_LEDGER_ENTRIES
        {
            return Err(Outcome::Waiting(Reason::LedgerFull.because(format!(
                "dropping {target} waits for earlier deletions, which the Table's \
                 status.ledger lists"
            )))
            .into());
        }
        let Preparation { warnings, hold } =
            fluss.deletions.prepare(&target, live, replicas, ledger, &self.engine.policy).await?;
        for warning in &warnings {
            table.announce(warning).await;
        }
        table.save().await?;
        match hold {
            Some((why, _)) => Err(JobOutcome::wait(Phase::WaitingStable, why).into()),
            None => Ok(()),
        }
    }
}
