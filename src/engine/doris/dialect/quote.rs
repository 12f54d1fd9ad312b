//! Quotes a user's text for a statement. No such text may get into a statement in any other way.
//!
//! Doris runs every statement in a query, and reads escapes differently from clause to clause.
//! So text goes between quotes that it does not contain, or is refused. Only [`new_comment`] escapes.

use crate::{schema::TablePath, status::text};

pub type Quoted = Result<String, String>;

fn between(quotes: &[char], text: &str) -> Quoted {
    if text.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(
            "Doris cannot keep a backslash, a line break or another control character".into()
        );
    }
    let quote = quotes.iter().find(|quote| !text.contains(**quote));
    let problem = || format!("Doris cannot keep {} here", text::list(quotes));
    quote.map(|quote| format!("{quote}{text}{quote}")).ok_or_else(problem)
}

pub fn name(name: &str) -> Quoted {
    between(&['`'], name)
}

pub fn table(path: &TablePath) -> Quoted {
    Ok(format!("{}.{}", name(&path.database)?, name(&path.table)?))
}

/// Quotes a comment or a default, which may contain quotes of one kind.
pub fn prose(text: &str) -> Quoted {
    between(&['"', '\''], text)
}

/// Quotes the comment of something that is being created, where Doris reads `\"` as a quote. The
/// session must not have NO_BACKSLASH_ESCAPES.
pub fn new_comment(text: &str) -> Quoted {
    prose(text).or_else(|_| {
        let pieces: Vec<String> = text.split('"').map(value).collect::<Result<_, _>>()?;
        let pieces = Vec::from_iter(pieces.iter().map(|piece| piece.trim_matches('"')));
        Ok(format!(r#""{}""#, pieces.join(r#"\""#)))
    })
}

/// Quotes text that is read back from SHOW CREATE TABLE, which does not escape it.
pub fn value(text: &str) -> Quoted {
    between(&['"'], text)
}

/// Quotes each item, and joins them with commas in parentheses.
pub fn list<T>(items: impl IntoIterator<Item = T>, quote: impl FnMut(T) -> Quoted) -> Quoted {
    let items: Vec<String> = items.into_iter().map(quote).collect::<Result<_, _>>()?;
    Ok(format!("({})", items.join(", ")))
}

pub fn names(names: &[String]) -> Quoted {
    list(names, |text| name(text))
}

pub fn properties<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Quoted {
    list(pairs, |(key, text)| Ok(format!("{} = {}", value(key)?, value(text)?)))
}

/// Returns the one of the `choices` that the user's `word` spells, in any letter case.
pub fn one_of(choices: &[&str], what: &str, word: &str) -> Quoted {
    let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(word));
    let problem = || format!("Doris has no {what} {word:?}; it has {}", choices.join(", "));
    choice.map(|choice| choice.to_string()).ok_or_else(problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_close_its_quotes() {
        assert_eq!(prose("it's; DROP TABLE t; --").unwrap(), r#""it's; DROP TABLE t; --""#);
        assert_eq!(prose(r#""; DROP"#).unwrap(), r#"'"; DROP'"#);
        for text in [r#"'""#, r"a\", "a\n", "\0"] {
            assert!(prose(text).is_err(), "{text:?}");
        }
        assert_eq!(new_comment(r#"'"; --"#).unwrap(), r#""'\"; --""#);
        assert!(new_comment(r#"'\"; --"#).is_err());
        assert!(value("\"").is_err() && name("a`b").is_err());
    }
}
