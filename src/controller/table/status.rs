//! The report stage writes the Table's status if it has changed, and chooses when to reconcile
//! again.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    api::{ConditionType, DeletionPolicy, Table, TableStatus, annotation},
    clock::Backoff,
    controller::{
        context::Context,
        kinds::engine_key,
        runtime::{Draft, KubeError, Next, has_finalizer},
    },
    engine::Health,
    plan::{jobs::TableJobs, ledger, record},
    schema::SchemaState,
    status::{Outcome, Reason, StatusMessage, text},
};

/// Most waits, as for a new table's leaders, are over before they are worth a write.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
/// The scans and the watches bring the news. These two only bound the cost of a missed wake-up.
const RECHECK_READY: Duration = Duration::from_secs(10 * 3600);
pub const RECHECK_UNREADY: Duration = Duration::from_secs(60);

/// What the stages have learned about the table, beside their outcome. `None` is unknown.
#[derive(Default)]
pub struct TableView {
    pub engine_state: Option<SchemaState>,
    pub health: Option<Health>,
    pub drift: Option<Vec<String>>,
    /// Whether the job under way waits for the table to be stable.
    pub job_waits_for_stable_table: bool,
}

/// What decides when a Table is next written and reconciled.
#[derive(Default)]
pub struct Pace {
    backoff: Backoff,
    unready_since: Option<Instant>,
}

pub struct Reported {
    pub next: Next,
    /// The outcome is a brief wait, and has not been written yet.
    pub is_postponed: bool,
}

impl TableView {
    pub fn of_jobs(jobs: &TableJobs) -> Self {
        Self { job_waits_for_stable_table: jobs.waits_for_stable_table(), ..Self::default() }
    }
}

pub async fn report(
    context: &Context,
    table: &mut Draft<'_, Table>,
    outcome: &Outcome,
    view: &TableView,
    pace: &mut Pace,
) -> Result<Reported, KubeError> {
    let postponement = postponement(table, outcome, pace);
    match postponement {
        Some(left) => {
            table.requeue_within(left);
            let record = table.record();
            hold_metadata(context, table, record.as_deref()).await?;
        }
        None => write(context, table, outcome, view).await?,
    }
    let clock = table.clock();
    let wait = match outcome {
        Outcome::Failed(_) => pace.backoff.next(clock),
        Outcome::Ready(_) => clock.jitter(RECHECK_READY),
        // Nothing else will tell of a table that does not exist yet.
        Outcome::Waiting(why) if why.reason == Reason::TableNotFound => {
            context.timing(&engine_key(table)).check_interval
        }
        Outcome::Waiting(_) | Outcome::Stalled(_) => clock.jitter(RECHECK_UNREADY),
    };
    if !matches!(outcome, Outcome::Failed(_)) {
        pace.backoff.reset();
    }
    Ok(Reported { next: Next::After(table.next_wait(wait)), is_postponed: postponement.is_some() })
}

async fn write(
    context: &Context,
    table: &mut Draft<'_, Table>,
    outcome: &Outcome,
    view: &TableView,
) -> Result<(), KubeError> {
    // A Table whose first report is Ready has had an Event for its creation or adoption.
    let stored = &table.stored().conditions;
    let is_first_success =
        matches!(outcome, Outcome::Ready(_)) && stored.get(ConditionType::Ready).is_none();
    let is_news = !stored.says(outcome) && !is_first_success;
    describe_table(table, outcome, view);
    conclude(table, outcome);
    table.status().checked = annotation::check(&table.metadata);
    // The finalizer comes before the status, so that a Table that says Ready can be deleted at once.
    let record = if table.is_deleted() { table.record() } else { record::of_table(table) };
    hold_metadata(context, table, record.as_deref()).await?;
    table.save().await?;
    if is_news {
        table.announce_outcome(outcome);
    }
    if !table.is_deleted() && !needs_finalizer(table) && has_finalizer(&table.metadata) {
        table.set_finalizer(false).await?;
        wake_engine_for_finalizer(context, table);
    }
    Ok(())
}

/// Writes what is about to be done, ahead of a call that takes no precondition. If anyone has
/// touched the Table since it was read, this fails and the call must not be made.
pub async fn write_intent(
    table: &mut Draft<'_, Table>,
    intent: StatusMessage,
) -> Result<(), KubeError> {
    conclude(table, &Outcome::Waiting(intent));
    table.write_status().await
}

/// Adds the finalizer if the Table needs one, and sets the record, in at most one write.
pub async fn hold_metadata(
    context: &Context,
    table: &mut Draft<'_, Table>,
    record: Option<&str>,
) -> Result<(), KubeError> {
    let had_finalizer = has_finalizer(&table.metadata);
    let finalizer = had_finalizer || needs_finalizer(table);
    table.set_metadata(finalizer, record).await?;
    if finalizer != had_finalizer {
        wake_engine_for_finalizer(context, table);
    }
    Ok(())
}

fn needs_finalizer(table: &Table) -> bool {
    table.spec.deletion_policy == DeletionPolicy::Drop
        || table.status.as_ref().is_some_and(|it| !it.ledger.is_empty() || it.active_job.is_some())
}

/// An Engine's finalizer follows those of its Tables. It is in no hurry to give one up.
pub fn wake_engine_for_finalizer(context: &Context, table: &Table) {
    let key = engine_key(table);
    let is_settled =
        context.engines.get(&key).is_some_and(|it| it.has_finalizer() && !it.is_deleted());
    if !is_settled {
        context.engine_queue.wake(&key);
    }
}

pub fn keeps_changing() -> Outcome {
    Outcome::Failed(Reason::EngineError.because("the table keeps changing, or changes do not take; see whether another client is altering it"))
}

/// For how much longer this outcome need not be written, if at all.
fn postponement(
    table: &mut Draft<'_, Table>,
    outcome: &Outcome,
    pace: &mut Pace,
) -> Option<Duration> {
    if matches!(outcome, Outcome::Ready(_)) {
        pace.unready_since = None;
        return None;
    }
    let waited = pace.unready_since.get_or_insert_with(Instant::now).elapsed();
    let is_wait =
        matches!(outcome, Outcome::Waiting(_)) || outcome.message().reason == Reason::EngineBusy;
    let (table, stored) = table.with_stored();
    let status = table.status.get_or_insert_default();
    let has_same_duties =
        status.ledger.len() == stored.ledger.len() && status.active_job == stored.active_job;
    (is_wait && has_same_duties && waited < BRIEF_WAIT).then(|| BRIEF_WAIT - waited)
}

/// Sets Ready, Reconciling and Stalled, and what follows from the ledger.
fn conclude(table: &mut Draft<'_, Table>, outcome: &Outcome) {
    let now = table.clock().now();
    let generation = table.metadata.generation.unwrap_or_default();
    let status = table.status();
    status.conditions.set_outcome(outcome, generation, now);
    status.observed_generation = generation;
    status.deletion = ledger::by_server(&status.ledger);
}

/// Sets the conditions and the counts that describe the table itself.
fn describe_table(table: &mut Draft<'_, Table>, outcome: &Outcome, view: &TableView) {
    let now = table.clock().now();
    let status = table.status();
    let health = view.health.as_ref();
    let is_serving = health.map(|health| matches!(health.outcome, Outcome::Ready(_)));
    for (kind, known) in [
        (ConditionType::LeadersActive, health.map(Health::leaders_active)),
        (ConditionType::ReplicasInSync, health.map(|it| it.in_sync.clone())),
        (ConditionType::Drifted, view.drift.as_deref().map(drifted)),
    ] {
        match known {
            Some((holds, message)) => status.conditions.set(kind, holds, &message, now),
            None if status.table_id.is_some() => {
                status.conditions.set(kind, None, outcome.message(), now)
            }
            None => status.conditions.remove(kind),
        }
    }
    if health.is_some_and(|health| health.leaders.is_none()) {
        status.conditions.remove(ConditionType::LeadersActive);
    }
    status.state = state(status, view, is_serving);
    status.buckets = health.map(|health| health.buckets);
    status.leaders = health.and_then(|health| health.leaders.clone()).unwrap_or_default();
    status.pending_leaders = health.map(|health| health.pending.clone()).unwrap_or_default();
}

/// The state is what the engine says, or else what the job that holds the Table is doing.
fn state(status: &TableStatus, view: &TableView, is_serving: Option<bool>) -> Option<SchemaState> {
    let Some(in_engine) = view.engine_state else { return status.state };
    if in_engine != SchemaState::Normal {
        Some(in_engine)
    } else if status.active_job.is_some() {
        Some(if view.job_waits_for_stable_table {
            SchemaState::WaitingStable
        } else {
            SchemaState::SchemaChange
        })
    } else if status.state == Some(SchemaState::Creating) && is_serving != Some(true) {
        status.state
    } else {
        is_serving.map(|_| SchemaState::Normal)
    }
}

fn drifted(drift: &[String]) -> (Option<bool>, StatusMessage) {
    if drift.is_empty() {
        (
            Some(false),
            Reason::MatchesSpec
                .because("the table has no column or setting that the spec does not name"),
        )
    } else {
        (
            Some(true),
            Reason::Undeclared.because(format!(
                "{}; make the spec say what the table has, or change the table by hand",
                text::list(drift)
            )),
        )
    }
}
