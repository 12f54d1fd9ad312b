//! Finds Tablekeeper's resources in files and folders, and checks them as the API server would.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::Args;
use serde::Serialize;
use serde_json::Value;
use walkdir::WalkDir;

use super::screen::{BOLD, DIM, PLAIN, RED, Text};
use crate::{
    api::{API_VERSION, AlterJob, Engine, Table},
    manifest::{Admission, Document, FieldError, guess, locate, read},
    schema::Invalid,
};

/// In one file.
const MOST_MEBIBYTES: u64 = 64;

#[derive(Args)]
pub struct FileFlags {
    /// A file, a folder with all below it, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    filenames: Vec<PathBuf>,
    /// Folders are always read whole
    #[arg(short = 'R', long, hide = true)]
    recursive: bool,
}

#[derive(Default)]
pub struct Manifests {
    pub engines: Vec<Manifest<Engine>>,
    pub tables: Vec<Manifest<Table>>,
    pub jobs: Vec<Manifest<AlterJob>>,
    pub problems: Vec<Problem>,
    /// Where each kind, namespace and name was first declared.
    declared: HashMap<String, String>,
}

pub struct Manifest<K> {
    pub resource: K,
    pub source: Source,
}

pub struct Source {
    file: String,
    document: Document,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub field: String,
    pub problem: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl Source {
    pub fn problem(&self, FieldError { field, problem, suggestion }: FieldError) -> Problem {
        Problem {
            file: self.file.clone(),
            line: self.document.line(&field),
            field,
            problem,
            suggestion,
        }
    }

    pub fn invalid(&self, invalid: &Invalid) -> Problem {
        self.problem(locate(invalid, &self.document.value))
    }
}

impl Problem {
    pub fn write(&self, text: &mut Text) {
        let Self { file, line, field, problem, suggestion } = self;
        let field = if field.is_empty() { String::new() } else { format!("{field}: ") };
        text.spans([(BOLD, format!("{file}:{line}: ")), (RED, field), (PLAIN, problem.clone())]);
        suggestion.iter().for_each(|suggestion| _ = text.line(DIM, format!("  {suggestion}")));
    }
}

impl FileFlags {
    pub fn read(&self) -> anyhow::Result<Manifests> {
        let (admission, mut manifests, mut read) =
            (Admission::new(), Manifests::default(), HashSet::new());
        for file in self
            .filenames
            .iter()
            .map(|path| files(path))
            .collect::<anyhow::Result<Vec<_>>>()?
            .concat()
        {
            let identity = file.canonicalize().unwrap_or(file.clone());
            if !read.insert(identity) {
                continue;
            }
            let (name, bytes) = if file == Path::new("-") {
                ("<stdin>".into(), read_whole(io::stdin()))
            } else {
                (file.display().to_string(), File::open(&file).and_then(read_whole))
            };
            let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
            manifests.add_file(name, &bytes, &admission);
        }
        if manifests.problems.is_empty() && manifests.count() == 0 {
            bail!("found no Engine, Table or AlterJob of {API_VERSION}");
        }
        Ok(manifests)
    }
}

fn read_whole(source: impl Read) -> io::Result<Vec<u8>> {
    let (mut source, mut bytes) = (source.take((MOST_MEBIBYTES << 20) + 1), Vec::new());
    source.read_to_end(&mut bytes)?;
    if source.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than {MOST_MEBIBYTES} MiB")));
    }
    Ok(bytes)
}

fn files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let walk = WalkDir::new(path).sort_by_file_name().into_iter();
    let shown = walk.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    });
    let mut files =
        shown.map(|entry| Ok(entry?.into_path())).collect::<anyhow::Result<Vec<_>>>()?;
    files.retain(|file| {
        let ending = file.extension().unwrap_or_default();
        file.is_file()
            && ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    });
    Ok(files)
}

impl Manifests {
    pub fn count(&self) -> usize {
        self.engines.len() + self.tables.len() + self.jobs.len()
    }

    fn add_file(&mut self, file: String, bytes: &[u8], admission: &Admission) {
        match read::read(bytes) {
            Ok(documents) => {
                for document in documents.into_iter().flat_map(Document::unlist) {
                    self.add(Source { file: file.clone(), document }, admission);
                }
            }
            Err((line, problem)) => {
                let (field, problem) =
                    (String::new(), format!("cannot be read as YAML: {problem}"));
                self.problems.push(Problem { file, line, field, problem, suggestion: None });
            }
        }
    }

    fn add(&mut self, source: Source, admission: &Admission) {
        let mut value = source.document.value.clone();
        let text = |pointer: &str| {
            source.document.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
        };
        let (version, kind) = (text("/apiVersion"), text("/kind").to_owned());
        let is_our_kind = admission.kinds().any(|ours| ours == kind);
        let looks_ours =
            strsim::levenshtein(version, API_VERSION) <= 3 || version.starts_with("tablekeeper");
        let mut field_errors = admission.misreadings(&kind, &source.document);
        if !(looks_ours || (is_our_kind && version.is_empty())) {
            return;
        } else if version != API_VERSION {
            field_errors.push(FieldError::new("apiVersion", format!("must be {API_VERSION}")));
        } else if !is_our_kind {
            let field_error = FieldError::new("kind", "must be Engine, Table or AlterJob");
            field_errors
                .push(FieldError { suggestion: guess(&kind, admission.kinds()), ..field_error });
        }
        value.as_object_mut().and_then(|fields| fields.remove("status"));
        // A value that is misread is not also blamed for its type.
        let misread: HashSet<String> =
            field_errors.iter().map(|field_error| field_error.field.clone()).collect();
        let refused = admission.field_errors(&kind, &value).into_iter();
        field_errors.extend(refused.filter(|field_error| !misread.contains(&field_error.field)));
        let identity = format!("{kind} {}/{}", text("/metadata/namespace"), text("/metadata/name"));
        let place = format!("{}:{}", source.file, source.document.line(""));
        if let Some(first) =
            self.declared.insert(identity, place).filter(|_| field_errors.is_empty())
        {
            field_errors.push(FieldError::new(
                "metadata.name",
                format!("this {kind} is also declared at {first}"),
            ));
        }
        self.problems
            .extend(field_errors.iter().cloned().map(|field_error| source.problem(field_error)));
        let problems = &mut self.problems;
        match kind.as_str() {
            _ if !field_errors.is_empty() => {}
            "Engine" => self.engines.extend(decode(value, source, problems)),
            "Table" => self.tables.extend(decode(value, source, problems)),
            _ => self.jobs.extend(decode(value, source, problems)),
        }
    }
}

fn decode<K: serde::de::DeserializeOwned>(
    value: Value,
    source: Source,
    problems: &mut Vec<Problem>,
) -> Option<Manifest<K>> {
    let decoded = serde_json::from_value(value);
    let resource = decoded
        .inspect_err(|why| problems.push(source.problem(FieldError::new("", why.to_string()))))
        .ok()?;
    Some(Manifest { resource, source })
}
