//! Stands before one listener, and passes on whole frames unless a fault says otherwise.

use std::{
    collections::HashSet,
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use super::{
    Action, Call, Node, Sender,
    faults::Switchboard,
    frames::{self, Frame, read_frame, write_frame},
};
use crate::process::free_port;

const NETWORK_ERROR: i32 = 1;
const STORAGE_ERROR: i32 = 26;

/// It runs for as long as this process does.
pub struct Proxy {
    /// Where it listens.
    pub port: u16,
    /// Where the server must listen.
    pub target: u16,
}

impl Proxy {
    /// `sender` is who uses this listener, apart from the operator.
    pub fn start(node: Node, sender: Sender, board: &Arc<Switchboard>) -> Self {
        let listener = TcpListener::bind((node.host(), 0)).expect("a loopback port");
        let port = listener.local_addr().expect("a bound listener").port();
        let (target, board) = (free_port(), board.clone());
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let board = board.clone();
                thread::spawn(move || serve(caller, target, node, sender, &board));
            }
        });
        Self { port, target }
    }
}

fn serve(
    mut caller: TcpStream,
    target: u16,
    node: Node,
    mut sender: Sender,
    board: &Switchboard,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target))?;
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut frame = Frame(read_frame(&mut caller)?);
    if frame.is_operators_greeting() {
        sender = Sender::Operator;
    }
    let is_posing = sender == Sender::Operator && board.poses_as_newer_release();
    let mut addition = if is_posing { frames::newer_call() } else { Vec::new() };

    let (replies, mut from_server) = (Mutex::new(caller.try_clone()?), server.try_clone()?);
    let reply = |frame: &[u8]| write_frame(&mut replies.lock(), frame);
    let calls_for_rows = Mutex::new(HashSet::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(mut frame) = read_frame(&mut from_server) {
                let is_for_rows =
                    frame.get(1..5).is_some_and(|id| calls_for_rows.lock().remove(id));
                if is_for_rows && frames::refuses_rows(&frame) {
                    board.count_refusal();
                }
                frame.append(&mut addition);
                reply(&frame).ok();
            }
            replies.lock().shutdown(Shutdown::Both)
        });
        let mut pass_requests = || -> io::Result<()> {
            loop {
                let request = frame.describe(sender, node);
                calls_for_rows.lock().extend((request.call == Call::Rows).then(|| frame.id()));
                match board.route(request) {
                    Some(Action::Stall(time)) => {
                        thread::sleep(time);
                        write_frame(&mut server, &frame.0)?
                    }
                    None | Some(Action::Delay) => write_frame(&mut server, &frame.0)?,
                    Some(Action::Lose) => reply(&frame.refusal(NETWORK_ERROR))?,
                    Some(Action::FailBuckets) => reply(&frame.bucket_results(STORAGE_ERROR))?,
                    Some(Action::Feign) => reply(&frame.bucket_results(0))?,
                    Some(Action::Swallow) => {}
                    Some(Action::Cut) => return Ok(()),
                }
                frame = Frame(read_frame(&mut caller)?);
            }
        };
        pass_requests().ok();
        server.shutdown(Shutdown::Both)
    })
}

impl Node {
    /// The address that it advertises. Two coordinators differ in it, as their pods would.
    pub(crate) fn host(self) -> &'static str {
        if self == Self::Standby { "127.0.0.2" } else { "127.0.0.1" }
    }
}
