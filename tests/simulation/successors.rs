//! Checks that a table loses nothing when its Table is renamed in Git, or deleted and applied
//! again.

use serde_json::{Value, json};

use super::{
    fluss::{Delivery, Fluss as Cluster},
    harness::Harness,
    script::{Product::*, SETTLED, count, on},
    store::{condition, text},
    world::World,
};

fn retained() -> Value {
    json!({"deletionPolicy": "Retain"})
}

fn without_p1() -> Value {
    json!({"deletionPolicy": "Retain", "partitioning": {"partitions": [{"name": "p1", "absent": true}]}})
}

impl World {
    fn has_p1(&self) -> bool {
        self.fluss.tables["b"].partitions.contains_key("p1")
    }

    fn approve_table(&mut self, digest: &str) {
        self.annotate(&self.object("Table", "b"), "approve", digest);
    }
}

impl Harness {
    /// Asks for the drop of partition `p1`, and returns the digest that would approve it.
    async fn ask_to_drop_p1(&mut self) -> String {
        self.expect("b", "AwaitingApproval", |world| world.apply_as("b", "b", without_p1())).await;
        text(&self.world().object("Table", "b")["status"]["digest"]).into()
    }
}

#[test]
fn a_drop_that_was_held_is_never_made() {
    let elsewhere = |name: &str| json!({"engineRef": {"name": name}});
    let unreadable = json!({"management": "FromALaterRelease"});
    for successor in
        [json!({}), elsewhere("spelt-otherwise"), elsewhere("not-applied-yet"), unreadable]
    {
        on(Fluss, async |harness| {
            let mut alias = json!({"fluss": Cluster::spec()});
            alias["fluss"]["bootstrap"] = json!(["coordinator:9125"]);
            harness.calls_after(|world| world.apply("Engine", "spelt-otherwise", alias)).await;
            let rename = |world: &mut World| {
                world.apply_as("new", "b", successor.clone());
                world.delete("Table", "b");
            };
            harness.expect("b", "DropHeld", rename).await;
            harness.expect("b", "", |world| world.delete("Table", "new")).await;
            assert_eq!(harness.world().events("Dropped"), 0);
            assert!(harness.world().has_p1());
        });
    }
}

#[test]
fn a_table_that_is_back_after_its_drop_is_not_dropped_again() {
    on(Fluss, async |harness| {
        let table = harness.world().fluss.tables["b"].clone();
        harness.world().apply_engine(json!({"repair": "Report"}));
        harness.world().fluss.servers.iter_mut().for_each(|it| it.delivery = Delivery::Lost);
        harness.expect("b", "DeletingReplicas", |world| world.delete("Table", "b")).await;
        let restore = |world: &mut World| {
            // The promise checks know of no restore that brings a dropped table back.
            world.audit.is_off = true;
            world.fluss.buckets.values_mut().for_each(|bucket| bucket.owed = None);
            world.fluss.tables.insert("b".into(), table);
            world.apply_engine(json!({}));
        };
        harness.expect("b", "", restore).await;
        assert_eq!(harness.world().events("Retained"), 1);
        assert!(harness.world().has_p1());
    });
}

#[test]
fn a_successor_makes_no_empty_table_in_place_of_a_lost_one() {
    on(Fluss, async |harness| {
        harness.expect("b", "TableVanished", |world| world.do_in_fluss("drops", "b")).await;
        harness.expect("new", "TableVanished", |world| world.apply_as("new", "b", json!({}))).await;
        harness.expect("new", "TableVanished", |world| world.delete("Table", "b")).await;
        let forget = |world: &mut World| {
            let table = world.object("Table", "new");
            world.annotate(&table, "forget", &table["status"]["tableId"].to_string());
        };
        harness.expect("new", "Serving", forget).await;
    });
}

#[test]
fn a_successor_makes_no_empty_partition_in_place_of_a_lost_one() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.apply_as("b", "b", retained())).await;
        harness.expect("b", "PartitionVanished", |world| world.do_in_fluss("shrinks", "b")).await;
        let rename = |world: &mut World| {
            world.delete("Table", "b");
            world.apply_as("new", "b", retained());
            world.annotate(&world.object("Table", "new"), "take-over", "true");
        };
        harness.expect("new", "PartitionVanished", rename).await;
    });
}

#[test]
fn an_approval_does_not_pass_to_a_table_that_is_applied_again() {
    on(Fluss, async |harness| {
        let digest = harness.ask_to_drop_p1().await;
        harness.calls_after(|world| world.delete("Table", "b")).await;
        let apply_again = |world: &mut World| {
            world.apply_as("b", "b", without_p1());
            world.approve_table(&digest);
        };
        harness.expect("b", "AwaitingApproval", apply_again).await;
        assert!(harness.world().has_p1());
    });
}

#[test]
fn an_approval_that_lands_after_its_edit_was_reverted_covers_no_later_edit() {
    on(Fluss, async |harness| {
        let digest = harness.ask_to_drop_p1().await;
        harness.expect("b", "Serving", |world| world.apply_as("b", "b", retained())).await;
        harness.calls_after(|world| world.approve_table(&digest)).await;
        assert_ne!(harness.ask_to_drop_p1().await, digest);
        assert!(harness.world().has_p1());
    });
}

#[test]
fn a_table_with_drop_adopts_unasked_only_a_table_that_needs_no_change() {
    on(Fluss, async |harness| {
        harness.world().do_in_fluss("replaces", "a");
        let other = json!({"properties": {"team": "ours"}});
        harness.expect("a", "Conflict", |world| world.apply_as("a", "a", other)).await;
        harness.expect("a", "", |world| world.delete("Table", "a")).await;
        assert_eq!(harness.world().fluss.tables["a"].marker(), None);
        harness.expect("a", "Serving", |world| world.apply_first_spec("a")).await;
    });
}

#[test]
fn a_successor_counts_even_while_the_watch_has_not_shown_it() {
    on(Fluss, async |harness| {
        harness.world().api_server.is_stuck = true;
        harness.world().apply_as("new", "b", json!({}));
        harness.world().delete("Table", "b");
        // This drift makes the operator write the Table, and so learn of its deletion.
        harness.world().fluss.set_property("b", "table.log.ttl", Some("1d".into())).unwrap();
        harness.pass(3 * SETTLED).await;
        assert_eq!(harness.world().reason("b"), "DropHeld");
        assert!(harness.world().has_p1());
    });
}

#[test]
fn a_table_that_was_replaced_before_the_backup_still_is_after_the_restore() {
    on(Fluss, async |harness| {
        harness.expect("b", "TableReplaced", |world| world.replace_with_copy("b")).await;
        harness.expect("b", "TableReplaced", |world| world.restore_without_status("b")).await;
    });
}

#[test]
fn a_restored_table_does_not_drop_what_may_be_a_copy_of_its_table() {
    for is_confirmed in [false, true] {
        on(Fluss, async |harness| {
            harness.expect("b", "Serving", |world| world.restore_without_status("b")).await;
            if is_confirmed {
                let table = harness.world().object("Table", "b");
                harness.calls_after(|world| world.annotate(&table, "take-over", "true")).await;
            }
            harness.expect("b", "", |world| world.delete("Table", "b")).await;
            assert_eq!(harness.world().fluss.tables.is_empty(), is_confirmed);
        });
    }
}

#[test]
fn a_restored_table_that_does_not_recognise_its_table_makes_no_empty_partition() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.apply_as("b", "b", retained())).await;
        let restore = |world: &mut World| {
            world.do_in_fluss("marks", "b");
            world.restore_without_status("b");
            world.do_in_fluss("shrinks", "b");
        };
        harness.expect("b", "Conflict", restore).await;
        let take_over =
            |world: &mut World| world.annotate(&world.object("Table", "b"), "take-over", "true");
        harness.expect("b", "PartitionVanished", take_over).await;
    });
}

/// Returns the digest that the Engine's findings ask a person to approve.
fn offered_digest(world: &World) -> String {
    let findings = world.object("Engine", "engine")["status"]["findings"].to_string();
    findings.split_once("approve=").expect(&findings).1[..12].to_owned()
}

#[test]
fn an_approval_to_delete_lost_replicas_does_not_hold_for_the_next_loss() {
    on(Fluss, async |harness| {
        harness.world().apply_engine(json!({"repair": "Cluster"}));
        let mut digests = Vec::new();
        for _ in 0..2 {
            harness.world().fluss.lose_metadata(1);
            harness.pass(3 * SETTLED).await;
            digests.push(offered_digest(&harness.world()));
            harness.world().fluss.restore_metadata();
            harness.pass(3 * SETTLED).await;
        }
        assert_ne!(digests[0], digests[1]);
    });
}

#[test]
fn an_approval_to_delete_lost_replicas_does_not_hold_for_an_id_that_only_a_table_saw_again() {
    on(Fluss, async |harness| {
        let partition = harness.world().fluss.tables["b"].partitions["p1"];
        harness.world().apply_engine(json!({"repair": "Cluster"}));
        harness.world().fluss.lose_metadata(partition);
        harness.pass(3 * SETTLED).await;
        let first = offered_digest(&harness.world());

        // The partition is made and lost again between two scans.
        let table = harness.world().object("Table", "b");
        let advice = text(&condition(&table, "Ready")["message"]);
        harness.world().annotate(&table, "forget", advice.rsplit_once("forget=").unwrap().1);
        harness.until("it is made again", |world| world.reason("b") == "Serving").await;
        assert_eq!(harness.world().fluss.tables["b"].partitions["p1"], partition);
        harness.world().fluss.lose_metadata(partition);
        harness.pass(3 * SETTLED).await;
        assert_ne!(offered_digest(&harness.world()), first);
    });
}

#[test]
fn a_job_for_a_table_that_was_never_noticed_waits_without_writing() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.delete("Table", "b")).await;
        let adopt = |world: &mut World| {
            world.fluss.tables_to_overlook = 1;
            world.do_in_fluss("replaces", "b");
            world.apply_as("b", "b", json!({"management": "Adopt", "deletionPolicy": "Retain"}));
            let changes = json!([{"addPartition": {"name": "p2"}}]);
            world.apply("AlterJob", "add", json!({"tableRef": {"name": "b"}, "changes": changes}));
        };
        harness.calls_after(adopt).await;
        harness.pass(3 * SETTLED).await;
        assert_eq!(harness.world().reason("b"), "NeverActivated");
        assert_eq!(count(&harness.calls_after(|_| ()).await, "PATCH alterjobs"), 0);
    });
}
