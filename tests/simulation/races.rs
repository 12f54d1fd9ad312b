//! Another client gets there just before the operator, and no Event claims its work.

use serde_json::json;

use super::{
    script::{Product::*, SETTLED, count, on},
    world::World,
};

impl World {
    /// Runs `action` while the operator's next call that begins with `call` is on its way.
    fn just_before(&mut self, call: &'static str, action: fn(&mut Self)) {
        self.calls.clear();
        self.ambush = Some(Box::new(move |world| {
            let is_sent = count(&world.calls, call) > 0;
            if is_sent {
                action(world);
            }
            is_sent
        }));
        self.slow_calls = Some((call, SETTLED / 2));
    }
}

#[test]
fn the_loser_of_a_creation_announces_none_and_adds_no_partition() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.delete("Table", "b")).await;
        harness.world().just_before("CreateTable", |world| world.do_in_fluss("claims", "b"));
        harness.expect("b", "Conflict", |world| world.apply_first_spec("b")).await;
        let world = harness.world();
        assert_eq!((count(&world.calls, "CreateTable"), world.events("Created")), (1, 1));
        assert!(world.fluss.tables["b"].partitions.is_empty());
    });
    on(Doris, async |harness| {
        harness.world().just_before("CREATE TABLE", |world| {
            world.run_sql("a", "CREATE TABLE shop.a (x INT) DISTRIBUTED BY HASH (x) BUCKETS 1");
        });
        harness.expect("a", "SpecDiffers", |world| world.apply_as("a", "a", json!({}))).await;
        let world = harness.world();
        assert_eq!((count(&world.calls, "CREATE TABLE"), world.events("Created")), (1, 1));
    });
}

#[test]
fn the_loser_of_a_drop_announces_none() {
    let in_fluss: fn(&mut World) = |world| world.do_in_fluss("drops", "b");
    let in_doris: fn(&mut World) = |world| _ = world.run_sql("b", "DROP TABLE shop.b");
    for (product, call, action) in [(Fluss, "DropTable", in_fluss), (Doris, "DROP TABLE", in_doris)]
    {
        on(product, async |harness| {
            harness.world().just_before(call, action);
            harness.expect("b", "", |world| world.delete("Table", "b")).await;
            let world = harness.world();
            assert_eq!((count(&world.calls, call), world.events("Dropped")), (1, 0));
        });
    }
}
