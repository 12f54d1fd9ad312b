//! Sends changes to Doris's catalog.
//!
//! Doris takes a change by table name, with no precondition. So each change is sent only just after
//! a read has shown that the name still stands for the table that the caller means. That read lists
//! no database, so its time does not grow with the number of tables.

use super::{
    catalog, describe,
    errors::TEMPORARY_PARTITIONS,
    pool::{Pool, Session, refused},
};
use crate::{
    engine::{
        catalog::{Applied, RecentRead, Requester},
        doris::dialect::{alter, create, marker, properties, quote},
        error::{EngineError, Result},
    },
    guard::Guard,
    schema::{Change, Definition, DeletionTarget, LiveTable, Marker, Origin, Owner, TablePath},
};

pub async fn create(
    pool: &Pool,
    path: &TablePath,
    table: &Definition,
    owner: &Owner,
    requester: &mut dyn Requester,
) -> Result<Applied> {
    let comment = Some(marker::attach(table.comment.as_deref(), &Marker::Owner(owner.on(path))));
    let mut session = pool.session_for_change().await?;
    let table = Definition { comment, ..table.clone() };
    let statement = create::statement(path, &table, &session.release()).map_err(refused)?;
    prepare(&mut session, &statement).await?;
    if !requester.still_asks().await {
        return Ok(Applied::Skipped);
    }
    let mut created = session.run(&statement).await;
    if created.as_ref().is_err_and(|error| error.says("Unknown database '")) {
        let database = quote::name(&path.database).map_err(refused)?;
        session.run(&format!("CREATE DATABASE IF NOT EXISTS {database}")).await?;
        if !requester.still_asks().await {
            return Ok(Applied::Skipped);
        }
        created = session.run(&statement).await;
    }
    match created {
        Err(error) if error.says("Table '") && error.says("' already exists") => {
            Ok(Applied::Skipped)
        }
        created => created.map(|()| Applied::Done),
    }
}

pub async fn mark(
    pool: &Pool,
    path: &TablePath,
    seen: &LiveTable,
    owner: Option<&Owner>,
) -> Result<()> {
    let marker = owner.map_or(Marker::None, |owner| Marker::Owner(owner.on(path)));
    let step = Change::SetComment(marker::attach(seen.definition.comment.as_deref(), &marker));
    let effect =
        alter::effect(path, &step, &seen.definition, &pool.release().await).map_err(|why| {
            refused(format!(
                "the table's comment cannot be written back: {why}; declare a comment to replace it"
            ))
        })?;
    change(pool, path, seen, &step, &effect.statement).await
}

pub async fn alter(pool: &Pool, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
    // The owner marker is part of the comment, so a new comment must carry it along.
    let step = &match step {
        Change::SetComment(text) => Change::SetComment(marker::attach(Some(text), &seen.marker)),
        other => other.clone(),
    };
    let effect =
        alter::effect(path, step, &seen.definition, &pool.release().await).map_err(refused)?;
    match change(pool, path, seen, step, &effect.statement).await {
        Err(error) if error.says(TEMPORARY_PARTITIONS) => {
            let name = quote::table(path).map_err(refused)?;
            Err(error.kind.because(format!(
                "{error}; list them with SHOW TEMPORARY PARTITIONS FROM {name}, and remove each \
                 that no load is filling with ALTER TABLE {name} DROP TEMPORARY PARTITION"
            )))
        }
        sent => sent,
    }
}

/// Sends the statement for `step`, if nothing that the step depends on has changed since the table
/// was `seen`.
async fn change(
    pool: &Pool,
    path: &TablePath,
    seen: &LiveTable,
    step: &Change,
    statement: &str,
) -> Result<()> {
    let mut session = pool.session_for_change().await?;
    let database = catalog::database_of(&mut session, path, seen.id).await?;
    let database = database.ok_or_else(EngineError::table_changed)?;

    prepare(&mut session, statement).await?;
    // Doris reads a materialized view's query again, and looks for its table in the current database.
    if !seen.definition.filtered_views.is_empty() {
        session.prepare(&format!("USE {}", quote::name(&path.database).map_err(refused)?)).await?;
    }

    let read = RecentRead::now();
    let created = catalog::show_create(&mut session, path).await?;
    let (mut table, marker) = describe::parse(path, &created)?;
    let mut has_same_partitions = true;
    if matches!(step, Change::DropPartition(_) | Change::Truncate(_)) {
        table.partitions = describe::partitions(&mut session, path, &table).await?;
        has_same_partitions =
            step.partitions_losing_rows(&table) == step.partitions_losing_rows(&seen.definition);
    }
    let schema_version =
        describe::schema_version(&mut session, path, database, seen.id, &created).await?;
    let is_same = session.capabilities().cluster_id == seen.origin.cluster_id
        && schema_version == seen.schema_version
        && marker == seen.marker
        && table.comment == seen.definition.comment
        && table.properties == seen.definition.properties
        && has_same_partitions;
    if !is_same {
        return Err(EngineError::table_changed());
    }
    let is_on_partition = matches!(step, Change::AddPartition(_) | Change::DropPartition(_));
    if is_on_partition && properties::is_dynamic(&table.properties) {
        return send_with_schedule_off(&mut session, path, statement, read).await;
    }
    send(&mut session, statement, read).await
}

/// Doris takes a partition by hand only while dynamic partitions are off. They are switched on again
/// whatever the outcome. If that fails, the job's next step or the Table's spec does it.
async fn send_with_schedule_off(
    session: &mut Session<'_>,
    path: &TablePath,
    statement: &str,
    read: RecentRead,
) -> Result<()> {
    send(session, &alter::switch_schedule(path, false).map_err(refused)?, read).await?;
    let sent = send(session, statement, read).await;
    let resume = alter::switch_schedule(path, true).map_err(refused)?;
    let resumed = async {
        session.reconnect_if_broken().await?;
        session.run(&resume).await
    };
    if let Err(why) = resumed.await {
        tracing::warn!("the dynamic partitions of {path} may be off: {why}");
    }
    sent
}

/// Gives the session the settings that the statement needs, whatever the cluster's defaults are.
async fn prepare(session: &mut Session<'_>, statement: &str) -> Result<()> {
    let precision = |rest: &str| rest.split(',').next()?.parse::<u32>().ok();
    let has_wide_decimal =
        statement.split("DECIMAL(").skip(1).any(|rest| precision(rest) > Some(38));
    for (is_needed, setting) in [
        (statement.contains('\\'), r#"SET sql_mode = """#),
        (statement.contains("AGG_STATE<"), "SET enable_agg_state = true"),
        (
            statement.contains("variant_enable_flatten_nested"),
            "SET enable_variant_flatten_nested = true",
        ),
        (has_wide_decimal, "SET enable_decimal256 = true"),
    ] {
        if is_needed {
            session.prepare(setting).await?;
        }
    }
    Ok(())
}

/// Drops the table if it has the target's id and `owner`'s marker. FORCE is never used, so that the
/// table can be recovered.
pub async fn drop(pool: &Pool, target: &DeletionTarget, owner: &Owner) -> Result<Applied> {
    let path = &target.path;
    let statement = format!("DROP TABLE {}", quote::table(path).map_err(refused)?);
    let mut session = pool.session_for_change().await?;
    let read = RecentRead::now();
    let (_, marker) = match catalog::show_create(&mut session, path).await {
        Err(error) if catalog::is_missing(&error) => return Ok(Applied::Skipped),
        created => describe::parse(path, &created?)?,
    };
    let origin = Origin { cluster_id: session.capabilities().cluster_id, created_at: None };
    let has_id = catalog::database_of(&mut session, path, target.table_id).await?.is_some();
    if !Guard::DorisIdBeforeDrop.allows(has_id && !origin.contradicts(&target.origin))
        || !Guard::Owner.allows(marker.naming(owner).is_some())
    {
        return Ok(Applied::Skipped);
    }
    send(&mut session, &statement, read).await.map(|()| Applied::Done)
}

async fn send(session: &mut Session<'_>, statement: &str, read: RecentRead) -> Result<()> {
    if Guard::RecentDorisRead.is_on() {
        read.check()?;
    }
    session.run(statement).await
}
