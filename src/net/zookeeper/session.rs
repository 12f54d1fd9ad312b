//! One session on one connection. The server answers in order, and the session ends with the
//! connection.

use std::{collections::VecDeque, io, time::Duration};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use tokio::{
    sync::{mpsc, oneshot},
    time::{interval, timeout},
};
use tokio_util::codec::{Framed, LengthDelimitedCodec, LengthDelimitedCodecError};

use super::{login, records, records::Request};
use crate::net::network::{Credentials, Node, Stream, ZooKeeper};

/// A larger reply closes the connection.
const MOST_MEBIBYTES: usize = 64;
const SESSION_MILLISECONDS: i32 = 30_000;
const PING_ID: i32 = -2;

/// The body of a reply, or ZooKeeper's error code.
type Reply = Result<Bytes, i32>;
type Caller = oneshot::Sender<io::Result<Reply>>;
type Frames = Framed<Box<dyn Stream>, LengthDelimitedCodec>;

pub struct Session(mpsc::UnboundedSender<(Request, Caller)>);

impl Session {
    pub async fn open(stream: Box<dyn Stream>, login: Option<&Credentials>) -> io::Result<Self> {
        let mut frames = LengthDelimitedCodec::builder()
            .max_frame_length(MOST_MEBIBYTES << 20)
            .new_framed(stream);
        frames.send(Bytes::from(records::greeting(SESSION_MILLISECONDS))).await?;
        let granted = next(&mut frames).await.map_err(|why| {
            io::Error::other(format!("it opened no session ({why}); check whether it needs TLS"))
        })?;
        let granted = records::granted_timeout(granted)?.clamp(300, SESSION_MILLISECONDS);
        let (requests, outbox) = mpsc::unbounded_channel();
        tokio::spawn(pump(frames, outbox, Duration::from_millis(granted.unsigned_abs().into())));
        let session = Self(requests);
        if let Some(login) = login {
            let challenge = records::get_bytes(&mut session.call(records::sasl(b"")).await?)?;
            let response = login::response(&challenge, login)?;
            // A server may also refuse a login by closing the connection.
            let accepted = async {
                session.call(records::sasl(response.as_bytes())).await?;
                session.call(records::sync()).await
            };
            accepted.await.map_err(|_| io::Error::other("it refused the login"))?;
        }
        Ok(session)
    }

    /// Sends the request at once, whether or not the reply is awaited.
    fn send(&self, request: Request) -> impl Future<Output = io::Result<Reply>> + use<> {
        let (caller, reply) = oneshot::channel();
        self.0.send((request, caller)).ok();
        async { reply.await.unwrap_or_else(|_| Err(io::Error::other("the connection was lost"))) }
    }

    async fn call(&self, request: Request) -> io::Result<Bytes> {
        self.send(request).await?.map_err(records::refusal)
    }
}

#[async_trait]
impl ZooKeeper for Session {
    fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<Node>>> {
        // The server holds a session's read back until its earlier sync is over.
        let synced = self.send(records::sync());
        let read = self.send(records::read_all(paths));
        synced.await?.map_err(records::refusal)?;
        records::nodes(read.await?.map_err(records::refusal)?, paths.len())
    }

    async fn children(&self, path: &str) -> io::Result<Vec<String>> {
        match self.send(records::list(path)).await? {
            Err(records::NO_NODE) => Ok(Vec::new()),
            reply => records::names(reply.map_err(records::refusal)?),
        }
    }
}

/// Moves requests and replies until the connection fails or the session is dropped.
async fn pump(
    mut frames: Frames,
    mut outbox: mpsc::UnboundedReceiver<(Request, Caller)>,
    session_timeout: Duration,
) {
    let mut waiting = VecDeque::<(i32, Caller)>::new();
    let mut pings = interval(session_timeout / 3);
    // A ping before the login would end a session that needs one.
    pings.reset();
    let mut last_id = 0_i32;
    let ended: io::Result<()> = async {
        loop {
            let (id, (operation, body)) = tokio::select! {
                frame = next(&mut frames) => {
                    deliver(frame?, &mut waiting)?;
                    continue;
                }
                _ = pings.tick() => (PING_ID, (records::PING, Vec::new())),
                request = outbox.recv() => {
                    last_id = last_id.checked_add(1).unwrap_or(1);
                    let (request, caller) = request.unzip();
                    waiting.extend(caller.map(|caller| (last_id, caller)));
                    (last_id, request.unwrap_or((records::CLOSE, Vec::new())))
                }
            };
            let frame = [&id.to_be_bytes(), &operation.to_be_bytes(), &body[..]].concat();
            timeout(session_timeout, frames.feed(Bytes::from(frame))).await??;
            // Requests that are waiting together leave in one write.
            if outbox.is_empty() {
                timeout(session_timeout, SinkExt::<Bytes>::flush(&mut frames)).await??;
            }
            if operation == records::CLOSE {
                return Ok(());
            }
        }
    }
    .await;
    if let Err(why) = ended {
        for (_, caller) in waiting {
            caller.send(Err(io::Error::other(why.to_string()))).ok();
        }
    }
}

async fn next(frames: &mut Frames) -> io::Result<Bytes> {
    match frames.next().await {
        Some(Err(error))
            if error.get_ref().is_some_and(|it| it.is::<LengthDelimitedCodecError>()) =>
        {
            Err(io::Error::other(format!(
                "it is not ZooKeeper, or sent more than {MOST_MEBIBYTES} MiB at once"
            )))
        }
        Some(frame) => Ok(frame?.freeze()),
        None => Err(io::Error::other("it closed the connection")),
    }
}

fn deliver(mut frame: Bytes, waiting: &mut VecDeque<(i32, Caller)>) -> io::Result<()> {
    let id = frame.try_get_i32()?;
    let _last_transaction = frame.try_get_i64()?;
    let code = frame.try_get_i32()?;
    if id == PING_ID {
        return Ok(());
    }
    let Some((_, caller)) = waiting.pop_front_if(|(expected, _)| *expected == id) else {
        return Err(io::Error::other("it answered out of order"));
    };
    caller.send(Ok(if code == 0 { Ok(frame) } else { Err(code) })).ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_reply_over_the_limit_is_refused_before_it_is_read() {
        let (ours, mut server) = duplex(1 << 16);
        server.write_all(&[0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 100, 0]).await.unwrap();
        let session = Session::open(Box::new(ours), None).await.unwrap();
        let announce = async {
            tokio::task::yield_now().await;
            server.write_u32((MOST_MEBIBYTES as u32) << 20 | 1).await
        };
        let (listed, _) = futures::join!(session.children("/fluss"), announce);
        assert!(listed.unwrap_err().to_string().contains("more than 64 MiB"));
        assert!(!session.is_open());
    }
}
