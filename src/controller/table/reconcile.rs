//! One reconcile of a Table: run its jobs, then observe, repair, plan, apply and report.

use std::{mem, sync::Arc, time::Duration};

use super::{
    apply,
    apply::{Carry, Progress},
    deletions,
    finalize::{CrdCheck, FinalizeMemory, Finalized, Finalizer},
    job,
    job::JobMemory,
    observe, ownership, plan,
    queues::Queues,
    repair,
    repair::{RepairMemory, StateRepair},
    status,
    status::{Pace, TableView},
};
use crate::{
    api::Table,
    controller::{
        context::Context,
        engine_access::EngineAccess,
        kinds::engine_key,
        runtime::{Draft, Key, KubeError, Next, Reconciler, has_finalizer, unreadable},
        stop::Stop,
    },
    engine::{fluss::deletion::DeletionRetries, scanner::Subscription},
    net::Permit,
    plan::{jobs::TableJobs, loss},
    schema::SchemaState,
    status::{Outcome, Reason},
};

/// A round makes at most one change, and no valid sequence of changes needs this many. A table that
/// does is being changed by someone else. An edit that is too large for one job goes on in the next
/// reconcile.
const MAX_ROUNDS: usize = 7;

pub struct TableReconciler {
    context: Arc<Context>,
    queues: Queues,
    crd_check: CrdCheck,
}

/// What each stage remembers about one Table between reconciles.
#[derive(Default)]
pub struct TableMemory {
    /// A Table that is created again under its old name starts afresh.
    uid: Option<String>,
    subscription: Option<Subscription>,
    jobs: JobMemory,
    repairs: RepairMemory,
    retries: DeletionRetries,
    finalizing: FinalizeMemory,
    pace: Pace,
    /// The permit that was taken to create the table. It is held until the table serves, for at
    /// most a second, so that a burst of creations cannot outrun the coordinator.
    creation_permit: Option<Permit>,
}

/// How one round of the stages ended.
struct Round {
    view: TableView,
    progress: Result<Progress, Stop>,
}

impl TableReconciler {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, queues: Queues::default(), crd_check: CrdCheck::default() }
    }
}

impl Reconciler for TableReconciler {
    const KIND: &'static str = "Table";
    type Memory = TableMemory;
    type Permit = Permit;

    async fn admit(&self, key: &Key, memory: &mut TableMemory) -> Permit {
        let Context { tables, engines, .. } = &*self.context;
        let table = tables.get(key);
        let Some((table, summary)) = table.as_ref().and_then(|it| Some((it, it.summary()?))) else {
            // Jobs without a Table share one queue.
            return self.queues.enter(&Key::default(), false, None).await;
        };
        memory.start_afresh_unless(table.uid());
        if table.is_deleted() {
            memory.finalizing.first_seen();
        }
        if let Some(kept) = memory.creation_permit.take() {
            return kept;
        }
        let is_fluss = engines
            .get(&summary.engine)
            .is_some_and(|engine| engine.summary().is_some_and(|it| it.spec.fluss.is_some()));
        self.queues.enter(&summary.engine, is_fluss, summary.work).await
    }

    #[tracing::instrument(name = "Table", skip_all, fields(object = %key))]
    async fn reconcile(
        &self,
        key: &Key,
        memory: &mut TableMemory,
        permit: Permit,
    ) -> Result<Next, KubeError> {
        let context = &*self.context;
        let Some(cached) = context.tables.get(key) else {
            return job::run_without_table(context, key).await;
        };
        memory.start_afresh_unless(cached.uid());
        let mut table = match cached.decode() {
            Ok(table) => Draft::new(&context.runtime, &context.tables, table),
            Err(why) => {
                return unreadable::report(&context.runtime, &context.tables, &cached, why).await;
            }
        };
        // A deletion that is over must not be taken up again from a stale store. Repeating it
        // would make servers open logs, and after a crash no ledger would know of those.
        if !table.stored().ledger.is_empty() {
            table.confirm_current(Duration::ZERO).await?;
        }
        ownership::restore(&mut table);
        let engine = EngineAccess::open(context, &table).await;
        if engine.is_err() {
            memory.subscription = None;
        }
        if table.is_deleted() {
            return self.finalize(table, engine.as_ref(), memory).await;
        }

        let mut carry = Carry::default();
        let (outcome, view) =
            converge(context, &mut table, engine.as_ref(), memory, &mut carry).await?;
        let outcome = match memory.subscription.as_ref().and_then(Subscription::stall) {
            Some(why) if gives_way_to_stall(&outcome) => Outcome::Stalled(why),
            _ => outcome,
        };
        let reported =
            status::report(context, &mut table, &outcome, &view, &mut memory.pace).await?;
        // A wait of less than a second is not written. The Table comes back when that second is over.
        if reported.is_postponed {
            if let Some(subscription) = &memory.subscription {
                subscription.wake_only_when_serving();
            }
            let is_new = table.stored().table_id.is_none() && view.health.is_some();
            let is_creating = cached.summary().is_some_and(|it| it.work.is_some());
            if is_creating && (carry.has_created || is_new) {
                memory.creation_permit = Some(permit);
            }
        }
        Ok(reported.next)
    }
}

impl TableReconciler {
    async fn finalize(
        &self,
        mut table: Draft<'_, Table>,
        engine: Result<&EngineAccess, &Outcome>,
        memory: &mut TableMemory,
    ) -> Result<Next, KubeError> {
        let context = &*self.context;
        let jobs = job::run_all(context, &mut table, engine, &mut memory.jobs, None).await?;
        if !has_finalizer(&table.metadata) {
            return Ok(Next::Never);
        }
        table.status().state = Some(SchemaState::Deleting);
        let TableMemory { subscription, retries, finalizing, pace, .. } = memory;
        let finalizer = Finalizer {
            context,
            crd_check: &self.crd_check,
            subscription,
            retries,
            memory: finalizing,
        };
        let outcome = match finalizer.run(&mut table, engine).await {
            Ok(Finalized::Done) => {
                table.set_finalizer(false).await?;
                context.hand_overs.withdraw(&engine_key(&table), &table.key());
                status::wake_engine_for_finalizer(context, &table);
                return Ok(Next::Never);
            }
            // The deletion tracker wakes the Table, and the status already says what it waits for.
            Ok(Finalized::AwaitingServers) => return Ok(Next::After(status::RECHECK_UNREADY)),
            Err(stop) => stop.into_outcome()?,
        };
        Ok(status::report(context, &mut table, &outcome, &TableView::of_jobs(&jobs), pace)
            .await?
            .next)
    }
}

impl TableMemory {
    fn start_afresh_unless(&mut self, uid: Option<&str>) {
        if self.uid.as_deref() != uid {
            *self = Self { uid: uid.map(String::from), ..Self::default() };
        }
    }
}

/// Whether a fault that the scan of the cluster has found says more than this outcome does.
fn gives_way_to_stall(outcome: &Outcome) -> bool {
    use Reason::{EngineError, LeaderNotServing, LeaderSilent, NeverActivated, NoLeader, Serving};
    let reason = outcome.message().reason;
    matches!(
        reason,
        Serving | NoLeader | LeaderSilent | LeaderNotServing | NeverActivated | EngineError
    )
}

/// Runs rounds until one has nothing more to apply. No reply from the engine is taken for the
/// result: after each change, the next round observes the table again.
async fn converge(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: Result<&EngineAccess, &Outcome>,
    memory: &mut TableMemory,
    carry: &mut Carry,
) -> Result<(Outcome, TableView), KubeError> {
    table.status().digest = None;
    // The annotation `forget` lets the Table create again what it has lost.
    if let Ok(engine) = engine
        && let Some(forgotten) = loss::forget(table, engine.forget_until)
    {
        carry.has_forgotten = true;
        table.announce(&forgotten).await;
    }
    for _ in 0..MAX_ROUNDS {
        let jobs =
            job::run_all(context, table, engine, &mut memory.jobs, carry.new_job.take()).await?;
        let round = match engine {
            Ok(engine) => run_round(context, table, engine, &jobs, memory, carry).await,
            Err(outcome) => Err(outcome.clone().into()),
        };
        match round {
            Ok(Round { progress: Ok(Progress::Again), .. }) => {}
            Ok(Round { progress: Ok(Progress::Done(outcome)), view }) => {
                return Ok((outcome, view));
            }
            Ok(Round { progress: Err(stop), view }) => return Ok((stop.into_outcome()?, view)),
            Err(stop) => return Ok((stop.into_outcome()?, TableView::of_jobs(&jobs))),
        }
    }
    Ok((status::keeps_changing(), TableView::default()))
}

async fn run_round(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    jobs: &TableJobs,
    memory: &mut TableMemory,
    carry: &mut Carry,
) -> Result<Round, Stop> {
    let declared = table.declaration(engine.dialect());
    let was_just_created = mem::take(&mut carry.was_just_created);
    let observation =
        observe::observe(context, table, engine, &mut memory.subscription, was_just_created).await;
    // A bad spec is worth knowing about even while the engine is away.
    let mut observation =
        observation.map_err(|error| declared.clone().err().map_or(error.into(), Outcome::from))?;
    let held_before = table.status().table_id;
    let ownership = ownership::settle(
        table,
        engine,
        observation.table.as_ref(),
        carry.marker_refusal.is_some(),
    )
    .await;

    deletions::advance(context, table, engine, &mut memory.retries).await?;
    let subscription = memory.subscription.as_ref();
    let repaired = repair::repair(
        table,
        engine,
        &ownership,
        observation.table.as_mut(),
        subscription,
        &mut memory.repairs,
    )
    .await?;
    let mut view = TableView::of_jobs(jobs);
    view.engine_state = observation.table.as_ref().map(|it| it.live.state);
    view.health.clone_from(&repaired.health);
    // A job that waits for its Table to hold a table can start now.
    let may_unblock_job = jobs.has_open() && held_before != table.status().table_id;
    // The repair of a stuck Doris state comes before any plan, and needs no valid spec.
    let declared = match (&repaired.state, declared) {
        (StateRepair::Reset, _) => return Ok(Round { view, progress: Ok(Progress::Again) }),
        (StateRepair::Stuck(why), _) => {
            return Ok(Round { view, progress: Err(Outcome::Stalled(why.clone()).into()) });
        }
        _ if may_unblock_job => return Ok(Round { view, progress: Ok(Progress::Again) }),
        (StateRepair::NotNeeded, Err(invalid)) => {
            return Ok(Round { view, progress: Err(Outcome::from(invalid).into()) });
        }
        (StateRepair::NotNeeded, Ok(declared)) => declared,
    };

    let live = observation.table.as_ref().map(|it| &it.live);
    let planned = plan::plan(table, engine, &declared, ownership, live, &repaired, jobs);
    view.drift = planned.drift.map(|drift| carry.with_marker_refusal(drift));
    let progress =
        apply::apply(context, table, engine, planned.plan, &observation, jobs, carry).await;
    Ok(Round { view, progress })
}
