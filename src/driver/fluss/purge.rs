//! Finishes, on one server, a deletion that the coordinator began.

use std::collections::HashMap;

use super::{
    Fluss, catalog,
    control::Control,
    probes::{self, Offset},
    wire::messages::Path,
};
use crate::{
    driver::{Purged, Result},
    model::{BucketId, DeletionTarget, Fate, PartitionId, Reason, ServerId},
};

/// A server opens or deletes this many logs well within a call's deadline.
const LOGS_PER_CALL: usize = 128;
const PROBES_PER_CALL: usize = 5000;

pub async fn fate(fluss: &Fluss, target: &DeletionTarget) -> Result<Fate> {
    let Some(table) = catalog::describe(&fluss.servers, &target.path).await? else {
        return Ok(Fate::Gone);
    };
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

pub async fn purge(fluss: &Fluss, server: ServerId, target: &DeletionTarget) -> Result<Purged> {
    // The socket comes first: it ties the proof below to the server that the deletes go to.
    let control = Control::open(&fluss.servers, server).await?;
    let fate = prove_dead(fluss, target).await?;
    let located = locator(target);
    let mut purged = Purged::default();
    for buckets in batches(target, LOGS_PER_CALL) {
        let held = control.held(&buckets).await?;
        purged.held += held.len();
        // A stop deletes only what is held, and a log can be attached only under a live name.
        if fate == Fate::GoneUnderLiveName {
            let unheld: Vec<BucketId> =
                buckets.iter().copied().filter(|id| !held.contains_key(id)).collect();
            control.attach(unheld.iter().map(&located).collect::<Vec<_>>()).await?;
            let ends = probes::offsets(&control.peer, &unheld, Offset::LogEnd).await?;
            purged.hidden += ends.into_values().filter(|end| *end > Some(0)).count();
        }
        control.delete(&buckets).await?;
    }
    Ok(purged)
}

/// Ids are never used twice in one cluster. But an Engine can be pointed at another, or its
/// cluster built anew, and there the same id may be a live table under any name.
async fn prove_dead(fluss: &Fluss, target: &DeletionTarget) -> Result<Fate> {
    let in_use = |by: &dyn std::fmt::Display| {
        Reason::Conflict
            .because(format!("{by} is alive under the recorded id, so nothing is deleted"))
    };
    let fate = fate(fluss, target).await?;
    if fate == Fate::Alive {
        return Err(in_use(target));
    }
    let named = catalog::describe(&fluss.servers, &target.path).await?;
    if named.is_none_or(|table| table.id != target.table_id)
        && let Some(path) = catalog::find_by_id(&fluss.servers, target.table_id).await?
    {
        return Err(in_use(&format!("table {path}")));
    }
    Ok(fate)
}

fn batches(target: &DeletionTarget, size: usize) -> impl Iterator<Item = Vec<BucketId>> + Send {
    let mut buckets = target.bucket_ids();
    std::iter::from_fn(move || {
        Some(buckets.by_ref().take(size).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
    })
}
