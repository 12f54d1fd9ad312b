//! The fewest calls that create, change or drop a table, and prove it. The benchmark's floor makes them.

use std::{
    collections::{HashMap, HashSet},
    net::TcpStream,
};

use prost::Message;
use serde_json::Value;

use super::{
    Fluss, Node,
    frames::{self, call, messages},
};
use crate::DATABASE;

const CREATE_DATABASE: i16 = 1001;
const CREATE_TABLE: i16 = 1005;
const DROP_TABLE: i16 = 1006;
const TABLE_INFO: i16 = 1007;
const FETCH_LOG: i16 = 1015;
const ALTER_TABLE: i16 = 1044;
const OUT_OF_RANGE: i32 = 19;

/// One connection to each server, through the proxies that the operator uses.
pub struct BareClient {
    coordinator: TcpStream,
    servers: [TcpStream; 3],
    coordinator_epoch: i32,
}

impl BareClient {
    /// It also creates [`DATABASE`].
    pub fn connect(fluss: &Fluss) -> Self {
        let connect = |node| {
            let stream = TcpStream::connect(fluss.address(node)).expect("a running server");
            stream.set_nodelay(true).map(|()| stream).expect("a socket")
        };
        let mut coordinator = connect(Node::Coordinator);
        let request = CreateDatabase { name: DATABASE.into(), if_missing: true };
        call::<()>(&mut coordinator, CREATE_DATABASE, &request).expect("a database");
        Self {
            coordinator,
            coordinator_epoch: fluss.coordinator_epoch(),
            servers: Fluss::SERVERS.map(Node::Tablet).map(connect),
        }
    }

    /// Gives its id.
    pub fn create(&mut self, table: &str, descriptor: &Value) -> i64 {
        let json = descriptor.to_string();
        let request = CreateTable { path: path(table), json, if_missing: false };
        call::<()>(&mut self.coordinator, CREATE_TABLE, &request).expect("a new table");
        let info = call::<Info>(&mut self.coordinator, TABLE_INFO, &Describe { path: path(table) });
        info.expect("the new table").id
    }

    /// Sets the property, and reads the table back.
    pub fn set_property(&mut self, table: &str, key: &str, value: &str) {
        let properties = vec![Property { key: key.into(), value: value.into(), is_reset: false }];
        let request = AlterTable { path: path(table), if_present: false, properties };
        call::<()>(&mut self.coordinator, ALTER_TABLE, &request).expect("a change");
        let request = Describe { path: path(table) };
        call::<Info>(&mut self.coordinator, TABLE_INFO, &request).expect("the table");
    }

    /// Returns before any server has followed.
    pub fn drop_table(&mut self, table: &str) {
        let request = DropTable { path: path(table), if_present: false };
        call::<()>(&mut self.coordinator, DROP_TABLE, &request).expect("a drop");
    }

    /// Those `tables` in which some server answers as leader for each of that many `buckets`.
    pub fn serving(&mut self, tables: &[i64], buckets: i32) -> HashSet<i64> {
        let beyond_the_end = |number| FetchBucket { number, offset: i64::MAX, max_bytes: 1 };
        let table = |&id| FetchTable {
            id,
            projects: false,
            buckets: (0..buckets).map(beyond_the_end).collect(),
        };
        let request =
            Fetch { follower: -1, max_bytes: 1, tables: tables.iter().map(table).collect() };
        let mut led = HashMap::<i64, i32>::new();
        for server in &mut self.servers {
            for table in call::<Fetched>(server, FETCH_LOG, &request).expect("a fetch").tables {
                let leads = table.buckets.iter().filter(|bucket| bucket.code == OUT_OF_RANGE);
                *led.entry(table.id).or_default() += leads.count() as i32;
            }
        }
        led.into_iter().filter(|(_, count)| *count == buckets).map(|(id, _)| id).collect()
    }

    /// Those `tables` of which no server holds a replica.
    pub fn gone(&mut self, tables: &[i64], buckets: i32) -> HashSet<i64> {
        let held = |server| {
            frames::held(server, self.coordinator_epoch, tables, buckets).expect("a probe")
        };
        let held: HashSet<i64> = self.servers.iter_mut().flat_map(held).collect();
        tables.iter().copied().filter(|id| !held.contains(id)).collect()
    }
}

fn path(table: &str) -> Path {
    Path { database: DATABASE.into(), table: table.into() }
}

messages! {
    Path {
        #[prost(string, required, tag = "1")] database: String,
        #[prost(string, required, tag = "2")] table: String,
    }
    CreateDatabase {
        #[prost(string, required, tag = "1")] name: String,
        #[prost(bool, required, tag = "2")] if_missing: bool,
    }
    CreateTable {
        #[prost(message, required, tag = "1")] path: Path,
        #[prost(string, required, tag = "2")] json: String,
        #[prost(bool, required, tag = "3")] if_missing: bool,
    }
    DropTable {
        #[prost(message, required, tag = "1")] path: Path,
        #[prost(bool, required, tag = "2")] if_present: bool,
    }
    AlterTable {
        #[prost(message, required, tag = "1")] path: Path,
        #[prost(bool, required, tag = "2")] if_present: bool,
        #[prost(message, repeated, tag = "3")] properties: Vec<Property>,
    }
    Property {
        #[prost(string, required, tag = "1")] key: String,
        #[prost(string, required, tag = "2")] value: String,
        #[prost(bool, required, tag = "3")] is_reset: bool,
    }
    Describe { #[prost(message, required, tag = "1")] path: Path }
    Info { #[prost(int64, required, tag = "1")] id: i64 }
    Fetch {
        #[prost(int32, required, tag = "1")] follower: i32,
        #[prost(int32, required, tag = "2")] max_bytes: i32,
        #[prost(message, repeated, tag = "3")] tables: Vec<FetchTable>,
    }
    FetchTable {
        #[prost(int64, required, tag = "1")] id: i64,
        #[prost(bool, required, tag = "2")] projects: bool,
        #[prost(message, repeated, tag = "4")] buckets: Vec<FetchBucket>,
    }
    FetchBucket {
        #[prost(int32, required, tag = "2")] number: i32,
        #[prost(int64, required, tag = "3")] offset: i64,
        #[prost(int32, required, tag = "4")] max_bytes: i32,
    }
    Fetched { #[prost(message, repeated, tag = "1")] tables: Vec<FetchedTable> }
    FetchedTable {
        #[prost(int64, required, tag = "1")] id: i64,
        #[prost(message, repeated, tag = "2")] buckets: Vec<FetchedBucket>,
    }
    FetchedBucket { #[prost(int32, tag = "3")] code: i32 }
}
