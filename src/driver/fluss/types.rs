//! Parses column types as Flink SQL spells them, with Flink's defaults.

use std::{collections::HashSet, ops::RangeInclusive};

use crate::model::{DataType, Field, TypeKind};

const MAX_NESTING: usize = 16;
/// The length that makes a VARCHAR a STRING, and a VARBINARY BYTES.
const MAX_LENGTH: u32 = i32::MAX as u32;

type Parsed<T> = Result<T, String>;

pub fn parse(spelling: &str) -> Parsed<DataType> {
    let mut parser = Parser { rest: spelling };
    let (data_type, _) = parser.data_type(0)?;
    if parser.rest.trim().is_empty() { Ok(data_type) } else { Err(parser.expected("the end")) }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Also returns how deep the type nests, since `T ARRAY` deepens what is already parsed.
    fn data_type(&mut self, depth: usize) -> Parsed<(DataType, usize)> {
        let too_deep = || format!("the type is nested more than {MAX_NESTING} deep");
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        let mut deepest = depth;
        let kind = self.kind(depth, &mut deepest)?;
        let mut data_type = DataType { kind, nullable: self.nullability() };
        while self.keywords("ARRAY") {
            deepest += 1;
            if deepest > MAX_NESTING {
                return Err(too_deep());
            }
            data_type =
                DataType { kind: TypeKind::Array(data_type.into()), nullable: self.nullability() };
        }
        Ok((data_type, deepest))
    }

    fn inner(&mut self, depth: usize, deepest: &mut usize) -> Parsed<DataType> {
        let (data_type, reached) = self.data_type(depth + 1)?;
        *deepest = reached.max(*deepest);
        Ok(data_type)
    }

    fn kind(&mut self, depth: usize, deepest: &mut usize) -> Parsed<TypeKind> {
        let word = self.word().ok_or_else(|| self.expected("a type"))?;
        Ok(match word.to_ascii_uppercase().as_str() {
            "BOOLEAN" => TypeKind::Boolean,
            "TINYINT" => TypeKind::TinyInt,
            "SMALLINT" => TypeKind::SmallInt,
            "INT" | "INTEGER" => TypeKind::Int,
            "BIGINT" => TypeKind::BigInt,
            "FLOAT" => TypeKind::Float,
            "DOUBLE" => {
                self.keywords("PRECISION");
                TypeKind::Double
            }
            "DECIMAL" | "DEC" | "NUMERIC" => self.decimal()?,
            "STRING" => TypeKind::String,
            "BYTES" => TypeKind::Bytes,
            "CHAR" | "CHARACTER" => TypeKind::Char(self.argument("length", 1..=MAX_LENGTH, 1)?),
            "BINARY" => TypeKind::Binary(self.argument("length", 1..=MAX_LENGTH, 1)?),
            "VARCHAR" => self.unbounded("VARCHAR", TypeKind::String)?,
            "VARBINARY" => self.unbounded("VARBINARY", TypeKind::Bytes)?,
            "DATE" => TypeKind::Date,
            "TIME" => {
                let precision = self.argument("precision", 0..=9, 0)?;
                self.keywords("WITHOUT TIME ZONE");
                TypeKind::Time(precision)
            }
            "TIMESTAMP" => self.timestamp()?,
            "TIMESTAMP_LTZ" => TypeKind::TimestampLtz(self.argument("precision", 0..=9, 6)?),
            "ARRAY" => {
                self.expect('<')?;
                let element = self.inner(depth, deepest)?;
                self.expect('>')?;
                TypeKind::Array(element.into())
            }
            "MAP" => {
                self.expect('<')?;
                // Fluss makes every key NOT NULL.
                let key = DataType { nullable: false, ..self.inner(depth, deepest)? };
                self.expect(',')?;
                let value = self.inner(depth, deepest)?;
                self.expect('>')?;
                TypeKind::Map(key.into(), value.into())
            }
            "ROW" => TypeKind::Row(self.fields(depth, deepest)?),
            _ => return Err(format!("Fluss has no type {word:?}")),
        })
    }

    fn decimal(&mut self) -> Parsed<TypeKind> {
        let (mut precision, mut scale) = (10, 0);
        if self.symbol('(') {
            precision = self.number("precision", 1..=38)?;
            if self.symbol(',') {
                scale = self.number("scale", 0..=precision)?;
            }
            self.expect(')')?;
        }
        Ok(TypeKind::Decimal { precision, scale })
    }

    fn unbounded(&mut self, name: &str, kind: TypeKind) -> Parsed<TypeKind> {
        match self.argument("length", 1..=MAX_LENGTH, 1)? {
            MAX_LENGTH => Ok(kind),
            _ => Err(format!("Fluss has no {name} of bounded length; use {kind}")),
        }
    }

    fn timestamp(&mut self) -> Parsed<TypeKind> {
        let precision = self.argument("precision", 0..=9, 6)?;
        if self.keywords("WITH LOCAL TIME ZONE") {
            return Ok(TypeKind::TimestampLtz(precision));
        }
        if self.keywords("WITH TIME ZONE") {
            return Err("Fluss has no TIMESTAMP WITH TIME ZONE; use TIMESTAMP_LTZ".into());
        }
        self.keywords("WITHOUT TIME ZONE");
        Ok(TypeKind::Timestamp(precision))
    }

    fn fields(&mut self, depth: usize, deepest: &mut usize) -> Parsed<Vec<Field>> {
        let close = if self.symbol('(') { ')' } else { self.expect('<').map(|()| '>')? };
        let (mut fields, mut names) = (Vec::new(), HashSet::new());
        loop {
            let name = self.quoted('`')?.or_else(|| self.word().map(String::from));
            let name = name.filter(|name| !name.trim().is_empty());
            let name = name.ok_or_else(|| self.expected("a field name"))?;
            if !names.insert(name.clone()) {
                return Err(format!("the ROW has two fields named {name:?}"));
            }
            let data_type = self.inner(depth, deepest)?;
            fields.push(Field { name, data_type, comment: self.quoted('\'')? });
            if !self.symbol(',') {
                return self.expect(close).map(|()| fields);
            }
        }
    }

    fn nullability(&mut self) -> bool {
        self.keywords("NULL") || !self.keywords("NOT NULL")
    }

    fn argument(&mut self, name: &str, range: RangeInclusive<u32>, default: u32) -> Parsed<u32> {
        if !self.symbol('(') {
            return Ok(default);
        }
        let number = self.number(name, range)?;
        self.expect(')').map(|()| number)
    }

    fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
        let number = self.word().and_then(|word| word.parse().ok());
        let out_of_range =
            || format!("the type's {name} must be from {} to {}", range.start(), range.end());
        number.filter(|number| range.contains(number)).ok_or_else(out_of_range)
    }

    /// Takes all of the words in `phrase`, in any letter case, or none.
    fn keywords(&mut self, phrase: &str) -> bool {
        let start = self.rest;
        let mut keywords = phrase.split(' ');
        let found = keywords
            .all(|keyword| self.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword)));
        if !found {
            self.rest = start;
        }
        found
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let is_break = |c: char| !c.is_alphanumeric() && c != '_' && c != '$';
        let (word, rest) = text.split_at(text.find(is_break).unwrap_or(text.len()));
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    /// Text between two `quote`s, within which a doubled one stands for itself.
    fn quoted(&mut self, quote: char) -> Parsed<Option<String>> {
        if !self.symbol(quote) {
            return Ok(None);
        }
        let mut text = String::new();
        loop {
            let unclosed = || format!("the type has an unclosed {quote}");
            let (part, rest) = self.rest.split_once(quote).ok_or_else(unclosed)?;
            text.push_str(part);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if !rest.starts_with(quote) {
                return Ok(Some(text));
            }
            text.push(quote);
        }
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Parsed<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim().chars().take(20).collect::<String>() {
            found if found.is_empty() => format!("the type ends where {what} should follow"),
            found => format!("the type has {found:?} where {what} should be"),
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
            let (wide, narrow) = (parse(wide).unwrap(), parse(narrow).unwrap());
            assert!(wide.holds(&narrow) && !narrow.holds(&wide), "{wide} {narrow}");
        }
        assert!(!parse("DECIMAL(10,4)").unwrap().holds(&parse("DECIMAL(10,2)").unwrap()));
    }
}
