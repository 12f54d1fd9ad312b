//! Names the fields of a resource, as in `spec.columns[2].type`, and collects their errors.

use super::limits;

/// Names and messages quote the input, so they are cut to this length to keep errors small.
const MOST_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub field: String,
    pub problem: String,
    pub suggestion: Option<String>,
}

/// This list takes one error more than a command reports, and ignores any after that.
#[derive(Default)]
pub struct FieldErrors(Vec<FieldError>);

impl FieldError {
    pub fn new(field: &str, problem: impl AsRef<str>) -> Self {
        Self { field: shortened(field), problem: shortened(problem.as_ref()), suggestion: None }
    }

    pub fn suggesting(self, suggestion: impl AsRef<str>) -> Self {
        Self { suggestion: Some(shortened(suggestion.as_ref())), ..self }
    }
}

impl FieldErrors {
    pub fn push(&mut self, error: FieldError) {
        if !self.is_full() {
            self.0.push(error);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > limits::PROBLEMS
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_slice(&self) -> &[FieldError] {
        &self.0
    }
}

impl IntoIterator for FieldErrors {
    type Item = FieldError;
    type IntoIter = std::vec::IntoIter<FieldError>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Names the field `name` of the mapping `parent`.
pub fn child(parent: &str, name: &str) -> String {
    if parent.is_empty() { shortened(name) } else { shortened(&format!("{parent}.{name}")) }
}

/// Names an item of the list `parent`.
pub fn item(parent: &str, index: usize) -> String {
    format!("{parent}[{index}]")
}

fn shortened(text: &str) -> String {
    if text.len() <= MOST_BYTES {
        return text.into();
    }
    let start = text.get(..text.floor_char_boundary(MOST_BYTES)).unwrap_or_default();
    format!("{start}…")
}
