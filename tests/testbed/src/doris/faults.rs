//! The faults in force on one frontend, and the record of its statements.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Condvar, Mutex};

use crate::until;

/// What the proxy does with a statement instead of passing it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interference {
    /// Answers with error 1105 and that message.
    Refuse(&'static str),
    /// Neither delivers nor answers the statement.
    LoseRequest,
    /// Delivers the statement and withholds the reply. That counts as a hit once the server has
    /// replied.
    LoseReply,
    /// Answers with rows until the client hangs up, and then counts a hit.
    Flood,
    /// Delivers the statement when the fault ends, even if the client has gone.
    Delay,
    /// Stand-in only: the statement shows in the process list, and takes effect when the fault
    /// ends, even if the client has gone.
    Slow,
}

/// A query that reached the proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// The statement as it was sent.
    pub text: String,
    /// Whether the statement was passed on to the frontend.
    pub was_delivered: bool,
    /// Whether the frontend has replied without an error, even if that reply was lost.
    pub succeeded: bool,
}

/// A fault, which ends when this is dropped.
#[must_use]
pub struct DorisFault {
    board: Arc<Switchboard>,
    id: u64,
}

#[derive(Default)]
pub struct Switchboard {
    state: Mutex<State>,
    fault_ended: Condvar,
}

#[derive(Default)]
struct State {
    last_id: u64,
    rules: BTreeMap<u64, Rule>,
    statements: Vec<Statement>,
    /// The fault that slows the next statement from each of the proxy's ports.
    slowed: BTreeMap<u16, u64>,
}

struct Rule {
    text: String,
    skip: usize,
    what: Interference,
    hits: usize,
}

impl Statement {
    pub(super) fn is_change(&self) -> bool {
        let verb = self.text.split_whitespace().next().unwrap_or_default().to_uppercase();
        self.succeeded && !["SHOW", "DESC", "SELECT", "SET", "SYNC", "USE"].contains(&verb.as_str())
    }
}

impl Switchboard {
    pub fn add(self: &Arc<Self>, text: &str, skip: usize, what: Interference) -> DorisFault {
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.rules.insert(id, Rule { text: text.into(), skip, what, hits: 0 });
        DorisFault { board: self.clone(), id }
    }

    /// Records the statement. Returns its place in the record, and the oldest fault that applies.
    pub fn route(&self, text: &str) -> (usize, Option<(u64, Interference)>) {
        let mut state = self.state.lock();
        let mut fault = None;
        for (id, rule) in state.rules.iter_mut().filter(|(_, rule)| text.contains(&rule.text)) {
            match rule.skip {
                0 => fault = fault.or(Some((*id, rule.what))),
                _ => rule.skip -= 1,
            }
        }
        let statement = Statement { text: text.into(), was_delivered: false, succeeded: false };
        state.statements.push(statement);
        (state.statements.len() - 1, fault)
    }

    pub fn amend(&self, place: usize, change: impl FnOnce(&mut Statement)) {
        change(&mut self.state.lock().statements[place]);
    }

    pub fn count_hit(&self, fault: u64) {
        self.state.lock().rules.entry(fault).and_modify(|rule| rule.hits += 1);
    }

    /// Counts a hit, and waits for the fault to end.
    pub fn wait_until_ended(&self, fault: u64) {
        self.count_hit(fault);
        let mut state = self.state.lock();
        self.fault_ended.wait_while(&mut state, |state| state.rules.contains_key(&fault));
    }

    /// Asks the stand-in to sit the fault out before it runs the next statement from that port.
    pub fn slow_down(&self, port: u16, fault: u64) {
        self.state.lock().slowed.insert(port, fault);
    }

    pub fn take_slowdown(&self, port: u16) -> Option<u64> {
        self.state.lock().slowed.remove(&port)
    }

    pub fn statements(&self) -> Vec<Statement> {
        self.state.lock().statements.clone()
    }
}

impl DorisFault {
    /// How many statements the fault has met.
    pub fn hits(&self) -> usize {
        self.board.state.lock().rules[&self.id].hits
    }

    /// Waits until the fault has met that many statements in all.
    #[track_caller]
    pub fn wait_for_hits(&self, count: usize) {
        until(&format!("the fault has met {count} statements"), || self.hits() >= count);
    }
}

impl Drop for DorisFault {
    fn drop(&mut self) {
        self.board.state.lock().rules.remove(&self.id);
        self.board.fault_ended.notify_all();
    }
}
