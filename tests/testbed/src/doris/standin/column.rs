//! A column, and the rules that it must meet by itself.

use super::{Outcome, require, table::Model, types::Type};

pub const AGGREGATES: [&str; 8] = [
    "SUM",
    "MIN",
    "MAX",
    "REPLACE",
    "REPLACE_IF_NOT_NULL",
    "HLL_UNION",
    "BITMAP_UNION",
    "QUANTILE_UNION",
];

#[derive(Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    pub is_key: bool,
    /// In a table, only key columns have no aggregate. The other models fill in NONE or REPLACE.
    pub aggregate: Option<&'static str>,
    pub is_nullable: bool,
    pub auto_increment: Option<u64>,
    pub default: Option<Initial>,
    pub on_update: Option<String>,
    pub comment: String,
}

/// A column's default.
#[derive(Clone, PartialEq)]
pub enum Initial {
    Null,
    Literal(String),
    Function(String),
}

/// Column names match in any case.
pub fn position(columns: &[Column], name: &str) -> Option<usize> {
    columns.iter().position(|column| column.is_named(name))
}

/// Escapes double quotes. Doris escapes nothing else, whichever quotes it puts around a comment.
pub fn escape(comment: &str) -> String {
    comment.replace('"', "\\\"")
}

impl Column {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn replaces(&self) -> bool {
        self.aggregate.is_some_and(|aggregate| aggregate.starts_with("REPLACE"))
    }

    /// Checks the column, and fills in what Doris would. `implied` is the aggregate of the table's
    /// values.
    pub fn settle(&mut self, implied: Option<&'static str>) -> Outcome {
        let name = &self.name;
        require!(
            !name.to_uppercase().starts_with("__DORIS_"),
            "Disable to create table column with name start with __DORIS_: {name}"
        );
        self.kind.check()?;
        if let Some(objection) = self.kind.objection_to_key(name).filter(|_| self.is_key) {
            return Err(objection);
        }
        match &self.default {
            Some(Initial::Literal(text)) => self.check_default(text)?,
            Some(Initial::Null) if self.is_nullable => self.default = None,
            Some(Initial::Null) => {
                return Err(format!(
                    "Can not set null default value to non nullable column: {name}"
                ));
            }
            _ => {}
        }
        self.aggregate = implied.or(self.aggregate).filter(|_| !self.is_key);
        self.is_nullable &= !self.kind.is(&["bitmap", "hll", "quantile_state"]);
        Ok(())
    }

    fn check_default(&self, text: &str) -> Outcome {
        let is_number = match self.kind {
            Type::Plain("float" | "double") | Type::Decimal(..) => text.parse::<f64>().is_ok(),
            _ => self.kind.integer_rank().is_none() || text.parse::<i128>().is_ok(),
        };
        require!(is_number, "Invalid number format: {text}");
        match self.kind {
            Type::Char(size) | Type::Varchar(size) if text.len() > size as usize => {
                Err(format!("Default value is too long: {text}"))
            }
            Type::Time(..) if !text.contains(':') => Err(format!(
                "date literal [{text}] is invalid: \
                 errCode = 2, detailMessage = Invalid datetime value: {text}"
            )),
            Type::Plain("json" | "variant") => {
                Err("Json or Variant type column default value just support null".into())
            }
            _ => Ok(()),
        }
    }

    /// Returns the default as in DESC and SHOW FULL COLUMNS, where a literal and a function look
    /// alike.
    pub fn shown_default(&self) -> Option<String> {
        match &self.default {
            _ if self.kind.is(&["bitmap", "hll"]) => Some("\0".into()),
            Some(Initial::Literal(text) | Initial::Function(text)) => Some(text.clone()),
            _ => None,
        }
    }

    /// Returns the column's line in SHOW CREATE TABLE.
    pub fn definition(&self, model: Model) -> String {
        let default = match &self.default {
            _ if self.kind.is(&["bitmap"]) => Some("BITMAP_EMPTY".into()),
            Some(Initial::Literal(text)) => Some(format!("\"{text}\"")),
            Some(Initial::Function(text)) => Some(text.clone()),
            _ => None,
        };
        let parts = [
            Some(format!("`{}` {}", self.name, self.kind.shown())),
            self.aggregate.filter(|_| model == Model::Aggregate).map(String::from),
            Some(if self.is_nullable { "NULL" } else { "NOT NULL" }.into()),
            self.auto_increment.map(|start| format!("AUTO_INCREMENT({start})")),
            default.map(|default| format!("DEFAULT {default}")),
            self.on_update.as_ref().map(|function| format!("ON UPDATE {function}")),
            (!self.comment.is_empty()).then(|| format!("COMMENT \"{}\"", escape(&self.comment))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
