//! Inspects each request of the operator's that can destroy something, as it reaches the engine.
//!
//! These take no precondition. If the table changed after the operator's last read, a wrong one is
//! not held against it but counted: that is the window which docs/guarantees.md states.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use testbed::Reply;
use tokio::time::Instant;

use super::{fluss::Node, promises::covers, store::text, world::World};
use crate::{driver::messages::*, model::BucketId};

/// How old the read before such a request may be.
pub const WINDOW: Duration = Duration::from_secs(3);

/// The name and the uid in a marker.
type Owner<'a> = Option<(&'a str, &'a str)>;

impl World {
    pub fn run_request(
        &mut self,
        node: Node,
        key: i16,
        body: Bytes,
        sent: Instant,
    ) -> Result<Vec<u8>, i32> {
        match key {
            DropTableRequest::API_KEY => {
                self.drop_fluss_table(&DropTableRequest::decode(body).unwrap().path.table, sent);
            }
            DropPartitionRequest::API_KEY => {
                let DropPartitionRequest { path, spec, .. } = Message::decode(body).unwrap();
                self.drop_fluss_partition(&path.table, &spec.values[0].value, sent)?;
            }
            _ => return self.fluss.answer(node, key, body),
        }
        Ok(Vec::new())
    }

    fn drop_fluss_table(&mut self, name: &str, sent: Instant) {
        let Ok(table) = self.fluss.table(name).cloned() else { return };
        let marker = table.marker().unwrap_or_default();
        let owner = Some((text(&marker["name"]), text(&marker["uid"])));
        let is_redone = self.audit.claims.values().any(|it| it.recreating.contains(&table.id));
        let is_right = self.may_drop(table.id, owner);
        let mut buckets = self.fluss.drop_table(name);
        if is_right {
            let is_late = |it: &mut BucketId| {
                let is_new = it.partition.is_some() && table.disturbed_at + WINDOW >= sent;
                is_new && !self.audit.is_recorded(*it)
            };
            if buckets.extract_if(.., is_late).count() > 0 {
                self.count_window(2);
            }
            self.excuse_closed_logs(&buckets, sent);
            self.bury(buckets);
        } else if !is_redone || table.has_been_led {
            self.object_to(
                1,
                format!("table {name} is dropped without the right"),
                table.disturbed_at,
                sent,
            );
        }
    }

    /// The operator finds the logs open, claims the drop, reads the table, and only then sends it.
    fn excuse_closed_logs(&mut self, buckets: &[BucketId], sent: Instant) {
        for server in &mut self.fluss.servers {
            for (bucket, log) in server.disk.iter_mut().filter(|(id, _)| buckets.contains(id)) {
                log.is_stranded |= !server.replicas.contains_key(bucket)
                    && log.seen_open_at.is_some_and(|at| at + 2 * WINDOW >= sent);
            }
        }
    }

    fn drop_fluss_partition(&mut self, table: &str, name: &str, sent: Instant) -> Result<(), i32> {
        let buckets = self.fluss.drop_partition(table, name)?;
        if !buckets.is_empty() {
            let live = self.fluss.table(table)?;
            let (id, changed) =
                (live.id, std::mem::replace(&mut live.disturbed_at, Instant::now()));
            if self.spend_permit(
                &format!("ALTER TABLE shop.{table} DROP PARTITION {name}"),
                id,
                changed,
                sent,
            ) {
                self.bury(buckets);
            }
        }
        Ok(())
    }

    /// An intent that was given up while its request was still on the way cannot be followed up.
    fn bury(&mut self, buckets: Vec<BucketId>) {
        for bucket in buckets {
            if !self.audit.is_recorded(bucket)
                && self.audit.once_recorded.iter().any(|it| covers(it, bucket))
            {
                return self.count("(a drop arrived after it was given up)");
            }
            self.audit.graves.push(bucket);
        }
    }

    pub fn run_statement(&mut self, statement: &str, sent: Instant) -> Reply {
        let name = statement
            .split("`shop`.`")
            .nth(1)
            .and_then(|rest| rest.split('`').next())
            .unwrap_or_default();
        let (before, changed) = (self.doris.table(name), self.doris_changed_at.get(name).copied());
        let reply = self.run_sql("the operator", name, statement);
        let (Some(table), Some(changed), Reply::Done) = (before, changed, &reply) else {
            return reply;
        };
        let words = Vec::from_iter(table.comment.split(' '));
        let owner = words.get(4).copied().zip(words.get(5).copied());
        if statement.starts_with("DROP TABLE") && !self.may_drop(table.id, owner) {
            self.object_to(1, format!("table {name} is dropped without the right"), changed, sent);
        } else if statement.starts_with("ADMIN SET") && !table.live_jobs.is_empty() {
            self.object_to(
                4,
                format!("table {name} is reset under job {}", table.live_jobs[0]),
                changed,
                sent,
            );
        } else if ["TRUNCATE", "DROP COLUMN", "DROP PARTITION"]
            .iter()
            .any(|it| statement.contains(it))
        {
            self.spend_permit(statement, table.id, changed, sent);
        }
        reply
    }

    /// Runs anyone's statement on that table.
    pub fn run_sql(&mut self, who: &str, table: &str, statement: &str) -> Reply {
        let reply = self.doris.query(statement);
        if let Reply::Failed(why) = &reply {
            self.note(format!("Doris refuses {who}: {statement:.100}: {}", why.message));
        } else {
            self.note(format!("Doris runs for {who}: {statement:.100}"));
            self.doris_changed_at.insert(table.into(), Instant::now());
        }
        reply
    }

    fn may_drop(&self, id: i64, owner: Owner<'_>) -> bool {
        let Some((name, marker_uid)) = owner else { return false };
        self.audit.claims.iter().any(|(uid, claim)| {
            let has_no_record = claim.recorded.is_none_or(|id| claim.recreating.contains(&id));
            let is_its_table = claim.recorded == Some(id) || (has_no_record && uid == marker_uid);
            claim.is_dropping && claim.name == name && is_its_table
        })
    }

    fn spend_permit(
        &mut self,
        statement: &str,
        table_id: i64,
        changed: Instant,
        sent: Instant,
    ) -> bool {
        let permits = self.audit.permits.iter_mut().filter(|((_, its), _)| its == statement);
        let mut permits = Vec::from_iter(permits.map(|(_, permit)| permit));
        if let Some(permit) = permits.iter_mut().find(|it| !it.is_spent && it.table_id == table_id)
        {
            permit.is_spent = true;
            return true;
        } else if permits.is_empty() {
            self.break_promise(5, format!("nobody approved {statement}"));
        } else {
            self.object_to(5, format!("{statement} ran beyond its approval"), changed, sent);
        }
        false
    }

    fn object_to(&mut self, promise: u8, what: String, changed: Instant, sent: Instant) {
        if changed + WINDOW < sent {
            return self.break_promise(promise, what);
        }
        self.note(format!("within the window: {what}"));
        self.count_window(promise);
    }
}
