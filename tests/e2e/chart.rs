//! The Helm chart and the kustomize base. Every other test runs with the chart's ServiceAccount.

use std::{fs, thread};

use serde_json::json;
use testbed::{Action, RELEASE, TestEnv, until};

use crate::{
    activation::notices,
    deletion::dropping,
    scene::{PRODUCT, Scene, assert_says, path},
};

#[test]
fn a_wrong_value_fails_the_install_by_name() {
    let bed = TestEnv::lease(PRODUCT);
    for (value, name) in [
        ("replica=2", "replica"),
        ("replicas=two", "/replicas"),
        ("log.format=xml", "/log/format"),
        ("namespaces={Team_A}", "/namespaces/0"),
        ("leaseDuration=1s", "/leaseDuration"),
        ("installation=a b", "/installation"),
    ] {
        let install = ["install", "wrong", &path("charts/tablekeeper"), "--set", value];
        assert_says(bed.kubernetes().try_helm(&install).unwrap_err(), name);
    }
}

#[test]
fn the_readmes_install_succeeds_after_its_crds_were_applied_by_hand() {
    let mut bed = TestEnv::lease(PRODUCT);
    bed.will_change_installation();
    bed.kubernetes().try_helm(&["uninstall", RELEASE, "-n", RELEASE]).unwrap();
    bed.kubernetes().kubectl(&["delete", "-f", &path("crds")]);

    let readme = fs::read_to_string(path("README.md")).unwrap();
    let by_hand = readme.split('`').find(|code| code.starts_with("tablekeeper crds")).unwrap();
    let install = readme.split("```sh").find(|code| code.contains("helm install")).unwrap();
    let install = install.split("```").next().unwrap();
    let (root, binary) = (PRODUCT.root, PRODUCT.binary);
    let preamble = format!("cd '{root}'; REGISTRY=ours; tablekeeper() {{ '{binary}' \"$@\"; }}");
    let listed = bed.kubernetes().run_script(&format!("{preamble}\n{by_hand}\n{install}"));
    assert_says(listed, "customer-totals");
}

#[test]
fn an_upgrade_brings_newer_crds_and_every_optional_part() {
    let mut bed = TestEnv::lease(PRODUCT);
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/ledger";
    let older = json!([{"op": "remove", "path": field}]).to_string();
    bed.kubernetes().kubectl(&[
        "patch",
        "crd",
        "tables.tablekeeper.dev",
        "--type=json",
        "-p",
        &older,
    ]);
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        bed.kubernetes().try_apply(&crd.to_string()).unwrap();
    }
    bed.kubernetes().kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    let mut operator = bed.launch_operator(&[]);
    operator.wait_saying(
        "CRD tables.tablekeeper.dev is older than this release, and lacks status.ledger",
    );

    bed.install(&[
        "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.team=a",
        "networkPolicy.enabled=true,networkPolicy.egress[0].ports[0].port=9124",
        "networkPolicy.metricsFrom[0].podSelector.matchLabels.app=prometheus",
        "podLabels.team=a,priorityClassName=high,tolerations[0].operator=Exists,rbac.secretNames={doris}",
    ]);
    operator.wait_saying("ok");
    let kinds = "servicemonitor,prometheusrule,networkpolicy,poddisruptionbudget,configmap";
    let listed = bed.kubernetes().kubectl(&["get", kinds, RELEASE, "-n", RELEASE, "-o=name"]);
    assert_eq!(listed.lines().count(), 5);
}

#[test]
fn the_documented_uninstall_keeps_every_table_and_leaves_no_finalizer_or_budget() {
    let mut scene = Scene::managed();
    scene.bed.will_change_installation();
    let (orders, _) = scene.filled_orders(dropping());
    orders.patch(
        json!({"metadata": {"finalizers": ["example.com/theirs", "tablekeeper.dev/deletion"]}}),
    );
    scene.engine.wait("holds its finalizer", |engine| engine["metadata"]["finalizers"].is_array());
    scene.kill_operator();
    let engine = json!({
        "apiVersion": "tablekeeper.dev/v1alpha1", "kind": "Engine", "name": "fluss",
        "uid": scene.engine.get()["metadata"]["uid"],
    });
    for metadata in
        [json!({"name": "ours", "ownerReferences": [engine]}), json!({"name": "theirs"})]
    {
        let budget = json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
            "spec": {"maxUnavailable": 0},
        });
        scene.kubernetes().try_apply(&budget.to_string()).unwrap();
    }

    let page = fs::read_to_string(path("docs/install.md")).unwrap();
    let script = page.split_once("## Uninstall").unwrap().1.split("```").nth(1).unwrap();
    let _controllers = scene.kubernetes().run_controllers();
    scene.kubernetes().run_script(script.strip_prefix("sh").unwrap());
    assert!(
        scene.kubernetes().try_kubectl(&["get", "deployment", RELEASE, "-n", RELEASE]).is_err()
    );
    assert_eq!(orders.get()["metadata"]["finalizers"], json!(["example.com/theirs"]));
    assert!(scene.engine.get()["metadata"]["finalizers"].is_null());
    let budgets = scene.kubernetes().kubectl(&["get", "poddisruptionbudgets", "--output=name"]);
    assert_eq!(budgets.trim(), "poddisruptionbudget.policy/theirs");
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn helm_waits_for_a_charts_leaders_and_fails_on_a_stalled_table() {
    let scene = Scene::reporting();
    let helm = |extra: &[&str]| {
        let upgrade = [
            "upgrade",
            "--install",
            "shop",
            &path("tests/e2e/charts/tables"),
            "--wait",
            "--timeout=2m",
        ];
        scene.kubernetes().try_helm(&[&upgrade, extra].concat())
    };
    let _lost = notices(&scene, 1, Action::Lose);
    let orders = scene.kubernetes().resource("Table", "default", "orders");
    thread::scope(|scope| {
        let install = scope.spawn(|| helm(&[]));
        orders.wait_held("RepairDisabled");
        assert!(!install.is_finished());
        scene.start_repairing();
        install.join().unwrap().unwrap();
    });
    assert_eq!(orders.get()["status"]["buckets"], json!({"total": 3, "active": 3}));
    assert_eq!(scene.client().table("orders").descriptor["custom_properties"]["sla.ms"], "1800000");

    assert_says(helm(&["--set=type=UUID"]).unwrap_err(), "Fluss has no type");
    scene.kubernetes().try_helm(&["uninstall", "shop"]).unwrap();
}

#[test]
fn with_listed_namespaces_it_has_no_rights_elsewhere() {
    let mut scene = Scene::managed();
    scene.kill_operator();
    scene.bed.install(&["namespaces={default}"]);
    scene.start_operator();
    scene.table("orders", json!({})).wait_ready();
    let elsewhere =
        scene.table("far", json!({"engineRef": {"namespace": "team-a"}, "deletionPolicy": "Drop"}));
    assert_says(elsewhere.wait_for("Reconciling", "EngineNotFound"), "not watched");
    elsewhere.delete();
    elsewhere.wait_gone();

    let account = format!("--as=system:serviceaccount:{RELEASE}:{RELEASE}");
    let may = |verb, resource, namespace| {
        scene
            .kubernetes()
            .try_kubectl(&["auth", "can-i", verb, resource, "-n", namespace, &account])
            .is_ok()
    };
    assert!(may("get", "secrets", "default"));
    assert!(!may("list", "secrets", "default") && !may("delete", "tables", "default"));
    assert!(!may("get", "secrets", "team-a") && !may("list", "tables", "team-a"));
}

#[test]
fn the_built_in_roles_gain_our_resources_but_no_status() {
    let bed = TestEnv::lease(PRODUCT);
    let _controllers = bed.kubernetes().run_controllers();
    for role in ["view", "edit", "admin"] {
        let (cluster_role, user) = (format!("--clusterrole={role}"), format!("--user={role}"));
        bed.kubernetes().kubectl(&["create", "rolebinding", role, &cluster_role, &user]);
    }
    let may = |user: &str, action: &[&str]| {
        bed.kubernetes().try_kubectl(&[&["auth", "can-i", "--as", user], action].concat()).is_ok()
    };
    until("the roles are aggregated", || {
        may("view", &["list", "engines"])
            && may("edit", &["create", "alterjobs"])
            && may("admin", &["create", "engines"])
    });
    assert!(!may("view", &["create", "tables"]) && !may("edit", &["create", "engines"]));
    assert!(!may("admin", &["patch", "tables", "--subresource=status"]));
}

#[test]
fn the_kustomize_base_is_restricted_and_shows_no_diff_once_applied() {
    let mut bed = TestEnv::lease(PRODUCT);
    bed.will_change_installation();
    bed.kubernetes().try_helm(&["uninstall", RELEASE, "-n", RELEASE]).unwrap();
    let (base, kubectl) =
        (path("manifests/base"), |arguments: &[&str]| bed.kubernetes().kubectl(arguments));
    kubectl(&[
        "label",
        "--overwrite",
        "namespace",
        RELEASE,
        "pod-security.kubernetes.io/warn=restricted",
    ]);
    kubectl(&["apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-k", &base]);
    assert_eq!(kubectl(&["diff", "--server-side", "-k", &base]), "");
    kubectl(&["apply", "-k", &base]);
    assert_eq!(kubectl(&["diff", "-k", &base]), "");
}
