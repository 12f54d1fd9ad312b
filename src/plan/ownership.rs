//! Whose table it is.

use super::loss;
use crate::{
    api::{DeletionPolicy, Management, Table, TableStatus, annotation},
    guard::Guard,
    schema::{DEFAULT_INSTALLATION, Dialect, LiveTable, Marker, Owner, TableId},
    status::{Outcome, Reason, StatusMessage},
};

/// How a Table stands to the table that has its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// There is none, and the Table may create it.
    Vacant,
    Unmarked,
    /// Marked by another, and the Table asks to take it over.
    Contested,
    /// Owned, or observed.
    Held,
    /// The Table may do nothing with it.
    Barred(Outcome),
}

/// Whether nothing in the status shows `live` to be another table than the one that it records.
pub fn is_recorded(status: &TableStatus, live: &LiveTable) -> bool {
    let is_same = status.table_id == Some(live.id) && !status.origin.contradicts(&live.origin);
    status.table_id.is_some() && Guard::RecordedTable.allows(is_same)
}

pub fn judge(
    table: &Table,
    me: &Owner,
    live: Option<&LiveTable>,
    dialect: &dyn Dialect,
) -> Ownership {
    let (path, none) = (table.current_path(), TableStatus::default());
    let status = table.status.as_ref().unwrap_or(&none);
    let expected = status.table_id.filter(|id| Some(*id) != status.recreating);
    let stalled = |note: StatusMessage| Ownership::Barred(Outcome::Stalled(note));
    let forget =
        || format!("annotate the Table with {}={}", annotation::FORGET, loss::of_table(status));
    let Some(live) = live else {
        return match (expected, table.spec.management) {
            (Some(id), _) => stalled(Reason::TableVanished.because(format!(
                "table {path}{} is gone, and an empty one would hide the loss; {}; to go \
                 on without it, {}",
                if id == TableId::UNKNOWN { String::new() } else { format!(" (id {id})") },
                dialect.way_back(&path, None),
                forget()
            ))),
            (None, Management::Full) => Ownership::Vacant,
            (None, management) => {
                Ownership::Barred(Outcome::Waiting(Reason::TableNotFound.because(format!(
                    "table {path} does not exist, and management: {management:?} never creates it"
                ))))
            }
        };
    };
    let drops = table.spec.deletion_policy == DeletionPolicy::Drop;
    if let Some(id) = expected.filter(|_| drops) {
        let doubt = if id == TableId::UNKNOWN {
            Some("does not have the owner marker of the Table that was backed up".into())
        } else if id != live.id {
            Some(format!("has id {} and not {id}, so it is another table", live.id))
        } else if status.origin.contradicts(&live.origin) {
            Some(format!(
                "has id {id}, but from another life of the cluster, so it is another table"
            ))
        } else if status.origin.is_unknown() && live.marker == Marker::None {
            Some("has no owner marker, and its id alone does not prove it the same table".into())
        } else {
            None
        };
        if let Some(doubt) = doubt {
            let message = format!(
                "table {path} {doubt}; to own it, and drop it with this Table, {}",
                forget()
            );
            return stalled(Reason::TableReplaced.because(message));
        }
    }
    let on_table = format!("annotate this Table with {}=true", annotation::TAKE_OVER);
    let (other, advice) = match &live.marker {
        _ if table.spec.management == Management::Observe => return Ownership::Held,
        Marker::None => return Ownership::Unmarked,
        Marker::Owner(owner) if owner.is(me) => return Ownership::Held,
        _ if table.annotation(annotation::TAKE_OVER) == Some("true") => {
            return Ownership::Contested;
        }
        // Such a marker may be this cluster's or another's, so it gives no right to lose data.
        Marker::Owner(owner)
            if is_inherited(owner, me, DEFAULT_INSTALLATION)
                && !drops
                && is_recorded(status, live) =>
        {
            return Ownership::Held;
        }
        Marker::Owner(owner) if owner.is_namesake_of(me) => (
            format!("belongs to {owner}"),
            format!(
                "{on_table}; or if that installation is gone, the Engine with {}={}, for all its Tables",
                annotation::TAKE_OVER,
                owner.installation.escape_debug()
            ),
        ),
        Marker::Owner(owner) => (format!("belongs to {owner}"), on_table),
        Marker::Unreadable(_) => {
            ("has an owner marker that this release cannot read".into(), on_table)
        }
    };
    stalled(Reason::Conflict.because(format!("table {path} {other}; to take it, {advice}")))
}

/// Whether the marker is that of this Table's namesake in that installation.
pub fn is_inherited(marker: &Owner, me: &Owner, installation: &str) -> bool {
    marker.installation == installation && marker.is_namesake_of(me) && !marker.is(me)
}

/// Only the recorded owner drops, and only the recorded table. Until status holds an id, the
/// marker that this very resource wrote is the record.
pub fn may_drop(table: &Table, me: &Owner, live: &LiveTable) -> Result<(), String> {
    let marker = if Guard::Owner.is_on() { live.marker.naming(me) } else { Some(me) };
    let marker = marker.ok_or("it does not carry this Table's owner marker")?;
    let none = TableStatus::default();
    let status = table.status.as_ref().unwrap_or(&none);
    match status.table_id {
        _ if is_recorded(status, live) => Ok(()),
        Some(id) if Some(id) != status.recreating => {
            Err(format!("it is not the table with id {id} that this Table recorded"))
        }
        _ if marker.uid == me.uid => Ok(()),
        _ => Err("this Table never recorded its id".into()),
    }
}

#[cfg(test)]
mod tests;
