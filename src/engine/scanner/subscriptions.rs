//! Records who wants to hear about which table, and what each of them has last seen.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{schema::TablePath, status::StatusMessage};

/// The subscribers to one engine's scans.
#[derive(Default)]
pub struct Subscriptions {
    state: Mutex<State>,
    /// Tells the scanner's task that it should plan its next scan again.
    pub(super) changed: Notify,
}

#[derive(Default)]
struct State {
    last_id: u64,
    entries: BTreeMap<u64, Entry>,
    /// The entries whose table has a bucket without a proven leader.
    pending: BTreeSet<u64>,
    /// The tables that take no writes until a person acts, as the last cluster repair found them.
    stalled: HashMap<TablePath, StatusMessage>,
}

struct Entry {
    path: TablePath,
    /// The table's index in the last scan, which most likely holds for the next.
    last_index: usize,
    wake: Box<dyn Fn() + Send>,
    /// The digest of the last check by anyone. It is `None` if that check failed.
    digest: Option<u64>,
    /// While this is set, a change wakes the subscriber only if every bucket has a proven leader.
    wakes_only_when_serving: bool,
    findings: Vec<StatusMessage>,
    awaits_restart: bool,
}

/// Keeps a table in the scans until this value is dropped.
pub struct Subscription {
    subscriptions: Arc<Subscriptions>,
    id: u64,
}

/// What a check of one table found, reduced to what decides whether its subscriber is woken.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    pub digest: u64,
    pub has_pending_leader: bool,
}

/// The subscribers whom one scan serves.
pub struct Agenda {
    /// The subscribed tables that are not in the engine's list. They are scanned after it.
    pub unlisted: Vec<TablePath>,
    pub subscribers: Vec<Subscriber>,
}

/// One subscriber, as it was when a scan began.
pub struct Subscriber {
    id: u64,
    /// The index of the subscriber's table, among the listed tables and then the unlisted.
    pub index: usize,
    pub last_digest: Option<u64>,
}

impl Fingerprint {
    pub fn of(facts: impl Hash, has_pending_leader: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        facts.hash(&mut hasher);
        Self { digest: hasher.finish(), has_pending_leader }
    }
}

impl Subscriptions {
    /// Subscribes to the table at `path`. A scan calls `wake` when it finds the table changed.
    pub fn add(
        self: &Arc<Self>,
        path: TablePath,
        wake: impl Fn() + Send + 'static,
    ) -> Subscription {
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        let entry = Entry {
            path,
            last_index: 0,
            wake: Box::new(wake),
            digest: None,
            wakes_only_when_serving: false,
            findings: Vec::new(),
            awaits_restart: false,
        };
        state.entries.insert(id, entry);
        Subscription { subscriptions: self.clone(), id }
    }

    /// Whether `subscription` is one of these, and is for `path`.
    pub fn covers(self: &Arc<Self>, subscription: &Subscription, path: &TablePath) -> bool {
        Arc::ptr_eq(self, &subscription.subscriptions)
            && self.state.lock().entries.get(&subscription.id).is_some_and(|it| it.path == *path)
    }

    /// The findings that subscribers have reported about their own tables.
    pub fn findings(&self) -> Vec<(TablePath, StatusMessage)> {
        let mut all = Vec::new();
        for Entry { path, findings, .. } in self.state.lock().entries.values() {
            all.extend(findings.iter().map(|finding| (path.clone(), finding.clone())));
        }
        all
    }

    /// The subscribed tables whose short ISRs only a restart of a server will refill.
    pub fn awaiting_restart(&self) -> HashSet<TablePath> {
        let state = self.state.lock();
        state.entries.values().filter(|it| it.awaits_restart).map(|it| it.path.clone()).collect()
    }

    /// Replaces what [`Subscription::stall`] returns, and wakes the subscribers for whom it changes.
    pub fn stall(&self, stalled: HashMap<TablePath, StatusMessage>) {
        let mut state = self.state.lock();
        if state.stalled == stalled {
            return;
        }
        for Entry { path, wake, .. } in state.entries.values() {
            if state.stalled.get(path) != stalled.get(path) {
                wake();
            }
        }
        state.stalled = stalled;
    }

    /// How many tables have a bucket without a proven leader.
    pub(super) fn pending(&self) -> usize {
        self.state.lock().pending.len()
    }

    /// Finds each subscriber's table among those that the engine has `listed`. With `only_pending`,
    /// the agenda has only the tables that wait for a leader.
    pub fn agenda(&self, listed: &[TablePath], only_pending: bool) -> Agenda {
        let state = self.state.lock();
        let entries: Vec<(&u64, &Entry)> = if only_pending {
            state.pending.iter().filter_map(|id| state.entries.get_key_value(id)).collect()
        } else {
            state.entries.iter().collect()
        };
        // The map is built only if some table is no longer at its index of the last scan.
        let mut indexes = LazyCell::new(|| listed.iter().zip(0..).collect::<HashMap<_, usize>>());
        let mut unlisted = Vec::new();
        let mut subscribers = Vec::with_capacity(entries.len());
        for (&id, Entry { path, last_index, digest, .. }) in entries {
            let index = if listed.get(*last_index) == Some(path) {
                *last_index
            } else {
                *indexes.entry(path).or_insert_with(|| {
                    unlisted.push(path.clone());
                    listed.len() + unlisted.len() - 1
                })
            };
            subscribers.push(Subscriber { id, index, last_digest: *digest });
        }
        Agenda { unlisted, subscribers }
    }

    /// Wakes the subscribers whose tables have changed. `found` gives the result for the table at
    /// an index, or `None` if its check failed.
    pub fn publish(&self, agenda: &Agenda, found: impl Fn(usize) -> Option<Fingerprint>) {
        let mut state = self.state.lock();
        for Subscriber { id, index, last_digest } in &agenda.subscribers {
            let Some(entry) = state.entries.get_mut(id) else { continue };
            entry.last_index = *index;
            // A subscriber that has made its own check during the scan may know more than the scan.
            if entry.digest != *last_digest {
                continue;
            }
            let fingerprint = found(*index);
            let digest = fingerprint.map(|it| it.digest);
            let is_serving = fingerprint.is_some_and(|it| !it.has_pending_leader);
            if entry.digest != digest && (is_serving || !entry.wakes_only_when_serving) {
                entry.digest = digest;
                (entry.wake)();
            }
        }
    }
}

impl Subscription {
    /// Records what the subscriber has read itself, so that a scan wakes it only for a later
    /// change.
    pub fn saw(&self, fingerprint: Option<Fingerprint>) {
        let mut state = self.subscriptions.state.lock();
        if !fingerprint.is_some_and(|it| it.has_pending_leader) {
            state.pending.remove(&self.id);
        } else if state.pending.insert(self.id) {
            self.subscriptions.changed.notify_one();
        }
        if let Some(entry) = state.entries.get_mut(&self.id) {
            entry.digest = fingerprint.map(|it| it.digest);
            entry.wakes_only_when_serving = false;
        }
    }

    /// Until its next check, the subscriber is woken only if every leader serves. It must have a
    /// timer of its own for any other result.
    pub fn wake_only_when_serving(&self) {
        if let Some(entry) = self.subscriptions.state.lock().entries.get_mut(&self.id) {
            entry.wakes_only_when_serving = true;
        }
    }

    /// Says why the table takes no writes, if that is a fault which only a scan of the whole cluster
    /// shows.
    pub fn stall(&self) -> Option<StatusMessage> {
        let state = self.subscriptions.state.lock();
        state.stalled.get(&state.entries.get(&self.id)?.path).cloned()
    }

    /// Replaces this table's part of [`Subscriptions::findings`].
    pub fn report(&self, findings: Vec<StatusMessage>, awaits_restart: bool) {
        if let Some(entry) = self.subscriptions.state.lock().entries.get_mut(&self.id) {
            entry.findings = findings;
            entry.awaits_restart = awaits_restart;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.subscriptions.state.lock();
        state.entries.remove(&self.id);
        state.pending.remove(&self.id);
    }
}
