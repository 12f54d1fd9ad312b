//! Calls to the API server.
//!
//! Each call has a deadline. Each write is conditional on the version that the writer read, so an
//! operator with a stale cache, or a second operator, loses.

use std::time::Duration;

use k8s_openapi::{
    api::events::v1::Event,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, GetParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{error::KubeError, key::Key, kind::Kind, received::Received};
use crate::api::{FINALIZER, annotation};

pub(super) const DEADLINE: Duration = Duration::from_secs(15);
const FIELD_MANAGER: &str = env!("CARGO_PKG_NAME");

/// A request, or why it could not be built.
type Built = Result<axum::http::Request<Vec<u8>>, request::Error>;

/// Runs one request with a deadline. `what` completes the sentence "cannot ...".
pub async fn call<T>(
    what: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, KubeError> {
    match timeout(DEADLINE, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) if status.is_conflict() => {
            Err(KubeError::Conflict { what: what.into() })
        }
        Ok(Err(cause)) => Err(KubeError::Failed { what: what.into(), cause: cause.into() }),
        Err(_) => Err(KubeError::TimedOut { what: what.into() }),
    }
}

/// Reads past any cache. Returns `None` only if there is no such resource.
pub async fn get<K: Kind>(client: &Client, key: &Key) -> Result<Option<Received>, KubeError> {
    // Users write these names, and they go into a URL.
    if !key.is_valid() {
        return Ok(None);
    }
    let request = request_for::<K>(&key.namespace).get(&key.name, &GetParams::default());
    let found = async {
        match send(client, request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    };
    call(&format!("read {} {key}", K::NAME), found).await
}

/// Replaces the whole status.
pub async fn write_status<K: Kind>(
    client: &Client,
    meta: &ObjectMeta,
    status: &K::Status,
) -> Result<Received, KubeError> {
    let operations = (
        Operation {
            op: "replace",
            path: "/metadata/resourceVersion",
            value: &meta.resource_version,
        },
        Operation { op: "add", path: "/status", value: status },
    );
    // kube's JSON patch takes only untyped values, so the body is put in afterwards.
    let request = status_request::<K>(meta, &Patch::Json(json_patch::Patch::default()));
    let request = request.and_then(|mut request| {
        *request.body_mut() = to_body(&operations)?;
        Ok(request)
    });
    call("write the status", send(client, request)).await
}

/// One step of a JSON patch.
#[derive(Serialize)]
struct Operation<T> {
    op: &'static str,
    path: &'static str,
    value: T,
}

/// Merges `fields` into the status, and leaves the rest of it as it is.
pub async fn merge_status<K: Kind>(
    client: &Client,
    meta: &ObjectMeta,
    fields: Value,
) -> Result<Received, KubeError> {
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": meta.resource_version}, "status": fields}),
    );
    call("write the status", send(client, status_request::<K>(meta, &patch))).await
}

fn status_request<K: Kind>(meta: &ObjectMeta, patch: &Patch<Value>) -> Built {
    let key = Key::of(meta);
    request_for::<K>(&key.namespace).patch_subresource("status", &key.name, &params(), patch)
}

/// Adds or removes our finalizer, and sets or removes the record annotation, in one write.
pub async fn write_metadata<K: Kind>(
    client: &Client,
    meta: &ObjectMeta,
    has_finalizer: bool,
    record: Option<&str>,
) -> Result<Received, KubeError> {
    let mut finalizers = meta.finalizers.clone().unwrap_or_default();
    finalizers.retain(|name| name != FINALIZER);
    if has_finalizer {
        finalizers.push(FINALIZER.into());
    }
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": meta.resource_version,
        "finalizers": finalizers,
        "annotations": {annotation::RECORD: record},
    }}));
    let key = Key::of(meta);
    let request = request_for::<K>(&key.namespace).patch(&key.name, &params(), &patch);
    call("write the metadata", send(client, request)).await
}

/// Returns `None` if a resource has that name already.
pub async fn create<K: Kind>(
    client: &Client,
    namespace: &str,
    manifest: &Value,
) -> Result<Option<Received>, KubeError> {
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
    let request = request_for::<K>(namespace).create(&params, manifest.to_string().into());
    let created = async {
        match send(client, request).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(None),
            created => created.map(Some),
        }
    };
    call(&format!("create {}", K::NAME), created).await
}

pub(super) async fn create_event(client: &Client, event: &Event) -> Result<(), KubeError> {
    let events = Request::new(Event::url_path(&(), event.metadata.namespace.as_deref()));
    let request = to_body(event).and_then(|body| events.create(&PostParams::default(), body));
    call("write an Event", send::<IgnoredAny>(client, request)).await.map(|_| ())
}

/// Deletes that version of the resource, and no later one.
pub async fn delete<K: Kind>(client: &Client, meta: &ObjectMeta) -> Result<(), KubeError> {
    let key = Key::of(meta);
    let preconditions =
        Preconditions { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() };
    let request = request_for::<K>(&key.namespace)
        .delete(&key.name, &DeleteParams::default().preconditions(preconditions));
    match call(&format!("delete {} {key}", K::NAME), send::<IgnoredAny>(client, request)).await {
        Err(error) if error.code() == Some(404) => Ok(()),
        deleted => deleted.map(|_| ()),
    }
}

/// Deleting a CRD deletes every resource of its kind, and nobody means that as a drop.
pub async fn is_crd_being_removed<K: Kind>(client: &Client) -> Result<bool, KubeError> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let crd =
        call(&format!("read CRD {}", K::crd_name()), crds.get_metadata_opt(K::crd_name())).await?;
    Ok(crd.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()))
}

fn request_for<K: Kind>(namespace: &str) -> Request {
    Request::new(K::url_path(&(), Some(namespace)))
}

pub(super) async fn send<T: DeserializeOwned>(client: &Client, request: Built) -> kube::Result<T> {
    client.request(request.map_err(kube::Error::BuildRequest)?).await
}

fn to_body(value: &impl Serialize) -> Result<Vec<u8>, request::Error> {
    serde_json::to_vec(value).map_err(request::Error::SerializeBody)
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}
