//! The MySQL protocol, on mysql_async. Only text queries are sent: Doris cannot prepare DDL.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_async::{ClientIdentity, Conn, Error, OptsBuilder, SslOpts, Value, prelude::Queryable};

use super::network::{Row, Sql, SqlError, SqlTarget};

pub async fn connect(
    SqlTarget { address, credentials, tls }: SqlTarget<'_>,
) -> Result<Conn, SqlError> {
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
        // Otherwise the library selects these, and no SELECT works while no backend is alive.
        .max_allowed_packet(Some(16 << 20))
        .wait_timeout(Some(8 * 3600));
    Ok(Conn::new(options).await?)
}

#[async_trait]
impl Sql for Conn {
    async fn query(&mut self, statement: &str) -> Result<Vec<Row>, SqlError> {
        let rows: Vec<mysql_async::Row> = Queryable::query(self, statement).await?;
        let columns = rows.first().into_iter().flat_map(|row| row.columns_ref());
        let columns: Arc<[String]> = columns.map(|column| column.name_str().into()).collect();
        let text = |value: Option<Value>| match value? {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        let row = |row: mysql_async::Row| Row {
            columns: columns.clone(),
            cells: row.unwrap_raw().into_iter().map(text).collect(),
        };
        Ok(rows.into_iter().map(row).collect())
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
