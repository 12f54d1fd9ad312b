//! `doctor` finds the three faults with no Kubernetes, and mends them only when it is asked to.

use serde_json::{Value, json};
use testbed::{Action, Fluss, TestEnv, until};

use super::{Shell, assert_snapshot};
use crate::{
    activation::notices,
    cluster_repair::filled,
    deletion::lose_stop_replica,
    doris::Warehouse,
    scene::{PRODUCT, Scene, assert_says, descriptor},
};

const QUICK: &str = "doctor --repair-after 2s";

fn kinds(report: &Value) -> Vec<&str> {
    let kinds =
        report["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap());
    kinds.filter(|kind| *kind != "IsrShort").collect()
}

#[test]
fn on_fluss_a_lost_stop_replica_and_a_lost_notice() {
    let scene = Scene::reporting();
    scene.kill_operator();
    let (shell, dropped) = (Shell::at_fluss(&scene), filled(&scene, "clicks", json!({})));
    assert_snapshot("doctor-well.txt", &shell.run(QUICK).exits(0).out);

    let lost = (lose_stop_replica(&scene), notices(&scene, 1, Action::Lose));
    scene.client().drop_table("clicks");
    let id = scene.client().create("orders", &descriptor());
    lost.1.wait_for_hits(1);
    let found = shell.run(&format!("{QUICK} -o json")).exits(1).json();
    assert_eq!(kinds(&found), ["LeaderNotServing", "ReplicasRemain"]);
    let unasked = shell.run(&format!("{QUICK} --fix")).exits(2).err;
    assert_says(
        &unasked,
        &format!("StopReplica to server 1, to delete 3 replicas of the table with id {dropped}"),
    );
    assert_says(&unasked, "NotifyLeaderAndIsr for table shop.orders");
    scene.assert_fluss_untouched();

    let mended = shell.run(&format!("{QUICK} --fix --yes -o json")).exits(1).json();
    assert_eq!(kinds(&mended), ["DeletionUnfinished"]);
    assert!(scene.fluss().is_clean_of(dropped));
    scene.client().write("orders", 0..60);
    scene.fluss().wait_in_sync(id);
}

#[test]
fn it_says_what_it_cannot_see_and_spares_a_suspended_table() {
    let scene = Scene::reporting();
    let address = scene.fluss().spec()["bootstrap"][0].as_str().unwrap().to_owned();
    assert_says(
        Shell::new().run(&format!("doctor --fluss {address}")).exits(0).out,
        "these need ZooKeeper",
    );
    let wrong = format!(
        "doctor --fluss {address} --zookeeper {}/other",
        scene.fluss().spec()["zookeeper"]["connect"].as_str().unwrap()
    );
    assert_says(
        Shell::new().run(&wrong).exits(2).err,
        "/other does not name this cluster's coordinator",
    );

    let _lost = notices(&scene, 1, Action::Lose);
    scene.client().create("orders", &descriptor());
    scene.table("orders", json!({"management": "Observe", "suspend": true})).wait_held("Suspended");
    Shell::on(&scene).run("doctor --fix --yes").exits(1);
    scene.assert_fluss_untouched();
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn it_names_the_tables_that_its_user_may_not_see() {
    let (bed, (user, password)) = (TestEnv::with_acls(PRODUCT), Fluss::LOGIN);
    bed.fluss().client.grant(user, "ours");
    bed.fluss().client.create("theirs", &descriptor());
    let (address, spec) = (bed.fluss().secure_address(), bed.fluss().spec());
    let zookeeper = spec["zookeeper"]["connect"].as_str().unwrap();
    let line = format!("{QUICK} --fluss {address} --zookeeper {zookeeper} --user {user}");
    let out = Shell::new().with("TABLEKEEPER_PASSWORD", password).run(&line).exits(0).out;
    assert_says(&out, "Not checked: table shop.theirs, which this user may not see");
    assert!(!out.contains("No findings"), "{out}");
}

#[test]
fn doris_has_an_orphaned_state_but_not_under_a_live_job() {
    let warehouse = Warehouse::for_faults();
    warehouse.kill_operator();
    warehouse.create_orders();
    let (shell, state) = (Shell::at_doris(&warehouse), || warehouse.doris.state("orders"));
    let down = warehouse.doris.stop_backend();
    warehouse.doris.sql("ALTER TABLE shop.orders MODIFY COLUMN n BIGINT");
    until("it waits", || state() == "WAITING_STABLE");
    assert_eq!(kinds(&shell.run("doctor --fix --yes -o json").exits(1).json()), ["ServerDown"]);

    warehouse.doris.sql("CANCEL ALTER TABLE COLUMN FROM shop.orders");
    drop(down);
    assert_snapshot(
        "doctor-doris.txt",
        shell.run("doctor").exits(1).out.split_once('\n').unwrap().1,
    );
    assert_says(shell.run("doctor --fix").exits(2).err, "ADMIN SET TABLE `shop`.`orders` STATUS");
    assert_eq!((warehouse.doris.changes().len(), &*state()), (0, "WAITING_STABLE"));
    assert_says(shell.run("doctor --fix --yes").exits(0).out, "it was reset to NORMAL");
    warehouse.doris.sql("ALTER TABLE shop.orders ADD COLUMN extra INT");
}
