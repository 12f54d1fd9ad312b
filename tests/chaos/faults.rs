//! Injects the faults of a chaos run. One process is killed at a time, often while one server's
//! requests are being lost.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use fastrand::Rng;
use testbed::{Action, Call, Fault, Node, Operator, TestEnv, When};

use crate::{say, users::Users};

pub struct Faults<'a> {
    test_env: &'a TestEnv,
    rng: Rng,
    operator: Option<Operator>,
    pub counts: BTreeMap<&'static str, usize>,
}

impl<'a> Faults<'a> {
    pub fn new(test_env: &'a TestEnv, rng: Rng) -> Self {
        Self {
            test_env,
            rng,
            operator: Some(test_env.another_operator(&[])),
            counts: BTreeMap::new(),
        }
    }

    /// Injects one round of faults. Every process is running again when this returns.
    pub fn inject(&mut self, users: &mut Users) {
        let test_env = self.test_env;
        let fluss = self.test_env.fluss();
        let losses = self.lose_requests();
        if self.rng.u8(..3) == 0 {
            users.ask_for_move();
            self.pass_time(None);
        }
        match self.rng.u8(..9) {
            0..3 => {
                let server = Node::Tablet(self.rng.usize(..3));
                self.without("tablet server", server, users);
            }
            3 => self.without("coordinator", Node::Coordinator, users),
            4 => {
                self.note("ZooKeeper", "ZooKeeper is killed".into());
                fluss.without_zookeeper(|| self.pass_time(Some(users)));
            }
            5 => {
                users.act();
                self.note("API server", "the API server is killed".into());
                test_env.kubernetes().without_api_server(|| self.pass_time(None));
            }
            6 => {
                users.act();
                sleep(Duration::from_millis(self.rng.u64(..300)));
                self.note("operator", "the operator is killed".into());
                self.operator = None;
                self.pass_time(Some(users));
            }
            _ => {}
        }
        self.keep_operator_running();
        self.pass_time(Some(users));
        let lost: usize = losses.iter().map(Fault::hits).sum();
        *self.counts.entry("lost requests").or_default() += lost;
        drop(losses);
        self.pass_time(None);
        self.keep_operator_running();
    }

    fn lose_requests(&mut self) -> Vec<Fault> {
        let server = self.rng.usize(..3);
        let fluss = self.test_env.fluss();
        let coordinators = |call| fluss.fault(When::fluss().calls(call).on(server), Action::Lose);
        let (whose, faults) = match self.rng.u8(..6) {
            0..3 => {
                ("coordinator", vec![coordinators(Call::Notify), coordinators(Call::StopReplica)])
            }
            3 => ("operator", vec![fluss.fault(When::operator().on(server), Action::Cut)]),
            _ => return Vec::new(),
        };
        say(format!("the {whose}'s requests to server {server} are lost for a time"));
        faults
    }

    fn without(&mut self, kind: &'static str, node: Node, users: &mut Users) {
        // Fluss itself can lose rows when such a server is killed, as docs/cluster.md describes.
        if matches!(node, Node::Tablet(server) if users.has_only_copy(server)) {
            self.note(kind, format!("{node} is stopped, since it is all that is left of an ISR"));
            self.test_env.fluss().stop_server(node);
        } else {
            self.note(kind, format!("{node} is killed"));
            self.test_env.fluss().kill_server(node);
        }
        self.pass_time(Some(users));
        self.test_env.fluss().start_server(node);
    }

    /// Restarts the operator as the kubelet would, since it exits when it cannot renew its Lease.
    fn keep_operator_running(&mut self) {
        if self.operator.as_mut().is_none_or(Operator::has_exited) {
            self.operator = Some(self.test_env.another_operator(&[]));
        }
    }

    fn pass_time(&mut self, mut users: Option<&mut Users>) {
        for _ in 0..self.rng.u8(1..4) {
            users.iter_mut().for_each(|users| users.act());
            sleep(Duration::from_millis(self.rng.u64(..6000)));
        }
    }

    fn note(&mut self, victim: &'static str, what: String) {
        say(what);
        *self.counts.entry(victim).or_default() += 1;
    }
}
