//! The reconcile loops, and everything else that speaks to Kubernetes.

mod alter_job;
mod context;
mod engine;
mod events;
mod kubernetes;
mod links;
mod reach;
mod secrets;
mod table;
mod triggers;

use std::sync::Arc;

use futures::StreamExt;
use kube::Client;
use tokio_util::sync::CancellationToken;

pub use self::kubernetes::check_installation;
use self::{
    context::{Context, Memos},
    links::Links,
    triggers::{Hooks, Source, no_errors},
};
use crate::{driver::Network, model::Ambient};

/// Everything that the operator takes from outside.
pub struct Surroundings {
    pub client: Client,
    pub network: Arc<dyn Network>,
    pub ambient: Ambient,
    /// Tells this operator's owner markers from those of another that shares an engine.
    pub installation: String,
}

/// Runs until `shutdown`, then finishes the reconciles in hand. `on_ready` is called once every
/// kind has been listed.
pub async fn run(surroundings: Surroundings, shutdown: CancellationToken, on_ready: impl FnOnce()) {
    let Surroundings { client, network, ambient, installation } = surroundings;
    let (table_source, tables, wake_table) = Source::new();
    let (engine_source, engines, wake_engine) = Source::new();
    let (job_source, jobs, wake_job) = Source::new();
    let context = Arc::new(Context {
        client,
        ambient,
        installation,
        links: Links::new(network),
        tables,
        engines,
        jobs,
        table_memos: Memos::default(),
        engine_memos: Memos::default(),
        job_memos: Memos::default(),
        wake_table,
        wake_engine,
        wake_job,
    });

    let hooks = Hooks { forget: table::forget, changed: table::changed };
    let tables = table_source
        .controller(&context, &shutdown, hooks)
        .run(table::reconcile, no_errors, context.clone())
        .for_each(|result| triggers::note_result(&context, result, table::forget));
    let hooks = Hooks { forget: engine::forget, changed: |_, _| {} };
    let engines = engine_source
        .controller(&context, &shutdown, hooks)
        .run(engine::reconcile, no_errors, context.clone())
        .for_each(|result| triggers::note_result(&context, result, engine::forget));
    let hooks = Hooks { forget: alter_job::forget, changed: alter_job::changed };
    let jobs = job_source
        .controller(&context, &shutdown, hooks)
        .run(alter_job::reconcile, no_errors, context.clone())
        .for_each(|result| triggers::note_result(&context, result, alter_job::forget));
    let ready = shutdown.run_until_cancelled(async {
        if context.caches_filled().await {
            on_ready();
        }
    });
    futures::join!(tables, engines, jobs, ready);
}
