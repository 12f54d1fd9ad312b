//! Picks our resources out of each file, checks them as the API server would, and decodes them.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    budget::Budget,
    problem::{Problem, Problems},
    source::{Source, YamlSource},
};
use crate::{
    api::{API_VERSION, AlterJob, Engine, Table},
    cli::screen,
    manifest::{self, Admission, FieldError, FieldErrors, ReadError, Reader, Resource, guess},
};

/// An `apiVersion` within this many edits of ours is taken for a mistyped one.
const MOST_TYPOS: usize = 3;
/// `kubectl apply` copies a resource into an annotation, and annotations may have this many bytes.
const ANNOTATION_BYTES: usize = 256 << 10;

/// These are the resources that the API server would take, and the problems of the others.
#[derive(Default)]
pub struct Manifests {
    pub engines: Vec<Manifest<Engine>>,
    pub tables: Vec<Manifest<Table>>,
    pub jobs: Vec<Manifest<AlterJob>>,
    pub problems: Problems,
    /// These are the SQL files, which cannot be read until their engine is known.
    pub scripts: Vec<PathBuf>,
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
    declared: HashMap<String, YamlSource>,
    budget: Budget,
}

impl Loader {
    pub fn new() -> Self {
        Self {
            manifests: Manifests::default(),
            admission: Admission::new(),
            declared: HashMap::new(),
            budget: Budget::default(),
        }
    }

    /// Fails only if the files no longer fit in memory. Any other fault is added to the problems.
    pub fn add_file(&mut self, file: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.budget.begin_file();
        let file_bytes = bytes.len();
        self.budget.reserve(file_bytes)?;
        let decoded = manifest::decode(&bytes);
        drop(bytes);
        match decoded {
            Ok(text) => self.add_documents(file.into(), text)?,
            Err(error) => self.add_read_error(file, error),
        }
        self.budget.release(file_bytes);
        Ok(())
    }

    fn add_documents(&mut self, file: Arc<str>, mut text: String) -> anyhow::Result<()> {
        let mut reader = match Reader::new(&mut text) {
            Ok(reader) => reader,
            Err(error) => {
                self.add_read_error(&file, error);
                return Ok(());
            }
        };
        while !self.manifests.problems.is_full() {
            match reader.next_document() {
                Ok(Some(document)) => {
                    self.add_document(&YamlSource {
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

    fn add_document(&mut self, source: &YamlSource) -> anyhow::Result<()> {
        let document_bytes = source.resource.document_memory();
        let declared_before = self.declared.len();
        self.budget.reserve(document_bytes)?;
        self.add_resource_or_list(source)?;
        // A document stays in memory only if the source of a resource refers to it.
        if self.declared.len() == declared_before {
            self.budget.release(document_bytes);
        }
        Ok(())
    }

    fn add_resource_or_list(&mut self, source: &YamlSource) -> anyhow::Result<()> {
        let is_list = !self.is_our_kind(source.resource.text("kind"));
        let Some(items) = source.resource.items().filter(|_| is_list) else {
            return self.add_resource(source);
        };
        let repeated = source.resource.repeated_items();
        self.manifests.problems.add(repeated.map(|error| source.problem(error)));
        let declared_before = self.declared.len();
        for resource in items {
            if self.manifests.problems.is_full() {
                break;
            }
            self.add_resource_or_list(&YamlSource { file: source.file.clone(), resource })?;
        }
        // Another tool's file may have a list too, so only one with our resources is judged.
        let error = source.resource.list_error().filter(|_| self.declared.len() > declared_before);
        self.manifests.problems.add(error.map(|error| source.problem(error)));
        Ok(())
    }

    fn add_resource(&mut self, source: &YamlSource) -> anyhow::Result<()> {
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
                self.budget.reserve(manifest::decoded_memory(&source.resource))?;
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
    fn keep(&mut self, manifest: Value, source: &YamlSource) -> Result<(), FieldError> {
        let kind = source.resource.text("kind");
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let identity = format!("{kind} {}/{}", text("/metadata/namespace"), text("/metadata/name"));
        if let Some(first) = self.declared.get(&identity) {
            let place = format!("{}:{}", first.file, first.resource.line());
            let problem = format!("this {kind} is also declared at {place}");
            return Err(FieldError::new("metadata.name", problem));
        }
        if manifest.to_string().len() > ANNOTATION_BYTES {
            let place = format!("{}:{}", source.file, source.resource.line());
            screen::warn(format!(
                "{place}: this {kind} is too large for plain kubectl apply; use --server-side"
            ));
        }
        self.declared.insert(identity, source.clone());
        match kind {
            "Engine" => self.manifests.engines.push(decode(manifest, source)?),
            "Table" => self.manifests.tables.push(decode(manifest, source)?),
            _ => self.manifests.jobs.push(decode(manifest, source)?),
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
    source: &YamlSource,
) -> Result<Manifest<K>, FieldError> {
    match serde_json::from_value(manifest) {
        Ok(resource) => Ok(Manifest { resource, source: Source::Yaml(source.clone()) }),
        Err(error) => Err(FieldError::new("", error.to_string())),
    }
}
