//! Inspects each request of the operator's as it reaches the engine, by what it destroys or makes.
//!
//! These requests take no precondition. If another client changed the table after the operator's
//! last read, a wrong request is counted and does not fail the run: that is the race window which
//! docs/guarantees.md states.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use serde_json::{Value, json};
use testbed::Reply;
use tokio::time::Instant;

use super::{
    fluss::Node,
    harness::INSTALLATION,
    promises::covers,
    store::{items, text},
    world::World,
};
use crate::{engine::fluss::client::wire::messages::*, schema::BucketId};

/// How old the read before a destructive request may be.
pub const WINDOW: Duration = Duration::from_secs(3);

/// These two names stand for the reads that are not of one table's definition.
pub const ELECTIONS: &str = "the elections";
pub const JOBS: &str = "the jobs";

/// Which operator sent a request, and when.
#[derive(Clone, Copy)]
pub struct Sent {
    pub operator: usize,
    pub at: Instant,
}

/// What an owner marker says.
struct Owner<'a> {
    installation: &'a str,
    name: &'a str,
    uid: &'a str,
}

impl World {
    pub fn run_request(
        &mut self,
        node: Node,
        key: i16,
        body: Bytes,
        sent: Sent,
    ) -> Result<Vec<u8>, (i32, String)> {
        let bare = |code| (code, String::new());
        match key {
            DropTableRequest::API_KEY => {
                let DropTableRequest { path, ignore_if_missing } = Message::decode(body).unwrap();
                if !ignore_if_missing {
                    self.fluss.table(&path.table).map_err(bare)?;
                }
                self.drop_fluss_table(&path.table, sent);
            }
            DropPartitionRequest::API_KEY => {
                let DropPartitionRequest { path, spec, .. } = Message::decode(body).unwrap();
                self.drop_fluss_partition(&path.table, &spec.values[0].value, sent)
                    .map_err(bare)?;
            }
            TableInfoRequest::API_KEY => {
                self.note_read(&TableInfoRequest::decode(body.clone()).unwrap().path.table, sent);
                return self.fluss.answer(node, key, body);
            }
            CreateTableRequest::API_KEY
            | CreatePartitionRequest::API_KEY
            | AlterTableRequest::API_KEY => {
                // Each of these requests names its table first.
                let name = TableInfoRequest::decode(body.clone()).unwrap().path.table;
                let before = self.parts_of(&name);
                let reply = self.fluss.answer(node, key, body);
                self.check_made(&name, &before, sent);
                return reply;
            }
            _ => return self.fluss.answer(node, key, body),
        }
        Ok(Vec::new())
    }

    fn drop_fluss_table(&mut self, name: &str, sent: Sent) {
        let Ok(table) = self.fluss.table(name).cloned() else { return };
        let marker = table.marker().unwrap_or_default();
        let [installation, owner, uid] =
            ["installation", "name", "uid"].map(|it| text(&marker[it]));
        let is_redone = self.audit.claims.values().any(|it| it.recreating.contains(&table.id));
        let owner = Owner { installation, name: owner, uid };
        let is_right = self.may_drop(name, (table.id, Some(table.created_time)), &owner);
        let mut buckets = self.fluss.drop_table(name);
        if is_right {
            let is_changed = self.is_changed_since_read(name, name, sent);
            let is_late = |it: &mut BucketId| {
                it.partition.is_some() && is_changed && !self.audit.is_recorded(*it)
            };
            if buckets.extract_if(.., is_late).count() > 0 {
                self.count_window(2);
            }
            self.note_closed_logs(&buckets, sent.at);
            self.record_dropped(buckets);
        } else if !is_redone || table.has_been_led {
            // A partitioned table is shown to be unused by its list of partitions.
            let is_whole = table.descriptor["partition_key"] == json!([]);
            let read = if is_redone && is_whole { ELECTIONS } else { name };
            self.break_unless_raced(
                1,
                format!("table {name} is dropped without the right"),
                (name, read),
                sent,
            );
        }
        self.note_change(name, Some(sent.operator));
    }

    /// Marks the logs that were closed after the operator last saw them open. The operator finds
    /// the logs open, writes its intent to drop, reads the table, and only then sends the drop.
    fn note_closed_logs(&mut self, buckets: &[BucketId], sent: Instant) {
        for server in &mut self.fluss.servers {
            for (bucket, log) in server.disk.iter_mut().filter(|(id, _)| buckets.contains(id)) {
                log.is_stranded |= !server.replicas.contains_key(bucket)
                    && log.seen_open_at.is_some_and(|at| at + 2 * WINDOW >= sent);
            }
        }
    }

    fn drop_fluss_partition(&mut self, table: &str, name: &str, sent: Sent) -> Result<(), i32> {
        let buckets = self.fluss.drop_partition(table, name)?;
        if !buckets.is_empty() {
            let id = self.fluss.table(table)?.id;
            let statement =
                format!("ALTER TABLE `shop`.`{table}` DROP PARTITION (`region` = '{name}')");
            if self.spend_permit(&statement, (table, id), sent) {
                self.record_dropped(buckets);
            }
            self.note_change(table, Some(sent.operator));
        }
        Ok(())
    }

    /// Records that the operator has dropped these buckets. An intent that was given up while its
    /// request was still on the way cannot be followed up.
    fn record_dropped(&mut self, buckets: Vec<BucketId>) {
        for bucket in buckets {
            if !self.audit.is_recorded(bucket)
                && self.audit.once_recorded.iter().any(|it| covers(it, bucket))
            {
                return self.count_window(2);
            }
            self.audit.dropped.push(bucket);
        }
    }

    /// Answers a statement that changes nothing.
    pub fn run_query(&mut self, statement: &str, sent: Sent) -> Reply {
        if statement.starts_with("SHOW CREATE TABLE") {
            self.note_read(table_in(statement), sent);
        } else if statement.starts_with("SHOW ALTER TABLE COLUMN") {
            self.note_read(JOBS, sent);
        }
        self.doris.query(statement)
    }

    pub fn run_statement(&mut self, statement: &str, sent: Sent) -> Reply {
        let name = table_in(statement);
        let before = self.doris.table(name);
        let parts = self.parts_of(name);
        let reply = self.run_sql_as(Some(sent.operator), name, statement);
        self.check_made(name, &parts, sent);
        let Some(before) = before else { return reply };
        let Some(after) = self.doris.table(name) else {
            let word = |place| marker_word(&before.comment, place).unwrap_or_default();
            let owner = Owner { installation: word(2), name: word(4), uid: word(5) };
            if !self.may_drop(name, (before.id, None), &owner) {
                self.break_unless_raced(
                    1,
                    format!("table {name} is dropped without the right"),
                    (name, name),
                    sent,
                );
            }
            return reply;
        };
        if let Some(job) = after
            .live_jobs
            .first()
            .filter(|_| before.state != after.state && after.state == "NORMAL")
        {
            self.break_unless_raced(
                4,
                format!("table {name} is reset under job {job}"),
                (name, JOBS),
                sent,
            );
        } else if before.columns.iter().any(|it| !after.columns.contains(it))
            || before.partitions.iter().any(|it| !after.partitions.contains(it))
        {
            self.spend_permit(statement, (name, before.id), sent);
        }
        reply
    }

    /// Runs a statement on that table behind the operator's back.
    pub fn run_sql(&mut self, table: &str, statement: &str) -> Reply {
        self.run_sql_as(None, table, statement)
    }

    fn run_sql_as(&mut self, operator: Option<usize>, table: &str, statement: &str) -> Reply {
        let who = operator.map_or("someone".into(), |number| format!("operator {number}"));
        let reply = self.doris.query(statement);
        if let Reply::Failed(why) = &reply {
            self.note(format!("Doris refuses {who}: {statement:.100}: {}", why.message));
        } else {
            self.note(format!("Doris runs for {who}: {statement:.100}"));
            self.note_change(table, operator);
        }
        reply
    }

    fn may_drop(&self, table: &str, (id, created): (i64, Option<i64>), owner: &Owner<'_>) -> bool {
        self.audit.claims.iter().any(|(uid, claim)| {
            let has_no_record = claim.recorded.is_none_or(|(id, _)| claim.recreating.contains(&id));
            let is_its_table =
                claim.recorded == Some((id, created)) || (has_no_record && uid == owner.uid);
            let is_its_marker = claim.name == owner.name && owner.installation == INSTALLATION;
            let is_named = claim
                .heirs
                .iter()
                .any(|heir| self.audit.names.get(heir).is_some_and(|it| it == table));
            claim.is_dropping && is_its_marker && is_its_table && !is_named
        })
    }

    fn spend_permit(&mut self, statement: &str, (table, id): (&str, i64), sent: Sent) -> bool {
        let permits = self.audit.permits.iter_mut().filter(|((_, its), _)| its == statement);
        let mut permits = Vec::from_iter(permits.map(|(_, permit)| permit));
        if let Some(permit) = permits.iter_mut().find(|it| !it.is_spent && it.table_id == id) {
            permit.is_spent = true;
            return true;
        } else if permits.is_empty() {
            self.break_promise(5, format!("nobody approved {statement}"));
        } else {
            self.break_unless_raced(
                5,
                format!("{statement} ran beyond its approval"),
                (table, table),
                sent,
            );
        }
        false
    }

    /// Returns the names of the table's parts, with the empty name for the table itself.
    pub fn parts_of(&self, name: &str) -> Vec<String> {
        let fluss = self.fluss.tables.get(name).map(|table| table.parts());
        let parts = self.doris.table(name).map(|table| table.columns).or(fluss);
        parts.map(|parts| [parts, vec![String::new()]].concat()).unwrap_or_default()
    }

    fn check_made(&mut self, name: &str, before: &[String], sent: Sent) {
        let comment = self.doris.table(name).map(|table| table.comment).unwrap_or_default();
        let marker = self.fluss.tables.get(name).and_then(|it| it.marker()).unwrap_or_default();
        let owner = marker["name"].as_str().or(marker_word(&comment, 4)).unwrap_or_default();
        let made =
            Vec::from_iter(self.parts_of(name).into_iter().filter(|it| !before.contains(it)));
        let had = self.audit.had.get(owner).map(|had| &had.parts);
        let is_lost = |part: &&String| had.is_some_and(|had| had.contains(*part));
        if let Some(part) = made.iter().filter(is_lost).find(|it| !self.is_asked_for(owner, it)) {
            self.break_unless_raced(
                8,
                format!("{part:?} of table {name} is made again, empty"),
                (name, name),
                sent,
            );
        }
        if !self.is_doris {
            self.note_change(name, Some(sent.operator));
        }
    }

    /// Whether the user has written a job that adds this part, and that job is running.
    fn is_asked_for(&self, table: &str, part: &str) -> bool {
        self.store.list("AlterJob").any(|job| {
            let adds_it =
                |it: &Value| it["addPartition"]["name"] == part || it["addColumn"]["name"] == part;
            job["metadata"]["ownerReferences"].is_null()
                && job["spec"]["tableRef"]["name"] == table
                && job["status"]["phase"] == "Running"
                && items(&job["spec"]["changes"]).any(adds_it)
        })
    }

    /// Records a change to the table. `operator` is `None` if someone else made it.
    pub fn note_change(&mut self, table: &str, operator: Option<usize>) {
        self.audit.changes.entry(table.into()).or_default().push((Instant::now(), operator));
    }

    pub fn note_read(&mut self, what: &str, sent: Sent) {
        self.audit.reads.entry((sent.operator, what.into())).or_default().push(Instant::now());
    }

    /// Whether another client changed the table after the sender's last `read`, which was recent.
    fn is_changed_since_read(&self, table: &str, read: &str, sent: Sent) -> bool {
        let reads = self.audit.reads.get(&(sent.operator, read.into())).into_iter().flatten();
        let last = reads.copied().rfind(|at| *at <= sent.at).filter(|at| *at + WINDOW >= sent.at);
        let mut changes = self.audit.changes.get(table).into_iter().flatten();
        last.is_some_and(|last| changes.any(|(at, who)| *at >= last && *who != Some(sent.operator)))
    }

    fn break_unless_raced(
        &mut self,
        promise: u8,
        what: String,
        (table, read): (&str, &str),
        sent: Sent,
    ) {
        if !self.is_changed_since_read(table, read, sent) {
            return self.break_promise(promise, what);
        }
        self.note(format!("within the window: {what}"));
        self.count_window(promise);
    }
}

fn table_in(statement: &str) -> &str {
    let rest = statement.split("`shop`.`").nth(1);
    rest.and_then(|rest| rest.split('`').next()).unwrap_or_default()
}

/// Returns one word of the owner marker in a Doris table's comment.
fn marker_word(comment: &str, place: usize) -> Option<&str> {
    comment[comment.find("[tablekeeper.dev/owner")?..].split(' ').nth(place)
}
