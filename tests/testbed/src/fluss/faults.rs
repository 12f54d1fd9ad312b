//! The faults in force on one cluster, and the record of its requests.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::{Call, Node, Request, Sender};
use crate::until;

/// Picks out requests.
#[derive(Clone, Debug)]
pub struct When {
    from: Sender,
    to: Option<Node>,
    call: Option<Call>,
    only_once: bool,
}

/// What a proxy does with a request instead of passing it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Tells the sender that the network failed. The connection's other requests go through.
    Lose,
    /// Closes the connection.
    Cut,
    /// Never answers.
    Swallow,
    /// Answers a control call with a storage error for each bucket.
    FailBuckets,
    /// Answers a control call with success.
    Feign,
    /// Passes it on when the fault ends. The connection's later requests wait behind it.
    Delay,
    /// The same, for a set time.
    Stall(Duration),
}

/// A fault, which ends when this is dropped.
#[must_use]
pub struct Fault {
    board: Arc<Switchboard>,
    id: u64,
}

#[derive(Default)]
pub struct Switchboard {
    state: Mutex<State>,
    fault_ended: Condvar,
    poses_as_newer: AtomicBool,
}

#[derive(Default)]
struct State {
    last_id: u64,
    rules: BTreeMap<u64, Rule>,
    requests: Vec<Request>,
    refusals: usize,
}

struct Rule {
    when: When,
    action: Action,
    hits: usize,
}

impl When {
    /// Requests by the coordinator or a tablet server.
    pub fn fluss() -> Self {
        Self { from: Sender::Fluss, to: None, call: None, only_once: false }
    }

    /// Requests by Tablekeeper.
    pub fn operator() -> Self {
        Self { from: Sender::Operator, ..Self::fluss() }
    }

    /// Only that call.
    pub fn calls(self, call: Call) -> Self {
        Self { call: Some(call), ..self }
    }

    /// Only to that tablet server.
    pub fn on(self, server: usize) -> Self {
        Self { to: Some(Node::Tablet(server)), ..self }
    }

    /// Only the first that matches.
    pub fn once(self) -> Self {
        Self { only_once: true, ..self }
    }

    fn matches(&self, request: &Request) -> bool {
        self.from == request.from
            && self.to.is_none_or(|to| to == request.to)
            && self.call.is_none_or(|call| call == request.call)
    }
}

impl Switchboard {
    pub fn reset(&self) {
        let mut state = self.state.lock();
        (state.requests, state.refusals) = Default::default();
        self.poses_as_newer.store(false, Ordering::Relaxed);
    }

    pub fn add(self: &Arc<Self>, when: When, action: Action) -> Fault {
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.rules.insert(id, Rule { when, action, hits: 0 });
        Fault { board: self.clone(), id }
    }

    /// Records the request, and gives the oldest matching fault's action. A delay is sat out here.
    pub fn route(&self, request: Request) -> Option<Action> {
        let mut state = self.state.lock();
        let rule = state.rules.iter_mut().find(|(_, rule)| {
            rule.when.matches(&request) && !(rule.when.only_once && rule.hits > 0)
        });
        let hit = rule.map(|(id, rule)| {
            rule.hits += 1;
            (*id, rule.action)
        });
        if !matches!(request.call, Call::Replicate(_) | Call::Rows) {
            state.requests.push(request);
        }
        if let Some((id, Action::Delay)) = hit {
            self.fault_ended.wait_while(&mut state, |state| state.rules.contains_key(&id));
        }
        hit.map(|(_, action)| action)
    }

    pub fn requests(&self, when: &When) -> Vec<Request> {
        self.state.lock().requests.iter().filter(|request| when.matches(request)).cloned().collect()
    }

    pub fn count_refusal(&self) {
        self.state.lock().refusals += 1;
    }

    pub fn refusals(&self) -> usize {
        self.state.lock().refusals
    }

    pub fn pose_as_newer_release(&self) {
        self.poses_as_newer.store(true, Ordering::Relaxed);
    }

    pub fn poses_as_newer_release(&self) -> bool {
        self.poses_as_newer.load(Ordering::Relaxed)
    }
}

impl Fault {
    /// How many requests it has met.
    pub fn hits(&self) -> usize {
        self.board.state.lock().rules[&self.id].hits
    }

    /// Waits until it has met that many requests in all.
    #[track_caller]
    pub fn wait_for_hits(&self, count: usize) {
        until(&format!("the fault has met {count} requests"), || self.hits() >= count);
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.board.state.lock().rules.remove(&self.id);
        self.board.fault_ended.notify_all();
    }
}
