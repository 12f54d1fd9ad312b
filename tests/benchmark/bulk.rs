//! Times the creation, change and deletion of a thousand Tables. The floor, which is the same work
//! with no operator, is measured before and after, since Fluss warms up as it goes.

use serde_json::json;

use crate::{
    figure,
    floor::Floor,
    plot,
    rig::{Rig, Shape, names},
    stopwatch::Mark,
};

const COUNT: usize = 1000;

pub fn run() {
    let rig = Rig::new();
    let bare = |prefix| {
        // Fluss closes a connection that has been idle for ten minutes.
        let floor = Floor::new(&rig);
        let (created, tables) = floor.create(&names(prefix, COUNT));
        [created, floor.delete(&tables)]
    };
    bare("warm");
    let before = bare("before");

    let operator = rig.operator();
    let names = names("table", COUNT);
    let (created, unnoticed) = rig.create(&names, &Shape::REPLICATED.spec("fluss"));
    let after_creation = operator.usage();
    let writes = rig.writes();
    let resends = rig.resends();
    let change = json!({"properties": {"team": "orders"}});
    let changed = rig.time(&names, Mark::Ready(2), |table| table.edit(change.clone()));
    let after_change = operator.usage();
    let deleted = rig.time(&names, Mark::Gone, |table| table.delete());
    let end = operator.usage();
    drop(operator);
    let after = bare("after");

    let ours = [created, deleted];
    for (phase, what) in ["Apply to all Ready", "Delete to all proven gone"].iter().enumerate() {
        let [before, ours, after] = [&before, &ours, &after].map(|laps| laps[phase].last());
        let ratio = 2.0 * ours / (before + after);
        figure!(what, "{ours:.1} s, {ratio:.2} times the floor ({before:.1} s and {after:.1} s)");
    }
    figure!("Change to all Ready", "{:.1} s", changed.last());
    figure!("Never noticed by Fluss, and Ready after", "{:.1?} s", unnoticed.0);
    let [first, second, all] = [after_creation, after_change, end].map(|it| it.cpu.as_secs_f64());
    let (change, delete) = (second - first, all - second);
    figure!(
        "Operator CPU",
        "{all:.1} s: {first:.1} to create, {change:.1} to change, {delete:.1} to delete"
    );
    let (first, all) = (after_creation.peak_memory, end.peak_memory);
    figure!("Peak memory", "{first:.1} MiB once created, {all:.1} MiB with an AlterJob for each");
    figure!("Writes to a Table for its creation", "{:.2}", writes as f64 / COUNT as f64);
    figure!("Re-sends in the creation", "{resends}");
    figure!("Re-sends in all", "{}", rig.resends());
    figure!("Plot", "{}", plot::progress(&ours, [&before, &after]).unwrap().display());
}
