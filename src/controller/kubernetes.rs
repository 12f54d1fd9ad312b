//! Calls to the API server. Each has a deadline, and each write is conditional on the version that
//! the writer read, so that a stale cache or a second operator loses.

use std::{fmt, time::Duration};

use k8s_openapi::{
    NamespaceResourceScope,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams,
        Preconditions,
    },
    core::{DeserializeGuard, error_boundary::InvalidObject},
    runtime::{controller::Action, reflector::ObjectRef},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{context::Context, events};
use crate::{
    api::{AlterJob, Conditions, Engine, FINALIZER, Table, Verdict},
    model::{Note, Reason},
};

const DEADLINE: Duration = Duration::from_secs(15);

/// One of our resources.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + CustomResourceExt
    + Clone
    + fmt::Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// The job that has locked it.
    fn holder(&self) -> Option<&String> {
        None
    }
}

impl Kind for Engine {}
impl Kind for AlterJob {}

impl Kind for Table {
    fn holder(&self) -> Option<&String> {
        self.status.as_ref()?.active_job.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
        }
    }

    /// Whether an object could have these names. Others must not go into a URL.
    pub fn is_valid(&self) -> bool {
        [&self.namespace, &self.name].iter().all(|name| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        })
    }

    pub fn reference<K: Kind>(&self) -> ObjectRef<DeserializeGuard<K>> {
        ObjectRef::new(&self.name).within(&self.namespace)
    }

    fn api<K: Kind>(&self, client: &Client) -> Api<DeserializeGuard<K>> {
        Api::namespaced(client.clone(), &self.namespace)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// `what` completes "cannot ...".
pub async fn call<T>(
    what: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Note> {
    let failed =
        |why: &dyn fmt::Display| Reason::KubernetesError.because(format!("cannot {what}: {why}"));
    match timeout(DEADLINE, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) if status.is_conflict() => Err(Reason::Outdated
            .because(format!("cannot {what}: the resource has changed since it was read"))),
        Ok(Err(kube::Error::Api(status))) => Err(failed(&status.message)),
        Ok(Err(error)) => Err(failed(&error)),
        Err(_) => Err(failed(&"the API server did not answer")),
    }
}

/// Reads past the cache. `None` only if the API server says that there is no such object.
pub async fn fetch<K: Kind>(client: &Client, key: &Key) -> Result<Option<Result<K, Note>>, Note> {
    let object =
        call(&format!("read {} {key}", K::kind(&())), key.api::<K>(client).get_opt(&key.name))
            .await?;
    Ok(object.map(|guard| guard.0.map_err(|object| undecodable::<K>(&object))))
}

/// The object as it is now, unless it is gone or has been created again.
pub async fn refresh<K: Kind>(client: &Client, cached: &K) -> Result<Option<K>, Note> {
    let live = fetch::<K>(client, &Key::of(cached.meta())).await?.transpose()?;
    Ok(live.filter(|live| live.meta().uid == cached.meta().uid))
}

/// Replaces the whole status, and moves `meta` on to the new version.
pub async fn write_status<K: Kind>(
    client: &Client,
    meta: &mut ObjectMeta,
    status: &impl Serialize,
) -> Result<(), Note> {
    let (key, patch) = (Key::of(meta), conditional(meta, "/status", json!(status))?);
    let (api, params) = (key.api::<K>(client), params());
    let written = call("write the status", api.patch_status(&key.name, &params, &patch)).await?;
    meta.resource_version.clone_from(&written.meta().resource_version);
    Ok(())
}

/// Returns whether it was made. If not, an object has that name already.
pub async fn create<K: Kind>(
    client: &Client,
    namespace: &str,
    manifest: &Value,
) -> Result<bool, Note> {
    let object = serde_json::from_value(manifest.clone())
        .map_err(|error| Reason::KubernetesError.because(error))?;
    let api = Api::<DynamicObject>::namespaced_with(
        client.clone(),
        namespace,
        &ApiResource::erase::<K>(&()),
    );
    let created = async {
        match api
            .create(&PostParams { field_manager: params().field_manager, dry_run: false }, &object)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            created => created.map(|_| true),
        }
    };
    call(&format!("create {}", K::kind(&())), created).await
}

/// Deletes that version of the object, and no later one.
pub async fn delete<K: Kind>(client: &Client, meta: &ObjectMeta) -> Result<(), Note> {
    let (key, uid, resource_version) =
        (Key::of(meta), meta.uid.clone(), meta.resource_version.clone());
    let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
    let deleted = async {
        match key.api::<K>(client).delete(&key.name, &params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(|_| ()),
        }
    };
    call(&format!("delete {} {key}", K::kind(&())), deleted).await
}

pub fn has_finalizer(meta: &ObjectMeta) -> bool {
    meta.finalizers.iter().flatten().any(|name| name == FINALIZER)
}

/// Writes nothing if the finalizer already is as `held` says.
pub async fn set_finalizer<K: Kind>(
    client: &Client,
    meta: &mut ObjectMeta,
    held: bool,
) -> Result<(), Note> {
    if has_finalizer(meta) == held {
        return Ok(());
    }
    let others = meta.finalizers.iter().flatten().filter(|name| *name != FINALIZER).cloned();
    let finalizers: Vec<String> = others.chain(held.then(|| FINALIZER.into())).collect();
    let (key, patch) =
        (Key::of(meta), conditional(meta, "/metadata/finalizers", json!(finalizers))?);
    let written =
        call("set the finalizer", key.api::<K>(client).patch(&key.name, &params(), &patch)).await?;
    meta.resource_version.clone_from(&written.meta().resource_version);
    meta.finalizers = Some(finalizers);
    Ok(())
}

fn conditional(meta: &ObjectMeta, path: &str, value: Value) -> Result<Patch<()>, Note> {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version},
        {"op": "add", "path": path, "value": value},
    ]);
    serde_json::from_value(operations)
        .map(Patch::Json)
        .map_err(|error| Reason::KubernetesError.because(error))
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(env!("CARGO_PKG_NAME").into()), ..PatchParams::default() }
}

pub fn undecodable<K: Kind>(object: &InvalidObject) -> Note {
    let (kind, key) = (K::kind(&()), Key::of(&object.metadata));
    Reason::Undecodable.because(format!("this release cannot read {kind} {key}: {}", object.error))
}

/// Stalls an object that does not decode. The rest of its status, ledger included, is kept.
pub(super) async fn report_undecodable<K: Kind>(
    context: &Context,
    object: &InvalidObject,
) -> Result<Action, Note> {
    let (meta, verdict) = (&object.metadata, Verdict::Stalled(undecodable::<K>(object)));
    let (key, generation, mut conditions) =
        (Key::of(meta), meta.generation.unwrap_or_default(), Conditions::default());
    conditions.conclude(&verdict, generation, context.ambient.now());
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": meta.resource_version},
        "status": {"observedGeneration": generation, "conditions": conditions},
    }));
    call(
        "write the status",
        key.api::<K>(&context.client).patch_status(&key.name, &params(), &patch),
    )
    .await?;
    events::verdict::<K>(context, meta, &verdict).await;
    Ok(Action::await_change())
}

/// Deleting a CRD deletes every resource of its kind, and nobody means that as a drop.
pub async fn crd_is_being_removed<K: Kind>(client: &Client) -> Result<bool, Note> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let crd =
        call(&format!("read CRD {}", K::crd_name()), crds.get_metadata_opt(K::crd_name())).await?;
    Ok(crd.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()))
}
