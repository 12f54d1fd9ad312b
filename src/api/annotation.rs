//! The annotations that Tablekeeper reads and writes.

pub const PREFIX: &str = "tablekeeper.dev/";
/// The operator sets this on an AlterJob that it makes for a Table, to the Table's generation.
pub const TABLE_GENERATION: &str = "tablekeeper.dev/table-generation";
/// A new value of this on an Engine asks for a scan of the cluster. The value appears in
/// `status.checked` once that scan has ended.
pub const CHECK: &str = "tablekeeper.dev/check";
/// This holds the digest of a destructive change, or of a doubtful repair, that a person approves.
pub const APPROVE: &str = "tablekeeper.dev/approve";
/// On a Table, the value `"true"` takes over a table that carries another Table's owner marker. On
/// an Engine, the value names another installation, and each Table takes over from the Table of the
/// same name there.
pub const TAKE_OVER: &str = "tablekeeper.dev/take-over";
/// On a Table, this names one loss (of the table, or of columns and partitions) that a person
/// accepts. On an Engine, it holds a time, and accepts every loss that its Tables had noticed by
/// then.
pub const FORGET: &str = "tablekeeper.dev/forget";
/// The operator stores here what a Table or an AlterJob must still know after a restore from a
/// backup, because a restore does not bring the status back.
pub const RECORD: &str = "tablekeeper.dev/record";
/// Argo CD puts this on the resources that it manages.
pub const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";
