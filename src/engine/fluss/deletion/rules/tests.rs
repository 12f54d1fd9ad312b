//! Tests of the rules for deleting replicas.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::{
    engine::fluss::{dialect::FlussDialect, fixtures},
    plan::fixtures::{created, path},
    schema::{PartitionId, TableId},
};

const EARLY: Timestamp = Timestamp::UNIX_EPOCH;
const LATE: Timestamp = Timestamp::MAX;

fn partitioned(ids: &[i64]) -> ReplicaStatus {
    let mut status = fixtures::replica_status(Vec::new());
    for id in ids.iter().copied().map(PartitionId) {
        let mut bucket =
            fixtures::bucket(0, [Leadership::Leads, Leadership::DoesNotLead, Leadership::Silent]);
        bucket.id.partition = Some(id);
        status.buckets.push(bucket);
        status.partitions.push(Partition { id, name: format!("p{id}") });
    }
    status
}

/// The table as the catalog has it.
fn live(ReplicaStatus { id, origin, partitions, .. }: ReplicaStatus) -> LiveTable {
    let mut live =
        created(&json!({"columns": [{"name": "id", "type": "INT"}]}), &FlussDialect::ANY);
    live.definition.partitions = partitions.into_iter().map(Into::into).collect();
    LiveTable { id, origin, ..live }
}

fn ledger_dropping_1_and_2() -> Vec<Deletion> {
    let mut ledger = Vec::new();
    let table = partitioned(&[1, 2, 3]);
    let target = target(&path(), &table, Some(table.partitions[..2].to_vec()));
    intend(&mut ledger, &target, &table, EARLY);
    assert_eq!(intend(&mut ledger, &target, &table, LATE), EARLY);
    ledger
}

#[test]
fn an_intent_counts_only_the_replicas_to_drop_and_remembers_who_was_away() {
    let rows = ledger::by_server(&ledger_dropping_1_and_2());
    let rows: Vec<_> = rows.iter().map(|row| (row.replicas, row.was_away)).collect();
    assert_eq!(rows, [(2, false), (2, false), (2, true)]);
}

#[test]
fn a_drop_that_stopped_halfway_keeps_what_went_even_if_the_rest_is_withdrawn() {
    let mut ledger = ledger_dropping_1_and_2();
    ledger::confirm(&mut ledger, &path(), Some(&live(partitioned(&[1, 2, 3]))), LATE);
    assert_eq!(ledger, ledger_dropping_1_and_2());

    ledger::confirm(&mut ledger, &path(), Some(&live(partitioned(&[2, 3]))), LATE);
    assert_eq!(
        (ledger[1].dropped_at, &ledger[1].target.partitions),
        (None, &partitioned(&[2]).partitions)
    );
    ledger::withdraw(&mut ledger);
    assert_eq!(ledger.len(), 1);
    assert_eq!(ledger[0].target.partitions, partitioned(&[1]).partitions);
}

#[test]
fn an_error_is_never_proof_and_always_has_a_way_out() {
    let mut row = ledger_dropping_1_and_2()[0].servers[0].clone();
    for failure in [ServerResult::Failed("no".into()), ServerResult::Away("gone".into())] {
        apply(&mut row, failure);
        assert_eq!((row.state, row.replicas), (DeletionState::DeletionIneligible, 2));
    }
    apply(&mut row, ServerResult::Holds(0));
    assert_eq!((row.state, row.last_error), (DeletionState::DeletionSuccessful, None));
}

#[test]
fn not_held_is_proof_only_where_no_file_can_hide() {
    let rows = &ledger_dropping_1_and_2()[0].servers;
    let present = &rows[0];
    let away = &rows[2];
    let disabled_reason = Reason::RepairDisabled.because("no");
    let hiding = CatalogState::GoneUnderLiveName;
    assert_eq!(next_action(away, 0, CatalogState::Gone, true, None), ServerAction::Proven);
    assert_eq!(next_action(present, 0, hiding, true, None), ServerAction::Purge);
    assert_eq!(next_action(present, 0, hiding, true, Some(&disabled_reason)), ServerAction::Proven);
    assert!(matches!(
        next_action(away, 0, hiding, true, Some(&disabled_reason)),
        ServerAction::Report(_)
    ));
}

#[test]
fn a_server_that_was_busy_or_missed_stop_replica_may_have_restarted_unseen() {
    let mut row = ledger_dropping_1_and_2()[0].servers[0].clone();
    let disabled_reason = Reason::RepairDisabled.because("no");
    apply(&mut row, ServerResult::Failed("it is slow to answer".into()));
    let next = |catalog_state| next_action(&row, 0, catalog_state, true, Some(&disabled_reason));
    assert!(matches!(next(CatalogState::GoneUnderLiveName), ServerAction::Report(_)));
    assert_eq!(next(CatalogState::Gone), ServerAction::Proven);
}

fn whole(table: &ReplicaStatus) -> DeletionTarget {
    target(&path(), table, None)
}

#[test]
fn a_drop_is_held_for_a_silent_server_but_not_for_ever_nor_for_a_retired_one() {
    let table = partitioned(&[1]);
    let held = |waited, retired: &[ServerId]| {
        let hold = hold(
            &whole(&table),
            &table,
            Duration::from_millis(waited),
            &Timing::default(),
            retired,
        );
        hold.map(|(_, again)| again.as_millis())
    };
    assert_eq!(
        [0, 119_900, 120_000].map(|waited| held(waited, &[])),
        [Some(1000), Some(100), None]
    );
    assert_eq!(held(0, &[ServerId(2)]), None);
}

#[test]
fn logs_are_opened_on_each_answering_server_for_each_bucket_that_may_have_one() {
    let mut table = partitioned(&[1, 2]);
    table.buckets[1].record = None;
    let counts = |table: &ReplicaStatus| {
        Vec::from_iter(
            logs(&whole(table), table).iter().map(|(server, logs)| (server.0, logs.len())),
        )
    };
    assert_eq!(counts(&table), [(0, 1), (1, 1)]);
    table.zookeeper_failure = Some(Reason::NoZooKeeper.because(""));
    assert_eq!(counts(&table), [(0, 2), (1, 2)]);
    assert!(
        has_replicas(&whole(&table), &table) && !has_replicas(&whole(&partitioned(&[])), &table)
    );
}

#[test]
fn a_warning_says_where_files_may_remain() {
    let table = partitioned(&[1]);
    let mut ledger = Vec::new();
    let warns = |target, retired| unopened_logs(&target, &table, retired).is_some();
    assert!(warns(whole(&table), &[]) && !warns(whole(&table), &[ServerId(2)]));
    assert!(!warns(target(&path(), &table, Some(table.partitions.clone())), &[]));

    intend(&mut ledger, &whole(&table), &table, EARLY);
    let mut back = table.clone();
    back.buckets[0].set_answer(ServerId(2), Leadership::DoesNotLead);
    let stranded = |key: &[&str], seen| {
        let live = created(
            &json!({"columns": [{"name": "id", "type": "INT"}], "primaryKey": key}),
            &FlussDialect::ANY,
        );
        stranded_files(&ledger, &live, seen).map(|warning| warning.message[..11].to_owned())
    };
    assert_eq!(
        [stranded(&["id"], &back), stranded(&["id"], &table), stranded(&[], &back)],
        [Some("if server 2".into()), None, None]
    );
}

#[test]
fn a_table_is_dropped_once_its_own_name_has_no_table_or_another() {
    let table = partitioned(&[1]);
    let states = |path: TablePath, status: Option<ReplicaStatus>| {
        let mut ledger = Vec::new();
        intend(&mut ledger, &whole(&table), &table, EARLY);
        ledger::confirm(&mut ledger, &path, status.map(live).as_ref(), LATE);
        Vec::from_iter(ledger.iter().map(|entry| (entry.dropped_at, entry.servers[0].state)))
    };
    let intended = [(None, DeletionState::Online)];
    let dropped = [(Some(LATE), DeletionState::Offline)];
    assert_eq!(states(path(), None), dropped);
    assert_eq!(states(path(), Some(ReplicaStatus { id: TableId(8), ..table.clone() })), dropped);
    assert_eq!(states(path(), Some(partitioned(&[]))), intended);
    assert_eq!(states(TablePath::default(), None), intended);
}

#[test]
fn what_is_held_is_purged_only_after_the_coordinators_time_and_if_allowed() {
    let row = &ledger_dropping_1_and_2()[0].servers[2];
    let disabled_reason = Reason::RepairDisabled.because("");
    assert_eq!(next_action(row, 1, CatalogState::Gone, false, None), ServerAction::Wait);
    assert_eq!(next_action(row, 1, CatalogState::Gone, true, None), ServerAction::Purge);
    assert!(matches!(
        next_action(row, 1, CatalogState::Gone, true, Some(&disabled_reason)),
        ServerAction::Report(_)
    ));
    assert_eq!(
        next_action(row, 0, CatalogState::Gone, true, Some(&disabled_reason)),
        ServerAction::Proven
    );
}

#[test]
fn a_servers_row_shows_its_first_worst_state_and_that_it_was_ever_away() {
    let mut ledger = [(); 4].map(|()| ledger_dropping_1_and_2().remove(0));
    let events = [
        ServerResult::Holds(1),
        ServerResult::Away("first".into()),
        ServerResult::Failed("second".into()),
        ServerResult::Holds(0),
    ];
    ledger.iter_mut().zip(events).for_each(|(entry, event)| apply(&mut entry.servers[0], event));
    let ServerDeletion { replicas, state, last_error, was_away, .. } =
        ledger::by_server(&ledger).remove(0);
    assert_eq!(
        (replicas, state, last_error, was_away),
        (5, DeletionState::DeletionIneligible, Some("first".into()), true)
    );
    apply(&mut ledger[1].servers[0], ServerResult::Away("again".into()));
    assert!(ledger[1].servers[0].was_away && ledger::by_server(&ledger)[2].was_away);
}
