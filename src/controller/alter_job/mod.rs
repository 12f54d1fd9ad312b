//! The AlterJob reconciler: take the Table, run each step, give the Table back.

mod lock;
mod report;
mod start;
mod step;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Resource, api::ObjectMeta, runtime::controller::Action};

use super::{
    cached::Cached,
    context::Context,
    events,
    kubernetes::{self, Key},
    lanes::Ticket,
};
use crate::{
    api::{AlterJob, AlterJobStatus, Phase, Table, Verdict, annotation},
    decide::record,
    driver::Turn,
    model::{Change, Invalid, Note, Reason, TableState, Timing},
};

/// A stage either goes on, or ends the pass.
type Stage<T> = Result<T, Halt>;

/// How a pass ended. Without a phase, the job stays in the one that it has.
struct Halt {
    phase: Option<Phase>,
    verdict: Verdict,
}

#[derive(Default)]
pub struct Memo {
    /// The job's changes, one for each statement.
    steps: Option<Vec<Change>>,
    /// When the statement was sent that the engine last acknowledged.
    acknowledged: Option<Timestamp>,
    failures: u32,
    polls: u32,
    ticket: Ticket<Turn>,
}

/// One reconcile of one AlterJob.
struct Pass<'a> {
    context: &'a Context,
    memo: &'a mut Memo,
    job: AlterJob,
    stored: AlterJobStatus,
    timing: Timing,
    /// What the engine last said.
    table_state: Option<TableState>,
    engine_progress: Option<String>,
    wake_within: Option<Duration>,
}

pub fn forget(context: &Context, key: &Key) {
    context.job_memos.forget(key);
}

/// Its Table mirrors it, and the Table's other jobs may be next in the queue.
pub fn changed(context: &Context, job: &Cached<AlterJob>) {
    let Some(table) = job.brief().map(|job| &job.table) else { return };
    context.tables.wake(table);
    for other in context.jobs.children_of(table) {
        if other.meta().name != job.meta().name
            && other.brief().is_some_and(|it| !it.phase.has_started())
        {
            context.jobs.wake(&other.key());
        }
    }
}

pub fn table_key(job: &AlterJob) -> Key {
    Key { name: job.spec.table_ref.name.clone(), ..Key::of(&job.metadata) }
}

#[tracing::instrument(name = "AlterJob", skip_all, fields(object = %Key::of(object.meta())))]
pub async fn reconcile(
    object: Arc<Cached<AlterJob>>,
    context: Arc<Context>,
) -> Result<Action, Infallible> {
    let memo = context.job_memos.of(&Key::of(object.meta()), &object.meta().uid);
    let memo = &mut *memo.lock().await;
    let has_record = |all: &BTreeMap<String, String>| all.contains_key(annotation::RECORD);
    if object.brief().is_some_and(|job| job.phase.is_final())
        && !kubernetes::has_finalizer(object.meta())
        && object.meta().annotations.as_ref().is_some_and(has_record)
    {
        forget(&context, &object.key());
        return Ok(Action::await_change());
    }
    let Some(_turn) = take_turn(&context, memo, &object).await else {
        return Ok(Action::await_change());
    };
    let pass = async {
        match object.decode() {
            Ok(_) => run(&context, memo, object.meta()).await,
            Err(why) => {
                kubernetes::report_undecodable::<AlterJob>(&context, object.meta(), why).await
            }
        }
    };
    // Boxed, so that the jobs that are over stay small.
    let action = context.conclude("AlterJob", Box::pin(pass)).await;
    Ok(action.unwrap_or_else(|| context.retry(&mut memo.failures)))
}

/// Those whose Table is missing share one queue.
async fn take_turn(
    context: &Arc<Context>,
    memo: &mut Memo,
    job: &Cached<AlterJob>,
) -> Option<Turn> {
    context.caches_filled().await.then_some(())?;
    let table = job.brief().and_then(|job| context.tables.get(&job.table));
    let engine = table.and_then(|table| Some(table.brief()?.engine.clone())).unwrap_or_default();
    let (shared, jobs, key) = (context.clone(), context.jobs.clone(), job.key());
    memo.ticket
        .redeem(async move { shared.lanes.jobs.take(&engine).await }, move || jobs.wake(&key))
}

/// Each step is too grave for a cache, so the job and its Table are read live.
async fn run(context: &Context, memo: &mut Memo, cached: &ObjectMeta) -> Result<Action, Note> {
    let Some(mut job) = kubernetes::refresh::<AlterJob>(&context.client, cached).await? else {
        return Ok(Action::await_change());
    };
    if job.phase().is_final() {
        return report::seal(context, &mut job).await;
    }
    let earlier_end = record::earlier_end(&job).filter(|_| !job.phase().has_started());
    if earlier_end.is_none() && job.metadata.deletion_timestamp.is_none() {
        kubernetes::set_finalizer::<AlterJob>(&context.client, &mut job.metadata, true).await?;
    }
    let mut table = lock::read_table(context, &job).await?;
    let mut pass = Pass {
        context,
        memo,
        stored: job.status.clone().unwrap_or_default(),
        job,
        timing: table.as_ref().map(|table| context.timing(table)).unwrap_or_default(),
        table_state: None,
        engine_progress: None,
        wake_within: None,
    };
    if let Some(phase) = earlier_end {
        return pass.report(Halt::restored(phase)).await;
    }
    let halt = match &mut table {
        Some(table) => {
            let (Ok(halt) | Err(halt)) = pass.advance(table).await;
            let halt = pass.unless_hopeless(halt, table);
            pass.release_unless_needed(&halt, table).await?;
            halt
        }
        None => pass.without_table(),
    };
    pass.report(halt).await
}

impl Pass<'_> {
    async fn advance(&mut self, table: &mut Table) -> Stage<Halt> {
        if self.status().started_at.is_some() && self.status().current().is_none() {
            return Ok(self.finished());
        }
        let stop = self.stop_request(Some(table))?;
        if let Some(why) = stop.clone().filter(|_| !self.stored.is_in_flight()) {
            return Ok(Halt::end(Phase::Cancelled, why));
        }
        self.bind(table)?;
        let reach = self.context.reach(table).await?;
        let changes = self.job.changes(reach.driver().dialect())?;
        if stop.is_none() {
            self.start(&reach, table, &changes).await?;
        }
        self.run_step(&reach, table, &changes, stop.as_ref()).await
    }

    /// Why the job is to be cancelled, if so.
    fn stop_request(&mut self, table: Option<&Table>) -> Result<Option<Note>, Invalid> {
        let started = self.stored.started_at.map(|at| self.context.ambient.elapsed_since(at));
        let left =
            self.job.timeout()?.map(|timeout| timeout.saturating_sub(started.unwrap_or_default()));
        self.wake_within = left.filter(|left| !left.is_zero());
        let (reason, why) = if self.job.spec.cancel {
            (Reason::Cancelled, "spec.cancel is set")
        } else if self.job.metadata.deletion_timestamp.is_some() {
            (Reason::Cancelled, "the job is being deleted")
        } else if table.is_some_and(|table| table.metadata.deletion_timestamp.is_some()) {
            (Reason::Cancelled, "its Table is being deleted")
        } else if left.is_some_and(|left| left.is_zero()) {
            (Reason::TimedOut, "spec.timeout has passed")
        } else {
            return Ok(table
                .filter(|_| !self.stored.has_sent_anything())
                .and_then(|table| self.superseded(table)));
        };
        Ok(Some(reason.because(why)))
    }

    /// A job that a Table made begins no change for a spec that has since been edited.
    fn superseded(&self, table: &Table) -> Option<Note> {
        let is_old = self
            .job
            .made_from_generation()
            .is_some_and(|made| Some(made) != table.metadata.generation);
        is_old.then(|| Reason::Superseded.because("its Table has been edited since"))
    }

    /// A job may be applied before its Table, but does not outlive it.
    fn without_table(&mut self) -> Halt {
        let (key, left) = (table_key(&self.job), self.left_running());
        match (self.stop_request(None), self.stored.table_id) {
            (Err(invalid), _) => invalid.into(),
            (_, Some(id)) => Halt::end(
                Phase::Failed,
                Reason::TableGone
                    .because(format!("Table {key}, which held table {id}, no longer exists{left}")),
            ),
            (Ok(Some(why)), None) => Halt::end(Phase::Cancelled, why),
            (Ok(None), None) => Halt::wait(
                Phase::Pending,
                Reason::TableNotFound.because(format!("Table {key} does not exist")),
            ),
        }
    }

    /// A deletion does not wait for ever for a cancel that cannot be sent.
    fn unless_hopeless(&mut self, halt: Halt, table: &Table) -> Halt {
        let since =
            [&self.job.metadata, &table.metadata].map(|meta| meta.deletion_timestamp.clone());
        let Some(since) = since.into_iter().flatten().min().filter(|_| halt.phase.is_none()) else {
            return halt;
        };
        let (cause, waited) = (halt.verdict.note(), self.context.ambient.elapsed_since(since.0));
        let is_for_good = matches!(cause.reason, Reason::AccessDenied | Reason::EngineNotFound);
        if cause.reason == Reason::Outdated || (!is_for_good && waited < self.timing.release_after)
        {
            return halt;
        }
        Halt::end(
            Phase::Failed,
            Reason::Abandoned
                .because(format!("it could not be cancelled{}: {cause}", self.left_running())),
        )
    }

    fn left_running(&self) -> String {
        let id = self.stored.current().and_then(|(_, step)| step.engine_job_id);
        id.map(|id| format!(", and engine job {id} may still run")).unwrap_or_default()
    }

    fn finished(&mut self) -> Halt {
        let has_changed = self.status().has_sent_anything();
        let message =
            if has_changed { "every change is made" } else { "the table already had every change" };
        Halt {
            phase: Some(Phase::Finished),
            verdict: Verdict::Ready(Reason::Finished.because(message)),
        }
    }

    fn status(&mut self) -> &mut AlterJobStatus {
        self.job.status.get_or_insert_default()
    }

    async fn announce(&mut self, note: &Note) {
        events::action::<AlterJob>(self.context, &self.job.metadata, note).await;
    }
}

impl Halt {
    fn wait(phase: Phase, why: Note) -> Self {
        Self { phase: Some(phase), verdict: Verdict::Waiting(why) }
    }

    fn end(phase: Phase, why: Note) -> Self {
        Self { phase: Some(phase), verdict: Verdict::Stalled(why) }
    }

    fn restored(phase: Phase) -> Self {
        let why = format!("it was {phase:?} before it was restored, and does not run again");
        let verdict = match phase {
            Phase::Finished => Verdict::Ready(Reason::Finished.because(why)),
            Phase::Cancelled => Verdict::Stalled(Reason::Cancelled.because(why)),
            _ => Verdict::Stalled(Reason::JobFailed.because(why)),
        };
        Self { phase: Some(phase), verdict }
    }
}

impl From<Verdict> for Halt {
    fn from(verdict: Verdict) -> Self {
        Self { phase: None, verdict }
    }
}

impl From<Note> for Halt {
    fn from(failure: Note) -> Self {
        Verdict::Failed(failure).into()
    }
}

/// A job's spec cannot be fixed.
impl From<Invalid> for Halt {
    fn from(invalid: Invalid) -> Self {
        Self::end(Phase::Failed, Reason::InvalidSpec.because(invalid))
    }
}
