//! A position in SQL, with the small steps that the grammars are written in.

use std::ops::RangeInclusive;

use super::token::{self, Located, Syntax, Token};

/// An error quotes this many characters of what it found.
const QUOTED_CHARACTERS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    /// The byte of the text that the problem is about.
    pub at: usize,
    pub problem: String,
}

pub type Parsed<T> = Result<T, SqlError>;

/// A copy of a cursor can look ahead without moving the original.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    syntax: Syntax,
    /// What errors call the text, such as "type".
    subject: &'static str,
    /// Where the last token that was taken ends.
    taken: usize,
    next: Located<'a>,
}

impl SqlError {
    pub fn new(at: usize, problem: impl Into<String>) -> Self {
        Self { at, problem: problem.into() }
    }
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, syntax: Syntax, subject: &'static str) -> Self {
        Self { text, syntax, subject, taken: 0, next: token::next(text, 0, syntax) }
    }

    /// Runs `parse`, which must use up the whole text. An error loses its place.
    pub fn whole<T>(mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Result<T, String> {
        let parsed = parse(&mut self).map_err(|error| error.problem)?;
        if self.peek() == Token::End { Ok(parsed) } else { Err(self.expected("the end").problem) }
    }

    pub fn peek(&self) -> Token<'a> {
        self.next.token
    }

    pub fn take(&mut self) -> Token<'a> {
        let Located { token, end, .. } = self.next;
        self.taken = end;
        self.next = token::next(self.text, end, self.syntax);
        token
    }

    /// The byte at which the next token begins.
    pub fn offset(&self) -> usize {
        self.next.start
    }

    pub fn is_at_end_of_statement(&self) -> bool {
        matches!(self.peek(), Token::End | Token::Symbol(';'))
    }

    /// Whether the next token follows the last with nothing between them.
    pub fn is_joined(&self) -> bool {
        self.taken == self.next.start
    }

    /// Whether a line has ended since the last token.
    pub fn begins_line(&self) -> bool {
        self.text[self.taken..self.next.start].contains(['\n', '\r'])
    }

    /// Returns a cursor for which the text ends at `later`, which must be past the next token.
    pub fn ending_at(self, later: &Self) -> Self {
        Self { text: &self.text[..later.offset()], ..self }
    }

    /// Returns the tokens from here up to `later` on one line, without their comments.
    pub fn text_until(mut self, later: &Self) -> String {
        let mut text = String::new();
        while self.offset() < later.offset() {
            if !text.is_empty() && !self.is_joined() {
                text.push(' ');
            }
            text.push_str(&self.text[self.next.start..self.next.end]);
            self.take();
        }
        text
    }

    /// Takes all of the words in `phrase`, in any letter case, or none.
    pub fn keywords(&mut self, phrase: &str) -> bool {
        let mut ahead = *self;
        for keyword in phrase.split(' ') {
            if !matches!(ahead.peek(), Token::Word(word) if word.eq_ignore_ascii_case(keyword)) {
                return false;
            }
            ahead.take();
        }
        *self = ahead;
        true
    }

    /// Whether `phrase` comes next. It takes nothing.
    pub fn sees(mut self, phrase: &str) -> bool {
        self.keywords(phrase)
    }

    /// Takes the first of the phrases that comes next, and returns it.
    pub fn one_of<'p>(&mut self, phrases: &[&'p str]) -> Option<&'p str> {
        phrases.iter().copied().find(|phrase| self.keywords(phrase))
    }

    pub fn require(&mut self, phrase: &str) -> Parsed<()> {
        if self.keywords(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    /// Fails with `problem` if `phrase` comes next.
    pub fn refuse(&self, phrase: &str, problem: &str) -> Parsed<()> {
        if self.sees(phrase) { Err(self.error(problem)) } else { Ok(()) }
    }

    /// Takes `symbol` if it comes next, and returns whether it did.
    pub fn symbol(&mut self, symbol: char) -> bool {
        let is_next = self.peek() == Token::Symbol(symbol);
        if is_next {
            self.take();
        }
        is_next
    }

    pub fn expect(&mut self, symbol: char) -> Parsed<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    /// Takes the next token if `read` makes something of it. Otherwise `what` was expected.
    pub fn read<T>(&mut self, what: &str, read: impl FnOnce(Token<'a>) -> Option<T>) -> Parsed<T> {
        let value = read(self.peek()).ok_or_else(|| self.expected(what))?;
        self.take();
        Ok(value)
    }

    pub fn word(&mut self, what: &str) -> Parsed<&'a str> {
        self.read(what, |token| if let Token::Word(word) = token { Some(word) } else { None })
    }

    /// Reads a name, with or without backticks.
    pub fn name(&mut self, what: &str) -> Parsed<String> {
        self.read(what, |token| match token {
            Token::Word(word) => Some(word.into()),
            Token::Quoted('`', name) if !name.trim().is_empty() => Some(name.replace("``", "`")),
            _ => None,
        })
    }

    /// Reads a string between apostrophes, in which a doubled one stands for itself.
    pub fn string(&mut self, what: &str) -> Parsed<String> {
        self.read(what, |token| match token {
            Token::Quoted('\'', text) => Some(text.replace("''", "'")),
            _ => None,
        })
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
        let number =
            if let Token::Number(digits) = self.peek() { digits.parse().ok() } else { None };
        let Some(number) = number.filter(|number| range.contains(number)) else {
            let (least, most) = range.into_inner();
            return Err(self.error(format!("the {name} must be from {least} to {most}")));
        };
        self.take();
        Ok(number)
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

    /// Reads one item or more, with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.symbol(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads such items in parentheses.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect('(')?;
        let items = self.separated(item)?;
        if self.symbol(')') { Ok(items) } else { Err(self.expected("',' or ')'")) }
    }

    pub fn column_names(&mut self) -> Parsed<Vec<String>> {
        self.list(|sql| sql.name("a column's name"))
    }

    /// Makes an error that points at the next token.
    pub fn error(&self, problem: impl Into<String>) -> SqlError {
        SqlError::new(self.offset(), problem)
    }

    pub fn expected(&self, what: &str) -> SqlError {
        let subject = self.subject;
        let rest = self.text[self.offset()..].chars().take_while(|c| !['\n', '\r'].contains(c));
        let found = String::from_iter(rest.take(QUOTED_CHARACTERS));
        self.error(match self.peek() {
            Token::End => format!("the {subject} ends where {what} should follow"),
            Token::Unclosed(opening) => format!("the {subject} has an unclosed {opening}"),
            _ => format!("the {subject} has {:?} where {what} should be", found.trim_end()),
        })
    }
}
