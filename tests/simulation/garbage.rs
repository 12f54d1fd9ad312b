//! Checks that an engine which garbles its replies during a random run causes no panic, and holds
//! up no other Engine.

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

async fn beside_a_garbling_engine(harness: &mut Harness) {
    random_run::begin(harness);
    let mut spec = {
        let mut world = harness.world();
        world.audit.is_off = true;
        world.fault_rate = 0.0;
        world.garbling = world.pick([0.01, 0.05, 0.3]);
        world.is_doris ^= true;
        let engine = world.engine_spec(json!({}));
        let mut spec = world.first_spec("other");
        world.is_doris ^= true;
        spec["engineRef"]["name"] = "honest".into();
        world.apply("Engine", "honest", engine);
        world.apply("Table", "other", spec.clone());
        spec
    };
    random_run::take_random_steps(harness).await;

    harness.keep_one_operator();
    harness.world().crash_at = None;
    put(&mut spec["columns"], json!({"name": "last", "type": "INT"}));
    harness.world().apply("Table", "other", spec);
    let is_served = |world: &World| is_ready(&world.object("Table", "other"));
    assert!(harness.wait(Duration::from_secs(5), is_served).await, "the other Engine is held up");
}

#[test]
fn a_garbling_engine_causes_no_panic_and_holds_up_no_other_engine() {
    play_all(noise::rounds(8), |seed| play(*seed, beside_a_garbling_engine));
}
