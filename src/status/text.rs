//! Helpers for the wording of statuses, Events and logs. They keep text short, and safe to print.

use std::{fmt::Display, time::Duration};

use jiff::Timestamp;

/// Text is cut at about this length, because an Event's note may have at most 1,024 bytes.
const MAX_BYTES: usize = 1000;
/// Comparing long texts is slow, and no name that people type has more bytes than this.
const LONGEST_NAME: usize = 256;
pub const MAX_LISTED: usize = 5;

/// Cuts `text` to a length that fits everywhere, and escapes whatever could forge a log line.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len().min(MAX_BYTES));
    for character in text.chars() {
        if line.len() >= MAX_BYTES {
            line.push('…');
            break;
        } else if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Escapes the characters that could control a terminal, break a line or reverse its direction. The
/// escapes are valid in JSON and YAML.
pub fn escape_controls(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    let escape = |c: char| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(escape).collect()
}

/// Whether a property's name suggests that its value must not be shown.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase().replace(['.', '-', '_'], "");
    ["password", "secret", "token", "credential", "accesskey", "apikey", "jaas"]
        .iter()
        .any(|word| key.contains(word))
}

/// Lists items as "a", "a and b", or "a, b, c, d, e and 7 more".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> =
        items.by_ref().take(MAX_LISTED).map(|item| item.to_string()).collect();
    let last = match items.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    if shown.is_empty() { last } else { format!("{} and {last}", shown.join(", ")) }
}

/// Counts a noun, as in "1 replica" or "3 replicas".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {}", plural(number, noun))
}

/// Names items after their noun, as in "server 1" or "servers 1 and 2".
pub fn named(noun: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    format!("{} {}", plural(items.len(), noun), list(items))
}

/// Returns the one of `choices` that `given` may be a mistyping of.
pub fn nearest<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if given.len() > LONGEST_NAME {
        return None;
    }
    let given = given.to_lowercase();
    let likeness = |choice: &str| {
        let choice = choice.to_lowercase();
        // The first measure misses two letters that are swapped in a short name.
        let is_one_slip = given.len() > 2 && strsim::damerau_levenshtein(&given, &choice) <= 1;
        strsim::jaro_winkler(&given, &choice) + if is_one_slip { 1.0 } else { 0.0 }
    };
    let best = choices.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(best) > 0.8).then_some(best)
}

/// Writes a moment to the second, as in "2026-03-01 09:30:00 UTC".
pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Writes a length of time as in "1m 30s". Only one of under a second keeps its fraction.
pub fn duration(span: Duration) -> String {
    let shown = if span.as_secs() == 0 { span } else { Duration::from_secs(span.as_secs()) };
    humantime::format_duration(shown).to_string()
}

/// Writes how long Doris keeps what was dropped. `None` means that its setting is unknown.
pub fn recycle_time(span: Option<Duration>) -> String {
    span.map_or("a day by default".into(), duration)
}

fn plural(number: usize, noun: &str) -> String {
    if number == 1 { noun.to_owned() } else { format!("{noun}s") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_bounded_and_has_no_control_characters() {
        assert_eq!(one_line("a\nb\u{1b}[31m"), r"a\nb\u{1b}[31m");
        for filler in ["é", "\u{1b}", "x"] {
            assert!(one_line(&filler.repeat(5000)).len() <= 1024);
        }
    }

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(named("server", [1]), "server 1");
        assert_eq!(named("server", [1, 2, 3]), "servers 1, 2 and 3");
        assert_eq!(list(1..=12), "1, 2, 3, 4, 5 and 7 more");
    }
}
