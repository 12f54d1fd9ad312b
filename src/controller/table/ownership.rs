//! Works out whose table was observed, and records in the status which table the Table holds.

use kube::ResourceExt;

use crate::{
    api::{ConditionType, Management, Table, annotation},
    controller::{engine_access::EngineAccess, runtime::Draft},
    engine::{Observed, Replicas},
    plan::{loss, ownership as rules, ownership::Ownership, record},
    schema::{LiveTable, Marker, SchemaState, TableId},
    status::Reason,
};

/// Fills in what a status lacks because it was restored from a backup, or written by release 7df91fb.
pub fn restore(table: &mut Draft<'_, Table>) {
    record::restore_table(table);
    let stored = table.stored();
    if stored.table_id.is_none() || !stored.origin.is_unknown() || stored.past.successor.is_some() {
        return;
    }
    // That release recorded neither the approvals that it had used nor the parts that it had seen.
    let was_ready = stored.conditions.is_true(ConditionType::Ready)
        && Some(stored.observed_generation) == table.metadata.generation;
    let given = table.annotation(annotation::APPROVE).map(String::from);
    let used = given.filter(|given| stored.digest.as_ref() != Some(given));
    let named = table.named_parts();
    let past = &mut table.status().past;
    if let Some(digest) = used {
        past.spend(&digest, None);
    }
    if was_ready {
        past.seen = past.seen.union(&named);
    }
}

/// `takes_no_marker` says that the engine has just refused our marker on this table.
pub async fn settle(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    observed: Option<&Observed<'_>>,
    takes_no_marker: bool,
) -> Ownership {
    let live = observed.map(|it| &it.live);
    if let Some(live) = live {
        record::recognize(table, live);
    }
    if table.annotation(annotation::TAKE_OVER) == Some("true") {
        table.status().spared = None;
    }
    let ownership = judge(table, engine, live, takes_no_marker);
    match observed {
        Some(observed) if ownership == Ownership::Held => {
            record_held(table, engine, observed).await
        }
        _ => record_not_held(table, engine, &ownership, live),
    }
    ownership
}

fn judge(
    table: &Table,
    engine: &EngineAccess,
    live: Option<&LiveTable>,
    takes_no_marker: bool,
) -> Ownership {
    let is_inherited = match (live.map(|live| &live.marker), &engine.predecessor) {
        (Some(Marker::Owner(marker)), Some(predecessor)) => {
            rules::is_inherited(marker, &engine.owner, predecessor)
                && table.spec.management != Management::Observe
        }
        _ => false,
    };
    match rules::judge(table, &engine.owner, live, engine.dialect()) {
        Ownership::Unmarked if takes_no_marker => Ownership::Held,
        Ownership::Blocked(outcome) if outcome.message().reason != Reason::Conflict => {
            Ownership::Blocked(outcome)
        }
        _ if is_inherited => Ownership::Contested,
        ownership => ownership,
    }
}

fn record_not_held(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    ownership: &Ownership,
    live: Option<&LiveTable>,
) {
    // A stranger's table under the name is no loss that the Engine's annotation could release.
    let is_ours =
        live.is_none_or(|live| matches!(&live.marker, Marker::Owner(it) if it.is(&engine.owner)));
    let is_lost = matches!(ownership, Ownership::Blocked(outcome)
        if matches!(outcome.message().reason, Reason::TableVanished | Reason::TableReplaced));
    let now = table.clock().now();
    let status = table.status();
    if is_lost && is_ours {
        loss::record(status, &[], now);
    } else {
        status.vanished = None;
    }
    status.state = (*ownership == Ownership::Vacant).then_some(SchemaState::Creating);
}

async fn record_held(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    Observed { live, replicas }: &Observed<'_>,
) {
    let path = table.current_path();
    let status = table.status();
    let was_expected =
        status.state == Some(SchemaState::Creating) || status.recreating == status.table_id;
    let is_new = !rules::is_recorded(status, live);
    let replaced = status.table_id.filter(|_| is_new);
    if replaced.is_some() {
        let seen = rules::seen_in(status, live);
        loss::release_table(table);
        table.status().past.seen = seen;
    }
    if is_new && matches!(&live.marker, Marker::Owner(marker) if marker.uid != engine.owner.uid) {
        succeed(table);
    }
    let status = table.status();
    status.table_id = Some(live.id);
    status.origin = live.origin;
    status.table_name = Some(path.table.clone());
    let has_leader = matches!(replicas, Replicas::Fluss(_, status) if status.buckets.iter().any(|it| it.election.is_some()));
    status.recreating.take_if(|id| *id != live.id || has_leader);
    if let Some(old) = replaced
        && !was_expected
    {
        let message = match old {
            TableId::UNKNOWN => {
                format!("table {path} (id {}) may be another than before the backup", live.id)
            }
            _ => format!("table {path} is another now, with id {} in place of {old}", live.id),
        };
        table.announce(&Reason::TableReplaced.because(message)).await;
    }
}

/// Notes that another resource has had the table before, and may have used any approval.
pub fn succeed(table: &mut Table) {
    let uid = table.uid();
    table.status.get_or_insert_default().past.successor = uid;
}
