//! The resources of one kind, as the watches and our own writes have shown them.
//!
//! The reply to each write goes into the store at once. So a reconcile always sees what the last
//! one wrote, and the watch's echo of that write is no news and wakes nobody.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use kube::{Client, api::ObjectMeta};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::{
    cached::{Cached, Dictionary},
    client,
    error::KubeError,
    key::Key,
    kind::Kind,
    received::Received,
};

/// The index term of the resources that do not decode. No kind has an empty term of its own.
const UNREADABLE: &str = "";

/// Each request that is under way takes a connection, and more would only wait in the API server.
const REQUESTS_AT_ONCE: usize = 16;

pub struct Store<K: Kind> {
    /// The namespaces that are watched. If it is empty, all of them are.
    namespaces: Vec<String>,
    state: Mutex<State<K>>,
    dictionary: Dictionary,
    listener: Listener<K>,
    listed: Notify,
    requests: Semaphore,
}

type Listener<K> = Box<dyn Fn(&Cached<K>, Difference) + Send + Sync>;

/// What someone else has changed in a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    /// Only the status has changed, or metadata that asks for nothing.
    Status,
    /// The resource was created, edited, annotated or deleted.
    Request,
}

struct State<K: Kind> {
    entries: BTreeMap<Key, Entry<K>>,
    index: BTreeSet<(String, Key)>,
    writes: HashMap<Key, Write<K>>,
    /// The progress of each watch, by its namespace.
    watches: HashMap<Option<String>, WatchProgress>,
    /// Counts the updates, so that a list can tell what has changed since it began.
    updates: u64,
}

struct Entry<K: Kind> {
    object: Arc<Cached<K>>,
    updated: u64,
    /// We have deleted the resource, and the watch is yet to say so.
    is_hidden: bool,
}

/// A write of ours that has had no reply yet. Its echo may come first, so news is held back.
struct Write<K: Kind> {
    news: Option<(Arc<Cached<K>>, Difference)>,
}

#[derive(Default)]
struct WatchProgress {
    has_listed: bool,
    /// The newest version that the watch has delivered.
    delivered: u64,
    /// The newest version that any other call has shown.
    known: u64,
    /// Since when the watch has been behind without delivering anything.
    behind_since: Option<Instant>,
}

/// Marks the start of a list.
pub struct ListStart(u64);

impl<K: Kind> Store<K> {
    /// `listener` hears of every change that is not one of our own writes.
    pub fn new(
        namespaces: &[String],
        listener: impl Fn(&Cached<K>, Difference) + Send + Sync + 'static,
    ) -> Self {
        let mut watches: HashMap<_, _> =
            namespaces.iter().map(|it| (Some(it.clone()), WatchProgress::default())).collect();
        if watches.is_empty() {
            watches.insert(None, WatchProgress::default());
        }
        let state = State {
            entries: BTreeMap::new(),
            index: BTreeSet::new(),
            writes: HashMap::new(),
            watches,
            updates: 0,
        };
        Self {
            namespaces: namespaces.to_vec(),
            state: Mutex::new(state),
            dictionary: Dictionary::default(),
            listener: Box::new(listener),
            listed: Notify::new(),
            requests: Semaphore::new(REQUESTS_AT_ONCE),
        }
    }

    /// The namespace of each watch that this store needs. `None` is all of them.
    pub fn scopes(&self) -> Vec<Option<String>> {
        if self.namespaces.is_empty() {
            vec![None]
        } else {
            self.namespaces.iter().cloned().map(Some).collect()
        }
    }

    pub fn watches(&self, key: &Key) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|it| **it == *key.namespace)
    }

    /// Waits until every watch has listed its resources once.
    pub async fn filled(&self) {
        loop {
            let listed = self.listed.notified();
            if self.state.lock().watches.values().all(|watch| watch.has_listed) {
                return;
            }
            listed.await;
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Cached<K>>> {
        self.state.lock().get(key)
    }

    /// Calls `visit` with every resource, in order of key. The store is locked meanwhile, so `visit`
    /// must not use it.
    pub fn for_each(&self, visit: impl FnMut(&Cached<K>)) {
        let state = self.state.lock();
        state.entries.values().filter(|it| !it.is_hidden).map(|it| &*it.object).for_each(visit);
    }

    /// The resources that have `term` among their [`Kind::index_terms`], in order of key.
    pub fn find(&self, term: &str) -> Vec<Arc<Cached<K>>> {
        let state = self.state.lock();
        let from = state.index.range((term.to_owned(), Key::default())..);
        from.take_while(|(its, _)| its == term).filter_map(|(_, key)| state.get(key)).collect()
    }

    /// The resources that do not decode, in order of key.
    pub fn unreadable(&self) -> Vec<Arc<Cached<K>>> {
        self.find(UNREADABLE)
    }

    /// Reads one resource past the store, and takes in the answer.
    pub async fn refresh(
        &self,
        client: &Client,
        key: &Key,
    ) -> Result<Option<Arc<Cached<K>>>, KubeError> {
        if !self.watches(key) {
            return Ok(None);
        }
        let _turn = self.take_turn(key).await?;
        let before = self.get(key);
        let Some(object) = client::get::<K>(client, key).await? else {
            // A resource that the watch has delivered meanwhile is newer than this answer.
            if let Some(gone) = before {
                self.remove(&gone);
            }
            return Ok(None);
        };
        self.expect_from_watch(&object);
        self.apply(&object);
        let stored = self.get(key).filter(|it| it.version() == object.version());
        Ok(Some(stored.unwrap_or_else(|| self.cache(&object))))
    }

    /// Makes a write to the resource with that key, and takes in the reply.
    pub async fn write<Reply>(
        &self,
        key: &Key,
        write: impl Future<Output = Result<Reply, KubeError>>,
    ) -> Result<Option<Received>, KubeError>
    where
        Reply: Into<Option<Received>>,
    {
        let _turn = self.take_turn(key).await?;
        self.state.lock().writes.insert(key.clone(), Write { news: None });
        let written = write.await.map(Into::into);
        let news = self.state.lock().writes.remove(key).and_then(|write| write.news);
        let ours = written.as_ref().ok().and_then(Option::as_ref);
        if let Some(ours) = ours {
            self.expect_from_watch(ours);
        }
        match (ours, news) {
            // The write was conditional, so nothing came between the writer's read and `ours`.
            (Some(ours), Some((newest, _))) if newest.version() == ours.version() => {}
            (Some(ours), Some((newest, _))) if newest.version() > ours.version() => {
                let is_gone = self.get(key).is_none();
                let difference = difference(&self.cache(ours), &newest);
                (self.listener)(&newest, if is_gone { Difference::Request } else { difference });
            }
            (Some(ours), _) => {
                let ours = self.cache(ours);
                self.state.lock().insert(ours);
            }
            (None, Some((newest, difference))) => (self.listener)(&newest, difference),
            (None, None) => {}
        }
        written
    }

    /// Deletes that version of a resource.
    pub async fn delete(&self, client: &Client, meta: &ObjectMeta) -> Result<(), KubeError> {
        let key = Key::of(meta);
        let _turn = self.take_turn(&key).await?;
        let goes_at_once = meta.finalizers.as_ref().is_none_or(Vec::is_empty);
        self.set_hidden(&key, goes_at_once);
        client::delete::<K>(client, meta).await.inspect_err(|_| self.set_hidden(&key, false))
    }

    /// Waits until a request about that resource may be sent. The wait has a deadline, or with a
    /// hung API server each caller would sit out the time-outs of all those before it.
    async fn take_turn(&self, key: &Key) -> Result<SemaphorePermit<'_>, KubeError> {
        let turn = timeout(client::DEADLINE, self.requests.acquire()).await;
        let what = || format!("send a request about {} {key}", K::NAME);
        turn.ok().and_then(Result::ok).ok_or_else(|| KubeError::TimedOut { what: what() })
    }

    fn set_hidden(&self, key: &Key, is_hidden: bool) {
        if let Some(entry) = self.state.lock().entries.get_mut(key) {
            entry.is_hidden = is_hidden;
        }
    }

    /// Takes in a version of a resource, unless the store has that one or a later one.
    pub(super) fn apply(&self, object: &Received) {
        let known = self.state.lock().entries.get(&object.key()).map(|it| it.object.version());
        if known < Some(object.version()) {
            self.replace(object);
        }
    }

    /// Takes in that a resource is gone. Its last spec and status matter to nobody, and are not decoded.
    pub(super) fn apply_deletion(&self, object: &Received) {
        let known = self.state.lock().entries.get(&object.key()).map(|it| it.object.clone());
        if let Some(known) = known.filter(|it| it.uid() == object.metadata.uid.as_deref()) {
            self.remove(&Arc::new(known.with_version(object.version())));
        }
    }

    fn cache(&self, object: &Received) -> Arc<Cached<K>> {
        Arc::new(Cached::new(self.share(object.key()), object, &self.dictionary))
    }

    /// Returns the store's own copy of that key if it has one, so that its text is kept only once.
    pub(super) fn share(&self, key: Key) -> Key {
        self.state.lock().entries.get_key_value(&key).map_or(key, |(shared, _)| shared.clone())
    }

    fn replace(&self, object: &Received) {
        let object = self.cache(object);
        let before = self.get(&object.key());
        self.state.lock().insert(object.clone());
        match before {
            Some(before) if before.version() == object.version() => {}
            Some(before) => self.tell(&object, difference(&before, &object)),
            None => self.tell(&object, Difference::Request),
        }
    }

    /// Removes a resource, unless the store has another that has since been given its name.
    fn remove(&self, object: &Arc<Cached<K>>) {
        let removed = self.state.lock().remove(object);
        if removed.is_some_and(|entry| !entry.is_hidden) {
            self.tell(object, Difference::Request);
        }
    }

    fn tell(&self, object: &Arc<Cached<K>>, difference: Difference) {
        if let Some(write) = self.state.lock().writes.get_mut(&object.key()) {
            let most =
                write.news.as_ref().map_or(difference, |(_, earlier)| difference.max(*earlier));
            write.news = Some((object.clone(), most));
            return;
        }
        (self.listener)(object, difference);
    }

    pub(super) fn begin_list(&self) -> ListStart {
        ListStart(self.state.lock().updates)
    }

    /// Takes in one resource of a list. The list wins over anything older than itself, whatever
    /// its version, because versions go back when the cluster's storage is restored.
    pub(super) fn apply_listed(&self, object: &Received, start: &ListStart) {
        let is_newer = |entry: &Entry<K>| {
            entry.updated > start.0 && entry.object.version() >= object.version()
        };
        if !self.state.lock().entries.get(&object.key()).is_some_and(is_newer) {
            self.replace(object);
        }
    }

    /// Removes the resources in `scope` that the list did not have.
    pub(super) fn end_list(&self, scope: &Option<String>, start: &ListStart, version: u64) {
        let is_missing = |(key, entry): &(&Key, &Entry<K>)| {
            entry.updated <= start.0
                && scope.as_ref().is_none_or(|namespace| **namespace == *key.namespace)
        };
        let missing = Vec::from_iter(
            self.state.lock().entries.iter().filter(is_missing).map(|(_, it)| it.object.clone()),
        );
        missing.iter().for_each(|object| self.remove(object));
        let progress =
            WatchProgress { has_listed: true, delivered: version, ..WatchProgress::default() };
        self.state.lock().watches.insert(scope.clone(), progress);
        self.listed.notify_waiters();
    }

    /// Whether the watch has come as far as the stored version of that resource. Only then does
    /// the store have every change to other resources that came before it.
    pub fn has_caught_up_with(&self, key: &Key) -> bool {
        let state = self.state.lock();
        let delivered = state.watches.get(&self.scope_of(key)).map(|watch| watch.delivered);
        state.get(key).is_some_and(|object| Some(object.version()) <= delivered)
    }

    fn scope_of(&self, key: &Key) -> Option<String> {
        if self.namespaces.is_empty() { None } else { Some(key.namespace.to_string()) }
    }

    fn expect_from_watch(&self, object: &Received) {
        if let Some(watch) = self.state.lock().watches.get_mut(&self.scope_of(&object.key())) {
            watch.known = watch.known.max(object.version());
            if watch.known > watch.delivered {
                watch.behind_since.get_or_insert_with(Instant::now);
            }
        }
    }

    pub(super) fn note_delivered(&self, scope: &Option<String>, version: u64) {
        if let Some(watch) = self.state.lock().watches.get_mut(scope)
            && version > watch.delivered
        {
            watch.delivered = version;
            watch.behind_since = (watch.known > version).then(Instant::now);
        }
    }

    /// For how long that watch has delivered nothing, although a newer version is known to exist.
    pub(super) fn behind_for(&self, scope: &Option<String>) -> Duration {
        let since = self.state.lock().watches.get(scope).and_then(|watch| watch.behind_since);
        since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

fn difference<K: Kind>(before: &Cached<K>, after: &Cached<K>) -> Difference {
    if after.asks_other_than(before) { Difference::Request } else { Difference::Status }
}

impl<K: Kind> State<K> {
    fn get(&self, key: &Key) -> Option<Arc<Cached<K>>> {
        self.entries.get(key).filter(|it| !it.is_hidden).map(|it| it.object.clone())
    }

    fn insert(&mut self, object: Arc<Cached<K>>) {
        self.updates += 1;
        let terms = index_entries(&object);
        let entry = Entry { object, updated: self.updates, is_hidden: false };
        if let Some(old) = self.entries.insert(entry.object.key(), entry) {
            self.unindex(&old.object);
        }
        self.index.extend(terms);
    }

    fn remove(&mut self, object: &Cached<K>) -> Option<Entry<K>> {
        let key = object.key();
        if self.entries.get(&key)?.object.uid() != object.uid() {
            return None;
        }
        let entry = self.entries.remove(&key)?;
        self.unindex(&entry.object);
        Some(entry)
    }

    fn unindex(&mut self, object: &Cached<K>) {
        for entry in index_entries(object) {
            self.index.remove(&entry);
        }
    }
}

fn index_entries<K: Kind>(object: &Cached<K>) -> Vec<(String, Key)> {
    let terms = object.summary().map_or_else(|| vec![UNREADABLE.into()], K::index_terms);
    terms.into_iter().map(|term| (term, object.key())).collect()
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::future::join_all;

    use super::*;
    use crate::api::Table;

    #[tokio::test(start_paused = true)]
    async fn a_hung_api_server_holds_no_writer_for_more_than_two_deadlines() {
        let store = Store::<Table>::new(&[], |_, _| ());
        let keys =
            Vec::from_iter((0..10 * REQUESTS_AT_ONCE).map(|n| Key::new("a", &n.to_string())));
        let hung = || client::call("write", pending::<kube::Result<Received>>());
        let started = Instant::now();
        let results = join_all(keys.iter().map(|key| store.write(key, hung()))).await;
        assert!(results.iter().all(|it| matches!(it, Err(KubeError::TimedOut { .. }))));
        assert!(started.elapsed() <= 2 * client::DEADLINE, "{:?}", started.elapsed());
    }
}
