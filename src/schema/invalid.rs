//! The error for a spec that breaks a rule.

use crate::status::{Outcome, Reason};

/// Why a spec cannot be used, in one sentence that starts with the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// Reports a problem with the item `name` in a list or map of the spec.
    pub fn item(list: &str, name: &str, problem: impl Into<String>) -> Self {
        Self::new(format!("spec.{list}[{}]", name.escape_debug()), problem)
    }

    pub fn column(name: &str, problem: impl Into<String>) -> Self {
        Self::item("columns", name, problem)
    }

    pub fn partition(name: &str, problem: impl Into<String>) -> Self {
        Self::item("partitioning.partitions", name, problem)
    }

    pub fn property(key: &str, problem: impl Into<String>) -> Self {
        Self::item("properties", key, problem)
    }
}

impl From<Invalid> for Outcome {
    fn from(invalid: Invalid) -> Self {
        Self::Stalled(Reason::InvalidSpec.because(invalid))
    }
}
