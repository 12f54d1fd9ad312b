//! One resource as the store holds it.
//!
//! To save memory, it is kept as compressed JSON, with a few fields decoded for lookups. A
//! reconcile decodes the one resource that it works on. docs/performance.md has the measurement.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{Resource, api::ObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Map, Value};

use super::{key::Key, kind::Kind};
use crate::{
    api::annotation,
    status::{Reason, StatusMessage},
};

/// Any object can be cached, so that one that does not decode holds up no other.
#[derive(Clone, Debug)]
pub struct Cached<K: Kind> {
    meta: ObjectMeta,
    text: Box<[u8]>,
    summary: Option<K::Summary>,
}

/// An object as the API server sends it.
#[derive(Deserialize)]
struct Sent {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

/// The metadata without `managedFields`, which take longer to decode than all the rest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl Sent {
    fn split(self) -> (ObjectMeta, Value) {
        let Self { metadata, spec, status } = self;
        let meta = ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp,
            deletion_timestamp: metadata.deletion_timestamp,
            annotations: metadata.annotations,
            finalizers: metadata.finalizers,
            owner_references: metadata.owner_references,
            ..ObjectMeta::default()
        };
        let parts = [("metadata", Map::new().into()), ("spec", spec), ("status", status)];
        (meta, Value::from_iter(parts))
    }
}

/// The message for a resource that this release cannot decode.
pub fn undecodable<K: Kind>(meta: &ObjectMeta, why: &dyn fmt::Display) -> StatusMessage {
    Reason::Undecodable.because(format!(
        "this release cannot read {} {}: {why}",
        K::NAME,
        Key::of(meta)
    ))
}

impl<K: Kind> Cached<K> {
    pub fn key(&self) -> Key {
        Key::of(&self.meta)
    }

    pub fn decode(&self) -> Result<K, StatusMessage> {
        let mut object: K =
            self.decode_as().map_err(|error| undecodable::<K>(&self.meta, &error))?;
        object.meta_mut().clone_from(&self.meta);
        Ok(object)
    }

    /// One field of the spec, which can be read even if the resource as a whole does not decode.
    pub fn spec_field(&self, name: &str) -> Option<Value> {
        self.decode_as::<Value>().ok()?.get("spec")?.get(name).cloned()
    }

    fn decode_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let text = lz4_flex::decompress_size_prepended(&self.text).map_err(Error::custom)?;
        serde_json::from_slice(&text)
    }

    /// Returns `None` if the resource does not decode.
    pub fn summary(&self) -> Option<&K::Summary> {
        self.summary.as_ref()
    }

    pub fn is_deleted(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    /// The resource version. Within one kind, a later version has a greater number.
    pub fn version(&self) -> u64 {
        self.meta.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default()
    }

    /// Whether the two differ in anything that a user can ask for, and not only in their status.
    pub fn asks_other_than(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.meta, &other.meta);
        ours.uid != theirs.uid
            || ours.generation != theirs.generation
            || ours.deletion_timestamp != theirs.deletion_timestamp
            || ours.finalizers != theirs.finalizers
            || self.requests().ne(other.requests())
    }

    fn requests(&self) -> impl Iterator<Item = (&String, &String)> {
        self.meta.annotations.iter().flatten().filter(|(key, _)| *key != annotation::RECORD)
    }
}

impl<'de, K: Kind> Deserialize<'de> for Cached<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut meta, body) = Sent::deserialize(deserializer)?.split();
        // Among the other annotations is kubectl's copy of the whole manifest.
        meta.annotations = meta.annotations.and_then(|mut all| {
            all.retain(|key, _| {
                key.starts_with(annotation::PREFIX) || key == annotation::ARGO_TRACKING
            });
            (!all.is_empty()).then_some(all)
        });
        let text = serde_json::to_vec(&body).map_err(Error::custom)?;
        // The result is copied, since a buffer that is shrunk leaves a hole behind it.
        let text = lz4_flex::compress_prepend_size(&text).as_slice().into();
        let summary = K::deserialize(body).ok().map(|mut object| {
            object.meta_mut().clone_from(&meta);
            object.into_summary()
        });
        Ok(Self { meta, text, summary })
    }
}

impl<K: Kind> Resource for Cached<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
