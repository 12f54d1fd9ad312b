//! The reconcile loops, and everything else that speaks to Kubernetes.

mod context;
mod engine;
mod events;
mod kubernetes;
mod links;
mod table;
mod triggers;

use std::sync::Arc;

use futures::{StreamExt, channel::mpsc};
use kube::{Client, runtime::reflector};
use tokio_util::sync::CancellationToken;

use self::context::Context;
pub use self::kubernetes::check_installation;
use crate::{driver::Network, model::Ambient};

/// Everything that the operator takes from outside.
pub struct Surroundings {
    pub client: Client,
    pub network: Arc<dyn Network>,
    pub ambient: Ambient,
    /// Tells this operator's owner markers from those of another that shares an engine.
    pub installation: String,
}

/// Runs until `shutdown`, then finishes the reconciles in hand. `on_ready` is called once both
/// kinds have been listed.
pub async fn run(surroundings: Surroundings, shutdown: CancellationToken, on_ready: impl FnOnce()) {
    let ((tables, table_writer), (engines, engine_writer)) =
        (reflector::store(), reflector::store());
    let ((wake_table, table_wakes), (wake_engine, engine_wakes)) =
        (mpsc::unbounded(), mpsc::unbounded());
    let context = Arc::new(Context::new(surroundings, tables, engines, wake_table, wake_engine));

    let tables =
        triggers::controller(&context, table_writer, table_wakes, &shutdown, table::forget)
            .run(table::reconcile, triggers::no_errors, context.clone())
            .for_each(|result| triggers::note_result(&context, result, table::forget));
    let engines =
        triggers::controller(&context, engine_writer, engine_wakes, &shutdown, engine::forget)
            .run(engine::reconcile, triggers::no_errors, context.clone())
            .for_each(|result| triggers::note_result(&context, result, engine::forget));
    let ready = shutdown.run_until_cancelled(async {
        if context
            .tables
            .wait_until_ready()
            .await
            .and(context.engines.wait_until_ready().await)
            .is_ok()
        {
            on_ready();
        }
    });
    futures::join!(tables, engines, ready);
}
