//! The reconcile loops, and everything else that speaks to Kubernetes.

mod alter_job;
mod cache;
mod cached;
mod census;
mod context;
mod engine;
mod events;
mod kinds;
pub mod kubernetes;
mod lanes;
mod lease;
mod links;
mod reach;
pub mod secrets;
pub mod setup;
mod table;
mod triggers;

use std::sync::Arc;

use kube::Client;
use tokio_util::sync::CancellationToken;

pub use self::{census::Census, lease::Lease, reach::engine_key};
use self::{
    context::{Context, Memos},
    lanes::Lanes,
    links::Links,
    triggers::{Hooks, Watches},
};
use crate::{driver::Network, model::Ambient};

/// Everything that the operator takes from outside.
pub struct Surroundings {
    pub client: Client,
    pub network: Arc<dyn Network>,
    pub ambient: Ambient,
    /// Tells this operator's owner markers from those of another that shares an engine.
    pub installation: String,
    /// Those to watch. With none, it is all of them.
    pub namespaces: Vec<String>,
}

/// Runs until `shutdown`, then finishes the steps in hand. `on_ready` is called once every kind
/// has been listed.
pub async fn run(
    surroundings: Surroundings,
    shutdown: CancellationToken,
    on_ready: impl FnOnce(Census),
) {
    let Surroundings { client, network, ambient, installation, namespaces } = surroundings;
    let (table_watches, tables) = Watches::new(&namespaces);
    let (engine_watches, engines) = Watches::new(&namespaces);
    let (job_watches, jobs) = Watches::new(&namespaces);
    let context = &Arc::new(Context {
        client,
        ambient,
        installation,
        shutdown: shutdown.clone(),
        links: Links::new(network),
        lanes: Lanes::default(),
        table_crd_found: Default::default(),
        tables,
        engines,
        jobs,
        table_memos: Memos::default(),
        engine_memos: Memos::default(),
        job_memos: Memos::default(),
    });
    futures::join!(
        table_watches.run(
            context,
            table::reconcile,
            Hooks { forget: table::forget, changed: table::changed }
        ),
        engine_watches.run(
            context,
            engine::reconcile,
            Hooks { forget: engine::forget, changed: |_, _| {} }
        ),
        job_watches.run(
            context,
            alter_job::reconcile,
            Hooks { forget: alter_job::forget, changed: alter_job::changed }
        ),
        shutdown.run_until_cancelled(async {
            if context.caches_filled().await {
                on_ready(Census(context.clone()));
            }
        }),
    );
}
