//! Wires the stores, watches and reconcilers together, and runs them.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::Client;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    connections::Connections,
    context::Context,
    engine::EngineReconciler,
    gauges::StatusGauges,
    hand_over::HandOvers,
    runtime::{Cached, Difference, Events, Kind, Queue, Runtime, Store, scheduler, watch},
    table::{TableReconciler, UnreadableJobs},
};
use crate::{api::AlterJob, clock::Clock, liveness::Liveness, net::Network};

/// How long the Events that are still queued at shutdown may take.
const FLUSH_WITHIN: Duration = Duration::from_secs(5);

/// Everything that the operator takes from outside. A simulation gives its own.
pub struct OperatorConfig {
    pub client: Client,
    pub network: Arc<dyn Network>,
    pub clock: Clock,
    pub liveness: Liveness,
    /// Tells this operator's owner markers from those of another that shares an engine.
    pub installation: String,
    /// The namespaces to watch. If it is empty, all of them are watched.
    pub namespaces: Vec<String>,
}

/// Runs until `shutdown`, and then finishes the reconciles that have begun. `on_ready` is called
/// once every kind has been listed.
pub async fn run(
    config: OperatorConfig,
    shutdown: CancellationToken,
    on_ready: impl FnOnce(StatusGauges),
) {
    let OperatorConfig { client, network, clock, liveness, installation, namespaces } = config;
    let (table_queue, table_wakes) = Queue::new();
    let (engine_queue, engine_wakes) = Queue::new();
    let (job_queue, job_wakes) = Queue::new();
    let context = Arc::new(Context {
        runtime: Runtime {
            client: client.clone(),
            clock: clock.clone(),
            events: Events::new(client.clone()),
        },
        installation,
        shutdown: shutdown.clone(),
        connections: Connections::new(network, liveness.clone()),
        hand_overs: HandOvers::default(),
        tables: Store::new(&namespaces, wake_itself(table_queue.clone())),
        engines: Store::new(&namespaces, wake_itself(engine_queue.clone())),
        jobs: Store::new(&namespaces, wake_its_table(table_queue.clone(), job_queue)),
        table_queue,
        engine_queue,
    });
    let background = side_by_side([
        watch::run(&context.tables, &client, &clock, &liveness).boxed(),
        watch::run(&context.engines, &client, &clock, &liveness).boxed(),
        watch::run(&context.jobs, &client, &clock, &liveness).boxed(),
        context.runtime.events.run().boxed(),
    ]);
    let reconcilers = async {
        let filled = async {
            futures::join!(context.tables.filled(), context.engines.filled(), context.jobs.filled())
        };
        if shutdown.run_until_cancelled(filled).await.is_none() {
            return;
        }
        on_ready(StatusGauges(context.clone()));
        let engines = EngineReconciler(context.clone());
        let tables = TableReconciler::new(context.clone());
        let jobs = UnreadableJobs(context.clone());
        side_by_side([
            scheduler::run(engines, engine_wakes, &clock, &shutdown, &liveness).boxed(),
            scheduler::run(tables, table_wakes, &clock, &shutdown, &liveness).boxed(),
            scheduler::run(jobs, job_wakes, &clock, &shutdown, &liveness).boxed(),
        ])
        .await;
        timeout(FLUSH_WITHIN, context.runtime.events.flush()).await.ok();
    };
    tokio::select! {
        biased;
        () = background => {}
        () = reconcilers => {}
    }
}

/// Runs the loops until all have ended. Unlike `join!`, it polls only those that were woken.
async fn side_by_side<const N: usize>(loops: [BoxFuture<'_, ()>; N]) {
    FuturesUnordered::from_iter(loops).collect().await
}

fn wake_itself<K: Kind>(queue: Queue) -> impl Fn(&Cached<K>, Difference) {
    move |object, difference| {
        // The report that a resource is unreadable changes its status, and is not repeated for that.
        if object.summary().is_some() || difference == Difference::Request {
            queue.wake_for(&object.key(), difference);
        }
    }
}

/// A job is run by its Table's reconciler. One that does not decode names no Table.
fn wake_its_table(tables: Queue, unreadable: Queue) -> impl Fn(&Cached<AlterJob>, Difference) {
    move |job, difference| match job.summary() {
        Some(summary) => tables.wake_for(&summary.table, difference),
        None if difference == Difference::Request => unreadable.wake(&job.key()),
        None => {}
    }
}
