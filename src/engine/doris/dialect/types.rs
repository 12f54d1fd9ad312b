//! Column types as Doris spells them. It has several spellings for most, by statement and version.

use super::variant::Variant;
use crate::{
    engine::type_syntax::{check_depth, decimal, nullability},
    schema::{DataType, Definition, Field, Index, TypeKind},
    sql::{Cursor, Parsed, SqlError, Syntax, Token},
};

const LONGEST_VARCHAR: u32 = 65_533;

pub fn parse(spelling: &str) -> Result<DataType, String> {
    Cursor::new(spelling, Syntax::Doris, "type")
        .whole(|text| Ok(DataType { kind: read(text)?, nullable: nullability(text) }))
}

/// Reads the type that comes next in a statement, up to any NULL or NOT NULL.
pub fn read(text: &mut Cursor<'_>) -> Parsed<TypeKind> {
    kind(text, 0)
}

fn kind(text: &mut Cursor<'_>, depth: usize) -> Parsed<TypeKind> {
    check_depth(text, depth)?;
    let start = text.offset();
    let word = text.word("a type")?;
    // A display width means nothing.
    let mut with_width = |kind| text.argument("width", 0..=255, 0).map(|_| kind);
    Ok(match &*word.to_ascii_uppercase() {
        "BOOLEAN" => TypeKind::Boolean,
        "TINYINT" => with_width(TypeKind::TinyInt)?,
        "SMALLINT" => with_width(TypeKind::SmallInt)?,
        "INT" | "INTEGER" => with_width(TypeKind::Int)?,
        "BIGINT" => with_width(TypeKind::BigInt)?,
        "LARGEINT" => with_width(TypeKind::LargeInt)?,
        "FLOAT" => TypeKind::Float,
        "DOUBLE" => TypeKind::Double,
        "DECIMAL" | "DECIMALV3" => decimal(text, (38, 9), 76)?,
        "DATE" | "DATEV2" => with_width(TypeKind::Date)?,
        "DATETIME" | "DATETIMEV2" => TypeKind::Timestamp(text.argument("precision", 0..=6, 0)?),
        "TIMESTAMPTZ" => TypeKind::TimestampLtz(text.argument("precision", 0..=6, 0)?),
        "CHAR" | "CHARACTER" => TypeKind::Char(text.argument("length", 1..=255, 1)?),
        "VARCHAR" => TypeKind::VarChar(varchar_length(text)?),
        "STRING" | "TEXT" => TypeKind::String,
        "JSON" | "JSONB" => TypeKind::Other("JSON".into()),
        "VARIANT" => TypeKind::Other(
            Variant::read(text, |text| Ok(spell(&inner(text, depth)?.kind)))?.to_string(),
        ),
        name @ ("IPV4" | "IPV6" | "BITMAP" | "HLL" | "QUANTILE_STATE") => {
            TypeKind::Other(name.into())
        }
        "ARRAY" => TypeKind::Array(angled(text, |text| inner(text, depth))?.into()),
        "MAP" => angled(text, |text| {
            let key = inner(text, depth)?;
            text.expect(',')?;
            Ok(TypeKind::Map(key.into(), inner(text, depth)?.into()))
        })?,
        "STRUCT" => TypeKind::Row(angled(text, |text| text.separated(|text| field(text, depth)))?),
        "AGG_STATE" => angled(text, |text| aggregate_state(text, depth, true))?,
        _ => return Err(SqlError::new(start, format!("Doris has no type {word:?}"))),
    })
}

fn inner(text: &mut Cursor<'_>, depth: usize) -> Parsed<DataType> {
    Ok(DataType { kind: kind(text, depth + 1)?, nullable: true })
}

fn angled<T>(text: &mut Cursor<'_>, parse: impl FnOnce(&mut Cursor<'_>) -> Parsed<T>) -> Parsed<T> {
    text.expect('<')?;
    let parsed = parse(text)?;
    text.expect('>').map(|()| parsed)
}

fn varchar_length(text: &mut Cursor<'_>) -> Parsed<u32> {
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
fn plain_name(text: &mut Cursor<'_>, what: &str) -> Parsed<String> {
    let start = text.offset();
    let name = text.name(what)?;
    if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err(SqlError::new(start, format!("{what} must be letters, digits and _")));
    }
    Ok(name.to_lowercase())
}

fn field(text: &mut Cursor<'_>, depth: usize) -> Parsed<Field> {
    let name = plain_name(text, "a field's name")?;
    text.expect(':')?;
    let data_type = inner(text, depth)?;
    if !text.keywords("COMMENT") {
        return Ok(Field { name, data_type, comment: None });
    }
    // Doris prints the comment between apostrophes, and escapes nothing.
    let is_plain = |text: &str| !text.contains(|c: char| c == '\'' || c == '\\' || c.is_control());
    let comment = text.read("a comment without ' and \\", |token| match token {
        Token::Quoted('\'' | '"', comment) if is_plain(comment) => Some(comment.to_owned()),
        _ => None,
    })?;
    Ok(Field { name, data_type, comment: Some(comment).filter(|text| !text.is_empty()) })
}

fn aggregate_state(
    text: &mut Cursor<'_>,
    depth: usize,
    is_bare_nullable: bool,
) -> Parsed<TypeKind> {
    let function = plain_name(text, "a function's name")?;
    text.expect('(')?;
    let arguments = text.separated(|text| {
        let kind = spell(&kind(text, depth + 1)?);
        let is_nullable = (is_bare_nullable || text.sees("NULL")) & nullability(text);
        Ok(if is_nullable { kind } else { format!("{kind} NOT NULL") })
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
            let field = |Field { name, data_type, comment }: &Field| {
                let comment = comment.as_ref().map(|text| format!(" COMMENT '{text}'"));
                format!("`{name}`: {}{}", spell(&data_type.kind), comment.unwrap_or_default())
            };
            format!("STRUCT<{}>", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// Whether both are a VARIANT, and the `live` one has all that the `declared` one states.
pub fn is_described_variant(declared: &TypeKind, live: &TypeKind) -> bool {
    variant(declared).zip(variant(live)).is_some_and(|(declared, live)| declared.describes(&live))
}

pub fn is_variant(kind: &TypeKind) -> bool {
    variant(kind).is_some()
}

fn variant(kind: &TypeKind) -> Option<Variant> {
    let TypeKind::Other(spelling) = kind else { return None };
    let mut text = Cursor::new(spelling.strip_prefix("VARIANT")?, Syntax::Doris, "type");
    Variant::read(&mut text, |text| Ok(spell(&read(text)?))).ok()
}

/// Whether Doris makes columns of this type NOT NULL, whatever is declared.
pub fn is_never_null(kind: &TypeKind) -> bool {
    let names = ["BITMAP", "HLL", "QUANTILE_STATE", "AGG_STATE"];
    matches!(kind, TypeKind::Other(name) if names.iter().any(|known| name.starts_with(known)))
}

pub fn is_on_variant(index: &Index, table: &Definition) -> bool {
    index
        .columns
        .iter()
        .filter_map(|name| table.column(name))
        .any(|it| is_variant(&it.data_type.kind))
}

/// Gives the fields of a STRUCT the comments that they have in `live`, unless they have their own.
pub fn inherit_comments(declared: &mut TypeKind, live: &TypeKind) {
    match (declared, live) {
        (TypeKind::Array(declared), TypeKind::Array(live))
        | (TypeKind::Map(_, declared), TypeKind::Map(_, live)) => {
            inherit_comments(&mut declared.kind, &live.kind)
        }
        (TypeKind::Row(declared), TypeKind::Row(live)) => {
            for (field, live) in declared.iter_mut().zip(live) {
                field.comment = field.comment.take().or(live.comment.clone());
                inherit_comments(&mut field.data_type.kind, &live.data_type.kind);
            }
        }
        _ => {}
    }
}

/// Whether a type in Doris's internal spelling has a date, a time or a decimal of the kinds that a
/// new table no longer gets.
pub fn is_of_first_version(internal: &str) -> bool {
    let mut text = Cursor::new(internal, Syntax::Doris, "type");
    while text.peek() != Token::End && !text.sees("agg_state") {
        let is_old = text.one_of(&["date", "datetime", "decimal", "decimalv2"]).is_some();
        if text.take() != Token::Symbol(':') && is_old {
            return true;
        }
    }
    false
}

/// Reads a type as release 2.1 prints it. In an AGG_STATE there, an argument is NOT NULL unless it
/// says otherwise, and a DECIMAL has the name of an older type.
pub fn parse_from_2_1(spelling: &str) -> Result<DataType, String> {
    let Some(call) = spelling.strip_prefix("agg_state") else { return parse(spelling) };
    let call = call.replace("decimalv2", "decimal");
    let read = |text: &mut Cursor<'_>| angled(text, |text| aggregate_state(text, 0, false));
    Ok(DataType { kind: Cursor::new(&call, Syntax::Doris, "type").whole(read)?, nullable: true })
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
            &[
                r#"VARIANT<'a*': STRING, MATCH_NAME 'b': INT, PROPERTIES ("variant_max_subcolumns_count" = "9")>"#,
                r#"variant<MATCH_NAME_GLOB "a*":text,match_name 'b':int,properties('variant_max_subcolumns_count'='9')>"#,
            ],
            &["AGG_STATE<max_by(INT NOT NULL, INT)>", "agg_state<MAX_BY(int not null, int null)>"],
        ] {
            assert!(
                spellings.iter().all(|other| spell(&of(other)) == spellings[0]),
                "{spellings:?}"
            );
        }
    }

    #[test]
    fn a_variant_need_not_state_what_the_live_one_has() {
        let live = of("VARIANT<'a': INT, PROPERTIES ('variant_max_subcolumns_count' = '9')>");
        for (declared, is_described) in [
            ("VARIANT", true),
            (
                "VARIANT<'a': INT, PROPERTIES ('variant_enable_typed_paths_to_sparse' = 'false')>",
                true,
            ),
            ("VARIANT<'a': INT, PROPERTIES ('variant_max_subcolumns_count' = '8')>", false),
            ("VARIANT<'a': BIGINT>", false),
        ] {
            assert_eq!(is_described_variant(&of(declared), &live), is_described, "{declared}");
        }
    }

    #[test]
    fn nothing_but_a_type_is_let_through() {
        for text in [
            "INT; DROP",
            "STRUCT<`a``; --`: INT>",
            "TIME",
            "CHAR(300)",
            r#"VARIANT<"a': INT>; --": INT>"#,
            &"ARRAY<".repeat(9999),
        ] {
            assert!(parse(text).is_err(), "{text:.40}");
        }
    }
}
