//! Runs one reconcile of an Engine, which connects, repairs, restarts and drains servers, and reports.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    budget::BudgetMemory,
    cluster_repair,
    cluster_repair::LastScan,
    deletions, finalize,
    findings::{FindingsMemory, Sources},
    moves::{MoveMemory, Mover},
    restart::{RestartMemory, Restarter},
    status,
    status::EngineView,
    wake_tables::WokenFor,
};
use crate::{
    api::{ConditionType, Engine},
    clock::Backoff,
    controller::{
        connections::Checked,
        context::Context,
        runtime::{Draft, Key, KubeError, Next, Reconciler, unreadable},
        stop::Stop,
    },
    engine::{Cluster, Driver, ErrorKind, RepairPolicy, Safety, fluss::deletion::DeletionRetries},
    status::{Outcome, Reason},
};

pub struct EngineReconciler(pub Arc<Context>);

/// What each stage remembers about one Engine between reconciles.
#[derive(Default)]
pub struct EngineMemory {
    /// The memory is cleared when the uid changes, so that an Engine that is created again under
    /// its old name starts afresh.
    uid: Option<String>,
    woken_for: WokenFor,
    retries: DeletionRetries,
    scan: LastScan,
    restarts: RestartMemory,
    moves: MoveMemory,
    budget: BudgetMemory,
    findings: FindingsMemory,
    deleted_since: Option<Instant>,
    backoff: Backoff,
}

impl Reconciler for EngineReconciler {
    const KIND: &'static str = "Engine";
    type Memory = EngineMemory;
    type Permit = ();

    async fn admit(&self, _: &Key, _: &mut EngineMemory) {}

    #[tracing::instrument(name = "Engine", skip_all, fields(object = %key))]
    async fn reconcile(
        &self,
        key: &Key,
        memory: &mut EngineMemory,
        (): (),
    ) -> Result<Next, KubeError> {
        let context = &*self.0;
        let Some(cached) = context.engines.get(key) else {
            context.connections.forget(key);
            context.hand_overs.forget(key);
            context.for_tables_of(key, |table, _| context.table_queue.wake(&table.key()));
            return Ok(Next::Never);
        };
        if memory.uid.as_deref() != cached.uid() {
            *memory =
                EngineMemory { uid: cached.uid().map(String::from), ..EngineMemory::default() };
        }
        let mut engine = match cached.decode() {
            Ok(engine) => Draft::new(&context.runtime, &context.engines, engine),
            Err(why) => {
                return unreadable::report(&context.runtime, &context.engines, &cached, why).await;
            }
        };
        // A stale copy of the Engine may list a deletion that has finished, and that must not be
        // taken up again. Deleting its replicas would open their logs again, and after a crash no
        // ledger would list them.
        if !engine.stored().deletions.is_empty() {
            engine.confirm_current(Duration::ZERO).await?;
        }
        deletions::accept_hand_overs(context, &mut engine).await?;

        let checked = context.connections.check(&context.runtime.client, &engine).await;
        let connection = checked.as_ref().ok().map(|checked| &checked.connection);
        let cluster = match &checked {
            Ok(checked) => checked.connection.driver.reach().await.map_err(Outcome::from),
            Err(outcome) => Err(outcome.clone()),
        };
        let woken = memory.woken_for.update(context, &engine, connection, cluster.as_ref().ok());
        if woken.is_reconnected {
            memory.scan = LastScan::default();
        }
        let result = match (&checked, &cluster) {
            (Ok(checked), Ok(cluster)) => {
                match repair(context, &mut engine, checked, cluster, memory).await {
                    Ok(()) => Ok(readiness(&engine, checked, cluster, &memory.scan).await),
                    Err(stop) => Err(stop.into_outcome()?),
                }
            }
            (Err(outcome), _) | (_, Err(outcome)) => Err(outcome.clone()),
        };
        for loss in mem::take(&mut memory.scan.losses) {
            memory.findings.add_loss(&engine, &loss).await;
        }

        let has_run_stages = result.is_ok();
        let (Ok(outcome) | Err(outcome)) = result;
        let safety = &if has_run_stages {
            memory.scan.safety(&engine)
        } else {
            Safety::Unknown(outcome.message().clone())
        };
        memory.moves.report(&mut engine, (!has_run_stages).then(|| outcome.message()));
        memory
            .budget
            .keep(context, &mut engine, safety, &memory.scan, cluster.as_ref().ok())
            .await?;
        let sources = Sources {
            driver: connection.map(|connection| &connection.driver),
            scan: &memory.scan,
            coordinator_held: memory.restarts.coordinator_held.as_ref(),
        };
        let view = EngineView { cluster: cluster.as_ref().ok(), sources, safety, has_run_stages };
        status::report(&mut engine, &outcome, &view, &mut memory.findings).await?;
        finalize::keep_finalizer(context, &mut engine, &mut memory.deleted_since).await?;
        let wait = if !has_run_stages && matches!(outcome, Outcome::Failed(_)) {
            memory.backoff.next(engine.clock())
        } else {
            memory.backoff.reset();
            // Each scan wakes the Engine. This timer is for a scan that is late.
            context.timing(key).check_interval * 3 / 2
        };
        Ok(Next::After(engine.next_wait(wait)))
    }
}

/// Runs the stages that need a connection: deletions, cluster repair, restarts and moves.
async fn repair(
    context: &Context,
    engine: &mut Draft<'_, Engine>,
    checked: &Checked,
    cluster: &Cluster,
    memory: &mut EngineMemory,
) -> Result<(), Stop> {
    let driver = &checked.connection.driver;
    let policy = RepairPolicy::of(engine, engine.clock());
    deletions::advance(context, engine, driver, cluster, &policy, &mut memory.retries).await?;
    let snapshot =
        cluster_repair::repair(context, engine, driver, cluster, &policy, &mut memory.scan).await?;
    match driver {
        Driver::Fluss(fluss) => {
            let restarts = Restarter {
                context,
                fluss,
                cluster,
                snapshot: snapshot.as_ref(),
                scan: &mut memory.scan,
                memory: &mut memory.restarts,
            };
            restarts.run(engine).await?;
            if let Some(snapshot) = &snapshot {
                let mover = Mover {
                    fluss,
                    cluster,
                    policy: &policy,
                    snapshot,
                    scan: &mut memory.scan,
                    memory: &mut memory.moves,
                };
                mover.run(engine).await?;
            }
        }
        Driver::Doris(_) => engine.status().conditions.remove(ConditionType::RolledOut),
    }
    Ok(())
}

/// An Engine that is connected is Ready unless a fault of its own keeps Tablekeeper from doing what
/// the spec asks for.
async fn readiness(
    engine: &Engine,
    checked: &Checked,
    cluster: &Cluster,
    scan: &LastScan,
) -> Outcome {
    if let Some(why) = &checked.secret_failure {
        return Outcome::Failed(Reason::CredentialsUnavailable.because(format!(
            "{why}; meanwhile the login that was read earlier is used, but only until the operator restarts"
        )));
    }
    if let Some(why) = scan.failure(engine) {
        return Outcome::Failed(why);
    }
    let zookeeper = match &checked.connection.driver {
        Driver::Fluss(fluss) => fluss.client.check_zookeeper().await,
        Driver::Doris(_) => Ok(()),
    };
    let disabled_reason =
        engine.spec.repair_disabled_reason().or(cluster.repair_disabled_reason.clone());
    let caveat = match (zookeeper, disabled_reason) {
        (Err(why), _) if why.kind != ErrorKind::NoZooKeeper => {
            return Outcome::Failed(Reason::ZooKeeperUnavailable.because(format!(
                "{why}; no leader is repaired meanwhile, so check that ZooKeeper is up and that \
                 spec.fluss.zookeeper has its address and root"
            )));
        }
        (_, Some(why)) => format!("; faults are only reported: {why}"),
        (Err(why), None) => format!("; leaders are checked but not repaired: {why}"),
        (Ok(()), None) => String::new(),
    };
    let unchecked = cluster.unchecked.map(|what| format!("; not checked are {what}"));
    let message =
        format!("connected to {}{caveat}{}", cluster.version, unchecked.unwrap_or_default());
    Outcome::Ready(Reason::Connected.because(message))
}
