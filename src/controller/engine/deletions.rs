//! Finishes the deletions that Tables have handed over to their Engine, because they are gone or
//! have waited too long.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    api::{Engine, MAX_DELETIONS},
    controller::{
        context::Context,
        hand_over::Answer,
        runtime::{Draft, KubeError},
    },
    engine::{Cluster, Driver, RepairPolicy, Result, fluss::deletion::DeletionRetries},
    plan::ledger,
    schema::Deletion,
    status::{Reason, StatusMessage},
};

/// Stores all the entries that Tables have offered, in one write, and then tells those Tables.
pub async fn accept_hand_overs(
    context: &Context,
    engine: &mut Draft<'_, Engine>,
) -> Result<(), KubeError> {
    let key = engine.key();
    let offers = context.hand_overs.open_offers(&key);
    if offers.is_empty() {
        return Ok(());
    }
    let mut answers = Vec::new();
    let ledger = &mut engine.status().deletions;
    for (_, entries) in &offers {
        let is_other = |kept: &Deletion| entries.iter().all(|entry| entry.target != kept.target);
        if ledger.iter().filter(|kept| is_other(kept)).count() + entries.len() > MAX_DELETIONS {
            answers.push(Answer::NoRoom);
        } else {
            ledger.retain(is_other);
            ledger.extend(entries.iter().cloned());
            answers.push(Answer::Stored);
        }
    }
    if answers.contains(&Answer::Stored) {
        engine.set_finalizer(true).await?;
        engine.write_status().await?;
    }
    for ((table, entries), answer) in offers.iter().zip(answers) {
        if context.hand_overs.answer(&key, table, entries, answer) {
            context.table_queue.wake(table);
        }
    }
    Ok(())
}

/// Moves each deletion in the Engine's ledger forward, and removes those that are finished.
pub async fn advance(
    context: &Context,
    engine: &mut Draft<'_, Engine>,
    driver: &Driver,
    cluster: &Cluster,
    policy: &RepairPolicy,
    retries: &mut DeletionRetries,
) -> Result<()> {
    let wake = Arc::new(context.engine_queue.waker(&engine.key()));
    let ledger = &mut engine.status().deletions;
    let mut events = settle_intents(driver, ledger, policy.clock.now()).await?;
    match driver {
        Driver::Fluss(fluss) => {
            let progress = fluss.deletions.advance(cluster, ledger, retries, policy, wake).await;
            engine.requeue_by(progress.next);
            events.extend(progress.events);
        }
        Driver::Doris(_) => ledger.retain(|entry| !entry.is_proven()),
    }
    for event in &events {
        engine.announce(event).await;
    }
    Ok(())
}

/// Resolves the entries whose drop was intended but never confirmed. An Engine never sends a drop
/// itself. So an entry stays if its target has gone after all, and is otherwise given up. Returns a
/// warning for each that was given up.
async fn settle_intents(
    driver: &Driver,
    ledger: &mut Vec<Deletion>,
    now: Timestamp,
) -> Result<Vec<StatusMessage>> {
    for entry in ledger.iter_mut().filter(|entry| entry.dropped_at.is_none()) {
        if !driver.is_alive(&entry.target).await? {
            ledger::mark_dropped(entry, now);
        }
    }
    let undropped = ledger.extract_if(.., |entry| entry.dropped_at.is_none());
    Ok(undropped
        .map(|entry| {
            Reason::Abandoned.because(format!(
                "{} was not dropped, and stays; drop it by hand if it should go",
                entry.target
            ))
        })
        .collect())
}
