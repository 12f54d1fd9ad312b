//! Says what kubectl makes of a value without quotes.
//!
//! kubectl follows YAML 1.1, in which `n` and `on` are booleans and `010` is the number 8.

use serde_json::{Value, json};

/// Returns the JSON value that kubectl sends for `text`.
pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            json!(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            json!(false)
        }
        _ => number(text).unwrap_or_else(|| json!(text)),
    }
}

/// Says whether the operator would get other text than was written.
pub fn is_changed(text: &str) -> bool {
    match resolve(text) {
        Value::String(_) => false,
        Value::Null => !text.is_empty(),
        value => {
            let sent = value.to_string();
            sent != text
        }
    }
}

/// Says whether `text` is digits that begin with a zero, which YAML 1.1 may read as octal.
pub fn has_leading_zero(text: &str) -> bool {
    text.len() > 1 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Says whether `text` is infinity or "not a number". kubectl refuses both, as JSON has neither.
pub fn is_not_finite(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    matches!(unsigned, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN")
}

fn number(text: &str) -> Option<Value> {
    let begins_as_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    if !begins_as_number || text.starts_with("._") {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(whole) = whole_number(&text) {
        return Some(json!(whole));
    }
    let real: f64 = text.parse().ok()?;
    if !real.is_finite() {
        return None;
    }
    // kubectl sends a whole float as an integer. That matters, as Helm writes 1800000 as 1.8e+06.
    let is_whole = real.fract() == 0.0 && real.abs() < i64::MAX as f64;
    Some(if is_whole { json!(real as i64) } else { json!(real) })
}

fn whole_number(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['-', '+']) {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    i64::try_from(if text.starts_with('-') { -magnitude } else { magnitude }).ok()
}
