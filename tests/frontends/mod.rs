//! Holds the Doris client and planner to what real frontends have answered. See README.md.

mod bench;
mod conversions;
mod properties;
mod tape;

use std::{collections::BTreeMap, env, fs, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{
    bench::{Bench, Converged, DATABASE},
    tape::{Exchange, Tape},
};
use crate::plan::fixtures::merged;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    /// The frontends that the case is for. Without this, it is for master and 2.1.8.
    on: Option<Vec<String>>,
    user: Option<String>,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Step {
    /// Someone else runs these statements.
    sql: Vec<String>,
    /// This is merged into the spec, and taken back if it is refused.
    spec: Option<Value>,
    truncate_and_undo: Option<String>,
    /// A part of the refusal, for all frontends or by frontend.
    refused: Value,
    /// A part of each line of the plan, likewise.
    plan: Value,
    drift: Value,
    /// For each statement, a part of its reply.
    shows: BTreeMap<String, String>,
    /// The table is imported with no warning, dropped, and made again the same.
    round_trip: bool,
}

fn path(file: &str) -> String {
    format!("{}/tests/frontends/{file}", env!("CARGO_MANIFEST_DIR"))
}

fn cases(frontend: &str) -> BTreeMap<String, Case> {
    let text = fs::read_to_string(path("cases.yaml")).unwrap();
    let mut cases: BTreeMap<String, Case> = serde_yaml::from_str(&text).unwrap();
    let usual = ["master".into(), "2.1.8".into()];
    cases.retain(|_, case| case.on.as_deref().unwrap_or(&usual).iter().any(|it| it == frontend));
    cases
}

fn base() -> Value {
    json!({
        "database": DATABASE,
        "columns": [
            {"name": "id", "type": "BIGINT", "nullable": false},
            {"name": "day", "type": "DATE", "nullable": false},
            {"name": "n", "type": "INT"},
            {"name": "note", "type": "VARCHAR(32)"},
        ],
        "duplicateKey": ["id", "day"],
        "bucketKey": ["id"],
        "buckets": 1,
        "replicas": 1,
    })
}

fn address() -> String {
    env::var("TABLEKEEPER_FRONTEND").expect("TABLEKEEPER_FRONTEND is a frontend's HOST:PORT")
}

fn assert_lines(actual: &[String], expected: &Value) {
    let parts: Vec<String> = serde_json::from_value(expected.clone()).unwrap_or_default();
    let has_all =
        actual.len() == parts.len() && actual.iter().zip(&parts).all(|(a, b)| a.contains(b));
    assert!(has_all, "expected {parts:#?}, got {actual:#?}");
}

async fn play(case: &Case, frontend: &str, tape: &Tape, address: &str) {
    let here =
        |value: &Value| if value.is_object() { value[frontend].clone() } else { value.clone() };
    let mut bench = Bench::open(Arc::new(tape.clone()), address, case.user.as_deref()).await;
    let mut spec = base();
    for step in &case.steps {
        for statement in &step.sql {
            bench.sql(statement).await;
        }
        let edited = merged(spec.clone(), step.spec.as_ref().unwrap_or(&json!({})));
        let outcome = match (&step.spec, &step.truncate_and_undo) {
            (Some(_), _) => bench.converge(&edited).await,
            (_, Some(name)) => bench
                .truncate_and_undo(name)
                .await
                .map(|plan| Converged { plan, drift: Vec::new() }),
            _ => Ok(Converged::default()),
        };
        match (outcome, here(&step.refused).as_str()) {
            (Err(why), Some(part)) if why.contains(part) => continue,
            (Err(why), _) => panic!("{:?} is refused: {why}", step.spec),
            (Ok(_), Some(part)) => panic!("{:?} is not refused with {part}", step.spec),
            (Ok(Converged { plan, drift }), None) => {
                if !here(&step.plan).is_null() {
                    assert_lines(&plan, &here(&step.plan));
                }
                assert_lines(&drift, &here(&step.drift));
            }
        }
        spec = edited;
        for (statement, part) in &step.shows {
            let reply = bench.sql(statement).await;
            assert!(reply.contains(part), "{part} is not in {reply}");
        }
        if step.round_trip {
            let (imported, left_out) = bench.import().await;
            assert!(left_out.is_empty(), "{left_out:?}");
            let before = bench.drop_table().await;
            assert!(bench.converge(&imported).await.unwrap().drift.is_empty());
            assert_eq!(bench.drop_table().await, before);
        }
    }
    bench.clear().await;
}

fn load(frontend: &str) -> BTreeMap<String, Vec<Exchange>> {
    fs::read(path(&format!("{frontend}.json")))
        .map_or(BTreeMap::new(), |it| serde_json::from_slice(&it).unwrap())
}

#[tokio::test(start_paused = true)]
async fn every_case_goes_as_recorded() {
    for frontend in ["master", "2.1.8", "master-configured"] {
        let mut recordings = load(frontend);
        for (name, case) in cases(frontend) {
            println!("{name} on {frontend}");
            let tape = Tape::of(recordings.remove(&name).expect("a recording"));
            play(&case, frontend, &tape, "frontend:9030").await;
        }
        assert!(recordings.is_empty(), "{:?} have no case", recordings.keys());
    }
}

#[tokio::test]
#[ignore = "rewrites a recording from a real frontend"]
async fn record_the_cases() {
    let frontend = env::var("TABLEKEEPER_RECORD").expect("TABLEKEEPER_RECORD names the recording");
    let only = env::var("CASES").unwrap_or_default();
    let (mut recordings, cases) = (load(&frontend), cases(&frontend));
    recordings.retain(|name, _| cases.contains_key(name));
    let mut failed = Vec::new();
    for (name, case) in
        cases.iter().filter(|(name, _)| only.split('|').any(|part| name.contains(part)))
    {
        println!("{name}");
        let tape = Tape::blank();
        match AssertUnwindSafe(play(case, &frontend, &tape, &address())).catch_unwind().await {
            Ok(()) => _ = recordings.insert(name.clone(), tape.exchanges()),
            Err(_) => failed.push(name),
        }
    }
    let case = |(name, exchanges): (&String, &Vec<Exchange>)| {
        let lines = Vec::from_iter(exchanges.iter().map(|it| json!(it).to_string()));
        format!("{}: [\n {}\n]", json!(name), lines.join(",\n "))
    };
    let text = Vec::from_iter(recordings.iter().map(case)).join(",\n");
    fs::write(path(&format!("{frontend}.json")), format!("{{\n{text}\n}}\n")).unwrap();
    assert!(failed.is_empty(), "{failed:?}");
}
