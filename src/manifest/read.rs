//! Parses the text of a file into documents, and refuses a file that is past a limit.
//!
//! This module uses the parser beneath `serde-saphyr`, because `serde-saphyr` itself does not read
//! as kubectl does, whatever its options. It takes `oN` for a boolean and `0X1F` for text, and it
//! lets another entry win a merge. It also hands over `NO` as `false` without the text. That text
//! can be cut from the file by its span, but then the scalars, the merges and the tree would all
//! still be our code. The tests of this module show these differences.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{
    document::{Document, Stored, StoredNode, Style},
    limits::{self, MIB, with_commas},
    stream::{self, Form, ReadError},
};

/// A `Reader` gives the documents of one file, one at a time.
pub struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    form: Form,
    /// The current document is this many lines further down in `text` than in its file.
    added_lines: usize,
    /// This is the line of the parser's last event.
    line: usize,
    document: Document,
    /// These are the finished anchors of the current document, by the parser's id for each.
    anchors: HashMap<usize, Anchor>,
    /// This is the size of the file so far, with each alias counted as a copy of its anchor.
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    text_bytes: usize,
}

#[derive(Clone, Copy)]
struct Anchor {
    index: usize,
    size: Size,
    height: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a mut String) -> Result<Self, ReadError> {
        let form = stream::prepare(text)?;
        // kubectl refuses directives such as `%YAML` too, and the parser would keep any number.
        let options = granit_parser::options! { emit_comments: false, disallow_directives: true };
        Ok(Self {
            text,
            form,
            added_lines: 0,
            parser: Parser::new_from_str_with_options(text, options),
            line: 1,
            document: Document::default(),
            anchors: HashMap::new(),
            size: Size::default(),
        })
    }

    /// Returns `None` at the end of the file.
    pub fn next_document(&mut self) -> Result<Option<Document>, ReadError> {
        let Some(root) = self.next_node()? else { return Ok(None) };
        self.add_node(root, 0)?;
        self.anchors = HashMap::new();
        self.added_lines += usize::from(self.form == Form::JsonObjects);
        let mut document = std::mem::take(&mut self.document);
        document.nodes.shrink_to_fit();
        document.text.shrink_to_fit();
        Ok(Some(document))
    }

    /// Returns the event that begins the next node, or `None` where a list, a mapping or the file
    /// ends.
    fn next_node(&mut self) -> Result<Option<Event<'a>>, ReadError> {
        for result in &mut self.parser {
            let (event, span) = result.map_err(|error| syntax_error(self.text, &error))?;
            self.line = span.start.line().saturating_sub(self.added_lines);
            if event.is_node() {
                return Ok(Some(event));
            }
            if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
                break;
            }
        }
        Ok(None)
    }

    /// Adds the node that `event` begins, with all that it holds. Returns its height, which is the
    /// number of levels below it.
    fn add_node(&mut self, event: Event<'a>, depth: usize) -> Result<usize, ReadError> {
        let index = self.document.nodes.len();
        let size_before = self.size;
        let height = match &event {
            Event::Alias(id) => self.add_alias(*id, depth)?,
            Event::Scalar(text, quotes, _, tag) => {
                self.add_scalar(text, style(*quotes, tag.as_deref()), depth)?;
                0
            }
            Event::SequenceStart(..) => self.add_collection(|end| Stored::List { end }, depth)?,
            _ => self.add_collection(|end| Stored::Mapping { end }, depth)?,
        };
        if let Some(id) = event.anchor_id() {
            if self.anchors.len() >= limits::DOCUMENT_ANCHORS {
                let most = with_commas(limits::DOCUMENT_ANCHORS);
                return Err(self.error(format!("this document has more than {most} anchors")));
            }
            let size = Size {
                nodes: self.size.nodes - size_before.nodes,
                text_bytes: self.size.text_bytes - size_before.text_bytes,
            };
            self.anchors.insert(id, Anchor { index, size, height });
        }
        Ok(height)
    }

    fn add_alias(&mut self, id: usize, depth: usize) -> Result<usize, ReadError> {
        let Some(&anchor) = self.anchors.get(&id) else {
            return Err(self.error("an alias is inside its own anchor".into()));
        };
        self.count(anchor.size, depth + anchor.height)?;
        self.push(Stored::Alias { anchor: anchor.index as u32 });
        Ok(anchor.height)
    }

    fn add_scalar(&mut self, text: &str, style: Style, depth: usize) -> Result<(), ReadError> {
        self.count(Size { nodes: 1, text_bytes: text.len() }, depth)?;
        let start = self.document.text.len() as u32;
        self.document.text.push_str(text);
        self.push(Stored::Scalar { style, start, end: self.document.text.len() as u32 });
        Ok(())
    }

    /// Adds a list or a mapping. `ending_at` makes its node from the index where it ends.
    fn add_collection(
        &mut self,
        ending_at: fn(u32) -> Stored,
        depth: usize,
    ) -> Result<usize, ReadError> {
        self.count(Size { nodes: 1, text_bytes: 0 }, depth)?;
        let index = self.document.nodes.len();
        self.push(ending_at(0));
        let mut height = 0;
        while let Some(child) = self.next_node()? {
            height = height.max(1 + self.add_node(child, depth + 1)?);
        }
        let end = self.document.nodes.len() as u32;
        if let Some(node) = self.document.nodes.get_mut(index) {
            node.stored = ending_at(end);
        }
        Ok(height)
    }

    fn push(&mut self, stored: Stored) {
        self.document.nodes.push(StoredNode { line: self.line as u32, stored });
    }

    /// Counts a node that reaches down to `depth`, and fails if the file is then past a limit.
    fn count(&mut self, size: Size, depth: usize) -> Result<(), ReadError> {
        self.size.nodes += size.nodes;
        self.size.text_bytes += size.text_bytes;
        if depth > limits::DEPTH {
            return Err(self.error(format!("it is nested more than {} deep", limits::DEPTH)));
        }
        let most = if self.size.nodes > limits::FILE_NODES {
            format!("{} keys and values", with_commas(limits::FILE_NODES))
        } else if self.size.text_bytes > limits::FILE_BYTES {
            format!("{} MiB of text", limits::FILE_BYTES / MIB)
        } else {
            return Ok(());
        };
        Err(self.error(format!("the file has more than {most}, counting what aliases repeat")))
    }

    fn error(&self, problem: String) -> ReadError {
        ReadError { line: self.line, problem }
    }
}

/// Names the cause where it comes from pasting, which the parser's own message would not show.
fn syntax_error(text: &str, error: &ScanError) -> ReadError {
    let line = error.marker().line();
    // The parser often notices a fault only on the line after it.
    let nearby = (1..).zip(text.lines()).take(line).skip(line.saturating_sub(2));
    for (line, content) in nearby {
        if content.starts_with("```") {
            return ReadError { line, problem: "this is a Markdown fence; remove it".into() };
        }
        if content.contains(":\u{a0}") || content.starts_with('\u{a0}') {
            let problem = "this line has a no-break space; type an ordinary space".into();
            return ReadError { line, problem };
        }
    }
    ReadError { line, problem: error.info() }
}

/// A tag overrules the quotes. kubectl reads a scalar with a tag that it does not know as text.
fn style(quotes: ScalarStyle, tag: Option<&Tag>) -> Style {
    let Some(tag) = tag else {
        return if quotes == ScalarStyle::Plain { Style::Plain } else { Style::Quoted };
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("null" | "bool" | "int" | "float") => Style::Plain,
        Some("binary") => Style::Binary,
        _ => Style::Quoted,
    }
}

#[cfg(test)]
pub(super) mod tests;
