//! Which changes of a column's type Doris makes, and what they do to its values.

use crate::schema::{DataType, TypeKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    Exact,
    Lossy,
    Refused,
}

pub fn judge(from: &TypeKind, to: &TypeKind) -> Conversion {
    use TypeKind::*;
    let is_exact = match (from, to) {
        (TinyInt | SmallInt | Int, Double) | (TinyInt | SmallInt, Float) => true,
        (_, VarChar(_) | String) if LargeInt.holds(from) || from.has_precision() => true,
        _ => to.holds(from),
    };
    match (from == to || is_allowed(from, to), is_exact) {
        (false, _) => Conversion::Refused,
        (true, true) => Conversion::Exact,
        (true, false) => Conversion::Lossy,
    }
}

fn is_allowed(from: &TypeKind, to: &TypeKind) -> bool {
    use TypeKind::*;
    let is_json = |kind: &TypeKind| *kind == Other("JSON".into());
    let is_integer = |kind: &TypeKind| LargeInt.holds(kind);
    match (from, to) {
        _ if from.is_nested() => grows_inside(from, to),
        (_, VarChar(_) | String) if is_json(from) => true,
        (VarChar(_) | String, _) if is_json(to) => true,
        (Char(_) | VarChar(_) | String, Char(_) | VarChar(_) | String) => to.holds(from),
        (Char(_) | VarChar(_), _) if is_integer(to) => true,
        (Char(_) | VarChar(_), Float | Double) | (VarChar(_), Date) | (Float, Double) => true,
        (_, String) => width_as_text(from).is_some(),
        (_, VarChar(length)) => width_as_text(from).is_some_and(|width| width <= *length),
        _ if is_integer(from) => to.holds(from) || matches!(to, Float | Double),
        (Decimal { precision: old, .. }, Decimal { precision: new, .. }) => {
            (*old > 38) == (*new > 38)
        }
        (Date | Timestamp(_), Date | Timestamp(_)) | (TimestampLtz(_), TimestampLtz(_)) => true,
        _ => false,
    }
}

/// Doris writes a number only into a VARCHAR that has room for its longest value.
fn width_as_text(kind: &TypeKind) -> Option<u32> {
    Some(match kind {
        TypeKind::TinyInt => 4,
        TypeKind::SmallInt => 6,
        TypeKind::Int => 11,
        TypeKind::BigInt => 20,
        TypeKind::LargeInt => 40,
        TypeKind::Float => 24,
        TypeKind::Double => 32,
        TypeKind::Decimal { precision: precision @ ..=38, .. } => precision + 2,
        _ => return None,
    })
}

/// Inside a nested type, a VARCHAR can get longer and a STRUCT can get more fields at its end.
fn grows_inside(from: &TypeKind, to: &TypeKind) -> bool {
    use TypeKind::*;
    let grows = |from: &DataType, to: &DataType| grows_inside(&from.kind, &to.kind);
    match (from, to) {
        (VarChar(old), VarChar(new)) => old <= new,
        (Array(old), Array(new)) => grows(old, new),
        (Map(key, value), Map(new_key, new_value)) => {
            grows(key, new_key) && grows(value, new_value)
        }
        (Row(old), Row(new)) => {
            old.len() <= new.len()
                && old
                    .iter()
                    .zip(new)
                    .all(|(a, b)| a.name == b.name && grows(&a.data_type, &b.data_type))
        }
        _ => from == to,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::types, *};

    #[test]
    fn a_conversion_is_exact_only_if_every_value_survives() {
        let of = |spelling| types::parse(spelling).unwrap().kind;
        for (from, to, expected) in [
            ("INT", "LARGEINT", Conversion::Exact),
            ("DATE", "DATETIME", Conversion::Exact),
            ("STRUCT<a:INT>", "STRUCT<a:INT,b:INT>", Conversion::Exact),
            ("DECIMAL(10,2)", "VARCHAR(12)", Conversion::Exact),
            ("BIGINT", "DOUBLE", Conversion::Lossy),
            ("INT", "FLOAT", Conversion::Lossy),
            ("DECIMAL(10,2)", "DECIMAL(10,4)", Conversion::Lossy),
            ("DATETIME(6)", "DATETIME(3)", Conversion::Lossy),
            ("VARCHAR(8)", "INT", Conversion::Lossy),
            ("JSON", "VARCHAR(4)", Conversion::Lossy),
        ] {
            assert_eq!(judge(&of(from), &of(to)), expected, "{from} to {to}");
        }
    }
}
