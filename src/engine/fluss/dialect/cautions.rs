//! What a reviewer should know before a Fluss table is created: what is final, and what expires.

use super::{names::makes_partitions, retention::KEPT};
use crate::schema::Definition;

pub fn of_creation(table: &Definition) -> Vec<String> {
    let mut cautions = vec![
        "Fluss can later add nullable columns at the end, but cannot change or drop a column, or \
         change the keys, the partitioning, the buckets, the replicas, the comment or most properties"
            .to_owned(),
    ];
    for (field, is_set) in
        [("buckets", table.buckets.is_some()), ("replicas", table.replicas.is_some())]
    {
        if !is_set {
            cautions.push(format!("{field} is not set, so the cluster's default holds for good; that is 1 unless configured"));
        }
    }
    if !table.properties.contains_key("table.log.ttl") {
        let what = if table.key.is_empty() { "rows expire" } else { "the changelog expires" };
        cautions.push(format!("table.log.ttl is not set, so {what} after 7 days"));
    }
    let kept = table.properties.get(KEPT).and_then(|count| count.parse::<u32>().ok());
    if let Some(kept) = kept.filter(|_| makes_partitions(table)) {
        cautions.push(format!(
            "Fluss drops all past partitions but the latest {kept}, with their rows"
        ));
    }
    cautions
}
