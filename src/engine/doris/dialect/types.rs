//! Column types as Doris spells them. It has several spellings for most, by statement and version.

use crate::{
    engine::{
        type_parser,
        type_parser::{Parsed, TypeParser, check_depth},
    },
    schema::{DataType, Field, TypeKind},
};

const LONGEST_VARCHAR: u32 = 65_533;

pub fn parse(spelling: &str) -> Parsed<DataType> {
    type_parser::whole(spelling, |text| {
        Ok(DataType { kind: kind(text, 0)?, nullable: text.nullability() })
    })
}

fn kind(text: &mut TypeParser<'_>, depth: usize) -> Parsed<TypeKind> {
    check_depth(depth)?;
    let word = text.word().ok_or_else(|| text.expected("a type"))?;
    // An integer's display width means nothing.
    let mut integer = |kind| text.argument("width", 0..=255, 0).map(|_| kind);
    Ok(match &*word.to_ascii_uppercase() {
        "BOOLEAN" => TypeKind::Boolean,
        "TINYINT" => integer(TypeKind::TinyInt)?,
        "SMALLINT" => integer(TypeKind::SmallInt)?,
        "INT" | "INTEGER" => integer(TypeKind::Int)?,
        "BIGINT" => integer(TypeKind::BigInt)?,
        "LARGEINT" => integer(TypeKind::LargeInt)?,
        "FLOAT" => TypeKind::Float,
        "DOUBLE" => TypeKind::Double,
        "DECIMAL" | "DECIMALV3" => text.decimal((38, 9), 76)?,
        "DATE" | "DATEV2" => TypeKind::Date,
        "DATETIME" | "DATETIMEV2" => TypeKind::Timestamp(text.argument("precision", 0..=6, 0)?),
        "TIMESTAMPTZ" => TypeKind::TimestampLtz(text.argument("precision", 0..=6, 0)?),
        "CHAR" | "CHARACTER" => TypeKind::Char(text.argument("length", 1..=255, 1)?),
        "VARCHAR" => TypeKind::VarChar(varchar_length(text)?),
        "STRING" | "TEXT" => TypeKind::String,
        "JSON" | "JSONB" => TypeKind::Other("JSON".into()),
        name @ ("VARIANT" | "IPV4" | "IPV6" | "BITMAP" | "HLL" | "QUANTILE_STATE") => {
            TypeKind::Other(name.into())
        }
        "ARRAY" => TypeKind::Array(angled(text, |text| inner(text, depth))?.into()),
        "MAP" => angled(text, |text| {
            let key = inner(text, depth)?;
            text.expect(',')?;
            Ok(TypeKind::Map(key.into(), inner(text, depth)?.into()))
        })?,
        "STRUCT" => TypeKind::Row(angled(text, |text| separated(text, |text| field(text, depth)))?),
        "AGG_STATE" => angled(text, |text| aggregate_state(text, depth))?,
        _ => return Err(format!("Doris has no type {word:?}")),
    })
}

fn inner(text: &mut TypeParser<'_>, depth: usize) -> Parsed<DataType> {
    Ok(DataType { kind: kind(text, depth + 1)?, nullable: true })
}

fn angled<T>(
    text: &mut TypeParser<'_>,
    parse: impl FnOnce(&mut TypeParser<'_>) -> Parsed<T>,
) -> Parsed<T> {
    text.expect('<')?;
    let parsed = parse(text)?;
    text.expect('>').map(|()| parsed)
}

fn separated<T>(
    text: &mut TypeParser<'_>,
    parse: impl Fn(&mut TypeParser<'_>) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let mut items = vec![parse(text)?];
    while text.symbol(',') {
        items.push(parse(text)?);
    }
    Ok(items)
}

fn varchar_length(text: &mut TypeParser<'_>) -> Parsed<u32> {
    if !text.symbol('(') {
        return Ok(LONGEST_VARCHAR);
    }
    let length = if text.symbol('*') {
        LONGEST_VARCHAR
    } else {
        text.number("length", 1..=LONGEST_VARCHAR)?
    };
    text.expect(')').map(|()| length)
}

/// Doris reports a field's name in lower case and without quotes, so it must be a plain word.
fn plain_name(text: &mut TypeParser<'_>, what: &str) -> Parsed<String> {
    let name = text.quoted('`')?.or_else(|| text.word().map(String::from));
    let is_plain =
        |name: &String| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    Ok(name
        .filter(is_plain)
        .ok_or_else(|| format!("{what} must be letters, digits and _"))?
        .to_lowercase())
}

fn field(text: &mut TypeParser<'_>, depth: usize) -> Parsed<Field> {
    let name = plain_name(text, "a field's name")?;
    text.expect(':')?;
    Ok(Field { name, data_type: inner(text, depth)?, comment: None })
}

fn aggregate_state(text: &mut TypeParser<'_>, depth: usize) -> Parsed<TypeKind> {
    let function = plain_name(text, "a function's name")?;
    text.expect('(')?;
    let arguments = separated(text, |text| {
        let kind = spell(&kind(text, depth + 1)?);
        Ok(if text.nullability() { kind } else { format!("{kind} NOT NULL") })
    })?;
    text.expect(')')?;
    Ok(TypeKind::Other(format!("AGG_STATE<{function}({})>", arguments.join(", "))))
}

/// Writes the type as Doris spells it. The result is safe in a statement, since it is made only of
/// what [`parse`] lets through.
pub fn spell(kind: &TypeKind) -> String {
    match kind {
        TypeKind::Timestamp(precision) => format!("DATETIME({precision})"),
        TypeKind::TimestampLtz(precision) => format!("TIMESTAMPTZ({precision})"),
        TypeKind::Array(element) => format!("ARRAY<{}>", spell(&element.kind)),
        TypeKind::Map(key, value) => format!("MAP<{}, {}>", spell(&key.kind), spell(&value.kind)),
        TypeKind::Row(fields) => {
            let field =
                |field: &Field| format!("`{}`: {}", field.name, spell(&field.data_type.kind));
            format!("STRUCT<{}>", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// Whether Doris makes columns of this type NOT NULL, whatever is declared.
pub fn is_never_null(kind: &TypeKind) -> bool {
    let names = ["BITMAP", "HLL", "QUANTILE_STATE", "AGG_STATE"];
    matches!(kind, TypeKind::Other(name) if names.iter().any(|known| name.starts_with(known)))
}

/// What a change of type does to a column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    Exact,
    Lossy,
    Refused,
}

/// Judges a change of type. A pair that is not listed here is left for Doris to judge, and counts
/// as lossy.
pub fn conversion(from: &TypeKind, to: &TypeKind) -> Conversion {
    use TypeKind::*;
    let is_integer = |kind: &TypeKind| LargeInt.holds(kind);
    match (from, to) {
        _ if from == to => Conversion::Exact,
        (Array(from), Array(to)) if from.kind.is_text() && to.holds(from) => Conversion::Exact,
        (Array(from), Array(to)) if !from.kind.is_nested() && !to.kind.is_nested() => {
            Conversion::Refused
        }
        _ if to.holds(from) => Conversion::Exact,
        (TinyInt | SmallInt | Int, Double) => Conversion::Exact,
        (_, VarChar(_) | String) if is_integer(from) => Conversion::Exact,
        (Char(_) | VarChar(_) | String, Char(_) | VarChar(_))
        | (Double, Float)
        | (Decimal { .. }, Float | Double)
        | (Boolean, _)
        | (Date, String) => Conversion::Refused,
        _ if is_integer(from) && (is_integer(to) || matches!(to, Decimal { .. } | Date)) => {
            Conversion::Refused
        }
        _ if from.is_nested() || to.is_nested() => Conversion::Refused,
        _ => Conversion::Lossy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(spelling: &str) -> TypeKind {
        parse(spelling).unwrap().kind
    }

    #[test]
    fn every_spelling_of_a_type_is_equal_and_prints_back() {
        for spellings in [
            &["INT", "integer", "int(11)"][..],
            &["DECIMAL(38,9)", "decimal", "decimalv3(38, 9)"],
            &["DATETIME(0)", "datetime", "DATETIMEV2(0)"],
            &["VARCHAR(65533)", "varchar", "VARCHAR(*)"],
            &["MAP<STRING, ARRAY<DATE>>", "map<text,array<datev2>>"],
            &["STRUCT<`price`: JSON>", "struct<Price:jsonb>"],
            &["AGG_STATE<max_by(INT NOT NULL, INT)>", "agg_state<MAX_BY(int not null, int null)>"],
        ] {
            assert!(
                spellings.iter().all(|other| spell(&of(other)) == spellings[0]),
                "{spellings:?}"
            );
        }
    }

    #[test]
    fn nothing_but_a_type_is_let_through() {
        for text in
            ["INT; DROP", "STRUCT<`a``; --`: INT>", "TIME", "CHAR(300)", &"ARRAY<".repeat(9999)]
        {
            assert!(parse(text).is_err(), "{text:.40}");
        }
    }

    #[test]
    fn a_conversion_is_exact_only_if_every_value_survives() {
        for (from, to, expected) in [
            ("INT", "LARGEINT", Conversion::Exact),
            ("DATE", "DATETIME", Conversion::Exact),
            ("STRUCT<a:INT>", "STRUCT<a:INT,b:INT>", Conversion::Exact),
            ("BIGINT", "DOUBLE", Conversion::Lossy),
            ("DECIMAL(10,2)", "DECIMAL(10,4)", Conversion::Lossy),
            ("DATETIME(6)", "DATETIME(3)", Conversion::Lossy),
            ("VARCHAR(8)", "INT", Conversion::Lossy),
            ("BIGINT", "INT", Conversion::Refused),
            ("ARRAY<INT>", "ARRAY<BIGINT>", Conversion::Refused),
        ] {
            assert_eq!(conversion(&of(from), &of(to)), expected, "{from} to {to}");
        }
    }
}
