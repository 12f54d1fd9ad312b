//! Keeps one order of columns for one manifest, however its table came about. An INSERT without a
//! list of columns depends on that order.

use std::collections::HashSet;

use crate::schema::{Column, Declaration, Definition, Dialect};

/// Returns the declared columns in the order that a new table would have.
pub fn of<'a>(table: &'a Definition, dialect: &dyn Dialect) -> Vec<&'a Column> {
    if dialect.puts_key_first() { table.columns_by_key() } else { table.columns.iter().collect() }
}

/// Describes the first of the stored columns that the table has in another order than the spec.
pub fn difference(
    declared: &Declaration,
    live: &Definition,
    dialect: &dyn Dialect,
) -> Option<String> {
    let wanted = of(&declared.definition, dialect).into_iter().map(|column| &column.name);
    first_difference(wanted.collect(), live.columns.iter().map(|column| &column.name).collect())
}

/// Returns all of the `live` columns, with the declared ones in the spec's order. The others keep
/// their places.
pub fn corrected(wanted: &Definition, live: &Definition, dialect: &dyn Dialect) -> Vec<String> {
    let present: HashSet<&String> = live.columns.iter().map(|column| &column.name).collect();
    let in_order = of(wanted, dialect).into_iter().map(|column| &column.name);
    let in_order = Vec::from_iter(in_order.filter(|name| present.contains(name)));
    let declared: HashSet<&String> = in_order.iter().copied().collect();
    let mut next = in_order.into_iter();
    let fill =
        |name| declared.contains(name).then(|| next.next()).flatten().unwrap_or(name).clone();
    live.columns.iter().map(|column| &column.name).map(fill).collect()
}

pub fn difference_with_computed(
    spec: &Declaration,
    live: &Definition,
    dialect: &dyn Dialect,
) -> Option<String> {
    first_difference(spec.column_names(), dialect.with_expressions(live).column_names())
}

fn first_difference(mut wanted: Vec<&String>, mut actual: Vec<&String>) -> Option<String> {
    let in_spec: HashSet<&String> = wanted.iter().copied().collect();
    actual.retain(|name| in_spec.contains(name));
    let in_both: HashSet<&String> = actual.iter().copied().collect();
    wanted.retain(|name| in_both.contains(name));
    let (wanted, actual) = wanted.into_iter().zip(actual).find(|(a, b)| a != b)?;
    Some(format!(
        "column {wanted:?} comes after {actual:?} in the table, and before it in the spec"
    ))
}

/// Finds the place of each new column. It must be asked in the order that [`of`] gives.
pub struct Placer<'a> {
    columns: Vec<&'a Column>,
    declared_key: &'a [String],
    /// These are the columns that the engine keeps at the front, with the new ones so far.
    front: Vec<String>,
    /// These are the indexes of the declared columns that the table has.
    existing: Vec<usize>,
}

impl<'a> Placer<'a> {
    pub fn new(wanted: &'a Definition, live: &Definition, dialect: &dyn Dialect) -> Self {
        let columns = of(wanted, dialect);
        let names: HashSet<&String> = live.columns.iter().map(|column| &column.name).collect();
        let existing = columns.iter().enumerate().filter(|(_, it)| names.contains(&it.name));
        Self {
            existing: existing.map(|(index, _)| index).collect(),
            columns,
            declared_key: &wanted.key,
            front: if dialect.puts_key_first() { live.key.clone() } else { Vec::new() },
        }
    }

    /// Returns the column that the new one at `index` must follow, or `None` if it goes last.
    pub fn place(&mut self, index: usize) -> Result<Option<String>, String> {
        let name = |index: usize| self.columns.get(index).map(|column| &column.name);
        let previous = index.checked_sub(1).and_then(name);
        if let Some(place) = self.declared_key.iter().position(|key| Some(key) == name(index)) {
            let after = place.checked_sub(1).and_then(|place| self.declared_key.get(place));
            let after = after.ok_or("cannot be added first in the key")?;
            if self.front.last() == Some(after) {
                self.front.extend(name(index).cloned());
            }
            return Ok(Some(after.clone()));
        }
        let later = self.existing.get(self.existing.partition_point(|other| *other < index));
        let Some(next) = later.copied().and_then(name) else { return Ok(None) };
        match previous {
            Some(_) if self.front.contains(next) => Err(format!(
                "cannot be added before {next:?}, which is in the table's key; move it after the key"
            )),
            Some(previous) if self.front.contains(previous) => Ok(self.front.last().cloned()),
            Some(previous) => Ok(Some(previous.clone())),
            None => Err("cannot be added first; move it to the end".into()),
        }
    }
}
