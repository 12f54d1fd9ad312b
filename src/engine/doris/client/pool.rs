//! A pool of sessions with whichever frontend can reach the master.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::{
    capabilities::{ALL_CONNECTIONS, Capabilities, SETTINGS, VARIABLES},
    errors,
};
use crate::{
    api::DorisSpec,
    engine::{
        doris::dialect::release::Release,
        error::{EngineError, ErrorKind, Result, count_call},
    },
    net::{Certificates, Network, Row, Secrets, Sql, SqlError, Target},
    schema::Origin,
    status::text,
};

const SESSIONS: usize = 16;
/// A change can hold its session for minutes. The other sessions are kept for reads and cancels.
const CHANGES_AT_ONCE: usize = 12;
/// A change that gets no session within this time is not sent, and its caller tries again later.
const WAIT_FOR_CHANGE: Duration = Duration::from_secs(2);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const READ_DEADLINE: Duration = Duration::from_secs(20);
/// ADD ROLLUP may wait three minutes for a backend before it returns.
const CHANGE_DEADLINE: Duration = Duration::from_secs(240);

/// Settings and rights can change under an open connection, so they are read again after this long.
const CAPABILITIES_LAST: Duration = Duration::from_secs(60);

pub struct Pool {
    spec: DorisSpec,
    secrets: Secrets,
    network: Arc<dyn Network>,
    sessions: Semaphore,
    changes: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    /// The index of the endpoint that last worked, which is tried first.
    preferred: usize,
    /// The last failure to connect, and until when it is remembered. It is remembered for as long
    /// as it took, so that many callers wait for only one timeout.
    failure: Option<(EngineError, Instant)>,
    /// What a frontend has last said about its release.
    release: Option<Release>,
}

struct Connection {
    address: String,
    sql: Box<dyn Sql>,
    capabilities: Capabilities,
    /// When the capabilities were read.
    asked: Instant,
}

/// A connection on loan from the pool. When it is handed out, its frontend has caught up with every
/// change that the master has made.
pub struct Session<'a> {
    pool: &'a Pool,
    /// The connection is taken out for each statement, so that one whose statement failed midway or
    /// was abandoned is not used again.
    connection: Option<Connection>,
    is_reusable: bool,
    _permits: Vec<SemaphorePermit<'a>>,
}

impl Pool {
    pub fn new(spec: DorisSpec, secrets: Secrets, network: Arc<dyn Network>) -> Self {
        Self {
            spec,
            secrets,
            network,
            sessions: Semaphore::new(SESSIONS),
            changes: Semaphore::new(CHANGES_AT_ONCE),
            state: Mutex::default(),
        }
    }

    /// Connects if no frontend has answered yet. If none does, the caller's next call says why.
    pub async fn release(&self) -> Release {
        if self.state.lock().release.is_none() {
            self.session().await.ok();
        }
        self.state.lock().release.unwrap_or_default()
    }

    /// Returns a session for reads, cancels and resets. Slow changes never take all of these.
    pub async fn session(&self) -> Result<Session<'_>> {
        self.open_session(Vec::new()).await
    }

    /// Returns a session for a change, which may hold it for minutes.
    pub async fn session_for_change(&self) -> Result<Session<'_>> {
        self.open_session(vec![acquire(&self.changes, WAIT_FOR_CHANGE).await?]).await
    }

    async fn open_session<'a>(
        &'a self,
        mut permits: Vec<SemaphorePermit<'a>>,
    ) -> Result<Session<'a>> {
        permits.push(acquire(&self.sessions, CHANGE_DEADLINE).await?);
        let connection = self.state.lock().idle.pop();
        let mut session = Session { pool: self, connection, is_reusable: true, _permits: permits };
        // SYNC brings the frontend up to date. If it fails, the other idle connections are
        // distrusted too.
        if session.connection.is_some() && session.send("SYNC", CONNECT_DEADLINE).await.is_err() {
            session.connection = None;
            self.state.lock().idle.clear();
        }
        match session.connection.as_ref().map(|it| it.asked.elapsed()) {
            None => session.connect().await?,
            Some(age) if age > CAPABILITIES_LAST => session.read_capabilities().await?,
            Some(_) => {}
        }
        Ok(session)
    }
}

async fn acquire(semaphore: &Semaphore, patience: Duration) -> Result<SemaphorePermit<'_>> {
    match timeout(patience, semaphore.acquire()).await {
        Ok(Ok(permit)) => Ok(permit),
        _ => Err(ErrorKind::Busy.because(
            "earlier statements to Doris have yet to return; to see them, run SHOW FULL \
             PROCESSLIST",
        )),
    }
}

impl Session<'_> {
    pub fn capabilities(&self) -> Capabilities {
        self.connection.as_ref().map(|it| it.capabilities.clone()).unwrap_or_default()
    }

    pub fn is_admin(&self) -> bool {
        // A broken connection fails its next statement, whichever that is.
        self.connection.as_ref().is_none_or(|it| it.capabilities.is_admin)
    }

    pub fn release(&self) -> Release {
        self.connection.as_ref().map(|it| it.capabilities.release).unwrap_or_default()
    }

    /// Reads a time that Doris has printed. Returns `None` for NULL, and if the connection's time
    /// zone is not known.
    pub fn time(&self, text: &str) -> Option<Timestamp> {
        let zone = self.connection.as_ref()?.capabilities.time_zone.as_ref()?;
        zone.to_timestamp(text.parse().ok()?).ok()
    }

    pub async fn read(&mut self, statement: &str) -> Result<Vec<Row>> {
        // `Refused` would blame the spec, but nothing in a spec makes a read fail.
        let as_temporary = |error: EngineError| match error.kind {
            ErrorKind::Refused => ErrorKind::Failed.because(error),
            _ => error,
        };
        self.send(statement, READ_DEADLINE).await.map_err(as_temporary)
    }

    /// Sends a change. A failure says whether it may take effect all the same.
    pub async fn run(&mut self, statement: &str) -> Result<()> {
        match self.send(statement, CHANGE_DEADLINE).await {
            Ok(_) => Ok(()),
            Err(error) if error.says(errors::NO_LONGER_MASTER) => Err(error),
            Err(error) if error.says("WAITING_STABLE") && !self.is_admin() => Err(error.kind.because(format!(
                "{error}; if no job holds the table, its state must be reset, which needs ADMIN_PRIV ON *.*.*"
            ))),
            Err(error) => Err(error.of_change()),
        }
    }

    /// Sends a statement that changes the session itself. Its connection is then not used again.
    pub async fn prepare(&mut self, statement: &str) -> Result<()> {
        self.is_reusable = false;
        self.read(statement).await.map(|_| ())
    }

    /// Connects again if a reply has broken the connection.
    pub async fn reconnect_if_broken(&mut self) -> Result<()> {
        if self.connection.is_none() { self.connect().await } else { Ok(()) }
    }

    async fn send(&mut self, statement: &str, deadline: Duration) -> Result<Vec<Row>> {
        let broken = || ErrorKind::Unreachable.because("the connection to the frontend is broken");
        let mut connection = self.connection.take().ok_or_else(broken)?;
        let reply =
            within(&connection.address, verb(statement), deadline, connection.sql.query(statement))
                .await;
        let is_broken = reply.as_ref().is_err_and(|error| !error.is_answer());
        // The user may have lost a right that the connection's capabilities still show.
        self.is_reusable &=
            !(connection.capabilities.is_admin && reply.as_ref().is_err_and(is_denial));
        self.connection = if is_broken { None } else { Some(connection) };
        reply
    }

    /// Tries each endpoint in turn, beginning with the one that last worked.
    async fn connect(&mut self) -> Result<()> {
        let Pool { spec, state, .. } = self.pool;
        let started = Instant::now();
        let preferred = match &*state.lock() {
            State { failure: Some((error, until)), .. } if started < *until => {
                return Err(error.clone());
            }
            State { preferred, .. } => *preferred,
        };
        let mut failure =
            ErrorKind::Unreachable.because("the Engine lists no frontend in spec.doris.endpoints");
        let endpoints = spec.endpoints.0.iter().enumerate();
        for (index, address) in endpoints.clone().skip(preferred).chain(endpoints.take(preferred)) {
            match self.open(address).await {
                Ok(()) => {
                    state.lock().preferred = index;
                    return Ok(());
                }
                // One frontend's refusal tells the user more than another's being unreachable.
                Err(error) if index == preferred || error.kind != ErrorKind::Unreachable => {
                    failure = error
                }
                Err(_) => {}
            }
            self.connection = None;
        }
        state.lock().failure = Some((failure.clone(), Instant::now() + started.elapsed()));
        Err(failure)
    }

    async fn open(&mut self, address: &str) -> Result<()> {
        let Pool { spec, secrets, network, .. } = self.pool;
        let no_certificates = Certificates::default();
        let certificates = secrets.certificates.as_ref().unwrap_or(&no_certificates);
        let tls = spec.tls.as_ref().map(|tls| (certificates, tls.server_name.as_deref()));
        let target = Target { address, credentials: secrets.credentials.as_ref(), tls };
        let sql = within(address, "Connect", CONNECT_DEADLINE, network.mysql(target)).await?;
        self.connection = Some(Connection {
            address: address.into(),
            sql,
            capabilities: Capabilities::default(),
            asked: Instant::now(),
        });
        // Only the master knows that a table is WAITING_STABLE.
        self.send("SET forward_to_master = true", CONNECT_DEADLINE).await?;
        self.send("SYNC", CONNECT_DEADLINE).await?;
        // SHOW TABLET wants a current database, though any will do.
        self.send("USE information_schema", CONNECT_DEADLINE).await?;
        self.read_capabilities().await
    }

    async fn read_capabilities(&mut self) -> Result<()> {
        let mut values = BTreeMap::new();
        let value = |rows: Vec<Row>| rows.first().map(|row| row.text("Value").to_owned());
        for name in VARIABLES {
            let rows = self.read(&format!(r#"SHOW VARIABLES LIKE "{name}""#)).await?;
            values.extend(value(rows).map(|value| (name, value)));
        }
        if values.get(ALL_CONNECTIONS).is_some_and(|value| value != "true") {
            self.read(&format!("SET {ALL_CONNECTIONS} = true")).await?;
        }
        let mut is_admin = true;
        for name in SETTINGS {
            match self.read(&format!(r#"SHOW FRONTEND CONFIG LIKE "{name}""#)).await {
                Err(error) if is_denial(&error) => is_admin = false,
                rows => values.extend(value(rows?).map(|value| (name, value))),
            }
        }
        let cluster_id = match self.read("SHOW FRONTENDS").await {
            Err(error) if is_denial(&error) => Some(Origin::HIDDEN_CLUSTER),
            rows => rows?.first().map(|row| row.number("ClusterId")).transpose()?,
        };
        let capabilities = Capabilities::new(&values, cluster_id, is_admin);
        self.pool.state.lock().release = Some(capabilities.release);
        if let Some(connection) = &mut self.connection {
            connection.capabilities = capabilities;
            connection.asked = Instant::now();
        }
        Ok(())
    }
}

pub fn is_denial(error: &EngineError) -> bool {
    error.kind == ErrorKind::NotAuthorized
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.pool.state.lock().idle.extend(self.connection.take().filter(|_| self.is_reusable));
    }
}

/// Runs one call with a deadline, and counts it in the metrics.
async fn within<T>(
    address: &str,
    verb: &'static str,
    deadline: Duration,
    call: impl Future<Output = std::result::Result<T, SqlError>>,
) -> Result<T> {
    let started = Instant::now();
    let reply = match timeout(deadline, call).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(SqlError::Server { code, message })) => Err(errors::sort(code, &message)),
        Ok(Err(SqlError::Connection(why))) => {
            Err(ErrorKind::Unreachable.because(format!("cannot use {address}: {why}")))
        }
        Err(_) => Err(ErrorKind::Busy.because(format!(
            "frontend {address} did not answer within {}",
            text::duration(deadline)
        ))),
    };
    count_call("doris", verb, reply.as_ref().err(), started);
    reply
}

/// The error for something that cannot be written as a statement.
pub fn refused(why: String) -> EngineError {
    ErrorKind::Refused.because(why)
}

fn verb(statement: &str) -> &'static str {
    let verbs = [
        "SHOW", "DESC", "SYNC", "SET", "CREATE", "ALTER", "BUILD", "CANCEL", "TRUNCATE", "DROP",
        "ADMIN", "RECOVER", "SELECT",
    ];
    verbs.into_iter().find(|verb| statement.starts_with(verb)).unwrap_or("Other")
}
