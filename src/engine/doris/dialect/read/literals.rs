//! Reads the strings of a Doris statement. Doris treats escapes differently in each kind of clause.
//!
//! A backslash that is not resolved here stays in the text, and the Table's own rules then refuse it.

use crate::{
    schema::Bounds,
    sql::{Cursor, Parsed, Token},
};

/// Reads a string as Doris does for a default or a partition's value: with its escapes left in.
pub fn raw<'a>(sql: &mut Cursor<'a>, what: &str) -> Parsed<&'a str> {
    sql.read(what, |token| match token {
        Token::Quoted('\'' | '"', text) => Some(text),
        _ => None,
    })
}

/// Reads a string, or a number with its sign.
pub fn value(sql: &mut Cursor<'_>, what: &str) -> Parsed<String> {
    let sign = if sql.symbol('-') { "-" } else { "" };
    sql.read(what, |token| match token {
        Token::Number(digits) => Some(format!("{sign}{digits}")),
        Token::Quoted('\'' | '"', text) if sign.is_empty() => Some(text.into()),
        _ => None,
    })
}

fn unescape_quotes(text: &str) -> String {
    text.replace("\\'", "'").replace("\\\"", "\"")
}

/// Reads an optional COMMENT. Doris keeps a doubled quote in it as two.
pub fn comment(sql: &mut Cursor<'_>) -> Parsed<Option<String>> {
    if !sql.keywords("COMMENT") {
        return Ok(None);
    }
    Ok(Some(unescape_quotes(raw(sql, "a comment in quotes")?)).filter(|text| !text.is_empty()))
}

/// Reads a list of properties, each with its place.
pub fn properties(sql: &mut Cursor<'_>) -> Parsed<Vec<(usize, String, String)>> {
    sql.list(|sql| {
        let at = sql.offset();
        let key = property_text(sql, "a property's name")?;
        sql.expect('=')?;
        Ok((at, key, property_text(sql, "a value")?))
    })
}

fn property_text(sql: &mut Cursor<'_>, what: &str) -> Parsed<String> {
    sql.read(what, |token| match token {
        Token::Word(text) | Token::Number(text) => Some(text.into()),
        Token::Quoted(quote, text) => {
            Some(unescape_quotes(&text.replace(&format!("{quote}{quote}"), &quote.to_string())))
        }
        _ => None,
    })
}

/// Reads one of a partition's values.
pub fn bound(sql: &mut Cursor<'_>) -> Parsed<String> {
    if sql.keywords("NULL") {
        return Ok(Bounds::NULL.into());
    } else if sql.keywords(Bounds::MAX) {
        return Ok(Bounds::MAX.into());
    }
    value(sql, "a partition's value")
}
