//! etcd and kube-apiserver, with kubectl to drive them.

mod object;
mod resource;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    api::PostParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};

pub use self::{
    object::{Condition, Object},
    resource::{History, Resource},
};
use crate::{
    process::{self, Daemon, Process, Usage, free_port, output},
    tools::tools,
    wait::RUNTIME,
};

const ADMIN: &str = "admin";
const OPERATOR: &str = "tablekeeper";

/// A control plane without nodes.
pub struct ControlPlane {
    directory: PathBuf,
    client: Client,
    /// This one does not ask again after a refusal.
    impatient_client: Client,
    api_server: Daemon,
    etcd: Process,
}

impl ControlPlane {
    /// What each of its running processes has used.
    pub fn usage(&self) -> Vec<(String, Usage)> {
        let all = [("API server", self.api_server.usage()), ("etcd", Some(self.etcd.usage()))];
        all.into_iter().filter_map(|(name, usage)| Some((name.into(), usage?))).collect()
    }

    pub(crate) fn start(directory: &Path) -> Self {
        let (etcd, etcd_url) = start_etcd(directory);
        let api_server = api_server(directory, &etcd_url);
        let kubeconfig = kubeconfig(directory, ADMIN);
        start_api_server(&api_server, directory);
        let [client, impatient_client] = RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).expect("our own kubeconfig");
            let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            let mut config = config.expect("our own kubeconfig");
            config.proxy_url = None;
            [true, false].map(|retries| {
                config.default_retry = retries;
                Client::try_from(config.clone()).expect("a client")
            })
        });
        Self { directory: directory.into(), client, impatient_client, api_server, etcd }
    }

    /// Kills the API server, and starts it again after `meanwhile`.
    pub fn without_api_server(&self, meanwhile: impl FnOnce()) {
        self.api_server.kill();
        meanwhile();
        start_api_server(&self.api_server, &self.directory);
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        kubeconfig(&self.directory, ADMIN)
    }

    /// The administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub(crate) fn operator_kubeconfig(&self) -> PathBuf {
        kubeconfig(&self.directory, OPERATOR)
    }

    /// Writes the operator's kubeconfig: the administrator's, with another token and namespace.
    pub(crate) fn admit_operator(&self, namespace: &str, token: &str) {
        let admin = fs::read(self.kubeconfig()).expect("our own kubeconfig");
        let mut file: Value = serde_json::from_slice(&admin).expect("our own kubeconfig");
        file["users"][0]["user"]["token"] = token.into();
        file["contexts"][0]["context"]["namespace"] = namespace.into();
        process::write(self.operator_kubeconfig(), file.to_string());
    }

    /// What Helm printed, or its error.
    pub fn try_helm(&self, arguments: &[&str]) -> Result<String, String> {
        output(
            tools()
                .command("helm", &self.directory)
                .env("KUBECONFIG", self.kubeconfig())
                .args(arguments),
        )
    }

    /// Runs shell commands as the administrator, with kubectl and Helm on the path.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell
            .env_clear()
            .env("HOME", &self.directory)
            .env("KUBECONFIG", self.kubeconfig())
            .env("PATH", search_path());
        output(shell.current_dir(&self.directory).args(["-ec", script]))
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// The pinned kubectl.
    pub fn kubectl_path(&self) -> PathBuf {
        tools().path("kubectl")
    }

    /// What kubectl printed, or its error.
    pub fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        output(kubectl(&self.directory).args(arguments))
    }

    /// What kubectl printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.try_kubectl(arguments).unwrap_or_else(|error| panic!("kubectl {arguments:?}: {error}"))
    }

    /// `kubectl apply`, of YAML or JSON.
    pub fn try_apply(&self, manifest: &str) -> Result<String, String> {
        process::write(self.directory.join("manifest.yaml"), manifest);
        self.try_kubectl(&["apply", "-f", "manifest.yaml"])
    }

    /// Creates a namespace unless it exists.
    pub fn ensure_namespace(&self, name: &str) {
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.try_apply(&manifest.to_string()).expect("a namespace");
    }

    /// Creates or changes a Secret. `name` may be "namespace/name".
    pub fn apply_secret(&self, name: &str, keys: Value) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let metadata = json!({"namespace": namespace, "name": name});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys});
        self.try_apply(&secret.to_string()).expect("a Secret");
    }

    /// The controllers that need no node work until the result is dropped.
    pub fn run_controllers(&self) -> impl Sized + use<> {
        let mut command = tools().command("kube-controller-manager", &self.directory);
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command.args([
            "--controllers=garbagecollector,namespace,clusterrole-aggregation,serviceaccount,statefulset,disruption",
            "--leader-elect=false",
        ]);
        Process::start(command.arg("--secure-port=0"), self.directory.join("controllers.log"))
    }

    /// Asks for a pod's eviction, as `kubectl drain` does. The error is the code of the refusal.
    pub fn evict(&self, pod: &str, dry_run: bool) -> Result<(), u16> {
        let pods = Api::<Pod>::namespaced(self.impatient_client.clone(), "default");
        let params = PostParams { dry_run, field_manager: None };
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        match RUNTIME
            .block_on(pods.create_subresource::<_, Value>("eviction", pod, &params, &eviction))
        {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) => Err(status.code),
            Err(error) => panic!("{error}"),
        }
    }

    /// Every write to a resource or an Event that the operator has attempted, as its verb and URI, from the audit log.
    pub fn operator_writes(&self) -> Vec<String> {
        let log = fs::read_to_string(self.directory.join("audit.log")).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.map(|entry| format!("{} {}", entry["verb"], entry["requestURI"])).collect()
    }
}

fn kubeconfig(directory: &Path, user: &str) -> PathBuf {
    directory.join(format!("{user}.kubeconfig"))
}

fn kubectl(directory: &Path) -> Command {
    let mut command = tools().command("kubectl", directory);
    command.env("KUBECONFIG", kubeconfig(directory, ADMIN)).env("PATH", search_path());
    command
}

/// `kubectl diff` runs the system's diff.
fn search_path() -> String {
    format!("{}:/usr/bin:/bin", tools().path("").display())
}

fn start_etcd(directory: &Path) -> (Process, String) {
    let [url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let mut command = tools().command("etcd", directory);
    command.args([
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=default={peer_url}"),
    ]);
    (Process::start(&mut command, directory.join("etcd.log")), url)
}

fn start_api_server(server: &Daemon, directory: &Path) {
    server.start("the API server is ready", || {
        output(kubectl(directory).args(["get", "--raw", "/readyz"])).is_ok()
    });
}

fn api_server(directory: &Path, etcd_url: &str) -> Daemon {
    let port = free_port();
    let token = format!("{:032x}", fastrand::u128(..));
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority": directory.join("certificates/apiserver.crt"),
    });
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "testbed", "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        "current-context": "testbed",
    });
    process::write(kubeconfig(directory, ADMIN), file.to_string());
    process::write(
        directory.join("tokens.csv"),
        format!("{token},{ADMIN},{ADMIN},system:masters\n"),
    );

    let resources = json!([{"group": "tablekeeper.dev"}, {"group": "events.k8s.io"}]);
    let writes = ["create", "update", "patch", "delete"];
    let audit = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseComplete"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": writes, "resources": resources}],
    });
    process::write(directory.join("audit.json"), audit.to_string());

    let key = ["ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", "accounts.key"];
    output(tools().command("openssl", directory).args(key)).expect("a signing key");

    let mut command = tools().command("kube-apiserver", directory);
    command.args([
        &format!("--etcd-servers={etcd_url}"),
        &format!("--secure-port={port}"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=certificates",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://testbed.invalid",
        "--service-cluster-ip-range=192.0.2.0/24",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--audit-policy-file=audit.json",
        "--audit-log-path=audit.log",
    ]);
    Daemon::new(command, directory.join("apiserver.log"))
}
