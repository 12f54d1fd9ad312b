//! Prepares a file for the YAML parser, so that it finds the documents that kubectl does.
//!
//! kubectl reads a file that begins with `{` as a stream of JSON objects. It cuts any other at the
//! lines `---`, and reads only the first YAML 1.1 document of each piece.

use serde::de::IgnoredAny;

/// A `ReadError` says why the rest of a file cannot be read.
#[derive(Debug)]
pub struct ReadError {
    pub line: usize,
    pub problem: String,
}

const BYTE_ORDER_MARK: char = '\u{feff}';
/// YAML 1.1 takes these for line breaks, and our parser does not.
const OTHER_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Yaml,
    /// Each object but the first has been moved one line further down than the one before.
    JsonObjects,
}

/// Fails where kubectl would refuse the file, or would read something else in it than we do.
pub fn prepare(text: &mut String) -> Result<Form, ReadError> {
    if let Some(documents) = json_as_documents(text) {
        *text = documents;
        return Ok(Form::JsonObjects);
    }
    let begins_as_json = text.trim_start().starts_with('{');
    let mut is_at_start = true;
    let mut has_ended = false;
    for (line, content) in (1..).zip(text.split('\n')) {
        let refuse = |problem: &str| Err(ReadError { line, problem: problem.into() });
        let unmarked = content.trim_start_matches(BYTE_ORDER_MARK);
        let is_blank = |text: &str| text.trim().is_empty() || text.trim().starts_with('#');
        let separator = content.strip_prefix("---");
        if unmarked != content && (!is_at_start || unmarked.starts_with(['-', '{'])) {
            return refuse("this line begins with a byte-order mark; remove it");
        } else if content.contains("\r---") || content.contains("\r...") {
            return refuse("kubectl finds several documents only if lines end with LF or CRLF");
        } else if let Some(character) = content.chars().find(|c| OTHER_BREAKS.contains(c)) {
            let code = u32::from(character);
            return refuse(&format!(
                "kubectl takes U+{code:04X} for a line break; write \\u{code:04x} in double quotes"
            ));
        } else if separator.is_some_and(|rest| !is_blank(rest)) {
            return refuse("kubectl takes nothing but a comment after ---; begin a new line");
        } else if begins_as_json && content.starts_with("...") {
            return refuse("kubectl takes no ... in a file that begins with {; remove this line");
        } else if has_ended
            && separator.is_none()
            && !is_blank(content)
            && content.trim_end() != "..."
        {
            return refuse("kubectl ignores what follows ... up to the next ---; put --- here");
        }
        is_at_start = separator.is_some();
        has_ended =
            separator.is_none() && (has_ended || content.strip_prefix("...").is_some_and(is_blank));
    }
    // Files that were joined keep their byte-order marks.
    if text.contains(BYTE_ORDER_MARK) {
        let mut previous = '\n';
        text.retain(|character| {
            let is_mark = character == BYTE_ORDER_MARK && previous == '\n';
            previous = character;
            !is_mark
        });
    }
    Ok(Form::Yaml)
}

/// Returns the text with a separator between its JSON objects, if it holds nothing else.
fn json_as_documents(text: &str) -> Option<String> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut documents = String::new();
    let mut start = 0;
    while objects.next().transpose().ok()?.is_some() {
        let piece = text.get(start..objects.byte_offset())?;
        if start > 0 {
            documents += "\n--- ";
        }
        documents += piece;
        start = objects.byte_offset();
    }
    Some(documents)
}
