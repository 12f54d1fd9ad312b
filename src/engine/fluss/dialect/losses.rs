//! What a change of properties loses, and what a drop leaves.

use std::time::Duration;

use super::{
    names::{IN_LAKE, LAKE_FORMAT, TTL, is_in_lake},
    properties, retention, schedule,
};
use crate::{schema::Definition, status::text};

/// Returns what Fluss deletes with the properties `after` that it would have kept with those
/// `before`.
pub fn of_properties(before: &Definition, after: &Definition) -> Option<String> {
    let mut losses = Vec::new();
    let log = if before.key.is_empty() { "rows" } else { "the changelog's entries" };
    if let Some(ttl) = time_to_live(after) {
        let age = text::duration(ttl);
        if time_to_live(before).is_none_or(|old| ttl < old) {
            losses.push(format!("{log} that are older than {age} are deleted"));
        } else if is_in_lake(before) && !is_in_lake(after) {
            losses.push(format!("{log} that are older than {age} are deleted, even if they have not reached the lake"));
        }
    }
    if let Some(kept) = retention::kept(after)
        && retention::kept(before).is_none_or(|old| kept < old)
    {
        losses.push(format!("{} is dropped, with its rows", retention::dropped(after, kept)));
    }
    (!losses.is_empty()).then(|| losses.join(", and "))
}

/// Returns `None` if the log is kept for ever, as it is with a TTL of zero.
fn time_to_live(table: &Definition) -> Option<Duration> {
    let ttl = table.properties.get(TTL).map(String::as_str).or(properties::default_value(TTL))?;
    let milliseconds = u64::try_from(schedule::nanoseconds(ttl)? / 1_000_000).ok()?;
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
}

/// Names the lake in which the table has a copy, or may have one from when it was tiered.
pub fn left_in_lake(table: &Definition) -> Option<String> {
    table.properties.get(IN_LAKE)?;
    Some(format!("the {} lake", table.properties.get(LAKE_FORMAT)?.to_lowercase()))
}
