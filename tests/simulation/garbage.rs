//! One engine damages its replies, whatever they hold, while the story goes on.

use std::time::Duration;

use serde_json::json;

use super::{
    batch::play_all,
    harness::{Harness, play},
    noise, random_run,
    specs::put,
    store::is_ready,
    world::World,
};

async fn beside_a_liar(harness: &mut Harness) {
    random_run::begin(harness);
    let mut spec = {
        let mut world = harness.world();
        (world.audit.is_off, world.bad_luck) = (true, 0.0);
        world.garbling = world.pick([0.01, 0.05, 0.3]);
        world.is_doris ^= true;
        let (engine, mut spec) = (world.engine_spec(json!({})), world.first_spec("other"));
        world.is_doris ^= true;
        spec["engineRef"]["name"] = "honest".into();
        world.apply("Engine", "honest", engine);
        world.apply("Table", "other", spec.clone());
        spec
    };
    random_run::improvise(harness).await;

    harness.keep_one_operator();
    harness.world().crash_at = None;
    put(&mut spec["columns"], json!({"name": "last", "type": "INT"}));
    harness.world().apply("Table", "other", spec);
    let is_served = |world: &World| is_ready(&world.object("Table", "other"));
    assert!(harness.wait(Duration::from_secs(5), is_served).await, "the other Engine is held up");
}

#[test]
fn it_causes_no_panic_and_holds_up_no_other_engine() {
    play_all(noise::rounds(8), |seed| play(*seed, beside_a_liar));
}
