//! Takes a job from `Pending` to its start: the queue, the checks, the steps and the approval.

use std::fmt;

use kube::ResourceExt;

use super::{
    lock, lookup,
    lookup::JobTable,
    outcome::{JobOutcome, JobStop},
    recover,
};
use crate::{
    api::{AlterJob, JobStep, Management, Phase, StepState, Table, annotation, require_quotes},
    controller::{engine_access::EngineAccess, runtime::Draft},
    guard::Guard,
    plan::{approval, jobs::TableJobs, statements, statements::PlannedStep},
    schema::{Change, LiveTable, TableId, View},
    status::{Outcome, Reason, text},
};

pub fn require_management(job: &Draft<'_, AlterJob>, table: &Table) -> Result<(), JobStop> {
    if table.spec.management == Management::Observe && !job.stored().is_in_flight() {
        return Err(JobStop::fail(
            Reason::Impossible,
            "its Table has management: Observe, which sends no DDL; change that, and \
             apply the job again",
        ));
    }
    Ok(())
}

/// Ties the job to the table that its Table holds now.
pub fn bind(job: &mut Draft<'_, AlterJob>, table: &Table) -> Result<(), JobStop> {
    let status = job.status();
    if let Some(held) = &table.status
        && status.table_id.is_none()
        && held.table_id != Some(TableId::UNKNOWN)
    {
        status.table_id = held.table_id;
        status.origin = held.origin;
    }
    if status.table_id.is_none() {
        return Err(JobOutcome::wait(
            Phase::Pending,
            Reason::TableNotFound
                .because("its Table holds no table yet; that Table's status says why"),
        )
        .into());
    }
    Ok(())
}

/// Returns once the job has its steps, and it is its turn. If it had to read the table, it returns that.
pub async fn start(
    job: &mut Draft<'_, AlterJob>,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    changes: &[Change],
    jobs: &TableJobs,
) -> Result<Option<JobTable>, JobStop> {
    let has_started = job.stored().started_at.is_some();
    if !lock::holds(job, table) {
        let mut ahead = table.status().active_job.clone();
        if ahead.is_none() && !has_started {
            ahead = jobs.first_in_queue(job).map(ResourceExt::name_any);
        }
        if let Some(other) = ahead {
            let why = Reason::Queued.because(format!("it waits for AlterJob {other}"));
            return Err(JobOutcome::new(
                (!has_started).then_some(Phase::Pending),
                Outcome::Waiting(why),
            )
            .into());
        }
    }
    if has_started {
        return Ok(None);
    }
    let mut found = lookup::find_table(job, table, engine, changes).await?;
    if changes.iter().any(View::is_at_risk_from) {
        found.live.views = engine.driver().views_of(&found.path).await?;
    }
    plan_steps(job, table, engine, changes, &found)?;
    recover::require_in_recycle_bin(engine, changes, &found.live).await?;
    require_consent(job, table, engine, &found.live)?;
    job.status().started_at = Some(job.clock().now());
    Ok(Some(found))
}

fn pending(reason: Reason, message: impl fmt::Display) -> JobStop {
    JobOutcome::wait(Phase::Pending, reason.because(message)).into()
}

/// Writes the steps and the digest into the job's status. They are never planned again after its start.
fn plan_steps(
    job: &mut Draft<'_, AlterJob>,
    table: &Table,
    engine: &EngineAccess,
    changes: &[Change],
    JobTable { path, live }: &JobTable,
) -> Result<(), JobStop> {
    let dialect = engine.dialect();
    if let Some(why) = lookup::busy(path, live.state) {
        return Err(JobOutcome::wait(Phase::Pending, why).into());
    }
    require_quotes(&job.unquoted(), Some(changes), &live.definition)?;
    let plan = statements::plan(changes, &path.database, live, dialect)
        .map_err(|why| JobStop::fail(Reason::Impossible, why))?;
    let declared = table.declaration(dialect).map_err(|invalid| {
        pending(Reason::InvalidSpec, format!("it waits for its Table to be fixed: {invalid}"))
    })?;
    let past = table.status.as_ref().map(|status| status.past.clone()).unwrap_or_default();
    if let Some(why) = statements::contradiction(
        changes,
        (&live.definition, &plan.result),
        &declared,
        &past,
        dialect,
    ) {
        return Err(JobStop::fail(Reason::ContradictsTable, why));
    }
    let digest =
        plan.digest.map(|loss| approval::unspent(loss, &past, job.metadata.uid.as_deref()));
    let status = job.status();
    status.steps = plan.lines.into_iter().map(job_step).collect();
    status.digest = digest;
    Ok(())
}

fn require_consent(
    job: &mut Draft<'_, AlterJob>,
    table: &Table,
    engine: &EngineAccess,
    live: &LiveTable,
) -> Result<(), JobStop> {
    let digest = job.status().digest.clone();
    let loses_data = job.status().can_lose_data();
    if let Some(why) = lookup::missing_right(table, engine, live, loses_data) {
        return Err(JobOutcome::new(Some(Phase::Pending), Outcome::Stalled(why)).into());
    }
    if let Some(digest) = digest {
        let approvals =
            [job.spec.approve.as_deref().map(str::trim), table.annotation(annotation::APPROVE)];
        if !approvals
            .into_iter()
            .flatten()
            .any(|given| Guard::ApprovalDigest.allows(given == digest))
        {
            let why =
                format!("to approve, set spec.approve to {digest}; it {}", job.status().risks());
            return Err(JobOutcome::wait(
                Phase::AwaitingApproval,
                Reason::AwaitingApproval.because(why),
            )
            .into());
        }
    }
    match &engine.suspension {
        Some(why) => Err(JobOutcome::wait(Phase::Pending, why.clone()).into()),
        None => Ok(()),
    }
}

fn job_step(
    PlannedStep { source, effect, subject, partition_ids, recoverable }: PlannedStep,
) -> JobStep {
    let step = JobStep { source: Some(source), ..JobStep::default() };
    let Some(effect) = effect else {
        let note = Some(text::one_line(&format!("{subject} needs no change")));
        return JobStep { state: StepState::Skipped, note, ..step };
    };
    JobStep {
        statement: text::one_line(&effect.statement),
        destructive: effect.is_destructive,
        breaks_views: effect.breaks_views,
        rewrites: effect.rewrites,
        note: effect.note.as_deref().map(text::one_line),
        partition_ids,
        recoverable,
        ..step
    }
}

/// The change that each of the job's stored steps makes.
pub async fn stored_steps(
    job: &mut Draft<'_, AlterJob>,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    changes: &[Change],
) -> Result<Vec<Change>, JobStop> {
    // Release 7df91fb stored steps without their source, in the order in which they are planned.
    if job.status().steps.iter().any(|step| step.source.is_none()) {
        let found = lookup::find_table(job, table, engine, changes).await?;
        let planned = statements::steps(changes, &found.live.definition, engine.dialect());
        let steps = &mut job.status().steps;
        if planned.len() == steps.len() {
            steps
                .iter_mut()
                .zip(planned)
                .for_each(|(step, (source, _))| step.source = Some(source));
        }
    }
    let resolved: Option<Vec<Change>> =
        job.status().steps.iter().map(|step| step.source.as_ref()?.resolve(changes)).collect();
    resolved.ok_or_else(|| {
        JobStop::fail(
            Reason::OutcomeUnknown,
            "the steps in the status are not those of the spec; check which changes the \
             table has, and apply a new AlterJob for the rest",
        )
    })
}
