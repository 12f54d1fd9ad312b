//! The tokenizer and cursor that every parser of SQL here is built on: types, expressions and
//! CREATE TABLE, for Flink and for Doris. The grammars are in each engine's `dialect`.

mod cursor;
mod token;

pub use cursor::{Cursor, Parsed, SqlError};
pub use token::{Syntax, Token};

/// Puts a name in backticks, for a statement that is shown to a person and never sent.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
