//! Decides what a Table may do on an Engine, from the Engine's `spec.access`.

use super::{engine::Engine, table::Table};

/// What a Table may do in its database. Each grant includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    Nothing,
    Use,
    UseAndDrop,
}

impl Engine {
    pub fn grant(&self, table: &Table) -> Grant {
        self.grant_to(table.metadata.namespace.as_deref().unwrap_or_default(), &table.spec.database)
    }

    /// Returns the grant for a Table in that namespace. A Table in the Engine's own namespace may
    /// do everything, and any other gets the most generous rule that matches.
    pub fn grant_to(&self, namespace: &str, database: &str) -> Grant {
        if self.metadata.namespace.as_deref() == Some(namespace) {
            return Grant::UseAndDrop;
        }
        let any = |patterns: &[String], name: &str| patterns.iter().any(|p| matches(p, name));
        let rules = self.spec.access.iter();
        rules
            .filter(|rule| any(&rule.namespaces, namespace) && any(&rule.databases, database))
            .map(|rule| if rule.allow_drop { Grant::UseAndDrop } else { Grant::Use })
            .max()
            .unwrap_or(Grant::Nothing)
    }
}

/// Whether `name` matches `pattern`, in which `*` stands for any text and nothing else is special.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut parts = head.split('*');
    let prefix = parts.next().unwrap_or_default();
    let Some(mut rest) = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(tail)) else {
        return false;
    };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        for (pattern, name) in [("a", "a"), ("*", ""), ("team_a*", "team_a1"), ("a*b*c", "aXbYc")] {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in
            [("a", "ab"), ("a*a", "a"), ("a*b*c", "ac"), ("a?", "ab"), ("*a", "ab")]
        {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }
}
