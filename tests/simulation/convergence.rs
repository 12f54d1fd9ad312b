//! Checks promise 7 of docs/guarantees.md. Every resource comes to rest or says what a person must
//! do. Once that is done, every Table is Ready, rightly so, and nothing more is written.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    fluss::SERVERS,
    harness::Harness,
    store::{condition, is_ready, is_terminating, items, name, text},
    world::World,
};
use crate::schema::BucketId;

/// This limit exceeds the operator's longest wait, which is 30 minutes for a server that never
/// answers a NotifyLeaderAndIsr.
const PATIENCE: Duration = Duration::from_secs(45 * 60);
/// This quiet period is longer than the recheck timer of any resource that is not Ready.
const QUIET: Duration = Duration::from_secs(65);
/// This many rounds of advice outlast the four minutes for which a reconcile may wait on a lost
/// statement.
const MOST_ADVICE: usize = 24;

const ADVICE: [&str; 15] = [
    "SpecDiffers",
    "AwaitingApproval",
    "TableVanished",
    "PartitionVanished",
    "ColumnVanished",
    "TableReplaced",
    "Conflict",
    "JobFailed",
    "Cancelled",
    "PlanRepeats",
    "NeverActivated",
    "FollowerAhead",
    "MissedElections",
    "NeedsRestart",
    "RepairFailed",
];

/// The faults whose advice is to restart the coordinator, and those for which it is a tablet server.
const COORDINATOR_FAULTS: [&str; 1] = ["NeverActivated"];
const SERVER_FAULTS: [&str; 4] =
    ["FollowerAhead", "MissedElections", "NeedsRestart", "RepairFailed"];

fn reason(object: &Value) -> &str {
    text(&condition(object, "Ready")["reason"])
}

fn is_over(job: &Value) -> bool {
    ["Finished", "Failed", "Cancelled"].contains(&text(&job["status"]["phase"]))
}

impl Harness {
    pub async fn conclude(&mut self) {
        for _ in 0..MOST_ADVICE {
            let since = self.world().start.elapsed();
            let is_quiet = |world: &World| {
                world.last_write.elapsed() >= QUIET && world.start.elapsed() >= since + QUIET
            };
            let has_advice = |world: &World| {
                world.start.elapsed() >= since + QUIET / 4
                    && (world.unsettled().any(|it| ADVICE.contains(&reason(it)))
                        || world.unproven_drop().is_some()
                        || world.has_refused_move()
                        || world.obstacle_to_move("cancel_rebalance").is_some()
                        || !world.restarts_for_move().is_empty())
            };
            let is_done = |world: &World| is_quiet(world) && world.unmet_condition().is_none();
            if !self.wait(PATIENCE, |world| has_advice(world) || is_done(world)).await {
                break;
            } else if is_done(&self.world()) {
                return;
            }
            self.world().follow_advice();
        }
        let mut world = self.world();
        let unmet_condition =
            world.unmet_condition().unwrap_or("the operator goes on writing".into());
        world.break_promise(7, unmet_condition);
    }
}

impl World {
    /// Returns the Tables that are not Ready and the jobs that have not ended. A job whose Table
    /// does not exist is left out, since it rightly waits.
    fn unsettled(&self) -> impl Iterator<Item = &Value> {
        let tables = self.store.list("Table").filter(|it| !is_ready(it));
        let jobs =
            self.store.list("AlterJob").filter(|it| !is_over(it) && reason(it) != "TableNotFound");
        tables.chain(jobs)
    }

    /// Returns the first deletion that asks for an approval, as an entry of a ledger, and its digest.
    fn unproven_drop(&self) -> Option<(Value, String)> {
        self.unproven_in_ledger().or_else(|| self.unproven_in_finding())
    }

    /// Returns the Engine's findings, if a move is waiting.
    fn findings_beside_move(&self) -> Vec<Value> {
        let engine = self.object("Engine", "engine");
        let waits = |kind: &&str| condition(&engine, kind)["status"] == "False";
        let is_waiting = ["Drained", "Rebalanced"].iter().any(waits);
        items(&engine["status"]["findings"]).filter(|_| is_waiting).cloned().collect()
    }

    /// Returns the text of a finding that has `phrase` in it, if a move is waiting.
    fn obstacle_to_move(&self, phrase: &str) -> Option<String> {
        let findings = self.findings_beside_move();
        let mut details = findings.iter().map(|it| text(&it["detail"]));
        details.find(|it| it.contains(phrase)).map(String::from)
    }

    /// Returns the kinds of the findings that ask for a restart, if a move is waiting.
    fn restarts_for_move(&self) -> Vec<&'static str> {
        let findings = self.findings_beside_move();
        let is_found = |kind: &&str| findings.iter().any(|it| it["kind"] == *kind);
        COORDINATOR_FAULTS.into_iter().chain(SERVER_FAULTS).filter(is_found).collect()
    }

    /// Makes the restart that the advice for this fault names, if it names one.
    fn restart_for(&mut self, fault: &str) {
        if COORDINATOR_FAULTS.contains(&fault) {
            self.note("the user restarts the coordinator");
            self.fluss.stop_coordinator();
            self.fluss.start_coordinator();
        } else if SERVER_FAULTS.contains(&fault) {
            SERVERS.into_iter().for_each(|id| self.restart_server(id));
        }
    }

    fn unproven_in_finding(&self) -> Option<(Value, String)> {
        let finding = self.obstacle_to_move("to delete these for good")?;
        let (subject, rest) = finding.split_once(" may still have ")?;
        let id: i64 = subject.trim_end_matches(')').rsplit_once("id ")?.1.parse().ok()?;
        let is_named = |bucket: &BucketId, name: &String| {
            !subject.starts_with("partition")
                || subject.contains(name)
                || bucket.partition.is_some_and(|id| subject.contains(&format!("id-{id} ")))
        };
        let lost = self.fluss.lost.buckets.iter().filter(|(bucket, it)| {
            bucket.table.0 == id
                && it.path.partition.as_ref().is_some_and(|it| is_named(bucket, it))
        });
        let partitions = Vec::from_iter(lost.map(|(bucket, _)| json!({"id": bucket.partition})));
        let digest = rest.split_once("approve=")?.1.split(')').next()?;
        Some((json!({"tableId": id, "partitions": partitions}), digest.into()))
    }

    fn unproven_in_ledger(&self) -> Option<(Value, String)> {
        let statuses =
            self.store.list("Table").chain(self.store.list("Engine")).map(|it| &it["status"]);
        statuses.flat_map(|it| items(&it["ledger"]).chain(items(&it["deletions"]))).find_map(
            |entry| {
                let asked = items(&entry["servers"])
                    .find_map(|it| text(&it["lastError"]).split_once("approve="));
                Some((entry.clone(), asked?.1.into()))
            },
        )
    }

    /// Whether the Engine says that a move cannot go on until a person acts.
    fn has_refused_move(&self) -> bool {
        let engine = self.object("Engine", "engine");
        let says = |phrase: &str| engine["status"]["findings"].to_string().contains(phrase);
        ["Drained", "Rebalanced"].map(|kind| condition(&engine, kind)).iter().any(|it| {
            ["TooFewServers", "CannotMove"].contains(&text(&it["reason"]))
                || text(&it["message"]).contains("this user may not see")
                || (it["status"] == "False"
                    && ["remove this bucket's log", "to delete it for good", "repair: Cluster"]
                        .into_iter()
                        .any(says))
        })
    }

    /// Puts the spec's columns into the table's order, since Fluss adds a column only at the end.
    fn put_new_columns_last(&mut self, table: &Value) {
        let mut spec = table["spec"].clone();
        let live =
            self.fluss.tables.get(text(&spec["name"])).map(|it| it.parts()).unwrap_or_default();
        let place =
            |column: &Value| live.iter().position(|it| column["name"] == *it).unwrap_or(usize::MAX);
        spec["columns"].as_array_mut().unwrap().sort_by_key(place);
        self.apply("Table", name(table), spec);
    }

    pub fn follow_advice(&mut self) {
        if self.has_refused_move() {
            let annotations = json!({"annotations": {"tablekeeper.dev/rebalance": null}});
            let undone = json!({"metadata": annotations, "spec": {"drainServers": null}});
            self.patch(&self.object("Engine", "engine"), undone);
        }
        if self.obstacle_to_move("cancel_rebalance").is_some() {
            self.note("the user cancels the rebalance");
            self.fluss.cancel_rebalance(None).unwrap();
        }
        self.restarts_for_move().into_iter().for_each(|fault| self.restart_for(fault));
        if let Some((entry, digest)) = self.unproven_drop() {
            self.audit.written_off.push(entry);
            self.annotate(&self.object("Engine", "engine"), "approve", &digest);
        }
        for object in Vec::from_iter(self.unsettled().cloned()) {
            let is_its = |job: &&Value| job["spec"]["tableRef"]["name"] == name(&object);
            let jobs = Vec::from_iter(self.store.list("AlterJob").filter(is_its).cloned());
            match (text(&object["kind"]), reason(&object)) {
                ("AlterJob", "AwaitingApproval") => self.approve(&object),
                ("AlterJob", _) => {}
                (_, "TableVanished" | "PartitionVanished" | "ColumnVanished")
                    if self.rng.bool() =>
                {
                    for had in self.audit.had.values_mut() {
                        had.parts.clear();
                        had.is_released = true;
                    }
                    self.annotate(
                        &self.object("Engine", "engine"),
                        "forget",
                        &self.now().to_string(),
                    );
                }
                (_, "TableVanished" | "PartitionVanished" | "ColumnVanished" | "TableReplaced") => {
                    let advice = text(&condition(&object, "Ready")["message"]);
                    self.annotate(&object, "forget", advice.rsplit_once("forget=").unwrap().1);
                }
                (_, "SpecDiffers") if !self.is_doris => self.put_new_columns_last(&object),
                (_, "Conflict") => self.annotate(&object, "take-over", "true"),
                (_, "JobFailed" | "Cancelled" | "PlanRepeats") => {
                    jobs.iter().for_each(|job| self.delete("AlterJob", name(job)));
                }
                (_, fault) => self.restart_for(fault),
            }
        }
        self.check();
    }

    fn unmet_condition(&self) -> Option<String> {
        let mut all =
            ["Table", "AlterJob", "Engine"].into_iter().flat_map(|kind| self.store.list(kind));
        let is_open = |it: &&Value| {
            is_terminating(it)
                || items(&it["status"]["ledger"]).chain(items(&it["status"]["deletions"])).count()
                    > 0
        };
        let stuck = self.unsettled().next().or(all.find(is_open));
        let stuck = stuck
            .map(|it| format!("{} {} is left as {}", text(&it["kind"]), name(it), it["status"]));
        stuck.or_else(|| self.unfinished_move()).or_else(|| {
            let mut tables = self.store.list("Table");
            tables.find_map(|it| {
                Some(format!("Table {} is Ready, but {}", name(it), self.mismatch(it)?))
            })
        })
    }

    /// Returns how the table differs from what its Table says.
    fn mismatch(&self, table: &Value) -> Option<String> {
        let spec = &table["spec"];
        let id = &table["status"]["tableId"];
        let (parts, leaderless): (Vec<String>, _) = if self.is_doris {
            let live = self.doris.table(text(&spec["name"]));
            match live.filter(|live| *id == live.id && live.state == "NORMAL") {
                Some(live) => (live.parts, false),
                None => return Some("its table is gone or not NORMAL".into()),
            }
        } else {
            let Some(live) =
                self.fluss.tables.get(text(&spec["name"])).filter(|live| *id == live.id)
            else {
                return Some("its table is gone".into());
            };
            let team = &spec["properties"]["team"];
            if !team.is_null() && live.descriptor["custom_properties"]["team"] != *team.to_string()
            {
                return Some("a property differs".into());
            }
            let mut buckets = self
                .fluss
                .buckets
                .iter()
                .filter(|(id, it)| id.table.0 == live.id && it.owed.is_none());
            let leaderless = buckets.any(|(id, bucket)| {
                let leads = |server: &i32| {
                    self.fluss.servers[*server as usize]
                        .replicas
                        .get(id)
                        .is_some_and(|it| it.lead.is_some())
                };
                !bucket.record.iter().map(|it| it.leader).eq(SERVERS.into_iter().filter(leads))
            });
            let is_halted = |(id, _): (&BucketId, _)| {
                let mut replicas = self.fluss.servers.iter().filter_map(|it| it.replicas.get(id));
                id.table.0 == live.id && replicas.any(|it| it.is_halted)
            };
            let is_said = ["FollowerAhead", "MissedElections"]
                .contains(&text(&condition(table, "ReplicasInSync")["reason"]));
            if !is_said
                && self.fluss.buckets.iter().filter(|(_, it)| it.owed.is_none()).any(is_halted)
            {
                return Some("a follower is left halted".into());
            }
            (live.parts(), leaderless)
        };
        let lists = [&spec["columns"], &spec["rollups"], &spec["partitioning"]["partitions"]];
        let is_wrong =
            |part: &&Value| parts.iter().any(|it| part["name"] == *it) == (part["absent"] == true);
        let wrong =
            lists.into_iter().flat_map(items).find(is_wrong).map(|part| format!("it lacks {part}"));
        wrong.or(leaderless.then(|| "a bucket does not have its one leader".into()))
    }
}
