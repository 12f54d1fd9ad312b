//! One resource as the store holds it.
//!
//! To save memory, it is kept as compressed JSON, with a few fields decoded for lookups. A
//! reconcile decodes the one resource that it works on. docs/performance.md has the measurement.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde::de::{DeserializeOwned, Error};

use super::{
    key::Key,
    kind::{Kind, has_finalizer},
    received::Received,
};
use crate::status::{Reason, StatusMessage};

/// Every compression reads the whole dictionary, so a large resource gives only its end, which has
/// the status.
const LONGEST_DICTIONARY: usize = 4096;

#[derive(Clone, Debug)]
pub struct Cached<K: Kind> {
    key: Key,
    uid: Option<String>,
    version: u64,
    request_hash: u64,
    is_deleted: bool,
    has_finalizer: bool,
    text: Box<[u8]>,
    dictionary: Arc<[u8]>,
    summary: Option<K::Summary>,
}

/// The resources of one kind are much alike, so all are compressed against the first that has a
/// status.
#[derive(Default)]
pub struct Dictionary(OnceLock<Arc<[u8]>>);

impl Dictionary {
    fn for_text(&self, text: &[u8], has_status: bool) -> Arc<[u8]> {
        if has_status && let Some(end) = text.rchunks(LONGEST_DICTIONARY).next() {
            self.0.get_or_init(|| end.into());
        }
        self.0.get().cloned().unwrap_or_default()
    }
}

/// The message for a resource that this release cannot decode.
pub fn undecodable<K: Kind>(key: &Key, why: &dyn fmt::Display) -> StatusMessage {
    Reason::Undecodable.because(format!("this release cannot read {} {key}: {why}", K::NAME))
}

impl<K: Kind> Cached<K> {
    pub fn new(key: Key, object: &Received, dictionary: &Dictionary) -> Self {
        // What was read from JSON can always be written as JSON.
        let text = object.to_json().unwrap_or_default();
        let dictionary = dictionary.for_text(&text, object.has_status());
        Self {
            key,
            uid: object.metadata.uid.clone(),
            version: object.version(),
            request_hash: object.request_hash(),
            is_deleted: object.is_deleted(),
            has_finalizer: has_finalizer(&object.metadata),
            // The result is copied, since a buffer that is shrunk leaves a hole behind it.
            text: compress_prepend_size_with_dict(&text, &dictionary).as_slice().into(),
            dictionary,
            summary: serde_json::from_slice(&text).ok().map(K::into_summary),
        }
    }

    pub(super) fn with_version(&self, version: u64) -> Self {
        Self { version, ..self.clone() }
    }

    pub fn key(&self) -> Key {
        self.key.clone()
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// The resource version. Within one kind, a later version has a greater number.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted
    }

    pub fn has_finalizer(&self) -> bool {
        self.has_finalizer
    }

    /// Returns `None` if the resource does not decode.
    pub fn summary(&self) -> Option<&K::Summary> {
        self.summary.as_ref()
    }

    /// Whether the two differ in anything that a user can ask for, and not only in their status.
    pub fn asks_other_than(&self, other: &Self) -> bool {
        self.request_hash != other.request_hash
    }

    pub fn decode(&self) -> Result<K, StatusMessage> {
        self.decode_as().map_err(|error| undecodable::<K>(&self.key, &error))
    }

    /// The resource as it was received, which can be read even if it does not decode.
    pub fn untyped(&self) -> Option<Received> {
        self.decode_as().ok()
    }

    fn decode_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let text = decompress_size_prepended_with_dict(&self.text, &self.dictionary);
        serde_json::from_slice(&text.map_err(Error::custom)?)
    }
}
