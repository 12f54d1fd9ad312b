//! Parses column types as Flink SQL spells them, with Flink's defaults.

use std::collections::HashSet;

use crate::{
    engine::type_syntax::{check_depth, decimal, nullability},
    schema::{DataType, Field, TypeKind},
    sql::{Cursor, Parsed, SqlError, Syntax, Token},
};

/// The length that makes a VARCHAR a STRING, and a VARBINARY BYTES.
const MAX_LENGTH: u32 = i32::MAX as u32;

pub fn parse(spelling: &str) -> Result<DataType, String> {
    Cursor::new(spelling, Syntax::Flink, "type").whole(read)
}

/// Reads the type that comes next in a statement or an expression.
pub fn read(text: &mut Cursor<'_>) -> Parsed<DataType> {
    Ok(data_type(text, 0)?.0)
}

/// Returns the type that Fluss gets when Flink has read this one. Flink drops the precision of a
/// TIME and the comments in a ROW, and makes the fields of a nullable ROW nullable.
pub fn as_flink_passes_it(DataType { kind, nullable }: DataType) -> DataType {
    let inner = |data_type: Box<DataType>| Box::new(as_flink_passes_it(*data_type));
    let field = |Field { name, data_type, .. }: Field| {
        let data_type = DataType { nullable: nullable || data_type.nullable, ..data_type };
        Field { name, data_type: as_flink_passes_it(data_type), comment: None }
    };
    let kind = match kind {
        TypeKind::Time(_) => TypeKind::Time(0),
        TypeKind::Array(element) => TypeKind::Array(inner(element)),
        TypeKind::Map(key, value) => TypeKind::Map(inner(key), inner(value)),
        TypeKind::Row(fields) => TypeKind::Row(fields.into_iter().map(field).collect()),
        other => other,
    };
    DataType { kind, nullable }
}

/// Parses one type, and also returns how deep it nests, since `T ARRAY` deepens what is already
/// parsed.
fn data_type(text: &mut Cursor<'_>, depth: usize) -> Parsed<(DataType, usize)> {
    check_depth(text, depth)?;
    let mut deepest = depth;
    let kind = kind(text, depth, &mut deepest)?;
    let mut data_type = DataType { kind, nullable: nullability(text) };
    while text.keywords("ARRAY") {
        deepest += 1;
        check_depth(text, deepest)?;
        data_type =
            DataType { kind: TypeKind::Array(data_type.into()), nullable: nullability(text) };
    }
    Ok((data_type, deepest))
}

fn inner(text: &mut Cursor<'_>, depth: usize, deepest: &mut usize) -> Parsed<DataType> {
    let (data_type, reached) = data_type(text, depth + 1)?;
    *deepest = reached.max(*deepest);
    Ok(data_type)
}

fn kind(text: &mut Cursor<'_>, depth: usize, deepest: &mut usize) -> Parsed<TypeKind> {
    let start = text.offset();
    let word = text.word("a type")?;
    Ok(match word.to_ascii_uppercase().as_str() {
        "BOOLEAN" => TypeKind::Boolean,
        "TINYINT" => TypeKind::TinyInt,
        "SMALLINT" => TypeKind::SmallInt,
        "INT" | "INTEGER" => TypeKind::Int,
        "BIGINT" => TypeKind::BigInt,
        "FLOAT" => TypeKind::Float,
        "DOUBLE" => {
            text.keywords("PRECISION");
            TypeKind::Double
        }
        "DECIMAL" | "DEC" | "NUMERIC" => decimal(text, (10, 0), 38)?,
        "STRING" => TypeKind::String,
        "BYTES" => TypeKind::Bytes,
        "CHAR" | "CHARACTER" => TypeKind::Char(text.argument("length", 1..=MAX_LENGTH, 1)?),
        "BINARY" => TypeKind::Binary(text.argument("length", 1..=MAX_LENGTH, 1)?),
        "VARCHAR" => unbounded(text, "VARCHAR", TypeKind::String)?,
        "VARBINARY" => unbounded(text, "VARBINARY", TypeKind::Bytes)?,
        "DATE" => TypeKind::Date,
        "TIME" => {
            let precision = text.argument("precision", 0..=9, 0)?;
            text.keywords("WITHOUT TIME ZONE");
            TypeKind::Time(precision)
        }
        "TIMESTAMP" => timestamp(text)?,
        "TIMESTAMP_LTZ" => TypeKind::TimestampLtz(text.argument("precision", 0..=9, 6)?),
        "ARRAY" => {
            text.expect('<')?;
            let element = inner(text, depth, deepest)?;
            text.expect('>')?;
            TypeKind::Array(element.into())
        }
        "MAP" => {
            text.expect('<')?;
            // Fluss makes every key NOT NULL.
            let key = DataType { nullable: false, ..inner(text, depth, deepest)? };
            text.expect(',')?;
            let value = inner(text, depth, deepest)?;
            text.expect('>')?;
            TypeKind::Map(key.into(), value.into())
        }
        "ROW" => TypeKind::Row(fields(text, depth, deepest)?),
        _ => return Err(SqlError::new(start, format!("Fluss has no type {word:?}"))),
    })
}

fn unbounded(text: &mut Cursor<'_>, name: &str, kind: TypeKind) -> Parsed<TypeKind> {
    let start = text.offset();
    match text.argument("length", 1..=MAX_LENGTH, MAX_LENGTH)? {
        MAX_LENGTH => Ok(kind),
        _ => {
            Err(SqlError::new(start, format!("Fluss has no {name} of bounded length; use {kind}")))
        }
    }
}

fn timestamp(text: &mut Cursor<'_>) -> Parsed<TypeKind> {
    let precision = text.argument("precision", 0..=9, 6)?;
    if text.keywords("WITH LOCAL TIME ZONE") {
        return Ok(TypeKind::TimestampLtz(precision));
    }
    text.refuse("WITH TIME ZONE", "Fluss has no TIMESTAMP WITH TIME ZONE; use TIMESTAMP_LTZ")?;
    text.keywords("WITHOUT TIME ZONE");
    Ok(TypeKind::Timestamp(precision))
}

fn fields(text: &mut Cursor<'_>, depth: usize, deepest: &mut usize) -> Parsed<Vec<Field>> {
    let close = if text.symbol('(') { ')' } else { text.expect('<').map(|()| '>')? };
    let mut fields = Vec::new();
    let mut names = HashSet::new();
    loop {
        let start = text.offset();
        let name = text.name("a field name")?;
        if !names.insert(name.clone()) {
            return Err(SqlError::new(start, format!("the ROW has two fields named {name:?}")));
        }
        let data_type = inner(text, depth, deepest)?;
        let has_comment = matches!(text.peek(), Token::Quoted('\'', _));
        let comment = has_comment.then(|| text.string("a comment")).transpose()?;
        fields.push(Field { name, data_type, comment });
        if !text.symbol(',') {
            return text.expect(close).map(|()| fields);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn spellings_of_one_type_are_equal_and_print_back() {
        for (spelling, canonical) in [
            ("integer", "INT"),
            (" double  precision not null ", "DOUBLE NOT NULL"),
            ("Numeric", "DECIMAL(10,0)"),
            ("dec( 12 , 2 ) NULL", "DECIMAL(12,2)"),
            ("char", "CHAR(1)"),
            ("VARCHAR(2147483647)", "STRING"),
            ("varchar", "STRING"),
            ("varbinary(2147483647)", "BYTES"),
            ("TIME WITHOUT TIME ZONE", "TIME(0)"),
            ("TIMESTAMP", "TIMESTAMP(6)"),
            ("timestamp(3) with local time zone", "TIMESTAMP_LTZ(3)"),
            ("INT NOT NULL ARRAY ARRAY", "ARRAY<ARRAY<INT NOT NULL>>"),
            ("map<string,array<int>>", "MAP<STRING NOT NULL, ARRAY<INT>>"),
            ("ROW(a INT 'it''s', `b``, c` DATE)", "ROW<`a` INT 'it''s', `b``, c` DATE>"),
        ] {
            let parsed = parse(spelling).unwrap();
            assert_eq!(parsed.to_string(), canonical);
            assert_eq!(parse(canonical).unwrap(), parsed);
        }
    }

    #[test]
    fn a_bad_type_is_refused_with_its_cause() {
        for (spelling, cause) in [
            ("UUID", r#"no type "UUID""#),
            ("VARCHAR(255)", "use STRING"),
            ("TIMESTAMP WITH TIME ZONE", "use TIMESTAMP_LTZ"),
            ("DECIMAL(39)", "precision must be from 1 to 38"),
            ("DECIMAL(5,6)", "scale must be from 0 to 5"),
            ("CHAR(99999999999)", "length must be from"),
            ("ARRAY<INT", "ends where '>' should follow"),
            ("INT; DROP", r#""; DROP" where the end should be"#),
            ("ROW<a INT, a INT>", "two fields"),
            ("ROW<`é INT>", "unclosed `"),
            ("", "ends where a type"),
            (&"ARRAY<".repeat(10_000), "nested more than 16"),
            (
                &format!("ARRAY<INT{}>{}", " ARRAY".repeat(9), " ARRAY".repeat(9)),
                "nested more than 16",
            ),
        ] {
            let error = parse(spelling).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_wider_type_holds_a_narrower_one_and_never_the_reverse() {
        for (wide, narrow) in [
            ("BIGINT", "INT"),
            ("INT", "INT NOT NULL"),
            ("DECIMAL(12,3)", "DECIMAL(10,2)"),
            ("STRING", "CHAR(3)"),
            ("ROW<a ARRAY<DOUBLE>>", "ROW<a ARRAY<FLOAT>>"),
        ] {
            let wide = parse(wide).unwrap();
            let narrow = parse(narrow).unwrap();
            assert!(wide.holds(&narrow) && !narrow.holds(&wide), "{wide} {narrow}");
        }
        assert!(!parse("DECIMAL(10,4)").unwrap().holds(&parse("DECIMAL(10,2)").unwrap()));
    }
}
