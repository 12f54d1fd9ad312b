//! The observe stage reads the live table, and asks its servers about its replicas.

use crate::{
    api::{ConditionType, Table},
    controller::{context::Context, engine_access::EngineAccess, runtime::Draft},
    engine::{Driver, Observed, Result, scanner::Subscription},
    plan::ledger,
    schema::TablePath,
};

pub struct Observation<'a> {
    /// The table is `None` only if the engine says that no table has the name.
    pub table: Option<Observed<'a>>,
    /// The definition came from a cache and may be a moment old, so it can show only that all is well.
    pub is_cached: bool,
}

/// Reads the table. Also keeps the Table subscribed to the scans for as long as its table exists,
/// and notes in its ledger which intended drops have taken place.
pub async fn observe<'a>(
    context: &Context,
    table: &mut Draft<'_, Table>,
    engine: &'a EngineAccess,
    subscription: &mut Option<Subscription>,
    was_just_created: bool,
) -> Result<Observation<'a>> {
    let driver = engine.driver();
    follow_rename(table, engine).await?;
    if subscription.is_none() || table.status().table_id.is_none() {
        follow_spelling(table, driver).await?;
    }
    let path = table.current_path();
    subscription.take_if(|it| !driver.subscriptions().covers(it, &path));
    let observation = read(table, driver, &path, subscription.is_some(), was_just_created).await;

    let found = observation.as_ref().map(|it| it.table.as_ref());
    if matches!(found, Ok(None)) {
        *subscription = None;
    } else {
        let subscribe =
            || driver.subscriptions().add(path.clone(), context.table_queue.waker(&table.key()));
        subscription
            .get_or_insert_with(subscribe)
            .saw(found.ok().flatten().map(Observed::fingerprint));
    }
    if let Ok(found) = found {
        let now = table.clock().now();
        ledger::confirm(&mut table.status().ledger, &path, found.map(|it| &it.live), now);
    }
    observation
}

/// Finds the table under the name in the spec, whoever gave it that name.
async fn follow_rename(table: &mut Draft<'_, Table>, engine: &EngineAccess) -> Result<()> {
    let wanted = table.path();
    if !engine.dialect().is_same_name(&table.current_path().table, &wanted.table)
        && let Some(live) = engine.driver().describe(&wanted).await?
        && crate::plan::ownership::is_recorded(table.status(), &live)
    {
        table.status().table_name = Some(wanted.table);
    }
    Ok(())
}

/// Where the engine ignores letter case, a table goes by its stored name, since lists show only that.
async fn follow_spelling(table: &mut Draft<'_, Table>, driver: &Driver) -> Result<()> {
    let status = table.status();
    if status.table_id.is_none() {
        status.table_name = None;
    }
    let path = table.current_path();
    let name = driver.stored_name(&path).await?;
    if name != path.table {
        table.status().table_name = Some(name);
    }
    Ok(())
}

async fn read<'a>(
    table: &Draft<'_, Table>,
    driver: &'a Driver,
    path: &TablePath,
    is_subscribed: bool,
    was_just_created: bool,
) -> Result<Observation<'a>> {
    let fresh = |table| Observation { table, is_cached: false };
    if was_just_created {
        return driver.observe_created(path).await.map(fresh);
    }
    // Where the table may well be missing, check that first. Fluss fails a whole batch of tables if
    // one is missing, and Doris would list a whole database to find none.
    let stored = table.stored();
    let is_dropped = stored.ledger.iter().any(|entry| entry.target.whole_table);
    let is_expected = is_subscribed || (stored.table_id.is_some() && stored.vanished.is_none());
    if (is_dropped || !is_expected) && !driver.exists(path).await? {
        return Ok(fresh(None));
    }
    // After a start, every Table is reconciled. Those that were Ready take no call of their own.
    if !is_subscribed
        && was_ready(table)
        && let Some(cached) = driver.observe_cached(path).await
        && crate::plan::ownership::is_recorded(stored, &cached.live)
    {
        return Ok(Observation { table: Some(cached), is_cached: true });
    }
    driver.observe(path).await.map(fresh)
}

fn was_ready(table: &Draft<'_, Table>) -> bool {
    let stored = table.stored();
    stored.conditions.is_true(ConditionType::Ready)
        && Some(stored.observed_generation) == table.metadata.generation
        && stored.ledger.is_empty()
        && !table.is_deleted()
}
