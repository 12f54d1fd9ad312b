//! Checks that the operator recovers when the API server goes away, forgets old versions, or stops
//! delivering events.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    harness::{Harness, play},
    store::is_ready,
    world::{EPOCH, World},
};
use crate::{clock::Clock, controller::runtime::Lease};

const SOON: Duration = Duration::from_secs(15);

/// Runs `script` once `count` Tables, `t0` and so on, are Ready.
fn among(count: usize, script: impl AsyncFnOnce(&mut Harness)) {
    let run = play(0, async |harness| {
        harness.world().apply_engine(json!({}));
        (0..count).for_each(|number| harness.world().apply_small(&format!("t{number}"), "first"));
        harness.start_operator();
        harness.pass(Duration::from_secs(30)).await;
        assert!(all_ready(&harness.world()));
        script(harness).await;
    });
    run.must_pass();
}

impl World {
    fn apply_small(&mut self, name: &str, team: &str) {
        let mut spec = self.first_spec("a");
        json_patch::merge(
            &mut spec,
            &json!({"name": name, "buckets": 1, "replicas": 1, "properties": {"team": team}}),
        );
        self.apply("Table", name, spec);
    }
}

fn all_ready(world: &World) -> bool {
    world.store.list("Table").all(is_ready)
}

#[test]
fn what_was_applied_during_an_outage_is_done_soon_after_it_on_any_page_of_the_list() {
    among(150, async |harness| {
        harness.world().api_server.is_down = true;
        harness.pass(Duration::from_secs(45)).await;
        {
            let mut world = harness.world();
            world.apply_small("first-page", "new");
            world.apply_small("t1", "edited");
            let changes = json!([{"setProperties": {"by": "hand"}}]);
            world.apply(
                "AlterJob",
                "by-hand",
                json!({"tableRef": {"name": "t2"}, "changes": changes}),
            );
            world.api_server.compacted = world.store.log.len();
            world.api_server.is_down = false;
        }
        let is_done =
            |world: &World| all_ready(world) && is_ready(&world.object("AlterJob", "by-hand"));
        assert!(harness.wait(SOON, is_done).await);
    });
}

#[test]
fn a_watch_that_hangs_is_replaced_by_a_list() {
    among(1, async |harness| {
        harness.world().api_server.hung_until = Some(Instant::now());
        harness.world().apply_small("t0", "edited");
        assert!(harness.wait(SOON, all_ready).await);
    });
}

#[test]
fn a_watch_with_an_event_that_cannot_be_read_is_replaced_by_a_list() {
    among(1, async |harness| {
        {
            let mut world = harness.world();
            world.apply_small("t0", "edited");
            world.api_server.unreadable = Some(world.store.log.len());
        }
        assert!(harness.wait(SOON, all_ready).await);
    });
}

#[test]
fn a_watch_that_ends_in_time_but_misses_our_own_writes_is_replaced_by_a_list() {
    among(2, async |harness| {
        harness.world().api_server.is_stuck = true;
        harness.world().apply_small("t0", "edited");
        harness.world().fluss.set_property("t1", "table.log.ttl", Some("1d".into())).unwrap();
        assert!(harness.wait(3 * SOON, all_ready).await);
    });
}

#[test]
fn the_holder_of_the_lease_stops_before_another_takes_it() {
    let run = play(0, async |harness| {
        let start = Instant::now();
        let [mut first, mut second] = [1, 2].map(|number| {
            let clock = Clock::new(move || EPOCH + start.elapsed(), 0);
            Lease::new(
                harness.link(number).client(),
                "lease".into(),
                format!("pod-{number}"),
                SOON,
                clock,
            )
        });
        harness.meanwhile(first.acquire()).await;
        let world = harness.link(0).world;
        let cut_off = async {
            tokio::time::sleep(4 * SOON).await;
            world.lock().crashed.insert(1);
            Instant::now()
        };
        let stops = async { (first.keep().await, Instant::now()).1 };
        let takes = async { (second.acquire().await, Instant::now()).1 };
        let (cut_at, stopped_at, taken_at) =
            harness.meanwhile(async { tokio::join!(cut_off, stops, takes) }).await;
        assert!(cut_at < stopped_at && stopped_at < taken_at && taken_at < cut_at + 2 * SOON);
    });
    run.must_pass();
}
