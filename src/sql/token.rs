//! Splits SQL into tokens, one at a time. No text is an error here: what is wrong becomes a token
//! that no grammar takes.

/// The two engines differ in their comments and quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Flink,
    Doris,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword, or a name without quotes.
    Word(&'a str),
    Number(&'a str),
    /// The opening quote, and the text up to the closing one with its escapes still in it.
    Quoted(char, &'a str),
    Symbol(char),
    /// A quote or a comment that runs to the end of the text.
    Unclosed(&'a str),
    End,
}

/// A token, and the bytes of the text that it covers.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub token: Token<'a>,
    pub start: usize,
    pub end: usize,
}

/// Returns the first token at or after the byte `from`.
pub fn next(text: &str, from: usize, syntax: Syntax) -> Located<'_> {
    let rest = skip_blanks(text.get(from..).unwrap_or_default(), syntax);
    let start = text.len() - rest.len();
    let unclosed = |opening| (Token::Unclosed(opening), rest.len());
    let (token, length) = match rest.chars().next() {
        None => (Token::End, 0),
        Some(_) if rest.starts_with("/*") => unclosed("/*"),
        Some(quote @ ('\'' | '"' | '`')) => match quoted(&rest[1..], quote, syntax) {
            Some(inner) => (Token::Quoted(quote, inner), inner.len() + 2),
            None => unclosed(&rest[..1]),
        },
        Some(first) => match (number(rest), word(rest)) {
            (Some(number), _) => (Token::Number(number), number.len()),
            (None, "") => (Token::Symbol(first), first.len_utf8()),
            (None, word) => (Token::Word(word), word.len()),
        },
    };
    Located { token, start, end: start + length }
}

/// Skips white space and closed comments. A byte-order mark is white space, since files get joined.
fn skip_blanks(mut text: &str, syntax: Syntax) -> &str {
    let other_line_comment = if syntax == Syntax::Flink { "//" } else { "#" };
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.starts_with("--") || text.starts_with(other_line_comment) {
            text = text.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some((_, rest)) = text.strip_prefix("/*").and_then(|it| it.split_once("*/")) {
            text = rest;
        } else {
            return text;
        }
    }
}

/// Returns `text` up to the closing quote. A doubled quote does not close it, and in a Doris
/// string nor does one after a backslash.
fn quoted(text: &str, quote: char, syntax: Syntax) -> Option<&str> {
    let has_escapes = syntax == Syntax::Doris && quote != '`';
    let mut characters = text.char_indices().peekable();
    while let Some((at, character)) = characters.next() {
        if character == '\\' && has_escapes {
            characters.next();
        } else if character == quote && characters.next_if(|(_, c)| *c == quote).is_none() {
            return Some(&text[..at]);
        }
    }
    None
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

fn word(text: &str) -> &str {
    &text[..text.find(|c| !is_in_word(c)).unwrap_or(text.len())]
}

/// Returns the number that `text` begins with. Digits that run into letters are a name.
fn number(text: &str) -> Option<&str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut rest = text.trim_start_matches(is_digit);
    if let Some(fraction) = rest.strip_prefix('.') {
        rest = fraction.trim_start_matches(is_digit);
    }
    if !text[..text.len() - rest.len()].contains(is_digit) {
        return None;
    }
    let exponent =
        rest.strip_prefix(['e', 'E']).map(|it| it.strip_prefix(['+', '-']).unwrap_or(it));
    if let Some(exponent) = exponent.filter(|it| it.starts_with(is_digit)) {
        rest = exponent.trim_start_matches(is_digit);
    }
    (!rest.starts_with(is_in_word)).then(|| &text[..text.len() - rest.len()])
}

#[cfg(test)]
mod tests {
    use super::{Token::*, *};

    fn tokens(text: &str, syntax: Syntax) -> Vec<Token<'_>> {
        let first = next(text, 0, syntax);
        let all = std::iter::successors(Some(first), |last| Some(next(text, last.end, syntax)));
        all.map(|it| it.token).take_while(|token| *token != End).collect()
    }

    #[test]
    fn a_semicolon_in_quotes_or_a_comment_is_no_token() {
        let text = "a -- ;\r\n/* ; */ 'it''s;' `;``` 1.5e-3 2nd é;";
        let quoted = [Quoted('\'', "it''s;"), Quoted('`', ";``")];
        let rest = [Number("1.5e-3"), Word("2nd"), Word("é"), Symbol(';')];
        let expected = [&[Word("a")], &quoted[..], &rest].concat();
        assert_eq!(tokens(text, Syntax::Flink), expected);
        assert_eq!(tokens(text, Syntax::Doris), expected);
    }

    #[test]
    fn only_doris_has_backslash_escapes() {
        assert_eq!(tokens(r"'a\' b", Syntax::Flink), [Quoted('\'', r"a\"), Word("b")]);
        assert_eq!(tokens(r"'a\' b", Syntax::Doris), [Unclosed("'")]);
        assert_eq!(tokens("a /* b", Syntax::Doris), [Word("a"), Unclosed("/*")]);
    }
}
