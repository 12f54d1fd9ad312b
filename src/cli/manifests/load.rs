//! Picks our resources out of each file, checks them as the API server would, and decodes them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::bail;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::problem::{Problem, Problems, Source};
use crate::{
    api::{API_VERSION, AlterJob, Engine, Table},
    manifest::{
        self, Admission, FieldError, FieldErrors, ReadError, Reader, Resource, guess,
        limits::{FILE_KEPT_BYTES, KEPT_BYTES, MIB},
    },
};

/// An `apiVersion` within this many edits of ours is taken for a mistyped one.
const MOST_TYPOS: usize = 3;

/// These are the resources that the API server would take, and the problems of the others.
#[derive(Default)]
pub struct Manifests {
    pub engines: Vec<Manifest<Engine>>,
    pub tables: Vec<Manifest<Table>>,
    pub jobs: Vec<Manifest<AlterJob>>,
    pub problems: Problems,
}

pub struct Manifest<K> {
    pub resource: K,
    pub source: Source,
}

impl Manifests {
    pub fn count(&self) -> usize {
        self.engines.len() + self.tables.len() + self.jobs.len()
    }
}

/// A `Loader` gathers the manifests of one file after another.
pub struct Loader {
    pub manifests: Manifests,
    admission: Admission,
    /// This map gives the first declaration of each kind, namespace and name.
    declared: HashMap<String, Source>,
    /// This is an estimate of the memory that the resources so far and the current file take.
    kept_bytes: usize,
    /// This is the part of `kept_bytes` that the earlier files take.
    kept_by_earlier_files: usize,
}

impl Loader {
    pub fn new() -> Self {
        Self {
            manifests: Manifests::default(),
            admission: Admission::new(),
            declared: HashMap::new(),
            kept_bytes: 0,
            kept_by_earlier_files: 0,
        }
    }

    /// Fails only if the files no longer fit in memory. Any other fault is added to the problems.
    pub fn add_file(&mut self, file: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.kept_by_earlier_files = self.kept_bytes;
        let file_bytes = bytes.len();
        self.reserve(file_bytes)?;
        let decoded = manifest::decode(&bytes);
        drop(bytes);
        match decoded {
            Ok(text) => self.add_documents(file.into(), text)?,
            Err(error) => self.add_read_error(file, error),
        }
        self.kept_bytes -= file_bytes;
        Ok(())
    }

    fn add_documents(&mut self, file: Arc<str>, mut text: String) -> anyhow::Result<()> {
        let mut reader = Reader::new(&mut text);
        while !self.manifests.problems.is_full() {
            match reader.next_document() {
                Ok(Some(document)) => {
                    self.add_document(&Source {
                        file: file.clone(),
                        resource: Resource::new(document),
                    })?;
                }
                Ok(None) => break,
                Err(error) => {
                    self.add_read_error(&file, error);
                    break;
                }
            }
        }
        Ok(())
    }

    fn add_read_error(&mut self, file: &str, error: ReadError) {
        let problem = FieldError::new("", format!("cannot be read as YAML: {}", error.problem));
        self.manifests.problems.add([Problem::new(file, error.line, problem)]);
    }

    fn add_document(&mut self, source: &Source) -> anyhow::Result<()> {
        let document_bytes = source.resource.document_memory();
        let declared_before = self.declared.len();
        self.reserve(document_bytes)?;
        self.add_resource_or_list(source)?;
        // A document stays in memory only if the source of a resource refers to it.
        if self.declared.len() == declared_before {
            self.kept_bytes -= document_bytes;
        }
        Ok(())
    }

    fn add_resource_or_list(&mut self, source: &Source) -> anyhow::Result<()> {
        let Some(items) = source.resource.items() else { return self.add_resource(source) };
        let repeated = source.resource.repeated_items();
        self.manifests.problems.add(repeated.map(|error| source.problem(error)));
        for resource in items {
            if self.manifests.problems.is_full() {
                break;
            }
            self.add_resource_or_list(&Source { file: source.file.clone(), resource })?;
        }
        Ok(())
    }

    fn add_resource(&mut self, source: &Source) -> anyhow::Result<()> {
        if !self.is_meant_for_us(&source.resource) {
            return Ok(());
        }
        if let Err(error) = manifest::check_size(&source.resource) {
            let line = source.resource.line();
            self.manifests.problems.add([Problem::new(&source.file, line, error)]);
            return Ok(());
        }
        match self.check(&source.resource) {
            Ok(manifest) => {
                self.reserve(manifest::decoded_memory(&source.resource))?;
                if let Err(error) = self.keep(manifest, source) {
                    self.manifests.problems.add([source.problem(error)]);
                }
            }
            Err(errors) => self.manifests.problems.add(source.problems(errors)),
        }
        Ok(())
    }

    /// A resource with a mistyped or missing `apiVersion` counts as ours, so that it is reported.
    fn is_meant_for_us(&self, resource: &Resource) -> bool {
        let version = resource.text("apiVersion");
        if version.is_empty() {
            return self.is_our_kind(resource.text("kind"));
        }
        // Comparing a very long text would be slow. A character has at most four bytes.
        let has_similar_length = version.len().abs_diff(API_VERSION.len()) <= 4 * MOST_TYPOS;
        version.starts_with("tablekeeper")
            || (has_similar_length && strsim::levenshtein(version, API_VERSION) <= MOST_TYPOS)
    }

    fn is_our_kind(&self, kind: &str) -> bool {
        self.admission.kinds().any(|ours| ours == kind)
    }

    /// Returns the resource as JSON, if kubectl would send it as written and it would be accepted.
    fn check(&self, resource: &Resource) -> Result<Value, FieldErrors> {
        let kind = resource.text("kind");
        let mut errors = FieldErrors::default();
        let mut manifest = resource.to_json(&mut errors);
        remove_server_fields(&mut manifest);
        self.admission.check_spelling(kind, resource, &mut errors);
        if resource.text("apiVersion") != API_VERSION {
            errors.push(FieldError::new("apiVersion", format!("must be {API_VERSION}")));
        } else if !self.is_our_kind(kind) {
            let error = FieldError::new("kind", "must be Engine, Table or AlterJob");
            errors.push(FieldError { suggestion: guess(kind, self.admission.kinds()), ..error });
        }
        // A value that is misread is not also blamed for its type.
        let misread: HashSet<String> =
            errors.as_slice().iter().map(|it| it.field.clone()).collect();
        for error in self.admission.field_errors(kind, &manifest) {
            if !misread.contains(&error.field) {
                errors.push(error);
            }
        }
        if errors.is_empty() { Ok(manifest) } else { Err(errors) }
    }

    /// Decodes a checked resource and adds it, unless its name is taken.
    fn keep(&mut self, manifest: Value, source: &Source) -> Result<(), FieldError> {
        let kind = source.resource.text("kind");
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let identity = format!("{kind} {}/{}", text("/metadata/namespace"), text("/metadata/name"));
        if let Some(first) = self.declared.get(&identity) {
            let place = format!("{}:{}", first.file, first.resource.line());
            let problem = format!("this {kind} is also declared at {place}");
            return Err(FieldError::new("metadata.name", problem));
        }
        self.declared.insert(identity, source.clone());
        match kind {
            "Engine" => self.manifests.engines.push(decode(manifest, source)?),
            "Table" => self.manifests.tables.push(decode(manifest, source)?),
            _ => self.manifests.jobs.push(decode(manifest, source)?),
        }
        Ok(())
    }

    fn reserve(&mut self, bytes: usize) -> anyhow::Result<()> {
        self.kept_bytes += bytes;
        if self.kept_bytes - self.kept_by_earlier_files > FILE_KEPT_BYTES {
            let most = FILE_KEPT_BYTES / MIB;
            bail!("its resources take more than {most} MiB of memory; split it into several files");
        }
        if self.kept_bytes > KEPT_BYTES {
            let most = KEPT_BYTES / MIB;
            bail!("the resources so far take more than {most} MiB of memory; give fewer at a time");
        }
        Ok(())
    }
}

/// Removes what `kubectl get` prints but the cluster writes. The commands have no use for it.
fn remove_server_fields(manifest: &mut Value) {
    if let Some(fields) = manifest.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
}

fn decode<K: DeserializeOwned>(
    manifest: Value,
    source: &Source,
) -> Result<Manifest<K>, FieldError> {
    match serde_json::from_value(manifest) {
        Ok(resource) => Ok(Manifest { resource, source: source.clone() }),
        Err(error) => Err(FieldError::new("", error.to_string())),
    }
}
