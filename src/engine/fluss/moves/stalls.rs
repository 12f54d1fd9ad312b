//! Frees a rebalance that waits for something that will not come.
//!
//! The coordinator ends a move only when the bucket's leader asks it to change the ISR. No leader
//! asks if the new replicas were in sync before the coordinator started, or if the bucket is dropped.

use std::collections::{BTreeMap, HashMap};

use super::rules;
use crate::{
    engine::{
        error::{EngineError, Result},
        findings::{REPAIRS_PER_SCAN, Remedy},
        fluss::{
            client::{
                Bucket, FlussClient, ReplicaStatus, rebalance, rebalance::Plan, server_reads,
                server_reads::Offset,
            },
            round::{FirstSeen, FlussReport, ScanRound},
        },
    },
    schema::{AssignmentId, BucketId, ServerId, TablePath},
    status::{Reason, StatusMessage},
};

const MOST_ATTEMPTS: u32 = 3;

#[derive(Default)]
pub struct Stalls {
    /// The buckets whose moves wait for a change of the ISR, each with the version of its znode.
    waiting: FirstSeen<(BucketId, Option<i64>)>,
    attempts: BTreeMap<BucketId, u32>,
    /// How many moves were open while no live bucket was being moved.
    idle: FirstSeen<usize>,
    /// The new replicas that are not in sync, each with the end of its log.
    copies: FirstSeen<(BucketId, ServerId, i64)>,
}

impl Stalls {
    pub async fn repair(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let Some(plan) = round.listing.running_plan() else {
            *self = Self::default();
            return;
        };
        let tables: HashMap<_, _> = round.snapshot.seen().map(|it| (it.1.id, it)).collect();
        let find = |id: BucketId| {
            let (path, status) = *tables.get(&id.table)?;
            Some((path, status, status.bucket(id)?))
        };
        let open = Vec::from_iter(plan.moves.iter().filter(|it| !it.is_over));
        let (mut waiting, mut is_any_moving, mut is_any_dropped) = (Vec::new(), false, false);
        for planned in &open {
            let Some((_, _, bucket)) = find(planned.bucket) else {
                is_any_dropped = true;
                continue;
            };
            is_any_moving |= rules::has_begun(planned, bucket);
            if rules::awaits_isr_change(planned, bucket) {
                waiting.push((bucket.id, bucket.record.as_ref().map(|record| record.version)));
            }
        }

        let has_seen_all =
            report.safety.unknown.is_none() && tables.len() == round.listing.tables.len();
        let is_idle = is_any_dropped && !is_any_moving && waiting.is_empty() && has_seen_all;
        let idle = self.idle.overdue(is_idle.then_some(open.len()), round, report);
        report.moves.awaits_dropped_bucket = !idle.is_empty();
        if !idle.is_empty() && round.scope.moving_since.is_none() {
            let why = format!(
                "the rebalance waits for a bucket that has been dropped; in Flink, run \
                 CALL sys.cancel_rebalance('{}'), and start another",
                plan.id
            );
            report.common.findings.push((TablePath::default(), Reason::MoveStalled.because(why)));
        }

        self.report_idle_copies(fluss, plan, round, report).await;

        let mut budget = REPAIRS_PER_SCAN;
        for (id, _) in self.waiting.overdue(waiting, round, report) {
            let Some((path, status, bucket)) = find(id).filter(|_| budget > 0) else { continue };
            match self.resume(fluss, path, status, bucket, round, report).await {
                Ok(()) => budget -= 1,
                Err(why) => {
                    let finding = Reason::MoveStalled.because(format!(
                        "the rebalance waits for replicas that are already in sync; {why}"
                    ));
                    report.common.findings.push((path.clone(), finding));
                }
            }
        }
    }

    /// A server that does not hold its new replica yet is left to the repair of leaders.
    async fn report_idle_copies(
        &mut self,
        fluss: &FlussClient,
        plan: &Plan,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let mut copies = BTreeMap::new();
        for (path, status) in round.snapshot.seen() {
            for bucket in status.buckets.iter().filter(|it| status.has_extra_replicas(it)) {
                let Some(planned) = plan.move_of(bucket.id) else { continue };
                for server in planned.copying(bucket) {
                    let ends =
                        server_reads::offsets_on(fluss, server, &[bucket.id], Offset::LogEnd).await;
                    if let Some(end) = ends.ok().and_then(|ends| *ends.get(&bucket.id)?) {
                        copies.insert((bucket.id, server, end), (path, status, planned));
                    }
                }
            }
        }
        let idle = self.copies.overdue(copies.keys().copied(), round, report);
        copies.retain(|copy, _| idle.contains(copy));
        for ((bucket, server, _), (path, status, planned)) in copies {
            report.moves.has_idle_copy = true;
            report.moves.has_passed_idle_copy |= planned.has_failed;
            let advice = match round.scope.disabled_reason_in_move(path, status.id) {
                Some(why) => format!(
                    "the leader may have missed the notice of the move, which is not sent again, \
                     since {why}"
                ),
                None => "read its log".into(),
            };
            let finding = Reason::MoveStalled.because(format!(
                "server {server} has stopped copying {}; {advice}",
                status.bucket_name(bucket)
            ));
            report.common.findings.push((path.clone(), finding));
        }
    }

    /// The error says why the move goes on waiting.
    async fn resume(
        &mut self,
        fluss: &FlussClient,
        path: &TablePath,
        status: &ReplicaStatus,
        bucket: &Bucket,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> Result<(), StatusMessage> {
        let name = format!("{} of table {path}", status.bucket_name(bucket.id));
        if let Some(why) = round.scope.disabled_reason_in_move(path, status.id) {
            let what = format!("AdjustIsr to the coordinator, to end the move of {name}");
            let id = AssignmentId::Table(status.id);
            report.common.remedies.push(Remedy { id, path: path.clone(), what });
            return Err(why);
        }
        let attempts = self.attempts.entry(bucket.id).or_default();
        if *attempts >= MOST_ATTEMPTS {
            return Err(Reason::RepairFailed.because(format!(
                "AdjustIsr was sent {MOST_ATTEMPTS} times without effect; read the coordinator's log"
            )));
        }
        let sent = repeat_isr(fluss, path, status, bucket).await;
        *attempts += u32::from(!sent.as_ref().is_err_and(|error| error.code.is_none()));
        sent?;
        report.common.repairs.push(Reason::MoveResumed.because(format!(
            "told the coordinator again that the new replicas of {name} are in sync"
        )));
        Ok(())
    }
}

/// Sends nothing if the bucket's znode has changed since the scan, or has a key that the request
/// would erase.
async fn repeat_isr(
    fluss: &FlussClient,
    path: &TablePath,
    status: &ReplicaStatus,
    bucket: &Bucket,
) -> Result<()> {
    let current = fluss.zookeeper.for_resend(&fluss.servers, path, status, &[bucket.id]).await?;
    let assigned = current
        .get(&bucket.id)
        .filter(|it| bucket.record.as_ref() == Some(&it.znode) && it.unknown_key.is_none())
        .ok_or_else(EngineError::table_changed)?;
    rebalance::repeat_isr(&fluss.servers, bucket.id, assigned).await
}
