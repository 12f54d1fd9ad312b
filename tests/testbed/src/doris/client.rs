//! A small blocking client, which unlike the operator's can read a row that is too short.

use std::{io, net::TcpStream, time::Duration};

use super::{
    Reply, Row,
    wire::{self, Fields, Wire},
};

/// This limit only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// A session with a frontend.
pub struct DorisClient(Wire<TcpStream>);

/// A frontend, and how its administrator logs in.
#[derive(Clone)]
pub struct Target {
    pub address: String,
    pub user: String,
    pub password: String,
}

impl DorisClient {
    /// Logs in, or says why that failed.
    pub fn connect(address: &str, user: &str, password: &str) -> Result<Self, String> {
        match Self::log_in(address, user, password) {
            Ok((_, Reply::Failed(failure))) => Err(failure.message),
            Ok((client, _)) => Ok(client),
            Err(error) => Err(format!("{address}: {error}")),
        }
    }

    fn log_in(address: &str, user: &str, password: &str) -> io::Result<(Self, Reply)> {
        let mut wire = Wire::new(TcpStream::connect(address)?);
        wire.stream.set_read_timeout(Some(PATIENCE))?;
        let greeting = wire.read()?;
        let mut fields = Fields(&greeting);
        fields.until_nul();
        // The challenge comes in two parts, after the session's id and after the capabilities.
        let [_, first, _, second] = [4, 8, 19, 12].map(|size| fields.bytes(size));
        let proof = wire::proof(password, &[first, second].concat());
        let capabilities = (wire::CAPABILITIES & !wire::CONNECT_WITH_DB).to_le_bytes();
        let settings = [&capabilities[..], &[0, 0, 0, 1, 45], &[0; 23]].concat();
        let size = [0, proof.len() as u8];
        wire.write(&[[&settings, user.as_bytes(), &size, &proof, wire::PLUGIN].concat()])?;
        let reply = Reply::decode(&wire.read_reply()?);
        Ok((Self(wire), reply))
    }

    /// Sends a statement and waits for the reply.
    pub fn query(&mut self, statement: &str) -> io::Result<Reply> {
        self.0.send_command(&[&[wire::COM_QUERY], statement.as_bytes()].concat())?;
        Ok(Reply::decode(&self.0.read_reply()?))
    }
}

impl Target {
    pub fn try_sql(&self, statement: &str) -> Result<Vec<Row>, String> {
        let mut client = DorisClient::connect(&self.address, &self.user, &self.password)?;
        match client.query(statement).map_err(|error| error.to_string())? {
            Reply::Done => Ok(Vec::new()),
            Reply::Rows(columns, rows) => {
                Ok(rows.into_iter().map(|row| columns.iter().cloned().zip(row).collect()).collect())
            }
            Reply::Failed(failure) => Err(failure.message),
        }
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> Vec<Row> {
        match self.try_sql(statement) {
            Ok(rows) => rows,
            Err(why) => panic!("{statement}: {why}"),
        }
    }

    pub fn database_id(&self, name: &str) -> Option<String> {
        let databases = self.sql("SHOW PROC '/dbs'");
        databases.into_iter().find(|row| row["DbName"].as_deref() == Some(name))?.remove("DbId")?
    }
}
