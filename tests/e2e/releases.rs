//! What differs between Fluss 0.9 and 1.0. The tests in `from_1_0` need `TABLEKEEPER_TEST_FLUSS`.

use serde_json::{Value, json};
use testbed::{Action, Call, Fluss, Node, When};

use crate::{
    activation::notices,
    cli::{Shell, manifest},
    scene::{self, Scene, approve, asked_for, assert_says},
};

fn regions(partitions: Value) -> Value {
    json!({
        "columns": [{"name": "id", "type": "BIGINT"}, {"name": "region", "type": "STRING"}],
        "primaryKey": ["id", "region"],
        "partitioning": {"columns": ["region"], "partitions": partitions},
    })
}

#[test]
fn validate_can_be_told_the_release() {
    let validate = |release: &str, changes| {
        let table = manifest("Table", "orders", scene::table(changes)).to_string();
        Shell::new().feed(&format!("validate -f - --dialect fluss {release}"), table)
    };
    let local = json!({"properties": {"table.log.local-ttl": "1h"}});
    validate("", local.clone()).exits(0);
    validate("--release 1.0", local.clone()).exits(0);
    assert_says(validate("--release 0.9.1", local.clone()).exits(1).out, "only from 1.0");
    assert_says(validate("--release 0.8", local).exits(2).err, "from 0.9 on");
    let daily = json!({
        "columns": [{"name": "day", "type": "DATE"}],
        "primaryKey": null,
        "partitioning": {"columns": ["day"], "auto": {"unit": "Day"}},
    });
    assert_says(validate("--release 1.0", daily).exits(1).out, "yyyy-MM-dd");
    for (key, value, problem) in [
        ("table.log.local-ttl", "30d", "must not be longer"),
        ("table.statistics.columns", "*", "without a primaryKey"),
        ("table.auto-partition.num-retention", "-1", "leave it out"),
    ] {
        let changes = json!({"properties": {key: value}});
        assert_says(validate("--release 1.x", changes).exits(1).out, problem);
    }
}

#[test]
fn a_ttl_changes_where_the_release_allows_it_and_a_shorter_one_waits_for_approval() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({}));
    assert_eq!(orders.wait_ready().condition("Drifted").status, "False");
    let ttl = |ttl| orders.edit(json!({"properties": {"table.log.ttl": ttl}}));
    ttl("30d");
    if Fluss::is_0_9() {
        return assert_says(orders.wait_for("Stalled", "SpecDiffers"), "before release 1.0");
    }
    let live = || scene.client().table("orders").descriptor["properties"]["table.log.ttl"].clone();
    orders.wait_ready();
    ttl("8d");
    orders.wait_for("Reconciling", "AwaitingApproval");
    assert_eq!(live(), "30d");
    assert_says(approve(&orders), "older than 8days are deleted");
    ttl("0ms");
    orders.wait_ready();
    assert_eq!(live(), "0ms");
}

#[test]
fn a_record_with_an_unknown_key_is_not_sent_again() {
    let scene = Scene::reporting();
    let lost = notices(&scene, 1, Action::Lose);
    let orders = scene.table("orders", json!({}));
    let id = orders.wait_held("RepairDisabled").table_id();
    (0..3).for_each(|bucket| scene.fluss().add_to_record(id, bucket, "witnesses"));
    scene.start_repairing();
    assert_says(orders.wait_for("Stalled", "NeedsRestart"), r#"the key "witnesses""#);
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::Notify)), []);
    drop(lost);
    scene.fluss().stop_server(Node::Tablet(1));
    scene.fluss().start_server(Node::Tablet(1));
    orders.wait_ready();
}

#[test]
fn a_partitions_drop_that_is_only_late_closes_without_a_repair() {
    let scene = Scene::reporting();
    let orders = scene.table("orders", regions(json!([{"name": "eu"}])));
    let id = orders.wait_ready().table_id();
    let late = scene.fluss().fault(When::fluss().calls(Call::StopReplica).on(1), Action::Delay);
    orders.edit(regions(json!([{"name": "eu", "absent": true}])));
    orders.annotate(
        "approve",
        asked_for(&orders.wait_for("Reconciling", "AwaitingApproval"), "approve"),
    );
    let waiting =
        orders.wait("has waited", |it| it.to_string().contains("no StopReplica has reached it"));
    assert_eq!(waiting.to_string().contains("may only be waiting"), !Fluss::is_0_9());
    drop(late);
    orders.wait("has closed the deletion", |it| it.list("ledger").is_empty());
    assert!(scene.fluss().is_clean_of(id));
}

mod from_1_0 {
    use testbed::{COORDINATOR, Kubelet, TestEnv, until};

    use super::*;
    use crate::{
        cluster_repair::{filled, wait_finding},
        deletion::lose_stop_replica,
        restarts::guarded,
        scene::PRODUCT,
    };

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn a_repair_after_another_failover_keeps_the_standby() {
        let scene = Scene::managed();
        let (orders, id) = scene.filled_orders(json!({}));
        scene.fluss().stop_server(Node::Coordinator);
        scene.fluss().start_server(Node::Coordinator);
        assert!(scene.fluss().coordinator_epoch() >= 2);
        let _lost = notices(&scene, 1, Action::Lose);
        let clicks = scene.table("clicks", json!({}));
        let clicks_id = clicks.wait_ready().table_id();
        clicks.wait_event("LeaderResent");
        // The leader writes its own idea of the standby with each change of its ISR.
        let paused =
            scene.fluss().fault(When::fluss().calls(Call::Replicate(2)).on(1), Action::Lose);
        scene.client().write("clicks", 0..60);
        let led = || {
            scene.fluss().records(clicks_id).into_iter().find(|it| it.leader == Some(1)).unwrap()
        };
        until("the ISR has shrunk", || led().isr.len() == 2);
        drop(paused);
        assert_eq!(led().standby.len(), 1);
        scene.fluss().wait_in_sync(id);
        orders.wait_ready();
    }

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn a_drop_behind_one_that_is_stuck_is_finished_too() {
        let scene = Scene::managed();
        let (orders, first) = scene.filled_orders(json!({"deletionPolicy": "Drop"}));
        let clicks = scene.table("clicks", json!({"deletionPolicy": "Drop"}));
        let second = clicks.wait_ready().table_id();
        let lost = lose_stop_replica(&scene);
        orders.delete();
        orders.wait_gone();
        drop(lost);
        clicks.delete();
        assert_says(clicks.wait_event("StopReplicaResent"), "still queued");
        clicks.wait_gone();
        assert!(scene.fluss().is_clean_of(first) && scene.fluss().is_clean_of(second));
    }

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn partitions_begin_to_be_made_and_expire_only_on_approval_and_an_aggregate_is_added() {
        let scene = Scene::managed();
        let sum = |name| json!({"name": name, "type": "INT", "aggregate": "sum"});
        let mut columns = vec![
            json!({"name": "id", "type": "BIGINT"}),
            json!({"name": "region", "type": "STRING"}),
            sum("n"),
        ];
        let format = json!({"table.auto-partition.time-format": "yyyy-MM-dd"});
        let spec =
            scene::merged(regions(json!([])), json!({"columns": columns, "properties": format}));
        let orders = scene.table("orders", spec);
        orders.wait_ready();
        scene.client().add_partition("orders", "2020-01-01");
        let live = || scene.client().table("orders");

        columns.push(json!({"name": "all", "type": "STRING", "aggregate": "listagg", "aggregateParameters": {"delimiter": ";"}}));
        orders.edit(json!({"columns": columns, "partitioning": {"auto": {"unit": "Day"}}}));
        orders.wait_ready();
        assert_eq!(
            live().descriptor["schema"]["columns"][3]["agg_function"]["parameters"]["delimiter"],
            ";"
        );
        until("Fluss has made partitions, and dropped none", || live().partitions.len() == 3);
        scene.client().add_partition("orders", "0001-01-01");

        orders.edit(json!({"partitioning": {"auto": {"retention": 3}}}));
        assert_says(approve(&orders), "every partition from before the last 3 days");
        until("the old one has gone", || live().partitions.len() == 2);
        orders.edit(json!({"partitioning": {"auto": {"retention": null}}}));
        assert_eq!(orders.wait_ready().condition("Drifted").status, "False");
        assert_eq!(
            live().descriptor["properties"]["table.auto-partition.num-retention"],
            "200000000"
        );
        scene.client().add_partition("orders", "2020-01-02");
        assert!(
            !crate::cluster_repair::checked(&scene.engine).to_string().contains("PartitionMissing")
        );
    }

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn full_disks_are_a_finding_and_no_time_for_a_restart() {
        let scene = Scene::logged_in(TestEnv::with_acls(PRODUCT), json!({}));
        let (orders, _) = scene.filled_orders(json!({}));
        scene.engine.wait_for("SafeToRestart", "ProvenSafe");
        let limit = |limit: &str, recovery: &str| {
            scene.client().configure(json!({"server.data-disk.write-limit-ratio": limit, "server.data-disk.write-recover-ratio": recovery}));
        };
        limit("0.0002", "0.0001");
        assert_says(wait_finding(&scene.engine, "DiskFull"), "raise server.data-disk");
        scene.engine.wait_saying("SafeToRestart", "servers 0, 1 and 2 would take over no bucket");
        orders.wait_for("Stalled", "DiskFull");
        limit("1.0", "0.99");
        orders.wait_ready();
        scene.engine.wait_for("SafeToRestart", "ProvenSafe");
    }

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn the_leader_is_found_from_a_standby_and_again_after_a_failover() {
        let scene = Scene::managed();
        scene.fluss().add_standby();
        let standby = scene.fluss().address(Node::Standby);
        scene.engine.edit(json!({"credentialsSecret": null, "fluss": {"bootstrap": [standby], "zookeeper": null}}));
        scene.engine.wait_saying("Ready", "add a tablet server to the bootstrap addresses");
        scene.engine.edit(json!({"fluss": {"zookeeper": scene.fluss().spec()["zookeeper"]}}));
        scene.table("before", json!({})).wait_for("ReplicasInSync", "InSync");

        scene.fluss().stop_server(Node::Coordinator);
        let _lost = notices(&scene, 1, Action::Lose);
        let after = scene.table("after", json!({}));
        after.wait_ready();
        after.wait_event("LeaderResent");
    }

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn the_next_leader_is_found_although_the_only_bootstrap_address_is_dead() {
        let scene = Scene::managed();
        scene.fluss().add_standby();
        scene.table("before", json!({})).wait_ready();
        scene.fluss().stop_server(Node::Coordinator);
        scene.table("after", json!({})).wait_ready();
    }

    #[test]
    #[ignore = "it needs Fluss 1.0"]
    fn a_rollout_takes_the_standby_then_the_leader_and_then_the_tablet_servers() {
        let scene = guarded();
        scene.fluss().add_standby();
        scene.engine.edit(json!({"restarts": {"coordinator": COORDINATOR}, "fluss": {"bootstrap": [scene.fluss().address(Node::Tablet(0)), scene.fluss().address(Node::Standby)]}, "credentialsSecret": null}));
        filled(&scene, "orders", json!({}));
        let stopped = Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
            scene.engine.wait_for("RolledOut", "PodsCurrent");
            kubelet.upgrade("second");
            for count in 1..=5 {
                until("another pod is replaced", || kubelet.stopped().len() >= count);
            }
            kubelet.wait_rolled_out();
            kubelet.stopped()
        });
        let tablets = [2, 1, 0].map(Node::Tablet);
        assert_eq!(stopped, [&[Node::Standby, Node::Coordinator], &tablets[..]].concat());
        assert!(scene.fluss().is_led_by(Node::Standby));
        // The Java client knows only the first coordinator's address.
        scene.fluss().stop_server(Node::Standby);
        until("it leads again", || scene.fluss().is_led_by(Node::Coordinator));
        assert_eq!(scene.client().read("orders", 0..60), 60);
    }
}
