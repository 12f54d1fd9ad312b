//! Checks what only the simulated Fluss 1.0.0 shows, or shows in a reasonable time.

use std::time::Duration;

use serde_json::json;

use super::{
    fluss::Delivery,
    harness::{Harness, play},
    store::is_ready,
};

impl Harness {
    async fn start_on_1_0(&mut self, engine: serde_json::Value) {
        {
            let mut world = self.world();
            world.fluss.is_1_0 = true;
            world.is_loaded = true;
            world.apply_engine(engine);
            world.apply_first_spec("b");
        }
        self.start_operator();
        self.until("it is Ready", |world| is_ready(&world.object("Table", "b"))).await;
        let fluss = &mut self.world().fluss;
        fluss.stop_coordinator();
        fluss.start_coordinator();
    }
}

#[test]
fn partitions_with_different_bucket_counts_are_probed_repaired_and_dropped() {
    let run = play(0, async |harness| {
        harness.start_on_1_0(json!({})).await;
        let mut spec = harness.world().first_spec("b");
        spec["buckets"] = 5.into();
        harness.world().apply("Table", "b", spec.clone());
        harness
            .until("the count has changed", |world| world.fluss.tables["b"].bucket_count_epoch == 1)
            .await;

        harness.world().fluss.server(1).delivery = Delivery::Lost;
        spec["partitioning"]["partitions"] = json!([{"name": "p1"}, {"name": "p2"}]);
        harness.world().apply("Table", "b", spec);
        harness
            .until("both partitions serve", |world| {
                let table = world.object("Table", "b");
                is_ready(&table) && table["status"]["buckets"] == json!({"total": 7, "active": 7})
            })
            .await;
        assert!(harness.world().fluss.server(1).load.notify_resends > 0);

        harness.world().delete("Table", "b");
        harness
            .until("no log is left", |world| {
                world.fluss.servers.iter().all(|it| it.disk.is_empty())
            })
            .await;
    });
    run.must_pass();
}

#[test]
fn a_queue_of_drops_that_moves_is_no_finding() {
    let run = play(0, async |harness| {
        harness.start_on_1_0(json!({"repair": "Report"})).await;
        let names = Vec::from_iter((2..12).map(|number| format!("p{number}")));
        for name in &names {
            harness.world().fluss.create_partition("b", name).unwrap();
        }
        harness.pass(Duration::from_secs(60)).await;
        for server in &mut harness.world().fluss.servers {
            server.delivery = Delivery::Late(Duration::from_secs(12));
        }
        for name in &names {
            harness.world().fluss.drop_partition("b", name).unwrap();
        }
        for _ in 0..150 {
            harness.pass(Duration::from_secs(1)).await;
            let findings = harness.world().object("Engine", "engine")["status"]["findings"].clone();
            assert!(findings.as_array().is_none_or(Vec::is_empty), "{findings}");
        }
        assert_eq!(harness.world().fluss.buckets.len(), 2);
    });
    run.must_pass();
}
