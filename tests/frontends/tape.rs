//! A network that records what a real frontend answers, or plays that back.

use std::{collections::BTreeMap, io, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::net::{Network, Row, Sockets, Sql, SqlError, Stream, Target, ZooKeeper};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Reply {
    /// The first row has the names of the columns.
    Rows(Vec<Vec<Option<String>>>),
    Error {
        code: u16,
        message: String,
    },
}

/// How many changes had been sent, the user, the statement, and its last reply before the next change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange(usize, String, String, Reply);

#[derive(Default)]
struct State {
    changes: usize,
    /// The replies to each user's statements, by the number of changes before them.
    replies: BTreeMap<(String, String), BTreeMap<usize, Reply>>,
}

#[derive(Clone, Default)]
pub struct Tape {
    state: Arc<Mutex<State>>,
    is_recording: bool,
}

struct Connection {
    tape: Tape,
    user: String,
    real: Option<Box<dyn Sql>>,
}

impl Tape {
    pub fn blank() -> Self {
        Self { is_recording: true, ..Self::default() }
    }

    pub fn of(exchanges: Vec<Exchange>) -> Self {
        let tape = Self::default();
        for Exchange(changes, user, statement, reply) in exchanges {
            tape.state.lock().replies.entry((user, statement)).or_default().insert(changes, reply);
        }
        tape
    }

    /// Leaves out each reply to a read that is the same as the one before.
    pub fn exchanges(&self) -> Vec<Exchange> {
        let mut all = Vec::new();
        for ((user, statement), replies) in &self.state.lock().replies {
            let mut replies = Vec::from_iter(replies);
            replies.dedup_by(|later, earlier| later.1 == earlier.1 && !is_change(statement));
            let exchange = |(at, reply): (&usize, &Reply)| {
                Exchange(*at, user.clone(), statement.clone(), reply.clone())
            };
            all.extend(replies.into_iter().map(exchange));
        }
        all.sort_by_key(|Exchange(changes, _, statement, _)| (*changes, !is_change(statement)));
        all
    }
}

fn is_change(statement: &str) -> bool {
    !["SHOW", "DESC", "SELECT", "SET", "SYNC", "USE"].iter().any(|verb| statement.starts_with(verb))
}

#[async_trait]
impl Network for Tape {
    async fn connect(&self, _: &str) -> io::Result<Box<dyn Stream>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn zookeeper(&self, _: Target<'_>) -> io::Result<Arc<dyn ZooKeeper>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn mysql(&self, target: Target<'_>) -> Result<Box<dyn Sql>, SqlError> {
        let user = target.credentials.map_or("root", |login| &login.username).into();
        let real = if self.is_recording { Some(Sockets.mysql(target).await?) } else { None };
        Ok(Box::new(Connection { tape: self.clone(), user, real }))
    }
}

#[async_trait]
impl Sql for Connection {
    async fn query(&mut self, statement: &str) -> Result<Vec<Row>, SqlError> {
        let fresh = match &mut self.real {
            None => None,
            Some(real) => Some(match real.query(statement).await {
                Err(SqlError::Server { code, message }) => Reply::Error { code, message },
                rows => {
                    let rows = rows?;
                    let header =
                        rows.first().map(|row| row.columns.iter().cloned().map(Some).collect());
                    Reply::Rows(
                        header.into_iter().chain(rows.into_iter().map(|row| row.cells)).collect(),
                    )
                }
            }),
        };
        let state = &mut *self.tape.state.lock();
        state.changes += usize::from(is_change(statement));
        let replies = state.replies.entry((self.user.clone(), statement.into())).or_default();
        replies.extend(fresh.map(|reply| (state.changes, reply)));
        let earliest = if is_change(statement) { state.changes } else { 0 };
        match replies.range(earliest..=state.changes).next_back().map(|(_, reply)| reply.clone()) {
            None => panic!("no reply is recorded for {statement}; see tests/frontends/README.md"),
            Some(Reply::Error { code, message }) => Err(SqlError::Server { code, message }),
            Some(Reply::Rows(rows)) => {
                let columns: Arc<[String]> =
                    rows.iter().take(1).flatten().flatten().cloned().collect();
                Ok(rows
                    .into_iter()
                    .skip(1)
                    .map(|cells| Row { columns: columns.clone(), cells })
                    .collect())
            }
        }
    }
}
