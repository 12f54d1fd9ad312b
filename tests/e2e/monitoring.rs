//! Metrics, logs, and what is built on them.

use std::{collections::BTreeSet, fs};

use regex::Regex;
use serde_json::{Value, json};
use testbed::{Action, Operator, until};

use crate::{
    activation::notices,
    deletion::{dropping, lose_stop_replica},
    scene::{Scene, assert_says, engine, path},
};

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

#[track_caller]
fn wait_metric(operator: &Operator, series: &str, holds: impl Fn(f64) -> bool) {
    until(series, || operator.metric(&format!("tablekeeper_{series}")).is_some_and(&holds));
}

#[test]
fn faults_show_in_metrics_that_the_alerts_the_dashboard_and_the_docs_name() {
    let scene = Scene::reporting();
    scene.kill_operator();
    let operator = scene.another_operator(&[]);
    let (doomed, _) = scene.filled_orders(dropping());
    let _lost = (notices(&scene, 1, Action::Lose), lose_stop_replica(&scene));
    doomed.delete();
    scene.table("clicks", json!({})).wait_held("RepairDisabled");
    let add = json!({"tableRef": {"name": "clicks"}, "changes": [{"addColumn": {"name": "a", "type": "INT"}}]});
    scene.apply("AlterJob", "add", &add);
    let of_engine = |name: &str| format!(r#"{name}{{engine="default/fluss"}}"#);
    for gauge in ["pending_leaders", "deletions"] {
        wait_metric(&operator, &of_engine(gauge), |value| value == 1.0);
    }
    for gauge in ["pending_leader_age_seconds", "deletion_age_seconds"] {
        wait_metric(&operator, &of_engine(gauge), |value| value >= 1.0);
    }
    wait_metric(
        &operator,
        r#"findings{engine="default/fluss",kind="LeaderNotServing"}"#,
        |value| value == 1.0,
    );
    wait_metric(&operator, &of_engine("safe_to_restart"), |value| value == 0.0);
    wait_metric(&operator, r#"jobs{engine="default/fluss",phase="WaitingStable"}"#, |value| {
        value == 1.0
    });

    let wrong = json!({"fluss": {"zookeeper": {"root": "/other"}}, "repair": "Report"});
    let wrong = scene.apply("Engine", "wrong", &engine(&scene, wrong));
    assert_says(wrong.wait_for("Reconciling", "ZooKeeperUnavailable"), "spec.fluss.zookeeper");
    assert_says(wrong.wait_event("ZooKeeperUnavailable"), "Warning: cannot use ZooKeeper");
    let fault = r#"engine_fault{engine="default/wrong",reason="ZooKeeperUnavailable"}"#;
    wait_metric(&operator, fault, |value| value == 1.0);

    let (_, text) = operator.get("/metrics").unwrap();
    assert!(!text.contains("clicks") && !text.contains("orders"));
    let served = captures(r"(?m)^(tablekeeper_\w+)", &text);
    for file in [
        "charts/tablekeeper/files/alerts.yaml",
        "charts/tablekeeper/files/dashboard.json",
        "docs/monitoring.md",
    ] {
        let named = captures(r"\b(tablekeeper_\w+)", &read(file));
        assert!(
            named.len() > 5 && named.is_subset(&served),
            "{file}: {:?}",
            named.difference(&served)
        );
    }

    scene.start_repairing();
    for kind in ["LeaderResent", "StopReplicaResent"] {
        wait_metric(&operator, &format!(r#"repairs_total{{kind="{kind}"}}"#), |value| value >= 1.0);
    }
    for gauge in
        ["pending_leaders", "pending_leader_age_seconds", "deletions", "deletion_age_seconds"]
    {
        wait_metric(&operator, &of_engine(gauge), |value| value == 0.0);
    }
}

#[test]
fn every_alert_has_a_runbook_entry() {
    let alerts = captures(r"- alert: (\w+)", &read("charts/tablekeeper/files/alerts.yaml"));
    assert!(!alerts.is_empty());
    assert_eq!(alerts, captures(r"`(Tablekeeper[A-Z]\w+)`", &read("docs/runbook.md")));
}

#[test]
fn json_logs_name_their_object() {
    let scene = Scene::managed();
    scene.kill_operator();
    fs::remove_file(scene.operator_log()).unwrap();
    let _operator = scene.another_operator(&["--log-format=json"]);
    scene.table("orders", json!({})).wait_event("Created");
    let log = fs::read_to_string(scene.operator_log()).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let created = lines.iter().find(|line| line["reason"] == "Created").unwrap();
    assert_eq!(created["span"], json!({"name": "Table", "object": "default/orders"}));
    assert!(
        lines.iter().all(|line| line["reason"].is_null() || line["span"]["object"].is_string())
    );
}
