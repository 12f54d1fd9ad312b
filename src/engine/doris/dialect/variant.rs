//! The schema of a VARIANT column: the types of some of its paths, and its properties.

use std::{collections::BTreeMap, fmt};

use crate::sql::{Cursor, Parsed, Token};

/// Doris does not print a property that has one of these values.
const UNPRINTED: [(&str, &str); 5] = [
    ("variant_max_subcolumns_count", "0"),
    ("variant_enable_typed_paths_to_sparse", "false"),
    ("variant_max_sparse_column_statistics_size", "10000"),
    ("variant_sparse_hash_shard_count", "0"),
    ("variant_sparse_hash_shard_count", "1"),
];

#[derive(Default, PartialEq, Eq)]
pub struct Variant {
    /// Each path is spelled with its type, as in `'price_*': DOUBLE`.
    paths: Vec<String>,
    properties: BTreeMap<String, String>,
}

impl Variant {
    /// Reads what follows the word VARIANT. `read_type` reads a path's type, and spells it.
    pub fn read(
        text: &mut Cursor<'_>,
        read_type: impl Fn(&mut Cursor<'_>) -> Parsed<String>,
    ) -> Parsed<Self> {
        let mut variant = Self::default();
        if !text.symbol('<') {
            return Ok(variant);
        }
        text.separated(|text| {
            if text.keywords("PROPERTIES") {
                variant.properties.extend(text.list(property)?);
                return Ok(());
            }
            let is_exact = text.one_of(&["MATCH_NAME", "MATCH_NAME_GLOB"]) == Some("MATCH_NAME");
            let prefix = if is_exact { "MATCH_NAME " } else { "" };
            let path = plain_string(text)?;
            text.expect(':')?;
            let mut spelled = format!("{prefix}'{path}': {}", read_type(text)?);
            if text.keywords("COMMENT") {
                spelled += &format!(" COMMENT '{}'", plain_string(text)?);
            }
            variant.paths.push(spelled);
            Ok(())
        })?;
        text.expect('>').map(|()| variant)
    }

    /// Whether `live` has all that this one states. Doris adds properties by the session's settings.
    pub fn describes(&self, live: &Self) -> bool {
        let has = |(key, value): (&String, &String)| match live.properties.get(key) {
            Some(actual) => actual.eq_ignore_ascii_case(value),
            None => UNPRINTED.contains(&(key, &value.to_lowercase())),
        };
        (self.paths.is_empty() || self.paths == live.paths) && self.properties.iter().all(has)
    }
}

fn property(text: &mut Cursor<'_>) -> Parsed<(String, String)> {
    let key = plain_string(text)?;
    text.expect('=')?;
    Ok((key.into(), plain_string(text)?.into()))
}

/// Reads a string that is safe between quotes of either kind.
fn plain_string<'a>(text: &mut Cursor<'a>) -> Parsed<&'a str> {
    let is_unsafe = |c: char| c.is_control() || ['\'', '"', '\\'].contains(&c);
    text.read("a string with no quote or backslash in it", |token| match token {
        Token::Quoted('\'' | '"', inner) if !inner.contains(is_unsafe) => Some(inner),
        _ => None,
    })
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = Vec::from_iter(
            self.properties.iter().map(|(key, value)| format!(r#""{key}" = "{value}""#)),
        );
        let mut items = self.paths.clone();
        items.extend((!pairs.is_empty()).then(|| format!("PROPERTIES ({})", pairs.join(", "))));
        if items.is_empty() {
            f.write_str("VARIANT")
        } else {
            write!(f, "VARIANT<{}>", items.join(", "))
        }
    }
}
