//! Column types, independent of how an engine spells them. Two spellings of one type are equal
//! here.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataType {
    pub kind: TypeKind,
    pub nullable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TypeKind {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    LargeInt,
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Char(u32),
    VarChar(u32),
    String,
    Binary(u32),
    Bytes,
    Date,
    Time(u32),
    Timestamp(u32),
    TimestampLtz(u32),
    Array(Box<DataType>),
    Map(Box<DataType>, Box<DataType>),
    Row(Vec<Field>),
    /// Any other type, such as JSON, in one fixed spelling. It holds only its own values.
    Other(String),
    /// A type on a live table that this release does not know.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
    pub comment: Option<String>,
}

impl DataType {
    /// Whether every value of `other` is also a value of this type.
    pub fn holds(&self, other: &Self) -> bool {
        (self.nullable || !other.nullable) && self.kind.holds(&other.kind)
    }
}

impl TypeKind {
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Row(_))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::VarChar(_) | Self::String)
    }

    pub fn has_precision(&self) -> bool {
        matches!(self, Self::Decimal { .. } | Self::Timestamp(_) | Self::TimestampLtz(_))
    }

    /// Whether every value of `other` is also a value of this kind.
    pub fn holds(&self, other: &Self) -> bool {
        use TypeKind::*;
        match (self, other) {
            (SmallInt, TinyInt)
            | (Int, TinyInt | SmallInt)
            | (BigInt, TinyInt | SmallInt | Int)
            | (LargeInt, TinyInt | SmallInt | Int | BigInt)
            | (Double, Float)
            | (Timestamp(_), Date)
            | (String, Char(_) | VarChar(_))
            | (Bytes, Binary(_)) => true,
            (Char(wide), Char(narrow))
            | (VarChar(wide), Char(narrow) | VarChar(narrow))
            | (Binary(wide), Binary(narrow))
            | (Time(wide), Time(narrow))
            | (Timestamp(wide), Timestamp(narrow))
            | (TimestampLtz(wide), TimestampLtz(narrow)) => wide >= narrow,
            (
                Decimal { precision, scale },
                Decimal { precision: other_precision, scale: other_scale },
            ) => {
                let whole_digits = precision.saturating_sub(*scale);
                scale >= other_scale && whole_digits >= other_precision.saturating_sub(*other_scale)
            }
            (Array(wide), Array(narrow)) => wide.holds(narrow),
            (Map(key, value), Map(other_key, other_value)) => {
                key.holds(other_key) && value.holds(other_value)
            }
            (Row(wide), Row(narrow)) => {
                let holds =
                    |(a, b): (&Field, &Field)| a.name == b.name && a.data_type.holds(&b.data_type);
                wide.len() >= narrow.len() && wide.iter().zip(narrow).all(holds)
            }
            _ => self == other,
        }
    }
}

/// A type is displayed as Flink SQL spells it.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.nullable { "" } else { " NOT NULL" };
        write!(f, "{}{suffix}", self.kind)
    }
}

impl fmt::Display for TypeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::LargeInt => f.write_str("LARGEINT"),
            Self::VarChar(length) => write!(f, "VARCHAR({length})"),
            Self::Other(spelling) => f.write_str(spelling),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::String => f.write_str("STRING"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::Bytes => f.write_str("BYTES"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP_LTZ({precision})"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(fields) => {
                let fields: Vec<String> = fields.iter().map(Field::to_string).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
            Self::Unknown => f.write_str("an unknown type"),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.name.replace('`', "``"), self.data_type)?;
        match &self.comment {
            Some(comment) => write!(f, " '{}'", comment.replace('\'', "''")),
            None => Ok(()),
        }
    }
}
