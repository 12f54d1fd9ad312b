//! The writes to the API server that a floor makes for each Table, beside those of the user.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    rig::{Rig, Shape},
    stopwatch::Mark,
};

pub enum Writes {
    /// One short status in each phase.
    Fewest,
    /// Every write that the operator makes, with the content that it gave a sample Table.
    Same(Box<Sample>),
}

pub struct Sample {
    metadata: Value,
    ready: Value,
    dropping: Value,
    job: Value,
}

impl Sample {
    /// Has an operator create, change and drop one Table.
    pub fn take(rig: &Rig, change: &Value) -> Self {
        let _operator = rig.operator();
        let table = rig.table("sample");
        table.create(&Shape::REPLICATED.spec("fluss"));
        let ready = table.wait_ready();
        table.edit(change.clone());
        table.wait_ready();
        let job = rig.kubernetes().jobs().remove(0);
        let versions = table.history();
        table.delete();
        rig.stopwatch.wait("sample", Mark::Gone);
        let dropping = versions.wait("it has a ledger", |it| it["status"]["ledger"].is_array());
        let [finalizers, annotations] =
            ["finalizers", "annotations"].map(|field| ready["metadata"][field].clone());
        let job = job.get();
        Self {
            metadata: json!({"finalizers": finalizers, "annotations": annotations}),
            ready: ready["status"].clone(),
            dropping: dropping["status"].clone(),
            job: json!({"spec": job["spec"], "status": job["status"]}),
        }
    }
}

impl Writes {
    pub fn for_creation(&self, rig: &Rig, name: &str) {
        if let Self::Same(sample) = self {
            rig.table(name).patch(json!({"metadata": sample.metadata}));
            rig.table(name).publish_event("Created");
        }
    }

    pub fn for_change(&self, rig: &Rig, name: &str) {
        if let Self::Same(sample) = self {
            let job = rig.kubernetes().resource("AlterJob", "default", name);
            job.create(&sample.job["spec"]);
            job.publish_event("Altered");
            job.restore_status(&sample.job["status"]);
        }
    }

    pub fn report_ready(&self, rig: &Rig, name: &str, generation: i64) {
        let mut status = match self {
            Self::Same(sample) => sample.ready.clone(),
            Self::Fewest => short_status(),
        };
        status["observedGeneration"] = generation.into();
        for condition in status["conditions"].as_array_mut().unwrap() {
            condition["observedGeneration"] = generation.into();
        }
        rig.table(name).restore_status(&status);
    }

    pub fn before_drop(&self, rig: &Rig, name: &str) {
        let table = rig.table(name);
        match self {
            Self::Same(sample) => {
                table.delete();
                table.restore_status(&sample.dropping);
                table.publish_event("Dropped");
            }
            Self::Fewest => self.report_ready(rig, name, 2),
        }
    }

    /// Has the API server remove the Table.
    pub fn remove(&self, rig: &Rig, name: &str) {
        match self {
            Self::Same(_) => rig.table(name).patch(json!({"metadata": {"finalizers": null}})),
            Self::Fewest => rig.table(name).delete(),
        }
    }
}

/// The message differs each time, since the API server skips a write that changes nothing.
fn short_status() -> Value {
    json!({"conditions": [{
        "type": "Ready",
        "status": "True",
        "reason": "Serving",
        "message": format!("written at {:?}", Instant::now()),
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]})
}
