//! The annotations that Tablekeeper reads and writes.

pub const PREFIX: &str = "tablekeeper.dev/";
/// On an AlterJob that a Table made: the Table's generation at the time.
pub const TABLE_GENERATION: &str = "tablekeeper.dev/table-generation";
/// On an Engine: any new value asks for a sweep, and then comes back in `status.checked`.
pub const CHECK: &str = "tablekeeper.dev/check";
/// Holds the digest of the destructive change, or the doubtful repair, that may be made.
pub const APPROVE: &str = "tablekeeper.dev/approve";
/// On a Table, `"true"` takes a table that carries another Table's marker. On an Engine, it names
/// the installation from whose Tables the Tables of the same names take over.
pub const TAKE_OVER: &str = "tablekeeper.dev/take-over";
/// On a Table, it names a loss that the Table may go on without. On an Engine, it holds a time,
/// and does so for every loss that its Tables had noticed by then.
pub const FORGET: &str = "tablekeeper.dev/forget";
/// Written by the operator: what a Table or an AlterJob must still know after a restore from a
/// backup, which keeps no status.
pub const RECORD: &str = "tablekeeper.dev/record";
/// Argo CD puts this on the resources that it manages.
pub const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";
