//! Tells a table that the coordinator has missed from one that it has yet to get to.
//!
//! The coordinator learns of new tables from ZooKeeper, in the order in which they were registered.
//! So once it knows of a later table, an earlier one that it does not know is missed.

use parking_lot::Mutex;

use crate::{
    engine::{error::Result, fluss::client::FlussClient},
    schema::{TableId, TablePath},
};

/// The table with the highest id, of those in one cluster that were seen with a leader.
#[derive(Default)]
pub struct NewestTable(Mutex<Option<(TableId, TablePath)>>);

impl NewestTable {
    pub fn record_election(&self, path: &TablePath, id: TableId) {
        let mut newest = self.0.lock();
        if newest.as_ref().is_none_or(|(newest_id, _)| *newest_id < id) {
            *newest = Some((id, path.clone()));
        }
    }

    /// Whether the coordinator knows of a table that was begun after this one was registered.
    /// Concurrent creations can be registered out of the order of their ids, so ZooKeeper decides.
    pub async fn has_passed(
        &self,
        fluss: &FlussClient,
        path: &TablePath,
        id: TableId,
    ) -> Result<bool> {
        let newest = self.0.lock().clone();
        let Some((newest_id, newest_path)) = newest.filter(|(newest_id, _)| *newest_id > id) else {
            return Ok(false);
        };
        let FlussClient { servers, zookeeper, noticed, .. } = fluss;
        let Some(newest) = zookeeper.registration(servers, &newest_path, newest_id).await? else {
            // A rebuilt cluster begins its ids again, so a table that is gone must not stay the newest.
            self.0.lock().take_if(|(known_id, _)| *known_id == newest_id);
            return Ok(false);
        };
        let table = zookeeper.registration(servers, path, id).await?;
        let is_earlier = table.is_some_and(|table| table.version < newest.first_version);
        Ok(is_earlier && noticed.has(servers, newest_id).await?)
    }
}
