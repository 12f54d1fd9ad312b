//! Finds the lake tables whose old rows have not reached the lake.

use std::{collections::HashMap, mem, time::Duration};

use tokio::time::Instant;

use crate::{
    engine::fluss::{
        client::{FlussClient, lake, server_reads::Offset},
        round::{FlussReport, ScanRound},
    },
    schema::TableId,
    status::{Reason, text},
};

/// A row is late once it has missed this many rounds of tiering.
const ROUNDS_MISSED: u32 = 3;
const TABLES_PER_SCAN: usize = 16;
/// A table is checked once in each round of its tiering, and at least this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Tiering(HashMap<TableId, Checked>);

#[derive(Clone, Copy)]
struct Checked {
    at: Instant,
    lags: bool,
}

impl Tiering {
    pub async fn check(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let policy = &round.scope.policy;
        let before = mem::take(&mut self.0);
        let mut tables = Vec::from_iter(round.snapshot.seen().filter_map(|(path, status)| {
            let upkeep = status.upkeep.as_ref()?;
            Some((
                before.get(&status.id).copied(),
                path,
                status,
                upkeep.lake_freshness?,
                upkeep.modified_at,
            ))
        }));
        tables.sort_by_key(|(checked, ..)| checked.map(|it| it.at));
        let mut budget = TABLES_PER_SCAN;
        for (mut checked, path, status, freshness, modified_at) in tables {
            let allowed =
                freshness.saturating_mul(ROUNDS_MISSED).saturating_add(policy.timing.repair_after);
            // A table may have been put into the lake only by its last change.
            let border =
                policy.clock.now().checked_sub(allowed).ok().filter(|border| *border > modified_at);
            let Some(border) = border else { continue };
            if checked.is_none_or(|it| it.at.elapsed() >= freshness.min(LONGEST_PAUSE))
                && budget > 0
            {
                budget -= 1;
                // A check that fails leaves the last result standing.
                let lags = lake::lacks_rows(fluss, path, status, Offset::Since(border)).await;
                let lags = lags.unwrap_or(checked.is_some_and(|it| it.lags));
                checked = Some(Checked { at: Instant::now(), lags });
            }
            report.common.has_unsettled_faults |= checked.is_none();
            self.0.extend(checked.map(|checked| (status.id, checked)));
            if checked.is_some_and(|it| it.lags) {
                report.common.findings.push((path.clone(), Reason::TieringStalled.because(format!(
                    "rows that are more than {} old have not reached the lake; check that the tiering \
                     service's Flink job runs, read its log, and restart it if it hangs",
                    text::duration(allowed)
                ))));
            }
        }
    }
}
