//! Works out from their stored text which views read a table.
//!
//! It goes by the names in a query and does not resolve them. So a view that joins the table with
//! another counts as using every column whose name it has.

use std::collections::BTreeSet;

use crate::{
    schema::{TablePath, View},
    sql::{Cursor, Syntax, Token},
};

pub struct Query {
    path: TablePath,
    is_materialized: bool,
    /// Each name in the query, in lower case, with any name and dot before it.
    names: BTreeSet<(Option<String>, String)>,
    has_star: bool,
}

impl Query {
    /// `text` is the statement that creates the view.
    pub fn read(path: TablePath, is_materialized: bool, text: &str) -> Self {
        let mut query = Self { path, is_materialized, names: BTreeSet::new(), has_star: false };
        let mut sql = Cursor::new(text, Syntax::Doris, "view");
        // The view's own columns come before AS. A comment there is not escaped, and may hide it.
        let mut ahead = sql;
        while !ahead.sees("AS") && ahead.take() != Token::End {}
        if ahead.sees("AS") {
            sql = ahead;
        }
        let mut qualifier = None;
        while sql.peek() != Token::End {
            let mut after = sql;
            if after.one_of(&["SELECT DISTINCT", "SELECT"]).is_some()
                || after.symbol(',')
                || qualifier.is_some()
            {
                query.has_star |= after.symbol('*');
            }
            let Ok(name) = sql.name("a name") else {
                // What follows an unclosed quote is unknown, so it may use any column.
                query.has_star |= matches!(sql.take(), Token::Unclosed(_));
                qualifier = None;
                continue;
            };
            let name = name.trim_start_matches("default_cluster:").to_lowercase();
            query.names.insert((qualifier.take(), name.clone()));
            qualifier = sql.symbol('.').then_some(name);
        }
        query
    }

    fn reads(&self, TablePath { database, table }: &TablePath) -> bool {
        let has = |qualifier| self.names.contains(&(qualifier, table.to_lowercase()));
        has(Some(database.to_lowercase())) || (*database == self.path.database && has(None))
    }
}

/// Returns the views among `all` whose query names `table`.
pub fn reading(table: &TablePath, all: &[Query]) -> Vec<View> {
    let view = |query: &Query| View {
        path: query.path.clone(),
        is_materialized: query.is_materialized,
        names: (!query.has_star)
            .then(|| query.names.iter().map(|(_, name)| name.clone()).collect()),
        readers: readers(query, all),
    };
    all.iter().filter(|query| query.reads(table)).map(view).collect()
}

fn readers(view: &Query, all: &[Query]) -> Vec<String> {
    let mut readers = Vec::new();
    let mut seen = BTreeSet::from([&view.path]);
    let mut open = vec![&view.path];
    while let Some(path) = open.pop() {
        for query in all.iter().filter(|query| query.reads(path) && seen.insert(&query.path)) {
            readers.push(View::describe(&query.path, query.is_materialized));
            open.push(&query.path);
        }
    }
    readers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        plan::fixtures::path,
        schema::{Change, Definition},
    };

    fn broken_by_dropping(column: &str) -> Option<String> {
        let views = [
            (
                "bi",
                "a",
                "CREATE VIEW a (note) AS SELECT `internal`.`shop`.`orders`.`N` FROM `internal`.`shop`.`orders`",
            ),
            ("bi", "on_a", "CREATE VIEW on_a AS SELECT count(*) FROM bi.a"),
            ("bi", "other", "CREATE VIEW other AS SELECT n, 'shop.orders' FROM orders"),
            ("shop", "star", "CREATE VIEW star AS SELECT o.* FROM orders o"),
        ];
        let query = |(database, table, text): (&str, &str, &str)| {
            Query::read(TablePath { database: database.into(), table: table.into() }, false, text)
        };
        let drop = Change::DropColumn(column.into());
        let found = reading(&path(), &views.map(query));
        View::list(found.iter().filter(|view| view.is_broken_by(&drop, &Definition::default())))
    }

    #[test]
    fn a_view_breaks_with_a_column_that_it_uses_and_takes_its_readers_along() {
        assert_eq!(broken_by_dropping("n").unwrap(), "view bi.a, view bi.on_a, view shop.star");
        assert_eq!(broken_by_dropping("note").unwrap(), "view shop.star");
    }
}
