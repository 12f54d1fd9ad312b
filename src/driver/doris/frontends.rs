//! A pool of sessions with whichever frontend can reach the master.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use crate::{
    api,
    driver::{
        Network, Result, Secrets,
        network::{Certificates, Row, Sql, SqlError, SqlTarget},
    },
    metrics::METRICS,
    model::{Note, Reason},
};

const SESSIONS: usize = 16;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const READ_DEADLINE: Duration = Duration::from_secs(20);
/// ADD ROLLUP may wait three minutes for a backend before it returns.
const CHANGE_DEADLINE: Duration = Duration::from_secs(240);

pub struct Frontends {
    spec: api::Doris,
    secrets: Secrets,
    network: Arc<dyn Network>,
    permits: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    /// The endpoint that last worked.
    preferred: usize,
    /// Remembered for as long as it took, so that many callers wait for one timeout.
    failure: Option<(Note, Instant)>,
}

struct Connection {
    address: String,
    sql: Box<dyn Sql>,
}

/// It has seen every change that the master had made when it was handed out.
pub struct Session<'a> {
    frontends: &'a Frontends,
    /// Taken out for each statement, so that one that is broken or abandoned is not used again.
    connection: Option<Connection>,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Frontends {
    pub fn new(spec: api::Doris, secrets: Secrets, network: Arc<dyn Network>) -> Self {
        Self { spec, secrets, network, permits: Semaphore::new(SESSIONS), state: Mutex::default() }
    }

    pub async fn session(&self) -> Result<Session<'_>> {
        let _permit = self.permits.acquire().await.ok();
        let connection = self.state.lock().idle.pop();
        let mut session = Session { frontends: self, connection, _permit };
        if session.connection.is_some() && session.send("SYNC", CONNECT_DEADLINE).await.is_err() {
            session.connection = None;
            self.state.lock().idle.clear();
        }
        if session.connection.is_none() {
            session.connect().await?;
        }
        Ok(session)
    }
}

impl Session<'_> {
    pub async fn read(&mut self, statement: &str) -> Result<Vec<Row>> {
        // Nothing in a spec makes a read fail.
        let passing = |note: Note| match note.reason {
            Reason::EngineRefused => Reason::EngineError.because(note),
            _ => note,
        };
        self.send(statement, READ_DEADLINE).await.map_err(passing)
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        self.send(statement, CHANGE_DEADLINE).await.map(|_| ())
    }

    /// Connects again if a reply has broken the connection.
    pub async fn mend(&mut self) -> Result<()> {
        if self.connection.is_none() { self.connect().await } else { Ok(()) }
    }

    async fn send(&mut self, statement: &str, deadline: Duration) -> Result<Vec<Row>> {
        let broken =
            || Reason::EngineUnreachable.because("the connection to the frontend is broken");
        let mut connection = self.connection.take().ok_or_else(broken)?;
        let reply =
            within(&connection.address, verb(statement), deadline, connection.sql.query(statement))
                .await;
        let is_usable = !matches!(&reply, Err(note) if matches!(note.reason, Reason::EngineUnreachable | Reason::EngineBusy));
        self.connection = is_usable.then_some(connection);
        reply
    }

    async fn connect(&mut self) -> Result<()> {
        let (Frontends { spec, state, .. }, started) = (self.frontends, Instant::now());
        let (preferred, mut failure) = match &*state.lock() {
            State { failure: Some((note, until)), .. } if started < *until => {
                return Err(note.clone());
            }
            State { preferred, .. } => {
                (*preferred, Reason::EngineUnreachable.because("there is no endpoint"))
            }
        };
        let endpoints = spec.endpoints.0.iter().enumerate();
        for (index, address) in endpoints.clone().skip(preferred).chain(endpoints.take(preferred)) {
            match self.open(address).await {
                Ok(()) => {
                    state.lock().preferred = index;
                    return Ok(());
                }
                // A frontend's refusal says more than another's silence.
                Err(note) if index == preferred || note.reason != Reason::EngineUnreachable => {
                    failure = note
                }
                Err(_) => {}
            }
            self.connection = None;
        }
        state.lock().failure = Some((failure.clone(), Instant::now() + started.elapsed()));
        Err(failure)
    }

    async fn open(&mut self, address: &str) -> Result<()> {
        let (Frontends { spec, secrets, network, .. }, none) =
            (self.frontends, Certificates::default());
        let certificates = secrets.certificates.as_ref().unwrap_or(&none);
        let tls = spec.tls.as_ref().map(|tls| (certificates, tls.server_name.as_deref()));
        let target = SqlTarget { address, credentials: secrets.credentials.as_ref(), tls };
        let sql = within(address, "Connect", CONNECT_DEADLINE, network.mysql(target)).await?;
        self.connection = Some(Connection { address: address.into(), sql });
        // Only the master knows that a table is WAITING_STABLE.
        self.send("SET forward_to_master = true", CONNECT_DEADLINE).await?;
        self.send("SYNC", CONNECT_DEADLINE).await.map(|_| ())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.frontends.state.lock().idle.extend(self.connection.take());
    }
}

async fn within<T>(
    address: &str,
    verb: &'static str,
    deadline: Duration,
    call: impl Future<Output = std::result::Result<T, SqlError>>,
) -> Result<T> {
    let started = Instant::now();
    let reply = match timeout(deadline, call).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(SqlError::Server { code, message })) => Err(refusal(code, &message)),
        Ok(Err(SqlError::Connection(why))) => {
            Err(Reason::EngineUnreachable.because(format!("cannot use {address}: {why}")))
        }
        Err(_) => Err(Reason::EngineBusy.because(format!("{address} did not answer in time"))),
    };
    METRICS.called("doris", verb, reply.as_ref().err(), started.elapsed());
    reply
}

fn verb(statement: &str) -> &'static str {
    let verbs = [
        "SHOW", "DESC", "SYNC", "SET", "CREATE", "ALTER", "BUILD", "CANCEL", "TRUNCATE", "DROP",
        "ADMIN",
    ];
    verbs.into_iter().find(|verb| statement.starts_with(verb)).unwrap_or("Other")
}

/// Doris gives nearly every error the same code, so they are told apart by their words.
fn refusal(code: u16, message: &str) -> Note {
    const BAD_LOGIN: u16 = 1045;
    const KINDS: [(Reason, &[&str]); 5] = [
        (Reason::NotAuthorized, &["Access denied", "command denied to user"]),
        (
            Reason::EngineUnreachable,
            &[
                "Failed to get master client",
                "ForwardToMasterException",
                "Node catalog is not ready",
            ],
        ),
        (
            Reason::TooFewServers,
            &["less than the number of available backends", "Failed to find enough backend"],
        ),
        (
            Reason::TableBusy,
            &[
                "is not NORMAL",
                "cannot be dropped. please cancel",
                "in the COMMITTED state",
                "has few healthy replica",
                "has build index job",
            ],
        ),
        (
            Reason::EngineError,
            &["Failed to create partition", "Reach limit of connections", "get lock timeout"],
        ),
    ];
    let sentence = message.rsplit("detailMessage = ").next().unwrap_or(message).trim();
    let kind =
        KINDS.iter().find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase)));
    let reason = match kind {
        _ if code == BAD_LOGIN => Reason::AuthenticationFailed,
        Some((reason, _)) => *reason,
        None => Reason::EngineRefused,
    };
    let sentence = sentence.lines().next().unwrap_or_default();
    // The user's name comes from a Secret.
    let is_of_user = matches!(reason, Reason::AuthenticationFailed | Reason::NotAuthorized);
    let anonymous = sentence
        .split_once("user '")
        .filter(|_| is_of_user)
        .map(|(start, _)| format!("{start}this user"));
    reason.because(format!("Doris says: {}", anonymous.as_deref().unwrap_or(sentence)))
}
