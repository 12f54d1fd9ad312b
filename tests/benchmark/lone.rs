//! Times the creation of one Table: by itself, and beside a thousand Tables of another Engine.

use std::{slice, thread, time::Duration};

use serde_json::{Value, json};
use testbed::{Action, Call, When, free_port};

use crate::{
    figure,
    floor::Floor,
    rig::{Rig, Shape, names, share},
    stopwatch::Laps,
    writes::Writes,
};

const TRIALS: usize = 41;
const CROWD: usize = 1000;
/// This pause lets the followers of one table settle before the next comes.
const GAP: Duration = Duration::from_millis(100);

pub fn run() {
    let rig = Rig::new();
    let floor = Floor::new(&rig, &Writes::Fewest);
    floor.delete(&floor.create(&names("warm", 500)).1);
    let bare = |prefix| {
        let mut tables = crate::floor::Tables::new();
        let time = median(prefix, |name| {
            let (laps, table) = floor.create(name);
            tables.extend(table);
            laps
        });
        floor.delete(&tables);
        time
    };
    let ours = |prefix, spec: &Value| median(prefix, |name| rig.create(name, spec).0);
    let crowd = |prefix, spec: &Value| {
        share(&names(prefix, CROWD), |names| {
            names.iter().for_each(|it| rig.table(it).create(spec))
        });
    };
    let (on_fluss, on_doris) =
        (Shape::REPLICATED.spec("fluss"), Shape::REPLICATED.doris_spec("doris"));

    bare("first");
    let floor = bare("bare");
    let _doris = rig.add_doris("doris");
    let _operator = rig.operator();
    let alone = ours("alone", &on_fluss);
    let alone_on_doris = ours("apart", &on_doris);
    figure!("Apply to Ready, median", "{alone:.0} ms; the floor is {floor:.0} ms");

    let nobody = [format!("127.0.0.1:{}", free_port())];
    rig.apply("Engine", "dead", &json!({"fluss": {"bootstrap": nobody}}));
    crowd("dead", &Shape::REPLICATED.spec("dead"));
    figure!("Beside 1,000 of a dead Engine", "{:.0} ms", ours("living", &on_fluss));

    figure!("On Doris", "{alone_on_doris:.0} ms");
    let stall = rig.fluss().fault(When::operator().calls(Call::CreateTable), Action::Delay);
    crowd("queued", &on_fluss);
    figure!("There, beside 1,000 queued for a stalled Fluss", "{:.0} ms", ours("free", &on_doris));
    drop(stall);
    figure!(
        "There, while Fluss creates them on the same cores",
        "{:.0} ms",
        ours("busy", &on_doris)
    );
}

/// Returns the median time of a creation, in milliseconds.
fn median(prefix: &str, mut create: impl FnMut(&[String]) -> Laps) -> f64 {
    let trial = |name: &String| {
        thread::sleep(GAP);
        create(slice::from_ref(name)).0.pop().map(Duration::from_secs_f64)
    };
    1000.0 * Laps::from_iter(names(prefix, TRIALS).iter().filter_map(trial)).median()
}
