//! Runs a job's steps: gather the facts about one, let `plan::step` choose an action, and take it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    lock, lookup,
    lookup::JobTable,
    outcome::{JobOutcome, JobStop},
    send::Sending,
    status,
};
use crate::{
    api::{AlterJob, JobStep, Phase, StepState, Table},
    controller::{
        context::Context,
        engine_access::EngineAccess,
        runtime::Draft,
        table::{repair::StateRepair, status::keeps_changing},
    },
    engine::{
        Driver, Result,
        doris::{client::jobs as doris_jobs, job_waits, stuck_state::StateCheck},
        fluss::{client::ReplicaStatus, leaders::tracker},
    },
    plan::statements,
    plan::{
        step as rules,
        step::{StepAction, StepFacts},
    },
    schema::{Change, EngineJob, EngineJobState, LiveTable, Parts, TablePath},
    status::{Outcome, Reason, StatusMessage, text},
};

/// A step is sent, cancelled, reset and completed in fewer actions.
const MAX_ACTIONS: usize = 8;
/// After this long, a job records how far it has come and lets other Tables have a turn.
const TIME_SLICE: Duration = Duration::from_secs(2);

/// The steps of one job, in one reconcile.
pub struct Steps<'a> {
    pub context: &'a Context,
    pub engine: &'a EngineAccess,
    /// The job's changes, as its spec has them.
    pub changes: &'a [Change],
    /// The change that each step makes.
    pub steps: &'a [Change],
    /// Why the job is to be cancelled, if it is.
    pub stop: Option<&'a StatusMessage>,
    /// Whether each step is written as `Sent` before it goes out.
    pub is_logged_first: bool,
    /// When the statement was sent that the engine has last acknowledged.
    pub acknowledged: &'a mut Option<Timestamp>,
}

/// A read of the table that the next step can use.
pub enum EarlierRead {
    /// The read was made a moment ago.
    Fresh(JobTable),
    /// The read was made for an earlier step, and the partitions that were added since have been
    /// put in. Reading all partitions again for each new one would take the square of their number.
    Extended(JobTable),
}

/// What the engine says about a step that has been sent.
#[derive(Default)]
struct InEngine {
    is_acknowledged: bool,
    may_be_running: bool,
    engine_job: Option<EngineJob>,
}

impl Steps<'_> {
    pub async fn run(
        &mut self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        mut read: Option<EarlierRead>,
    ) -> Result<JobOutcome, JobStop> {
        let began = Instant::now();
        while let Some(index) = job.status().current().map(|(index, _)| index) {
            let Some(change) = self.steps.get(index) else { break };
            if !matches!(change, Change::AddPartition(_)) {
                read.take_if(|read| matches!(read, EarlierRead::Extended(_)));
            }
            let state = self.run_step(job, table, change, &mut read).await?;
            if state == StepState::Done {
                remember_what_is_recoverable(job, table, change, index).await?;
            }
            status::edit_step(job, |step| step.state = state);
            // The job may go on for a long time before its Table next compares the table.
            if let Some(part) = change.added_part() {
                let past = &mut table.status().past;
                past.seen = past.seen.union(&Parts::from_iter([part]));
            }
            if self.is_logged_first && state == StepState::Done {
                let statement = job.status().steps.get(index).map(|step| step.statement.clone());
                job.announce(&Reason::Altered.because(statement.unwrap_or_default())).await;
            }
            let must_yield =
                began.elapsed() > TIME_SLICE || job.is_outdated() || table.is_outdated();
            if must_yield && job.status().current().is_some() {
                table.requeue_within(Duration::ZERO);
                return Ok(JobOutcome::wait(
                    Phase::Running,
                    Reason::Altering.because("it goes on with its next step"),
                ));
            }
        }
        Ok(JobOutcome::finished(job.status()))
    }

    /// Returns the state in which the current step is over, or stops with what it waits for.
    async fn run_step(
        &mut self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        change: &Change,
        read: &mut Option<EarlierRead>,
    ) -> Result<StepState, JobStop> {
        let mut has_cancelled = false;
        for _ in 0..MAX_ACTIONS {
            let Some(step) = job.status().current().map(|(_, step)| step.clone()) else { break };
            // A change that was begun must be completed, whatever has been edited since.
            if step.state == StepState::Pending
                && !matches!(change, Change::BuildIndex(_) | Change::ResumePartitioning)
                && let Some(why) = lookup::superseded(job, table)
            {
                return Err(JobOutcome::end(Phase::Cancelled, why).into());
            }
            let in_engine = self.ask_engine(table, change, &step).await?;
            // A rename is read back all the same, since that stores the table's new name.
            if in_engine.is_acknowledged
                && in_engine.engine_job.is_none()
                && step.engine_job_id.is_none()
                && !matches!(change, Change::Rename(_))
            {
                return Ok(StepState::Done);
            }
            let is_extended = matches!(read, Some(EarlierRead::Extended(_)));
            let found = match read.take() {
                Some(EarlierRead::Fresh(found) | EarlierRead::Extended(found))
                    if step.state == StepState::Pending =>
                {
                    found
                }
                _ => lookup::find_table(job, table, self.engine, self.changes).await?,
            };
            let mut obstacle = match self.reset_if_stuck(job, table, &found, &in_engine).await? {
                StateRepair::Reset => continue,
                StateRepair::Stuck(why) => Some(why),
                StateRepair::NotNeeded => None,
            };
            let mut replicas = None;
            if step.state == StepState::Pending && self.stop.is_none() && obstacle.is_none() {
                obstacle = self.obstacle(table, &step, &found.live);
                if obstacle.is_none() {
                    obstacle = self.temporary_partitions(&found.path, change, &step).await;
                }
                if let (None, false, Driver::Fluss(fluss)) =
                    (&obstacle, is_extended, self.engine.driver())
                {
                    obstacle =
                        leaderless(replicas.insert(fluss.probe(&found.path, &found.live).await?));
                }
            }

            if let InEngine {
                is_acknowledged: true,
                engine_job: Some(EngineJob { id, state: EngineJobState::Finished, .. }),
                ..
            } = in_engine
            {
                status::edit_step(job, |step| _ = step.engine_job_id.get_or_insert(id));
            }
            let facts = StepFacts {
                is_acknowledged: in_engine.is_acknowledged,
                may_be_running: in_engine.may_be_running,
                engine_job: in_engine.engine_job,
                table: found.live.state,
                is_made: rules::is_made(
                    &step,
                    change,
                    &found.live.definition,
                    self.engine.dialect(),
                ),
                obstacle,
                stop: self.stop,
            };
            match rules::next(&step, facts) {
                StepAction::Complete(state) => return Ok(state),
                StepAction::Send => {
                    *read = self.send(job, table, change, &step, found, replicas.as_ref()).await?
                }
                StepAction::Wait(why) if why.reason == Reason::RepairFailed => {
                    let phase = Some(self.waiting_phase(&step));
                    return Err(JobOutcome::new(phase, Outcome::Stalled(why)).into());
                }
                StepAction::Wait(why) => {
                    return Err(JobOutcome::wait(self.waiting_phase(&step), why).into());
                }
                StepAction::Follow(engine_job) => {
                    let waits = self.explain_wait(table, &step, &found.path, &engine_job).await;
                    return Err(follow(job, &engine_job, waits).into());
                }
                StepAction::Cancel(engine_job) if has_cancelled => {
                    return Err(JobOutcome {
                        phase: Some(Phase::Cancelling),
                        ..follow(job, &engine_job, None)
                    }
                    .into());
                }
                StepAction::Cancel(engine_job) => {
                    has_cancelled = true;
                    self.cancel(job, table, change, &step, &found.path, &engine_job).await?;
                }
                StepAction::Retry(why) => {
                    status::edit_step(job, |step| {
                        step.state = StepState::Pending;
                        step.engine_job_id = None;
                    });
                    job.announce(&why).await;
                }
                StepAction::End(phase, why) => return Err(JobOutcome::end(phase, why).into()),
            }
        }
        Err(keeps_changing().into())
    }

    /// The engine is asked before the read of the table, so that "not running" and "not made"
    /// together mean that the statement never will be.
    async fn ask_engine(
        &self,
        table: &Draft<'_, Table>,
        change: &Change,
        step: &JobStep,
    ) -> Result<InEngine> {
        if step.state == StepState::Pending {
            return Ok(InEngine::default());
        }
        let is_acknowledged = step.sent_at == *self.acknowledged;
        let is_unanswered = step.state == StepState::Sent && !is_acknowledged;
        let age = step.sent_at.map(|at| table.clock().elapsed_since(at)).unwrap_or_default();
        let may_be_running = is_unanswered && age < self.engine.policy.timing.repair_after;
        let Driver::Doris(doris) = self.engine.driver() else {
            return Ok(InEngine { is_acknowledged, may_be_running, engine_job: None });
        };
        let path = table.current_path();
        let is_changing = is_unanswered && doris_jobs::is_changing(&doris.pool, &path).await?;
        let engine_job =
            doris_jobs::find(&doris.pool, &path, change, step.after_job_id.unwrap_or_default())
                .await?;
        Ok(InEngine { is_acknowledged, may_be_running: may_be_running || is_changing, engine_job })
    }

    /// Doris can leave the table waiting for a job that has ended. `Stuck` says why a table that
    /// waits is not reset.
    async fn reset_if_stuck(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        found: &JobTable,
        in_engine: &InEngine,
    ) -> Result<StateRepair, JobStop> {
        let Driver::Doris(doris) = self.engine.driver() else { return Ok(StateRepair::NotNeeded) };
        let is_live = |job: &EngineJob| {
            matches!(job.state, EngineJobState::WaitingStable | EngineJobState::Running)
        };
        let is_anothers = table.status().active_job.is_some() && !lock::holds(job, table);
        if is_anothers || in_engine.engine_job.as_ref().is_some_and(is_live) {
            return Ok(StateRepair::NotNeeded);
        }
        let disabled_reason = self.engine.policy.disabled_reason.as_ref();
        let stuck = match doris
            .resets
            .check(&doris.pool, &found.path, found.live.id, found.live.state, disabled_reason)
            .await
        {
            Ok(StateCheck::NotWaiting) => return Ok(StateRepair::NotNeeded),
            Ok(StateCheck::Owned(why) | StateCheck::LeftAlone(why)) => {
                return Ok(StateRepair::Stuck(why));
            }
            Err(error) => return Ok(StateRepair::Stuck(error.into())),
            Ok(StateCheck::Stuck(stuck)) => stuck,
        };
        status::write_intent(job, table, None, stuck.evidence.clone()).await?;
        match doris.reset(&stuck).await {
            Ok(message) => {
                table.announce(&message).await;
                job.announce(&message).await;
                Ok(StateRepair::Reset)
            }
            Err(error) => Ok(StateRepair::Stuck(error.into())),
        }
    }

    /// Says what Doris's job waits for, if that can be read. Every job waits a moment for older
    /// transactions, so those are named only once the step is `repairAfter` old.
    async fn explain_wait(
        &self,
        table: &Draft<'_, Table>,
        step: &JobStep,
        path: &TablePath,
        engine_job: &EngineJob,
    ) -> Option<String> {
        let Driver::Doris(doris) = self.engine.driver() else { return None };
        if engine_job.state == EngineJobState::WaitingStable {
            return job_waits::read_for_replicas(&doris.pool, path).await.ok();
        }
        let age = table.clock().elapsed_since(step.sent_at?);
        let is_late = age >= self.engine.policy.timing.repair_after;
        let newest = engine_job.awaits_transactions_up_to.filter(|_| is_late)?;
        job_waits::read_for_transactions(&doris.pool, path, newest).await.ok()?
    }

    /// Doris refuses some changes while the table has temporary partitions. To wait for those to go
    /// writes no status, whereas each refused attempt would. If they cannot be read, Doris decides.
    async fn temporary_partitions(
        &self,
        path: &TablePath,
        change: &Change,
        step: &JobStep,
    ) -> Option<StatusMessage> {
        use Change::*;
        let Driver::Doris(doris) = self.engine.driver() else { return None };
        match change {
            AddColumn { .. } | DropColumn(_) | AddIndex(_) | DropIndex(_) => {}
            AddRollup(_) | DropRollup(_) | OrderColumns(_) => {}
            ModifyColumn(_) | Properties { .. } if step.rewrites => {}
            _ => return None,
        }
        job_waits::read_temporary_partitions(&doris.pool, path).await.ok()?
    }

    /// Why the step may not be sent now, if that is so.
    fn obstacle(&self, table: &Table, step: &JobStep, live: &LiveTable) -> Option<StatusMessage> {
        self.engine
            .suspension
            .clone()
            .or_else(|| lookup::missing_right(table, self.engine, live, step.destructive))
            .or_else(|| lookup::busy(&table.current_path(), live.state))
    }

    /// Returns a read that the next step can use, if there is one.
    async fn send(
        &mut self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        change: &Change,
        step: &JobStep,
        mut found: JobTable,
        replicas: Option<&ReplicaStatus>,
    ) -> Result<Option<EarlierRead>, JobStop> {
        if self.context.shutdown.is_cancelled() {
            return Err(JobOutcome::wait(
                Phase::Running,
                Reason::Altering.because("the operator is handing over"),
            )
            .into());
        }
        let Self { engine, steps, is_logged_first, .. } = *self;
        let sending =
            Sending { engine, steps, change, step, found: &found, replicas, is_logged_first };
        if !sending.send(job, table).await? {
            return Ok(None);
        }
        *self.acknowledged = job.status().current().and_then(|(_, step)| step.sent_at);
        let Change::AddPartition(partition) = change else { return Ok(None) };
        found.live.definition.partitions.push(partition.clone());
        Ok(Some(EarlierRead::Extended(found)))
    }

    async fn cancel(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        change: &Change,
        step: &JobStep,
        path: &TablePath,
        engine_job: &EngineJob,
    ) -> Result<(), JobStop> {
        follow(job, engine_job, None);
        let intent = Reason::Altering.because(format!("cancelling engine job {}", engine_job.id));
        status::write_intent(job, table, Some(Phase::Cancelling), intent).await?;
        if let Driver::Doris(doris) = self.engine.driver() {
            doris_jobs::cancel(
                &doris.pool,
                path,
                change,
                step.after_job_id.unwrap_or_default(),
                engine_job.id,
            )
            .await?;
        }
        Ok(())
    }

    fn waiting_phase(&self, step: &JobStep) -> Phase {
        if step.state == StepState::Pending {
            Phase::WaitingStable
        } else if self.stop.is_some() {
            Phase::Cancelling
        } else {
            Phase::Running
        }
    }
}

/// Stores in the Table what a step has put in the recycle bin, or has made unrecoverable. That comes
/// before the step is over, since nothing would tell the Table again if its write were lost.
async fn remember_what_is_recoverable(
    job: &mut Draft<'_, AlterJob>,
    table: &mut Draft<'_, Table>,
    change: &Change,
    index: usize,
) -> Result<(), JobStop> {
    let status = job.status();
    let Some(step) = status.steps.get(index) else { return Ok(()) };
    if statements::changes_layout(change, step.rewrites) {
        table.status().past.dropped.clear();
    } else if matches!(change, Change::DropPartition(_)) {
        for partition in &step.recoverable {
            let digest = status.digest.clone().unwrap_or_default();
            table.status().past.record_drop(partition.clone(), digest);
        }
    }
    let (resource, stored) = table.with_stored();
    if resource.status.as_ref().is_some_and(|it| it.past.dropped != stored.past.dropped) {
        table.save().await?;
    }
    Ok(())
}

/// A change to a Fluss table waits until every bucket has a proven leader.
fn leaderless(replicas: &ReplicaStatus) -> Option<StatusMessage> {
    if replicas.is_unnoticed {
        let why = "it waits for the coordinator to notice the table; the Table's status says more";
        return Some(Reason::TableBusy.because(why));
    }
    let pending = replicas.buckets.iter().filter(|bucket| tracker::leader(bucket).is_err()).count();
    (pending > 0).then(|| {
        Reason::TableBusy.because(format!(
            "it waits for a proven leader of {}; the Table's status says why there is none",
            text::count(pending, "bucket")
        ))
    })
}

/// Ties the current step to the engine's job, and waits for that. `waits` says what that job
/// itself waits for.
fn follow(
    job: &mut Draft<'_, AlterJob>,
    engine_job: &EngineJob,
    waits: Option<String>,
) -> JobOutcome {
    status::edit_step(job, |step| {
        step.state = StepState::Running;
        step.engine_job_id = Some(engine_job.id);
    });
    let (phase, doing) = match engine_job.state {
        EngineJobState::WaitingStable => {
            (Phase::WaitingStable, "waits until every replica is healthy")
        }
        _ => (Phase::Running, "is running"),
    };
    let doing = match waits {
        Some(waits) => format!("{waits}; to give the change up instead, set spec.cancel"),
        None => doing.into(),
    };
    let waiting = JobOutcome::wait(
        phase,
        Reason::Altering.because(format!("engine job {} {doing}", engine_job.id)),
    );
    JobOutcome { engine_progress: engine_job.progress.clone(), ..waiting }
}
