//! The types of fields that take more than one kind of YAML value, and of durations.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::{Bounds, Buckets, Invalid};

/// A string, an integer or a boolean.
///
/// A CRD cannot name a choice of types, so the schema only limits the value's size, and this type
/// holds any JSON. A bad value then stalls one Table with a clear message, instead of making it
/// fail to decode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Scalar(Value);

/// One scalar, or a list of them with one for each partition column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tuple(Value);

/// A number, or `Auto`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum BucketsSpec {
    Count(u32),
    Auto(String),
}

// A duration, such as 1h30m.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Span(#[schemars(length(max = 32), pattern(r"^([0-9]{1,6}(ms|s|m|h|d))+$"))] String);

impl Span {
    pub fn duration(&self, field: &str) -> Result<Duration, Invalid> {
        humantime::parse_duration(&self.0).map_err(|error| Invalid::new(field, error.to_string()))
    }
}

impl From<BucketsSpec> for Buckets {
    fn from(buckets: BucketsSpec) -> Self {
        match buckets {
            BucketsSpec::Count(count) => Self::Count(count),
            BucketsSpec::Auto(_) => Self::Auto,
        }
    }
}

fn text(value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(flag) => Ok(flag.to_string()),
        // A fraction has lost its spelling by now: 1.10 arrives as 1.1.
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err("must be a string, an integer or a boolean; put it in quotes"),
    }
}

impl Scalar {
    pub fn text(&self) -> Result<String, &'static str> {
        text(&self.0)
    }

    /// Returns the value if it arrived as anything but a string.
    pub fn unquoted(&self) -> Option<&Value> {
        Some(&self.0).filter(|value| !value.is_string())
    }
}

impl Tuple {
    pub fn texts(&self) -> Result<Vec<String>, &'static str> {
        let bound = |value: &Value| match value {
            Value::Null => Ok(Bounds::NULL.into()),
            _ if *value == Bounds::NULL => Err("cannot be the NUL character"),
            _ => text(value),
        };
        self.values().iter().map(bound).collect()
    }

    fn values(&self) -> &[Value] {
        self.0.as_array().map_or(std::slice::from_ref(&self.0), Vec::as_slice)
    }

    /// Returns the values that arrived as a boolean or a number, each with its index.
    pub fn unquoted(&self) -> impl Iterator<Item = (usize, &Value)> {
        self.values().iter().enumerate().filter(|(_, value)| !value.is_string() && !value.is_null())
    }
}

fn untyped(max_length: u32, max_items: u32) -> Schema {
    json_schema!({
        "x-kubernetes-preserve-unknown-fields": true,
        "maxLength": max_length,
        "maxItems": max_items,
        "maxProperties": 0,
        "multipleOf": 1,
    })
}

macro_rules! schema {
    ($name:ident, $schema:expr) => {
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!(Scalar, untyped(16_384, 0));
schema!(Tuple, untyped(1024, 32));
schema!(
    BucketsSpec,
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 1,
        "maximum": 1_000_000,
        "maxLength": 16,
        // The pattern applies only to strings. A CEL rule is not used, because before Kubernetes
        // 1.34 it would exceed the cost limit inside a list.
        "pattern": "^Auto$",
    })
);
