//! The first six promises, judged after every step from what is true and not from what is said.
//! It shares no code with the operator's decisions.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    fluss::{Happening, SERVERS, label},
    store::{condition, is_terminating, items, name, text},
    world::World,
};
use crate::model::BucketId;

#[derive(Default)]
pub struct Audit {
    pub broken: Option<String>,
    /// Nothing is promised of an engine that lies.
    pub is_off: bool,
    /// Events by reason, and hits on a window.
    pub counts: BTreeMap<String, usize>,
    /// By the Table's uid.
    pub claims: BTreeMap<String, Claim>,
    pub permits: BTreeMap<(String, String), Permit>,
    /// The buckets that the operator has dropped.
    pub graves: Vec<BucketId>,
    /// Every ledger entry that has ever been stored.
    pub once_recorded: Vec<Value>,
    /// The ledger that each resource has now, by its uid.
    ledgers: BTreeMap<String, Vec<Value>>,
    warnings: Vec<String>,
    approvals: BTreeSet<String>,
    answered: BTreeSet<(i32, BucketId)>,
    sent: BTreeSet<String>,
    versions_seen: usize,
}

/// What one Table has ever had the right to drop.
#[derive(Default)]
pub struct Claim {
    pub name: String,
    /// Its id before it was deleted.
    pub recorded: Option<i64>,
    pub recreating: BTreeSet<i64>,
    pub is_dropping: bool,
}

/// One approved step that loses data, under its digest and its statement.
pub struct Permit {
    pub table_id: i64,
    pub is_spent: bool,
}

pub fn covers(entry: &Value, bucket: BucketId) -> bool {
    let has_partition =
        items(&entry["partitions"]).any(|it| it["id"].as_i64() == bucket.partition.map(|id| id.0));
    entry["tableId"] == bucket.table.0 && (bucket.partition.is_none() || has_partition)
}

impl Audit {
    pub fn is_recorded(&self, bucket: BucketId) -> bool {
        self.ledgers.values().flatten().any(|entry| covers(entry, bucket))
    }
}

impl World {
    pub fn break_promise(&mut self, number: u8, how: String) {
        if !self.audit.is_off {
            self.audit.broken.get_or_insert(format!("promise {number} is broken: {how}"));
            self.cue.notify_one();
        }
    }

    pub fn count(&mut self, what: &str) {
        *self.audit.counts.entry(what.into()).or_default() += 1;
    }

    pub fn count_window(&mut self, promise: u8) {
        self.count(&format!("(a window of promise {promise})"));
    }

    pub fn check(&mut self) {
        for happening in std::mem::take(&mut self.fluss.happenings) {
            self.check_happening(happening);
        }
        while let Some((event, object)) = self.store.log.get(self.audit.versions_seen).cloned() {
            self.audit.versions_seen += 1;
            self.check_version(event, &object);
        }
        self.check_graves();
        self.check_rows();
        self.publish();
    }

    /// Takes note of an Event.
    pub fn hear(&mut self, operator: usize, event: &Value) {
        if self.crashed.contains(&operator) {
            return;
        }
        let (reason, message, object) =
            (text(&event["reason"]), text(&event["note"]), &event["regarding"]);
        let (kind, name) = (text(&object["kind"]), text(&object["name"]));
        self.note(format!("operator {operator} on {kind} {name}: {reason}: {message}"));
        self.count(reason);
        if event["type"] == "Warning" && ["Abandoned", "FilesMayRemain"].contains(&reason) {
            self.audit.warnings.push(message.into());
        }
    }

    fn check_happening(&mut self, happening: Happening) {
        match happening {
            Happening::Other(what) => self.note(format!("Fluss: {what}")),
            Happening::AnsweredAsLeader(server, bucket) => {
                _ = self.audit.answered.insert((server, bucket))
            }
            Happening::Stopped(server, bucket) if self.fluss.is_live(bucket) => {
                self.break_promise(
                    1,
                    format!("server {server}'s live replica {} is stopped", label(bucket)),
                );
            }
            Happening::Stopped(server, bucket) => {
                self.note(format!("Fluss: server {server} deletes {}", label(bucket)))
            }
            Happening::Window => self.count_window(6),
            Happening::Overtook(server, bucket) => {
                self.break_promise(
                    6,
                    format!(
                        "a re-send of {} overtook the notice to server {server}",
                        label(bucket)
                    ),
                );
            }
            Happening::Outdated(server, bucket) => {
                self.break_promise(
                    6,
                    format!(
                        "server {server} is told of {} as it was before its start",
                        label(bucket)
                    ),
                );
            }
            Happening::Overwrote(server, bucket) => {
                self.break_promise(
                    6,
                    format!(
                        "server {server} acknowledged rows of {} in place of others",
                        label(bucket)
                    ),
                );
            }
        }
    }

    fn check_version(&mut self, event: &str, object: &Value) {
        let (uid, status, is_gone) =
            (text(&object["metadata"]["uid"]), &object["status"], event == "DELETED");
        let ledger =
            Vec::from_iter(items(&status["ledger"]).chain(items(&status["deletions"])).cloned());
        self.audit.once_recorded.extend(ledger.clone());
        self.audit.ledgers.insert(uid.into(), if is_gone { Vec::new() } else { ledger });
        let approvals = [
            &object["spec"]["approve"],
            &object["metadata"]["annotations"]["tablekeeper.dev/approve"],
        ];
        self.audit
            .approvals
            .extend(approvals.into_iter().filter_map(Value::as_str).map(String::from));
        let (kind, reason) = (text(&object["kind"]), text(&condition(object, "Ready")["reason"]));
        if kind != "Engine" {
            let details =
                ["phase", "state", "activeJob"].map(|field| text(&status[field])).join(" ");
            self.note(format!("{kind} {} is {event}: {reason} {}", name(object), details.trim()));
        }
        match kind {
            "Table" => self.check_table(uid, object),
            "AlterJob" => self.check_job(uid, object),
            _ => {}
        }
    }

    fn check_table(&mut self, uid: &str, table: &Value) {
        let (status, claim) = (&table["status"], self.audit.claims.entry(uid.into()).or_default());
        claim.name = name(table).into();
        claim.recreating.extend(status["recreating"].as_i64());
        if is_terminating(table) {
            claim.is_dropping |=
                table["spec"]["deletionPolicy"] == "Drop" && table["spec"]["suspend"] != true;
        } else {
            claim.recorded = status["tableId"].as_i64();
        }
        for leader in items(&status["leaders"]) {
            let is_its = |(server, bucket): &&(i32, BucketId)| {
                leader["server"] == *server && status["tableId"] == bucket.table.0
            };
            if leader["count"].as_u64()
                > Some(self.audit.answered.iter().filter(is_its).count() as u64)
            {
                self.break_promise(
                    3,
                    format!("Table {} names {leader}, which has not so answered", name(table)),
                );
            }
        }
    }

    fn check_job(&mut self, uid: &str, job: &Value) {
        let (status, digest) = (&job["status"], text(&job["status"]["digest"]));
        for (place, step) in
            items(&status["steps"]).enumerate().filter(|(_, step)| step["state"] == "Sent")
        {
            if !self.audit.sent.insert(format!("{uid} {place} {}", step["sentAt"])) {
                continue;
            }
            let table = self.object("Table", text(&job["spec"]["tableRef"]["name"]));
            if table["status"]["activeJob"].as_str().is_some_and(|holder| holder != name(job)) {
                self.break_promise(
                    5,
                    format!("AlterJob {} sends while another holds its Table", name(job)),
                );
            }
            if self.audit.approvals.contains(digest) {
                let (statement, table_id) =
                    (text(&step["statement"]).into(), status["tableId"].as_i64().unwrap());
                let permit = Permit { table_id, is_spent: false };
                self.audit.permits.entry((digest.into(), statement)).or_insert(permit);
            }
        }
    }

    fn check_graves(&mut self) {
        let is_forgotten = |bucket: BucketId| {
            let id = format!("(id {})", bucket.table);
            !self.audit.is_recorded(bucket)
                && !self.audit.warnings.iter().any(|it| it.contains(&id))
        };
        let mut places =
            self.audit.graves.iter().flat_map(|bucket| SERVERS.map(|id| (id, *bucket)));
        let lost = places.find(|(server, bucket)| {
            let log = self.fluss.servers[*server as usize].disk.get(bucket);
            log.is_some_and(|log| !log.rows.is_empty()) && is_forgotten(*bucket)
        });
        let Some((server, bucket)) = lost else { return };
        if self.fluss.server(server).disk[&bucket].is_stranded {
            self.count_window(2);
            self.audit.graves.retain(|it| *it != bucket);
        } else {
            self.break_promise(
                2,
                format!(
                    "server {server} has rows of {}, and no ledger or Warning says so",
                    label(bucket)
                ),
            );
        }
    }

    /// Any member of the ISR may be elected, so each must have every acknowledged row.
    fn check_rows(&mut self) {
        let mut live = self
            .fluss
            .buckets
            .iter()
            .filter(|(_, it)| it.owed.is_none() && !it.acknowledged.is_empty());
        let lacking = live.find_map(|(id, bucket)| {
            let has_all = |server: &&i32| {
                let log = self.fluss.servers[**server as usize].disk.get(id);
                log.is_some_and(|log| log.rows.starts_with(&bucket.acknowledged))
            };
            Some((*bucket.record.as_ref()?.isr.iter().find(|server| !has_all(server))?, *id))
        });
        if let Some((server, bucket)) = lacking {
            self.break_promise(
                6,
                format!(
                    "server {server} is in the ISR of {} without its acknowledged rows",
                    label(bucket)
                ),
            );
        }
    }
}
