//! Calls to the API server. Each has a deadline, and each write is conditional on the version that
//! the writer read, so that a stale cache or a second operator loses.

use std::{fmt, time::Duration};

use json_patch::{AddOperation, PatchOperation, ReplaceOperation, jsonptr::PointerBuf};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{DeleteParams, GetParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
    runtime::{controller::Action, reflector::ObjectRef},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::time::timeout;

pub use super::kinds::Kind;
use super::{
    cached::{Cached, Sent},
    context::Context,
    events,
};
use crate::{
    api::{Conditions, FINALIZER, Verdict, annotation},
    model::{Note, Reason},
};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

    pub fn reference<K: Kind>(&self) -> ObjectRef<Cached<K>> {
        ObjectRef::new(&self.name).within(&self.namespace)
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

/// Begins a request for the objects of one kind in one namespace.
fn to<K: Kind>(namespace: &str) -> Request {
    Request::new(K::url_path(&(), Some(namespace)))
}

/// Decodes only as much of the reply as `T` asks for.
async fn send<T: DeserializeOwned>(
    client: &Client,
    request: Result<axum::http::Request<Vec<u8>>, request::Error>,
) -> kube::Result<T> {
    client.request(request.map_err(kube::Error::BuildRequest)?).await
}

/// Reads past the cache. `None` only if the API server says that there is no such object.
pub async fn fetch<K: Kind>(client: &Client, key: &Key) -> Result<Option<Result<K, Note>>, Note> {
    let read = async {
        match send(client, to::<K>(&key.namespace).get(&key.name, &GetParams::default())).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            read => read.map(Some),
        }
    };
    Ok(call(&format!("read {} {key}", K::kind(&())), read).await?.map(Sent::decode))
}

/// The object as it is now, unless it is gone or has been created again.
pub async fn refresh<K: Kind>(client: &Client, cached: &ObjectMeta) -> Result<Option<K>, Note> {
    let live = fetch::<K>(client, &Key::of(cached)).await?.transpose()?;
    Ok(live.filter(|live| live.meta().uid == cached.uid))
}

/// Replaces the whole status, and moves `meta` on to the new version.
pub async fn write_status<K: Kind>(
    client: &Client,
    meta: &mut ObjectMeta,
    status: &impl Serialize,
) -> Result<(), Note> {
    let (Key { namespace, name }, patch) =
        (Key::of(meta), conditional(meta, &["status"], json!(status)));
    let request = to::<K>(&namespace).patch_subresource("status", &name, &params(), &patch);
    call("write the status", send::<Written>(client, request)).await?.advance(meta);
    Ok(())
}

/// Returns whether it was made. If not, an object has that name already.
pub async fn create<K: Kind>(
    client: &Client,
    namespace: &str,
    manifest: &Value,
) -> Result<bool, Note> {
    let params = PostParams { field_manager: params().field_manager, dry_run: false };
    let created = async {
        match send::<IgnoredAny>(
            client,
            to::<K>(namespace).create(&params, manifest.to_string().into()),
        )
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
        match send::<IgnoredAny>(client, to::<K>(&key.namespace).delete(&key.name, &params)).await {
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
        (Key::of(meta), conditional(meta, &["metadata", "finalizers"], json!(finalizers)));
    let request = to::<K>(&key.namespace).patch(&key.name, &params(), &patch);
    call("set the finalizer", send::<Written>(client, request)).await?.advance(meta);
    meta.finalizers = Some(finalizers);
    Ok(())
}

/// Sets or removes the annotation that outlives the status, unless it already is so.
pub async fn write_record<K: Kind>(
    client: &Client,
    meta: &mut ObjectMeta,
    record: Option<String>,
) -> Result<(), Note> {
    let annotations = meta.annotations.get_or_insert_default();
    if annotations.get(annotation::RECORD) == record.as_ref() {
        return Ok(());
    }
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": meta.resource_version,
        "annotations": {annotation::RECORD: record},
    }}));
    let key = Key::of(meta);
    let request = to::<K>(&key.namespace).patch(&key.name, &params(), &patch);
    call("write the record", send::<Written>(client, request)).await?.advance(meta);
    let annotations = meta.annotations.get_or_insert_default();
    annotations.remove(annotation::RECORD);
    annotations.extend(record.map(|text| (annotation::RECORD.into(), text)));
    Ok(())
}

fn conditional(meta: &ObjectMeta, path: &[&str], value: Value) -> Patch<()> {
    let version = PointerBuf::from_tokens(["metadata", "resourceVersion"]);
    Patch::Json(json_patch::Patch(vec![
        PatchOperation::Replace(ReplaceOperation {
            path: version,
            value: json!(meta.resource_version),
        }),
        PatchOperation::Add(AddOperation {
            path: PointerBuf::from_tokens(path.iter().copied()),
            value,
        }),
    ]))
}

#[derive(Deserialize)]
struct Written {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: Option<String>,
}

impl Written {
    fn advance(self, meta: &mut ObjectMeta) {
        meta.resource_version = self.metadata.resource_version;
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(env!("CARGO_PKG_NAME").into()), ..PatchParams::default() }
}

pub fn undecodable<K: Kind>(meta: &ObjectMeta, why: &dyn fmt::Display) -> Note {
    let (kind, key) = (K::kind(&()), Key::of(meta));
    Reason::Undecodable.because(format!("this release cannot read {kind} {key}: {why}"))
}

/// Stalls an object that does not decode. The rest of its status, ledger included, is kept.
pub(super) async fn report_undecodable<K: Kind>(
    context: &Context,
    meta: &ObjectMeta,
    why: Note,
) -> Result<Action, Note> {
    let verdict = Verdict::Stalled(why);
    let (key, generation, mut conditions) =
        (Key::of(meta), meta.generation.unwrap_or_default(), Conditions::default());
    conditions.conclude(&verdict, generation, context.ambient.now());
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": meta.resource_version},
        "status": {"observedGeneration": generation, "conditions": conditions},
    }));
    let request = to::<K>(&key.namespace).patch_subresource("status", &key.name, &params(), &patch);
    call("write the status", send::<IgnoredAny>(&context.client, request)).await?;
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
