//! Checks that when another client acts while the operator is at work, the operator neither claims
//! nor undoes what that client did.

use serde_json::{Value, json};

use super::{
    harness::{Harness, play},
    script::{Product::*, SETTLED, count, on},
    store::{condition, text},
    world::World,
};

impl Harness {
    /// Runs `request`, and then `rival` while the operator's `call` is on its way.
    async fn race(&mut self, request: fn(&mut World), call: &'static str, rival: fn(&mut World)) {
        self.world().calls.clear();
        self.world().slow_calls = Some((call, SETTLED / 4));
        request(&mut self.world());
        self.until("the call is on its way", |world| count(&world.calls, call) > 0).await;
        rival(&mut self.world());
        self.pass(SETTLED).await;
        assert_eq!(count(&self.world().calls, call), 1);
    }
}

#[test]
fn the_loser_of_a_creation_announces_none_and_adds_no_partition() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.delete("Table", "b")).await;
        let before = harness.world().events("Created");
        let rival = |world: &mut World| world.do_in_fluss("claims", "b");
        harness.race(|world| world.apply_first_spec("b"), "CreateTable", rival).await;
        let world = harness.world();
        assert_eq!((&*world.reason("b"), world.events("Created")), ("Conflict", before));
        assert!(world.fluss.tables["b"].partitions.is_empty());
    });
    on(Doris, async |harness| {
        let before = harness.world().events("Created");
        let rival = |world: &mut World| {
            world.run_sql("a", "CREATE TABLE shop.a (x INT) DISTRIBUTED BY HASH (x) BUCKETS 1");
        };
        harness.race(|world| world.apply_first_spec("a"), "CREATE TABLE", rival).await;
        let world = harness.world();
        assert_eq!((&*world.reason("a"), world.events("Created")), ("SpecDiffers", before));
    });
}

#[test]
fn the_loser_of_a_drop_announces_none() {
    let in_fluss: fn(&mut World) = |world| world.do_in_fluss("drops", "b");
    let in_doris: fn(&mut World) = |world| _ = world.run_sql("b", "DROP TABLE shop.b");
    for (product, call, rival) in [(Fluss, "DropTable", in_fluss), (Doris, "DROP TABLE", in_doris)]
    {
        on(product, async |harness| {
            harness.race(|world| world.delete("Table", "b"), call, rival).await;
            let world = harness.world();
            assert!(world.object("Table", "b").is_null());
            assert_eq!(world.events("Dropped"), 0);
        });
    }
}

#[test]
fn a_partition_that_is_dropped_while_its_job_goes_on_is_not_made_again() {
    on(Fluss, async |harness| {
        harness.world().slow_calls = Some(("CreatePartition", SETTLED / 40));
        let partitions = Vec::from_iter((1..9).map(|it| json!({"name": format!("p{it}")})));
        harness.world().apply_as("b", "b", json!({"partitioning": {"partitions": partitions}}));
        harness.until("p3 is there", |world| world.fluss.tables["b"].partitions.len() > 2).await;
        let drop_p2 = |world: &mut World| _ = world.fluss.drop_partition("b", "p2");
        harness.expect("b", "PartitionVanished", drop_p2).await;
    });
}

/// `tablekeeper wait` annotates the Table, so that the operator's next write to it fails.
#[test]
fn a_dropped_partition_is_offered_back_although_the_table_was_touched_during_the_drop() {
    fn declare(world: &mut World, old: Value) {
        let partitions = [old, json!({"name": "new", "in": ["2"]})];
        let partitioning = json!({"type": "List", "columns": ["id"], "partitions": partitions});
        world.apply_as("a", "a", json!({"partitioning": partitioning}));
    }
    let present = |world: &mut World| declare(world, json!({"name": "old", "in": ["1"]}));
    let approve = |world: &mut World| {
        let table = world.object("Table", "a");
        world.annotate(&table, "approve", text(&table["status"]["digest"]));
    };
    let touch: fn(&mut World) = |world| world.annotate(&world.object("Table", "a"), "check", "1");
    let crash: fn(&mut World) = |world| world.crash_at = Some(world.moments.len());
    for rival in [touch, crash] {
        on(Doris, async |harness| {
            harness.expect("a", "Serving", present).await;
            let absent = |world: &mut World| declare(world, json!({"name": "old", "absent": true}));
            harness.expect("a", "AwaitingApproval", absent).await;
            harness.race(approve, "ALTER TABLE `shop`.`a` DROP PARTITION", rival).await;
            harness.expect("a", "PartitionVanished", present).await;
            let table = harness.world().object("Table", "a");
            let advice = text(&condition(&table, "Ready")["message"]);
            assert!(advice.contains("tablekeeper.dev/approve="), "{advice}");
        });
    }
}

/// The first operator's `call` is slow. Meanwhile a second makes the table, and `loss` strikes it.
fn lose_during_a_slow_creation(
    is_doris: bool,
    call: &'static str,
    loss: fn(&mut World),
    reason: &str,
) {
    play(0, async |harness| {
        harness.world().is_doris = is_doris;
        harness.world().apply_engine(json!({}));
        harness.world().apply_first_spec("b");
        harness.world().slow_calls = Some((call, SETTLED / 4));
        harness.start_operator();
        harness.until("the call is on its way", |world| count(&world.calls, call) > 0).await;
        harness.world().slow_calls = None;
        harness.start_operator();
        harness.until("it serves", |world| world.reason("b") == "Serving").await;
        assert!(harness.world().start.elapsed() < SETTLED / 4);
        harness.expect("b", reason, loss).await;
    })
    .must_pass();
}

#[test]
fn a_slow_creation_does_not_make_again_what_another_operator_made_and_has_lost() {
    let drop_table: fn(&mut World) = |world| _ = world.run_sql("b", "DROP TABLE shop.b");
    lose_during_a_slow_creation(true, "CREATE DATABASE", drop_table, "TableVanished");
    let drop_table: fn(&mut World) = |world| world.do_in_fluss("drops", "b");
    lose_during_a_slow_creation(false, "CreateDatabase", drop_table, "TableVanished");
}

#[test]
fn a_table_that_replaces_a_new_one_is_given_none_of_its_partitions() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.delete("Table", "b")).await;
        harness.world().apply_first_spec("b");
        harness.until("it is asked for", |world| count(&world.calls, "CreateTable") > 0).await;
        harness.world().slow_calls = Some(("GetTableInfo", SETTLED / 20));
        harness.pass(SETTLED / 40).await;
        harness.expect("b", "Conflict", |world| world.do_in_fluss("claims", "b")).await;
        assert!(harness.world().fluss.tables["b"].partitions.is_empty());
    });
}
