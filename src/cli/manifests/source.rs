//! The place in a file where a resource is written, which gives a problem its line.

use std::sync::Arc;

use serde_json::Value;

use super::problem::Problem;
use crate::{
    manifest::{FieldError, FieldErrors, Resource, by_name, locate},
    schema::Invalid,
};

#[derive(Clone)]
pub enum Source {
    Yaml(YamlSource),
    Sql(Arc<SqlSource>),
}

#[derive(Clone)]
pub struct YamlSource {
    pub(super) file: Arc<str>,
    pub(super) resource: Resource,
}

/// A CREATE TABLE statement.
pub struct SqlSource {
    pub(super) file: Arc<SqlFile>,
    pub(super) start: usize,
    /// The byte at which each part of the table is written, by its field in a Table.
    pub(super) places: Vec<(String, usize)>,
    /// This is the Table that the statement stands for, as JSON text, which takes little memory.
    pub(super) manifest: String,
    pub left_out: Vec<String>,
}

pub struct SqlFile {
    name: String,
    pub text: String,
    line_starts: Vec<u32>,
}

impl Source {
    /// Gives a file and a line to what the operator's validation has refused.
    pub fn invalid(&self, invalid: &Invalid) -> Problem {
        let error = locate(invalid, &self.manifest());
        match self {
            Self::Yaml(source) => source.problem(error),
            Self::Sql(source) => source.problem(error),
        }
    }

    /// Returns the resource as its file has it.
    pub fn manifest(&self) -> Value {
        match self {
            Self::Yaml(source) => source.resource.to_json(&mut FieldErrors::default()),
            Self::Sql(source) => source.manifest(),
        }
    }

    pub fn is_sql(&self) -> bool {
        matches!(self, Self::Sql(_))
    }
}

impl YamlSource {
    pub(super) fn problem(&self, error: FieldError) -> Problem {
        let line = self.resource.lines(std::slice::from_ref(&error)).pop();
        Problem::new(&self.file, line.unwrap_or(1), error)
    }

    pub(super) fn problems(&self, errors: FieldErrors) -> impl Iterator<Item = Problem> {
        let lines = self.resource.lines(errors.as_slice());
        errors.into_iter().zip(lines).map(|(error, line)| Problem::new(&self.file, line, error))
    }
}

impl SqlSource {
    fn manifest(&self) -> Value {
        serde_json::from_str(&self.manifest).unwrap_or_default()
    }

    pub(super) fn problem(&self, error: FieldError) -> Problem {
        let field = by_name(&error.field, &self.manifest());
        let holding = self.places.iter().filter(|(known, _)| field.starts_with(known));
        let at = holding.max_by_key(|(known, _)| known.len()).map_or(self.start, |(_, at)| *at);
        self.file.problem(at, FieldError { field, ..error })
    }
}

impl SqlFile {
    pub fn new(name: String, text: String) -> Self {
        let is_line_end =
            |(at, end): &(usize, &str)| *end == "\n" || text.as_bytes().get(at + 1) != Some(&b'\n');
        let ends = text.match_indices(['\n', '\r']).filter(is_line_end);
        let line_starts = [0].into_iter().chain(ends.map(|(at, _)| at as u32 + 1)).collect();
        Self { name, text, line_starts }
    }

    /// Gives `error` the line and the column of the byte `at`.
    pub fn problem(&self, at: usize, error: FieldError) -> Problem {
        let line = self.line_starts.partition_point(|start| *start as usize <= at);
        let start = self.line_starts.get(line.saturating_sub(1)).map_or(0, |it| *it as usize);
        let column = 1 + self.text.get(start..at).map_or(0, |before| before.chars().count());
        Problem { column: Some(column), ..Problem::new(&self.name, line, error) }
    }

    pub fn place(&self, at: usize) -> String {
        self.problem(at, FieldError::new("", "")).place()
    }
}
