//! The annotations that Tablekeeper reads and writes.

use kube::api::ObjectMeta;

pub const PREFIX: &str = "tablekeeper.dev/";
/// The operator sets this on an AlterJob that it makes for a Table, to the Table's generation.
pub const TABLE_GENERATION: &str = "tablekeeper.dev/table-generation";
/// A new value of this asks for a new check of an Engine's cluster, or of a Table's table. The value
/// appears in `status.checked` once the status shows that check.
pub const CHECK: &str = "tablekeeper.dev/check";
/// `status.checked` repeats at most this many characters of the check annotation.
pub const MAX_CHECK_LENGTH: usize = 256;
/// On a Fluss Engine, this holds the time at which a person asked for a rebalance. A time from before
/// the Engine was created asks for nothing, so that a restore from a backup moves nothing.
pub const REBALANCE: &str = "tablekeeper.dev/rebalance";
/// This holds the digest of a destructive change, or of a doubtful repair, that a person approves.
pub const APPROVE: &str = "tablekeeper.dev/approve";
/// On a Table, the value `"true"` takes over a table that carries another Table's owner marker. On
/// an Engine, the value names another installation, and each Table takes over from the Table of the
/// same name there.
pub const TAKE_OVER: &str = "tablekeeper.dev/take-over";
/// On a Table, this names one loss (of the table, or of columns and partitions) that a person
/// accepts. On an Engine, it holds a time, and accepts every loss that its Tables had noticed by
/// then. Or it holds the value that clears one finding of lost rows.
pub const FORGET: &str = "tablekeeper.dev/forget";
/// The operator stores here what a Table or an AlterJob must still know after a restore from a
/// backup, because a restore does not bring the status back.
pub const RECORD: &str = "tablekeeper.dev/record";
/// Argo CD puts this on the resources that it manages.
pub const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";

/// Returns the value that `status.checked` takes once the check that was asked for is made.
pub fn check(meta: &ObjectMeta) -> Option<String> {
    let value = meta.annotations.as_ref()?.get(CHECK)?;
    Some(value.trim().chars().take(MAX_CHECK_LENGTH).collect())
}
