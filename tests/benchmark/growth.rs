//! Measures how cost grows with the number of columns, partitions and Doris tables. Each size is
//! compared with a tenth of it, and has an operator of its own.

use std::thread;

use serde_json::{Value, json};

use crate::{
    figure,
    rig::{CHECK_INTERVAL, Rig, Shape, names},
    stopwatch::Mark,
};

const SIZES: [usize; 2] = [100, 1000];
const SCANS: u32 = 3;

pub fn run() {
    let rig = Rig::new();
    let one = |prefix: &str, size| [format!("{prefix}{size}")];
    measure(&rig, "A plain table", &one("plain", 1), &Shape::SINGLE.spec("fluss"), || {});
    for columns in SIZES {
        let spec = Shape { columns, ..Shape::SINGLE }.spec("fluss");
        measure(&rig, &format!("{columns} columns"), &one("wide", columns), &spec, || {});
    }
    for count in SIZES {
        let partitions = names("", count).into_iter().map(|name| json!({"name": name}));
        let mut spec = Shape::SINGLE.spec("fluss");
        spec["partitioning"] =
            json!({"columns": ["column0"], "partitions": Vec::from_iter(partitions)});
        measure(&rig, &format!("{count} partitions"), &one("split", count), &spec, || {});
    }
    for count in SIZES {
        let engine = format!("doris{count}");
        let doris = rig.add_doris(&engine);
        let spec = Shape::SINGLE.doris_spec(&engine);
        let what = format!("{count} Doris tables");
        let names = names(&format!("{engine}x"), count);
        measure(&rig, &what, &names, &spec, || {
            // This pause lets the scan that was under way wake the Tables that it missed.
            thread::sleep(2 * CHECK_INTERVAL);
            let before = doris.statements().len();
            thread::sleep(SCANS * CHECK_INTERVAL);
            let each = (doris.statements().len() - before) / SCANS as usize;
            figure!(format!("{what}: statements for each scan"), "{each}");
        });
    }
}

fn measure(rig: &Rig, what: &str, names: &[String], spec: &Value, meanwhile: impl FnOnce()) {
    let operator = rig.operator();
    let idle = operator.usage();
    let time = rig.create(names, spec).0.last();
    let used = operator.usage();
    let cpu = (used.cpu - idle.cpu).as_secs_f64();
    let memory = used.peak_memory - idle.peak_memory;
    figure!(what, "Ready in {time:.2} s, for {cpu:.2} s of CPU and {memory:.1} MiB more");
    meanwhile();
    rig.time(names, Mark::Gone, |table| table.delete());
}
