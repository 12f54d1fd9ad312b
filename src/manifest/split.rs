//! Splits a file of SQL into its statements.
//!
//! Most statements are skipped unread, and one that lacks its `;` would hide the next. So a
//! statement also ends where another begins that says what a table is like, or where it is.

use super::limits::{STATEMENT_TOKENS, with_commas};
use crate::sql::{Cursor, Parsed, SqlError, Token};

/// These words are never inside a statement, unless that shows, explains or cancels another.
const OPENINGS: [&str; 7] = [
    "CREATE TABLE",
    "CREATE OR REPLACE TABLE",
    "REPLACE TABLE",
    "ALTER TABLE",
    "DROP TABLE",
    "CREATE INDEX",
    "CREATE CATALOG",
];
/// These can also be a clause of ALTER TABLE, or the name of a column.
const POSSIBLE_OPENINGS: [&str; 3] = ["DROP INDEX", "USE", "SWITCH"];

/// Yields a cursor at the start of each statement.
pub struct Statements<'a> {
    rest: Cursor<'a>,
    missing_semicolon: Option<SqlError>,
}

pub struct Flaw<'a> {
    pub error: SqlError,
    /// The statement that cannot be read. A missing `;` spoils none.
    pub statement: Option<Cursor<'a>>,
}

impl<'a> Statements<'a> {
    pub fn new(start: Cursor<'a>) -> Self {
        Self { rest: start, missing_semicolon: None }
    }
}

impl<'a> Iterator for Statements<'a> {
    type Item = Result<Cursor<'a>, Flaw<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(error) = self.missing_semicolon.take() {
            return Some(Err(Flaw { error, statement: None }));
        }
        let rest = &mut self.rest;
        while rest.symbol(';') {}
        if rest.peek() == Token::End {
            return None;
        }
        let mut start = *rest;
        let passed = pass_statement(rest);
        if let Some(words) = opening(*rest, 0) {
            let problem = format!("{words} must begin a statement; put a ';' before it");
            self.missing_semicolon = Some(rest.error(problem));
            start = start.ending_at(rest);
        }
        Some(passed.map(|()| start).map_err(|error| Flaw { error, statement: Some(start) }))
    }
}

/// Moves to the end of the statement, or to the opening of the next.
fn pass_statement(sql: &mut Cursor<'_>) -> Parsed<()> {
    let start = *sql;
    let is_explanation = start.sees("EXPLAIN");
    let mut body = start;
    body.one_of(&["SHOW BRIEF", "SHOW", "CANCEL"]);
    if body.one_of(&OPENINGS).is_none() {
        body.one_of(&POSSIBLE_OPENINGS);
    }
    let begins_another = |sql: Cursor<'_>, depth: i64| {
        !is_explanation && sql.offset() >= body.offset() && opening(sql, depth).is_some()
    };
    let mut error = None;
    let mut count = 0;
    let mut depth = 0;
    while !sql.is_at_end_of_statement() && !begins_another(*sql, depth) {
        match sql.peek() {
            Token::Unclosed(opening) => {
                error.get_or_insert(sql.error(format!("this {opening} is never closed")));
            }
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') => depth -= 1,
            _ => {}
        }
        sql.take();
        count += 1;
    }
    if count > STATEMENT_TOKENS {
        let most = with_commas(STATEMENT_TOKENS);
        return Err(start.error(format!("this statement has more than {most} words and symbols")));
    }
    error.map_or(Ok(()), Err)
}

/// Returns the words with which a statement begins here, inside `depth` parentheses.
fn opening(mut sql: Cursor<'_>, depth: i64) -> Option<&'static str> {
    let begins_line = sql.begins_line();
    if let Some(words) = sql.one_of(&OPENINGS) {
        return Some(words);
    }
    let words = sql.one_of(&POSSIBLE_OPENINGS).filter(|_| depth == 0)?;
    sql.keywords("IF EXISTS");
    sql.name("a name").ok()?;
    let is_opening = match words {
        "DROP INDEX" => sql.sees("ON"),
        "SWITCH" => begins_line,
        _ => true,
    };
    is_opening.then_some(words)
}
