//! Models column types: their two spellings, their limits, and which may become which.

use super::{Outcome, require};

const LONGEST_VARCHAR: u32 = 65533;
/// The integer types, each with the characters that its longest value takes.
const INTEGERS: [(&str, u32); 5] =
    [("tinyint", 4), ("smallint", 6), ("int", 11), ("bigint", 20), ("largeint", 40)];

#[derive(Clone, PartialEq)]
pub enum Type {
    /// A type that has no size.
    Plain(&'static str),
    Char(u32),
    Varchar(u32),
    Decimal(u32, u32),
    /// `datetime` or `timestamptz`, with its digits after the second.
    Time(&'static str, u32),
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Struct(Vec<(String, Type)>),
}

impl Type {
    pub const NAMES: &str = "boolean tinyint smallint int integer bigint largeint float double \
        decimal decimalv3 date datev1 datev2 datetime datetimev2 timestamptz time char varchar \
        varbinary string text ipv4 ipv6 json jsonb variant bitmap hll quantile_state";

    pub fn scalar(name: &'static str, sizes: &[u32]) -> Self {
        let size = sizes.first().copied().filter(|size| *size > 0);
        match name {
            "integer" => Self::Plain("int"),
            "string" => Self::Plain("text"),
            "jsonb" => Self::Plain("json"),
            "datev2" => Self::Plain("date"),
            "char" => Self::Char(size.unwrap_or(1)),
            "varchar" => Self::Varchar(size.unwrap_or(LONGEST_VARCHAR)),
            "decimal" | "decimalv3" => size.map_or(Self::Decimal(38, 9), |precision| {
                Self::Decimal(precision, sizes.get(1).copied().unwrap_or(0))
            }),
            "datetime" | "datetimev2" => Self::Time("datetime", size.unwrap_or(0)),
            "timestamptz" => Self::Time(name, size.unwrap_or(0)),
            _ => Self::Plain(name),
        }
    }

    /// Spells the type as in DESC and SHOW CREATE TABLE.
    pub fn shown(&self) -> String {
        self.spell(false)
    }

    /// Spells the type as in SHOW FULL COLUMNS.
    pub fn internal(&self) -> String {
        self.spell(true)
    }

    fn spell(&self, is_internal: bool) -> String {
        match self {
            Self::Plain("date") if is_internal => "datev2".into(),
            Self::Decimal(all, scale) if is_internal => format!("decimalv3({all},{scale})"),
            Self::Time("datetime", scale) if is_internal => format!("datetimev2({scale})"),
            Self::Time(name, 0) if !is_internal => (*name).into(),
            Self::Plain(name) => (*name).into(),
            Self::Char(size) => format!("char({size})"),
            Self::Varchar(size) => format!("varchar({size})"),
            Self::Decimal(all, scale) => format!("decimal({all},{scale})"),
            Self::Time(name, scale) => format!("{name}({scale})"),
            Self::Array(item) => format!("array<{}>", item.spell(is_internal)),
            Self::Map(key, value) => {
                format!("map<{},{}>", key.spell(is_internal), value.spell(is_internal))
            }
            Self::Struct(fields) => {
                let fields =
                    fields.iter().map(|(name, t)| format!("{name}:{}", t.spell(is_internal)));
                format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
            }
        }
    }

    /// Spells the type as in refusals and partition ranges.
    pub fn primitive(&self) -> String {
        match self {
            Self::Plain("text") => "STRING".into(),
            Self::Decimal(..=9, _) => "DECIMAL32".into(),
            Self::Decimal(..=18, _) => "DECIMAL64".into(),
            Self::Decimal(..) => "DECIMAL128".into(),
            _ => self.internal().split(['(', '<']).next().unwrap_or_default().to_uppercase(),
        }
    }

    pub fn is(&self, names: &[&str]) -> bool {
        matches!(self, Self::Plain(name) if names.contains(name))
    }

    /// Returns the type's position among the integer types, from the narrowest.
    pub fn integer_rank(&self) -> Option<usize> {
        INTEGERS.iter().position(|(name, _)| self.is(&[name]))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_) | Self::Plain("text"))
    }

    pub fn is_date(&self) -> bool {
        matches!(self, Self::Time(..) | Self::Plain("date"))
    }

    pub fn check(&self) -> Outcome {
        Err(match self {
            Self::Plain("time") => "Time type is not supported for olap table".into(),
            Self::Plain("varbinary") => {
                "doris do not support varbinary create table, could use it by catalog".into()
            }
            Self::Plain("datev1") => {
                "Disable to create table with `DATE` type columns, please use `DATEV2`.".into()
            }
            Self::Char(size @ 256..) => format!("CHAR size must be <= 255: {size}"),
            Self::Varchar(size) if *size > LONGEST_VARCHAR => {
                format!("VARCHAR size must be <= {LONGEST_VARCHAR}: {size}")
            }
            Self::Decimal(all @ 39.., _) => {
                format!("Column of type Decimal256 with precision {all} in not supported.")
            }
            Self::Decimal(all, scale) if all < scale => format!(
                "precision should not smaller than scale, but precision is {all} [, scale is \
                 {scale}]"
            ),
            Self::Time(_, scale @ 7..) => {
                format!("Scale of Datetime/Time must between 0 and 6. Scale was set to: {scale}")
            }
            Self::Array(item) => return item.check(),
            Self::Map(key, value) => return key.check().and(value.check()),
            Self::Struct(fields) => return fields.iter().try_for_each(|(_, kind)| kind.check()),
            _ => return Ok(()),
        })
    }

    /// Why a column of this type cannot be a key.
    pub fn objection_to_key(&self, column: &str) -> Option<String> {
        let only_values =
            "can only be used in the non-key column of the duplicate table at present.";
        Some(match self {
            Self::Plain("float" | "double") => {
                "Float or double can not used as a key, use decimal instead.".into()
            }
            Self::Plain("text") => {
                format!("String Type should not be used in key column[{column}]")
            }
            Self::Plain("json") => {
                format!("JsonType type should not be used in key column[{column}].")
            }
            Self::Plain("variant" | "bitmap" | "hll" | "quantile_state") => {
                format!("{} type should not be used in key column[{column}].", self.primitive())
            }
            Self::Array(_) => format!("Array {only_values}"),
            Self::Map(..) => format!("Map {only_values}"),
            Self::Struct(_) => format!("Struct {only_values}"),
            _ => return None,
        })
    }

    /// Whether the stored data can stay as it is, if the change is allowed at all.
    pub fn is_light_change_to(&self, new: &Self) -> Outcome<bool> {
        let (from, to) = (self.shown(), new.shown());
        let is_allowed = match (self, new) {
            (Self::Char(old) | Self::Varchar(old), Self::Varchar(size))
            | (Self::Char(old), Self::Char(size)) => {
                require!(
                    old <= size,
                    "Shorten type length is prohibited, srcType={from}, dstType={to}"
                );
                return Ok(matches!(self, Self::Varchar(_)));
            }
            (Self::Array(_), Self::Array(_))
            | (Self::Map(..), Self::Map(..))
            | (Self::Struct(_), Self::Struct(_)) => return self.check_nested(new).map(|()| true),
            (_, Self::Varchar(size)) if self.integer_rank().is_some() => {
                require!(
                    self.integer_rank().is_some_and(|rank| INTEGERS[rank].1 <= *size),
                    "Can not change from wider type {from} to narrower type {to}"
                );
                true
            }
            _ if self.integer_rank().is_some() => {
                new.integer_rank() >= self.integer_rank() || new.is(&["double", "text"])
            }
            (Self::Char(_) | Self::Varchar(_), _) => {
                new.integer_rank().is_some() || new.is(&["float", "double", "date", "text", "json"])
            }
            (Self::Plain("float"), Self::Plain("double"))
            | (Self::Plain("text"), Self::Plain("json"))
            | (Self::Decimal(..), Self::Decimal(..))
            | (
                Self::Plain("float" | "double" | "json") | Self::Decimal(..),
                Self::Plain("text") | Self::Varchar(_),
            ) => true,
            _ => self == new || self.is_date() && new.is_date(),
        };
        require!(is_allowed, "Can not change {} to {}", self.primitive(), new.primitive());
        Ok(false)
    }

    /// Inside a container, a VARCHAR may grow and a STRUCT may gain fields.
    fn check_nested(&self, new: &Self) -> Outcome {
        match (self, new) {
            (Self::Varchar(old), Self::Varchar(new)) if old <= new => Ok(()),
            (Self::Array(old), Self::Array(new)) => old.check_nested(new),
            (Self::Map(key, value), Self::Map(new_key, new_value)) => {
                key.check_nested(new_key).and(value.check_nested(new_value))
            }
            (Self::Struct(old), Self::Struct(new)) if old.len() <= new.len() => {
                old.iter().zip(new).try_for_each(|(old, new)| old.1.check_nested(&new.1))
            }
            _ if self == new => Ok(()),
            _ => Err(format!("Cannot change {} to {} in nested types", self.shown(), new.shown())),
        }
    }
}
