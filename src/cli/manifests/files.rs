//! Finds the files that `-f` names, and reads their bytes.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::manifest::limits::{FILE_BYTES, MIB};

const STANDARD_INPUT: &str = "-";

/// The endings of the files in a folder that are read as manifests, and of those that are SQL.
pub const MANIFESTS: &[&str] = &["yaml", "yml", "json"];
pub const SCRIPTS: &[&str] = &["sql", "ddl"];

pub fn has_ending(file: &Path, endings: &[&str]) -> bool {
    let ending = file.extension().unwrap_or_default();
    endings.iter().any(|it| ending.eq_ignore_ascii_case(it))
}

fn is_standard_input(file: &Path) -> bool {
    file == Path::new(STANDARD_INPUT)
}

/// Returns the files that `paths` name, and those in its folders that have one of the `endings`. A
/// file that is reached twice is listed once.
pub fn find(paths: &[PathBuf], endings: &[&str]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(find_in_folder(path, endings)?);
        } else {
            files.push(path.clone());
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

/// Returns the files at any depth, without hidden files and folders.
fn find_in_folder(folder: &Path, endings: &[&str]) -> anyhow::Result<Vec<PathBuf>> {
    let walk =
        WalkDir::new(folder).sort_by_key(|entry| with_even_numbers(entry.file_name())).into_iter();
    let visible = walk.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    });
    let mut files = Vec::new();
    for entry in visible {
        let path = entry?.into_path();
        if has_ending(&path, endings) && path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Pads each number in a name, so that the migration `V10` is sorted after `V2`.
fn with_even_numbers(name: &OsStr) -> String {
    let name = Vec::from_iter(name.to_string_lossy().chars());
    let runs =
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(String::from_iter);
    runs.map(|run| {
        if run.starts_with(|c: char| c.is_ascii_digit()) { format!("{run:0>20}") } else { run }
    })
    .collect()
}

/// Returns the name that messages give to `file`.
pub fn name(file: &Path) -> String {
    if is_standard_input(file) { "<stdin>".into() } else { file.display().to_string() }
}

pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    if is_standard_input(file) {
        read_within_limit(io::stdin())
    } else {
        read_within_limit(File::open(file)?)
    }
}

fn read_within_limit(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", FILE_BYTES / MIB)));
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}
