//! Decides whether a Table owns the table that has its name, and whether it may drop that table.

use super::loss;
use crate::{
    api::{DeletionPolicy, Management, Table, TableStatus, annotation},
    guard::Guard,
    schema::{DEFAULT_INSTALLATION, Dialect, LiveTable, Marker, Owner, Parts, TableId},
    status::{Outcome, Reason, StatusMessage},
};

/// The relation between a Table and the table that has its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The table does not exist, and the Table may create it.
    Vacant,
    /// The table has no owner marker of its own, so the Table may adopt it.
    Unmarked,
    /// The table has another owner marker, and the Table asks to take it over.
    Contested,
    /// The Table owns or observes the table.
    Held,
    /// The Table may do nothing with the table, and reports this outcome.
    Blocked(Outcome),
}

/// Whether `live` is the table that the status records: it has the same id, and its origin does not
/// show it to be another.
pub fn is_recorded(status: &TableStatus, live: &LiveTable) -> bool {
    let is_same = status.table_id == Some(live.id) && !status.origin.contradicts(&live.origin);
    status.table_id.is_some() && Guard::RecordedTable.allows(is_same)
}

/// Returns the parts that `live` may once have had. A Table that was restored without its table's
/// id cannot tell that table from another, and so goes on remembering them.
pub fn seen_in(status: &TableStatus, live: &LiveTable) -> Parts {
    let may_be_same = is_recorded(status, live) || status.table_id == Some(TableId::UNKNOWN);
    if may_be_same { status.past.seen.clone() } else { Parts::default() }
}

pub fn judge(
    table: &Table,
    me: &Owner,
    live: Option<&LiveTable>,
    dialect: &dyn Dialect,
) -> Ownership {
    let path = table.current_path();
    let empty = TableStatus::default();
    let status = table.status.as_ref().unwrap_or(&empty);
    let expected = status.table_id.filter(|id| Some(*id) != status.recreating);
    let stalled = |why: StatusMessage| Ownership::Blocked(Outcome::Stalled(why));
    let forget =
        || format!("annotate the Table with {}={}", annotation::FORGET, loss::of_table(status));
    let Some(live) = live else {
        return match (expected, table.spec.management) {
            (Some(id), _) => stalled(Reason::TableVanished.because(format!(
                "table {path} {}, and an empty one would hide the loss; {}; to go \
                 on without it, {}",
                match id {
                    TableId::UNKNOWN => "is gone, unless it was never made before the backup".into(),
                    id => format!("(id {id}) is gone"),
                },
                dialect.recovery_advice(&path, None),
                forget()
            ))),
            (None, Management::Full) => Ownership::Vacant,
            (None, management) => {
                Ownership::Blocked(Outcome::Waiting(Reason::TableNotFound.because(format!(
                    "table {path} does not exist, and management: {management:?} never creates it; create it, or set management: Full"
                ))))
            }
        };
    };
    let drops = table.spec.deletion_policy == DeletionPolicy::Drop;
    if drops && let Some(id) = expected {
        let doubt = if id == TableId::UNKNOWN {
            Some("does not have the owner marker of the Table that was backed up".into())
        } else if id != live.id {
            Some(format!("has id {} and not {id}, so it is another table", live.id))
        } else if status.origin.contradicts(&live.origin) {
            Some(format!(
                "has id {id}, but from a rebuilt or restored cluster, so it is another table"
            ))
        } else if status.origin.is_unknown()
            && !live.marker.is_claim()
            && live.marker.naming(me).is_none()
        {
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
        Marker::Displaced(owner) if owner.is(me) && is_recorded(status, live) => {
            return Ownership::Held;
        }
        Marker::None | Marker::Displaced(_) => return Ownership::Unmarked,
        Marker::Owner(owner) if owner.is(me) => return Ownership::Held,
        _ if table.annotation(annotation::TAKE_OVER) == Some("true") => {
            return Ownership::Contested;
        }
        // A marker of the installation "default" may come from this Kubernetes cluster or from
        // another, so it counts only for a Table that does not drop its table.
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

/// Whether `marker` was written by another Table with this one's namespace and name, in that
/// installation.
pub fn is_inherited(marker: &Owner, me: &Owner, installation: &str) -> bool {
    marker.installation == installation && marker.is_namesake_of(me) && !marker.is(me)
}

/// Checks that the Table may drop `live`. The owner marker must name the Table, and the status must
/// record this very table. Until the status holds an id, a marker with this resource's uid is
/// enough.
pub fn may_drop(table: &Table, me: &Owner, live: &LiveTable) -> Result<(), String> {
    let marker = if Guard::Owner.is_on() { live.marker.naming(me) } else { Some(me) };
    let marker = marker.ok_or("it does not carry this Table's owner marker")?;
    let empty = TableStatus::default();
    let status = table.status.as_ref().unwrap_or(&empty);
    match status.table_id {
        _ if is_recorded(status, live) => Ok(()),
        Some(id) if Some(id) != status.recreating => {
            Err(format!("it is not the table with id {id} that this Table recorded"))
        }
        _ if marker.uid == me.uid && !matches!(live.marker, Marker::Displaced(_)) => Ok(()),
        _ => Err("this Table never recorded its id".into()),
    }
}

#[cfg(test)]
mod tests;
