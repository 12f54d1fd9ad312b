//! Holds the drop of a lake table until the tiering service has let go of it.
//!
//! That service waits for ever for a table that is dropped while it reads it, and tiers no other
//! table meanwhile. No call says whether it is reading. But it has nothing to read once the lake has
//! every row, and it begins no round for a table whose tiering is off.

use std::time::Duration;

use crate::{
    engine::{
        fluss::{
            client::{FlussClient, ReplicaStatus, ddl, lake, server_reads::Offset},
            dialect::{names::IN_LAKE, schedule},
        },
        policy::RepairPolicy,
    },
    schema::{Change, LiveTable, TablePath},
    status::{Reason, StatusMessage, text},
};

pub enum Tiering {
    /// The tiering service is not reading the table.
    Idle,
    /// The drop waits, for this reason.
    Awaited(StatusMessage),
    /// The drop has waited for as long as it may, and goes ahead with this warning.
    GivenUp(StatusMessage),
}

/// Switches the table's tiering off if the lake lacks rows. The drop was first intended `waited` ago.
pub async fn stop(
    fluss: &FlussClient,
    path: &TablePath,
    (live, status): (&LiveTable, &ReplicaStatus),
    waited: Duration,
    policy: &RepairPolicy,
) -> Tiering {
    let has_had_lake = live.definition.properties.contains_key(IN_LAKE);
    let Some(upkeep) = status.upkeep.as_ref().filter(|_| has_had_lake) else {
        return Tiering::Idle;
    };
    // The tiering service ends a round that takes longer than the table's freshness.
    let round = schedule::freshness(&live.definition).unwrap_or_default();
    let is_round_over = !live.in_lake && policy.clock.elapsed_since(upkeep.modified_at) >= round;
    if is_round_over
        || matches!(lake::lacks_rows(fluss, path, status, Offset::HighWatermark).await, Ok(false))
    {
        return Tiering::Idle;
    }
    let longest = policy.timing.hold_drop.min(policy.timing.release_after);
    let mut failure = String::new();
    if live.in_lake && waited < longest {
        let off = Change::Properties {
            set: [(IN_LAKE.into(), "false".into())].into(),
            unset: Vec::new(),
        };
        if let Err(error) = ddl::alter(fluss, path, live, &off).await {
            failure = format!("; its tiering cannot be switched off ({error})");
        }
    }
    if waited < longest {
        return Tiering::Awaited(Reason::DropHeld.because(format!(
            "the drop of table {path} waits for the tiering service to end its round, for at most {}{failure}",
            text::duration(longest.min(round))
        )));
    }
    Tiering::GivenUp(Reason::FilesMayRemain.because(format!(
        "table {path} is dropped although the lake lacks some of its rows; if the tiering service \
         was still reading it, restart that service's Flink job"
    )))
}
