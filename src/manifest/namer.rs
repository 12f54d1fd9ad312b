//! Chooses the names of imported Tables.

use std::collections::{HashMap, HashSet};

use crate::{plan::digest::digest, schema::TablePath};

/// It considers every table, so that a table gets the same name whichever others are imported with it.
pub struct Namer {
    /// For each possible name, this counts the tables that could have it.
    claims: HashMap<String, usize>,
    given: HashSet<String>,
}

impl Namer {
    pub fn new<'a>(all: impl IntoIterator<Item = &'a TablePath>) -> Self {
        let mut claims = HashMap::new();
        for name in all.into_iter().flat_map(|path| HashSet::from(names(path))) {
            *claims.entry(name).or_default() += 1;
        }
        Self { claims, given: HashSet::new() }
    }

    /// Returns `preferred` if it is free, and otherwise the simplest name that no other table could have.
    pub fn name(&mut self, path: &TablePath, preferred: Option<String>) -> String {
        let [plain, qualified, hashed] = names(path);
        let is_unique = |name: &String| !name.is_empty() && self.claims.get(name) == Some(&1);
        let mut choices =
            preferred.into_iter().chain([plain, qualified].into_iter().filter(is_unique));
        let name = choices.find(|name| !self.given.contains(name)).unwrap_or(hashed);
        self.given.insert(name.clone());
        name
    }
}

/// Returns names for the table's resource, the plainest first. Each is also safe as a file's name.
fn names(path: &TablePath) -> [String; 3] {
    let slug = |text: String| {
        let words =
            text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let slug = format!("{:.200}", Vec::from_iter(words).join("-").to_lowercase());
        slug.trim_end_matches('-').to_owned()
    };
    let both = format!("{} {}", path.database, path.table);
    let hash = digest(&path.to_string());
    [slug(path.table.clone()), slug(both.clone()), slug(format!("{both:.150} {hash:.7}"))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_from_an_engine_can_leave_a_folder() {
        let path = TablePath { database: "..".into(), table: "../../\u{1b}[2J/Tab.le 数".into() };
        let [plain, _, hashed] = names(&path);
        assert_eq!(plain, "2j-tab-le");
        assert!(hashed.starts_with("2j-tab-le-d"));
        assert_eq!(names(&TablePath { database: "库".into(), table: "表".into() })[2].len(), 7);
    }
}
