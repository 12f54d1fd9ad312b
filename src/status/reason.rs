//! Every reason that appears in a condition, an Event or a finding.

use std::fmt;

/// Users match on these names, and docs/status.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    // All is well.
    Connected,
    Serving,
    InSync,
    MatchesSpec,

    // The resource, or its Engine.
    Undecodable,
    InvalidSpec,
    Suspended,
    EngineNotFound,
    AccessDenied,
    CredentialsUnavailable,
    KubernetesError,
    Outdated,

    // Calls to the engine.
    EngineUnreachable,
    EngineBusy,
    EngineError,
    EngineRefused,
    AuthenticationFailed,
    NotAuthorized,
    TooFewServers,
    ScanFailed,

    // Who owns the table, and whether it matches.
    Created,
    Adopted,
    TableNotFound,
    NameInUse,
    Conflict,
    TableVanished,
    PartitionVanished,
    ColumnVanished,
    Forgotten,
    TableReplaced,
    SpecDiffers,
    Undeclared,

    // Changes.
    AwaitingApproval,
    Altering,
    Queued,
    TableBusy,
    Altered,
    Finished,
    Cancelled,
    TimedOut,
    Superseded,
    JobFailed,
    PlanRepeats,
    Impossible,
    ContradictsTable,
    TableChanged,
    TableGone,
    OutcomeUnknown,
    // Orphaned states.
    Orphaned,
    StateReset,
    StateCleared,
    Resubmitted,
    // Tablets.
    NoMajority,
    TabletsUnhealthy,
    TabletRepairRequested,

    // Leaders and followers.
    NoLeader,
    Electing,
    LeaderSilent,
    LeaderNotServing,
    SecondLeader,
    NeverActivated,
    IsrShort,
    TooFewInSync,
    LeaderResent,
    Recreated,

    // Why a repair was not made.
    RepairDisabled,
    NoZooKeeper,
    ZooKeeperUnavailable,
    UnknownVersion,
    RecordChanged,
    ReplicaUnreadable,
    ResendFailed,
    FollowerAhead,
    MissedElections,
    NeedsRestart,
    RepairFailed,

    // Deletion.
    DropHeld,
    Dropped,
    DeletingReplicas,
    StopReplicaResent,
    ReplicasDeleted,
    FilesMayRemain,
    HandedOver,
    LedgerFull,
    Retained,
    Abandoned,
    DeletionObsolete,

    // The whole cluster.
    ReplicasRemain,
    DeletionUnfinished,
    Implausible,
    ServerDown,
    PartitionMissing,
    PartitionCreated,
    ElectionsStopped,
    HalfCreated,
    RowsLost,
    ReturnedEmpty,
    TieringStalled,
    DiskFull,
    JobParked,
    JobAwaitsTransactions,
    TemporaryPartitions,

    // Moves.
    Rebalancing,
    Rebalanced,
    Drained,
    CannotMove,
    FollowerBehind,
    ServerTagged,
    TagRemoved,
    MoveStalled,
    MoveResumed,
    ExtraReplicas,
    LeadersSkewed,
    StaleTag,

    // Restarts.
    ProvenSafe,
    NotProven,
    NotRecovered,
    SingleReplica,
    NoSpareReplica,
    CoordinatorOutdated,
    PodsCurrent,
    Restarting,
    RestartHeld,
    CannotRestart,
    Evicted,
    Decommissioning,
    LoadsUnpublished,
    JobRunning,
    OneEvictionAllowed,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason, and a sentence for a person. The sentence says what is wrong, where, and then what to
/// do. It must hold no age or running count, or every reconcile would have to write the status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[error("{message}")]
pub struct StatusMessage {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    /// Whether an Event with this reason says that something was given up, or may be left behind.
    pub fn is_warning(self) -> bool {
        use Reason::*;
        matches!(
            self,
            Abandoned
                | DeletionObsolete
                | FilesMayRemain
                | Forgotten
                | HandedOver
                | Retained
                | ReturnedEmpty
                | RowsLost
                | TableReplaced
        )
    }

    pub fn because(self, message: impl fmt::Display) -> StatusMessage {
        StatusMessage { reason: self, message: super::text::one_line(&message.to_string()) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_reason_is_documented() {
        let (source, page) = (include_str!("reason.rs"), include_str!("../../docs/status.md"));
        let variants =
            source.lines().filter_map(|line| line.strip_prefix("    ")?.strip_suffix(','));
        let reasons: Vec<&str> =
            variants.filter(|name| name.chars().all(char::is_alphabetic)).collect();
        assert!(reasons.contains(&"Serving"));
        for reason in reasons {
            assert!(page.contains(&format!("`{reason}`")), "docs/status.md lacks {reason}");
        }
    }
}
