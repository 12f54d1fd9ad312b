//! What has vanished is not made again empty, also after a restore from a backup.

use jiff::Timestamp;
use serde_json::json;
use testbed::{Call, Resource, When};

use crate::{
    partitions::{by_region, two_regions},
    scene::{Scene, asked_for, assert_says},
};

#[track_caller]
fn wait_recorded(resource: &Resource) {
    resource.wait("has its record", |it| {
        it["metadata"]["annotations"]["tablekeeper.dev/record"].is_string()
    });
}

#[test]
fn a_dropped_partition_stalls_the_table_each_time_until_it_is_forgotten() {
    let scene = Scene::managed();
    let (orders, _) = two_regions(&scene);
    for _ in 0..2 {
        scene.client().drop_partition("orders", "us");
        let message = orders.wait_for("Stalled", "PartitionVanished");
        assert_says(&message, r#"no longer has partition "us""#);
        scene.fluss().wait_for_looks(5);
        assert_eq!(orders.get()["status"]["buckets"]["total"], 3);
        orders.annotate("forget", asked_for(&message, "forget"));
        assert_eq!(orders.wait_ready()["status"]["buckets"]["total"], 6);
    }
}

#[test]
fn restored_tables_make_nothing_empty_until_the_engine_releases_them_all_once() {
    let scene = Scene::managed();
    let (orders, _) = two_regions(&scene);
    let visits = scene.table("visits", json!({}));
    visits.wait_ready();
    [&orders, &visits].into_iter().for_each(wait_recorded);
    scene.kill_operator();
    scene.client().drop_partition("orders", "us");
    scene.client().drop_table("visits");
    [&orders, &visits].into_iter().for_each(Resource::restore_from_backup);

    let creations = || scene.fluss().requests(When::operator().calls(Call::CreateTable)).len();
    let before = creations();
    scene.start_operator();
    orders.wait_for("Stalled", "PartitionVanished");
    visits.wait_for("Stalled", "TableVanished");
    assert_eq!(creations(), before);

    scene.engine.annotate("forget", Timestamp::now());
    [&orders, &visits].into_iter().for_each(|table| _ = table.wait_ready());
    scene.client().drop_table("visits");
    visits.wait_for("Stalled", "TableVanished");
    scene.fluss().wait_for_looks(10);
    assert_eq!(scene.client().describe("visits"), None);
}

#[test]
fn a_restored_job_that_had_finished_does_not_run_again() {
    let scene = Scene::managed();
    scene.table("orders", json!({})).wait_ready();
    let job = scene.job("old", json!([{"setProperties": {"team": "first"}}]));
    wait_recorded(&job);
    scene.client().set_property("orders", "team", "second");
    job.restore_from_backup();
    assert_says(job.wait_ready().condition("Ready").message, "before it was restored");
    assert_eq!(scene.client().table("orders").descriptor["custom_properties"]["team"], "second");
}

#[test]
fn automatic_partitions_without_a_retention_are_all_kept() {
    let scene = Scene::managed();
    let orders = scene.table("orders", by_region(json!({"auto": {"unit": "Year"}})));
    assert!(!orders.wait_ready().is("Drifted"));
    let properties = &scene.client().table("orders").descriptor["properties"];
    assert_eq!(properties["table.auto-partition.num-retention"], "200000000");
}
