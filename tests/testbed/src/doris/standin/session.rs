//! Serves one connection: the login, and then its commands.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::cluster::{Cluster, Process};
use crate::doris::{
    Reply,
    faults::Switchboard,
    listener::Listener,
    wire::{self, Fields, Wire},
};

struct Session<'a> {
    cluster: &'a Mutex<Cluster>,
    board: &'a Switchboard,
    id: u32,
    peer: u16,
    challenge: [u8; 20],
}

pub fn listen(
    cluster: &Arc<Mutex<Cluster>>,
    board: &Arc<Switchboard>,
    tls: Option<Arc<ServerConfig>>,
) -> Listener {
    let cluster = cluster.clone();
    let board = board.clone();
    Listener::start(move |stream| {
        let (id, peer) = (cluster.lock().next_session(), stream.peer_addr()?.port());
        let challenge = [(); 20].map(|()| fastrand::u8(b'A'..=b'z'));
        Session { cluster: &cluster, board: &board, id, peer, challenge }.greet(stream, tls.clone())
    })
}

impl Session<'_> {
    fn greet(&self, stream: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
        let offer = (wire::CAPABILITIES | if tls.is_some() { wire::SSL } else { 0 }).to_le_bytes();
        let greeting: [&[u8]; 9] = [
            b"\x0a5.7.99\0",
            &self.id.to_le_bytes(),
            &self.challenge[..8],
            &[0, offer[0], offer[1]],
            &[33, 0, 0, offer[2], offer[3], 21],
            &[0; 10],
            &self.challenge[8..],
            &[0],
            wire::PLUGIN,
        ];
        let mut wire = Wire::new(stream);
        wire.write(&[greeting.concat()])?;
        let login = wire.read()?;
        let wants_tls = Fields(&login).integer(4) as u32 & wire::SSL != 0;
        let Some(config) = tls.filter(|_| wants_tls) else { return self.serve(wire, &login) };
        let connection = ServerConnection::new(config).map_err(io::Error::other)?;
        let mut wire = Wire::new(StreamOwned::new(connection, wire.stream));
        let login = wire.read()?;
        self.serve(wire, &login)
    }

    fn serve(&self, mut wire: Wire<impl Read + Write>, login: &[u8]) -> io::Result<()> {
        let verdict = self.log_in(login);
        wire.write(&verdict.encode())?;
        let mut is_open = verdict == Reply::Done;
        while is_open {
            let command = wire.read()?;
            let reply = match command.split_first() {
                Some((&wire::COM_QUERY, text)) => self.query(&wire::text(text))?,
                Some((&(wire::COM_QUIT | wire::COM_PING | wire::COM_RESET_CONNECTION), _)) => {
                    Reply::Done
                }
                _ => {
                    self.cluster.lock().give_up(&command.escape_ascii().to_string(), "not a query")
                }
            };
            wire.write(&reply.encode())?;
            is_open = command != [wire::COM_QUIT];
        }
        Ok(())
    }

    fn log_in(&self, login: &[u8]) -> Reply {
        let mut fields = Fields(login);
        let names_database = fields.integer(4) as u32 & wire::CONNECT_WITH_DB != 0;
        fields.bytes(28);
        let user = fields.until_nul();
        let size = fields.integer(1);
        let proof = fields.bytes(size);
        let mut cluster = self.cluster.lock();
        let known = cluster.users.get(&user);
        if known.is_none_or(|known| wire::proof(&known.password, &self.challenge) != proof) {
            let used = if proof.is_empty() { "NO" } else { "YES" };
            let why = format!("Access denied for user '{user}@127.0.0.1' (using password: {used})");
            return Reply::failed(1045, "28000", why);
        }
        if names_database && !fields.until_nul().is_empty() {
            return cluster.give_up("a login that names a database", "no current database");
        }
        let process = Process { user, peer: self.peer, since: cluster.site.now, running: None };
        cluster.processes.insert(self.id, process);
        Reply::Done
    }

    fn query(&self, text: &str) -> io::Result<Reply> {
        let mut cluster = self.cluster.lock();
        cluster.processes.entry(self.id).and_modify(|process| process.running = Some(text.into()));
        if let Some(fault) = self.board.take_slowdown(self.peer) {
            parking_lot::MutexGuard::unlocked(&mut cluster, || self.board.wait_until_ended(fault));
        }
        // A restart forgets the session, and with it a statement that was slow.
        let process = cluster.processes.get(&self.id).ok_or(io::ErrorKind::ConnectionReset)?;
        let user = process.user.clone();
        let reply = cluster.query(self.id, &user, text);
        cluster.processes.entry(self.id).and_modify(|process| process.running = None);
        Ok(reply)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.cluster.lock().processes.remove(&self.id);
    }
}
