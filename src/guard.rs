//! Names for the checks that keep data safe, so that the simulation can remove each in turn and
//! show that a promise then breaks. Outside tests, every guard is always on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub enum Guard {
    /// A Table acts only on the table whose id and origin its status records.
    RecordedTable,
    /// Only the Table that the owner marker names drops a table.
    Owner,
    /// Fluss's table is read again just before its drop.
    FlussIdBeforeDrop,
    /// Doris's table is read again just before its drop.
    DorisIdBeforeDrop,
    /// A statement is not sent to Doris if the read before it took long.
    RecentDorisRead,
    /// A drop waits while another Table names the table.
    OtherTableHoldsDrop,
    /// A drop is written to the ledger before it is sent.
    LedgerBeforeDrop,
    /// Every server had its logs open shortly before a drop.
    LogsOpenBeforeDrop,
    /// Replicas are deleted only on evidence of a drop.
    DropEvidence,
    /// ZooKeeper is asked whether a table that the user cannot list has the id.
    HiddenTableInZooKeeper,
    /// Without ZooKeeper, a tablet server is asked the same.
    HiddenTableOnServer,
    /// A Table that was restored without its status reads its record annotation.
    RestoredRecord,
    /// A partition that has vanished is not added again.
    VanishedPartition,
    /// An approval counts only if it has the job's own digest.
    ApprovalDigest,
    /// A leader counts only once it has answered as leader.
    ProvenLeader,
    /// A notice is sent again only after `repairAfter`.
    GracePeriod,
    /// A follower is stopped from copying before its log is read.
    FollowerStopped,
    /// A server that cannot be asked may have the longest log.
    UnreachableMayBeAhead,
    /// No replica has a longer log than a server that is told to lead.
    LeaderHasLongestLog,
    /// A follower's log ends at or before the offset where its leader began.
    FollowerBeforeLeaderStart,
    /// A follower has missed at most one election.
    OneMissedElection,
    /// A follower is told only of a leader that is known to have heard of the election before.
    LeaderHeardPreviousElection,
    /// A serving leader is told only if its bucket epoch is behind.
    ServingLeaderIsBehind,
    /// A notice goes out on the socket that was open before ZooKeeper was read.
    SameSocket,
    /// A replica outside its assignment is deleted only while the assigned ones are in sync.
    AssignedReplicasInSync,
    /// The assignment and the rebalance are read again just before such a replica is deleted.
    StillUnassigned,
    /// A rollup job owns the state WAITING_STABLE as a schema change does.
    RollupOwnsState,
    /// The jobs are listed a second time just before a state is reset.
    SecondJobListing,
}

impl Guard {
    /// Whether this guard lets an action go ahead, given whether its condition holds.
    pub fn allows(self, is_safe: bool) -> bool {
        is_safe || !self.is_on()
    }

    #[cfg(not(test))]
    pub fn is_on(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn is_on(self) -> bool {
        REMOVED.get() != Some(self)
    }
}

#[cfg(test)]
thread_local! {
    /// The guard that the simulation on this thread runs without.
    pub static REMOVED: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}
