//! The lock `status.activeJob`, by which at most one job changes a table, even with two operators.

use kube::ResourceExt;

use crate::{
    api::{AlterJob, Table},
    controller::{
        context::Context,
        runtime::{Draft, KubeError},
    },
    plan::jobs::TableJobs,
    schema::SchemaState,
    status::Reason,
};

pub fn holds(job: &AlterJob, table: &Table) -> bool {
    table.status.as_ref().is_some_and(|status| status.active_job == job.metadata.name)
}

/// Stores that the job holds its Table, with the finalizers that let a deletion cancel it. The same
/// write uses up the job's approval. Nothing is written if all that is stored already.
pub async fn hold(
    job: &mut Draft<'_, AlterJob>,
    table: &mut Draft<'_, Table>,
) -> Result<(), KubeError> {
    job.set_finalizer(true).await?;
    if table.stored().active_job == job.metadata.name {
        return Ok(());
    }
    table.set_finalizer(true).await?;
    let before = table.status().clone();
    let status = table.status();
    status.active_job = Some(job.name_any());
    if let Some(digest) = job.status().digest.clone() {
        status.past.spend(&digest, job.uid().as_deref());
    }
    table.save().await.inspect_err(|_| *table.status() = before)
}

/// Frees the Table in memory. Its own report then writes that.
pub fn release(job: &AlterJob, table: &mut Draft<'_, Table>) {
    if holds(job, table) {
        let status = table.status();
        status.active_job = None;
        // That state stood for this job. The report stage sets it anew from what the engine says.
        if matches!(
            status.state,
            Some(SchemaState::SchemaChange | SchemaState::WaitingStable | SchemaState::Rollup)
        ) {
            status.state = Some(SchemaState::Normal);
        }
    }
}

/// Frees the Table from a job that is gone or over, as after a crash between their two writes.
pub async fn clear_if_stale(
    context: &Context,
    table: &mut Draft<'_, Table>,
    jobs: &TableJobs,
) -> Result<(), KubeError> {
    let Some(name) = table.status().active_job.clone() else { return Ok(()) };
    if jobs.named(&name).is_some_and(|job| !job.phase().is_final()) {
        return Ok(());
    }
    let key = table.key().with_name(&name);
    let live = context.jobs.refresh(&context.runtime.client, &key).await?;
    let evidence = match live.as_ref().map(|job| job.summary()) {
        None => "does not exist".into(),
        Some(Some(job)) if job.phase.is_final() => format!("is {:?}", job.phase),
        Some(Some(job)) if job.table != table.key() => "is for another Table".into(),
        Some(_) => return Ok(()),
    };
    table.status().active_job = None;
    table.save().await?;
    let message = format!("activeJob is cleared, since AlterJob {} {evidence}", key.name);
    table.announce(&Reason::StateCleared.because(message)).await;
    Ok(())
}
