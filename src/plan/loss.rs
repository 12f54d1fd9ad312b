//! Handles a loss: a table, column or partition that existed and has gone. It is created again only
//! once a person has accepted that very loss with the forget annotation.

use jiff::Timestamp;

use super::{digest::digest, recovery};
use crate::{
    api::{Table, TableStatus, Vanished, annotation},
    schema::{Dialect, Origin, Part, Parts, TableId},
    status::{Reason, StatusMessage, text},
};

/// Returns the value of the forget annotation that accepts the loss of the whole table. That is the
/// table's id, unless the same id accepted the last loss.
pub fn of_table(status: &TableStatus) -> String {
    // A restored Table may not know the id. Its own uid then keeps the value from fitting another loss.
    if status.table_id == Some(TableId::UNKNOWN) {
        return digest(&format!("forget {}", status.past.successor.as_deref().unwrap_or_default()));
    }
    let id = status.table_id.map(|id| id.to_string()).unwrap_or_default();
    if status.past.forgotten.as_ref() == Some(&id) { token(status, Parts::default()) } else { id }
}

/// Returns a value for the forget annotation. It covers the value that was last used, so that the
/// same loss a second time needs a new annotation.
fn token(status: &TableStatus, parts: Parts) -> String {
    let id = status.table_id.map(|id| id.to_string()).unwrap_or_default();
    let created = status.origin.created_at.map(|at| at.to_string()).unwrap_or_default();
    let last = status.past.forgotten.as_deref().unwrap_or_default();
    digest(&format!("forget {id} {created} {} {last}", String::from(parts)))
}

/// Records in the status that these parts are lost. If `parts` is empty, the whole table is lost.
pub fn record(status: &mut TableStatus, parts: &[Part], now: Timestamp) {
    let parts: Parts = parts.iter().cloned().collect();
    let forget = if parts.is_empty() { of_table(status) } else { token(status, parts.clone()) };
    if status.vanished.as_ref().is_none_or(|known| known.forget != forget) {
        status.vanished = Some(Vanished { since: now, forget, parts });
    }
}

/// Returns the message for a Table that is stalled because its table has lost these parts.
pub fn of_parts(table: &Table, parts: &[Part], dialect: &dyn Dialect) -> StatusMessage {
    let path = table.current_path();
    let status = table.status.clone().unwrap_or_default();
    let reason = match parts.first() {
        Some(Part::Column(_)) => Reason::ColumnVanished,
        _ => Reason::PartitionVanished,
    };
    let advice = recovery::offer(table, parts)
        .map_or_else(|| dialect.recovery_advice(&path, parts.first()), |offer| offer.advice());
    reason.because(format!(
        "table {path} no longer has {}, and an empty one would hide the loss; {}; to go on \
         without it, take it out of the spec, or to have it made anew, annotate the Table with {}={}",
        text::list(parts),
        advice,
        annotation::FORGET,
        token(&status, parts.iter().cloned().collect()),
    ))
}

/// Forgets the loss that the Table's forget annotation names, or one that had been noticed by
/// `until`. Returns the message for an Event, if it forgot anything.
pub fn forget(table: &mut Table, until: Option<Timestamp>) -> Option<StatusMessage> {
    let asked = table.annotation(annotation::FORGET).map(String::from);
    let status = table.status.as_mut().filter(|status| status.table_id.is_some())?;
    let is_released =
        |loss: &mut Vanished| asked.as_ref() == Some(&loss.forget) || Some(loss.since) <= until;
    let (value, parts) = match status.vanished.take_if(is_released) {
        Some(Vanished { forget, parts, .. }) => (forget, parts),
        None => (asked.filter(|asked| *asked == of_table(status))?, Parts::default()),
    };
    status.past.forgotten = Some(value);
    if !parts.is_empty() {
        status.past.seen = status.past.seen.without(&parts);
        return Some(Reason::Forgotten.because("what the table has lost is made anew, as asked"));
    }
    let id = status.table_id?;
    release_table(table);
    let lost = if id == TableId::UNKNOWN { "its lost table".into() } else { format!("table {id}") };
    Some(Reason::Forgotten.because(format!("the Table goes on without {lost}, as asked")))
}

/// Clears the Table's status of its table. Nothing that was seen or approved for that table counts
/// for the next one.
pub fn release_table(table: &mut Table) {
    let approval = table.annotation(annotation::APPROVE).map(String::from);
    let status = table.status.get_or_insert_default();
    status.table_id = None;
    status.origin = Origin::default();
    status.table_name = None;
    status.vanished = None;
    status.spared = None;
    status.buckets = None;
    status.leaders.clear();
    status.pending_leaders.clear();
    status.past.seen = Parts::default();
    status.past.expired = Parts::default();
    status.past.computed.clear();
    status.past.watermark = false;
    status.past.generated.clear();
    status.past.ordered = false;
    status.past.dropped.clear();
    if let Some(digest) = approval {
        status.past.spend(&digest, None);
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::resource;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn holding(id: i64, asked: &str) -> Table {
        let metadata = json!({"annotations": {annotation::FORGET: asked}});
        resource(&json!({"metadata": metadata, "status": {"tableId": id, "tableName": "old"}}))
    }

    fn status(table: &mut Table) -> &mut TableStatus {
        table.status.as_mut().unwrap()
    }

    #[test]
    fn an_id_is_forgotten_once_even_if_the_next_table_has_it_too() {
        assert_eq!(forget(&mut holding(0, "5"), None), None);
        let mut table = holding(0, "0");
        assert!(forget(&mut table, None).is_some());
        assert_eq!(table.current_path().table, "t");

        status(&mut table).table_id = Some(TableId(0));
        record(status(&mut table), &[], at(1));
        assert_eq!(forget(&mut table, None), None);
        let value = of_table(status(&mut table));
        table.annotations_mut().insert(annotation::FORGET.into(), value);
        assert!(forget(&mut table, None).is_some());
    }

    #[test]
    fn a_table_whose_id_is_unknown_needs_a_new_value_after_each_restore() {
        let restored = |uid: &str, asked: &str| {
            let mut table = holding(TableId::UNKNOWN.0, asked);
            status(&mut table).past.successor = Some(uid.into());
            table
        };
        let first = of_table(status(&mut restored("first", "")));
        assert!(forget(&mut restored("first", &first), None).is_some());
        assert_eq!(forget(&mut restored("second", &first), None), None);
        assert_eq!(forget(&mut restored("second", "-1"), None), None);
    }

    #[test]
    fn a_time_releases_only_what_had_been_noticed_by_then() {
        let [eu, us] = ["eu", "us"].map(|name| Part::Partition(name.into()));
        let mut table = holding(7, "");
        status(&mut table).past.seen = [eu.clone(), us.clone()].into_iter().collect();
        assert_eq!(forget(&mut table, Some(at(9))), None);
        for now in [10, 20] {
            record(status(&mut table), std::slice::from_ref(&eu), at(now));
        }
        assert_eq!(forget(&mut table, Some(at(9))), None);
        assert!(forget(&mut table, Some(at(10))).is_some());
        let TableStatus { past, table_id, .. } = status(&mut table);
        assert!(!past.seen.has(&eu) && past.seen.has(&us) && table_id.is_some());
    }
}
