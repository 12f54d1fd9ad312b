//! A proxy in front of a frontend, which passes on whole statements unless a fault says otherwise.

use std::{io, net::TcpStream, sync::Arc};

use super::{
    Interference, Reply,
    faults::Switchboard,
    listener::Listener,
    wire::{self, Wire},
};

type Side = Wire<TcpStream>;

pub fn start(target: &str, board: &Arc<Switchboard>) -> Listener {
    let target = target.to_owned();
    let board = board.clone();
    Listener::start(move |caller| {
        let (mut caller, mut server) = (Wire::new(caller), Wire::new(TcpStream::connect(&target)?));
        server.stream.set_nodelay(true)?;
        if pass_login(&mut caller, &mut server)? {
            pass_commands(&mut caller, &mut server, &board)?;
        }
        Ok(())
    })
}

/// Relays the login, and returns whether it succeeded.
fn pass_login(caller: &mut Side, server: &mut Side) -> io::Result<bool> {
    let mut packet = server.read()?;
    withhold_capabilities(&mut packet);
    loop {
        caller.write(&[&packet])?;
        if let Some(&(wire::OK | wire::ERROR)) = packet.first() {
            return Ok(packet[0] == wire::OK);
        }
        server.write(&[caller.read()?])?;
        packet = server.read()?;
    }
}

/// Takes out of a greeting what would keep the proxy from following the conversation.
fn withhold_capabilities(greeting: &mut [u8]) {
    let Some(version_end) = greeting.iter().position(|byte| *byte == 0) else { return };
    let kept = (!(wire::SSL | wire::DEPRECATE_EOF)).to_le_bytes();
    for (offset, kept) in [14, 15, 19, 20].into_iter().zip(kept) {
        if let Some(byte) = greeting.get_mut(version_end + offset) {
            *byte &= kept;
        }
    }
}

fn pass_commands(caller: &mut Side, server: &mut Side, board: &Switchboard) -> io::Result<()> {
    loop {
        let command = caller.read()?;
        let reply = if command.starts_with(&[wire::COM_QUERY]) {
            pass_query(&command, (caller, server), board)?
        } else {
            server.send_command(&command)?;
            server.read_reply()?
        };
        caller.write(&reply)?;
    }
}

/// Returns the packets for the caller. There are none if the request or its reply is lost.
fn pass_query(
    command: &[u8],
    (caller, server): (&mut Side, &mut Side),
    board: &Switchboard,
) -> io::Result<Vec<Vec<u8>>> {
    let (place, fault) = board.route(&wire::text(&command[1..]));
    match fault {
        Some((id, Interference::Refuse(message))) => {
            board.count_hit(id);
            return Ok(Reply::refused(message.into()).encode());
        }
        Some((id, Interference::LoseRequest)) => {
            board.count_hit(id);
            return Ok(Vec::new());
        }
        Some((id, Interference::Flood)) => {
            let row = vec![Some("x".repeat(60_000))];
            let packets = Reply::Rows(vec!["Flood".into()], vec![row]).encode();
            let mut written = caller.write(&packets[..3]);
            while written.is_ok() {
                written = caller.write(&packets[3..4]);
            }
            board.count_hit(id);
            written?;
        }
        Some((id, Interference::Delay)) => board.wait_until_ended(id),
        Some((id, Interference::Slow)) => board.slow_down(server.stream.local_addr()?.port(), id),
        Some((_, Interference::LoseReply)) | None => {}
    }
    board.amend(place, |statement| statement.was_delivered = true);
    server.send_command(command)?;
    let reply = server.read_reply()?;
    board.amend(place, |statement| statement.succeeded = !wire::is_error(&reply));
    if let Some((id, Interference::LoseReply)) = fault {
        board.count_hit(id);
        return Ok(Vec::new());
    }
    Ok(reply)
}
