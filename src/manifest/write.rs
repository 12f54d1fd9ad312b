//! Writes YAML for the commands. This module is the only user of `serde_yaml`, which is no longer maintained.

use serde::Serialize;
use serde_json::Value;

use super::scalar::resolve;
use crate::status::text;

const WIDTH: usize = 100;
/// People write fields in this order. Any other field follows these, by the alphabet.
const ORDER: &str = "apiVersion kind metadata spec engineRef database name namespace management \
    comment columns type expression nullable from to in primaryKey duplicateKey aggregateKey clusterKey \
    bucketKey buckets replicas partitioning auto partitions watermark indexes rollups";

/// Writes one YAML stream with a document for each item.
pub fn documents(items: &[impl Serialize]) -> anyhow::Result<String> {
    items.iter().map(|item| Ok(format!("---\n{}", serde_yaml::to_string(item)?))).collect()
}

/// Writes `value` as a person would, with short items on one line. Unlike `serde_yaml`, this quotes
/// all text that kubectl would take for a boolean or a number.
pub fn by_hand(value: &Value) -> String {
    block(value, 0).into_iter().map(|line| line + "\n").collect()
}

/// Returns the lines of `value`, which the caller will indent by `indent` columns.
fn block(value: &Value, indent: usize) -> Vec<String> {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| item_lines(item, indent)).collect()
        }
        Value::Object(fields) if !fields.is_empty() => {
            in_order(value).flat_map(|(name, value)| field_lines(name, value, indent)).collect()
        }
        _ => vec![flow(value)],
    }
}

fn item_lines(item: &Value, indent: usize) -> Vec<String> {
    let one_line = flow(item);
    let lines = if fits(&one_line, indent) { vec![one_line] } else { block(item, indent + 2) };
    let marks = std::iter::once("- ").chain(std::iter::repeat("  "));
    marks.zip(lines).map(|(mark, line)| format!("{mark}{line}")).collect()
}

fn field_lines(name: &str, value: &Value, indent: usize) -> Vec<String> {
    let one_line = format!("{}: {}", scalar(name), flow(value));
    let stays_on_one_line = match value {
        Value::Array(_) => fits(&one_line, indent) && !is_list_of_mappings(value),
        Value::Object(fields) => {
            let is_section =
                indent == 0 || name == "properties" || fields.values().any(is_list_of_mappings);
            fits(&one_line, indent) && (fields.is_empty() || !is_section)
        }
        _ => true,
    };
    if stays_on_one_line {
        return vec![one_line];
    }
    let mut lines = vec![format!("{}:", scalar(name))];
    lines.extend(block(value, indent + 2).into_iter().map(|line| format!("  {line}")));
    lines
}

fn fits(line: &str, indent: usize) -> bool {
    indent + line.chars().count() <= WIDTH
}

fn is_list_of_mappings(value: &Value) -> bool {
    value.as_array().is_some_and(|items| items.iter().any(Value::is_object))
}

/// Writes `value` on one line, in brackets or braces.
fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(_) => {
            let fields =
                in_order(value).map(|(name, value)| format!("{}: {}", scalar(name), flow(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        other => other.to_string(),
    }
}

fn in_order(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let mut fields: Vec<_> = value.as_object().into_iter().flatten().collect();
    // Only a table's own comment comes early.
    let is_late = |name: &str| name == "comment" && value.get("engineRef").is_none();
    let place = |name: &str| ORDER.split(' ').position(|known| known == name && !is_late(name));
    fields.sort_by_key(|(name, _)| (place(name).unwrap_or(usize::MAX), *name));
    fields.into_iter()
}

/// Puts `text` in quotes unless it is sure to be read back as itself.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-./() ".contains(c))
        && !text.ends_with(' ')
        && resolve(text).is_string();
    if is_plain { text.into() } else { text::escape_controls(&Value::from(text).to_string()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::read::tests::read;

    #[test]
    fn any_text_reads_back_as_itself() {
        let texts = [
            "n",
            "On",
            "010",
            "1e3",
            "",
            "a: b",
            "x #y",
            "- a",
            "a,b",
            "\u{1b}[2J\n\u{85}\u{2028}\u{feff}",
            "数 ",
            "<<x",
        ];
        let long = "word ".repeat(40);
        let value = json!({"spec": {"list": texts, "items": texts.map(|text| json!({text: [text], "long": long}))}});
        let written = by_hand(&value);
        assert_eq!(read(&written), value);
        assert!(!written.contains(['\u{1b}', '\u{85}', '\u{2028}']));
    }
}
