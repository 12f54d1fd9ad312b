//! Asks the coordinator whether it has noticed a table.
//!
//! Fluss 0.9 can register a table without its coordinator learning of that. A partition of such a
//! table makes the coordinator throw, and it then elects no leader for any table until it restarts.
//! Metadata does not show the fault, since it falls back on ZooKeeper. But the refusal of an
//! AdjustIsr for a bucket that cannot exist says whether the table is unknown, or only the bucket.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    servers::Servers,
    wire::{
        Peer,
        messages::{AdjustIsrRequest, IsrChange, IsrChanges},
    },
};
use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::dialect::release::Release,
    },
    schema::TableId,
};

/// The tables that the coordinator is known to have noticed, and the socket on which it said so.
#[derive(Default)]
pub struct NoticedTables(Mutex<(Weak<Peer>, HashSet<TableId>)>);

impl NoticedTables {
    /// Returns those of `tables` that the coordinator has not noticed. A release that is sent no
    /// control message is not asked, and is taken to have noticed all.
    pub async fn unnoticed(
        &self,
        servers: &Servers,
        tables: impl IntoIterator<Item = TableId>,
    ) -> Result<BTreeSet<TableId>> {
        let mut tables = BTreeSet::from_iter(tables);
        if tables.is_empty() {
            return Ok(tables);
        }
        let coordinator = servers.coordinator().await?;
        let may_ask = coordinator.capabilities.has_known_control_messages;
        self.with_noticed(&coordinator, |noticed| {
            tables.retain(|id| may_ask && !noticed.contains(id))
        });
        if tables.is_empty() {
            return Ok(tables);
        }
        let request =
            AdjustIsrRequest { server: -1, tables: tables.iter().map(impossible_change).collect() };
        let mut unnoticed = BTreeSet::new();
        for table in coordinator.call(&request).await?.tables {
            let id = TableId(table.table_id);
            let Some(refusal) = table.buckets.first().and_then(|it| it.message.as_ref()) else {
                continue;
            };
            if !tables.remove(&id) {
                continue;
            } else if shows_notice(refusal, coordinator.capabilities.release)? {
                self.with_noticed(&coordinator, |noticed| _ = noticed.insert(id));
            } else {
                unnoticed.insert(id);
            }
        }
        if !tables.is_empty() {
            return Err(ErrorKind::Failed.because("the coordinator left a table out of its reply"));
        }
        Ok(unnoticed)
    }

    pub async fn has(&self, servers: &Servers, table: TableId) -> Result<bool> {
        Ok(self.unnoticed(servers, [table]).await?.is_empty())
    }

    /// What an earlier socket has shown is forgotten, since a rebuilt cluster uses its ids again.
    fn with_noticed(&self, coordinator: &Arc<Peer>, visit: impl FnOnce(&mut HashSet<TableId>)) {
        let mut known = self.0.lock();
        let socket = Arc::downgrade(coordinator);
        if !known.0.ptr_eq(&socket) {
            *known = (socket, HashSet::new());
        }
        visit(&mut known.1);
    }
}

/// Fluss 0.9 has only two wordings, so any other proves nothing. A later release may reword its
/// refusal, and that must not hold up all its partitioned tables.
fn shows_notice(refusal: &str, release: Release) -> Result<bool> {
    if refusal.contains("Unknown table id") {
        Ok(false)
    } else if refusal.contains("Unknown table or bucket") || release > Release::V0_9 {
        Ok(true)
    } else {
        let why = format!("the coordinator does not say whether it knows the table: {refusal}");
        Err(ErrorKind::Failed.because(why))
    }
}

fn impossible_change(table: &TableId) -> IsrChanges {
    let change = IsrChange {
        bucket: -1,
        leader_epoch: -2,
        coordinator_epoch: -2,
        bucket_epoch: -2,
        ..IsrChange::default()
    };
    IsrChanges { table_id: table.0, buckets: vec![change] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_wording_shows_that_fluss_0_9_has_noticed_a_table() {
        for (refusal, release, expected) in [
            ("Unknown table id 5", Release::V0_9, Some(false)),
            ("Unknown table id 5", Release::V1, Some(false)),
            ("Unknown table or bucket TableBucket{tableId=5}", Release::V0_9, Some(true)),
            ("Unknown tablf id 5", Release::V0_9, None),
            ("No such bucket", Release::V1, Some(true)),
        ] {
            assert_eq!(shows_notice(refusal, release).ok(), expected, "{refusal}");
        }
    }
}
