//! Manages the Engine's finalizer, which keeps the Engine while a deletion still needs its
//! connection.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    api::{Engine, Grant},
    controller::{
        context::Context,
        runtime::{Draft, KubeError, has_finalizer},
    },
    status::Reason,
};

/// A deleted Engine waits this long for its Tables to be deleted too. Kubernetes deletes a
/// namespace's resources kind by kind, and reaches the Tables well within this time.
const TABLES_FOLLOW_WITHIN: Duration = Duration::from_secs(10);

/// Adds or removes the finalizer. The Engine holds it as soon as any Table could drop its table,
/// because the two may be deleted together. `deleted_since` is when the operator first saw that the
/// Engine is being deleted.
pub async fn keep_finalizer(
    context: &Context,
    engine: &mut Draft<'_, Engine>,
    deleted_since: &mut Option<Instant>,
) -> Result<(), KubeError> {
    let mut may_drop = false;
    let mut is_dropping = false;
    context.for_tables_of(&engine.key(), |table, summary| {
        if may_drop && !table.is_deleted() {
            return;
        }
        let needs_engine = ((summary.drops && !table.is_deleted()) || table.has_finalizer())
            && engine.grant_to(table.namespace(), &summary.path.database) > Grant::Nothing;
        may_drop |= needs_engine;
        is_dropping |= needs_engine && table.is_deleted();
    });
    let has_deletions = !engine.status().deletions.is_empty();
    if !engine.is_deleted() {
        return engine.set_finalizer(may_drop || has_deletions).await;
    }
    let waited = deleted_since.get_or_insert_with(Instant::now).elapsed();
    let is_needed = has_deletions || is_dropping || (may_drop && waited < TABLES_FOLLOW_WITHIN);
    if !has_finalizer(&engine.metadata)
        || (is_needed && waited < context.timing(&engine.key()).release_after)
    {
        return Ok(());
    }
    for entry in &engine.stored().deletions {
        let message = format!("the Engine is deleted, and {}", entry.remains());
        engine.announce(&Reason::Abandoned.because(message)).await;
    }
    engine.set_finalizer(false).await?;
    context.engine_queue.wake(&engine.key());
    Ok(())
}
