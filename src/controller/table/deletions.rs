//! Carries on the deletions in a Table's ledger, and hands those that take too long to its Engine.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{MAX_DELETIONS, Table},
    controller::{
        context::Context,
        engine_access::EngineAccess,
        hand_over::Answer,
        kinds::engine_key,
        runtime::{Draft, KubeError},
        stop::Stop,
    },
    engine::{Driver, fluss::deletion::DeletionRetries},
    schema::Deletion,
    status::{Reason, StatusMessage},
};

/// Returns why overdue entries are still in the ledger, if the Engine has no room for them.
pub async fn advance(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    retries: &mut DeletionRetries,
) -> Result<Option<StatusMessage>, Stop> {
    if table.status().ledger.iter().all(|entry| entry.dropped_at.is_none()) {
        context.hand_overs.withdraw(&engine_key(table), &table.key());
        return Ok(None);
    }
    let Driver::Fluss(fluss) = engine.driver() else {
        table.status().ledger.retain(|entry| !entry.is_proven());
        return Ok(None);
    };
    let cluster = engine.driver().cluster().await?;
    let wake = Arc::new(context.table_queue.waker(&table.key()));
    let progress = fluss
        .deletions
        .advance(&cluster, &mut table.status().ledger, retries, &engine.policy, wake)
        .await;
    table.requeue_by(progress.next);
    // After a drop that has gone as it should, the Event `Dropped` has said it all.
    let went_smoothly = progress.events.len() == 1
        && table
            .stored()
            .ledger
            .iter()
            .all(|entry| entry.target.whole_table && entry.dropped_at.is_none());
    for event in &progress.events {
        if went_smoothly && event.reason == Reason::ReplicasDeleted {
            tracing::info!(reason = %event.reason, "{event}");
        } else {
            table.announce(event).await;
        }
    }
    hand_over_overdue(context, table, engine.policy.timing.release_after).await
}

async fn hand_over_overdue(
    context: &Context,
    table: &mut Draft<'_, Table>,
    release_after: Duration,
) -> Result<Option<StatusMessage>, Stop> {
    let clock = table.clock();
    let mut overdue = Vec::new();
    for entry in table.status().ledger.clone().into_iter().filter(|it| it.dropped_at.is_some()) {
        match release_after.saturating_sub(clock.elapsed_since(entry.since)) {
            Duration::ZERO => overdue.push(entry),
            left => table.requeue_within(left),
        }
    }
    Ok(match hand_over(context, table, &overdue).await? {
        HandedOver::NoRoom(why) => Some(why),
        HandedOver::Done | HandedOver::Pending | HandedOver::NoEngine => None,
    })
}

pub enum HandedOver {
    Done,
    /// The Engine wakes the Table once it has answered.
    Pending,
    NoRoom(StatusMessage),
    NoEngine,
}

/// Moves entries to the Engine's ledger. They leave the Table's only once the Engine has stored them.
pub async fn hand_over(
    context: &Context,
    table: &mut Draft<'_, Table>,
    entries: &[Deletion],
) -> Result<HandedOver, KubeError> {
    let engine = engine_key(table);
    if entries.is_empty() {
        context.hand_overs.withdraw(&engine, &table.key());
        return Ok(HandedOver::Done);
    }
    if context.engines.get(&engine).is_none()
        && context.engines.refresh(&context.runtime.client, &engine).await?.is_none()
    {
        return Ok(HandedOver::NoEngine);
    }
    match context.hand_overs.offer(&engine, &table.key(), entries) {
        Answer::Pending => {
            context.engine_queue.wake(&engine);
            Ok(HandedOver::Pending)
        }
        Answer::NoRoom => Ok(HandedOver::NoRoom(Reason::LedgerFull.because(format!(
            "Engine {engine} has no room for more than {MAX_DELETIONS} deletions; see in its status.deletions which servers they wait for"
        )))),
        Answer::Stored => {
            table.status().ledger.retain(|entry| !entries.contains(entry));
            for entry in entries {
                let message = format!("Engine {engine} goes on from here: {}", entry.remains());
                table.announce(&Reason::HandedOver.because(message)).await;
            }
            Ok(HandedOver::Done)
        }
    }
}
