//! Reads a database's open transactions.

use std::time::Duration;

use jiff::Timestamp;

use super::pool::Session;
use crate::engine::error::Result;

/// A load that has begun, and is neither visible nor aborted. Doris does not list its tables.
#[derive(Clone, Debug)]
pub struct Transaction {
    pub id: i64,
    pub label: String,
    pub began: Option<Timestamp>,
    /// How long after its beginning Doris aborts the transaction, unless it has committed.
    pub timeout: Option<Duration>,
    /// A transaction that has committed waits only for its replicas, and cannot be aborted.
    pub has_committed: bool,
}

/// Returns the open transactions of the database with that id, oldest first. Doris lists at most
/// 2,000.
pub async fn open(session: &mut Session<'_>, database: i64) -> Result<Vec<Transaction>> {
    let mut transactions = Vec::new();
    for row in session.read(&format!(r#"SHOW PROC "/transactions/{database}/running""#)).await? {
        transactions.push(Transaction {
            id: row.number("TransactionId")?,
            label: row.text("Label").into(),
            began: session.time(row.text("PrepareTime")),
            timeout: row.text("TimeoutMs").parse().ok().map(Duration::from_millis),
            has_committed: row.text("TransactionStatus") == "COMMITTED",
        });
    }
    transactions.sort_by_key(|transaction| transaction.id);
    Ok(transactions)
}
