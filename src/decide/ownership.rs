//! Whose table it is.

use crate::{
    api::{DeletionPolicy, Management, Table, Verdict, annotation},
    model::{LiveTable, Marker, Note, Owner, Reason, TableId, TablePath},
};

/// How a Table stands to the table that has its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// There is none, and the Table may create it.
    Vacant,
    Unmarked,
    /// Marked by another, and the Table asks to take it over.
    Contested,
    /// Owned, or observed.
    Held,
    /// The Table may do nothing with it.
    Barred(Verdict),
}

/// The id in status, unless the Table was told to forget it.
fn remembered(table: &Table) -> Option<TableId> {
    let id = table.status.as_ref()?.table_id?;
    (table.annotation(annotation::FORGET) != Some(&id.to_string())).then_some(id)
}

/// Where the Table's table is. After an edit of `name`, that is not where the spec says.
pub fn whereabouts(table: &Table) -> TablePath {
    let is_bound = remembered(table).is_some() || table.metadata.deletion_timestamp.is_some();
    let recorded = table.status.as_ref().and_then(|status| status.table_name.clone());
    match recorded.filter(|_| is_bound) {
        Some(name) => TablePath { table: name, ..table.path() },
        None => table.path(),
    }
}

pub fn standing(table: &Table, me: &Owner, live: Option<&LiveTable>) -> Standing {
    let path = whereabouts(table);
    let recreating = table.status.as_ref().and_then(|status| status.recreating);
    let expected = remembered(table).filter(|id| Some(*id) != recreating);
    let stalled = |note: Note| Standing::Barred(Verdict::Stalled(note));
    let forget = |id: TableId| format!("annotate the Table with {}={id}", annotation::FORGET);
    let Some(live) = live else {
        return match (expected, table.spec.management) {
            (Some(id), _) => stalled(Reason::TableVanished.because(format!(
                "table {path} (id {id}) is gone, and an empty one would hide the loss; to go on, {}",
                forget(id)
            ))),
            (None, Management::Full) => Standing::Vacant,
            (None, management) => Standing::Barred(Verdict::Waiting(Reason::TableNotFound.because(
                format!("table {path} does not exist, and management: {management:?} never creates it"),
            ))),
        };
    };
    if let Some(id) = expected.filter(|id| *id != live.id)
        && table.spec.deletion_policy == DeletionPolicy::Drop
    {
        return stalled(Reason::TableReplaced.because(format!(
            "table {path} has id {} and not {id}, so it is another table; to own it, and drop it \
             with this Table, {}",
            live.id,
            forget(id)
        )));
    }
    let other = match &live.marker {
        _ if table.spec.management == Management::Observe => return Standing::Held,
        Marker::None => return Standing::Unmarked,
        Marker::Owner(owner) if owner.is(me) => return Standing::Held,
        Marker::Owner(owner) => format!("belongs to {owner}"),
        Marker::Unreadable(_) => "has an owner marker that this release cannot read".into(),
    };
    if table.annotation(annotation::TAKE_OVER) == Some("true") {
        return Standing::Contested;
    }
    stalled(Reason::Conflict.because(format!(
        "table {path} {other}; to take it, annotate this Table with {}=true",
        annotation::TAKE_OVER
    )))
}

/// Only the recorded owner drops, and only under the recorded id. Until status holds an id, the
/// marker that this very resource wrote is the record.
pub fn may_drop(table: &Table, me: &Owner, live: &LiveTable) -> Result<(), String> {
    let marker = live.marker.naming(me).ok_or("it does not carry this Table's owner marker")?;
    let status = table.status.as_ref();
    let recreating = status.and_then(|status| status.recreating);
    match status.and_then(|status| status.table_id) {
        Some(id) if id == live.id => Ok(()),
        Some(id) if Some(id) != recreating => Err(format!("its id is {}, not {id}", live.id)),
        _ if marker.uid == me.uid => Ok(()),
        _ => Err("this Table never recorded its id".into()),
    }
}

#[cfg(test)]
mod tests;
