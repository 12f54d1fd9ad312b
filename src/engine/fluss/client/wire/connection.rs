//! One socket to a Fluss server, with any number of calls in flight. It never reconnects and never
//! retries.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use futures::{StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_util::{codec::LengthDelimitedCodec, task::AbortOnDropHandle};

use super::{
    bulk, failure,
    messages::{ApiVersionsRequest, ErrorResponse, NotifyRequest, Request, StopReplicaRequest},
};
use crate::{
    engine::error::{EngineError, ErrorKind},
    net::Stream,
};

/// A larger frame closes the connection.
const MOST_MEBIBYTES: usize = 64;

/// A connection that has been stalled for this long is given up, since a peer may keep the socket
/// open and never answer. This is well above the time that a log recovery takes.
const LONGEST_STALL: Duration = Duration::from_secs(30 * 60);

/// A stalled connection sends another ping after this long, since a ping can be lost too.
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// A connection that is kept after a timeout.
///
/// A server serves each connection on one of a few worker threads, in order, and a call that
/// waits for a recovery holds its thread. Reconnecting would soon tie up all of them. So after a
/// timeout the connection is kept, and takes no call until a ping sent behind the late one is
/// answered.
pub struct Connection {
    address: String,
    calls: Arc<Mutex<Calls>>,
    outbox: mpsc::UnboundedSender<Bytes>,
    _pump: AbortOnDropHandle<()>,
}

type Reply = Result<Bytes, ErrorResponse>;

#[derive(Default)]
struct Calls {
    last_id: i32,
    waiting: BTreeMap<i32, oneshot::Sender<Reply>>,
    closed: Option<String>,
    stall: Option<Stall>,
    stall_ended: Option<Instant>,
    has_sent_control: bool,
}

/// The time from a call's timeout until the server answers a later ping.
struct Stall {
    /// The id of the first ping. Nothing but pings has been sent since.
    ping: i32,
    since: Instant,
    pinged_at: Instant,
}

impl Connection {
    pub fn new(address: &str, stream: Box<dyn Stream>) -> Self {
        let calls = Arc::<Mutex<Calls>>::default();
        let (outbox, frames) = mpsc::unbounded_channel();
        let pump = AbortOnDropHandle::new(tokio::spawn(pump(stream, frames, calls.clone())));
        Self { address: address.into(), calls, outbox, _pump: pump }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn is_open(&self) -> bool {
        let calls = self.calls.lock();
        let is_hopeless = |stall: &Stall| stall.since.elapsed() > LONGEST_STALL;
        calls.closed.is_none() && !calls.stall.as_ref().is_some_and(is_hopeless)
    }

    pub fn close(&self, why: &str) {
        self.calls.lock().close(why.into());
    }

    pub fn is_stalled(&self) -> bool {
        self.calls.lock().stall.is_some()
    }

    pub fn stalled_within(&self, span: Duration) -> bool {
        let calls = self.calls.lock();
        calls.stall.is_some() || calls.stall_ended.is_some_and(|at| at.elapsed() < span)
    }

    pub fn busy(&self) -> EngineError {
        ErrorKind::Busy
            .because(format!("{} is slow to answer, and is being waited for", self.address))
    }

    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply, EngineError> {
        let (sender, receiver) = oneshot::channel();
        let id = {
            let mut calls = self.calls.lock();
            if calls.closed.is_some() {
                return Err(self.lost(&calls));
            } else if let Some(stall) = &mut calls.stall {
                if stall.pinged_at.elapsed() >= PING_INTERVAL {
                    stall.pinged_at = Instant::now();
                    self.ping(&mut calls);
                }
                return Err(self.busy());
            }
            let id = self.send(&mut calls, request);
            calls.waiting.insert(id, sender);
            id
        };
        match timeout(R::DEADLINE, receiver).await {
            Ok(Ok(Ok(body))) => decode(body).map_err(|error| {
                let address = &self.address;
                let call = R::NAME;
                ErrorKind::Failed.because(format!("{address} sent a bad reply to {call}: {error}"))
            }),
            Ok(Ok(Err(error))) => {
                Err(failure::answered(R::NAME, error.code, error.message.as_deref()))
            }
            Ok(Err(_)) => Err(self.lost(&self.calls.lock())),
            Err(_) => {
                self.stall(id);
                Err(self.busy())
            }
        }
    }

    fn send<R: Request>(&self, calls: &mut Calls, request: &R) -> i32 {
        calls.last_id = calls.last_id.wrapping_add(1);
        calls.has_sent_control |=
            [NotifyRequest::API_KEY, StopReplicaRequest::API_KEY].contains(&R::API_KEY);
        let mut frame = Vec::new();
        frame.put_i16(R::API_KEY);
        frame.put_i16(R::VERSION);
        frame.put_i32(calls.last_id);
        frame.extend(request.encode_to_vec());
        // The send fails only once the pump has ended, which fails every waiting call anyway.
        self.outbox.send(frame.into()).ok();
        calls.last_id
    }

    /// From Fluss 1.0, control calls wait in a queue of their own. Only another control call then
    /// shows that they are over.
    fn ping(&self, calls: &mut Calls) -> i32 {
        if calls.has_sent_control {
            self.send(calls, &StopReplicaRequest::ping())
        } else {
            self.send(calls, &ApiVersionsRequest::ours())
        }
    }

    fn stall(&self, late: i32) {
        let mut calls = self.calls.lock();
        calls.waiting.remove(&late);
        if calls.stall.is_none() {
            let ping = self.ping(&mut calls);
            calls.stall = Some(Stall { ping, since: Instant::now(), pinged_at: Instant::now() });
        }
    }

    fn lost(&self, calls: &Calls) -> EngineError {
        let why = calls.closed.as_deref().unwrap_or_default();
        ErrorKind::Unreachable.because(format!("lost the connection to {}: {why}", self.address))
    }
}

impl Calls {
    fn close(&mut self, why: String) {
        self.closed.get_or_insert(why);
        self.waiting.clear();
    }

    /// Hands a reply to the call that waits for it. An error here closes the connection.
    fn deliver(&mut self, mut frame: Bytes) -> Result<(), String> {
        const SUCCESS: u8 = 0;
        const ERROR: u8 = 1;
        const SERVER_FAILURE: u8 = 2;
        let garbage = || String::from("it does not speak the Fluss protocol");
        let error = |body: Bytes| ErrorResponse::decode(body).map_err(|_| garbage());
        let kind = frame.try_get_u8().map_err(|_| garbage())?;
        if kind == SERVER_FAILURE {
            let error = error(frame)?;
            return Err(failure::answered("the connection", error.code, error.message.as_deref())
                .to_string());
        }
        let id = frame.try_get_i32().map_err(|_| garbage())?;
        let reply = match kind {
            SUCCESS => Ok(frame),
            ERROR => Err(error(frame)?),
            _ => return Err(garbage()),
        };
        // A reply to any ping ends the stall. Request ids wrap around, hence the subtraction.
        if self.stall.take_if(|stall| id.wrapping_sub(stall.ping) >= 0).is_some() {
            self.stall_ended = Some(Instant::now());
        }
        if let Some(caller) = self.waiting.remove(&id) {
            caller.send(reply).ok();
        }
        Ok(())
    }
}

fn decode<M: Message + Default>(body: Bytes) -> Result<M, String> {
    if bulk::is_too_many(&body) {
        return Err(format!("it has more than {} parts", bulk::MOST_PARTS));
    }
    M::decode(body).map_err(|error| error.to_string())
}

/// Moves frames both ways until either direction fails.
async fn pump(
    stream: Box<dyn Stream>,
    mut outbox: mpsc::UnboundedReceiver<Bytes>,
    calls: Arc<Mutex<Calls>>,
) {
    let codec =
        LengthDelimitedCodec::builder().max_frame_length(MOST_MEBIBYTES << 20).new_framed(stream);
    let (sink, mut frames) = codec.split::<Bytes>();
    // Requests that are waiting together leave in one write.
    let requests = stream::poll_fn(|context| outbox.poll_recv(context));
    let write = requests.map(Ok).forward(sink).map_err(|error| error.to_string());
    let read = async {
        while let Some(frame) = frames.next().await {
            let frame = frame.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => {
                    format!("it is not Fluss, or sent more than {MOST_MEBIBYTES} MiB at once")
                }
                _ => error.to_string(),
            })?;
            calls.lock().deliver(frame.freeze())?;
        }
        Ok(())
    };
    let ended: Result<(), String> = tokio::select! {
        biased;
        ended = read => ended,
        ended = write => ended,
    };
    calls.lock().close(ended.err().unwrap_or_else(|| "it was closed".into()));
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::{super::messages::*, *};
    use crate::{
        engine::fluss::client::wire::messages::{ListTablesRequest, Names},
        simulation::noise,
    };

    fn pair() -> (Connection, DuplexStream) {
        let (ours, theirs) = duplex(1 << 16);
        (Connection::new("peer:1", Box::new(ours)), theirs)
    }

    fn list(database: &str) -> ListTablesRequest {
        ListTablesRequest { database: database.into() }
    }

    /// Reads one request, and returns its API key and its request id.
    async fn next_request(peer: &mut DuplexStream) -> (i16, i32) {
        let mut frame = vec![0; peer.read_u32().await.unwrap() as usize];
        peer.read_exact(&mut frame).await.unwrap();
        ((&frame[..]).get_i16(), (&frame[4..]).get_i32())
    }

    async fn reply(peer: &mut DuplexStream, id: i32, name: &str) {
        let body = Names { names: vec![name.into()] }.encode_to_vec();
        peer.write_u32(5 + body.len() as u32).await.unwrap();
        peer.write_all(&[&[0], &id.to_be_bytes()[..], &body].concat()).await.unwrap();
    }

    #[tokio::test]
    async fn pipelined_replies_are_matched_by_id() {
        let (connection, mut peer) = pair();
        let a = list("a");
        let b = list("b");
        let (first, second, ()) = futures::join!(connection.call(&a), connection.call(&b), async {
            let ids = [next_request(&mut peer).await.1, next_request(&mut peer).await.1];
            reply(&mut peer, ids[1], "second").await;
            reply(&mut peer, ids[0], "first").await;
        });
        assert_eq!([first.unwrap().names, second.unwrap().names], [["first"], ["second"]]);
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_timeout_only_a_ping_is_sent_until_the_peer_catches_up() {
        let (connection, mut peer) = pair();
        for _ in 0..3 {
            let failure = connection.call(&list("a")).await.unwrap_err();
            assert_eq!(failure.kind, ErrorKind::Busy);
        }
        assert_eq!(next_request(&mut peer).await.0, ListTablesRequest::API_KEY);
        assert_eq!(next_request(&mut peer).await.0, ApiVersionsRequest::API_KEY);
        assert!(timeout(PING_INTERVAL, next_request(&mut peer)).await.is_err());
        connection.call(&list("a")).await.unwrap_err();
        let (key, ping) = next_request(&mut peer).await;
        assert_eq!(key, ApiVersionsRequest::API_KEY);

        reply(&mut peer, ping, "").await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(connection.stalled_within(Duration::from_secs(2)));
        assert!(!connection.stalled_within(Duration::from_secs(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_control_call_is_followed_by_another() {
        let (connection, mut peer) = pair();
        connection.call(&NotifyRequest::default()).await.unwrap_err();
        assert_eq!(next_request(&mut peer).await.0, NotifyRequest::API_KEY);
        assert_eq!(next_request(&mut peer).await.0, StopReplicaRequest::API_KEY);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_reaches_only_the_caller_that_it_names() {
        let body = Names { names: vec!["a".into(), "é".into()] }.encode_to_vec();
        for seed in noise::rounds(20_000) {
            let mut frame = [&[0, 0, 0, 0, 1], &body[..]].concat();
            let mut calls = Calls::default();
            noise::garble(&mut fastrand::Rng::with_seed(seed), &mut frame);
            let (caller, mut reply) = oneshot::channel();
            calls.waiting.insert(1, caller);
            let is_taken = calls.deliver(frame.clone().into()).is_ok();
            let reply = reply.try_recv();
            assert_eq!(reply.is_ok(), is_taken && frame[1..5] == [0, 0, 0, 1], "{frame:?}");
            if let Ok(Ok(body)) = reply {
                assert_eq!(decode::<Names>(body.clone()).is_ok(), Names::decode(body).is_ok());
            }
        }
    }

    #[tokio::test]
    async fn garbage_fails_the_call_and_closes_the_connection() {
        let replies: [&[u8]; 5] = [
            b"HTTP/1.1 400 Bad Request\r\n",
            b"\0\0\0\0",
            b"\0\0\0\x02\0\0",
            b"\0\0\0\x05\x09\0\0\0\x01",
            b"\0\0\0\x06\x01\0\0\0\x01\xff",
        ];
        for garbage in replies {
            let (connection, mut peer) = pair();
            let request = list("a");
            let (result, _) = futures::join!(connection.call(&request), peer.write_all(garbage));
            assert_eq!(result.unwrap_err().kind, ErrorKind::Unreachable);
            assert!(!connection.is_open());
        }
    }
}
