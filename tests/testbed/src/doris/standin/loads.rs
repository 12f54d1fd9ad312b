//! Models loads that stay open, for which later jobs on their table wait.

use jiff::civil::DateTime;

use super::{
    Outcome,
    cluster::{Cluster, Database},
    show::{Cell, NULL, result, row},
};
use crate::doris::Reply;

pub struct Load {
    pub transaction: i64,
    pub table: i64,
    label: String,
    began: DateTime,
}

impl Cluster {
    pub fn begin_load(&mut self, database: &str, table: &str, label: &str) -> Outcome {
        let at = self.database(database)?;
        let database = &mut self.databases[at];
        let table = database.table(table)?.id;
        let transaction = self.site.next_transaction();
        database.loads.push(Load { transaction, table, label: label.into(), began: self.site.now });
        Ok(())
    }

    pub fn abort_load(&mut self, label: &str) {
        for database in &mut self.databases {
            database.loads.retain(|load| load.label != label);
        }
    }
}

pub fn list(database: &Database) -> Reply {
    let rows = database.loads.iter().map(|load| {
        let who =
            row![load.transaction, load.label, "FE: 127.0.0.1", "PREPARE", "INSERT_STREAMING"];
        [who, row![load.began, NULL, NULL, NULL, NULL, "", 0, -1, 900_000, ""]].concat()
    });
    let header = "TransactionId Label Coordinator TransactionStatus LoadJobSourceType PrepareTime \
                  PreCommitTime CommitTime PublishTime FinishTime Reason ErrorReplicasCount \
                  ListenerId TimeoutMs ErrMsg";
    result(header, rows)
}
