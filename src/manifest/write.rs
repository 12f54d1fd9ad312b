//! Writes YAML. This is the only user of `serde_yaml`, which is no longer maintained.

use serde::Serialize;
use serde_json::Value;

use super::read;
use crate::status::text;

const WIDTH: usize = 100;
/// Fields in the order in which people write them. Others follow by the alphabet.
const ORDER: &str = "apiVersion kind metadata spec engineRef database name namespace management \
    comment columns type expression nullable from to in primaryKey duplicateKey aggregateKey clusterKey \
    bucketKey buckets replicas partitioning auto partitions watermark indexes rollups";

/// One YAML stream with a document for each item.
pub fn documents(items: &[impl Serialize]) -> anyhow::Result<String> {
    items.iter().map(|item| Ok(format!("---\n{}", serde_yaml::to_string(item)?))).collect()
}

/// As a person would write it, with short items on one line. Unlike `serde_yaml`, it quotes all that
/// kubectl would take for a boolean or a number.
pub fn by_hand(value: &Value) -> String {
    block(value, 0, true).into_iter().map(|line| line + "\n").collect()
}

fn block(value: &Value, indent: usize, is_outermost: bool) -> Vec<String> {
    let fits = |line: &String| indent + line.chars().count() <= WIDTH;
    let is_nested =
        |value: &Value| value.as_array().is_some_and(|items| items.iter().any(Value::is_object));
    match value {
        Value::Array(items) if !items.is_empty() => {
            let item = |item: &Value| {
                let lines = Some(flow(item))
                    .filter(fits)
                    .map_or_else(|| block(item, indent + 2, false), |line| vec![line]);
                let marks = std::iter::once("- ").chain(std::iter::repeat("  "));
                lines.into_iter().zip(marks).map(|(line, mark)| format!("{mark}{line}"))
            };
            items.iter().flat_map(item).collect()
        }
        Value::Object(fields) if !fields.is_empty() => {
            let field = |(name, value): (&String, &Value)| {
                let (line, inner) =
                    (format!("{}: {}", scalar(name), flow(value)), value.as_object());
                let is_small = inner.is_none_or(|fields| {
                    fields.is_empty()
                        || (!is_outermost
                            && name != "properties"
                            && !fields.values().any(is_nested))
                });
                if !(value.is_array() || value.is_object())
                    || (fits(&line) && is_small && !is_nested(value))
                {
                    return vec![line];
                }
                let inner =
                    block(value, indent + 2, false).into_iter().map(|line| format!("  {line}"));
                [format!("{}:", scalar(name))].into_iter().chain(inner).collect()
            };
            in_order(value).flat_map(field).collect()
        }
        _ => vec![flow(value)],
    }
}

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

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-./() ".contains(c))
        && !text.ends_with(' ')
        && read::resolve(text).is_string();
    if is_plain { text.into() } else { text::escape_controls(&Value::from(text).to_string()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
        assert_eq!(read::read(written.as_bytes()).unwrap()[0].value, value);
        assert!(!written.contains(['\u{1b}', '\u{85}', '\u{2028}']));
    }
}
