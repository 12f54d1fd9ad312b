//! Says what is wrong in the files, and on which line.

use std::{ops::Deref, sync::Arc};

use serde::Serialize;

use crate::{
    cli::screen::{BOLD, DIM, PLAIN, RED, Text},
    manifest::{FieldError, FieldErrors, Resource, limits, locate},
    schema::Invalid,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub field: String,
    pub problem: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// This list stops growing at the limit on problems, and its last entry then says so.
#[derive(Clone, Default)]
pub struct Problems(Vec<Problem>);

/// A `Source` is the place in a file where a resource is written.
#[derive(Clone)]
pub struct Source {
    pub(super) file: Arc<str>,
    pub(super) resource: Resource,
}

impl Problem {
    pub(super) fn new(file: &str, line: usize, error: FieldError) -> Self {
        let FieldError { field, problem, suggestion } = error;
        Self { file: file.into(), line, field, problem, suggestion }
    }

    pub fn write(&self, text: &mut Text) {
        let Self { file, line, field, problem, suggestion } = self;
        let field = if field.is_empty() { String::new() } else { format!("{field}: ") };
        text.spans([(BOLD, format!("{file}:{line}: ")), (RED, field), (PLAIN, problem.clone())]);
        if let Some(suggestion) = suggestion {
            text.line(DIM, format!("  {suggestion}"));
        }
    }
}

impl Problems {
    pub fn add(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            if self.0.len() < limits::PROBLEMS {
                self.0.push(problem);
            } else if !self.is_full() {
                let most = limits::with_commas(limits::PROBLEMS);
                let notice = format!("there are more than {most} problems, so checking stops here");
                let notice = FieldError::new("", notice);
                self.0.push(Problem::new(&problem.file, problem.line, notice));
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > limits::PROBLEMS
    }

    /// Sorts the problems by file and line. The entry that says that checking stopped stays last.
    pub fn sort(&mut self) {
        let notice = if self.is_full() { self.0.pop() } else { None };
        self.0.sort();
        self.0.extend(notice);
    }
}

impl Deref for Problems {
    type Target = [Problem];

    fn deref(&self) -> &[Problem] {
        &self.0
    }
}

impl Source {
    /// Gives a file and a line to what the operator's validation has refused.
    pub fn invalid(&self, invalid: &Invalid) -> Problem {
        let manifest = self.resource.to_json(&mut FieldErrors::default());
        self.problem(locate(invalid, &manifest))
    }

    pub(super) fn problem(&self, error: FieldError) -> Problem {
        let line = self.resource.lines(std::slice::from_ref(&error)).pop();
        Problem::new(&self.file, line.unwrap_or(1), error)
    }

    pub(super) fn problems(&self, errors: FieldErrors) -> impl Iterator<Item = Problem> {
        let lines = self.resource.lines(errors.as_slice());
        errors.into_iter().zip(lines).map(|(error, line)| Problem::new(&self.file, line, error))
    }
}
