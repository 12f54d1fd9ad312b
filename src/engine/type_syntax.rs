//! The parts of a column type that both engines spell alike.

use crate::{
    schema::TypeKind,
    sql::{Cursor, Parsed},
};

/// The parsers are recursive, so a type without a limit on its depth could overflow the stack.
const MAX_NESTING: usize = 16;

pub fn check_depth(text: &Cursor<'_>, depth: usize) -> Parsed<()> {
    if depth > MAX_NESTING {
        return Err(text.error(format!("the type is nested more than {MAX_NESTING} deep")));
    }
    Ok(())
}

/// Reads the arguments that follow DECIMAL. `bare` is the precision and scale of a DECIMAL without
/// arguments.
pub fn decimal(text: &mut Cursor<'_>, bare: (u32, u32), max_precision: u32) -> Parsed<TypeKind> {
    let (mut precision, mut scale) = bare;
    if text.symbol('(') {
        precision = text.number("precision", 1..=max_precision)?;
        scale = if text.symbol(',') { text.number("scale", 0..=precision)? } else { 0 };
        text.expect(')')?;
    }
    Ok(TypeKind::Decimal { precision, scale })
}

/// Reads an optional NULL or NOT NULL, and returns whether the type is nullable.
pub fn nullability(text: &mut Cursor<'_>) -> bool {
    text.keywords("NULL") || !text.keywords("NOT NULL")
}
