//! Sends changes to Doris's catalog.
//!
//! Doris takes a change by table name, with no precondition. So each change is sent only just after
//! a read has shown that the name still stands for the table that the caller means. That read lists
//! no database, so its time does not grow with the number of tables.

use super::{
    catalog,
    pool::{Pool, Session, TEMPORARY_PARTITIONS, refused},
};
use crate::{
    engine::{
        catalog::{Applied, RecentRead},
        doris::dialect::{alter, create, marker, quote},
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
) -> Result<Applied> {
    let comment = Some(marker::attach(table.comment.as_deref(), &Marker::Owner(owner.on(path))));
    let statement =
        create::statement(path, &Definition { comment, ..table.clone() }).map_err(refused)?;
    let mut session = pool.session_for_change().await?;
    let mut created = session.run(&statement).await;
    if created.as_ref().is_err_and(|error| error.says("Unknown database '")) {
        let database = quote::name(&path.database).map_err(refused)?;
        session.run(&format!("CREATE DATABASE IF NOT EXISTS {database}")).await?;
        created = session.run(&statement).await;
    }
    match created {
        Err(error) if error.says(&format!("Table '{}' already exists", path.table)) => {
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
    let effect = alter::effect(path, &step, &seen.definition).map_err(|why| {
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
    let effect = alter::effect(path, step, &seen.definition).map_err(refused)?;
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

    let read = RecentRead::now();
    let (mut table, marker) =
        catalog::parse(path, &catalog::show_create(&mut session, path).await?)?;
    let mut has_same_partitions = true;
    if matches!(step, Change::DropPartition(_) | Change::Truncate(_)) {
        table.partitions = catalog::partitions(&mut session, path, &table).await?;
        has_same_partitions =
            step.partitions_losing_rows(&table) == step.partitions_losing_rows(&seen.definition);
    }
    let schema_version = catalog::schema_version(&mut session, path, database, seen.id).await?;
    let is_same = session.capabilities().cluster_id == seen.origin.cluster_id
        && schema_version == seen.schema_version
        && marker == seen.marker
        && table.comment == seen.definition.comment
        && table.properties == seen.definition.properties
        && has_same_partitions;
    if !is_same {
        return Err(EngineError::table_changed());
    }
    send(&mut session, statement, read).await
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
        created => catalog::parse(path, &created?)?,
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
