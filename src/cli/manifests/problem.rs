//! Says what is wrong in the files, and on which line.

use std::ops::Deref;

use serde::Serialize;

use crate::{
    cli::screen::{BOLD, DIM, PLAIN, RED, Text},
    manifest::{FieldError, limits},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    /// Only a problem in SQL has a column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<usize>,
    pub field: String,
    pub problem: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// This list stops growing at the limit on problems, and its last entry then says so.
#[derive(Clone, Default)]
pub struct Problems(Vec<Problem>);

impl Problem {
    pub(super) fn new(file: &str, line: usize, error: FieldError) -> Self {
        let FieldError { field, problem, suggestion } = error;
        Self { file: file.into(), line, column: None, field, problem, suggestion }
    }

    pub fn place(&self) -> String {
        let column = self.column.map(|column| format!(":{column}")).unwrap_or_default();
        format!("{}:{}{column}", self.file, self.line)
    }

    pub fn write(&self, text: &mut Text) {
        let Self { field, problem, suggestion, .. } = self;
        let field = if field.is_empty() { String::new() } else { format!("{field}: ") };
        text.spans([(BOLD, format!("{}: ", self.place())), (RED, field), (PLAIN, problem.clone())]);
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

    /// Prints the problems to standard error.
    pub fn print_aside(&self) {
        let mut text = Text::default();
        self.iter().for_each(|problem| problem.write(&mut text));
        text.print_aside();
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
