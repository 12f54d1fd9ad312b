//! Compares two replies, apart from what differs from one run to the next.

use std::collections::BTreeMap;

use serde_json::Value;
use testbed::{Failure, Reply};

/// Columns in which only NULL or not is compared.
const ARBITRARY: &str = "SchemaHash VisibleVersionTime ReplicaCount TabletId ReplicaId BackendId \
    PathHash MetaUrl CompactionStatus HeartbeatPort BePort HttpPort BrpcPort TabletNum \
    LastHeartbeat LiveSince HeartbeatFailureCounter";
/// The first columns of results whose rows come in no order that matters.
const UNORDERED: [&str; 3] = ["JobId", "TabletId", "BackendId"];

/// Which id of this run stands for which recorded one. No id may stand for two, so an id that was
/// kept or replaced in the recording must be kept or replaced now.
#[derive(Clone, Default)]
pub struct Ids(BTreeMap<String, String>);

impl Ids {
    pub fn translate(&mut self, sql: &str, database: Option<&str>) -> String {
        let (shape, ids) = take_ids(sql);
        let mut parts = shape.split('#');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for (id, part) in ids.into_iter().zip(parts) {
            if let Some(database) = database.filter(|_| {
                ["/dbs/", "health/", "/transactions/"].iter().any(|it| text.ends_with(it))
            }) {
                self.0.entry(id.clone()).or_insert(database.into());
            }
            text = format!("{text}{}{part}", self.0.get(&id).unwrap_or(&id));
        }
        text
    }

    /// Describes the difference. If there is none, it learns the ids.
    pub fn compare(&mut self, recorded: &Reply, actual: &Reply, database: &str) -> Option<String> {
        let [recorded, actual] =
            [recorded, actual].map(|reply| normalize(reply, database).join("\n"));
        let ((shape, old_ids), (new_shape, new_ids)) = (take_ids(&recorded), take_ids(&actual));
        let mut known = self.0.clone();
        let is_consistent = old_ids.into_iter().zip(new_ids).all(|(old, new)| {
            let is_taken = known.iter().any(|(other, id)| *id == new && *other != old);
            !is_taken && *known.entry(old).or_insert(new.clone()) == new
        });
        if shape != new_shape || !is_consistent {
            return Some(format!("recorded:\n{recorded}\nactual:\n{actual}"));
        }
        self.0 = known;
        None
    }
}

/// Replaces each number of 13 digits with `#`, and gives those numbers.
fn take_ids(text: &str) -> (String, Vec<String>) {
    let (mut shape, mut ids) = (String::new(), Vec::new());
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let run = String::from_utf8_lossy(run);
        let is_id = run.len() == 13 && run.parse::<u64>().is_ok();
        shape += if is_id { "#" } else { &run };
        ids.extend(is_id.then(|| run.into()));
    }
    (shape, ids)
}

/// The stand-in words these in its own way.
pub fn is_syntax_error(reply: &Reply) -> bool {
    matches!(reply, Reply::Failed(failure) if failure.message.contains("(line 1, pos "))
}

fn normalize(reply: &Reply, database: &str) -> Vec<String> {
    let (columns, rows) = match reply {
        _ if is_syntax_error(reply) => return vec!["a syntax error".into()],
        Reply::Done => return vec!["done".into()],
        Reply::Failed(Failure { code, state, message }) => {
            return vec![format!("{code} {state} {message}")];
        }
        Reply::Rows(columns, rows) => (columns, rows),
    };
    let line = |row: &Vec<Option<String>>| {
        let cell = |(column, cell): (&String, &Option<String>)| {
            cell.as_ref().map_or("<NULL>".into(), |text| mask(column, text))
        };
        columns.iter().zip(row).map(cell).collect::<Vec<_>>().join("|")
    };
    let mut lines: Vec<String> = rows.iter().map(line).collect();
    match columns[0].as_str() {
        "DbId" => lines.retain(|line| line.split('|').nth(1) == Some(database)),
        // Other people's sessions come and go.
        "CurrentConnected" => lines.retain(|line| line.starts_with("Yes")),
        // In DESC ALL, the rollups follow the base in any order.
        "IndexName" => {
            lines = lines.split(|line| line.starts_with("|||")).map(|one| one.join("\n")).collect();
            lines[1..].sort();
        }
        first if UNORDERED.contains(&first) => lines.sort_by_key(|line| take_ids(line).0),
        _ => {}
    }
    [vec![columns.join("|")], lines].concat()
}

fn mask(column: &str, text: &str) -> String {
    match column {
        _ if text == "-1" => text.into(),
        "TransactionId" | "Id" | "User" | "QueryId" | "Time" => "*".into(),
        "Host" => text.split(':').next().unwrap_or_default().into(),
        "Status" if text.starts_with('{') => "*".into(),
        "SchemaVersion" => text.split(':').next().unwrap_or_default().into(),
        "Progress" => text.rsplit('/').next().unwrap_or_default().into(),
        _ if ARBITRARY.split(' ').any(|arbitrary| arbitrary == column) => "*".into(),
        _ if column.ends_with("Time") => text.replace(|c: char| c.is_ascii_digit(), "0"),
        // A list of ids in no order.
        _ if column.ends_with("Tablets") => take_ids(text).0.replace('#', "*"),
        _ => text.into(),
    }
}

/// The day on which it was recorded, which names its dynamic partitions.
pub fn day_of(steps: &[Value]) -> String {
    let day = steps.iter().find_map(|step| {
        let columns = step["columns"].as_array()?;
        let at = columns.iter().position(|name| name == "VisibleVersionTime")?;
        step["rows"][0][at].as_str()?.split_once(' ').map(|(day, _)| day)
    });
    day.unwrap_or("2026-01-01").into()
}
