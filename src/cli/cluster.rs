//! Connects a command to Kubernetes, with the same flags as kubectl, and reads and patches
//! resources there.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use kube::{
    Api, Client, Config,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::DeserializeGuard,
};
use serde_json::{Value, json};

use super::screen;
use crate::{
    api::{AlterJob, Table},
    controller::runtime::{Key, Kind, KubeError, client, undecodable},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const MOST_EDITS: usize = 10;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Kubernetes")]
pub struct ClusterFlags {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// A connection to Kubernetes, with the namespace that the command works in.
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    address: String,
    flags: ClusterFlags,
    /// The namespace of a command that names none.
    default_namespace: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{why} (at {address})")]
struct FailedCall {
    why: KubeError,
    address: String,
}

impl ClusterFlags {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let mut config =
            self.config().await.map_err(|error| anyhow!("found no Kubernetes cluster: {error}"))?;
        config.connect_timeout = Some(CONNECT_DEADLINE);
        // The client's own retries could send an eviction long after the scan that proved it safe.
        config.default_retry = false;
        let address = config.cluster_url.to_string();
        let default_namespace = config.default_namespace.clone();
        let namespace = self.namespace.clone().unwrap_or(default_namespace.clone());
        let client = config.try_into()?;
        let cluster =
            Cluster { client, namespace, address, flags: self.clone(), default_namespace };
        // Making a key checks that the namespace is a valid name.
        cluster.key("any")?;
        Ok(cluster)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(file), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

impl Cluster {
    /// Parses `namespace/name`, or a bare name in the command's namespace.
    pub fn key(&self, name: &str) -> anyhow::Result<Key> {
        let (namespace, name) = name.split_once('/').unwrap_or((&self.namespace, name));
        let key = Key::new(namespace, name);
        if !key.is_valid() {
            bail!("no resource can be named {name:?} in namespace {namespace:?}");
        }
        Ok(key)
    }

    /// Writes a command for the user to paste, with the flags by which it reaches the same resource.
    pub fn command(&self, verb: &str, kind: &str, key: &Key) -> String {
        let ClusterFlags { context, kubeconfig, .. } = &self.flags;
        let namespace = Some(key.namespace.to_string()).filter(|it| *it != self.default_namespace);
        let flags = [
            ("--namespace", namespace),
            ("--context", context.clone()),
            ("--kubeconfig", kubeconfig.as_ref().map(|file| file.display().to_string())),
        ];
        let written = flags.into_iter().filter_map(|(flag, value)| {
            Some(format!(" {flag} {}", shlex::try_quote(&value?).ok()?))
        });
        format!("tablekeeper {verb} {kind}/{}{}", key.name, String::from_iter(written))
    }

    pub async fn find<K: Kind>(&self, key: &Key) -> anyhow::Result<Option<K>> {
        let api = Api::<DeserializeGuard<K>>::namespaced(self.client.clone(), &key.namespace);
        let read = client::call(&format!("read {} {key}", K::NAME), api.get_opt(&key.name)).await;
        let Some(found) = read.map_err(|why| self.with_address(why))? else { return Ok(None) };
        Ok(Some(found.0.map_err(|object| undecodable::<K>(key, &object))?))
    }

    pub async fn get<K: Kind>(&self, key: &Key) -> anyhow::Result<K> {
        self.find(key).await?.with_context(|| format!("{} {key} does not exist", K::kind(&())))
    }

    /// Lists one namespace, or all of them if `namespace` is `None`. A resource that does not
    /// decode is left out with a warning.
    pub async fn list<K: Kind>(&self, namespace: Option<&str>) -> anyhow::Result<Vec<K>> {
        self.list_selected(namespace, None).await
    }

    /// Does what [`Self::list`] does, for the resources that a label selector matches.
    pub async fn list_selected<K: Kind>(
        &self,
        namespace: Option<&str>,
        selector: Option<&str>,
    ) -> anyhow::Result<Vec<K>> {
        let api: Api<DeserializeGuard<K>> = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let what = format!("list {}", K::plural(&()));
        let params =
            ListParams { label_selector: selector.map(String::from), ..ListParams::default() };
        let listed =
            client::call(&what, api.list(&params)).await.map_err(|why| self.with_address(why))?;
        let mut decoded = Vec::new();
        for object in listed {
            match object.0 {
                Ok(resource) => decoded.push(resource),
                Err(invalid) => {
                    screen::warn(undecodable::<K>(&Key::of(&invalid.metadata), &invalid))
                }
            }
        }
        Ok(decoded)
    }

    pub fn scope(&self, all_namespaces: bool) -> Option<&str> {
        (!all_namespaces).then_some(&self.namespace)
    }

    /// Returns the AlterJobs that name `table`, oldest first.
    pub async fn jobs_of(&self, table: &Table) -> anyhow::Result<Vec<AlterJob>> {
        let Key { namespace, name } = Key::of(&table.metadata);
        let mut jobs: Vec<AlterJob> = self.list(Some(&namespace)).await?;
        jobs.retain(|job| job.spec.table_ref.name == *name);
        jobs.sort_by_key(|job| job.metadata.creation_timestamp.clone());
        Ok(jobs)
    }

    /// Merges `value` into one top-level field of a resource. The patch carries the uid, so it
    /// cannot change a later resource of the same name.
    pub async fn patch<K: Kind>(
        &self,
        meta: &ObjectMeta,
        field: &str,
        value: Value,
    ) -> anyhow::Result<K> {
        let mut patch = json!({"metadata": {"uid": meta.uid}});
        json_patch::merge(&mut patch, &json!({field: value}));
        self.merge(&Key::of(meta), patch).await
    }

    /// Merges what `edit` makes of a resource into its spec. If the resource changes in between,
    /// it is read again, so that nobody else's edit is lost.
    pub async fn edit_spec<K: Kind>(
        &self,
        key: &Key,
        edit: impl Fn(&K) -> Value,
    ) -> anyhow::Result<K> {
        let mut attempts = 1;
        loop {
            let resource: K = self.get(key).await?;
            let version = json!({"resourceVersion": resource.meta().resource_version});
            let written =
                self.merge(key, json!({"metadata": version, "spec": edit(&resource)})).await;
            let failure = written.as_ref().err().and_then(|it| it.downcast_ref::<FailedCall>());
            if attempts == MOST_EDITS || !failure.is_some_and(|call| call.why.is_conflict()) {
                return written;
            }
            attempts += 1;
        }
    }

    async fn merge<K: Kind>(&self, key: &Key, patch: Value) -> anyhow::Result<K> {
        let api = Api::<K>::namespaced(self.client.clone(), &key.namespace);
        let what = format!("change {} {key}", K::kind(&()));
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        client::call(&what, api.patch(&key.name, &params, &patch))
            .await
            .map_err(|why| self.with_address(why))
    }

    /// Whether one of these calls failed for lack of a right.
    pub fn is_forbidden(error: &anyhow::Error) -> bool {
        error.downcast_ref::<FailedCall>().is_some_and(|call| call.why.code() == Some(403))
    }

    fn with_address(&self, why: KubeError) -> anyhow::Error {
        FailedCall { why, address: self.address.clone() }.into()
    }
}

/// Splits an argument such as `table/orders` into a kind and a name. The kind is `Table`,
/// `AlterJob` or `Engine`, and is `default` if the argument names none.
pub fn split_kind<'a>(
    argument: &'a str,
    default: &'static str,
) -> anyhow::Result<(&'static str, &'a str)> {
    let Some((kind, name)) = argument.split_once('/') else { return Ok((default, argument)) };
    match kind.to_lowercase().trim_end_matches(".tablekeeper.dev").trim_end_matches('s') {
        "table" => Ok(("Table", name)),
        "job" | "alterjob" => Ok(("AlterJob", name)),
        "engine" => Ok(("Engine", name)),
        _ => bail!("{kind:?} is not table, job or engine"),
    }
}
