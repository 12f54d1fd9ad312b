//! Measures the release binary with more tables than a real Fluss could hold on one small machine.
//! The API server is real, and Fluss and ZooKeeper are simulated.

use std::{
    env,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{DATABASE, Operator, Product, TestEnv, after_timer};

use super::loopback;

const TABLES: usize = 50_000;
const CLIENTS: usize = 8;
const MOST_MEBIBYTES: f64 = 256.0;
const REST: Duration = Duration::from_secs(60);
/// The API server takes some milliseconds for each Table that it stores or lists.
const TIME_FOR_EACH: Duration = Duration::from_millis(50);
const READY: &str = r#"tablekeeper_tables{engine="default/fluss",condition="Ready"}"#;
const RECONCILES: &str = r#"tablekeeper_reconciles_total{kind="Table",outcome="ok"}"#;

#[test]
#[ignore = "`cargo simulate large` runs it"]
fn fifty_thousand_tables_fit_in_256_mebibytes() {
    let count = env::var("TABLES").map_or(TABLES, |count| count.parse().unwrap());
    let patience = TIME_FOR_EACH * count as u32;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let bed = TestEnv::for_load(release());
    bed.apply("Engine", "fluss", &json!({"fluss": runtime.block_on(loopback::start())}));

    let operator = bed.another_operator(&[]);
    let start = Instant::now();
    create(&bed, count, &operator);
    println!("{count} Tables of 2 buckets and 3 replicas are Ready after {:.0?}", start.elapsed());
    rest(&operator);
    drop(operator);

    let writes_to_tables =
        || bed.kubernetes().operator_writes().iter().filter(|it| it.contains("/tables/")).count();
    let writes = writes_to_tables();
    let start = Instant::now();
    let operator = bed.launch_operator(&[]);
    after_timer(patience, "all are listed", || operator.metric(RECONCILES));
    let listed = start.elapsed();
    let are_checked = || operator.metric(RECONCILES).filter(|it| *it >= count as f64);
    after_timer(patience, "all are checked", are_checked);
    println!(
        "A restart lists them in {listed:.1?}, and checks them in {:.1?}",
        start.elapsed() - listed
    );
    rest(&operator);
    assert_eq!(operator.metric(READY), Some(count as f64));
    assert_eq!(writes_to_tables(), writes);
}

/// Builds the binary, since a test of the library is given none.
fn release() -> Product {
    let root = env!("CARGO_MANIFEST_DIR");
    let mut build = Command::new(env!("CARGO"));
    assert!(build.args(["build", "--release", "--locked"]).status().unwrap().success());
    let tests = env::current_exe().unwrap();
    let target = tests.ancestors().nth(3).unwrap();
    let within = |path: &str| &*target.join(path).display().to_string().leak();
    Product { binary: within("release/tablekeeper"), root, logs: within("tmp") }
}

fn create(bed: &TestEnv, count: usize, operator: &Operator) {
    // No two tables have a column in common, since the store compresses whatever they share.
    let column = |_| {
        let name = String::from_iter((0..12).map(|_| fastrand::lowercase()));
        json!({"name": name, "type": fastrand::choice(["BIGINT", "STRING", "DATE", "DOUBLE"])})
    };
    let spec = || {
        json!({
            "engineRef": {"name": "fluss"},
            "database": DATABASE,
            "columns": Vec::from_iter((0..10).map(column)),
            "buckets": 2,
            "replicas": 3,
            "deletionPolicy": "Drop",
        })
    };
    let apply_share = |client: usize| {
        for number in (client..count).step_by(CLIENTS) {
            bed.kubernetes()
                .resource("Table", "default", &format!("table{number}"))
                .create(&spec());
        }
    };
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || apply_share(client));
        }
    });
    after_timer(TIME_FOR_EACH * count as u32, "all are Ready", || {
        // A scrape decodes each Table that is not Ready, so it is made no more often than Prometheus would.
        thread::sleep(Duration::from_secs(10));
        operator.metric(READY).filter(|ready| *ready == count as f64)
    });
}

fn rest(operator: &Operator) {
    let (share, scan) = operator.rest(REST);
    let peak = operator.usage().peak_memory;
    println!(
        "At rest a scan takes {scan:.1} s, and the operator {share:.1}% of a core; its peak is {peak:.0} MiB"
    );
    assert!(peak <= MOST_MEBIBYTES);
}
