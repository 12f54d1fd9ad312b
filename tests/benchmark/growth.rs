//! Measures how cost grows with the number of tables, columns and partitions on each engine, and
//! with the number of files that a command reads. Each size is compared with a tenth of it.

use std::{fs, process::Command, thread, time::Instant};

use serde_json::{Value, json};
use testbed::Usage;

use crate::{
    figure,
    rig::{CHECK_INTERVAL, PRODUCT, Rig, Shape, names},
    stopwatch::Mark,
};

const SIZES: [usize; 2] = [100, 1000];
const SCANS: u32 = 3;
const RUNS_OF_A_COMMAND: usize = 5;

pub fn run() {
    let rig = Rig::new();
    let on_fluss = |shape: Shape| shape.spec("fluss");
    let partition = |name| json!({"name": name});
    grow(&rig, "fluss", on_fluss, partition, None, || ());

    let doris = rig.add_doris("doris");
    figure!("Doris", "{}", if doris.is_real() { "a real frontend" } else { "the stand-in" });
    let on_doris = |shape: Shape| shape.doris_spec("doris");
    let partition = |number: String| json!({"name": format!("p{number}"), "in": [[number]]});
    grow(&rig, "doris", on_doris, partition, Some("List"), || {
        // This pause lets the scan that was under way wake the Tables that it missed.
        thread::sleep(2 * CHECK_INTERVAL);
        let before = doris.statements().len();
        thread::sleep(SCANS * CHECK_INTERVAL);
        let each = (doris.statements().len() - before) / SCANS as usize;
        figure!("  statements for each scan of those", "{each}");
    });
}

/// `at_rest` is called while the many tables exist.
fn grow(
    rig: &Rig,
    engine: &str,
    spec_of: impl Fn(Shape) -> Value,
    partition: impl Fn(String) -> Value,
    partitioning: Option<&str>,
    at_rest: impl Fn(),
) {
    let one = |kind: &str, size| [format!("{engine}{kind}{size}")];
    let plain = spec_of(Shape::SINGLE);
    measure(rig, &format!("{engine}: a plain table"), &one("plain", 1), &plain, || ());
    for columns in SIZES {
        let spec = spec_of(Shape { columns, ..Shape::SINGLE });
        measure(rig, &format!("{engine}: {columns} columns"), &one("wide", columns), &spec, || ());
    }
    for count in SIZES {
        let partitions = Vec::from_iter(names("", count).into_iter().map(&partition));
        let mut spec = plain.clone();
        spec["partitioning"] =
            json!({"type": partitioning, "columns": ["column0"], "partitions": partitions});
        measure(rig, &format!("{engine}: {count} partitions"), &one("split", count), &spec, || ());
    }
    for count in SIZES {
        let names = names(&format!("{engine}{count}x"), count);
        measure(rig, &format!("{engine}: {count} tables"), &names, &plain, &at_rest);
    }
    for count in SIZES {
        plan_files(rig, engine, count, &plain);
    }
}

/// Each measurement has an operator of its own.
fn measure(rig: &Rig, what: &str, names: &[String], spec: &Value, meanwhile: impl FnOnce()) {
    let operator = rig.operator();
    let cpu_since = |before: Usage| (operator.usage().cpu - before.cpu).as_secs_f64();
    let idle = operator.usage();
    let time = rig.create(names, spec).0.last();
    let cpu = cpu_since(idle);
    let memory = operator.usage().peak_memory - idle.peak_memory;
    figure!(what, "Ready in {time:.2} s, for {cpu:.2} s of CPU and {memory:.1} MiB more");
    meanwhile();
    let before = operator.usage();
    let time = rig.time(names, Mark::Gone, |table| table.delete()).last();
    figure!("", "gone in {time:.2} s, for {:.2} s of CPU", cpu_since(before));
}

/// Times `validate` and `plan` of that many files, each with one new Table.
fn plan_files(rig: &Rig, engine: &str, count: usize, spec: &Value) {
    let directory = testbed::scratch_directory();
    for name in names("file", count) {
        let metadata = json!({"name": name});
        let table = json!({"apiVersion": "tablekeeper.dev/v1alpha1", "kind": "Table", "metadata": metadata, "spec": spec});
        let text = serde_yaml::to_string(&table).unwrap();
        fs::write(directory.join(format!("{name}.yaml")), text).unwrap();
    }
    let best_time = |verb: &str| {
        let mut command = Command::new(PRODUCT.binary);
        command.env("KUBECONFIG", rig.kubernetes().kubeconfig()).args([verb, "-f"]).arg(&directory);
        let times = (0..RUNS_OF_A_COMMAND).map(|_| {
            let start = Instant::now();
            let output = command.output().unwrap();
            // A plan that has changes exits with 1.
            assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
            start.elapsed()
        });
        times.min().unwrap().as_secs_f64()
    };
    let [validate, plan] = ["validate", "plan"].map(best_time);
    figure!(format!("{engine}: {count} files"), "validate {validate:.3} s, plan {plan:.3} s");
}
