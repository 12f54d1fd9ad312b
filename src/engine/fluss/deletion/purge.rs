//! Finishes, on one server, a deletion that the coordinator began.

use std::collections::{BTreeSet, HashMap};

use super::{
    assignments,
    assignments::UnlistedAssignment,
    rules::{CatalogState, DropEvidence},
};
use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::client::{
            FlussClient, catalog,
            control::{Control, Removal},
            server_reads,
            server_reads::Offset,
            wire::messages::Path,
        },
    },
    guard::Guard,
    schema::{AssignmentId, BucketId, DeletionTarget, PartitionId, ServerId},
};

/// A server opens or deletes this many logs well within a call's deadline.
const LOGS_PER_CALL: usize = 128;

/// How a purge of one server ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purge {
    Done(Purged),
    /// A live table has the target's id, so nothing was deleted.
    IdInUse,
    /// The evidence of a drop does not cover every replica, and the others were left.
    Unproven,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// The replicas that the server held.
    pub held: usize,
    /// The logs with rows that it had on its disk without holding them.
    pub hidden: usize,
}

pub async fn catalog_state(fluss: &FlussClient, target: &DeletionTarget) -> Result<CatalogState> {
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    // It is read second, so that an absence above is known to be one in the recorded cluster.
    if let Some(recorded) = target.database_created_at
        && fluss.database_created_at(&target.path.database).await? != Some(recorded)
    {
        return Ok(CatalogState::OtherLife);
    }
    let Some(table) = named else { return Ok(CatalogState::Gone) };
    if table.id == target.table_id && table.origin.contradicts(&target.origin) {
        return Ok(CatalogState::OtherLife);
    }
    let is_alive = table.id == target.table_id
        && (target.whole_table || {
            let live = catalog::partitions(&fluss.servers, &target.path).await?;
            target
                .partitions
                .iter()
                .any(|to_drop| live.binary_search_by_key(&to_drop.id, |p| p.id).is_ok())
        });
    Ok(if is_alive { CatalogState::Alive } else { CatalogState::GoneUnderLiveName })
}

/// Whether `server` has these logs of the live `target` open, after opening them if it `may`.
pub async fn open_logs(
    fluss: &FlussClient,
    server: ServerId,
    target: &DeletionTarget,
    buckets: &[BucketId],
    may: bool,
) -> Result<bool> {
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    let mut closed = server_reads::offsets(&peer, buckets, Offset::LogEnd).await?;
    closed.retain(|_, end| end.is_none());
    if closed.is_empty() || !may {
        return Ok(closed.is_empty());
    }
    let control = Control::open(&fluss.servers, server).await?;
    for logs in Vec::from_iter(closed.keys().map(locator(target))).chunks(LOGS_PER_CALL) {
        control.attach(logs.to_vec()).await?;
    }
    Ok(true)
}

/// Gives the name under which a server finds a bucket's log.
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
    // The socket comes first: it ties the proof below to the server that the deletes go to.
    let control = Control::open(&fluss.servers, server).await?;
    let Some(catalog_state) = prove_unused(fluss, &control, target).await? else {
        return Ok(Purge::IdInUse);
    };
    let covers_all = drop_evidence != DropEvidence::Assignment;
    let dead = if Guard::DropEvidence.allows(covers_all) {
        target.assignments().collect()
    } else {
        dead_assignments(fluss, target).await?
    };
    let removal = if drop_evidence == DropEvidence::OurDrop {
        Removal::LocalAndRemote
    } else {
        Removal::Local
    };
    let is_dead = |bucket: &BucketId| dead.contains(&(*bucket).into());
    let located = locator(target);
    let (mut purged, mut is_proven) = (Purged::default(), !dead.is_empty());
    for mut buckets in batches(target, LOGS_PER_CALL) {
        let held = control.held(&buckets).await?;
        is_proven &= held.keys().all(is_dead);
        buckets.retain(is_dead);
        purged.held += held.len();
        // A stop deletes only what is held, and a log can be attached only under a live name.
        if catalog_state == CatalogState::GoneUnderLiveName {
            let unheld: Vec<BucketId> =
                buckets.iter().copied().filter(|id| !held.contains_key(id)).collect();
            control.attach(unheld.iter().map(&located).collect::<Vec<_>>()).await?;
            let ends = server_reads::offsets(&control.peer, &unheld, Offset::LogEnd).await?;
            purged.hidden += ends.into_values().filter(|end| *end > Some(0)).count();
        }
        control.delete(&buckets, removal).await?;
    }
    Ok(if is_proven { Purge::Done(purged) } else { Purge::Unproven })
}

/// Deletes those of `target`'s replicas that have never had a row, which needs no evidence of a drop.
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
        let mut ends = server_reads::offsets(&control.peer, &held, Offset::LogEnd).await?;
        ends.retain(|_, end| *end == Some(0));
        control.delete(&Vec::from_iter(ends.into_keys()), Removal::Local).await?;
    }
    Ok(())
}

/// Only a drop leaves an assignment that has had an election, and has no registration.
async fn dead_assignments(
    fluss: &FlussClient,
    target: &DeletionTarget,
) -> Result<BTreeSet<AssignmentId>> {
    let strays = match assignments::explain(fluss, &Vec::from_iter(target.assignments())).await {
        Err(why) if why.kind == ErrorKind::NoZooKeeper => return Ok(BTreeSet::new()),
        strays => strays?,
    };
    let is_dead = |unlisted: &UnlistedAssignment| matches!(unlisted, UnlistedAssignment::Dropped(it) if it.target.table_id == target.table_id);
    Ok(strays.into_iter().filter(|(_, unlisted)| is_dead(unlisted)).map(|(id, _)| id).collect())
}

/// Ids are never used twice in one life of a cluster. But after a restore of ZooKeeper, or in
/// another cluster, the same id may be a live table under any name. This returns `None` if it is.
async fn prove_unused(
    fluss: &FlussClient,
    control: &Control,
    target: &DeletionTarget,
) -> Result<Option<CatalogState>> {
    let catalog_state = catalog_state(fluss, target).await?;
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    let is_used = match catalog_state {
        CatalogState::Alive | CatalogState::OtherLife => true,
        _ if named.is_some_and(|table| table.id == target.table_id) => target.whole_table,
        _ => has_table_with_id(fluss, control, target).await?,
    };
    Ok((!is_used).then_some(catalog_state))
}

/// The coordinator leaves out of its lists, in silence, what the user may not see. ZooKeeper does
/// not. Without it, such a table shows itself when the server refuses to read from it.
async fn has_table_with_id(
    fluss: &FlussClient,
    control: &Control,
    target: &DeletionTarget,
) -> Result<bool> {
    if let Ok(tables) = assignments::registered_tables(fluss).await {
        return Ok(Guard::HiddenTableInZooKeeper.is_on() && tables.contains_key(&target.table_id));
    }
    let first = Vec::from_iter(target.bucket_ids().take(1));
    let answers = server_reads::leadership(&control.peer, &first).await?;
    let is_hidden =
        |answer: &Result<bool>| matches!(answer, Err(why) if why.kind == ErrorKind::NotAuthorized);
    Ok((Guard::HiddenTableOnServer.is_on() && answers.values().any(is_hidden))
        || catalog::find_by_id(&fluss.servers, target.table_id).await?.is_some())
}

fn batches(target: &DeletionTarget, size: usize) -> impl Iterator<Item = Vec<BucketId>> + Send {
    let mut buckets = target.bucket_ids();
    std::iter::from_fn(move || {
        Some(buckets.by_ref().take(size).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
    })
}
