//! Finds the other Tables that name the same table, since a Table that is renamed in Git is
//! deleted and created anew.

use std::{collections::HashSet, sync::Arc};

use serde::Deserialize;

use crate::{
    api::{Engine, Grant, Management, Table, TableStatus},
    controller::{
        context::Context,
        kinds::engine_key,
        runtime::{Cached, Key},
    },
    plan::ownership::is_recorded,
    schema::{Deletion, LiveTable, TablePath},
    status::{Reason, StatusMessage},
};

/// Another Table that may mean the table `live` at `path`, and is not being deleted. A doubtful
/// case counts as a match.
pub fn heir(context: &Context, table: &Table, path: &TablePath, live: &LiveTable) -> Option<Key> {
    let is_heir = |other: &Table| {
        let has_another_table =
            other.status.as_ref().is_some_and(|it| it.table_id.is_some() && !is_recorded(it, live));
        other.metadata.deletion_timestamp.is_none()
            && match relation(context, table, other) {
                Relation::SameCluster => true,
                Relation::Unknown => !has_another_table,
                Relation::Unrelated => false,
            }
    };
    match others(context, table, path).find(is_heir) {
        Some(other) => Some(Key::of(&other.metadata)),
        None => unreadable_neighbour(context, table, path),
    }
}

/// A Table that this release cannot read may name any table of its database.
fn unreadable_neighbour(context: &Context, table: &Table, path: &TablePath) -> Option<Key> {
    #[derive(Deserialize)]
    struct Place {
        database: String,
    }
    let may_be_heir = |other: &Arc<Cached<Table>>| {
        let place = || other.untyped()?.part_of_spec::<Place>();
        Some(other.namespace()) == table.metadata.namespace.as_deref()
            && !other.is_deleted()
            && place().is_some_and(|place| place.database == path.database)
    };
    context.tables.unreadable().into_iter().find(may_be_heir).map(|other| other.key())
}

/// The status of another Table that has found its table at `path` to be lost.
pub fn loser_of(context: &Context, table: &Table, path: &TablePath) -> Option<TableStatus> {
    // A Table that has been told to forget a loss does not take it up again.
    if table.status.as_ref().is_some_and(|status| status.past.forgotten.is_some()) {
        return None;
    }
    others(context, table, path)
        .filter(|other| other.spec.management != Management::Observe)
        .filter(|other| other.current_path() == *path)
        .filter(|other| relation(context, table, other) == Relation::SameCluster)
        .filter_map(|other| other.status)
        .find(|status| status.vanished.as_ref().is_some_and(|loss| loss.parts.is_empty()))
}

/// Why no table may be created at `path` yet, if that is so.
pub fn obstacle_to_creation(
    context: &Context,
    table: &Table,
    path: &TablePath,
) -> Option<StatusMessage> {
    // A server that starts while a name is in use keeps the files of that name's dropped tables.
    let is_being_deleted = |ledger: &[Deletion]| {
        ledger.iter().any(|it| it.target.whole_table && it.target.path == *path)
    };
    let being_deleted = |keeper: String| {
        Reason::NameInUse.because(format!("the replicas of an earlier table {path} are still being deleted; {keeper} has the details"))
    };
    let key = engine_key(table);
    let engine = context.engines.get(&key);
    let engine_status = engine.as_ref().and_then(|engine| engine.summary()?.status.as_ref());
    if engine_status.is_some_and(|status| is_being_deleted(&status.deletions)) {
        return Some(being_deleted(format!("the status of Engine {key}")));
    }
    if table.status.as_ref().is_some_and(|status| is_being_deleted(&status.ledger)) {
        return Some(being_deleted("this Table's status".into()));
    }
    for other in others(context, table, path)
        .filter(|it| relation(context, table, it) == Relation::SameCluster)
    {
        let key = Key::of(&other.metadata);
        let Some(status) = &other.status else { continue };
        if is_being_deleted(&status.ledger) {
            return Some(being_deleted(format!("the status of Table {key}")));
        }
        if status.table_id.is_some()
            && other.spec.management != Management::Observe
            && other.current_path() == *path
        {
            return Some(Reason::NameInUse.because(format!(
                "Table {key} had a table {path} that is gone, and an empty one would hide the loss; \
                 recover it as that Table says, or delete that Table"
            )));
        }
    }
    None
}

fn others(context: &Context, table: &Table, path: &TablePath) -> impl Iterator<Item = Table> {
    let own = Key::of(&table.metadata);
    let named = context.tables.find(&path.to_string()).into_iter();
    named.filter(move |other| other.key() != own).filter_map(|other| other.decode().ok())
}

#[derive(PartialEq, Eq)]
enum Relation {
    SameCluster,
    /// The other Table's Engine is missing, or has not listed its servers.
    Unknown,
    /// The other Table is on another cluster, or has no right to this one.
    Unrelated,
}

fn relation(context: &Context, table: &Table, other: &Table) -> Relation {
    let ours = context.engines.get(&engine_key(table));
    let theirs = context.engines.get(&engine_key(other));
    let engines =
        ours.as_ref().and_then(|it| it.summary()).zip(theirs.as_ref().and_then(|it| it.summary()));
    // A stranger in another namespace must not be able to hold a drop up with an Engine of their own.
    let namespace = other.metadata.namespace.as_deref();
    let is_neighbour =
        [table.metadata.namespace.as_deref(), Some(table.engine_namespace())].contains(&namespace);
    let in_doubt = if is_neighbour { Relation::Unknown } else { Relation::Unrelated };
    let Some((ours, theirs)) = engines else { return in_doubt };
    if theirs.grant(other) == Grant::Nothing
        || ours.spec.fluss.is_some() != theirs.spec.fluss.is_some()
    {
        return Relation::Unrelated;
    }
    let addresses = |engine: &Engine| -> HashSet<String> {
        engine
            .status
            .iter()
            .flat_map(|status| &status.servers)
            .map(|it| it.address.clone())
            .collect()
    };
    let (our_servers, their_servers) = (addresses(ours), addresses(theirs));
    if theirs.spec.shares_an_address_with(&ours.spec) || !our_servers.is_disjoint(&their_servers) {
        Relation::SameCluster
    } else if our_servers.is_empty() || their_servers.is_empty() {
        in_doubt
    } else {
        Relation::Unrelated
    }
}
