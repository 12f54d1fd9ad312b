//! Drops the table of a Table that is being deleted, if it has the right to and nothing holds it.

use std::{sync::Arc, time::Duration};

use super::{
    namesakes,
    plan::{first_diff, situation},
    repair,
    repair::StateRepair,
    status,
};
use crate::{
    api::{Grant, Table, annotation},
    controller::{
        context::Context,
        engine_access::EngineAccess,
        runtime::{Draft, KubeError},
        stop::Stop,
    },
    engine::{
        Applied, Observed, RecentRead, Replicas,
        fluss::{Fluss, client::ReplicaStatus, deletion, deletion::Preparation},
    },
    guard::Guard,
    plan::{ledger, next, ownership::may_drop},
    schema::{DeletionTarget, LiveTable, SchemaState},
    status::{Outcome, Reason},
};

/// Argo CD prunes before it applies, where the other tools apply first.
const ARGO_APPLIES_WITHIN: Duration = Duration::from_secs(30);

pub enum Dropped {
    /// Fluss has taken the drop, and the deletion tracker follows it.
    Tracked,
    /// The table must be observed again.
    Again,
    /// The table is not dropped, for this reason.
    Kept(String),
}

/// `deleted_for` is how long the operator has known that the Table is being deleted.
pub async fn drop_table(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    observed: &Observed<'_>,
    deleted_for: Duration,
) -> Result<Dropped, Stop> {
    let live = &observed.live;
    if let Err(why) = check_right_to_drop(table, engine, live) {
        return Ok(Dropped::Kept(why));
    }
    let path = table.current_path();
    if Guard::OtherTableHoldsDrop.is_on() {
        wait_for_heirs(context, table, engine, live, deleted_for).await?;
    }
    if let Some(why) = table.status().spared.clone() {
        return Ok(Dropped::Kept(why));
    }
    if let Some(suspension) = &engine.suspension {
        return Err(Outcome::Waiting(suspension.clone()).into());
    }
    match repair::repair_state(table, engine, live).await? {
        StateRepair::Reset => return Ok(Dropped::Again),
        StateRepair::Stuck(why) => return Err(Outcome::Waiting(why).into()),
        StateRepair::NotNeeded if live.state != SchemaState::Normal => {
            let why = format!("the drop waits, since the table is in state {:?}", live.state);
            return Err(Stop::waiting(Reason::TableBusy, why));
        }
        StateRepair::NotNeeded => {}
    }

    // From here on, no other table of this name can pass for ours.
    let now = table.clock().now();
    let status = table.status();
    status.table_id = Some(live.id);
    status.origin = live.origin;
    status.table_name = Some(path.table.clone());
    status.recreating = None;
    match &observed.replicas {
        Replicas::Fluss(fluss, replicas) => {
            drop_on_fluss(context, table, engine, fluss, live, replicas).await
        }
        Replicas::Doris(..) => {
            let target = ledger::intend_without_replicas(&mut status.ledger, &path, live, now);
            write_ledger(table, &target).await?;
            send(table, engine, &target, live).await.map(|_| Dropped::Again)
        }
    }
}

fn check_right_to_drop(
    table: &Draft<'_, Table>,
    engine: &EngineAccess,
    live: &LiveTable,
) -> Result<(), String> {
    if engine.grant < Grant::UseAndDrop {
        return Err("the Engine's access has no allowDrop for this namespace".into());
    }
    may_drop(table, &engine.owner, live)?;
    // Release 7df91fb also marked tables that it could not manage.
    let marker = live.marker.naming(&engine.owner);
    if marker.is_some_and(|it| !it.created && it.installation != engine.owner.installation) {
        let declared =
            table.declaration(engine.dialect()).map_err(|invalid| invalid.to_string())?;
        let diff = first_diff(table, engine, &declared, live);
        if let Some(why) = next::refusal_to_adopt(&situation(table, engine), &declared, live, &diff)
        {
            return Err(why.message);
        }
    }
    Ok(())
}

/// A Table that is renamed in Git is deleted, and its table must outlast that. It must also outlast
/// a revert of the rename, which removes the other Table. So a drop that was held is never made.
async fn wait_for_heirs(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    live: &LiveTable,
    deleted_for: Duration,
) -> Result<(), Stop> {
    let path = table.current_path();
    if let Some(heir) = namesakes::heir(context, table, &path, live) {
        table.status().spared =
            Some(format!("Table {heir} named it while this Table was being deleted"));
        table.save().await?;
        table.requeue_within(engine.policy.timing.check_interval);
        return Err(Stop::waiting(
            Reason::DropHeld,
            format!(
                "table {path} is not dropped, since Table {heir} names it; to finish this deletion and \
             keep the table, annotate that Table with {}=true, or delete it",
                annotation::TAKE_OVER
            ),
        ));
    }
    if table.annotation(annotation::ARGO_TRACKING).is_some() && deleted_for < ARGO_APPLIES_WITHIN {
        table.requeue_within(ARGO_APPLIES_WITHIN - deleted_for);
        return Err(Stop::waiting(
            Reason::DropHeld,
            format!("Argo CD may be about to apply another Table for table {path}"),
        ));
    }
    Ok(())
}

/// Writes the ledger, holds the drop while a server is away, and only then drops.
async fn drop_on_fluss(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    fluss: &Fluss,
    live: &LiveTable,
    replicas: &ReplicaStatus,
) -> Result<Dropped, Stop> {
    let target = deletion::rules::target(&table.current_path(), replicas, None);
    let logs_seen = RecentRead::now();
    let Preparation { warnings, hold } = fluss
        .deletions
        .prepare(&target, live, replicas, &mut table.status().ledger, &engine.policy)
        .await?;
    for warning in &warnings {
        table.announce(warning).await;
    }
    if let Some((why, left)) = hold {
        table.requeue_within(left);
        return Err(Outcome::Waiting(why).into());
    }
    write_ledger(table, &target).await?;
    // A server that has restarted since has closed its logs again, so the next round checks them
    // again.
    if !Guard::LogsOpenBeforeDrop.allows(logs_seen.is_recent())
        || send(table, engine, &target, live).await? == Applied::Skipped
    {
        return Ok(Dropped::Again);
    }
    let wake = Arc::new(context.table_queue.waker(&table.key()));
    if let Some(entry) = table.status().ledger.last() {
        fluss.deletions.tracker.track(entry, engine.policy.timing.check_interval, wake);
    }
    Ok(Dropped::Tracked)
}

async fn write_ledger(
    table: &mut Draft<'_, Table>,
    target: &DeletionTarget,
) -> Result<(), KubeError> {
    if Guard::LedgerBeforeDrop.is_on() {
        status::write_intent(table, Reason::DeletingReplicas.because(format!("dropping {target}")))
            .await?;
    }
    Ok(())
}

async fn send(
    table: &Draft<'_, Table>,
    engine: &EngineAccess,
    target: &DeletionTarget,
    live: &LiveTable,
) -> Result<Applied, Stop> {
    let applied = engine.driver().drop(target, &engine.owner).await?;
    if applied == Applied::Done {
        let dialect = engine.dialect();
        let recovery = dialect.recovery(&target.path, target.table_id);
        let notes = recovery.into_iter().chain(dialect.left_by_drop(&live.definition));
        let notes = String::from_iter(notes.map(|note| format!("; {note}")));
        table.announce(&Reason::Dropped.because(format!("dropped {target}{notes}"))).await;
    }
    Ok(applied)
}
