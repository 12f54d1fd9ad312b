//! One resource as the API server sends it, without what Tablekeeper never reads.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::api::ObjectMeta;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_transcode::transcode;

use super::{key::Key, kind::Kind};
use crate::api::annotation;

/// The specs, statuses and metadata of small resources each fit in this many bytes.
const USUAL_BYTES: usize = 1024;

/// The spec and the status stay JSON text. So a resource that does not decode holds up no other,
/// and the echo of our own write costs little.
#[derive(Clone, Debug, Deserialize)]
pub struct Received {
    #[serde(deserialize_with = "needed_metadata")]
    pub metadata: ObjectMeta,
    spec: Option<JsonText>,
    status: Option<JsonText>,
}

/// This is not serde_json's `RawValue`, which fails on a key that a user can give to a property.
#[derive(Clone, Debug)]
struct JsonText(Vec<u8>);

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut text = Vec::with_capacity(USUAL_BYTES);
        transcode(from, &mut serde_json::Serializer::new(&mut text)).map_err(Error::custom)?;
        Ok(Self(text))
    }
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

fn needed_metadata<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    let metadata = Metadata::deserialize(from)?;
    // Among the other annotations is kubectl's copy of the whole manifest.
    let mut ours = metadata.annotations.unwrap_or_default();
    ours.retain(|key, _| key.starts_with(annotation::PREFIX) || key == annotation::ARGO_TRACKING);
    Ok(ObjectMeta {
        name: metadata.name,
        namespace: metadata.namespace,
        uid: metadata.uid,
        resource_version: metadata.resource_version,
        generation: metadata.generation,
        creation_timestamp: metadata.creation_timestamp,
        deletion_timestamp: metadata.deletion_timestamp,
        annotations: (!ours.is_empty()).then_some(ours),
        finalizers: metadata.finalizers,
        owner_references: metadata.owner_references,
        ..ObjectMeta::default()
    })
}

impl Received {
    pub fn key(&self) -> Key {
        Key::of(&self.metadata)
    }

    /// The resource version. Within one kind, a later version has a greater number.
    pub fn version(&self) -> u64 {
        version_number(self.metadata.resource_version.as_deref())
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_status(&self) -> bool {
        self.status.is_some()
    }

    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let mut text = Vec::with_capacity(3 * USUAL_BYTES);
        text.extend(br#"{"metadata":"#);
        serde_json::to_writer(&mut text, &self.metadata)?;
        for (key, part) in [(r#","spec":"#, &self.spec), (r#","status":"#, &self.status)] {
            if let Some(JsonText(part)) = part {
                text.extend(key.as_bytes());
                text.extend(part);
            }
        }
        text.push(b'}');
        Ok(text)
    }

    pub fn decode<K: Kind>(&self) -> serde_json::Result<K> {
        serde_json::from_slice(&self.to_json()?)
    }

    /// Decodes only the fields of the spec that `T` has.
    pub fn part_of_spec<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.spec.as_ref()?.0).ok()
    }

    /// A hash of everything by which a user can ask for something. The status is no part of that.
    pub fn request_hash(&self) -> u64 {
        let ObjectMeta { uid, generation, finalizers, annotations, .. } = &self.metadata;
        let mut hasher = DefaultHasher::new();
        (uid, generation, finalizers, self.is_deleted()).hash(&mut hasher);
        for annotation in annotations.iter().flatten().filter(|it| it.0 != annotation::RECORD) {
            annotation.hash(&mut hasher);
        }
        hasher.finish()
    }
}

pub fn version_number(resource_version: Option<&str>) -> u64 {
    resource_version.and_then(|text| text.parse().ok()).unwrap_or_default()
}
