//! Finds the servers whose disks are over Fluss's write limit.
//!
//! Such a server goes on answering as leader, but refuses writes, and refuses to become the leader of
//! a bucket with a primary key. Only a write shows that, so each is sent one without any rows.

use std::collections::BTreeSet;

use futures::future::join_all;

use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::{
            client::{
                FlussClient, Leadership,
                wire::{code, messages::EmptyWriteRequest},
            },
            round::{FlussReport, ScanRound},
        },
    },
    schema::{ServerId, TableId, TablePath},
    status::{Reason, text},
};

/// With ACLs, the write must name a table on which the user has WRITE. One scan tries this many.
const TABLES_PER_SCAN: usize = 8;

#[derive(Default)]
pub struct Disks {
    /// The place among the tables of the one that the last write named.
    place: usize,
}

impl Disks {
    pub async fn check(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let tables = Vec::from_iter(round.snapshot.seen().map(|(_, status)| status.id));
        let servers = Vec::from_iter(round.cluster.servers.keys().copied());
        let mut answers = Vec::new();
        for _ in 0..tables.len().min(TABLES_PER_SCAN) {
            self.place %= tables.len();
            let Some(table) = tables.get(self.place) else { break };
            answers = join_all(servers.iter().map(|server| is_full(fluss, *server, *table))).await;
            if answers.iter().any(Result::is_ok) {
                break;
            }
            self.place += 1;
        }
        for (server, answer) in servers.into_iter().zip(answers) {
            match answer {
                Ok(true) => _ = report.safety.full_disks.insert(server),
                Ok(false) => {}
                // A server that is down holds up a restart anyway.
                Err(error) if !error.is_answer() => _ = report.safety.absent.insert(server),
                Err(error) => {
                    let cure = if error.kind == ErrorKind::NotAuthorized {
                        "grant the Engine's user WRITE on a table".into()
                    } else {
                        error.to_string()
                    };
                    report.safety.disks_unknown = Some(format!(
                        "server {server} does not tell whether its disk is full; {cure}"
                    ));
                }
            }
        }
        report_full(round, report);
    }
}

async fn is_full(fluss: &FlussClient, server: ServerId, table: TableId) -> Result<bool> {
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    if !peer.capabilities.release.limits_disks() {
        return Ok(false);
    }
    match peer.call(&EmptyWriteRequest { acks: 1, table_id: table.0, timeout_ms: 1000 }).await {
        Err(error) if error.has_code(code::DISK_FULL) => Ok(true),
        answer => answer.map(|_| false),
    }
}

fn report_full(round: &ScanRound<'_>, report: &mut FlussReport) {
    let full: &BTreeSet<ServerId> = &report.safety.full_disks;
    if full.is_empty() {
        return;
    }
    let fault = Reason::DiskFull.because(format!(
        "the disk is over the write limit on {}, where writes and elections are refused; free some \
         space, enlarge the volume, or raise server.data-disk.write-limit-ratio",
        text::named("server", full)
    ));
    for (path, status) in round.snapshot.seen() {
        let is_blocked = status.buckets.iter().any(|bucket| {
            match bucket.servers_that(Leadership::Leads).next() {
                Some(leader) => full.contains(&leader),
                None => bucket.replicas.keys().any(|server| full.contains(server)),
            }
        });
        if is_blocked {
            report.common.stalled.push((path.clone(), fault.clone()));
            report.explained.insert(path.clone());
        }
    }
    report.common.findings.push((TablePath::default(), fault));
}
