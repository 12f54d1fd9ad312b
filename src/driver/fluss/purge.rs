//! Finishes, on one server, a deletion that the coordinator began.

use std::collections::{BTreeSet, HashMap};

use super::{
    Fluss, catalog,
    control::{Control, Removal},
    probes::{self, Offset},
    strays,
    wire::messages::Path,
};
use crate::{
    driver::{Purged, Result},
    model::{
        AssignmentId, BucketId, DeletionTarget, Fate, Ground, PartitionId, Reason, ServerId, Stray,
    },
};

/// A server opens or deletes this many logs well within a call's deadline.
const LOGS_PER_CALL: usize = 128;
const PROBES_PER_CALL: usize = 5000;

pub async fn fate(fluss: &Fluss, target: &DeletionTarget) -> Result<Fate> {
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    // It is read second, so that an absence above is known to be one in the recorded cluster.
    if let Some(recorded) = target.database_created_at
        && catalog::database_created_at(&fluss.servers, &target.path.database).await?
            != Some(recorded)
    {
        return Ok(Fate::OtherLife);
    }
    let Some(table) = named else { return Ok(Fate::Gone) };
    if table.id == target.table_id && table.origin.contradicts(&target.origin) {
        return Ok(Fate::OtherLife);
    }
    let is_alive = table.id == target.table_id
        && (target.whole_table || {
            let live = catalog::partitions(&fluss.servers, &target.path).await?;
            target
                .partitions
                .iter()
                .any(|doomed| live.binary_search_by_key(&doomed.id, |p| p.id).is_ok())
        });
    Ok(if is_alive { Fate::Alive } else { Fate::GoneUnderLiveName })
}

pub async fn held(fluss: &Fluss, server: ServerId, target: &DeletionTarget) -> Result<u32> {
    let control = match Control::open(&fluss.servers, server).await {
        Err(ban) if ban.reason == Reason::UnknownVersion => None,
        control => Some(control?),
    };
    let mut held = 0;
    for buckets in batches(target, PROBES_PER_CALL) {
        held += match &control {
            Some(control) => control.held(&buckets).await?.len(),
            // A public call, but the server logs a stack trace for each replica that it lacks.
            None => {
                let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
                probes::offsets(&peer, &buckets, Offset::LogEnd)
                    .await?
                    .into_values()
                    .flatten()
                    .count()
            }
        };
    }
    Ok(u32::try_from(held).unwrap_or(u32::MAX))
}

pub async fn open_logs(
    fluss: &Fluss,
    server: ServerId,
    target: &DeletionTarget,
    buckets: &[BucketId],
    may: bool,
) -> Result<bool> {
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    let mut closed = probes::offsets(&peer, buckets, Offset::LogEnd).await?;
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

pub async fn purge(
    fluss: &Fluss,
    server: ServerId,
    target: &DeletionTarget,
    ground: Ground,
) -> Result<Purged> {
    // The socket comes first: it ties the proof below to the server that the deletes go to.
    let control = Control::open(&fluss.servers, server).await?;
    let fate = prove_unused(fluss, &control, target).await?;
    let dead = match ground {
        Ground::OurDrop | Ground::Approval => target.assignments().collect(),
        Ground::Assignment => dead_assignments(fluss, target).await?,
    };
    let removal = if ground == Ground::OurDrop { Removal::LocalAndRemote } else { Removal::Local };
    let is_dead = |bucket: &BucketId| dead.contains(&(*bucket).into());
    let located = locator(target);
    let (mut purged, mut is_proven) = (Purged::default(), !dead.is_empty());
    for mut buckets in batches(target, LOGS_PER_CALL) {
        let held = control.held(&buckets).await?;
        is_proven &= held.keys().all(is_dead);
        buckets.retain(is_dead);
        purged.held += held.len();
        // A stop deletes only what is held, and a log can be attached only under a live name.
        if fate == Fate::GoneUnderLiveName {
            let unheld: Vec<BucketId> =
                buckets.iter().copied().filter(|id| !held.contains_key(id)).collect();
            control.attach(unheld.iter().map(&located).collect::<Vec<_>>()).await?;
            let ends = probes::offsets(&control.peer, &unheld, Offset::LogEnd).await?;
            purged.hidden += ends.into_values().filter(|end| *end > Some(0)).count();
        }
        control.delete(&buckets, removal).await?;
    }
    if !is_proven {
        return Err(Reason::DropUnproven
            .because("nothing shows that it was dropped, and ZooKeeper may have lost it"));
    }
    Ok(purged)
}

/// Deletes those of `target`'s replicas that have never had a row, which needs no evidence of a drop.
pub async fn remove_empty(fluss: &Fluss, server: ServerId, target: &DeletionTarget) -> Result<()> {
    let control = Control::open(&fluss.servers, server).await?;
    prove_unused(fluss, &control, target).await?;
    for buckets in batches(target, LOGS_PER_CALL) {
        let held: Vec<BucketId> = control.held(&buckets).await?.into_keys().collect();
        let mut ends = probes::offsets(&control.peer, &held, Offset::LogEnd).await?;
        ends.retain(|_, end| *end == Some(0));
        control.delete(&Vec::from_iter(ends.into_keys()), Removal::Local).await?;
    }
    Ok(())
}

/// Only a drop leaves an assignment that has had an election, and has no registration.
async fn dead_assignments(
    fluss: &Fluss,
    target: &DeletionTarget,
) -> Result<BTreeSet<AssignmentId>> {
    let strays = match strays::explain(fluss, &Vec::from_iter(target.assignments())).await {
        Err(why) if why.reason == Reason::NoZooKeeper => return Ok(BTreeSet::new()),
        strays => strays?,
    };
    let is_dead =
        |stray: &Stray| matches!(stray, Stray::Dead(it) if it.target.table_id == target.table_id);
    Ok(strays.into_iter().filter(|(_, stray)| is_dead(stray)).map(|(id, _)| id).collect())
}

/// Ids are never used twice in one life of a cluster. But after a restore of ZooKeeper, or in
/// another cluster, the same id may be a live table under any name.
async fn prove_unused(fluss: &Fluss, control: &Control, target: &DeletionTarget) -> Result<Fate> {
    let fate = fate(fluss, target).await?;
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    let is_used = match fate {
        Fate::Alive | Fate::OtherLife => true,
        _ if named.is_some_and(|table| table.id == target.table_id) => target.whole_table,
        _ => has_table_with_id(fluss, control, target).await?,
    };
    if is_used {
        return Err(Reason::DeletionObsolete.because("a live table has that id now"));
    }
    Ok(fate)
}

/// The coordinator leaves out of its lists, in silence, what the user may not see. ZooKeeper does
/// not. Without it, such a table shows itself when the server refuses to read from it.
async fn has_table_with_id(
    fluss: &Fluss,
    control: &Control,
    target: &DeletionTarget,
) -> Result<bool> {
    if let Ok(tables) = strays::registered_tables(fluss).await {
        return Ok(tables.contains_key(&target.table_id));
    }
    let first = Vec::from_iter(target.bucket_ids().take(1));
    let answers = probes::leadership(&control.peer, &first).await?;
    let is_hidden =
        |answer: &Result<bool>| matches!(answer, Err(why) if why.reason == Reason::NotAuthorized);
    Ok(answers.values().any(is_hidden)
        || catalog::find_by_id(&fluss.servers, target.table_id).await?.is_some())
}

fn batches(target: &DeletionTarget, size: usize) -> impl Iterator<Item = Vec<BucketId>> + Send {
    let mut buckets = target.bucket_ids();
    std::iter::from_fn(move || {
        Some(buckets.by_ref().take(size).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
    })
}
