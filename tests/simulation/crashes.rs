//! Runs each scenario once for every moment at which the operator could crash. A moment is the
//! point just before or just after a call.

use std::{cell::RefCell, time::Duration};

use serde_json::{Value, json};

use super::{
    batch::play_all,
    fluss::Delivery,
    harness::{Harness, Run, play},
    specs::put,
    store::{condition, is_ready, text},
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scenario {
    LostNotify,
    NeverNoticed,
    LostStopReplica,
    HandOver,
    PartitionDrop,
    OthersDrop,
    DorisChange,
    DorisCancel,
    DorisDrop,
}

use Scenario::*;

const SCENARIOS: [Scenario; 9] = [
    LostNotify,
    NeverNoticed,
    LostStopReplica,
    HandOver,
    PartitionDrop,
    OthersDrop,
    DorisChange,
    DorisCancel,
    DorisDrop,
];

#[test]
fn a_crash_before_or_after_any_write_changes_no_outcome() {
    crash_at_each_moment(|is_write| is_write);
}

#[test]
#[ignore = "`cargo simulate crashes` runs it"]
fn a_crash_before_or_after_any_call_changes_no_outcome() {
    crash_at_each_moment(|_| true);
}

fn crash_at_each_moment(is_chosen: fn(bool) -> bool) {
    let cases = SCENARIOS.into_iter().flat_map(|scenario| {
        let (undisturbed, moments) = run(scenario, None);
        undisturbed.must_pass();
        let chosen = (0..).zip(moments).filter(move |(_, is_write)| is_chosen(*is_write));
        chosen.map(move |(moment, _)| (scenario, moment))
    });
    let events = play_all(Vec::from_iter(cases).into_iter(), |(it, at)| run(*it, Some(*at)).0);
    assert!(!events.contains_key("TableReplaced"), "a false alarm");
}

/// Runs the scenario. Also returns, for each of its moments, whether the call was a write.
fn run(scenario: Scenario, crash: Option<usize>) -> (Run, Vec<bool>) {
    let moments = RefCell::default();
    let run = play(0, async |harness| {
        harness.prepare(scenario).await;
        let first = harness.world().moments.len();
        harness.world().crash_at = crash.map(|moment| first + moment);
        harness.perform(scenario).await;
        assert_eq!(harness.world().crashed.len(), crash.iter().len());
        moments.replace(harness.world().moments[first..].to_vec());
        harness.conclude().await;
    });
    (run, moments.take())
}

impl Harness {
    async fn prepare(&mut self, scenario: Scenario) {
        {
            let mut world = self.world();
            world.is_doris = matches!(scenario, DorisChange | DorisCancel | DorisDrop);
            world.is_loaded = true;
            let timing = json!({"checkInterval": "20s", "holdDrop": "3s", "releaseAfter": "30s"});
            let repair = if scenario == OthersDrop { "Cluster" } else { "Managed" };
            world.apply_engine(json!({"repair": repair, "timing": timing}));
        }
        self.start_operator();
        if !matches!(scenario, LostNotify | NeverNoticed) {
            self.create(if scenario == PartitionDrop { "b" } else { "a" }).await;
        }
        self.pass(Duration::from_secs(5)).await;
    }

    /// Performs the scenario, and returns once its outcome has been reached.
    async fn perform(&mut self, scenario: Scenario) {
        if matches!(scenario, LostNotify | LostStopReplica | PartitionDrop | OthersDrop) {
            self.world().fluss.server(1).delivery = Delivery::Lost;
        }
        match scenario {
            LostNotify | NeverNoticed => {
                self.world().fluss.tables_to_overlook = (scenario == NeverNoticed).into();
                self.create("a").await;
            }
            LostStopReplica | DorisDrop => self.delete().await,
            HandOver => {
                self.world().fluss.stop_server(1);
                self.delete().await;
                self.world().fluss.start_server(1);
                let deletions =
                    |it: &World| it.object("Engine", "engine")["status"]["deletions"].take();
                self.until("the Engine is done", |world| deletions(world).is_null()).await;
            }
            PartitionDrop => self.drop_partition().await,
            OthersDrop => {
                let table = self.world().object("Table", "a");
                self.world().patch(&table, json!({"spec": {"deletionPolicy": "Retain"}}));
                self.world().delete("Table", "a");
                self.world().fluss.drop_table("a");
            }
            DorisChange => self.widen_and_truncate().await,
            DorisCancel => self.cancel_a_waiting_change().await,
        }
        self.until("no dead log is left", |World { fluss, .. }| {
            fluss.servers.iter().flat_map(|it| it.disk.keys()).all(|log| fluss.is_live(*log))
        })
        .await;
    }

    async fn create(&mut self, name: &str) {
        self.world().apply_first_spec(name);
        self.until("it is Ready and in sync", |world| {
            let table = world.object("Table", name);
            is_ready(&table) && condition(&table, "ReplicasInSync")["status"] == "True"
        })
        .await;
    }

    async fn delete(&mut self) {
        self.world().delete("Table", "a");
        self.until("the Table is gone", |world| world.object("Table", "a").is_null()).await;
        let world = self.world();
        assert!(world.fluss.tables.is_empty() && world.doris.table("a").is_none());
    }

    async fn drop_partition(&mut self) {
        let mut spec = self.world().first_spec("b");
        put(&mut spec["partitioning"]["partitions"], json!({"name": "p1", "absent": true}));
        self.world().apply("Table", "b", spec);
        self.approve_and_finish().await;
        assert!(self.world().fluss.tables["b"].partitions.is_empty());
    }

    async fn widen_and_truncate(&mut self) {
        self.start_job(json!([widen(), {"truncate": {}}]));
        self.approve_and_finish().await;
        for statement in ["MODIFY COLUMN", "TRUNCATE"] {
            let is_its = |link: &&String| link.contains("Doris runs") && link.contains(statement);
            assert_eq!(self.world().trace.iter().filter(is_its).count(), 1, "{statement}");
        }
    }

    async fn cancel_a_waiting_change(&mut self) {
        self.world().doris.set_backend_down(true);
        self.start_job(json!([widen()]));
        let table = |world: &World| world.doris.table("a").unwrap();
        let job = |world: &World| world.object("AlterJob", "job");
        self.until("it waits", |world| table(world).state == "WAITING_STABLE").await;
        let waiting = job(&self.world());
        self.world().patch(&waiting, json!({"spec": {"cancel": true}}));
        self.until("it ends", |world| job(world)["status"]["finishedAt"].is_string()).await;
        let mut world = self.world();
        // If the crash took Doris's reply with it, the waiting change may be someone else's.
        let is_known = !job(&world)["status"]["steps"][0]["engineJobId"].is_null();
        assert!(is_known || !world.crashed.is_empty());
        let outcome =
            if is_known { ["Cancelled", "NORMAL"] } else { ["OutcomeUnknown", "WAITING_STABLE"] };
        assert_eq!(
            [text(&condition(&job(&world), "Ready")["reason"]), table(&world).state],
            outcome
        );
        world.doris.set_backend_down(false);
    }

    fn start_job(&self, changes: Value) {
        let spec = json!({"tableRef": {"name": "a"}, "changes": changes});
        self.world().apply("AlterJob", "job", spec);
    }

    async fn approve_and_finish(&mut self) {
        let job = self.job_in("AwaitingApproval").await;
        self.world().approve(&job);
        self.job_in("Finished").await;
    }

    pub async fn job_in(&mut self, phase: &str) -> Value {
        let find = |world: &World| {
            world.store.list("AlterJob").find(|job| job["status"]["phase"] == phase).cloned()
        };
        self.until(phase, |world| find(world).is_some()).await;
        find(&self.world()).unwrap()
    }
}

fn widen() -> Value {
    json!({"modifyColumn": {"name": "n", "type": "BIGINT"}})
}
