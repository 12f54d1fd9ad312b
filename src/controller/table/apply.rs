//! The apply stage carries out one step of the plan.

use std::time::Duration;

use async_trait::async_trait;
use kube::ResourceExt;

use super::{namesakes, observe::Observation, status};
use crate::{
    api::{AlterJob, Table},
    controller::{
        context::Context,
        engine_access::EngineAccess,
        runtime::{Draft, Key, KubeError, client},
        stop::Stop,
    },
    engine::{Applied, EngineError, ErrorKind, Observed, Replicas, Requester},
    plan::{
        jobs::{JobDecision, TableJobs},
        ledger,
        next::{Operation, Plan},
        record,
    },
    schema::{
        Change, Declaration, Definition, LiveTable, Marker, Owner, Parts, TableId, TablePath,
    },
    status::{Outcome, Reason, text},
};

/// A deletion or a forgotten loss frees a name without waking the Table that waits for it.
const NAME_POLL: Duration = Duration::from_millis(500);
const MARKER_RETRY: Duration = Duration::from_secs(60);
/// A write that is this recent proves the Table current as well as a read would.
const JUST_WRITTEN: Duration = Duration::from_secs(1);
/// The later requests of a creation rely on a read or write of the Table that is at most this old.
const DURING_CREATION: Duration = Duration::from_secs(2);

pub enum Progress {
    /// Something may have changed, so the table is observed again.
    Again,
    Done(Outcome),
}

/// What one round leaves for the later rounds of the same reconcile.
#[derive(Default)]
pub struct Carry {
    /// The last round has created the table.
    pub was_just_created: bool,
    /// Some round has created the table.
    pub has_created: bool,
    /// The name of the AlterJob that the last round has created.
    pub new_job: Option<String>,
    /// Why the engine would not take our marker.
    pub marker_refusal: Option<EngineError>,
    /// The user has just asked for lost parts to be made again, so repeating a job is no fight.
    pub has_forgotten: bool,
    /// How many jobs the rounds have created.
    jobs_created: usize,
}

impl Carry {
    pub fn with_marker_refusal(&self, mut drift: Vec<String>) -> Vec<String> {
        if let Some(why) = &self.marker_refusal {
            drift.insert(
                0,
                format!("the table has no owner marker, and so is never dropped ({why})"),
            );
        }
        drift
    }
}

pub async fn apply(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    plan: Plan<'_>,
    observation: &Observation<'_>,
    jobs: &TableJobs,
    carry: &mut Carry,
) -> Result<Progress, Stop> {
    match plan {
        Plan::Done(ready @ Outcome::Ready(_)) => {
            withdraw_unsent_drop(table);
            remove_obsolete_jobs(context, table, jobs, None).await?;
            Ok(Progress::Done(ready))
        }
        _ if observation.is_cached => Ok(Progress::Again),
        Plan::Done(outcome) => {
            withdraw_unsent_drop(table);
            Ok(Progress::Done(outcome))
        }
        Plan::Apply(Operation::Create(declared)) => {
            create(context, table, engine, declared, carry).await
        }
        Plan::Apply(Operation::Mark(live)) => mark(context, table, engine, live, carry).await,
        Plan::Apply(Operation::RenewMarker(live, outcome)) => {
            Ok(renew_marker(table, engine, live, outcome).await)
        }
        Plan::Apply(Operation::Discard) => discard(table, engine, observation).await,
        Plan::Alter(name, changes) => {
            withdraw_unsent_drop(table);
            remove_obsolete_jobs(context, table, jobs, Some(&name)).await?;
            alter(context, table, engine, jobs, &name, &changes, carry).await
        }
    }
}

/// Only a job that holds the Table can still send a drop that the ledger intends.
fn withdraw_unsent_drop(table: &mut Draft<'_, Table>) {
    let status = table.status();
    if status.active_job.is_none() {
        ledger::withdraw(&mut status.ledger);
    }
}

async fn create(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    declared: &Declaration,
    carry: &mut Carry,
) -> Result<Progress, Stop> {
    let path = TablePath { table: declared.definition.name.clone(), ..table.path() };
    // The other Table may be about to go, as in a rename, and its loss must not go with it.
    if let Some(lost) = namesakes::loser_of(context, table, &path) {
        let status = table.status();
        status.table_id = lost.table_id;
        status.origin = lost.origin;
        status.past.seen = lost.past.seen;
        super::ownership::succeed(table);
        return Ok(Progress::Again);
    }
    if let Some(obstacle) = namesakes::obstacle_to_creation(context, table, &path) {
        table.requeue_within(NAME_POLL);
        return Ok(Progress::Done(Outcome::Waiting(obstacle)));
    }
    let definition = engine.dialect().align(declared.clone(), &Definition::default()).definition;
    let record = record::before_creation(table, &Parts::named_by(declared));
    status::hold_metadata(context, table, Some(&record)).await?;
    // A newer status may know of a table that has been lost since.
    table.confirm_current(JUST_WRITTEN).await?;
    let owner = Owner { created: true, ..engine.owner.clone() };
    if engine.driver().create(&path, &definition, &owner, table).await? == Applied::Done {
        carry.was_just_created = true;
        carry.has_created = true;
        table.announce(&Reason::Created.because(format!("created table {path}"))).await;
    }
    Ok(Progress::Again)
}

#[async_trait]
impl Requester for Draft<'_, Table> {
    async fn still_asks(&mut self) -> bool {
        self.confirm_current(DURING_CREATION).await.is_ok()
    }
}

async fn mark(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    live: &LiveTable,
    carry: &mut Carry,
) -> Result<Progress, Stop> {
    let path = table.current_path();
    if let Marker::Owner(owner) = &live.marker
        && still_claims(context, owner, &path, live).await?
    {
        let message = format!(
            "table {path} belongs to {owner}, and cannot be taken while that exists; release or delete that Table first"
        );
        return Ok(Progress::Done(Outcome::Stalled(Reason::Conflict.because(message))));
    }
    let record = table.record();
    status::hold_metadata(context, table, record.as_deref()).await?;
    if live.marker.is_claim() && table.status().table_id.is_none() {
        // The earlier owner's memory is not available, so a declared partition that is missing
        // counts as lost. This is stored first, since our marker erases the trace of that owner.
        super::ownership::succeed(table);
        table.status().past.seen = table.named_partitions();
        table.save().await?;
    }
    match engine.driver().mark(&path, live, Some(&engine.owner)).await {
        Ok(()) => {
            table
                .announce(
                    &Reason::Adopted.because(format!("adopted table {path} (id {})", live.id)),
                )
                .await
        }
        // Some tables take no property change at all. They can still be watched and repaired.
        Err(error)
            if !live.marker.is_claim()
                && matches!(error.kind, ErrorKind::Refused | ErrorKind::Failed) =>
        {
            carry.marker_refusal = Some(error);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(Progress::Again)
}

/// The old marker still holds, so a failure leaves the Table with the `outcome` that it has.
async fn renew_marker(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    live: &LiveTable,
    outcome: Outcome,
) -> Progress {
    let created = live.marker.naming(&engine.owner).is_some_and(|marker| marker.created);
    let marker = Owner { created, ..engine.owner.clone() };
    match engine.driver().mark(&table.current_path(), live, Some(&marker)).await {
        Ok(()) => Progress::Again,
        Err(why) => {
            tracing::warn!("the owner marker cannot be brought up to date: {why}");
            table.requeue_within(MARKER_RETRY);
            Progress::Done(outcome)
        }
    }
}

/// Whether the Table that a marker names is in this cluster, and may mean the table `live` at `path`.
/// One that is being deleted gives its table up.
async fn still_claims(
    context: &Context,
    owner: &Owner,
    path: &TablePath,
    live: &LiveTable,
) -> Result<bool, KubeError> {
    let key = Key::new(&owner.namespace, &owner.name);
    let has_its_uid = context.tables.get(&key).is_some_and(|it| it.uid() == Some(&owner.uid));
    if owner.installation != context.installation && !has_its_uid {
        return Ok(false);
    }
    let Some(other) = client::get::<Table>(&context.runtime.client, &key).await? else {
        return Ok(false);
    };
    // A copy of that Table's table has its marker too, if the marker is of format version 1.
    let means_another = |other: Table| {
        let id = other.status.as_ref().and_then(|status| status.table_id);
        id.is_some_and(|id| id != live.id && id != TableId::UNKNOWN)
            && other.path() != *path
            && other.current_path() != *path
    };
    Ok(!other.is_deleted() && !other.decode().is_ok_and(means_another))
}

async fn discard(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    observation: &Observation<'_>,
) -> Result<Progress, Stop> {
    if let Some(Observed { replicas: Replicas::Fluss(fluss, replicas), .. }) = &observation.table {
        let path = table.path();
        let message = Reason::Recreated.because(format!(
            "the coordinator never noticed table {path} (id {}), so it is created again",
            replicas.id
        ));
        table.status().recreating = Some(replicas.id);
        status::write_intent(table, message.clone()).await?;
        if fluss.discard(&path, replicas, &engine.owner).await? == Applied::Done {
            table.announce(&message).await;
        }
    }
    Ok(Progress::Again)
}

/// Makes the AlterJob for an edit, unless it exists. The next round runs it.
async fn alter(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    jobs: &TableJobs,
    name: &str,
    changes: &[Change],
    carry: &mut Carry,
) -> Result<Progress, Stop> {
    let subjects = text::list(changes.iter().flat_map(Change::subjects));
    let message = Reason::Altering.because(format!("AlterJob {name} is to change {subjects}"));
    let client = &context.runtime.client;
    let decision = match jobs.decide(table, name, table.clock().now()) {
        JobDecision::Done(outcome)
            if carry.has_forgotten && outcome.message().reason == Reason::PlanRepeats =>
        {
            JobDecision::Replace
        }
        decision => decision,
    };
    match decision {
        JobDecision::Done(outcome) => {
            if outcome.message().reason == Reason::AwaitingApproval {
                table.status().digest =
                    jobs.named(name).and_then(|job| job.status.as_ref()?.digest.clone());
            }
            return Ok(Progress::Done(outcome));
        }
        // An edit of thousands of partitions takes many jobs, and lets other Tables go in between.
        _ if carry.jobs_created > 0 => {
            table.requeue_within(Duration::ZERO);
            return Ok(Progress::Done(Outcome::Waiting(message)));
        }
        JobDecision::Replace => {
            if let Some(job) = jobs.named(name) {
                context.jobs.delete(client, &job.metadata).await?;
            }
        }
        JobDecision::Create => {}
    }
    // What a revert needs must be stored before anything is changed.
    let (resource, stored) = table.with_stored();
    if resource
        .status
        .as_ref()
        .is_some_and(|it| it.table_id != stored.table_id || it.past != stored.past)
    {
        status::write_intent(table, message.clone()).await?;
    }
    table.confirm_current(JUST_WRITTEN).await?;
    let key = table.key().with_name(name);
    let manifest = table.job(name, changes, engine.dialect());
    carry.jobs_created += 1;
    if context
        .jobs
        .write(&key, client::create::<AlterJob>(client, &key.namespace, &manifest))
        .await?
        .is_none()
    {
        // The store did not have the job yet.
        context.jobs.refresh(client, &key).await?;
        return Ok(Progress::Done(Outcome::Waiting(message)));
    }
    carry.new_job = Some(name.into());
    // The edit may remove what kept the table from taking a marker.
    carry.marker_refusal = None;
    Ok(Progress::Again)
}

async fn remove_obsolete_jobs(
    context: &Context,
    table: &Table,
    jobs: &TableJobs,
    wanted: Option<&str>,
) -> Result<(), KubeError> {
    for job in jobs.obsolete(table, wanted) {
        tracing::debug!(job = job.name_any(), "removing an obsolete job");
        context.jobs.delete(&context.runtime.client, &job.metadata).await?;
    }
    Ok(())
}
