//! Reads the expression of a generated column, far enough to be sure that it stays one expression.

use crate::sql::{Cursor, Parsed, Syntax, Token};

const MOST_LEVELS: usize = 64;

/// Reads an expression in parentheses, and returns it without them and without its comments.
pub fn read(sql: &mut Cursor<'_>) -> Parsed<String> {
    sql.expect('(')?;
    let expression = up_to_parenthesis(sql)?;
    sql.expect(')').map(|()| expression)
}

/// Returns the expression as it may go between parentheses in a statement.
pub fn checked(expression: &str) -> Result<String, String> {
    Cursor::new(expression, Syntax::Doris, "expression").whole(up_to_parenthesis)
}

fn up_to_parenthesis(sql: &mut Cursor<'_>) -> Parsed<String> {
    let start = *sql;
    let mut depth = 0;
    loop {
        match sql.peek() {
            Token::Symbol(')') | Token::End if depth == 0 && sql.offset() > start.offset() => {
                return Ok(start.text_until(sql));
            }
            Token::Symbol('(') if depth == MOST_LEVELS => {
                return Err(
                    sql.error(format!("this is nested more than {MOST_LEVELS} levels deep"))
                );
            }
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') if depth > 0 => depth -= 1,
            Token::Symbol(',') if depth > 0 => {}
            Token::Symbol(symbol) if "+-*/%<>=!&|^~.[]:{}".contains(symbol) => {}
            Token::Quoted(_, text) if text.contains(|c: char| c == '\\' || c.is_control()) => {
                return Err(sql.error("Doris cannot keep a backslash or a control character here"));
            }
            Token::Word(_) | Token::Number(_) | Token::Quoted(..) => {}
            _ => return Err(sql.expected("the rest of an expression")),
        }
        sql.take();
    }
}

#[cfg(test)]
mod tests {
    use super::checked;

    #[test]
    fn nothing_but_one_expression_is_let_through() {
        assert_eq!(checked("abs(a -- );\n + ')')").unwrap(), "abs(a + ')')");
        for text in [
            "",
            "a), b INT AS (c",
            "a, b",
            "a; DROP",
            "(a",
            "'a",
            r"'a\''",
            "a /* )",
            &"(".repeat(99),
        ] {
            assert!(checked(text).is_err(), "{text}");
        }
    }
}
