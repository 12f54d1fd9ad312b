//! Gives each of a Table's jobs its turn.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    lock, lookup,
    outcome::{JobOutcome, JobStop},
    recover, start, status,
    step::{EarlierRead, Steps},
};
use crate::{
    api::{AlterJob, Phase, StepState, Table, Timing},
    clock::Backoff,
    controller::{
        context::Context,
        engine_access::EngineAccess,
        kinds::engine_key,
        runtime::{Draft, Key, KubeError, Next, Reconciler, unreadable},
    },
    metrics::METRICS,
    plan::{jobs::TableJobs, record, step::is_repeatable},
    schema::{Change, Invalid},
    status::{Outcome, Reason, StatusMessage, text},
};

/// A watch brings what these jobs wait for. This only bounds the cost of a missed wake-up.
const RECHECK: Duration = Duration::from_secs(60);

/// What is remembered about the job that runs on a Table.
#[derive(Default)]
pub struct JobMemory {
    /// When the statement was sent that the engine has last acknowledged.
    acknowledged: Option<Timestamp>,
    /// The job that has last freed the Table, in case that write was lost.
    released: Option<String>,
    failures: Backoff,
    polls: Backoff,
}

/// Runs the Table's open jobs, oldest first, and returns all of its jobs as they then are.
/// `new_job` names one that this reconcile has just created.
pub async fn run_all(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: Result<&EngineAccess, &Outcome>,
    memory: &mut JobMemory,
    new_job: Option<String>,
) -> Result<TableJobs, KubeError> {
    let mut jobs = load(context, &table.key());
    if let Some(job) = memory.released.as_ref().and_then(|name| jobs.named(name))
        && job.phase().is_final()
    {
        lock::release(job, table);
    }
    lock::clear_if_stale(context, table, &jobs).await?;
    // The job that holds the Table goes first, so that the next can start as soon as it ends.
    jobs.0.sort_by_key(|job| (!lock::holds(job, table), job.metadata.creation_timestamp.clone()));
    for index in 0..jobs.0.len() {
        let Some(job) = jobs.0.get(index).cloned() else { break };
        let span = tracing::info_span!("AlterJob", object = %Key::of(&job.metadata));
        let mut job = Draft::new(&context.runtime, &context.jobs, job);
        let turn = Turn { context, engine, jobs: &jobs, is_new: new_job == job.metadata.name };
        match turn.run(&mut job, table, memory).instrument(span).await {
            Err(error) if error.is_conflict() => return Err(error),
            // One job that cannot be written must not keep its Table from reporting.
            Err(error) => {
                tracing::warn!(job = job.name_any(), "{error}");
                table.requeue_within(memory.failures.next(table.clock()));
            }
            Ok(()) => {
                if let Some(slot) = jobs.0.get_mut(index) {
                    *slot = job.into_object();
                }
            }
        }
    }
    Ok(jobs)
}

/// A job may be applied before its Table, but does not outlive it.
pub async fn run_without_table(context: &Context, key: &Key) -> Result<Next, KubeError> {
    let jobs = load(context, key);
    if jobs.has_open() && context.tables.refresh(&context.runtime.client, key).await?.is_some() {
        return Ok(Next::After(Duration::ZERO));
    }
    for job in jobs.0 {
        let mut job = Draft::new(&context.runtime, &context.jobs, job);
        if !job.phase().is_final() {
            let result = without_table(&job, key);
            status::report(&mut job, result).await?;
        }
        if job.phase().is_final() {
            status::seal(&mut job).await?;
        }
    }
    Ok(Next::Never)
}

fn load(context: &Context, table: &Key) -> TableJobs {
    TableJobs(
        context.jobs.find(&table.to_string()).iter().filter_map(|job| job.decode().ok()).collect(),
    )
}

fn without_table(job: &Draft<'_, AlterJob>, table: &Key) -> JobOutcome {
    if let Some(phase) = earlier_end(job) {
        return JobOutcome::restored(phase);
    }
    match (stop_request(job, None), job.stored().table_id) {
        (Err(invalid), _) => JobOutcome::end(Phase::Failed, Reason::InvalidSpec.because(invalid)),
        (_, Some(id)) => JobOutcome::end(
            Phase::Failed,
            Reason::TableGone.because(format!(
                "Table {table}, which held table {id}, no longer exists{}",
                left_running(job)
            )),
        ),
        (Ok(Some(why)), None) => JobOutcome::end(Phase::Cancelled, why),
        (Ok(None), None) => JobOutcome::wait(
            Phase::Pending,
            Reason::TableNotFound
                .because(format!("Table {table} does not exist; apply it, or delete this job")),
        ),
    }
}

/// One job's turn in one round of its Table's reconcile.
struct Turn<'a> {
    context: &'a Context,
    engine: Result<&'a EngineAccess, &'a Outcome>,
    jobs: &'a TableJobs,
    /// This reconcile has just created the job, so no other operator can have run it.
    is_new: bool,
}

impl Turn<'_> {
    async fn run(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        memory: &mut JobMemory,
    ) -> Result<(), KubeError> {
        if !job.phase().is_final() {
            let started = Instant::now();
            let result = self.advance_and_report(job, table, memory).await;
            METRICS.reconciled("AlterJob", KubeError::label(&result), started.elapsed());
            result?;
        }
        if job.phase().is_final() {
            status::seal(job).await?;
        }
        Ok(())
    }

    async fn advance_and_report(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        memory: &mut JobMemory,
    ) -> Result<(), KubeError> {
        let timing = self.context.timing(&engine_key(table));
        let result = match self.advance(job, table, memory).await {
            Ok(result) | Err(JobStop::Outcome(result)) => {
                unless_hopeless(result, job, table, &timing)
            }
            Err(JobStop::Conflict(error)) => return Err(error),
        };
        let is_running = job.status().started_at.is_some() && !result.is_final();
        if is_running && table.status().active_job.is_none() {
            lock::hold(job, table).await?;
        }
        if !result.is_final() {
            table.requeue_within(next_wait(job, &result.outcome, &timing, memory));
        }
        status::report(job, result).await?;
        if !is_running && lock::holds(job, table) {
            lock::release(job, table);
            *memory = JobMemory { released: Some(job.name_any()), ..JobMemory::default() };
        }
        Ok(())
    }

    async fn advance(
        &self,
        job: &mut Draft<'_, AlterJob>,
        table: &mut Draft<'_, Table>,
        memory: &mut JobMemory,
    ) -> Result<JobOutcome, JobStop> {
        if let Some(phase) = earlier_end(job) {
            return Ok(JobOutcome::restored(phase));
        }
        if job.stored().started_at.is_some() && job.stored().current().is_none() {
            return Ok(JobOutcome::finished(job.stored()));
        }
        let stop = stop_request(job, Some(table))?;
        if let Some(why) = &stop
            && !job.stored().is_in_flight()
        {
            return Ok(JobOutcome::end(Phase::Cancelled, why.clone()));
        }
        start::require_management(job, table)?;
        if !job.recovers_table() {
            start::bind(job, table)?;
        }
        let engine = self.engine.map_err(Outcome::clone)?;
        // A stale store could have a job run again that another operator has finished.
        if !self.is_new {
            job.confirm_current(Duration::ZERO).await?;
        }
        let changes = &job.changes(engine.dialect())?;
        if let [Change::RecoverTable(id)] = changes[..] {
            return recover::table(job, table, engine, id).await;
        }
        let mut read = None;
        if stop.is_none() {
            read =
                start::start(job, table, engine, changes, self.jobs).await?.map(EarlierRead::Fresh);
        }

        let steps = &start::stored_steps(job, table, engine, changes).await?;
        let is_edit = job.made_from(table).is_some();
        let stored_steps = &job.status().steps;
        let is_logged_first = !is_edit
            || !stored_steps.iter().zip(steps).all(|(step, change)| is_repeatable(step, change));
        let done_before = stored_steps.iter().filter(|step| step.state == StepState::Done).count();
        let acknowledged_before = memory.acknowledged;
        let acknowledged = &mut memory.acknowledged;
        let mut steps = Steps {
            context: self.context,
            engine,
            changes,
            steps,
            stop: stop.as_ref(),
            is_logged_first,
            acknowledged,
        };
        let result = steps.run(job, table, read).await;
        if memory.acknowledged != acknowledged_before {
            memory.polls.reset();
        }
        if !is_logged_first {
            announce_steps(job, done_before).await;
        }
        result
    }
}

/// Publishes one Event for all the steps that are done, but for the first `known` of them.
async fn announce_steps(job: &mut Draft<'_, AlterJob>, known: usize) {
    let done = job.status().steps.iter().filter(|step| step.state == StepState::Done).skip(known);
    let statements = text::list(done.map(|step| &step.statement));
    if !statements.is_empty() {
        job.announce(&Reason::Altered.because(statements)).await;
    }
}

fn earlier_end(job: &AlterJob) -> Option<Phase> {
    if job.phase().has_started() { None } else { record::earlier_end(job) }
}

/// Why the job is to be cancelled, if it is.
fn stop_request(
    job: &Draft<'_, AlterJob>,
    table: Option<&Table>,
) -> Result<Option<StatusMessage>, Invalid> {
    let has_timed_out = time_left(job)?.is_some_and(|left| left.is_zero());
    let passed_timeout = job.timeout()?.filter(|_| has_timed_out);
    Ok(if job.spec.cancel {
        Some(Reason::Cancelled.because("spec.cancel is set"))
    } else if job.is_deleted() {
        Some(Reason::Cancelled.because("the job is being deleted"))
    } else if table.is_some_and(|table| table.metadata.deletion_timestamp.is_some()) {
        Some(Reason::Cancelled.because("its Table is being deleted"))
    } else if let Some(timeout) = passed_timeout {
        Some(Reason::TimedOut.because(format!(
            "it did not finish within {}; to try again, apply it anew with a longer spec.timeout",
            text::duration(timeout)
        )))
    } else if job.stored().has_sent_anything() {
        None
    } else {
        table.and_then(|table| lookup::superseded(job, table))
    })
}

/// The time until `spec.timeout` has passed, if the job has one.
fn time_left(job: &Draft<'_, AlterJob>) -> Result<Option<Duration>, Invalid> {
    let started_at = job.status.as_ref().and_then(|status| status.started_at);
    let running_for = started_at.map(|at| job.clock().elapsed_since(at)).unwrap_or_default();
    Ok(job.timeout()?.map(|timeout| timeout.saturating_sub(running_for)))
}

/// A deletion does not wait for ever for a cancel that cannot be sent.
fn unless_hopeless(
    result: JobOutcome,
    job: &Draft<'_, AlterJob>,
    table: &Table,
    timing: &Timing,
) -> JobOutcome {
    let deletions = [&job.metadata, &table.metadata].map(|meta| meta.deletion_timestamp.clone());
    let Some(deleted_at) = deletions.into_iter().flatten().min() else { return result };
    let cause = result.outcome.message();
    let is_for_good = matches!(cause.reason, Reason::AccessDenied | Reason::EngineNotFound);
    let has_waited = job.clock().elapsed_since(deleted_at.0) >= timing.release_after;
    if result.phase.is_some() || !(is_for_good || has_waited) {
        return result;
    }
    JobOutcome::end(
        Phase::Failed,
        Reason::Abandoned
            .because(format!("it could not be cancelled{}: {cause}", left_running(job))),
    )
}

fn left_running(job: &Draft<'_, AlterJob>) -> String {
    let id = job.stored().current().and_then(|(_, step)| step.engine_job_id);
    id.map(|id| format!(", and engine job {id} may still run unless you cancel it in the engine"))
        .unwrap_or_default()
}

fn next_wait(
    job: &Draft<'_, AlterJob>,
    outcome: &Outcome,
    timing: &Timing,
    memory: &mut JobMemory,
) -> Duration {
    use Reason::{AwaitingApproval, InvalidSpec, Queued, TableNotFound};
    let clock = job.clock();
    let wait = if matches!(outcome, Outcome::Failed(_)) {
        memory.failures.next(clock)
    } else if matches!(
        outcome.message().reason,
        AwaitingApproval | InvalidSpec | Queued | TableNotFound
    ) {
        clock.jitter(RECHECK)
    } else {
        memory.failures.reset();
        memory.polls.next(clock).min(timing.check_interval)
    };
    match time_left(job) {
        Ok(Some(left)) if !left.is_zero() => wait.min(left),
        _ => wait,
    }
}

/// Reports the jobs that do not decode, and so name no Table that could.
pub struct UnreadableJobs(pub Arc<Context>);

impl Reconciler for UnreadableJobs {
    const KIND: &'static str = "AlterJob";
    type Memory = ();
    type Permit = ();

    async fn admit(&self, _: &Key, (): &mut ()) {}

    async fn reconcile(&self, key: &Key, (): &mut (), (): ()) -> Result<Next, KubeError> {
        let Context { runtime, jobs, .. } = &*self.0;
        match jobs.get(key).map(|job| (job.decode(), job)) {
            Some((Err(why), job)) => unreadable::report(runtime, jobs, &job, why).await,
            _ => Ok(Next::Never),
        }
    }
}
