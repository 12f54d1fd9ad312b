//! The seventh promise. Everything comes to rest or says what a person must do. Once that is done,
//! every Table is Ready, rightly so, and nothing more is written.

use std::time::Duration;

use serde_json::Value;

use super::{
    fluss::SERVERS,
    stage::Stage,
    store::{condition, is_ready, is_terminating, items, name, text},
    world::World,
};

/// Beyond the longest wait, which is 30 minutes for a server that never answers a notice.
const PATIENCE: Duration = Duration::from_secs(45 * 60);
/// Beyond the timer of whatever is not Ready.
const QUIET: Duration = Duration::from_secs(65);
/// Together they outlast the four minutes for which a pass may wait on a lost statement.
const MOST_ADVICE: usize = 24;

const ADVICE: [&str; 11] = [
    "AwaitingApproval",
    "TableVanished",
    "TableReplaced",
    "Conflict",
    "JobFailed",
    "Cancelled",
    "PlanRepeats",
    "NeverActivated",
    "FollowerAhead",
    "MissedElections",
    "NeedsRestart",
];

fn reason(object: &Value) -> &str {
    text(&condition(object, "Ready")["reason"])
}

fn is_over(job: &Value) -> bool {
    ["Finished", "Failed", "Cancelled"].contains(&text(&job["status"]["phase"]))
}

impl Stage {
    pub async fn conclude(&mut self) {
        for _ in 0..MOST_ADVICE {
            let since = self.world().start.elapsed();
            let is_quiet = |world: &World| {
                world.last_write.elapsed() >= QUIET && world.start.elapsed() >= since + QUIET
            };
            let has_advice = |world: &World| {
                world.start.elapsed() >= since + QUIET / 4
                    && world.unsettled().any(|it| ADVICE.contains(&reason(it)))
            };
            let is_done = |world: &World| is_quiet(world) && world.complaint().is_none();
            if !self.wait(PATIENCE, |world| has_advice(world) || is_done(world)).await {
                break;
            } else if is_done(&self.world()) {
                return;
            }
            self.world().follow_advice();
        }
        let mut world = self.world();
        let complaint = world.complaint().unwrap_or("the operator goes on writing".into());
        world.break_promise(7, complaint);
    }
}

impl World {
    /// A job whose Table does not exist waits for it.
    fn unsettled(&self) -> impl Iterator<Item = &Value> {
        let tables = self.store.list("Table").filter(|it| !is_ready(it));
        let jobs =
            self.store.list("AlterJob").filter(|it| !is_over(it) && reason(it) != "TableNotFound");
        tables.chain(jobs)
    }

    fn follow_advice(&mut self) {
        for object in Vec::from_iter(self.unsettled().cloned()) {
            let is_its = |job: &&Value| job["spec"]["tableRef"]["name"] == name(&object);
            let jobs = Vec::from_iter(self.store.list("AlterJob").filter(is_its).cloned());
            match (text(&object["kind"]), reason(&object)) {
                ("AlterJob", "AwaitingApproval") => self.approve(&object),
                ("AlterJob", _) => {}
                (_, "TableVanished" | "TableReplaced") => {
                    self.annotate(&object, "forget", &object["status"]["tableId"].to_string());
                }
                (_, "Conflict") => self.annotate(&object, "take-over", "true"),
                (_, "JobFailed" | "Cancelled" | "PlanRepeats") => {
                    jobs.iter().for_each(|job| self.delete("AlterJob", name(job)));
                }
                (_, "NeverActivated") => {
                    self.note("the user restarts the coordinator");
                    self.fluss.stop_coordinator();
                    self.fluss.start_coordinator();
                }
                (_, "FollowerAhead" | "MissedElections" | "NeedsRestart") => {
                    SERVERS.into_iter().for_each(|id| self.restart_server(id));
                }
                _ => {}
            }
        }
        self.check();
    }

    fn complaint(&self) -> Option<String> {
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
        stuck.or_else(|| {
            let mut tables = self.store.list("Table");
            tables.find_map(|it| {
                Some(format!("Table {} is Ready, but {}", name(it), self.untruth(it)?))
            })
        })
    }

    /// How the table differs from what its Table says.
    fn untruth(&self, table: &Value) -> Option<String> {
        let (spec, id) = (&table["spec"], &table["status"]["tableId"]);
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
            let columns =
                items(&live.descriptor["schema"]["columns"]).map(|it| text(&it["name"]).into());
            (columns.chain(live.partitions.keys().cloned()).collect(), leaderless)
        };
        let lists = [&spec["columns"], &spec["rollups"], &spec["partitioning"]["partitions"]];
        let is_wrong =
            |part: &&Value| parts.iter().any(|it| part["name"] == *it) == (part["absent"] == true);
        let wrong =
            lists.into_iter().flat_map(items).find(is_wrong).map(|part| format!("it lacks {part}"));
        wrong.or(leaderless.then(|| "a bucket does not have its one leader".into()))
    }
}
