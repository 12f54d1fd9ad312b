//! What a dialect reads out of a CREATE TABLE statement.

use super::{definition::Declaration, invalid::Invalid};

#[derive(Clone, Debug, Default)]
pub struct TableStatement {
    pub declared: Declaration,
    /// The byte at which each column, property and other part is written, by its field in a Table.
    pub places: Vec<(String, usize)>,
    /// The clauses that have no effect on the table, and that the declaration leaves out.
    pub left_out: Vec<(usize, String)>,
}

impl TableStatement {
    /// Notes where the item `name` of a list or map in the spec is written.
    pub fn place_item(&mut self, list: &str, name: &str, at: usize) {
        self.places.push((Invalid::item(list, name, "").field, at));
    }

    pub fn place_field(&mut self, field: &str, at: usize) {
        self.places.push((format!("spec.{field}"), at));
    }

    /// Returns where a property is written, or the start of the text if it is not.
    pub fn place_of_property(&self, key: &str) -> usize {
        let field = Invalid::property(key, "").field;
        self.places.iter().rfind(|(known, _)| *known == field).map_or(0, |(_, at)| *at)
    }

    /// Takes out a property that has no effect, and notes why.
    pub fn leave_out_property(&mut self, key: &str, why: &str) {
        if self.declared.definition.properties.remove(key).is_some() {
            self.left_out.push((self.place_of_property(key), format!("property {key:?}: {why}")));
        }
    }
}
