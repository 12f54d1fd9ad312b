//! The states in which a table is stuck are found in every table, each with a cure that works.

use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};
use testbed::{Doris, Interference, until};

use super::{Warehouse, heavy_change};
use crate::{
    cli::Shell,
    cluster_repair::{checked, wait_finding, wait_finding_that_says},
    scene::{assert_says, merged},
};

const REPAIR: &str = "ADMIN REPAIR TABLE `shop`.`orders`";
const RESET: &str = "ADMIN SET TABLE";
const DOCTOR: &str = "doctor --repair-after 1s";

/// An Engine whose waits are so short that ten of them pass in two seconds.
fn hasty(changes: Value) -> Value {
    merged(json!({"timing": {"checkInterval": "100ms", "repairAfter": "200ms"}}), changes)
}

impl Warehouse {
    /// The kinds of the findings of a scan that begins now.
    fn kinds(&self) -> Vec<String> {
        let engine = checked(&self.engine);
        engine.list("findings").iter().map(|it| it["kind"].as_str().unwrap().into()).collect()
    }

    fn wait_no_findings(&self) {
        self.engine.wait("has no findings", |engine| engine.list("findings").is_empty());
    }

    /// Runs the statements with which a message ends.
    fn paste(&self, message: &str) {
        let (_, statements) = message.rsplit_once(" run ").unwrap();
        for statement in statements.split(';').filter(|it| !it.is_empty()) {
            self.doris.sql(statement.trim());
        }
    }

    fn set_state(&self, state: &str) {
        self.doris.sql(&format!(
            r#"ADMIN SET TABLE shop.orders STATUS PROPERTIES ("state" = "{state}")"#
        ));
    }

    /// Makes a table whose yearly partitions leave out the present, because a partition for another
    /// day of this year is in the way.
    fn create_orders_with_a_gap(&self) {
        let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
        let (year, month) = (today.year(), if today.month() < 7 { 11 } else { 2 });
        self.doris.sql("CREATE DATABASE IF NOT EXISTS shop");
        self.doris.sql(&format!(
            r#"CREATE TABLE shop.orders (day DATE NOT NULL, id BIGINT NOT NULL) DUPLICATE KEY (day, id)
               PARTITION BY RANGE (day) (PARTITION odd VALUES [("{year}-{month:02}-01"), ("{year}-{month:02}-02")))
               DISTRIBUTED BY HASH (id) BUCKETS 1
               PROPERTIES ("dynamic_partition.enable" = "true", "dynamic_partition.time_unit" = "YEAR",
                   "dynamic_partition.end" = "1", "dynamic_partition.prefix" = "p", "dynamic_partition.buckets" = "2")"#
        ));
    }

    /// Makes a table whose tablets each lack a replica until the result is dropped.
    fn create_orders_short_of_a_replica(&self) -> impl Sized + use<> {
        let held = self.doris.hold_repairs();
        self.doris.sql("CREATE DATABASE IF NOT EXISTS shop");
        self.doris.sql(
            r#"CREATE TABLE shop.orders (id INT NOT NULL, n INT, note VARCHAR(32), INDEX i (note) USING INVERTED)
               DUPLICATE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 1 PROPERTIES ("replication_num" = "2")"#,
        );
        self.doris.sql(r#"ALTER TABLE shop.orders SET ("replication_num" = "3")"#);
        held
    }

    fn create_others(&self, numbers: std::ops::Range<u32>) {
        for number in numbers {
            self.doris.sql(&format!(
                r#"CREATE TABLE shop.other{number} (day DATE NOT NULL, n INT) DUPLICATE KEY (day)
                   PARTITION BY RANGE (day) () DISTRIBUTED BY HASH (day) BUCKETS 1
                   PROPERTIES ("dynamic_partition.enable" = "true", "dynamic_partition.time_unit" = "YEAR",
                       "dynamic_partition.end" = "1", "dynamic_partition.prefix" = "p")"#
            ));
        }
    }
}

fn digest_in(message: &str) -> &str {
    message.trim_end().rsplit(['=', ' ']).next().unwrap()
}

#[test]
fn a_dead_backend_is_one_finding_that_explains_its_symptoms() {
    let warehouse = Warehouse::on(Doris::start_for_faults(), json!({"repair": "Cluster"}));
    let orders = warehouse.orders();
    warehouse.create_others(0..2);
    let down = warehouse.doris.stop_backend();
    let job = warehouse.job("widen", heavy_change());
    wait_finding_that_says(&warehouse.engine, "a job on table shop.orders waits for it");

    let backends = warehouse.doris.sql("SHOW BACKENDS");
    let dead = backends.iter().find(|row| row["Alive"].as_deref() == Some("false")).unwrap();
    let [id, port, since] =
        ["BackendId", "HeartbeatPort", "LastHeartbeat"].map(|it| dead[it].clone().unwrap());
    let name = format!("backend {id} (127.0.0.1:{port})");
    let outage = format!("{name} has been down since at least {since} UTC, which affects");
    assert_says(wait_finding(&warehouse.engine, "ServerDown"), &outage);
    // A real cluster can have tables of its own.
    if !warehouse.doris.is_real() {
        wait_finding_that_says(&warehouse.engine, "which affects 3 tables");
    }
    let cause = format!("because {name} is down; start it again");
    orders.wait_saying("ReplicasInSync", &cause);
    job.wait_saying("Ready", &cause);
    warehouse.wait_for_more("/statistic", 2);
    assert_eq!((warehouse.kinds(), warehouse.ran("REPAIR")), (vec!["ServerDown".into()], 0));

    drop(down);
    job.wait_phase("Finished");
    warehouse.wait_no_findings();
}

#[test]
fn a_missing_dynamic_partition_stalls_its_table_until_the_given_statements_are_run() {
    let warehouse = Warehouse::on(Doris::start(), json!({"repair": "Cluster"}));
    warehouse.create_orders_with_a_gap();
    warehouse.create_others(0..1);
    let spec = json!({
        "engineRef": {"name": "doris"},
        "database": "shop",
        "columns": [
            {"name": "day", "type": "DATE", "nullable": false},
            {"name": "id", "type": "BIGINT", "nullable": false},
        ],
        "duplicateKey": ["day", "id"],
        "partitioning": {"columns": ["day"]},
        "bucketKey": ["id"],
    });
    let orders = warehouse.apply("Table", "orders", &spec);
    let finding = wait_finding(&warehouse.engine, "PartitionMissing");
    assert_says(&finding, "table shop.orders has no partition from");
    assert_says(&finding, "Doris shows no error");
    orders.wait_for("Stalled", "PartitionMissing");
    assert_eq!(warehouse.kinds(), ["PartitionMissing"]);
    let doctor = Shell::at_doris(&warehouse).run(&format!("{DOCTOR} --fix --yes")).exits(1);
    assert_says(doctor.out, &finding);
    assert_eq!(warehouse.ran("ADD PARTITION") + warehouse.ran("dynamic_partition"), 0);

    warehouse.paste(&finding);
    warehouse.wait_no_findings();
    orders.wait_ready();
    assert_says(warehouse.show_create("orders"), r#""dynamic_partition.enable" = "true""#);
}

#[test]
fn a_table_whose_dynamic_partitions_were_just_switched_on_is_left_to_the_scheduler() {
    let warehouse = Warehouse::on(Doris::start(), hasty(json!({})));
    warehouse.doris.sql("CREATE DATABASE shop");
    warehouse.doris.sql(
        "CREATE TABLE shop.orders (day DATE NOT NULL) DUPLICATE KEY (day) \
         PARTITION BY RANGE (day) () DISTRIBUTED BY HASH (day) BUCKETS 1",
    );
    warehouse.doris.sql(
        r#"ALTER TABLE shop.orders SET ("dynamic_partition.enable" = "true", "dynamic_partition.end" = "1",
           "dynamic_partition.time_unit" = "DAY", "dynamic_partition.prefix" = "p")"#,
    );
    warehouse.wait_for_more("SHOW CREATE TABLE", 1);
    warehouse.wait_for_more("/statistic", 3);
    assert_eq!(warehouse.kinds(), [""; 0]);
}

#[test]
fn a_job_parked_on_a_missing_replica_gets_three_repairs_and_then_says_that_they_failed() {
    let warehouse = Warehouse::on(Doris::start_for_faults(), hasty(json!({})));
    let held = warehouse.create_orders_short_of_a_replica();
    warehouse.doris.sql("ALTER TABLE shop.orders MODIFY COLUMN n BIGINT");
    let tablet = warehouse.cells("SHOW TABLETS FROM shop.orders", "TabletId").remove(0);
    let finding = wait_finding(&warehouse.engine, "JobParked");
    assert_says(
        &finding,
        &format!("of table shop.orders waits for healthy replicas of tablet {tablet}"),
    );
    assert_says(&finding, &format!("run {REPAIR}; it has no Table"));
    assert_eq!(warehouse.ran(REPAIR), 0);

    warehouse.engine.edit(json!({"repair": "Cluster"}));
    assert_says(warehouse.engine.wait_event("TabletRepairRequested"), &tablet);
    assert_says(wait_finding(&warehouse.engine, "RepairFailed"), "CANCEL ALTER TABLE COLUMN");
    assert_eq!((warehouse.kinds(), warehouse.ran(REPAIR)), (vec!["RepairFailed".into()], 3));
    drop(held);
    warehouse.wait_no_findings();
}

#[test]
fn doctor_finds_a_parked_index_build_and_sends_what_it_offers() {
    let warehouse = Warehouse::for_faults();
    warehouse.kill_operator();
    let _held = warehouse.create_orders_short_of_a_replica();
    warehouse.doris.sql("BUILD INDEX i ON shop.orders");
    until("it is parked", || {
        warehouse.cells("SHOW BUILD INDEX FROM shop", "Msg") == ["table is unstable"]
    });
    let doctor = Shell::at_doris(&warehouse).run(&format!("{DOCTOR} --fix --yes")).exits(1);
    assert_says(doctor.err, REPAIR);
    assert_says(doctor.out, &format!("Sent: {REPAIR}, because index build job"));
    assert_eq!(warehouse.doris.changes(), [REPAIR]);
}

#[test]
fn a_job_that_waits_for_an_older_transaction_names_it_and_aborts_nothing() {
    let warehouse = Warehouse::on(Doris::start_for_faults(), json!({"repair": "Cluster"}));
    warehouse.orders();
    let row = r#"("2026-01-01", 1, "a", 1)"#;
    let load = warehouse.doris.begin_load("orders", "nightly", row);
    let job = warehouse.job("widen", heavy_change());
    job.wait_saying("Ready", "(label nightly, open since 20");
    let _later = warehouse.doris.begin_load("orders", "later", row);
    let finding = wait_finding(&warehouse.engine, "JobAwaitsTransactions");
    assert_says(&finding, "of table shop.orders waits for the older transaction");
    assert_says(&finding, "/api/shop/_cancel?label=nightly'");

    drop(load);
    job.wait_phase("Finished");
    warehouse.wait_no_findings();
}

#[test]
fn temporary_partitions_are_reported_once_no_load_can_be_filling_them_and_never_dropped() {
    let warehouse = Warehouse::on(Doris::start_for_faults(), hasty(json!({"repair": "Cluster"})));
    warehouse.orders();
    warehouse.wait_for_more("/statistic", 2);
    let load = warehouse.doris.begin_load("orders", "refill", r#"("2026-01-01", 1, "a", 1)"#);
    warehouse.doris.sql(
        r#"ALTER TABLE shop.orders ADD TEMPORARY PARTITION iot_temp_old VALUES LESS THAN ("2026-01-01")"#,
    );
    let job = warehouse.job("widen", heavy_change());
    job.wait_saying("Ready", "while it has temporary partition iot_temp_old");
    warehouse.wait_for_more("/statistic", 11);
    assert_eq!(warehouse.kinds(), [""; 0]);

    drop(load);
    let finding = wait_finding(&warehouse.engine, "TemporaryPartitions");
    assert_says(&finding, "while it has temporary partition iot_temp_old");
    assert_eq!(warehouse.ran("DROP"), 0);
    warehouse.paste(&finding);
    warehouse.wait_no_findings();
    job.wait_phase("Finished");
}

#[test]
fn a_state_without_a_job_is_reset_only_on_an_approval_of_that_occurrence() {
    let warehouse = Warehouse::on(Doris::start_for_faults(), hasty(json!({})));
    warehouse.orders();
    let held = warehouse.doris.hold_jobs();
    warehouse.doris.sql("ALTER TABLE shop.orders MODIFY COLUMN n BIGINT");
    warehouse.wait_for_more("RECYCLE BIN", 3);
    assert_eq!(warehouse.kinds(), [""; 0]);
    drop(held);
    until("the job ends", || warehouse.doris.state("orders") == "NORMAL");

    warehouse.set_state("ROLLUP");
    let first = wait_finding(&warehouse.engine, "Orphaned");
    assert_says(&first, "is ROLLUP with no live schema change or rollup");
    assert_eq!(warehouse.ran(RESET), 0);
    warehouse.engine.annotate("approve", digest_in(&first));
    assert_says(warehouse.engine.wait_event("StateReset"), "is ROLLUP");
    warehouse.wait_no_findings();

    // A new operator knows nothing of the first occurrence, and finds its approval still there.
    warehouse.kill_operator();
    warehouse.set_state("ROLLUP");
    warehouse.start_operator();
    let second = wait_finding(&warehouse.engine, "Orphaned");
    assert_ne!(digest_in(&second), digest_in(&first));
    assert_eq!((warehouse.ran(RESET), &*warehouse.doris.state("orders")), (1, "ROLLUP"));
}

#[test]
fn doctor_offers_to_reset_a_state_without_a_job_only_with_its_digest() {
    let warehouse = Warehouse::new();
    warehouse.kill_operator();
    warehouse.create_orders();
    warehouse.set_state("SCHEMA_CHANGE");
    let shell = Shell::at_doris(&warehouse);
    let asked = shell.run(&format!("{DOCTOR} --fix --yes --approve d0 -o json")).exits(1);
    assert!(!asked.err.contains(RESET), "{}", asked.err);
    let asked = asked.json();
    let digest = digest_in(asked["findings"][0]["detail"].as_str().unwrap());
    shell.run(&format!("{DOCTOR} --fix --yes --approve {digest}")).exits(0);
    assert_eq!((warehouse.ran(RESET), &*warehouse.doris.state("orders")), (1, "NORMAL"));
}

#[test]
fn a_state_that_keeps_coming_back_is_reset_three_times() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    for _ in 0..3 {
        warehouse.set_state("WAITING_STABLE");
        until("it is reset", || warehouse.doris.state("orders") == "NORMAL");
        // A scan wakes the Table only for a change from what the Table has last seen.
        warehouse.wait_for_more("SHOW BACKENDS", 3);
    }
    warehouse.set_state("WAITING_STABLE");
    orders.wait_for("Stalled", "RepairFailed");
    let finding = wait_finding(&warehouse.engine, "RepairFailed");
    assert_says(&finding, "3 resets have not lasted");
    assert_eq!(warehouse.ran(RESET), 3);
    warehouse.paste(&finding);
    orders.wait_ready();
}

#[test]
fn a_refused_reset_counts_as_an_attempt_and_one_that_did_not_reach_doris_does_not() {
    let warehouse = Warehouse::on(Doris::start(), hasty(json!({"repair": "Cluster"})));
    warehouse.create_orders();
    let away = warehouse.doris.fault(RESET, 0, Interference::Refuse("Failed to get master client"));
    warehouse.set_state("WAITING_STABLE");
    away.wait_for_hits(5);
    let refused = warehouse.doris.fault(RESET, 0, Interference::Refuse("injected fault"));
    drop(away);
    assert_says(wait_finding(&warehouse.engine, "RepairFailed"), "injected fault");
    assert_eq!((warehouse.kinds(), refused.hits()), (vec!["RepairFailed".into()], 3));
}

#[test]
fn a_check_that_doris_refuses_is_a_finding_and_stops_no_other() {
    let warehouse = Warehouse::on(Doris::start(), hasty(json!({})));
    let refused = warehouse.doris.fault("BUILD INDEX", 0, Interference::Refuse("injected fault"));
    warehouse.create_orders_with_a_gap();
    wait_finding(&warehouse.engine, "PartitionMissing");
    assert_says(wait_finding(&warehouse.engine, "ScanFailed"), "waiting jobs fails");
    drop(refused);
    assert_eq!(warehouse.kinds(), ["PartitionMissing"]);
}

#[test]
fn an_engine_whose_tables_cannot_be_listed_is_not_ready() {
    let warehouse = Warehouse::on(Doris::start(), hasty(json!({})));
    warehouse.doris.sql("CREATE DATABASE shop");
    warehouse.create_others(0..1);
    warehouse.engine.wait_ready();
    let refused = warehouse.doris.fault("/dbs/", 0, Interference::Refuse("injected fault"));
    warehouse.engine.wait_for("Reconciling", "ScanFailed");
    let ready = warehouse.engine.get().condition("Ready");
    assert_eq!(ready.status, "False");
    assert_says(ready.message, "injected fault");
    drop(refused);
    warehouse.engine.wait_ready();
}

#[test]
fn at_rest_no_table_without_a_table_is_read_on_its_own() {
    let warehouse = Warehouse::on(Doris::stand_in(), hasty(json!({})));
    warehouse.doris.sql("CREATE DATABASE shop");
    warehouse.create_others(0..20);
    warehouse.wait_for_more("/statistic", 3);
    let before = warehouse.doris.statements().len();
    warehouse.wait_for_more("/statistic", 3);
    let sent = warehouse.doris.statements().split_off(before);
    assert_eq!(sent.iter().find(|it| it.text.contains("other")), None);
    assert_eq!(warehouse.kinds(), [""; 0]);
}
