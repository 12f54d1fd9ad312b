//! The parts of a job that bring something back from the engine's recycle bin.

use super::{
    lookup::JobTable,
    outcome::{JobOutcome, JobStop},
};
use crate::{
    api::{AlterJob, JobStep, Phase, StepState, Table},
    controller::{engine_access::EngineAccess, runtime::Draft},
    engine::{Driver, EngineError, ErrorKind, doris::client::recycle_bin},
    schema::{Change, Definition, LiveTable, Partition, TableId},
    status::{Reason, text},
};

/// Fails the job before it drops a partition to make room for one that cannot come back.
pub async fn require_in_recycle_bin(
    engine: &EngineAccess,
    changes: &[Change],
    live: &LiveTable,
) -> Result<(), JobStop> {
    let Driver::Doris(doris) = engine.driver() else { return Ok(()) };
    for change in changes {
        let Change::RecoverPartition(partition) = change else { continue };
        let is_back = live.definition.partitions.iter().any(|it| it.id == Some(partition.id));
        let drops_it = changes.contains(&Change::DropPartition(partition.name.clone()));
        if (drops_it || !is_back) && recycle_bin::lacks(&doris.pool, live.id, partition).await? {
            let name = &partition.name;
            let why = format!("partition {name:?} (id {}) is not in the recycle bin", partition.id);
            return Err(JobStop::fail(Reason::Impossible, why));
        }
    }
    Ok(())
}

/// Puts back the partition that the job has dropped for one that Doris then refuses to recover, as
/// it does after a rewrite of the table. Returns the `refusal` with what was done about it.
pub async fn put_back_replaced(
    engine: &EngineAccess,
    JobTable { path, live }: &JobTable,
    refused: &Change,
    (changes, steps): (&[Change], &[JobStep]),
    refusal: EngineError,
) -> Result<EngineError, EngineError> {
    let Change::RecoverPartition(Partition { name, .. }) = refused else { return Ok(refusal) };
    let drop = Change::DropPartition(name.clone());
    let has_dropped_it =
        |(change, step): &(&Change, &JobStep)| **change == drop && step.state == StepState::Done;
    let dropped = changes.iter().zip(steps).rfind(has_dropped_it);
    let Some(id) = dropped.and_then(|(_, step)| step.partition_ids.first().copied()) else {
        return Ok(refusal);
    };
    let back = Change::RecoverPartition(Partition { name: name.clone(), id });
    let outcome = match engine.driver().alter(path, live, &back).await {
        Ok(()) => "has been put back".into(),
        Err(error) if error.kind == ErrorKind::Refused => format!("cannot be put back: {error}"),
        Err(error) => return Err(error),
    };
    Ok(refusal.kind.because(format!("{refusal}; the partition that it was to replace {outcome}")))
}

/// Runs a job that recovers its table. The statement names the table by its id, so a repeat does no
/// harm, and nothing is written before it is sent.
pub async fn table(
    job: &mut Draft<'_, AlterJob>,
    table: &Table,
    engine: &EngineAccess,
    id: TableId,
) -> Result<JobOutcome, JobStop> {
    let path = table.current_path();
    let effect = engine.dialect().assess(&path, &Change::RecoverTable(id), &Definition::default());
    let statement = effect.map_err(|why| JobStop::fail(Reason::Impossible, why))?.statement;
    let mut step = JobStep { statement: text::one_line(&statement), ..JobStep::default() };
    match (engine.driver().describe(&path).await?, &engine.suspension, engine.driver()) {
        (Some(live), ..) if live.id != id => {
            let why = format!("table {} has the name {path} now; rename or drop it first", live.id);
            return Err(JobStop::fail(Reason::Impossible, why));
        }
        (None, Some(why), _) => return Ok(JobOutcome::wait(Phase::Pending, why.clone())),
        (None, None, Driver::Doris(doris)) => {
            match doris.pool.session_for_change().await?.run(&statement).await {
                Err(error) if error.kind == ErrorKind::Refused => {
                    return Ok(JobOutcome::end(Phase::Failed, error.into()));
                }
                sent => sent?,
            }
            step.state = StepState::Done;
            step.sent_at = Some(job.clock().now());
            job.announce(&Reason::Altered.because(&step.statement)).await;
        }
        _ => step.state = StepState::Skipped,
    }
    let now = job.clock().now();
    let status = job.status();
    status.table_id = Some(id);
    status.started_at = Some(now);
    status.steps = vec![step];
    Ok(JobOutcome::finished(status))
}
