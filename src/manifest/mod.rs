//! Reads, checks and writes manifests, for the commands. The operator itself sees only JSON.

mod admission;
mod export;
pub mod import;
mod locate;
pub mod read;
mod spelling;
pub mod write;

pub use admission::{Admission, guess};
pub use locate::locate;
pub use read::{Document, FieldError};
