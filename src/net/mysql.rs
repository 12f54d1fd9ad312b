//! The MySQL protocol, on mysql_async. Only text queries are sent: Doris cannot prepare DDL.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use mysql_async::{ClientIdentity, Conn, Error, OptsBuilder, SslOpts, Value, prelude::Queryable};

use super::network::{Row, Sql, SqlError, Target};

/// The most memory that one reply may fill. That is enough for some 100,000 tablets or 200,000
/// tables.
const MOST_MEBIBYTES: usize = 128;

/// One MySQL connection. The inner value is `None` only while the connection is being dropped.
pub struct Connection(Option<Conn>);

pub async fn connect(
    Target { address, credentials, tls }: Target<'_>,
) -> Result<Connection, SqlError> {
    let (host, port) = address
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)))
        .ok_or_else(|| SqlError::Connection("the port is not valid".into()))?;
    let tls = tls.map(|(certificates, server_name)| {
        let identity = certificates
            .client
            .clone()
            .map(|(chain, key)| ClientIdentity::new(chain.into(), key.into()));
        SslOpts::default()
            .with_disable_built_in_roots(certificates.authority.is_some())
            .with_root_certs(certificates.authority.iter().map(|pem| pem.clone().into()).collect())
            .with_client_identity(identity)
            .with_danger_tls_hostname_override(server_name.map(String::from))
    });
    let options = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .user(Some(credentials.map_or("root", |login| &login.username)))
        .pass(credentials.map(|login| &login.password))
        .ssl_opts(tls)
        .prefer_socket(false)
        // Without these two values the library reads them with a SELECT, and Doris fails every
        // SELECT while no backend is alive.
        .max_allowed_packet(Some(16 << 20))
        .wait_timeout(Some(8 * 3600));
    Ok(Connection(Some(Conn::new(options).await?)))
}

#[async_trait]
impl Sql for Connection {
    async fn query(&mut self, statement: &str) -> Result<Vec<Row>, SqlError> {
        let closed = || SqlError::Connection("it is closed".into());
        let mut reply = self.0.as_mut().ok_or_else(closed)?.query_iter(statement).await?;
        let columns: Arc<[String]> =
            reply.columns_ref().iter().map(|column| column.name_str().into()).collect();
        let mut rows = Vec::new();
        let mut size = 0;
        while let Some(row) = reply.next().await? {
            let cells: Vec<Option<String>> = row.unwrap_raw().into_iter().map(text).collect();
            size += size_of::<Row>() + size_of_val(&*cells);
            size += cells.iter().flatten().map(String::len).sum::<usize>();
            if size > MOST_MEBIBYTES << 20 {
                let why = format!("its reply takes more than {MOST_MEBIBYTES} MiB");
                return Err(SqlError::Connection(why));
            }
            rows.push(Row { columns: columns.clone(), cells });
        }
        reply.drop_result().await?;
        Ok(rows)
    }
}

fn text(value: Option<Value>) -> Option<String> {
    match value? {
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => None,
    }
}

/// Closes the connection at once. Otherwise the library would read an unfinished reply to its end,
/// in a task with no deadline.
impl Drop for Connection {
    fn drop(&mut self) {
        self.0.take().and_then(|connection| connection.disconnect().now_or_never());
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(error) => Self::Server { code: error.code, message: error.message },
            other => Self::Connection(other.to_string().replace("Input/output error: ", "")),
        }
    }
}
