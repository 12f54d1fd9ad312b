//! Reads YAML as kubectl does, and remembers the line of every field.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value, json};

/// The memory that a file may fill. No resource comes near it, but aliases could, from a few lines.
const MOST_MEBIBYTES: usize = 256;
/// About what a value and its line take, without their text.
const BYTES_PER_NODE: usize = 64;
const DEEPEST: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Document {
    pub value: Value,
    /// The same with each value as its text, if YAML has changed any. Otherwise null.
    pub written: Value,
    /// By field, as in `spec.columns[2].type`.
    lines: HashMap<String, usize>,
    /// What would be misread without a word.
    pub field_errors: Vec<FieldError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub field: String,
    pub problem: String,
    pub suggestion: Option<String>,
}

/// A line, and what is wrong there.
pub type SyntaxError = (usize, String);

impl FieldError {
    pub fn new(field: &str, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), suggestion: None }
    }

    pub fn suggesting(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }
}

/// The field `name` of `parent`.
pub fn child(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

impl Document {
    /// That of the field, or else of the nearest one above it.
    pub fn line(&self, field: &str) -> usize {
        let above = field.rmatch_indices(['.', '[']).filter_map(|(at, _)| field.get(..at));
        let mut fields = [field].into_iter().chain(above).chain([""]);
        fields.find_map(|field| self.lines.get(field)).copied().unwrap_or(1)
    }

    /// The items of a `kind: List`, or else the document itself.
    pub fn unlist(self) -> Vec<Self> {
        let is_list =
            self.value.get("kind").and_then(Value::as_str).is_some_and(|it| it.ends_with("List"));
        let Some(items) = self.value.get("items").and_then(Value::as_array).filter(|_| is_list)
        else {
            return vec![self];
        };
        let mut documents: Vec<Self> =
            items.iter().map(|item| Self { value: item.clone(), ..Self::default() }).collect();
        let written = self.written.get("items").and_then(Value::as_array).into_iter().flatten();
        documents.iter_mut().zip(written).for_each(|(item, text)| item.written = text.clone());
        let within = |field: &str| {
            let (index, rest) = field.strip_prefix("items[")?.split_once(']')?;
            Some((index.parse::<usize>().ok()?, rest.trim_start_matches('.').to_owned()))
        };
        for ((index, field), line) in
            self.lines.iter().filter_map(|(at, line)| Some((within(at)?, line)))
        {
            documents.get_mut(index).and_then(|item| item.lines.insert(field, *line));
        }
        for field_error in &self.field_errors {
            let (index, field) =
                within(&field_error.field).unwrap_or((0, field_error.field.clone()));
            documents.get_mut(index).into_iter().for_each(|item| {
                item.field_errors.push(FieldError { field: field.clone(), ..field_error.clone() })
            });
        }
        drop(self);
        documents.into_iter().flat_map(Self::unlist).collect()
    }
}

pub fn read(bytes: &[u8]) -> Result<Vec<Document>, SyntaxError> {
    // Files that were joined keep their byte-order marks.
    let text = decode(bytes)?.replace("\n\u{feff}", "\n");
    let mut reader = Reader::default();
    let mut documents = read_with(&mut reader, &text)?;
    if reader.has_respelled {
        let written = read_with(&mut Reader { keeps_text: true, ..Reader::default() }, &text)?;
        documents.iter_mut().zip(written).for_each(|(it, text)| it.written = text.value);
    }
    Ok(documents)
}

fn read_with(reader: &mut Reader, text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut events =
        Parser::new_from_str(text.trim_start_matches('\u{feff}')).map(|event| match event {
            Ok((event, span)) => Ok((event, span.start.line())),
            Err(error) => Err((error.marker().line(), error.info())),
        });
    let mut documents = Vec::new();
    while let Some((event, line)) = events.next().transpose()? {
        if event.is_node() {
            reader.document.lines.insert(String::new(), line);
            reader.document.value = reader.node((event, line), &mut events, "", 0)?;
            documents.push(std::mem::take(&mut reader.document));
        }
    }
    Ok(documents)
}

fn decode(bytes: &[u8]) -> Result<String, SyntaxError> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units)
            .map_err(|_| (1, "it begins as UTF-16, and does not go on so".into()))
    };
    match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes.into()).map_err(|error| {
            let good = bytes.iter().take(error.utf8_error().valid_up_to());
            (
                1 + good.filter(|byte| **byte == b'\n').count(),
                "this is not UTF-8; save the file as that".into(),
            )
        }),
    }
}

type Located<'a> = (Event<'a>, usize);

#[derive(Default)]
struct Reader {
    document: Document,
    /// Each with its size and its height.
    anchors: HashMap<usize, (Value, usize, usize)>,
    size: usize,
    deepest: usize,
    keeps_text: bool,
    has_respelled: bool,
}

impl Reader {
    fn node<'a>(
        &mut self,
        (event, line): Located<'a>,
        rest: &mut impl Iterator<Item = Result<Located<'a>, SyntaxError>>,
        field: &str,
        depth: usize,
    ) -> Result<Value, SyntaxError> {
        let (anchor, size_before) = (event.anchor_id(), self.size);
        let alias = event.alias_id().map(|id| self.anchors.get(&id));
        let alias = alias
            .map(|it| it.ok_or((line, "an alias is inside its own anchor".into())))
            .transpose()?;
        let text = if let Event::Scalar(text, ..) = &event { text.len() } else { 0 };
        let (size, height) = alias.map_or((text, 0), |(_, size, height)| (*size, *height));
        self.size += BYTES_PER_NODE + field.len() + size;
        if self.size > MOST_MEBIBYTES << 20 {
            return Err((
                line,
                format!("with its aliases it takes more than {MOST_MEBIBYTES} MiB"),
            ));
        } else if depth + height > DEEPEST {
            return Err((line, format!("it is nested more than {DEEPEST} deep")));
        }
        let deepest_before = std::mem::replace(&mut self.deepest, depth + height);
        let value = match event {
            Event::Scalar(text, ScalarStyle::Plain, _, tag)
                if tag.as_ref().is_none_or(|tag| !tag.is_yaml_core_schema_tag("str")) =>
            {
                self.plain(&text, field)
            }
            Event::Scalar(text, ..) => json!(text),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = next_node(rest)? {
                    let field = format!("{field}[{}]", items.len());
                    self.document.lines.insert(field.clone(), item.1);
                    items.push(self.node(item, rest, &field, depth + 1)?);
                }
                Value::Array(items)
            }
            Event::MappingStart(..) => self.mapping(rest, field, depth + 1)?,
            _ => alias.map(|(value, ..)| value.clone()).unwrap_or_default(),
        };
        if let Some(id) = anchor {
            let size = self.size - size_before;
            self.anchors.insert(id, (value.clone(), size, self.deepest - depth));
            self.size += size;
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn mapping<'a>(
        &mut self,
        rest: &mut impl Iterator<Item = Result<Located<'a>, SyntaxError>>,
        parent: &str,
        depth: usize,
    ) -> Result<Value, SyntaxError> {
        let (mut fields, mut merged) = (Map::new(), Vec::new());
        while let Some(key @ (_, line)) = next_node(rest)? {
            let name = match self.node(key, rest, parent, depth)? {
                Value::String(name) => name,
                other => other.to_string(),
            };
            let field = child(parent, &name);
            if let Some(first) = self
                .document
                .lines
                .insert(field.clone(), line)
                .filter(|_| fields.contains_key(&name))
            {
                let field_error =
                    FieldError::new(&field, format!("is given twice, first on line {first}"));
                self.document.field_errors.push(field_error.suggesting("remove one"));
            }
            let value = next_node(rest)?.map(|value| self.node(value, rest, &field, depth));
            match value.transpose()?.unwrap_or_default() {
                Value::Array(sources) if name == "<<" => merged.extend(sources),
                source if name == "<<" => merged.push(source),
                value => _ = fields.insert(name, value),
            }
        }
        for (name, value) in merged.iter().filter_map(Value::as_object).flatten() {
            fields.entry(name).or_insert_with(|| value.clone());
        }
        // The API server reads a null as no field.
        fields.retain(|_, value| !value.is_null());
        Ok(Value::Object(fields))
    }

    fn plain(&mut self, text: &str, field: &str) -> Value {
        if self.keeps_text && !text.is_empty() {
            return json!(text);
        }
        let value = resolve(text);
        self.has_respelled |= is_respelled(text, &value);
        if value.is_number() && has_leading_zero(text) {
            let field_error =
                FieldError::new(field, format!("kubectl reads {text} as the number {value}"));
            self.document.field_errors.push(
                field_error.suggesting(format!("write \"{text}\", or remove the leading zero")),
            );
        }
        value
    }
}

pub fn has_leading_zero(text: &str) -> bool {
    text.len() > 1 && text.starts_with('0') && text.bytes().all(|it| it.is_ascii_digit())
}

/// Whether the operator would get other text than was written.
pub fn is_respelled(text: &str, value: &Value) -> bool {
    let arrives_as = value.as_str().map_or_else(|| value.to_string(), String::from);
    !text.is_empty() && (value.is_null() || arrives_as != text)
}

/// `None` at the end of a list or a mapping.
fn next_node<'a>(
    events: &mut impl Iterator<Item = Result<Located<'a>, SyntaxError>>,
) -> Result<Option<Located<'a>>, SyntaxError> {
    loop {
        match events.next().transpose()? {
            Some((Event::SequenceEnd | Event::MappingEnd, _)) | None => return Ok(None),
            Some(located) if located.0.is_node() => return Ok(Some(located)),
            Some(_) => {}
        }
    }
}

/// What kubectl makes of text without quotes. It goes by YAML 1.1, where `n` and `on` are booleans.
pub fn resolve(text: &str) -> Value {
    let is_one_of = |words: &[&str]| {
        let is_usual_case =
            text == text.to_uppercase() || !text.chars().skip(1).any(char::is_uppercase);
        is_usual_case && words.contains(&&*text.to_lowercase())
    };
    if is_one_of(&["", "~", "null"]) {
        Value::Null
    } else if is_one_of(&["y", "yes", "on", "true"]) {
        json!(true)
    } else if is_one_of(&["n", "no", "off", "false"]) {
        json!(false)
    } else {
        number(&text.replace('_', ""))
            .filter(|_| !text.starts_with('_'))
            .unwrap_or_else(|| json!(text))
    }
}

fn number(text: &str) -> Option<Value> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let whole = radixes.iter().find_map(|(prefix, radix)| {
        let digits = digits.strip_prefix(prefix).filter(|rest| !rest.starts_with(['-', '+']))?;
        i64::from_str_radix(digits, *radix).ok()
    });
    if let Some(whole) = whole {
        return Some(json!(if text.starts_with('-') { -whole } else { whole }));
    }
    let real: f64 = text.parse().ok().filter(|real: &f64| real.is_finite())?;
    // Helm writes a large integer as 1.8e+06.
    Some(if real.fract() == 0.0 && real.abs() < 9e15 { json!(real as i64) } else { json!(real) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_is_read_as_kubectl_reads_it() {
        let text =
            "[n, No, oN, ~, 0x1f, -12, 1_000, 1.8e+06, 1.5, 2026-01-31, 7d, nan, '1', !!str 2, 0]";
        let expected = json!([
            false,
            false,
            "oN",
            null,
            31,
            -12,
            1000,
            1800000,
            1.5,
            "2026-01-31",
            "7d",
            "nan",
            "1",
            "2",
            0
        ]);
        assert_eq!(read(text.as_bytes()).unwrap()[0].value, expected);
    }

    #[test]
    fn aliases_can_fill_neither_the_memory_nor_the_stack() {
        let nested = |copies: usize, levels: usize| {
            let level = |n: usize| {
                format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); copies].join(","))
            };
            read(format!("a0: &a0 x\n{}", (1..levels).map(level).collect::<String>()).as_bytes())
        };
        assert!(nested(2, 10).is_ok());
        let (long, many) = ("x".repeat(1 << 20), |item: &str| [item; 300].join(","));
        for (result, limit) in [
            (nested(10, 30), "more than 256 MiB"),
            (read(format!("- &a {long}\n- [{}]", many("*a")).as_bytes()), "more than 256 MiB"),
            (read(format!("? {long}\n: [{}]", many("1")).as_bytes()), "more than 256 MiB"),
            (nested(1, 5000), "more than 100 deep"),
            (read("- ".repeat(200).as_bytes()), "more than 100 deep"),
            (read(b"&a [*a]"), "inside its own anchor"),
        ] {
            let (_, error) = result.err().unwrap();
            assert!(error.contains(limit), "{error}");
        }
        assert!(read("[".repeat(5000).as_bytes()).is_err());
    }
}
