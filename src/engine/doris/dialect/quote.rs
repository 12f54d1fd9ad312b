//! The only way for a user's text into a statement.
//!
//! Doris runs every statement in a query, and reads escapes differently from clause to clause.
//! So nothing is escaped: text goes between quotes that it does not contain, or is refused.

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

/// A comment or a default, which may have quotes of one kind.
pub fn prose(text: &str) -> Quoted {
    between(&['"', '\''], text)
}

/// Text that is read back from SHOW CREATE TABLE, which does not escape it.
pub fn value(text: &str) -> Quoted {
    between(&['"'], text)
}

/// In parentheses, with commas.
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

/// A keyword that the user chose.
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
        assert!(value("\"").is_err() && name("a`b").is_err());
    }
}
