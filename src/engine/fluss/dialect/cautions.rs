//! What a reviewer should know before a Fluss table is created: what is final, and what expires.

use super::{release::Release, retention, retention::KEPT};
use crate::schema::Definition;

pub fn of_creation(table: &Definition, release: Option<Release>) -> Vec<String> {
    let can_set_buckets = release == Some(Release::V1) && table.is_partitioned();
    let buckets = if can_set_buckets { "" } else { "the buckets, " };
    let mut cautions = vec![format!(
        "Fluss can later add nullable columns at the end, but cannot change or drop a column, or \
         change the keys, the partitioning, {buckets}the replicas, the comment or most properties"
    )];
    for (field, is_set) in [
        ("buckets", table.buckets.is_some() || can_set_buckets),
        ("replicas", table.replicas.is_some()),
    ] {
        if !is_set {
            cautions.push(format!("{field} is not set, so the cluster's default holds for good; that is 1 unless configured"));
        }
    }
    if !table.properties.contains_key("table.log.ttl") {
        let what = if table.key.is_empty() { "rows expire" } else { "the changelog expires" };
        cautions.push(format!("table.log.ttl is not set, so {what} after 7 days"));
    }
    if let Some(kept) = retention::kept(table).filter(|_| table.properties.contains_key(KEPT)) {
        cautions.push(format!("Fluss drops {}, with its rows", retention::dropped(table, kept)));
    }
    cautions
}
