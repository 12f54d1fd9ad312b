//! A random run draws what the users do, and what goes wrong, from one seed.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    faulty_link::LONGEST_DELAY,
    fluss::{Delivery, SERVERS},
    harness::Harness,
    specs::TABLES,
    store::{is_terminating, name, text},
    world::World,
};

pub async fn run(harness: &mut Harness) {
    begin(harness);
    let overlooks_first_table = harness.world().rng.u8(..6) == 0;
    harness.world().fluss.tables_to_overlook = overlooks_first_table.into();
    take_random_steps(harness).await;
    harness.keep_one_operator();
    harness.world().stop_faults();
    harness.conclude().await;
}

pub fn begin(harness: &mut Harness) {
    let operators = {
        let mut world = harness.world();
        world.is_doris = world.rng.u8(..3) == 0;
        world.fluss.is_1_0 = world.rng.bool();
        world.is_loaded = true;
        world.has_moves = !world.is_doris && world.rng.u8(..3) == 0;
        world.fault_rate = world.pick([0.0, 0.005, 0.02]);
        let timing = json!({"checkInterval": "10s", "holdDrop": "40s", "releaseAfter": "2m"});
        let repair = world.pick(["Managed", "Cluster"]);
        world.apply_engine(json!({"repair": repair, "timing": timing}));
        for name in TABLES {
            world.apply_first_spec(name);
        }
        world.pick([1, 1, 2])
    };
    (0..operators).for_each(|_| harness.start_operator());
}

pub async fn take_random_steps(harness: &mut Harness) {
    let mut history = BTreeMap::new();
    let steps = harness.world().rng.usize(5..30);
    for _ in 0..steps {
        let pause = {
            let mut world = harness.world();
            match world.rng.u8(..10) {
                0..2 if world.has_moves => world.ask_for_move(),
                0..5 => world.act_as_user(&mut history),
                5 => {
                    let name = world.pick(["a", "b", "unmanaged"]);
                    world.interfere(name);
                }
                _ => world.inject_fault(),
            }
            world.check();
            let longest = world.pick([1, 20, 70]);
            world.some_time(Duration::from_secs(longest))
        };
        harness.pass(pause).await;
    }
}

impl World {
    /// Makes one random action of a user. `history` holds each Table's earlier specs.
    fn act_as_user(&mut self, history: &mut BTreeMap<&str, Vec<Value>>) {
        let table_name = self.pick(TABLES);
        let table = self.object("Table", table_name);
        let earlier = history.entry(table_name).or_default();
        let jobs = Vec::from_iter(self.store.list("AlterJob").cloned());
        let mut spec = table["spec"].clone();
        match (self.rng.u8(..17), self.rng.choice(&jobs)) {
            _ if table.is_null() => self.apply_first_spec(table_name),
            (0..2, _) => self.delete("Table", table_name),
            (2, _) => self.apply("Table", table_name, earlier.pop().unwrap_or(spec)),
            (3, _) if self.object("Table", "rival").is_null() => self.apply("Table", "rival", spec),
            (3, _) => self.delete("Table", "rival"),
            (4, _) => self.patch(&table, json!({"spec": {"suspend": spec["suspend"] != true}})),
            (5, _) => {
                let spec =
                    json!({"tableRef": {"name": table_name}, "changes": self.some_changes()});
                self.apply("AlterJob", &format!("job{}", self.store.log.len()), spec);
            }
            (6, Some(job)) => self.patch(job, json!({"spec": {"cancel": true}})),
            // The job is deleted and applied again, as GitOps does, with any approval that it had.
            (7, Some(job)) if !is_terminating(job) => {
                self.delete("AlterJob", name(job));
                if job["metadata"]["ownerReferences"].is_null() {
                    self.apply("AlterJob", name(job), job["spec"].clone());
                }
            }
            // The resource is renamed in Git.
            (14, _) if self.object("Table", "rival").is_null() => {
                self.apply("Table", "rival", spec);
                self.delete("Table", table_name);
            }
            (15, _) => self.restore_without_status(table_name),
            (16, _) => self.follow_advice(),
            (8..11, Some(_)) => jobs.iter().for_each(|job| self.approve(job)),
            _ => {
                earlier.push(spec.clone());
                self.edit(&mut spec);
                self.apply("Table", table_name, spec);
            }
        }
    }

    fn ask_for_move(&mut self) {
        let engine = self.object("Engine", "engine");
        let server = self.pick(SERVERS);
        match self.rng.u8(..8) {
            0..4 => self.patch(&engine, json!({"spec": {"drainServers": [server]}})),
            4 => self.patch(&engine, json!({"spec": {"drainServers": null}})),
            5 | 6 => self.annotate(&engine, "rebalance", &self.now().to_string()),
            _ if self.fluss.coordinator.is_down => {}
            _ => {
                self.note("someone starts a rebalance");
                self.fluss.rebalance(&[0, 1]).ok();
            }
        }
    }

    /// Restores the Table and its jobs without their status, as a backup tool does. A Table with an
    /// open deletion is skipped, since the restore would forget that deletion.
    pub fn restore_without_status(&mut self, table_name: &str) {
        let table = self.object("Table", table_name);
        if is_terminating(&table) || !table["status"]["ledger"].is_null() {
            return;
        }
        self.note(format!("Table {table_name} is restored from a backup"));
        let is_its =
            |job: &&Value| job["spec"]["tableRef"]["name"] == table_name && !is_terminating(job);
        let jobs = Vec::from_iter(self.store.list("AlterJob").filter(is_its).cloned());
        let had = self.audit.had.get(table_name).cloned();
        let now = self.now();
        for mut object in jobs.into_iter().chain([table]) {
            self.patch(&object, json!({"metadata": {"finalizers": null}}));
            self.delete(text(&object["kind"]), name(&object));
            let annotations = object["metadata"]["annotations"].take();
            let has_ended =
                object["kind"] == "AlterJob" && annotations["tablekeeper.dev/record"].is_string();
            object["metadata"] = json!({"name": name(&object)});
            json_patch::merge(&mut object, &json!({"metadata": {"annotations": annotations}}));
            let restored = self.store.create(object, now).unwrap();
            self.audit
                .restored_jobs
                .extend(has_ended.then(|| text(&restored["metadata"]["uid"]).into()));
        }
        self.check();
        self.audit.had.extend(had.map(|had| (table_name.into(), had)));
    }

    pub fn approve(&mut self, job: &Value) {
        let digest = text(&job["status"]["digest"]);
        let table = text(&job["spec"]["tableRef"]["name"]);
        match job["status"]["phase"] == "AwaitingApproval" {
            true if self.rng.bool() => self.patch(job, json!({"spec": {"approve": digest}})),
            true => self.annotate(&self.object("Table", table), "approve", digest),
            false => {}
        }
    }

    fn inject_fault(&mut self) {
        match (self.rng.u8(..9), self.is_doris) {
            (0, _) => self.crash_at = Some(self.moments.len() + self.rng.usize(..200)),
            (1, true) => {
                self.note("Doris restarts");
                self.doris.restart();
                self.doris_restarts += 1;
            }
            (2..4, true) => {
                let name = self.pick(["a", "b", "unmanaged"]);
                let change = self.pick(["ADD ROLLUP theirs (n, id)", "MODIFY COLUMN n BIGINT"]);
                self.leave_waiting(name, change);
            }
            (4..=6, true) => {
                let is_down = self.rng.u8(..3) > 0;
                self.note(format!("a backend is {}", if is_down { "down" } else { "up" }));
                self.doris.set_backend_down(is_down);
            }
            (_, true) => {
                let are_held = self.rng.bool();
                self.note(format!("Doris's jobs are {}", if are_held { "slow" } else { "quick" }));
                self.doris.set_jobs_held(are_held);
            }
            (1, false) if self.rng.bool() => self.fluss.tables_to_overlook = 1,
            (1, false) => {
                self.note("the coordinator goes down");
                self.fluss.stop_coordinator();
            }
            (8, false) => self.lose_metadata(),
            (_, false) => self.inject_server_fault(),
        }
    }

    fn inject_server_fault(&mut self) {
        if self.fluss.coordinator.is_down {
            self.note("the coordinator starts");
        }
        self.fluss.start_coordinator();
        for id in SERVERS {
            let time = self.some_time(LONGEST_DELAY);
            use Delivery::{Late, Lost, Prompt, Recovery, Twice};
            self.fluss.server(id).delivery = self.pick([
                Prompt,
                Prompt,
                Prompt,
                Lost,
                Lost,
                Late(time),
                Recovery(time * 3),
                Twice,
            ]);
        }
        let absent = SERVERS.into_iter().find(|id| !self.fluss.is_registered(*id));
        let id = self.pick(SERVERS);
        match (absent, self.rng.u8(..6)) {
            (Some(id), 0..5) => {
                self.note(format!("server {id} is back"));
                self.fluss.start_server(id);
            }
            (_, 0) => {
                self.note(format!("server {id}'s session ends"));
                self.fluss.end_session(id);
            }
            (_, 1) => {}
            (_, 2) => self.restart_server(id),
            _ => {
                self.note(format!("server {id} goes down"));
                self.fluss.stop_server(id);
            }
        }
    }

    pub fn restart_server(&mut self, id: i32) {
        self.note(format!("server {id} restarts"));
        self.fluss.stop_server(id);
        self.fluss.start_server(id);
    }

    /// Ends all faults. A server that comes back may still miss its first NotifyLeaderAndIsr.
    pub fn stop_faults(&mut self) {
        self.note("the faults stop");
        self.fault_rate = 0.0;
        self.crash_at = None;
        self.injection = None;
        self.fluss.tables_to_overlook = 0;
        self.doris.set_backend_down(false);
        self.doris.set_jobs_held(false);
        self.fluss.restore_metadata();
        self.fluss.start_coordinator();
        SERVERS.into_iter().for_each(|id| self.fluss.start_server(id));
        SERVERS.into_iter().for_each(|id| self.fluss.server(id).delivery = Delivery::Prompt);
        self.delete("Table", "rival");
        for table in Vec::from_iter(
            self.store.list("Table").filter(|it| it["spec"]["suspend"] == true).cloned(),
        ) {
            self.patch(&table, json!({"spec": {"suspend": false}}));
        }
    }
}
