//! Checks and prints inverted and n-gram indexes.

use super::{
    Outcome,
    column::{Column, escape},
    require,
    sql::Properties,
};

#[derive(Clone, PartialEq)]
pub struct Index {
    pub name: String,
    pub column: String,
    pub is_ngram: bool,
    pub properties: Properties,
    pub comment: String,
}

impl Index {
    /// Checks the index against its column and the table's other indexes, and adds Doris's
    /// defaults.
    pub fn settle(&mut self, column: &Column, others: &[Self]) -> Outcome {
        let name = &self.name;
        let on = &column.name;
        require!(
            !others.iter().any(|other| other.name.eq_ignore_ascii_case(name)),
            "index `{name}` already exist."
        );
        require!(
            !self.is_ngram || column.kind.is_text(),
            "{} is not supported in ngram_bf index. invalid column: {on}",
            column.kind.primitive()
        );
        let sort = |index: &Self| (index.is_ngram, index.is_analyzed());
        require!(
            !others.iter().any(|other| other.column == *on && sort(other) == sort(self)),
            "{} index for column ({on}) with {}analyzed type already exists.",
            self.kind(),
            if self.is_analyzed() { "" } else { "non-" }
        );
        let defaults: &[_] = match (self.is_ngram, self.is_analyzed()) {
            (true, _) => &[("bf_size", "256"), ("gram_size", "2")],
            (false, true) => &[("lower_case", "true"), ("support_phrase", "true")],
            (false, false) => &[],
        };
        for (key, value) in defaults {
            self.properties.entry((*key).into()).or_insert((*value).into());
        }
        self.column.clone_from(on);
        Ok(())
    }

    fn is_analyzed(&self) -> bool {
        self.properties.contains_key("parser")
    }

    pub fn kind(&self) -> &'static str {
        if self.is_ngram { "NGRAM_BF" } else { "INVERTED" }
    }

    /// Returns the index's properties as Doris shows them, or an empty string if it has none.
    pub fn shown_properties(&self) -> String {
        let pairs = self.properties.iter().map(|(key, value)| format!("\"{key}\" = \"{value}\""));
        let pairs = pairs.collect::<Vec<_>>().join(", ");
        if pairs.is_empty() { pairs } else { format!("({pairs})") }
    }

    /// Returns the index's line in SHOW CREATE TABLE.
    pub fn definition(&self) -> String {
        let mut text = format!("INDEX {} (`{}`) USING {}", self.name, self.column, self.kind());
        if !self.properties.is_empty() {
            text += &format!(" PROPERTIES{}", self.shown_properties());
        }
        if !self.comment.is_empty() {
            text += &format!(" COMMENT \"{}\"", escape(&self.comment));
        }
        text
    }
}
