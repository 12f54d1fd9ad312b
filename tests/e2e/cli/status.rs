//! `status`, and `wait` for a Table or an Engine.

use std::io::{BufRead, BufReader};

use serde_json::json;
use testbed::{Action, Node, until};

use super::{Shell, assert_snapshot};
use crate::{
    activation::notices,
    deletion::{dropping, lose_stop_replica},
    scene::{Scene, assert_says},
};

/// Fluss deals out the buckets in any order, so the columns are put in one.
fn in_order(map: &str) -> String {
    let mut text =
        regex::Regex::new(r"bucket \d+").unwrap().replace_all(map, "bucket 1").into_owned();
    let rows = Vec::from_iter(
        map.lines()
            .filter(|line| line.starts_with("  server "))
            .map(|line| line.split_at("  server 0  ".len())),
    );
    let leader =
        |bucket: usize| rows.iter().position(|(_, marks)| "LP".contains(&marks[2 * bucket..][..1]));
    let mut order = Vec::from_iter(0..12);
    order.sort_by_key(|bucket| (bucket / 3, leader(*bucket)));
    for (title, marks) in &rows {
        let sorted = Vec::from_iter(order.iter().map(|bucket| &marks[2 * bucket..][..1]));
        text = text.replace(&format!("{title}{marks}"), &format!("{title}{}", sorted.join(" ")));
    }
    text
}

#[test]
fn a_table_is_explained_with_a_map_and_waited_for() {
    let scene = Scene::reporting();
    let shell = Shell::on(&scene);
    let _lost = notices(&scene, 1, Action::Lose);
    let orders = scene.table("orders", json!({"buckets": 12}));
    orders.wait_held("RepairDisabled");
    orders.wait_saying("ReplicasInSync", "8 of 12 buckets short of in-sync replicas; bucket");
    orders.wait_saying("ReplicasInSync", "the ISR lacks server 1; the Engine has repair: Report");
    assert_snapshot("status-table.txt", &in_order(&shell.run("status orders").exits(0).out));
    assert_says(
        shell.run("wait orders --timeout 1ms").exits(2).err,
        "4 of 12 buckets without a proven leader",
    );

    let mut waiting = shell.command("wait table/orders").spawn().unwrap();
    let mut lines = BufReader::new(waiting.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("[8/12] 4 of 12 buckets"));
    scene.start_repairing();
    assert_eq!(lines.last().unwrap(), "Table orders: every bucket has a proven leader");
    assert!(waiting.wait().unwrap().success());

    shell.run("wait fluss --for SafeToRestart").exits(0);
    scene.table("bad", json!({"buckets": "Auto"}));
    assert_says(shell.run("wait bad").exits(1).out, "Fluss has no Auto");
    until("the findings are gone", || scene.engine.get().list("findings").is_empty());
    assert_snapshot("status.txt", &shell.run("status").exits(0).out);
    assert_says(shell.run("status -A -o yaml").out, "kind: Engine");
    assert_says(shell.run("wait none").exits(2).err, "Table default/none does not exist");
}

#[test]
fn a_deletion_is_on_the_map_and_an_engine_out_of_reach_leaves_the_rest() {
    let scene = Scene::reporting();
    let (shell, (orders, _)) = (Shell::on(&scene), scene.filled_orders(dropping()));
    let ran =
        shell.run(&format!("status orders --fluss 127.0.0.1:{}", testbed::free_port())).exits(0);
    assert_says(&ran.out, "There is no map");
    assert_says(&ran.out, "server 2 leads 1");

    let _lost = lose_stop_replica(&scene);
    orders.delete();
    orders
        .wait("waits for server 1", |table| table.deletion_on(1)["state"] == "DeletionIneligible");
    assert_says(shell.run("status orders").out, "server 1  x x x\n");
}

#[test]
fn a_status_that_a_dead_operator_left_is_no_proof() {
    let scene = Scene::managed();
    scene.filled_orders(json!({}));
    scene.engine.wait_for("SafeToRestart", "ProvenSafe");
    scene.kill_operator();
    scene.fluss().stop_server(Node::Tablet(1));
    let shell = Shell::on(&scene);
    for what in ["orders", "engine/fluss", "engine/fluss --for condition=SafeToRestart"] {
        let ran = shell.run(&format!("wait {what} --timeout 1s"));
        assert_says(ran.exits(2).err, "the operator has not answered");
    }
    for what in ["", "orders"] {
        let out = shell.run(&format!("status {what} --timeout 1s")).exits(0).out;
        assert!(out.starts_with("This may be old") && out.contains("Was ready"), "{out}");
        assert!(!out.contains("Ready") && !out.contains("True"), "{out}");
    }
}

#[test]
fn one_who_may_only_read_is_told_that_the_status_may_be_old() {
    let scene = Scene::managed();
    scene.table("orders", json!({})).wait_ready();
    let kubeconfig = scene.kubernetes().run_script(
        "kubectl create clusterrole reader --verb=get,list --resource=tables,engines,alterjobs >&2
         kubectl create clusterrolebinding reader --clusterrole=reader --user=reader >&2
         kubectl config view --raw -o json",
    );
    let mut kubeconfig: serde_json::Value = serde_json::from_str(&kubeconfig).unwrap();
    kubeconfig["users"][0]["user"]["as"] = "reader".into();
    let shell = Shell::new().with("KUBECONFIG", "reader.json");
    shell.write("reader.json", kubeconfig.to_string());
    assert_says(shell.run("wait orders").exits(0).err, "warning: the status may be old");
    assert_eq!(shell.run("status -o json").exits(0).json()["isFresh"], false);
}

#[test]
fn among_several_engines_each_finding_stands_under_its_own() {
    let scene = Scene::reporting();
    let _lost = notices(&scene, 1, Action::Lose);
    scene.table("orders", json!({})).wait_held("RepairDisabled");
    scene.engine.wait("has a finding", |engine| engine["status"]["findings"].is_array());
    scene.apply("Engine", "later", &json!({"doris": {"endpoints": ["127.0.0.1:1"]}}));
    let said = Shell::on(&scene).run("status --timeout 0s").exits(0).out;
    assert_says(&said, "Findings of Engine fluss\n  ");
    assert!(!said.contains("Findings of Engine later"), "{said}");
}
