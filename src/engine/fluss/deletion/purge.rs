//! Finishes, on one server, a deletion that the coordinator began.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    assignments,
    assignments::UnlistedAssignment,
    rules::{CatalogState, DropEvidence},
};
use crate::{
    engine::{
        catalog::RecentRead,
        error::{ErrorKind, Result},
        fluss::client::{
            FlussClient, catalog,
            control::{Control, LOGS_PER_CALL, Removal},
            server_reads,
            server_reads::Offset,
            wire::messages::Path,
        },
    },
    guard::Guard,
    schema::{AssignmentId, BucketId, DeletionTarget, PartitionId, ServerId},
};

/// How a purge of one server ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purge {
    Done(Purged),
    /// A live table has the target's id, so nothing more was deleted.
    IdInUse,
    /// The evidence of a drop does not cover every replica, and the others were left.
    Unproven,
}

/// What a purge deleted on one server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// The replicas that the server held.
    pub held: usize,
    /// The logs with rows that it had on its disk without holding them.
    pub hidden: usize,
}

/// Reads what the catalog now says about `target`.
pub async fn catalog_state(fluss: &FlussClient, target: &DeletionTarget) -> Result<CatalogState> {
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    // The database is read second, so that a table that was absent above is known to have been
    // absent from the cluster in which it was dropped.
    if let Some(recorded) = target.database_created_at
        && fluss.database_created_at(&target.path.database).await? != Some(recorded)
    {
        return Ok(CatalogState::OtherCluster);
    }
    let Some(table) = named else { return Ok(CatalogState::Gone) };
    if table.id == target.table_id && table.origin.contradicts(&target.origin) {
        return Ok(CatalogState::OtherCluster);
    }
    let is_alive = if table.id != target.table_id {
        false
    } else if target.whole_table {
        true
    } else {
        let live = catalog::partitions(&fluss.servers, &target.path).await?;
        let is_live = |id| live.binary_search_by_key(&id, |partition| partition.id).is_ok();
        target.partitions.iter().any(|partition| is_live(partition.id))
    };
    Ok(if is_alive { CatalogState::Alive } else { CatalogState::GoneUnderLiveName })
}

/// Returns whether `server` has these logs of the live `target` open. With `may_open`, it first
/// opens any that are closed.
pub async fn open_logs(
    fluss: &FlussClient,
    server: ServerId,
    target: &DeletionTarget,
    buckets: &[BucketId],
    may_open: bool,
) -> Result<bool> {
    let mut closed = server_reads::offsets_on(fluss, server, buckets, Offset::LogEnd).await?;
    closed.retain(|_, end| end.is_none());
    if closed.is_empty() || !may_open {
        return Ok(closed.is_empty());
    }
    let control = Control::open(&fluss.servers, server).await?;
    for logs in Vec::from_iter(closed.keys().map(locator(target))).chunks(LOGS_PER_CALL) {
        control.attach(logs.to_vec()).await?;
    }
    Ok(true)
}

/// Returns a function that gives the name under which a server finds a bucket's log on its disk.
fn locator(target: &DeletionTarget) -> impl Fn(&BucketId) -> (Path, BucketId) {
    let names: HashMap<PartitionId, &String> =
        target.partitions.iter().map(|p| (p.id, &p.name)).collect();
    move |bucket| {
        let partition = bucket.partition.and_then(|id| names.get(&id)).map(|name| name.to_string());
        (Path { partition, ..(&target.path).into() }, *bucket)
    }
}

/// Deletes `target`'s replicas on `server`, as far as the evidence of a drop covers them.
pub async fn purge(
    fluss: &FlussClient,
    server: ServerId,
    target: &DeletionTarget,
    drop_evidence: DropEvidence,
) -> Result<Purge> {
    // The socket is opened first. If the server restarts after the checks below, the deletes fail.
    let control = Control::open(&fluss.servers, server).await?;
    let Some(catalog_state) = prove_unused(fluss, &control, target).await? else {
        return Ok(Purge::IdInUse);
    };
    let mut proof = RecentRead::now();
    let covers_all = drop_evidence != DropEvidence::NoneRecorded;
    let dropped = if Guard::DropEvidence.allows(covers_all) {
        target.assignments().collect()
    } else {
        dropped_assignments(fluss, target).await?
    };
    let removal = if drop_evidence == DropEvidence::OurDrop {
        Removal::LocalAndRemote
    } else {
        Removal::Local
    };
    let is_dropped = |bucket: &BucketId| dropped.contains(&(*bucket).into());
    let located = locator(target);
    let mut purged = Purged::default();
    let mut is_proven = !dropped.is_empty();
    for mut buckets in batches(target, LOGS_PER_CALL) {
        let held = control.held(&buckets).await?;
        is_proven &= held.keys().all(is_dropped);
        buckets.retain(is_dropped);
        purged.held += held.len();
        // StopReplica deletes only what the server holds, so the other logs are attached first.
        // That works only while some table has the name.
        if catalog_state == CatalogState::GoneUnderLiveName {
            let unheld: Vec<BucketId> =
                buckets.iter().copied().filter(|id| !held.contains_key(id)).collect();
            control.attach(unheld.iter().map(&located).collect::<Vec<_>>()).await?;
            let ends =
                match server_reads::offsets(fluss, &control.peer, &unheld, Offset::LogEnd).await {
                    // With ACLs, Fluss 1.0 tells no offset of a dropped table. They are only counted.
                    Err(error) if server_reads::is_uncached(&error) => BTreeMap::new(),
                    ends => ends?,
                };
            purged.hidden += ends.into_values().filter(|end| *end > Some(0)).count();
        }
        if !proof.is_recent() {
            if prove_unused(fluss, &control, target).await?.is_none() {
                return Ok(Purge::IdInUse);
            }
            proof = RecentRead::now();
        }
        control.delete(&buckets, removal).await?;
    }
    Ok(if is_proven { Purge::Done(purged) } else { Purge::Unproven })
}

/// Deletes those of `target`'s replicas that have never had a row, which needs no evidence of a
/// drop.
pub async fn remove_empty(
    fluss: &FlussClient,
    server: ServerId,
    target: &DeletionTarget,
) -> Result<()> {
    let control = Control::open(&fluss.servers, server).await?;
    if prove_unused(fluss, &control, target).await?.is_none() {
        return Ok(());
    }
    for buckets in batches(target, LOGS_PER_CALL) {
        let held: Vec<BucketId> = control.held(&buckets).await?.into_keys().collect();
        let mut ends = server_reads::offsets(fluss, &control.peer, &held, Offset::LogEnd).await?;
        ends.retain(|_, end| *end == Some(0));
        control.delete(&Vec::from_iter(ends.into_keys()), Removal::Local).await?;
    }
    Ok(())
}

/// Returns those of `target`'s assignments that ZooKeeper shows to be dropped. Only a drop leaves
/// an assignment that has had an election and has no registration.
async fn dropped_assignments(
    fluss: &FlussClient,
    target: &DeletionTarget,
) -> Result<BTreeSet<AssignmentId>> {
    let explained = match assignments::explain(fluss, &Vec::from_iter(target.assignments())).await {
        Err(why) if why.kind == ErrorKind::NoZooKeeper => return Ok(BTreeSet::new()),
        explained => explained?,
    };
    let is_dropped = |unlisted: &UnlistedAssignment| match unlisted {
        UnlistedAssignment::Dropped(placement) => placement.target.table_id == target.table_id,
        _ => false,
    };
    Ok(explained
        .into_iter()
        .filter(|(_, unlisted)| is_dropped(unlisted))
        .map(|(id, _)| id)
        .collect())
}

/// Returns the target's catalog state, or `None` if a live table may be using its ids.
///
/// A cluster never uses an id twice. But after a restore of ZooKeeper, or in another cluster, the
/// same id may belong to a live table under any name.
async fn prove_unused(
    fluss: &FlussClient,
    control: &Control,
    target: &DeletionTarget,
) -> Result<Option<CatalogState>> {
    let catalog_state = catalog_state(fluss, target).await?;
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    let is_used = match catalog_state {
        CatalogState::Alive | CatalogState::OtherCluster => true,
        _ if named.is_some_and(|table| table.id == target.table_id) => target.whole_table,
        _ => has_table_with_id(fluss, control, target).await?,
    };
    Ok((!is_used).then_some(catalog_state))
}

/// Whether any live table has the target's id. The coordinator's lists silently leave out what the
/// user may not see, so ZooKeeper is asked first. Without ZooKeeper, such a table shows itself when
/// the server refuses to read from it.
async fn has_table_with_id(
    fluss: &FlussClient,
    control: &Control,
    target: &DeletionTarget,
) -> Result<bool> {
    if let Ok(tables) = assignments::registered_tables(fluss).await {
        return Ok(Guard::HiddenTableInZooKeeper.is_on() && tables.contains_key(&target.table_id));
    }
    let first = Vec::from_iter(target.bucket_ids().take(1));
    let answers = server_reads::leadership(fluss, &control.peer, &first).await?;
    let is_hidden =
        |answer: &Result<bool>| matches!(answer, Err(why) if why.kind == ErrorKind::NotAuthorized);
    Ok((Guard::HiddenTableOnServer.is_on() && answers.values().any(is_hidden))
        || catalog::find_by_id(&fluss.servers, target.table_id).await?.is_some())
}

fn batches(target: &DeletionTarget, size: usize) -> impl Iterator<Item = Vec<BucketId>> + Send {
    let mut buckets = target.bucket_ids();
    std::iter::from_fn(move || {
        let batch: Vec<BucketId> = buckets.by_ref().take(size).collect();
        if batch.is_empty() { None } else { Some(batch) }
    })
}
