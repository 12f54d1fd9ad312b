//! The chart, installed by Helm. There is no kubelet, so the testbed starts its container itself.

use std::{env, path::Path, process::Command};

use serde_json::Value;

use crate::ControlPlane;

/// The name of the release, of its namespace and of everything in it.
pub const RELEASE: &str = "tablekeeper";

/// What the Deployment would run.
pub struct Installation {
    container: Value,
}

impl Installation {
    /// With `TABLEKEEPER_TEST_SCOPE=namespaces` it watches only `default` and `team-a`.
    pub fn install(kubernetes: &ControlPlane, root: &Path, values: &[&str]) -> Self {
        let chart = root.join("charts/tablekeeper").display().to_string();
        let mut arguments = vec!["upgrade", "--install", RELEASE, &chart, "--namespace", RELEASE];
        arguments.extend([
            "--reset-values",
            "--take-ownership",
            "--force-conflicts",
            "--history-max=2",
        ]);
        arguments.push("--set=log.format=text,log.level=debug");
        if env::var_os("TABLEKEEPER_TEST_SCOPE").is_some_and(|scope| scope == "namespaces") {
            arguments.push("--set=namespaces={default,team-a}");
        }
        arguments.extend(values.iter().flat_map(|value| ["--set", value]));
        for namespace in [RELEASE, "team-a"] {
            kubernetes.ensure_namespace(namespace);
        }
        kubernetes
            .try_helm(&arguments)
            .unwrap_or_else(|error| panic!("helm {arguments:?}: {error}"));

        let kubectl = |arguments: &[&str]| {
            kubernetes.kubectl(&[&["--namespace", RELEASE], arguments].concat())
        };
        kubectl(&[
            "wait",
            "--for=condition=Established",
            "-f",
            &root.join("crds").display().to_string(),
        ]);
        kubectl(&["delete", "leases", "--all"]);
        let pod = kubectl(&["get", "deployment", RELEASE, "-o=jsonpath={.spec.template.spec}"]);
        let pod: Value = serde_json::from_str(&pod).expect("a pod's spec");
        let account = pod["serviceAccountName"].as_str().expect("a ServiceAccount");
        kubernetes.admit_operator(
            RELEASE,
            kubectl(&["create", "token", account, "--duration=24h"]).trim(),
        );
        Self { container: pod["containers"][0].clone() }
    }

    /// The container's arguments and environment, with only its ServiceAccount's rights.
    pub fn command(&self, binary: &str, kubernetes: &ControlPlane) -> Command {
        let items = |field: &str| self.container[field].as_array().into_iter().flatten();
        let mut command = Command::new(binary);
        command.env_clear().env("KUBECONFIG", kubernetes.operator_kubeconfig());
        for variable in items("env") {
            let is_pod_name = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name";
            let value = variable["value"].as_str().or(is_pod_name.then_some("pod-0"));
            command
                .env(variable["name"].as_str().expect("a name"), value.expect("a known variable"));
        }
        command.args(items("args").filter_map(Value::as_str));
        command
    }
}
