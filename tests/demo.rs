//! `cargo demo` breaks a real Fluss in three ways and a stand-in for Doris in a fourth, and shows
//! Tablekeeper repairing each.
//!
//! Every step waits for what it claims, and the demo fails if that does not come.

use std::{env, process::ExitCode, thread, time::Instant};

use serde_json::{Value, json};
use testbed::{Action, Call, Doris, Resource, TestEnv, When, product};

const UNLUCKY: usize = 1;
const ROWS: i64 = 240;
const ORDERS: &str = "\
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: orders}
spec:
  engineRef: {name: streaming}
  database: shop
  columns:
    - {name: id, type: BIGINT}
    - {name: note, type: STRING}
  primaryKey: [id]
  buckets: 12
  replicas: 3
  deletionPolicy: Drop
";

const SALES: &str = "\
apiVersion: tablekeeper.dev/v1alpha1
kind: Table
metadata: {name: sales}
spec:
  engineRef: {name: warehouse}
  database: shop
  columns:
    - {name: id, type: BIGINT}
    - {name: amount, type: INT}
  primaryKey: [id]
  buckets: 4
";
const WIDEN: &str = "\
apiVersion: tablekeeper.dev/v1alpha1
kind: AlterJob
metadata: {name: widen}
spec:
  tableRef: {name: sales}
  changes:
    - modifyColumn: {name: amount, type: BIGINT}
";

fn main() -> ExitCode {
    let keep = match env::args().skip(1).filter(|word| word != "--quiet").collect::<Vec<_>>()[..] {
        [] => false,
        [ref flag] if flag == "--keep" => true,
        _ => {
            eprintln!("usage: cargo demo [--keep]");
            return ExitCode::from(2);
        }
    };
    let started = Instant::now();
    heading("Starting a Kubernetes API server, a Fluss cluster and Tablekeeper, on loopback");
    let demo = Demo::start();
    demo.lose_a_notify_leader_and_isr();
    demo.lose_a_deletion();
    demo.lose_a_move();
    demo.cancel_a_waiting_change();
    heading(&format!(
        "All four faults were repaired. The demo took {} s.",
        started.elapsed().as_secs()
    ));
    if keep {
        demo.stay_up();
    }
    ExitCode::SUCCESS
}

struct Demo {
    test_env: TestEnv,
    doris: Doris,
    orders: Resource,
}

impl Demo {
    fn start() -> Self {
        let test_env = TestEnv::lease(product!());
        test_env.start_operator();
        let timing = json!({"checkInterval": "1s", "repairAfter": "3s"});
        let spec = json!({"fluss": test_env.fluss().spec(), "repair": "Report", "timing": timing});
        test_env.apply("Engine", "streaming", &spec).wait_ready();
        let demo = Self {
            orders: test_env.kubernetes().resource("Table", "default", "orders"),
            doris: Doris::stand_in(),
            test_env,
        };
        demo.kubectl("get engines");
        say("With repair: Report, Tablekeeper only reports faults. Here it waits 3 s, not 30 s.");
        demo
    }

    fn lose_a_notify_leader_and_isr(&self) {
        heading("Fault 1: a leader is advertised, but never serves");
        let fluss = self.test_env.fluss();
        let client = &self.test_env.fluss().client;
        say(&format!("A proxy loses the coordinator's NotifyLeaderAndIsr to server {UNLUCKY}."));
        let lost = fluss.fault(When::fluss().calls(Call::Notify).on(UNLUCKY), Action::Lose);
        self.apply(ORDERS);
        lost.wait_for_hits(1);
        let id = self.orders.wait_held("RepairDisabled").table_id();
        drop(lost);
        say("The network works again, but Fluss does not send the request a second time.");
        let written = client.try_write("orders", 0..ROWS, 5);
        assert!(written < ROWS as usize, "the fault did no harm");
        say(&format!("Fluss's Java client completes {written} of {ROWS} writes in 5 s."));
        self.show_table("orders");

        self.set_repair("streaming", "Managed");
        self.orders.wait_ready();
        fluss.wait_in_sync(id);
        self.kubectl("get tables");
        self.show_events(&self.orders, "LeaderResent");
        client.write("orders", 0..ROWS);
        let read = client.read("orders", 0..ROWS);
        assert_eq!(read, ROWS as usize, "rows that can be read");
        say(&format!("The client now completes all {ROWS} writes, and reads {read} rows back."));
    }

    fn lose_a_deletion(&self) {
        heading("Fault 2: a dropped table's replicas stay");
        let fluss = self.test_env.fluss();
        let id = self.orders.get().table_id();
        let show_files = || {
            let [a, b, c] = [0, 1, 2].map(|server| fluss.files(server, id).len());
            say(&format!("Servers 0, 1 and 2 have {a}, {b} and {c} directories of the table."));
        };
        self.set_repair("streaming", "Report");
        say(&format!("A proxy loses the coordinator's StopReplica to server {UNLUCKY}."));
        let lost = fluss.fault(When::fluss().calls(Call::StopReplica).on(UNLUCKY), Action::Lose);
        self.kubectl("delete table orders --wait=false");
        lost.wait_for_hits(2);
        self.orders.wait_saying("Ready", "no StopReplica has reached it");
        drop(lost);
        self.show_table("orders");
        assert!(!fluss.is_clean_of(id), "the fault left nothing behind");
        show_files();

        self.set_repair("streaming", "Managed");
        self.orders.wait_gone();
        self.kubectl("get tables");
        self.show_events(&self.orders, "StopReplicaResent");
        assert!(fluss.is_clean_of(id), "files remain");
        show_files();
    }

    fn lose_a_move(&self) {
        heading("Fault 3: a drained server keeps its replicas");
        let fluss = self.test_env.fluss();
        let engine = self.test_env.kubernetes().resource("Engine", "default", "streaming");
        say("The table is made again with two replicas, so that two servers can hold it.");
        self.test_env
            .kubernetes()
            .try_apply(&ORDERS.replace("replicas: 3", "replicas: 2"))
            .expect("a Table");
        let id = self.orders.wait_ready().table_id();
        fluss.client.write("orders", 0..ROWS);
        say(&format!(
            "A proxy loses every StopReplica that the coordinator sends to server {UNLUCKY}."
        ));
        let _lost = fluss.fault(When::fluss().calls(Call::StopReplica).on(UNLUCKY), Action::Lose);
        let drain = |servers: Value| {
            let patch = json!({"spec": {"drainServers": servers}});
            self.kubectl(&format!("patch engine streaming --type=merge -p {patch}"));
        };
        let show = || {
            self.kubectl(r#"get engine streaming -o jsonpath={.status.conditions[?(@.type=="Drained")].message}"#);
            say(&format!(
                "Server {UNLUCKY} has {} directories of the table.",
                fluss.files(UNLUCKY, id).len()
            ));
        };
        drain(json!([UNLUCKY]));
        engine.wait_saying("Drained", "are still held by");
        say("Fluss reports its rebalance as completed, but Tablekeeper asks the server itself.");
        show();
        engine.wait_for("Drained", "Drained");
        show();
        assert!(fluss.files(UNLUCKY, id).is_empty(), "files remain");
        assert_eq!(fluss.client.read("orders", 0..ROWS), ROWS as usize, "rows that can be read");
        say(&format!("The client still reads all {ROWS} rows."));
        drain(Value::Null);
        engine.wait_event("TagRemoved");
    }

    fn cancel_a_waiting_change(&self) {
        heading("Fault 4: a cancelled schema change locks its table");
        say(
            "This runs against a STAND-IN for Doris, which is held to recordings of a real frontend.",
        );
        let doris = &self.doris;
        let (username, password) = self.doris.login();
        self.test_env
            .kubernetes()
            .apply_secret("warehouse", json!({"username": username, "password": password}));
        let spec = json!({
            "doris": {"endpoints": [doris.address()]},
            "credentialsSecret": "warehouse",
            "repair": "Report",
            "timing": {"checkInterval": "1s"},
        });
        self.test_env.apply("Engine", "warehouse", &spec);
        let [sales, job] = [("Table", "sales"), ("AlterJob", "widen")]
            .map(|(kind, name)| self.test_env.kubernetes().resource(kind, "default", name));
        self.apply(SALES);
        sales.wait_ready();
        say("A backend goes down, so a change that rewrites the table has to wait.");
        let down = doris.stop_backend();
        self.apply(WIDEN);
        job.wait_phase("WaitingStable");
        self.kubectl("get alterjobs");
        self.kubectl(r#"patch alterjob widen --type=merge -p {"spec":{"cancel":true}}"#);
        job.wait_phase("Cancelled");
        drop(down);
        sales.wait_for("Stalled", "Orphaned");
        let add_column = || doris.try_sql("ALTER TABLE shop.sales ADD COLUMN note STRING");
        let refusal = add_column().expect_err("the fault did no harm");
        say(&format!(
            "The job is cancelled and the backend is back, but Doris refuses all DDL:\n{refusal}"
        ));
        self.show_table("sales");

        self.set_repair("warehouse", "Managed");
        sales.wait_ready();
        self.kubectl("get tables");
        self.show_events(&sales, "StateReset");
        add_column().expect("the table takes DDL");
        say("Doris now accepts the same ALTER TABLE.");
    }

    fn stay_up(&self) -> ! {
        let kubernetes = self.test_env.kubernetes();
        let programs = kubernetes.kubectl_path().with_file_name("");
        println!("The cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", kubernetes.kubeconfig().display());
        println!("  export PATH=\"$PATH:{}\"", programs.display());
        println!(
            "  kubectl apply -f manifests/examples/fluss/tables.yaml\n  kubectl get tables --watch"
        );
        loop {
            thread::park();
        }
    }

    fn apply(&self, manifest: &str) {
        let applied =
            self.test_env.kubernetes().try_apply(manifest).expect("the manifest is accepted");
        print!("\n$ kubectl apply -f - <<EOF\n{manifest}EOF\n{applied}");
    }

    fn set_repair(&self, engine: &str, policy: &str) {
        let patch = json!({"spec": {"repair": policy}});
        self.kubectl(&format!("patch engine {engine} --type=merge -p {patch}"));
        self.test_env.kubernetes().resource("Engine", "default", engine).wait_ready();
    }

    fn show_table(&self, name: &str) {
        self.kubectl("get tables");
        self.kubectl(&format!("get table {name} -o jsonpath={{.status.conditions[0].message}}"));
    }

    fn show_events(&self, table: &Resource, reason: &str) {
        table.wait_event(reason);
        self.kubectl(&format!(
            "get events --field-selector reason={reason} -o custom-columns=MESSAGE:.message"
        ));
    }

    /// Runs a command, and prints it as it would be typed.
    fn kubectl(&self, command: &str) {
        let words: Vec<&str> = command.split(' ').collect();
        let typed =
            |word: &&str| if word.contains('{') { format!("'{word}'") } else { word.to_string() };
        let typed: Vec<String> = words.iter().map(typed).collect();
        let output = self.test_env.kubernetes().kubectl(&words);
        let output = if output.is_empty() { "(none)" } else { output.trim_end() };
        println!("\n$ kubectl {}\n{output}", typed.join(" "));
    }
}

fn heading(text: &str) {
    println!("\n== {text}");
}

fn say(text: &str) {
    println!("\n{text}");
}
