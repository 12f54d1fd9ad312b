//! Finds the resources in a document, and the lines of their fields. A resource is a whole document
//! or an item of a `kind: List`.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{
    document::{Document, Node},
    field::{FieldError, FieldErrors, child, item},
    json,
};

#[derive(Clone)]
pub struct Resource {
    document: Arc<Document>,
    index: usize,
    /// An item that names neither its `apiVersion` nor its `kind` takes them from this list.
    list: Option<usize>,
}

impl Resource {
    pub fn new(document: Document) -> Self {
        Self { document: Arc::new(document), index: 0, list: None }
    }

    /// Returns the text of a top-level field such as `kind`, which is empty if there is none.
    pub fn text(&self, name: &str) -> &str {
        match (self.list, name) {
            (Some(list), "apiVersion" | "kind") => {
                let text = self.document.node(list).get(name).map_or("", Node::text);
                text.strip_suffix("List").unwrap_or(text)
            }
            _ => self.node().get(name).map_or("", Node::text),
        }
    }

    /// Returns the items. Anything that has them counts as a list, so that none is skipped in silence.
    pub fn items(&self) -> Option<impl Iterator<Item = Self>> {
        let items = if self.node().is_list() { self.node() } else { self.node().get("items")? };
        items.is_list().then(|| {
            items.children().map(|item| {
                let inherits = item.get("kind").is_none() && item.get("apiVersion").is_none();
                Self { index: item.index, list: inherits.then_some(self.index), ..self.clone() }
            })
        })
    }

    /// Returns why kubectl would refuse this list.
    pub fn list_error(&self) -> Option<FieldError> {
        let (version, kind) = (self.text("apiVersion"), self.text("kind"));
        let is_of_its_kind = |item: Self| {
            item.text("apiVersion") == version
                && kind.strip_prefix(item.text("kind")) == Some("List")
        };
        let problem = if self.items()?.any(|item| item.items().is_some()) {
            "kubectl takes no list within a list"
        } else if (version, kind) != ("v1", "List") && !self.items()?.all(is_of_its_kind) {
            "kubectl does not take this kind of list for these items"
        } else {
            return None;
        };
        Some(
            FieldError::new("", problem)
                .suggesting("put them under items, with apiVersion: v1 and kind: List"),
        )
    }

    /// Two Lists that were joined without `---` are one mapping, and kubectl sends only the second.
    pub fn repeated_items(&self) -> Option<FieldError> {
        let entries = self.node().entries();
        let mut keys = entries.iter().filter(|entry| entry.key.text() == "items");
        let first = keys.next()?;
        keys.next()?;
        let problem = format!("is given twice, first on line {}", first.key.line());
        Some(FieldError::new("items", problem).suggesting("put --- between the lists"))
    }

    /// Returns the bytes that the resource's document takes. The items of a List share them.
    pub fn document_memory(&self) -> usize {
        self.document.memory()
    }

    /// Returns what kubectl would send, and adds to `errors` what it would misread.
    pub fn to_json(&self, errors: &mut FieldErrors) -> Value {
        let mut manifest = json::convert(self.node(), "", errors);
        if let Some(fields) = manifest.as_object_mut().filter(|_| self.list.is_some()) {
            fields.extend(["apiVersion", "kind"].map(|name| (name.into(), self.text(name).into())));
        }
        manifest
    }

    pub fn line(&self) -> usize {
        self.node().line()
    }

    /// Returns the line of each error's field. A missing field has the line of the nearest field
    /// above it. All are found in one walk, so that many errors take no longer than one.
    pub fn lines(&self, errors: &[FieldError]) -> Vec<usize> {
        let fields = errors.iter().flat_map(|error| field_and_parents(&error.field));
        let mut lines = fields.map(|field| (field, None)).collect();
        find_lines(self.node(), "", &mut lines);
        let line = |error: &FieldError| {
            let found = field_and_parents(&error.field).find_map(|field| *lines.get(field)?);
            found.unwrap_or(self.line())
        };
        errors.iter().map(line).collect()
    }

    pub(super) fn node(&self) -> Node<'_> {
        self.document.node(self.index)
    }
}

/// For `a.b[0]`, this returns `a.b[0]`, `a.b` and `a`.
fn field_and_parents(field: &str) -> impl Iterator<Item = &str> {
    let parents = field.rmatch_indices(['.', '[']).filter_map(|(end, _)| field.get(..end));
    [field].into_iter().chain(parents)
}

/// Fills in the line of each field below `node` that is a key of `lines`.
fn find_lines(node: Node<'_>, parent: &str, lines: &mut HashMap<&str, Option<usize>>) {
    let mut visit = |field: String, line: usize, value: Node<'_>| {
        if let Some(found) = lines.get_mut(field.as_str()) {
            *found = Some(line);
            find_lines(value, &field, lines);
        }
    };
    if node.is_list() {
        for (index, value) in node.children().enumerate() {
            visit(item(parent, index), value.line(), value);
        }
    }
    for entry in node.entries() {
        visit(child(parent, &entry.key.name()), entry.key.line(), entry.value);
    }
}
