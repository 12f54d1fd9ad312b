//! Each way in which a careless re-send loses rows. The operator holds back and says why, and
//! every acknowledged row survives a failover.

use serde_json::json;
use testbed::{Acks, Action, Call, Fault, Node, Resource, When, until};

use crate::{
    activation::{notices, resends},
    cluster_repair::wait_finding,
    scene::{Scene, assert_says},
};

/// A log table of one bucket with rows 0..60. Its servers are named in the order of election.
struct OneBucket {
    orders: Resource,
    id: i64,
    first: usize,
    second: usize,
    third: usize,
    scene: Scene,
}

impl OneBucket {
    fn new() -> Self {
        let scene = Scene::reporting();
        let (orders, id) = scene.filled_orders(json!({"buckets": 1, "primaryKey": null}));
        let [first, second, third] = scene.fluss().records(id)[0].replicas[..] else { panic!() };
        Self { orders, id, first, second, third, scene }
    }

    /// `first` stops after `third`, but not `second`, has copied 30 rows that only the leader
    /// acknowledged. `second` is elected, and `unaware` does not hear of it.
    fn fail_over_with_a_tail(&self, unaware: usize) -> Fault {
        let fluss = self.scene.fluss();
        let _isr_stays = fluss.fault(When::fluss().calls(Call::AdjustIsr), Action::Lose);
        let copying = When::fluss().calls(Call::Replicate(self.second)).on(self.first);
        let behind = fluss.fault(copying, Action::Lose);
        behind.wait_for_hits(1);
        fluss.client.write_to("orders", None, 60..90, Acks::Leader);
        until("the tail is copied", || fluss.log_end(self.third, self.id, 0) == Some(90));

        let lost = notices(&self.scene, unaware, Action::Lose);
        fluss.stop_server(Node::Tablet(self.first));
        lost
    }

    fn wait_in_isr(&self, server: usize) {
        let isr = || self.scene.fluss().records(self.id).remove(0).isr;
        until(&format!("server {server} is in sync"), || isr().contains(&server));
    }

    /// Writes rows 100..160, and keeps `server` in the ISR while the fault lasts. Fluss takes a
    /// follower that has been idle out of the ISR, if its check for laggards falls within a write.
    fn write_keeping_in_isr(&self, server: usize) -> Fault {
        self.wait_in_isr(server);
        let isr_stays =
            self.scene.fluss().fault(When::fluss().calls(Call::AdjustIsr), Action::Lose);
        self.scene.client().write("orders", 100..160);
        isr_stays
    }

    #[track_caller]
    fn assert_nothing_was_resent(&self) {
        assert_eq!(self.scene.fluss().requests(When::operator().calls(Call::Notify)), []);
    }

    /// Rows 0..60 and 100..160 are all there once `next` has taken over from `leader`.
    #[track_caller]
    fn assert_rows_survive(&self, leader: usize, next: usize) {
        self.wait_in_isr(next);
        self.scene.fluss().kill_server(Node::Tablet(leader));
        self.orders.wait("has failed over", |table| table.led_by(next) == 1);
        // A new leader shows a row once it knows that the ISR has it.
        self.scene.client().write("orders", 200..201);
        let read = [0..60, 100..160].map(|ids| self.scene.client().read("orders", ids));
        assert_eq!(read, [60, 60]);
    }
}

#[test]
fn a_follower_that_is_ahead_of_the_new_leaders_start_is_not_told() {
    let bucket = OneBucket::new();
    let OneBucket { scene, orders, id, second, third, .. } = &bucket;
    let lost = bucket.fail_over_with_a_tail(*third);
    scene.client().write("orders", 100..160);

    assert_says(wait_finding(&scene.engine, "FollowerAhead"), "log ends at 90, past 60");
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::Attach)), []);

    scene.start_repairing();
    scene.fluss().wait_for_looks(20);
    let held = orders.wait_saying("ReplicasInSync", "log ends at 90, past 60");
    assert_eq!(held.reason, "FollowerAhead");
    assert_says(held.message, "remove this bucket's log directory");
    bucket.assert_nothing_was_resent();

    drop(lost);
    scene.fluss().stop_server(Node::Tablet(*third));
    scene.fluss().remove_file(*third, "orders", *id, "log-0");
    scene.fluss().start_server(Node::Tablet(*third));
    bucket.assert_rows_survive(*second, *third);
}

#[test]
fn a_leader_that_is_behind_an_in_sync_follower_is_not_told() {
    let bucket = OneBucket::new();
    let OneBucket { scene, orders, second, third, .. } = &bucket;
    let lost = bucket.fail_over_with_a_tail(*second);

    scene.start_repairing();
    let message = orders.wait_for("Stalled", "FollowerAhead");
    assert_says(&message, &format!("its log ends at 60 and server {third}'s at 90"));
    assert_says(&message, &format!("restart server {second}"));
    bucket.assert_nothing_was_resent();

    drop(lost);
    scene.fluss().stop_server(Node::Tablet(*second));
    scene.fluss().start_server(Node::Tablet(*second));
    let _isr_stays = bucket.write_keeping_in_isr(*second);
    bucket.assert_rows_survive(*third, *second);
}

#[test]
fn a_leader_whose_isr_change_is_in_flight_is_not_told() {
    let bucket = OneBucket::new();
    let OneBucket { scene, orders, id, first, second, third } = &bucket;
    scene.fluss().stop_server(Node::Tablet(*second));
    orders.wait_saying("ReplicasInSync", &format!("the ISR lacks server {second}"));
    let in_flight = scene.fluss().fault(When::fluss().calls(Call::AdjustIsr), Action::Delay);
    scene.fluss().start_server(Node::Tablet(*second));
    in_flight.wait_for_hits(1);

    scene.start_repairing();
    let held = orders.wait_saying("ReplicasInSync", "if the ISR stays short");
    assert_says(held.message, "no server has missed an election");
    scene.client().write("orders", 100..160);
    bucket.assert_nothing_was_resent();

    drop(in_flight);
    scene.fluss().wait_in_sync(*id);
    bucket.wait_in_isr(*third);
    bucket.assert_rows_survive(*first, *second);
}

#[test]
fn a_record_read_before_a_server_restarted_is_not_sent_after_it() {
    let bucket = OneBucket::new();
    let OneBucket { scene, orders, first, second, third, .. } = &bucket;
    let history = orders.history();
    let lost = notices(scene, *second, Action::Lose);
    let under_way = resends(scene, *second, Action::Delay);
    scene.fluss().stop_server(Node::Tablet(*first));
    scene.start_repairing();
    history.wait("the re-send is given up", |table| table.holds_back("ResendFailed"));

    // It comes back knowing no epoch, so it would take the record that makes it leader.
    scene.fluss().kill_server(Node::Tablet(*second));
    drop(under_way);
    scene.fluss().start_server(Node::Tablet(*second));
    scene.client().write("orders", 100..160);
    bucket.wait_in_isr(*second);
    assert_says(orders.wait_event("LeaderResent"), "to 1 follower");
    for version in history.through(&orders.wait_ready()) {
        assert_ne!(version.condition("Ready").reason, "SecondLeader");
        assert_eq!(version.led_by(*second), 0);
    }

    drop(lost);
    bucket.assert_rows_survive(*third, *second);
}

#[test]
fn a_notice_that_is_only_delayed_is_not_overtaken() {
    let bucket = OneBucket::new();
    let OneBucket { scene, orders, first, second, third, .. } = &bucket;
    scene.engine.edit(json!({"repair": "Managed", "timing": {"repairAfter": "1h"}}));
    let delayed = notices(scene, *second, Action::Delay);
    scene.fluss().stop_server(Node::Tablet(*first));
    orders.wait_saying("Ready", "its NotifyLeaderAndIsr may only be delayed");
    scene.fluss().wait_for_looks(10);

    drop(delayed);
    orders.wait_ready();
    let _isr_stays = bucket.write_keeping_in_isr(*third);
    bucket.assert_nothing_was_resent();
    bucket.assert_rows_survive(*second, *third);
}

#[test]
fn a_follower_copies_nothing_from_a_deposed_leader_once_its_log_is_read_even_across_a_crash() {
    let bucket = OneBucket::new();
    let OneBucket { scene, id, first, second, third, .. } = &bucket;
    let fluss = scene.fluss();
    // No server learns that the leader has gone, so clients go on writing to it.
    let stale = fluss.fault(When::fluss().calls(Call::UpdateMetadata), Action::Lose);
    let lost = notices(scene, *third, Action::Lose);
    fluss.end_session(*first);
    lost.wait_for_hits(1);
    let withheld = resends(scene, *third, Action::Lose);
    scene.start_repairing();
    withheld.wait_for_hits(1);
    scene.kill_operator();

    scene.client().write_to("orders", None, 60..65, Acks::Leader);
    assert_eq!(fluss.log_end(*first, *id, 0), Some(65));
    drop((withheld, stale));
    scene.start_operator();
    assert_says(bucket.orders.wait_event("LeaderResent"), "1 follower");
    assert_eq!(fluss.log_end(*third, *id, 0), Some(60));

    drop(lost);
    fluss.stop_server(Node::Tablet(*first));
    // A new coordinator tells the servers, and through them the clients, who leads.
    fluss.stop_server(Node::Coordinator);
    fluss.start_server(Node::Coordinator);
    let _isr_stays = bucket.write_keeping_in_isr(*third);
    bucket.assert_rows_survive(*second, *third);
}
