//! Reads the words, numbers and symbols of a column type. Both engines' type parsers use it.

use std::ops::RangeInclusive;

use crate::schema::TypeKind;

/// The parsers are recursive, so a type without a limit on its depth could overflow the stack.
pub const MAX_NESTING: usize = 16;

pub type Parsed<T> = Result<T, String>;

/// A cursor in the text of a type.
pub struct TypeParser<'a> {
    rest: &'a str,
}

pub fn check_depth(depth: usize) -> Parsed<()> {
    if depth > MAX_NESTING {
        return Err(format!("the type is nested more than {MAX_NESTING} deep"));
    }
    Ok(())
}

/// Runs `parse`, which must use up the whole of `text`.
pub fn whole<T>(text: &str, parse: impl FnOnce(&mut TypeParser<'_>) -> Parsed<T>) -> Parsed<T> {
    let mut parser = TypeParser { rest: text };
    let parsed = parse(&mut parser)?;
    if parser.rest.trim().is_empty() { Ok(parsed) } else { Err(parser.expected("the end")) }
}

impl<'a> TypeParser<'a> {
    /// Reads the arguments that follow DECIMAL. `bare` is the precision and scale of a DECIMAL
    /// without arguments.
    pub fn decimal(&mut self, bare: (u32, u32), max_precision: u32) -> Parsed<TypeKind> {
        let (mut precision, mut scale) = bare;
        if self.symbol('(') {
            precision = self.number("precision", 1..=max_precision)?;
            scale = if self.symbol(',') { self.number("scale", 0..=precision)? } else { 0 };
            self.expect(')')?;
        }
        Ok(TypeKind::Decimal { precision, scale })
    }

    /// Reads an optional NULL or NOT NULL, and returns whether the type is nullable.
    pub fn nullability(&mut self) -> bool {
        self.keywords("NULL") || !self.keywords("NOT NULL")
    }

    /// Reads one number in parentheses, or returns `default` if no parenthesis follows.
    pub fn argument(
        &mut self,
        name: &str,
        range: RangeInclusive<u32>,
        default: u32,
    ) -> Parsed<u32> {
        if !self.symbol('(') {
            return Ok(default);
        }
        let number = self.number(name, range)?;
        self.expect(')').map(|()| number)
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
        let number = self.word().and_then(|word| word.parse().ok());
        let out_of_range =
            || format!("the type's {name} must be from {} to {}", range.start(), range.end());
        number.filter(|number| range.contains(number)).ok_or_else(out_of_range)
    }

    /// Takes all of the words in `phrase`, in any letter case, or none.
    pub fn keywords(&mut self, phrase: &str) -> bool {
        let start = self.rest;
        let mut keywords = phrase.split(' ');
        let found = keywords
            .all(|keyword| self.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword)));
        if !found {
            self.rest = start;
        }
        found
    }

    pub fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let is_break = |c: char| !c.is_alphanumeric() && c != '_' && c != '$';
        let (word, rest) = text.split_at(text.find(is_break).unwrap_or(text.len()));
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    /// Reads the text between two `quote`s, in which a doubled quote stands for itself. Returns
    /// `None` if no quote follows.
    pub fn quoted(&mut self, quote: char) -> Parsed<Option<String>> {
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

    /// Takes `symbol` if it comes next, and returns whether it did.
    pub fn symbol(&mut self, symbol: char) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(symbol) else { return false };
        self.rest = rest;
        true
    }

    pub fn expect(&mut self, symbol: char) -> Parsed<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    pub fn expected(&self, what: &str) -> String {
        match self.rest.trim().chars().take(20).collect::<String>() {
            found if found.is_empty() => format!("the type ends where {what} should follow"),
            found => format!("the type has {found:?} where {what} should be"),
        }
    }
}
