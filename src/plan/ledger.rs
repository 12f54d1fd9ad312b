//! The edits to a deletion ledger that are the same on every engine.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use crate::schema::{
    Deletion, DeletionState, DeletionTarget, LiveTable, ServerDeletion, ServerId, TablePath,
};

/// Writes down the drop of a table whose replicas the engine deletes reliably by itself. The entry
/// has no servers, and so lasts only until the table is seen to be gone.
pub fn intend_without_replicas(
    ledger: &mut Vec<Deletion>,
    path: &TablePath,
    live: &LiveTable,
    now: Timestamp,
) -> DeletionTarget {
    let target = DeletionTarget {
        path: path.clone(),
        table_id: live.id,
        origin: live.origin,
        database_created_at: None,
        whole_table: true,
        partitions: Vec::new(),
        buckets: 0,
    };
    withdraw(ledger);
    ledger.push(Deletion {
        target: target.clone(),
        since: now,
        is_sent: true,
        dropped_at: None,
        servers: Vec::new(),
    });
    target
}

/// Removes the entries for drops that were intended but have not taken place.
pub fn withdraw(ledger: &mut Vec<Deletion>) {
    ledger.retain(|entry| entry.dropped_at.is_some());
}

/// Marks each intended drop as done if its target has gone, whoever removed it. `live` is the table
/// that has the name `path` now. If only some of an entry's partitions have gone, the entry is
/// split in two.
pub fn confirm(
    ledger: &mut Vec<Deletion>,
    path: &TablePath,
    live: Option<&LiveTable>,
    now: Timestamp,
) {
    let mut still_intended = Vec::new();
    let intents = ledger.iter_mut().filter(|entry| entry.dropped_at.is_none());
    for entry in intents.filter(|entry| entry.target.path == *path) {
        let is_target = |table: &&LiveTable| {
            table.id == entry.target.table_id && !table.origin.contradicts(&entry.target.origin)
        };
        if let Some(table) = live.filter(is_target) {
            let live_ids: HashSet<_> = table.definition.partitions.iter().map(|it| it.id).collect();
            let partitions = entry.target.partitions.iter().cloned();
            let (alive, gone): (Vec<_>, Vec<_>) =
                partitions.partition(|p| live_ids.contains(&Some(p.id)));
            if entry.target.whole_table || gone.is_empty() {
                continue;
            }
            if !alive.is_empty() {
                let target = DeletionTarget { partitions: alive, ..entry.target.clone() };
                still_intended.push(Deletion { target, ..entry.clone() });
            }
            entry.target.partitions = gone;
        }
        mark_dropped(entry, now);
    }
    ledger.extend(still_intended);
}

pub fn mark_dropped(entry: &mut Deletion, now: Timestamp) {
    entry.dropped_at = Some(now);
    for row in &mut entry.servers {
        row.state = DeletionState::Offline;
    }
}

/// Sums the ledger up into one row for each server, which shows that server's worst state.
pub fn by_server(ledger: &[Deletion]) -> Vec<ServerDeletion> {
    let mut servers = BTreeMap::<ServerId, ServerDeletion>::new();
    for row in ledger.iter().flat_map(|entry| &entry.servers) {
        let sum =
            servers.entry(row.server).or_insert(ServerDeletion { replicas: 0, ..row.clone() });
        sum.replicas = sum.replicas.saturating_add(row.replicas);
        sum.was_away |= row.was_away;
        if row.state > sum.state {
            sum.state = row.state;
            sum.last_error = row.last_error.clone();
        }
    }
    servers.into_values().collect()
}
