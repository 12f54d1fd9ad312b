//! The steps that the tests with a fixed script share.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    harness::{Harness, play},
    store::{condition, text},
    world::World,
};

/// With no fault, everything that one action starts is over within this time.
pub const SETTLED: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Fluss,
    Doris,
}

/// Runs `script` with an operator, an Engine and the Table `b`, once all is quiet.
pub fn on(product: Product, script: impl AsyncFnOnce(&mut Harness)) {
    let run = play(0, async |harness| {
        harness.world().is_doris = product == Product::Doris;
        harness.world().apply_engine(json!({}));
        harness.world().apply_first_spec("b");
        harness.start_operator();
        // The script begins between two scans, which could otherwise catch its action half done.
        harness.pass(SETTLED + Duration::from_secs(2)).await;
        script(harness).await;
    });
    run.must_pass();
}

pub fn count(calls: &[String], start: &str) -> usize {
    calls.iter().filter(|call| call.starts_with(start)).count()
}

impl Harness {
    /// Returns the operator's calls between `action` and the time when all is quiet again.
    pub async fn calls_after(&mut self, action: impl FnOnce(&mut World)) -> Vec<String> {
        self.world().calls.clear();
        action(&mut self.world());
        self.pass(SETTLED).await;
        self.world().calls.clone()
    }

    /// Lets the operator settle after `action`, and checks the reason that `table` then gives.
    pub async fn expect(&mut self, table: &str, reason: &str, action: impl FnOnce(&mut World)) {
        self.calls_after(action).await;
        assert_eq!(self.world().reason(table), reason);
    }
}

impl World {
    /// Returns the reason of a Table's condition Ready. It is empty if there is no such Table.
    pub fn reason(&self, table: &str) -> String {
        text(&condition(&self.object("Table", table), "Ready")["reason"]).into()
    }

    /// Returns how many Events with that reason there have been.
    pub fn events(&self, reason: &str) -> usize {
        self.audit.counts.get(reason).copied().unwrap_or_default()
    }

    /// Applies the first spec of `table` with these changes, as the Table `resource`.
    pub fn apply_as(&mut self, resource: &str, table: &str, changes: Value) {
        let mut spec = self.first_spec(table);
        json_patch::merge(&mut spec, &changes);
        self.apply("Table", resource, spec);
    }

    /// Applies the Tables `t0`, `t1` and so on.
    pub fn apply_many(&mut self, count: usize, changes: Value) {
        for name in (0..count).map(|number| format!("t{number}")) {
            self.apply_as(&name, &name, changes.clone());
        }
    }
}
