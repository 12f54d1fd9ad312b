//! When the operator acts, and when it waits.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::{World, fluss::Delivery};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[track_caller]
fn assert_within_a_second_of(time: Duration, event: Duration) {
    assert!((event..=event + seconds(1)).contains(&time), "{time:?} after {event:?}");
}

#[tokio::test(start_paused = true)]
async fn an_activation_is_published_without_waiting_for_the_next_check() {
    let world = World::new(json!({"checkInterval": "1h", "repairAfter": "1h"}));
    world.fluss.deliver(1, Delivery::Recovery(seconds(7)));
    world.fluss.deliver(2, Delivery::Recovery(seconds(19)));
    world.create_table("orders");
    assert_within_a_second_of(world.time_of_active("orders", 2).await, seconds(7));
    assert_within_a_second_of(world.time_of_active("orders", 3).await, seconds(19));
}

#[tokio::test(start_paused = true)]
async fn a_recovery_of_eleven_minutes_is_waited_for_and_not_flooded() {
    const RECOVERY: u64 = 11 * 60;
    let world = World::new(json!({}));
    world.fluss.deliver(1, Delivery::Recovery(seconds(RECOVERY)));
    world.create_table("orders");
    assert_within_a_second_of(world.time_of_active("orders", 3).await, seconds(RECOVERY));
    sleep(seconds(600)).await;

    let load = world.fluss.load(1);
    assert_eq!((load.notices, load.connections), (0, 2), "{load:?}");
    assert_eq!(load.control_calls, 1, "{load:?}");
    assert!(load.probes < 2 * RECOVERY as usize, "{load:?}");
    let versions = world.api.versions("orders");
    assert!(versions.len() <= 5, "{versions:#?}");
    let conditions = versions.iter().filter_map(|table| table["status"]["conditions"].as_array());
    assert!(conditions.flatten().all(|c| c["type"] != "Stalled" || c["status"] == "False"));
}

#[tokio::test(start_paused = true)]
async fn a_lost_notice_is_sent_again_after_thirty_seconds_whatever_else_is_created() {
    let world = World::new(json!({}));
    world.fluss.deliver(1, Delivery::Lost);
    world.create_table("orders");
    let stream_of_tables = async {
        for number in 0..40 {
            sleep(seconds(2)).await;
            world.fluss.deliver(1, Delivery::Recovery(seconds(1)));
            world.create_table(&format!("newer-{number}"));
        }
    };
    let (time, ()) = tokio::join!(world.time_of_active("orders", 3), stream_of_tables);
    assert!((seconds(30)..=seconds(32)).contains(&time), "{time:?}");
    assert_eq!((world.fluss.load(1).notices, world.fluss.load(1).connections), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_converged_table_is_not_written_to_in_a_day() {
    let world = World::new(json!({"checkInterval": "1m"}));
    world.create_table("orders");
    world.time_of_active("orders", 3).await;
    let versions = || ["orders", "fluss"].map(|name| world.api.versions(name).len());
    sleep(seconds(1)).await;
    let before = versions();
    sleep(seconds(24 * 3600)).await;
    assert_eq!(versions(), before);
    assert_eq!(world.fluss.load(0).control_calls, 0);
}

#[tokio::test(start_paused = true)]
async fn a_start_with_more_than_a_thousand_tables_waiting_serves_them_all() {
    let (world, names) = (World::new(json!({})), (0..1100).map(|number| format!("t{number}")));
    names.clone().for_each(|name| world.create_table(&name));
    sleep(seconds(10)).await;
    for name in names {
        assert_eq!(
            world.api.versions(&name).pop().unwrap()["status"]["buckets"]["active"],
            3,
            "{name}"
        );
    }
}
