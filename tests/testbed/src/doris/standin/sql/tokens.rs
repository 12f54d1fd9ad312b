//! Splits a query as Doris does, and steps through the pieces.

use std::str::FromStr;

use super::{Name, Properties};

/// The error says where the parser gave up.
pub type Parsed<T> = Result<T, String>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    Symbol,
    /// A name in backticks.
    Identifier,
    /// Text in single or double quotes.
    String,
}

struct Token {
    kind: Kind,
    /// A string is kept as typed, since each statement has its own way with escapes.
    text: String,
    position: usize,
}

pub struct Tokens {
    tokens: Vec<Token>,
    next: usize,
}

impl Tokens {
    pub fn new(query: &str) -> Parsed<Self> {
        let is_word = |c: char| c.is_alphanumeric() || !c.is_ascii() || "_$".contains(c);
        let mut tokens = Vec::new();
        let mut rest = query.trim_start();
        while let Some(first) = rest.chars().next() {
            let position = query.len() - rest.len();
            let unclosed = || format!("unclosed {first}(line 1, pos {position})");
            let (kind, size) = match first {
                '-' if rest.starts_with("--") => (None, rest.find('\n').unwrap_or(rest.len())),
                '/' if rest.starts_with("/*") => (None, rest.find("*/").ok_or_else(unclosed)? + 2),
                '`' => (Some(Kind::Identifier), quoted_size(rest).ok_or_else(unclosed)?),
                '"' | '\'' => (Some(Kind::String), quoted_size(rest).ok_or_else(unclosed)?),
                _ if is_word(first) => {
                    let continues = |c| is_word(c) || c == '.' && first.is_ascii_digit();
                    (Some(Kind::Word), rest.find(|c| !continues(c)).unwrap_or(rest.len()))
                }
                _ => (Some(Kind::Symbol), 1),
            };
            let text = match kind {
                Some(Kind::Identifier) => rest[1..size - 1].replace("``", "`"),
                Some(Kind::String) => rest[1..size - 1].into(),
                _ => rest[..size].into(),
            };
            tokens.extend(kind.map(|kind| Token { kind, text, position }));
            rest = rest[size..].trim_start();
        }
        Ok(Self { tokens, next: 0 })
    }

    pub fn is_at_end(&self) -> bool {
        self.next == self.tokens.len()
    }

    pub fn give_up<T>(&self) -> Parsed<T> {
        Err(match self.tokens.get(self.next) {
            Some(Token { text, position, .. }) => format!("'{text}'(line 1, pos {position})"),
            None => "'<EOF>'(line 1, pos last)".into(),
        })
    }

    /// Whether these keywords and symbols, separated by spaces, come next.
    pub fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(offset, word)| {
            self.tokens.get(self.next + offset).is_some_and(|token| {
                matches!(token.kind, Kind::Word | Kind::Symbol)
                    && token.text.eq_ignore_ascii_case(word)
            })
        })
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let is_next = self.sees(phrase);
        if is_next {
            self.next += phrase.split(' ').count();
        }
        is_next
    }

    pub fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Parsed<()> {
        if self.eat(phrase) { Ok(()) } else { self.give_up() }
    }

    /// Parses what follows the phrase, if that is there.
    pub fn after<T>(
        &mut self,
        phrase: &str,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.eat(phrase).then(|| parse(self)).transpose()
    }

    /// Runs `parse`, and consumes nothing if it fails.
    pub fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let start = self.next;
        parse(self).inspect_err(|_| self.next = start)
    }

    fn take(&mut self, accepts: impl Fn(&Token) -> bool) -> Parsed<String> {
        let Some(token) = self.tokens.get(self.next).filter(|token| accepts(token)) else {
            return self.give_up();
        };
        self.next += 1;
        Ok(token.text.clone())
    }

    pub fn identifier(&mut self) -> Parsed<String> {
        let is_bare = |token: &Token| token.kind == Kind::Word && !is_number(&token.text);
        self.take(|token| token.kind == Kind::Identifier || is_bare(token))
    }

    pub fn string(&mut self) -> Parsed<String> {
        self.take(|token| token.kind == Kind::String)
    }

    pub fn number<T: FromStr>(&mut self) -> Parsed<T> {
        let text = self.take(|token| token.kind == Kind::Word && is_number(&token.text))?;
        text.parse().or_else(|_| self.give_up())
    }

    /// Parses a string or a number, as typed.
    pub fn literal(&mut self) -> Parsed<String> {
        if self.eat("-") {
            return Ok(format!("-{}", self.number::<String>()?));
        }
        self.string().or_else(|_| self.number())
    }

    pub fn name(&mut self) -> Parsed<Name> {
        let first = self.identifier()?;
        Ok(match self.after(".", Self::identifier)? {
            Some(table) => Name { database: first, table },
            None => Name { database: String::new(), table: first },
        })
    }

    /// Parses one or more items, separated by commas.
    pub fn several<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn enclosed<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.expect("(")?;
        let inside = parse(self)?;
        self.expect(")").map(|()| inside)
    }

    /// Parses one or more items in parentheses.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.enclosed(|tokens| tokens.several(item))
    }

    pub fn identifiers(&mut self) -> Parsed<Vec<String>> {
        self.list(Self::identifier)
    }

    pub fn pairs(&mut self) -> Parsed<Properties> {
        let pairs = self.list(|tokens| {
            let key = tokens.string()?;
            tokens.expect("=")?;
            Ok((key, tokens.literal()?))
        })?;
        Ok(pairs.into_iter().collect())
    }

    pub fn properties(&mut self) -> Parsed<Properties> {
        Ok(self.after("PROPERTIES", Self::pairs)?.unwrap_or_default())
    }

    pub fn comment(&mut self) -> Parsed<String> {
        Ok(self.after("COMMENT", Self::string)?.unwrap_or_default())
    }
}

fn is_number(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_ok()
}

/// Returns the length of a quoted token, with both quotes. A doubled quote does not close it, nor
/// in a string does an escaped one.
fn quoted_size(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 1;
    let quote = bytes[0];
    loop {
        at += match *bytes.get(at)? {
            b'\\' if quote != b'`' => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}
