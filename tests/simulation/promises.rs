//! Checks every promise of docs/guarantees.md but the seventh, after every step. The checks use the
//! world's true state, not the operator's reports, and share no code with the operator's decisions.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    fluss::{Happening, SERVERS, label},
    move_checks::Layout,
    store::{condition, is_ready, is_terminating, items, name, text},
    world::World,
};
use crate::schema::{AssignmentId, BucketId, PartitionId, TableId};

#[derive(Default)]
pub struct Audit {
    pub broken: Option<String>,
    /// This turns the checks off, since nothing is promised of an engine that lies.
    pub is_off: bool,
    /// The number of Events for each reason, and of hits on each race window.
    pub counts: BTreeMap<String, usize>,
    /// What each Table has had the right to drop, by its uid.
    pub claims: BTreeMap<String, Claim>,
    pub permits: BTreeMap<(String, String), Permit>,
    /// The buckets that the operator has dropped.
    pub dropped: Vec<BucketId>,
    /// Every ledger entry that has ever been stored.
    pub once_recorded: Vec<Value>,
    /// The entries whose deletion the user has approved without evidence of a drop.
    pub written_off: Vec<Value>,
    /// What each Table has been Ready with, by its name.
    pub had: BTreeMap<String, Had>,
    /// The table that each Table names, by its uid, until it is deleted.
    pub names: BTreeMap<String, String>,
    /// The uids of jobs that had ended before they were restored.
    pub restored_jobs: BTreeSet<String>,
    /// When each table was changed, and by which operator if any.
    pub changes: BTreeMap<String, Vec<(Instant, Option<usize>)>>,
    /// When each operator read each thing.
    pub reads: BTreeMap<(usize, String), Vec<Instant>>,
    /// Each time at which an id was given out.
    issued_at: BTreeMap<AssignmentId, Vec<Instant>>,
    pub layout: Layout,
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
    /// The id and creation time of its table, from before the Table was deleted.
    pub recorded: Option<(i64, Option<i64>)>,
    /// The uids of the other Tables that existed when this one was deleted.
    pub heirs: Vec<String>,
    pub recreating: BTreeSet<i64>,
    pub is_dropping: bool,
}

/// What a Table has been Ready with, and nobody has told it to forget.
#[derive(Clone, Default)]
pub struct Had {
    /// The names of columns and partitions, and the empty name for the table itself.
    pub parts: BTreeSet<String>,
    table: Option<(i64, Option<i64>)>,
    forget: Value,
    /// The user has forgotten every loss so far, also one that the status does not show yet.
    pub is_released: bool,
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

/// Returns the id and the creation time of the Table's table, from its status or else from its
/// record.
fn recorded(table: &Value) -> Option<(i64, Option<i64>)> {
    let record = text(&table["metadata"]["annotations"]["tablekeeper.dev/record"]).parse();
    let facts = if table["status"].is_null() {
        record.unwrap_or_default()
    } else {
        table["status"].clone()
    };
    let created = text(&facts["origin"]["createdAt"]).parse().ok().map(Timestamp::as_millisecond);
    Some((facts["tableId"].as_i64()?, created))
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
            self.wake_harness.notify_one();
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
        self.check_dropped();
        self.check_rows();
        self.note_layout();
        self.publish();
    }

    /// Records an Event that an operator has sent.
    pub fn record_event(&mut self, operator: usize, event: &Value) {
        if self.crashed.contains(&operator) {
            return;
        }
        let reason = text(&event["reason"]);
        let message = text(&event["note"]);
        let object = &event["regarding"];
        let (kind, name) = (text(&object["kind"]), text(&object["name"]));
        self.note(format!("operator {operator} on {kind} {name}: {reason}: {message}"));
        self.count(reason);
        if event["type"] == "Warning"
            && ["Abandoned", "DeletionObsolete", "FilesMayRemain"].contains(&reason)
        {
            self.audit.warnings.push(message.into());
        }
    }

    fn check_happening(&mut self, happening: Happening) {
        match happening {
            Happening::Other(what) => self.note(format!("Fluss: {what}")),
            Happening::AnsweredAsLeader(server, bucket) => {
                _ = self.audit.answered.insert((server, bucket))
            }
            Happening::Deleted { server, bucket, had_rows, with_remote_files } => {
                self.check_deletion(server, bucket, had_rows, with_remote_files)
            }
            Happening::IdIssued(id) => self.note_issued(id),
            Happening::FirstLed(table) => self.note_change(&table, None),
            Happening::Crossed => {
                self.count("(a window in which a NotifyLeaderAndIsr is overtaken)")
            }
            Happening::ElectionsStopped => {
                self.break_promise(7, "a partition has stopped every election".into())
            }
            Happening::Doubled => self.count_window(6),
            Happening::Overtook(server, bucket) => {
                self.break_promise(
                    6,
                    format!(
                        "a re-send of {} overtook the NotifyLeaderAndIsr to server {server}",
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

    /// Forgets the earlier uses of an id. An entry for a partition still holds if its number has
    /// gone to a table, and so does one for a table whose number has gone to a partition.
    fn note_issued(&mut self, id: AssignmentId) {
        let (AssignmentId::Table(TableId(number)) | AssignmentId::Partition(PartitionId(number))) =
            id;
        let Audit { dropped, once_recorded, written_off, issued_at, .. } = &mut self.audit;
        issued_at.entry(id).or_default().push(Instant::now());
        dropped.retain(|it| it.table.0 != number && it.partition.is_none_or(|it| it.0 != number));
        for entries in [once_recorded, written_off] {
            match id {
                AssignmentId::Table(_) => entries.retain(|entry| entry["tableId"] != number),
                AssignmentId::Partition(_) => {
                    let lists = entries
                        .iter_mut()
                        .filter_map(|it| it.get_mut("partitions")?.as_array_mut());
                    lists.for_each(|partitions| partitions.retain(|it| it["id"] != number));
                }
            }
        }
    }

    fn check_deletion(
        &mut self,
        server: i32,
        bucket: BucketId,
        had_rows: bool,
        with_remote_files: bool,
    ) {
        let what = format!("server {server}'s replica {}", label(bucket));
        self.note(format!("Fluss: {what} is deleted"));
        let Audit { once_recorded, written_off, .. } = &self.audit;
        let is_our_drop = once_recorded.iter().any(|it| covers(it, bucket) && it["isSent"] == true);
        let is_wanted = is_our_drop || written_off.iter().any(|it| covers(it, bucket));
        let is_lost = self.fluss.lost.buckets.get(&bucket).is_some_and(|it| it.owed.is_none());
        let issued_at = self.audit.issued_at.get(&bucket.into()).map_or(&[][..], Vec::as_slice);
        let is_just_reissued =
            matches!(issued_at, [.., _, at] if at.elapsed() <= self.flight_time());
        if self.fluss.is_live(bucket) && is_just_reissued {
            self.count_window(1);
        } else if self.fluss.is_live(bucket) {
            self.check_deletion_after_move(server, bucket, with_remote_files, &what);
        } else if is_lost && had_rows && !is_wanted {
            self.break_promise(1, format!("{what} is deleted, and only ZooKeeper had lost it"));
        } else if with_remote_files && !is_our_drop {
            self.break_promise(1, format!("the remote files of {what} go after another's drop"));
        } else if is_lost {
            self.fluss.lost.backup = None;
        }
    }

    fn check_version(&mut self, event: &str, object: &Value) {
        let uid = text(&object["metadata"]["uid"]);
        let status = &object["status"];
        let is_gone = event == "DELETED";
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
        let kind = text(&object["kind"]);
        let reason = text(&condition(object, "Ready")["reason"]);
        if kind != "Engine" {
            let details =
                ["phase", "state", "activeJob"].map(|field| text(&status[field])).join(" ");
            self.note(format!("{kind} {} is {event}: {reason} {}", name(object), details.trim()));
        }
        match kind {
            "Table" => {
                self.check_table(uid, object, is_gone);
                self.note_parts(object, is_gone);
            }
            "AlterJob" => self.check_job(uid, object),
            _ => self.check_drained(object),
        }
    }

    fn note_parts(&mut self, table: &Value, is_gone: bool) {
        let spec = &table["spec"];
        let annotations = &table["metadata"]["annotations"];
        let parts = items(&spec["columns"]).chain(items(&spec["partitioning"]["partitions"]));
        let names = |parts: Vec<&Value>| {
            BTreeSet::from_iter(
                parts.iter().map(|it| text(&it["name"]).to_owned()).chain([String::new()]),
            )
        };
        let present = names(parts.clone().filter(|it| it["absent"] != true).collect());
        let declared = names(parts.collect());
        let existing = self.parts_of(text(&spec["name"]));
        let had = self.audit.had.entry(name(table).into()).or_default();
        let forget = annotations["tablekeeper.dev/forget"].clone();
        // A record may name its table by the creator alone. That is still the table that it had.
        let is_by_creator = text(&annotations["tablekeeper.dev/record"]).contains("creator");
        let held = match recorded(table) {
            None | Some((-1, _)) if is_by_creator => had.table,
            held => held,
        };
        if is_gone
            || had.table != held
            || had.forget != forget
            || !table["status"]["recreating"].is_null()
        {
            *had = Had { table: held, forget, ..Had::default() };
        } else if is_ready(table) && annotations["tablekeeper.dev/record"].is_string() {
            had.is_released &= !present.iter().all(|part| existing.contains(part));
            let counts = |part: &String| !had.is_released || existing.contains(part);
            had.parts.extend(Vec::from_iter(present.into_iter().filter(counts)));
        }
        had.parts.retain(|part| declared.contains(part));
    }

    fn check_table(&mut self, uid: &str, table: &Value, is_gone: bool) {
        let was_living = self.audit.names.remove(uid).is_some();
        let status = &table["status"];
        let claim = self.audit.claims.entry(uid.into()).or_default();
        claim.name = name(table).into();
        claim.recreating.extend(status["recreating"].as_i64());
        if is_terminating(table) {
            if was_living {
                claim.heirs = self.audit.names.keys().cloned().collect();
            }
            claim.is_dropping |=
                table["spec"]["deletionPolicy"] == "Drop" && table["spec"]["suspend"] != true;
        } else if !is_gone {
            claim.recorded = recorded(table);
            self.audit.names.insert(uid.into(), text(&table["spec"]["name"]).into());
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
        let status = &job["status"];
        let digest = text(&job["status"]["digest"]);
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
            if self.audit.restored_jobs.contains(uid) {
                self.break_promise(5, format!("AlterJob {} runs again after a restore", name(job)));
            }
            if self.audit.approvals.contains(digest) {
                let statement = text(&step["statement"]).into();
                let table_id = status["tableId"].as_i64().unwrap();
                let permit = Permit { table_id, is_spent: false };
                self.audit.permits.entry((digest.into(), statement)).or_insert(permit);
            }
        }
    }

    fn check_dropped(&mut self) {
        let is_forgotten = |bucket: BucketId| {
            let id = format!("(id {})", bucket.table);
            !self.audit.is_recorded(bucket)
                && !self.audit.warnings.iter().any(|it| it.contains(&id))
        };
        let mut places =
            self.audit.dropped.iter().flat_map(|bucket| SERVERS.map(|id| (id, *bucket)));
        let lost = places.find(|(server, bucket)| {
            let log = self.fluss.servers[*server as usize].disk.get(bucket);
            log.is_some_and(|log| !log.rows.is_empty()) && is_forgotten(*bucket)
        });
        let Some((server, bucket)) = lost else { return };
        if self.fluss.server(server).disk[&bucket].is_stranded {
            self.count_window(2);
            self.audit.dropped.retain(|it| *it != bucket);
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
