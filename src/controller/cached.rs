//! One object as the cache holds it: as compressed text, which is a fraction of its decoded size.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value};

use super::kubernetes::{Key, Kind, undecodable};
use crate::{api::annotation, model::Note};

/// Any object can be cached, so that one that does not decode holds up no other.
#[derive(Clone, Debug)]
pub struct Cached<K: Kind> {
    meta: ObjectMeta,
    text: Box<[u8]>,
    brief: Option<K::Brief>,
    intent: u64,
}

/// An object as the API server sends it.
#[derive(Deserialize)]
pub struct Sent {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

/// Without `managedFields`, which take longer to decode than all the rest.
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
    pub fn decode<K: Kind>(self) -> Result<K, Note> {
        let (meta, body) = self.split();
        assemble(K::deserialize(body), meta)
    }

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

fn assemble<K: Kind>(body: serde_json::Result<K>, meta: ObjectMeta) -> Result<K, Note> {
    let mut object = body.map_err(|error| undecodable::<K>(&meta, &error))?;
    *object.meta_mut() = meta;
    Ok(object)
}

impl<K: Kind> Cached<K> {
    pub fn key(&self) -> Key {
        Key::of(&self.meta)
    }

    pub fn decode(&self) -> Result<K, Note> {
        let text = lz4_flex::decompress_size_prepended(&self.text).map_err(Error::custom);
        assemble(text.and_then(|text| serde_json::from_slice(&text)), self.meta.clone())
    }

    /// `None` if it does not decode.
    pub fn brief(&self) -> Option<&K::Brief> {
        self.brief.as_ref()
    }

    /// Changes with everything that a user can ask for, and with a lock that another has written.
    pub fn intent(&self) -> u64 {
        self.intent
    }
}

impl<'de, K: Kind> Deserialize<'de> for Cached<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ((mut meta, body), mut intent) =
            (Sent::deserialize(deserializer)?.split(), DefaultHasher::new());
        (&meta.uid, meta.generation, &meta.finalizers).hash(&mut intent);
        let asked = meta.annotations.iter().flatten().filter(|(key, _)| *key != annotation::RECORD);
        asked.for_each(|pair| pair.hash(&mut intent));
        // Among the others is kubectl's copy of the whole manifest.
        meta.annotations = meta.annotations.and_then(|mut all| {
            all.retain(|key, _| key.starts_with(annotation::PREFIX));
            (!all.is_empty()).then_some(all)
        });
        let text = serde_json::to_vec(&body).map_err(Error::custom)?;
        // A copy, since a buffer that is shrunk leaves a hole behind it.
        let text = lz4_flex::compress_prepend_size(&text).as_slice().into();
        let mut cached = Self { meta, text, brief: None, intent: 0 };
        let object = assemble(K::deserialize(body), cached.meta.clone()).ok();
        (cached.meta.deletion_timestamp.is_some(), object.as_ref().map(Kind::holder))
            .hash(&mut intent);
        (cached.brief, cached.intent) = (object.map(Kind::into_brief), intent.finish());
        Ok(cached)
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
