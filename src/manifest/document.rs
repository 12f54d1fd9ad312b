//! Holds a YAML document as it was written, with the line of every key and value.
//!
//! A `kind: List` of thousands of Tables is a single document, and as JSON it would take hundreds
//! of megabytes. So a document is a flat list of small nodes, and an alias only points at its
//! anchor. Each resource is converted to JSON by itself, when it is checked.

use std::{borrow::Cow, iter};

use serde_json::Value;

use super::scalar;

#[derive(Default)]
pub struct Document {
    /// The nodes are in the order of the file, so the root is first and children follow a parent.
    pub(super) nodes: Vec<StoredNode>,
    /// This string holds the text of all the scalars, end to end.
    pub(super) text: String,
}

/// The limits on a file keep every line, index and offset within a `u32`.
pub(super) struct StoredNode {
    pub line: u32,
    pub stored: Stored,
}

/// A scalar has a range in the document's text. The `end` of a list or a mapping is the index of
/// the first node after its contents.
#[derive(Clone, Copy)]
pub(super) enum Stored {
    Scalar { style: Style, start: u32, end: u32 },
    List { end: u32 },
    Mapping { end: u32 },
    Alias { anchor: u32 },
}

/// A scalar's quotes and tag decide how its text is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The text may stand for a null, a boolean or a number.
    Plain,
    /// The text stands for itself.
    Quoted,
    /// The text is base64, under the tag `!!binary`.
    Binary,
}

/// A `Node` refers to one key or value in a document.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document,
    pub index: usize,
}

pub enum Content<'a> {
    Scalar(Style, &'a str),
    List,
    Mapping,
}

pub struct Entry<'a> {
    pub key: Node<'a>,
    pub value: Node<'a>,
    /// This is the index of the mapping that the entry was written in, which a merge key may name.
    pub mapping: usize,
}

impl Document {
    pub fn node(&self, index: usize) -> Node<'_> {
        Node { document: self, index }
    }

    /// Returns the bytes of memory that the document takes.
    pub fn memory(&self) -> usize {
        self.nodes.capacity() * size_of::<StoredNode>() + self.text.capacity()
    }
}

impl<'a> Node<'a> {
    pub fn line(self) -> usize {
        self.document.nodes.get(self.index).map_or(1, |node| node.line as usize)
    }

    /// Returns what the node holds. An alias holds what its anchor does.
    pub fn content(self) -> Content<'a> {
        match self.target().stored() {
            Some(Stored::List { .. }) => Content::List,
            Some(Stored::Mapping { .. }) => Content::Mapping,
            Some(Stored::Scalar { style, start, end }) => {
                let text = self.document.text.get(start as usize..end as usize);
                Content::Scalar(style, text.unwrap_or_default())
            }
            Some(Stored::Alias { .. }) | None => Content::Scalar(Style::Plain, ""),
        }
    }

    /// Returns the text of a scalar as it was written. A list or a mapping has none.
    pub fn text(self) -> &'a str {
        match self.content() {
            Content::Scalar(_, text) => text,
            Content::List | Content::Mapping => "",
        }
    }

    pub fn plain_text(self) -> Option<&'a str> {
        match self.content() {
            Content::Scalar(Style::Plain, text) => Some(text),
            _ => None,
        }
    }

    /// Returns the name that this key has in JSON, where the key `on` is "true".
    pub fn name(self) -> Cow<'a, str> {
        match self.plain_text().map(scalar::resolve) {
            None | Some(Value::String(_)) => self.text().into(),
            Some(other) => other.to_string().into(),
        }
    }

    /// Returns the items of a list, or the keys and values of a mapping in turn.
    pub fn children(self) -> impl Iterator<Item = Node<'a>> {
        let parent = self.target();
        let end = parent.end();
        let first = self.document.node(parent.index + 1);
        iter::successors(Some(first), |child| Some(child.document.node(child.end())))
            .take_while(move |child| child.index < end)
    }

    /// Returns the entries of a mapping, with those that its merge keys (`<<`) bring in. Where a
    /// name comes more than once, the last entry is the one that kubectl sends.
    pub fn entries(self) -> Vec<Entry<'a>> {
        let mut entries = Vec::new();
        self.add_entries(&mut entries);
        entries
    }

    /// Returns the value of the field `name`, if this is a mapping that has one.
    pub fn get(self, name: &str) -> Option<Node<'a>> {
        let entry = self.entries().into_iter().rfind(|entry| entry.key.text() == name)?;
        Some(entry.value)
    }

    pub fn is_merge_key(self) -> bool {
        self.plain_text() == Some("<<")
    }

    pub fn is_list(self) -> bool {
        matches!(self.content(), Content::List)
    }

    fn is_mapping(self) -> bool {
        matches!(self.content(), Content::Mapping)
    }

    /// A merge key whose value cannot be merged stays an ordinary entry, so that it is reported.
    fn add_entries(self, entries: &mut Vec<Entry<'a>>) {
        if !self.is_mapping() {
            return;
        }
        let mut children = self.children();
        while let Some(key) = children.next()
            && let Some(value) = children.next()
        {
            if key.is_merge_key() && value.is_mapping() {
                value.add_entries(entries);
            } else if key.is_merge_key()
                && value.children().all(Node::is_mapping)
                && value.is_list()
            {
                // The first mapping of the list wins, so its entries must come last.
                let sources: Vec<Node<'a>> = value.children().collect();
                for source in sources.into_iter().rev() {
                    source.add_entries(entries);
                }
            } else {
                entries.push(Entry { key, value, mapping: self.target().index });
            }
        }
    }

    fn stored(self) -> Option<Stored> {
        self.document.nodes.get(self.index).map(|node| node.stored)
    }

    /// Returns the anchor of an alias, and any other node itself.
    fn target(self) -> Self {
        match self.stored() {
            Some(Stored::Alias { anchor }) => self.document.node(anchor as usize),
            _ => self,
        }
    }

    /// Returns the index of the first node after this one and its contents.
    fn end(self) -> usize {
        match self.stored() {
            Some(Stored::List { end } | Stored::Mapping { end }) => end as usize,
            _ => self.index + 1,
        }
    }
}
