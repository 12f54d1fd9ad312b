//! Compares the reader with kubectl and with `serde-saphyr`. Every expected value is what
//! `kubectl annotate --local -o json` printed for the same text.

use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::*;
use crate::manifest::{FieldErrors, json::convert};

fn document(text: &str) -> Result<Document, ReadError> {
    let mut text = text.to_owned();
    let mut reader = Reader::new(&mut text)?;
    let document = reader.next_document()?.unwrap();
    assert!(reader.next_document()?.is_none());
    Ok(document)
}

pub fn read(text: &str) -> Value {
    convert(document(text).unwrap().node(0), "", &mut FieldErrors::default())
}

fn problems(text: &str) -> Vec<String> {
    let mut errors = FieldErrors::default();
    convert(document(text).unwrap().node(0), "", &mut errors);
    errors.into_iter().map(|error| error.problem).collect()
}

#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    assert_eq!(read("[n, No, ON, ~, NULL]"), json!([false, false, true, null, null]));
    assert_eq!(read("[0, -12, 1_000, 0x1f, 0B11, -010, 08]"), json!([0, -12, 1000, 31, 3, -8, 8]));
    assert_eq!(read("[1.8e+06, 1.5, .5_0, 5.]"), json!([1_800_000, 1.5, 0.5, 5]));
    assert_eq!(read("[1e16, -9223372036854775808]"), json!([10_i64.pow(16), i64::MIN]));
    assert_eq!(read("['1', !!str 2, !foo 3, ! 4, !!int '5']"), json!(["1", "2", "3", "4", 5]));
    for text in ["oN", "nULL", "2026-01-31", "12:30", "7d", "nan", "+inf", "_1", "._5", "1e400"] {
        assert_eq!(read(text), text);
    }
}

#[test]
fn keys_and_merges_are_read_as_kubectl_reads_them() {
    for (text, expected) in [
        ("{on: a, 0x10: b, 1.50: c}", json!({"true": "a", "16": "b", "1.5": "c"})),
        ("{<<: {a: 1}, a: 2}", json!({"a": 2})),
        ("{a: 2, <<: {a: 1}}", json!({"a": 1})),
        ("{<<: [{a: 1}, {a: 2}]}", json!({"a": 1})),
        ("{<<: {a: 1}, <<: {a: 2}}", json!({"a": 2})),
        ("{'<<': {a: 1}}", json!({"<<": {"a": 1}})),
    ] {
        assert_eq!(read(text), expected);
        assert_eq!(problems(text), [""; 0]);
    }
}

#[test]
fn what_kubectl_would_refuse_or_drop_is_a_problem() {
    for text in [
        "{a: .inf}",
        "{~: a}",
        "{[a]: b}",
        "{<<: 1}",
        "{<<: [{a: 1}, 2]}",
        "{a: 1, a: 2}",
        "{on: 1, yes: 2}",
        "{a: 1, <<: {a: 2}, a: 3}",
        "{<<: {a: 1, a: 2}}",
    ] {
        assert_eq!(problems(text).len(), 1, "{text}");
    }
    assert_eq!(problems("[&a {a: 1}, {<<: [*a, *a]}]"), [""; 0]);
    assert!(document("%YAML 1.1\n---\na: 1").is_err());
    assert!(document("&a [*a]").err().unwrap().problem.contains("inside its own anchor"));
}

#[test]
fn a_fault_from_pasting_is_named_with_its_line() {
    for (text, cause) in [("#\n```yaml\na: 1\n```", "fence"), ("#\na:\u{a0}1\nb: 2", "no-break")] {
        let error = document(text).err().unwrap();
        assert!(error.line == 2 && error.problem.contains(cause), "{error:?}");
    }
}

/// If this test fails, `serde-saphyr` has come closer to kubectl, and may replace the reader.
#[test]
fn serde_saphyr_does_not_read_as_kubectl_does() {
    let saphyr = |text: &str, strict_booleans: bool| {
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            strict_booleans: strict_booleans,
        };
        serde_saphyr::from_str_with_options::<Spanned<Value>>(text, options).unwrap().value
    };
    for (text, kubectl) in [
        ("[NO, oN]", json!([false, "oN"])),
        ("0X1F", json!(31)),
        ("{a: 2, <<: {a: 1}}", json!({"a": 1})),
    ] {
        assert_eq!(read(text), kubectl);
        assert_ne!(saphyr(text, false), kubectl);
        assert_ne!(saphyr(text, true), kubectl);
    }
    // A value that YAML has changed looks the same as one that it has not.
    assert_eq!(saphyr("[NO, 2026_01, 0x1F]", false), saphyr("[false, 202601, 31]", false));
}
