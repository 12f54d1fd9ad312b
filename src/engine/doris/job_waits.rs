//! Says what a change to a Doris table waits for, and what a person can do about it.

use super::{
    client::{
        catalog,
        health::{Tablets, UnhealthyTablets},
        partitions,
        pool::{Pool, refused},
        transactions,
        transactions::Transaction,
    },
    dialect::quote,
};
use crate::{
    engine::error::{EngineError, Result},
    schema::TablePath,
    status::{Reason, StatusMessage, text},
};

/// A label can have 128 characters, and the cure must still fit into the message.
const MOST_NAMED: usize = 3;

/// Reads why the table is not stable. The words follow those that name the job.
pub async fn read_for_replicas(pool: &Pool, path: &TablePath) -> Result<String> {
    let mut session = pool.session().await?;
    let database = catalog::databases(&mut session).await?.remove(&path.database);
    let database = database.ok_or_else(EngineError::table_changed)?;
    let unhealthy = UnhealthyTablets::read(&mut session, database).await?;
    Ok(for_replicas(&unhealthy.of_table(&mut session, path).await?))
}

/// Reads the transactions that hold up a job whose own is `newest`. The words follow those that
/// name the job. Returns `None` if there are no such transactions.
pub async fn read_for_transactions(
    pool: &Pool,
    path: &TablePath,
    newest: i64,
) -> Result<Option<String>> {
    let mut session = pool.session().await?;
    let database = catalog::databases(&mut session).await?.remove(&path.database);
    let database = database.ok_or_else(EngineError::table_changed)?;
    let open = transactions::open(&mut session, database).await?;
    Ok(for_transactions(&path.database, &open, newest))
}

/// Says that a change has to wait, if the table has temporary partitions.
pub async fn read_temporary_partitions(
    pool: &Pool,
    path: &TablePath,
) -> Result<Option<StatusMessage>> {
    let found = partitions::temporary(&mut pool.session().await?, path).await?;
    let Some(first) = found.first() else { return Ok(None) };
    Ok(Some(Reason::TableBusy.because(format!(
        "table {path} takes no schema change or rollup while it has {}; a load removes its own \
         when it ends, and if one was left behind, run ALTER TABLE {} DROP TEMPORARY PARTITION {}",
        text::named("temporary partition", found.iter().map(|it| &it.name)),
        quote::table(path).map_err(refused)?,
        quote::name(&first.name).map_err(refused)?
    ))))
}

pub fn for_replicas(tablets: &Tablets) -> String {
    match tablets.named() {
        Some(named) => format!("waits for healthy replicas of {named}{}", tablets.cause_and_cure()),
        None => "waits until Doris has stopped moving the table's replicas; to see those moves, \
                 run SHOW PROC \"/cluster_balance/pending_tablets\""
            .into(),
    }
}

pub fn for_transactions(database: &str, open: &[Transaction], newest: i64) -> Option<String> {
    let older: Vec<&Transaction> = open.iter().filter(|it| it.id <= newest).collect();
    let oldest = older.first()?;
    let mut named: Vec<String> = older.iter().take(MOST_NAMED).map(|it| describe(it)).collect();
    named.extend((older.len() > MOST_NAMED).then(|| "later ones".into()));
    let which = if older.len() == 1 {
        "the older transaction"
    } else {
        "those that write to its table among the older transactions"
    };
    let cure = match older.iter().find(|it| !it.has_committed) {
        Some(open) => format!(
            "have the writer commit or abort, or abort it yourself, which loses its rows, with \
             curl -X POST -u USER 'http://FRONTEND:8030/api/{}/_cancel?label={}'",
            in_url(database, "DATABASE"),
            in_url(&open.label, "LABEL")
        ),
        None => format!(
            "a committed transaction cannot be aborted; to see which replicas keep it from \
             becoming visible, run SHOW TRANSACTION FROM {} WHERE id = {}",
            quote::name(database).unwrap_or_else(|_| "DATABASE".into()),
            oldest.id
        ),
    };
    Some(format!("waits for {which} {}; {cure}", text::list(named)))
}

fn describe(Transaction { id, label, began, timeout, has_committed }: &Transaction) -> String {
    let mut facts = vec![format!("label {label:.128}")];
    facts.extend(began.map(|at| format!("open since {}", text::time(at))));
    if *has_committed {
        facts.push("committed".into());
    } else if let Some(Ok(end)) = began.zip(*timeout).map(|(at, time)| at.checked_add(time)) {
        facts.push(format!("times out at {}", text::time(end)));
    }
    format!("{id} ({})", facts.join(", "))
}

/// Returns `text` if it means nothing to a shell or in a URL, and otherwise the `placeholder`.
fn in_url<'a>(text: &'a str, placeholder: &'a str) -> &'a str {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_:".contains(c);
    if text.chars().all(is_plain) { text } else { placeholder }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn transaction(id: i64, label: &str, has_committed: bool) -> Transaction {
        let began = "2026-03-01T09:30:00Z".parse().ok();
        let timeout = Some(Duration::from_secs(900));
        Transaction { id, label: label.into(), began, timeout, has_committed }
    }

    #[test]
    fn only_transactions_from_before_the_job_are_named() {
        let open = [transaction(5, "old", false), transaction(9, "new", false)];
        assert_eq!(for_transactions("shop", &open, 4), None);
        let words = for_transactions("shop", &open, 6).unwrap();
        let named = "5 (label old, open since 2026-03-01 09:30:00 UTC, times out at 2026-03-01 \
                     09:45:00 UTC); have";
        assert!(words.contains(named) && words.ends_with("/shop/_cancel?label=old'"), "{words}");
    }

    #[test]
    fn no_command_is_offered_that_cannot_work_or_that_a_label_could_change() {
        let cure = |open| for_transactions("shop", &[open], 9).unwrap();
        assert!(cure(transaction(5, "a'; rm x", false)).ends_with("label=LABEL'"));
        assert!(cure(transaction(5, "a", true)).ends_with("FROM `shop` WHERE id = 5"));
    }
}
