//! Serves the simulated Fluss and its ZooKeeper on loopback, with no faults and in real time, to an
//! operator in another process.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::codec::LengthDelimitedCodec;

use super::fluss::{Fluss, Node, SERVERS, reply_frame};

const MAIL_ROUND: Duration = Duration::from_millis(2);
const GET_DATA: i32 = 4;
const GET_CHILDREN: i32 = 8;
const MULTI_READ: i32 = 22;
const NO_OPERATION: i32 = -1;
const NO_NODE: i32 = -101;

/// Starts a cluster that lasts as long as the runtime, and returns the `spec.fluss` for it.
pub async fn start() -> Value {
    let fluss = Arc::<Mutex<Fluss>>::default();
    for node in SERVERS.map(Node::Tablet).into_iter().chain([Node::Coordinator]) {
        let served = fluss.clone();
        let port = listen(move |frame, _| answer_fluss(&mut served.lock(), node, frame)).await;
        fluss.lock().ports.insert(node, port);
    }
    let served = fluss.clone();
    let zookeeper = listen(move |frame, is_first| match is_first {
        // The greeting has the timeout of the session after its first twelve bytes.
        true => [&[0; 4], &frame[12..16]].concat(),
        false => answer_zookeeper(&served.lock(), frame),
    });
    let zookeeper = format!("127.0.0.1:{}", zookeeper.await);
    let (host, port) = fluss.lock().address(Node::Coordinator);
    tokio::spawn(async move {
        loop {
            sleep(MAIL_ROUND).await;
            let mut fluss = fluss.lock();
            fluss.deliver_mail();
            fluss.happenings.clear();
        }
    });
    json!({"bootstrap": [format!("{host}:{port}")], "zookeeper": {"connect": zookeeper}})
}

/// Returns the port. `answer` is given each frame, and whether that is the first of its connection.
async fn listen(answer: impl Fn(Bytes, bool) -> Vec<u8> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let answer = answer.clone();
            let (replies, frames) = LengthDelimitedCodec::builder().new_framed(stream).split();
            let answers = frames
                .enumerate()
                .map(move |(number, frame)| Ok(Bytes::from(answer(frame?.freeze(), number == 0))));
            tokio::spawn(answers.forward(replies));
        }
    });
    port
}

fn answer_fluss(fluss: &mut Fluss, node: Node, mut request: Bytes) -> Vec<u8> {
    let key = request.get_i16();
    let _version = request.get_i16();
    let id = request.get_i32();
    reply_frame(id, fluss.answer(node, key, request))
}

fn answer_zookeeper(fluss: &Fluss, mut request: Bytes) -> Vec<u8> {
    let mut reply = Vec::new();
    reply.put_i32(request.get_i32());
    reply.put_bytes(0, 12); // The last transaction, and no error.
    match request.get_i32() {
        GET_CHILDREN => {
            let names = fluss.znode_children(&take_path(&mut request));
            reply.put_i32(names.len() as i32);
            names.iter().for_each(|name| put_data(&mut reply, name.as_bytes()));
        }
        MULTI_READ => {
            // Each read has a header of nine bytes, which begins with its operation.
            while request.split_to(9).get_i32() == GET_DATA {
                put_znode(&mut reply, fluss.znode(&take_path(&mut request)));
            }
        }
        // The operator reads nothing more from the reply to a sync or a ping.
        _ => {}
    }
    reply
}

/// Takes a path, and the flag for a watch that follows it.
fn take_path(request: &mut Bytes) -> String {
    let length = request.get_i32() as usize;
    let path = request.split_to(length);
    request.advance(1);
    String::from_utf8(path.into()).unwrap()
}

fn put_data(reply: &mut Vec<u8>, data: &[u8]) {
    reply.put_i32(data.len() as i32);
    reply.put_slice(data);
}

fn put_znode(reply: &mut Vec<u8>, node: Option<crate::net::Node>) {
    reply.put_i32(if node.is_some() { GET_DATA } else { NO_OPERATION });
    reply.put_bytes(0, 5); // The rest of the header.
    let Some(node) = node else { return reply.put_i32(NO_NODE) };
    put_data(reply, &node.data);
    reply.put_i64(0); // The transaction that created it.
    reply.put_i64(node.version);
    reply.put_bytes(0, 52); // The rest of its Stat.
}
