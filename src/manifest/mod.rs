//! Reads, checks and writes manifests for the commands. The operator itself sees only JSON.
//!
//! A file goes through these modules in order. `decode` turns its bytes into text, and `read` turns
//! the text into documents. `resource` finds the resources in a document, `size` measures each, and
//! `json` converts it as kubectl would. `admission` then checks that JSON as the API server
//! would.

mod admission;
mod cel;
mod decode;
mod document;
mod export;
mod field;
mod guess;
pub mod import;
mod json;
pub mod limits;
mod locate;
mod openapi;
mod read;
mod resource;
mod scalar;
mod size;
mod spelling;
pub mod write;

pub use admission::Admission;
pub use decode::decode;
pub use field::{FieldError, FieldErrors};
pub use guess::guess;
pub use locate::locate;
pub use read::{ReadError, Reader};
pub use resource::Resource;
pub use size::{check_size, decoded_memory};
