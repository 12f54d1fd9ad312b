//! Finds temporary partitions that were left behind. Doris refuses every schema change and rollup
//! of their table. They may hold the only copy of some rows, so they are never dropped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::round::Round;
use crate::{
    engine::{
        doris::{
            client::{
                catalog::Database,
                partitions,
                partitions::{TemporaryPartition, Totals},
                transactions,
                transactions::Transaction,
            },
            dialect::quote,
        },
        error::Result,
    },
    schema::TablePath,
    status::{Reason, StatusMessage, text},
};

pub const WHAT: &str = "temporary partitions";

/// A partition counts as left behind after this many times `repairAfter` without a write, which is
/// five minutes by default. That leaves time between the statements that make, fill and swap it.
const IDLE_PERIODS: u32 = 10;
/// No more statements than this fit into a message.
const MOST_STATEMENTS: usize = 3;

#[derive(Default)]
pub struct TemporaryPartitions {
    /// How many more partitions the database's totals had than its list of tables. Only the totals
    /// count temporary partitions, so the tables are read again when this changes. It need not be
    /// zero, since the list shows one partition for a table that is partitioned by LIST.
    surplus: Option<i64>,
    unread: BTreeSet<String>,
    tables: BTreeMap<String, Vec<TemporaryPartition>>,
}

impl TemporaryPartitions {
    pub async fn check(
        &mut self,
        round: &mut Round<'_>,
        database: &Database,
        totals: Option<&Totals>,
    ) -> Result<()> {
        if let Some(totals) = totals {
            self.note_totals(database, totals);
        }
        self.unread.retain(|name| database.tables.contains_key(name));
        let known = self.tables.len();
        self.tables.retain(|name, _| database.tables.contains_key(name));
        if self.tables.len() < known {
            // A table that was renamed has taken its partitions along, and left the totals alone.
            self.surplus = None;
        }
        let suspects: Vec<String> = self.tables.keys().chain(&self.unread).cloned().collect();
        for name in suspects {
            if !round.has_time() {
                break;
            }
            let path = database.path(&name);
            let read = partitions::temporary(&mut round.session, &path).await;
            let Some(found) = round.tolerate(WHAT, &path, read)? else { continue };
            self.unread.remove(&name);
            if found.is_empty() {
                // Another table may have gained as many as this one has lost.
                self.surplus = self.tables.remove(&name).map_or(self.surplus, |_| None);
            } else {
                self.tables.insert(name, found);
            }
        }
        self.report(round, database).await
    }

    fn note_totals(&mut self, database: &Database, totals: &Totals) {
        let listed = database.stored().map(|(_, row)| row.partitions());
        let surplus = listed.fold(totals.partitions, i64::saturating_sub);
        // A table that came or went between the two reads makes them disagree.
        let is_comparable = usize::try_from(totals.tables) == Ok(database.tables.len());
        if self.surplus.is_none_or(|known| is_comparable && known != surplus) {
            self.surplus = Some(surplus);
            self.unread = database.stored().map(|(name, _)| name.clone()).collect();
        }
    }

    async fn report(&self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        if self.tables.is_empty() {
            return Ok(());
        }
        let open = transactions::open(&mut round.session, database.id).await?;
        let (now, idle) = (round.now(), round.repair_after().saturating_mul(IDLE_PERIODS));
        for (name, partitions) in &self.tables {
            let left = partitions.iter().filter(|it| is_left_behind(it, &open, idle, now));
            let path = database.path(name);
            if let Some(why) = describe(&path, &left.collect::<Vec<_>>()) {
                round.report.findings.push((path, why));
            }
        }
        Ok(())
    }
}

/// A load that fills a partition begins before the partition has been idle for long. Doris does
/// not list a transaction's tables, so any such transaction in the database may be that load.
fn is_left_behind(
    partition: &TemporaryPartition,
    open: &[Transaction],
    idle: Duration,
    now: Timestamp,
) -> bool {
    partition.written.checked_add(idle).is_ok_and(|idle_at| {
        idle_at <= now && open.iter().all(|it| it.began.is_some_and(|began| began > idle_at))
    })
}

fn describe(path: &TablePath, left: &[&TemporaryPartition]) -> Option<StatusMessage> {
    let written = text::time(left.iter().map(|it| it.written).max()?);
    let named = text::named("temporary partition", left.iter().map(|it| &it.name));
    let statement = |partition: &&TemporaryPartition| {
        let (table, name) = (quote::table(path).ok()?, quote::name(&partition.name).ok()?);
        Some(format!("ALTER TABLE {table} DROP TEMPORARY PARTITION {name};"))
    };
    let mut cure: Vec<String> = left.iter().filter_map(statement).take(MOST_STATEMENTS).collect();
    if cure.len() < left.len() {
        cure.push("and DROP TEMPORARY PARTITION for each of the others".into());
    }
    Some(Reason::TemporaryPartitions.because(format!(
        "table {path} takes no schema change or rollup while it has {named}, last written at \
         {written}; if nobody needs those rows, run {}",
        cure.join(" ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_left_behind_once_it_is_idle_and_no_load_can_be_filling_it() {
        let at = |minute: i64| Timestamp::from_second(60 * minute).unwrap();
        let partition = TemporaryPartition { name: "iot_temp_p".into(), written: at(10) };
        let judge = |loads: &[i64], now| {
            let load = |minute: &i64| Transaction {
                id: 1,
                label: String::new(),
                began: Some(at(*minute)),
                timeout: None,
                has_committed: false,
            };
            let open = Vec::from_iter(loads.iter().map(load));
            is_left_behind(&partition, &open, Duration::from_secs(300), at(now))
        };
        assert_eq!([judge(&[], 14), judge(&[], 15)], [false, true]);
        assert_eq!([judge(&[9], 200), judge(&[11], 200), judge(&[199], 200)], [false, false, true]);
    }
}
