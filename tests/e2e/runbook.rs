//! Runs every command of the runbook, each while its symptom is there.

use std::{cell::RefCell, collections::BTreeMap, fs, path::Path};

use regex::Regex;
use serde_json::{Value, json};
use testbed::{Kubelet, Node, until};

use crate::{
    cluster_repair::wait_finding,
    deletion::dropping,
    outages::return_with_an_empty_disk,
    scene::{PRODUCT, Scene, assert_says, path},
    stuck::{lose_this_year, stop_elections},
};

/// The blocks of commands that have not been run yet, under their headings.
struct Runbook<'a> {
    scene: &'a Scene,
    blocks: RefCell<BTreeMap<String, Vec<String>>>,
    names: String,
}

impl<'a> Runbook<'a> {
    fn read(scene: &'a Scene) -> Self {
        let text = fs::read_to_string(path("docs/runbook.md")).unwrap();
        let block = Regex::new(r"(?s)```sh\n(.*?)```").unwrap();
        let blocks = |text: &str| block.captures_iter(text).map(|it| it[1].to_owned()).collect();
        let mut sections = text.split("\n## ");
        let introduction: Vec<String> = blocks(sections.next().unwrap());
        let section = |text: &str| (text.lines().next().unwrap().to_owned(), blocks(text));
        let names = introduction.concat().replace("streaming", "fluss").replace("shop", "default");
        Self { scene, blocks: RefCell::new(sections.map(section).collect()), names }
    }

    /// Runs the next block under that heading, and returns what it prints.
    #[track_caller]
    fn run(&self, heading: &str) -> String {
        let block = self.blocks.borrow_mut().get_mut(heading).expect(heading).remove(0);
        let folder = Path::new(PRODUCT.binary).parent().unwrap().display();
        self.scene.kubernetes().run_script(&format!("PATH=$PATH:{folder}\n{}{block}", self.names))
    }

    fn assert_all_run(&self) {
        let mut left = self.blocks.take();
        left.retain(|_, blocks| !blocks.is_empty());
        assert_eq!(left, BTreeMap::new());
    }
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn every_command_of_the_runbook_shows_or_cures_its_symptom() {
    let scene = Scene::reporting();
    let book = Runbook::read(&scene);
    let (orders, _) = scene.filled_orders(dropping());

    scene.kill_operator();
    assert_says(book.run("The operator does not answer"), "pod-0");
    scene.start_operator();
    scene.engine.edit(json!({"fluss": {"zookeeper": {"root": "/other"}}}));
    scene.engine.wait_for("Reconciling", "ZooKeeperUnavailable");
    assert_says(book.run("An Engine is not Ready"), "its root /other");
    scene.engine.edit(json!({"fluss": {"zookeeper": {"root": null}}}));

    orders.edit(json!({"buckets": 4}));
    orders.wait_for("Stalled", "SpecDiffers");
    assert_says(book.run("A Table is not Ready"), "revert that edit");
    orders.edit(json!({"buckets": 3}));
    assert_says(book.run("A Table is not Ready"), "every bucket has a proven leader");

    scene.client().add_column("orders", "coupon");
    orders.wait_for("Drifted", "Undeclared");
    assert_says(book.run("A table has drifted"), "name: coupon");

    let year = lose_this_year(&scene, Value::from("Asia/Tokyo"));
    wait_finding(&scene.engine, "PartitionMissing");
    assert_says(book.run("Ingestion has stopped"), &format!("partition {year} is missing"));
    assert_says(book.run("Another finding lasts"), &format!("created partition {year}"));

    change_and_restarts(&scene, &book);
    return_with_an_empty_disk(&scene);
    wait_finding(&scene.engine, "RowsLost");
    assert_says(book.run("Rows are lost"), "went backwards");
    book.run("Rows are lost");
    scene.engine.wait("has no loss", |it| it["status"]["findingCounts"]["RowsLost"].is_null());

    scene.start_repairing();
    scene.fluss().start_server(Node::Tablet(0));
    scene.engine.edit(json!({"timing": {"holdDrop": "0s"}}));
    orders.delete();
    orders.wait("waits for server 1", |it| it.deletion_on(1)["state"] == "DeletionIneligible");
    assert_says(book.run("A deletion hangs"), "server 1 is down; start it");
    book.run("A deletion hangs");
    orders.wait_gone();
    book.assert_all_run();
}

fn change_and_restarts(scene: &Scene, book: &Runbook<'_>) {
    scene.engine.edit(json!({"suspend": true}));
    let job = scene.job("widen", json!([{"addColumn": {"name": "more", "type": "INT"}}]));
    job.wait_saying("Ready", "suspended");
    assert_says(book.run("A change does not finish"), "the Engine is suspended");
    book.run("A change does not finish");
    job.wait_phase("Cancelled");
    scene.engine.edit(json!({"suspend": false}));

    Kubelet::run(&scene.bed, "OnDelete", |kubelet| {
        scene.fluss().kill_server(Node::Tablet(1));
        wait_finding(&scene.engine, "ServerDown");
        assert_says(book.run("A server is down"), "server 1 has been down since");
        assert_says(book.run("A restart is not safe"), "waits for server 1");
        scene.fluss().start_server(Node::Tablet(1));
        assert_says(book.run("A server is down"), "a full ISR");

        stop_elections(scene);
        wait_finding(&scene.engine, "ElectionsStopped");
        // The new partition's ISR may still be changing. A restart would then leave its leader stale,
        // and this Engine repairs nothing.
        scene.client().drop_table("missed");
        book.run("The coordinator needs a restart");
        until("its pod is replaced", || kubelet.stopped() == [Node::Coordinator]);
        scene.engine.wait("is well", |it| it.is("SafeToRestart") && it.list("findings").is_empty());
    });
}

#[test]
fn every_upstream_report_names_a_test_that_exists() {
    let page = fs::read_to_string(path("docs/upstream.md")).unwrap();
    let command = Regex::new(r"`cargo reproduce ([\w:]+)::(\w+)`").unwrap();
    let rows =
        Vec::from_iter(page.lines().filter(|line| line.contains("https://github.com/apache/")));
    assert!(!rows.is_empty());
    for row in rows {
        let found = command.captures(row).expect(row);
        let tests =
            fs::read_to_string(path(&format!("tests/e2e/{}.rs", found[1].replace("::", "/"))));
        assert_says(tests.expect(row), &format!("fn {}", &found[2]));
    }
}
