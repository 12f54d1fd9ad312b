//! Measures a floor, which is the same work with no operator: for each table, the fewest calls to
//! Fluss that do and prove it, and some writes to the API server.

use std::{
    collections::{BTreeMap, HashSet},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use testbed::BareClient;

use crate::{
    rig::{CLIENTS, Rig, Shape, share},
    stopwatch::{Laps, Mark},
    writes::Writes,
};

/// A table that does not serve so long after every other is one that Fluss never noticed.
const SILENCE: Duration = Duration::from_secs(8);

/// The names of tables, by id.
pub type Tables = BTreeMap<i64, String>;

pub struct Floor<'a> {
    rig: &'a Rig,
    writes: &'a Writes,
    clients: Mutex<Vec<BareClient>>,
}

const SHAPE: Shape = Shape::REPLICATED;

impl<'a> Floor<'a> {
    pub fn new(rig: &'a Rig, writes: &'a Writes) -> Self {
        let clients = (0..=CLIENTS).map(|_| BareClient::connect(rig.fluss())).collect();
        Self { rig, writes, clients: Mutex::new(clients) }
    }

    /// Creates the tables, and returns those that came to serve. The others are dropped.
    pub fn create(&self, names: &[String]) -> (Laps, Tables) {
        let spec = SHAPE.spec("fluss");
        let descriptor = SHAPE.descriptor();
        let start = Instant::now();
        let send = |client: &mut BareClient, name: &String| {
            self.rig.table(name).create(&spec);
            self.writes.for_creation(self.rig, name);
            (client.create(name, &descriptor), name.clone())
        };
        let (served, unnoticed) = self.follow(names, send, BareClient::serving, |name| {
            self.writes.report_ready(self.rig, name, 1)
        });
        let laps = self.laps(&served, Mark::Ready(1), start);
        for name in unnoticed.values() {
            self.with_client(|client| client.drop_table(name));
            self.writes.before_drop(self.rig, name);
            self.writes.remove(self.rig, name);
        }
        (laps, served)
    }

    pub fn change(&self, tables: &Tables, (key, value): (&str, &str)) -> Laps {
        let start = Instant::now();
        share(&Vec::from_iter(tables.values()), |names| {
            for name in names {
                self.rig.table(name).edit(json!({"properties": {key: value}}));
                self.with_client(|client| client.set_property(name, key, value));
                self.writes.for_change(self.rig, name);
                self.writes.report_ready(self.rig, name, 2);
            }
        });
        self.laps(tables, Mark::Ready(2), start)
    }

    pub fn delete(&self, tables: &Tables) -> Laps {
        let start = Instant::now();
        let send = |client: &mut BareClient, &(id, name): &(&i64, &String)| {
            self.writes.before_drop(self.rig, name);
            client.drop_table(name);
            (*id, name.clone())
        };
        let delete = |name: &str| self.writes.remove(self.rig, name);
        let (gone, left) = self.follow(&Vec::from_iter(tables), send, BareClient::gone, delete);
        assert_eq!(left, Tables::new(), "Fluss has left replicas");
        self.laps(&gone, Mark::Gone, start)
    }

    /// The clients `send` without waiting, while one more asks the servers about all that is open.
    /// Returns the tables that `prove` confirmed, and those that it never did.
    fn follow<T: Sync>(
        &self,
        items: &[T],
        send: impl Fn(&mut BareClient, &T) -> (i64, String) + Sync,
        prove: fn(&mut BareClient, &[i64], i32) -> HashSet<i64>,
        conclude: impl Fn(&str) + Sync,
    ) -> (Tables, Tables) {
        let open = Mutex::new(Tables::new());
        let mut proven = Tables::new();
        let send_each = |items: &[T]| {
            for item in items {
                let sent = self.with_client(|client| send(client, item));
                open.lock().extend([sent]);
            }
        };
        thread::scope(|scope| {
            let senders = scope.spawn(|| share(items, send_each));
            let mut last_news = Instant::now();
            while proven.len() < items.len()
                && (!senders.is_finished() || last_news.elapsed() < SILENCE)
            {
                let ids = Vec::from_iter(open.lock().keys().copied());
                let mut done = HashSet::new();
                if !ids.is_empty() {
                    done = self.with_client(|client| prove(client, &ids, SHAPE.buckets));
                }
                let done = Vec::from_iter(open.lock().extract_if(.., |id, _| done.contains(id)));
                share(&done, |done| done.iter().for_each(|(_, name)| conclude(name)));
                last_news = if done.is_empty() { last_news } else { Instant::now() };
                proven.extend(done);
                // The pause grows with the number of open tables, since asking about many slows
                // Fluss down.
                let pause = open.lock().len().clamp(2, 200);
                thread::sleep(Duration::from_millis(pause as u64));
            }
        });
        (proven, open.into_inner())
    }

    fn with_client<T>(&self, work: impl FnOnce(&mut BareClient) -> T) -> T {
        let mut client = self.clients.lock().pop().unwrap();
        let result = work(&mut client);
        self.clients.lock().push(client);
        result
    }

    fn laps(&self, tables: &Tables, mark: Mark, start: Instant) -> Laps {
        self.rig.stopwatch.laps(&Vec::from_iter(tables.values().cloned()), mark, start)
    }
}
