//! Compares the expressions of generated columns. Doris stores one in its own words, with casts and
//! parentheses that the spec does not have.

use crate::sql::{Cursor, Syntax, Token};

fn words(expression: &str) -> Vec<String> {
    let mut sql = Cursor::new(expression, Syntax::Doris, "expression");
    let word = || match sql.take() {
        Token::End => None,
        Token::Word(name) | Token::Quoted('`', name) => Some(name.to_lowercase()),
        Token::Quoted(_, text) => Some(format!("'{text}'")),
        Token::Number(text) | Token::Unclosed(text) => Some(text.into()),
        Token::Symbol(symbol) => Some(symbol.into()),
    };
    std::iter::from_fn(word).collect()
}

/// Whether the two differ only in spaces, letter case and quotes.
pub fn is_same(a: &str, b: &str) -> bool {
    words(a) == words(b)
}

/// Whether the two are the same but for their casts and parentheses.
pub fn resembles(a: &str, b: &str) -> bool {
    outline(a) == outline(b)
}

pub fn mentions(expression: &str, column: &str) -> bool {
    words(expression).contains(&column.to_lowercase())
}

fn outline(expression: &str) -> Vec<String> {
    // While a cast's type is passed over, this counts the parentheses that are open in that cast.
    let mut open_in_cast = 0_usize;
    let mut words = words(expression);
    words.retain(|word| {
        match word.as_str() {
            "as" => open_in_cast = 1,
            "(" if open_in_cast > 0 => open_in_cast += 1,
            ")" => open_in_cast = open_in_cast.saturating_sub(1),
            _ => {}
        }
        open_in_cast == 0 && !["(", ")", "cast"].contains(&word.as_str())
    });
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doris_wording_resembles_the_original_and_no_other() {
        let stored = "(abs((CAST(`a` AS decimalv3(9,2)) + `b`)) * CAST(2 AS largeint))";
        assert!(resembles("ABS(a+b)*2", stored) && !is_same("ABS(a+b)*2", stored));
        assert!(!resembles("abs(a-b)*2", stored) && !resembles("abs(a+b)*3", stored));
        assert!(is_same("`A` + \"x\"", "a+'x'") && !is_same("(a+b)*c", "a+b*c"));
    }
}
