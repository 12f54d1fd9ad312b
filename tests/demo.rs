//! `cargo demo`: breaks a real Fluss in two ways, and shows Tablekeeper mending both.
//!
//! Every step waits for what it claims, and the demo fails if that does not come.

use std::{env, process::ExitCode, thread, time::Instant};

use serde_json::json;
use testbed::{Action, Bed, Call, Resource, When, product};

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
    demo.lose_a_leader_notice();
    demo.lose_a_deletion();
    heading(&format!("Both faults were mended. The demo took {} s.", started.elapsed().as_secs()));
    if keep {
        demo.stay_up();
    }
    ExitCode::SUCCESS
}

struct Demo {
    bed: Bed,
    engine: Resource,
    orders: Resource,
}

impl Demo {
    fn start() -> Self {
        let bed = Bed::lease(product!());
        bed.start_operator();
        let timing = json!({"checkInterval": "1s", "repairAfter": "3s"});
        let spec = json!({"fluss": bed.fluss().spec(), "repair": "Report", "timing": timing});
        let engine = bed.apply("Engine", "streaming", &spec);
        engine.wait_ready();
        let demo =
            Self { orders: bed.kubernetes().resource("Table", "default", "orders"), engine, bed };
        demo.kubectl("get engines");
        say("With repair: Report, Tablekeeper only tells. Here it waits 3 s to judge, not 30 s.");
        demo
    }

    fn lose_a_leader_notice(&self) {
        heading("Fault 1: a leader is advertised, but never serves");
        let (fluss, client) = (self.bed.fluss(), &self.bed.fluss().client);
        say(&format!("A proxy loses the coordinator's NotifyLeaderAndIsr to server {UNLUCKY}."));
        let lost = fluss.fault(When::fluss().calls(Call::Notify).on(UNLUCKY), Action::Lose);
        let applied = self.bed.kubernetes().try_apply(ORDERS).expect("the Table is accepted");
        println!("\n$ kubectl apply -f - <<EOF\n{ORDERS}EOF\n{applied}");
        lost.wait_for_hits(1);
        let id = self.orders.wait_held("RepairDisabled").table_id();
        drop(lost);
        say("The network is well again, but Fluss does not send the notice a second time.");
        let written = client.try_write("orders", 0..ROWS, 5);
        assert!(written < ROWS as usize, "the fault did no harm");
        say(&format!("Fluss's Java client completes {written} of {ROWS} writes in 5 s."));
        self.show_orders();

        self.set_repair("Managed");
        self.orders.wait_ready();
        fluss.wait_in_sync(id);
        self.kubectl("get tables");
        self.show_events("LeaderResent");
        client.write("orders", 0..ROWS);
        let read = client.read("orders", 0..ROWS);
        assert_eq!(read, ROWS as usize, "rows that can be read");
        say(&format!("The client now completes all {ROWS} writes, and reads {read} rows back."));
    }

    fn lose_a_deletion(&self) {
        heading("Fault 2: a dropped table's replicas stay");
        let (fluss, id) = (self.bed.fluss(), self.orders.get().table_id());
        let show_files = || {
            let [a, b, c] = [0, 1, 2].map(|server| fluss.files(server, id).len());
            say(&format!("Servers 0, 1 and 2 have {a}, {b} and {c} directories of the table."));
        };
        self.set_repair("Report");
        say(&format!("A proxy loses the coordinator's StopReplica to server {UNLUCKY}."));
        let lost = fluss.fault(When::fluss().calls(Call::StopReplica).on(UNLUCKY), Action::Lose);
        self.kubectl("delete table orders --wait=false");
        lost.wait_for_hits(2);
        self.orders.wait_saying("Ready", "StopReplica was lost");
        drop(lost);
        self.show_orders();
        assert!(!fluss.is_clean_of(id), "the fault left nothing behind");
        show_files();

        self.set_repair("Managed");
        self.orders.wait_gone();
        self.kubectl("get tables");
        self.show_events("StopReplicaResent");
        assert!(fluss.is_clean_of(id), "files remain");
        show_files();
    }

    fn stay_up(&self) -> ! {
        let kubernetes = self.bed.kubernetes();
        let programs = kubernetes.kubectl_path().with_file_name("");
        println!("The cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", kubernetes.kubeconfig().display());
        println!("  export PATH=\"$PATH:{}\"", programs.display());
        println!("  kubectl apply -f manifests/examples/tables.yaml\n  kubectl get tables --watch");
        loop {
            thread::park();
        }
    }

    fn set_repair(&self, policy: &str) {
        let patch = json!({"spec": {"repair": policy}});
        self.kubectl(&format!("patch engine streaming --type=merge -p {patch}"));
        self.engine.wait_ready();
    }

    fn show_orders(&self) {
        self.kubectl("get tables");
        self.kubectl("get table orders -o jsonpath={.status.conditions[0].message}");
    }

    fn show_events(&self, reason: &str) {
        self.orders.wait_event(reason);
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
        let output = self.bed.kubernetes().kubectl(&words);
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
