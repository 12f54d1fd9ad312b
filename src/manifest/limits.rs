//! States the limits on what the commands read. They keep the work on one file under 256 MiB.
//!
//! Half of that memory is for the file's resources, which [`FILE_KEPT_BYTES`] bounds. The other
//! half is for the one document or resource that is being worked on. An alias counts as a copy of
//! its anchor in every limit, because a few lines of aliases can stand for gigabytes.

pub const MIB: usize = 1 << 20;

/// This limit holds for a file's bytes, and again for the text of its keys and values.
pub const FILE_BYTES: usize = 64 * MIB;
/// A node is a key, a scalar value, a list or a mapping.
pub const FILE_NODES: usize = 4_000_000;
/// The parser remembers every anchor until its document ends.
pub const DOCUMENT_ANCHORS: usize = 100_000;
/// The code that walks a document is recursive, so this limit protects the stack.
pub const DEPTH: usize = 100;

/// The API server takes no larger request, so no resource can have more text than this.
pub const RESOURCE_TEXT_BYTES: usize = 3 * MIB;
/// A Table with 4,096 columns and 10,000 partitions has about 80,000 values.
pub const RESOURCE_VALUES: usize = 250_000;
/// Mappings have a limit of their own, because each takes about 700 bytes as JSON.
pub const RESOURCE_MAPPINGS: usize = 50_000;

/// A CREATE TABLE with 4,096 columns and 10,000 partitions has about 170,000 tokens.
pub const STATEMENT_TOKENS: usize = 250_000;

/// This limits the estimated memory of one file's resources, once they are decoded.
pub const FILE_KEPT_BYTES: usize = 128 * MIB;
/// This limits the same for all the files of one command together.
pub const KEPT_BYTES: usize = 1024 * MIB;
/// A command stops checking when it has found more problems than this.
pub const PROBLEMS: usize = 1000;

/// Writes a count for a message, as in "250,000".
pub fn with_commas(count: usize) -> String {
    if count < 1000 {
        return count.to_string();
    }
    format!("{},{:03}", with_commas(count / 1000), count % 1000)
}
