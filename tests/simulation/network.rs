//! Simulates the operator's connections to Fluss, ZooKeeper and Doris.

use std::{io, sync::Arc};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt, channel::mpsc};
use prost::Message;
use testbed::Reply;
use tokio::{
    io::DuplexStream,
    time::{Instant, sleep_until},
};
use tokio_util::codec::LengthDelimitedCodec;

use super::{
    destructive_checks::{ELECTIONS, Sent},
    faulty_link::{Call, Failure, FaultyLink},
    fluss::{Node, SERVERS, reply_frame},
    noise::{garble, garbled},
    world::World,
};
use crate::{
    engine::fluss::client::wire::messages::*,
    net,
    net::{Network, Row, Sql, SqlError, Stream, Target, ZooKeeper},
};

#[async_trait]
impl Network for FaultyLink {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let host = address.split(':').next().unwrap();
        let node = match SERVERS.into_iter().find(|id| id.to_string() == host) {
            Some(id) => Node::Tablet(id),
            None if host == "coordinator" => Node::Coordinator,
            None => return Err(io::ErrorKind::HostUnreachable.into()),
        };
        let fluss = &mut self.world.lock().fluss;
        if fluss.process(node).is_down {
            return Err(io::ErrorKind::ConnectionRefused.into());
        } else if let Node::Tablet(id) = node {
            fluss.server(id).load.connections += 1;
        }
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(self.clone().serve_fluss(node, fluss.process(node).restarts, ours));
        Ok(Box::new(theirs))
    }

    async fn zookeeper(&self, _: Target<'_>) -> io::Result<Arc<dyn ZooKeeper>> {
        Ok(Arc::new(self.clone()))
    }

    async fn mysql(&self, _: Target<'_>) -> Result<Box<dyn Sql>, SqlError> {
        Ok(Box::new(Session { link: self.clone(), restarts: self.world.lock().doris_restarts }))
    }
}

impl FaultyLink {
    /// Answers one connection's calls in order, as a worker thread does.
    async fn serve_fluss(self, node: Node, restarts: u32, stream: DuplexStream) {
        let (mut replies, frames) = LengthDelimitedCodec::builder().new_framed(stream).split();
        let (stamp, mut stamped) = mpsc::unbounded();
        let frames =
            frames.filter_map(async |frame| Some(Ok((frame.ok()?.freeze(), Instant::now()))));
        let reader = tokio::spawn(frames.forward(stamp));
        while let Some((mut body, sent)) = stamped.next().await {
            let key = body.get_i16();
            let _version = body.get_i16();
            let id = body.get_i32();
            self.wait_for_lock(node, key).await;
            let deliver = |world: &mut World, sent| {
                let is_same_process = world.fluss.process(node).restarts == restarts;
                is_same_process.then(|| {
                    world.run_request(
                        node,
                        key,
                        body.clone(),
                        Sent { operator: self.operator, at: sent },
                    )
                })
            };
            let mut frame = match self.carry(describe(node, key, &body), sent, deliver).await {
                Ok(Some(answer)) => reply_frame(id, answer),
                Err(Failure::Silent) => continue,
                Ok(None) | Err(Failure::Broken) => break,
            };
            if let Some(rng) = self.world.lock().garbles(false) {
                garble(rng, &mut frame);
            }
            replies.send(Bytes::from(frame)).await.ok();
        }
        reader.abort();
    }

    async fn wait_for_lock(&self, node: Node, key: i16) {
        let (Node::Tablet(id), NotifyRequest::API_KEY | StopReplicaRequest::API_KEY) = (node, key)
        else {
            return;
        };
        self.world.lock().fluss.server(id).load.control_calls += 1;
        let locked_until = || self.world.lock().fluss.server(id).locked_until;
        while let Some(end) = locked_until().filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}

fn describe(node: Node, key: i16, body: &Bytes) -> Call {
    let (name, is_write) = match key {
        CreateDatabaseRequest::API_KEY => (CreateDatabaseRequest::NAME, true),
        CreateTableRequest::API_KEY => (CreateTableRequest::NAME, true),
        DropTableRequest::API_KEY => (DropTableRequest::NAME, true),
        AlterTableRequest::API_KEY => (AlterTableRequest::NAME, true),
        CreatePartitionRequest::API_KEY => (CreatePartitionRequest::NAME, true),
        DropPartitionRequest::API_KEY => (DropPartitionRequest::NAME, true),
        NotifyRequest::API_KEY => {
            let notices = NotifyRequest::decode(body.clone()).unwrap().notices;
            (NotifyRequest::NAME, notices[0].bucket_epoch >= 0)
        }
        StopReplicaRequest::API_KEY => (
            StopReplicaRequest::NAME,
            StopReplicaRequest::decode(body.clone())
                .unwrap()
                .stops
                .iter()
                .any(|it| it.leader_epoch >= 0),
        ),
        AddTagRequest::API_KEY => (AddTagRequest::NAME, true),
        RemoveTagRequest::API_KEY => (RemoveTagRequest::NAME, true),
        RebalanceRequest::API_KEY => (RebalanceRequest::NAME, true),
        CancelRebalanceRequest::API_KEY => (CancelRebalanceRequest::NAME, true),
        TableInfoRequest::API_KEY => (TableInfoRequest::NAME, false),
        MetadataRequest::API_KEY => (MetadataRequest::NAME, false),
        _ => ("read", false),
    };
    Call { what: format!("{name} to {node:?}"), is_write, may_repeat: true }
}

fn zookeeper_read() -> Call {
    Call { what: "read from ZooKeeper".into(), is_write: false, may_repeat: false }
}

#[async_trait]
impl ZooKeeper for FaultyLink {
    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<net::Node>>> {
        let paths = paths.to_vec();
        let operator = self.operator;
        let read = move |world: &mut World, at| {
            if paths.iter().any(|path| path.ends_with("/buckets")) {
                world.note_read(ELECTIONS, Sent { operator, at });
            }
            let node = |path: &String| {
                let mut node = world.fluss.znode(path)?;
                world.garbles(false).into_iter().for_each(|rng| garble(rng, &mut node.data));
                Some(node)
            };
            paths.iter().map(node).collect()
        };
        self.send(zookeeper_read(), read).await.ok_or(io::ErrorKind::ConnectionReset.into())
    }

    async fn children(&self, path: &str) -> io::Result<Vec<String>> {
        let path = path.to_owned();
        let list = move |world: &mut World, _| world.fluss.znode_children(&path);
        self.send(zookeeper_read(), list).await.ok_or(io::ErrorKind::ConnectionReset.into())
    }
}

struct Session {
    link: FaultyLink,
    restarts: u32,
}

#[async_trait]
impl Sql for Session {
    async fn query(&mut self, statement: &str) -> Result<Vec<Row>, SqlError> {
        let is_write =
            !["SHOW", "DESC", "SET", "SYNC", "USE"].iter().any(|it| statement.starts_with(it));
        let call = Call { what: statement.into(), is_write, may_repeat: false };
        let restarts = self.restarts;
        let statement = statement.to_owned();
        let operator = self.link.operator;
        let deliver = move |world: &mut World, at| match is_write {
            _ if world.doris_restarts != restarts => None,
            true => Some(world.run_statement(&statement, Sent { operator, at })),
            false => Some(world.run_query(&statement, Sent { operator, at })),
        };
        match self.link.send(call, deliver).await.flatten() {
            None => Err(SqlError::Connection("it was reset".into())),
            Some(Reply::Done) => Ok(Vec::new()),
            Some(Reply::Failed(why)) => {
                Err(SqlError::Server { code: why.code, message: why.message })
            }
            Some(Reply::Rows(names, mut rows)) => {
                let mut world = self.link.world.lock();
                for cell in rows.iter_mut().flatten().flatten() {
                    world.garbles(true).into_iter().for_each(|rng| *cell = garbled(rng, cell));
                }
                let columns: Arc<[String]> = names.into();
                Ok(rows.into_iter().map(|cells| Row { columns: columns.clone(), cells }).collect())
            }
        }
    }
}
