//! Measures a resource before it is converted, so that one that is too large takes no memory.

use super::{
    document::{Content, Node},
    field::FieldError,
    limits::{self, MIB, with_commas},
    resource::Resource,
};

// These are the bytes that each part of a resource is expected to take once it is decoded.
const RESOURCE_BYTES: usize = 2048;
const VALUE_BYTES: usize = 64;
/// A mapping becomes a struct such as a column's, or a map.
const MAPPING_BYTES: usize = 320;
/// A list has room for four items, even if it holds one.
const LIST_BYTES: usize = 96;
/// A change of an AlterJob has room for every kind of change.
const CHANGE_BYTES: usize = 1024;
/// A name in the metadata is copied into an index.
const METADATA_TEXT_COPIES: usize = 2;
/// `plan` copies the text of a spec into statements, and those into its output.
const SPEC_TEXT_COPIES: usize = 8;

/// A size counts each alias as a copy of its anchor.
#[derive(Default)]
struct Size {
    /// Lists and mappings count as values, and keys do not.
    values: usize,
    lists: usize,
    mappings: usize,
    text_bytes: usize,
}

/// Fails if `resource` is past a limit. Such a resource must not be converted to JSON.
pub fn check_size(resource: &Resource) -> Result<(), FieldError> {
    let size = Size::of(resource.node());
    let most = if size.values > limits::RESOURCE_VALUES {
        format!("{} values", with_commas(limits::RESOURCE_VALUES))
    } else if size.mappings > limits::RESOURCE_MAPPINGS {
        format!("{} mappings", with_commas(limits::RESOURCE_MAPPINGS))
    } else if size.text_bytes > limits::RESOURCE_TEXT_BYTES {
        format!("{} MiB of text", limits::RESOURCE_TEXT_BYTES / MIB)
    } else {
        return Ok(());
    };
    let problem = format!("this resource has more than {most}, counting what aliases repeat");
    Err(FieldError::new("", problem))
}

/// Estimates the bytes that a command needs to keep `resource`. The status is not kept.
pub fn decoded_memory(resource: &Resource) -> usize {
    let size_of_field = |name| resource.node().get(name).map(Size::of).unwrap_or_default();
    let changes = resource.node().get("spec").and_then(|spec| spec.get("changes"));
    RESOURCE_BYTES
        + changes.map_or(0, |list| list.children().count()) * CHANGE_BYTES
        + size_of_field("metadata").memory(METADATA_TEXT_COPIES)
        + size_of_field("spec").memory(SPEC_TEXT_COPIES)
}

impl Size {
    fn of(node: Node<'_>) -> Self {
        let mut size = Self::default();
        size.add(node);
        size
    }

    fn add(&mut self, node: Node<'_>) {
        self.values += 1;
        match node.content() {
            Content::Scalar(_, text) => self.text_bytes += text.len(),
            Content::List => {
                self.lists += 1;
                node.children().for_each(|item| self.add(item));
            }
            Content::Mapping => {
                self.mappings += 1;
                for entry in node.entries() {
                    self.text_bytes += entry.key.text().len();
                    self.add(entry.value);
                }
            }
        }
    }

    fn memory(&self, text_copies: usize) -> usize {
        self.values * VALUE_BYTES
            + self.lists * LIST_BYTES
            + self.mappings * MAPPING_BYTES
            + self.text_bytes * text_copies
    }
}
