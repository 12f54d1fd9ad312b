//! Stands between the coordinator and ZooKeeper, so that Fluss 0.9 misses no table by chance.
//!
//! Fluss creates a table's znode empty, and then writes it. Its watcher misses the table if it first
//! reads the znode after that write. So the relay holds the creator back until the read is on its way.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

use prost::bytes::Buf;

use super::frames::{read_frame, write_frame};

const GET_DATA: i32 = 4;
const WATCH_EVENT: i32 = -1;
const NODE_CREATED: i32 = 1;
/// A coordinator that is stopping reads nothing more.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// Gives the relay's address. It runs for as long as this process does.
pub fn start(zookeeper: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    let address = listener.local_addr().expect("a bound listener").to_string();
    let zookeeper = zookeeper.to_owned();
    thread::spawn(move || {
        for coordinator in listener.incoming().flatten() {
            let zookeeper = zookeeper.clone();
            thread::spawn(move || serve(coordinator, TcpStream::connect(zookeeper)?));
        }
    });
    address
}

fn serve(mut coordinator: TcpStream, mut zookeeper: TcpStream) -> io::Result<()> {
    coordinator.set_nodelay(true)?;
    zookeeper.set_nodelay(true)?;
    let (mut from, mut to) = (zookeeper.try_clone()?, coordinator.try_clone()?);
    let (report_read, reads) = mpsc::channel();
    thread::spawn(move || {
        pass_replies(&mut from, &mut to, &reads).ok();
        to.shutdown(Shutdown::Both)
    });
    pass_requests(&mut coordinator, &mut zookeeper, &report_read).ok();
    zookeeper.shutdown(Shutdown::Both)
}

fn pass_requests(
    from: &mut TcpStream,
    to: &mut TcpStream,
    reads: &Sender<String>,
) -> io::Result<()> {
    loop {
        let request = read_frame(from)?;
        write_frame(to, &request)?;
        if let Some(path) = read_table(&request) {
            reads.send(path).ok();
        }
    }
}

/// ZooKeeper sends the event of a creation before its reply to the creator.
fn pass_replies(
    from: &mut TcpStream,
    to: &mut TcpStream,
    reads: &Receiver<String>,
) -> io::Result<()> {
    loop {
        let reply = read_frame(from)?;
        reads.try_iter().for_each(drop);
        write_frame(to, &reply)?;
        if let Some(path) = created_table(&reply) {
            let end = Instant::now() + LONGEST_HOLD;
            let next_read = || reads.recv_timeout(end.saturating_duration_since(Instant::now()));
            while next_read().is_ok_and(|read| read != path) {}
        }
    }
}

fn read_table(mut request: &[u8]) -> Option<String> {
    let (_id, operation) = (request.try_get_i32().ok()?, request.try_get_i32().ok()?);
    table_znode(request).filter(|_| operation == GET_DATA)
}

fn created_table(mut reply: &[u8]) -> Option<String> {
    let id = reply.try_get_i32().ok()?;
    let (_transaction, _error) = (reply.try_get_i64().ok()?, reply.try_get_i32().ok()?);
    let (kind, _state) = (reply.try_get_i32().ok()?, reply.try_get_i32().ok()?);
    table_znode(reply).filter(|_| (id, kind) == (WATCH_EVENT, NODE_CREATED))
}

/// The path with which `rest` begins, if it is that of a table.
fn table_znode(mut rest: &[u8]) -> Option<String> {
    let length = rest.try_get_u32().ok()? as usize;
    let path = str::from_utf8(rest.get(..length)?).ok()?;
    let parts = Vec::from_iter(path.split('/'));
    matches!(parts[..], [.., "metadata", "databases", _, "tables", _]).then(|| path.into())
}
