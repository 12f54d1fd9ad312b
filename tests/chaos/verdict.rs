//! Checks what must hold once the faults have stopped. A failure panics, which keeps the logs.

use testbed::{Call, Fluss, Node, Object, Resource, TestEnv, When};

use crate::{
    say,
    users::{Rows, Users},
};

pub fn pass(test_env: &TestEnv, users: &mut Users, rows: &Rows) {
    let fluss = test_env.fluss();
    users.wait_for_deletions();
    // This table gets the highest id, so every lower id that is not live belongs to a dropped
    // table.
    users.create("last");
    let ids =
        Vec::from_iter(users.specs.keys().map(|name| (*name, ready(fluss, &users.table(name)))));
    say(format!("All {} Tables are Ready", ids.len()));

    let engine = users.engine().wait("has no move open", |engine| {
        engine.is("Ready")
            && ["Drained", "Rebalanced"].iter().all(|kind| engine.condition(kind).status != "False")
    });
    let rebalances = fluss.requests(When::operator().calls(Call::Rebalance)).len();
    say(format!(
        "Tablekeeper started {rebalances} rebalances, and its findings are {}",
        engine["status"]["findingCounts"]
    ));

    let resends = fluss.requests(When::operator().calls(Call::Notify));
    let stop_replicas = fluss.requests(When::operator().calls(Call::StopReplica));
    say(format!(
        "Tablekeeper sent {} NotifyLeaderAndIsr and {} StopReplica requests",
        resends.len(),
        stop_replicas.len()
    ));
    let control = [Call::Notify, Call::Attach, Call::StopReplica, Call::Halt, Call::EpochProbe];
    let control = control.map(|call| fluss.requests(When::operator().calls(call))).concat();
    let has_rows = |(_, id): &(_, i64)| rows.get(id).is_some_and(|rows| !rows.is_empty());
    assert!(ids.iter().any(has_rows), "no live table has a row, so the run shows nothing");
    assert!(!resends.is_empty() || !stop_replicas.is_empty(), "the run was too short for a repair");
    let mut ours = Vec::new();
    for (name, id) in &ids {
        let Some(rows) = rows.get(id) else { continue };
        let lost = rows.len() - fluss.client.read_these(name, rows);
        say(format!("Table {name} (id {id}) has lost {lost} of {} acknowledged rows", rows.len()));
        let was_repaired = control.iter().flat_map(|it| &it.buckets).any(|(table, _)| table == id);
        match (lost, was_repaired) {
            (0, _) => {}
            (_, false) => say("That is Fluss's own fault: Tablekeeper sent it no control call"),
            (_, true) => ours.push(format!("{name} has lost rows, and was repaired")),
        }
    }

    for (name, id) in &ids {
        for (bucket, record) in fluss.records(*id).iter().enumerate() {
            let has_log =
                |server: &usize| fluss.files(*server, *id).contains(&format!("log-{bucket}"));
            let unassigned = Fluss::SERVERS.into_iter().filter(|it| !record.replicas.contains(it));
            ours.extend(unassigned.filter(has_log).map(|server| {
                format!("server {server} has log-{bucket} of {name}, which has moved away")
            }));
        }
    }
    let highest = ids.iter().map(|(_, id)| *id).max().unwrap();
    let dead = Vec::from_iter((0..highest).filter(|id| ids.iter().all(|(_, live)| live != id)));
    let mut stores = 0;
    for (id, server) in dead.iter().flat_map(|id| Fluss::SERVERS.map(|server| (*id, server))) {
        for file in fluss.files(server, id) {
            if file.starts_with("kv-") {
                stores += 1;
            } else {
                ours.push(format!("server {server} has {file} of dropped table {id}"));
            }
        }
    }
    say(format!("Of {} dropped tables, Fluss has forgotten {stores} kv directories", dead.len()));
    assert_eq!(ours, [""; 0]);
    say("No row is lost through a repair, and no log of a dropped table or a moved bucket is left");
}

/// Waits until the Table is Ready, and returns its table's id. If the status asks a person to
/// restart a server, this restarts it.
fn ready(fluss: &Fluss, table: &Resource) -> i64 {
    for _ in 0..4 {
        let settled = table.wait("Ready or Stalled", |it| it.is("Ready") || it.is("Stalled"));
        if settled.is("Ready") {
            return settled.table_id();
        }
        let server = Node::Tablet(named_server(&settled));
        say(format!("A person restarts {server}, since {}", settled.condition("Stalled").message));
        fluss.stop_server(server);
        fluss.start_server(server);
        table.wait("has moved on", |it| it.condition("Stalled") != settled.condition("Stalled"));
    }
    table.wait_ready().table_id()
}

fn named_server(table: &Object) -> usize {
    let message = table.condition("Stalled").message;
    let is_named = |id: &usize| message.contains(&format!("restart server {id}"));
    let idle = || table.list("pendingLeaders").first()?["server"].as_u64().map(|id| id as usize);
    let idle = idle().filter(|_| table.condition("Stalled").reason == "NeedsRestart");
    Fluss::SERVERS.into_iter().find(is_named).or(idle).expect(&message)
}
