//! Measures the memory that the store saves by keeping resources as compressed JSON.

use std::{cell::RefCell, fs};

use serde::Deserialize;
use serde_json::{Value, json};

use super::script::{Product::Fluss, on};
use crate::{
    api::{AlterJob, Table},
    controller::runtime::{Cached, Dictionary, Kind, Received},
};

const COUNT: usize = 10_000;

#[test]
#[ignore = "`cargo simulate footprint` runs it"]
fn a_typed_store_takes_more_memory() {
    let samples = RefCell::new((Value::Null, Value::Null));
    on(Fluss, async |harness| {
        let column = |number| json!({"name": format!("column{number}"), "type": "BIGINT"});
        let mut spec = json!({"columns": Vec::from_iter((0..10).map(column))});
        harness.calls_after(|world| world.apply_as("a", "a", spec.clone())).await;
        spec["properties"] = json!({"team": "sales"});
        harness.expect("a", "Serving", |world| world.apply_as("a", "a", spec)).await;
        let job = harness.job_in("Finished").await;
        samples.replace((harness.world().object("Table", "a"), job));
    });
    let (table, job) = samples.take();
    let _kept = (compare::<Table>(&table), compare::<AlterJob>(&job));
}

/// Returns what it has allocated, so that no later measurement reuses that memory.
fn compare<K: Kind>(object: &Value) -> impl Sized + use<K> {
    // Each copy has a name of its own, as the resources of a real store do.
    let copy = || {
        let text = object.to_string().replace("\"a\"", &format!("\"{}\"", fastrand::u64(..)));
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let dictionary = Dictionary::default();
    let (compressed, cached) = measure(|| {
        let object = Received::deserialize(copy()).unwrap();
        Cached::<K>::new(object.key(), &object, &dictionary)
    });
    let (typed, decoded) = measure(|| K::deserialize(copy()).unwrap());
    println!("{COUNT} {}s: {compressed} MiB as stored, {typed} MiB typed", K::NAME);
    assert!(compressed < typed);
    (cached, decoded)
}

/// Makes `COUNT` values, and returns the MiB by which that raised the resident memory.
fn measure<T>(make: impl Fn() -> T) -> (usize, Vec<T>) {
    let before = resident_kib();
    let values = Vec::from_iter((0..COUNT).map(|_| make()));
    (resident_kib().saturating_sub(before) / 1024, values)
}

fn resident_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}
