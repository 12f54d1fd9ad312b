//! Times the creation, change and deletion of a thousand Tables. The floor, which is the same work
//! with no operator, is measured before and after, since Fluss warms up as it goes. A second floor
//! makes all the writes that the operator makes.

use serde_json::{Value, json};

use crate::{
    figure,
    floor::Floor,
    plot,
    rig::{Rig, Shape, names},
    stopwatch::{Laps, Mark},
    writes::{Sample, Writes},
};

const COUNT: usize = 1000;
const PHASES: [&str; 3] =
    ["Apply to all Ready", "Change to all Ready", "Delete to all proven gone"];
const PROPERTY: (&str, &str) = ("team", "orders");

pub fn run() {
    let rig = Rig::new();
    let bare = |prefix: &str, writes: &Writes| {
        // Fluss closes a connection that has been idle for ten minutes.
        let floor = Floor::new(&rig, writes);
        let (created, tables) = rig.profile(&format!("floor {prefix}, create"), None, || {
            floor.create(&names(prefix, COUNT))
        });
        let changed = rig
            .profile(&format!("floor {prefix}, change"), None, || floor.change(&tables, PROPERTY));
        let deleted =
            rig.profile(&format!("floor {prefix}, delete"), None, || floor.delete(&tables));
        [created, changed, deleted]
    };
    let change = json!({"properties": {PROPERTY.0: PROPERTY.1}});
    let sample = Sample::take(&rig, &change);
    // Fluss takes some thousands of tables to be compiled, and a cold floor would flatter the operator.
    for prefix in ["cold", "warm"] {
        bare(prefix, &Writes::Fewest);
    }
    let before = bare("before", &Writes::Fewest);
    let ours = with_operator(&rig, &change);
    let same = bare("same", &Writes::Same(sample.into()));
    let after = bare("after", &Writes::Fewest);

    for (phase, what) in PHASES.iter().enumerate() {
        let [before, ours, same, after] =
            [&before, &ours, &same, &after].map(|laps| laps[phase].last());
        let [ours, same] = [ours, same].map(|time| {
            format!("{time:.1} s, {:.2} times the floor", 2.0 * time / (before + after))
        });
        figure!(what, "{ours} ({before:.1} s and {after:.1} s)");
        figure!("  with the same writes and no operator", "{same}");
    }
    figure!("Plot", "{}", plot::progress(&ours, [&before, &after]).unwrap().display());
}

fn with_operator(rig: &Rig, change: &Value) -> [Laps; 3] {
    let operator = rig.operator();
    let names = names("table", COUNT);
    let spec = Shape::REPLICATED.spec("fluss");
    let (created, unnoticed) = rig.profile("create", Some(&operator), || rig.create(&names, &spec));
    figure!("Never noticed by Fluss, and Ready after", "{:.1?} s", unnoticed.0);
    figure!("Writes to a Table for its creation", "{:.2}", rig.writes() as f64 / COUNT as f64);
    figure!("Re-sends in the creation", "{}", rig.resends());
    figure!("Peak memory", "{:.1} MiB", operator.usage().peak_memory);

    let changed = rig.profile("change", Some(&operator), || {
        rig.time(&names, Mark::Ready(2), |table| table.edit(change.clone()))
    });
    let deleted = rig.profile("delete", Some(&operator), || {
        rig.time(&names, Mark::Gone, |table| table.delete())
    });
    figure!("Re-sends in all", "{}", rig.resends());
    figure!("Peak memory with an AlterJob for each", "{:.1} MiB", operator.usage().peak_memory);
    [created, changed, deleted]
}
