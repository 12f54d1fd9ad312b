//! The changes that Fluss can make, and those that it cannot.

use serde_json::{Value, json};
use testbed::{Action, Call, When};

use crate::{
    activation::notices,
    cli::assert_round_trip,
    scene::{Scene, assert_says},
};

fn with_columns(extra: &[Value]) -> Value {
    let base = [json!({"name": "id", "type": "BIGINT"}), json!({"name": "note", "type": "STRING"})];
    json!({"columns": ([&base, extra].concat())})
}

fn coupon() -> Value {
    json!({"name": "coupon", "type": "STRING", "comment": "code"})
}

#[test]
fn a_column_added_by_an_edit_is_written_and_read_and_stays_after_a_revert() {
    let scene = Scene::managed();
    let (orders, _) = scene.filled_orders(json!({}));
    orders.edit(with_columns(&[
        coupon(),
        json!({"name": "extra", "type": "ROW<a INT, b ROW<c DATE>>"}),
    ]));
    assert_eq!(orders.wait_ready().condition("Drifted").reason, "MatchesSpec");
    scene.client().write("orders", 100..160);
    assert_eq!(scene.client().read_column("orders", "coupon", 0..160), 60);
    assert_eq!(scene.client().read("orders", 0..160), 120);

    orders.edit(with_columns(&[]));
    assert_says(orders.wait_ready().condition("Drifted").message, "coupon");
    assert_eq!(scene.client().read_column("orders", "coupon", 0..160), 60);
}

#[test]
fn properties_are_set_and_unset_and_a_lake_needs_a_cluster_that_has_one() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"properties": {"team": "a", "old": "x"}}));
    orders.wait_ready();
    let set = json!({"team": "b", "old": null, "table.log.tiered.local-segments": 5});
    orders.edit(json!({"properties": set, "unsetProperties": ["old"]}));
    orders.wait_ready();
    let live = scene.client().table("orders").descriptor;
    assert_eq!(
        (&live["custom_properties"]["team"], &live["custom_properties"]["old"]),
        (&json!("b"), &Value::Null)
    );
    assert_eq!(live["properties"]["table.log.tiered.local-segments"], "5");

    // This cluster has no lake.
    orders.edit(json!({"properties": {"table.datalake.enabled": true}}));
    assert_says(orders.wait_for("Stalled", "SpecDiffers"), "the cluster had no lake");
    orders.edit(
        json!({"properties": {"table.datalake.enabled": null, "table.datalake.freshness": "1min"}}),
    );
    if testbed::Fluss::is_0_9() {
        orders.wait_ready();
    } else {
        orders.wait_saying("Stalled", "table.datalake.freshness on a table that was created");
    }
}

#[test]
fn computed_columns_and_the_watermark_are_kept_where_flink_looks() {
    let scene = Scene::managed();
    let computed = |name: &str| json!({"name": name, "expression": format!("{name}(id)")});
    let flink = || {
        let mut properties = scene.client().table("orders").descriptor["custom_properties"].take();
        properties.as_object_mut().unwrap().retain(|key, _| key.starts_with("schema."));
        properties
    };
    let mut spec = with_columns(&[computed("a"), computed("b")]);
    spec["watermark"] = json!({"column": "b", "expression": "b - INTERVAL '5' SECOND"});
    let orders = scene.table("orders", spec);
    assert_eq!(orders.wait_ready().condition("Drifted").reason, "MatchesSpec");
    assert_eq!(
        (&flink()["schema.2.name"], &flink()["schema.3.expr"]),
        (&json!("a"), &json!("b(id)"))
    );

    orders.edit(with_columns(&[json!({"name": "a", "absent": true}), computed("b")]));
    orders.wait_ready();
    let expected = json!({
        "schema.2.name": "b",
        "schema.2.expr": "b(id)",
        "schema.watermark.0.rowtime": "b",
        "schema.watermark.0.strategy.expr": "b - INTERVAL '5' SECOND",
    });
    assert_eq!(flink(), expected);
    assert_round_trip(&scene, "fluss");
}

#[test]
fn what_fluss_cannot_do_is_refused_before_anything_is_sent() {
    let scene = Scene::managed();
    scene.table("orders", json!({})).wait_ready();
    let sent = scene.fluss().operator_changes();
    let cases = [
        (json!({"addColumn": {"name": "__offset", "type": "BIGINT"}}), "reserves this name"),
        (json!({"addColumn": {"name": "x", "type": "INT", "nullable": false}}), "NOT NULL"),
        (json!({"dropColumn": {"name": "coupon"}}), "cannot drop a column"),
        (json!({"setProperties": {"table.kv.format": "INDEXED"}}), "cannot change table.kv.format"),
        (json!({"setProperties": {"tablekeeper.dev/owner": "me"}}), "owner marker"),
        (json!({"addIndex": {"name": "i", "columns": ["id"]}}), "indexes"),
        (json!({"truncate": {}}), "cannot truncate"),
    ];
    for (number, (change, cause)) in cases.into_iter().enumerate() {
        let job = scene.job(&format!("job-{number}"), json!([{"addColumn": coupon()}, change]));
        assert_says(job.wait_for("Stalled", "Impossible"), cause);
    }
    assert_eq!(scene.fluss().operator_changes(), sent);
}

#[test]
fn a_job_waits_while_leaders_are_pending_and_can_be_cancelled_there() {
    let scene = Scene::reporting();
    let _lost = notices(&scene, 1, Action::Lose);
    let orders = scene.table("orders", json!({}));
    orders.wait_held("RepairDisabled");
    let [first, second] = ["first", "second"]
        .map(|name| scene.job(name, json!([{"addColumn": {"name": name, "type": "STRING"}}])));
    assert_says(
        first.wait_phase("WaitingStable").condition("Ready").message,
        "a proven leader of 1 bucket",
    );
    orders.wait("mirrors it", |table| table["status"]["state"] == "WaitingStable");
    first.edit(json!({"cancel": true}));
    first.wait_phase("Cancelled");
    second.wait_phase("WaitingStable");

    scene.start_repairing();
    second.wait_phase("Finished");
    assert_eq!(scene.client().table("orders").columns[2..], ["second STRING"]);
    orders
        .wait("is normal again", |table| table.is("Ready") && table["status"]["state"] == "Normal");
}

#[test]
fn another_client_that_adds_the_same_column_first_fails_nothing() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({}));
    orders.wait_ready();
    let under_way = scene.fluss().fault(When::operator().calls(Call::OtherDdl), Action::Delay);
    orders.edit(with_columns(&[json!({"name": "coupon", "type": "STRING"})]));
    under_way.wait_for_hits(1);
    scene.client().add_column("orders", "theirs");
    scene.client().add_column("orders", "coupon");
    drop(under_way);
    assert_says(orders.wait_ready().condition("Drifted").message, "theirs");
    scene.kubernetes().jobs()[0].wait_phase("Finished");
}

#[test]
fn drift_is_corrected_once_and_a_client_that_insists_is_not_fought() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"properties": {"team": "ours"}}));
    orders.wait_ready();
    let team = || scene.client().table("orders").descriptor["custom_properties"]["team"].take();
    scene.client().set_property("orders", "team", "theirs");
    testbed::until("the drift is corrected", || team() == "ours");
    scene.kubernetes().jobs()[0].wait_phase("Finished");

    scene.client().set_property("orders", "team", "theirs");
    orders.wait_for("Stalled", "PlanRepeats");
    scene.fluss().wait_for_looks(6);
    assert_eq!(team(), "theirs");

    scene.kubernetes().jobs()[0].delete();
    orders.wait_ready();
    assert_eq!(team(), "ours");
}
