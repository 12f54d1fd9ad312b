//! Reads, checks and writes manifests for the commands. The operator itself sees only JSON.
//!
//! A file goes through these modules in order. `decode` turns its bytes into text, and `read` turns
//! the text into documents. `resource` finds the resources in a document, `size` measures each, and
//! `json` converts it as kubectl would. `admission` then checks that JSON as the API server
//! would. An SQL file goes from `decode` to `script`, and `import` makes Tables of what that finds.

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
mod namer;
mod openapi;
mod read;
mod resource;
mod scalar;
pub mod script;
mod size;
mod spelling;
mod split;
mod stream;
pub mod write;

pub use admission::Admission;
pub use decode::decode;
pub use field::{FieldError, FieldErrors};
pub use guess::guess;
pub use locate::{by_name, locate};
pub use namer::Namer;
pub use read::Reader;
pub use resource::Resource;
pub use size::{check_size, decoded_memory};
pub use stream::ReadError;
